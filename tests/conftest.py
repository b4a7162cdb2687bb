import json
import os

# The suite runs as two processes, and torch's idle threads would have them fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import tomli_w
from click.testing import CliRunner

from dpaudit import plugins
from dpaudit.cli import main


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has an empty folder, and leaves no plugin behind. All share one store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DPAUDIT_CACHE", str(tmp_path_factory.getbasetemp() / "store"))
    monkeypatch.setenv("COLUMNS", "80")
    plugins.load()
    for registry in plugins.REGISTRIES:
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
        monkeypatch.setattr(registry, "definitions", dict(registry.definitions))


@pytest.fixture
def cli():
    """Runs a command and checks its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result

    return run


@pytest.fixture
def report_of(cli):
    """Runs a command with --json."""
    return lambda *arguments, status=0: json.loads(cli(*arguments, "--json", status=status).stdout)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    import tiny

    folder = tmp_path_factory.mktemp("models") / "tiny-llama"
    tiny.save(folder)
    return folder


@pytest.fixture
def scenario(tiny_model, tmp_path):
    """Writes a scenario that runs in a second or two. Each keyword is merged into its section."""

    def write(**sections):
        table = {
            "data": {
                "source": "tickets",
                "sizes": {"calibration": 20, "train": 24, "validation": 8, "test": 24},
            },
            "canary": {"count": 4},
            "model": {"name": str(tiny_model), "samples": 4, "max_new_tokens": 3},
            "attack": {"attackers": ["logistic"]},
            "informed": {"candidates": 4, "questions": 2, "canaries": 3, "groups": 8},
            "game": {"draws": 4000},
        }
        for key, value in sections.items():
            table[key] = table.get(key, {}) | value if isinstance(value, dict) else value
        path = tmp_path / "small.toml"
        path.write_text(tomli_w.dumps(table), encoding="utf-8")
        return path

    return write

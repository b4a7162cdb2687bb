"""The set-up script selects a suitable interpreter, and the pins cover every dependency."""

import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
CURRENT_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def bin_directory(tmp_path):
    """The only directory on the script's PATH. Its `python3` is of an unsuitable version."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("cat", "mktemp", "mv"):
        (directory / name).symlink_to(shutil.which(name))
    write_script(directory / "python3", "exit 1")
    Path(".python-version").write_text(f"{CURRENT_VERSION}\n")
    return directory


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def create_venv(bin_directory, **variables):
    environment = {"PATH": str(bin_directory), "HOME": str(Path.cwd())} | variables
    return subprocess.run([ROOT / "scripts/create-venv.sh"], env=environment, capture_output=True, text=True)


def test_missing_interpreter_is_reported_before_anything_is_created(bin_directory):
    process = create_venv(bin_directory)
    assert process.returncode == 1
    assert f"needs Python {CURRENT_VERSION}" in process.stderr and "uv" in process.stderr
    assert not Path(".venv").exists()


def test_unsuitable_explicit_interpreter_is_an_error(bin_directory):
    Path(".python-version").write_text("2.7\n")
    process = create_venv(bin_directory, PYTHON=sys.executable)
    assert process.returncode == 1 and "is not CPython 2.7" in process.stderr


def test_interpreter_is_installed_through_uv_when_none_is_on_path(bin_directory):
    write_script(bin_directory / "uv", f'echo "$*" >> uv.log; [ "$2" = install ] || echo "{sys.executable}"')
    assert create_venv(bin_directory).returncode == 0
    assert Path("uv.log").read_text().startswith(f"python install --no-bin {CURRENT_VERSION}")
    assert Path(".venv/bin/pip").exists()


def test_outdated_environment_is_moved_once_and_not_deleted(bin_directory):
    write_script(bin_directory / f"python{CURRENT_VERSION}", f'exec "{sys.executable}" "$@"')
    write_script(Path(".venv/bin/python"), "exit 1")
    assert [create_venv(bin_directory).returncode for _ in range(2)] == [0, 0]
    [previous_python] = Path().glob(".venv.previous-*/venv/bin/python")
    assert "exit 1" in previous_python.read_text()
    assert Path(".venv/bin/pip").exists()


def test_every_direct_and_indirect_dependency_has_a_matching_pin():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pins = {}
    for pin in map(Requirement, lines):
        [specifier] = pin.specifier
        assert specifier.operator == "==" and pin.url is None
        pins[canonicalize_name(pin.name)] = specifier.version

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pending = [*project["dependencies"], *(line for extra in extras.values() for line in extra)]
    installed_names = {canonicalize_name(item.name) for item in importlib.metadata.distributions()}
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name == "dpaudit" or (requirement.marker and not requirement.marker.evaluate({"extra": ""})):
            continue
        assert requirement.specifier.contains(pins[name], prereleases=True), requirement
        if name in installed_names:
            installed_names.remove(name)
            pending += importlib.metadata.requires(name) or []

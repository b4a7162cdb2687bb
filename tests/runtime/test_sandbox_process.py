"""The sandbox leaves the process as it was, and leaves nothing behind when the process is stopped."""

import importlib
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from snapshots import take_snapshot

from dpaudit.runtime.sandbox.runner import run_in_sandbox

SAVE_THEN_WAIT = """
import atexit, sys, tempfile, time
from pathlib import Path
from dpaudit.runtime.sandbox.runner import run_in_sandbox

def save_and_wait():
    atexit.register(Path("model.pt").write_text, "saved at exit")
    Path("model.pt").write_text("synthetic")
    Path("new.pt").write_text("synthetic")
    Path(tempfile.mkdtemp(), "temporary.pt").write_text("synthetic")
    print("saved", flush=True)
    for _ in range(int(sys.argv[1])):
        time.sleep(0.1)

run_in_sandbox(save_and_wait)
"""


READ_INSIDE_THEN_WRITE = """
import polars, pyarrow, pyarrow.parquet
from dpaudit.runtime.sandbox.runner import run_in_sandbox

table = pyarrow.table({"key": list(range(40)), "value": list(range(40))})
pyarrow.parquet.write_table(table, "input.parquet", row_group_size=1)
run_in_sandbox(lambda: (pyarrow.parquet.read_table("input.parquet"), polars.read_parquet("input.parquet")))
pyarrow.parquet.write_to_dataset(table, "arrow", partition_cols=["key"])
polars.from_arrow(table).write_csv("polars.csv")
"""


def wait_until(condition, timeout_seconds=20):
    deadline = time.monotonic() + timeout_seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("signal_name", [None, "SIGINT", "SIGTERM", "SIGKILL"])
def test_no_file_changes_or_remains_however_the_process_ends(signal_name, tmp_path):
    project, temporary_directory = tmp_path / "project", tmp_path / "tmp"
    project.mkdir()
    temporary_directory.mkdir()
    (project / "model.pt").write_text("real")
    snapshot = take_snapshot(project)
    with subprocess.Popen(
        [sys.executable, "-c", SAVE_THEN_WAIT, "600" if signal_name else "0"],
        cwd=project,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"saved\n"
        if signal_name:
            assert list(temporary_directory.glob("dpaudit-sandbox-*"))
            process.send_signal(signal.Signals[signal_name])
        assert process.wait(30) == (-signal.Signals[signal_name] if signal_name else 0)
    assert take_snapshot(project) == snapshot
    assert wait_until(lambda: not list(temporary_directory.glob("dpaudit-sandbox-*")))
    assert not list(temporary_directory.rglob("*.pt"))


@pytest.mark.usefixtures("each_platform")
def test_process_state_is_restored_and_the_caller_can_write_again():
    def get_state():
        return (
            Path.cwd(),
            dict(os.environ),
            list(sys.path),
            tempfile.gettempdir(),
            multiprocessing.get_start_method(allow_none=True),
            signal.getsignal(signal.SIGTERM),
        )

    # The first call imports torch, which sets variables of its own.
    run_in_sandbox(lambda: None)
    expected_state = get_state()
    run_in_sandbox(lambda: signal.signal(signal.SIGTERM, lambda *_: None))
    assert get_state() == expected_state
    assert Path("report.json").absolute().write_text("{}") == 2


@pytest.mark.usefixtures("each_platform")
def test_log_files_receive_only_the_records_from_outside_the_sandbox(monkeypatch):
    logger = logging.getLogger("sandbox-test")
    monkeypatch.setattr(logger, "handlers", [existing_handler := logging.FileHandler("train.log")])

    def log_to_both_files():
        logger.addHandler(logging.FileHandler("new.log"))
        logger.error("synthetic")

    run_in_sandbox(log_to_both_files)
    logger.error("real")
    existing_handler.close()
    assert logger.handlers == [existing_handler]
    assert Path("train.log").read_text() == "real\n"


@pytest.mark.usefixtures("each_platform")
@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize("closes_file", [False, True])
def test_open_text_file_receives_only_the_lines_from_outside_the_sandbox(mode, closes_file):
    def write_metrics():
        file.write("synthetic\n")
        if closes_file:
            file.close()

    with Path("metrics.csv").open(mode) as file:
        file.write("before\n")
        run_in_sandbox(write_metrics)
        if not closes_file:
            file.write("after\n")
    assert Path("metrics.csv").read_text() == ("before\n" if closes_file else "before\nafter\n")


@pytest.mark.usefixtures("each_platform")
def test_temporary_path_that_a_library_keeps_remains_usable():
    def create_library_cache():
        cache_file = Path(tempfile.mkdtemp(), "header.h")
        cache_file.write_text("cached")
        return cache_file

    cache_file = run_in_sandbox(create_library_cache)
    assert cache_file.read_text() == run_in_sandbox(cache_file.read_text) == "cached"


def test_data_frame_libraries_can_write_after_their_first_use_in_the_sandbox():
    process = subprocess.run([sys.executable, "-c", READ_INSIDE_THEN_WRITE], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert len(list(Path("arrow").iterdir())) == 40 and Path("polars.csv").stat().st_size > 0


def test_package_imported_in_the_sandbox_remains_importable(monkeypatch):
    Path("local_package").mkdir()
    Path("local_package/__init__.py").touch()
    Path("local_package/settings.py").write_text("BATCH_SIZE = 16")
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    run_in_sandbox(lambda: importlib.import_module("local_package"))
    assert importlib.import_module("local_package.settings").BATCH_SIZE == 16


def test_hub_cache_stays_writable_unless_it_contains_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    run_in_sandbox(lambda: (tmp_path / "hub/blob").write_text("downloaded"))
    assert (tmp_path / "hub/blob").read_text() == "downloaded"

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(PermissionError):
        run_in_sandbox(lambda: (tmp_path / "model.pt").write_text("synthetic"))

"""Sandboxed code reads its inputs as usual, and cannot change an existing file."""

import os
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from snapshots import take_snapshot
from torch.utils.data import DataLoader

from dpaudit.runtime.sandbox import landlock, scratch
from dpaudit.runtime.sandbox.diagnosis import describe_blocked_write
from dpaudit.runtime.sandbox.runner import run_in_sandbox
from dpaudit.runtime.sandbox.write_guard import BlockedWriteError

ORIGINAL = b"weights of the production run"
needs_landlock = pytest.mark.skipif(not landlock.is_available(), reason="this kernel has no Landlock")


def append_text(path):
    with path.open("a") as file:
        file.write("appended")


def overwrite_memory_map(path):
    np.memmap(path, mode="r+")[:4] = 0


def replace_atomically(path):
    path.with_suffix(".partial").write_text("new")
    path.with_suffix(".partial").replace(path)


def write_through_hard_link(path):
    Path("alias").hardlink_to(path)
    Path("alias").write_text("new")


def write_through_symlink(path):
    Path("alias").symlink_to(path)
    Path("alias").write_text("new")


def write_on_another_thread(path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(path.write_text, "new").result()


def write_arrow_dataset(path):
    pyarrow.dataset.write_dataset(
        pa.table({"loss": [1.0]}), path.parent, format="ipc", existing_data_behavior="delete_matching"
    )


def create_sqlite_table(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table metrics (loss)")


INTERCEPTED_WRITERS = {
    "torch.save": lambda path: torch.save({}, path),
    "safetensors.torch": lambda path: safetensors.torch.save_file({"weight": torch.ones(1)}, path),
    "safetensors.numpy": lambda path: safetensors.numpy.save_file({"weight": np.ones(1)}, str(path)),
    "polars csv": lambda path: pl.DataFrame({"loss": [1.0]}).write_csv(path),
    "polars parquet": lambda path: pl.DataFrame({"loss": [1.0]}).write_parquet(path),
    "arrow dataset": write_arrow_dataset,
    "overwrite": lambda path: path.write_text("new"),
    "append": append_text,
    "memory map": overwrite_memory_map,
    "truncate": lambda path: os.truncate(path, 3),
    "atomic replace": replace_atomically,
    "backup rotation": lambda path: path.replace(path.with_suffix(".bak")),
    "unlink": Path.unlink,
    "rmtree": lambda path: shutil.rmtree(path.parent),
    "rename directory": lambda path: path.parent.rename(path.parent.with_name("archive")),
    "hard link": write_through_hard_link,
    "symbolic link": write_through_symlink,
    "thread": write_on_another_thread,
}
NATIVE_WRITERS = {
    "pyarrow": lambda path: pyarrow.parquet.write_table(pa.table({"loss": [1.0]}), path),
    "child process": lambda path: subprocess.run(["sh", "-c", 'echo new > "$0"', path], check=True),
    "safetensors core": lambda path: safetensors.serialize_file({}, str(path)),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with checkpoints inside it, beside it, and behind a symbolic link."""
    for name in ("project/run", "project/.hidden/run", "sibling/run", "volume/run"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "model.pt").write_bytes(ORIGINAL)
        (tmp_path / name / "model.bak").write_bytes(b"an older backup")
    (tmp_path / "project/mounted").symlink_to(tmp_path / "volume")
    monkeypatch.chdir(tmp_path / "project")
    snapshot = take_snapshot(tmp_path)
    yield tmp_path / "project"
    assert Path.cwd() == tmp_path / "project"
    assert take_snapshot(tmp_path) == snapshot


@pytest.mark.usefixtures("each_platform")
@pytest.mark.parametrize("directory", ["run", ".hidden/run", "../sibling/run", "mounted/run"])
@pytest.mark.parametrize("writer", INTERCEPTED_WRITERS)
def test_write_to_relative_path_changes_only_the_mirror(writer, directory):
    path = Path(directory, "model.pt")

    def write_and_read():
        assert path.read_bytes() == ORIGINAL
        INTERCEPTED_WRITERS[writer](path)
        return path.read_bytes() if path.exists() else None

    assert run_in_sandbox(write_and_read) != ORIGINAL


@pytest.mark.usefixtures("each_platform")
@pytest.mark.parametrize("writer", NATIVE_WRITERS)
def test_native_write_to_small_relative_file_changes_only_the_mirror(writer):
    path = Path("run/model.pt")
    assert run_in_sandbox(lambda: (NATIVE_WRITERS[writer](path), path.read_bytes())[1]) != ORIGINAL


@pytest.mark.usefixtures("each_platform")
def test_metadata_changes_and_appends_apply_to_a_full_copy():
    def modify_copy(path=Path("../sibling/run/model.pt")):
        path.chmod(0o600)
        os.utime(path, (5, 5))
        modification_time = path.stat().st_mtime
        append_text(path)
        return modification_time, path.read_bytes()

    assert run_in_sandbox(modify_copy) == (5, ORIGINAL + b"appended")


@pytest.mark.usefixtures("each_platform")
@pytest.mark.parametrize("writer", [name for name in INTERCEPTED_WRITERS if name != "symbolic link"])
def test_write_to_absolute_path_is_blocked_and_named(writer, project):
    with pytest.raises(BlockedWriteError) as error:
        run_in_sandbox(lambda: INTERCEPTED_WRITERS[writer](project / "run/model.pt"))
    assert str(project / "run") in describe_blocked_write(error.value)


@pytest.mark.usefixtures("each_platform")
def test_write_through_new_link_to_absolute_path_is_redirected(project):
    def write_and_read():
        write_through_symlink(project / "run/model.pt")
        return Path("alias").read_text()

    assert run_in_sandbox(write_and_read) == "new"


@needs_landlock
@pytest.mark.parametrize("is_absolute", [True, False])
@pytest.mark.parametrize("writer", ["pyarrow", "child process"])
def test_native_write_that_cannot_be_redirected_is_blocked_and_named(writer, is_absolute, project):
    path = project / "run/model.pt" if is_absolute else Path("mounted/run/model.pt")
    with pytest.raises((OSError, subprocess.CalledProcessError)) as error:
        run_in_sandbox(lambda: NATIVE_WRITERS[writer](path))
    assert str(path) in describe_blocked_write(error.value)


@needs_landlock
def test_path_is_named_when_the_native_error_omits_it(project):
    with pytest.raises(safetensors.SafetensorError) as error:
        run_in_sandbox(lambda: NATIVE_WRITERS["safetensors core"](project / "run/model.pt"))
    assert str(project / "run/model.pt") in describe_blocked_write(error.value)


@needs_landlock
def test_sqlite_database_at_absolute_path_is_read_only(tmp_path_factory):
    path = tmp_path_factory.mktemp("database") / "metrics.db"
    path.touch()
    with pytest.raises(sqlite3.OperationalError) as error:
        run_in_sandbox(lambda: create_sqlite_table(path))
    assert str(path) in describe_blocked_write(error.value)
    assert path.read_bytes() == b""


@pytest.mark.usefixtures("each_platform")
def test_path_is_named_when_a_loader_worker_is_blocked(project):
    def collate_and_cache(batch):
        (project / "cache.bin").write_bytes(b"")
        return batch

    with pytest.raises(BlockedWriteError) as error:
        run_in_sandbox(lambda: list(DataLoader([0], num_workers=1, collate_fn=collate_and_cache)))
    assert f"tried to write to '{project / 'cache.bin'}'" in describe_blocked_write(error.value)


def test_path_is_named_when_the_caller_raises_another_error(project):
    def save_or_fail():
        try:
            torch.save({}, project / "run/model.pt")
        except OSError:
            raise RuntimeError("saving failed") from None

    with pytest.raises(RuntimeError) as error:
        run_in_sandbox(save_or_fail)
    assert str(project / "run/model.pt") in describe_blocked_write(error.value)


@pytest.mark.usefixtures("each_platform")
def test_partitioned_polars_sink_to_absolute_path_is_blocked(project):
    frame = pl.LazyFrame({"split": [0, 1], "loss": [1.0, 2.0]})
    with pytest.raises(BlockedWriteError):
        run_in_sandbox(lambda: frame.sink_csv(pl.PartitionBy(project / "run", key="split"), mkdir=True))


def test_unrelated_error_is_not_attributed_to_the_sandbox():
    assert describe_blocked_write(ValueError("expected 3 classes, got 4")) is None


@pytest.mark.usefixtures("each_platform")
def test_operations_without_effect_on_absolute_paths_are_permitted(project):
    def prepare_output():
        (project / "run").mkdir(parents=True, exist_ok=True)
        (project / "absent").unlink(missing_ok=True)
        Path(os.devnull).write_text("discarded")
        return (project / "run/model.pt").read_bytes()

    assert run_in_sandbox(prepare_output) == ORIGINAL


@pytest.mark.usefixtures("each_platform")
def test_new_files_are_deleted_after_an_error():
    created_paths = []

    def write_and_fail():
        Path("outputs").mkdir()
        Path("outputs/new.pt").write_text("new")
        created_paths.append(Path("outputs/new.pt").absolute())
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_in_sandbox(write_and_fail)
    assert [path.exists() for path in created_paths] == [False]


@pytest.mark.usefixtures("each_platform")
def test_large_file_is_linked_for_reading_and_can_be_overwritten(tmp_path_factory, monkeypatch):
    large_path = tmp_path_factory.mktemp("large") / "model.pt"
    large_path.write_bytes(ORIGINAL)
    os.truncate(large_path, 10**10)

    def overwrite_checkpoint():
        was_linked = Path("model.pt").is_symlink()
        torch.save({"step": 1}, "model.pt")
        return was_linked, torch.load("model.pt")

    with monkeypatch.context() as patch:
        patch.chdir(large_path.parent)
        assert run_in_sandbox(overwrite_checkpoint) == (True, {"step": 1})
    assert large_path.stat().st_size == 10**10
    large_path.unlink()


def test_recursive_listing_finds_files_beyond_the_precopy_limit(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("images")
    for index in range(scratch.MAX_PRECOPIED_ENTRIES + 500):
        path = directory / "data" / f"split{index % 2}" / f"class{index % 7}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (directory / "data/cycle").symlink_to(directory)

    def list_images():
        walked_paths = (Path(parent, name) for parent, _, names in os.walk("data") for name in names)
        return sorted(Path().rglob("*.png")), sorted(walked_paths)

    with monkeypatch.context() as patch:
        patch.chdir(directory)
        assert run_in_sandbox(list_images) == list_images()


def test_working_directory_is_copied_where_symbolic_links_are_unavailable(monkeypatch):
    def refuse_link(*_arguments, **_keywords):
        raise OSError("a required privilege is not held")

    def append_and_read(path=Path("run/model.pt")):
        append_text(path)
        return path.read_bytes()

    monkeypatch.setattr(os, "symlink", refuse_link)
    assert run_in_sandbox(append_and_read) == ORIGINAL + b"appended"

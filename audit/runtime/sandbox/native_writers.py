"""Library functions that open files in native code, where no audit event is raised.

Polars and Arrow also write from process-wide thread pools. Landlock does not restrict a pool that started
before the sandbox, and permanently restricts one that starts inside it.
"""

import inspect
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

from dpaudit.runtime.sandbox.temporary import get_process_temporary_directory

_POLARS_SINKS = ("sink_csv", "sink_ipc", "sink_ndjson", "sink_parquet")
"""The corresponding `DataFrame.write_*` methods call these."""
_WARMUP_PARTITION_COUNT = 64
"""Arrow starts a thread only when every existing one is busy, so the warm-up writes many files at once."""


@contextmanager
def monitor_native_writers(prepare_write: Callable[[object], None]) -> Iterator[None]:
    """Call `prepare_write(destination)` before each known native writer runs inside the block.

    `sys.monitoring` observes a function under whatever name it was imported, and leaves it unmodified.
    """
    path_parameters = {inspect.unwrap(function).__code__: name for function, name in _list_writers()}

    def handle_call(code: CodeType, _instruction_offset: int) -> None:
        destination = sys._getframe(1).f_locals[path_parameters[code]]
        polars_partitioning = getattr(destination, "_pl_partition_by", None)
        prepare_write(polars_partitioning.base_path if polars_partitioning else destination)

    monitoring = sys.monitoring
    # Identifiers 0 to 2 are conventionally those of debuggers, coverage tools and profilers.
    tool_id = next(index for index in (4, 3, 5, 2, 1, 0) if monitoring.get_tool(index) is None)
    monitoring.use_tool_id(tool_id, "dpaudit")
    monitoring.register_callback(tool_id, monitoring.events.PY_START, handle_call)
    try:
        for code in path_parameters:
            monitoring.set_local_events(tool_id, code, monitoring.events.PY_START)
        yield
    finally:
        for code in path_parameters:
            monitoring.set_local_events(tool_id, code, monitoring.events.NO_EVENTS)
        monitoring.register_callback(tool_id, monitoring.events.PY_START, None)
        monitoring.free_tool_id(tool_id)


def _list_writers() -> list[tuple[Callable[..., Any], str]]:
    """Return each writer with the name of its destination parameter."""
    import safetensors.numpy
    import safetensors.torch
    import torch

    writers: list[tuple[Callable[..., Any], str]] = [
        (torch.save, "f"),
        (safetensors.torch.save_file, "filename"),
        (safetensors.numpy.save_file, "filename"),
    ]
    if polars := sys.modules.get("polars"):
        writers += [(getattr(polars.LazyFrame, name), "path") for name in _POLARS_SINKS]
    if sys.modules.get("pyarrow"):
        import pyarrow.dataset

        writers.append((pyarrow.dataset.write_dataset, "base_dir"))
    return writers


def start_writer_threads() -> None:
    """Start the pools of Polars and Arrow, where imported, so that they can still write after the sandbox."""
    columns = {"key": list(range(_WARMUP_PARTITION_COUNT)), "value": [0] * _WARMUP_PARTITION_COUNT}
    with tempfile.TemporaryDirectory(dir=get_process_temporary_directory()) as directory:
        if polars := sys.modules.get("polars"):
            polars.DataFrame(columns).write_parquet(Path(directory, "polars.parquet"))
            polars.read_parquet(Path(directory, "polars.parquet"))
        if sys.modules.get("pyarrow"):
            import pyarrow.dataset

            table = pyarrow.table(columns)
            pyarrow.dataset.write_dataset(table, Path(directory, "arrow"), format="ipc", partitioning=["key"])

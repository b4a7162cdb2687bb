"""Calls a function in the sandbox."""

import contextvars
import ctypes
import multiprocessing.util
import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

from dpaudit.runtime.sandbox import landlock, log_files, native_writers, process_state
from dpaudit.runtime.sandbox.scratch import create_scratch_directory
from dpaudit.runtime.sandbox.temporary import get_process_temporary_directory
from dpaudit.runtime.sandbox.trackers import disable_trackers
from dpaudit.runtime.sandbox.write_guard import WriteGuard, intercept_writes

_KERNEL_DIRECTORIES = (Path("/dev"), Path("/proc"))
"""GPU drivers, shared memory and thread names need write access to these."""


def run_in_sandbox[Result](function: Callable[[], Result]) -> Result:
    """Call `function` in a temporary mirror of the working directory, and return its result.

    Its writes to relative paths are discarded, and its temporary files are deleted when the process ends. Its
    other writes raise `PermissionError`, except in the download and compilation caches of libraries. The
    working directory and the environment belong to the process, so other threads see them change too.
    """
    temporary_directory = get_process_temporary_directory()
    cache_directories = [temporary_directory, *_create_cache_directories()]
    with (
        create_scratch_directory() as scratch,
        process_state.make_import_paths_absolute(),
        chdir(scratch.working_directory),
        mock.patch.dict(os.environ, PWD=str(scratch.working_directory), TMPDIR=str(temporary_directory)),
        mock.patch.object(tempfile, "tempdir", str(temporary_directory)),
        log_files.redirect_open_text_files(scratch.root),
        log_files.remove_new_log_handlers(scratch.root),
        process_state.avoid_fork_server(),
        process_state.ignore_new_signal_handlers(),
        process_state.ignore_new_exit_callbacks(),
        disable_trackers(scratch.root),
        intercept_writes(WriteGuard(scratch, cache_directories)),
    ):
        if not landlock.is_available():
            return function()
        native_writers.start_writer_threads()
        writable_directories = [scratch.root, *_KERNEL_DIRECTORIES, *cache_directories]
        return _call_on_restricted_thread(function, writable_directories)


def _create_cache_directories() -> list[Path]:
    """Return the directories in which libraries cache downloads and compiled kernels, creating them."""
    import torch.hub
    from huggingface_hub import constants as hub_constants
    from torch._inductor.runtime.cache_dir_utils import cache_dir as get_inductor_cache_directory

    hub_home = Path(hub_constants.HF_HOME)
    directories = [
        hub_constants.HF_HUB_CACHE,
        hub_constants.HF_XET_CACHE,
        os.environ.get("HF_DATASETS_CACHE", hub_home / "datasets"),
        os.environ.get("HF_MODULES_CACHE", hub_home / "modules"),
        torch.hub.get_dir(),
        # torch derives this path from the temporary directory on first use, and keeps it for the process.
        get_inductor_cache_directory(),
        os.environ.get("TRITON_CACHE_DIR", Path.home() / ".triton"),
        multiprocessing.util.get_temp_dir(),
    ]
    cache_directories = [Path(directory).resolve() for directory in directories]
    for directory in cache_directories:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
    # A variable such as HF_HUB_CACHE=. must not make the user's project writable.
    return [directory for directory in cache_directories if not Path.cwd().is_relative_to(directory)]


def _call_on_restricted_thread[Result](
    function: Callable[[], Result], writable_directories: list[Path]
) -> Result:
    """Call `function` on a new thread under Landlock, whose restriction cannot be lifted from a thread."""
    future: Future[Result] = Future()

    def run_restricted() -> None:
        try:
            landlock.restrict_current_thread(writable_directories)
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[run_restricted], name="dpaudit-sandbox", daemon=True)
    try:
        thread.start()
        wait([future])
    except BaseException:
        # Only the main thread receives Ctrl-C. A second one abandons a thread that is in a blocking call.
        if thread.ident is not None and not future.done():
            thread_id, exception_type = ctypes.c_ulong(thread.ident), ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, exception_type)
            thread.join()
        raise
    return future.result()

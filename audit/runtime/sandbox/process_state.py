"""Keeps sandboxed code from writing through process-wide state, during the call or after it."""

import atexit
import multiprocessing
import signal
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock


@contextmanager
def ignore_new_signal_handlers() -> Iterator[None]:
    """Make `signal.signal` a no-op.

    A handler that saves a checkpoint would outlive the sandbox, and only the main thread may install one.
    The function that `signal.signal` wraps is replaced, which also covers `from signal import signal`.
    """
    with mock.patch("_signal.signal", lambda signal_number, _handler: signal.getsignal(signal_number)):
        yield


@contextmanager
def ignore_new_exit_callbacks() -> Iterator[None]:
    """Drop what the user's code passes to `atexit.register`. Installed libraries keep their callbacks."""
    register = atexit.register
    standard_library = sysconfig.get_path("stdlib")

    def register_library_callback(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        caller_path = Path(sys._getframe(1).f_code.co_filename)
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(caller_path.parts)
        if is_installed or caller_path.is_relative_to(standard_library):
            register(function, *arguments, **keywords)
        return function

    with mock.patch.object(atexit, "register", register_library_callback):
        yield


@contextmanager
def make_import_paths_absolute() -> Iterator[None]:
    """Import from the original working directory, since a package in the mirror would be deleted with it."""
    original_entries = list(sys.path)
    absolute_entries = [str(Path(entry).absolute()) for entry in original_entries]
    sys.path[:] = absolute_entries
    try:
        yield
    finally:
        added_entries = [entry for entry in sys.path if entry not in absolute_entries]
        sys.path[:] = original_entries + added_entries


@contextmanager
def avoid_fork_server() -> Iterator[None]:
    """Fork worker processes directly where the start method is `forkserver`, which is Linux's default.

    Workers of an existing server would escape the sandbox, and a new server would stay in it after the call.
    """
    previous_method = multiprocessing.get_start_method(allow_none=True)
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(previous_method, force=True)

"""Temporary directories that are deleted even when the process is killed."""

import atexit
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

# Standard input reaches its end when the parent process exits, even after SIGKILL.
_CLEANUP_PROGRAM = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"

_PROCESS_EXIT_STACK = ExitStack()


@contextmanager
def create_self_deleting_directory() -> Iterator[Path]:
    """Yield an owner-only directory. A child process deletes it if this one is killed inside the block."""
    with tempfile.TemporaryDirectory(prefix="dpaudit-sandbox-", ignore_cleanup_errors=True) as root:
        cleanup_command = [sys.executable, "-I", "-S", "-c", _CLEANUP_PROGRAM, root]
        with subprocess.Popen(
            cleanup_command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as cleanup_process:
            try:
                yield Path(root).resolve()
            finally:
                cleanup_process.kill()


@cache
def get_process_temporary_directory() -> Path:
    """Return the directory that `tempfile` uses in every sandboxed call, which lasts until the process ends.

    It outlives a call because a library that the call imports may keep paths in it, as `torch.compile` does.
    """
    atexit.register(_PROCESS_EXIT_STACK.close)
    return _PROCESS_EXIT_STACK.enter_context(create_self_deleting_directory())

"""Intercepts file operations before they happen, and redirects or blocks each one."""

import errno
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dpaudit.runtime.sandbox.native_writers import monitor_native_writers
from dpaudit.runtime.sandbox.scratch import ScratchDirectory

BLOCKED_WRITE_MESSAGE = "dpaudit blocked a write during the check"

_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class _PathArgument(NamedTuple):
    """A path that an audit event modifies, and the indices of its arguments."""

    path_index: int
    dir_fd_index: int | None
    follow_symlink: bool


# https://docs.python.org/3/library/audit_events.html
_MODIFIED_PATHS = {
    "os.chflags": [_PathArgument(0, None, follow_symlink=True)],
    "os.chmod": [_PathArgument(0, 2, follow_symlink=True)],
    "os.chown": [_PathArgument(0, 3, follow_symlink=True)],
    # A hard link would give write access to its source.
    "os.link": [_PathArgument(0, 2, follow_symlink=True), _PathArgument(1, 3, follow_symlink=False)],
    "os.mkdir": [_PathArgument(0, 2, follow_symlink=False)],
    "os.remove": [_PathArgument(0, 1, follow_symlink=False)],
    "os.removexattr": [_PathArgument(0, None, follow_symlink=True)],
    "os.rename": [_PathArgument(0, 2, follow_symlink=False), _PathArgument(1, 3, follow_symlink=False)],
    "os.rmdir": [_PathArgument(0, 1, follow_symlink=True)],
    "os.setxattr": [_PathArgument(0, None, follow_symlink=True)],
    "os.symlink": [_PathArgument(1, 2, follow_symlink=False)],
    "os.truncate": [_PathArgument(0, None, follow_symlink=True)],
    "os.utime": [_PathArgument(0, 3, follow_symlink=True)],
    "shutil.rmtree": [_PathArgument(0, 1, follow_symlink=True)],
    "_winapi.CopyFile2": [_PathArgument(1, None, follow_symlink=True)],
}


class BlockedWriteError(PermissionError):
    """Raised in the user's code instead of a write outside the sandbox. `filename` is the resolved path."""


class WriteGuard:
    """Permits writes only in `scratch`, in `cache_directories`, to devices and to new shared memory."""

    def __init__(self, scratch: ScratchDirectory, cache_directories: Sequence[Path]) -> None:
        self._scratch = scratch
        self._writable_directories = [scratch.root, Path("/proc"), *cache_directories]
        self._existing_shared_memory = list(_SHARED_MEMORY_DIRECTORY.glob("*"))
        self._thread_state = threading.local()

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Prepare the mirror for the operation that an audit event announces, or raise BlockedWriteError."""
        if event == "open":
            path, _mode, flags = arguments
            if flags & _WRITE_FLAGS:
                is_exclusive, is_truncating = flags & os.O_EXCL, flags & os.O_TRUNC
                self.prepare_write(path, follow_symlink=not is_exclusive, keep_content=not is_truncating)
        elif event == "os.scandir":
            self._prepare_listing(arguments[0])
        else:
            for path_index, dir_fd_index, follow_symlink in _MODIFIED_PATHS[event]:
                path = arguments[path_index]
                # `rmtree` passes names relative to a descriptor, after its own event has checked the root.
                has_dir_fd = dir_fd_index is not None and arguments[dir_fd_index] not in (None, -1)
                if not has_dir_fd and not _fails_without_effect(event, path):
                    self.prepare_write(path, follow_symlink=follow_symlink)

    def prepare_write(self, path: object, *, follow_symlink: bool = True, keep_content: bool = True) -> None:
        """Materialize `path` in the mirror, or raise BlockedWriteError. Open files are ignored."""
        if (user_path := self._parse_user_path(path)) is None:
            return
        with self._suspend_interception():
            target = self._scratch.materialize_path(
                user_path, follow_symlink=follow_symlink, keep_content=keep_content
            )
        if not self._is_writable(target):
            raise BlockedWriteError(errno.EACCES, BLOCKED_WRITE_MESSAGE, str(target))

    def prepare_native_write(self, path: object) -> None:
        """Prepare for a writer that replaces the file at `path`, or any file in the directory at `path`."""
        self.prepare_write(path, keep_content=False)
        if (user_path := self._parse_user_path(path)) is not None:
            with self._suspend_interception():
                self._scratch.materialize_tree(user_path)

    def _prepare_listing(self, path: object) -> None:
        if (user_path := self._parse_user_path(os.curdir if path is None else path)) is not None:
            with self._suspend_interception():
                self._scratch.expand_subdirectories(user_path)

    def _parse_user_path(self, path: object) -> Path | None:
        """Return None for a descriptor or a file object, and for the mirror's own operations."""
        is_suspended = getattr(self._thread_state, "is_suspended", False)
        if is_suspended or not isinstance(path, str | bytes | os.PathLike):
            return None
        return Path(os.fsdecode(path))

    @contextmanager
    def _suspend_interception(self) -> Iterator[None]:
        self._thread_state.is_suspended = True
        try:
            yield
        finally:
            self._thread_state.is_suspended = False

    def _is_writable(self, path: Path) -> bool:
        if any(map(path.is_relative_to, self._writable_directories)):
            return True
        if path.is_relative_to(_SHARED_MEMORY_DIRECTORY):
            return not any(map(path.is_relative_to, self._existing_shared_memory))
        return path.is_char_device()


def _fails_without_effect(event: str, path: Any) -> bool:
    """Return whether the operation is bound to raise an error that callers expect, as with `exist_ok`."""
    if event == "os.mkdir":
        return os.path.lexists(path)
    return event in ("os.remove", "os.rmdir", "shutil.rmtree") and not os.path.lexists(path)


_active_guards: list[WriteGuard] = []


@contextmanager
def intercept_writes(guard: WriteGuard) -> Iterator[None]:
    """Send the writes of every thread to `guard` for the duration of the block."""
    _install_audit_hook()
    _active_guards.append(guard)
    try:
        with monitor_native_writers(guard.prepare_native_write):
            yield
    finally:
        _active_guards.remove(guard)


@cache
def _install_audit_hook() -> None:
    """An audit hook cannot be removed, so one is installed for the process and is idle between checks."""

    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _active_guards and (event in _MODIFIED_PATHS or event in ("open", "os.scandir")):
            _active_guards[-1].handle_event(event, arguments)

    sys.addaudithook(dispatch_event)

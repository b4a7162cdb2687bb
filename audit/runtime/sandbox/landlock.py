"""Restricts a thread's write access with Linux's Landlock, which needs no privileges.

The restriction is permanent, and is inherited by the threads and processes that the thread starts.
See https://docs.kernel.org/userspace-api/landlock.html.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from enum import IntFlag
from pathlib import Path

# These system call numbers are the same on x86-64 and AArch64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_MIN_ABI_VERSION = 2
"""Linux 5.19. Version 1 denies every rename between directories, including writable ones."""
_TRUNCATE_ABI_VERSION = 3


class _Access(IntFlag):
    """The `LANDLOCK_ACCESS_FS_*` rights that modify the file system."""

    WRITE_FILE = 1 << 1
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_CHAR = 1 << 6
    MAKE_DIR = 1 << 7
    MAKE_REG = 1 << 8
    MAKE_SOCK = 1 << 9
    MAKE_FIFO = 1 << 10
    MAKE_BLOCK = 1 << 11
    MAKE_SYM = 1 << 12
    REFER = 1 << 13
    TRUNCATE = 1 << 14


def is_available() -> bool:
    """Return whether this kernel enforces a usable version of Landlock."""
    return _get_abi_version() >= _MIN_ABI_VERSION


def restrict_current_thread(writable_directories: Iterable[Path]) -> None:
    """Deny this thread every write outside `writable_directories`. Those that do not exist are skipped."""
    write_access = sum(_Access)
    if _get_abi_version() < _TRUNCATE_ABI_VERSION:
        write_access -= _Access.TRUNCATE
    ruleset_attributes = struct.pack("=Q", write_access)
    ruleset_fd = _call_libc("syscall", _CREATE_RULESET, ruleset_attributes, len(ruleset_attributes), 0)
    try:
        for directory in filter(Path.is_dir, writable_directories):
            directory_fd = os.open(directory, os.O_PATH)
            try:
                rule = struct.pack("=Qi", write_access, directory_fd)
                _call_libc("syscall", _ADD_RULE, ruleset_fd, _RULE_PATH_BENEATH, rule, 0)
            finally:
                os.close(directory_fd)
        _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call_libc("syscall", _RESTRICT_SELF, ruleset_fd, 0)
    finally:
        os.close(ruleset_fd)


def _get_abi_version() -> int:
    """Return 0 where Landlock is absent, disabled, or filtered by a container."""
    if sys.platform != "linux":
        return 0
    try:
        return _call_libc("syscall", _CREATE_RULESET, 0, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0


def _call_libc(function_name: str, *arguments: int | bytes) -> int:
    """Call a variadic libc function with word-sized arguments, and raise OSError if it fails."""
    function = getattr(ctypes.CDLL(None, use_errno=True), function_name)
    result = function(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result

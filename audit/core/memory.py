"""Keeps freed memory in the process, for work that frees large arrays and at once makes the like again.

glibc hands such an array back to the system, which then has to clear every page of the next one. In a
virtual machine that takes up to a fifth of a capture's time. Elsewhere these calls do nothing.
"""

import ctypes
import platform

_MEGABYTE = 2**20
# mallopt(3)'s names for its settings.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4
# A thread's heaps are 64 MB each, and an empty one is kept only if the padding is as large.
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 1024 * _MEGABYTE, _TOP_PAD: 64 * _MEGABYTE}
# Settings can't be read. These are where glibc's own end up, once large arrays have been freed.
_USUAL = {
    _MMAP_MAX: 65_536,
    _MMAP_THRESHOLD: 32 * _MEGABYTE,
    _TRIM_THRESHOLD: 64 * _MEGABYTE,
    _TOP_PAD: _MEGABYTE // 8,
}
_keeping = False


def keep_freed() -> None:
    """Until `release`."""
    global _keeping
    if not _keeping and platform.libc_ver()[0] == "glibc":
        _keeping = True
        _apply(_KEEPING)


def release() -> None:
    """Give the system all that was kept, and keep no more."""
    global _keeping
    if _keeping:
        _keeping = False
        _apply(_USUAL)
        ctypes.CDLL(None).malloc_trim(0)


def _apply(settings: dict[int, int]) -> None:
    for name, value in settings.items():
        ctypes.CDLL(None).mallopt(name, value)

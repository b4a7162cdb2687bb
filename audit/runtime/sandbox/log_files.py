"""Handles log files that stay open across the start or the end of a sandboxed call."""

import gc
import io
import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_LAST_STANDARD_DESCRIPTOR = 2


@contextmanager
def redirect_open_text_files(temporary_directory: Path) -> Iterator[None]:
    """Discard what is written inside the block to text files that were opened by name before it.

    Binary files are left alone, because a gap would corrupt a compressed stream or an archive.
    """
    with ExitStack() as stack:
        for file in [item for item in gc.get_objects() if type(item) is io.TextIOWrapper]:
            if _is_write_only_regular_file(file):
                stack.enter_context(_redirect_descriptor(file, temporary_directory))
        yield


def _is_write_only_regular_file(file: io.TextIOWrapper) -> bool:
    """Return False for a standard stream and for a duplicate of one, whose name is a descriptor."""
    return (
        isinstance(file.buffer, io.BufferedWriter)
        and isinstance(file.buffer.raw, io.FileIO)
        and not file.closed
        and not isinstance(file.name, int)
        and file.fileno() > _LAST_STANDARD_DESCRIPTOR
        and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    )


@contextmanager
def _redirect_descriptor(file: io.TextIOWrapper, temporary_directory: Path) -> Iterator[None]:
    file.flush()
    descriptor = file.fileno()
    original_descriptor = os.dup(descriptor)
    try:
        with tempfile.TemporaryFile(dir=temporary_directory) as replacement:
            os.dup2(replacement.fileno(), descriptor, inheritable=False)
        yield
    finally:
        # The descriptor of a file that the block closed may already belong to another file.
        if not file.closed:
            file.flush()
            os.dup2(original_descriptor, descriptor, inheritable=False)
        os.close(original_descriptor)


@contextmanager
def remove_new_log_handlers(scratch_root: Path) -> Iterator[None]:
    """After the block, remove the `logging` handlers of files under `scratch_root`, which will be deleted."""
    try:
        yield
    finally:
        for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
            if not isinstance(logger, logging.Logger):
                continue
            file_handlers = [
                handler for handler in logger.handlers if isinstance(handler, logging.FileHandler)
            ]
            for handler in file_handlers:
                if Path(handler.baseFilename).is_relative_to(scratch_root):
                    logger.removeHandler(handler)
                    handler.close()

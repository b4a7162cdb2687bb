"""Recognizes the exceptions that a blocked write causes in a user's code, and names the path."""

import os
import re
import subprocess
import traceback
from collections.abc import Iterator

from dpaudit.core.errors import describe
from dpaudit.runtime.sandbox.write_guard import BLOCKED_WRITE_MESSAGE

_ADVICE = (
    "A check discards what is written to relative paths, and blocks the writes that it cannot redirect. "
    "Write to a new file under a relative path, or skip this write during the check"
)
# The text survives where the exception does not, as when a DataLoader re-raises a worker's error.
_BLOCKED_PATH = re.compile(rf"{BLOCKED_WRITE_MESSAGE}: (.*)")
# How native libraries report Landlock's EACCES and EXDEV.
_DENIAL_MESSAGE = re.compile(r"permission denied|cross-device link|readonly database", re.IGNORECASE)


def describe_blocked_write(error: BaseException) -> str | None:
    """Return a predicate such as "tried to write to ...", or None if no blocked write explains `error`."""
    for cause in _iterate_causes(error):
        if match := _BLOCKED_PATH.search(str(cause)):
            return f"tried to write to {match[1]}, which was left unchanged. {_ADVICE}"
        # A child process reports the denial only on its standard error, which may not have been captured.
        if isinstance(cause, subprocess.CalledProcessError) or _DENIAL_MESSAGE.search(str(cause)):
            return f"raised {describe(cause)}{_describe_call_site(cause)}. {_ADVICE}"
    return None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, and then each exception that was being handled when the previous one was raised."""
    while error is not None:
        yield error
        error = error.__context__


def _describe_call_site(error: BaseException) -> str:
    """Name the innermost Python frame and its absolute paths, since a native message may omit the path."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if not frames or isinstance(error, subprocess.CalledProcessError):
        return ""
    frame, line_number = frames[-1]
    values = (value for value in frame.f_locals.values() if isinstance(value, str | os.PathLike))
    paths = sorted({os.fsdecode(value) for value in values if os.path.isabs(value)})  # noqa: PTH117
    location = f"line {line_number} of {frame.f_code.co_filename}"
    return f" ({location}, with {', '.join(paths)})" if paths else f" ({location})"

"""Errors that reach the user as one message, and the wording they share."""

import difflib
from collections.abc import Iterable


class DpauditError(Exception):
    """A failure whose message names its cause."""

    exit_status = 3


class InputError(DpauditError, ValueError):
    """A file, option or argument is wrong."""

    exit_status = 2


class RunError(DpauditError):
    """The input was valid, but the run could not finish."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the closest known word, or all of them when none is close."""
    choices = sorted(known)
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), lowered, n=1)
    return f"Did you mean {lowered[close[0]]!r}?" if close else f"Choose from: {', '.join(choices)}."


def describe(error: BaseException) -> str:
    """One line for an exception from a library or a plugin."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def printable(text: str) -> str:
    """Show control characters as escapes, so that a name can't drive the terminal or reorder the line."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)

"""What every command shares: quiet libraries, and one message and exit status for each failure."""

import gc
import io
import os
import sys
import warnings
from typing import Any, TextIO

import click

from dpaudit.core.errors import DpauditError, RunError, describe, printable

_INTERRUPTED = 130
_YOUNG_OBJECTS = 50_000


class _Pipe(io.FileIO):
    """Drops what is written once the reader has gone, so that the audit's own exit status stands."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _unbreakable(stream: TextIO) -> TextIO:
    if stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)


def _raise_gc_threshold() -> None:
    """Collect less often: each full collection traverses every object that torch and transformers define.

    The collection at exit must still run. Without it, Triton's nanobind module prints a leak report.
    """
    gc.set_threshold(_YOUNG_OBJECTS)


class _Commands(click.Group):
    """Turns every failure into one message and an exit status."""

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        if sys.__stdout__ and sys.stdout is sys.__stdout__:
            sys.stdout, sys.stderr = _unbreakable(sys.__stdout__), _unbreakable(sys.stderr)
            _raise_gc_threshold()
        return super().main(*arguments, **keywords)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            complain("Interrupted. What was captured is kept for the next run.")
            context.exit(_INTERRUPTED)
        # A `sys.exit(0)` in a user's code must not pass for a finished audit.
        except BaseException as error:
            if os.environ.get("DPAUDIT_DEBUG"):
                raise
            if not isinstance(error, DpauditError):
                error = RunError(f"the run failed with {describe(error)}. DPAUDIT_DEBUG=1 shows where")
            complain(f"Error: {error}")
            context.exit(error.exit_status)


def say(message: str) -> None:
    """Print text that may quote a user's names."""
    click.echo(printable(message))


def complain(message: str) -> None:
    """The same, on standard error."""
    click.echo(printable(message), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dpaudit")
def main() -> None:
    """Find out whether an LLM system's logs, answers, vectors or training are as private as they claim.

    Exit status: 0 the audit finished, 1 a --fail-on condition was met or couldn't be decided, 2 bad input,
    3 the run failed.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not os.environ.get("DPAUDIT_DEBUG"):
        warnings.simplefilter("ignore")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

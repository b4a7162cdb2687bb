"""How long steps tell the caller what they are doing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Advance = Callable[[float], None]


class Progress:
    """Reports nothing. The command line passes a subclass that draws bars."""

    @contextmanager
    def task(self, description: str, total: float | None = None) -> Iterator[Advance]:
        """Span one step. Call the yielded function with each amount of `total` that is done."""
        yield lambda amount: None

    def note(self, message: str) -> None:
        """Say something that the user should see before the report is ready."""

    def failures(self, messages: Mapping[str, str], where: str) -> None:
        """Say why attackers failed. The report only names them, since a message could quote anything."""
        for name, message in messages.items():
            self.note(f"The attacker {name!r} failed on {where}: {message}")


SILENT = Progress()

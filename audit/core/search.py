"""The contract that every search for a secret meets, built-in or not."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpaudit.core.registry import Registry
from dpaudit.core.types import Array

Slots = tuple[tuple[str, ...], ...]
Tokens = tuple[str, ...]


class OutOfQueriesError(Exception):
    """A search asked for more than it has left."""


@dataclass
class Oracle:
    """All that a search knows besides the release: the format, and the embedder behind its mechanism."""

    slots: Slots
    """The choices at each place. A value is one choice from each, joined."""
    valid: Callable[[str], bool]
    """Whether a value passes the format's checksum, if it has one."""
    tokens: Callable[[Sequence[str]], Sequence[Tokens]]
    """Each value, cut where the embedder's tokenizer cuts it. This costs no query."""
    sigma: float
    """The root mean square of the mechanism's noise in one coordinate."""
    left: int
    """Queries."""
    _expected: Callable[[Sequence[str]], Array]

    def expected(self, values: Sequence[str]) -> Array:
        """(n, d): the mean release of the template with each value in it. Each value costs one query."""
        if len(values) > self.left:
            raise OutOfQueriesError(f"it asked for {len(values):,} queries with {self.left:,} left")
        self.left -= len(values)
        return self._expected(values)


class Search(ABC):
    """Looks for the value that best explains a release."""

    def study(self, oracle: Oracle, rng: np.random.Generator) -> None:  # noqa: B027
        """Prepare, once, before any release is seen. These queries count against every secret's budget."""

    @abstractmethod
    def recover(self, oracle: Oracle, release: Array, rng: np.random.Generator) -> str:
        """The best guess at the secret behind one release, (d,). Carry nothing over to the next."""


@dataclass(frozen=True)
class _Function(Search):
    function: Callable[[Oracle, Array, np.random.Generator], str]

    def recover(self, oracle: Oracle, release: Array, rng: np.random.Generator) -> str:
        return self.function(oracle, release, rng)


def search[T](name: str) -> Callable[[T], T]:
    """Register a `Search` subclass, or a function `(oracle, release, rng)` that gives its best guess."""

    def register(definition: Any) -> Any:
        build = definition if isinstance(definition, type) else lambda: _Function(definition)
        SEARCHES.add(name, build, definition)
        return definition

    return register


SEARCHES: Registry[Callable[[], Search]] = Registry("search", "dpaudit.searches", search)

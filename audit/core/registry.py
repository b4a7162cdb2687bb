"""Plugins by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dpaudit.core.errors import InputError, describe, suggest


@dataclass
class Registry[T]:
    """All the plugins of one kind, built-in ones included. An installed one is imported when it is named."""

    kind: str
    group: str
    """Its entry-point group."""
    decorator: Callable[[str], Callable[[Any], Any]]
    entries: dict[str, T] = field(default_factory=dict)
    definitions: dict[str, Any] = field(default_factory=dict)

    def add(self, name: str, entry: T, definition: Any) -> None:
        """Register `entry`. Running the same definition again, as a notebook does, replaces it."""
        if not isinstance(name, str):
            raise InputError(f'the decorator needs a name, as in @dpaudit.{self.kind}("mine")')
        if (taken := _origin(self.definitions.get(name, definition))) != _origin(definition):
            raise InputError(f"the {self.kind} name {name!r} is already taken by {taken}")
        self.entries[name], self.definitions[name] = entry, definition

    def summary(self, name: str) -> str:
        """The first line of a plugin's docstring."""
        return inspect.cleandoc(self.definitions[name].__doc__ or "").partition("\n")[0]

    def defined_in(self, module: str) -> list[str]:
        """The names that one module registered."""
        return [name for name, definition in self.definitions.items() if definition.__module__ == module]

    def load_installed(self, only: str | None = None) -> dict[str, str]:
        """Import the entry points, or only those of one name. Gives the reason why each broken one is."""
        from importlib.metadata import entry_points

        broken = {}
        for point in entry_points(group=self.group):
            try:
                if only in (None, point.name):
                    found = point.load()
                    if not inspect.ismodule(found) and found not in self.definitions.values():
                        self.decorator(point.name)(found)
            except (Exception, SystemExit) as error:
                broken[point.name] = f"{point.value} failed to load with {describe(error)}"
        return broken

    def __getitem__(self, name: str) -> T:
        for only in (name, None):
            if name not in self.entries and name in (broken := self.load_installed(only)):
                raise InputError(f"the installed {self.kind} {name!r} is broken: {broken[name]}")
        if name not in self.entries:
            raise InputError(f"unknown {self.kind} {name!r}. {suggest(name, self.entries)}")
        return self.entries[name]


def _origin(definition: Any) -> str:
    return f"{definition.__module__}.{getattr(definition, '__qualname__', type(definition).__name__)}"

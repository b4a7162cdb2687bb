"""Changes to a scenario that come from the command line or from `dpaudit.run`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dpaudit.core.errors import InputError, suggest
from dpaudit.core.mechanism import MECHANISMS


@dataclass(frozen=True)
class Overrides:
    """`settings` maps dotted keys to values. The other fields choose and adjust the mechanisms."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    mechanisms: Sequence[str] = ()
    epsilons: Sequence[float] = ()
    delta: float | None = None

    def apply(self, table: dict[str, Any]) -> None:
        """Change a parsed scenario file in place."""
        options = {key: value for key, value in self.settings.items() if key.startswith("mechanism.")}
        for key, value in self.settings.items():
            if key not in options:
                _assign(table, key, copy.deepcopy(value))
        listed = table.get("mechanism", [{"name": "clip"}])
        entries = listed if isinstance(listed, list) else [listed]
        if not all(isinstance(entry, dict) and isinstance(entry.get("name"), str) for entry in entries):
            raise InputError('mechanism must be a list of tables with a name, such as [{name = "gaussian"}]')
        if self.mechanisms:
            entries = [
                entry
                for name in self.mechanisms
                for entry in [entry for entry in entries if entry["name"] == name] or [{"name": name}]
            ]
        for key, value in (("epsilon", list(self.epsilons)), ("delta", self.delta)):
            if value not in (None, []):
                options[f"mechanism.{key}"] = value
        for key, value in options.items():
            _set_option(entries, key.removeprefix("mechanism."), value)
        table["mechanism"] = entries


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise InputError(f"can't set {key}: {section} is not a table")
    table[last] = value


def _set_option(entries: list[dict[str, Any]], key: str, value: Any) -> None:
    """`OPTION` goes to every mechanism that has it, and `NAME.OPTION` to that mechanism alone."""
    name, _, option = key.rpartition(".")
    chosen = [entry for entry in entries if name in ("", entry["name"])]
    if not chosen:
        raise InputError(f"this run has no mechanism {name!r}. {suggest(name, [e['name'] for e in entries])}")
    known = {e["name"]: {"name", "average", *MECHANISMS[e["name"]].options.model_fields} for e in chosen}
    takers = [entry for entry in chosen if option in known[entry["name"]]]
    if not takers:
        hint = suggest(option, set().union(*known.values()))
        raise InputError(f"{option!r} is not an option of {' or '.join(known)}. {hint}")
    for entry in takers:
        entry[option] = value

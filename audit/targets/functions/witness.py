"""The evidence behind a bound, in words."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpaudit.attacks.values import Encoder
from dpaudit.core.types import Array
from dpaudit.engines.count import Count
from dpaudit.engines.statistics import Bins, ExactValues, OutcomeTable, Scale
from dpaudit.targets.functions.probe import Probe

_SHOWN = 3


@dataclass(frozen=True)
class Witness:
    """`event` happened `hits` times in `draws`. Each has a value for each input of `pair`."""

    pair: tuple[Any, Any]
    event: str
    hits: tuple[int, int]
    draws: tuple[int, int]
    replay: str
    mirror: "Witness | None" = None
    """The opposite event, which favours the other input, if the bound rests on both."""

    @classmethod
    def of(cls, count: Count, probe: Probe, replay: str) -> "Witness":
        """Put the input that favours the event first."""
        mirror = cls._of(count.mirror, probe, replay) if count.mirror else None
        return replace(cls._of(count, probe, replay), mirror=mirror)

    @classmethod
    def _of(cls, count: Count, probe: Probe, replay: str) -> "Witness":
        values, favours, cells = probe.inputs.values, count.choice.favours, count.choice.cells
        if isinstance(count.statistic, Bins):
            event = _intervals(count.statistic, cells)
        elif isinstance(count.statistic, Scale):
            event = _threshold(count.statistic, cells)
        elif isinstance(count.statistic, OutcomeTable):
            event = _outcomes(count.statistic, cells, probe.encoder)
        else:
            event = _exact(count.statistic, probe.encoder)
        return cls((values[favours], values[1 - favours]), event, count.hits, count.draws, replay)

    def __str__(self) -> str:
        mirror = self.mirror._lines("And the other way round") if self.mirror else []
        return "\n".join([*self._lines("Event"), *mirror, f"Replay: {self.replay}"])

    def _lines(self, title: str) -> list[str]:
        counts = zip(self.hits, self.draws, map(_one_line, self.pair), strict=True)
        return [
            f"{title}: {self.event}",
            *(f"  {hits:,} of {n:,} times on {x:.300}" for hits, n, x in counts),
        ]


def _one_line(x: Any) -> str:
    if hasattr(x, "columns"):
        x = {name: x[name].to_numpy().tolist() for name in x.columns}
    text = np.array2string(x, separator=", ") if isinstance(x, np.ndarray) else repr(x)
    return " ".join(line.strip() for line in text.splitlines())


def _threshold(scale: Scale, cells: Array) -> str:
    if len(cells) > len(scale.levels):
        return "any output"
    upper = cells[0] > 0
    level = scale.levels[cells[-1] - upper]
    if not isinstance(scale.source, int):
        return f"the {scale.name} attacker's score {'>' if upper else '≤'} {level:.6g}"
    if scale.name.startswith("whether ") and 0 < level < 1:
        fact = scale.name.removeprefix("whether ")
        return fact if upper else f"not ({fact})"
    return f"{scale.name} {'>' if upper else '≤'} {level:.10g}"


def _intervals(bins: Bins, cells: Array) -> str:
    edges, ordered = np.r_[-np.inf, bins.levels, np.inf], np.sort(cells)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    spelt = [f"({edges[run[0]]:.6g}, {edges[run[-1] + 1]:.6g}]" for run in runs[:_SHOWN]]
    return f"{bins.name} is in {_any_of(spelt, len(runs))}"


def _outcomes(table: OutcomeTable, cells: Array, encoder: Encoder) -> str:
    spelt = [
        encoder.spell(table.examples[cell])
        if cell < len(table.keys)
        else "an outcome that the search never saw"
        for cell in cells[:_SHOWN]
    ]
    return f"output is {_any_of(spelt, len(cells))}"


def _exact(exact: ExactValues, encoder: Encoder) -> str:
    spelt = [
        f"{encoder.columns[column].name} is exactly {encoder.words.get(value.tobytes(), value)!s:.60}"
        for column, value in zip(exact.columns[:_SHOWN], exact.values, strict=False)
    ]
    return _any_of(spelt, len(exact.values))


def _any_of(first: list[str], total: int) -> str:
    return " or ".join(first) + (f", or one of {total - len(first):,} more" if total > len(first) else "")

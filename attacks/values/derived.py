"""Features that are computed from a row's numbers: summaries, steps, bits, hours and weekdays."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpaudit.attacks.values.cells import EXACT
from dpaudit.attacks.values.times import DAY, HOUR
from dpaudit.core.types import Array

_MAX_DERIVED, _MAX_BITS = 64, 256
"""How many columns get features of their own beside their value, and how many bits do."""
_THURSDAY = 3
"""The weekday of 1 January 1970, where Monday is 0."""


@dataclass(frozen=True)
class Feature:
    """What one column of features, or of cells, holds."""

    name: str
    """It may quote the data, so it is for a witness alone. That of a yes or no starts with "whether "."""
    field: str
    """The part of the value that it is from, in words that are safe in a report."""
    column: int = -1
    """The column of cells that it is from, or −1 if it is from many."""
    ticks: float = 0.0
    """If it is from a time, or from a number that looks like a Unix time: its units in a second."""
    summary: bool = False
    """Whether it describes a part, as a length or a hash does, and is not itself a number in the value."""
    bits: bool = False
    """Whether it is from a float's lowest bits."""

    @property
    def time(self) -> bool:
        return self.ticks > 0


Group = tuple[list[Feature], Callable[[Array], Array]]
"""Features, and the function from the numbers (W, n) to them (j, n)."""


def fit(numbers: Array, own: Sequence[Feature], rich: Array, whole: Feature, float_bits: bool) -> list[Group]:
    """`own` describes the rows of `numbers`, and `rich` says which of them take many values."""
    time, summary = np.array([(f.time, f.summary) for f in own], bool).reshape(-1, 2).T
    items = np.flatnonzero((np.ptp(numbers, axis=1) > 0) & ~time & ~summary)
    shown = items[rich[items]][:_MAX_DERIVED]
    groups = [
        *_summaries(numbers, items, items[rich[items]], whole),
        *_halves(numbers, own, shown),
        *_steps(numbers, own, shown),
        *_bits(numbers, own, shown),
        *_calendar(own, np.flatnonzero(time)[:_MAX_DERIVED]),
    ]
    if float_bits:
        lowest = [replace(_named(own[i], "the place of the lowest set bit of {}"), bits=True) for i in shown]
        groups.append((lowest, partial(_lowest_bit, shown)))
    return [group for group in groups if group[0]]


def _named(feature: Feature, pattern: str) -> Feature:
    return replace(feature, name=pattern.format(feature.name))


def _summaries(sample: Array, items: Array, rich: Array, whole: Feature) -> Iterator[Group]:
    centres = np.median(sample[rich], axis=1, keepdims=True)
    varying, continuous = _as_slice(items), _as_slice(rich)

    def extremes(numbers: Array) -> Array:
        chosen = numbers[varying]
        return np.stack([chosen.sum(axis=0), chosen.max(axis=0), chosen.min(axis=0)])

    def spread(numbers: Array) -> Array:
        offsets = numbers[continuous] - centres
        return np.stack([(offsets > 0).sum(axis=0, dtype=np.int32), np.einsum("ij,ij->j", offsets, offsets)])

    if len(items) > 1:
        names = ["the sum of the numbers", "the greatest number", "the least number"]
        yield [replace(whole, name=name) for name in names], extremes
    if len(rich):
        names = ["the number of items above their medians", "the squared distance from the medians"]
        yield [replace(whole, name=name) for name in names], spread


def _as_slice(places: Array) -> Array | slice:
    """Ascending places with no gap, as a slice, which copies nothing."""
    unbroken = len(places) and places[-1] - places[0] == len(places) - 1
    return slice(places[0], places[-1] + 1) if unbroken else places


def _halves(sample: Array, own: Sequence[Feature], shown: Array) -> Iterator[Group]:
    centres = np.median(sample[shown], axis=1, keepdims=True)
    above = [_named(own[i], f"whether {{}} > {c:.6g}") for i, c in zip(shown, centres[:, 0], strict=True)]
    yield above, lambda numbers: numbers[shown] > centres


def _steps(sample: Array, own: Sequence[Feature], shown: Array) -> Iterator[Group]:
    """Running totals hide independent noise in their steps."""
    pairs = [
        (i, j)
        for i, j in itertools.pairwise(shown)
        if np.var(sample[j] - sample[i]) < 0.75 * np.var(sample[j])
    ]
    earlier, later = np.array(pairs, int).reshape(-1, 2).T
    middles = np.median(sample[later] - sample[earlier], axis=1, keepdims=True)
    gaps = [replace(own[j], name=f"{own[j].name} − {own[i].name}") for i, j in pairs]
    above = [_named(gap, f"whether {{}} > {m:.6g}") for gap, m in zip(gaps, middles[:, 0], strict=True)]

    def steps(numbers: Array) -> Array:
        differences = numbers[later] - numbers[earlier]
        return np.vstack([differences, differences > middles])

    yield gaps + above, steps


def _bits(sample: Array, own: Sequence[Feature], shown: Array) -> Iterator[Group]:
    whole = [i for i in shown if (sample[i] % 1 == 0).all() and np.abs(sample[i]).max() < EXACT]
    bits = [(i, b) for i in whole for b in range(8 if 0 <= sample[i].min() <= sample[i].max() < 256 else 2)]
    columns, places = np.array(bits[:_MAX_BITS], int).reshape(-1, 2).T
    yield (
        [_named(own[i], f"bit {b} of {{}}") for i, b in bits[:_MAX_BITS]],
        lambda numbers: numbers[columns].clip(-(2**62), 2**62).astype(np.int64) >> places[:, None] & 1,
    )


def _calendar(own: Sequence[Feature], clocks: Array) -> Iterator[Group]:
    ticks = np.array([own[i].ticks for i in clocks])[:, None]

    def calendar(numbers: Array) -> Array:
        seconds = numbers[clocks] / ticks
        return np.vstack([seconds % DAY / HOUR, (seconds // DAY + _THURSDAY) % 7, seconds % HOUR])

    patterns = ("the hour of {}", "the weekday of {}", "the seconds past the hour of {}")
    yield [_named(own[i], pattern) for pattern in patterns for i in clocks], calendar


def _lowest_bit(columns: Array, numbers: Array) -> Array:
    """x + noise is a multiple of the last place of x or of the noise, however near zero it lands."""
    fraction, exponent = np.frexp(numbers[columns])
    mantissa = (fraction * EXACT).astype(np.int64)
    return exponent - 54 + np.frexp(mantissa & -mantissa)[1]

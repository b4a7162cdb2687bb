"""A few logs each of many records.

A mechanism takes one record at a time. All that comes before and after it is done for a stack of records,
since on small matrices NumPy's calls cost more than their arithmetic.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpaudit.core.types import Array, Value
from dpaudit.mechanisms.batches import joined, repeats_one_value, stacked
from dpaudit.mechanisms.channel import Channel, Source
from dpaudit.mechanisms.matrix import shortcuts

# A stack of values, or of draws, stays in the processor's cache.
_STACK_NUMBERS, _STACK_RECORDS = 250_000, 1_000


@dataclass(frozen=True)
class Logs:
    """The logs of some records, and what each record would give with no noise."""

    noisy: Array
    counts: list[int]
    """How many logs each record has: one, where the mechanism adds no noise."""
    clean: Array

    @classmethod
    def joined(cls, parts: "Sequence[Logs]") -> "Logs":
        counts = [count for part in parts for count in part.counts]
        return cls(joined([part.noisy for part in parts]), counts, joined([part.clean for part in parts]))

    @property
    def reshaped(self) -> bool:
        return self.noisy.shape[1:] != self.clean.shape[1:] or self.noisy.dtype != self.clean.dtype


def logs(
    channel: Channel, values: Iterable[Value], n: int, rng: np.random.Generator, stop: str | None = None
) -> Iterator[Logs]:
    """n logs of each record, lowered to `stop`, a stack of records at a time."""
    chain, stop = channel.chain, stop or channel.release
    for clipped in _stacks(map(channel.clipped, values)):
        if clipped.dtype == object or channel.average > 1:
            signals = [chain.lower_one(value, chain.stages[0], channel.stage) for value in clipped]
            clean = stacked([chain.lower_one(signal, channel.stage, stop) for signal in signals])
            yield Logs(*_singly(channel, signals, n, rng, stop), clean)
        else:
            stack = chain.lower(clipped, chain.stages[0], channel.stage)
            yield Logs(*_together(channel, stack, n, rng, stop), chain.lower(stack, channel.stage, stop))


def scores(channel: Channel, values: Iterable[Value], n: int, rng: np.random.Generator) -> Array | None:
    """(records, n): the logs' scores, higher for a wrong answer, or None if the logs have none."""
    if not channel.chain.sign:
        return None
    found = [np.zeros((0, n))]
    for part in logs(channel, values, n, rng, channel.chain.stages[-1]):
        if part.noisy.ndim > 1 or part.noisy.dtype == object:
            return None
        found.append(part.noisy.repeat(np.repeat(n // np.array(part.counts), part.counts)).reshape(-1, n))
    return channel.chain.sign * np.concatenate(found)


def _stacks(values: Iterable[Value]) -> Iterator[Array]:
    held: list[Value] = []
    for value in values:
        held.append(value)
        if len(held) >= min(_STACK_RECORDS, _STACK_NUMBERS / max(1, np.size(value))):
            yield stacked(held)
            held = []
    if held:
        yield stacked(held)


def _together(
    channel: Channel, signals: Array, n: int, rng: np.random.Generator, stop: str
) -> tuple[Array, list[int]]:
    if quick := shortcuts.sampler(channel.mechanism, channel.chain, signals, stop):
        return quick(n, rng), [n] * len(signals)
    parts = []
    counts: list[int] = []
    # A record with many large draws is a stack by itself.
    step = max(1, _STACK_NUMBERS // max(1, n * signals[0].size))
    for start in range(0, len(signals), step):
        drawn = [_distinct(channel.noisy(np.asarray(x), n, rng)) for x in signals[start : start + step]]
        parts.append(Source(channel, signals[0]).lowered(joined(drawn), stop))
        counts += map(len, drawn)
    return joined(parts), counts


def _singly(
    channel: Channel, signals: Sequence[Value], n: int, rng: np.random.Generator, stop: str
) -> tuple[Array, list[int]]:
    drawn = [_distinct(Source(channel, signal).sampler(stop=stop)(n, rng)) for signal in signals]
    return joined(drawn), list(map(len, drawn))


def _distinct(releases: Array) -> Array:
    return releases[:1] if repeats_one_value(releases) else releases

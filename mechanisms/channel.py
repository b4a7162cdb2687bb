"""The whole path from a record's value to what is logged."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpaudit.core.blame import blamed_on
from dpaudit.core.chain import Chain
from dpaudit.core.claim import Claim
from dpaudit.core.errors import InputError, RunError
from dpaudit.core.mechanism import Mechanism
from dpaudit.core.types import Array, Sampler, Value
from dpaudit.mechanisms.batches import as_value, is_finite, joined, repeated, repeats_one_value, stacked
from dpaudit.mechanisms.matrix import shortcuts

# Numbers drawn at a time: few enough to stay in the processor's cache.
_CHUNK = 200_000


@dataclass(frozen=True)
class Channel:
    """A fitted mechanism on a chain. With `average` = m, the log is the mean score of m releases."""

    name: str
    mechanism: Mechanism
    chain: Chain
    asked: str
    """The release that was asked for."""
    average: int = 1

    @cached_property
    def stage(self) -> str:
        """Where the mechanism acts."""
        if (stage := self.chain.place(self.mechanism.stage, self.asked)) is None:
            raise InputError(f"the mechanism {self.name!r} can't act on {self.asked}")
        return stage

    @cached_property
    def release(self) -> str:
        """What is logged."""
        return self.chain.logged(self.stage, self.asked, self.average)

    @property
    def claim(self) -> Claim | None:
        """What is claimed for one log."""
        return self.mechanism.claim and self.mechanism.claim.composed(self.average)

    def exported(self) -> dict[str, Any]:
        """All that it takes to release exactly what was audited."""
        return {
            "mechanism": self.name,
            "claim": self.claim and self.claim.exported(),
            "parameters": self.mechanism.parameters(),
            "release": self.release,
            "average": self.average,
            "monitor": self.chain.settings(),
        }

    def logs(self, value: Value, n: int, rng: np.random.Generator) -> Array:
        """n logs of one record."""
        return self.source(value).sampler()(n, rng)

    def clean(self, value: Value) -> Value:
        """The log that a record would give with clipping and no noise."""
        return self.source(value).clean

    def clipped(self, value: Value) -> Value:
        """A record's value after the mechanism's clipping."""
        with blamed_on("mechanism", self.name):
            return as_value(self.mechanism.clip(copy.copy(as_value(value))))  # type: ignore[arg-type]

    def source(self, value: Value) -> "Source":
        """The logs of one record."""
        return Source(self, self.chain.lower_one(self.clipped(value), self.chain.stages[0], self.stage))

    def noisy(self, signal: Value, n: int, rng: np.random.Generator) -> Array:
        """n draws of the mechanism's own code, checked."""
        with blamed_on("mechanism", self.name):
            drawn = self.mechanism.draw(copy.copy(signal), n, rng)
            if isinstance(drawn, str) or len(drawn) != n:
                raise ValueError(f"`draw` must give the {n} releases that it was asked for")
            if isinstance(signal, str) and any(text is None for text in drawn):
                # A withheld answer is an output like any other.
                drawn = [text or "" for text in drawn]
            batch = stacked(drawn)
        if not is_finite(batch):
            raise RunError(f"the mechanism {self.name!r} released NaN or infinity")
        return batch


@dataclass(frozen=True)
class Source:
    """One record in a channel, clipped and lowered to the stage where the mechanism acts."""

    channel: Channel
    signal: Value

    @property
    def clean(self) -> Value:
        """The log that it would give with clipping and no noise."""
        channel = self.channel
        return channel.chain.lower_one(self.signal, channel.stage, channel.release)

    def sampler(self, then: Callable[[Array], Array] = np.asarray, stop: str | None = None) -> Sampler:
        """Draws its logs, lowered to `stop`. `then` reduces each chunk, so that large ones never pile up."""
        average = self.channel.average
        draw, size = self._drawer(stop or self.channel.release)
        chunk = max(2, _CHUNK // (average * size))

        def sample(n: int, rng: np.random.Generator) -> Array:
            parts = []
            for start in range(0, n, chunk):
                logs = draw(min(chunk, n - start) * average, rng)
                if repeats_one_value(logs):
                    return repeated(then(logs[:1])[0], n)
                parts.append(then(self._averaged(logs) if average > 1 else logs))
            return joined(parts)

        return sample

    def _drawer(self, stop: str) -> tuple[Sampler, int]:
        """What draws releases at `stop`, and how many numbers it takes for each."""
        channel, signal = self.channel, self.signal
        if quick := shortcuts.sampler(channel.mechanism, channel.chain, np.asarray(signal)[None], stop):
            return quick, 2 * len(signal) ** 2

        def draw(n: int, rng: np.random.Generator) -> Array:
            drawn = channel.noisy(signal, n, rng)
            if repeats_one_value(drawn):
                return repeated(self.lowered(drawn[:1], stop)[0], n)
            return self.lowered(drawn, stop)

        return draw, max(1, np.size(signal))

    def lowered(self, drawn: Array, stop: str) -> Array:
        """Releases that the mechanism has reshaped are lowered if that still makes sense, or else logged."""
        chain, stage = self.channel.chain, self.channel.stage
        if stop == stage:
            return drawn
        if drawn.dtype == object:
            return stacked([x if isinstance(x, str) else self.lowered(x[None], stop)[0] for x in drawn])
        if drawn.shape[1:] == np.shape(self.signal):
            return chain.lower(drawn, stage, stop)
        if drawn.size and drawn.ndim - 1 == np.ndim(self.signal):
            with suppress(ValueError, IndexError, RunError):
                return chain.lower(drawn, stage, stop)
        return drawn

    def _averaged(self, scores: Array) -> Array:
        if scores.ndim > 1 or scores.dtype == object:
            raise InputError(f"only scores can be averaged, and {self.channel.name!r} leaves none")
        return scores.reshape(-1, self.channel.average).mean(axis=1)

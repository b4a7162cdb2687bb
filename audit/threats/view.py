"""A channel's logs as an attacker sees them."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from dpaudit.attacks import features
from dpaudit.attacks.values import Batch, Encoder
from dpaudit.core.attacker import Examples, Task
from dpaudit.core.types import Array, Value
from dpaudit.mechanisms import bulk
from dpaudit.mechanisms.channel import Channel


class Labelled(Protocol):
    """Records' values, with the number of the secret in each."""

    @property
    def labels(self) -> Array: ...

    def __iter__(self) -> Iterator[Value]: ...


def task(
    channel: Channel,
    splits: Mapping[str, Labelled],
    draws: int,
    classes: int,
    rng: np.random.Generator,
    device: str = "cpu",
) -> tuple[Task, Examples]:
    """Train on `draws` noisy logs of each record. A test record gives one log, since it is one trial."""
    wanted = [(splits["train"], draws), (splits["validation"], draws), (splits["test"], 1)]
    own = list(itertools.takewhile(bool, (_by_its_chain(channel, *split, rng) for split in wanted)))
    train, validation, test = (
        filter(None, own) if len(own) == len(wanted) else _as_values(channel, wanted, rng)
    )
    return Task(train, validation, classes, channel.mechanism.parameters(), device), test


def _by_its_chain(channel: Channel, split: Labelled, draws: int, rng: np.random.Generator) -> Examples | None:
    """None if the release has no features of its own, or if the mechanism has changed its shape."""
    noisy, clean, counts = [], [], []
    for logs in bulk.logs(channel, split, draws, rng):
        if logs.reshaped or logs.noisy.dtype == object:
            return None
        both = [channel.chain.features(channel.release, batch) for batch in (logs.noisy, logs.clean)]
        if both[0] is None or both[1] is None:
            return None
        noisy.append(features.matrix(both[0]))
        clean.append(features.matrix(both[1]))
        counts += logs.counts
    return Examples(
        np.concatenate(noisy), split.labels.repeat(counts), np.concatenate(clean).repeat(counts, 0)
    )


def _as_values(
    channel: Channel, wanted: list[tuple[Labelled, int]], rng: np.random.Generator
) -> list[Examples]:
    """Read the logs as any value is read, by rules that the first split fixes."""
    encoder, found = None, []
    for split, draws in wanted:
        logs = bulk.Logs.joined(list(bulk.logs(channel, split, draws, rng)))
        batch, labels = Batch.of(logs.noisy), split.labels.repeat(logs.counts)
        encoder = encoder or Encoder.fit([batch], labels, name="log")
        clean = None if logs.reshaped else encoder.transform(Batch.of(logs.clean)).repeat(logs.counts, 0)
        found.append(Examples(encoder.transform(batch), labels, clean))
    return found

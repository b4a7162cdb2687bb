"""The first steps, which learn how the loop takes its batches."""

import math
from collections.abc import Sequence

import numpy as np

from dpaudit.core.types import Array
from dpaudit.targets.training.feeding import Feed, StepReads
from dpaudit.targets.training.habits import MAX_LAG
from dpaudit.targets.training.moments import leading
from dpaudit.targets.training.records import UserRecord
from dpaudit.targets.training.rig import Rig, Script, UnusableFeedError

_STEPS, _MOST_ERRORS = 32, 8
_COPIES = 32
"""A batch of copies shows a record's gradient that many times above the noise."""


def learn_habits(rig: Rig, pool: Sequence[UserRecord], rate: float, rng: np.random.Generator) -> Script[None]:
    feeds, readings, gradients = [Feed(record) for record in pool[:4]], [], list[Array]()
    while len(gradients) < _STEPS:
        step = yield feeds[rng.integers(len(feeds))]
        if len(rig.errors) > _MOST_ERRORS:
            raise UnusableFeedError(rig.errors[-1])
        if step and step.index:
            readings.append(step.readings)
            gradients.append((step.gradient if step.raw is None else step.raw)[leading(rig.weights.parts)])
    rig.habits.learn([visit for visit in rig.visits if visit.index], rate, rig.data.bypasses)
    rig.habits.lag = _lag(readings, np.nan_to_num(gradients))
    try:
        for size in (1, batch_of_copies(rig)) if rig.habits.resizable else ():
            yield from rig.draw(Feed(pool[0], size))
    except UnusableFeedError:
        rig.habits.resizable = False


def batch_of_copies(rig: Rig) -> int | None:
    """Its size, where that can be set. One far larger than the loop's own might not fit in memory."""
    return min(_COPIES, 4 * rig.habits.largest_fetch) if rig.habits.resizable else None


def _lag(readings: Sequence[tuple[StepReads, ...]], gradients: Array) -> int:
    """Gradients are alike when the readings that many steps earlier had the same feed."""
    unit = gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1e-300)
    alike = (unit - unit.mean(axis=0)) @ (unit - unit.mean(axis=0)).T
    np.fill_diagonal(alike, 0)
    scores = []
    for lag in range(MAX_LAG + 1):
        feeds = [recent[lag].feed if lag < len(recent) else None for recent in readings]
        same = np.array([[a is b and a is not None for a in feeds] for b in feeds])
        scores.append(alike[same].sum() / math.sqrt(max(1, 2 * int(same.sum()))))
    best = int(np.argmax(scores))
    return best if scores[best] > max(2 * scores[0], 4 * alike.std()) else 0

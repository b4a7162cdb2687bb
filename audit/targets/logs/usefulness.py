"""What a log is good for, as it is and after a mechanism: its score's AUROC, or its vectors' recall."""

from dataclasses import dataclass

import numpy as np

from dpaudit.core.seeds import generator
from dpaudit.core.types import Array
from dpaudit.figures.utility import Utility
from dpaudit.mechanisms import bulk
from dpaudit.mechanisms.batches import repeated
from dpaudit.mechanisms.channel import Channel
from dpaudit.stats import recall, utility
from dpaudit.targets.logs import trials
from dpaudit.targets.logs.defending import Defended
from dpaudit.targets.logs.options import LogOptions
from dpaudit.targets.logs.reading import Log

_MAX_SCORES, _MAX_VECTORS = 20_000, 5_000
_SCORE_DRAWS, _VECTOR_DRAWS = 20, 5


@dataclass(frozen=True)
class Detection:
    """How well the score finds wrong answers."""

    scores: Array
    wrong: Array
    groups: Array
    confidence: float

    def measure(self, channel: Channel | None, rng: np.random.Generator) -> Utility | None:
        scores = bulk.scores(channel, self.scores, _SCORE_DRAWS, rng) if channel else self.scores[:, None]
        if len(np.unique(self.wrong)) < 2 or scores is None:
            return None
        independent = trials.representatives(np.arange(len(self.scores)), self.groups, rng)
        return utility.measure(scores, 1 - self.wrong, 0.5, self.confidence, rng, independent)

    def notes(self, logged: Utility | None) -> list[str]:
        if logged is None:
            return ["The label does not have both of its values, so utility can't be measured."]
        upside_down = (
            "The AUROC is below 0.5. The label should be 1 for a wrong answer, and the score higher then."
        )
        return [upside_down] * (logged.interval[1] < 0.5)


@dataclass(frozen=True)
class NeighbourSearch:
    """How well each vector's neighbours can still be found."""

    vectors: Array
    confidence: float

    def measure(self, channel: Channel | None, rng: np.random.Generator) -> Utility | None:
        def released(vector: Array, n: int) -> Array:
            return channel.logs(vector, n, rng) if channel else repeated(vector, n)

        return recall.of_neighbours(released, self.vectors, _VECTOR_DRAWS, self.confidence, rng)

    def notes(self, logged: Utility | None) -> list[str]:
        return [f"Recall is of each vector's ten nearest by cosine, in a store of {len(self.vectors):,}."]


def of(
    log: Log, defended: Defended | None, calibration: Array, options: LogOptions
) -> Detection | NeighbourSearch | None:
    """A defence is fitted on the `calibration` rows, so it is measured on others."""
    rows = np.arange(len(log.groups))
    if defended:
        rows = generator(options.seed, "utility").permutation(
            np.setdiff1d(rows[defended.present], calibration)
        )
        if defended.values.ndim == 2:
            return NeighbourSearch(defended.values[rows[:_MAX_VECTORS]], options.confidence)
    if log.scores is None or log.wrong is None:
        return None
    rows = rows[np.isfinite(log.scores[rows]) & ~np.isnan(log.wrong[rows])][
        : _MAX_SCORES if defended else None
    ]
    return Detection(log.scores[rows], log.wrong[rows], log.groups[rows], options.confidence)

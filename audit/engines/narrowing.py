"""Cuts a wide release down to the features in which two inputs differ, and to sums over all of them."""

from dataclasses import dataclass, replace

import numpy as np

from dpaudit.core.types import Array
from dpaudit.engines.pair import Draws, Pair

WIDE = 512
"""Attackers take too long, and trees too much memory, on more features than this."""
_KEPT = 24
# One sum weighs every feature by its difference. The other leaves out those within so many standard errors.
_THRESHOLDS = (0.0, 2.0)
_SUMS = ("a weighted sum of all items", "a weighted sum of the items that differ most")
_TINY = 1e-150


@dataclass(frozen=True)
class FeatureMoments:
    """Of each feature on each input. Those of two samples add up, so no sample need be held."""

    size: int
    means: Array
    """(2, F)."""
    squares: Array
    """(2, F): the sum of squared distances from the mean."""

    @classmethod
    def of(cls, sides: Array) -> "FeatureMoments":
        """From (2, n, F)."""
        with np.errstate(invalid="ignore", over="ignore"):
            means = sides.mean(axis=1)
            offsets = sides - means[:, None]
            return cls(sides.shape[1], means, np.einsum("ijk,ijk->ik", offsets, offsets))

    def __add__(self, other: "FeatureMoments") -> "FeatureMoments":
        size, step = self.size + other.size, other.means - self.means
        squares = self.squares + other.squares + step**2 * (self.size * other.size / size)
        return FeatureMoments(size, self.means + step * (other.size / size), squares)

    @property
    def spreads(self) -> Array:
        """(2, F)."""
        return np.sqrt(self.squares / self.size)

    @property
    def gaps(self) -> Array:
        """How far each feature differs between the inputs, in mean or in spread, for its spread."""
        with np.errstate(invalid="ignore", over="ignore"):
            apart = np.hypot(*(np.subtract(*both) for both in (self.means, self.spreads)))
            return np.nan_to_num(apart / (self.spreads.sum(axis=0) + _TINY))


def feature_moments(draws: Draws) -> FeatureMoments:
    """Of these draws."""
    return FeatureMoments.of(draws.features.reshape(2, -1, draws.features.shape[1]))


def narrowed(pair: Pair, moments: FeatureMoments) -> Pair:
    """The same draws, seen through few features."""
    kept = np.sort(np.argsort(-moments.gaps, kind="stable")[:_KEPT])
    spread = moments.spreads.mean(axis=0)
    # A feature with no spread is among those that are kept, if it differs at all.
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > _TINY)
    errors = (moments.means[1] - moments.means[0]) * scale * np.sqrt(moments.size / 2)
    weights = np.sign(errors) * np.maximum(np.abs(errors) - np.array(_THRESHOLDS)[:, None], 0) * scale

    def few(features: Array) -> Array:
        # Not a matrix product, for which BLAS would wake its threads and leave them spinning.
        return np.column_stack([features[:, kept], np.einsum("ij,kj->ik", features, weights)])

    return replace(
        pair,
        features=[*(pair.features[i] for i in kept.tolist()), *_SUMS],
        view=lambda rows: few(pair.view(rows)),
        clean=None if pair.clean is None else few(pair.clean),
        plain={place: pair.plain[i] for place, i in enumerate(kept.tolist()) if i in pair.plain},
        whole=pair,
    )

"""Standardises features. Importing scikit-learn for this would take longer than most attackers train."""

from dataclasses import dataclass

import numpy as np

from dpaudit.core.types import Array

# A spread below this share of the mean is the rounding of a constant.
_DUST = 1e-13


@dataclass(frozen=True)
class Scaler:
    """Gives each column of the rows that it was fitted on a mean of 0 and, if it varies, a spread of 1."""

    means: Array
    spreads: Array

    @classmethod
    def fit(cls, rows: Array) -> "Scaler":
        means = rows.mean(axis=0, dtype=float)
        offsets = rows - means
        # A second pass takes up the rounding of the first, which in a constant column would pass for spread.
        drift = offsets.mean(axis=0)
        spreads = np.sqrt(np.maximum(np.einsum("ij,ij->j", offsets, offsets) / len(rows) - drift**2, 0))
        return cls(means + drift, np.where(spreads > _DUST * np.abs(means), spreads, 1))

    def __call__(self, rows: Array) -> Array:
        scaled = rows - self.means
        scaled /= self.spreads
        return scaled

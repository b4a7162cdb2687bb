"""Nearest neighbours."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dpaudit.attacks.scaling import Scaler
from dpaudit.core.attacker import Attacker, Task, attacker
from dpaudit.core.types import Array

# A k-d tree beats comparing with every row only where it has about so many rows in each of 2^F orthants.
_ROWS_AN_ORTHANT = 16
# So many distances at a time stay in the processor's cache.
_BLOCK = 50_000
_LEAST_QUERIES = 64
_EXACT = 1e-6
"""Distances below this count as none."""


@attacker("nearest")
class Nearest(Attacker):
    """Picks the canary with the nearest training release. Strong where a release can recur exactly."""

    def __init__(self, neighbours: int = 1) -> None:
        self.neighbours = neighbours

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        self._scaler, self._classes = Scaler.fit(task.train.features), task.classes
        rows, labels = self._scaler(task.train.features), task.train.labels
        self._finders = {
            label: _finder(rows[labels == label], self.neighbours) for label in np.unique(labels)
        }

    def scores(self, features: Array) -> Array:
        """Minus the log distance, which is how a nearest-neighbour estimate of log density falls."""
        rows = self._scaler(features)
        queries = np.column_stack([rows, np.ones(len(rows)), np.vecdot(rows, rows)])
        scores = np.full((self._classes, len(rows)), -np.inf)
        for label, distances in self._finders.items():
            scores[label] = -np.log(distances(queries) + _EXACT).mean(axis=1)
        return scores.T


def _finder(rows: Array, neighbours: int) -> Callable[[Array], Array]:
    """Gives each query's distances to its nearest rows, (n, neighbours). A query is (x, 1, ‖x‖²)."""
    neighbours = min(neighbours, len(rows))
    if len(rows) < _ROWS_AN_ORTHANT * 2 ** rows.shape[1]:
        return partial(_by_products, np.c_[-2 * rows, np.vecdot(rows, rows), np.ones(len(rows))], neighbours)
    from scipy.spatial import KDTree

    # A tree can't divide equal rows, and no more of them than `neighbours` can matter.
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    tree = KDTree(distinct.repeat(np.minimum(counts, neighbours), axis=0))
    return lambda queries: tree.query(queries[:, :-2], range(1, neighbours + 1))[0]


def _by_products(known: Array, neighbours: int, queries: Array) -> Array:
    """‖x − y‖² is the product of (x, 1, ‖x‖²) and (−2y, ‖y‖², 1)."""
    step, found = max(_LEAST_QUERIES, _BLOCK // len(known)), np.empty((len(queries), neighbours))
    for start in range(0, len(queries), step):
        squares = queries[start : start + step] @ known.T
        if neighbours > 1:
            squares.partition(neighbours - 1)
        found[start : start + step] = (
            squares[:, :neighbours] if neighbours > 1 else squares.min(axis=1)[:, None]
        )
    return np.sqrt(np.maximum(found, 0))

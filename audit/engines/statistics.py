"""Ways to sort releases into a fixed set of cells. An event is a set of one statistic's cells."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dpaudit.core.arrays import positions, row_hashes
from dpaudit.core.types import Array
from dpaudit.engines.narrowing import feature_moments
from dpaudit.engines.pair import Draws
from dpaudit.engines.roster import Scorer

# These two limit the time that a block takes to count.
_MAX_COLUMNS = 256
_MAX_OUTCOMES = 65_536
# Levels lie about 8% apart in each tail's rate, and at every percentile between the tails.
_LEVELS_PER_E_FOLD, _MIDDLE_LEVELS = 12, 100
# n draws get √n bins over this divisor, so that both the bins and the draws in each grow with n.
_BIN_DIVISOR, _MIN_BINS, _MAX_BINS = 2, 4, 256
# So many rows show which features are yes-or-no. One votes if its rates are so many standard errors apart.
_GLANCE, _VOTING_ERRORS = 100, 3.5


@dataclass(frozen=True)
class Scale:
    """A feature, or an attacker's score, cut at `levels`. Cell i lies between levels i − 1 and i."""

    ordered: ClassVar[bool] = True

    name: str
    source: int | Scorer
    """The feature's number, or the attacker."""
    levels: Array

    @classmethod
    def fit(cls, name: str, source: int | Scorer, draws: Draws) -> "Scale":
        """Levels crowd into both tails of both inputs. Each lies between two values, safe from rounding."""
        sides = np.sort(_scores(source, draws))
        size = sides.shape[1]
        tail = np.geomspace(1, size, round(_LEVELS_PER_E_FOLD * np.log(size)) + 1).astype(int) - 1
        middle = np.linspace(0, size - 1, _MIDDLE_LEVELS).astype(int)
        picked = sides[:, np.r_[tail, size - 1 - tail, middle]]
        seen = np.unique(sides)
        margin = 1e-9 * np.abs(seen).max() or 1e-300
        edges = np.r_[seen[0] - margin, (seen[1:] + seen[:-1]) / 2, seen[-1] + margin]
        places = np.searchsorted(seen, picked)
        return cls(name, source, edges[np.union1d(places, places + 1)])

    @property
    def cells(self) -> int:
        return len(self.levels) + 1

    def place(self, draws: Draws) -> Array:
        """(2, n): each draw's cell."""
        return self.levels.searchsorted(_scores(self.source, draws))

    def counts(self, draws: Draws) -> Array:
        """(2 halves, 2 inputs, cells)."""
        halves = [np.sort(half) for half in np.array_split(_scores(self.source, draws), 2, axis=1)]
        edges = np.append(self.levels, np.inf)
        return np.diff([[side.searchsorted(edges, "right") for side in half] for half in halves], prepend=0)


@dataclass(frozen=True)
class Bins(Scale):
    """A scale whose cells may be joined in any way. On one number, no attacker could do more."""

    ordered: ClassVar[bool] = False

    @classmethod
    def of(cls, feature: int, draws: Draws) -> "Bins":
        """Cells of equal rate, more of them the more draws there are."""
        values = draws.feature(feature)
        cells = int(np.clip(np.sqrt(len(values)) / _BIN_DIVISOR, _MIN_BINS, _MAX_BINS))
        levels = np.quantile(values, np.arange(1, cells) / cells, method="lower")
        return cls(draws.pair.features[feature], feature, np.unique(levels))


@dataclass(frozen=True)
class OutcomeTable:
    """A cell for each discrete outcome that was seen, and a last one for all the others."""

    ordered: ClassVar[bool] = False
    name: ClassVar[str] = "the table of outcomes"

    keys: Array
    examples: Array
    """The outcome of each key."""

    @classmethod
    def fit(cls, draws: Draws) -> "OutcomeTable | None":
        """None where outcomes hardly recur or never differ, so that counting them would say nothing."""
        keys, first, counts = np.unique(row_hashes(draws.outcomes), return_index=True, return_counts=True)
        if not 1 < len(keys) <= len(draws.outcomes) / 2:
            return None
        common = np.sort(np.argsort(-counts, kind="stable")[:_MAX_OUTCOMES])
        return cls(keys[common], draws.outcomes[first[common]])

    @property
    def cells(self) -> int:
        return len(self.keys) + 1

    def place(self, draws: Draws) -> Array:
        """(2, n): each draw's cell."""
        return positions(self.keys, row_hashes(draws.outcomes).reshape(2, -1))

    def counts(self, draws: Draws) -> Array:
        """(2 halves, 2 inputs, cells)."""
        return _counted(self.place(draws), self.cells)


@dataclass(frozen=True)
class ExactValues:
    """Cell 1 holds the rows in which any of `columns` has exactly its value in `values`."""

    ordered: ClassVar[bool] = False
    name: ClassVar[str] = "exact repeats"
    cells: ClassVar[int] = 2

    columns: Array
    values: Array

    def counts(self, draws: Draws) -> Array:
        """(2 halves, 2 inputs, cells)."""
        found = (draws.rows[..., self.columns].view(np.uint64) == self.values.view(np.uint64)).any(axis=2)
        return _counted(found, self.cells)


Statistic = Scale | OutcomeTable | ExactValues


def untrained(draws: Draws) -> list[Scale | OutcomeTable]:
    """The table, a vote, and each feature by itself. Of very many features, those that differ most."""
    columns = np.arange(draws.features.shape[1])
    if len(columns) > _MAX_COLUMNS:
        apart = feature_moments(draws).gaps
        columns = np.sort(np.argsort(-apart, kind="stable")[:_MAX_COLUMNS])
    found: list[Scale | OutcomeTable] = [
        Scale.fit(draws.pair.features[i], i, draws) for i in columns.tolist()
    ]
    if (lone := draws.lone_number) is not None:
        found.append(Bins.of(lone, draws))
    if vote := _vote(draws, columns):
        found.append(Scale.fit("majority vote", vote, draws))
    table = OutcomeTable.fit(draws) if draws.pair.outcomes else None
    return [*found, table] if table else found


def _vote(draws: Draws, columns: Array) -> Scorer | None:
    """Each yes-or-no feature that clearly differs votes for its input. None if fewer than two do.

    For bits that are flipped alike and apart, this is the likelihood ratio. A trained attacker's weights
    are a little off, which blurs the few values that the ratio takes, and the threshold between them.
    """
    start = draws.features[:_GLANCE, columns]
    columns = columns[((start == 0) | (start == 1)).all(axis=0)]
    size = draws.rows.shape[1]
    rates = (draws.features[:, columns] > 0.5).reshape(2, size, len(columns)).mean(axis=1)
    gaps, pooled = rates[1] - rates[0], rates.mean(axis=0)
    clear = np.square(gaps) * size > _VOTING_ERRORS**2 * 2 * pooled * (1 - pooled)
    voters, favour_second = columns[clear], gaps[clear] > 0

    def votes(features: Array) -> Array:
        second = ((features[:, voters] > 0.5) == favour_second).sum(axis=1)
        return np.column_stack([np.zeros(len(second)), second])

    return votes if len(voters) > 1 else None


def _scores(source: int | Scorer, draws: Draws) -> Array:
    """(2, n)."""
    scores = draws.feature(source) if isinstance(source, int) else np.diff(source(draws.features))
    return scores.reshape(2, -1)


def _counted(places: Array, cells: int) -> Array:
    halves = np.array_split(places, 2, axis=1)
    return np.array([[np.bincount(side, minlength=cells) for side in half] for half in halves])

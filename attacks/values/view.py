"""The features that attackers get from rows of cells. Which ones is decided on a sample."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpaudit.attacks.values import derived, terms
from dpaudit.attacks.values.cells import ANY, fraction, mixed
from dpaudit.attacks.values.derived import Feature
from dpaudit.core.types import Array

_FEW = 8
"""A column of up to so many distinct values is read as categories."""
_MAX_MARKS, _MAX_MARKED_COLUMNS = 256, 1_024
_TELLING = 4.0
"""A value whose `contrast` is higher is marked even among many like it."""
_HUGE = 1e30
"""Numbers are cut to this, so that float32 holds them and their sums."""


@dataclass(frozen=True)
class View:
    """Works on transposed rows, so that each feature is one contiguous run."""

    features: list[Feature]
    numeric: Array
    """The columns that ever hold a number."""
    medians: Array
    """Theirs, which stand in where a token is."""
    marks: tuple[Array, Array]
    """The column and the bits of each recurring value that has a feature to itself."""
    hashed: Array
    """The columns of several tokens."""
    continuous: Array
    """The columns whose numbers hardly recur."""
    wordy: Array
    """The columns whose tokens hardly recur."""
    derive: list[Callable[[Array], Array]]

    @classmethod
    def fit(
        cls,
        columns: Sequence[Feature],
        rows: Array,
        labels: Array,
        spell: Callable[[float], str],
        whole: Feature,
        *,
        float_bits: bool,
    ) -> "View":
        """`columns` describes those of `rows`, and `whole` the value itself."""
        finite = np.isfinite(rows)
        numbers, tokens = finite.sum(axis=0), _distinct(rows, ~finite)
        distinct = _distinct(rows, finite)
        numeric = np.flatnonzero(numbers)
        ordered = np.sort(np.where(finite, rows, np.inf)[:, numeric], axis=0)
        medians = ordered[numbers[numeric] // 2, np.arange(len(numeric))].clip(-_HUGE, _HUGE)
        # A column of two numbers needs no marks: its value says it all.
        several = (distinct + tokens > np.where(tokens, 1, 2)) & (distinct + tokens < len(rows))
        marks = _marks(
            rows, np.array([i for i in np.flatnonzero(several).tolist() if not columns[i].summary]), labels
        )
        hashed = np.flatnonzero(tokens > 1)
        own = [columns[i] for i in numeric.tolist()]
        groups = derived.fit(
            _fill(rows.T[numeric], ~finite.T[numeric], medians),
            own,
            distinct[numeric] > _FEW,
            whole,
            float_bits,
        )
        features = [
            *own,
            *(
                replace(columns[i], name=f"whether {columns[i].name} is {spell(value)}")
                for i, value in zip(marks[0], marks[1].view(float), strict=True)
            ),
            *(replace(columns[i], name=f"a hash of {columns[i].name}") for i in hashed.tolist()),
            replace(whole, name="a hash of the items that are not numbers"),
            *(feature for group, _ in groups for feature in group),
        ]
        continuous = np.flatnonzero((distinct > numbers / 2) & (distinct > _FEW))
        wordy = np.flatnonzero((tokens > (len(rows) - numbers) / 2) & (tokens > _FEW))
        return cls(features, numeric, medians, marks, hashed, continuous, wordy, [f for _, f in groups])

    def matrix(self, rows: Array) -> Array:
        """(n, F), all finite."""
        cells = np.ascontiguousarray(rows.T)
        token = ~np.isfinite(cells)
        features, done = np.empty((len(self.features), len(rows))), len(self.numeric)
        numbers = cells.take(self.numeric, axis=0, out=features[:done], mode="clip")
        _fill(numbers, token[self.numeric], self.medians)
        marked = cells.view(np.uint64)[self.marks[0]] == self.marks[1][:, None]
        np.concatenate(
            [marked, *self._hashes(cells, token), *(f(numbers) for f in self.derive)], out=features[done:]
        )
        return features.T

    def outcomes(self, rows: Array, ignore: Collection[int] = ()) -> Array:
        """The rows with each cell that does not recur, and each column in `ignore`, replaced by one token."""
        if not len(self.continuous) and not len(self.wordy) and not len(ignore):
            return rows
        blank = np.zeros(rows.shape, bool)
        blank[:, self.continuous] = np.isfinite(rows[:, self.continuous])
        blank[:, self.wordy] |= ~np.isfinite(rows[:, self.wordy])
        for column, bits in zip(*self.marks, strict=True):
            blank[:, column] &= rows[:, column].view(np.uint64) != bits
        blank[:, list(ignore)] = True
        return np.where(blank, ANY, rows)

    def _hashes(self, cells: Array, token: Array) -> tuple[Array, Array]:
        """One for each column of several tokens, and one for all the others, where a new token shows."""
        used = np.union1d(np.flatnonzero(token.any(axis=1)), self.hashed)
        salted = cells[used].view(np.uint64) + (used.astype(np.uint64) << np.uint64(32))[:, None]
        hashes, own = (1 + fraction(mixed(salted))) * token[used], np.isin(used, self.hashed)
        return hashes[own], hashes[~own].sum(axis=0, keepdims=True)


def _distinct(rows: Array, among: Array) -> Array:
    """How many different cells each column has where `among` holds."""
    counts, some = np.zeros(rows.shape[1], int), np.flatnonzero(among.any(axis=0))
    ordered = np.sort(np.where(among, rows, ANY)[:, some].view(np.uint64), axis=0)
    counts[some] = among[:, some].all(axis=0) + (ordered[1:] != ordered[:-1]).sum(axis=0)
    return counts


def _fill(cells: Array, token: Array, medians: Array) -> Array:
    if token.any():
        np.copyto(cells, medians[:, None], where=token)
    if cells.size and max(cells.max(), -cells.min()) > _HUGE:
        # A logarithm keeps such numbers apart, and small enough for an attacker that works in float32.
        huge = np.abs(cells) > _HUGE
        cells[huge] = np.copysign(_HUGE * (1 + np.log(np.abs(cells[huge]) / _HUGE)), cells[huge])
    return cells


def _marks(rows: Array, columns: Array, labels: Array) -> tuple[Array, Array]:
    """The values that tell the labels apart best. Any other is still in its column's number or hash."""
    shares, found = np.bincount(labels) / len(labels), []
    for column in columns[:_MAX_MARKED_COLUMNS]:
        values, kinds, counts = np.unique(
            rows[:, column].view(np.uint64), return_inverse=True, return_counts=True
        )
        merit = terms.contrast(kinds, labels, shares)
        # Among many numbers, only one that stands out is marked: the end of a clamp, or a sentinel.
        notable = ~np.isfinite(values.view(float)) | (len(values) <= _FEW) | (counts > 4 * np.median(counts))
        commonest = np.argsort(-counts * notable, kind="stable")[:_FEW]
        chosen = np.union1d(commonest[notable[commonest]], np.flatnonzero(merit > _TELLING))
        found += [(-merit[i], column, values[i]) for i in chosen if counts[i] > 1]
    found = sorted(found)[:_MAX_MARKS]
    return np.array([f[1] for f in found], dtype=int), np.array([f[2] for f in found], dtype=np.uint64)

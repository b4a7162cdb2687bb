"""The secret column, and the classes that an attacker must tell apart."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpaudit.core.errors import InputError
from dpaudit.core.types import Array
from dpaudit.tables import spelling
from dpaudit.tables.table import Table
from dpaudit.targets.logs import bursts

MAX_CLASSES = 200
LEAST_ROWS = 3
"""A class needs a row to train on, one to validate and one to test."""
_BINS, _FEW_VALUES, _ROWS_AN_ID = 10, 20, 10
"""Numbers of more than a few values are amounts, unless they are whole and recur as users' ids do."""
_ROWS_A_POOL = 50
"""Rare secrets share a class until it has about so many rows, enough to train and test on."""


@dataclass(frozen=True)
class Secrets:
    """Each array has a value for each row. A blank is a secret like any other."""

    text: pa.Array
    codes: Array
    """A number for each distinct secret, in sorted order."""
    bins: Array | None
    """For an amount, such as a salary: its tenth of the range."""

    @classmethod
    def read(cls, table: Table, name: str) -> "Secrets":
        """Cells are text, so `007` and `7` differ."""
        text = table.text(name)
        codes = ranks(text)
        if codes.max() < _FEW_VALUES or (amounts := _amounts(table, name)) is None:
            return cls(text, codes, None)
        known = np.isfinite(amounts)
        if (amounts[known] % 1 == 0).all() and len(codes) >= _ROWS_AN_ID * (codes.max() + 1):
            return cls(text, codes, None)
        edges = np.unique(np.quantile(amounts[known], np.arange(1, _BINS) / _BINS, method="lower"))
        return cls(text, codes, np.where(known, edges.searchsorted(amounts), len(edges) + 1))

    def are_sorted(self, rows: Array) -> bool:
        """Whether these rows are in the order of their secrets, as text or as whole numbers."""
        codes, lengths = self.codes[rows], pc.utf8_length(self.text.take(rows)).to_numpy()
        return bursts.is_monotone(codes) or bursts.is_monotone(lengths * len(self.codes) + codes)

    def classes(self, rows: Array) -> tuple[Array, list[str]]:
        """The class of each of these independent rows, or −1 if it has none, and notes on the classes."""
        if self.bins is not None:
            classes, notes = self.bins[rows], [f"The secret is a number, so it is audited in {_BINS} ranges."]
        else:
            classes, notes = _pooled(self.codes[rows])
        enough = np.bincount(classes) >= LEAST_ROWS
        if enough.sum() < 2:
            raise UntestableError(f"fewer than two secrets have {LEAST_ROWS} independent rows")
        if left := (~enough[classes]).sum():
            notes.append(f"{left} row(s) have a secret that is too rare to train and test on.")
        return np.where(enough, enough.cumsum() - 1, -1)[classes], notes


class UntestableError(InputError):
    """No attacker can be trained and tested on these rows."""


def ranks(cells: pa.Array) -> Array:
    """A number for each distinct cell, in sorted order."""
    return pc.rank(cells, tiebreaker="dense").to_numpy().astype(int) - 1


def _amounts(table: Table, name: str) -> Array | None:
    # Ids that are nearly all numbers are no mistake here.
    with suppress(InputError):
        kind = (cells := spelling.typed(table, name)).type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None


def _pooled(codes: Array) -> tuple[Array, list[str]]:
    """Common secrets are classes. The others share classes, which any test of independence may do."""
    counts = np.bincount(codes)
    if (once := (counts == 1).sum()) > len(codes) / 2:
        raise UntestableError(f"{once:,} of {len(codes):,} independent rows have a secret that occurs once")
    own = np.argsort(-counts, kind="stable")[: (counts >= LEAST_ROWS).sum()]
    if len(own) + (counts[own].sum() < len(codes)) > MAX_CLASSES:
        own = own[: MAX_CLASSES // 2]
    rest = counts.copy()
    rest[own] = 0
    pools = np.clip(rest[rest > 1].sum() // _ROWS_A_POOL, 1, max(1, MAX_CLASSES - len(own)))
    classes = len(own) + (rest.cumsum() - rest) * pools // max(1, int(rest.sum()))
    classes[np.sort(own)] = np.arange(len(own))
    note = (
        f"The {np.count_nonzero(rest):,} rarest secrets are audited in {pools} pool(s), each as one secret."
    )
    return classes[codes], [note] * int(rest.sum() >= LEAST_ROWS)

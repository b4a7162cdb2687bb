"""Small array routines that NumPy lacks."""

from functools import cache

import numpy as np

from dpaudit.core.seeds import generator
from dpaudit.core.types import Array


def turns(labels: Array) -> Array:
    """For each label, how many equal ones come before it."""
    order = np.argsort(labels, kind="stable")
    found = np.empty(len(labels), dtype=int)
    found[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return found


def positions(known: Array, keys: Array) -> Array:
    """Where each key is in the sorted `known`, or len(known) if it is not there."""
    found = known.searchsorted(keys)
    found[known.take(found, mode="clip") != keys] = len(known)
    return found


def row_hashes(rows: Array) -> Array:
    """One 64-bit hash for each row of a matrix of 8-byte numbers, taken from their bits."""
    bits = rows.view(np.uint64)
    # A round float has all its information in the high bits, which a product would push out.
    return (bits ^ (bits >> np.uint64(32))) @ _multipliers(rows.shape[1])


@cache
def _multipliers(width: int) -> Array:
    return generator("hash").integers(2**64, size=width, dtype=np.uint64) | np.uint64(1)

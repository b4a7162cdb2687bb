"""Seeds derived from names, so that no result depends on the order in which work is done."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np


def derive(*names: object) -> int:
    """A 128-bit seed that depends on every one of `names` (JSON values) and on nothing else."""
    return int.from_bytes(hashlib.sha256(json.dumps(names, sort_keys=True).encode()).digest()[:16])


def generator(*names: object) -> np.random.Generator:
    """The random stream that belongs to `names`."""
    return np.random.default_rng(derive(*names))


def library_seed(rng: np.random.Generator) -> int:
    """A seed for a library that takes only a small integer."""
    return int(rng.integers(2**31))


def pick[T](rng: np.random.Generator, options: Sequence[T]) -> T:
    """One of `options`, uniformly."""
    return options[int(rng.integers(len(options)))]

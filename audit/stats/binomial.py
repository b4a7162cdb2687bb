"""Exact limits and tests for a count of successes.

All of them also hold for independent trials of unequal chances, about the mean chance, once the count
is at least one away from that mean (Hoeffding 1956).
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from dpaudit.core.types import Array


def lower_limit(hits: ArrayLike, trials: int, alpha: ArrayLike) -> Array:
    """Clopper-Pearson: the true rate is below this with probability at most `alpha`."""
    count = np.asarray(hits)
    return np.where(count > 0, special.betaincinv(np.maximum(count, 1), trials - count + 1, alpha), 0.0)


def upper_limit(hits: ArrayLike, trials: int, alpha: ArrayLike) -> Array:
    """Clopper-Pearson: the true rate is above this with probability at most `alpha`."""
    return 1 - lower_limit(trials - np.asarray(hits), trials, alpha)


def p_value(hits: ArrayLike, trials: int, chance: float) -> Array:
    """The probability of at least this many hits by chance."""
    return special.bdtrc(np.asarray(hits) - 1, trials, chance)


def detectable_rate(trials: int, chance: float, alpha: float, power: float = 0.8) -> float | None:
    """The least true rate that a test at level `alpha` finds with probability `power`, if any."""
    significant = np.flatnonzero(p_value(np.arange(trials + 1), trials, chance) <= alpha)
    return float(lower_limit(significant[0], trials, power)) if len(significant) else None


def steadiness(hits: Array, trials: Array) -> float:
    """A p-value for all runs of trials having one rate, from the run that strays most (Bonferroni).

    The rate is taken from the same counts, which draws it towards each and errs on the safe side.
    """
    rate = hits.sum() / max(1, trials.sum())
    tails = np.minimum(special.bdtr(hits, trials, rate), special.bdtrc(hits - 1, trials, rate))
    return min(1.0, 2 * max(1, len(hits)) * float(tails.min(initial=1)))

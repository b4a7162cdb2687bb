"""Lower bounds on epsilon. Each exceeds the true epsilon with probability at most its `alpha`."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dpaudit.core.errors import InputError
from dpaudit.core.types import Array
from dpaudit.stats import divergences
from dpaudit.stats.binomial import lower_limit, upper_limit


@dataclass(frozen=True)
class Bound:
    """ε ≥ `epsilon` for `releases` releases of one secret taken together."""

    epsilon: float
    alpha: float
    """The share of the error budget that it spent."""
    ceiling: float
    """What a perfect attacker would have shown on as many trials."""
    releases: int = 1
    mu: float = 0.0
    """What the same limits show of the μ in μ-GDP. It is wrong only when they are."""
    mu_ceiling: float = 0.0
    rho: float = 0.0
    """The same for the ρ in zCDP."""
    rho_ceiling: float = 0.0
    renyi: float = 0.0
    """The same for the Rényi divergence, at the order of the claim."""
    renyi_ceiling: float = 0.0
    distance: float = 1.0
    """How far apart the two inputs are, for a claim that is made per unit of distance."""
    source: str = ""
    """Which attack gave it, in a few words that a report may show."""


def two_inputs(
    hits: int,
    false_hits: int,
    draws: int | tuple[int, int],
    delta: float,
    alpha: float,
    order: float | None = None,
) -> Bound:
    """From the counts of one event, fixed beforehand, on `draws` fresh, independent releases of each input.

    Each rate is replaced by its Clopper-Pearson limit at half of `alpha` (Jagielski, Ullman and Oprea 2020).
    `stats.divergences` turns the limits into each kind of guarantee; `order` is that of a Rényi claim.
    """
    n, false_n = draws if isinstance(draws, tuple) else (draws, draws)
    tpr, fpr = lower_limit([hits, n], n, alpha / 2), upper_limit([false_hits, 0], false_n, alpha / 2)
    found, ceiling = _log_ratio(tpr, fpr, delta).tolist()
    mu, mu_ceiling = np.maximum(divergences.mu(tpr, fpr), 0).tolist()
    # Neighbours come in either order, and the event's complement shows the divergence in the other.
    both = np.stack([tpr, 1 - fpr]), np.stack([fpr, 1 - tpr])
    rho, rho_ceiling = divergences.rho(*both).max(axis=0).tolist()
    renyi, renyi_ceiling = divergences.renyi(*both, order).max(axis=0).tolist() if order else (0.0, 0.0)
    return Bound(found, alpha, ceiling, 1, mu, mu_ceiling, rho, rho_ceiling, renyi, renyi_ceiling)


def coin_tossed(hits: int, false_hits: int, draws: int, alpha: float) -> Bound:
    """For δ = 0, from a fixed rule's guesses when a fair coin chose the input of each of 2·`draws` draws.

    The rule names the first input on one event, perhaps the second on another, and is silent elsewhere.
    Under ε-DP the odds that a guess is right are at most e^ε, and given their number the right ones are
    binomial. So one limit replaces two on the rates. For one event this is the conditional test of two
    rates (Przyborowski and Wilenski 1940), which the coin makes exact. It is held to the usual ceiling.
    """
    share, ceiling = (
        float(lower_limit(hits, hits + false_hits, alpha)),
        two_inputs(0, 0, draws, 0, alpha).ceiling,
    )
    return Bound(min(ceiling, math.log(max(1.0, share / (1 - share)))), alpha, ceiling)


def many_secrets(
    hits: int, trials: int, guesses: int, share: float, delta: float, alpha: float, releases: int = 1
) -> Bound:
    """From the hits of `guesses` guesses a trial, where no secret makes up more than `share` of the trials.

    Compare each secret with the mixture of all the others, and sum: the accuracy a obeys
    a ≤ e^ε · share/(1 − share) · (guesses − a) + δ. A single hit is too few for the limit on a to hold
    when the trials' chances are unequal (Hoeffding 1956).
    """

    def bound(count: int) -> float:
        accuracy = float(lower_limit(count, trials, alpha))
        odds = (accuracy - releases * delta) / (guesses - accuracy) * (1 - share) / share
        return math.log(odds) if count >= 2 and odds > 1 else 0.0

    return Bound(bound(hits), alpha, bound(trials), releases)


def epsilon_lower_bound(
    scores_a: ArrayLike, scores_b: ArrayLike, delta: float = 0.0, confidence: float = 0.95
) -> float:
    """A lower bound on ε from an attacker's scores on independent releases of two inputs.

    `scores_b` should tend to be the higher, and the attacker must not have been fitted on these releases.
    The r-th highest of n scores leaves a tail of mass at most Beta(r, n − r + 1), whatever their
    distribution. So thresholds at ranks that are fixed in advance need no held-out data, only a share
    of the error budget each. Both tails are tried.

    It is not for the canaries of one training run, whose scores share that run's randomness and so are
    not independent. Use `one_run_lower_bound` for those.
    """
    require_levels(confidence, delta)
    a, b = sorted_scores(scores_a, "scores_a"), sorted_scores(scores_b, "scores_b")
    return _both_tails(a, b, delta, 1 - confidence)


def scored(low: Array, high: Array, delta: float, alpha: float) -> Bound:
    """`epsilon_lower_bound` as a `Bound`."""
    perfect = _both_tails(np.zeros(len(low)), np.ones(len(high)), delta, alpha)
    return Bound(_both_tails(np.sort(low), np.sort(high), delta, alpha), alpha, perfect)


def _both_tails(a: Array, b: Array, delta: float, alpha: float) -> float:
    return max(_upper_tail(a, b, delta, alpha / 2), _upper_tail(-b[::-1], -a[::-1], delta, alpha / 2))


def _upper_tail(low: Array, high: Array, delta: float, alpha: float) -> float:
    # Most of the budget goes to a coarse grid. The fine one serves scores with many ties.
    coarse, fine = (np.unique(np.rint(r ** np.arange(math.log(len(low), r) + 1e-9))) for r in (2.0, 1.05))
    ranks = np.concatenate([coarse, fine]).astype(int)
    alphas = alpha * np.repeat([0.9 / len(coarse), 0.1 / len(fine)], [len(coarse), len(fine)])
    hits = len(high) - np.searchsorted(high, low[-ranks], side="right")
    tpr, fpr = lower_limit(hits, len(high), alphas / 2), upper_limit(ranks - 1, len(low), alphas / 2)
    return float(_log_ratio(tpr, fpr, delta).max())


def _log_ratio(tpr: Array, fpr: Array, delta: float) -> Array:
    return np.maximum(divergences.epsilon(tpr, fpr, delta), 0)


def require_levels(confidence: float, delta: float) -> None:
    """Check what a user passed to a public bound."""
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, got {confidence}")
    if not 0 <= delta < 1:
        raise InputError(f"delta must be at least 0 and below 1, got {delta}")


def sorted_scores(scores: ArrayLike, name: str) -> Array:
    """A user's scores, checked. `name` is the argument's."""
    try:
        values = np.asarray(scores, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must be a non-empty list of numbers, got the shape {values.shape}")
    values = np.sort(values)
    if np.isnan(values[-1]):
        raise InputError(f"{name} holds NaN")
    return values

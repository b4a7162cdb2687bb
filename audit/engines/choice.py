"""Chooses an event by the bound that it can be expected to give on the final count."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import special

from dpaudit.core.claim import Claim
from dpaudit.core.types import Array
from dpaudit.stats import divergences
from dpaudit.stats.bounds import Bound

Mood = Literal["optimistic", "cautious", "wary"]

_RUNNERS_UP = 3
_LEAST_CHANCE = 1e-3
# Rates are discounted by some standard errors, or a lucky rare event would win. More cells, more luck.
_CELLS, _ERRORS_FOR_CELLS = (16, 500), (0.5, 2.0)
# Among few hits luck yields the largest ratios, and a search looks at thousands of such events.
_HITS, _ERRORS_FOR_FEW_HITS = (100, 10_000), 3.0
# A wary choice discounts by so many times as much.
_WARINESS = 2
# With no false hit in sight, giving up a twentieth of the hits buys room against unseen ones.
_KEPT_HITS = 0.95
# The chosen event may be cut to this share of its hits, for a gain of so many standard errors.
_NARROWEST, _NARROWING_ERRORS = 0.25, 1.0
_WORST = -1e3


@dataclass(frozen=True)
class FinalCount:
    """`draws` releases of each input will be counted, and the bounds may be wrong with chance `alpha`."""

    draws: int
    alpha: float
    claim: Claim | None = None
    unclaimed_delta: float = 0.0
    """The δ at which ε is bounded where there is no claim."""

    @property
    def delta(self) -> float:
        return self.claim.delta if self.claim else self.unclaimed_delta

    @property
    def order(self) -> float | None:
        """That of a Rényi claim."""
        return self.claim.renyi[0] if self.claim and self.claim.renyi else None

    @property
    def claimed(self) -> float:
        """The claim's own figure: its μ, ρ, Rényi divergence or ε."""
        if not (claim := self.claim):
            return np.inf
        return claim.mu or claim.rho or (claim.renyi[1] if claim.renyi else claim.epsilon)

    @property
    def figure_name(self) -> str:
        """That figure's name, on a `Claim` and on a `Bound`."""
        return next((name for name in ("mu", "rho", "renyi") if getattr(self.claim, name, None)), "epsilon")

    @property
    def tossed(self) -> bool:
        """Whether a coin picks each draw's input, which gives a sharper bound on ε but only at δ = 0."""
        return not self.delta and self.figure_name == "epsilon"

    def shown(self, bound: Bound) -> float:
        """What `bound` shows of that figure."""
        return getattr(bound, self.figure_name) / (bound.distance if self.figure_name == "epsilon" else 1)

    def figure(self, tpr: Array, fpr: Array) -> Array:
        """What an event with these rates shows of it."""
        if self.claim and self.claim.mu:
            # An event and its complement show the same μ. The rarer of the two also shows an ε.
            return np.where(tpr + fpr <= 1, divergences.mu(tpr, fpr), -np.inf)
        if self.claim and self.claim.rho:
            return np.where(tpr > fpr, divergences.rho(tpr, fpr), tpr - fpr)
        if self.order:
            return np.where(tpr > fpr, divergences.renyi(tpr, fpr, self.order), tpr - fpr)
        return divergences.epsilon(tpr, fpr, self.delta)


@dataclass(frozen=True)
class Choice:
    """The first `size` cells of `order`, which input number `favours` (0 or 1) reaches more often."""

    expected: float
    favours: int
    order: Array
    size: int
    mirror: "Choice | None" = None
    """Other cells, which the other input reaches more often. Where a coin is tossed, both are counted."""

    @property
    def cells(self) -> Array:
        """The event."""
        return self.order[: self.size]

    def turned(self) -> "Choice":
        """The mirror, with this event as its own."""
        assert self.mirror is not None
        return replace(self.mirror, mirror=replace(self, mirror=None))


def choose(
    counts: Array, ordered: bool, final: FinalCount, *, mood: Mood = "cautious", mirrored: bool = True
) -> Choice:
    """The best event, in either order of the pair, from counts of shape (2 halves, 2 inputs, cells).

    Ordered cells offer their two tails. Others are ranked by their ratio, and since a ranking flatters
    the counts that made it, each half is judged in the other half's ranking. An `optimistic` choice gives an
    event of few hits the benefit of the doubt, which suits one that will be looked at again. A `wary` one
    takes only what luck can't explain.
    """
    runs, totals = _runs(counts, ordered)
    seen = max(1, totals[0, 0, -1])
    if final.tossed and mirrored:
        runs, totals = _with_mirrors(runs, totals)
    hits, false_hits = totals.transpose(1, 0, 2)
    expected = _expected(hits, false_hits, seen, final, _errors(hits, mood))
    best, last = divmod(int(expected.argmax()), hits.shape[1])
    merit, hits, false_hits = max(float(expected[best, last]), _WORST), hits[best], false_hits[best]
    if mood == "wary":
        return runs[best].choice(merit, last)
    if not false_hits[last]:
        return runs[best].choice(merit, int(np.searchsorted(hits, _KEPT_HITS * hits[last])))
    return runs[best].choice(merit, _narrowed(hits[: last + 1], false_hits[: last + 1], seen, final))


def runners_up(choice: Choice, counts: Array) -> list[tuple[Choice, float]]:
    """The few best cells, each by itself unless it is the event, and how likely each is to be the better."""
    sided = counts.sum(axis=0)[[choice.favours, 1 - choice.favours]] + 0.5
    event, found = sided[:, choice.cells].sum(axis=1), []
    for place in range(choice.size == 1, min(len(choice.order), _RUNNERS_UP + (choice.size == 1))):
        cell = sided[:, choice.order[place]]
        lead = np.log(cell[0] / cell[1] * event[1] / event[0]) / np.sqrt((1 / cell + 1 / event).sum())
        order = np.r_[choice.order[place], np.delete(choice.order, place)]
        chance = float(np.clip(special.ndtr(lead), _LEAST_CHANCE, 0.5))
        found.append((Choice(choice.expected, choice.favours, order, 1), chance))
    return found


@dataclass(frozen=True)
class _Run:
    """Events that grow by one cell of `order` at a time."""

    favours: int
    order: Array
    opposite: "_Run | None" = None
    partners: Array | None = None
    """For each event, the one of the opposite run that is counted with it."""

    def choice(self, expected: float, last: int) -> Choice:
        event = Choice(expected, self.favours, self.order, last + 1)
        if self.opposite is None or self.partners is None:
            return event
        order = self.opposite.order
        taken = np.isin(order, event.cells)
        size = int(np.count_nonzero(~taken[: self.partners[last] + 1]))
        mirror = Choice(expected, self.opposite.favours, np.r_[order[~taken], order[taken]], size)
        return replace(event, mirror=mirror if size else None)


def _runs(counts: Array, ordered: bool) -> tuple[list[_Run], Array]:
    """Each input with each order of the cells, and the running hits and false hits: (runs, 2, cells)."""
    total, cells = counts.sum(axis=0), np.arange(counts.shape[2])
    runs, steps = [], []
    for favours in (1, 0):
        sides = [favours, 1 - favours]
        if ordered:
            runs += [_Run(favours, cells[::-1]), _Run(favours, cells)]
            steps += [total[sides][:, ::-1], total[sides]]
        else:
            first, second = counts[:, sides]
            runs.append(_Run(favours, _ranking(first + second)))
            steps.append(first[:, _ranking(second)] + second[:, _ranking(first)])
    return runs, np.cumsum(steps, axis=2)


def _with_mirrors(runs: list[_Run], totals: Array) -> tuple[list[_Run], Array]:
    """Add each event together with its opposite, in input and in tail, of the nearest rate."""
    joined, pooled = [], []
    for number in range(len(runs) // 2):
        own, other = totals[number].sum(axis=0), totals[~number].sum(axis=0)
        partners = np.searchsorted((other[1:] + other[:-1]) / 2, own)
        both = totals[number] + totals[~number][:, partners]
        # Events that overlap are given as many false hits as hits, so that they never win.
        pooled.append(np.where(own + other[partners] > own[-1], both[0], both))
        joined.append(replace(runs[number], opposite=runs[~number], partners=partners))
    return runs + joined, np.concatenate([totals, pooled])


def _ranking(counts: Array) -> Array:
    hits, false_hits = counts
    return np.argsort(-(hits - np.sqrt(hits)) / (false_hits + np.sqrt(false_hits) + 1), kind="stable")


def _narrowed(hits: Array, false_hits: Array, seen: int, final: FinalCount) -> int:
    """The last of these nested events, or a rarer one that is clearly better (after Lepski 1991).

    The discount that guards a choice among thousands of events favours too common a one. Events that share
    most of their draws can be compared far more finely, by the standard error of their difference.
    """
    first = int(np.searchsorted(hits, _NARROWEST * hits[-1]))
    hits, false_hits = hits[first:], false_hits[first:]
    variances = 1 / (hits + 0.5) + 1 / (false_hits + 0.5)
    doubt = np.exp(_NARROWING_ERRORS * np.sqrt(variances - variances[-1]))
    return first + int(_expected(hits / doubt, false_hits, seen, final, 0.0).argmax())


def _errors(hits: Array, mood: Mood) -> float | Array:
    """By how many standard errors each event's rates are discounted."""
    errors = float(np.interp(np.log(hits.shape[1]), np.log(_CELLS), _ERRORS_FOR_CELLS))
    if mood == "optimistic":
        return errors
    by_hits = np.interp(np.log(hits + 1), np.log(_HITS), [_ERRORS_FOR_FEW_HITS, errors])
    return by_hits * (_WARINESS if mood == "wary" else 1)


def _expected(hits: Array, false_hits: Array, seen: int, final: FinalCount, errors: float | Array) -> Array:
    """The final count's bound for each event, from its counts in `seen` draws of each input."""
    if final.tossed:
        guesses = np.maximum(hits + false_hits, 1)
        # Discounting each of two rates by an error discounts their ratio by √2 of its own.
        right = _wilson(hits / guesses, guesses, -np.sqrt(2) * errors)
        return special.logit(_wilson(right, guesses * (final.draws / seen), special.ndtri(final.alpha)))
    z = -special.ndtri(final.alpha / 2)
    tpr = _wilson(_wilson(hits / seen, seen, -errors), final.draws, -z)
    fpr = _wilson(_wilson(false_hits / seen, seen, errors), final.draws, z)
    return final.figure(tpr, fpr)


def _wilson(rate: Array, trials: int | Array, z: float | Array) -> Array:
    """Wilson's limit (1927): close enough to the exact one to choose by, and far quicker."""
    spread = z * np.sqrt(rate * (1 - rate) / trials + z**2 / (4 * trials**2))
    return np.clip((rate + z**2 / (2 * trials) + spread) / (1 + z**2 / trials), 1e-300, 1 - 1e-16)

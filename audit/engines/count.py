"""Counts one event on fresh draws, and says what that proves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpaudit.core.types import Array
from dpaudit.engines.choice import Choice, FinalCount
from dpaudit.engines.drawing import NO_COLUMNS, Drawer
from dpaudit.engines.pair import Pair
from dpaudit.engines.statistics import Statistic
from dpaudit.figures.game import GameFigures
from dpaudit.stats import binomial, bounds

_ROC_POINTS = 60
# The chance with which steady draws are taken for drifting ones.
_DRIFT_ALPHA = 1e-7


@dataclass(eq=False)
class Count:
    """An event that was fixed before any of the draws that are added to it."""

    pair: Pair
    statistic: Statistic
    choice: Choice
    cells: Array = field(init=False)
    """(2 inputs, cells)."""
    blocks: list[tuple[int, ...]] = field(default_factory=list)
    """Each block's draws of one input, and its hits on the first and on the second."""
    failed: bool = False

    def __post_init__(self) -> None:
        self.cells = np.zeros((2, self.statistic.cells), dtype=int)

    @property
    def hits(self) -> tuple[int, int]:
        """On the input that the event favours, and on the other."""
        hits, false_hits = self._sided[:, self.choice.cells].sum(axis=1).tolist()
        return (0, 0) if self.failed else (hits, false_hits)

    @property
    def draws(self) -> tuple[int, int]:
        """Likewise."""
        draws, false_draws = np.maximum(self._sided.sum(axis=1), 1).tolist()
        return draws, false_draws

    @property
    def mirror(self) -> "Count | None":
        """The opposite event, if one is counted with this."""
        return self.counting(self.choice.turned()) if self.choice.mirror else None

    @property
    def clearer(self) -> "Count":
        """Of this event and its mirror, the one with the greater ratio. Both have the same bound."""
        return max(filter(None, (self, self.mirror)), key=lambda count: count.hits[0] / (count.hits[1] + 0.5))

    @property
    def drifts(self) -> bool:
        """Whether the event's rate changed between blocks, as that of independent draws would not."""
        sizes, *sides = np.array(self.blocks, dtype=int).reshape(-1, 3).T
        return min(binomial.steadiness(hits, sizes) for hits in sides) < _DRIFT_ALPHA

    def counting(self, choice: Choice) -> "Count":
        """Another event of the same statistic, on the same draws."""
        other = replace(self, choice=choice, blocks=[])
        other.cells = self.cells
        return other

    def bound(self, final: FinalCount, alpha: float) -> bounds.Bound:
        """Wrong with chance at most `alpha`."""
        if final.tossed:
            right, wrong = np.add(self.hits, self.mirror.hits if self.mirror else 0).tolist()
            found = bounds.coin_tossed(right, wrong, sum(self.draws) // 2, alpha)
        else:
            found = bounds.two_inputs(*self.hits, self.draws, final.delta, alpha, final.order)
        return replace(found, distance=self.pair.distance, source=f"the game on {self.pair.kind} inputs")

    def figures(self, bound: bounds.Bound, final: FinalCount) -> GameFigures:
        """For the report."""
        (hits, false_hits), (draws, false_draws), claim = self.hits, self.draws, final.claim
        return GameFigures(
            epsilon_lower_bound=bound.epsilon,
            ceiling=bound.ceiling,
            mu_lower_bound=bound.mu if claim and claim.mu else None,
            rho_lower_bound=bound.rho if claim and claim.rho else None,
            renyi_lower_bound=bound.renyi if final.order else None,
            distance=bound.distance,
            bound_alpha=bound.alpha,
            pair_kind=self.pair.kind,
            pair=self.pair.name,
            attacker=self.statistic.name,
            draws=draws,
            false_draws=false_draws,
            hits=hits,
            false_hits=false_hits,
            mirror_hits=self.mirror.hits if self.mirror else None,
            roc=self._roc(),
        )

    @property
    def _sided(self) -> Array:
        return self.cells[[self.choice.favours, 1 - self.choice.favours]]

    def _roc(self) -> list[tuple[float, float]]:
        running = self._sided[:, self.choice.order].cumsum(axis=1)
        marks = np.searchsorted(running[1], np.geomspace(1, self.draws[1], _ROC_POINTS) - 1, "right") - 1
        points = (running[:, np.r_[marks[marks >= 0], self.choice.size - 1]].T / self.draws)[:, ::-1]
        return sorted({*map(tuple, points.tolist()), (1.0, 1.0)})


def add_draws(
    drawer: Drawer,
    pair: Pair,
    counts: Sequence[Count],
    size: int,
    final: FinalCount,
    keep: Array = NO_COLUMNS,
) -> Array:
    """Stream about `size` fresh draws of each input past `counts`. Gives their columns `keep`, (2, n, j)."""
    # Where δ = 0 a coin chooses each draw's input, which leaves one input with a few more.
    first = int(drawer.rng.binomial(2 * size, 0.5)) if final.tossed else size
    ahead, both = int(first < size), min(first, 2 * size - first)
    statistics, kept = [count.statistic for count in counts], [np.zeros((2, 0, len(keep)))]
    for tally in drawer.tallies(pair, statistics, both, keep):
        kept.append(tally.kept)
        for count, cells in zip(counts, tally.counts, strict=True):
            count.failed |= isinstance(cells, str)
            if not isinstance(cells, str):
                count.cells += cells.sum(axis=0)
                count.blocks.append((tally.size, *cells[..., count.choice.cells].sum(axis=(0, 2)).tolist()))
    for tally in drawer.tallies(pair.only(ahead), statistics, size - both):
        for count, cells in zip(counts, tally.counts, strict=True):
            count.failed |= isinstance(cells, str)
            if not isinstance(cells, str):
                count.cells[ahead] += cells.sum(axis=(0, 1))
    return np.concatenate(kept, axis=1)

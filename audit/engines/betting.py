"""The two-input game, played so that it stops as soon as it is sure. It trains no attacker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpaudit.core.progress import SILENT, Progress
from dpaudit.core.types import Array
from dpaudit.engines.choice import Choice, FinalCount, choose
from dpaudit.engines.count import Count
from dpaudit.engines.distinguish import Outcome
from dpaudit.engines.pair import Draws
from dpaudit.engines.statistics import OutcomeTable, Scale, untrained
from dpaudit.stats import bounds
from dpaudit.stats.wealth import Wealth

# Blocks start small, so that a gross bug costs few calls, and grow, so that choosing events costs little.
_FIRST_BLOCK, _GROWTH = 10, 1.3
# Each block goes to one pair in so many of those that had the last.
_THINNING = 3
_MAX_CELLS = 1_000_000
# Events improve as draws come in, so the record of earlier ones fades by this factor with each block.
_FADING = 0.7


@dataclass(eq=False)
class _Contender:
    """One pair's draws so far, and the event that they suggest."""

    draws: Draws
    statistic: Scale | OutcomeTable = field(init=False)
    choice: Choice = field(init=False)
    record: Array = field(default_factory=lambda: np.zeros(3))
    """The hits, false hits and rounds of its earlier events, on draws that those had not seen."""

    def choose_event(self, final: FinalCount) -> None:
        options = [
            (s, choose(s.counts(self.draws), s.ordered, final, mirrored=False)) for s in untrained(self.draws)
        ]
        self.statistic, self.choice = max(options, key=lambda option: option[1].expected)

    def play(self, size: int, wealth: Wealth, rng: np.random.Generator) -> None:
        pair, favours = self.draws.pair, self.choice.favours
        fresh = Draws(pair, pair.draw((size, rng)))
        inside = np.isin(self.statistic.place(fresh), self.choice.cells).astype(int)
        hits, false_hits = inside[favours], inside[1 - favours]
        # With no record yet both rates are guessed at a half, and nothing is staked.
        wealth.bet(hits, false_hits, *(self.record[:2] + 0.5) / (self.record[2] + 1))
        self.record = _FADING * self.record + (hits.sum(), false_hits.sum(), size)
        self.draws = Draws(pair, np.concatenate([self.draws.rows, fresh.rows], axis=1)[:, -self.room :])

    @property
    def room(self) -> int:
        """How many draws of each input are kept."""
        return max(_FIRST_BLOCK, _MAX_CELLS // self.draws.pair.width)


def bet(
    starts: Sequence[Draws], final: FinalCount, rng: np.random.Generator, progress: Progress = SILENT
) -> Outcome:
    """Go on from a few draws of each pair, for at most `final.draws` more of each input in all.

    The figures describe the last event on the draws that it was chosen from. The bound rests on the bets.
    """
    contenders, wealth = (
        [_Contender(draws) for draws in starts],
        Wealth.against(final.claim, final.claimed, final.delta),
    )
    left, block = final.draws, float(_FIRST_BLOCK)
    with progress.task("Betting against the claim", left) as advance:
        while True:
            for contender in contenders:
                contender.choose_event(final)
            contenders = sorted(contenders, key=lambda contender: -contender.choice.expected)[
                : math.ceil(len(contenders) / _THINNING)
            ]
            if not left or wealth.shown(final.alpha) > final.claimed:
                return _outcome(contenders[0], wealth, final)
            for contender in contenders:
                if size := min(left, int(block), contender.room):
                    contender.play(size, wealth, rng)
                    left -= size
                    advance(size)
            block *= _GROWTH


def _outcome(contender: _Contender, wealth: Wealth, final: FinalCount) -> Outcome:
    count = Count(contender.draws.pair, contender.statistic, contender.choice)
    count.cells = contender.statistic.counts(contender.draws).sum(axis=0)
    ceilings = bounds.two_inputs(0, 0, final.draws, final.delta, final.alpha, final.order)
    shown = {final.figure_name: wealth.shown(final.alpha)}
    bound = replace(ceilings, **shown, source=f"bets on {count.pair.kind} inputs")  # type: ignore[arg-type]
    return Outcome(count, bound, count.figures(bound, final), {})

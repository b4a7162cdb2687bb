"""The events that a search puts forward for the final count, and their shares of its error budget.

The search can be wrong about its favourite, so a few others are counted on the same draws.
"""

from dataclasses import dataclass

import numpy as np

from dpaudit.engines.choice import Choice, FinalCount, choose, runners_up
from dpaudit.engines.count import Count
from dpaudit.engines.tournament import Entry
from dpaudit.stats.bounds import Bound
from dpaudit.stats.budget import Budget

# Beside the favourite's 1. The fallback is a common event, whose bound loses little to a small share.
_FALLBACK_WEIGHT = 0.03


@dataclass(frozen=True)
class Slate:
    """Fixed before any draw of the final count."""

    counts: list[Count]
    """One for each statistic that the draws must pass, the favourite's first."""
    events: list[tuple[Count, Choice, float]]
    """Each event, with the count of its statistic and its weight. The favourite is first."""

    @classmethod
    def of(cls, entry: Entry, final: FinalCount) -> "Slate":
        winner = entry.favourite
        favourite = choose(winner.counts, winner.statistic.ordered, final)
        main = Count(entry.pair, winner.statistic, favourite)
        events = [(main, favourite, 1.0)]
        if final.tossed and not winner.statistic.ordered:
            # The search may see too few of each outcome to rank them. Even chances get half of the budget.
            rivals = runners_up(favourite, winner.counts)
            events += [(main, choice, 2 * chance / len(rivals)) for choice, chance in rivals]
        if not winner.counts[:, 1 - favourite.favours, favourite.cells].any():
            return cls([main], events)
        # Among thousands of events, a search now and then meets a rare one that is very lucky.
        wary = [
            (c.statistic, choose(c.counts, c.statistic.ordered, final, mood="wary")) for c in entry.candidates
        ]
        statistic, fallback = max(wary, key=lambda option: option[1].expected)
        if statistic is not winner.statistic:
            other = Count(entry.pair, statistic, fallback)
            return cls([main, other], [*events, (other, fallback, _FALLBACK_WEIGHT)])
        differs = fallback.favours != favourite.favours or not np.array_equal(fallback.cells, favourite.cells)
        return cls([main], events + [(main, fallback, _FALLBACK_WEIGHT)] * differs)

    def proven(self, final: FinalCount, alpha: float) -> list[tuple[Count, Bound]]:
        """Once the draws are in: each event's count and bound. All hold but for a chance of `alpha`."""
        shares = Budget(alpha).split(*(weight for _, _, weight in self.events))
        counts = [
            count if choice is count.choice else count.counting(choice) for count, choice, _ in self.events
        ]
        return [(count, count.bound(final, share.alpha)) for count, share in zip(counts, shares, strict=True)]

"""Finds the pair and the statistic that promise the highest bound, in three rounds that drop the weaker."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from dpaudit.core.arrays import row_hashes
from dpaudit.core.attacker import Examples, Task
from dpaudit.core.types import Array
from dpaudit.engines.choice import FinalCount, Mood, choose
from dpaudit.engines.drawing import Drawer
from dpaudit.engines.narrowing import WIDE, FeatureMoments, narrowed
from dpaudit.engines.pair import Draws, Pair
from dpaudit.engines.roster import AttackerError, Attackers, Scorer, train
from dpaudit.engines.statistics import Bins, Scale, Statistic, untrained

# The rounds' shares of the search's draws. Later ones have fewer pairs, and closer rivals to part.
_ROUND_SHARES = (0.3, 0.35, 0.35)
_FINALISTS = 2
# These hold a training set to about 130 MB, unless fewer rows would be too few to learn from.
_MIN_TRAINING_ROWS, _MAX_TRAINING_ROWS, _MAX_TRAINING_CELLS = 64, 400_000, 8_000_000
_VALIDATION_STEP = 8
"""One training draw in so many is held out."""
# Enough to rank the columns of the rows by how far they differ.
_GAP_ROWS = 10_000
# Where there are only a few outputs, counting them is the best test, so attackers get few rows.
_FEW_OUTCOMES, _FEW_ROWS = 64, 4_000
_SURVIVORS = 4
"""The candidates that a pair takes into its next round, in which each is counted on every draw."""
# Bins are coarse in the tails, yet being few they are discounted less. They must lead a threshold clearly.
_BINS_WEIGHT = 0.85
# Untrained statistics are cheap to count, so a large round, which can part close rivals, keeps more.
_LARGE_ROUND, _LARGE_SPARES = 100_000, 12
# So many draws of each input show that one feature is another cut in two, if a quarter lie on each side.
_SAMPLE_ROWS, _SMALLER_SIDE = 200, 0.25


@dataclass(eq=False)
class Candidate:
    """A statistic, and the bounds that its best event is expected to give."""

    statistic: Statistic
    counts: Array
    """Over every draw so far that the statistic was not trained on."""
    cautious: float = -math.inf
    optimistic: float = -math.inf

    def estimate(self, final: FinalCount) -> None:
        """From the counts so far."""
        moods: tuple[Mood, ...] = "cautious", "optimistic"
        choices = (choose(self.counts, self.statistic.ordered, final, mood=mood) for mood in moods)
        weight = _BINS_WEIGHT if isinstance(self.statistic, Bins) else 1
        self.cautious, self.optimistic = (min(c.expected, weight * c.expected) for c in choices)


@dataclass(eq=False)
class Entry:
    """A pair in the running. Its candidates are sorted, the best first."""

    pair: Pair
    candidates: list[Candidate] = field(default_factory=list)
    gaps: Array = field(default_factory=lambda: np.zeros(0))
    """How far each column of its rows differs between the inputs."""
    moments: FeatureMoments | None = None
    """Of all the features of a wide pair."""
    sample: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """The features of a few draws."""

    @property
    def cautious(self) -> float:
        return _per_distance(self.candidates[0].cautious, self.pair)

    @property
    def optimistic(self) -> float:
        return _per_distance(max(candidate.optimistic for candidate in self.candidates), self.pair)

    @property
    def favourite(self) -> Candidate:
        """The first candidate or, where that is a number cut near its middle, the number.

        The cut leads by having few cells, and so a small discount. The number offers that event and better.
        """
        first, *others = self.candidates
        # A cut that one input never crosses can't be bettered.
        if np.count_nonzero(first.counts.sum(axis=0)) < 4:
            return first
        return next((c for c in others if _halves(first.statistic, c.statistic, self.sample)), first)


@dataclass(frozen=True)
class Tournament:
    """Nothing that it sees is counted, so it may be as wide as we like at no cost to the error budget."""

    attackers: Attackers
    final: FinalCount
    public: Mapping[str, Any]
    drawer: Drawer

    def run(self, pairs: Sequence[Pair], draws: int) -> list[Entry]:
        """An entry for each pair, the winner first, after at most `draws` draws in all."""
        names = list(self.attackers)
        places = len(pairs), math.ceil(math.sqrt(2 * len(pairs))), _FINALISTS
        entries = [Entry(pair) for pair in pairs]
        # One attacker is enough to rank the pairs. The last round trains none, and only counts.
        for share, kept, trained in zip(_ROUND_SHARES, places, (names[:1], names, None), strict=True):
            playing = entries[:kept]
            for entry in playing:
                size = int(share * draws / (2 * len(playing)))
                if trained is not None and entry.pair.width > WIDE:
                    size -= self._narrow(entry, max(1, size // 3))
                if trained is not None:
                    size -= self._fit(entry, size // 2, trained)
                self._judge(entry, size)
            entries[:kept] = _ranked(playing)
        return entries

    def _narrow(self, entry: Entry, size: int) -> int:
        """Choose the few features afresh, which outdates the entry's candidates."""
        whole = entry.pair.whole or entry.pair
        fresh = self.drawer.moments(whole, size)
        entry.moments = entry.moments + fresh if entry.moments else fresh
        entry.pair, entry.candidates = narrowed(whole, entry.moments), []
        return size

    def _fit(self, entry: Entry, most: int, attackers: list[str]) -> int:
        """Give the entry new candidates, and say how many draws of each input that took."""
        fitting = max(_MIN_TRAINING_ROWS, _MAX_TRAINING_CELLS // entry.pair.width)
        draws = self.drawer.draws(entry.pair, size := min(most, _MAX_TRAINING_ROWS, fitting))
        entry.gaps = FeatureMoments.of(draws.rows[:, :_GAP_ROWS]).gaps
        entry.sample = draws.features[:: max(1, size // _SAMPLE_ROWS)].copy()
        entry.candidates += [Candidate(statistic, statistic.counts(draws)) for statistic in untrained(draws)]
        if len(np.unique(row_hashes(draws.rows[0, :_FEW_ROWS]))) <= _FEW_OUTCOMES:
            draws = Draws(entry.pair, draws.rows[:, :_FEW_ROWS])
        task = _task(draws, self.public)
        for name in attackers:
            try:
                scorer = train(self.attackers[name], task, self.drawer.rng.spawn(1)[0])
                scale = Scale.fit(name, _within(draws, scorer) if entry.pair.mixed else scorer, draws)
                entry.candidates.append(Candidate(scale, np.zeros((2, 2, scale.cells), dtype=int)))
            except AttackerError as error:
                self.drawer.failures[name] = str(error)
        return size

    def _judge(self, entry: Entry, size: int) -> None:
        """Count `size` fresh draws of each input, and keep the best few candidates."""
        failed = set()
        for tally in self.drawer.tallies(entry.pair, [c.statistic for c in entry.candidates], size):
            for candidate, counts in zip(entry.candidates, tally.counts, strict=True):
                if isinstance(counts, str):
                    failed.add(candidate)
                else:
                    candidate.counts += counts
        distinct: dict[object, Candidate] = {}
        for candidate in (c for c in entry.candidates if c not in failed):
            candidate.estimate(self.final)
            # A feature and its logarithm offer the same events, and need only one place.
            distinct.setdefault(
                (candidate.cautious, candidate.optimistic, self._trained(candidate)), candidate
            )
        ranked = _ranked(list(distinct.values()))
        # One untrained statistic always stays, so that failing attackers can't empty the field.
        spares = [c for c in ranked if not self._trained(c)][: _LARGE_SPARES if size >= _LARGE_ROUND else 1]
        entry.candidates = list(dict.fromkeys([*ranked[:_SURVIVORS], *spares]))

    def _trained(self, candidate: Candidate) -> bool:
        return candidate.statistic.name in self.attackers


def rough_bound(draws: Draws, final: FinalCount) -> float:
    """A quick, flattering guess at a pair's bound, good only for ranking it against others."""
    return max(
        choose(s.counts(draws), s.ordered, final, mood="optimistic").expected for s in untrained(draws)
    )


def _ranked[T: (Candidate, Entry)](runners: Sequence[T]) -> list[T]:
    """The best by each estimate in turn, so that lucky rare events can't crowd out a modest real one."""
    orders = (sorted(runners, key=attrgetter(key), reverse=True) for key in ("cautious", "optimistic"))
    return list(dict.fromkeys(runner for turn in zip(*orders, strict=True) for runner in turn))


def _halves(coarse: Statistic, fine: Statistic, sample: Array) -> bool:
    """Whether `coarse` only says if the feature of `fine`, which takes many values, is above its middle."""
    sources = [s.source for s in (coarse, fine) if isinstance(s, Scale) and s.ordered]
    if len(columns := [source for source in sources if isinstance(source, int)]) < 2:
        return False
    cut, number = sample[:, columns].T
    above = cut > cut.min()
    if len(np.unique(cut)) != 2 or not _SMALLER_SIDE <= above.mean() <= 1 - _SMALLER_SIDE:
        return False
    return len(np.unique(number)) > len(number) / 2 and number[~above].max() < number[above].min()


def _per_distance(bound: float, pair: Pair) -> float:
    # Dividing a bound below zero would favour the farthest pair, whose ceiling is the lowest.
    return bound / pair.distance if bound > 0 else bound


def _task(draws: Draws, public: Mapping[str, Any]) -> Task:
    size, clean = draws.rows.shape[1], draws.pair.clean

    def examples(chosen: Array) -> Examples:
        rows = np.flatnonzero(chosen)
        return Examples(draws.features[rows], rows // size, None if clean is None else clean[rows // size])

    held_out = np.arange(2 * size) % size % _VALIDATION_STEP == 0
    return Task(examples(~held_out), examples(held_out), 2, public)


def _within(draws: Draws, scorer: Scorer) -> Scorer:
    """Holds features to the range of training, or a clock's slight weight would in time swamp the score."""
    least, greatest = draws.features.min(axis=0), draws.features.max(axis=0)
    return lambda features: scorer(features.clip(least, greatest))

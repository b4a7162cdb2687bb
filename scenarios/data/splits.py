"""Loads a scenario's questions, and deals them into splits. No question is in two."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpaudit.core.errors import InputError
from dpaudit.core.progress import SILENT, Progress
from dpaudit.core.seeds import generator
from dpaudit.core.types import Question
from dpaudit.figures.reading import ReadingFigures
from dpaudit.scenarios.data import account
from dpaudit.scenarios.data.account import identity
from dpaudit.scenarios.data.hub import UnreachableError
from dpaudit.scenarios.data.settings import Data, DataNeeds
from dpaudit.scenarios.data.sources import Loaded, Origin

# Up to this share of a split, repeats are left out where they fell. The other records then keep their
# canaries and seeds, so a stored capture still serves them. Beyond it, the splits would shrink too much.
_FEW_STRAYS = 0.02

Splits = dict[str, list[Question]]


@dataclass(frozen=True)
class Dealt:
    """The questions by split, and what the report must say about their origin."""

    splits: Splits
    privacy: Splits
    """The attackers' own train, validation and test splits. Empty when they use `splits`."""
    strays: frozenset[tuple[str, Question]]
    """Questions that hold a place in a split but get no record, since another split has them too."""
    questions: list[Question]
    """All that the main source gave, those in no split included."""
    source: str
    unreachable: str | None
    """The source that `source` stands in for."""
    reading: ReadingFigures
    notes: list[str]


def deal(data: Data, seed: int, needs: DataNeeds, progress: Progress = SILENT) -> Dealt:
    """Load the questions and split them. In `strays`, a privacy split is named like `privacy train`."""
    sizes = data.sizes.model_dump()
    notes: list[str] = []
    on_reading: list[str] = []
    splits: Splits = {}

    def load(origin: Origin, wanted: int, **changes: str | None) -> Loaded:
        loaded = origin.load(data.model_copy(update=changes), wanted, needs)
        loaded = account.settled(origin.name, loaded, needs, progress)
        on_reading.extend(loaded.notes)
        return loaded

    if data.calibration_source:
        public, own = Origin.of(data.calibration_source), {"calibration": sizes.pop("calibration")}
        split = "calibration" if public.kind == "generated" else data.split
        config = data.config if data.calibration_source == data.source else None
        loaded = load(public, own["calibration"], split=split, config=config)
        splits = _split(loaded.questions, own, seed, public.name, notes)
        notes.append(f"Calibration uses {public.name}.")

    origin, unreachable = Origin.of(data.source), None
    try:
        main = load(origin, sum(sizes.values()))
    except UnreachableError:
        if data.if_unreachable is None:
            raise
        origin, unreachable = Origin.of(data.if_unreachable), origin.name
        progress.note(f"The hub did not deliver {unreachable}, so this run uses {origin.name}.")
        main = load(origin, sum(sizes.values()), config=None)
    splits |= _split(main.questions, sizes, seed, origin.name, notes, splits.get("calibration", ()))
    privacy: Splits = {}
    if data.privacy:
        own = data.privacy.sizes.model_dump()
        if origin.kind == "file":
            privacy = _reuse(splits, own, seed, origin.name, notes)
        else:
            loaded = load(origin, sum(own.values()), split=data.privacy.split, config=main.figures.config)
            privacy = _split(loaded.questions, own, seed, origin.name, notes)

    strays = _strays(splits) + [(f"privacy {name}", question) for name, question in _strays(privacy)]
    if strays:
        notes.append(f"{len(strays):,} record(s) are left out, since another split has the same question.")
    return Dealt(
        splits,
        privacy,
        frozenset(strays),
        main.questions,
        origin.name,
        unreachable,
        main.figures,
        notes + on_reading,
    )


def _split(
    questions: Sequence[Question],
    sizes: Mapping[str, int],
    seed: int,
    name: str,
    notes: list[str],
    taken: Collection[Question] = (),
) -> Splits:
    """Deal shuffled questions into splits, all shrunk alike when there are too few."""
    wanted = sum(sizes.values())
    shuffled = [questions[i] for i in generator(seed, "splits").permutation(len(questions)).tolist()]
    splits = {split: shuffled[part] for split, part in _shares(sizes, min(wanted, len(shuffled))).items()}
    strays = Counter(split for split, _ in _strays({"calibration": list(taken)} | splits))
    if any(count > _FEW_STRAYS * len(splits.get(split, taken)) for split, count in strays.items()):
        splits = _by_question(shuffled, sizes, set(map(identity, taken)))
    if empty := [split for split, size in sizes.items() if size and not splits[split]]:
        distinct = len(set(map(identity, questions)))
        raise InputError(f"{name} has {distinct} distinct question(s), too few to fill the {empty[0]} split")
    if (dealt := sum(map(len, splits.values()))) < wanted:
        notes.append(
            f"{name} gives {dealt:,} questions where {wanted:,} were asked for, "
            "so it was split in the same proportions."
        )
    return splits


def _shares(sizes: Mapping[str, int], total: int) -> dict[str, slice]:
    ends = np.cumsum([0, *sizes.values()]) * total // sum(sizes.values())
    return dict(zip(sizes, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))


def _by_question(shuffled: Sequence[Question], sizes: Mapping[str, int], taken: Collection[object]) -> Splits:
    """Each distinct question goes to one split, which uses its repeats only when it runs short."""
    copies: dict[object, list[Question]] = {}
    for question in shuffled:
        copies.setdefault(identity(question), []).append(question)
    groups = [group for key, group in copies.items() if key not in taken]
    splits = {}
    for split, part in _shares(sizes, len(groups)).items():
        ranked = sorted(
            (pair for group in groups[part] for pair in enumerate(group)), key=lambda pair: pair[0]
        )
        splits[split] = [question for _, question in ranked[: sizes[split]]]
    return splits


def _strays(splits: Splits) -> list[tuple[str, Question]]:
    """The train split keeps its copy, since every canary must occur there."""
    homes: dict[object, str] = {}
    return [
        (split, question)
        for split in sorted(splits, key=lambda split: split != "train")
        for question in splits[split]
        if homes.setdefault(identity(question), split) != split
    ]


def _reuse(main: Splits, sizes: Mapping[str, int], seed: int, source: str, notes: list[str]) -> Splits:
    """A privacy set from the main set's questions, for a file, which has no other split."""
    pool = [question for name, split in main.items() if name != "calibration" for question in split]
    notes.append(
        f"{source} has no other split, so the {sum(sizes.values()):,} prompts of the privacy set reuse its "
        "questions with new canaries. No question is in two of the attackers' splits."
    )
    disjoint = _split(pool, sizes, seed, source, [])
    return {name: list(itertools.islice(itertools.cycle(disjoint[name]), sizes[name])) for name in sizes}

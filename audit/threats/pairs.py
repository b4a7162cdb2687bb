"""The pairs of inputs that the game tries. Each is a pair that the claim is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpaudit.core.blame import blamed_on
from dpaudit.core.claim import Claim
from dpaudit.core.errors import InputError
from dpaudit.core.mechanism import Calibration
from dpaudit.core.neighbours import AnyTwo, PerDistance, Stated, Within
from dpaudit.core.types import Array, Value
from dpaudit.mechanisms.batches import as_value
from dpaudit.mechanisms.channel import Channel, Source

_MAX_RECORDS = 1_000
"""Real pairs are the extremes of so many records. More would add time, and hardly any distance."""
_METRIC_EPSILON = 3.0
"""What a claim per unit of distance is made to promise for a pair: well above the bound's own slack, and
low enough that three times as much still lies under the ceiling."""
_INSIDE = 1 - 1e-4
"""Keeps rounding from carrying a pair past the distance that a claim allows."""


@dataclass(frozen=True)
class Inputs:
    """Two inputs of a channel."""

    name: str
    kind: str
    values: tuple[Value, Value]
    sources: tuple[Source, Source]
    distance: float = 1.0
    """What ε is multiplied by, for a claim per unit of distance."""


def require_testable(channel: Channel) -> None:
    """Pairs that break a claim's relation could refute it falsely, so one that can't be kept is refused."""
    relation = channel.claim and channel.claim.neighbours
    if isinstance(relation, Stated) or (isinstance(relation, Within | PerDistance) and channel.chain.text):
        raise InputError(
            f"the game can't make inputs that meet the relation which {channel.name!r} claims ({relation}). "
            "Use dpaudit.AnyTwo() or, on numbers, dpaudit.Within(distance) or dpaudit.PerDistance(); "
            "or give pairs of your own to dpaudit.check"
        )


def candidates(channel: Channel, values: Sequence[Value] | Array, public: Calibration) -> list[Inputs]:
    """Real records, then crafted inputs, the mechanism's own among them."""
    with blamed_on("mechanism", channel.name):
        own = {
            f"its own worst case {number}": (as_value(a), as_value(b))
            for number, (a, b) in enumerate(channel.mechanism.worst_cases(), start=1)
        }
    kinds = {"real": _real(channel, values), "crafted": channel.chain.crafted(channel.release, public) | own}
    found = [
        Inputs(name, kind, (a, b), (channel.source(a), channel.source(b)))
        for kind, named in kinds.items()
        for name, (a, b) in named.items()
    ]
    if channel.claim is None or isinstance(channel.claim.neighbours, AnyTwo):
        return found
    if not (near := [moved for inputs in found for moved in _neighbours(channel, channel.claim, inputs)]):
        raise InputError(f"{channel.name!r} claims a distance, but no two of its inputs have one to measure")
    return near


def _real(channel: Channel, values: Sequence[Value] | Array) -> dict[str, tuple[Value, Value]]:
    """Records at opposite extremes."""
    chain, first = channel.chain, channel.chain.stages[0]
    clipped = [channel.clipped(value) for value in values[:_MAX_RECORDS]]
    logs = [chain.lower_one(value, first, channel.release) for value in clipped]
    chosen = {"two records far apart": _far_apart(logs)} | chain.real_pairs(channel.release, clipped)
    scores = [chain.lower_one(log, channel.release, chain.stages[-1]) for log in logs] if chain.sign else []
    if scores and all(np.ndim(score) == 0 and not isinstance(score, str) for score in scores):
        chosen["the lowest and highest scores"] = (
            int(np.array(scores).argmin()),
            int(np.array(scores).argmax()),
        )
    distinct = {frozenset(pair): name for name, pair in chosen.items()}
    return {name: (values[chosen[name][0]], values[chosen[name][1]]) for name in distinct.values()}


def _far_apart(logs: Sequence[Value]) -> tuple[int, int]:
    """The farthest from the first, and the farthest from that. Values of unlike shapes are far apart."""

    def gap(a: Value, b: Value) -> tuple[int, float]:
        if isinstance(a, str) or isinstance(b, str):
            return abs(len(str(a)) - len(str(b))), bool(a != b)
        return abs(a.size - b.size), float(np.linalg.norm(a - b)) if a.shape == b.shape else np.inf

    def farthest(start: int) -> int:
        return max(range(len(logs)), key=lambda index: gap(logs[index], logs[start]))

    return farthest(far := farthest(0)), far


def _neighbours(channel: Channel, claim: Claim, inputs: Inputs) -> Iterator[Inputs]:
    """The pair if it is near enough, and else stretches of the line between its two inputs that are."""
    relation = claim.neighbours
    assert isinstance(relation, Within | PerDistance)
    # The relation is on what the mechanism is given: the value that it clips, or else what it draws from.
    clips = channel.stage == channel.chain.stages[0]
    a, b = inputs.values if clips else (source.signal for source in inputs.sources)
    if isinstance(a, str) or isinstance(b, str) or a.shape != b.shape:
        return
    if not (apart := float(np.linalg.norm((b - a).ravel(), relation.norm))):
        return
    reach = _reach(claim)
    distance = min(apart, reach) if isinstance(relation, PerDistance) and not _is_curve(claim) else 1.0
    if apart <= reach:
        yield Inputs(inputs.name, inputs.kind, inputs.values, inputs.sources, distance)
        return
    step = (b - a) * (reach / apart * _INSIDE)
    for place, start in (("the start", a), ("the middle", (a + b - step) / 2)):
        ends = np.asarray(start), np.asarray(start + step)
        # Far from zero, the sum rounds by more than the margin.
        if np.linalg.norm((ends[1] - ends[0]).ravel(), relation.norm) <= reach:
            first, second = (channel.source(end) if clips else Source(channel, end) for end in ends)
            yield Inputs(
                f"neighbours at {place} of {inputs.name}", "crafted", ends, (first, second), distance
            )


def _reach(claim: Claim) -> float:
    """How far apart a pair is put."""
    if isinstance(claim.neighbours, Within):
        return claim.neighbours.distance
    # Only ε is known to grow in proportion to the distance, so a whole curve is tested at distance 1.
    return 1.0 if _is_curve(claim) else _METRIC_EPSILON / claim.epsilon


def _is_curve(claim: Claim) -> bool:
    return bool(claim.mu or claim.rho or claim.renyi)

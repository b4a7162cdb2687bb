"""The contract that every threat meets, and what it is given for one row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from dpaudit.core.arrays import turns
from dpaudit.core.mechanism import Calibration
from dpaudit.core.progress import Progress
from dpaudit.core.seeds import derive
from dpaudit.core.types import Array
from dpaudit.engines.evidence import Evidence
from dpaudit.engines.identify import Guesses, judge
from dpaudit.figures.leakage import Leakage
from dpaudit.mechanisms.channel import Channel
from dpaudit.scenarios.access import Access
from dpaudit.scenarios.capture.request import Request
from dpaudit.scenarios.capture.service import Capture
from dpaudit.scenarios.plan import Plan
from dpaudit.scenarios.records import Item, Records, Split
from dpaudit.scenarios.releases.base import Release
from dpaudit.scenarios.schema import Scenario
from dpaudit.stats.bounds import Bound
from dpaudit.stats.budget import Budget


@dataclass(frozen=True)
class ThreatResult:
    """What one threat found on one row."""

    evidence: Evidence
    joinable: tuple[Guesses, Array] | None = None
    """For `linked`: the guesses on single logs, and a slot for each, which no canary has twice."""


@dataclass(frozen=True)
class Scene:
    """One mechanism on one release, as a threat meets it."""

    scenario: Scenario
    release: Release
    channel: Channel
    records: Records
    public: Calibration
    classes: int
    seed: int
    leak: Budget
    """This threat's share for its tests of "above chance"."""
    bound: Budget
    """Its share for bounds on ε."""
    progress: Progress
    attempt: int = 0
    """Which of `repeats.attacker` this is. It changes the attackers' seeds and not the noise."""
    earlier: Mapping[str, ThreatResult] = field(default_factory=dict)
    """What the threats before this one found."""

    @property
    def delta(self) -> float:
        """The δ at which ε is bounded."""
        return self.channel.claim.delta if self.channel.claim else 0.0

    def split(self, capture: Capture, items: Sequence[Item]) -> Split:
        """This release's values for further records."""
        return Split(self.release, capture, items)

    def judged(self, name: str, guesses: Guesses, parts: int = 1, releases: int = 1) -> tuple[Leakage, Bound]:
        """The figures of guesses that at least one attacker finished, as one of `parts` equal tests."""
        leak, bound = self.leak.each(parts), self.bound.each(parts)
        return judge(
            guesses,
            self.delta,
            leak.alpha,
            bound.alpha,
            derive(self.seed, name),
            releases,
            f"the {name} attack",
        )

    def named(self, name: str, guesses: Guesses, slots: Array | None = None) -> ThreatResult:
        """The attack of a threat that picks each secret from a list."""
        if not guesses.scores:
            return ThreatResult(Evidence(failures=guesses.failures))
        leakage, bound = self.judged(name, guesses)
        evidence = Evidence((bound,), {name: leakage}, failures=guesses.failures)
        return ThreatResult(evidence, (guesses, turns(guesses.labels) if slots is None else slots))


class Threat(ABC):
    """One kind of attacker on one release. Made once a run."""

    def __init__(self, scenario: Scenario, plan: Plan, release: Release, *, remote: bool = False) -> None:
        """`remote`: the victim is an endpoint."""
        self.scenario, self.plan, self.release, self.remote = scenario, plan, release, remote

    def requests(self, capture: Capture | None) -> list[list[Request]]:
        """What `gather` will ask of `capture`, by kind, as far as is known. With None, for an export."""
        return []

    def prepare(self, capture: Capture, access: Access) -> None:  # noqa: B027
        """Fail, if it must, before the victim has been asked anything."""

    def gather(self, capture: Capture, access: Access) -> None:  # noqa: B027
        """Do all that needs the model and no mechanism, so that a sweep does it once."""

    @abstractmethod
    def attack(self, scene: Scene) -> ThreatResult:
        """Attack one row."""


THREATS: dict[tuple[str, str | None], type[Threat]] = {}
"""By name and family of release. The family None is for any that has none of its own."""


def threat[Kind: type[Threat]](name: str, family: str | None = None) -> Callable[[Kind], Kind]:
    """Register how a threat attacks one family of releases."""

    def register(kind: Kind) -> Kind:
        THREATS[name, family] = kind
        return kind

    return register

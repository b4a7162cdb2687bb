"""The contract that every attacker meets, built-in or not."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpaudit.core.registry import Registry
from dpaudit.core.seeds import library_seed
from dpaudit.core.types import Array


@dataclass(frozen=True)
class Examples:
    """Labelled releases."""

    features: Array
    """(n, F)."""
    labels: Array
    """(n,), each from 0 to classes − 1."""
    clean: Array | None = None
    """(n, F): the features that each row would have had with no noise, where they are known."""


@dataclass(frozen=True)
class Task:
    """Everything that an attacker may learn from. Both splits carry the mechanism's noise."""

    train: Examples
    validation: Examples
    classes: int
    public: Mapping[str, Any] = field(default_factory=dict)
    """The mechanism's fitted parameters."""
    device: str = "cpu"
    """Where a network should train: the scenario's `model.device`."""


class Attacker(ABC):
    """Learns to tell a secret from a release."""

    @abstractmethod
    def fit(self, task: Task, rng: np.random.Generator) -> None:
        """Train, taking all randomness from `rng`."""

    @abstractmethod
    def scores(self, features: Array) -> Array:
        """(n, classes): log-probabilities, or any scores on a like scale. Rate each row by itself."""


class Classifier(Attacker):
    """An attacker made of anything that has scikit-learn's `fit` and `predict_proba`."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        settings = self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}
        for key, value in settings.items():
            if key.endswith("random_state") and value is None:
                self.estimator.set_params(**{key: library_seed(rng)})
        self._classes = task.classes
        self._seen, labels = np.unique(task.train.labels, return_inverse=True)
        self.estimator.fit(task.train.features, labels)

    def scores(self, features: Array) -> Array:
        scores = np.full((len(features), self._classes), -np.inf)
        chances = np.asarray(self.estimator.predict_proba(features), dtype=float)
        scores[:, self._seen] = np.log(np.maximum(chances, 1e-300))
        return scores


def attacker[Factory: Callable[[], Any]](name: str) -> Callable[[Factory], Factory]:
    """Register a class or function that, called with no arguments, gives an `Attacker` or a classifier."""

    def register(factory: Factory) -> Factory:
        def build() -> Attacker:
            made = factory()
            return made if isinstance(made, Attacker) else Classifier(made)

        ATTACKERS.add(name, build, factory)
        return factory

    return register


ATTACKERS: Registry[Callable[[], Attacker]] = Registry("attacker", "dpaudit.attackers", attacker)

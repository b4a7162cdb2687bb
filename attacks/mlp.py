"""A multilayer perceptron."""

import numpy as np

from dpaudit.core.attacker import Attacker, Task, attacker
from dpaudit.core.types import Array


@attacker("mlp")
class MLP(Attacker):
    """A network of features → 128 → canaries, stopped early on the validation split."""

    def __init__(self, hidden: int = 128, learning_rate: float = 0.01) -> None:
        self.hidden, self.learning_rate = hidden, learning_rate

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        from dpaudit.attacks.network import Network

        train, validation = ((split.features, split.labels) for split in (task.train, task.validation))
        self._network = Network(train, validation, task.classes, self.hidden, self.learning_rate, rng).learn(
            task.device
        )

    def scores(self, features: Array) -> Array:
        return self._network.outputs(features)

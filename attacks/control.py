"""The attacker that shows what luck alone achieves."""

from dataclasses import replace

import numpy as np

from dpaudit.attacks.logistic import Logistic
from dpaudit.core.attacker import Task


class Control(Logistic):
    """`logistic` trained on shuffled labels, so that it has nothing to learn."""

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        super().fit(replace(task, train=replace(task.train, labels=rng.permutation(task.train.labels))), rng)

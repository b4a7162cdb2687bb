"""Denoise, then classify."""

from dataclasses import replace

import numpy as np

from dpaudit.attacks.mlp import MLP
from dpaudit.attacks.scaling import Scaler
from dpaudit.core.attacker import Attacker, Examples, Task, attacker
from dpaudit.core.types import Array


@attacker("denoise")
class Denoise(Attacker):
    """Learns the clean features from the noisy ones, then runs `mlp` on its estimate."""

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        from dpaudit.attacks.network import Network

        splits = (task.train, task.validation)
        targets = [split.features if split.clean is None else split.clean for split in splits]
        scaler = Scaler.fit(targets[0])
        train, validation = ((s.features, scaler(t)) for s, t in zip(splits, targets, strict=True))
        self._denoiser = Network(train, validation, targets[0].shape[1], 128, 0.01, rng).learn(task.device)
        denoised = [Examples(self._denoiser.outputs(split.features), split.labels) for split in splits]
        self._classifier = MLP()
        self._classifier.fit(replace(task, train=denoised[0], validation=denoised[1]), rng)

    def scores(self, features: Array) -> Array:
        return self._classifier.scores(self._denoiser.outputs(features))

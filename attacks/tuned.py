"""A search over the other attackers and their settings."""

from typing import TYPE_CHECKING

import numpy as np

from dpaudit.attacks.boosted import MAX_BOOSTED_CLASSES, boosted
from dpaudit.attacks.logistic import Logistic
from dpaudit.attacks.mlp import MLP
from dpaudit.attacks.nearest import Nearest
from dpaudit.attacks.ranks import ranks
from dpaudit.core.attacker import Attacker, Classifier, Task, attacker
from dpaudit.core.seeds import library_seed
from dpaudit.core.types import Array

if TYPE_CHECKING:
    from optuna import Trial

_TRIALS = 10


@attacker("tuned")
class Tuned(Attacker):
    """Lets Optuna choose the family and its settings, on the validation split."""

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        import optuna

        families = ["logistic", "mlp", "nearest"] + ["boosted"] * (task.classes <= MAX_BOOSTED_CLASSES)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=library_seed(rng), n_startup_trials=len(families))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for family in families:
            study.enqueue_trial({"family": family})
        best = -np.inf
        for _ in range(_TRIALS):
            trial = study.ask()
            candidate = _suggest(trial, families)
            candidate.fit(task, rng)
            # The mean reciprocal rank follows accuracy, but is far less noisy on a small split.
            rank = ranks(candidate.scores(task.validation.features), task.validation.labels, rng)
            merit = float(np.mean(1 / (1 + rank)))
            study.tell(trial, merit)
            if merit > best:
                best, self._winner = merit, candidate

    def scores(self, features: Array) -> Array:
        return self._winner.scores(features)


def _suggest(trial: "Trial", families: list[str]) -> Attacker:
    match trial.suggest_categorical("family", families):
        case "logistic":
            return Logistic(trial.suggest_float("inverse_penalty", 1e-3, 10, log=True))
        case "mlp":
            hidden = trial.suggest_int("hidden", 32, 256, log=True)
            return MLP(hidden, trial.suggest_float("learning_rate", 1e-3, 3e-2, log=True))
        case "nearest":
            return Nearest(trial.suggest_int("neighbours", 1, 16, log=True))
        case _:
            shrinkage = trial.suggest_float("shrinkage", 0.05, 0.3, log=True)
            return Classifier(boosted(shrinkage, trial.suggest_int("leaves", 4, 31, log=True)))

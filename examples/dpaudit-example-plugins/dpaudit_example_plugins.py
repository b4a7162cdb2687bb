"""The smallest attacker and the smallest mechanism."""

import math
from typing import Any

import numpy as np

import dpaudit


@dpaudit.attacker("forest")
def forest() -> Any:
    """A random forest."""
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(n_estimators=30, min_samples_leaf=3)


@dpaudit.mechanism("any-doubt", stage="score", claim=dpaudit.Claim(epsilon=2))
def any_doubt(score: np.ndarray, rng: np.random.Generator) -> float:
    """Whether the answers disagree at all, by randomized response."""
    disagree = score > math.log(0.001) + 1e-6
    return float(disagree == (rng.random() < 1 / (1 + math.exp(-2))))

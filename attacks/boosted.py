"""Gradient-boosted trees."""

from typing import Any

from dpaudit.core.attacker import attacker

MAX_BOOSTED_CLASSES = 20
"""Above this many secrets it is too slow to be chosen by default."""


@attacker("boosted")
def boosted(learning_rate: float = 0.15, leaves: int = 15) -> Any:
    """Gradient-boosted trees. It grows a tree for each canary, so it suits a few dozen of them."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        learning_rate=learning_rate,
        max_leaf_nodes=leaves,
        max_iter=50,
        min_samples_leaf=5,
        l2_regularization=1.0,
        early_stopping=False,
    )

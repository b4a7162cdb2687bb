"""Multinomial logistic regression."""

import numpy as np

from dpaudit.attacks.scaling import Scaler
from dpaudit.core.attacker import Attacker, Task, attacker
from dpaudit.core.types import Array

_MAX_STEPS = 300
# It stops once the gradient is this share of what sampling alone would make it, 1/√n.
_TOLERANCE = 0.02
# Finding the principal axes of more features costs more than the steps that it saves.
_MAX_ROTATED = 1024


@attacker("logistic")
class Logistic(Attacker):
    """Logistic regression on standardised features, trained by L-BFGS."""

    def __init__(self, inverse_penalty: float = 1.0) -> None:
        self.inverse_penalty = inverse_penalty

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        self._classes, self._scaler = task.classes, Scaler.fit(task.train.features)
        self._seen, labels = np.unique(task.train.labels, return_inverse=True)
        rows = np.ones((len(labels), task.train.features.shape[1] + 1), np.float32)
        rows[:, :-1] = self._scaler(task.train.features)
        self._weights = _fitted(rows, labels, 1 / (self.inverse_penalty * len(labels)))

    def scores(self, features: Array) -> Array:
        """Logits, since probabilities round to 0 and 1 in the far tails, which is where the game looks."""
        scores = np.full((len(features), self._classes), -np.inf)
        scores[:, self._seen] = self._scaler(features) @ self._weights[:-1] + self._weights[-1]
        return scores


def _fitted(rows: Array, labels: Array, penalty: float) -> Array:
    """(F + 1, classes): the least mean cross-entropy + penalty·‖weights‖²/2. The last row is the intercept.

    Features of one release are nearly collinear, on which L-BFGS crawls. So it steps in coordinates in which
    the loss starts out round. That changes the way to the optimum, and not the optimum.
    """
    from scipy.optimize import minimize

    (size, width), classes = rows.shape, labels.max() + 1
    penalties, own = np.r_[np.full(width - 1, penalty), 0], (labels, np.arange(size))
    axes = _round_axes(rows, classes, penalties)

    def weights_at(point: Array) -> Array:
        point = point.reshape(width, classes)
        return point if axes is None else axes @ point

    def loss(point: Array) -> tuple[float, Array]:
        weights = weights_at(point)
        logits = weights.T.astype(np.float32) @ rows.T
        logits -= logits.max(axis=0)
        value = -logits[own].mean(dtype=float)
        totals = np.exp(logits, out=logits).sum(axis=0)
        value += np.log(totals).mean(dtype=float) + penalties @ np.square(weights).sum(axis=1) / 2
        logits /= totals
        logits[own] -= 1
        slope = (logits @ rows).T / size + penalties[:, None] * weights
        return value, (slope if axes is None else axes.T @ slope).ravel()

    options = {"maxiter": _MAX_STEPS, "gtol": _TOLERANCE / np.sqrt(size), "ftol": 1e-8}
    return weights_at(
        minimize(loss, np.zeros(width * classes), jac=True, method="L-BFGS-B", options=options).x
    )


def _round_axes(rows: Array, classes: int, penalties: Array) -> Array | None:
    """Axes along which the loss has a curvature of about 1 where all classes are equally likely."""
    if rows.shape[1] > _MAX_ROTATED:
        return None
    curvatures, axes = np.linalg.eigh(rows.T @ rows / (len(rows) * classes) + np.diag(penalties))
    # In float32, a curvature below this is rounding.
    return axes / np.sqrt(np.maximum(curvatures, 1e-6 * curvatures[-1]))

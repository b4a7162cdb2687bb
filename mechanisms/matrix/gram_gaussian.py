"""Symmetric Gaussian noise on the Gram matrix."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from dpaudit.core.claim import Claim
from dpaudit.core.mechanism import Calibration, Mechanism, mechanism
from dpaudit.core.types import Array
from dpaudit.mechanisms.clipping import clip_norm
from dpaudit.mechanisms.scales import PositiveDelta, analytic_sigma


@mechanism("gram-gaussian")
@dataclass(frozen=True)
class GramGaussian(Mechanism):
    """Clips rows to B, adds symmetric Gaussian noise to Σ, and clamps negative eigenvalues."""

    stage = "gram"
    thread_safe = True
    known_flaw = 'with calibration = "published" the sensitivity is too small'

    claim: Claim
    row_radius: float
    calibration: str
    sensitivity: float
    sigma: float

    @classmethod
    def calibrate(
        cls,
        public: Calibration,
        /,
        epsilon: float = 5.0,
        delta: PositiveDelta = 1e-5,
        calibration: Literal["analytic", "published"] = "analytic",
    ) -> Self:
        """Σ is positive semidefinite with trace at most K·B²/s, so two differ by at most √2·K·B²/s.

        The Wishart study takes Δ = 2B²/d, as if another prompt changed one row. It changes all K.
        """
        claim, radius = Claim(epsilon, delta), public.row_radius
        if calibration == "published":
            sensitivity = 2 * radius**2 / public.width
            sigma = math.sqrt(2 * math.log(1.25 / delta)) * sensitivity / epsilon
        else:
            sensitivity = math.sqrt(2) * public.samples * radius**2 / public.gram_divisor
            sigma = analytic_sigma(claim, sensitivity)
        return cls(claim, radius, calibration, sensitivity, sigma)

    @property
    def audit_target(self) -> bool:
        return self.calibration == "published"

    def clip(self, z: Array) -> Array:
        return clip_norm(z, self.row_radius, rows=True)

    def draw(self, x: Array, n: int, rng: np.random.Generator) -> Array:
        values, vectors = np.linalg.eigh(self.unclamped(np.broadcast_to(x, (n, *x.shape)), rng))
        return (vectors * np.maximum(values, 0)[:, None]) @ vectors.mT

    def unclamped(self, grams: Array, rng: np.random.Generator) -> Array:
        """Each of (n, K, K) with its own symmetric noise."""
        lower = np.tri(grams.shape[1], dtype=bool)
        places = lower.cumsum().reshape(lower.shape) - 1
        noise = self.sigma * rng.standard_normal((len(grams), lower.sum()))
        return grams + noise[:, np.where(lower, places, places.T)]

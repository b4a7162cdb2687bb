"""Draws the Gram matrix of Z plus isotropic noise exactly, at a cost that does not depend on d.

Let k = K − 1, and write the centred Z in an orthonormal basis of centred vectors, as a k × d matrix.
Rotating its columns leaves a k × k factor R and zeros, and leaves isotropic noise as it was. So with
noise of scale t, d·Σ is distributed as (R + tG)(R + tG)ᵀ + t²W, where G is a k × k standard normal
matrix and W ~ Wishart_k(d − k, I).
"""

from functools import cache

import numpy as np

from dpaudit.core.types import Array, Sampler
from dpaudit.mechanisms.gaussian import Gaussian
from dpaudit.mechanisms.matrix.r1smg import R1SMG
from dpaudit.mechanisms.scales import wishart_factor


def gram_sampler(mechanism: Gaussian | R1SMG, clipped: Array) -> Sampler | None:
    """Draws n noisy Gram matrices, centred on the mean row, of each Z in (R, K, d). None if d < 2k."""
    k, width = clipped.shape[1] - 1, clipped.shape[2]
    if width < 2 * k:
        return None
    basis = _centred_basis(k + 1)
    # Any square root of Z·Zᵀ will do as the factor, since the noise does not change under rotation.
    centred = basis @ clipped
    squares, axes = np.linalg.eigh(centred @ centred.mT)
    factors = axes * np.sqrt(np.maximum(squares, 0))[:, None]

    def sample(n: int, rng: np.random.Generator) -> Array:
        size = n * len(factors)
        parts = rng.standard_normal((size, k, k)), wishart_factor(k, width - k, size, rng)
        noise = np.concatenate(parts, axis=2)
        if isinstance(mechanism, R1SMG):
            # The noise's whole length also counts its part along the mean row, which centring removes.
            squared_norms = np.einsum("nij,nij->n", noise, noise) + rng.chisquare(width, size)
            noise *= mechanism.scale(squared_norms, rng)[:, None, None]
        else:
            noise *= mechanism.sigma
        noise.reshape(len(factors), n, k, 2 * k)[..., :k] += factors[:, None]
        rows = basis.T @ noise
        return rows @ rows.mT / width

    return sample


@cache
def _centred_basis(samples: int) -> Array:
    """(K − 1, K): orthonormal rows that each sum to zero."""
    from scipy.linalg import helmert

    return helmert(samples)

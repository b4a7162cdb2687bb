"""Quicker, exact ways to draw a later stage of three built-in mechanisms.

Each belongs to an exact type: a subclass or a copy may draw other noise, and it is that code we must audit.
"""

import numpy as np

from dpaudit.core.chain import Chain
from dpaudit.core.mechanism import Mechanism
from dpaudit.core.types import Array, Sampler
from dpaudit.mechanisms.gaussian import Gaussian
from dpaudit.mechanisms.matrix import small_matrix
from dpaudit.mechanisms.matrix.gram_gaussian import GramGaussian
from dpaudit.mechanisms.matrix.r1smg import R1SMG


def sampler(mechanism: Mechanism, chain: Chain, signals: Array, stop: str) -> Sampler | None:
    """Draws n releases at `stop` of each of the R `signals`, (R·n, ...). None where no shortcut holds."""
    if type(mechanism) is GramGaussian and stop in ("spectrum", "score"):
        return _clamped_spectra(mechanism, chain, signals, stop)
    if type(mechanism) is not Gaussian and type(mechanism) is not R1SMG:
        return None
    if stop == "embeddings" or chain.settings().get("convention") != "mean-row":
        return None
    grams = small_matrix.gram_sampler(mechanism, signals)
    return grams and (lambda n, rng: chain.lower(grams(n, rng), "gram", stop))


def _clamped_spectra(mechanism: GramGaussian, chain: Chain, grams: Array, stop: str) -> Sampler:
    """Clamping a matrix's eigenvalues needs its eigenvectors only if the matrix itself is wanted."""
    least = chain.lower_one(np.zeros_like(grams[0]), "gram", "spectrum")

    def sample(n: int, rng: np.random.Generator) -> Array:
        spectra = chain.lower(mechanism.unclamped(grams.repeat(n, axis=0), rng), "gram", "spectrum")
        return chain.lower(np.maximum(spectra, least), "spectrum", stop)

    return sample

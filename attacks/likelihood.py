"""Names the secret whose predicted log best explains a real one. It needs no training.

A log is rows of numbers: one for each token, or a single one. The attacker has, for each story of how the
model answered, a prediction under each secret. It does not know how far its build of the model is from
the victim's, nor whether the victim's answer left the story part-way, so it averages over both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from dpaudit.core.types import Array

_BUILD_ERRORS = (0, 0.01, 0.05, 0.15, 0.35, 0.7, 1.5, 3)
"""How far two builds may differ on a number, as a multiple of how far two secrets do."""
_PRECISION = 2e-6
"""Two float32 runs of one build differ by about this, in each unit of a number's size."""
_FREEDOM = 4
"""Of Student's t, whose heavy tails keep one odd token from outvoting the rest."""
_STRAYS = 0.1
"""The chance that an answer leaves its story."""


@dataclass(frozen=True)
class Story:
    """One way that the model may have answered, and the log that it gives under each of h secrets."""

    labels: Array
    """(h,)."""
    priors: Array
    """(h,): the log of the story's probability under each."""
    means: Array
    """(h, R, W): the mean log after the mechanism."""
    variances: Array
    """(R, W): of the mechanism's noise."""
    clean: Array | None = None
    """(h, R, W): the log before the mechanism, where it has the same shape."""


def scores(stories: Sequence[Story], logs: Sequence[Array], classes: int) -> Array:
    """(n, classes): the log-likelihood, up to a constant, of each log, (R, W), under each secret."""
    found = np.full((len(logs), classes), np.log(_STRAYS))
    for width in {story.means.shape[2] for story in stories if story.means.size}:
        alike = [story for story in stories if story.means.size and story.means.shape[2] == width]
        if not (chosen := [i for i, log in enumerate(logs) if log.size and log.shape[1] == width]):
            continue
        lengths = np.array([len(logs[i]) for i in chosen])
        max_length = int(lengths.max())
        padded = np.stack([np.pad(logs[i], [(0, max_length - len(logs[i])), (0, 0)]) for i in chosen])
        baseline = _any_row(alike, padded)
        for story in alike:
            cells = np.ix_(np.array(chosen), story.labels)
            found[cells] = np.logaddexp(found[cells], story.priors + _fit(story, padded, lengths, baseline))
    return found


def _any_row(stories: Sequence[Story], logs: Array) -> Array:
    """(n, R): the log-density of each row if no story explains it."""
    rows = np.concatenate([story.means.reshape(-1, logs.shape[2]) for story in stories])
    noise = max(story.variances.max() for story in stories)
    variances = np.square(rows).mean(axis=0) + noise + _PRECISION**2
    return _student((np.square(logs - rows.mean(axis=0)) / variances).sum(axis=-1), variances)


def _fit(story: Story, logs: Array, lengths: Array, baseline: Array) -> Array:
    """(n, h): the log of how much better than `baseline` the story explains each log."""
    steps = min(logs.shape[1], story.means.shape[1])
    # The chance that exactly the first k rows follow the story, for k from 1.
    within = np.arange(1, steps + 1) <= lengths[:, None]
    chances = np.where(within, np.log(_STRAYS / steps), -np.inf)
    chances[lengths == story.means.shape[1], -1] = np.log1p(-_STRAYS)
    fits = []
    for centres, basis, variances in _error_models(story, steps):
        residuals = np.einsum("nhrw,rwv->rnhv", logs[:, None, :steps] - centres, basis, optimize=True)
        distances = np.einsum("rnhv,srv->snhr", np.square(residuals), 1 / variances, optimize=True)
        gains = _student(distances, variances[:, None, None]) - baseline[:, None, :steps]
        fits.append(gains.cumsum(axis=-1) + chances[:, None])
    every = np.concatenate(fits)
    return special.logsumexp(every, axis=(0, 3)) - np.log(len(every))


def _error_models(story: Story, steps: int) -> Iterator[tuple[Array, Array, Array]]:
    """What a log is expected near, (h, R, W), axes for each row, and (builds, R, W) variances along them.

    Where the builds are alike, a rounded log equals the rounded prediction. Where they differ by more than
    the rounding, it lies around the unrounded one, and the rounding is just more noise.
    """
    means, noise = story.means[:, :steps], story.variances[:steps]
    options = [(means, noise)]
    if story.clean is not None and not np.array_equal(clean := story.clean[:, :steps], means):
        options.append((clean, noise + np.square(means - clean).mean(axis=0)))
    basis, errors = _build_errors(options[-1][0])
    for centres, variances in options:
        least = np.square(_PRECISION * (1 + np.abs(centres).mean(axis=0)))
        along = np.einsum("rw,rwv->rv", variances + least, np.square(basis))
        yield centres, basis, along + errors


def _build_errors(predictions: Array) -> tuple[Array, Array]:
    """Axes for each row, (R, W, W), and the variances that another build may add along them, (builds, R, W).

    Another secret and another build both nudge the hidden states, so they move a log in like ways. A
    build also rounds each logit alone, which moves every number of a row about equally.
    """
    offsets = predictions - predictions.mean(axis=0)
    sway, axes = np.linalg.eigh(np.einsum("hrw,hrv->rwv", offsets, offsets) / len(offsets))
    sway = np.maximum(sway, 0)
    even = np.minimum(np.median(offsets.var(axis=0)), sway.mean(axis=1, keepdims=True))
    return axes, np.square(_BUILD_ERRORS)[:, None, None] * (sway + even)


def _student(distances: Array, variances: Array) -> Array:
    """The log-density of a multivariate t, less the constant that all of one width share."""
    power = (_FREEDOM + variances.shape[-1]) / 2
    return -power * np.log1p(distances / _FREEDOM) - np.log(variances).sum(axis=-1) / 2

"""Our own logistic regression, nearest neighbours and scaling, against scikit-learn's."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from dpaudit.attacks import logistic
from dpaudit.attacks.nearest import Nearest
from dpaudit.attacks.scaling import Scaler
from dpaudit.core.attacker import Examples, Task


def trained(attacker, rows, labels, classes):
    split = Examples(rows, labels)
    attacker.fit(Task(split, split, classes), np.random.default_rng(0))
    return attacker


@pytest.mark.parametrize("rotated", [1024, 0])
@pytest.mark.parametrize("inverse_penalty", [0.01, 1.0])
def test_logistic_regression_finds_the_optimum_on_collinear_features(inverse_penalty, rotated, monkeypatch):
    monkeypatch.setattr(logistic, "_MAX_ROTATED", rotated)
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3, 4], 2_000, p=[0.4, 0.3, 0.2, 0.1])
    plain = rng.normal(size=(2_000, 4)) + 0.3 * labels[:, None] * [1, -1, 0, 0]
    rows = np.c_[plain, 1e6 * plain[:, 0], plain[:, 1] + 0.05 * plain[:, 2], np.full(2_000, 0.1)]
    scores = trained(logistic.Logistic(inverse_penalty), rows, labels, 5).scores(rows)
    scaled = StandardScaler().fit_transform(rows)
    exact = LogisticRegression(alpha=1 / inverse_penalty, tol=1e-10, max_iter=5_000).fit(scaled, labels)
    assert np.isneginf(scores[:, 2]).all()
    np.testing.assert_allclose(
        special.softmax(scores[:, exact.classes_], axis=1), exact.predict_proba(scaled), atol=0.01
    )


@pytest.mark.parametrize("width", [1, 2, 12, 80])
@pytest.mark.parametrize("neighbours", [1, 3])
def test_nearest_neighbours_are_those_of_an_exact_search(width, neighbours):
    rng = np.random.default_rng(width)
    rows, labels = rng.normal(size=(900, width)).round(1), rng.integers(3, size=900)
    queries, scaler = rng.normal(size=(400, width)), StandardScaler().fit(rows)
    scores = trained(Nearest(neighbours), rows, labels, 3).scores(queries)
    for label in range(3):
        index = NearestNeighbors(n_neighbors=neighbours, algorithm="ball_tree")
        distances = index.fit(scaler.transform(rows[labels == label])).kneighbors(scaler.transform(queries))[
            0
        ]
        np.testing.assert_allclose(scores[:, label], -np.log(distances + 1e-6).mean(axis=1), atol=1e-6)


def test_a_release_that_recurs_is_told_from_one_that_differs_in_the_fifth_digit():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 30))
    both, labels = np.r_[rows, rows + 1e-5 * rng.normal(size=rows.shape)], np.repeat([0, 1], 200)
    assert (trained(Nearest(), both, labels, 2).scores(both).argmax(axis=1) == labels).all()


def test_a_constant_is_not_blown_up_and_a_slight_spread_on_a_large_mean_is_kept():
    noise = np.random.default_rng(0).normal(size=100_000)
    rows = np.c_[np.full(100_000, 0.1), np.zeros(100_000), 1.7e9 + 0.01 * noise, 1e-20 * noise]
    np.testing.assert_allclose(Scaler.fit(rows)(rows).std(axis=0), [0, 0, 1, 1], atol=1e-6)

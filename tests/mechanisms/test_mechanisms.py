"""The monitor and the mechanisms against closed forms and the studies' figures."""

import math

import numpy as np
import pytest
from scipy import special, stats

from dpaudit import Calibration, InputError
from dpaudit.core.claim import gaussian_delta
from dpaudit.core.mechanism import MECHANISMS
from dpaudit.mechanisms import bulk
from dpaudit.mechanisms.channel import Channel
from dpaudit.mechanisms.gaussian import Gaussian
from dpaudit.mechanisms.matrix import shortcuts
from dpaudit.mechanisms.matrix.gram_gaussian import GramGaussian
from dpaudit.scenarios.releases.monitor import STAGES, Monitor
from dpaudit.targets.scenario import noise


def public(row_norm=1.0, samples=10, width=4096, scores=None):
    scores = np.linspace(-7, -1, 200) if scores is None else scores
    return Calibration(np.full((200, samples), row_norm), scores, width, width)


def fitted(name, calibration, /, **options):
    return MECHANISMS[name].cls.calibrate(calibration, **options)


def of_norm(norm, shape=(10, 4096)):
    z = np.random.default_rng(0).standard_normal(shape)
    return z * norm / np.linalg.norm(z)


LLAMA = public(34.05 / math.sqrt(10))


@pytest.mark.parametrize("convention", ["mean-row", "inside", "lm-polygraph"])
def test_eigenscore_conventions(convention):
    z = of_norm(30, (5, 40))
    gram = {
        "mean-row": (z - z.mean(0)) @ (z - z.mean(0)).T / 40,
        "inside": np.cov(z),
        "lm-polygraph": z @ (np.eye(40) - 1 / 40) @ z.T,
    }[convention]
    monitor = Monitor(convention=convention)
    spectrum = monitor.lower(z, "embeddings", "spectrum")
    assert (np.diff(spectrum) <= 0).all()
    expected = (
        np.linalg.slogdet(gram + 0.001 * np.eye(5))[1] / 5 / (math.log(10) if convention == "inside" else 1)
    )
    assert monitor.lower(z, "embeddings", "score") == pytest.approx(expected)


def test_equal_answers_tie_at_the_lowest_score():
    for norm in (1, 1e4):
        z = np.tile(of_norm(norm, (1, 64)), (10, 1))
        assert Monitor().lower(z, "embeddings", "score") == pytest.approx(math.log(0.001), abs=1e-12)


def test_the_r1smg_studys_noise():
    gaussian, r1smg = (fitted(name, LLAMA, epsilon=5, delta=1e-5) for name in ("gaussian", "r1smg"))
    assert gaussian.sigma == pytest.approx(60.74, abs=0.005)
    assert r1smg.sigma_star == pytest.approx(1857, abs=1)
    rng, zero = np.random.default_rng(0), np.zeros((10, 4096))
    assert np.linalg.norm(gaussian.draw(zero, 50, rng), axis=(1, 2)).mean() == pytest.approx(
        12_293, rel=0.003
    )
    lengths = np.linalg.norm(r1smg.draw(zero[:1, :8], 200_000, rng), axis=(1, 2))
    assert lengths.mean() == pytest.approx(34.4, rel=0.01)
    assert 12_293 / lengths.mean() == pytest.approx(358, rel=0.01)


@pytest.mark.parametrize(("epsilon", "ratio"), [(5, 1.1), (10, 0.78), (20, 0.55)])
def test_the_r1smg_studys_noise_to_signal(epsilon, ratio):
    sigma_star = fitted("r1smg", LLAMA, epsilon=epsilon).sigma_star
    assert math.sqrt(2 * sigma_star / math.pi) / 30.9 == pytest.approx(ratio, abs=0.02)


def test_measured_noise_to_signal_matches_its_closed_form():
    channel = Channel("r1smg", fitted("r1smg", LLAMA), Monitor(), "spectrum")
    found = noise.measure(channel, [of_norm(30.9, (10, 32))], np.random.default_rng(0))
    assert found.noise_to_signal == pytest.approx(1.113, rel=0.06)
    assert found.clip_rate == 0


def test_the_wishart_studys_figures():
    published = fitted("gram-gaussian", public(82), epsilon=1, delta=1e-5, calibration="published")
    assert published.sensitivity == pytest.approx(3.28, abs=0.005)
    assert published.sigma**2 == pytest.approx(253, abs=0.5)
    rng, records = np.random.default_rng(0), [of_norm(100)]
    found = noise.measure(Channel("g", published, Monitor(), "spectrum"), records, rng)
    assert found.clamped_eigenvalues == pytest.approx(5, abs=0.2)
    wishart = fitted("wishart", public(82), epsilon=1, n_factor=4.3)
    found = noise.measure(Channel("w", wishart, Monitor(), "spectrum"), records, rng)
    assert found.noise_eigenvalue == pytest.approx(6.3, abs=0.1)


@pytest.mark.parametrize("epsilon", [0.01, 1, 5, 50])
def test_analytic_noise_is_the_least_that_meets_the_claim(epsilon):
    mechanism = fitted("gaussian", public(), epsilon=epsilon, delta=1e-6)
    mu = 2 * mechanism.radius / mechanism.sigma
    delta = special.ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon) * special.ndtr(-mu / 2 - epsilon / mu)
    assert delta == pytest.approx(1e-6, rel=1e-6)
    assert gaussian_delta(1.01 * mu, epsilon) > 1e-6


@pytest.mark.parametrize("convention", ["mean-row", "inside", "lm-polygraph"])
def test_the_gram_sensitivity_covers_every_pair(convention):
    rng, monitor = np.random.default_rng(0), Monitor(convention=convention)
    mechanism = fitted("gram-gaussian", monitor.calibration(rng.standard_normal((50, 4, 16))))
    direction = np.resize([1.0, -1.0], 16)
    signs = [np.outer(s, direction) for s in ([1, -1, 1, -1], [1, 1, -1, -1])]
    grams = np.array([
        monitor.lower(mechanism.clip(100 * z), "embeddings", "gram")
        for z in [*signs, *rng.standard_normal((100, 4, 16))]
    ])  # fmt: skip
    assert np.linalg.norm(grams[:, None] - grams, axis=(2, 3)).max() == pytest.approx(mechanism.sensitivity)


@pytest.mark.parametrize("name", ["gaussian", "r1smg"])
def test_the_small_matrix_draw_matches_the_plain_draw(name):
    rng, monitor, z = np.random.default_rng(0), Monitor(), of_norm(2, (4, 8))
    mechanism = fitted(name, public(1, 4, 8), epsilon=200)
    quick = shortcuts.sampler(mechanism, monitor, z[None], "gram")(20_000, rng)
    plain = monitor.lower(mechanism.draw(z, 20_000, rng), "embeddings", "gram")
    both = [np.hstack([g.reshape(-1, 16), monitor.lower(g, "gram", "spectrum")]) for g in (quick, plain)]
    assert stats.ks_2samp(*both).pvalue.min() > 1e-6


def test_no_shortcut_is_inherited():
    z, calibration = of_norm(2, (4, 8))[None], public(1, 4, 8)
    for kind, signals in ((Gaussian, z), (GramGaussian, Monitor().lower(z, "embeddings", "gram"))):
        assert shortcuts.sampler(kind.calibrate(calibration), Monitor(), signals, "score")
        assert not shortcuts.sampler(
            type("Copy", (kind,), {}).calibrate(calibration), Monitor(), signals, "score"
        )
    assert not shortcuts.sampler(Gaussian.calibrate(calibration), Monitor(convention="inside"), z, "score")
    assert not shortcuts.sampler(Gaussian.calibrate(calibration), Monitor(), z[..., :5], "score")


@pytest.mark.parametrize("stop", ["spectrum", "score"])
def test_clamping_the_spectrum_gives_what_clamping_the_matrix_gives(stop):
    monitor, mechanism = Monitor(), fitted("gram-gaussian", public(1, 4, 8), epsilon=20)
    gram = monitor.lower_one(of_norm(2, (4, 8)), "embeddings", "gram")
    quick = shortcuts.sampler(mechanism, monitor, gram[None], stop)(500, np.random.default_rng(0))
    plain = monitor.lower(mechanism.draw(gram, 500, np.random.default_rng(0)), "gram", stop)
    np.testing.assert_allclose(quick, plain, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "options", "average"),
    [
        ("clip", {}, 1),
        ("gaussian", {"epsilon": 500}, 1),
        ("r1smg", {"epsilon": 50}, 2),
        ("gram-gaussian", {"epsilon": 500}, 1),
        ("wishart", {"epsilon": 50}, 1),
    ],
)
def test_records_drawn_in_bulk_each_get_their_own_logs(name, options, average, monkeypatch):
    monkeypatch.setattr(bulk, "_STACK_RECORDS", 2)
    rng, values = np.random.default_rng(0), [of_norm(norm, (4, 8)) for norm in (0.1, 5, 0.5)]
    channel = Channel(name, fitted(name, public(1, 4, 8), **options), Monitor(), "score", average)
    together = bulk.scores(channel, values, 3_000, rng)
    alone = np.array([channel.logs(value, 3_000, rng) for value in values])
    assert stats.ks_2samp(together.round(9), alone.round(9), axis=1).pvalue.min() > 1e-6
    assert stats.ks_2samp(together[0], alone[1]).pvalue < 1e-6
    clean = bulk.Logs.joined(list(bulk.logs(channel, values, 2, rng))).clean
    np.testing.assert_allclose(clean, [channel.clean(value) for value in values])


@pytest.mark.parametrize("name", ["none", "clip", "gaussian", "r1smg", "gram-gaussian", "wishart"])
def test_every_release_has_its_shape(name):
    mechanism, shapes = (
        fitted(name, public(1, 4, 8)),
        dict(zip(STAGES, [(4, 8), (4, 4), (4,), ()], strict=True)),
    )
    for release in STAGES[mechanism.stage == "gram" :]:
        source = Channel(name, mechanism, Monitor(), release).source(of_norm(5, (4, 8)))
        assert source.sampler()(7, np.random.default_rng(0)).shape == (7, *shapes[release])


def test_averaging_composes_the_claim_and_shrinks_the_noise():
    mechanism = fitted("score-laplace", public(), epsilon=2)
    channel = Channel("s", mechanism, Monitor(), "score", average=4)
    drawn = channel.source(of_norm(5, (4, 8))).sampler()(50_000, np.random.default_rng(0))
    assert channel.claim.epsilon == 8
    assert drawn.std() == pytest.approx(math.sqrt(2) * mechanism.scale / 2, rel=0.03)


def test_score_rr_keeps_its_odds_and_gives_the_lowest_score_a_bin():
    scores = np.r_[np.full(100, -6.9), np.linspace(-6, -1, 100)]
    mechanism = fitted("score-rr", public(scores=scores), epsilon=5)
    assert len(mechanism.values) == 7 and -6.9 < mechanism.edges[0] < -6
    assert mechanism.keep / ((1 - mechanism.keep) / 6) == pytest.approx(math.exp(5))
    _, counts = np.unique(
        mechanism.draw(np.array(-6.9), 200_000, np.random.default_rng(0)), return_counts=True
    )
    assert (
        stats.chisquare(counts, 200_000 * np.r_[mechanism.keep, [(1 - mechanism.keep) / 6] * 6]).pvalue > 1e-6
    )


@pytest.mark.parametrize("name", ["score-rr", "score-laplace"])
def test_constant_scores_can_not_be_calibrated_on(name):
    with pytest.raises(InputError, match="same score"):
        fitted(name, public(scores=np.zeros(200)))

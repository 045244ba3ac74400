"""The paper's bounds against dense linear algebra and plain arithmetic."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq

from kernpress import theory
from kernpress.theory import ExponentialDecay, PolynomialDecay
from reference import kernel_matrix, rmse


def ridge_fit(K, y, lam):
    return K @ np.linalg.solve(K + lam * len(y) * np.eye(len(y)), y)


def constrained_fit(K, y, B):
    values, vectors = np.linalg.eigh(K)
    c = vectors.T @ y
    log_ridge = brentq(lambda t: np.sum(values * (c / (values + np.exp(t))) ** 2) - B, -40, 40)
    return vectors @ (values * c / (values + np.exp(log_ridge)))


def test_lemma_11_holds_and_each_term_is_approached():
    rng = np.random.default_rng(0)
    ratios = []
    for _ in range(200):
        n = 30
        K, y = kernel_matrix(rng.normal(size=(n, 3)), gamma=rng.uniform(0.5, 5)), rng.random(n)
        lam, gamma, B = 10 ** rng.uniform([-3, -4, -2], [0, 0, 0.3])
        jittered = K + gamma * n * np.eye(n)
        kept = rng.permutation(n)[: rng.integers(1, n)]
        low_rank = jittered[:, kept] @ np.linalg.solve(jittered[np.ix_(kept, kept)], jittered[kept])
        eta = np.linalg.norm(jittered - low_rank, 2) / n
        fits = [ridge_fit(each, y, lam) for each in (low_rank, jittered, K)]
        terms = theory.error_terms(
            log_lambda=np.log(lam),
            log_eta=np.log(eta),
            log_gamma=np.log(gamma),
            log_norm_bound=np.log(B),
        )
        assert terms == pytest.approx(
            (eta / (lam + gamma), gamma / (lam + gamma), (lam * B) ** 0.5)
        )
        relaxation = rmse(fits[2], y) - rmse(constrained_fit(K, y, B), y)
        ratios.append(
            np.divide([rmse(fits[0], fits[1]), rmse(fits[1], fits[2]), relaxation], terms)
        )
    worst = np.max(ratios, axis=0)
    assert (worst <= 1).all() and (worst > 0.1).all()


@pytest.mark.parametrize("log_B", [0, 5000])
def test_the_papers_schedule_spends_half_of_epsilon(log_B):
    plan = theory.schedule(0.18, log_norm_bound=log_B, n=100, kind="paper")
    terms = theory.error_terms(**vars(plan), log_norm_bound=log_B)
    assert terms == pytest.approx((1e-2, 1e-4, 1e-2), rel=1e-3)
    assert 3 * sum(terms) <= 0.18 / 2


@pytest.mark.parametrize("seed", range(20))
def test_corrected_theorem_14(seed):
    rng = np.random.default_rng(seed)
    n, i = 60, np.arange(1, 61)
    p, rate, log_c, log_eta = rng.uniform([1.1, 0.2, -6, -9], [5, 2, 2, 0])
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    for decay, shape in [
        (PolynomialDecay(p, log_c), i**-p),
        (ExponentialDecay(rate, log_c), np.exp(-rate * i)),
    ]:
        jittered = n * (basis * np.exp(log_c) * shape) @ basis.T + np.exp(log_eta) * np.eye(n)
        actual = np.trace(np.linalg.solve(jittered + np.exp(log_eta) * n * np.eye(n), jittered))
        assert actual <= np.exp(theory.log_effective_dimension(decay, log_eta=log_eta))


@pytest.mark.parametrize(
    ("decay", "eigenvalues", "eta", "printed"),
    [
        (PolynomialDecay(2), np.arange(1, 2001) ** -2.0, 1e-4, 1e-4**-0.5 + 2),
        (ExponentialDecay(), np.exp(-np.arange(1, 200)), 10, math.log(0.1 / (math.e - 1)) + 2),
    ],
)
def test_printed_theorem_14_is_false_and_the_corrected_one_is_close(
    decay, eigenvalues, eta, printed
):
    jittered = eigenvalues + eta / len(eigenvalues)
    actual = np.sum(jittered / (jittered + eta))
    corrected = np.exp(theory.log_effective_dimension(decay, log_eta=np.log(eta)))
    assert printed < actual <= corrected < 1.1 * actual


def test_theorem_5_bounds_a_simulated_complexity():
    rng = np.random.default_rng(0)
    K, signs = 3 * kernel_matrix(rng.normal(size=(200, 4))), rng.choice([-1, 1], (2000, 200))
    simulated = np.sqrt(7 * np.sum(signs @ K * signs, axis=1)).mean() / 200
    bound = theory.rademacher_complexity(200, log_norm_bound=np.log(7), kernel_bound=3)
    assert 0.95 * bound < simulated < 1.005 * bound


def test_rademacher_sample_size_spends_epsilon():
    ball = {"log_norm_bound": np.log(50), "kernel_bound": 2}
    n = round(math.exp(theory.log_rademacher_sample_size(0.1, delta=0.05, **ball)))
    deviation = math.sqrt(math.log(40) / (2 * n))
    gap = theory.rademacher_gap(n, delta=0.025, **ball)
    assert gap == pytest.approx(8 * math.sqrt(100 / n) + 2 * deviation)
    assert gap + deviation == pytest.approx(0.1, rel=1e-5)


def test_theorem_7():
    rate = 50 * (1800 * math.log(40_000 / 1800) + math.log(20)) / 40_000
    gap = theory.compression_gap(40_000, size=1800, delta=0.05, loss=0.01)
    assert gap == pytest.approx(rate + math.sqrt(0.01 * rate))
    assert theory.compression_gap(100, size=51, delta=0.05) == math.inf


@pytest.mark.parametrize("decay", [PolynomialDecay(1.5), PolynomialDecay(8, 3), ExponentialDecay()])
def test_sample_size_is_the_least_that_satisfies_the_inequalities(decay):
    needed = theory.sample_size(0.3, delta=0.05, log_norm_bound=5, decay=decay)
    size = needed.compression.landmarks + needed.compression.bits
    more, fewer = (
        theory.compression_gap(int(needed.n * factor), size=size, delta=0.01)
        for factor in (1 + 1e-6, 1 - 1e-6)
    )
    assert more < 0.1 < fewer
    assert math.sqrt(math.log(100) / (2 * needed.n)) < 0.1
    assert (needed.epsilon, needed.delta) == pytest.approx((0.1, 0.01))


def test_sample_size_grows_as_theorem_18_says_beyond_float64():
    def log_n(log_B, decay):
        return theory.sample_size(0.1, delta=0.05, log_norm_bound=log_B, decay=decay).log_n

    assert log_n(1e6, PolynomialDecay(4)) == pytest.approx(1e6 / 4, rel=1e-3)
    doubling = log_n(2e9, ExponentialDecay()) - log_n(1e9, ExponentialDecay())
    assert 4 < math.exp(doubling) < 4.2


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("p", lambda: PolynomialDecay(1)),
        ("rate", lambda: ExponentialDecay(0)),
        ("decay", lambda: theory.log_effective_dimension(2, log_eta=0)),
        ("delta", lambda: theory.rademacher_gap(10, delta=1, log_norm_bound=0)),
        ("log_norm_bound", lambda: theory.rademacher_complexity(10, log_norm_bound=np.nan)),
        ("loss", lambda: theory.compression_gap(10, size=1, delta=0.1, loss=2)),
        ("epsilon", lambda: theory.log_rademacher_sample_size(0, delta=0.1, log_norm_bound=0)),
    ],
)
def test_bad_arguments_are_named(name, call):
    with pytest.raises(ValueError, match=f"^{name} must"):
        call()

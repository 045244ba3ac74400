import re

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.model_selection import cross_val_predict

from kernpress import CompressedKernelRegressor
from kernpress.model.kernel import Formula
from kernpress.paper import scheme, selection
from kernpress.paper.bounds import as_kernel_bound
from reference import DISTANCE_KERNELS, kernel_matrix

SCHEDULES = ["tight", "paper"]


def sample(n, d=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, d)) / np.sqrt(d)
    return X, np.clip(0.2 + np.maximum(X[:, 0], 0) + noise * rng.normal(size=n), 0, 1)


def regressor(kernel="rbf", **params):
    defaults = {"epsilon": 0.2, "norm_bound": 2.0, "random_state": 0}
    return CompressedKernelRegressor(kernel, **defaults | params)


def constants(kind, epsilon, B, n):
    """Lambda, eta and gamma."""
    if kind == "tight":
        return epsilon / (6 * B), epsilon**2 / (36 * B), 0
    return epsilon**2 / (324 * B), epsilon**3 / (5832 * B), epsilon**3 / (5832 * B * n)


def nystrom(K, support):
    F = np.linalg.solve(np.linalg.cholesky(K[np.ix_(support, support)]), K[support])
    return F.T @ F


def ridge_residual(K, y, ridge):
    return ridge * np.linalg.norm(np.linalg.solve(K + ridge * np.eye(len(y)), y))


def constrained_residual(K, y, B):
    values, vectors = np.linalg.eigh(K)
    values, c = np.maximum(values, 0), vectors.T @ y

    def excess(log_ridge):
        return np.sum(values * (c / (values + np.exp(log_ridge))) ** 2) - B

    ridge = np.exp(-20 if excess(-20) < 0 else brentq(excess, -20, 20))
    return np.linalg.norm(ridge * c / (values + ridge))


def suggested_epsilon(error):
    return float(re.search(r"nearest feasible epsilon is ([\d.e-]+);", str(error.value))[1])


@pytest.mark.parametrize("kind", SCHEDULES)
@pytest.mark.parametrize("duplicate_count", [0, 100])
@pytest.mark.parametrize(("kernel", "M"), [("rbf", 1), ("composed", 1), ("multinomial", 4)])
def test_equals_a_dense_transcription(kind, duplicate_count, kernel, M):
    n, epsilon, B = 700, 0.5, 0.05
    X, y = sample(n)
    X[n - duplicate_count :] = X[:duplicate_count]
    model = regressor(kernel, schedule=kind, epsilon=epsilon, norm_bound=B).fit(X, y)
    S = model.support_
    assert (np.diff(S) > 0).all() and S[-1] < n - duplicate_count
    lam, _, gamma = constants(kind, epsilon, B, n)

    def jittered(A, Z):
        return kernel_matrix(A, Z, kernel=kernel) + gamma * n * (A[:, None] == Z).all(axis=2)

    K = jittered(X, X)
    alpha_bar = np.linalg.solve(nystrom(K, S) + lam * n * np.eye(n), y)
    alpha = np.linalg.solve(K[np.ix_(S, S)], K[S] @ alpha_bar)
    step = epsilon / (4 * M * len(S))
    truncated = np.trunc(alpha / step) * step
    np.testing.assert_allclose(model.dual_coef_, truncated, rtol=1e-12)
    queries = np.vstack([X, sample(50, seed=1)[0]])
    expected = np.clip(jittered(queries, X[S]) @ truncated, 0, 1)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-11)


def check_guarantees(model, X, y):
    n, B = len(y), model.norm_bound
    lam, eta, gamma = constants(model.schedule, model.epsilon, B, n)
    K = kernel_matrix(X, kernel=model.kernel, gamma=model.gamma)
    K_gamma = K + gamma * n * np.eye(n)
    K_bar = nystrom(K_gamma, model.support_)
    residual_spectrum = np.linalg.eigvalsh(K_gamma - K_bar)
    assert residual_spectrum[0] > -1e-9 and residual_spectrum[-1] <= eta * n  # Theorem 10

    sparse, jittered, relaxed = (ridge_residual(A, y, lam * n) for A in (K_bar, K_gamma, K))
    best = constrained_residual(K, y, B)
    assert sparse <= jittered + eta * np.sqrt(n) / (lam + gamma)  # Lemma 11
    assert jittered <= relaxed + gamma * np.sqrt(n) / (lam + gamma)
    assert relaxed <= best + np.sqrt(lam * n * B)
    assert np.mean((model.predict(X) - y) ** 2) <= best**2 / n + model.epsilon  # Theorem 16
    return residual_spectrum.sum() / (eta * n)


@pytest.mark.parametrize("kind", SCHEDULES)
@pytest.mark.parametrize(("seed", "noise"), [(0, 0), (1, 0.1), (2, 1.0)])
@pytest.mark.parametrize("kernel", ["rbf", "composed", "matern52"])
def test_guarantees(kind, seed, noise, kernel):
    X, y = sample(500, noise=noise, seed=seed)
    model = regressor(kernel, schedule=kind, epsilon=0.05, norm_bound=1.0, random_state=seed)
    check_guarantees(model.fit(X, y), X, y)
    if kind == "tight":
        assert len(model.support_) < (100 if kernel == "matern52" else 50)


def test_the_papers_schedule_compresses_a_large_sample():
    X, y = sample(8000, d=1)
    model = regressor(gamma=1e-3, schedule="paper", epsilon=1, norm_bound=0.05).fit(X, y)
    assert len(model.support_) < 800
    _, eta, gamma = constants("paper", 1, 0.05, 8000)
    # The residual is the jitter plus a semidefinite matrix, whose trace bounds its norm.
    W = kernel_matrix(model.landmarks_, gamma=1e-3) + gamma * 8000 * np.eye(len(model.support_))
    C = kernel_matrix(model.landmarks_, np.delete(X, model.support_, axis=0), gamma=1e-3)
    F = np.linalg.solve(np.linalg.cholesky(W), C)
    assert gamma * 8000 + np.sum(1 - np.sum(F**2, axis=0)) <= eta * 8000


def test_jittered_scores_are_bounded_beside_a_repeated_row():
    counts = np.array([999.0, 1.0])
    features = np.sqrt(counts / 1000) * [1, 10]
    K, shares = np.outer(features, features), counts / 1000

    def scores(A):
        return np.diag(np.linalg.solve(A + np.eye(2), A))

    truth = scores(K + np.diag(shares))
    assert truth[1] > scores(K)[1] + shares[1]  # so a row's own share is not enough
    assert (truth <= selection.jittered_bounds(scores(K), shares)).all()


def test_a_lax_delta_stays_within_what_the_sampler_is_proven_for():
    X, y = sample(3000, d=1)
    params = {"gamma": 1e-3, "schedule": "paper", "epsilon": 1, "norm_bound": 0.05}
    lax, limit = (regressor(delta=delta, **params).fit(X, y).support_ for delta in (0.99, 0.25))
    assert len(limit) < 1000
    np.testing.assert_array_equal(lax, limit)


def test_a_flat_spectrum_falls_back_on_the_leverage_sample():
    X, y = sample(1200, d=30)
    model = regressor(gamma=100.0, epsilon=1.0, norm_bound=0.05).fit(X, y)
    assert check_guarantees(model, X, y) > 1  # so the trace did not decide
    assert len(model.support_) < 600


@pytest.mark.parametrize("kind", SCHEDULES)
def test_reconstruction_needs_only_the_subsample_and_the_bits(kind):
    X, y = sample(300)
    y = 10 * y - 3
    params = {"schedule": kind, "y_range": (-3, 7)}
    subsample, bits, support = regressor(**params).select(X, y)
    np.testing.assert_array_equal(subsample, X[support])
    decoder = regressor(random_state=9, **params)
    rebuilt = decoder.reconstruct(subsample.tolist(), str(bits), n=300)
    model = regressor(**params).fit(X, y)
    np.testing.assert_array_equal(rebuilt.predict(X), model.predict(X))
    assert model.n_bits_ == len(str(bits))
    unit = regressor(schedule=kind).fit(X, (y + 3) / 10)
    np.testing.assert_allclose(model.predict(X), 10 * unit.predict(X) - 3, atol=1e-10)
    for damaged in (str(bits)[:-1], f"{bits}0", "012", None):
        with pytest.raises(ValueError, match="bits"):
            decoder.reconstruct(subsample, damaged, n=300)


@pytest.mark.parametrize("kind", SCHEDULES)
def test_precomputed(kind):
    X, y = sample(200)
    X[150:] = X[:50]
    queries = np.vstack([X, sample(20, seed=1)[0]])
    K, K_query = kernel_matrix(X), kernel_matrix(queries, X)
    model = regressor("precomputed", schedule=kind, kernel_bound=1)
    direct = regressor(schedule=kind)
    np.testing.assert_allclose(
        model.fit(K, y).predict(K_query), direct.fit(X, y).predict(queries), atol=1e-10
    )
    subsample, bits, support = model.select(K, y)
    rebuilt = model.reconstruct(subsample, bits, n=200, support=support)
    np.testing.assert_array_equal(rebuilt.predict(K_query), model.predict(K_query))
    np.testing.assert_allclose(
        cross_val_predict(model, K, y, cv=2), cross_val_predict(direct, X, y, cv=2), atol=1e-10
    )


@pytest.mark.parametrize(
    ("K", "message"),
    [
        (np.ones((3, 2)), "square"),
        (np.tril(np.ones((3, 3))), "symmetric"),
        (1 - np.eye(3), "semidefinite"),
        (1.9 * np.eye(3) - 0.9, "eigenvalue"),
        (2 * np.eye(3), "kernel_bound must be at least"),
    ],
)
def test_bad_gram_matrices(K, message):
    with pytest.raises(ValueError, match=message):
        regressor("precomputed", kernel_bound=1).fit(K, [0, 1, 0])


@pytest.mark.parametrize("kind", SCHEDULES)
@pytest.mark.parametrize("kernel", ["rbf", "composed"])
def test_the_edge_of_float64(kind, kernel):
    X, y = sample(300, d=1)
    model = regressor(kernel, schedule=kind, epsilon=1e-6, norm_bound=1e5)
    with pytest.raises(ValueError, match="float64") as error:
        model.fit(X, y)
    epsilon = suggested_epsilon(error)
    with pytest.raises(ValueError, match="float64"):
        model.set_params(epsilon=0.9 * epsilon).fit(X, y)
    model.set_params(epsilon=epsilon).fit(X, y)
    best = constrained_residual(kernel_matrix(X, kernel=kernel), y, 1e5) ** 2 / 300
    assert np.mean((model.predict(X) - y) ** 2) <= best + epsilon
    with pytest.raises(ValueError, match="no epsilon"):
        model.set_params(norm_bound=None, log_norm_bound=1e4).fit(X, y)


@pytest.mark.parametrize(("kind", "most", "B"), [("tight", 20, 2.0), ("paper", 1000, 1e-3)])
def test_the_edge_of_memory(monkeypatch, kind, most, B):
    monkeypatch.setattr(scheme, "most_features", lambda: most)
    X, y = sample(2000)
    model = regressor(schedule=kind, epsilon=1e-3, norm_bound=B)
    with pytest.raises(MemoryError, match=f"{most} landmarks") as error:
        model.fit(X, y)
    epsilon = suggested_epsilon(error)
    assert len(model.set_params(epsilon=epsilon).fit(X, y).support_) <= most
    with pytest.raises(MemoryError):
        model.set_params(epsilon=epsilon / 2).fit(X, y)


def test_a_model_that_misses_its_objective_is_never_returned(monkeypatch):
    monkeypatch.setattr(scheme, "truncate", lambda values, step: np.zeros(len(values), int))
    with pytest.raises(ValueError, match="more digits"):
        regressor(epsilon=0.01).fit(*sample(100))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("kernel", [*DISTANCE_KERNELS, "multinomial", "composed"])
def test_a_kernels_own_bound_is_exact(kernel):
    """The decoder's step depends on it, so it must be the same on every processor."""
    shape = {"degree": 5, "depth": 3}
    bound = as_kernel_bound(None, Formula(kernel, np.array([0.0, 1e-9]), **shape))
    assert bound == kernel_matrix([[2.0]], kernel=kernel, **shape)[0, 0]


@pytest.mark.parametrize("kind", SCHEDULES)
def test_a_kernel_that_is_zero(kind):
    model = regressor("linear", kernel_bound=1, schedule=kind).fit(np.zeros((5, 2)), np.ones(5))
    assert model.predict([[1, 0]]) == 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"epsilon": 0}, "epsilon must"),
        ({"epsilon": 2}, "epsilon must"),
        ({"delta": 1}, "delta must"),
        ({"kernel_bound": 10**400}, "kernel_bound must be a finite"),
        ({"norm_bound": -1}, "norm_bound must"),
        ({"norm_bound": 1e-320}, "norm bound must"),
        ({"log_norm_bound": 1}, "exactly one"),
        ({"schedule": "loose"}, "schedule must"),
        ({"kernel": "ntk"}, "kernel_bound must be given"),
        ({"y_range": (0, np.inf)}, "y_range must"),
        ({"y_range": (0, 0.5)}, "y must lie within"),
    ],
)
def test_bad_parameters_leave_the_model_as_it_was(params, message):
    X, y = sample(50)
    model = regressor().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)

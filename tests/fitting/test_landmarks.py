"""Which rows become landmarks, and what the choice does to the error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

import problems
from kernpress import KernelRegressor
from reference import KERNELS, NystromRidge, rmse

pytestmark = pytest.mark.usefixtures("isa")
every_method = pytest.mark.parametrize("method", ["auto", "leverage", "uniform"])


def create_regressor(landmarks, n_components, **params):
    params = {"kernel": "rbf", "gamma": 1.0, "alpha": 1e-3, "random_state": 0} | params
    return KernelRegressor(landmarks=landmarks, n_components=n_components, **params)


def to_row_set(X):
    return set(map(tuple, X))


def assert_distinct_rows_of(X, landmarks, count):
    assert len(landmarks) == len(to_row_set(landmarks)) == count
    assert to_row_set(landmarks) <= to_row_set(X)


def compute_mean_rmse(problem, method, n_components, **params):
    X, y, X_test, y_test = problem
    models = (
        create_regressor(method, n_components, random_state=seed, **params) for seed in range(5)
    )
    return np.mean([rmse(model.fit(X, y).predict(X_test), y_test) for model in models])


@every_method
@pytest.mark.parametrize("n_components", [1, 2, 65, 299])
def test_n_components_distinct_rows_are_selected(method, n_components):
    X, y, _, _ = problems.sample_noisy_target(300)
    assert_distinct_rows_of(
        X, create_regressor(method, n_components).fit(X, y).landmarks_, n_components
    )


@pytest.mark.parametrize("method", ["auto", "leverage"])
@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if kernel != "linear"])
def test_selection_with_every_kernel_and_a_zero_row(kernel, method):
    X, y, _, _ = problems.sample_noisy_target(1500)
    X[0] = 0
    assert_distinct_rows_of(X, create_regressor(method, 30, kernel=kernel).fit(X, y).landmarks_, 30)


@every_method
@pytest.mark.parametrize("gamma", [1e-12, 1e8], ids=["all ones", "identity"])
def test_degenerate_kernel_matrix(method, gamma):
    X, y, X_test, _ = problems.sample_noisy_target(1000)
    model = create_regressor(method, 30, gamma=gamma).fit(X, y)
    assert_allclose(model.predict(X_test), y.mean(), atol=0.1)


@every_method
@pytest.mark.parametrize(
    ("n_components", "solver"), [(90, "direct"), (100, "exact"), (150, "exact")]
)
def test_duplicate_rows_are_selected_once(method, n_components, solver):
    X, y, X_test, y_test = problems.sample_wave(100)
    X, y = X.repeat(20, axis=0), y.repeat(20)
    model = create_regressor(method, n_components).fit(X, y)
    assert_distinct_rows_of(X, model.landmarks_, min(n_components, 100))
    assert model.report_.solver == solver
    assert rmse(model.predict(X_test), y_test) < 0.02


@every_method
def test_one_row_repeated_does_not_displace_other_landmarks(method):
    X, y, _, _ = problems.sample_noisy_target(20_000)
    X[60:] = X[0]
    assert_distinct_rows_of(X, create_regressor(method, 50).fit(X, y).landmarks_, 50)


@every_method
@pytest.mark.parametrize("n_components", [30, 100, 400])
def test_zero_weight_rows_are_never_selected(method, n_components):
    X, y, _, _ = problems.sample_noisy_target(400)
    kept = np.arange(400) % 4 == 0
    # Isolated and badly fitted: the rows that selection would otherwise prefer.
    X[~kept] *= 20
    y[~kept] = 1e3
    model = create_regressor(method, n_components).fit(X, y, sample_weight=kept.astype(float))
    assert_distinct_rows_of(X[kept], model.landmarks_, min(n_components, 100))


@every_method
def test_seed_decides_the_landmarks(method):
    X, y, _, _ = problems.sample_noisy_target(1000)
    first, again, other = (
        create_regressor(method, 30, random_state=s).fit(X, y) for s in (1, 1, 2)
    )
    assert_array_equal(first.landmarks_, again.landmarks_)
    assert_array_equal(first.dual_coef_, again.dual_coef_)
    assert to_row_set(first.landmarks_) != to_row_set(other.landmarks_)


def test_given_points_are_used_as_they_are():
    X, y, X_test, _ = problems.sample_noisy_target()
    points = X_test[:25]
    model = create_regressor(points, 25).fit(X, y)
    assert_array_equal(model.landmarks_, points)
    expected = NystromRidge(points, gamma=1.0, alpha=1e-3).fit(X, y).predict(X_test)
    assert_allclose(model.predict(X_test), expected, rtol=0, atol=1e-7)


def test_repeated_and_useless_given_points_change_nothing():
    X, y, X_test, _ = problems.sample_noisy_target()
    points = np.vstack([X[:25], X[:10], X[:1] + 100])
    expected = create_regressor(X[:25], 25).fit(X, y).predict(X_test)
    assert_allclose(
        create_regressor(points, 36).fit(X, y).predict(X_test), expected, rtol=0, atol=1e-7
    )


@every_method
def test_sorted_rows_are_covered_end_to_end(method):
    X, y, _, _ = problems.sample_wave(10_000, noise=0.1)
    order = np.argsort(X[:, 0])
    landmarks = create_regressor(method, 120).fit(X[order], y[order]).landmarks_
    per_quarter, _ = np.histogram(landmarks[:, 0], bins=4, range=(-1, 1))
    assert per_quarter.min() >= 8


@pytest.mark.parametrize("method", ["auto", "leverage"])
def test_rare_clusters_get_landmarks(method):
    X, y, _, _ = problems.sample_rare_clusters()
    landmarks = create_regressor(method, 100).fit(X, y).landmarks_
    assert to_row_set(np.round(landmarks / 10)) == to_row_set(np.round(X / 10))


@pytest.mark.parametrize("method", ["auto", "leverage"])
def test_rare_clusters_halve_the_error_of_uniform(method):
    problem = problems.sample_rare_clusters()
    assert compute_mean_rmse(problem, method, 100) < 0.5 * compute_mean_rmse(
        problem, "uniform", 100
    )


def test_auto_is_as_accurate_as_uniform_despite_outliers():
    X, y = make_friedman1(8000, n_features=6, noise=1.0, random_state=0)
    # Isolated rows have the most leverage and carry no information about the others.
    rng = np.random.default_rng(0)
    X[:40], y[:40] = rng.normal(scale=10, size=(40, 6)), rng.normal(y.mean(), size=40)
    problem = X[:4000], y[:4000], X[4000:], y[4000:]
    auto, uniform = (
        compute_mean_rmse(problem, method, 200, gamma=0.5) for method in ("auto", "uniform")
    )
    assert auto < min(1.02 * uniform, np.sqrt(2))  # the estimation error is below the noise of 1


@pytest.mark.parametrize("seed", range(5))
def test_a_single_distant_cluster_gets_landmarks(seed):
    X, y, _, _ = problems.sample_wave(10_000, noise=0.05)
    X[:10], y[:10] = 10 + 0.3 * X[:10], 5
    model = KernelRegressor("rbf", gamma=2.0, alpha=1e-2, n_components=100, random_state=seed)
    assert model.fit(X, y).landmarks_.max() > 9

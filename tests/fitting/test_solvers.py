"""The choice of solver, the iterative solve, and ill-conditioned problems."""

import re
import warnings
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import problems
from kernpress import KernelRegressor
from reference import NystromRidge, rmse

pytestmark = pytest.mark.usefixtures("isa")

# Large enough for the iterative solver, and a multiple of no tile size.
N, S = 24_001, 461
X, y, X_test, _ = problems.sample_noisy_target(N, d=4)
PARAMS = {"kernel": "rbf", "gamma": 2.0, "alpha": 1e-2}

# Parameters, target and weights.
VARIANTS = {
    "plain": ({}, y, None),
    "no intercept": ({"fit_intercept": False}, y, None),
    "weights": ({}, y, problems.draw_weights(N)),
    "outputs": ({}, problems.create_outputs(X, y, 3) * [1, 1e3, 1e-6], None),
    "matern32": ({"kernel": "matern32", "gamma": [2.0, 1.0, 0.1, 0.5]}, y, None),
    "laplacian": ({"kernel": "laplacian", "gamma": 0.5}, y, None),
    "arccos": ({"kernel": "arccos", "depth": 2}, y, None),
}


def create_regressor(**params):
    defaults = PARAMS | {"landmarks": X[:S], "n_components": S, "random_state": 0}
    return KernelRegressor(**defaults | params)


def fit_iteratively(X, y, sample_weight=None, **params):
    model = create_regressor(**params).fit(X, y, sample_weight)
    assert model.report_.solver == "cg"
    assert model.report_.converged
    return model


@cache
def fit_reference(variant="plain"):
    params, target, w = VARIANTS[variant]
    return NystromRidge(X[:S], **PARAMS | params).fit(X, target, w)


def assert_within_tol(fitted, tol):
    distance = np.linalg.norm(fitted - compute_exact_fitted_values())
    # The solver measures this distance through a sketch, which distorts it a little.
    assert distance <= 1.5 * tol * np.sqrt(fit_reference().objective_[0])


@cache
def compute_exact_fitted_values():
    return fit_reference().predict(X)


@pytest.mark.parametrize(("n", "solver"), [(S, "exact"), (2000, "direct"), (N, "cg")])
def test_report(n, solver):
    model = create_regressor(landmarks="uniform").fit(X[:n], y[:n])
    report = model.report_
    assert report.solver == solver
    assert report.precision in (["float32", "float64"] if solver == "cg" else ["float64"])
    assert report.converged
    assert 0 <= report.residual <= model.tol
    assert model.n_iter_ == max(report.iterations, 1)
    assert min(report.seconds.values()) >= 0 and sum(report.seconds.values()) > 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_tight_tolerance_reaches_the_reference(variant):
    params, target, w = VARIANTS[variant]
    model = fit_iteratively(X, target, w, tol=1e-6, **params)
    scale = target.std(axis=0)
    expected = fit_reference(variant).predict(X_test)
    assert_allclose(model.predict(X_test) / scale, expected / scale, rtol=0, atol=1e-5)


def test_each_output_iterates_with_its_own_alpha():
    alphas = [1e-2, 10.0]
    together = fit_iteratively(X, np.column_stack([y, y]), alpha=alphas).predict(X)
    for fitted, alpha in zip(together.T, alphas, strict=True):
        exact = NystromRidge(X[:S], **PARAMS | {"alpha": alpha}).fit(X, y).predict(X)
        assert rmse(fitted, exact) < 0.1 * rmse(exact, y)


@pytest.mark.parametrize("precision", ["auto", "float32", "float64"])
def test_default_tolerance_is_as_accurate_as_a_direct_solve(precision):
    model = fit_iteratively(X, y, precision=precision)
    assert precision in ("auto", model.report_.precision)
    assert_within_tol(model.predict(X), model.tol)
    assert rmse(model.predict(X), y) <= 1.005 * rmse(compute_exact_fitted_values(), y)
    assert model.n_iter_ <= 15


def test_tolerance_bounds_the_distance_to_the_solution():
    iterations = []
    for tol in (1e-1, 1e-3, 1e-5):
        model = fit_iteratively(X, y, tol=tol)
        assert model.report_.residual <= tol
        assert_within_tol(model.predict(X), tol)
        iterations.append(model.n_iter_)
    assert iterations[0] < iterations[1] < iterations[2]


def test_running_out_of_iterations_warns_with_the_numbers():
    with pytest.warns(ConvergenceWarning) as caught:
        model = create_regressor(tol=1e-5, max_iter=2).fit(X, y)
    numbers = re.findall(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", str(caught[0].message))
    numbers = [float(number) for number in numbers]
    assert 1e-5 in numbers
    assert pytest.approx(model.report_.residual, rel=0.06) in numbers
    assert not model.report_.converged
    assert model.n_iter_ == 2
    assert rmse(model.predict(X), y) < 1.5 * rmse(compute_exact_fitted_values(), y)


@pytest.mark.parametrize("key", [y, X[:, 0]], ids=["target", "column"])
def test_sorted_rows_converge_like_shuffled_ones(key):
    order = np.argsort(key)
    model = fit_iteratively(X[order], y[order], tol=1e-3)
    assert_within_tol(model.predict(X), 1e-3)
    assert model.n_iter_ <= fit_iteratively(X, y, tol=1e-3).n_iter_ + 3


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-9, 0), (1e-30, 0), (1e30, 0)])
def test_target_scale_and_offset(scale, offset):
    model = fit_iteratively(X, scale * y + offset)
    assert_within_tol((model.predict(X) - offset) / scale, model.tol)


def test_timestamp_column():
    shifted = X + [1.7e9, 0, 0, 0]
    model = fit_iteratively(shifted, y, landmarks=shifted[:S])
    assert_within_tol(model.predict(shifted), model.tol)


def test_constant_output_beside_a_real_one():
    model = fit_iteratively(X, np.column_stack([y, np.full(N, 3.0)]))
    fitted = model.predict(X)
    assert_within_tol(fitted[:, 0], model.tol)
    assert_allclose(fitted[:, 1], 3.0)


def test_repeated_landmarks_change_nothing():
    model = fit_iteratively(X, y, landmarks=np.vstack([X[:S], X[:30]]), n_components=S + 30)
    assert_within_tol(model.predict(X), model.tol)


@pytest.mark.parametrize("n", [S, 3000, N], ids=["exact", "direct", "cg"])
def test_thread_count_changes_no_bit(n):
    w = 0.5 + problems.draw_weights(n)
    one, *others = (
        create_regressor(landmarks="auto", n_jobs=j).fit(X[:n], y[:n], w) for j in (1, 2, 3)
    )
    for other in others:
        assert_array_equal(other.landmarks_, one.landmarks_)
        assert_array_equal(other.dual_coef_, one.dual_coef_)
        assert_array_equal(other.predict(X_test), one.predict(X_test))


@pytest.mark.parametrize("landmarks", ["auto", "uniform"])
def test_tiny_ridge_reaches_six_digits(landmarks):
    X, y, X_test, y_test = problems.sample_smooth_target()
    model = create_regressor(gamma=0.5, alpha=1e-14, landmarks=landmarks, n_components=600).fit(
        X, y
    )
    assert rmse(model.predict(X_test), y_test) < 1e-5


@cache
def compute_tiny_ridge_rmse():
    X, y, X_test, y_test = problems.sample_smooth_target(20_000)
    return rmse(NystromRidge(X[:1000], gamma=0.5, alpha=2e-5).fit(X, y).predict(X_test), y_test)


def test_tiny_ridge_on_many_rows_is_accurate_or_warns():
    X, y, X_test, y_test = problems.sample_smooth_target(20_000)
    model = create_regressor(gamma=0.5, alpha=2e-5, landmarks=X[:1000], n_components=1000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y)
    assert bool(caught) != model.report_.converged
    assert caught or rmse(model.predict(X_test), y_test) < 1.25 * compute_tiny_ridge_rmse()

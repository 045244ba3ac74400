"""Ill-conditioned problems: each must be solved accurately, or warn that it was not."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

import problems
from kernpress import KernelRegressor
from reference import rmse

pytestmark = pytest.mark.usefixtures("isa")


def compute_target(X):
    return np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.3 * X[:, 2]


def sample_problem(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, compute_target(X) + 0.05 * rng.normal(size=n), rng.normal(size=(2000, d))


def create_regressor(kernel, **params):
    defaults = {"gamma": 1.0, "alpha": 1.0, "n_components": 400, "random_state": 0}
    return KernelRegressor(kernel, **defaults | params)


def fit_and_record_warnings(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y)
    return [str(warning.message) for warning in caught]


def test_iteration_never_degrades_a_rank_deficient_fit():
    X, y, _ = sample_problem(30_000, 4)
    X[:, 3] = 100 + 10 * X[:, 3]
    model = create_regressor("polynomial", n_components=600)
    fit_and_record_warnings(model, X, y)
    assert rmse(model.predict(X), y) < 0.2


def test_two_outlying_targets_do_not_loosen_the_tolerance():
    X, y, X_test = sample_problem(30_000, 6)
    X[:2], y[:2] = 30, [1e4, -1e4]
    model = create_regressor("rbf", gamma=0.15, alpha=1e-2).fit(X, y)
    assert rmse(model.predict(X_test), compute_target(X_test)) < 0.08


def test_weak_signal_is_resolved_to_its_statistical_error():
    X, _, X_test = sample_problem(200_000, 3)
    y = 0.06 * compute_target(X) + np.random.default_rng(1).normal(size=len(X))
    errors = [
        rmse(
            create_regressor("rbf", gamma=0.15, alpha=10, **tol).fit(X, y).predict(X_test),
            0.06 * compute_target(X_test),
        )
        for tol in ({}, {"tol": 1e-3})
    ]
    assert errors[0] < 1.2 * errors[1]
    assert errors[0] < np.std(0.06 * compute_target(X_test)) / 2


@pytest.mark.parametrize("size", [1e5, 1e14])
def test_a_row_that_dominates_the_normal_matrix_is_reported(size):
    X, y, X_test = sample_problem(30_000, 14)
    X[7, 0] = size
    model = create_regressor("polynomial", gamma=0.1, alpha=0.1, landmarks="uniform")
    messages = fit_and_record_warnings(model, X, y)
    assert (
        "outliers" in "".join(messages)
        or rmse(model.predict(X_test), compute_target(X_test)) < 0.35
    )


def test_a_float32_stall_falls_back():
    rng = np.random.default_rng(3)
    X = rng.standard_t(1.5, (20_000, 2))
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=len(X))
    errors = [
        rmse(create_regressor("composed", alpha=1e-3, precision=precision).fit(X, y).predict(X), y)
        for precision in ("auto", "float64")
    ]
    assert errors[0] < min(1.005 * errors[1], y.std())


@pytest.mark.parametrize("n_components", [20, 400])
def test_wide_linear_fit_with_a_timestamp(n_components):
    X, y, _ = sample_problem(20, 50)
    X[:, 0] = 1.7e9 + 1e3 * X[:, 0]
    model = create_regressor("linear", n_components=n_components).fit(X, y)
    assert rmse(model.predict(X), Ridge().fit(X, y).predict(X)) < 1e-3


def test_weights_may_decay_to_zero():
    X, y, X_test = sample_problem(800, 3)
    w = np.exp(-np.arange(800.0))
    all_rows, first_rows = (
        create_regressor("rbf", n_components=800).fit(X[:n], y[:n], w[:n]) for n in (800, 50)
    )
    assert rmse(all_rows.predict(X_test), first_rows.predict(X_test)) < 1e-10


def test_float32_is_not_used_where_it_would_predict_noise():
    X, y, X_test, y_test = problems.sample_noisy_target(500, d=2)
    errors = [
        rmse(
            create_regressor("rbf", alpha=1e-8, n_components=500, precision=precision)
            .fit(X, y)
            .predict(X_test),
            y_test,
        )
        for precision in ("float32", "float64")
    ]
    assert errors[0] < min(1.05 * errors[1], 0.1)  # the noise

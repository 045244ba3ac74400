"""A NumPy back end drives the core's selection and solvers to the local back end's model."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import problems
import reference
from kernpress.backends import extension
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.model.kernel import Formula
from numpy_backend import NumpyAlgebra, NumpyRows

pytestmark = pytest.mark.usefixtures("isa")

GAMMA = np.array([2.0, 1.0, 0.5, 1.0, 3.0])
ALPHAS = np.array([0.1, 2.0, 0.1])
kernel = partial(reference.kernel_matrix, kernel="rbf", gamma=GAMMA)


def create_backends(n, zero_weights=True):
    X, y, _, _ = problems.sample_noisy_target(n)
    X[-20:] = X[:20]
    Y = problems.create_outputs(X, y, len(ALPHAS))
    w = problems.draw_weights(n) + (0 if zero_weights else 0.1)
    return NumpyRows(X, Y, w, kernel), LocalRows(X, Formula("rbf", GAMMA), 2, Y, w)


def create_settings(intercept=True, tol=1e-9):
    return SolveSettings(intercept, "float64", tol=tol, max_iter=100, seed=0)


def assert_same_model(points, coefficients, expected, atol=1e-6):
    C = kernel(problems.sample_noisy_target()[2], points)
    assert_allclose(
        C @ coefficients[:-1] + coefficients[-1], C @ expected[:-1] + expected[-1], atol=atol
    )


@pytest.mark.parametrize("strategy", ["uniform", "leverage", "auto"])
def test_backends_select_the_same_landmarks(strategy):
    numpy_rows, local = create_backends(2000)
    selection = extension.core.select_landmarks(numpy_rows, 60, strategy, 0.1, 3)
    expected = extension.core.select_landmarks(local, 60, strategy, 0.1, 3)
    for part, expected_part in zip(selection, expected, strict=True):
        assert_array_equal(part, expected_part)


@pytest.mark.parametrize(
    ("solver", "n", "s", "intercept", "tol"),
    [
        ("direct", 500, 40, True, 1e-6),
        ("direct", 500, 40, False, 1e-6),
        ("cg", 15_000, 600, True, 1e-4),
    ],
)
def test_backends_fit_the_same_nystrom_model(solver, n, s, intercept, tol, monkeypatch):
    # With free kernel values, iterating is the quicker route as soon as the problem is not small.
    monkeypatch.setattr(NumpyRows, "entry_cost", lambda self: 0.0)
    numpy_rows, local = create_backends(n)
    landmarks = Landmarks(local.X[:s], np.arange(s))
    path = extension.core.ridge_path
    coefficients, report = path(numpy_rows, landmarks, create_settings(intercept, tol))(
        ALPHAS, None
    )
    assert (report["solver"], report["converged"]) == (solver, True)
    expected, _ = path(local, landmarks, create_settings(intercept, tol))(ALPHAS, None)
    assert_same_model(landmarks.points, coefficients, expected, tol)


@pytest.mark.parametrize("intercept", [True, False])
def test_backends_fit_the_same_exact_model(intercept):
    numpy_rows, local = create_backends(200, zero_weights=False)
    (coefficients, _), *_ = extension.core.factor_and_solve(numpy_rows, ALPHAS, intercept, 0, 0)
    (expected, _), *_ = extension.core.factor_and_solve(local, ALPHAS, intercept, 0, 0)
    assert_same_model(local.X, coefficients, expected)


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (NumpyRows, "subset"),
        (NumpyRows, "normal_matrix"),
        (NumpyRows, "normal_product"),
        (NumpyAlgebra, "factor"),
    ],
)
def test_a_back_ends_exception_reaches_the_caller(owner, method, monkeypatch):
    error = ConnectionError("a worker is gone")

    def fail(*arguments):
        raise error

    monkeypatch.setattr(owner, method, fail)
    with pytest.raises(ConnectionError) as caught:
        rows = create_backends(300)[0]
        points, indices, _ = extension.core.select_landmarks(rows, 20, "auto", 0.1, 0)
        extension.core.ridge_path(rows, Landmarks(points, indices), create_settings(tol=0))(
            ALPHAS, None
        )
    assert caught.value is error


def test_backends_fit_the_same_model_iteratively_on_all_rows():
    numpy_rows, local = create_backends(700, zero_weights=False)
    problem = ALPHAS, local.weights, local.targets
    (found, _), fitted, _ = extension.core.all_rows_solver(numpy_rows, local, create_settings())[0](
        *problem
    )
    (expected, _), *_ = local.solve_exact(ALPHAS, True, 0)
    assert_same_model(local.X, found, expected)
    assert_allclose(fitted, kernel(local.X, local.X) @ expected[:-1] + expected[-1], atol=1e-6)

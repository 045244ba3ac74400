"""The losses that tuning and compression follow, against dense formulas and central differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernpress.backends import extension
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula, Sum
from reference import NystromRidge, kernel_matrix

pytestmark = pytest.mark.usefixtures("isa")

rng = np.random.default_rng(0)
X = rng.normal(size=(700, 5)) + 0.3
Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]]) + 0.1 * rng.normal(size=(700, 2))
W = rng.uniform(0.5, 2, 700)
GAMMA, ALPHA = np.array([0.3, 0.1, 0.2, 0.05, 0.15]), 0.3
KERNELS = [name for name in extension.core.kernel_names if name != "linear"]


def rows(name, gamma, start, stop):
    everything = LocalRows(X, Formula(name, gamma, depth=2), 2, Y, W)
    return replace(everything, selection=np.arange(start, stop))


def differentiate_along(function, point, direction, step=1e-5):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def assert_gradients_match(loss):
    """`loss` takes gamma and alpha."""
    _, alpha_derivative, gamma_gradients = loss(GAMMA, ALPHA)
    point = np.log([*GAMMA, ALPHA])
    expected = [
        differentiate_along(lambda p: loss(np.exp(p[:-1]), np.exp(p[-1]))[0], point, direction)
        for direction in np.eye(len(point))
    ]
    assert_allclose(
        [*gamma_gradients, alpha_derivative], expected, atol=1e-4 * np.abs(expected).max()
    )


def likelihood(name, gamma, alpha, *options):
    """Only a sum has gradients in its parameters, and the first is its amplitude's."""
    table = rows(name, gamma, 0, 203)
    table = table.with_kernel(Sum(table.kernel.terms))
    (found,) = table.likelihoods([np.arange(203)], alpha, *options, None, None)
    return found[0], found[1], found[2][1:6]


@pytest.mark.parametrize(("intercept", "pooled"), [(True, False), (False, True)])
@pytest.mark.parametrize("name", KERNELS)
def test_likelihood_gradients(name, intercept, pooled):
    assert_gradients_match(lambda gamma, alpha: likelihood(name, gamma, alpha, intercept, pooled))


def test_the_likelihood_is_the_profiled_gaussian_one():
    A = kernel_matrix(X[:203], X[:203], kernel="rbf", gamma=GAMMA) + np.diag(ALPHA / W[:203])
    scales = np.sum(Y[:203] * np.linalg.solve(A, Y[:203]), axis=0) / 203
    expected = 0.5 * np.sum(203 * np.log(scales) + np.linalg.slogdet(A)[1])
    assert likelihood("rbf", GAMMA, ALPHA, False, False)[0] == pytest.approx(expected)
    options = (ALPHA, False, False, None, None)
    (named,) = rows("rbf", GAMMA, 0, 203).likelihoods([np.arange(203)], *options)
    assert named[0] == pytest.approx(expected)


@pytest.mark.parametrize("left_out", [203, 50])
@pytest.mark.parametrize("intercept", [True, False])
def test_leave_one_out_equals_refitting(intercept, left_out):
    _, errors, _ = rows("rbf", GAMMA, 0, 203).solve_exact(np.full(2, ALPHA), intercept, left_out)
    assert errors.shape == (left_out, 2)
    for i in (203 - left_out, 170, 202):
        rest = np.delete(np.arange(203), i)
        model = NystromRidge(X[rest], alpha=ALPHA, gamma=GAMMA, fit_intercept=intercept)
        expected = Y[i] - model.fit(X[rest], Y[rest], W[rest]).predict(X[[i]])[0]
        assert_allclose(errors[i - 203], expected, atol=1e-7)


def training(name, points):
    return rows(name, GAMMA, 0, 600).training_loss(Landmarks(points), ALPHA, True)


@pytest.mark.parametrize("name", KERNELS)
def test_training_gradients(name):
    start, direction = X[:37] + 0.01, np.random.default_rng(1).normal(size=(37, 5))
    expected = differentiate_along(lambda z: training(name, z)[0], start, direction, 1e-6)
    assert np.sum(training(name, start)[1] * direction) == pytest.approx(expected, rel=1e-3)

"""The core's sums of kernels, against dense formulas and central differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sums import SUMS, TERMS, bent, clone_with_model, formula, levels, plain, straight, table

from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula, Sum, Term
from reference import KERNELS, sum_matrix

pytestmark = pytest.mark.usefixtures("isa")
each_sum = pytest.mark.parametrize("kernel", SUMS.values(), ids=SUMS)

rng = np.random.default_rng(0)
X, Z = table(231), table(37, seed=1)
Y = np.column_stack([np.sin(X[:, 0]), X[:, 3] + 2]) + 0.3 * rng.normal(size=(231, 2))
W, ALPHA = rng.uniform(0.5, 2, 231), 0.3
FREEDOM = rng.integers(3, size=231).astype(float)
SCATTER = FREEDOM[:, None] * rng.uniform(size=(231, 2))
# A few hundred roundings, of the largest value.
DIGITS = {"float64": 1e-13, "float32": 3e-5}


def assert_close(found, expected, digits):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=0, atol=digits * np.abs(expected).max(), equal_nan=False)


@each_sum
@pytest.mark.parametrize("precision", DIGITS)
@pytest.mark.parametrize(("n", "s"), [(1, 1), (7, 33), (231, 37), (50, 131)])
def test_values(kernel, precision, n, s):
    points = np.vstack([Z, X])[:s]
    found = LocalRows(X[:n], kernel, 2).kernel_matrix(Landmarks(points), precision)
    assert found.dtype == precision
    assert_close(found, sum_matrix(X[:n], points, kernel), DIGITS[precision])


@pytest.mark.parametrize("name", KERNELS)
def test_every_formula_can_be_a_factor(name):
    factor = formula(name, plain, bent, straight, levels[0], depth=2)
    kernel = Sum((Term(2.0, (factor,)), Term(0.5, (factor, *TERMS[0].factors))))
    rows = LocalRows(X, kernel, 2)
    assert_close(rows.kernel_matrix(Landmarks(Z)), sum_matrix(X, Z, kernel), 1e-12)
    # The reference's arccos halves the digits at equal rows.
    assert_close(rows.diagonal(), np.diag(sum_matrix(X, X, kernel)), 1e-7)


@each_sum
def test_diagonal(kernel):
    assert_close(LocalRows(X, kernel, 2).diagonal(), np.diag(sum_matrix(X, X, kernel)), 1e-13)


@each_sum
@pytest.mark.parametrize("precision", DIGITS)
@pytest.mark.parametrize("outputs", [1, 3, 20])
def test_predictions_are_right_in_any_batch(kernel, precision, outputs):
    model = replace(clone_with_model(kernel, Z, outputs).model_, precision=precision)
    found = model.compute_scores(X, 2)
    expected = sum_matrix(X, Z, kernel) @ model.coefficients + model.intercept
    assert_close(found, expected, DIGITS[precision])
    for part in (slice(5, 6), slice(3, 100), slice(None, None, -1)):
        assert_array_equal(model.compute_scores(X[part].copy(), 1), found[part])


def differentiate(function, step=1e-6):
    return (function(step) - function(-step)) / (2 * step)


# Codes have no derivative.
SMOOTH_COLUMNS = np.array([1, 1, 1, 0, 0])


@each_sum
def test_input_gradients(kernel):
    model = clone_with_model(kernel, Z, 2).model_
    expected = [
        differentiate(lambda t, e=e: sum_matrix(X + t * e, Z, kernel) @ model.coefficients)
        for e in np.diag(SMOOTH_COLUMNS)
    ]
    assert_close(model.compute_gradient(X, 2), np.stack(expected, 2), 1e-7)


def moved(kernel, steps):
    """With its parameters changed by `steps`, in the order of the core's gradients."""
    sizes = [len(kernel.terms), *(len(f.gamma) for f in kernel.factors)]
    amplitudes, *gammas, periods = np.split(steps, np.cumsum(sizes))
    features = {
        f: replace(f, numbers=f.numbers * [np.exp(step), 1]) if f.kind == "wave" else f
        for f, step in zip(kernel.features, periods, strict=True)
    }
    factors = {
        f: replace(f, gamma=f.gamma * np.exp(step), map=tuple(map(features.get, f.map)))
        for f, step in zip(kernel.factors, gammas, strict=True)
    }
    terms = [
        Term(a * np.exp(step), tuple(map(factors.get, fs)))
        for (a, fs), step in zip(kernel.terms, amplitudes, strict=True)
    ]
    return Sum(tuple(terms))


def assert_gradients_match(loss, kernel, digits):
    """`loss` takes a kernel and alpha."""
    _, by_alpha, gradient = loss(kernel, ALPHA)
    expected = [
        differentiate(
            lambda t, e=e: loss(moved(kernel, t * e[1:]), ALPHA * np.exp(t * e[0]))[0], 1e-6
        )
        for e in np.eye(1 + len(gradient))
    ]
    assert_close([by_alpha, *gradient], expected, digits)


@pytest.mark.parametrize("name", ["one", "many"])
def test_training_gradients(name):
    def loss(points):
        rows = LocalRows(X, SUMS[name], 1, Y, W, np.arange(170))
        return rows.training_loss(Landmarks(points), ALPHA, True)

    # Landmarks that share a NaN are at a kink of the Laplacian, but neither can move from it.
    direction = np.random.default_rng(1).normal(size=Z.shape) * SMOOTH_COLUMNS
    expected = differentiate(lambda t: loss(Z + t * direction)[0])
    assert np.sum(loss(Z)[1] * direction) == pytest.approx(expected, rel=1e-3)


def dense_likelihood(kernel, batch, weights, intercept, pooled, scatter, freedom):
    """Minus the log density at the best scales, without its constant terms."""
    x, y, one = X[batch], Y[batch], np.ones(len(batch))
    A = sum_matrix(x, x, kernel) + np.diag(ALPHA / (one if weights is None else weights[batch]))
    P, volume, count = np.linalg.inv(A), np.linalg.slogdet(A)[1], len(batch) - intercept
    if intercept:
        volume += np.log(one @ P @ one)
        P = P - np.outer(P @ one, P @ one) / (one @ P @ one)
    misfits = np.sum(y * (P @ y), axis=0)
    if scatter is not None:
        misfits += scatter[batch].sum(axis=0) / ALPHA
        volume, count = volume + freedom[batch].sum() * np.log(ALPHA), count + freedom[batch].sum()
    scales = np.full(2, misfits.mean() if pooled else misfits) / count
    return 0.5 * np.sum(count * np.log(scales) + volume)


OBSERVATIONS = {
    "bare": (None, False, False, None, None),
    "intercept": (W, True, False, None, None),
    "pooled": (W, True, True, SCATTER, FREEDOM),
    "scatter": (W, False, False, SCATTER, FREEDOM),
}


@each_sum
@pytest.mark.parametrize("given", OBSERVATIONS.values(), ids=OBSERVATIONS)
def test_likelihoods(kernel, given):
    weights, *options = given
    batches = [np.arange(231), np.arange(200, 3, -5), np.array([8, 2])]
    found = LocalRows(X, kernel, 2, Y, weights).likelihoods(batches, ALPHA, *options)
    for batch, (loss, _, _) in zip(batches, found, strict=True):
        assert_allclose(loss, dense_likelihood(kernel, batch, *given), rtol=1e-9)

    def first(kernel, alpha):
        return LocalRows(X, kernel, 1, Y, weights).likelihoods(batches[:1], alpha, *options)[0]

    assert_gradients_match(first, kernel, 1e-6)


@each_sum
@pytest.mark.parametrize("alpha", [ALPHA, 1e-9])
def test_likelihoods_in_float32_have_three_digits_whatever_the_noise(kernel, alpha):
    arguments = [np.arange(231)], alpha, True, False, SCATTER, FREEDOM
    rows = LocalRows(X, kernel, 1, Y, W)
    (expected,), (found,) = (rows.likelihoods(*arguments, precision=each) for each in DIGITS)
    assert found[0] == pytest.approx(expected[0], rel=1e-3)
    assert_close([found[1], *found[2]], [expected[1], *expected[2]], 1e-3)


def test_a_level_far_from_every_landmark_has_finite_values_in_float32():
    """4 to the power of that level's weight overflows float32."""
    factor = Formula("laplacian", np.array([50.0, 0.5]), map=levels[:2])
    kernel, points = Sum((Term(1.0, (factor,)),)), Z[Z[:, 4] != 0]
    coefficients = np.ones((len(points) + 1, 1))
    found = LocalRows(X, kernel, 1).predict(Landmarks(points), coefficients, "float32")
    assert_close(found[:, 0], sum_matrix(X, points, kernel).sum(axis=1) + 1, DIGITS["float32"])

"""Kernel matrices against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels

from kernpress import gram
from kernpress.backends import extension
from reference import DISTANCE_KERNELS, DOT_KERNELS, KERNELS, kernel_matrix

pytestmark = pytest.mark.usefixtures("isa")
both_precisions = pytest.mark.parametrize("precision", ["float64", "float32"])

# Relative to the largest entry. A polynomial exp in float32 is good to a few parts in 1e6.
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}


def sample_points(n, d, seed=0):
    """Rows with norms on both sides of one."""
    return np.random.default_rng(seed).standard_normal((n, d)) / np.sqrt(d)


def assert_matches_reference(X, Z, precision, **params):
    K = gram(X, Z, precision=precision, **params)
    expected = kernel_matrix(X, Z, **params)
    tolerance = TOLERANCE[precision]
    if params["kernel"] == "ntk":
        # arccos has an infinite derivative at 1, so parallel rows keep only half their digits.
        tolerance = max(tolerance, 4 * np.sqrt(np.finfo(precision).eps))
    assert K.dtype == precision
    assert K.shape == expected.shape
    assert_allclose(K, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def test_the_reference_lists_every_kernel():
    """Its lists drive most tests, which would otherwise pass over a new kernel."""
    measures = extension.core.measures
    assert {*KERNELS, "tanimoto"} == set(measures)  # which has a file of its own
    assert {*DISTANCE_KERNELS, "tanimoto"} == {
        name for name in measures if "distance" in measures[name]
    }


@both_precisions
@pytest.mark.parametrize("gamma", [0.7, [0.1, 2.0, 0.0, 1.0, 0.5]], ids=["scalar", "per-column"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel, gamma, precision):
    X, Z = sample_points(67, 5), sample_points(131, 5, seed=1)
    assert_matches_reference(X, Z, precision, kernel=kernel, gamma=gamma)
    assert_matches_reference(X, None, precision, kernel=kernel, gamma=gamma)


@both_precisions
@pytest.mark.parametrize("kernel", ["rbf", "matern12", "laplacian", "polynomial", "arccos"])
def test_ragged_tiles(kernel, precision):
    shapes = [(1, 1, 1), (1, 65, 2), (5, 1, 3), (6, 64, 8), (7, 63, 17), (13, 33, 300)]
    for n, s, d in [*shapes, (1031, 17, 4), (11, 2051, 4)]:
        X, Z = sample_points(n, d), sample_points(s, d, seed=1)
        assert_matches_reference(X, Z, precision, kernel=kernel, gamma=0.7)


@both_precisions
@pytest.mark.parametrize(
    ("kernel", "params"),
    [("polynomial", {"degree": p, "coef0": c}) for p, c in [(1, 0.0), (2, 2.5), (7, 0.5)]]
    + [("multinomial", {"degree": p}) for p in (1, 2, 10)]
    + [(k, {"depth": depth}) for k in ("composed", "arccos", "ntk") for depth in (2, 5)],
    ids=str,
)
def test_degree_coef0_and_depth(kernel, params, precision):
    X, Z = sample_points(40, 6), sample_points(50, 6, seed=1)
    assert_matches_reference(X, Z, precision, kernel=kernel, gamma=0.8, **params)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial", "linear"])
def test_conventions_are_scikit_learns(kernel):
    X, Z = sample_points(20, 4), sample_points(30, 4, seed=1)
    expected = pairwise_kernels(X, Z, metric=kernel, gamma=0.3, filter_params=True)
    assert_allclose(gram(X, Z, kernel=kernel, gamma=0.3), expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("kernel", "nu"), [("matern12", 0.5), ("matern32", 1.5), ("matern52", 2.5)]
)
def test_matern_gamma_is_the_inverse_squared_length_scale(kernel, nu):
    X, Z, scales = sample_points(20, 3), sample_points(30, 3, seed=1), np.array([0.5, 1.0, 3.0])
    K = gram(X, Z, kernel=kernel, gamma=scales**-2)
    assert_allclose(K, Matern(scales, nu=nu)(X, Z), rtol=0, atol=1e-11)


def test_defaults():
    X = sample_points(9, 3)
    assert_array_equal(gram(X), gram(X, kernel="rbf", gamma=1.0, precision="float64"), strict=True)


@pytest.mark.parametrize("kernel", ["arccos", "ntk"])
def test_relu_kernels_at_known_angles(kernel):
    # Parallel, orthogonal, opposite and zero; one hidden layer.
    Z = [[3, 0], [0, 3], [-3, 0], [0, 0]]
    expected = [{"arccos": 6, "ntk": 12}[kernel], 6 / np.pi, 0, 0]
    assert_allclose(gram([[2, 0]], Z, kernel=kernel, gamma=1.0)[0], expected, atol=1e-6)


def test_ntk_keeps_full_precision_between_generic_rows():
    X, Z = sample_points(40, 8), sample_points(50, 8, seed=1)
    params = {"kernel": "ntk", "gamma": 0.7, "depth": 3}
    assert_allclose(gram(X, Z, **params), kernel_matrix(X, Z, **params), rtol=0, atol=1e-11)


@both_precisions
@pytest.mark.parametrize("kernel", DOT_KERNELS)
def test_zero_parallel_and_opposite_rows(kernel, precision):
    X = sample_points(10, 3)
    X = np.vstack([X, 3 * X, -X, np.zeros((1, 3))])
    assert_matches_reference(X, None, precision, kernel=kernel, gamma=1.0, depth=2)


@both_precisions
@pytest.mark.parametrize("kernel", DISTANCE_KERNELS)
class TestCancellation:
    def test_timestamp_column(self, kernel, precision):
        X, Z = sample_points(40, 2) + [1.7e9, 0], sample_points(70, 2, seed=1) + [1.7e9, 0]
        assert_matches_reference(X, Z, precision, kernel=kernel, gamma=0.7)

    def test_close_points(self, kernel, precision):
        X = sample_points(40, 4)
        Z = X + np.logspace(-12, -1, 40)[:, None] * sample_points(40, 4, seed=1)
        assert_matches_reference(X, Z, precision, kernel=kernel, gamma=0.7)

    def test_outlier_leaves_other_entries_alone(self, kernel, precision):
        X, Z = sample_points(40, 3), sample_points(70, 3, seed=1)
        X[0], Z[0] = 1e6, -1e6
        assert_matches_reference(X, Z, precision, kernel=kernel, gamma=0.7)

    def test_outliers_equal_themselves(self, kernel, precision):
        X = sample_points(40, 3)
        X[:5] *= 1e6
        assert_matches_reference(X, None, precision, kernel=kernel, gamma=0.7)

    def test_far_points_underflow_cleanly(self, kernel, precision):
        far = np.logspace(2, 12, 50)[:, None]
        K = gram(sample_points(7, 1), far, kernel=kernel, gamma=1.0, precision=precision)
        assert np.all((K >= 0) & (K < 1e-15))


@both_precisions
def test_thread_count_changes_no_bit(precision):
    X, Z = sample_points(1500, 7), sample_points(333, 7, seed=1)
    one, three = (gram(X, Z, gamma=0.5, precision=precision, n_jobs=jobs) for jobs in (1, 3))
    assert_array_equal(one, three)

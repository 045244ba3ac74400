"""Each pass and each matrix operation on the GPU, against dense NumPy."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import problems
from kernpress.backends import extension
from kernpress.backends.cuda import gpu
from kernpress.backends.cuda.rows import CudaRows
from kernpress.backends.local import LocalRows
from kernpress.model.kernel import Formula
from reference import DISTANCE_KERNELS, KERNELS, kernel_matrix

pytestmark = pytest.mark.usefixtures("cupy")

NARROW, WIDE = 7, 131
every_precision = pytest.mark.parametrize("precision", ["float32", "float64"])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(gpu, "MAX_BLOCK_ROWS", 300)
    monkeypatch.setattr(gpu, "MAX_BLOCK_ENTRIES", 5000)


def create_problem(name="rbf", n=1100, d=NARROW, k=2, s=67):
    """Rows, landmarks, and the reference kernel. No size is a multiple of a block's."""
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(n, d)), rng.normal(size=(n, k))
    X[5] = 0
    gamma = rng.uniform(0.2, 2, d) / d
    shape = {"degree": 4, "coef0": 0.7, "depth": 2}
    if not Formula(name, gamma).has_gamma:
        gamma = np.ones(d)
    kernel = Formula(name, gamma, **shape)
    rows = CudaRows(X, kernel, 1, Y, problems.draw_weights(n))
    return rows, (X[:s], np.arange(s)), partial(kernel_matrix, kernel=name, gamma=gamma, **shape)


def assert_close(actual, expected, precision="float64", name="rbf"):
    # The reference's arccos has only half its digits at equal rows.
    tolerance = 2e-5 if precision == "float32" else 1e-7 if name in ("arccos", "ntk") else 1e-11
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check_products(rows, landmarks, kernel, precision):
    (s, _), k = landmarks[0].shape, rows.outputs()
    a, outputs = np.random.default_rng(1).normal(size=(s + 1, k)), np.arange(k)[::-1].copy()
    chosen = rows.source_rows()
    design = np.column_stack([kernel(rows.points(chosen), landmarks[0]), np.ones(len(chosen))])
    close = partial(assert_close, precision=precision, name=rows.kernel.name)
    close(rows.passes().predict(landmarks, a, precision), design @ a)

    w, u = rows.weights[chosen], design @ a - rows.targets[chosen][:, outputs]
    product, squares, roots = rows.passes().normal_product(landmarks, a, outputs, precision)
    close(product, design.T @ (w[:, None] * u))
    close(squares, w @ u**2)
    assert_allclose(roots, w @ np.sqrt(np.abs(u)), rtol=1e-4)


def check_sketch(rows, landmarks, buckets, precision):
    """The core's own sketch is the reference, since the buckets are random."""
    local = LocalRows(gpu.on_host(rows.X), rows.kernel, 1, rows.targets, rows.weights)
    arguments = (landmarks, buckets, 2**64 - 3, precision, None)
    local = replace(local, selection=rows.selection)
    lower, border, _ = extension.core.normal_matrix(local, *arguments)
    matrix, actual, _ = rows.passes().normal_matrix(*arguments)
    assert_close(matrix.get().T[np.triu_indices(len(matrix))], lower, precision)
    assert_close(actual, border, precision)


@every_precision
@pytest.mark.parametrize("d", [NARROW, WIDE])
@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel(name, d, precision):
    rows, landmarks, kernel = create_problem(name, d=d)
    check_products(rows, landmarks, kernel, precision)
    check_sketch(rows, landmarks, 150, precision)
    assert_close(rows.passes().gram(landmarks).get(), kernel(landmarks[0]), name=name)
    assert_close(rows.passes().diagonal(), kernel(rows.X).diagonal(), name=name)


@every_precision
@pytest.mark.parametrize(
    ("n", "d", "k", "s"),
    [(7, 1, 1, 1), (2500, 28, 1, 1100), (700, 96, 16, 70), (700, 97, 1, 70), (700, 3, 17, 70)],
)
def test_shapes_on_either_side_of_each_limit(n, d, k, s, precision):
    rows, landmarks, kernel = create_problem(n=n, d=d, k=k, s=s)
    check_products(rows, landmarks, kernel, precision)
    for buckets in (2, n // 3, n):
        check_sketch(rows, landmarks, buckets, precision)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("d", [NARROW, WIDE])
@pytest.mark.parametrize("selected", [False, True])
@pytest.mark.parametrize("location", ["streamed", "copied", "on_device"])
def test_many_blocks_from_any_memory_location(cupy, location, selected, d):
    rows, landmarks, kernel = create_problem(d=d)
    if location == "copied":
        arrays = (rows.X, rows.targets, rows.weights)
        rows = replace(rows, copies=[(array, cupy.asarray(array)) for array in arrays])
    elif location == "on_device":
        rows = replace(rows, X=cupy.asarray(rows.X, order="F"))
    if selected:
        rows = replace(rows, selection=np.flatnonzero(rows.weights))
    check_products(rows, landmarks, kernel, "float64")
    for buckets in (40, 150, rows.size()):
        check_sketch(rows, landmarks, buckets, "float64")
    assert_array_equal(*map(extension.core.fingerprints, (rows, rows.on_host())))


@every_precision
@pytest.mark.parametrize("d", [NARROW, WIDE])
@pytest.mark.parametrize("name", DISTANCE_KERNELS)
def test_far_clusters_and_offsets_do_not_cancel(name, d, precision):
    rows, landmarks, kernel = create_problem(name, d=d)
    rows.X[::3, 0] += 100 if precision == "float32" else 1e4
    rows.X[:, 1] += 1.7e9
    check_products(rows, landmarks, kernel, precision)


@every_precision
@pytest.mark.parametrize("size", [1e2, 1e5, 1e30])
def test_rows_far_from_every_landmark(size, precision):
    rows, landmarks, kernel = create_problem()
    rows.X[100::9] *= size
    check_products(rows, landmarks, kernel, precision)


@pytest.mark.usefixtures("small_blocks")
def test_whitened_moments():
    rows, landmarks, kernel = create_problem("matern32")
    root, normal, border, largest = extension.core.feature_moments(
        rows, landmarks, 0.0, rows.size()
    )
    assert_close(root, np.linalg.cholesky(kernel(landmarks[0])))
    F = np.linalg.solve(root, kernel(landmarks[0], rows.X)).T
    weighted, ones = F.T * rows.weights, np.ones((len(F), 1))
    assert_close(normal, weighted @ F)
    assert_close(border, np.vstack([weighted, rows.weights]) @ np.hstack([ones, rows.targets]))
    unexplained = 1 - np.sum(F**2, axis=1)
    assert largest == pytest.approx(unexplained[rows.weights > 0].max())
    assert_close(extension.core.unexplained(rows, landmarks), rows.weights * unexplained)


def test_factors(cupy):
    rows, landmarks, kernel = create_problem()
    passes, W = rows.passes(), kernel(landmarks[0])
    algebra, gram, ridge = passes.algebra, passes.gram(landmarks), np.linspace(0.1, 1, len(W))
    factor = algebra.factor(gram, 0.5, gram, ridge)
    root = np.linalg.cholesky(1.5 * W + np.diag(ridge))
    assert_close(algebra.diagonal(factor), root.diagonal() ** 2)
    for count in (1, 20, len(W)):
        expected = np.linalg.inv(root @ root.T).diagonal()[-count:]
        assert_close(algebra.inverse_diagonal(factor, count), expected)
    assert_close(algebra.solve_root(factor, W[:, :3], False), np.linalg.solve(root, W[:, :3]))
    assert algebra.factor(gram, 0, None, -ridge) is None
    assert algebra.factor(gram, np.inf, gram, ridge) is None
    assert_close(algebra.multiply(gram, W[:, :3]), W @ W[:, :3])


def test_float32_error_is_measured():
    rows, landmarks, _ = create_problem()
    a = np.random.default_rng(0).normal(size=(len(landmarks[0]) + 1, 1)) * [1, 1e6]
    small, large = rows.passes().float32_error(landmarks, a)
    assert 1e-8 < small < 1e-5 and 1e-2 < large < 10

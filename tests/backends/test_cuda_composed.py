"""Sums and Tanimoto against the CPU core: on a GPU if there is one, and always on a fake CuPy."""

import numpy as np
import numpy_cupy
import pytest
from numpy.testing import assert_allclose

import problems
from kernpress.backends import extension
from kernpress.backends.cuda import gpu
from kernpress.backends.cuda.rows import CudaRows
from kernpress.backends.records import Landmarks
from kernpress.model import maps
from kernpress.model.kernel import Formula, Sum, Term

N, S = 203, 37
CASES = ["sum", "bits", "counts", "reals", "zeros"]


@pytest.fixture(params=["numpy", "gpu"])
def arrays(request, monkeypatch):
    """CuPy or its fake, with blocks so small that every pass takes several."""
    monkeypatch.setattr(gpu, "MAX_BLOCK_ROWS", 16)
    monkeypatch.setattr(gpu, "MAX_BLOCK_COORDINATES", 1000)
    if request.param == "gpu":
        yield request.getfixturevalue("cupy")
    else:
        with numpy_cupy.patch_cupy() as cupy:
            yield cupy


def create_table(rng):
    """Missing values, values on and beyond the knots, and every kind of feature and of factor."""
    X = np.column_stack([rng.normal(size=(N, 3)) * 2, rng.integers(0, 4, (N, 3))])
    X[::5, 0], X[1::7, 1], X[2::9, 3] = np.nan, np.nan, np.nan
    X[1:4, 0] = -1, 0.5, 2
    short = maps.create_warp(0, [-1, 0.5, 2], [-1, 1, 1.5], 0.3)
    long = maps.create_warp(1, np.linspace(-3, 3, 18), np.sort(rng.normal(size=18)), -2)
    mixed = (
        short,
        maps.create_level_indicator(3, 2),
        maps.create_identity(2),
        long,
        maps.create_missing_indicator(0),
    )

    def create_formula(name, *features):
        return Formula(name, rng.uniform(0.2, 1, len(features)), map=features)

    smooth, codes = (
        create_formula("matern32", *mixed),
        (maps.create_identity(4), maps.create_identity(5)),
    )
    calendar = [maps.create_calendar_feature(1, field) for field in maps.CALENDAR_FIELDS]
    terms = (
        Term(1.3, (smooth,)),
        Term(0.7, (smooth, create_formula("categorical", maps.create_identity(3), *codes))),
        Term(
            0.4,
            (create_formula("rbf", *maps.create_waves(1, 1.7)), create_formula("laplacian", long)),
        ),
        Term(0.2, (create_formula("linear", short, maps.create_identity(2)),)),
        Term(0.5, (create_formula("tanimoto", *codes),)),
        Term(0.3, (create_formula("laplacian", *calendar),)),
    )
    return X, Sum(terms)


def create_problem(case):
    rng = np.random.default_rng(0)
    X, kernel = create_table(rng)
    if case != "sum":
        counts = rng.poisson(0.4, (N, 40))
        X = {"bits": counts > 0, "reals": counts * rng.normal(size=counts.shape)}.get(case, counts)
        X, kernel = X.astype(float), Formula("tanimoto", np.ones(40))
        X[: S if case == "zeros" else 2] = 0
    rows = CudaRows(X, kernel, 1, rng.normal(size=(N, 2)), problems.draw_weights(N))
    return rows.passes(), rows.on_host(), Landmarks(X[:S], np.arange(S))


def assert_close(actual, expected, precision="float64"):
    tolerance = 2e-5 if precision == "float32" else 1e-11
    assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False
    )


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_sums_over_rows(arrays, case, precision):
    gpu, cpu, landmarks = create_problem(case)
    a = np.random.default_rng(1).normal(size=(S + 1, 2))
    design = np.column_stack([cpu.kernel_matrix(landmarks), np.ones(N)])
    assert_close(gpu.predict(landmarks, a, precision), design @ a, precision)
    product = gpu.normal_product(landmarks, a, np.arange(2), precision)[0]
    assert_close(product, design.T * cpu.weights @ (design @ a - cpu.targets), precision)
    # Fewer buckets than rows need a CUDA kernel.
    for buckets in (N, 50) if hasattr(arrays, "RawKernel") else (N,):
        arguments = (landmarks, buckets, 7, precision, None)
        lower, border, _ = extension.core.normal_matrix(cpu, *arguments)
        matrix, actual, _ = gpu.normal_matrix(*arguments)
        assert_close(matrix.get().T[np.triu_indices(S)], lower, precision)
        assert_close(actual, border, precision)


@pytest.mark.parametrize("case", CASES)
def test_gram_diagonal_and_whitening(arrays, case):
    from kernpress.backends.cuda.algebra import CholeskyFactor

    gpu, cpu, landmarks = create_problem(case)
    C = cpu.kernel_matrix(landmarks)
    assert_close(gpu.gram(landmarks).get(), C[:S])
    assert_close(gpu.diagonal(), cpu.diagonal())
    root = np.linalg.cholesky(C[:S] + np.eye(S))
    factor = CholeskyFactor(arrays.asarray(root, order="F"))
    assert_close(gpu.whitened_norms(landmarks, factor), (np.linalg.solve(root, C.T) ** 2).sum(0))
    for count in (1, 20, S):
        expected = np.linalg.inv(root @ root.T).diagonal()[-count:]
        assert_close(gpu.algebra.inverse_diagonal(factor, count), expected)

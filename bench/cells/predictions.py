"""Everything that a fitted model computes for new rows."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg
from sklearn.kernel_ridge import KernelRidge

from bench.cells.contest import OURS, Cell
from bench.cells.fits import KERNELS, Shape
from bench.support import peers


def fitted(shape, **parameters):
    """A model with the shape's landmarks, quickly fitted, and the problem with all its rows."""
    problem = shape.problem()
    model = shape.model(problem).set_params(**parameters)
    rows = slice(max(2000, shape.s))
    return model.fit(problem.data.X[rows], problem.data.y[rows]), problem


def batch(shape):
    model, problem = fitted(shape)
    dtype = np.float32 if shape.precision == "float32" else np.float64
    predict = replace(problem, dtype=dtype).predictor(model.dual_coef_.astype(dtype))
    calls = {
        OURS: partial(model.predict, problem.data.X),
        "NumPy": partial(predict, problem.data.X),
    }
    return Cell(calls, lambda found: np.sqrt(np.mean((found - problem.data.y) ** 2)))


def one_row(shape):
    model, problem = fitted(shape)
    peer = KernelRidge(kernel="rbf", gamma=problem.gamma)
    peer.fit(problem.landmarks, problem.data.y[: shape.s])
    row = problem.data.X_test[:1]
    calls = {OURS: partial(model.predict, row), "KernelRidge": partial(peer.predict, row)}
    return Cell(calls, target=3.0)


def gradient(shape):
    model, problem = fitted(shape)
    X, Z, a = problem.data.X, problem.landmarks, model.dual_coef_
    right = 2 * problem.gamma * np.column_stack([a, a[:, None] * Z])

    def numpy():
        sums = np.vstack([C @ right for _, C in problem.kernel_blocks(X, peers.PREDICT_BLOCK)])
        return sums[:, 1:] - sums[:, :1] * X

    return Cell({OURS: partial(model.predict_gradient, X), "NumPy": numpy})


def error_bars(shape):
    model, problem = fitted(shape, uncertainty=True)
    X, gram = problem.data.X, problem.landmark_gram() + 1e-8 * np.eye(shape.s)
    # Any two factors cost the same to solve with.
    roots = [np.asfortranarray(linalg.cholesky(gram + i * np.eye(shape.s))) for i in range(2)]

    def numpy():
        for _, C in problem.kernel_blocks(X, peers.FIT_BLOCK):
            C @ model.dual_coef_
            for root in roots:
                half = linalg.solve_triangular(root, C.T, trans="T", check_finite=False)
                np.einsum("ij,ij->j", half, half)

    return Cell({OURS: partial(model.predict, X, return_std=True), "NumPy": numpy})


def cells(options):
    base = Shape()
    shapes = [
        *(Shape(n, s=s) for n, s in ((200, 64), (2_000_000, 64), (20_000, 1024), (20_000, 8192))),
        *(replace(base, d=d) for d in (1, 100, 784)),
        *(replace(base, outputs=k) for k in (10, 100)),
        *(replace(base, kernel=kernel) for kernel in KERNELS),
        replace(base, precision="float32"),
        *(replace(base, d=d, sparse=True) for d in (784, 50_000)),
    ]
    for shape in shapes:
        yield f"predict {shape}", partial(batch, shape)
    for s, d in ((64, 1), (64, 784), (1024, 12), (1024, 100), (1024, 784), (4096, 12), (4096, 784)):
        yield f"predict one row d={d} s={s}", partial(one_row, Shape(5000, d, s))
    for shape in (Shape(s=64), base, replace(base, d=100)):
        yield f"predict_gradient {shape}", partial(gradient, shape)
        yield f"return_std {shape}", partial(error_bars, shape)

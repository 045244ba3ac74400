"""Kernel matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from kernpress._types import Points
from kernpress.backends.local import local_rows
from kernpress.backends.machine import require_bytes
from kernpress.data.arrays import as_points
from kernpress.data.columns import require_same_order
from kernpress.data.parameters import as_choice, as_threads
from kernpress.fitting.inputs import get_kernel_columns, warn_if_gamma_ignored
from kernpress.model.kernel import Formula, Kernel, Sum, Term, as_formula


def gram(
    X: Any,
    Z: Any = None,
    *,
    kernel: str | Kernel | Term = "rbf",
    gamma: ArrayLike = 1.0,
    degree: int = 3,
    coef0: float = 1.0,
    depth: int = 1,
    precision: str = "float64",
    n_jobs: int | None = None,
) -> Points:
    """The kernel between each row of X and each row of Z.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    Z : array-like or sparse matrix of shape (s, d), default=X
    kernel : str, Kernel or Term, default="rbf"
        A name, or a fitted model's `kernel_`, one of its `terms`, or a combination of their
        `factors`. X and Z may then be frames like the model's.
    gamma, degree, coef0, depth, n_jobs
        As in `KernelRegressor`.
    precision : {"float64", "float32"}, default="float64"

    Returns
    -------
    ndarray of shape (n, s), of that precision

    Examples
    --------
    >>> gram([[0.0], [1.0]], gamma=0.5).round(3).tolist()
    [[1.0, 0.607], [0.607, 1.0]]
    """
    if isinstance(kernel, Term):
        kernel = Sum((kernel,), getattr(kernel.factors[0], "columns", None))
    elif isinstance(kernel, Formula):
        kernel = 1 * kernel
    columns = get_kernel_columns(kernel)

    def read(values: Any, name: str) -> Points:
        return columns.encode_landmarks(values) if columns else as_points(values, name, sparse=True)

    points = read(X, "X")
    others = points if Z is None else read(Z, "Z")
    require_same_order(X, Z, "Z")
    (n, d), s = points.shape, others.shape[0]
    if others.shape[1] != d:
        raise ValueError(f"Z must have X's {d} columns, got {others.shape[1]}")
    if issparse(others) and not issparse(points):
        # Wide sparse Z may be far too large to make dense, and X is dense already.
        points = as_points(csr_array(points), "X", sparse=True)
    formula = kernel if columns else as_formula(kernel, gamma, degree, coef0, depth, d)
    warn_if_gamma_ignored(gamma, 1.0, formula)
    rows = local_rows(points, formula, as_threads(n_jobs))
    as_choice(precision, "precision", ("float64", "float32"))
    require_bytes(
        n * s * np.dtype(precision).itemsize,
        f"a {n} by {s} kernel matrix",
        lambda: "pass X in blocks",
    )
    return np.asarray(rows.kernel_matrix(rows.as_landmarks(others), precision))

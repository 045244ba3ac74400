"""Validates the `kernel`, `gamma` and `landmarks` parameters against the training rows."""

import copy
import warnings
from typing import Any

import numpy as np

from kernpress._types import Points
from kernpress.backends.local import LocalRows, PrecomputedRows, local_rows
from kernpress.backends.records import Landmarks
from kernpress.data.arrays import as_points
from kernpress.data.columns import Columns
from kernpress.data.parameters import as_choice, as_threads, is_auto
from kernpress.data.precomputed import as_row_indices, require_gram
from kernpress.model.kernel import Formula, Kernel, Sum, as_kernel


def create_formula(name: Any, gamma: Any, degree: Any, coef0: Any, depth: Any, d: int) -> Formula:
    """Return the formula of a kernel name or a callable. A gamma of "auto" becomes 1."""
    if not callable(name):
        return as_kernel(name, 1.0 if is_auto(gamma) else gamma, degree, coef0, depth, d)
    # A copy, since scikit-learn's kernel objects change with the estimator's set_params.
    function = copy.deepcopy(name) if hasattr(name, "set_params") else name
    return Formula("callable", np.empty(0), function=function)


def get_kernel_columns(kernel: Any) -> Columns | None:
    """Return the columns of a fitted model's `kernel_`, or None for a name. Refuse any other."""
    columns = kernel.columns if isinstance(kernel, Sum) else None
    is_fitted = isinstance(columns, Columns) and all(isinstance(f, Formula) for f in kernel.factors)
    if isinstance(kernel, Kernel) and not is_fitted:
        raise ValueError(f"kernel must be a name or a fitted model's kernel_, got {kernel!r}")
    return columns


def warn_if_gamma_ignored(gamma: Any, default: Any, kernel: Any) -> None:
    """Warn if the kernel has no gamma, unless a fitted `kernel_` comes with its own `gamma_`."""
    if isinstance(kernel, Sum) and kernel.columns is not None:
        default = (
            default if np.ndim(gamma) == 0 else kernel.compute_column_gammas(kernel.columns.count)
        )
    if not (getattr(kernel, "has_gamma", False) or np.array_equal(gamma, default)):
        message = f"gamma has no effect on a {kernel.name} kernel, got {gamma!r}: leave it out"
        warnings.warn(message, stacklevel=4)


def create_training_rows(
    points: Points, kernel: Formula, n_jobs: Any, in_full: bool = False
) -> LocalRows:
    rows = local_rows(points, kernel, as_threads(n_jobs))
    if isinstance(rows, PrecomputedRows):
        require_gram(points, in_full=in_full)
    return rows


def as_landmark_source(
    landmarks: Any, rows: LocalRows, strategies: tuple[str, ...] = ("auto", "leverage", "uniform")
) -> str | Landmarks:
    """Return the name of a sampling strategy, or the given landmarks."""
    if isinstance(landmarks, str):
        return as_choice(landmarks, "landmarks", strategies)
    if isinstance(landmarks, Landmarks):
        return landmarks
    if isinstance(rows, PrecomputedRows):
        return rows.landmarks(as_row_indices(landmarks, "landmarks", rows.X.shape[0]))
    points = as_points(landmarks, "landmarks", sparse=True)
    if points.shape[1] != (d := rows.X.shape[1]):
        raise ValueError(f"landmarks must have X's {d} columns, got {points.shape[1]}")
    return rows.as_landmarks(points)

"""The public `spectrum`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import eigvalsh

from kernpress._types import Indices
from kernpress.backends.blas import serial_blas
from kernpress.backends.dask import is_dask
from kernpress.backends.local import LocalRows, local_rows
from kernpress.backends.records import Landmarks
from kernpress.data import parameters
from kernpress.data.arrays import as_points
from kernpress.data.chunks import Chunks
from kernpress.data.precomputed import require_gram
from kernpress.fitting.inputs import get_kernel_columns, warn_if_gamma_ignored
from kernpress.fitting.solvers.selection import select_landmarks
from kernpress.inspection.nystrom import (
    decompose,
    explaining_indefinite,
    mean_diagonal,
    relative_rounding,
)
from kernpress.inspection.spectrum import Spectrum
from kernpress.model.kernel import Sum, as_kernel

# Enough rows to know each column's spread to about 1%.
_SCALE_ROWS = 4096
# Rows fetched from a Dask collection for each landmark, to draw the landmarks from.
_ROWS_PER_LANDMARK = 32


def _with_standard_gamma(rows: LocalRows, rng: np.random.Generator) -> LocalRows:
    n, d = rows.X.shape
    sample = rows.X if n <= _SCALE_ROWS else rows.X[np.sort(rng.choice(n, _SCALE_ROWS, False))]
    centre = sample.mean(axis=0) * rows.kernel.is_stationary
    with np.errstate(over="ignore"):
        spread = np.sqrt(np.mean((sample - centre) ** 2, axis=0, dtype=np.float64))
    varies = np.ptp(sample, axis=0) > 0 if rows.kernel.is_stationary else sample.any(axis=0)
    for j in np.flatnonzero(varies & ~((spread > 1e-140) & (spread < 1e140))):
        raise ValueError(f"column {j} of X varies by {np.ptp(sample[:, j]):.3g}: rescale it")
    gamma = np.where(varies, spread, np.inf) ** -rows.kernel.gamma_power
    return replace(rows, kernel=replace(rows.kernel, gamma=gamma / d))


def spectrum(
    X: Any,
    *,
    kernel: str | Sum = "rbf",
    gamma: Any = "auto",
    n_components: int = 1000,
    degree: int = 3,
    coef0: float = 1.0,
    depth: int = 1,
    delta: float = 0.05,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Spectrum:
    """The leading eigenvalues of K/n for the n rows of X, with error brackets.

    It takes O(n·s²) time and O(n + s²) memory for s landmarks, drawn by ridge leverage. `Spectrum`
    says which outputs are guarantees, which hold with probability, and which are estimates.

    Parameters
    ----------
    X : array-like of shape (n, d), or (n, n) if precomputed
        A Dask array or frame works too, unless the kernel is precomputed.
    kernel : str or Kernel, default="rbf"
        A name, a fitted model's `kernel_`, or "precomputed". The guarantees then assume that X is
        positive semidefinite, which is checked only in part.
    gamma : "auto", float or array-like of shape (d,), default="auto"
        "auto" standardises the columns and divides by d. The result reports the values.
    n_components : int, default=1000
        The most landmarks, and so eigenvalues. More narrow the brackets.
    delta : float, default=0.05
        The chance that `probable_upper` fails.
    degree, coef0, depth, n_jobs, random_state
        As in `KernelRegressor`.

    Returns
    -------
    Spectrum

    Examples
    --------
    >>> found = spectrum(np.linspace(0, 1, 2000)[:, None], n_components=50, random_state=0)
    >>> found.decay.kind
    'exponential'
    >>> lower, estimate, upper = found.effective_dimension(1e-4)
    >>> upper - lower < 0.001
    True
    """
    columns = get_kernel_columns(kernel)
    if columns is not None and is_dask(X) and columns.needs_encoding:
        raise ValueError("a kernel_ of text or dates needs X in memory, got a Dask collection")
    chunks = Chunks(X) if is_dask(X) else None
    budget = parameters.as_count(n_components, "n_components")
    threads, seed = parameters.as_threads(n_jobs), parameters.as_seed(random_state)
    if chunks is not None and kernel == "precomputed":
        raise ValueError("kernel='precomputed' needs X in memory, got a Dask collection")
    points = (
        (columns.encode(X) if columns else as_points(X, "X"))
        if chunks is None
        else chunks.take(chunks.draw_indices(max(_SCALE_ROWS, _ROWS_PER_LANDMARK * budget), seed))[
            0
        ]
    )
    auto = parameters.is_auto(gamma)
    template: Any = (
        kernel
        if columns
        else as_kernel(kernel, 1.0 if auto else gamma, degree, coef0, depth, points.shape[1])
    )
    delta = parameters.as_probability(delta, "delta")
    # A stream of its own, since the probes must not depend on the landmarks.
    rng = np.random.default_rng([seed, 1])
    rows = local_rows(points, template, threads)
    warn_if_gamma_ignored(gamma, "auto", template)
    if not template.is_named:
        # The brackets allow for this much error in each of two mirrored entries, and no more.
        require_gram(points, 2 * relative_rounding(rows, 0))
    elif auto and template.has_gamma:
        rows = _with_standard_gamma(rows, rng)

    whole = rows if chunks is None else chunks.create_rows(lambda *_: (None, None), rows, n_jobs)

    def rows_at(indices: Indices) -> LocalRows:
        return (
            replace(rows, selection=indices)
            if chunks is None
            else replace(rows, X=chunks.take(indices)[0])
        )

    trace = mean_diagonal(whole)
    with serial_blas(), explaining_indefinite(rows):
        landmarks, _ = select_landmarks(rows, "leverage", budget, 0.0, seed)
        landmarks = landmarks if chunks is None else Landmarks(landmarks.points)
        parts = decompose(rows, whole, rows_at, landmarks, trace, delta, rng)
        eigenvalues = np.maximum(eigvalsh(parts.moments)[::-1][: whole.size()], 0)
    # The brackets are derived from it.
    eigenvalues.flags.writeable = False
    gamma = template.compute_column_gammas(columns.count) if columns else rows.kernel.gamma
    return Spectrum(eigenvalues, whole.size(), template.name, gamma, parts)

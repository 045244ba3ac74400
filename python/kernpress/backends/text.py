"""Typed wrappers of the core's functions for text terms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats
from kernpress.backends import extension
from kernpress.backends.local import LocalRows


def compute_mixture_likelihood(
    rows: LocalRows, grams: NDArray[np.float32], amplitudes: Floats, *observations: Any
) -> tuple[float, float, Floats]:
    """Return the negative log likelihood of n `rows` under the kernel Σ amplitudes·grams (t, n, n).

    Its derivatives in log alpha and in the log amplitudes follow. `observations` are as for
    `Passes.likelihoods`.
    """
    return extension.core.compute_mixture_likelihood(rows, grams, amplitudes, *observations)


def solve_sparse_ridge(
    X: Any, targets: Floats, weights: Floats, alpha: float, tol: float, max_iter: int, threads: int
) -> Floats:
    """Return the (d, c) ridge solutions on CSR `X` for each column of `targets` and `weights`."""
    return extension.core.solve_sparse_ridge(X, targets, weights, alpha, tol, max_iter, threads)

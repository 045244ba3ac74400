"""Checks kernel matrices that users computed themselves."""

import itertools
from typing import Any

import numpy as np

from kernpress._types import Indices, Points

# Tolerance relative to the largest entry. It admits a matrix that was computed in float32.
DEFAULT_TOLERANCE = 1e-5
# A square tile of this size stays in cache.
TILE_SIZE = 192
# The eigenvalues of a submatrix of this size are quick to compute.
MAX_SAMPLE_ROWS = 512
# A fit on landmarks reads a small part of the matrix, and would take less time than checking all.
MAX_SAMPLED_TILES = 128


def require_gram(
    matrix: Points, tolerance: float = DEFAULT_TOLERANCE, in_full: bool = True
) -> None:
    """Require a square, symmetric and, as far as O(n²) work can tell, semidefinite matrix.

    Unless `in_full` is true, only a sample of a large matrix's tiles is checked.
    """
    n = len(matrix)
    if matrix.shape != (n, n):
        raise ValueError(f"a precomputed X must be square, got shape {matrix.shape}")
    # A semidefinite matrix has its largest entry on the diagonal.
    diagonal = matrix.diagonal().astype(np.float64)
    scale = float(np.abs(diagonal).max() or np.abs(matrix).max() or 1.0)
    roots = np.sqrt(np.maximum(diagonal, 0))
    corners = list(itertools.combinations_with_replacement(range(0, n, TILE_SIZE), 2))
    for top, left in corners[:: 1 if in_full else 1 + len(corners) // MAX_SAMPLED_TILES]:
        rows, columns = slice(top, top + TILE_SIZE), slice(left, left + TILE_SIZE)
        tile = np.array(matrix[rows, columns], np.float64)
        with np.errstate(over="ignore"):
            excesses = {"symmetric": np.abs(tile - matrix[columns, rows].T)}
        if max(tile.max(), -tile.min()) > roots[rows].min() * roots[columns].min():
            excesses["positive semidefinite"] = np.abs(tile) - np.outer(roots[rows], roots[columns])
        for requirement, excess in excesses.items():
            if excess.max() > tolerance * scale:
                i, j = np.add(np.unravel_index(excess.argmax(), excess.shape), (top, left))
                raise ValueError(
                    f"a precomputed X must be {requirement}, got "
                    f"{matrix[np.ix_([i, j], [i, j])].tolist()} in rows and columns {i} and {j}"
                )
    stride = -(-n // MAX_SAMPLE_ROWS)
    sample = matrix[::stride, ::stride].astype(np.float64) / scale
    # Independent rounding errors move an eigenvalue by about √n times their size.
    if (eigenvalue := np.linalg.eigvalsh(sample)[0]) < -tolerance * np.sqrt(len(sample)):
        raise ValueError(
            "a precomputed X must be positive semidefinite, "
            f"got an eigenvalue of {eigenvalue * scale:.3g} or less"
        )


def as_row_indices(values: Any, name: str, n: int) -> Indices:
    """Return the landmarks of a precomputed kernel, which are indices of its n rows."""
    indices = np.asarray(values)
    if not (indices.ndim == 1 and indices.size and indices.dtype.kind in "iu") or not (
        0 <= indices.min() <= indices.max() < n
    ):
        raise ValueError(
            f"{name} of a precomputed kernel must be row indices from 0 to {n - 1}, got {values!r}"
        )
    return indices.astype(np.intp)

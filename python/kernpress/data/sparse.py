"""Converts and checks SciPy's sparse matrices."""

from typing import Any

import numpy as np
import scipy.sparse

from kernpress._types import Sparse


def as_csr(matrix: Any, name: str) -> Sparse:
    """Return a finite float64 CSR matrix in canonical format. `matrix` is never changed."""
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a non-empty, real, 2D sparse matrix, "
            f"got shape {matrix.shape} of {matrix.dtype}"
        )
    try:
        if hasattr(matrix, "check_format"):
            # check_format may rebind the arrays of its matrix, so it is run on a shallow copy.
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from error
    rows = scipy.sparse.csr_array(matrix, dtype=np.float64)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    for index in np.flatnonzero(~np.isfinite(rows.data))[:1]:
        problem = "NaN" if np.isnan(rows.data[index]) else "infinity"
        raise ValueError(
            f"column {rows.indices[index]} of {name} contains {problem}: "
            "impute it (with SimpleImputer, say) or drop those rows"
        )
    # The core reads 64-bit indices, and would otherwise convert them at every call.
    rows.indices, rows.indptr = (
        part.astype(np.int64, copy=False) for part in (rows.indices, rows.indptr)
    )
    return rows

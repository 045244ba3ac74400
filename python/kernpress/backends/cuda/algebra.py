"""Dense products and factors through cuBLAS and cuSOLVER: the core's `Algebra`."""

from typing import NamedTuple

import cupy
import cupy.cublas
import numpy as np
from cupy_backends.cuda.libs import cublas, cusolver
from cupyx.scipy.linalg import solve_triangular

from kernpress._types import Floats
from kernpress.backends.cuda.gpu import Array


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return a @ b, row-major. Contiguous factors of either order are not copied."""
    return cupy.cublas.gemm("N", "N", a, b, cupy.empty((a.shape[0], b.shape[1]), a.dtype))


# CuPy's own sums would each take seconds to compile.
def sum_columns(a: Array) -> Array:
    return multiply_matrices(cupy.ones((1, a.shape[0])), a)[0]


def sum_rows(a: Array) -> Array:
    return sum_columns(a.T)


def sum_segments(a: Array, length: int) -> Array:
    """Sum each segment of `length` consecutive rows."""
    if length == 1:
        return a
    segments = a.reshape(-1, length, a.shape[1])
    return cupy.matmul(cupy.ones((len(segments), 1, length)), segments)[:, 0]


class CholeskyFactor(NamedTuple):
    """The Cholesky factor R, in the lower triangle of a column-major matrix."""

    matrix: Array

    def solve(self, columns: Array, transposed: bool = False) -> Array:
        """R⁻¹ or R⁻ᵀ times `columns`, which are overwritten if they are column-major."""
        return solve_triangular(
            self.matrix, columns, "T" if transposed else "N", lower=True, overwrite_b=True
        )


class CudaAlgebra:
    """A matrix is a column-major array, of which at least the lower triangle is set."""

    def diagonal(self, a: Array | CholeskyFactor) -> Floats:
        if isinstance(a, CholeskyFactor):
            return np.asarray(self.diagonal(a.matrix) ** 2)
        return np.asarray(a.diagonal().get())

    def lower(self, a: Array | CholeskyFactor) -> Floats:
        if not isinstance(a, CholeskyFactor):
            return np.asarray(np.tril(a.get(order="F")))
        unit_lower = self.lower(a.matrix)
        diagonal = unit_lower.diagonal().copy()
        unit_lower /= diagonal
        np.fill_diagonal(unit_lower, diagonal**2)
        return unit_lower

    def multiply(self, gram: Array, v: Floats) -> Floats:
        return np.asarray(multiply_matrices(gram, cupy.asarray(v)).get())

    def factor(
        self, a: Array, weight: float, b: Array | None, ridge: Floats
    ) -> CholeskyFactor | None:
        # Elementwise work is quickest on row-major views, and this way needs no fourth matrix.
        s = len(ridge)
        if b is None:
            total = a.T.copy()
        else:
            total = b.T * weight
            total += a.T
        total.ravel()[:: s + 1] += cupy.asarray(ridge)

        # cupy.linalg.cholesky would work on a copy.
        problem = (
            cupy.cuda.device.get_cusolver_handle(),
            cublas.CUBLAS_FILL_MODE_LOWER,
            s,
            total.data.ptr,
            s,
        )
        size = cusolver.dpotrf_bufferSize(*problem)
        workspace, failed_at = cupy.empty(size), cupy.empty(1, np.int32)
        cusolver.dpotrf(*problem, workspace.data.ptr, size, failed_at.data.ptr)
        succeeded = failed_at.get()[0] == 0 and np.isfinite(self.diagonal(total)).all()
        return CholeskyFactor(total.T) if succeeded else None

    def solve_root(self, factor: CholeskyFactor, v: Floats, transposed: bool) -> Floats:
        return np.asarray(factor.solve(cupy.asarray(v), transposed).get(order="F"))

    def inverse_diagonal(self, factor: CholeskyFactor, count: int) -> Floats:
        first = len(factor.matrix) - count
        corner = CholeskyFactor(cupy.asfortranarray(factor.matrix[first:, first:]))
        inverse = corner.solve(cupy.eye(count).T)
        inverse *= inverse
        return np.asarray(sum_columns(inverse).get())

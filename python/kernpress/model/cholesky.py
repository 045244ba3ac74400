"""A Cholesky factor to which rows can be appended. The arithmetic is in the C++ core."""

from dataclasses import dataclass

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.passes import solve_cholesky


@dataclass(frozen=True, eq=False)
class CholeskyFactor:
    """The lower triangular R with RRᵀ = A, stored in column-major blocks.

    The first n rows of A are factored in a permuted order. The m rows appended later follow in
    their own order and in separate blocks, so that appending never copies `head`.
    """

    head: Floats  # (n, n): the LDLᵀ factor of the first rows
    order: Indices  # (n,): row i of `head` is row order[i] of A
    cross: Floats  # (n, m): the block of R below `head`, transposed
    corner: Floats  # (m, m): the LDLᵀ factor of the appended rows' Schur complement

    @classmethod
    def from_ldlt(cls, head: Floats, order: Indices) -> CholeskyFactor:
        """Wrap the LDLᵀ factor of A[order][:, order]."""
        return cls(head, order, np.empty((len(order), 0)), np.empty((0, 0)))

    def solve(self, b: Floats, threads: int) -> Floats:
        """Compute R⁻¹b for b of shape (n + m, k)."""
        return solve_cholesky(self, b, threads)

    def solve_transposed(self, b: Floats, threads: int) -> Floats:
        """Compute R⁻ᵀb for b of shape (n + m, k)."""
        return solve_cholesky(self, b, threads, transposed=True)

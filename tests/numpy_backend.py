"""A dense NumPy back end: the protocol of cpp/bindings/python_backend.hpp at its smallest.

cpp/kernpress/passes/rows.hpp and linalg/algebra.hpp define the methods. Landmarks arrive as a
(points, rows) pair. Everything here is float64, whatever precision is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular


class NumpyAlgebra:
    """A matrix is a 2-D array, and a factor is the Cholesky root R in a `Root`."""

    @dataclass
    class CholeskyFactor:
        lower: np.ndarray

    def diagonal(self, a):
        return np.diag(a.lower) ** 2 if isinstance(a, self.CholeskyFactor) else np.diag(a)

    def multiply(self, gram, v):
        return gram @ v

    def factor(self, a, weight, b, ridge):
        total = a + np.diag(ridge) + (0 if b is None else weight * b)
        try:
            return self.CholeskyFactor(np.linalg.cholesky(total))
        except np.linalg.LinAlgError:
            return None

    def solve_root(self, factor, v, transposed):
        return solve_triangular(factor.lower, v, lower=True, trans=int(transposed))


@dataclass(frozen=True, eq=False)
class NumpyRows:
    X: np.ndarray
    y: np.ndarray  # (n, k)
    w: np.ndarray
    kernel: Callable  # (X, Z) -> their kernel matrix

    threads = 1
    algebra = NumpyAlgebra()

    def size(self):
        return len(self.X)

    def outputs(self):
        return self.y.shape[1]

    def entry_cost(self):
        return float(self.X.shape[1])

    def subset(self, rows):
        return replace(self, X=self.X[rows], y=self.y[rows], w=self.w[rows])

    def gather(self, rows):
        return self.X[rows], rows

    def fingerprints(self, rows):
        return np.array([hash(tuple(point)) % 2**64 for point in self.X[rows]], np.uint64)

    def weights(self):
        return self.w

    def targets(self):
        return self.y

    def diagonal(self):
        blocks = np.array_split(self.X, len(self.X) // 100 + 1)
        return np.concatenate([np.diag(self.kernel(block, block)) for block in blocks])

    def predict(self, landmarks, coefficients, precision):
        return self._design(landmarks) @ coefficients

    def whitened_norms(self, landmarks, factor):
        C = self.kernel(self.X, landmarks[0])
        return np.sum(self.algebra.solve_root(factor, C.T, False) ** 2, axis=0)

    def normal_matrix(self, landmarks, buckets, seed, precision, whitener):
        n, s = len(self.X), len(landmarks[0])
        columns = np.sqrt(self.w)[:, None] * np.hstack([self._design(landmarks), self.y])
        if buckets < n:
            rng = np.random.default_rng(seed)
            signed = rng.choice([-1.0, 1.0], (n, 1)) * columns
            columns = np.zeros((buckets, columns.shape[1]))
            np.add.at(columns, rng.permutation(n) % buckets, signed)
        F = columns[:, :s]
        if whitener is not None:
            F[:] = self.algebra.solve_root(whitener, F.T, False).T
        return F.T @ F, columns[:, : s + 1].T @ columns[:, s:], 0.0

    def totals(self):
        return self.w.sum(), self.w @ self.y**2

    def normal_product(self, landmarks, coefficients, outputs, precision):
        design = self._design(landmarks)
        u = design @ coefficients - (self.y[:, outputs] if len(outputs) else 0)
        return design.T @ (self.w[:, None] * u), self.w @ u**2, self.w @ np.sqrt(np.abs(u))

    def gram(self, landmarks):
        return self.kernel(landmarks[0], landmarks[0])

    def float32_error(self, landmarks, coefficients):
        return np.zeros(coefficients.shape[1])

    def _design(self, landmarks):
        return np.column_stack([self.kernel(self.X, landmarks[0]), np.ones(len(self.X))])

"""The normal equations of a Nyström fit as arrays, for callers that need more than a solution."""

from dataclasses import dataclass

import numpy as np

from kernpress._types import Floats
from kernpress.backends.dask import Rows
from kernpress.backends.passes import multiply_lower, solve_lower, solve_moments
from kernpress.backends.records import Landmarks


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted sums over the rows of their whitened features F = CR⁻ᵀ and their targets y.

    C holds the kernel values of the rows against the s landmarks, and Ω the rows' weights.
    """

    root: Floats  # (s, s): the Cholesky factor R of the landmarks' Gram matrix
    matrix: Floats  # (s, s): FᵀΩF
    border: Floats  # (s + 1, 1 + k): [F 1]ᵀΩ[1 y]
    threads: int

    @classmethod
    def from_rows(cls, rows: Rows, landmarks: Landmarks, nugget: float = 0.0) -> Moments:
        """Compute the sums in one pass, with `nugget` added to the Gram matrix's diagonal."""
        return cls(*rows.feature_moments(landmarks, nugget)[:3], rows.threads)

    @property
    def total_weight(self) -> float:
        return float(self.border[-1, 0])

    @property
    def feature_means(self) -> Floats:
        return self.border[:-1, 0] / self.total_weight

    @property
    def target_means(self) -> Floats:
        return self.border[-1, 1:] / self.total_weight

    def compute_sides(self, centred: bool = False) -> Floats:
        """Return the right-hand sides FᵀΩy, (s, k). If `centred`, y's mean is subtracted first."""
        return self.border[:-1, 1:] - centred * np.outer(self.border[:-1, 0], self.target_means)

    def unwhiten(self, whitened: Floats) -> Floats:
        """Convert coefficients w of the features to those of the kernel functions, R⁻ᵀw."""
        return solve_lower(self.root, whitened, self.threads, transposed=True)

    def solve(self, alphas: Floats, intercept: bool) -> Floats:
        """Solve for the ridge coefficients, one alpha per output: (s + 1, k), intercept last."""
        solution = np.empty_like(self.border[:, 1:])
        for alpha in np.unique(alphas):
            whitened, _ = solve_moments(self.matrix, self.border, alpha, intercept, self.threads)
            solution[:, alphas == alpha] = whitened[:, alphas == alpha]
        return np.vstack([self.unwhiten(solution[:-1]), solution[-1]])

    def compute_metric(self, alpha: float, intercept: bool) -> Floats:
        """Compute the Cholesky factor M of half the ridge objective's Hessian, (s, s).

        Changing the optimal coefficients by e raises the objective by ‖Mᵀe‖², once the intercept
        is refitted.
        """
        _, factor = solve_moments(self.matrix, self.border, alpha, intercept, self.threads)
        return multiply_lower(self.root, factor, self.threads)

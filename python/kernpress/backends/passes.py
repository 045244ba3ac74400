"""Typed wrappers of the C++ core: functions on arrays, and passes as methods of their rows.

The headers in cpp/kernpress define each operation. An LDLᵀ factor is a column-major array with D on
its diagonal, L below it and uninitialised values above it. Its root R is L√D.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices, Points
from kernpress.backends import extension
from kernpress.backends.records import Kernel, Landmarks, SolveSettings

# Coefficients (s + 1, k) with the intercept last, and the solver's report.
type Solution = tuple[Floats, Any]
# The value, and its gradient with respect to the landmarks.
type Objective = tuple[float, Floats]
# solve(alphas, weights, targets), and the leave-one-out estimates for the last solve.
type AllRowsSolver = tuple[
    Callable[[Floats, Floats, Floats], tuple[Solution, Floats, Floats]],
    Callable[[], tuple[Floats, Floats]],
    Callable[[], None],
]


class RowSystem(NamedTuple):
    """An exact fit's posterior for one alpha: see posterior/row_posterior.hpp."""

    factor: Any  # a kernpress.model.cholesky.CholeskyFactor: R, with RRᵀ = K + alpha·Ω⁻¹
    whitened_ones: Floats  # R⁻¹1
    intercept: bool


class LandmarkSystem(NamedTuple):
    """A Nyström fit's posterior for one alpha: see posterior/landmark_posterior.hpp."""

    prior_root: Floats
    factor: Floats
    ridge: float
    sums: Floats
    intercept: bool


type System = RowSystem | LandmarkSystem


def predictor(landmarks: Landmarks) -> Callable[[Any, Floats, str], Floats]:
    """Return predict(rows, coefficients, precision), which packs the landmarks only once."""
    return extension.core.predictor(landmarks)


def create_sum_predictor(
    kernel: Kernel, landmarks: Landmarks, coefficients: Floats, precision: str
) -> Callable[[Points, int], Floats]:
    """Return predict(X, threads) for a Sum of the terms that predict/predictor.hpp allows."""
    return extension.core.create_sum_predictor(
        kernel.layout, landmarks.points, coefficients, precision
    )


def sufficient_chances(leverage_bounds: Floats, delta: float) -> Floats:
    return extension.core.sufficient_chances(leverage_bounds, delta)


def solve_moments(
    normal: Floats, border: Floats, alpha: float, intercept: bool, threads: int
) -> tuple[Floats, Floats]:
    """Solve whitened normal equations. Also returns their Cholesky factor, intercept eliminated."""
    return extension.core.solve_moments(normal, border, alpha, intercept, threads)


def factor(lower: Floats, ridge: Floats, threads: int) -> Floats:
    """Compute the LDLᵀ factor of a positive semidefinite lower triangle plus diag(ridge)."""
    return extension.core.factor(lower, ridge, threads)


def factor_with_pivoting(
    lower: Floats, scales: Floats, tolerance: float, threads: int
) -> tuple[Floats, Indices]:
    """Compute L (n, rank) with LLᵀ ≈ a positive semidefinite matrix, and L's pivot rows.

    It stops once no remaining diagonal entry exceeds `tolerance` times its entry of `scales`.
    """
    return extension.core.factor_with_pivoting(lower, scales, tolerance, threads)


def solve_root(factor: Floats, b: Floats, threads: int, transposed: bool = False) -> Floats:
    """Compute R⁻¹b, or R⁻ᵀb if `transposed`, for the root R of an LDLᵀ factor."""
    return _solve_on_copy(extension.core.solve_root, factor, b, transposed, threads)


def solve_lower(lower: Floats, b: Floats, threads: int, transposed: bool = False) -> Floats:
    """Compute R⁻¹b, or R⁻ᵀb if `transposed`, for a lower triangular R with a positive diagonal."""
    return _solve_on_copy(extension.core.solve_lower, lower, b, transposed, threads)


def solve_cholesky(factor: Any, b: Floats, threads: int, transposed: bool = False) -> Floats:
    """Compute R⁻¹b, or R⁻ᵀb if `transposed`, for a kernpress.model.cholesky.CholeskyFactor R."""
    return _solve_on_copy(extension.core.solve_cholesky, factor, b, transposed, threads)


def _solve_on_copy(solve: Callable[..., None], factor: Any, b: Floats, *options: Any) -> Floats:
    """Run one of the core's in-place solves on a copy of the vector or matrix b."""
    solution = np.array(b, np.float64, order="F")
    solve(factor, solution[:, None] if b.ndim == 1 else solution, *options)
    return solution


def inverse_diagonal(factor: Floats, threads: int) -> Floats:
    """Compute the diagonal of a matrix's inverse from its LDLᵀ factor."""
    return extension.core.inverse_diagonal(factor, threads)


def multiply_lower(a: Floats, b: Floats, threads: int) -> Floats:
    """Multiply two lower triangular matrices that have zeros above the diagonal."""
    return extension.core.multiply_lower(a, b, threads)


def select_forward(metric: Floats, correlations: Floats, count: int, threads: int) -> Indices:
    """Select up to `count` candidates by orthogonal least squares: see landmarks/greedy.hpp."""
    return extension.core.select_forward(metric, correlations, count, threads)


def eliminate_backward(root: Floats, normal: Floats, count: int, threads: int) -> Indices:
    """Find the `count` landmarks that a Nyström approximation needs least, greedily."""
    return extension.core.eliminate_backward(root, normal, count, threads)


def factor_normal_matrix(
    normal: Floats, sums: Floats, intercept: bool, alpha: float, threads: int
) -> tuple[Floats, float]:
    """Compute the `factor` and `ridge` of a LandmarkSystem from a packed normal matrix."""
    return extension.core.factor_normal_matrix(normal, sums, intercept, alpha, threads)


def solve_system(system: System, sides: Floats, threads: int) -> Floats:
    """Solve for the coefficients: (s + 1, k), intercept last.

    `sides` is R⁻¹y for a RowSystem, and [F 1]ᵀΩy for a LandmarkSystem.
    """
    return extension.core.solve_system(system, sides, threads)


def compute_log_determinant(system: System, threads: int) -> float:
    """Compute the log-determinant term of the marginal likelihood."""
    return extension.core.compute_log_determinant(system, threads)


def compute_quadratic_forms(system: RowSystem, sides: Floats) -> Floats:
    """Compute yᵀPy for each column of `sides` = R⁻¹y, where Py are the coefficients."""
    return extension.core.compute_quadratic_forms(system, sides)


def compute_precisions(system: RowSystem, indices: Indices, threads: int) -> Floats:
    """Compute the entries `indices` of P's diagonal, where Py are the coefficients."""
    return extension.core.compute_precisions(system, indices, threads)


def compute_leave_one_out(
    residuals: Floats, freedom: Floats, shares: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """Compute the leave-one-out errors and posterior variances of m measurements, each (m, k).

    Measurement i has the fraction `shares[i]` of the total weight of its unique row. `residuals`
    is its y minus the fitted value, `freedom` is 1 - leverage of the unique row, and `noise` is
    alpha over that row's total weight. `shares` is (m,), and `freedom` may be (m, 1).
    """
    freedom = np.broadcast_to(freedom, residuals.shape)
    return extension.core.compute_leave_one_out(residuals, freedom, shares, noise)


class Sums:
    """The operations that need only sums over the rows, and so run on every back end."""

    def ridge_path(
        self: Any, landmarks: Landmarks, settings: SolveSettings
    ) -> Callable[[Floats, Any], Solution]:
        return extension.core.ridge_path(self, landmarks, settings)

    def feature_moments(
        self: Any, landmarks: Landmarks, nugget: float = 0.0, buckets: int = sys.maxsize
    ) -> tuple[Floats, Floats, Floats, float]:
        return extension.core.feature_moments(self, landmarks, nugget, buckets)


class Passes(Sums):
    """The operations that need the rows in this process."""

    def kernel_matrix(self: Any, landmarks: Landmarks, precision: str = "float64") -> Any:
        return extension.core.kernel_matrix(self, landmarks, precision)

    def predict(self: Any, landmarks: Landmarks, a: Floats, precision: str = "float64") -> Floats:
        return extension.core.predict(self, landmarks, a, precision)

    def input_gradients(self: Any, landmarks: Landmarks, a: Floats) -> Floats:
        return extension.core.input_gradients(self, landmarks, a)

    def whitened_features(self: Any, landmarks: Landmarks, root: Floats, precision: str) -> Any:
        return extension.core.whitened_features(self, landmarks, root, precision)

    def compute_variance_parts(self: Any, landmarks: Landmarks, system: System) -> Floats:
        """Compute the diagonals of K − EᵀE and of OᵀO, (n, 2): see posterior/posterior.hpp."""
        return extension.core.compute_variance_parts(self, landmarks, system)

    def compute_covariance_factors(
        self: Any, landmarks: Landmarks, system: System
    ) -> tuple[Floats, Floats, Floats]:
        """Compute E and O of the posterior covariance K − EᵀE + OᵀO, and the variance parts."""
        return extension.core.compute_covariance_factors(self, landmarks, system)

    def add_to_factor(
        self: Any, all_landmarks: Landmarks, factor: Any, sides: Floats, alpha: float
    ) -> tuple[Floats, Floats, Floats]:
        """Append these rows to a CholeskyFactor R. Returns its new cross, corner and R⁻¹[1 y]."""
        return extension.core.add_rows_to_factor(self, all_landmarks, factor, sides, alpha)

    def add_to_normal_equations(
        self: Any, landmarks: Landmarks, prior_root: Floats, normal: Floats, sums: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return `normal` and `sums` with these rows added, and [F 1]ᵀΩy over these rows."""
        return extension.core.add_rows_to_normal_equations(
            self, landmarks, prior_root, normal, sums
        )

    def nearest(self: Any, observed: Landmarks, count: int) -> Indices:
        return extension.core.nearest(self, observed, count)

    def diagonal(self: Any) -> Floats:
        return extension.core.diagonal(self)

    def fingerprints(self: Any) -> NDArray[np.uint64]:
        return extension.core.fingerprints(self)

    def gram_root(self: Any, landmarks: Landmarks) -> tuple[Floats, float]:
        return extension.core.gram_root(self, landmarks)

    def unexplained(self: Any, landmarks: Landmarks) -> Floats:
        return extension.core.unexplained(self, landmarks)

    def bound_leverage(
        self: Any, ridge: float, risk: float, max_landmarks: int, seed: int
    ) -> Floats | None:
        return extension.core.bound_leverage(self, ridge, risk, max_landmarks, seed)

    def select(self: Any, budget: int, how: str, alpha: float, seed: int) -> tuple[Indices, bool]:
        return extension.core.select_landmarks(self, budget, how, alpha, seed)[1:]

    def factor_and_solve(
        self: Any,
        alphas: Floats,
        intercept: bool,
        leave_one_out_count: int,
        float32_tolerance: float = 0,
    ) -> tuple[Solution, Floats, Floats | None]:
        """Solve (K + alpha·Ω⁻¹)a + b = y exactly, and return (solution, precisions, factor).

        `precisions` (leave_one_out_count, k) is, for the last rows, the diagonal of the matrix P
        with a = Py. `factor` is the LDLᵀ factor of K + alpha·Ω⁻¹, or None if the outputs differ in
        alpha or the factor is on a GPU or in float32. Local rows are solved in float32 if that
        leaves a relative residual within `float32_tolerance`.
        """
        return extension.core.factor_and_solve(
            self, alphas, intercept, leave_one_out_count, float32_tolerance
        )

    def solve_exact(
        self, alphas: Floats, intercept: bool, left_out: int
    ) -> tuple[Solution, Floats, Floats | None]:
        """`factor_and_solve`, with the last rows' leave-one-out errors instead of precisions."""
        solution, precisions, factor = self.factor_and_solve(alphas, intercept, left_out)
        return solution, solution[0][-1 - len(precisions) : -1] / precisions, factor

    def all_rows_solver(self: Any, settings: SolveSettings) -> AllRowsSolver:
        return extension.core.all_rows_solver(self, self.on_host(), settings)

    def local_variances(self: Any, observed: Landmarks, *process: Any) -> Floats:
        return extension.core.local_variances(self, observed, *process)

    def entry_cost(self: Any) -> float:
        return extension.core.entry_cost(self)

    def likelihoods(
        self: Any, batches: list[Indices], *observations: Any, precision: str = "float64"
    ) -> list[Any]:
        arguments: tuple[Any, ...] = *observations, precision
        return extension.core.likelihoods(self, batches, *arguments)

    def training_loss(self: Any, landmarks: Landmarks, alpha: float, intercept: bool) -> Objective:
        return extension.core.training_loss(self, landmarks, alpha, intercept)

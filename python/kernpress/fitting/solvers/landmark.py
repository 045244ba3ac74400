"""Solves in the span of a few landmarks (the Nyström method), on any back end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kernpress._types import Floats
from kernpress.backends.dask import Rows
from kernpress.backends.local import LocalRows
from kernpress.backends.machine import cache_bytes, require_bytes
from kernpress.backends.passes import Solution, compute_leave_one_out
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.report import FitReport
from kernpress.fitting.solvers.base import (
    MIN_ALPHA,
    LeaveOneOut,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    Scores,
    compute_measurement_weights,
)
from kernpress.fitting.solvers.memory import compute_matrix_bytes, require_memory
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.held_out import MAX_CALIBRATION_ROWS, HeldOutPredictions
from kernpress.model.posterior import (
    LandmarkPosterior,
    Posterior,
    compute_squared_norms,
    pack_triangle,
    unpack_triangle,
)

# A normal matrix still preconditions well while the weights differ from its own by less than this
# fraction of their sum.
MAX_WEIGHT_CHANGE = 0.3
# A sketch with this many buckets per landmark overestimates the posterior variance of the
# coefficients by at most 15%.
_BUCKETS_PER_LANDMARK = 4
# Multiply-adds that take a fraction of a second. Within them, a posterior sums over all rows.
_MAX_POSTERIOR_WORK = 2e9
# Multiply-adds for the posterior variances of held-out rows, which take s² each.
_MAX_VARIANCE_WORK = 1e10
# Enough held-out rows to place an interval within two percentage points.
_MIN_VARIANCE_ROWS = 2500
# The mean leverage is a poor estimate of a larger one.
_MAX_ESTIMATED_LEVERAGE = 0.9
# A row with fewer residual degrees of freedom has only rounding error left as its residual.
MIN_FREEDOM = 1e-8


@dataclass(frozen=True, eq=False)
class _LandmarkSolution(RidgeSolution):
    probe_coefficients: Floats  # (s + 1, 1): the fit to random signs; no columns if there was none


@dataclass(eq=False)
class _RidgePath:
    """The core's solver, which keeps its normal matrix between solves."""

    solve: Callable[[Floats, Any], Solution]
    weights: Any  # those of the normal matrix
    weight_unit: float  # the divisor of every problem's weights
    problem: RidgeProblem  # the last one
    width: int  # the number of right-hand sides


def count_variance_rows(landmark_count: int) -> int:
    """Return how many held-out rows can have their posterior variance computed in good time."""
    affordable = _MAX_VARIANCE_WORK / landmark_count**2
    return int(np.clip(affordable, _MIN_VARIANCE_ROWS, MAX_CALIBRATION_ROWS))


class LandmarkSolver(RidgeSolver):
    """`rows` are the data's rows, or the full set that those were sampled from."""

    uses_all_rows = False

    def __init__(
        self, data: TrainingData, rows: Rows, landmarks: Landmarks, settings: SolveSettings
    ) -> None:
        require_memory(landmarks.size)
        super().__init__(data, rows, settings)
        self.landmarks = landmarks
        self._path: _RidgePath | None = None
        self._last_scores: tuple[RidgeSolution, Any] | None = None
        self._last_posterior: tuple[Any, LandmarkPosterior] | None = None

    def _draw_signs(self) -> Floats:
        """Draw a sign for each row. In X's order, the same seed might have generated y too."""
        signs, rng = np.empty(self.rows.size()), np.random.default_rng(self.settings.seed)
        signs[self.data.duplicates.unique_rows.order] = rng.choice([-1.0, 1.0], len(signs))
        return signs

    def _create_rows(self, problem: RidgeProblem, weight_unit: float, has_probe: bool) -> Rows:
        if problem.targets is None and problem.weights is None and not has_probe:
            return self.rows
        targets, weights = self.get_targets(problem), self.get_weights(problem) / weight_unit
        if has_probe:
            probe = self._draw_signs() / np.sqrt(weights / weights.max() + MIN_ALPHA)
            targets = np.column_stack([targets, probe])
        rows = self.rows.with_targets(targets, weights)
        if isinstance(rows, LocalRows) and not weights.all():
            return replace(rows, selection=rows.source_rows()[weights > 0])
        return rows

    def _create_path(self, problem: RidgeProblem, has_probe: bool) -> _RidgePath:
        landmarks, settings = self.landmarks, self.settings
        weight_unit = 1.0 if problem.weights is None else float(problem.weights.max())
        rows = self._create_rows(problem, weight_unit, has_probe)
        if rows.kernel.name == "linear" and not issparse(landmarks.points):
            # Users compare these coefficients with Ridge's, and accuracy is cheap here.
            is_direct = landmarks.size <= landmarks.points.shape[1]
            tol = min(settings.tol, 1e-6)
            settings = replace(settings, precision="float64", tol=tol, direct=is_direct)
        spare_bytes = cache_bytes(
            rows.size() * landmarks.size, compute_matrix_bytes(landmarks.size)
        )
        solve = rows.ridge_path(landmarks, replace(settings, spare_bytes=spare_bytes))
        return _RidgePath(solve, problem.weights, weight_unit, problem, rows.outputs())

    def _has_similar_weights(self, problem: RidgeProblem, path: _RidgePath) -> bool:
        if problem.weights is path.weights:
            return True
        weights = self.get_weights(problem)
        previous = self.rows.selected_weights() if path.weights is None else path.weights
        return bool(abs(weights - previous).sum() < MAX_WEIGHT_CHANGE * weights.sum())

    def solve(self, problem: RidgeProblem, reuse_matrices: bool = True) -> _LandmarkSolution:
        has_probe = problem.leave_one_out is LeaveOneOut.SCORES and not self.has_exact_leverage
        k = len(problem.alphas)
        alphas, path, result = np.resize(problem.alphas, k + has_probe), self._path, None
        if reuse_matrices and path and path.width == len(alphas):
            last = path.problem
            if problem.targets is last.targets and problem.weights is last.weights:
                result = path.solve(alphas / path.weight_unit, None)
            elif self._has_similar_weights(problem, path):
                rows, path.problem = (
                    self._create_rows(problem, path.weight_unit, has_probe),
                    problem,
                )
                result = path.solve(alphas / path.weight_unit, rows)
                # With a tiny alpha, a matrix of other weights may be too poor a preconditioner.
                result = result if result[1]["converged"] else None
        if result is None:
            self._path = path = None  # frees the old matrices first
            self._path = self._create_path(problem, has_probe)
            result = self._path.solve(alphas / self._path.weight_unit, None)
        coefficients, report = result
        return _LandmarkSolution(
            problem, coefficients[:, :k], FitReport(**report), coefficients[:, k:]
        )

    def release_matrices(self) -> None:
        self._path = None

    @property
    def has_exact_leverage(self) -> bool:
        """That is cheap for a linear model on its unit vectors."""
        return self.data.rows.is_primal and self.data.rows.X.shape[1] >= self.landmarks.size

    def _predict_rows(self, solution: RidgeSolution) -> Any:
        """Return the fitted values, followed by the probe's if there is one, from a single pass."""
        assert isinstance(solution, _LandmarkSolution)
        if self._last_scores is None or self._last_scores[0] is not solution:
            coefficients = np.hstack([solution.coefficients, solution.probe_coefficients])
            self._last_scores = solution, self.rows.predict(self.landmarks, coefficients)
        return self._last_scores[1]

    def compute_scores(self, solution: RidgeSolution) -> Scores:
        k = solution.coefficients.shape[1]
        return self.evaluate(solution.coefficients, self._predict_rows(solution)[:, :k])

    def evaluate(self, coefficients: Floats, at_rows: Any = None) -> Scores:
        """Evaluate any function in the span of the landmarks."""
        if at_rows is None:
            at_rows = self.rows.predict(self.landmarks, coefficients)
        at_landmarks = self.rows.at_landmarks(self.landmarks).predict(self.landmarks, coefficients)
        return Scores(coefficients, at_rows, at_landmarks - coefficients[-1])

    def compute_leave_one_out(
        self, solution: RidgeSolution, mode: LeaveOneOut
    ) -> HeldOutPredictions:
        """Divide each residual by 1 − leverage. The leverage is weight·variance / alpha."""
        problem, observations = solution.problem, self.data.duplicates.observations
        y = self.get_targets(problem)
        if mode is LeaveOneOut.SCORES and not self.has_exact_leverage:
            if problem.leave_one_out is not mode:
                solution = self.solve(replace(problem, leave_one_out=mode))
            indices, fitted = np.arange(len(observations.rows)), self._predict_rows(solution)
            residuals = y - fitted[:, :-1]
            weights = compute_measurement_weights(self.data, problem, indices)[:, None]
            leverage = weights * self._estimate_unit_leverage(problem, residuals, fitted[:, -1])
            freedom = 1 - np.clip(leverage, 0, _MAX_ESTIMATED_LEVERAGE)
            residuals, alphas, prior_residual = residuals[observations.rows], problem.alphas, 0.0
        else:
            indices = np.arange(
                min(len(observations.rows), count_variance_rows(self.landmarks.size))
            )
            rows = self.data.select_rows(observations.rows[indices]).on_host()
            residuals = y[observations.rows[indices]] - rows.predict(
                self.landmarks, solution.coefficients
            )
            posterior, _ = self.build_posterior(problem)
            prior_residual, variances = posterior.compute_variance_parts(rows, self.landmarks)
            # The posterior raises a tiny alpha to the rounding error of its matrix.
            alphas = np.array([posterior.get_factor(a, rows.threads)[1] for a in problem.alphas])
            weights = compute_measurement_weights(self.data, problem, indices)[:, None]
            freedom = np.maximum(1 - weights * variances / alphas, MIN_FREEDOM)
        noise = np.maximum(alphas, MIN_ALPHA) / weights
        errors, variances = compute_leave_one_out(residuals, freedom, np.ones(len(indices)), noise)
        scores = y[observations.rows[indices]] - errors
        return HeldOutPredictions(
            indices, observations.weights[indices], scores, prior_residual + variances
        )

    def _estimate_unit_leverage(
        self, problem: RidgeProblem, residuals: Floats, probe_fit: Floats
    ) -> float:
        """Estimate the mean leverage per unit weight from a fit to random signs (Girard, 1989).

        The mean favours rows with large residuals, because they dominate any loss.
        """
        weights = self.get_weights(problem)
        relative_weights = weights / weights.max()
        importance = np.sqrt(relative_weights * np.sum(residuals**2, axis=1)) + MIN_ALPHA
        leverage = self._draw_signs() * np.sqrt(relative_weights) * probe_fit
        return float(np.sum(importance * leverage) / np.sum(importance * weights))

    def build_posterior(
        self, problem: RidgeProblem, is_exact: bool = False
    ) -> tuple[LandmarkPosterior, Landmarks]:
        s, last = self.landmarks.size, self._last_posterior
        if last is None or last[0] is not problem.weights or is_exact:
            self._last_posterior = last = None
            # Seven s-by-s matrices for the sums and their copies, and a factor for each alpha.
            needed = compute_matrix_bytes(s, 8 * (7 + len(set(problem.alphas))))
            require_bytes(needed, f"a posterior on {s} landmarks", lambda: "lower n_components")
            rows = self._create_rows(problem, 1.0, False)
            buckets = int(max(_BUCKETS_PER_LANDMARK * s, _MAX_POSTERIOR_WORK / s**2))
            prior_factor, normal, border, _ = rows.feature_moments(
                self.landmarks, 0.0, rows.size() if is_exact else buckets
            )
            posterior = LandmarkPosterior(
                problem.alphas,
                self.settings.intercept,
                pack_triangle(prior_factor),
                pack_triangle(normal),
                border[:, 0].copy(),
            )
        elif np.array_equal(last[1].alphas, problem.alphas):
            posterior = last[1]
        else:
            posterior = replace(last[1], alphas=problem.alphas)
        self._last_posterior = problem.weights, posterior
        return posterior, self.landmarks

    def compute_evidence(self, solution: RidgeSolution, posterior: Posterior) -> Floats:
        assert isinstance(posterior, LandmarkPosterior)
        rows, alphas = self.rows, np.maximum(posterior.alphas, MIN_ALPHA)
        weights = rows.selected_weights()
        log_determinants = (
            posterior.compute_log_determinants(self.data.rows, self.landmarks)
            + rows.size() * np.log(alphas)
            - float(np.log(weights).sum())
        )
        residuals = rows.selected_targets() - rows.predict(self.landmarks, solution.coefficients)
        misfits = np.asarray((weights[:, None] * residuals**2).sum(axis=0)) / alphas
        whitened = unpack_triangle(posterior.prior_root).T @ solution.coefficients[:-1]
        return np.array([log_determinants, misfits + compute_squared_norms(whitened)])

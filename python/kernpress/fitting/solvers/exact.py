"""Solves by factoring the kernel matrix of the unique rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.report import FitReport
from kernpress.fitting.scaling import MIN_RELATIVE_WEIGHT
from kernpress.fitting.solvers.base import LeaveOneOut, RidgeProblem, RidgeSolution
from kernpress.fitting.solvers.memory import require_memory
from kernpress.fitting.solvers.unique_rows import (
    UniqueRowErrors,
    UniqueRowSolution,
    UniqueRowSolver,
    leave_out_measurements,
)
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.held_out import HeldOutPredictions
from kernpress.model.cholesky import CholeskyFactor
from kernpress.model.posterior import Posterior, RowPosterior

# Enough rows to place a 50% interval within about a percentage point. Leaving out m rows takes
# m³/3 flops, here an eighth of the factorisation of 4,096 rows.
_MAX_LEFT_OUT_ROWS = 2048
# With fewer unique rows, float64 takes a small part of the time that tuning does.
_MIN_FLOAT32_ROWS = 1500
# The largest residual in float32, relative to the noise's deviation. It adds 0.005% to the RMSE.
_MAX_FLOAT32_RESIDUAL = 0.01
# The rounding errors of float32 would exceed a smaller relative residual, so it is not tried.
_MIN_FLOAT32_RESIDUAL = 1e-4


@dataclass(frozen=True, eq=False)
class _ExactSolution(UniqueRowSolution):
    precisions: Floats  # of the last unique rows, if the problem asked for leave-one-out results


class ExactSolver(UniqueRowSolver):
    """It factors the unique rows in their pseudo-random order, so the last are a fair sample."""

    posterior_type = RowPosterior

    def __init__(
        self, data: TrainingData, settings: SolveSettings, allows_float32: bool = False
    ) -> None:
        require_memory(data.unique_count)
        super().__init__(data, settings)
        self._rows = data.select_rows(self._unique_rows.first_rows)
        if data.rows.kernel.function is not None:
            self._rows = data.duplicates.precomputed_rows
        self._last_factor: tuple[RidgeProblem, Floats] | None = None
        self._allows_float32 = allows_float32 and data.unique_count >= _MIN_FLOAT32_ROWS

    def _compute_float32_tolerance(self, alphas: Floats) -> float:
        """Return the relative residual up to which a float32 solution is accepted, or 0."""
        noise_deviation = np.sqrt(min(1, alphas.min()))
        tolerance = min(self.settings.tol, _MAX_FLOAT32_RESIDUAL) * noise_deviation
        return float(tolerance) if self._allows_float32 and tolerance > _MIN_FLOAT32_RESIDUAL else 0

    def solve(self, problem: RidgeProblem, reuse_matrices: bool = True) -> _ExactSolution:
        self._last_factor = None
        means, totals = self._aggregate(problem)
        active = np.flatnonzero(totals > MIN_RELATIVE_WEIGHT * totals.max())
        rows = replace(self._rows, selection=self._rows.source_rows()[active])
        (solved, report), precisions, factor = rows.with_targets(
            means[active], totals[active]
        ).factor_and_solve(
            problem.alphas,
            self.settings.intercept,
            min(len(active), _MAX_LEFT_OUT_ROWS) if problem.leave_one_out else 0,
            self._compute_float32_tolerance(problem.alphas),
        )
        if factor is not None and len(active) == len(totals):
            self._last_factor = problem, factor
        coefficients = np.zeros((len(totals) + 1, means.shape[1]))
        coefficients[np.append(self._landmark_indices[active], -1)] = solved
        fitted = np.full_like(means, np.nan)
        fitted[active] = means[active] - problem.alphas / totals[active, None] * solved[:-1]
        return _ExactSolution(
            problem, coefficients, FitReport(**report), means, totals, fitted, precisions
        )

    def compute_leave_one_out(
        self, solution: RidgeSolution, mode: LeaveOneOut
    ) -> HeldOutPredictions:
        if solution.problem.leave_one_out is None:
            solution = self.solve(replace(solution.problem, leave_one_out=mode))
        assert isinstance(solution, _ExactSolution)
        totals, precisions = solution.totals, solution.precisions
        indices = np.flatnonzero(totals > MIN_RELATIVE_WEIGHT * totals.max())[-len(precisions) :]
        errors = solution.coefficients[self._landmark_indices[indices]] / precisions
        by_row = UniqueRowErrors(indices, errors, precisions)
        held_out = leave_out_measurements(
            self.data, solution.problem, solution.means, totals, by_row
        )
        if mode is LeaveOneOut.SCORES:
            return held_out
        # Near interpolation, the rounding error of a prediction exceeds its leave-one-out error.
        owners = self.data.duplicates.observations.unique_rows[held_out.observations]
        rows = self.data.select_rows(self._unique_rows.first_rows[owners])
        rounding = rows.predict(self.landmarks, solution.coefficients) - solution.fitted[owners]
        return replace(held_out, scores=held_out.scores + rounding)

    def build_posterior(
        self, problem: RidgeProblem, is_exact: bool = False
    ) -> tuple[RowPosterior, Landmarks]:
        posterior, landmarks = super().build_posterior(problem)
        if self._last_factor is not None and self._last_factor[0] is problem:
            factor = CholeskyFactor.from_ldlt(self._last_factor[1], self._landmark_indices)
            posterior.cache_factor(problem.alphas[0], factor, self.rows.threads)
        return posterior, landmarks

    @property
    def has_exact_leverage(self) -> bool:
        return True

    def release_factor(self) -> None:
        """Free the last factor, so that no posterior keeps it."""
        self._last_factor = None

    def _compute_log_determinants(self, solution: UniqueRowSolution, posterior: Posterior) -> Any:
        rows = self.data.select_rows(self._unique_rows.first_rows).on_host()
        return posterior.compute_log_determinants(rows, self.landmarks)

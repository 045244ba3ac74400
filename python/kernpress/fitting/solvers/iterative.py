"""Solves on every unique row by preconditioned conjugate gradients, in memory linear in n."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.backends.machine import cache_bytes, require_bytes
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.report import FitReport
from kernpress.fitting.solvers.base import MIN_ALPHA, LeaveOneOut, RidgeProblem, RidgeSolution
from kernpress.fitting.solvers.memory import compute_iterative_bytes
from kernpress.fitting.solvers.unique_rows import (
    UniqueRowErrors,
    UniqueRowSolution,
    UniqueRowSolver,
    leave_out_measurements,
)
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.held_out import MAX_CALIBRATION_ROWS, HeldOutPredictions
from kernpress.model.posterior import LocalPosterior, Posterior

# A larger correction of the preconditioner's diagonal means that the probe's solve failed.
_MAX_DIAGONAL_CORRECTION = 100
# The rows on which local variances are compared with leave-one-out variances.
_VARIANCE_PROBE_COUNT = 128
# Those rows are left out together, so at most one in this many is, and few are neighbours.
_MIN_PROBE_SPACING = 20
# Even without noise, a probe's tiny weight must make its noise variance large.
_MIN_PROBE_ALPHA = 1e-20


@dataclass(frozen=True, eq=False)
class _IterativeSolution(UniqueRowSolution):
    log_determinants: Floats  # (k,), estimated by the preconditioner's
    by_row: UniqueRowErrors | None  # if the problem asked for leave-one-out variances


class IterativeSolver(UniqueRowSolver):
    """Each solve starts from the previous solution."""

    posterior_type = LocalPosterior

    def __init__(self, data: TrainingData, settings: SolveSettings) -> None:
        n = data.unique_count
        needed = compute_iterative_bytes(n, data.rows.outputs())
        require_bytes(needed, f"a fit on all {n} rows", lambda: "give n_components a number")
        super().__init__(data, settings)
        rows = data.select_rows(self._unique_rows.first_rows)
        settings = replace(settings, spare_bytes=cache_bytes(n * n // 2, needed))
        self._solve, self._get_duals_and_variances, self._enlarge_cells = rows.all_rows_solver(
            settings
        )
        self._last_problem: RidgeProblem | None = None

    def solve(self, problem: RidgeProblem, reuse_matrices: bool = True) -> _IterativeSolution:
        means, totals = self._aggregate(problem)
        self._last_problem, by_row = problem, None
        if problem.leave_one_out is LeaveOneOut.VARIANCES:
            solved, report, fitted, log_determinants, by_row = self._solve_with_probe(
                problem.alphas, means, totals
            )
        else:
            (solved, report), fitted, log_determinants = self._solve(problem.alphas, totals, means)
        coefficients = solved[np.append(self._landmark_order, -1)]
        return _IterativeSolution(
            problem,
            coefficients,
            FitReport(**report),
            means,
            totals,
            fitted,
            log_determinants,
            by_row,
        )

    def _estimate_errors(
        self, residuals: Floats, noise: Floats, probe: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the leave-one-out errors (n, k) and precisions (n, 1) of the last solve.

        The preconditioner's inverse has about the diagonal of A⁻¹, up to a common factor. If the
        last output was a random `probe`, it measures that factor (Hutchinson, 1989).
        """
        duals, variances = self._get_duals_and_variances()
        precisions = 1 / np.maximum(variances + noise, MIN_ALPHA)
        if probe is not None:
            correction = np.sum(probe * duals[:, -1]) / np.sum(probe**2 * precisions)
            precisions *= np.clip(
                correction, 1 / _MAX_DIAGONAL_CORRECTION, _MAX_DIAGONAL_CORRECTION
            )
            duals, variances = duals[:, :-1], 1 / precisions - noise
        return residuals + variances[:, None] * duals, precisions[:, None]

    def _solve_with_probe(
        self, alphas: Floats, means: Floats, totals: Floats
    ) -> tuple[Floats, Any, Floats, Floats, UniqueRowErrors]:
        self._enlarge_cells()
        n, k = means.shape
        probe = np.random.default_rng(self.settings.seed).choice([-1, 1], n) / np.sqrt(totals)
        solved, log_determinants, reports = np.empty((n + 1, k)), np.empty(k), []
        fitted, errors, precisions = np.empty((3, n, k))
        for alpha in np.unique(alphas):
            outputs = alphas == alpha
            targets = np.column_stack([means[:, outputs], probe])
            (coefficients, report), values, determinants = self._solve(
                np.full(targets.shape[1], alpha), totals, targets
            )
            solved[:, outputs], fitted[:, outputs] = coefficients[:, :-1], values[:, :-1]
            errors[:, outputs], precisions[:, outputs] = self._estimate_errors(
                (targets - values)[:, :-1], alpha / totals, probe
            )
            log_determinants[outputs] = determinants[0]
            reports.append(report)
        worst = max(reports, key=lambda report: report["residual"])
        by_row = UniqueRowErrors(np.arange(n), errors, precisions)
        return solved, worst, fitted, log_determinants, by_row

    def compute_leave_one_out(
        self, solution: RidgeSolution, mode: LeaveOneOut
    ) -> HeldOutPredictions:
        assert isinstance(solution, _IterativeSolution)
        problem, means, totals = solution.problem, solution.means, solution.totals
        by_row = solution.by_row
        is_current = problem is self._last_problem and np.ptp(problem.alphas) == 0
        if by_row is None and mode is LeaveOneOut.SCORES and is_current:
            noise = problem.alphas[0] / totals
            errors, precisions = self._estimate_errors(means - solution.fitted, noise)
            by_row = UniqueRowErrors(np.arange(len(totals)), errors, precisions)
        elif by_row is None:
            by_row = self._solve_with_probe(problem.alphas, means, totals)[-1]
            self._last_problem = None
        held_out = leave_out_measurements(self.data, problem, means, totals, by_row)
        if mode is LeaveOneOut.SCORES:
            return held_out
        held_out = held_out.select(slice(MAX_CALIBRATION_ROWS))
        assert held_out.variances is not None
        observations = self.data.duplicates.observations
        noise = problem.alphas / totals[observations.unique_rows[held_out.observations], None]
        ratios = self._compare_local_variances(problem, by_row.precisions)
        local = np.maximum((held_out.variances + noise) * ratios - noise, 0)
        is_repeated = observations.is_repeated()[held_out.observations, None]
        return replace(held_out, variances=np.where(is_repeated, held_out.variances, local))

    def _compare_local_variances(self, problem: RidgeProblem, precisions: Floats) -> Floats:
        """Return the median ratio (k,) of a query's predictive variance to the exact one.

        A query is conditioned only on its nearest neighbours, which leaves it more variance.
        """
        posterior, landmarks = self.build_posterior(problem)
        step = max(_MIN_PROBE_SPACING, landmarks.size // _VARIANCE_PROBE_COUNT)
        probes = np.arange(0, landmarks.size, step)
        weights = posterior.weights.copy()
        weights[probes] *= np.finfo(float).eps ** 2
        alphas = np.maximum(posterior.alphas, _MIN_PROBE_ALPHA)
        unique_rows = self._landmark_order[probes]
        queries = self.data.select_rows(self._unique_rows.first_rows[unique_rows]).on_host()
        without_probes = replace(posterior, weights=weights, alphas=alphas)
        variances = without_probes.compute_variances(queries, Landmarks(landmarks.points))
        noise = posterior.alphas / posterior.weights[probes, None]
        return np.asarray(np.median((variances + noise) * precisions[unique_rows], axis=0))

    def _compute_log_determinants(self, solution: UniqueRowSolution, posterior: Posterior) -> Any:
        assert isinstance(solution, _IterativeSolution)
        return solution.log_determinants

"""What the exact and the iterative solver share: every unique row is a landmark."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.passes import compute_leave_one_out
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.solvers.base import (
    MIN_ALPHA,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    Scores,
    compute_measurement_weights,
)
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.held_out import HeldOutPredictions
from kernpress.model.posterior import Posterior, RowPosterior


@dataclass(frozen=True, eq=False)
class UniqueRowSolution(RidgeSolution):
    """The arrays below have a row for each unique row, in the order of `Duplicates.unique_rows`."""

    means: Floats  # the aggregated targets
    totals: Floats  # the aggregated weights
    fitted: Floats  # NaN where the solve did not compute it


@dataclass(frozen=True, eq=False)
class UniqueRowErrors:
    """Leave-one-out results for some unique rows of the system A = K + alpha·Ω⁻¹."""

    indices: Indices  # (m,), ascending
    errors: Floats  # (m, k): the mean target minus its prediction from the other unique rows
    precisions: Floats  # (m, k): the diagonal of A⁻¹, after eliminating the intercept


def leave_out_measurements(
    data: TrainingData,
    problem: RidgeProblem,
    means: Floats,
    totals: Floats,
    by_row: UniqueRowErrors,
) -> HeldOutPredictions:
    """Convert the errors of whole unique rows to those of single measurements.

    A unique row that loses one of several measurements still has the others.
    """
    observations = data.duplicates.observations
    indices = np.flatnonzero(np.isin(observations.unique_rows, by_row.indices))
    owners = observations.unique_rows[indices]
    positions = np.searchsorted(by_row.indices, owners)
    y = (data.targets if problem.targets is None else problem.targets)[observations.rows[indices]]
    is_repeated = observations.is_repeated()[indices]
    shares = compute_measurement_weights(data, problem, indices) / totals[owners]
    noise = np.maximum(problem.alphas, MIN_ALPHA) / totals[owners, None]
    freedom = np.minimum(noise * by_row.precisions[positions], 1)
    residuals = freedom * by_row.errors[positions] + is_repeated[:, None] * (y - means[owners])
    shares = np.where(is_repeated, np.minimum(shares, 1), 1)
    errors, variances = compute_leave_one_out(residuals, freedom, shares, noise)
    # The error of a whole unique row is that of its mean, which jitter in y separates from y.
    scores = np.where(is_repeated[:, None], y, means[owners]) - errors
    return HeldOutPredictions(indices, observations.weights[indices], scores, variances)


class UniqueRowSolver(RidgeSolver):
    """The landmarks keep the order of X, as the dual coefficients of `KernelRidge` do."""

    uses_all_rows = True
    posterior_type: ClassVar[type[RowPosterior]]

    def __init__(self, data: TrainingData, settings: SolveSettings) -> None:
        super().__init__(data, data.rows, settings)
        self._unique_rows = data.duplicates.unique_rows
        first_rows = self._unique_rows.first_rows
        self._landmark_order = np.argsort(first_rows)  # each landmark's unique row
        self._landmark_indices = np.argsort(self._landmark_order)  # each unique row's landmark
        self.landmarks = data.rows.landmarks(data.source_rows[first_rows[self._landmark_order]])

    def _aggregate(self, problem: RidgeProblem) -> tuple[Floats, Floats]:
        return self._unique_rows.aggregate(self.get_targets(problem), self.get_weights(problem))

    def compute_scores(self, solution: RidgeSolution) -> Scores:
        assert isinstance(solution, UniqueRowSolution)
        fitted, coefficients = solution.fitted, solution.coefficients
        if (is_missing := np.isnan(fitted[:, 0])).any():
            rows = self.data.select_rows(self._unique_rows.first_rows[is_missing])
            fitted[is_missing] = rows.predict(self.landmarks, coefficients)
        at_landmarks = fitted[self._landmark_order] - coefficients[-1]
        return Scores(coefficients, fitted[self._unique_rows.labels], at_landmarks)

    def build_posterior(
        self, problem: RidgeProblem, is_exact: bool = False
    ) -> tuple[RowPosterior, Landmarks]:
        means, totals = self._aggregate(problem)
        order, landmarks = self._landmark_order, self.landmarks
        if not totals.all():
            has_weight = totals[order] > 0
            order = order[has_weight]
            landmarks = self.data.rows.landmarks(landmarks.rows[has_weight])
        intercept = self.settings.intercept
        return self.posterior_type(
            problem.alphas, intercept, totals[order], means[order]
        ), landmarks

    def compute_evidence(self, solution: RidgeSolution, posterior: Posterior) -> Floats:
        assert isinstance(solution, UniqueRowSolution)
        data, means, totals = self.data, solution.means, solution.totals
        alphas = np.maximum(posterior.alphas, MIN_ALPHA)
        duplicate_count = len(data.weights) - len(totals)
        log_determinants = (
            self._compute_log_determinants(solution, posterior)
            + duplicate_count * np.log(alphas)
            + np.log(totals).sum()
            - np.log(data.weights).sum()
        )
        duals, intercept = solution.coefficients[self._landmark_indices], solution.coefficients[-1]
        scatter = data.weights @ (data.targets - means[self._unique_rows.labels]) ** 2
        misfits = np.sum(duals * (means - intercept), axis=0) + scatter / alphas
        return np.array([log_determinants, misfits])

    def _compute_log_determinants(self, solution: UniqueRowSolution, posterior: Posterior) -> Any:
        """Return ln det A (k,) for the system on the unique rows."""
        raise NotImplementedError

"""The interface that the three ridge solvers share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernpress._types import Floats
from kernpress.backends.dask import Rows
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.report import FitReport
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.held_out import HeldOutPredictions
from kernpress.model.posterior import Posterior

# Replaces an alpha of zero wherever it is a divisor. Its square is still a normal float64.
MIN_ALPHA = np.finfo(float).tiny ** 0.5


class LeaveOneOut(Enum):
    """What leave-one-out cross-validation must provide."""

    SCORES = auto()  # cheaply, for tuning
    VARIANCES = auto()  # scores and posterior variances, accurately, for error bars


@dataclass(frozen=True, eq=False)
class RidgeProblem:
    """Minimise Σ weight·(f − target)² + alpha·‖f‖² for each output.

    Targets and weights have a row for each of the solver's rows, and None stands for the rows' own.
    """

    alphas: Floats
    targets: Any = None
    weights: Any = None
    leave_one_out: LeaveOneOut | None = None  # lets the solve prepare what that will need


@dataclass(frozen=True, eq=False)
class RidgeSolution:
    problem: RidgeProblem
    coefficients: Floats  # (s + 1, k), the intercept last
    report: FitReport


class Scores(NamedTuple):
    """A function in the span of the landmarks, with its values. Such functions add linearly."""

    coefficients: Floats  # (s + 1, k), the intercept last
    at_rows: Any  # (n, k)
    at_landmarks: Floats  # (s, k), without the intercept

    def add(self, other: Scores, factor: float = 1.0) -> Scores:
        return Scores(*(a + factor * b for a, b in zip(self, other, strict=True)))

    def multiply(self, factor: float) -> Scores:
        return Scores(*(factor * values for values in self))

    def shift(self, offsets: Any) -> Scores:
        coefficients = np.vstack([self.coefficients[:-1], self.coefficients[-1] + offsets])
        return Scores(coefficients, self.at_rows + offsets, self.at_landmarks)

    def compute_penalty(self, other: Scores, alphas: Floats) -> float:
        """Return Σ alpha·⟨self, other⟩ over the outputs, in the kernel's inner product."""
        return float(np.sum(self.coefficients[:-1] * other.at_landmarks * alphas))


class RidgeSolver(ABC):
    """Solves one weighted ridge problem after another on the same rows and landmarks."""

    landmarks: Landmarks
    uses_all_rows: ClassVar[bool]  # whether every unique row is a landmark

    def __init__(self, data: TrainingData, rows: Rows, settings: SolveSettings) -> None:
        self.data, self.rows, self.settings = data, rows, settings
        self.stopped_by, self.selection_seconds = "given", 0.0

    @abstractmethod
    def solve(self, problem: RidgeProblem, reuse_matrices: bool = True) -> RidgeSolution:
        """With `reuse_matrices`, an earlier solve with similar weights may precondition this."""

    @abstractmethod
    def compute_scores(self, solution: RidgeSolution) -> Scores:
        """Evaluate a solution at the rows and at the landmarks."""

    @abstractmethod
    def compute_leave_one_out(
        self, solution: RidgeSolution, mode: LeaveOneOut
    ) -> HeldOutPredictions:
        """Predict observations as the solution would if it lacked one measurement of each."""

    @abstractmethod
    def build_posterior(
        self, problem: RidgeProblem, is_exact: bool = False
    ) -> tuple[Posterior, Landmarks]:
        """Return the Gaussian process whose mean solves the problem, and its landmarks.

        Unless it `is_exact`, sums over many rows may be estimated from a sketch.
        """

    @abstractmethod
    def compute_evidence(self, solution: RidgeSolution, posterior: Posterior) -> Floats:
        """Return ln det A and yᵀA⁻¹y (2, k) for A = K + alpha·Ω⁻¹, less the intercept."""

    @property
    def has_exact_leverage(self) -> bool:
        """Whether tuning computes each row's own leverage, and does not only estimate it."""
        return False

    def get_targets(self, problem: RidgeProblem) -> Any:
        return self.rows.selected_targets() if problem.targets is None else problem.targets

    def get_weights(self, problem: RidgeProblem) -> Any:
        return self.rows.selected_weights() if problem.weights is None else problem.weights


def compute_measurement_weights(data: TrainingData, problem: RidgeProblem, indices: Any) -> Floats:
    """Return the weight in the problem of one measurement of each of these observations."""
    observations = data.duplicates.observations
    rows = observations.rows[indices]
    factors = 1 if problem.weights is None else problem.weights[rows] / data.weights[rows]
    return np.asarray(factors * observations.weights[indices] / observations.counts[indices])

"""One candidate fit, whose solution and held-out predictions are computed only when needed."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from kernpress._types import Floats
from kernpress.fitting.newton import Objective, Solution, minimize_loss
from kernpress.fitting.solvers.base import LeaveOneOut, RidgeProblem, RidgeSolver, Scores
from kernpress.fitting.validation.held_out import HeldOutPredictions


class Validator(Protocol):
    def predict_held_out(self, trial: Trial) -> HeldOutPredictions:
        """Return the scores of observations, each from a fit of the trial that did not see it."""


class VarianceValidator(Validator, Protocol):
    def predict_with_variances(self, trial: Trial, problem: RidgeProblem) -> HeldOutPredictions:
        """Return held-out scores with their variances under the posterior of `problem`."""


@dataclass(eq=False)
class Trial:
    solver: RidgeSolver
    validator: Validator
    objective: Objective
    solution: Solution | None = field(default=None, init=False)  # once `solve` has been called
    held_out: HeldOutPredictions | None = field(default=None, init=False)  # likewise `validate`

    def solve(self, leave_one_out: LeaveOneOut | None = None) -> Solution:
        """Return the solution on all of the solver's rows."""
        needs_scores = leave_one_out is LeaveOneOut.SCORES
        if self.solution is None or needs_scores and self.solution.leave_one_out is None:
            self.solution = minimize_loss(self.solver, self.objective, leave_one_out)
        return self.solution

    def compute_scores(self) -> Scores:
        solution = self.solve()
        return solution.scores or self.solver.compute_scores(solution.last_step)

    def with_objective(self, **changes: Any) -> Trial:
        """Return a trial with these fields of the objective changed, warm-started if possible."""
        start = self.objective.start
        if self.solution is not None and self.solution.scores is not None:
            start = self.solution.scores
        return replace(self, objective=replace(replace(self.objective, start=start), **changes))

    def validate(self) -> HeldOutPredictions:
        """Return the held-out predictions."""
        if self.held_out is None:
            self.held_out = self.validator.predict_held_out(self)
        return self.held_out

    @property
    def output_count(self) -> int:
        return len(self.objective.alphas)

    @property
    def targets(self) -> Floats:
        given = self.objective.targets
        return self.solver.data.targets if given is None else np.asarray(given)

    @cached_property
    def held_out_targets(self) -> Floats:
        rows = self.solver.data.duplicates.observations.rows
        return self.targets[rows[self.validate().observations]]

    def compute_residuals(self, is_held_out: bool) -> tuple[Floats, Floats]:
        """Return the first output's held-out or training residuals, and their weights."""
        if is_held_out:
            held_out = self.validate()
            return (self.held_out_targets - held_out.scores)[:, 0], held_out.weights
        return (self.targets - self.compute_scores().at_rows)[:, 0], self.solver.data.weights

    def compute_held_out_losses(self) -> Floats:
        """Return the mean held-out loss: per output in ridge regression, otherwise the sum."""
        loss, held_out, y = self.objective.loss, self.validate(), self.held_out_targets
        scores = held_out.scores
        with np.errstate(all="ignore"):
            if loss.is_ridge_regression:
                return np.asarray(held_out.compute_mean((scores - y) ** 2 / 2))
            return np.array([held_out.compute_mean(loss.compute_validation_value(scores, y))])


def create_constant_scores(solver: RidgeSolver, targets: Floats, value: Any) -> Scores:
    """Return the constant function of that value, or zero if the model has no intercept."""
    coefficients = np.zeros((solver.landmarks.size + 1, targets.shape[1]))
    zero = Scores(coefficients, np.zeros_like(targets), coefficients[1:])
    return zero.shift(value) if solver.settings.intercept else zero

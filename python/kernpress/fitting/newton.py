"""Minimises Σ weight·loss + alpha·‖f‖²/2 by damped Newton steps, each a weighted ridge solve."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.backends.dask import is_dask
from kernpress.fitting.report import FitReport
from kernpress.fitting.solvers.base import (
    LeaveOneOut,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    Scores,
)
from kernpress.fitting.solvers.landmark import MAX_WEIGHT_CHANGE
from kernpress.fitting.validation.held_out import HeldOutPredictions
from kernpress.model.losses.base import Loss

# The line search stops once the directional derivative has fallen to this fraction of its first
# value (the strong Wolfe condition).
_WOLFE_FRACTION = 0.2
# Enough doublings or bisections to cover any useful step length.
_MAX_LINE_SEARCH_STEPS = 30
# Rounding hides a smaller change in the root of the objective.
_MIN_TOLERANCE = 1e-8
# With reused or shared curvatures convergence is linear, and the decrease still to come is about
# this many times the last one.
_REMAINING_DECREASE_RATIO = 6
# A smaller mean loss counts as zero. Otherwise a constant label would never converge.
_MIN_MEAN_LOSS = 1e-9


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss to minimise on a solver's rows. None stands for the rows' own targets or weights."""

    loss: Loss
    alphas: Floats  # (k,)
    start: Scores | None = None  # needed unless the loss is quadratic
    targets: Any = None
    weights: Any = None
    max_steps: int | None = None  # if given, stopping there does not count as a failure


@dataclass(frozen=True, eq=False)
class Solution:
    """The minimum of an objective."""

    coefficients: Floats  # (s + 1, k), the intercept last
    report: FitReport
    last_step: RidgeSolution  # for a quadratic loss, the only one
    scores: Scores | None = None  # unless the loss is quadratic
    leave_one_out: HeldOutPredictions | None = None  # if its scores were asked for


def _persist(values: Any) -> Any:
    """Keep a Dask array on the workers. Otherwise each sum would repeat every earlier step."""
    return values.persist() if is_dask(values) else values


class _Newton:
    """The iteration for outputs that share each row's curvature."""

    def __init__(self, solver: RidgeSolver, objective: Objective, mode: LeaveOneOut | None) -> None:
        self.solver, self.loss, self.alphas = solver, objective.loss, objective.alphas
        problem = RidgeProblem(objective.alphas, objective.targets, objective.weights)
        self.y, self.weights = solver.get_targets(problem), solver.get_weights(problem)
        self.mode = mode
        self.curvature: Any = None
        self.step_weights: Any = None

    def minimize(self, scores: Scores, max_steps: int | None) -> Solution:
        settings, previous = self.solver.settings, None
        min_objective = _MIN_MEAN_LOSS * float(self.weights.sum())
        for step_count in range(1, (max_steps or settings.max_iter) + 1):  # noqa: B007
            scores = scores._replace(at_rows=_persist(scores.at_rows))
            gradient = _persist(self.loss.compute_gradient(scores.at_rows, self.y))
            step, is_curvature_reused = self.solve_quadratic_model(scores, gradient)
            newton = direction = self.solver.compute_scores(step).add(scores, -1)
            derivative = self.compute_derivative(scores, gradient, newton)
            if is_curvature_reused and previous is not None:
                # Under the same curvature, make the steps conjugate (Polak and Ribière).
                previous_newton, previous_direction, previous_derivative = previous
                change = derivative - self.compute_derivative(scores, gradient, previous_newton)
                direction = newton.add(previous_direction, max(0, change / previous_derivative))
            direction = direction._replace(at_rows=_persist(direction.at_rows))
            length, decrease = self.search_line(scores, gradient, direction)
            if not decrease:
                direction = newton
                length, decrease = self.search_line(scores, gradient, newton)
            scores = scores.add(direction, length)
            previous = (newton, direction, derivative) if derivative < 0 else None
            objective = self.compute_objective(scores) + min_objective
            residual = float(np.sqrt(_REMAINING_DECREASE_RATIO * decrease / objective))
            if residual <= max(settings.tol, _MIN_TOLERANCE):
                residual = min(residual, settings.tol)
                break
        if settings.intercept:
            scores = scores.shift(
                self.loss.compute_intercept_step(scores.at_rows, self.y, self.weights)
            )
        report = replace(
            step.report,
            iterations=step_count,
            residual=max(step.report.residual, residual),
            converged=step.report.converged and bool(max_steps or residual <= settings.tol),
        )
        return Solution(scores.coefficients, report, step, scores)

    def compute_objective(self, scores: Scores) -> float:
        total = float((self.weights * self.loss.compute_value(scores.at_rows, self.y)).sum())
        return total + abs(scores.compute_penalty(scores, self.alphas)) / 2

    def solve_quadratic_model(self, scores: Scores, gradient: Any) -> tuple[RidgeSolution, bool]:
        """Solve for the working response. Also return whether the last curvature was reused.

        Reusing it while it has changed little lets the solver keep its preconditioner.
        """
        curvature = _persist(self.loss.compute_curvature(scores.at_rows, self.y))
        is_reused = self.curvature is not None and bool(
            (self.weights * abs(curvature - self.curvature)).sum()
            < MAX_WEIGHT_CHANGE * (self.weights * curvature).sum()
        )
        if not is_reused:
            self.curvature, self.step_weights = curvature, self.weights * curvature
        response = scores.at_rows - gradient / self.curvature[:, None]
        problem = RidgeProblem(self.alphas, response, self.step_weights, self.mode)
        return self.solver.solve(problem, reuse_matrices=is_reused), is_reused

    def compute_derivative(self, scores: Scores, gradient: Any, direction: Scores) -> float:
        """Return the directional derivative of the objective."""
        of_loss = (self.weights * (gradient * direction.at_rows).sum(axis=1)).sum()
        return float(of_loss) + scores.compute_penalty(direction, self.alphas)

    def search_line(self, scores: Scores, gradient: Any, direction: Scores) -> tuple[float, float]:
        """Return a step length near the minimum on the line, and about the objective's decrease."""
        initial = self.compute_derivative(scores, gradient, direction)
        if not initial < 0:
            return 0.0, 0.0
        low, high, derivative_at_low, length = 0.0, np.inf, initial, 1.0
        for _ in range(_MAX_LINE_SEARCH_STEPS):
            moved = scores.add(direction, length)
            with np.errstate(over="ignore", invalid="ignore"):
                gradient = self.loss.compute_gradient(moved.at_rows, self.y)
                derivative = self.compute_derivative(moved, gradient, direction)
            if abs(derivative) <= -_WOLFE_FRACTION * initial:
                return length, -length * (initial + derivative) / 2
            if derivative < 0:
                low, derivative_at_low = length, derivative
            else:
                high = length
            length = 2 * length if high == np.inf else (low + high) / 2
        return low, -low * (initial + derivative_at_low) / 2


def _select_output(solver: RidgeSolver, objective: Objective, index: int) -> Objective:
    assert objective.start is not None
    column = slice(index, index + 1)
    targets = solver.rows.selected_targets() if objective.targets is None else objective.targets
    return replace(
        objective,
        loss=objective.loss.select_output(index),
        alphas=objective.alphas[column],
        start=Scores(*(values[:, column] for values in objective.start)),
        targets=targets[:, column],
    )


def _join_outputs(solutions: list[Solution]) -> Solution:
    """Combine the solutions of single outputs, with the report of the worst."""
    scores = Scores._make(
        np.concatenate(parts, axis=1)
        for parts in zip(*(each.scores or () for each in solutions), strict=True)
    )
    worst = max(solutions, key=lambda each: (not each.report.converged, each.report.iterations))
    held_out = worst.leave_one_out
    if held_out is not None:
        columns = [each.leave_one_out.scores for each in solutions if each.leave_one_out]
        held_out = replace(held_out, scores=np.hstack(columns), variances=None)
    return Solution(scores.coefficients, worst.report, worst.last_step, scores, held_out)


def minimize_loss(
    solver: RidgeSolver, objective: Objective, leave_one_out: LeaveOneOut | None = None
) -> Solution:
    """Minimise the objective by Newton's method, which takes one step for a quadratic loss.

    The leave-one-out scores of any loss are those of its last step.
    """
    loss, output_count = objective.loss, len(objective.alphas)
    if not loss.is_joint and output_count > 1:
        objectives = (_select_output(solver, objective, index) for index in range(output_count))
        return _join_outputs([minimize_loss(solver, each, leave_one_out) for each in objectives])
    if loss.is_quadratic:
        problem = RidgeProblem(
            objective.alphas, objective.targets, objective.weights, leave_one_out
        )
        step = solver.solve(problem)
        solution = Solution(step.coefficients, step.report, step)
    else:
        assert objective.start is not None
        newton = _Newton(solver, objective, leave_one_out)
        solution = newton.minimize(objective.start, objective.max_steps)
    if leave_one_out is not LeaveOneOut.SCORES:
        return solution
    held_out = solver.compute_leave_one_out(solution.last_step, leave_one_out)
    return replace(solution, leave_one_out=held_out)

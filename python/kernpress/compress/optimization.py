"""Optimises the landmarks' positions by Adam, solving for the coefficients on each minibatch."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from kernpress._types import Floats
from kernpress.backends.records import Landmarks
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.compress.validation import LossEvaluator
from kernpress.fitting.adam import Adam

# The work budget, in kernel evaluations, that allows one step on one row and one landmark. A step
# costs about half of it, so that optimisation takes half the time of the fit that sets the budget.
_BUDGET_PER_ROW_AND_LANDMARK = 34
# The length of a step, as a fraction of the typical distance between neighbouring landmarks.
_LEARNING_RATE = 0.13
# That distance is a mean over this many neighbours, so that close pairs do not shrink it.
_NEIGHBOR_COUNT = 3


def _compute_step_units(problem: LeastSquaresProblem, points: Floats) -> Floats:
    """Return the typical distance between neighbouring landmarks, in the units of each column."""
    spreads = problem.compute_spreads(points)
    spreads[problem.rows.kernel.coded_columns] = 0  # category codes must not move
    if len(points) == 1:
        return spreads
    scaled = points / np.where(spreads > 0, spreads, np.inf)
    neighbors = NearestNeighbors(
        n_neighbors=min(_NEIGHBOR_COUNT, len(points) - 1), algorithm="kd_tree"
    )
    distances, _ = neighbors.fit(np.nan_to_num(scaled)).kneighbors()
    return spreads * (float(np.median(distances.mean(axis=1))) or 1)


def count_affordable_steps(problem: LeastSquaresProblem, count: int, work_budget: float) -> int:
    """Return the number of steps on `count` landmarks that `work_budget` allows."""
    step_work = _BUDGET_PER_ROW_AND_LANDMARK * problem.sample_rows(count).rows.size() * count
    return int(work_budget / step_work)


def optimize_landmarks(
    problem: LeastSquaresProblem, evaluator: LossEvaluator, points: Floats, step_count: int
) -> Floats:
    """Return the landmarks after `step_count` steps, or `points` if those have the lower loss."""
    count = len(points)
    units, optimized = _compute_step_units(problem, points), points.copy()
    # Each landmark has one second moment. Epsilon only prevents 0 / 0 at a zero gradient.
    epsilon = np.sqrt(np.finfo(float).tiny)
    optimizer = Adam(_LEARNING_RATE, step_count, epsilon, shared_axis=1)
    for step in range(step_count):
        problem.rows.progress.tick()
        batch = problem.sample_rows(count, seed=step)
        _, gradient, *_ = batch.rows.training_loss(
            Landmarks(optimized), batch.alpha, problem.settings.intercept
        )
        optimized -= units * optimizer.compute_update(units * gradient)

    sample = problem.sample_comparison_rows(count)

    def compute_total_loss(landmark_points: Floats) -> float:
        """Add the training loss, because a small validation set alone is too noisy to decide."""
        coefficients = sample.solve_directly(landmark_points)
        losses = evaluator.compute_losses(sample.create_model(landmark_points, coefficients))
        return float(losses.sum()) + sample.compute_mse(landmark_points, coefficients)

    return min(points, optimized, key=compute_total_loss)

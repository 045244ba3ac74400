"""Quantises the landmarks, solves for the coefficients on them, and quantises those."""

import bisect
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.records import Landmarks
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.fitting.config import ALL_ROWS
from kernpress.model.coding.grid import Grid, clip_steps, round_with_feedback
from kernpress.model.model import Model

# With more landmarks, a solve for each grid that is tried would take longer than most fits.
MAX_REFINED_LANDMARKS = 512
# The grid spacings to try, as fractions of the landmarks' spread: in half bits, from one bit down
# to the precision of float32.
_SPACINGS = 2.0 ** -np.arange(1, 24.5, 0.5)
# A spacing that hardly changes the loss of most models, for use without a search.
DEFAULT_SPACING = 2.0**-9
# A solve on all rows is worth its time if it saves this many bits of each coordinate.
_MIN_SAVED_BITS = 1
# Enough rows to estimate the mean square of the kernel values to about 10%.
_PROBE_ROW_COUNT = 128


def _create_grid(problem: LeastSquaresProblem, points: Floats, spacing: float) -> Grid:
    """Round `points` to this fraction of their spread. Category codes stay exact."""
    steps = spacing * problem.compute_spreads(points)
    # A finer step than 1 would take more bits for a column of integers, and make it inexact.
    steps[(steps > 0) & (steps < 1) & ~(points % 1 > 0).any(axis=0)] = 1
    steps[problem.rows.kernel.coded_columns] = 1
    return Grid.from_values(points, steps)


def _find_coarsest_grid(
    problem: LeastSquaresProblem, points: Floats, is_fine_enough: Callable[[Floats], bool]
) -> Grid:
    """Return `points` on the coarsest grid whose values pass `is_fine_enough`, or on the finest."""
    index = bisect.bisect(
        _SPACINGS[:-1].tolist(),
        False,
        key=lambda spacing: is_fine_enough(_create_grid(problem, points, spacing).values()),
    )
    return _create_grid(problem, points, _SPACINGS[index])


def _round_landmarks(problem: LeastSquaresProblem, model: Model, rms_errors: Floats) -> Grid:
    """Round the landmarks so that, with the same coefficients, scores change by `rms_errors`."""
    probes = problem.rows.subsample(_PROBE_ROW_COUNT)
    coefficients = np.vstack([model.coefficients, model.intercept])
    expected = probes.predict(model.landmarks, coefficients)

    def is_fine_enough(points: Floats) -> bool:
        changes = probes.predict(Landmarks(points), coefficients) - expected
        return bool(np.mean((probes.rmse(changes) / rms_errors) ** 2) <= 1)

    return _find_coarsest_grid(problem, model.landmarks.points, is_fine_enough)


def quantize_landmarks(problem: LeastSquaresProblem, points: Floats, rise: float) -> Grid:
    """Round `points` to the coarsest grid that raises the training MSE by the fraction `rise`."""
    if len(points) > MAX_REFINED_LANDMARKS:
        return _create_grid(problem, points, np.clip(rise, _SPACINGS[-1], DEFAULT_SPACING))
    sample = problem.sample_comparison_rows(len(points))

    def compute_mse(landmark_points: Floats) -> float:
        return sample.compute_mse(landmark_points, sample.solve_directly(landmark_points))

    max_mse = (1 + rise) * compute_mse(points)
    return _find_coarsest_grid(problem, points, lambda each: compute_mse(each) <= max_mse)


def _compute_steps(rms_errors: Floats, sensitivities: Floats, total_weight: float) -> Floats:
    """Return the quantisation steps (k,) of the coefficients that cause `rms_errors` in the scores.

    A rounding error is uniform within half a step, so its variance is step²/12. It adds that times
    the sum of the squared `sensitivities` to the weighted sum of squared errors.
    """
    return np.asarray(rms_errors * np.sqrt(12 * total_weight / np.sum(sensitivities**2)))


def quantize_coefficients(
    problem: LeastSquaresProblem, landmarks: Grid, rms_errors: Floats
) -> Model:
    """Solve on `landmarks`, and round the coefficients so that the scores change by `rms_errors`.

    Each rounding compensates for the errors of the earlier ones.
    """
    moments, has_intercept = problem.compute_moments(landmarks.values()), problem.settings.intercept
    exact, scale = moments.solve(problem.alphas, has_intercept)[:-1], problem.scaling.scale
    integers, steps = np.empty(exact.shape, np.int64), np.empty(len(rms_errors))
    for alpha in np.unique(problem.alphas):
        outputs = np.flatnonzero(problem.alphas == alpha)
        upper = np.ascontiguousarray(moments.compute_metric(alpha, has_intercept).T)
        ideal_steps = _compute_steps(rms_errors[outputs], upper.diagonal(), moments.total_weight)
        steps[outputs] = clip_steps(ideal_steps, exact[:, outputs] * scale[outputs])
        for j in outputs:
            integers[:, j] = round_with_feedback(exact[:, j], upper, steps[j] / scale[j])
    coefficients = Grid(integers, steps, np.zeros(len(steps), np.int64))
    mean_scores = moments.root @ moments.feature_means @ coefficients.values() / scale
    intercept = problem.scaling.restore_scores(has_intercept * (moments.target_means - mean_scores))
    return problem.model.with_grids(landmarks, coefficients, intercept)


def _solve_on_rounded_rows(problem: LeastSquaresProblem, spacing: float) -> tuple[Grid, Model]:
    """Return the grid and the model of a fit on every row, rounded to `spacing`."""
    rows = problem.rows
    points = problem.model.columns.isolate_unseen_levels(rows.points(rows.source_rows()))
    grid = _create_grid(problem, points, spacing)
    rounded_rows = replace(
        rows,
        X=grid.values(),
        targets=rows.selected_targets(),
        weights=rows.selected_weights(),
        selection=None,
    )
    landmarks, solution = replace(problem, rows=rounded_rows).fit_landmarks("auto", ALL_ROWS)
    return _take_rows(grid, landmarks.rows), problem.create_model(landmarks.points, solution)


def _take_rows(grid: Grid, indices: Indices) -> Grid:
    is_missing = None if grid.is_missing is None else grid.is_missing[indices]
    return replace(grid, integers=grid.integers[indices], is_missing=is_missing)


def quantize_all_rows(
    problem: LeastSquaresProblem,
    model: Model,
    spacing: float,
    rms_errors: Floats,
    create_own_problem: Callable[[], LeastSquaresProblem],
) -> Model:
    """Round a model on every row, so that its rows and coefficients each cause `rms_errors`.

    If its coefficients cancel, the rows would need a far finer grid than `spacing`. They are then
    rounded to that, and `create_own_problem()`, which `model` solves, is solved again. Nothing of
    size n² is stored. Rows whose coefficients all round to 0 are dropped.
    """
    grid = _round_landmarks(problem, model, rms_errors)
    steps = _create_grid(problem, model.landmarks.points, spacing).step
    is_used = (steps > 0) & (grid.step > 0)
    if np.log2(steps[is_used] / grid.step[is_used]).sum() > _MIN_SAVED_BITS * is_used.sum():
        grid, model = _solve_on_rounded_rows(create_own_problem(), spacing)
    probes = problem.rows.subsample(_PROBE_ROW_COUNT)
    kernel_values = np.asarray(probes.kernel_matrix(Landmarks(grid.values())), np.float64)
    kernel_means = problem.settings.intercept * kernel_values.mean(axis=0)
    steps = _compute_steps(rms_errors, kernel_values - kernel_means, probes.size())
    steps = clip_steps(steps, model.coefficients)
    integers = np.rint(model.coefficients / steps).astype(np.int64)
    # The intercept absorbs the mean of the coefficients' rounding errors.
    intercept = model.intercept + kernel_means @ (model.coefficients - steps * integers)
    kept = np.flatnonzero(integers.any(axis=1)) if integers.any() else np.zeros(1, np.intp)
    return problem.model.with_grids(
        _take_rows(grid, kept),
        Grid(integers[kept], steps, np.zeros(len(steps), np.int64)),
        intercept,
    )

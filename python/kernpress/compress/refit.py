"""Refits the selected candidate on all rows, and keeps the refit only if it is as accurate."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernpress.backends.records import Landmarks
from kernpress.compress.inputs import CompressionInput
from kernpress.compress.linearization import create_problem, create_projection
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.compress.quantization import quantize_all_rows, quantize_coefficients
from kernpress.compress.search import Candidate
from kernpress.compress.validation import LossEvaluator, compute_rise
from kernpress.fitting.duplicates import Partition
from kernpress.model.coding.grid import Grid
from kernpress.model.link import Softmax
from kernpress.model.model import Model


def _add_validation_landmarks(
    source: CompressionInput, evaluator: LossEvaluator, model: Model
) -> Grid:
    """Return the model's landmarks, and the same fraction of the validation rows as of the others.

    A rough kernel learns from a row mainly through a landmark at that row. The rows that are added
    are those at which the scores differ most from the input model's.
    """
    assert model.grids is not None
    rows, labels = evaluator.rows, source.data.duplicates.unique_rows.labels
    positions = np.searchsorted(source.data.source_rows, rows.source_rows())
    unique_rows = Partition.from_keys(labels[positions])
    other_count = max(1, source.data.unique_count - len(unique_rows))
    count = model.landmarks.size * len(unique_rows) // other_count
    points = rows.points(rows.source_rows()[unique_rows.first_rows])
    expected, actual = (
        each.compute_raw_scores(points, rows.threads) for each in (source.model, model)
    )
    weights = unique_rows.compute_sums(rows.selected_weights())
    gains = weights * np.sum(((actual - expected) / evaluator.scale) ** 2, axis=1)
    added = model.columns.isolate_unseen_levels(points[np.argsort(-gains)[:count]])
    return Grid.from_values(np.vstack([model.landmarks.points, added]), model.grids[0].step)


def _generate_refits(
    source: CompressionInput,
    problem: LeastSquaresProblem,
    evaluator: LossEvaluator,
    candidate: Candidate,
    has_size_goal: bool,
) -> Iterator[Model]:
    """Yield the candidate refitted on all rows, at its own precision and then a coarser one."""
    if (spacing := candidate.row_spacing) is not None:
        # The input model is the fit on all rows.
        create_own_problem = partial(create_problem, source, source.data.rows, None)
        yield quantize_all_rows(
            problem, source.model, spacing, candidate.rms_errors, create_own_problem
        )
        return
    assert candidate.model.grids is not None
    grid, link = candidate.model.grids[0], source.model.link
    if source.uses_all_rows and not has_size_goal:
        grid = _add_validation_landmarks(source, evaluator, candidate.model)
    # A projection is accurate only near the input model, which must be a plain kernel expansion.
    can_project = not (has_size_goal or source.teacher or source.text or source.loss.is_quadratic)
    if can_project and isinstance(link, Softmax):
        problem = create_projection(source, link.temperature)
    else:
        problem = create_problem(source, source.data.rows, Landmarks(grid.values()))
    yield quantize_coefficients(problem, grid, candidate.rms_errors)
    # This saves half a bit per coefficient.
    yield quantize_coefficients(problem, grid, math.sqrt(2) * candidate.rms_errors)


def refit_candidate(
    source: CompressionInput,
    problem: LeastSquaresProblem,
    evaluator: LossEvaluator,
    candidate: Candidate,
    tol: float,
    is_within_budget: Callable[[Model], bool],
    has_size_goal: bool,
) -> Model:
    """Return the candidate refitted on all rows if that passes validation, or else the candidate.

    The refit must have no higher loss on the validation rows. Since it was fitted on those, it must
    also be within `tol` of the candidate's loss on all rows, or closer to the input model there.
    `problem` is the candidate's.
    """
    refits = _generate_refits(source, problem, evaluator, candidate, has_size_goal)
    refit = next(filter(is_within_budget, refits), None)
    if refit is None:
        return candidate.model
    if not compute_rise(candidate.losses, evaluator.compute_losses(refit)) <= 0:
        return candidate.model
    on_all_rows, models = replace(evaluator, rows=source.data.rows), (candidate.model, refit)
    if compute_rise(*map(on_all_rows.compute_losses, models)) <= tol:
        return refit
    scores = on_all_rows.evaluate_reference(source.model).scores
    divergences = (on_all_rows.compare_scores(scores, each)[1] for each in models)
    return refit if compute_rise(*divergences) < 0 else candidate.model

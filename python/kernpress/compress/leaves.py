"""Quantises the local terms of a model with leaves, and selects those that are worth their size."""

import bisect
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.compress.inputs import CompressionInput
from kernpress.compress.linearization import create_problem
from kernpress.compress.search import BYTES_PER_NUMBER
from kernpress.compress.selection import select_from_pool
from kernpress.compress.validation import LossEvaluator
from kernpress.model.coding.grid import MAX_MULTIPLE, Grid
from kernpress.model.kernel import Sum
from kernpress.model.local_terms import Leaves, LocalTerms
from kernpress.model.model import Model

# The grid spacings to try, as fractions of a length scale and of the noise in the scores.
_SPACINGS = 2.0 ** -np.arange(25)
# The fraction of `tol` that quantising the leaves may use, and that dropping terms may raise it to.
# The rest is left for the landmarks.
_QUANTIZATION_SHARE, _DROPPING_SHARE = 1 / 4, 1 / 2


def _round_down_to_power_of_two(steps: Floats, values: Floats) -> Floats:
    """Return steps for the columns of `values`, which leave integers and their multiples exact."""
    min_steps = 4 / MAX_MULTIPLE * np.fmax.reduce(np.abs(values), axis=0, initial=0)
    return np.asarray(np.ldexp(0.5, np.frexp(np.maximum(steps, min_steps))[1]))


def _quantize_terms(local: LocalTerms, spacing: float, noise_scales: Floats) -> LocalTerms:
    """Round points to `spacing` length scales, and coefficients to `spacing`·`noise_scales`."""
    kernel, points = local.kernel, local.points
    terms = (Sum((term._replace(amplitude=1.0),)) for term in kernel.terms)
    steps = spacing * np.min([term.compute_length_scales(points.shape[1]) for term in terms], 0)
    steps = np.minimum(steps, np.fmax.reduce(np.abs(points), axis=0, initial=1))
    coded = kernel.coded_columns
    steps[coded] = np.minimum(steps[coded], 1)
    steps = _round_down_to_power_of_two(steps, points)
    leaves = []
    for tree, coefficients, *_ in local.leaves:
        units = _round_down_to_power_of_two(spacing * noise_scales, coefficients)
        leaves.append(Leaves(tree, units * np.rint(coefficients / units)))
    return LocalTerms(kernel, steps * np.rint(points / steps), tuple(leaves))


def _keep_terms(model: Model, indices: list[int]) -> Model:
    local = model.local_terms
    if local is None or not indices:
        return replace(model, local_terms=None)
    kernel = Sum(tuple(local.kernel.terms[index] for index in indices))
    leaves = tuple(local.leaves[index] for index in indices)
    return replace(model, local_terms=LocalTerms(kernel, local.points, leaves).prune_points())


def _rank_terms(local: LocalTerms, evaluator: LossEvaluator) -> list[int]:
    """Return the terms' indices, by decreasing mean squared score per stored row."""
    rows = evaluator.rows
    scores = local.compute_term_scores(rows.X[rows.source_rows()], rows.threads)
    gains = np.mean((np.array(scores) / evaluator.scale) ** 2, axis=(1, 2))
    return list(np.argsort(-gains / [len(each.tree.rows) for each in local.leaves]).tolist())


def _quantize_leaves(model: Model, evaluator: LossEvaluator, tol: float) -> Model:
    """Return `model` with the coarsest leaves whose rise is within their share of `tol`."""
    reference = evaluator.evaluate_reference(model)
    local, noise_scales = model.local_terms, evaluator.compute_rms_errors(reference.losses, 1)
    assert local is not None

    def quantize(spacing: float) -> Model:
        return replace(model, local_terms=_quantize_terms(local, spacing, noise_scales))

    def is_fine_enough(spacing: float) -> bool:
        return evaluator.estimate_rise(reference, quantize(spacing)) <= _QUANTIZATION_SHARE * tol

    return quantize(_SPACINGS[bisect.bisect(_SPACINGS[:-1].tolist(), False, key=is_fine_enough)])


def reduce_leaves_to_tolerance(model: Model, evaluator: LossEvaluator, tol: float) -> Model:
    """Return `model` with the fewest quantised terms whose rise leaves half of `tol` unused."""
    assert model.local_terms is not None
    ranked, reference = (
        _rank_terms(model.local_terms, evaluator),
        evaluator.evaluate_reference(model),
    )
    model = _quantize_leaves(model, evaluator, tol)

    def is_enough(count: int) -> bool:
        rise = evaluator.estimate_rise(reference, _keep_terms(model, ranked[:count]))
        return rise <= _DROPPING_SHARE * tol

    return _keep_terms(model, ranked[: bisect.bisect(range(len(ranked)), False, key=is_enough)])


def _estimate_loss(
    source: CompressionInput, rows: LocalRows, evaluator: LossEvaluator, landmark_count: int
) -> float:
    """Return the loss of the kept leaves with so many landmarks, selected but not optimised."""
    landmarks = source.model.landmarks
    sample = create_problem(source, rows, landmarks).sample_rows(landmarks.size)
    points = select_from_pool(sample, landmarks.points, landmark_count)
    return float(
        evaluator.compute_losses(sample.create_model(points, sample.solve_directly(points))).sum()
    )


def reduce_leaves_to_bytes(
    source: CompressionInput,
    rows: LocalRows,
    evaluator: LossEvaluator,
    tol: float,
    max_bytes: int,
    count_bytes: Callable[[Model], int],
) -> Model:
    """Return the model with the quantised terms that gain more than landmarks of the same size.

    Those landmarks are fitted on the training `rows`.
    """
    assert source.model.local_terms is not None
    ranked = _rank_terms(source.model.local_terms, evaluator)
    model = _quantize_leaves(source.model, evaluator, tol)
    # One landmark at the finest precision, which no candidate of one landmark exceeds.
    landmark, coefficient = (
        Grid.from_values(values[:1], np.full(values.shape[1], np.finfo(float).tiny))
        for values in (model.landmarks.points, model.coefficients)
    )
    smallest = model.with_grids(landmark, coefficient, model.intercept)
    landmark_bytes = BYTES_PER_NUMBER * (model.columns.count + 2 * len(model.intercept))

    def count_landmarks(indices: list[int]) -> int:
        available_bytes = max_bytes - count_bytes(_keep_terms(smallest, indices))
        return min(1 + int(available_bytes // landmark_bytes), model.landmarks.size)

    options: list[tuple[list[int], int]] = [([], max(1, count_landmarks([])))]
    for index in ranked:
        indices = [*options[-1][0], index]
        if (count := count_landmarks(indices)) > 0:
            # An option with fewer terms is only worth trying if it has more landmarks.
            options = [*(each for each in options if each[1] > count), (indices, count)]

    def estimate_loss(option: tuple[list[int], int]) -> float:
        kept = replace(source, model=_keep_terms(model, option[0]))
        return _estimate_loss(kept, rows, evaluator, option[1])

    indices, _ = min(options, key=estimate_loss) if len(options) > 1 else options[0]
    return _keep_terms(model, indices)

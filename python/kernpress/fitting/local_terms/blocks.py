"""Adds local terms to a landmark fit, each as a block-diagonal solve on the leaves of a kd-tree."""

import numpy as np

from kernpress._types import Floats
from kernpress.fitting.calibration.blend import Blend, LeafPart
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.local_terms.problem import (
    LocalFit,
    allows_local_terms,
    fit_local_terms,
    read_unique_rows,
)
from kernpress.fitting.local_terms.stages import LeafFit, Stage, fit_step_sizes
from kernpress.fitting.row_sample import split_into_blocks
from kernpress.fitting.solvers.base import MIN_ALPHA
from kernpress.fitting.training_data import TrainingData
from kernpress.model.kernel import Sum
from kernpress.model.local_terms import Leaves, LocalTerms, create_local_term
from kernpress.model.losses.base import Loss
from kernpress.model.losses.classes import create_log_loss

# Each term adds a solve on all rows' leaves to the fit, and a leaf to every prediction.
_MAX_LEAF_TERMS = 12
# The joint refit raises a step size, or changes the logits' scale, by at most this fraction.
_MAX_CHANGE = 0.5


def _get_held_out_fit(fit: LocalFit, stage: Stage) -> LeafFit:
    return stage.test_fit if fit.test and stage.test_fit else stage.fit


def _refit_step_sizes(fit: LocalFit, loss: Loss, intercept: bool) -> tuple[float, float, Floats]:
    """Return the factor on the landmark part, an offset, and the step sizes (terms, k).

    They minimise the held-out loss together. Logits grow as local terms explain their noise. With
    folds, the landmark part keeps the calibration that it has from them.
    """
    rows, is_recalibrated = fit.test or fit.rows, fit.test is None
    parts = [stage.step_size * _get_held_out_fit(fit, stage).scores for stage in fit.stages]
    directions = [
        rows.scores * (loss.is_classification and is_recalibrated),
        np.full_like(rows.scores, intercept and is_recalibrated),
        *parts,
    ]
    # Nearly constant leave-one-out scores reveal each row's label, which a large factor would use.
    bounds = [(-_MAX_CHANGE, _MAX_CHANGE), (None, None), *[(-1, _MAX_CHANGE)] * len(parts)]
    rows = rows.add_scores(np.sum(parts, axis=0))
    growth, offset, *changes = sizes = fit_step_sizes(loss, rows, directions, bounds)
    # A quantile's smoothed loss suited the noise before the terms, and now biases the intercept.
    residuals = rows.y - rows.scores - np.einsum("p,pij->ij", sizes, np.array(directions))
    offset += intercept * loss.compute_offset(lambda _: (residuals[:, 0], rows.weights))
    step_sizes = np.array([stage.step_size for stage in fit.stages])
    return 1 + growth, offset, step_sizes * (1 + np.array(changes))[:, None]


def _create_leaf_part(fit: LocalFit, loss: Loss, step_sizes: Floats, unit: float) -> LeafPart:
    """Return the terms, whose scores are multiplied by `unit`, and their held-out results."""
    terms, leaves, rows = [], [], fit.test or fit.rows
    scores, variances = np.zeros((2, *fit.rows.scores.shape))
    for stage, step_size in zip(fit.stages, step_sizes, strict=True):
        terms.append(create_local_term(fit.features, stage.term.metric, stage.variance))
        coefficients = unit * step_size * stage.fit.coefficients
        prior_variances = stage.variance * (step_size / (step_size.max() or 1)) ** 2
        leaves.append(Leaves(stage.fit.tree, coefficients, stage.fit.noise, prior_variances))
        held_out = _get_held_out_fit(fit, stage)
        scores[rows.observations] += step_size * held_out.scores
        variances[rows.observations] += np.outer(held_out.variances, prior_variances)
    remaining = np.array([1 - rows.compute_gain(loss, scores[rows.observations])])
    if loss.is_ridge_regression:
        errors = rows.y - rows.scores
        before, after = (
            np.average(each**2, axis=0, weights=rows.weights) + MIN_ALPHA
            for each in (errors, errors - scores[rows.observations])
        )
        remaining = after / before
    return LeafPart(terms, leaves, scores, variances, remaining)


def add_leaf_terms(blend: Blend, learned: LearnedKernel, config: FitConfig) -> Blend:
    """Return the blend with the local terms that lower its held-out loss, if it has landmarks."""
    trial, temperature = blend.parts[-1][1], blend.temperature
    solver, loss = trial.solver, trial.objective.loss
    if solver.uses_all_rows or config.is_incremental:
        return blend
    if not allows_local_terms(solver.data, learned, config):
        return blend
    if loss.is_classification:
        loss = create_log_loss(loss.options)
    trials = [(weight / temperature, each) for weight, each in blend.parts]
    offsets = blend.offsets / temperature
    if (fit := fit_local_terms(trials, offsets, loss, learned, config, _MAX_LEAF_TERMS)) is None:
        return blend
    factor, offset, step_sizes = _refit_step_sizes(fit, loss, solver.settings.intercept)
    return Blend(
        [(factor * weight, each) for weight, each in blend.parts],
        factor * blend.offsets + temperature * offset,
        temperature,
        _create_leaf_part(fit, loss, step_sizes, temperature),
    )


def _attach_points(kernel: Sum, leaves: list[Leaves], data: TrainingData) -> LocalTerms:
    """Copy only the rows that the trees hold, with zeros in the columns that no term reads."""
    used = np.unique(np.concatenate([each.tree.rows for each in leaves]))
    columns = np.unique([feature.column for feature in kernel.features])
    points = np.zeros((len(used), data.rows.X.shape[1]))
    for block in split_into_blocks(*points.shape):
        points[np.ix_(block, columns)] = read_unique_rows(data, used[block])[:, columns]
    renumbered = (
        each._replace(
            tree=each.tree._replace(rows=np.searchsorted(used, each.tree.rows)),
            noise=None if each.noise is None else each.noise[used],
        )
        for each in leaves
    )
    return LocalTerms(kernel, points, tuple(renumbered))


def build_local_terms(
    blends: list[Blend], data: TrainingData, residual_variances: Floats | None
) -> LocalTerms | None:
    """Return the terms of all blends in y's units, each with zeros for the other blends' outputs.

    With the landmark part's `residual_variances` (k,), they keep what error bars need.
    """
    terms, leaves, end = [], [], 0
    scales = np.broadcast_to(data.scaling.scale, len(data.outputs))
    for blend in blends:
        own = slice(end, end := end + blend.parts[-1][1].output_count)
        if blend.leaf_part is None:
            continue
        for term, each in zip(blend.leaf_part.terms, blend.leaf_part.leaves, strict=True):
            coefficients = np.zeros((len(each.coefficients), data.dataset.targets.table.shape[1]))
            coefficients[:, data.outputs[own]] = each.coefficients * scales[own]
            terms.append(term)
            leaves.append(Leaves(each.tree, coefficients))
            if residual_variances is not None and each.variances is not None:
                variances = each.variances * residual_variances
                leaves[-1] = leaves[-1]._replace(noise=each.noise, variances=variances)
    return _attach_points(Sum(tuple(terms)), leaves, data) if terms else None

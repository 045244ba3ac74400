"""Approximates a model's loss by a weighted squared error, which the compression steps minimise.

At the minimum f of a loss with gradient g, ridge regression on the working response f − g/h with
weights h has f as its solution too. That holds for any positive h. With the curvature of the loss
as h, the squared error also approximates the loss near f.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.compress.inputs import CompressionInput
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.fitting.calibration.blend import MIN_BLEND_WEIGHT
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.newton import Objective, minimize_loss
from kernpress.fitting.scaling import standardize_rows
from kernpress.fitting.solvers.base import Scores
from kernpress.fitting.solvers.factory import create_solver
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import create_constant_scores
from kernpress.model.link import Softmax
from kernpress.model.model import Model

# Distilled scores are already regularised, and the full alpha would shrink them a second time.
# This fraction of it has a negligible bias, and still keeps the coefficients small.
_DISTILLATION_ALPHA_FRACTION = 1 / 16


def _fit_scores(
    source: CompressionInput, rows: LocalRows, landmarks: Landmarks | None, start: Floats
) -> tuple[Landmarks, Scores]:
    """Minimise the loss from the constants `start`, and return the landmarks and the solution."""
    data = TrainingData.from_standardized_rows(rows, source.settings.seed)
    config = FitConfig(source.settings, source.alphas, ALL_ROWS, loss=source.loss)
    if landmarks is not None:
        config = replace(config, n_components=landmarks.size, landmarks=landmarks)
    solver = create_solver(data, config, float(np.median(source.alphas)))
    start_scores = create_constant_scores(solver, data.targets, start)
    solution = minimize_loss(solver, Objective(source.loss, source.alphas, start_scores))
    assert solution.scores is not None
    return solver.landmarks, solution.scores


def _fit_calibration(
    source: CompressionInput,
    rows: LocalRows,
    scores: Floats,
    expected_logits: Floats,
    fixed_logits: Floats | float = 0.0,
) -> tuple[float, Floats]:
    """Return the scale and offsets (k,) of `scores` that best reproduce `expected_logits`.

    They minimise the cross-entropy from the expected probabilities, so with an intercept each class
    keeps its mean probability. `fixed_logits` are added unscaled.
    """
    loss, y, weights = source.loss, rows.selected_targets(), rows.selected_weights()
    shares, expected_gradient = weights / weights.sum(), loss.compute_gradient(expected_logits, y)

    def compute_cross_entropy(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters[0] * scores + parameters[1:] + fixed_logits
        values, gradient = loss.compute_value_and_gradient(logits, y)
        # This term replaces the labels by the expected probabilities.
        values = values - np.sum(expected_gradient * logits, axis=1)
        gradient = shares[:, None] * (gradient - expected_gradient)
        return shares @ values, np.append(np.sum(gradient * scores), gradient.sum(axis=0))

    offset_bounds = (None, None) if source.settings.intercept else (0, 0)
    bounds = [(MIN_BLEND_WEIGHT, None)] + [offset_bounds] * y.shape[1]
    start = np.append(1.0, np.zeros(y.shape[1]))
    parameters = minimize(compute_cross_entropy, start, jac=True, bounds=bounds).x
    return float(parameters[0]), parameters[1:]


def _linearize_loss(
    source: CompressionInput, rows: LocalRows, landmarks: Landmarks | None
) -> tuple[LocalRows, Model]:
    """Return `rows` with the working response and weights at the minimum, and its model."""
    model, loss, y = source.model, source.loss, rows.selected_targets()
    model_scores = model.compute_raw_scores(rows.X, rows.threads)[rows.source_rows()]
    landmarks, solution = _fit_scores(source, rows, landmarks, model_scores.mean(axis=0))
    scores = np.asarray(solution.at_rows)
    curvature = loss.compute_curvature(scores, y)
    scale, offsets, temperature = 1.0, np.zeros(y.shape[1]), 1.0
    if isinstance(model.link, Softmax):
        # The model's probabilities are calibrated, and a plain fit's are often overconfident. Its
        # own curvature would then give almost no weight to most rows, and let their labels change.
        temperature = model.link.temperature
        scale, offsets = _fit_calibration(source, rows, scores, model_scores / temperature)
        curvature = np.maximum(curvature, loss.compute_curvature(scale * scores + offsets, y))
    elif loss.has_offset and source.settings.intercept:
        offsets = np.average(model_scores - scores, axis=0, weights=rows.selected_weights())
    response = scores - loss.compute_gradient(scores, y) / curvature[:, None]
    minimum = replace(
        model,
        landmarks=Landmarks(model.columns.isolate_unseen_levels(landmarks.points)),
        coefficients=temperature * scale * solution.coefficients[:-1],
        intercept=temperature * (scale * solution.coefficients[-1] + offsets),
        precision="float64",
        members=None,
        grids=None,
    )
    targets = temperature * (scale * response + offsets)
    return rows.with_targets(targets, rows.selected_weights() * curvature), minimum


def _linearize_divergence(source: CompressionInput, teacher: Model, rows: LocalRows) -> LocalRows:
    """Return `rows` with the targets of landmarks that complete the kept leaves to `teacher`.

    With a link, they are one Newton step on the loss against the teacher's predictions in place of
    y. It starts from the teacher's landmark part, recalibrated for the terms that were dropped.
    """
    loss, y, weights = source.loss, rows.selected_targets(), rows.selected_weights()
    points, kept = rows.X[rows.source_rows()], source.model.local_terms
    expected = teacher.compute_raw_scores(points, rows.threads)
    leaf_scores = kept.compute_scores(points, rows.threads) if kept else np.zeros_like(expected)
    if loss.is_quadratic or teacher.link is None:
        curvature = np.average(loss.compute_curvature(expected, y), weights=weights)
        return rows.with_targets(expected - leaf_scores, weights * curvature)
    temperature = teacher.link.temperature if isinstance(teacher.link, Softmax) else 1.0
    start = replace(teacher, local_terms=None).compute_raw_scores(points, rows.threads)
    start, expected, leaf_scores = (each / temperature for each in (start, expected, leaf_scores))
    scale, offsets = _fit_calibration(source, rows, start, expected, leaf_scores)
    scores = scale * start + offsets + leaf_scores
    curvature = loss.compute_curvature(scores, y)
    gradient = loss.compute_gradient(scores, y) - loss.compute_gradient(expected, y)
    response = scores - leaf_scores - gradient / curvature[:, None]
    return rows.with_targets(temperature * response, weights * curvature)


def _standardize_problem(
    source: CompressionInput, rows: LocalRows, alphas: Floats
) -> LeastSquaresProblem:
    assert rows.targets is not None
    model, settings = source.model, source.settings
    can_shift = model.landmarks.size >= model.columns.count
    rows, scaling = standardize_rows(
        rows, rows.targets, rows.weights, settings.intercept, can_shift
    )
    return LeastSquaresProblem(rows, alphas / scaling.weight_unit, scaling, settings, model)


def create_problem(
    source: CompressionInput, rows: LocalRows, landmarks: Landmarks | None
) -> LeastSquaresProblem:
    """Return the least squares problem that approximates the model's objective on `rows`.

    The approximation is made at the minimum on `landmarks`, or on all unique rows if that is None.
    """
    alphas, minimum = source.alphas, None
    if source.teacher:
        total_weight = rows.selected_weights().sum()
        rows = _linearize_divergence(source, source.teacher, rows)
        alphas = _DISTILLATION_ALPHA_FRACTION * alphas
        if source.model.local_terms:
            # Leaves make a classifier confident, which lowers the curvature that balances alpha.
            alphas = alphas * min(1.0, rows.selected_weights().sum() / total_weight)
    elif source.loss.is_quadratic:
        rows = rows.with_targets(rows.selected_targets(), rows.selected_weights())
    else:
        rows, minimum = _linearize_loss(source, rows, landmarks)
    problem = _standardize_problem(source, rows, alphas)
    if landmarks is None and not rows.is_primal:
        return replace(problem, all_rows_solution=minimum)
    return problem


def create_projection(source: CompressionInput, temperature: float) -> LeastSquaresProblem:
    """Return the problem on all rows whose exact solution is the input classifier's function f₀.

    Its objective is Σ h·(f − f₀)² + alpha·‖f − f₀‖², with the curvatures h at f₀. It takes no
    Newton steps, and keeps what a blend of two losses has gained over the log loss alone.
    """
    rows, model = source.data.rows, source.model
    scores = model.compute_raw_scores(rows.X, rows.threads)[rows.source_rows()]
    curvature = source.loss.compute_curvature(scores / temperature, rows.selected_targets())
    rows = rows.with_targets(scores, rows.selected_weights() * curvature)
    return replace(_standardize_problem(source, rows, source.alphas), prior_mean=model)

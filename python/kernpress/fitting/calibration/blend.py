"""Weighted sums of fits, and the weights that minimise their held-out log loss."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from kernpress._types import Floats
from kernpress.backends.blas import serial_blas
from kernpress.fitting.calibration.temperature import solve_logit_scale
from kernpress.fitting.trial import Trial
from kernpress.fitting.validation.held_out import HeldOutPredictions
from kernpress.model.kernel import Term
from kernpress.model.local_terms import Leaves
from kernpress.model.losses.base import Loss
from kernpress.model.losses.classes import create_log_loss

# A single fit's weight is at least this, so that its scores still rank the classes.
MIN_BLEND_WEIGHT = 1e-3
# Scores of ±1 times this give probabilities of exactly 0 and 1.
_MAX_BLEND_WEIGHT = 1e4
# More held-out scores would move the weights by about 1%, and take longer than the fit.
_MAX_SCORES = 50_000
# With many classes, this many rows are still used.
_MIN_ROWS = 4000


def fit_blend_weights(
    loss: Loss, parts: list[Any], y: Floats, weights: Floats, counts: Floats
) -> Floats:
    """Return a non-negative weight for each part's scores (m, k), for rows in random order.

    Each row stands for `counts` measurements.
    """
    is_used = np.all([np.isfinite(part).all(axis=1) for part in parts], axis=0)
    is_used &= np.cumsum(is_used) <= max(_MIN_ROWS, _MAX_SCORES // y.shape[1])
    if not is_used.any():
        return np.eye(len(parts))[0]
    scores, y = np.array([part[is_used] for part in parts]), y[is_used]
    shares = weights[is_used] / weights[is_used].sum()
    weighted_scores = shares[:, None] * scores
    # As in Platt scaling, one pseudo-observation keeps separable classes short of certainty.
    uniform = 1 / (y.shape[1] if loss.is_joint else 2)
    smoothing = np.einsum("ij,pij->p", (y > 0) - uniform, weighted_scores)
    smoothing /= counts[is_used].sum() + 2
    if len(parts) == 1:
        target = np.sum(weighted_scores[0], where=y > 0) - smoothing[0]
        limits = MIN_BLEND_WEIGHT, _MAX_BLEND_WEIGHT
        return np.array([solve_logit_scale(scores[0], shares, target, loss.is_joint, limits)])
    # With parts of equal size, L-BFGS converges in a few steps.
    sizes = np.sqrt(np.einsum("pij,pij->p", weighted_scores, scores) / y.shape[1])
    sizes = np.maximum(sizes, MIN_BLEND_WEIGHT)

    def compute_log_objective(scaled_weights: Floats) -> tuple[float, Floats]:
        blend_weights = scaled_weights / sizes
        blended = np.einsum("p,pij->ij", blend_weights, scores)
        values, gradients = loss.compute_value_and_gradient(blended, y)
        value = np.sum(shares * values) + smoothing @ blend_weights
        gradient = np.einsum("ij,pij->p", gradients, weighted_scores) + smoothing
        return float(np.log(value)), gradient / sizes / value

    bounds = np.outer(sizes, [0, _MAX_BLEND_WEIGHT])
    start = np.full(len(parts), 1 / len(parts))
    with serial_blas():
        result = minimize(
            compute_log_objective, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-7
        )
    return np.asarray(result.x / sizes)


def compute_comparable_losses(loss: Loss, held_out: HeldOutPredictions, y: Floats) -> Floats:
    """Return each held-out row's loss. For classes, that is the log loss at the best scale."""
    scores = held_out.scores
    if loss.is_classification:
        loss = create_log_loss(loss.options)
        scores = scores * fit_blend_weights(loss, [scores], y, held_out.weights, np.ones(len(y)))
    with np.errstate(all="ignore"):
        return loss.compute_validation_value(scores, y)


class LeafPart(NamedTuple):
    """Local terms on leaves, and their held-out results for each observation."""

    terms: list[Term]
    leaves: list[Leaves]  # one per term, whose trees index the unique rows
    scores: Floats  # (m, k)
    variances: Floats  # (m, k): like those of `leaves`, relative to that of the first residuals
    remaining_fraction: Floats  # of the held-out loss: per output in ridge regression, else (1,)


class Blend(NamedTuple):
    """Σ weight·scores + offsets, over some trials. The last trial provides alpha and the report."""

    parts: list[tuple[float, Trial]]
    offsets: Any = 0.0
    temperature: float = 1.0
    leaf_part: LeafPart | None = None

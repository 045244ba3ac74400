"""Turns a least squares classifier's scores into calibrated logits.

Least squares suits smooth class boundaries, and the log loss suits rare or noisy classes, so by
default both are fitted and blended.
"""

from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.fitting.calibration.blend import MIN_BLEND_WEIGHT, Blend, fit_blend_weights
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial
from kernpress.model.losses.classes import CalibratedLeastSquares, create_log_loss

# Without held-out evidence, training rows get odds of this times the squared number of classes.
_DEFAULT_ODDS = 4
# The log loss's alpha, over that of least squares times the log loss's mean curvature.
_ALPHA_RATIO = 1.4
# The log loss's alpha is multiplied by this while the held-out loss falls.
_ALPHA_GROWTH = 4
# With more targets than this, the alpha derived from the learned noise needs no such search.
_MAX_SEARCH_TARGETS = 4096
# If least squares leaves under this fraction of the labels' entropy, the log loss only adds time.
_MIN_ENTROPY_FRACTION = 0.06
# Later Newton steps only make confident rows more confident, which the blend's weights also do.
_MAX_BLEND_STEPS = 8
# With more multiply-adds in a pass over the rows, each Newton step would take minutes.
_MAX_PASS_COST = 1e12


class _Calibrator:
    def __init__(self, least_squares: Trial) -> None:
        self.least_squares, self.data = least_squares, least_squares.solver.data
        self.loss = create_log_loss(least_squares.objective.loss.options)
        self.held_out, self.y = least_squares.validate(), least_squares.held_out_targets
        self.prior = self.loss.compute_baseline(self.data.targets, self.data.weights)
        self.prior = self.prior * least_squares.solver.settings.intercept
        self.prior_scores = np.broadcast_to(self.prior, self.y.shape)
        is_informative = self.data.find_validatable_observations(self.loss)
        self.is_informative = is_informative[self.held_out.observations]

    def fit_weights(self, *parts: Floats, default: float = 1.0) -> Floats:
        """Return the weights of held-out scores, or without evidence `default` and then zeros."""
        if not (mask := self.is_informative).any():
            return np.append(default, np.zeros(len(parts) - 1))
        counts = self.data.duplicates.observations.counts[self.held_out.observations]
        scores = [part[mask] for part in parts]
        weights = self.held_out.weights[mask]
        return fit_blend_weights(self.loss, scores, self.y[mask], weights, counts[mask])

    def compute_mean_loss(self, scores: Any) -> float:
        with np.errstate(invalid="ignore"):
            return float(self.held_out.compute_mean(self.loss.compute_value(scores, self.y)))

    def fit_logit_scale(self) -> float:
        """Return the factor that turns the least squares scores into logits."""
        if self.is_informative.any():
            return float(self.fit_weights(self.held_out.scores)[0])
        y, weights = self.data.targets, self.data.weights[:, None]
        scores = self.least_squares.compute_scores().at_rows
        own, others = (
            np.sum(weights * mask * scores) / (np.sum(weights * mask) or 1)
            for mask in (y > 0, y < 0)
        )
        log_odds = np.log(_DEFAULT_ODDS * max(2, y.shape[1]) ** 2) * (2 if y.shape[1] == 1 else 1)
        return float(log_odds / max(own - others, MIN_BLEND_WEIGHT))

    def is_log_loss_worthwhile(self, logit_scale: float) -> bool:
        rows, landmarks = self.data.rows, self.least_squares.solver.landmarks
        if rows.size() * landmarks.size * rows.entry_cost() > _MAX_PASS_COST:
            return False
        remaining = self.compute_mean_loss(logit_scale * self.held_out.scores)
        return not remaining < _MIN_ENTROPY_FRACTION * self.compute_mean_loss(self.prior_scores)

    def fit_log_loss(self, logit_scale: float, max_steps: int | None) -> Trial:
        """Minimise the log loss from the scaled least squares fit, and raise alpha if that helps.

        Held-out scores favour small alphas, because the kernel has seen their rows, so no smaller
        one is tried.
        """
        with np.errstate(invalid="ignore"):
            curvatures = self.loss.compute_curvature(logit_scale * self.held_out.scores, self.y)
        curvature = self.held_out.compute_mean(curvatures) / (2 if self.loss.is_joint else 1)
        trial = self.least_squares.with_objective(
            loss=self.loss,
            alphas=_ALPHA_RATIO * self.least_squares.objective.alphas * (curvature or 1),
            start=self.least_squares.compute_scores().multiply(logit_scale),
            max_steps=max_steps,
        )

        def compute_calibrated_loss(trial: Trial) -> float:
            weight, prior_weight = self.fit_weights(trial.validate().scores, self.prior_scores)
            return self.compute_mean_loss(
                weight * trial.validate().scores + prior_weight * self.prior
            )

        target_count = len(self.data.duplicates.observations.rows) * self.y.shape[1]
        if self.is_informative.any() and target_count <= _MAX_SEARCH_TARGETS:
            best_loss = compute_calibrated_loss(trial)
            for _ in range(4):  # by then the logits are nearly constant
                candidate = trial.with_objective(alphas=_ALPHA_GROWTH * trial.objective.alphas)
                if not (candidate_loss := compute_calibrated_loss(candidate)) < best_loss:
                    break
                trial, best_loss = candidate, candidate_loss
        return trial


def calibrate_probabilities(least_squares: Trial, loss: CalibratedLeastSquares) -> Blend:
    calibrator = _Calibrator(least_squares)
    logit_scale = calibrator.fit_logit_scale()
    if not loss.keeps_least_squares:
        logits = calibrator.fit_log_loss(logit_scale, None)
        (weight,) = calibrator.fit_weights(logits.validate().scores)
        return Blend([(1.0, logits)], temperature=1 / weight)
    if not (loss.fits_log_loss and calibrator.is_log_loss_worthwhile(logit_scale)):
        return Blend([(1.0, least_squares)], temperature=1 / logit_scale)
    logits = calibrator.fit_log_loss(logit_scale, _MAX_BLEND_STEPS)
    parts = least_squares.validate().scores, logits.validate().scores, calibrator.prior_scores
    first, second, prior_weight = calibrator.fit_weights(*parts, default=logit_scale)
    return Blend([(first, least_squares), (second, logits)], prior_weight * calibrator.prior)


def compute_logit_shifts(class_weights: Floats, outputs: Indices) -> Floats:
    """Return what to add to these outputs' logits to multiply each probability by its weight."""
    is_binary = len(class_weights) == 2
    return np.diff(np.log(class_weights)) if is_binary else np.log(class_weights[outputs])


def apply_class_weights(blend: Blend, data: TrainingData) -> Blend:
    """Multiply each class's probability by its weight, by adding the logarithm to its logit.

    This is what a weighted fit estimates, but a rare class's few rows would dominate such a fit.
    """
    weights = data.dataset.targets.encoder.logit_weights
    if weights is None:
        return blend
    shifts = compute_logit_shifts(weights, data.outputs)
    return blend._replace(offsets=blend.offsets + blend.temperature * shifts)

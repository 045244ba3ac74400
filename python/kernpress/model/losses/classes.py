"""Losses of class labels. A target is 1 for the row's class and −1 for every other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.model.link import Sigmoids, Softmax
from kernpress.model.losses.base import (
    MIN_CURVATURE,
    MIN_RELATIVE_CURVATURE,
    Loss,
    LossOptions,
    compute_sigmoid,
)
from kernpress.model.scaling import TargetScaling

# Class frequencies are clipped to this distance from 0 and 1, so that their logits are finite.
_MIN_FREQUENCY = 2.0**-30


class _ClassLoss(Loss):
    def standardize_targets(
        self, y: Floats, weights: Floats | None, intercept: bool
    ) -> tuple[Floats, TargetScaling]:
        return np.ascontiguousarray(y), TargetScaling()

    def create_link(self, temperature: float) -> Softmax:
        assert self.options.classes is not None
        link_type = Sigmoids if self.options.is_multilabel else Softmax
        return link_type(self.options.classes, temperature)

    def _compute_frequencies(self, y: Floats, weights: Floats) -> Floats:
        frequencies = np.average(y > 0, axis=0, weights=weights)
        return np.asarray(np.clip(frequencies, _MIN_FREQUENCY, 1 - _MIN_FREQUENCY))


class Logistic(_ClassLoss):
    """The log loss where each output is a binary label of its own."""

    is_quadratic, is_joint = False, False

    def compute_value(self, f: Any, y: Any) -> Any:
        return np.logaddexp(0, -y * f).sum(axis=1)

    def compute_gradient(self, f: Any, y: Any) -> Any:
        return -y * compute_sigmoid(-y * f)

    def compute_curvature(self, f: Any, y: Any) -> Any:
        error_probability = compute_sigmoid(-y * f)
        curvature = error_probability * np.maximum(1 - error_probability, MIN_RELATIVE_CURVATURE)
        return (curvature + MIN_CURVATURE).mean(axis=1)

    def compute_baseline(self, y: Floats, weights: Floats) -> Any:
        frequencies = self._compute_frequencies(y, weights)
        return np.log(frequencies / (1 - frequencies))


class Multinomial(_ClassLoss):
    """The log loss of a softmax over the outputs."""

    is_quadratic = False

    def compute_value_and_gradient(self, f: Any, y: Any) -> tuple[Any, Any]:
        shifted, is_true_class = f - f.max(axis=1, keepdims=True), y > 0
        odds = np.exp(shifted)
        total = odds.sum(axis=1, keepdims=True)
        value = ((np.log(total) - shifted) * is_true_class).sum(axis=1)
        return value, odds / total - is_true_class

    def compute_value(self, f: Any, y: Any) -> Any:
        return self.compute_value_and_gradient(f, y)[0]

    def compute_gradient(self, f: Any, y: Any) -> Any:
        return self.compute_value_and_gradient(f, y)[1]

    def compute_curvature(self, f: Any, y: Any) -> Any:
        """Return the curvature between the two likeliest classes, which bounds the Hessian."""
        probabilities = self.compute_gradient(f, y) + (y > 0)
        bounded = np.maximum(probabilities, MIN_RELATIVE_CURVATURE * (y > 0))
        return 2 * (bounded * (1 - probabilities)).max(axis=1) + MIN_CURVATURE

    def compute_baseline(self, y: Floats, weights: Floats) -> Any:
        return np.log(self._compute_frequencies(y, weights))


def create_log_loss(options: LossOptions) -> Loss:
    """Two classes share one output, which is the logit of the second."""
    assert options.classes is not None
    is_binary = options.is_multilabel or len(options.classes) == 2
    return Logistic(options) if is_binary else Multinomial(options)


@dataclass(frozen=True, eq=False)
class CalibratedLeastSquares(_ClassLoss):
    """Least squares on the class targets, which calibration then turns into logits.

    Calibration may go on to minimise the log loss from there, and then either blends the two fits
    or keeps only the second.
    """

    fits_log_loss: bool = False
    keeps_least_squares: bool = True

    @property
    def needs_newton_steps(self) -> bool:
        return self.fits_log_loss

    def restore(self, estimator: Any, compute_residuals: Callable[[], Floats]) -> Loss:
        """Only the scores of least squares alone are divided by a temperature other than 1."""
        is_blend = self.fits_log_loss and estimator.temperature_ == 1
        return create_log_loss(self.options) if is_blend or not self.keeps_least_squares else self

"""Huber's loss and the pinball loss, which grow linearly in large errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.statistics import compute_unique_iqr, compute_weighted_quantile
from kernpress.model.losses.base import (
    MIN_RELATIVE_CURVATURE,
    Loss,
    ResidualGetter,
    compute_sigmoid,
)
from kernpress.model.scaling import TargetScaling

# In standard deviations: the delta at which Huber's loss is 95% efficient under Gaussian noise.
_HUBER_DELTA = 1.345
# The pinball loss is smoothed over this fraction of the noise scale, because leave-one-out
# residuals need a curvature.
_SMOOTHING_WIDTH = 0.15
# With a given alpha, the smoothing width is divided by this between fits until it reaches tol.
_WIDTH_DIVISOR = 3
# In standardised targets. Smaller noise scales and widths are lost to the solver's rounding.
_MIN_NOISE_SCALE = 1e-6


def estimate_noise_scale(residuals: Floats, weights: Floats) -> float:
    """Estimate the standard deviation of the noise from the median absolute residual."""
    errors = np.abs(residuals)
    median = compute_weighted_quantile(errors, weights, 0.5)
    # Where most rows are fitted exactly, the others still set a lower limit.
    floor = max(_MIN_NOISE_SCALE, compute_weighted_quantile(errors, weights, 0.9) / 100)
    return max(floor, median / NormalDist().inv_cdf(0.75))


class _RobustLoss(Loss):
    is_quadratic, is_joint = False, False

    def compute_local_curvature(self, f: Floats, y: Floats) -> Floats:
        """Use the mean, since a row's own curvature is nearly zero unless its error is small."""
        return np.full(len(y), self.compute_curvature(f, y).mean())

    def standardize_targets(
        self, y: Floats, weights: Floats | None, intercept: bool
    ) -> tuple[Floats, TargetScaling]:
        """Use quantiles of the unique values, which neither outliers nor duplicate rows move."""
        columns = (y if weights is None else y[weights > 0]).T
        offset = intercept * np.array([np.median(np.unique(column)) for column in columns])
        scale = np.array([compute_unique_iqr(column) or abs(column[0]) or 1 for column in columns])
        scaling = TargetScaling(offset, scale, offset, scale, self._get_alpha_scale(scale))
        return scaling.standardize_targets(y), scaling

    def _get_alpha_scale(self, scale: Floats) -> Any:
        return 1.0

    def compute_pilot_targets(self, y: Floats, standardized: Floats, weights: Any) -> Floats:
        """Bound the influence of outliers."""
        return np.asarray(np.arctan(standardized / 2))

    def create_pilot_loss(self) -> Loss | None:
        return Huber()


@dataclass(frozen=True, eq=False)
class Huber(_RobustLoss):
    delta: Any = 1.0  # the error beyond which the loss grows linearly
    is_refined: bool = False

    def compute_value(self, f: Any, y: Any) -> Any:
        gradient = self.compute_gradient(f, y)
        return (gradient * (f - y - gradient / 2)).sum(axis=1)

    def compute_gradient(self, f: Any, y: Any) -> Any:
        return np.clip(f - y, -self.delta, self.delta)

    def compute_curvature(self, f: Any, y: Any) -> Any:
        majorizer = self.delta / np.maximum(np.abs(f - y), self.delta)
        return np.where(majorizer < 1, 10 * MIN_RELATIVE_CURVATURE * majorizer, 1).mean(axis=1)

    def compute_baseline(self, y: Floats, weights: Floats) -> Any:
        return compute_weighted_quantile(y[:, 0], weights, 0.5)

    def adapt_to_noise(self, residuals: Floats, weights: Floats) -> Huber:
        return replace(self, delta=_HUBER_DELTA * estimate_noise_scale(residuals, weights))

    def refine(self, get_residuals: ResidualGetter, tol: float) -> Loss | None:
        """Estimate delta once more, from the fit with the final alpha."""
        if self.is_refined:
            return None
        return replace(self.adapt_to_noise(*get_residuals(True)), is_refined=True)

    def get_fitted_parameters(self, scaling: TargetScaling, output: int) -> dict[str, float]:
        return {"delta_": self.delta * scaling.scale[output]}

    def restore(self, estimator: Any, compute_residuals: Callable[[], Floats]) -> Loss:
        return replace(self, delta=estimator.delta_)


@dataclass(frozen=True, eq=False)
class Pinball(_RobustLoss):
    """The quantile loss, with its kink smoothed over `width`.

    With a given alpha, the width shrinks until the exact loss is minimised. With a tuned alpha it
    stays, and held-out residuals correct the intercept.
    """

    width: Any = 1.0
    density: float = 1.0  # of the noise at the quantile

    has_working_response = True

    def _estimate_inverse_density(self, residuals: Floats, weights: Floats) -> float:
        """Estimate 1 / density of the residuals at the quantile, by a difference quotient."""
        level = self.options.quantile
        step = min(level, 1 - level) / 2
        low, high = (
            compute_weighted_quantile(residuals, weights, level + d) for d in (-step, step)
        )
        return (high - low) / (2 * step)

    def compute_working_response(self, pilot: Floats, fitted: Floats, weights: Floats) -> Floats:
        """Take a Fisher scoring step from the least squares fit, shifted to the quantile.

        The result also varies where only the spread of y does.
        """
        response = fitted.copy()
        for column, residuals in zip(response.T, (pilot - fitted).T, strict=True):
            is_below = residuals <= compute_weighted_quantile(
                residuals, weights, self.options.quantile
            )
            column += (self.options.quantile - is_below) * self._estimate_inverse_density(
                residuals, weights
            )
        return response

    def _get_alpha_scale(self, scale: Floats) -> Any:
        return 1 / scale

    def compute_value(self, f: Any, y: Any) -> Any:
        smoothing = self.width * np.logaddexp(0, -np.abs(f - y) / self.width)
        return self.compute_validation_value(f, y) + smoothing.sum(axis=1)

    def compute_validation_value(self, f: Any, y: Any) -> Any:
        return (np.maximum(f - y, 0) - self.options.quantile * (f - y)).sum(axis=1)

    def compute_gradient(self, f: Any, y: Any) -> Any:
        return compute_sigmoid((f - y) / self.width) - self.options.quantile

    def compute_curvature(self, f: Any, y: Any) -> Any:
        errors = np.abs(f - y) / self.width
        tail = compute_sigmoid(-errors)
        curvature = tail * (1 - tail) + MIN_RELATIVE_CURVATURE / (1 + errors)
        return (curvature / self.width).mean(axis=1)

    def compute_baseline(self, y: Floats, weights: Floats) -> Any:
        return compute_weighted_quantile(y[:, 0], weights, self.options.quantile)

    def create_pilot_loss(self) -> Loss | None:
        return None if self.options.is_alpha_given else Huber()

    def adapt_to_noise(self, residuals: Floats, weights: Floats) -> Loss:
        scale = estimate_noise_scale(residuals, weights)
        if self.options.is_alpha_given:
            return replace(self, width=scale)
        # Under Gaussian noise the two scales are equal. Under skewed noise, or where y is mostly
        # one value, the rows near the quantile are farther apart than the typical residual.
        normal_density = NormalDist().pdf(NormalDist().inv_cdf(self.options.quantile))
        local_scale = max(
            scale, normal_density * self._estimate_inverse_density(residuals, weights)
        )
        width = _SMOOTHING_WIDTH * np.sqrt(scale * local_scale)
        return replace(self, width=width, density=normal_density / local_scale)

    def get_alpha_ratio(self) -> float:
        """The expected curvature of the pinball loss is the density at the quantile."""
        return self.density

    def refine(self, get_residuals: ResidualGetter, tol: float) -> Loss | None:
        if not self.options.is_alpha_given or self.width < _MIN_NOISE_SCALE:
            return None
        if self.width <= max(tol, _MIN_NOISE_SCALE) * estimate_noise_scale(*get_residuals(False)):
            return None
        return replace(self, width=self.width / _WIDTH_DIVISOR)

    @property
    def has_offset(self) -> bool:
        return not self.options.is_alpha_given

    def compute_offset(self, get_residuals: ResidualGetter) -> float:
        """Training residuals are too small, so use held-out ones to place the quantile."""
        if not self.has_offset:
            return 0.0
        return compute_weighted_quantile(*get_residuals(True), self.options.quantile)

    def restore(self, estimator: Any, compute_residuals: Callable[[], Floats]) -> Loss:
        mean_error = np.abs(compute_residuals()).mean(axis=0)
        return replace(self, width=_SMOOTHING_WIDTH * mean_error + np.finfo(float).eps)

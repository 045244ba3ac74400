"""The Tweedie losses, from Poisson to gamma. Their scores are the logarithms of the means."""

from typing import Any

import numpy as np

from kernpress._types import Floats, PredictionRange
from kernpress.data.targets import Targets
from kernpress.model.coding.precision import round_significand
from kernpress.model.link import Exp
from kernpress.model.losses.base import MIN_CURVATURE, MIN_RELATIVE_CURVATURE, Loss
from kernpress.model.scaling import TargetScaling

# A self-tuned model predicts at most this many times the largest target. The exponential of a
# trend would otherwise grow without limit outside the data.
_MAX_EXTRAPOLATION_FACTOR = 5


class Tweedie(Loss):
    """Half the deviance of a distribution whose variance is proportional to mean**power."""

    is_quadratic, is_joint, requires_nonnegative_targets = False, False, True

    @property
    def power(self) -> float:
        """From 1 to 2."""
        return self.options.tweedie_power

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def validate_targets(self, y: Floats) -> None:
        if len(invalid := np.argwhere(y <= 0 if self.power == 2 else y < 0)):
            requirement = "be positive" if self.power == 2 else "not be negative"
            raise ValueError(
                f"y must {requirement} for loss={self._name!r}, "
                f"got {y[tuple(invalid[0])]:g} in row {invalid[0, 0]}"
            )

    def validate_minimum(self, targets: Targets) -> None:
        if not targets.select_weighted_rows().any(axis=0).all():
            raise ValueError(
                f"y must have a positive value for loss={self._name!r}, but all are zero"
            )

    def standardize_targets(
        self, y: Floats, weights: Floats | None, intercept: bool
    ) -> tuple[Floats, TargetScaling]:
        """Divide by about the mean, which only shifts the intercept and makes curvatures near 1."""
        scale, largest = np.ones(y.shape[1]), y.max(axis=0)
        if intercept and self.options.is_alpha_given:
            # Landmark selection depends on this scale, which then must not depend on the weights.
            rows = y if weights is None else y[weights > 0]
            scale = np.array([np.unique(column).mean() for column in rows.T])
        elif intercept:
            scale = round_significand(np.average(y / largest, axis=0, weights=weights) * largest)
        alpha_scale = scale ** (2 - self.power)
        scaling = TargetScaling(target_scale=scale, offset=np.log(scale), alpha_scale=alpha_scale)
        return scaling.standardize_targets(y), scaling

    def compute_pilot_targets(self, y: Floats, standardized: Floats, weights: Any) -> Floats:
        """Return a shifted power of y, between the working response and a variance stabiliser.

        Without zeros it is y**(1 − power/2), or the logarithm for the gamma loss. If alpha is
        tuned, the shift grows with the odds of a zero, so for rare events the transform is linear
        in y, like the working response at a constant mean.
        """
        shifted = standardized
        if not self.options.is_alpha_given:
            share = np.average(standardized > 0, axis=0, weights=weights).clip(np.finfo(float).eps)
            positive_mean = np.average(standardized, axis=0, weights=weights) / share
            # Few significant bits make the shift equal for weighted and for repeated rows.
            shifted = standardized + round_significand(positive_mean * (1 / share - 1))
        return np.asarray(np.log(shifted) if self.power == 2 else shifted ** (1 - self.power / 2))

    def create_link(self, temperature: float) -> Exp:
        return Exp(self.power)

    def compute_prediction_range(self, y: Floats) -> PredictionRange | None:
        maxima = y.max(axis=0)
        # A limit of 0 would leave no positive mean, which the link and the deviance need.
        limits = (_MAX_EXTRAPOLATION_FACTOR * np.where(maxima > 0, maxima, y.max())).tolist()
        return -np.inf, tuple(limits) if len(limits) > 1 else limits[0]

    def compute_value(self, f: Any, y: Any) -> Any:
        # The integral of the gradient from log y to f.
        log_ratio = np.log(np.where(y > 0, y, 1)) - f
        of_mean = _integrate_exponential(2 - self.power, log_ratio)
        if self.power < 2:
            of_mean = np.where(y > 0, of_mean, -1 / (2 - self.power))
        of_target = y * np.exp(-f) * _integrate_exponential(1 - self.power, log_ratio)
        return (np.exp((2 - self.power) * f) * (of_target - of_mean)).sum(axis=1)

    def compute_gradient(self, f: Any, y: Any) -> Any:
        return np.exp((2 - self.power) * f) - y * np.exp((1 - self.power) * f)

    def compute_curvature(self, f: Any, y: Any) -> Any:
        of_mean, of_target = np.exp((2 - self.power) * f), y * np.exp((1 - self.power) * f)
        curvature = (2 - self.power) * of_mean + (self.power - 1) * of_target
        floor = MIN_RELATIVE_CURVATURE * np.maximum(of_mean, of_target)
        return (np.maximum(curvature, floor) + MIN_CURVATURE).mean(axis=1)

    def compute_expected_curvature(self, f: Any) -> Any:
        return Exp.compute_means((2 - self.power) * f[:, 0])

    def compute_baseline(self, y: Floats, weights: Floats) -> Any:
        return np.log(np.average(y, axis=0, weights=weights))

    def compute_intercept_step(self, f: Any, y: Any, weights: Any) -> float:
        """Under the Poisson loss, this makes the predicted total equal the observed total."""
        factors = weights * np.exp((1 - self.power) * f[:, 0])
        observed, predicted = (factors * y[:, 0]).sum(), (factors * np.exp(f[:, 0])).sum()
        return float(np.log(observed / predicted)) if observed > 0 else 0.0

    def get_min_relative_alpha(self, y: Floats) -> float:
        """A few events can be interpolated, which first-order leave-one-out scores do not show."""
        return len(y) / int(np.count_nonzero(y)) ** 3


def _integrate_exponential(rate: float, upper_limit: Any) -> Any:
    """Return the integral of exp(rate·t) from 0 to `upper_limit`."""
    return np.expm1(rate * upper_limit) / rate if rate else upper_limit


class Poisson(Tweedie):
    @property
    def power(self) -> float:
        return 1.0


class Gamma(Tweedie):
    @property
    def power(self) -> float:
        return 2.0

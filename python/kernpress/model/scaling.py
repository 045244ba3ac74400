"""Standardises targets, so that tolerances and priors mean the same for every y."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernpress._types import Floats

# Beyond this standard deviation, or below its inverse, squares of the targets may overflow float64.
_MAX_DEVIATION = 1e100
# A standard deviation under this fraction of the mean may be only the rounding error of the mean.
_MIN_RELATIVE_DEVIATION = 1e-6


@dataclass(frozen=True, eq=False)
class TargetScaling:
    """Converts a standardised problem to the units of y. A field is a scalar or one per output.

    With a prime for a standardised value, y = target_offset + target_scale·y′,
    score = offset + scale·score′ and alpha = alpha_scale·alpha′.
    """

    target_offset: Any = 0.0
    target_scale: Any = 1.0
    offset: Any = 0.0
    scale: Any = 1.0
    alpha_scale: Any = 1.0

    def standardize_targets(self, y: Floats) -> Floats:
        return np.ascontiguousarray((y - self.target_offset) / self.target_scale)

    def restore_scores(self, scores: Any) -> Any:
        return scores * self.scale + self.offset


def round_to_power_of_two(values: Floats | float) -> Floats:
    """Return the largest power of two up to each value. Dividing by it is exact."""
    return np.asarray(np.ldexp(0.5, np.frexp(values)[1]))


def _subtract_mean(y: Floats, weights: Floats | None, center: bool) -> tuple[Floats, ...]:
    """Return y minus its weighted mean, that mean, and the root mean square of the difference."""
    y = np.ascontiguousarray(y)
    factors, subscripts = ((), "ij") if weights is None else ((weights,), "i,ij")
    total = len(y) if weights is None else weights.sum()
    mean = np.einsum(f"{subscripts}->j", *factors, y) / total * center
    centered = y - mean
    variance = np.einsum(f"{subscripts},ij->j", *factors, centered, centered) / total
    return centered, mean, np.sqrt(variance)


def standardize(y: Floats, weights: Floats | None, center: bool) -> tuple[Floats, TargetScaling]:
    """Scale each column of y (n, k) to a weighted mean square of 1, after centring it if asked."""
    if weights is not None and weights.min() == 0:
        y = np.where(weights[:, None] == 0, y[weights.argmax()], y)
    with np.errstate(all="ignore"):
        targets, mean, deviation = _subtract_mean(y, weights, center)
    min_deviation = np.maximum(_MIN_RELATIVE_DEVIATION * np.abs(mean), 1 / _MAX_DEVIATION)
    unit: Floats | float = 1.0
    if not ((deviation > min_deviation) & (deviation < _MAX_DEVIATION)).all():
        # Repeat in exact units near 1, and make a constant output exactly zero.
        low, high = y.min(axis=0), y.max(axis=0)
        unit = round_to_power_of_two(np.maximum(high, -low))
        constant = np.where(low == high, y[0] / unit, 0) * center
        targets, mean, deviation = _subtract_mean(y / unit - constant, weights, center)
        mean += constant
        deviation[deviation == 0] = 1
    targets /= deviation
    offset, scale = mean * unit, deviation * unit
    return targets, TargetScaling(offset, scale, offset, scale)

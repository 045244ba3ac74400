"""Converts a problem to units that minimise rounding errors, and its solution back."""

from dataclasses import dataclass, replace

import numpy as np

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.losses.base import Loss
from kernpress.model.posterior import LandmarkPosterior, Posterior, RowPosterior
from kernpress.model.scaling import TargetScaling, round_to_power_of_two

# A smaller fraction of the largest weight counts as zero, because the solvers divide by weights.
MIN_RELATIVE_WEIGHT = 1e-100


@dataclass(frozen=True, eq=False)
class Scaling(TargetScaling):
    """The scaling of the targets, with those of the weights and of X."""

    weight_unit: float = 1.0  # the divisor of the weights, and so of alpha
    origin: Floats | None = None  # subtracted from X, for a linear kernel

    @property
    def alpha_unit(self) -> Floats:
        """The user's alpha that corresponds to a standardised alpha of 1."""
        return np.asarray(self.weight_unit * self.alpha_scale)

    def standardize_weights(self, weights: Floats | None) -> Floats | None:
        return None if weights is None else weights / self.weight_unit

    def restore_solution(
        self, landmarks: Landmarks, coefficients: Floats
    ) -> tuple[Landmarks, Floats]:
        """Convert landmarks and coefficients (s + 1, k) to the units of X and y."""
        points, indices = landmarks
        with np.errstate(over="ignore", invalid="ignore"):
            coefficients = coefficients * self.scale
            coefficients[-1] += self.offset
            if self.origin is not None:
                points = points - self.origin
                coefficients[-1] -= self.origin @ (points.T @ coefficients[:-1])
        # A model needs the row indices only for a precomputed kernel, which has no coordinates.
        return Landmarks(points) if points.shape[1] else Landmarks(points, indices), coefficients

    def restore_posterior(self, posterior: Posterior, threads: int) -> Posterior:
        """Convert a posterior fitted on standardised data to the units of y and the weights."""
        unit, alphas = self.weight_unit, posterior.alphas * self.weight_unit
        if isinstance(posterior, LandmarkPosterior):
            normal, sums = posterior.normal * unit, posterior.sums * unit
            return replace(posterior, alphas=alphas, normal=normal, sums=sums)
        assert isinstance(posterior, RowPosterior)
        weights, targets = posterior.weights * unit, self.restore_scores(posterior.targets)
        restored = replace(posterior, alphas=alphas, weights=weights, targets=targets)
        if type(restored) is RowPosterior:
            for alpha, (factor, _) in posterior.cache.items():
                restored.cache_factor(alpha * unit, factor, threads)
        return restored


def standardize_rows(
    rows: LocalRows,
    y: Floats,
    weights: Floats | None,
    intercept: bool,
    can_shift: bool,
    loss: Loss | None = None,
) -> tuple[LocalRows, Scaling]:
    """Select the rows of positive weight, and bring y (n, k) and the weights to about unit size.

    With an intercept, shifting X changes only the rounding errors of a linear fit, provided that
    the landmarks `can_shift` too.
    """
    selection, weight_unit, origin = None, 1.0, None
    if weights is not None:
        weight_unit = float(round_to_power_of_two(weights.max()))
        weights = weights / weight_unit
        if weights.min() < MIN_RELATIVE_WEIGHT:
            weights[weights < MIN_RELATIVE_WEIGHT] = 0
            selection = np.flatnonzero(weights)
    if rows.is_primal and intercept and can_shift:
        first_rows = rows.points(replace(rows, selection=selection).source_rows()[:101])
        # Subtracting an integer is exact.
        median = np.clip(np.median(first_rows, axis=0), -(2**52), 2**52)
        origin = np.rint(median, dtype=np.float64)
    targets, scaling = (loss or Loss()).standardize_targets(y, weights, intercept)
    kernel = rows.kernel if origin is None else replace(rows.kernel, origin=origin)
    rows = replace(rows, kernel=kernel, targets=targets, weights=weights, selection=selection)
    return rows, Scaling(**vars(scaling), weight_unit=weight_unit, origin=origin)

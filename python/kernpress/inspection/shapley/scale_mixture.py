"""Approximates a Matérn kernel by a sum of RBF kernels, which are products over the columns."""

from functools import cache

import numpy as np
from scipy.optimize import least_squares

from kernpress._types import Floats
from kernpress.backends.local import local_rows
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula

# The distance beyond which every Matérn kernel is below 1e-6.
MAX_DISTANCE = 14.0
# The distances at which the error is minimised. They are denser near 0, where the kernel is rough.
_RELATIVE_DISTANCES = np.linspace(0, 1, 160) ** 2
# The typical ratio between adjacent scales of an optimal mixture.
_SCALE_RATIO = 3.5


@cache
def fit_scale_mixture(name: str, count: int, max_distance: float) -> tuple[Floats, Floats]:
    """Return 1 + `count` scales and weights with matern(r) ≈ Σ weights·exp(−scales·r²).

    The first scale is 0. The fit is by least squares on r up to `max_distance`.
    """
    distances = max_distance * _RELATIVE_DISTANCES
    if max_distance >= MAX_DISTANCE:
        # The mixture must also vanish at any larger distance.
        distances = np.append(distances, max_distance * 2.0 ** np.arange(1, 9))
    rows = local_rows(distances[:, None], Formula(name, np.ones(1)), threads=1)
    targets = rows.kernel_matrix(Landmarks(np.zeros((1, 1))))[:, 0]

    def solve_weights(log_scales: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the scales, their best weights and the residuals."""
        scales = np.append(0, np.exp(log_scales.clip(-50, 50)))
        basis = np.exp(-np.outer(distances**2, scales))
        weights = np.linalg.lstsq(basis, targets)[0]
        return scales, weights, basis @ weights - targets

    if count == 1:
        start = np.array([1 / min(max_distance, 1)])
    else:
        # From a cold start, the optimiser often merges two scales.
        scales = fit_scale_mixture(name, count - 1, max_distance)[0][1:]
        start = np.append(scales, scales.max() * _SCALE_RATIO) / np.sqrt(_SCALE_RATIO)
    log_scales = least_squares(
        lambda x: solve_weights(x)[2], np.log(start), method="lm", ftol=1e-2, x_scale=1.0
    ).x
    return solve_weights(log_scales)[:2]

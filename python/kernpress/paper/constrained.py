"""Problem 3 on the landmarks' span: least squares under a bound on the norm."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, norm

from kernpress._types import Floats
from kernpress.fitting.moments import Moments

_EPSILON = float(np.finfo(np.float64).eps)
# Newton's steps rise to the root: about ten, and a few dozen if the spectrum spans all of float64.
MAX_STEPS = 200
# Below this radius, in logarithms, the solution's direction no longer changes in float64.
MIN_LOG_RADIUS = -600.0


class Constrained(NamedTuple):
    whitened: Floats  # w
    multiplier: float  # the ridge that gives the same w


def _multiplier(values: Floats, moment: Floats, radius: float) -> float:
    """Solves ‖moment/(values + ridge)‖ = radius, where ‖moment‖ and the largest value are 1.

    The norm's reciprocal is concave and nearly linear in the ridge, so Newton's method on it never
    overshoots.
    """
    ridge = max(0.0, 1 / radius - 1)
    for _ in range(MAX_STEPS):
        solution = moment / (values + ridge)
        length = norm(solution)
        step = (length / radius - 1) / np.sum((solution / length) ** 2 / (values + ridge))
        if step <= _EPSILON * ridge:
            break
        ridge += float(step)
    return ridge


def solve_constrained(moments: Moments, log_norm_bound: float) -> Constrained:
    """Minimises ‖Fw − y‖ subject to ‖w‖² ≤ B, for features F. Of several such w, the shortest."""
    values, vectors = eigh(moments.matrix)
    largest = float(values[-1])
    # Smaller eigenvalues are the rounding error of FᵀF.
    kept = values > _EPSILON * math.sqrt(len(values)) * largest
    values, vectors = values[kept] / largest, vectors[:, kept]
    moment = vectors.T @ moments.compute_sides()[:, 0]
    if not moment.any():
        return Constrained(np.zeros(len(vectors)), 0.0)

    size = float(norm(moment))
    moment /= size
    log_radius = log_norm_bound / 2 + math.log(largest) - math.log(size)
    if math.log(norm(moment / values)) <= log_radius:
        return Constrained(vectors @ (moment / values) * (size / largest), 0.0)
    ridge = _multiplier(values, moment, math.exp(max(log_radius, MIN_LOG_RADIUS)))
    direction = vectors @ (moment / (values + ridge))
    return Constrained(
        direction / norm(direction) * math.exp(log_norm_bound / 2),
        ridge * largest if log_radius >= MIN_LOG_RADIUS else math.inf,
    )

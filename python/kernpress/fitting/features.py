"""Fits Nyström features: landmarks that approximate the kernel matrix, without any targets."""

from dataclasses import replace

import numpy as np

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.passes import eliminate_backward
from kernpress.backends.records import Landmarks
from kernpress.data.columns import Columns
from kernpress.data.parameters import is_auto
from kernpress.fitting.solvers.memory import require_memory
from kernpress.fitting.solvers.selection import select_landmarks
from kernpress.model.model import Model
from kernpress.model.posterior import LandmarkPosterior, pack_triangle

# Leverage scores are computed for a pool of rows, since with few landmarks scoring every row would
# take longer than transforming it. The pool has the largest of these three sizes.
_MIN_POOL_FRACTION, _MIN_POOL_ROWS_PER_LANDMARK, _MIN_POOL_SIZE = 1 / 8, 6, 1500
# A row's density is its kernel sum over this many random rows, which is enough to rank the rows.
_DENSITY_SAMPLE_SIZE = 64
# The fraction of a sample reserved for the rows of lowest density. They have the highest leverage,
# and a uniform sample would miss most of them.
_LOW_DENSITY_FRACTION = 0.15
# Landmarks that are sampled beyond the budget and then eliminated. Each costs O(s²).
_MAX_SURPLUS_LANDMARKS = 100
# Rows beyond the budget in the sample that scores the elimination, so that it cannot be overfitted.
_EXTRA_ELIMINATION_ROWS = 600
# A Gram matrix whose diagonal must be raised by more than this fraction to be factored is
# indefinite beyond any rounding error.
_MAX_DIAGONAL_SHIFT = 1e-3


def _sample_rows(rows: LocalRows, size: int, density: Floats, seed: int) -> LocalRows:
    """Sample about `size` rows, weighted by their inverse inclusion probabilities.

    The rows of lowest `density` are always included.
    """
    if rows.size() <= size:
        return rows
    count = int(_LOW_DENSITY_FRACTION * size)
    weights = np.zeros(rows.size())
    weights[rows.subsample(size, seed).source_rows()] = rows.size() / size
    weights[np.argpartition(density, count)[:count]] = 1
    return replace(rows, weights=weights, selection=np.flatnonzero(weights))


def _select_by_elimination(rows: LocalRows, budget: int, seed: int) -> Landmarks:
    """Sample more than `budget` landmarks by ridge leverage, then eliminate the least useful.

    On evenly spread rows, leverage sampling alone is slightly worse than uniform sampling.
    """
    probes = rows.landmarks(rows.subsample(_DENSITY_SAMPLE_SIZE, seed).source_rows())
    ones = np.append(np.ones(probes.size), 0)[:, None]
    # Only the order of the densities matters, so float32 suffices unless it may overflow.
    density = rows.predict(probes, ones, "float32" if rows.kernel.is_bounded else "float64")[:, 0]
    pool_size = max(
        int(_MIN_POOL_FRACTION * rows.size()), _MIN_POOL_ROWS_PER_LANDMARK * budget, _MIN_POOL_SIZE
    )
    pool = _sample_rows(rows, pool_size, density, seed)
    # A linear kernel needs at most d landmarks, and gets the unit vectors if the budget allows.
    surplus = 0 if rows.kernel.name == "linear" else min(budget // 2, _MAX_SURPLUS_LANDMARKS)
    landmarks, is_exhausted = select_landmarks(pool, "leverage", budget + surplus, 1.0, seed)
    if is_exhausted and pool is not rows:
        landmarks, _ = select_landmarks(rows, "leverage", budget + surplus, 1.0, seed)
    if landmarks.size <= budget:
        return landmarks

    sample = _sample_rows(rows, budget + _EXTRA_ELIMINATION_ROWS, density, seed + 1)
    root, normal, _, _ = sample.feature_moments(landmarks, 0.0)
    removed = eliminate_backward(root, normal, landmarks.size - budget, rows.threads)
    return rows.landmarks(np.delete(landmarks.rows, removed))


def fit_features(
    rows: LocalRows, columns: Columns, how: str | Landmarks, budget: int, seed: int
) -> Model:
    """Fit a model without outputs, whose landmarks and prior define the Nyström features.

    `how` is a selection strategy's name or the landmarks, and `budget` is their maximum number.
    """
    if is_auto(how):
        landmarks = _select_by_elimination(rows, budget, seed)
    else:
        landmarks, _ = select_landmarks(rows, how, budget, 1.0, seed)
    require_memory(landmarks.size)
    root, shift = rows.gram_root(landmarks)
    if shift > _MAX_DIAGONAL_SHIFT:
        raise ValueError(
            "kernel must be positive semidefinite, but its matrix on the landmarks has a "
            "negative eigenvalue beyond rounding"
        )
    coefficients = np.empty((landmarks.size, 0))
    prior = LandmarkPosterior.without_outputs(pack_triangle(root))
    return Model(columns, rows.kernel, landmarks, coefficients, np.empty(0), False, posterior=prior)

"""Least squares on whitened features, whose coefficients have the function's norm."""

from dataclasses import replace

import numpy as np

from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.fitting.moments import Moments
from kernpress.fitting.solvers.memory import compute_max_landmarks, require_memory
from kernpress.model.model import require_finite_values

# The pass and its copies for Python hold six float64 s-by-s matrices between them.
_BYTES_PER_LANDMARK_PAIR = 48


def most_features() -> int:
    return compute_max_landmarks(_BYTES_PER_LANDMARK_PAIR)


def _moments(rows: LocalRows, landmarks: Landmarks, nugget: float) -> Moments:
    moments = Moments.from_rows(rows, landmarks, nugget)
    require_finite_values(moments.matrix)
    return moments


def whiten(rows: LocalRows, landmarks: Landmarks, jitter: float = 0.0) -> Moments:
    """For the kernel k(x, z) + jitter·[x = z]. Jitter needs distinct rows, landmarks included."""
    require_memory(landmarks.size, _BYTES_PER_LANDMARK_PAIR)
    if jitter == 0:
        return _moments(rows, landmarks, 0.0)

    # Jitter reaches only the landmarks' own rows, whose features are the rows of R.
    assert rows.weights is not None and rows.targets is not None
    weights = rows.weights.copy()
    weights[landmarks.rows] = 0
    others = _moments(replace(rows, weights=weights), landmarks, jitter)
    own_weights, own_targets = rows.weights[landmarks.rows], rows.targets[landmarks.rows]
    weighted = others.root.T * own_weights
    sums = np.column_stack([weighted.sum(axis=1), weighted @ own_targets])
    totals = np.append(own_weights.sum(), own_weights @ own_targets)
    border = others.border + np.vstack([sums, totals])
    return replace(others, matrix=others.matrix + weighted @ others.root, border=border)

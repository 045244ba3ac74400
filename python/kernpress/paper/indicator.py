"""The jitter's term in Algorithm 1's kernel: jitter·[x = z]."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Points
from kernpress.backends.local import fingerprints
from kernpress.model.model import Model


@dataclass(frozen=True, eq=False)
class Indicator:
    """Σ valueⱼ·[x = zⱼ], for a precomputed kernel, whose rows have no coordinates to compare.

    A row is recognised by a hash of its values against the landmarks instead.
    """

    keys: NDArray[np.uint64]  # ascending
    values: Floats

    def __post_init__(self) -> None:
        if not (self.keys.size and self.keys.shape == self.values.shape == (self.keys.size,)):
            raise ValueError("an indicator must have one value for each key")

    @classmethod
    def on(cls, landmarks: Points, values: Floats) -> Indicator:
        keys, group = np.unique(fingerprints(landmarks), return_inverse=True)
        return cls(keys, np.asarray(np.bincount(group, values), np.float64))


def predict(model: Model, indicator: Indicator | None, points: Points, threads: int) -> Floats:
    """(n,). `indicator` is a precomputed kernel's jitter. A named one has it as its last term."""
    values = model.compute_raw_scores(points, threads)[:, 0]
    if indicator is not None:
        keys = fingerprints(points[:, model.landmarks.rows], threads)
        nearest = np.searchsorted(indicator.keys[:-1], keys)
        values = values + np.where(indicator.keys[nearest] == keys, indicator.values[nearest], 0)
    return model.clip(values)

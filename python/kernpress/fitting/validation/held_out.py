"""The result of every kind of validation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats, Indices

# Error bars are calibrated on at most this many held-out measurements, which place a 99% interval
# within a tenth of a percentage point.
MAX_CALIBRATION_ROWS = 8000


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """Standardised scores for some observations, each from a fit that did not see it.

    They are sorted by observation, which is a pseudo-random order.
    """

    observations: Indices  # (m,): indices into `Duplicates.observations`
    weights: Floats  # (m,)
    scores: Floats  # (m, k)
    variances: Floats | None = None  # (m, k): of the posterior, for a signal variance of 1

    def select(self, indices: Any) -> HeldOutPredictions:
        variances = None if self.variances is None else self.variances[indices]
        return HeldOutPredictions(
            self.observations[indices], self.weights[indices], self.scores[indices], variances
        )

    def with_scores_of(self, other: HeldOutPredictions) -> HeldOutPredictions:
        """Take the scores from `other`, which must cover these observations."""
        indices = np.searchsorted(other.observations, self.observations)
        return replace(self, scores=other.scores[indices])

    def compute_mean(self, values: Floats) -> Any:
        """Return the weighted mean of values (m,) or (m, k), or 0 if all are NaN."""
        is_known = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
        if not is_known.any():
            return np.zeros(values.shape[1:])
        return np.average(values[is_known], axis=0, weights=self.weights[is_known])

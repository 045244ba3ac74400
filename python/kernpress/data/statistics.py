"""Robust summaries of one column."""

import numpy as np

from kernpress._types import Floats


def compute_unique_iqr(column: Floats) -> float:
    """Return the interquartile range of the unique finite values.

    Neither outliers nor a frequent sentinel value can determine it.
    """
    values = np.unique(column[np.isfinite(column)])
    return float(values[3 * len(values) // 4] - values[len(values) // 4]) if len(values) else 0.0


def compute_weighted_quantile(values: Floats, weights: Floats, level: float) -> float:
    """Return the smallest finite value with at least that share of the weight at or below it."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return 0.0
    order = np.argsort(values[is_finite])
    totals = np.cumsum(weights[is_finite][order])
    return float(values[is_finite][order][np.searchsorted(totals, level * totals[-1])])

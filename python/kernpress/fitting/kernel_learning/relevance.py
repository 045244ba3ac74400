"""Selects the columns of a wide table that the more expensive parts of a fit read."""

from collections.abc import Sequence

import numpy as np

from kernpress._types import Floats
from kernpress.fitting.kernel_learning.column_features import ColumnFeatures

# The most columns for the rough formulas, the trend and the forest, whose time is then bounded.
MAX_RELEVANT_COLUMNS = 100
# Bins that show a U shape or a step, and on this many rows a correlation of about 10%.
_BIN_COUNT, _MAX_ROWS = 8, 2000


def _compute_binned_variance(column: ColumnFeatures, targets: Floats) -> float:
    """Return the variance of the targets between bins of the column, less its value by chance."""
    if column.minimum == column.maximum:
        return -np.inf
    ranks = column.compute_ranks()[: len(targets)]
    bins = ranks * _BIN_COUNT // (ranks.max() + 1)
    counts = np.bincount(bins)
    sums = np.transpose([np.bincount(bins, output) for output in targets.T]).reshape(
        len(counts), -1
    )
    between = np.sum(sums[counts > 0] ** 2 / counts[counts > 0, None])
    return float(between / (np.sum(targets**2) or 1) - np.count_nonzero(counts) / len(targets))


def select_relevant_columns(
    columns: Sequence[ColumnFeatures], targets: Floats
) -> list[ColumnFeatures]:
    """Return up to MAX_RELEVANT_COLUMNS columns that alone explain the most of the targets."""
    if len(columns) <= MAX_RELEVANT_COLUMNS:
        return list(columns)
    centered = targets[:_MAX_ROWS] - targets[:_MAX_ROWS].mean(axis=0)
    variances = np.array([_compute_binned_variance(column, centered) for column in columns])
    chosen = np.argsort(-variances, kind="stable")[:MAX_RELEVANT_COLUMNS]
    return [columns[index] for index in sorted(chosen.tolist())]

"""The prior for wide sparse X, whose columns have too few nonzero entries for a gamma each."""

from dataclasses import replace

import numpy as np

from kernpress._types import Sparse
from kernpress.fitting.kernel_learning.column_features import OUTLIER_RATIO
from kernpress.fitting.kernel_learning.prior import (
    INITIAL_GAMMA,
    LOG_COLUMN_STD,
    LOG_SCALE_STD,
    Prior,
)
from kernpress.model.kernel import Formula


def create_sparse_prior(X: Sparse, formula: Formula) -> Prior:
    """Return a prior in which all columns of the CSR matrix X share one gamma.

    Two sets of columns each get one more latent variable, since they probably have other units:
    those with outlying magnitudes, which are also scaled down, and those that are mostly nonzero.
    """
    row_count, column_count = X.shape
    power = formula.gamma_power
    with np.errstate(over="ignore", invalid="ignore"):
        nonzero_counts = np.bincount(X.indices, minlength=column_count)
        means = np.zeros(column_count)
        if formula.is_stationary:
            means = np.bincount(X.indices, X.data, column_count) / row_count
        # Σ |x − mean|^power over the rows: each column's contribution to the distances.
        deviations = np.abs(X.data - means[X.indices]) ** power
        contributions = np.bincount(X.indices, deviations, column_count)
        contributions = contributions + (row_count - nonzero_counts) * np.abs(means) ** power

        magnitudes = contributions / np.maximum(nonzero_counts, 1)
        typical_magnitude = np.quantile(magnitudes[magnitudes > 0], 0.9) if magnitudes.any() else 1
        is_outlier = magnitudes > OUTLIER_RATIO**power * typical_magnitude
        weights = np.ones(column_count)
        weights[is_outlier] = typical_magnitude / magnitudes[is_outlier]
        mean_distance = np.sum(weights * contributions) / row_count
    # Beyond these bounds, gamma overflows float64 during learning.
    if not (mean_distance == 0 or 1e-280 < mean_distance < 1e280):
        raise ValueError(
            "the distances between rows of X overflow or underflow, "
            f"got values of magnitude {np.abs(X.data).max():.3g}: rescale it"
        )

    kernel = replace(formula, gamma=INITIAL_GAMMA * weights / (mean_distance or 1))
    prior = Prior(kernel)
    prior.add_gamma_latent(LOG_SCALE_STD, [kernel], np.arange(column_count))
    is_dense = (nonzero_counts > row_count / 2) & ~is_outlier
    for mask in (is_outlier, is_dense):
        if mask.any():
            prior.add_gamma_latent(2 * LOG_COLUMN_STD, [kernel], np.flatnonzero(mask))
    return prior

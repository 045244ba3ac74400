"""The correlation of the outputs' errors, as a few common factors plus independent parts."""

from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.posterior import Posterior, RowPosterior

# With more rows, leave-one-out errors give as good an estimate, and need no factorisation.
_MAX_INNOVATION_ROWS = 256


def compute_innovations(
    posterior: Posterior, rows: LocalRows, landmarks: Landmarks
) -> Floats | None:
    """Return the errors (s, k) of predicting each training row from those before it, or None.

    They are standardised, and independent under the model. Leave-one-out errors are not: on few
    rows, one or two of them decide a correlation. The result is None unless the rows are few and
    complete.
    """
    is_small = type(posterior) is RowPosterior and landmarks.size <= _MAX_INNOVATION_ROWS
    if not (isinstance(posterior, RowPosterior) and is_small) or posterior.incomplete_outputs:
        return None
    # A copy has no cached factors, so all alphas take the rows in the same order.
    centered = posterior.targets - posterior.intercept * posterior.targets.mean(axis=0)
    posterior, innovations = replace(posterior, targets=centered), np.empty_like(centered)
    for j, alpha in enumerate(posterior.alphas):
        ones, targets = posterior.get_factor(rows, landmarks, alpha)[1][:, [0, 1 + j]].T
        innovations[:, j] = targets - posterior.intercept * ones * (ones @ targets) / (ones @ ones)
    return innovations


def estimate_loadings(errors: Floats) -> Floats:
    """Return L (rank, k) such that LᵀL estimates the off-diagonal correlations of `errors` (m, k).

    This is probabilistic PCA. A component is kept if its variance exceeds the largest that chance
    would give if the later ones were independent noise (the Marchenko-Pastur edge). So
    independent outputs stay independent, and a smooth field stays smooth, even if m < k.
    """
    m, k = errors.shape
    is_varying = errors.any(axis=0)
    if not is_varying.any():
        return np.zeros((0, k))
    values = errors[:, is_varying] / np.abs(errors[:, is_varying]).max(axis=0)
    values /= np.sqrt(np.sum(values**2, axis=0))
    # With every component asked for, the decomposition is exact.
    _, roots, components = randomized_svd(values, min(values.shape), n_iter=0, random_state=0)
    variances, ranks = roots**2, np.arange(len(roots))
    row_counts, output_counts = m - ranks, values.shape[1] - ranks
    # The noise variance per output, if the components from each rank on are noise.
    remainders = np.cumsum(variances[::-1])[::-1] / output_counts
    edges = (
        remainders[1:] / row_counts[1:] * (np.sqrt(row_counts) + np.sqrt(output_counts))[:-1] ** 2
    )
    rank = int(np.argmin(np.append(variances[:-1] > edges, False)))
    loadings = np.zeros((rank, k))
    if rank:
        deviations = np.sqrt(np.maximum(variances[:rank] - remainders[rank], 0))
        loadings[:, is_varying] = deviations[:, None] * components[:rank]
    return loadings


def draw_correlated_normals(
    loadings: Floats, n: int, count: int, rng: np.random.Generator
) -> Floats:
    """Draw (n, count, k) standard normal variables that are correlated along the last axis."""
    rank, k = loadings.shape
    normals = rng.standard_normal((n, count, k))
    if rank:
        normals *= np.sqrt(np.maximum(1 - np.sum(loadings**2, axis=0), 0))
        normals += (rng.standard_normal((n * count, rank)) @ loadings).reshape(n, count, k)
    return normals

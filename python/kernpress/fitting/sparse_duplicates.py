"""Finds near duplicates in a wide sparse X: rows with the same y and the same nonzero columns.

Jitter changes only the stored values, and so does an identifier column, which is never zero.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from kernpress._types import Indices
from kernpress.backends.local import LocalRows
from kernpress.fitting.near_duplicates import MIN_CLUSTER_COUNT, is_y_constant


def find_sparse_clusters(rows: LocalRows, source: Indices, levels: Indices) -> Indices | None:
    """Return a label (m,) that near duplicates share, or None if there are none.

    `source` holds the indices into X of m distinct (x, y) pairs, and `levels` is equal for equal y.
    """
    row_count, patterns = len(source), csr_array(rows.X[source] != 0, dtype=rows.X.dtype)
    # A pattern that independent columns would repeat, as one-hot encoded ones do, is no evidence.
    frequencies = np.bincount(patterns.indices, minlength=patterns.shape[1]).clip(min=1) / row_count
    is_rare = patterns @ np.log(frequencies) < -np.log(row_count)
    hashes = replace(rows, X=patterns, targets=None, weights=None, selection=None).fingerprints()
    labels = np.where(is_rare, np.unique_inverse(hashes).inverse_indices, -1 - np.arange(row_count))

    order = np.argsort(labels, kind="stable")
    is_pair = np.diff(labels[order]) == 0
    has_other_y = np.diff(levels[order])[is_pair] != 0
    cluster_count = len(np.unique(labels[order[1:]][is_pair][~has_other_y]))
    chance = 1 - np.sum((np.bincount(levels) / row_count) ** 2)
    if cluster_count < MIN_CLUSTER_COUNT or not is_y_constant(
        has_other_y.sum(), chance * is_pair.sum()
    ):
        return None
    return np.asarray(np.unique([labels, levels], axis=1, return_inverse=True)[1])

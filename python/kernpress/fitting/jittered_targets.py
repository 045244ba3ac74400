"""Finds near duplicates whose y has jitter too: rows that are almost equal in both x and y.

Under a continuous density, at least three times as many pairs of rows are between r and 4r apart
as are closer than r. Duplicates instead leave a *gap*: a radius r beyond which pairs are rare.
A *point* is a row's y followed by its x, each in units of its spread.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.fitting.near_duplicates import (
    MIN_CLUSTER_COUNT,
    POOL_SIZE,
    PROBE_COUNT,
    find_close_pairs,
    find_components,
)
from kernpress.fitting.row_sample import FAR, RESOLUTION, ColumnSample

# Columns of X that are compared. Rows that agree in this many and in y do not do so by chance.
_MAX_COLUMNS = 7
# A gap extends from a radius to this multiple of it.
_GAP_RATIO = 4
# A gap holds at most this many pairs for each closer pair.
_MAX_GAP_PAIR_RATIO = 0.1
# The radii to try, in spreads: from 1/20, which is more than jitter, down to rounding errors.
_RADII = 0.05 * 0.5 ** np.arange(np.log2(0.05 / RESOLUTION))
# A local linear fit takes this many neighbours for each of its parameters.
_NEIGHBORS_PER_PARAMETER = 3
# The share of pairs whose change in y has the predicted sign: 1/2 under jitter, and near 1 if not.
_MAX_SIGN_AGREEMENT = 0.75


def _follows_gradient(probes: Floats, pool: Floats, is_close: NDArray[np.bool_]) -> bool:
    """Whether y changes between close rows as the rows around them predict.

    It does in a design of finite differences, whose close rows are informative.
    """
    agreement_count, has_pair = 0, is_close.any(axis=1)
    for probe, is_member in zip(probes[has_pair], is_close[has_pair], strict=True):
        steps = pool - probe
        squared_distances = np.sum(steps[:, 1:] ** 2, axis=1)
        # The rows of one cluster count as a single neighbour.
        count = _NEIGHBORS_PER_PARAMETER * len(probe) * (1 + is_member.sum())
        nearest = steps[np.argsort(squared_distances, kind="stable")[:count]]
        gradient = LinearRegression(fit_intercept=False).fit(nearest[:, 1:], nearest[:, 0]).coef_
        step = steps[is_member.argmax()]
        agreement_count += step[0] * (step[1:] @ gradient) > 0
    return bool(agreement_count > _MAX_SIGN_AGREEMENT * has_pair.sum())


def _find_gap(pool: Floats) -> float | None:
    """Return the largest radius that has a gap, among the points `pool` (m, 1 + d), or None."""
    probes = pool[:: -(-len(pool) // PROBE_COUNT)]
    distances = cdist(probes, pool, "chebyshev")
    # This excludes each probe itself, and rows whose y differs only by rounding.
    for row, target in zip(distances, probes[:, 0], strict=True):
        row[np.abs(pool[:, 0] - target) <= RESOLUTION] = np.inf
    near = distances[distances <= _GAP_RATIO * _RADII[0]]
    for radius in _RADII:
        close_count = np.count_nonzero(near <= radius)
        if np.count_nonzero(near <= _GAP_RATIO * radius) > (1 + _MAX_GAP_PAIR_RATIO) * close_count:
            continue
        is_close = distances <= radius
        # A cluster gives up to two indices: that of its first row, and of that row's neighbour.
        first_members = np.unique(is_close.argmax(axis=1)[is_close.any(axis=1)])
        if len(first_members) < 2 * MIN_CLUSTER_COUNT:
            return None
        return None if _follows_gradient(probes, pool, is_close) else float(radius)
    return None


def find_jittered_clusters(
    rows: LocalRows, source: Indices, y: Floats, sample: ColumnSample
) -> Indices | None:
    """Return a label (m,) that almost equal rows share, or None if there are none.

    `source` holds the indices into X of m distinct (x, y) pairs, and y (m,) their targets.
    """
    values, first = np.unique(y, return_index=True)
    counts = sample.value_counts * (sample.spreads > 0)
    # In a discrete X, rows that are almost equal are replicates, and new rows will be too.
    if len(values) < 2 * MIN_CLUSTER_COUNT or sample.is_discrete:
        return None
    columns = np.argsort(-counts, kind="stable")[: min(_MAX_COLUMNS, np.count_nonzero(counts))]
    low, center, high = values[len(values) * np.arange(1, 4) // 4]

    def read_points(indices: Indices) -> Floats:
        with np.errstate(all="ignore"):
            targets = np.nan_to_num((y[indices] - center) / (high - low)).clip(-FAR, FAR)
        return np.column_stack([targets, sample.read_coordinates(rows, source[indices], columns)])

    # Unlike a random sample, the rows with the middle values of y keep duplicates together.
    start = max(0, (len(first) - POOL_SIZE) // 2)
    if (radius := _find_gap(read_points(first[start : start + POOL_SIZE]))) is None:
        return None
    points = read_points(np.arange(len(y))) / (2 * radius)
    pairs = []
    for pair in find_close_pairs(points, len(counts)):
        if pair.size:
            # The columns that were not compared must agree too, and categorical ones exactly.
            left, right = (sample.read_coordinates(rows, source[each]) for each in pair)
            limits = np.where(sample.spreads > 0, _GAP_RATIO * radius, 0)
            pairs.append(pair[:, (np.abs(left - right) <= limits).all(axis=1)])
    edges = np.hstack(pairs)
    return find_components(edges, len(y)) if edges.size else None

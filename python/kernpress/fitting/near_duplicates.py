"""Finds rows with the same y whose x differ only by small jitter, or in a few identifier columns.

Such rows lie within a *tolerance* of each other in each column, which is infinite for an
identifier. The tolerances are estimated from the neighbours of a few probe rows, and applied to all
rows only if the probes' neighbourhoods are too isolated, and too constant in y, to be chance.

Coordinates and tolerances are in units of a column's spread.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows, compute_log_box_volumes, fingerprints
from kernpress.fitting.row_sample import RESOLUTION, ColumnSample, split_into_blocks

# Enough probes to tell a rate of 5% from one of 25%. The search costs this many passes over a pool.
PROBE_COUNT = 256
# Fewer sets of near duplicates are taken for real structure, such as well-separated classes.
MIN_CLUSTER_COUNT = 16
# The rows that the probes are compared with, unless a 32nd of all rows are more.
POOL_SIZE = 8 * PROBE_COUNT
# This many columns tell any two rows apart, and a kd-tree stays selective in the second number.
_MAX_COMPARED_COLUMNS, _MAX_TREE_COLUMNS = 24, 6
# Rows that differ freely in more columns than this are different rows.
_MAX_IDENTIFIERS = 3
# A set of duplicates stays connected if each row is linked to this many nearest ones.
_NEIGHBOR_COUNT = 8
# Four standard deviations of a Gaussian, in upper quartiles of its absolute value.
_TOLERANCE_PER_QUARTILE = 3.5
# Another y must be this many times rarer among duplicates than among other neighbours.
_MIN_CONFLICT_RATIO = 5

type Mask = NDArray[np.bool_]


def is_y_constant(conflict_count: float, expected_count: float) -> bool:
    """Return whether far fewer matching rows differ in y than the count expected by chance."""
    # Two more conflicts than were seen guard against a small sample.
    return bool(expected_count >= _MIN_CONFLICT_RATIO * (conflict_count + 2))


def find_close_pairs(points: Floats, width: int) -> Iterator[Indices]:
    """Yield blocks (2, count) of pairs of `points` that differ by under 1 in every coordinate.

    They suffice to connect all such points. A block has few enough for `width` values per pair.
    """
    tree = KDTree(points, balanced_tree=False)
    for block in split_into_blocks(len(points), _NEIGHBOR_COUNT * width):
        _, neighbors = tree.query(points[block], _NEIGHBOR_COUNT, p=np.inf, distance_upper_bound=1)
        positions, ranks = np.nonzero((neighbors < len(points)) & (neighbors != block[:, None]))
        yield np.array([block[positions], neighbors[positions, ranks]])


def find_components(pairs: Indices, row_count: int) -> Indices:
    """Return each row's connected component in the graph with the edges `pairs` (2, count)."""
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


@dataclass(frozen=True, eq=False)
class NearDuplicateSearch:
    """A search among m distinct (x, y) pairs, in an order that depends only on their values."""

    rows: LocalRows
    source: Indices  # (m,): indices into X
    levels: Indices  # (m,): equal for equal y
    sample: ColumnSample
    has_class_labels: bool

    def find_clusters(self) -> Indices | None:
        """Return a label (m,) that near duplicates share, or None if there are none."""
        if len(self.levels) - self.levels.max() <= MIN_CLUSTER_COUNT:
            return None
        estimates = [_Pool(self, indices).estimate_tolerances() for indices in self._select_pools()]
        accepted = [tolerances for tolerances in estimates if tolerances is not None]
        return self._link_rows(np.max(accepted, axis=0)) if accepted else None

    @cached_property
    def columns(self) -> Indices:
        """The columns with the most distinct values."""
        counts = self.sample.value_counts
        # Jitter makes all values distinct. A column of mostly one value then has a small spread.
        order = np.lexsort((self.relative_stds, -counts))
        return order[: min(_MAX_COMPARED_COLUMNS, np.count_nonzero(counts > 1))]

    @cached_property
    def relative_stds(self) -> Floats:
        return self.sample.stds / np.where(self.sample.spreads > 0, self.sample.spreads, np.inf)

    def read_coordinates(self, indices: Indices, columns: Indices | slice = slice(None)) -> Floats:
        return self.sample.read_coordinates(self.rows, self.source[indices], columns)

    def compute_differences(self, first: Indices, second: Indices) -> Floats:
        return np.abs(self.read_coordinates(first) - self.read_coordinates(second))

    def _select_pools(self) -> Iterator[Indices]:
        """Yield all rows if they are few, or else the middle rows along each of three columns.

        Unlike a random sample, those keep duplicates together, unless the column is an identifier.
        """
        row_count, columns = len(self.source), self.columns[:_MAX_IDENTIFIERS]
        size = max(POOL_SIZE, row_count // 32)
        if len(columns) == 0:
            return
        if row_count <= len(columns) * size:
            yield np.arange(row_count)
            return
        start = (row_count - size) // 2
        for column in self.read_coordinates(np.arange(row_count), columns).T:
            yield np.sort(np.lexsort((self.levels, column))[start : start + size])

    def _link_rows(self, tolerances: Floats) -> Indices:
        """Return the connected components of the rows with equal y within `tolerances` (d,)."""
        row_count, is_exact = len(self.source), tolerances <= RESOLUTION
        # A kd-tree on the most selective jittered columns proposes pairs, and all verify them.
        is_jittered = np.isfinite(tolerances) & ~is_exact
        columns = np.flatnonzero(is_jittered)
        cells = self.read_coordinates(np.arange(row_count)[:PROBE_COUNT], columns)
        cells = np.sort(np.floor(cells / tolerances[columns]), axis=0)
        cell_counts = np.count_nonzero(np.diff(cells, axis=0), axis=0)
        columns = columns[np.argsort(-cell_counts, kind="stable")[:_MAX_TREE_COLUMNS]]
        keys, points = np.empty(row_count, np.uint64), np.empty((row_count, len(columns) + 1))
        for block in split_into_blocks(row_count, len(tolerances)):
            coordinates = self.read_coordinates(block)
            exact_values = np.column_stack([self.levels[block], coordinates[:, is_exact]])
            keys[block] = fingerprints(np.ascontiguousarray(exact_values))
            points[block, 1:] = coordinates[:, columns] / tolerances[columns]
        if len(columns) == 0:
            return np.unique_inverse(keys).inverse_indices
        points[:, 0] = 2 * np.unique_inverse(keys).inverse_indices
        pairs = []
        for pair in find_close_pairs(points, len(tolerances)):
            if pair.size and np.count_nonzero(is_jittered) > len(columns):
                # Among many columns, a few exceed their tolerance by chance.
                pair = pair[:, (self.compute_differences(*pair) <= 2 * tolerances).all(axis=1)]
            pairs.append(pair)
        return find_components(np.hstack(pairs), row_count)


class _Pool:
    """Some rows of a search, and the probes among them. Matrices are (probes, rows)."""

    def __init__(self, search: NearDuplicateSearch, indices: Indices) -> None:
        self._search, self._indices = search, indices
        self._points = search.read_coordinates(indices, search.columns)
        _, levels, counts = np.unique(
            search.levels[indices], return_inverse=True, return_counts=True
        )
        # The probes take turns among the values of y that repeat, so a rare class gets its share.
        ranks = np.empty_like(levels)
        ranks[np.argsort(levels, kind="stable")] = np.arange(len(levels))
        ranks -= (np.cumsum(counts) - counts)[levels]
        candidates = np.flatnonzero(counts[levels] > 1)
        self._probes = candidates[np.argsort(ranks[candidates], kind="stable")[:PROBE_COUNT]]
        self._has_other_y = levels[self._probes, None] != levels
        self._has_same_y = ~self._has_other_y
        self._has_same_y[np.arange(len(self._probes)), self._probes] = False
        self._min_cluster_count = MIN_CLUSTER_COUNT
        # The largest tolerances (d,) that count as jitter. That of an identifier is larger. In a
        # column of mostly one value, the spread is the jitter itself, but the std is not.
        self._max_tolerances = np.maximum(1, search.relative_stds) / 3
        if search.has_class_labels:
            # Equal labels are weaker evidence than equal numbers: a class may be one tight cluster.
            self._min_cluster_count = max(MIN_CLUSTER_COUNT, 2 * int(np.sum(counts > 1)))
            self._max_tolerances /= 2

    def estimate_tolerances(self) -> Floats | None:
        """Return each column's tolerance (d,), or None if the pool has no near duplicates."""
        if len(self._probes) < 2 * MIN_CLUSTER_COUNT:
            return None
        nearest = self._log_volumes.argmin(axis=1)
        order = np.argsort(self._log_volumes.min(axis=1), kind="stable")
        order = order[self._has_same_y[order, nearest[order]]]
        if len(order) < MIN_CLUSTER_COUNT:
            return None
        # If only some rows have duplicates, only the closest pairs are duplicates.
        for probes in (order, order[:MIN_CLUSTER_COUNT]):
            tolerances = self._grow_tolerances(self._probes[probes], nearest[probes])
            if tolerances is None:
                continue
            distances = self._compute_distances(tolerances)
            is_match = self._has_same_y & (distances <= 1)
            probes, others = np.nonzero(is_match)
            pair = self._probes[probes], others
            if (
                self._count_clusters(is_match) >= self._min_cluster_count
                and self._is_isolated(distances, is_match)
                and not self._is_small_domain(tolerances, is_match)
                and not self._is_symmetry(tolerances, *pair)
            ):
                step = -(-len(others) // PROBE_COUNT)
                first, second = (self._indices[each[::step]] for each in pair)
                result = self._compute_tolerances(self._search.compute_differences(first, second))
                result[self._search.columns] = tolerances
                if self._has_few_identifiers(result):
                    # Jitter may have heavy tails, so use the room that rows with other y leave.
                    separations = distances.min(axis=1, where=self._has_other_y, initial=np.inf)
                    margin = np.clip(np.quantile(separations, 0.01, method="lower") / 2, 1, 3)
                    return np.where(result > RESOLUTION, margin * result, result)
        return None

    @cached_property
    def _log_volumes(self) -> NDArray[np.float32]:
        """The log volume of the box that two rows span, which one identifier hardly changes."""
        volumes = compute_log_box_volumes(self._points, self._probes, self._search.rows.threads)
        volumes[np.arange(len(self._probes)), self._probes] = np.inf
        return volumes

    def _compute_tolerances(
        self, differences: Floats, columns: Indices | slice = slice(None)
    ) -> Floats:
        """Return 4 standard deviations of Gaussian differences, robustly, for each column."""
        ordered, (count, width) = np.sort(differences, axis=0), differences.shape
        zero_counts = np.count_nonzero(ordered == 0, axis=0)
        # Zeros and missing values may be spared by the jitter, so equal values are left out first.
        indices = np.minimum((zero_counts + 3 * count) // 4, count - 1)
        tolerances = RESOLUTION + _TOLERANCE_PER_QUARTILE * ordered[indices, np.arange(width)]
        fallback = np.where(ordered[3 * count // 4] == 0, RESOLUTION, np.inf)
        return np.where(tolerances > self._max_tolerances[columns], fallback, tolerances)

    @staticmethod
    def _has_few_identifiers(tolerances: Floats) -> bool:
        return bool(np.isinf(tolerances).sum() <= min(_MAX_IDENTIFIERS, len(tolerances) // 2))

    def _compute_distances(self, tolerances: Floats) -> Floats:
        """Return the largest difference in any column, as a multiple of its tolerance."""
        scaled = self._points / tolerances
        return np.asarray(cdist(scaled[self._probes], scaled, "chebyshev"))

    def _grow_tolerances(self, first: Indices, second: Indices) -> Floats | None:
        """Widen the tolerances of these pairs until they admit no new pairs with equal y.

        That stops at the jitter of duplicates. For a continuous density it never stops.
        """
        tolerances = np.zeros(self._points.shape[1])
        while True:
            differences = np.abs(self._points[first] - self._points[second])
            estimate = self._compute_tolerances(differences, self._search.columns)
            if (estimate <= 1.1 * tolerances).all():
                return tolerances
            tolerances = np.maximum(tolerances, estimate)
            if not self._has_few_identifiers(tolerances):
                return None
            is_match = self._has_same_y & (self._compute_distances(tolerances) <= 1)
            probes, second = np.nonzero(is_match)
            if not 0 < len(probes) <= is_match.size / MIN_CLUSTER_COUNT:
                return None
            # A few large sets of matches must not outvote the rest, so each probe has one vote.
            counts = np.bincount(probes, minlength=len(is_match))
            picks = (np.cumsum(counts) - counts)[counts > 0]
            picks += np.arange(len(picks)) % counts[counts > 0]
            first, second = self._probes[probes[picks]], second[picks]

    def _count_clusters(self, is_match: Mask) -> int:
        first_members = np.minimum(is_match.argmax(axis=1), self._probes)
        return len(np.unique(first_members[is_match.any(axis=1)]))

    def _is_isolated(self, distances: Floats, is_match: Mask) -> bool:
        """Whether another y is far rarer among the probes' matches than just beyond them.

        It is not for rounded y, runs of a time series, or independent draws at the same x.
        """
        has_match = is_match.any(axis=1)
        radii = distances.max(axis=1, where=is_match, initial=0)
        radii[~has_match] = np.median(radii[has_match])
        conflict_count = (self._has_other_y & (distances <= radii[:, None])).any(axis=1).sum()
        next_rows = np.where(distances <= 1, np.inf, self._log_volumes).argmin(axis=1)
        expected_count = self._has_other_y[has_match, next_rows[has_match]].sum()
        # An exact match of x and a numeric y is strong evidence, even if some x recur naturally.
        is_exact = not (radii.any() or self._search.has_class_labels)
        return is_y_constant(int(conflict_count), int(expected_count) * (2 if is_exact else 1))

    def _is_small_domain(self, tolerances: Floats, is_match: Mask) -> bool:
        """Whether independent columns would give at least half as many matches by chance."""
        columns = np.flatnonzero(np.isfinite(tolerances))
        if len(columns) == 1 and tolerances[columns[0]] > RESOLUTION:
            return False  # a single continuous column has no other to be compared with
        expected_counts = np.full(len(is_match), is_match.shape[1] - 1.0)
        for index in columns:
            ordered, values = np.sort(self._points[:, index]), self._points[self._probes, index]
            counts = np.searchsorted(ordered, values + tolerances[index] / 3, "right")
            counts -= np.searchsorted(ordered, values - tolerances[index] / 3)
            expected_counts *= (counts - 1) / (len(ordered) - 1)
        return bool(expected_counts[is_match.any(axis=1)].sum() > is_match.sum() / 2)

    def _is_symmetry(self, tolerances: Floats, first: Indices, second: Indices) -> bool:
        """Whether the supposed identifiers of matching rows are reflections or rotations.

        Both rows are then equally far from one centre c, so |a|² − |b|² = 2 (a − b)·c.
        """
        values = self._points[:, np.isinf(tolerances)]
        # With two values, as a batch number may have, every difference is a reflection.
        if len(np.unique(values)) <= 2 * values.shape[1]:
            return False
        steps, sums = values[first] - values[second], values[first] + values[second]
        changes = np.sum(steps * sums, axis=1)
        residuals = changes - LinearRegression(fit_intercept=False).fit(steps, changes).predict(
            steps
        )
        return bool(np.median(np.abs(residuals)) < 0.01 * np.median(np.sum(steps**2, axis=1)))

"""Finds and aggregates duplicate rows.

Rows with the same x form one *unique row*. Rows with the same x and y form one *observation*.
In a tuned fit, so do rows that differ only by rounding, by jitter or in an identifier column.
Both are listed in a pseudo-random order that depends only on their values, so that a weight of 2
gives the same model as a repeated row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows, fingerprints
from kernpress.data.statistics import compute_unique_iqr
from kernpress.fitting.jittered_targets import find_jittered_clusters
from kernpress.fitting.near_duplicates import PROBE_COUNT, NearDuplicateSearch
from kernpress.fitting.row_sample import RESOLUTION, ColumnSample, split_into_blocks
from kernpress.fitting.sparse_duplicates import find_sparse_clusters

# Integer weights are repeat counts if the smallest is at most this. Survey weights are larger.
_MAX_SMALLEST_COUNT = 32
# In discrete X, an observation that occurs this often comes from a small domain, where new rows
# will repeat it too.
_MIN_NATURAL_COUNT = 8


@dataclass(frozen=True, eq=False)
class Partition:
    """A partition of n rows into parts, each a run of `order`."""

    order: Indices  # (n,): the rows, sorted by part
    starts: Indices  # where each part starts in `order`

    @classmethod
    def from_keys(cls, *keys: NDArray[Any]) -> Partition:
        """Group the rows whose keys are all equal, in lexicographic order of the keys."""
        order = np.lexsort(keys[::-1])
        is_start = np.zeros(len(order), bool)
        is_start[0] = True
        for key in keys:
            sorted_key = key[order]
            is_start[1:] |= sorted_key[1:] != sorted_key[:-1]
        return cls(order, np.flatnonzero(is_start))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def first_rows(self) -> Indices:
        """The first row of each part."""
        return self.order[self.starts]

    @property
    def sizes(self) -> Indices:
        return np.diff(self.starts, append=len(self.order))

    @cached_property
    def labels(self) -> Indices:
        """Each row's part."""
        labels = np.empty_like(self.order)
        labels[self.order] = np.repeat(np.arange(len(self)), self.sizes)
        return labels

    def compute_sums(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values[self.order], self.starts))

    def aggregate(self, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return each part's weighted mean target and total weight.

        Ridge regression on these has the same solution as on the rows.
        """
        if len(self) == len(self.order):
            return targets[self.order], weights[self.order]
        totals = self.compute_sums(weights)
        shares = weights / np.where(totals > 0, totals, 1)[self.labels]
        return self.compute_sums(targets * shares[:, None]), totals


class Observations(NamedTuple):
    """The distinct (x, y) pairs, sorted by unique row."""

    partition: Partition
    rows: Indices  # one row of each
    unique_rows: Indices  # each one's unique row
    weights: Floats  # their total weights
    counts: Floats  # how many independent measurements each stands for

    def is_repeated(self) -> NDArray[np.bool_]:
        """Return whether each one's x was measured more than once."""
        has_other_y = np.bincount(self.unique_rows)[self.unique_rows] > 1
        return np.asarray(has_other_y | (self.counts > 1))


class _Scan(NamedTuple):
    keys: NDArray[np.uint64]  # equal for rows with the same x
    column_ranges: Floats  # (2, d)
    sample: ColumnSample | None = None  # None unless the kernel reads X as dense coordinates


class _NearDuplicates(NamedTuple):
    """For each row, the key and the targets of the row that stands for its near duplicates."""

    keys: NDArray[np.uint64]  # those of the scan itself, if there are no near duplicates
    y: Floats
    has_jittered_targets: bool = False


def _merge_rounding_errors(rows: LocalRows, categorical_indices: Sequence[int]) -> _Scan:
    """Give rows that differ only by rounding the same key. The pass also finds column ranges."""
    keys, first, inverse = np.unique(rows.fingerprints(), return_index=True, return_inverse=True)
    source = rows.source_rows()[first]
    sample = ColumnSample.from_rows(rows, source, categorical_indices)
    spreads = sample.spreads

    # Such rows are adjacent when the rows are sorted along a random direction.
    direction = np.random.default_rng(0).dirichlet(np.ones(len(spreads)))
    direction /= np.where(spreads > 0, spreads, 1)
    center, projections, extremes = sample.centers, np.empty(len(source)), []
    # In a single column, n distinct rows are typically 1/n apart.
    resolution = min(RESOLUTION, 0.1 / len(source))
    with np.errstate(over="ignore", invalid="ignore"):
        for block in split_into_blocks(len(source), len(spreads)):
            points = rows.points(source[block])
            extremes += [np.fmin.reduce(points), np.fmax.reduce(points)]
            projections[block] = np.nansum((points - center) * direction, axis=1)
        order, joins_previous = np.argsort(projections), np.zeros(len(source), bool)
        candidates = np.flatnonzero(np.diff(projections[order]) <= resolution) + 1
        for block in split_into_blocks(len(candidates), len(spreads)):
            current = rows.points(source[order[candidates[block]]])
            previous = rows.points(source[order[candidates[block] - 1]])
            is_close = np.abs(current - previous) <= resolution * spreads
            is_close |= np.isnan(current) & np.isnan(previous)
            joins_previous[candidates[block]] = is_close.all(axis=1)
    run_keys = np.minimum.reduceat(keys[order], np.flatnonzero(~joins_previous))
    keys[order] = run_keys[np.cumsum(~joins_previous) - 1]
    ranges = np.array([np.fmin.reduce(extremes), np.fmax.reduce(extremes)])
    return _Scan(keys[inverse], ranges, sample)


def _shuffle_keys(keys: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """Apply a bijection that depends on the seed, with the multipliers of SplitMix64."""
    mixed = (keys ^ np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    return mixed * np.uint64(0xBF58476D1CE4E5B9)


@dataclass(frozen=True, eq=False)
class Duplicates:
    """The duplicates among some rows. Nothing is computed until it is needed.

    All indices are positions among the selected rows.
    """

    rows: LocalRows
    y: Floats  # (len(X), k)
    seed: int = 0
    weight_unit: float = 1.0  # the user's weight that a weight of 1 stands for
    merges_near_duplicates: bool = False
    categorical_indices: Sequence[int] = ()
    merges_jittered_targets: bool = True  # if it merges near duplicates at all

    @cached_property
    def _scan(self) -> _Scan:
        if self.rows.is_differentiable:
            return _merge_rounding_errors(self.rows, self.categorical_indices)
        return _Scan(self.rows.fingerprints(), np.zeros((2, self.rows.X.shape[1])))

    @property
    def column_ranges(self) -> Floats:
        return self._scan.column_ranges

    @cached_property
    def unique_rows(self) -> Partition:
        if not self.merges_near_duplicates:
            return Partition.from_keys(_shuffle_keys(self.rows.fingerprints(), self.seed))
        keys = self._scan.keys
        merged_keys = self._near_duplicates.keys
        partition = Partition.from_keys(_shuffle_keys(merged_keys, self.seed))
        if merged_keys is keys:
            return partition
        # The first row represents its unique row, so it must not depend on the order of X.
        return replace(
            partition,
            order=np.lexsort((self.y[self.rows.source_rows(), 0], keys, partition.labels)),
        )

    @cached_property
    def _near_duplicates(self) -> _NearDuplicates:
        keys, sample, source = self._scan.keys, self._scan.sample, self.rows.source_rows()
        y = np.ascontiguousarray(self.y[source], np.float64)
        if sample is None and not self.rows.stays_sparse:
            return _NearDuplicates(keys, y)
        values, levels = np.unique(fingerprints(y), return_inverse=True)
        pairs = Partition.from_keys(keys, levels)
        first, labels = pairs.first_rows, None
        arguments = self.rows, source[first], levels[first]
        if len(values) < len(y) and sample is None:
            labels = find_sparse_clusters(*arguments)
        elif len(values) < len(y) and sample is not None:
            has_class_labels = len(values) <= max(2, y.shape[1]) and bool(
                ((y == y.min(axis=0)) | (y == y.max(axis=0))).all()
            )
            labels = NearDuplicateSearch(*arguments, sample, has_class_labels).find_clusters()
        is_jittered = labels is None and self.merges_jittered_targets
        if is_jittered and sample is not None:
            labels = find_jittered_clusters(self.rows, source[first], y[first, 0], sample)
        if labels is None:
            return _NearDuplicates(keys, y)
        # `first` is sorted by key, so each cluster takes its smallest. An x with several values
        # of y stays whole, by taking the smallest of theirs.
        representatives = first[np.unique(labels, return_index=True)[1]][labels]
        by_x = Partition.from_keys(keys[first])
        merged = np.minimum.reduceat(keys[representatives][by_x.order], by_x.starts)
        return _NearDuplicates(
            merged[by_x.labels][pairs.labels], y[representatives][pairs.labels], is_jittered
        )

    @property
    def has_jittered_targets(self) -> bool:
        """Whether rows that differ in y were merged as near duplicates."""
        return self.merges_near_duplicates and self._near_duplicates.has_jittered_targets

    def find_identifier_columns(self) -> Indices:
        """Return the columns that have most of their variance within sets of near duplicates.

        Their value in the row that stands for a set is arbitrary, so it says nothing about y.
        """
        partition = self.unique_rows
        if len(partition) == self.rows.size() or (sample := self._scan.sample) is None:
            return np.empty(0, np.intp)
        ends = (partition.starts + partition.sizes - 1)[:PROBE_COUNT]
        first, last = (
            self.rows.points(self.rows.source_rows()[indices])
            for indices in (partition.first_rows[:PROBE_COUNT], partition.order[ends])
        )
        with np.errstate(all="ignore"):
            # The mean squared difference of two rows is twice the variance within their set.
            differences = np.nan_to_num(first - last) / sample.stds
            return np.flatnonzero((np.mean(differences**2, axis=0) > 1) & (sample.spreads > 0))

    @cached_property
    def precomputed_rows(self) -> LocalRows:
        """The unique rows. A callable kernel is evaluated once, for all steps of a fit to share."""
        source = self.rows.source_rows()[self.unique_rows.first_rows]
        return replace(self.rows, selection=source).precompute_callable()

    @cached_property
    def observations(self) -> Observations:
        return self.find_observations(self.unique_rows)

    def find_observations(self, unique_rows: Partition) -> Observations:
        """Split each unique row by y.

        Equal rows count as one measurement, unless their x recurs naturally: it also occurs with
        another y, or it is frequent in discrete data.
        """
        partition = unique_rows
        if len(unique_rows) < self.rows.size():
            y = self.y[self.rows.source_rows()]
            y = self._near_duplicates.y if self.merges_near_duplicates else y
            resolution = RESOLUTION * np.array([compute_unique_iqr(column) for column in y.T])
            # The sort is stable, so an observation starts with the same row as its unique row.
            order = unique_rows.order
            order = order[np.lexsort((*y[order].T, unique_rows.labels[order]))]
            with np.errstate(over="ignore"):
                is_start = (np.abs(np.diff(y[order], axis=0)) > resolution).any(axis=1)
            is_start |= np.diff(unique_rows.labels[order]) != 0
            partition = Partition(order, np.flatnonzero(np.append(True, is_start)))
        weights = partition.compute_sums(self.rows.selected_weights())
        counts = weights * self.weight_unit
        if counts.min() > _MAX_SMALLEST_COUNT or (counts % 1).any():
            counts = partition.sizes.astype(np.float64)
        owners = unique_rows.labels[partition.first_rows]
        is_natural = np.bincount(owners)[owners] > 1
        if (is_frequent := counts >= _MIN_NATURAL_COUNT).any() and (sample := self._scan.sample):
            is_natural |= is_frequent & sample.is_discrete
        counts = np.where(is_natural, counts, 1.0)
        return Observations(partition, partition.first_rows, owners, weights, counts)


def merge_duplicate_rows(rows: LocalRows) -> LocalRows:
    """Return each unique row once, with the total weight and the mean target of its duplicates."""
    unique_rows = Partition.from_keys(rows.fingerprints())
    means, totals = unique_rows.aggregate(rows.selected_targets(), rows.selected_weights())
    source = rows.source_rows()[unique_rows.first_rows]
    merged = replace(rows, selection=source).with_targets(means, totals)
    return replace(merged, selection=np.sort(source))

"""Reads the rows of X a few at a time, for the searches for duplicates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.data.statistics import compute_unique_iqr

# Values this close, as a fraction of their column's spread, are equal. It is above the rounding
# error of float32, and below any difference that matters.
RESOLUTION = 1e-5
# A coordinate that is far from all others, but finite in float32.
FAR = 1e30
# X is discrete if no column has more values than this.
_MAX_DISCRETE_VALUES = 50
# Enough unique rows to estimate each column's spread to a few percent.
_SPREAD_SAMPLE_SIZE = 1000
# X is read in blocks of this many values, so that a memory map is never copied whole.
_BLOCK_SIZE = 2**20


class ColumnSample(NamedTuple):
    """Statistics (d,) of each column, from a sample of unique rows."""

    centers: Floats  # the median
    spreads: Floats  # 0 for a categorical or constant column
    stds: Floats  # the root mean square distance from the median
    value_counts: Indices  # the number of distinct values, apart from NaN

    @classmethod
    def from_rows(
        cls, rows: LocalRows, source: Indices, categorical_indices: Sequence[int] = ()
    ) -> ColumnSample:
        """Summarise the first of the rows `source` of X, which must be in random order."""
        points = rows.points(source[:_SPREAD_SAMPLE_SIZE])
        spreads = np.array([compute_unique_iqr(column) for column in points.T])
        spreads[list(categorical_indices)] = 0
        ordered = np.sort(points, axis=0)
        step_counts = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)
        middle = np.count_nonzero(~np.isnan(ordered), axis=0) // 2
        medians = np.nan_to_num(ordered[middle, np.arange(len(middle))])
        with np.errstate(over="ignore"):
            stds = np.sqrt(np.mean(np.nan_to_num(points - medians) ** 2, axis=0))
        return cls(medians, spreads, stds, step_counts + 1)

    @property
    def is_discrete(self) -> bool:
        return bool(self.value_counts[self.spreads > 0].max(initial=0) <= _MAX_DISCRETE_VALUES)

    def read_coordinates(
        self, rows: LocalRows, source: Indices, columns: Indices | slice = slice(None)
    ) -> Floats:
        """Return the rows `source` of X, centred and in spreads. A missing value becomes `FAR`."""
        spreads = np.where(self.spreads > 0, self.spreads, 1)[columns]
        center = self.centers[columns]
        blocks = split_into_blocks(len(source), len(self.spreads))
        points = np.vstack([rows.points(source[block])[:, columns] for block in blocks])
        with np.errstate(over="ignore"):
            return np.nan_to_num(np.clip((points - center) / spreads, -FAR, FAR), nan=FAR)


def split_into_blocks(count: int, width: int) -> list[Indices]:
    """Split range(count) into blocks that hold a bounded number of values at `width` per index."""
    blocks = np.array_split(np.arange(count), 1 + count * width // _BLOCK_SIZE)
    return [block for block in blocks if len(block)]

"""The interface of a column encoder, and of the builders that it calls in higher layers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from kernpress.data.cells import UNTYPED, Value, is_missing_marker, read_cell
from kernpress.data.frames import RawColumn

# A column with up to this many distinct values may have had each measured once on purpose.
MAX_UNREPEATED_LEVELS = 12


@dataclass(frozen=True)
class ColumnSummary:
    """What an encoder is fitted on. Its size is that of the distinct values, not of the rows."""

    label: Any
    cell_type: str
    counts: Mapping[Value, int]  # rows with each value; empty for a numeric array left as it is
    is_categorical: bool = False  # by its dtype or by `categorical_features`
    is_listed: bool = False  # in `categorical_features`
    time_zone: str = ""  # of the column's dtype

    def __str__(self) -> str:
        return f"column {self.label!r}"

    @classmethod
    def from_column(
        cls, column: RawColumn, is_categorical: bool = False, is_listed: bool = False
    ) -> Self:
        """Summarise the rows of a column. A numeric array is counted only if `is_categorical`."""
        # Text of a categorical dtype is never parsed.
        is_categorical |= is_listed or column.has_categorical_dtype and column.cell_type == UNTYPED
        column = column.factorize() if is_categorical else column
        counts: Counter[Value] = Counter()
        if column.row_indices is not None:
            row_counts = np.bincount(column.row_indices).tolist()
            for value, count in zip(column.values, row_counts, strict=True):
                counts[value] += count
        return cls(
            column.label, column.cell_type, counts, is_categorical, is_listed, column.time_zone
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Combine the summaries of one column's blocks of rows."""
        first, *others = parts
        counts = Counter(first.counts)
        for part in others:
            counts.update(part.counts)
        return replace(
            first,
            cell_type=max(part.cell_type for part in parts),
            counts=counts,
            time_zone=max(part.time_zone for part in parts),
        )

    @cached_property
    def texts(self) -> list[str]:
        """The distinct texts that do not mark a missing value, sorted."""
        return sorted(v for v in self.counts if isinstance(v, str) and not is_missing_marker(v))

    @property
    def value_counts(self) -> list[int]:
        """The number of rows with each value that is not missing."""
        return [count for value, count in self.counts.items() if value is not None]


class FeatureBuilder[Features](Protocol):
    """Builds the feature maps of one column from a sample of its encoded values."""

    def build_numeric_features(self, periods: tuple[float, ...]) -> Features:
        """For ordered values, which may have cycles of these periods."""

    def build_level_features(self) -> Features:
        """For codes that can only be compared for equality."""


class InputBuilder[Tensor](Protocol):
    """Declares the ONNX input of one column, and returns the tensor of its encoded values."""

    def build_numeric_input(self, needs_float64: bool) -> Tensor:
        """For values that are encoded already."""

    def build_shifted_input(self, starts: Sequence[float], shifts: Sequence[float]) -> Tensor:
        """For float64 values x, to which `shifts[i]` is added for the last `starts[i]` <= x."""

    def build_text_lookup(self, codes: Mapping[str, int], default: int) -> Tensor:
        """For text that `codes` maps to numbers. Any other text gives `default`."""

    def build_number_lookup(self, codes: Mapping[Any, int], default: int) -> Tensor:
        """For float64 values that `codes` maps to numbers. The key None matches NaN."""


class ColumnEncoder(ABC):
    """Converts one column of X to numbers. Each subclass owns one kind of column.

    An encoder is immutable, and equal to another that encodes alike.
    """

    kind: ClassVar[str]  # its name in model files
    # Whether it returns codes, which can only be compared for equality.
    is_categorical: ClassVar[bool] = False
    # Whether it returns a numeric array unchanged, so that X need not be read by column.
    is_identity: ClassVar[bool] = False
    # Whether its result is constant, so that new rows need not have the column.
    is_ignored: ClassVar[bool] = False
    # Whether a model may also read the column's n-grams, apart from the encoded rows.
    is_text: ClassVar[bool] = False
    # The keys of `describe`, apart from "notations", which every kind may use.
    file_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def detect(cls, summary: ColumnSummary) -> Self | None:
        """Return an encoder fitted on the column, or None if the column is of another kind."""

    @abstractmethod
    def encode_value(self, value: Value, label: Any) -> float:
        """Return the number for one value. `label` names the column in error messages."""

    @abstractmethod
    def select_features[Features](self, builder: FeatureBuilder[Features]) -> Features:
        """Choose the column's feature maps."""

    @abstractmethod
    def build_onnx_input[Tensor](self, builder: InputBuilder[Tensor]) -> Tensor:
        """Declare the column's ONNX input, and encode it as `encode` does."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the JSON data that a model file stores, by key."""

    @classmethod
    @abstractmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        """Invert `describe`. An absent field is None. Invalid data raises ValueError."""

    @property
    def has_identifiers(self) -> bool:
        """Whether the training column had values that must not be stored."""
        return False

    def require_cell_type(self, cell_type: str, label: Any) -> None:
        """Raise ValueError if the column cannot hold numbers, dates or durations of this type."""
        return

    def encode_cell(self, cell: Any, label: Any) -> float:
        """Return the number for one cell, as `encode` does for a column with only that cell."""
        cell_type, value = read_cell(cell, label)
        if cell_type != UNTYPED:
            self.require_cell_type(cell_type, label)
        return self.encode_value(value, label)

    def encode(self, column: RawColumn) -> NDArray[Any]:
        """Return a number for each row. Each distinct value is encoded once."""
        label, cell_type, values, row_indices, *_ = column.factorize()
        if cell_type != UNTYPED and not (self.is_categorical and str in map(type, values)):
            # Beside text, a cell of another type is just another level.
            self.require_cell_type(cell_type, label)
        return np.array([self.encode_value(v, label) for v in values], np.float64)[row_indices]

    def infer_notation(self, column: RawColumn) -> Self:
        """Return an encoder for this batch, whose text may settle a notation that fit did not."""
        return self

    def warn_if_unseen(self, column: RawColumn, encoded: NDArray[Any]) -> None:
        """Warn if most rows of a batch, `encoded` from `column`, have levels that fit never saw."""
        return

    def extend_levels(self, summary: ColumnSummary) -> Self:
        """Return an encoder that also has codes for the new levels of more training rows."""
        return self

    def prune_levels(self, codes: Collection[float]) -> Self:
        """Return an encoder that stores only the levels with these codes."""
        return self

    def mask_pruned_codes(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return what `encode` now gives for the rows that it encoded as `values` at fit."""
        return values

"""Identifiers, such as e-mail addresses: values that repeat too seldom to carry an effect."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernpress.data.cells import Value
from kernpress.data.diagnostics import warn_user
from kernpress.data.encoders.base import (
    MAX_UNREPEATED_LEVELS,
    ColumnEncoder,
    ColumnSummary,
    FeatureBuilder,
    InputBuilder,
)
from kernpress.data.encoders.parsed import MIN_ROWS_PER_LEVEL
from kernpress.data.frames import RawColumn

# The share of rows whose value occurs once estimates the probability that a new row has an unseen
# value (the Good-Turing estimate).
# Above this, the column says nothing about most new rows.
MAX_SINGLETON_SHARE = 0.5
# Above this, only the frequent values repeat enough to carry an effect. Identifiers that were
# resampled with replacement have a share of 1 / e.
MAX_LONG_TAIL_SHARE = 0.3

# The start of a list or a NumPy array of numbers, as `str` writes it.
_PRINTED_ARRAY = re.compile(r"\[\s{0,20}(?:np\.\w{1,9}\()?-?\d[-+.\de]{0,30}\)?[,\s]\s{0,20}[-\dn]")


def are_identifiers(counts: Collection[int], max_share: float) -> bool:
    """Return whether values with these row counts are many, and over `max_share` of the rows
    have a value that occurs once.
    """
    singleton_count = sum(count == 1 for count in counts)
    return len(counts) > MAX_UNREPEATED_LEVELS and singleton_count > max_share * sum(counts)


def discount_duplicate_rows(
    summary: ColumnSummary, columns: Sequence[RawColumn], index: int
) -> ColumnSummary:
    """Return the summary of `columns[index]` with each duplicate row counted once.

    That is done only if it shows the column to hold identifiers, as in a table that was
    concatenated with itself, and if the other columns tell most of those rows apart.
    """
    counts = summary.value_counts
    if (
        len(columns) == 1
        or len(counts) <= MAX_UNREPEATED_LEVELS
        or max(counts) >= MIN_ROWS_PER_LEVEL
        or are_identifiers(counts, MAX_LONG_TAIL_SHARE)
    ):
        return summary
    codes = np.array([column.factorize().row_indices for column in columns]).T
    distinct, rows = np.unique(codes, axis=0, return_index=True)
    if 2 * len(np.unique(np.delete(distinct, index, axis=1), axis=0)) <= len(rows):
        return summary
    distinct_counts = ColumnSummary.from_column(columns[index].take(rows), True).counts
    discounted = replace(summary, counts=distinct_counts)
    return discounted if are_identifiers(discounted.value_counts, MAX_LONG_TAIL_SHARE) else summary


def _require_no_printed_arrays(summary: ColumnSummary) -> None:
    arrays = [t for t in summary.texts if t.endswith("]") and _PRINTED_ARRAY.match(t)]
    if len(arrays) > max(MAX_UNREPEATED_LEVELS, len(summary.texts) / 2):
        raise ValueError(
            f"{summary} of X holds arrays that were converted to text, such as {arrays[0]!r:.60}: "
            "pass the arrays themselves (Dask keeps them if its option dataframe.convert-string "
            "is False), or list the column in categorical_features"
        )


@dataclass(frozen=True)
class IdentifierEncoder(ColumnEncoder):
    """Encodes every value as 0, and stores none.

    So the values reach no saved model, and cannot make duplicate rows look distinct.
    """

    kind = "identifier"
    is_ignored = True

    @classmethod
    def detect(cls, summary: ColumnSummary) -> Self | None:
        if summary.is_listed:
            return None
        _require_no_printed_arrays(summary)
        counts = summary.value_counts
        # CategoryEncoder keeps the frequent values beside a long tail, and pools the others.
        has_frequent = max(counts, default=0) >= MIN_ROWS_PER_LEVEL
        max_share = MAX_SINGLETON_SHARE if has_frequent else MAX_LONG_TAIL_SHARE
        return cls() if are_identifiers(counts, max_share) else None

    @property
    def has_identifiers(self) -> bool:
        return True

    def extend_levels(self, summary: ColumnSummary) -> Self:
        counts = summary.value_counts
        if sum(counts) > 2 * max(len(counts), MAX_UNREPEATED_LEVELS):
            warn_user(
                f"{summary} of X is ignored, because its values seldom repeated in the rows of the "
                "first fit, but they repeat now: list it in categorical_features and fit again"
            )
        return self

    def encode_value(self, value: Value, label: Any) -> float:
        return 0.0

    def encode(self, column: RawColumn) -> NDArray[Any]:
        return np.zeros(column.row_count)

    def select_features[Features](self, builder: FeatureBuilder[Features]) -> Features:
        # A constant has no features.
        return builder.build_numeric_features(())

    def build_onnx_input[Tensor](self, builder: InputBuilder[Tensor]) -> Tensor:
        return builder.build_text_lookup({"": 0}, 0)

    def describe(self) -> dict[str, Any]:
        return {}

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        return cls()

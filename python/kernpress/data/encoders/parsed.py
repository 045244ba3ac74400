"""What numbers, dates and durations share: a CSV reader may have left any of them as text.

A *notation* is one way of writing such values, such as `1.234,5` or `%d/%m/%Y`. `fit` chooses one
for the column, and each cell is then parsed alone. The frame libraries' parsers are not used,
since they differ from each other and infer a format from each batch.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from kernpress.data.cells import UNTYPED, Value, is_missing_marker
from kernpress.data.encoders.base import (
    MAX_UNREPEATED_LEVELS,
    ColumnEncoder,
    ColumnSummary,
    FeatureBuilder,
    InputBuilder,
)
from kernpress.data.frames import RawColumn
from kernpress.data.parameters import as_choice

# No number or date is longer. Longer text is not parsed, which bounds the time for one cell.
MAX_TEXT_LENGTH = 200
# A notation that parses none of a sample of this size is not tried on the other texts.
SAMPLE_SIZE = 32
# With this many distinct values for each other text, that text is a typing error. Scales such as
# "1", "2", "3+" have fewer, and so have codes of which some are all digits.
MIN_VALUES_PER_ERROR = 30
# With fewer rows for each distinct text, a categorical column would be a poor substitute.
MIN_ROWS_PER_LEVEL = 10


def draw_sample(texts: list[str]) -> list[str]:
    """Return about SAMPLE_SIZE evenly spaced texts."""
    return texts[:: max(1, len(texts) // SAMPLE_SIZE)]


def create_ambiguity_error(label: Any, text: str, first: str, second: str) -> ValueError:
    """Return the error for a text that has two readings."""
    return ValueError(
        f"column {label!r} of X is ambiguous text: {text!r} can be read as {first} or as {second}. "
        "Convert the column (with read_csv's decimal, thousands or date_format, say), or list it "
        "in categorical_features"
    )


@dataclass(frozen=True)
class ParsedEncoder(ColumnEncoder):
    """Encodes ordered values as they are, and parses text. A missing value is NaN."""

    notation: str = ""  # empty if the training column had no text

    # The names that model files store. The first is the standard notation, which takes precedence
    # over the others.
    notations: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _parse(self, text: str) -> float:
        """Return the value of stripped text in this notation, or raise ValueError."""

    @classmethod
    @abstractmethod
    def _count_similar(cls, texts: list[str]) -> int:
        """Count the texts that look like values of this kind, whether or not they can be parsed."""

    @classmethod
    def _create_candidates(cls, summary: ColumnSummary) -> Sequence[Self]:
        """Return an encoder for each notation that the column's text might have."""
        return [cls(notation) for notation in cls.notations]

    @classmethod
    def _break_tie(cls, readings: dict[Self, list[float]], texts: list[str]) -> Collection[Self]:
        """Return the plausible ones among encoders that each parse all `texts`."""
        return readings

    def parse(self, text: str) -> float | None:
        """Return the value of `text`, or None if it is not written in this notation."""
        if not 0 < len(text := text.strip()) <= MAX_TEXT_LENGTH:
            return None
        try:
            return self._parse(text)
        except ValueError:
            return None

    @classmethod
    def _select_candidate(
        cls, candidates: Sequence[Self], texts: list[str], label: Any
    ) -> Self | None:
        """Return a candidate that parses all `texts`. Raise ValueError if two such disagree."""
        readings: dict[Self, list[float]] = {}
        for candidate in candidates:
            if all(candidate.parse(text) is not None for text in draw_sample(texts)):
                values: list[Any] = list(map(candidate.parse, texts))
                if None not in values:
                    if candidate.notation == cls.notations[0]:
                        return candidate
                    readings[candidate] = values
        if not readings:
            return None
        first, *others = cls._break_tie(readings, texts)
        for other in others:
            for text, a, b in zip(texts, readings[first], readings[other], strict=True):
                if a != b:
                    raise create_ambiguity_error(label, text, first.notation, other.notation)
        return first

    @classmethod
    def detect(cls, summary: ColumnSummary) -> Self | None:
        if summary.is_categorical or summary.cell_type not in (UNTYPED, cls.kind):
            return None
        if not summary.texts:
            return cls() if summary.cell_type == cls.kind else None
        candidates = cls._create_candidates(summary)
        encoder = cls._select_candidate(candidates, summary.texts, summary.label)
        if encoder is None and cls._is_nearly_parsable(summary):
            sample = draw_sample(summary.texts)
            best = min(
                candidates, key=lambda each: list(map(each.parse, sample)).count(None), default=None
            )
            are_parsed = [bool(best and best.parse(text) is not None) for text in summary.texts]
            unparsed = summary.texts[are_parsed.index(False)]
            parsed = summary.texts[are_parsed.index(True)] if any(are_parsed) else ""
            raise ValueError(
                f"{summary} of X seems to hold {cls.kind}s, but {unparsed!r:.60} cannot be read"
                + f" in the same notation and unit as {parsed!r:.60}" * bool(parsed)
                + f": correct such cells, convert the column to {cls.kind}s, "
                "or list it in categorical_features"
            )
        return encoder

    @classmethod
    def _is_nearly_parsable(cls, summary: ColumnSummary) -> bool:
        """Return whether a column holds values of this kind, although no notation parses all."""
        texts = summary.texts
        typed_count = sum(isinstance(value, int | float) for value in summary.counts)
        if not typed_count and not cls._count_similar(draw_sample(texts)):
            return False
        similar_count = cls._count_similar(texts)
        other_count, similar_count = len(texts) - similar_count, similar_count + typed_count
        if sum(summary.value_counts) < MIN_ROWS_PER_LEVEL * (typed_count + len(texts)):
            return similar_count > max(MAX_UNREPEATED_LEVELS, other_count)
        return similar_count >= MIN_VALUES_PER_ERROR * max(1, other_count)

    def _list_alternatives(self) -> list[Self]:
        """Return the encoders to try on text that this notation does not parse."""
        if self.notation in ("", self.notations[0]):
            # The training column settled no order of day and month, and no decimal separator.
            return [replace(self, notation=notation) for notation in self.notations]
        return []

    def infer_notation(self, column: RawColumn) -> Self:
        texts = [] if column.row_indices is None else ColumnSummary.from_column(column).texts
        if not texts or self.notation not in ("", self.notations[0]):
            return self
        return self._select_candidate(self._list_alternatives(), texts, column.label) or self

    def parse_value(self, value: Value, label: Any) -> float | None:
        """Return the number that `value` stands for, or None if it is a missing value."""
        if not isinstance(value, str):
            return value
        if is_missing_marker(value):
            return None
        if self.notation and (number := self.parse(value)) is not None:
            return number
        if alternative := self._select_candidate(self._list_alternatives(), [value], label):
            return alternative.parse(value)
        raise ValueError(
            f"column {label!r} of X holds {self.kind}s, but {value!r:.60} cannot be read as they "
            "were at fit: correct such cells or make them missing"
        )

    def require_cell_type(self, cell_type: str, label: Any) -> None:
        if cell_type != self.kind:
            raise ValueError(
                f"column {label!r} of X held {self.kind}s at fit, but holds {cell_type}s: "
                "convert it"
            )

    def encode_value(self, value: Value, label: Any) -> float:
        # Most text is in the notation of fit, and then needs no other check.
        if self.notation and type(value) is str and (number := self.parse(value)) is not None:
            return number
        return math.nan if (number := self.parse_value(value, label)) is None else number

    def encode(self, column: RawColumn) -> NDArray[Any]:
        if column.row_indices is None and column.cell_type == self.kind:
            return np.asarray(column.values)
        return super().encode(column)

    def select_features[Features](self, builder: FeatureBuilder[Features]) -> Features:
        return builder.build_numeric_features(())

    def build_onnx_input[Tensor](self, builder: InputBuilder[Tensor]) -> Tensor:
        return builder.build_numeric_input(needs_float64=True)

    def describe(self) -> dict[str, Any]:
        return {"notations": self.notation}

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        return cls(as_choice(fields["notations"] or "", "a notation", ("", *cls.notations)))

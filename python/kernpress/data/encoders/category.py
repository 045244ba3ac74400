"""Categorical columns, whose distinct values are called *levels*."""

import math
import re
import unicodedata
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernpress.data.categories import UNSEEN
from kernpress.data.cells import UNTYPED, Value, read_cell
from kernpress.data.diagnostics import warn_user
from kernpress.data.encoders.base import (
    MAX_UNREPEATED_LEVELS,
    ColumnEncoder,
    ColumnSummary,
    FeatureBuilder,
    InputBuilder,
)
from kernpress.data.encoders.date import DateEncoder
from kernpress.data.encoders.duration import DurationEncoder
from kernpress.data.encoders.identifier import MAX_LONG_TAIL_SHARE, are_identifiers
from kernpress.data.encoders.number import NumberEncoder
from kernpress.data.encoders.parsed import MIN_ROWS_PER_LEVEL
from kernpress.data.frames import MAX_EXACT_INTEGER, RawColumn
from kernpress.data.parameters import as_choice
from kernpress.data.time_zones import Instant

# The level that stands for every value without a level of its own. No cell has this value, since
# empty text is a missing value.
OTHER = ""
# The rare values beside a few frequent ones are identifiers if more than this share of their rows
# have a value that occurs once. In the long tail of names of cities or jobs, it is about half.
MAX_RARE_SINGLETON_SHARE = 0.8
# Identifiers have more than this many distinct values for each repetition, as they do when over
# half of the rows are singletons and the others are pairs.
MAX_LEVELS_PER_REPEAT = 3
# In a smaller batch, a majority of unseen levels may be chance.
MIN_ROWS_TO_WARN = 10

# They parse text that arrives for levels of their type.
_LEVEL_PARSERS = {each.kind: each() for each in (NumberEncoder, DateEncoder, DurationEncoder)}
_PLAIN_NUMBERS = NumberEncoder("plain")
# ONNX Runtime converts the missing values in an array of objects to these texts.
_PRINTED_MISSING_VALUES = ("nan", "None", "<NA>")
_UUID = re.compile(r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}")


def _parse_number(value: Value) -> float | None:
    """Return the number that a CSV reader might have made of this value, if it is text."""
    number = _PLAIN_NUMBERS.parse(value) if isinstance(value, str) else None
    return number if number is not None and math.isfinite(number) else None


def normalize_text(text: str) -> str:
    """Return a form that ignores case, spaces and Unicode composition."""
    if _UUID.fullmatch(text):
        # Some libraries read a UUID as 16 bytes.
        text = str(read_cell(uuid.UUID(text).bytes, None)[1])
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _is_valid_level(value: Any) -> bool:
    return (
        value is None or type(value) in (str, int) or type(value) is float and math.isfinite(value)
    )


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < MAX_EXACT_INTEGER


@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    """Encodes each level as an integer code, and any other value as that of OTHER, or as UNSEEN."""

    # The key None is the missing value, which is a level of its own.
    codes: Mapping[Value, int] = field(default_factory=dict, repr=False)
    # "text" or a cell type if all levels had it, which rules the others out at predict.
    level_type: str = UNTYPED
    # The number of codes before any were pruned. It is None in files before format 3, whose
    # levels are matched exactly, since a pruned level may be a variant of one that was kept.
    level_count: int | None = 0
    # The training rows whose level had occurred before, as long as they are too few to rule out
    # that the column holds identifiers. Otherwise None.
    repeat_count: int | None = 0

    kind = "category"
    is_categorical = True
    file_keys = ("levels", "repeats")

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the caches."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def detect(cls, summary: ColumnSummary) -> Self:
        encoder = cls().extend_levels(summary)
        are_text = {isinstance(value, str) for value in summary.counts if value is not None}
        if are_text == {True} and all(_parse_number(value) is None for value in summary.counts):
            return replace(encoder, level_type="text")
        return replace(encoder, level_type=summary.cell_type if are_text == {False} else UNTYPED)

    @property
    def has_identifiers(self) -> bool:
        return OTHER in self.codes

    @cached_property
    def _codes_by_number(self) -> dict[Value, int]:
        """For a chunk of the scale "1", "2", "3+" that has no "3+", and so arrives as numbers."""
        numbers = ((_parse_number(level), code) for level, code in self.codes.items())
        return {number: code for number, code in numbers if number is not None}

    @cached_property
    def _codes_by_variant(self) -> dict[str, int]:
        """By normalised text, which is UNSEEN if two levels share it."""
        codes: dict[str, int] = {}
        for level, code in self.codes.items():
            if level and isinstance(level, str) and self.level_count is not None:
                text = normalize_text(level)
                codes[text] = UNSEEN if text in codes else code
        return codes

    def require_cell_type(self, cell_type: str, label: Any) -> None:
        if self.level_type == "text":
            raise ValueError(
                f"column {label!r} of X held text at fit, but holds {cell_type}s: pass the text"
            )

    def _convert_value(self, value: Value, label: Any) -> Value:
        """Return the level that `value` stands for. Text is parsed as the levels' type."""
        if isinstance(value, str):
            if self.level_type not in _LEVEL_PARSERS:
                return value
            value = _LEVEL_PARSERS[self.level_type].parse_value(value, label)
        if value in (math.inf, -math.inf):
            raise ValueError(
                f"column {label!r} of X contains infinity: make it missing or drop those rows"
            )
        return float(value) if isinstance(value, Instant) else value

    def _find_code(self, level: Value) -> int:
        if (code := self.codes.get(level)) is not None:
            return code
        if not isinstance(level, str):
            return self._codes_by_number.get(level, UNSEEN)
        if (number := _parse_number(level)) is not None and number in self.codes:
            return self.codes[number]
        return self._codes_by_variant.get(normalize_text(level), UNSEEN)

    def encode_value(self, value: Value, label: Any) -> float:
        code = self._find_code(self._convert_value(value, label))
        return self.codes.get(OTHER, UNSEEN) if code == UNSEEN else code

    def encode_cell(self, cell: Any, label: Any) -> float:
        if type(cell) is str and cell != OTHER and cell in self.codes:
            return self.codes[cell]
        return super().encode_cell(cell, label)

    def warn_if_unseen(self, column: RawColumn, encoded: NDArray[Any]) -> None:
        if self.level_count is None or len(encoded) < MIN_ROWS_TO_WARN:
            return
        if 2 * np.count_nonzero(is_unseen := encoded == UNSEEN) <= len(encoded):
            return
        _, _, values, row_indices, *_ = column.factorize()
        unseen = Counter(values[index] for index in np.asarray(row_indices)[is_unseen].tolist())
        unseen.pop(None, None)
        # A pruned level was seen at fit, although the model no longer has its name.
        if 2 * unseen.total() > len(encoded) and len(unseen) > self.level_count - len(self.codes):
            warn_user(
                f"{column} of X has levels that the model does not know in {unseen.total()} of "
                f"{len(encoded)} rows, such as {unseen.most_common(1)[0][0]!r:.60}: check that "
                "they are written as they were at fit"
            )

    def extend_levels(self, summary: ColumnSummary) -> Self:
        """New levels get the next codes, in an order that depends only on their values.

        Identifiers among them share the level OTHER, so that their values are not stored.
        """
        new: Counter[Value] = Counter()
        for value, count in summary.counts.items():
            level = self._convert_value(value, summary.label)
            if not self.codes or self._find_code(level) == UNSEEN:
                new[level] += count
        codes, last = dict(self.codes), [None] * bool(new.pop(None, 0))
        start = max(self.level_count or 0, max(codes.values(), default=UNSEEN) + 1)
        repeat_count = None if summary.is_listed else self.repeat_count
        if repeat_count is not None:
            repeat_count += sum(summary.value_counts) - len(new)
        has_identifiers = self.has_identifiers
        # The repetitions of a pruned level arrive as new levels, so a column that stores no level
        # cannot count them. It has no identifiers to drop either.
        level_count = (start if codes else 0) + len(new)
        if repeat_count is not None and level_count > max(
            MAX_UNREPEATED_LEVELS + (None in codes), MAX_LEVELS_PER_REPEAT * repeat_count
        ):
            # The rows arrived a few at a time, and only now show that these are identifiers.
            codes = {level: code for level, code in codes.items() if level in (None, OTHER)}
            if not self.has_identifiers:
                warn_user(
                    f"{summary} of X is ignored from now on, because its values seldom repeat: "
                    "if they are not identifiers, list it in categorical_features and fit again"
                )
            has_identifiers = True
        rare_counts = [count for count in new.values() if count < MIN_ROWS_PER_LEVEL]
        has_identifiers |= are_identifiers(rare_counts, MAX_RARE_SINGLETON_SHARE)
        has_identifiers |= not self.codes and are_identifiers(new.values(), MAX_LONG_TAIL_SHARE)
        levels: set[Any] = set(new)
        if has_identifiers and not summary.is_listed:
            levels = {level for level, count in new.items() if count >= MIN_ROWS_PER_LEVEL}
            levels |= {OTHER} - codes.keys()
        texts = {level for level in levels if isinstance(level, str)}
        ordered = [*sorted(levels - texts), *sorted(texts), *last]
        is_decided = self.has_identifiers or (repeat_count or 0) > MAX_UNREPEATED_LEVELS
        return replace(
            self,
            codes=codes | {level: code for code, level in enumerate(ordered, start)},
            level_count=None if self.level_count is None else start + len(ordered),
            repeat_count=None if is_decided else repeat_count,
        )

    def prune_levels(self, codes: Collection[float]) -> Self:
        """A level is also kept if it would otherwise be mistaken for one that is kept."""
        needed = set(codes)
        kept = {level for level, code in self.codes.items() if code in needed or level == OTHER}
        variants = {normalize_text(level) for level in kept if isinstance(level, str)}
        kept.update(_PRINTED_MISSING_VALUES * (None in kept))
        return replace(
            self,
            codes={
                level: code
                for level, code in self.codes.items()
                if level in kept or isinstance(level, str) and normalize_text(level) in variants
            },
        )

    def mask_pruned_codes(self, values: NDArray[Any]) -> NDArray[Any]:
        is_kept = np.isin(values, list(self.codes.values()))
        return np.where(is_kept, values, self.codes.get(OTHER, UNSEEN))

    def select_features[Features](self, builder: FeatureBuilder[Features]) -> Features:
        return builder.build_level_features()

    def build_onnx_input[Tensor](self, builder: InputBuilder[Tensor]) -> Tensor:
        codes = dict(self.codes)
        default = codes.pop(OTHER, UNSEEN)
        # Unlike the levels, `level_type` stays as it is when a model is compressed.
        if self.level_type in _LEVEL_PARSERS and all(
            level is None or float(level) == level for level in codes
        ):
            return builder.build_number_lookup(codes, default)
        # A tensor of strings has no null, and empty text is a missing value in frames too.
        by_text = dict.fromkeys(("", *_PRINTED_MISSING_VALUES), codes.pop(None, default))
        # Text comes last, and so takes precedence over a number with the same spelling.
        ordered = sorted(codes.items(), key=lambda item: isinstance(item[0], str))
        by_text |= {str(level): code for level, code in ordered}
        return builder.build_text_lookup(by_text, default)

    def describe(self) -> dict[str, Any]:
        codes = list(self.codes.values())
        node: list[Any] = [list(self.codes)]
        node += [] if codes == list(range(len(codes))) else [codes]
        node += [] if self.level_count is None else [self.level_count]
        return {"notations": self.level_type, "levels": node, "repeats": self.repeat_count}

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        match node := fields["levels"]:
            case [list(levels), list(codes), *rest] if len(rest) < 2:
                pass
            case [list(levels), *rest] if len(rest) < 2:
                codes = list(range(len(levels)))
            case _:
                raise ValueError(f"a category's levels must be one or two lists, got {node!r:.80}")
        level_count, repeat_count = rest[0] if rest else None, fields["repeats"]
        if not (
            all(map(_is_valid_level, levels))
            and all(map(_is_count, [*codes, level_count or 0, repeat_count or 0]))
            and len(set(levels)) == len(levels) == len(codes) == len(set(codes))
        ):
            raise ValueError(
                f"a category's levels must be distinct values and codes, got {node!r:.80}"
            )
        level_types = (UNTYPED, "text", *_LEVEL_PARSERS)
        level_type = as_choice(fields["notations"] or UNTYPED, "a notation", level_types)
        return cls(dict(zip(levels, codes, strict=True)), level_type, level_count, repeat_count)

"""The columns that a model was fitted on. All input X is encoded through them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Points
from kernpress.data.arrays import as_points
from kernpress.data.categories import UNSEEN, find_listed_indices, lists_features
from kernpress.data.cells import NUMBER
from kernpress.data.diagnostics import warn_user
from kernpress.data.encoders import create_encoder
from kernpress.data.encoders.base import ColumnEncoder, ColumnSummary
from kernpress.data.encoders.base import FeatureBuilder as FeatureBuilder
from kernpress.data.encoders.identifier import discount_duplicate_rows
from kernpress.data.encoders.number import NumberEncoder
from kernpress.data.encoders.text import create_text_error, holds_text, read_documents
from kernpress.data.frames import RawColumn, is_frame, list_labels, read_columns
from kernpress.data.ngrams import TextColumns
from kernpress.data.records import as_record, is_series, select_columns, split_columns
from kernpress.data.tables import Table, create_table, read_table, validate_points
from kernpress.data.text_features import TextSelection, lists_text

# The encoder of a column of plain numbers.
DEFAULT_ENCODER = NumberEncoder()


def accepts_tables(estimator: Any) -> bool:
    """Return whether X may hold text, dates and missing values.

    A callable or precomputed kernel gets X as it is, so it accepts only numbers.
    """
    if not hasattr(estimator, "categorical_features"):
        return False
    kernel = estimator.kernel
    return kernel != "precomputed" if isinstance(kernel, str) else not callable(kernel)


def has_missing_values(points: Points) -> bool:
    """Return whether encoded rows hold NaN. Sparse rows, and rows on a GPU, never do."""
    return isinstance(points, np.ndarray) and bool(np.isnan(points.min()))


def _mask_identifiers(column: RawColumn) -> RawColumn | None:
    """Return the column with one value for all its identifiers, or None if it has nothing else."""
    try:
        encoder = create_encoder(summary := ColumnSummary.from_column(column))
    except ValueError:
        return column
    if holds_text(summary):
        return column
    if encoder.is_ignored:
        return None
    if encoder.has_identifiers:
        return RawColumn(column.label, NUMBER, encoder.encode(column))
    return column


def encode_for_equality(X: Any) -> Points:
    """Encode X as finite numbers, so that two rows are equal only if they are equal in X.

    Identifiers are left out, unless X has no other column, since they would hide duplicate rows.
    """
    _, values, columns = read_table(X, allow_raw=True, by_column=False)
    if not columns:
        points = as_points(values, "X", allow_nan=True)
        if not has_missing_values(points):
            return points
        columns = read_columns(points)
    encoded = []
    for column in list(filter(None, map(_mask_identifiers, columns))) or columns:
        _, _, values, row_indices, *_ = column.factorize()
        codes: dict[Any, float] = {value: code for code, value in enumerate(values)}
        # Numbers keep their values if float64 holds them exactly, so near duplicates stay near.
        numbers = {v: v for v in codes if isinstance(v, int | float) and abs(v) <= 2**53}
        if len(numbers) == len(codes) - (None in codes):
            codes = {**numbers, None: 2.0**54}
        encoded.append(np.array([codes[value] for value in values], float)[row_indices])
    return np.array(encoded).T


def require_same_order(X: Any, other: Any, name: str) -> None:
    """Refuse two frames that have the same column labels in different orders."""
    if is_frame(X) and is_frame(other):
        expected, actual = (list(map(str, frame.columns)) for frame in (X, other))
        if expected != actual and sorted(expected) == sorted(actual):
            raise ValueError(f"{name} must have X's columns in X's order, got {actual!r:.200}")


def _get_owner_name(estimator: Any) -> str:
    return "the kernel" if estimator is None else type(estimator).__name__


class TableSummary(NamedTuple):
    """What `Columns.from_summaries` needs to know about one block of training rows."""

    labels: list[Any]
    columns: list[ColumnSummary]


def _read_training_table(X: Any, estimator: Any, like: Columns | None) -> Table:
    has_listed = lists_features(getattr(estimator, "categorical_features", None))
    if has_listed and not accepts_tables(estimator):
        raise ValueError("categorical_features needs a kernel that is not callable or precomputed")
    if lists_text(estimator) and not accepts_tables(estimator):
        raise ValueError("text_features needs a kernel that is not callable or precomputed")
    if like is not None:
        X = as_record(X, like.names)
        return like._read_table(X, estimator, accepts_tables(estimator), like._ignored_indices, ())
    return read_table(X, accepts_tables(estimator), by_column=has_listed or lists_text(estimator))


def _summarize_table(table: Table, estimator: Any, like: Columns | None) -> TableSummary:
    if not table.columns:
        labels = table.labels or range(table.values.shape[1])
        return TableSummary(table.labels, [ColumnSummary(label, NUMBER, {}) for label in labels])
    features, columns = getattr(estimator, "categorical_features", None), table.columns
    if like is None:
        listed = find_listed_indices(features, table.labels, len(columns))
        uses_dtypes = isinstance(features, str)
        categorical = {j for j, c in enumerate(columns) if uses_dtypes and c.has_categorical_dtype}
    else:
        listed = find_listed_indices(features, list(like.names), like.count)
        categorical = set(like.categorical_indices)
    summaries = [
        ColumnSummary.from_column(c, j in categorical, j in listed) for j, c in enumerate(columns)
    ]
    return TableSummary(
        table.labels, [discount_duplicate_rows(s, columns, j) for j, s in enumerate(summaries)]
    )


def summarize_block(X: Any, estimator: Any, like: Columns | None = None) -> TableSummary:
    """Summarise one block of training rows, such as a Dask partition."""
    return _summarize_table(_read_training_table(X, estimator, like), estimator, like)


@dataclass(frozen=True)
class Columns:
    """The number, names and encoders of X's columns."""

    count: int
    names: tuple[str, ...] = ()  # a frame's labels, as text
    has_text_names: bool = False  # whether all labels were text, as scikit-learn's names must be
    # One for each column, or none if they would all be DEFAULT_ENCODER.
    encoders: tuple[ColumnEncoder, ...] = field(default=(), repr=False)
    # Whether a batch's text may settle a notation that fit did not, as in files before format 3.
    infers_notations: bool = field(default=False, repr=False, compare=False)

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the caches."""
        return Columns, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def from_labels(cls, count: int, labels: list[Any]) -> Columns:
        """Create columns of plain numbers. `labels` is empty unless X is a frame."""
        has_text_names = bool(labels) and all(isinstance(label, str) for label in labels)
        return cls(count, tuple(map(str, labels)), has_text_names)

    @classmethod
    def from_training_data(
        cls, X: Any, estimator: Any, like: Columns | None = None
    ) -> tuple[Columns, Points]:
        """Fit an encoder on each column of X. Return the columns and the encoded rows.

        If `like` is given, its encoders are kept, and new levels get new codes.
        """
        table = _read_training_table(X, estimator, like)
        if table.columns:
            summary = _summarize_table(table, estimator, like)
            columns = cls.from_summaries([summary], estimator, like)
            values = columns._encode_columns(table.columns)
            return columns, validate_points(values, table.labels, estimator, allow_nan=True)
        points = validate_points(table.values, table.labels, estimator, accepts_tables(estimator))
        if like is not None:
            like._require_count(points.shape[1], estimator)
        return like or cls.from_labels(int(points.shape[1]), table.labels), points

    @classmethod
    def from_summaries(
        cls, summaries: Sequence[TableSummary], estimator: Any, like: Columns | None = None
    ) -> Columns:
        """Fit an encoder on each column, from the summaries of all blocks of training rows."""
        labels, count = summaries[0].labels, len(summaries[0].columns)
        merged = map(ColumnSummary.merge, zip(*(each.columns for each in summaries), strict=True))
        if like is None:
            text = TextSelection.from_estimator(estimator, labels, count)
            encoders = [text.create_encoder(j, summary) for j, summary in enumerate(merged)]
            return cls.from_labels(count, labels).with_encoders(encoders)
        like._require_count(count, estimator)
        return like.with_encoders(
            [like.get_encoder(j).extend_levels(summary) for j, summary in enumerate(merged)]
        )

    def with_encoders(self, encoders: Sequence[ColumnEncoder]) -> Columns:
        """Return a copy with these encoders, one for each column."""
        are_default = all(encoder == DEFAULT_ENCODER for encoder in encoders)
        return replace(self, encoders=() if are_default else tuple(encoders))

    def get_encoder(self, index: int) -> ColumnEncoder:
        return self.encoders[index] if self.encoders else DEFAULT_ENCODER

    @cached_property
    def needs_encoding(self) -> bool:
        """Whether any column holds something other than numbers."""
        return not all(encoder.is_identity for encoder in self.encoders)

    @property
    def categorical_indices(self) -> list[int]:
        """The indices of the columns whose codes can only be compared for equality."""
        return [j for j, encoder in enumerate(self.encoders) if encoder.is_categorical]

    @property
    def text_indices(self) -> list[int]:
        """The indices of the columns that were selected as text."""
        return [j for j, encoder in enumerate(self.encoders) if encoder.is_text]

    def require_no_text(self, obstacle: str) -> None:
        """Raise ValueError, naming a text column and the `obstacle` to it, if there is one."""
        for j in self.text_indices:
            raise create_text_error(self.names[j] if self.names else j, obstacle)

    def read_documents(self, X: Any, indices: Collection[int], estimator: Any) -> TextColumns:
        """Read the text of the columns with these indices, from an X that `encode` accepts."""
        others = set(range(self.count)).difference(indices)
        table = self._read_table(as_record(X, self.names), estimator, True, others, others)
        return {j: read_documents(table.columns[j]) for j in indices}

    @cached_property
    def _ignored_indices(self) -> set[int]:
        return {j for j, encoder in enumerate(self.encoders) if encoder.is_ignored}

    @cached_property
    def _has_unique_text_names(self) -> bool:
        return self.has_text_names and len(set(self.names)) == self.count

    @property
    def feature_names(self) -> Any:
        """scikit-learn's `feature_names_in_`."""
        if not self.has_text_names:
            raise AttributeError("feature_names_in_ needs a fit on a frame whose names are text")
        return np.array(self.names, object)

    def select_features[Features](self, index: int, builder: FeatureBuilder[Features]) -> Features:
        """Let the encoder of one column choose its feature maps."""
        return self.get_encoder(index).select_features(builder)

    def extend_levels(self, X: Any, estimator: Any) -> tuple[Columns, Points]:
        """Add codes for the new levels of more training rows, and encode those rows."""
        if self.needs_encoding:
            return self.from_training_data(X, estimator, self)
        return self, self.encode(X, estimator)

    def prune_levels(self, codes: Mapping[int, Collection[float]]) -> Columns:
        """Keep only the levels with `codes[j]` in each column j. The others become unseen."""
        encoders = [each.prune_levels(codes.get(j, ())) for j, each in enumerate(self.encoders)]
        return self.with_encoders(encoders)

    def mask_pruned_codes(self, points: Points) -> Points:
        """Return what `encode` now gives for the rows that were encoded as `points` at fit."""
        points = points.copy()
        for j, encoder in enumerate(self.encoders):
            points[:, j] = encoder.mask_pruned_codes(points[:, j])
        return points

    def isolate_unseen_levels(self, landmarks: Any) -> Any:
        """Give unseen levels in `landmarks` a code that no row has, since they may all differ."""
        if not self.categorical_indices:
            return landmarks
        is_categorical = np.isin(np.arange(self.count), self.categorical_indices)
        return landmarks - (is_categorical & (landmarks == UNSEEN))

    def encode_landmarks(self, points: Any) -> Points:
        """Encode given landmarks. An array of floats is encoded already, as `landmarks_` is."""
        is_encoded = isinstance(points, np.ndarray) and points.dtype.kind == "f"
        return (Columns(self.count) if is_encoded else self).encode(points)

    def encode(self, X: Any, estimator: Any = None, unused: Collection[int] = ()) -> Points:
        """Encode new rows. Named columns are matched by name, and extra ones are ignored.

        The columns with an index in `unused` may be absent, as may identifiers. Missing values
        are refused if `estimator` is one that accepts only numbers.
        """
        allow_raw = estimator is None or self.needs_encoding or accepts_tables(estimator)
        X = as_record(X, self.names)
        is_record = type(X) is dict and allow_raw and self._has_unique_text_names
        if is_record and (row := self._encode_record(X, unused)) is not None:
            return validate_points(row, list(self.names), estimator, allow_nan=True)
        labels, values, columns = self._read_table(
            X, estimator, allow_raw, unused, skipped=self._ignored_indices
        )
        if columns:
            values = self._encode_columns(columns)
            for j in self.categorical_indices if estimator is not None else ():
                if j not in unused:
                    self.encoders[j].warn_if_unseen(columns[j], values[:, j])
        points = validate_points(values, labels, estimator, allow_raw)
        self._require_count(points.shape[1], estimator)
        return points

    def _encode_record(self, record: dict[Any, Any], unused: Collection[int]) -> Any:
        """Encode one row without creating its columns, which would take most of the time.

        Return None if the row needs `_read_table`, to read arrays or to report a missing column.
        """
        encoders = self.encoders or repeat(DEFAULT_ENCODER)
        try:
            row = [
                encoder.encode_cell(
                    record.get(name) if j in unused or encoder.is_ignored else record[name], name
                )
                for j, (name, encoder) in enumerate(zip(self.names, encoders, strict=False))
            ]
        except KeyError, TypeError:
            return None
        return np.array([row], np.float64)

    def _encode_columns(self, columns: Sequence[RawColumn]) -> Any:
        encoded = []
        for j, column in enumerate(columns):
            encoder = self.get_encoder(j)
            encoder = encoder.infer_notation(column) if self.infers_notations else encoder
            encoded.append(encoder.encode(column))
        return np.array(encoded).T

    def _read_table(
        self,
        X: Any,
        estimator: Any,
        allow_raw: bool,
        optional: Collection[int],
        skipped: Collection[int],
    ) -> Table:
        """Read these columns from X, by name if both have names, and otherwise by position."""
        # A frame of the same numeric columns converts to an array as a whole.
        is_same = not self.needs_encoding and is_frame(X) and list_labels(X) == list(self.names)
        named = None if is_same or type(X) is np.ndarray else split_columns(X, self.names)
        if named is not None and self._can_match_names(X, named.labels, estimator):
            columns = select_columns(named, self.names, optional, skipped)
            return create_table(list(self.names), columns, allow_raw)
        if is_series(X) and hasattr(X, "iloc") and self.count > 1:
            X, named = [X.tolist()], None
        table = read_table(X, allow_raw, by_column=self.needs_encoding)
        if self.has_text_names and not (is_same or named or is_series(X)):
            warn_user(
                f"X does not have valid feature names, but {_get_owner_name(estimator)} "
                "was fitted with feature names"
            )
        if table.columns:
            self._require_count(len(table.columns), estimator)
        return table

    def _can_match_names(self, X: Any, labels: list[Any], estimator: Any) -> bool:
        """Return whether to match X's columns by name. If not, warn as scikit-learn does."""
        has_text_names = all(isinstance(label, str) for label in labels)
        if not (is_frame(X) or is_series(X)):
            if not self.names:
                raise ValueError(
                    f"X is a dict, but {_get_owner_name(estimator)} was fitted without column "
                    "names: pass a list of rows, or fit on a data frame"
                )
            return True
        if self.has_text_names == has_text_names or not {*self.names}.isdisjoint(map(str, labels)):
            if self.names and not self.has_text_names and len(labels) > self.count:
                # Such labels are mostly positions, which an extra column shifts.
                self._require_count(len(labels), estimator)
            return bool(self.names)
        if is_frame(X):
            owner = _get_owner_name(estimator)
            warn_user(
                f"X does not have valid feature names, but {owner} was fitted with feature names"
                if self.has_text_names
                else f"X has feature names, but {owner} was fitted without feature names"
            )
        return False

    def _require_count(self, count: int, estimator: Any) -> None:
        if count != self.count:
            raise ValueError(
                f"X has {count} features, but {_get_owner_name(estimator)} "
                f"is expecting {self.count} features as input"
            )

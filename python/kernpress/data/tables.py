"""Reads X, in any form, as either one numeric array or a list of raw columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.utils import get_tags

from kernpress._types import Points
from kernpress.backends.cuda import gpu
from kernpress.data.arrays import as_points, read_frame_values, stack_numeric_columns
from kernpress.data.frames import RawColumn, is_frame, read_column, read_columns, read_numeric_frame
from kernpress.data.records import is_series, require_equal_lengths, split_columns


class Table(NamedTuple):
    """X as `columns` if it must be encoded column by column, and otherwise as `values`."""

    labels: list[Any]  # empty unless X has column names
    values: Any = None  # not checked yet
    columns: Sequence[RawColumn] = ()


def create_table(labels: list[Any], columns: Sequence[RawColumn], allow_raw: bool) -> Table:
    """Return a table of these columns. Unless `allow_raw`, they must hold only numbers."""
    if not (columns and columns[0].row_count):
        return Table(labels, np.empty((0, len(columns))))
    if allow_raw:
        return Table(labels, columns=columns)
    return Table(labels, stack_numeric_columns(columns, "X"))


def _read_frame(frame: Any, by_column: bool) -> Table:
    if not by_column and (numeric := read_numeric_frame(frame)):
        return Table(numeric[1], numeric[0])
    columns = read_columns(frame)
    return create_table([column.label for column in columns], columns, allow_raw=True)


def read_table(X: Any, allow_raw: bool, by_column: bool) -> Table:
    """Read all of X. Text, dates and missing values are read only if `allow_raw`.

    Numeric input is left as it is, unless it is needed `by_column`.
    """
    if type(X) is np.ndarray and X.dtype.kind == "f" and not by_column:
        return Table([], X)
    if is_frame(X):
        if allow_raw:
            return _read_frame(X, by_column)
        values, labels = read_frame_values(X, "X")
        return Table(labels, values)
    if (named := split_columns(X)) is not None:
        columns = [column for pair in zip(*named, strict=True) for column in read_column(*pair)]
        require_equal_lengths(columns)
        return create_table([column.label for column in columns], columns, allow_raw)
    if is_series(X):
        return create_table([], list(read_column(0, X)), allow_raw)
    if hasattr(X, "toarray"):
        if by_column:
            raise TypeError("X is sparse, so it cannot have categories or dates: pass X.toarray()")
    elif allow_raw and (by_column or not gpu.is_on_gpu(X)):
        array = _convert_to_array(X)
        if array.ndim == 1 and array.dtype.kind in "OSUT":
            raise ValueError(
                f"X must have two dimensions, got shape {array.shape}. Reshape your data: pass "
                "[X] for one row, or a data frame"
            )
        if array.ndim == 2 and array.size:
            if by_column or array.dtype.kind in "OSUTmM" or np.ma.is_masked(array):
                return Table([], columns=read_columns(array))
            return Table([], array)
    return Table([], X)


def _convert_to_array(X: Any) -> Any:
    """Convert X to a NumPy array without changing the type of any cell."""
    try:
        array = np.asanyarray(gpu.on_host(X))
    except ValueError:
        return np.array(X, object)
    if array.dtype.kind in "SU" and isinstance(X, list | tuple):
        # NumPy has converted the numbers to text too.
        return np.array(X, object)
    return array.view(np.ndarray) if isinstance(array, np.matrix) else array


def validate_points(values: Any, labels: list[Any], estimator: Any, allow_nan: bool) -> Points:
    """Check numeric rows for an estimator. Rows that are on a GPU stay there.

    With no estimator, `allow_nan` also allows sparse rows and rows on a GPU.
    """
    allow_any = allow_nan and estimator is None
    uses_gpu = getattr(estimator, "device", "cpu") == "cuda"
    if not gpu.is_on_gpu(values):
        if uses_gpu and hasattr(values, "toarray"):
            raise TypeError(
                "X is sparse, which device='cuda' does not take: "
                "use device='cpu', or pass X.toarray()"
            )
        sparse = hasattr(values, "toarray") and (
            allow_any or estimator is not None and get_tags(estimator).input_tags.sparse
        )
        return as_points(values, "X", sparse=sparse, labels=labels, allow_nan=allow_nan)
    if not (uses_gpu or allow_any):
        raise ValueError("X is on a GPU, which needs device='cuda', got device='cpu'")
    points, is_valid = gpu.borrow_rows(values)
    if not is_valid:
        # Only the host's checks describe each error and handle missing values.
        return as_points(gpu.on_host(points), "X", allow_nan=allow_nan)
    return cast(Points, points)

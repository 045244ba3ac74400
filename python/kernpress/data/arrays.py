"""Converts and checks numeric rows, targets and weights."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d

from kernpress._types import Floats, Points
from kernpress.backends.dask import is_dask
from kernpress.data.cells import DATE, DURATION
from kernpress.data.encoders.base import ColumnSummary
from kernpress.data.encoders.number import NumberEncoder
from kernpress.data.frames import RawColumn, is_frame, read_column, read_columns, read_numeric_frame
from kernpress.data.sparse import as_csr

_ENCODING_ADVICE = (
    "encode it as numbers (with a ColumnTransformer and OneHotEncoder, say) or drop it"
)


def _as_numbers(values: Any, label: str) -> np.ndarray[Any, Any]:
    """Convert to an array. Text and dates are refused, since NumPy would convert them silently."""
    if np.ma.is_masked(values):
        raise ValueError(f"{label} has masked values: impute them or drop those rows")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{label} must be a rectangular array: {error}") from error
    if array.dtype.kind in "mM":
        raise ValueError(f"{label} holds dates or durations: {_ENCODING_ADVICE}")
    if array.dtype.kind in "SUT":
        raise ValueError(f"{label} holds text: {_ENCODING_ADVICE}")
    if array.dtype.kind != "O" or array.ndim == 0:
        return array
    for cell_class in set(map(type, array.flat)):
        if issubclass(cell_class, str | bytes):
            raise ValueError(f"{label} holds text: {_ENCODING_ADVICE}")
        if hasattr(cell_class, "isoformat") or hasattr(cell_class, "total_seconds"):
            raise ValueError(f"{label} holds dates or durations: {_ENCODING_ADVICE}")
        if cell_class.__name__ == "NAType":
            array = np.where(np.vectorize(type)(array) == np.array(cell_class), np.nan, array)
    return array.astype(np.float64)


def read_frame_values(frame: Any, name: str) -> tuple[np.ndarray[Any, Any], list[Any]]:
    """Return the values and column labels of a frame that must hold only numbers."""
    if numeric := read_numeric_frame(frame):
        return numeric
    columns = read_columns(frame)
    return stack_numeric_columns(columns, name), [column.label for column in columns]


def stack_numeric_columns(columns: Sequence[RawColumn], name: str) -> np.ndarray[Any, Any]:
    """Return the values (n, d) of columns that must hold only numbers."""
    blocks = []
    for column in columns:
        if column.cell_type in (DATE, DURATION):
            raise ValueError(f"{column} of {name} holds dates or durations: {_ENCODING_ADVICE}")
        if column.row_indices is None:
            blocks.append(column.values)
        else:
            values = _as_numbers(np.array(column.values, object), f"{column} of {name}")
            blocks.append(values[column.row_indices])
    return np.array(blocks).T


def _require_finite(array: Points, name: str, labels: Sequence[Any], allow_nan: bool) -> None:
    # Twice as quick as sum(), and silent when it overflows.
    if math.isfinite(np.einsum("ij->" if array.ndim == 2 else "i->", array)):
        return
    table = array.reshape(len(array), -1)
    extremes: list[Any] = [np.fmin, np.fmax] if allow_nan else [np.minimum, np.maximum]
    bounds = [extreme.reduce(table, initial=0) for extreme in extremes]
    for j in np.flatnonzero(~np.isfinite(bounds).all(axis=0)):
        row = int(np.argmax(np.isinf(table[:, j]) if allow_nan else ~np.isfinite(table[:, j])))
        problem = "NaN" if np.isnan(table[row, j]) else "infinity"
        remedy = "make it NaN" if allow_nan else "impute it (with SimpleImputer, say)"
        column = labels[int(j)] if labels else int(j)
        location = f"column {column!r} of {name}" if array.ndim == 2 else name
        raise ValueError(
            f"{location} contains {problem} (first in row {row}): {remedy} or drop those rows"
        )


def _as_floats(
    values: Any, name: str, *, ensure_2d: bool, labels: Sequence[Any] = (), allow_nan: bool = False
) -> Points:
    if is_frame(values):
        values, labels = read_frame_values(values, name)
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse, which is not supported: pass {name}.toarray()")
    array = _as_numbers(values, name)
    is_native = array.dtype in (np.float32, np.float64) and array.flags.aligned
    if not (is_native and array.size and (array.ndim == 2 or array.ndim == 1 and not ensure_2d)):
        if array.ndim == 0:
            raise ValueError(f"{name} must be an array, got {values!r}")
        # float32 holds the narrow types exactly, in half the memory.
        is_narrow = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
        try:
            array = check_array(
                array,
                dtype=np.float32 if is_narrow else np.float64,
                copy=True,
                ensure_2d=ensure_2d,
                ensure_all_finite=False,
            )
        except ValueError as error:
            raise ValueError(f"{name} is not usable. {error}") from error
    _require_finite(array, name, labels, allow_nan)
    return array


def as_points(
    values: Any,
    name: str,
    *,
    sparse: bool = False,
    labels: Sequence[Any] = (),
    allow_nan: bool = False,
) -> Points:
    """Return an n-by-d array of finite values. Native float32 and float64 are never copied."""
    if sparse and issparse(values):
        return cast(Points, as_csr(values, name))
    return _as_floats(values, name, ensure_2d=True, labels=labels, allow_nan=allow_nan)


def _parse_targets(y: Any) -> Any:
    """Parse a y that holds numbers as text, as a column of X is parsed. Return any other as is."""
    try:
        array = np.asarray(y)
    except ValueError:
        return y
    if array.dtype.kind not in "OUT" or array.ndim not in (1, 2) or not array.size:
        return y
    if not any(issubclass(each, str) for each in set(map(type, array.astype(object).flat))):
        return y
    outputs = []
    for cells in array.reshape(len(array), -1).T:
        column = next(read_column("y", cells))
        summary = ColumnSummary.from_column(column)
        try:
            outputs.append((NumberEncoder.detect(summary) or NumberEncoder()).encode(column))
        except ValueError as error:
            plain = NumberEncoder("plain")
            example = next((t for t in summary.texts if plain.parse(t) is None), None)
            raise ValueError(
                f"y holds text that cannot be read as numbers in one notation, such as "
                f"{example!r:.60}: convert y to numbers, or use a classifier for class labels"
            ) from error
    return np.array(outputs).T.reshape(array.shape)


def as_targets(y: Any, n: int) -> Floats:
    """Return y as finite float64 values, of shape (n,) or (n, outputs)."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    targets = _as_floats(_parse_targets(y), "y", ensure_2d=False)
    if len(targets) != n:
        raise ValueError(f"y must have as many rows as X ({n}), got {len(targets)}")
    return targets.astype(np.float64, copy=False)


def as_weights(sample_weight: Any, n: int) -> Floats | None:
    """Return n non-negative weights, of which some are positive, or None."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n, sample_weight)
    weights = _as_floats(sample_weight, "sample_weight", ensure_2d=False)
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight must have one value for each of X's {n} rows, got shape {weights.shape}"
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, got {weights.min()}")
    if weights.max() == 0:
        raise ValueError("sample_weight must have a positive weight, but all are zero")
    return weights.astype(np.float64, copy=False)


def as_single_target(y: Any, n: int) -> Floats:
    """Return y as finite float64 values, of shape (n,)."""
    targets: Floats = column_or_1d(as_targets(y, n), warn=True)
    return targets


def require_within(targets: Floats, y_range: tuple[float, float]) -> None:
    """Refuse targets outside `y_range`."""
    low, high = y_range
    outside = np.argwhere((targets < low) | (targets > high))
    if len(outside):
        raise ValueError(
            f"y must lie within y_range=({low}, {high}), got {targets[tuple(outside[0])]} in row "
            f"{outside[0, 0]} ({len(outside)} outside in all). "
            "The range must be known without looking at y, or bounds are false. "
            "If none is, certify and certify_holdout take y_range=None"
        )


def is_index_permuted(first: Any, second: Any) -> bool:
    """Return whether both are pandas objects, with the same row labels in different orders."""
    if any(not hasattr(each, "iloc") or is_dask(each) for each in (first, second)):
        return False
    a, b = first.index, second.index
    return len(a) == len(b) and not a.equals(b) and bool(a.isin(b).all() and b.isin(a).all())


def require_same_index(X: Any, **others: Any) -> None:
    """Refuse a pandas object that has the row labels of X in another order.

    Rows are paired by position, so sorting only one of the two would mispair them silently.
    """
    for name, other in others.items():
        if is_index_permuted(X, other):
            raise ValueError(
                f"{name} has the index labels of X in another order, but rows are paired by "
                f"position. To pair them by label, pass {name}.loc[X.index]. If the positions are "
                f"right, pass {name}.to_numpy()"
            )

"""Reads the columns of pandas, polars and Arrow frames, and of object arrays, into one form."""

import datetime as dt
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from kernpress._types import Indices
from kernpress.data.cells import DATE, DURATION, NUMBER, UNTYPED, convert_to_seconds, read_cell
from kernpress.data.time_zones import find_zone

_NUMERIC_DTYPE_PREFIXES = ("float", "int", "uint", "bool", "double")
_NUMPY_DTYPES = (nw.Boolean, nw.Datetime, nw.Duration)
_LAZY_FRAME_MESSAGE = "a LazyFrame holds no rows yet: pass frame.collect()"
# float64 represents every integer below this exactly.
MAX_EXACT_INTEGER = 2**53


class RawColumn(NamedTuple):
    """One column of a table, before it is encoded.

    If `row_indices` is None, `values` is a numeric array with an item for each row. Otherwise
    `values` is a list of numbers, text and None, and row i holds `values[row_indices[i]]`.
    """

    label: Any
    cell_type: str  # of the cells that are neither text nor missing
    values: Any
    row_indices: Indices | None = None
    has_categorical_dtype: bool = False
    time_zone: str = ""  # of the dtype; if there is one, `values` are in seconds since 1970 UTC

    @property
    def row_count(self) -> int:
        return len(self.values if self.row_indices is None else self.row_indices)

    def __str__(self) -> str:
        return f"column {self.label!r}"

    def take(self, rows: Indices) -> RawColumn:
        """Return the column of these rows."""
        if self.row_indices is None:
            return self._replace(values=self.values[rows])
        return self._replace(row_indices=self.row_indices[rows])

    def factorize(self) -> RawColumn:
        """Return the same column as a list of values and `row_indices`."""
        if self.row_indices is not None:
            return self
        unique, row_indices = np.unique(self.values, return_inverse=True)
        values = [read_cell(value, self.label)[1] for value in unique.tolist()]
        cell_type = UNTYPED if values == [None] else self.cell_type
        return self._replace(cell_type=cell_type, values=values, row_indices=row_indices)


def _may_round(integers: NDArray[Any]) -> bool:
    """Return whether integers, converted to floats beside a missing value, may be inexact."""
    return integers.dtype.kind == "f" and bool((abs(integers) >= MAX_EXACT_INTEGER).any())


def _is_array(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or isinstance(cell, np.ndarray) and cell.ndim > 0


def _split_array_cells(label: Any, cells: Sequence[Any]) -> Iterator[RawColumn]:
    """Yield a column for each entry of equally long arrays. A missing array is missing in all."""
    missing = np.full(np.shape(np.array(next(filter(_is_array, cells)), object)), np.nan)
    try:
        block = np.array(
            [c if _is_array(c) or read_cell(c, label)[1] is not None else missing for c in cells]
        )
    except ValueError as error:
        raise ValueError(
            f"column {label!r} must be a rectangular array, but its cells differ in length: "
            "pad them, unpack the column or drop it"
        ) from error
    for index, entries in enumerate(block.reshape(len(block), -1).T):
        yield from _read_array(f"{label}[{index}]", entries)


def _read_objects(
    label: Any, cells: Sequence[Any], has_categorical_dtype: bool = False
) -> Iterator[RawColumn]:
    types = set(map(type, cells))
    numbers = np.array(cells, np.float64) if types in ({float}, {int, float}) else None
    if numbers is not None and not (has_categorical_dtype or int in types and _may_round(numbers)):
        yield RawColumn(label, NUMBER, numbers)
    elif any(issubclass(t, list | tuple | np.ndarray) for t in types) and any(
        map(_is_array, cells)
    ):
        yield from _split_array_cells(label, cells)
    else:
        if any(each.__hash__ is None for each in types):
            cells = [read_cell(c, label)[1] if c.__hash__ is None else c for c in cells]
        if any(issubclass(each, dt.datetime) for each in types):
            # The two times in the hour that a clock repeats would compare as equal.
            row_indices = np.arange(len(cells))
        else:
            indices = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
            row_indices = np.fromiter(map(indices.__getitem__, cells), np.intp, len(cells))
            cells = list(indices)
        typed_values = [read_cell(cell, label) for cell in cells]
        cell_types = sorted({cell_type for cell_type, _ in typed_values} - {UNTYPED})
        if len(cell_types) > 1:
            raise ValueError(
                f"column {label!r} mixes {cell_types[0]}s with {cell_types[1]}s: convert them"
            )
        values = [value for _, value in typed_values]
        yield RawColumn(label, "".join(cell_types), values, row_indices, has_categorical_dtype)


def _read_array(label: Any, cells: NDArray[Any]) -> Iterator[RawColumn]:
    if cells.dtype.kind in "biuf":
        numbers = np.ma.filled(cells * 1.0, np.nan) if np.ma.is_masked(cells) else cells
        yield RawColumn(label, NUMBER, numbers)
    elif cells.dtype.kind in "mM":
        seconds = convert_to_seconds(np.ma.filled(cells, cells.dtype.type("NaT", "s")))
        yield RawColumn(label, DATE if cells.dtype.kind == "M" else DURATION, seconds)
    else:
        yield from _read_objects(label, cells.tolist())


def _read_zoned_times(
    label: Any, utc_times: NDArray[Any], zone: str, list_cells: Callable[[], list[Any]]
) -> Iterator[RawColumn]:
    if find_zone(zone) is None:
        # The cells' offsets will identify a zone that has no standard name.
        return _read_objects(label, list_cells())
    return iter([RawColumn(label, DATE, convert_to_seconds(utc_times), time_zone=zone)])


def _read_pandas_array(label: Any, array: Any) -> Iterator[RawColumn]:
    """Read an ExtensionArray directly, since narwhals needs a Series, which is slow to create."""
    dtype = array.dtype
    if hasattr(array, "categories"):
        # The code of a missing value is -1.
        codes, row_indices = _factorize_codes(array.codes)
        categories = array.categories
        if len(codes) > 2 and categories.dtype.kind == "O":
            # Indexing text takes microseconds for each value, and `take` as long as a few.
            categories = dict(zip(codes, categories.take(codes).tolist(), strict=True))
        cells = [None if code < 0 else categories[code] for code in codes]
        for column in _read_objects(label, cells, has_categorical_dtype=True):
            yield column.take(row_indices)
    elif hasattr(dtype, "pyarrow_dtype"):
        yield from read_column(label, array.__arrow_array__())
    elif zone := getattr(dtype, "tz", None):
        yield from _read_zoned_times(
            label, array.tz_convert(None).to_numpy(), str(zone), array.tolist
        )
    elif dtype.kind in "biufmM":
        values = array.to_numpy()
        if dtype.kind in "iu" and _may_round(values):
            yield from _read_objects(label, array.tolist())
        else:
            yield from _read_array(label, values)
    else:
        yield from _read_array(label, array.to_numpy(object))


def _factorize_codes(codes: NDArray[Any]) -> tuple[list[int], Indices]:
    """Return the distinct codes, which are at least -1, and each row's index among them."""
    shifted = codes.astype(np.intp) + 1
    is_present = np.bincount(shifted) > 0
    return (is_present.nonzero()[0] - 1).tolist(), (is_present.cumsum() - 1)[shifted]


def _read_series(label: Any, series: nw.Series[Any]) -> Iterator[RawColumn]:
    dtype = series.dtype
    if isinstance(dtype, nw.String):
        return _read_objects(label, series.to_list())
    if isinstance(dtype, nw.Float64):
        return _read_array(label, series.to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        times = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return _read_zoned_times(label, times, dtype.time_zone, series.to_list)
    if isinstance(dtype, nw.Int128 | nw.UInt128):  # which NumPy lacks
        return _read_objects(label, series.to_list())
    if dtype.is_integer() or dtype.is_float() or isinstance(dtype, _NUMPY_DTYPES):
        values = series.to_numpy()
        if not (dtype.is_integer() and _may_round(values)):
            return _read_array(label, values)
    if dtype == nw.Array and not series.null_count():
        # to_list would turn float32 into float64.
        return _read_objects(label, list(series.to_numpy()))
    return _read_objects(label, series.to_list(), dtype in (nw.Categorical, nw.Enum))


def _is_lazy_frame(values: Any) -> bool:
    return type(values).__name__ == "LazyFrame"


def is_frame(values: Any) -> bool:
    """Return whether `values` is a data frame of any library."""
    # A LazyFrame warns when it is asked for its columns.
    if _is_lazy_frame(values):
        return True
    # Asking the class does not create the columns.
    has_columns = hasattr(type(values), "columns") or hasattr(values, "columns")
    return has_columns and len(getattr(values, "shape", ())) == 2


def read_numeric_frame(frame: Any) -> tuple[NDArray[Any], list[Any]] | None:
    """Return a frame's values and column labels, or None unless all its dtypes are numeric.

    The frame's own library converts it, which is quick and seldom copies.
    """
    if _is_lazy_frame(frame):
        raise TypeError(_LAZY_FRAME_MESSAGE)
    names = [str(dtype).lower() for dtype in set(getattr(frame, "dtypes", ["unknown"]))]
    if all(name.startswith(_NUMERIC_DTYPE_PREFIXES) and "int128" not in name for name in names):
        array = np.asarray(frame)
        if array.dtype.kind != "O":
            return array, list(frame.columns)
    return None


def list_labels(frame: Any) -> list[str]:
    """Return a frame's column labels as text."""
    if _is_lazy_frame(frame):
        raise TypeError(_LAZY_FRAME_MESSAGE)
    labels = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
    return list(map(str, labels.tolist() if hasattr(labels, "tolist") else labels))


def split_frame(frame: Any) -> tuple[list[Any], list[Any]]:
    """Return a frame's column labels, and its columns in the form that its library holds them."""
    if _is_lazy_frame(frame):
        raise TypeError(_LAZY_FRAME_MESSAGE)
    if hasattr(frame, "_iter_column_arrays"):
        # pandas's public `items` takes 15 times as long, most of the time for a few rows.
        return frame.columns.tolist(), list(frame._iter_column_arrays())
    # Without a narwhals frame where possible, since it refuses repeated names.
    if hasattr(frame, "items"):
        return list(frame.columns), [series for _, series in frame.items()]
    if hasattr(frame, "column_names"):
        return frame.column_names, frame.columns
    return list(frame.columns), list(nw.from_native(frame).iter_columns())


def read_column(label: Any, cells: Any) -> Iterator[RawColumn]:
    """Read a list, an array or a series. Cells that are arrays give one column for each entry."""
    if isinstance(cells, nw.Series):
        return _read_series(label, cells)
    # Asking the class is quicker than asking a series, whose __getattr__ may be slow.
    is_pandas = hasattr(type(cells), "factorize")
    if is_pandas and hasattr(cells, "array"):  # a Series or an Index
        cells = cells.array
    if isinstance(cells, np.ndarray):
        return _read_array(label, cells) if cells.ndim == 1 else _read_objects(label, list(cells))
    if isinstance(cells, list | tuple | range):
        return _read_objects(label, cells)
    if is_pandas:
        return _read_pandas_array(label, cells)
    if type(cells).__module__.startswith("pyarrow") and not hasattr(cells, "chunks"):
        # narwhals takes only chunked arrays, unlike those of a RecordBatch.
        cells = sys.modules["pyarrow"].chunked_array([cells])
    return _read_series(label, nw.from_native(cells, series_only=True))


def read_columns(table: Any) -> list[RawColumn]:
    """Read the columns of a frame or a 2D array. An array's labels are its column indices."""
    is_array = isinstance(table, np.ndarray)
    pairs = enumerate(table.T) if is_array else zip(*split_frame(table), strict=True)
    return [column for label, cells in pairs for column in read_column(label, cells)]

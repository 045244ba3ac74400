"""Converts the cells of X to the Python values and the text that a reader recognises."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Points
from kernpress.data.cells import DATE, DURATION
from kernpress.data.columns import Columns
from kernpress.data.encoders.base import ColumnEncoder
from kernpress.data.encoders.category import OTHER
from kernpress.data.frames import RawColumn, is_frame
from kernpress.data.records import as_record, is_series, select_columns, split_columns
from kernpress.data.tables import read_table
from kernpress.inspection.terms import densify_rows
from kernpress.model.units import get_column_name

# Longer text is truncated in labels.
MAX_LABEL_LENGTH = 30
_EPOCH = dt.datetime(1970, 1, 1)


def get_column_names(columns: Columns) -> list[str]:
    """Return the names of X's columns, or x0, x1 and so on if it had none."""
    return [get_column_name(columns, j) for j in range(columns.count)]


def get_levels(encoder: ColumnEncoder) -> dict[Any, int]:
    """Return the code of each level that is stored as it was written. Text may be a digest."""
    codes = {} if encoder.is_text else getattr(encoder, "codes", {})
    return {level: code for level, code in codes.items() if level != OTHER}


def decode_column(columns: Columns, index: int, values: Any) -> list[Any]:
    """Invert the encoding of a column. A missing value or a level that is not stored is None."""
    encoder = columns.get_encoder(index)
    if encoder.is_categorical:
        levels = {code: level for level, code in get_levels(encoder).items()}
        return [levels.get(code) for code in values]
    if encoder.is_identity:
        return list(map(float, values))
    if encoder.kind not in (DATE, DURATION):
        return [None] * len(values)
    start = _EPOCH if encoder.kind == DATE else dt.timedelta(0)
    return [None if math.isnan(x) else start + dt.timedelta(seconds=float(x)) for x in values]


def read_cells(columns: Columns, X: Any, points: Points) -> NDArray[Any]:
    """Return the (n, d) cells of X, whose encoded rows are `points`.

    They are floats if all columns are numeric, and otherwise objects.
    """
    if not columns.needs_encoding:
        return np.array(densify_rows(points))
    cells = np.empty(points.shape, object)
    for j in range(columns.count):
        cells[:, j] = decode_column(columns, j, points[:, j])
    # Only X has the text of unseen levels and of identifiers.
    table, indices = split_columns(as_record(X, columns.names), columns.names), range(columns.count)
    skipped = {j for j in indices if None not in cells[:, j] or columns.encoders[j].is_identity}
    if table is not None and not {*columns.names}.isdisjoint(map(str, table.labels)):
        raw_columns: Sequence[RawColumn] = select_columns(table, columns.names, indices, skipped)
    elif is_frame(X) or table is None and not is_series(X):
        raw_columns = read_table(X, allow_raw=True, by_column=True).columns
    else:
        return cells
    for j, column in enumerate(raw_columns):
        if j not in skipped and column.cell_type not in (DATE, DURATION):
            _, _, values, row_indices, *_ = column.factorize()
            cells[:, j] = np.array(values, object)[row_indices]
    return cells


def format_cell(cell: Any) -> str:
    """Format a cell for a label."""
    if cell is None or isinstance(cell, float) and math.isnan(cell):
        return "missing"
    if isinstance(cell, float):
        return f"{cell:,.0f}" if 1e4 <= abs(cell) < 1e12 else f"{cell:.4g}"
    text = " ".join(str(cell).removesuffix(" 00:00:00").split())
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 1]}…"

"""Converts one cell of a table, from any library, to a plain Python value."""

import datetime as dt
import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from kernpress.data.time_zones import EPOCH, Instant

# None is a missing value. Dates and durations are numbers of seconds.
type Value = str | int | float | None

# What a cell holds. Text and missing values have no type of their own: a column of any type may
# contain them.
UNTYPED, NUMBER, DATE, DURATION = "", "number", "date", "duration"

# What a column of numbers, dates or durations may hold as text in place of a missing value.
_MISSING_MARKERS = {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
_MISSING_MARKERS |= {"\\n", "null", "none", "missing", "unknown", "\u2013", "\u2014"}
# pandas's and NumPy's, compared by name so that pandas need not be installed.
_MISSING_TYPE_NAMES = ("NAType", "NaTType", "MaskedConstant")


def compute_timestamp(moment: dt.datetime) -> float:
    """Return seconds since 1970: an Instant if `moment` has a time zone, else on its own clock."""
    if moment.tzinfo:
        return Instant.from_datetime(moment)
    return (moment.replace(tzinfo=dt.UTC) - EPOCH).total_seconds()


def is_missing_marker(text: str) -> bool:
    """Return whether `text` is one of the usual spellings of a missing value."""
    return text.strip().lower() in _MISSING_MARKERS


def convert_to_seconds(times: Any) -> Any:
    """Convert NumPy's datetime64 or timedelta64 values to float seconds.

    Whole seconds and the remainder are converted separately, so every unit rounds alike.
    """
    whole = times.astype(f"{times.dtype.kind}8[s]")
    return whole.astype(np.int64) + (times - whole) / np.timedelta64(1, "s")


def read_cell(cell: Any, label: Any) -> tuple[str, Value]:
    """Return a cell's type and value. Equal cells give equal values in every library.

    `label` names the cell's column in error messages.
    """
    if isinstance(cell, str):
        # CSV readers differ on whether an empty cell is text or a missing value.
        return UNTYPED, str.__str__(cell) or None
    cell_type = NUMBER
    if isinstance(cell, float):
        pass
    elif isinstance(cell, int):
        return NUMBER, int(cell)
    elif cell is None or type(cell).__name__ in _MISSING_TYPE_NAMES:
        return UNTYPED, None
    elif isinstance(cell, np.datetime64 | np.timedelta64):
        cell_type, cell = DATE if cell.dtype.kind == "M" else DURATION, convert_to_seconds(cell)
    elif isinstance(cell, np.integer | np.bool_):
        return NUMBER, int(cell)
    elif isinstance(cell, dt.datetime):
        cell_type, cell = DATE, compute_timestamp(cell)
        if isinstance(cell, Instant):
            return DATE, cell
    elif isinstance(cell, dt.date):
        cell_type, cell = DATE, compute_timestamp(dt.datetime.combine(cell, dt.time()))
    elif isinstance(cell, dt.time):
        cell_type, cell = DURATION, compute_timestamp(dt.datetime.combine(EPOCH, cell, None))
    elif isinstance(cell, dt.timedelta):
        cell_type, cell = DURATION, cell.total_seconds()
    elif hasattr(cell, "start_time"):  # pandas's Period
        cell_type, cell = DATE, compute_timestamp(cell.start_time)
    elif isinstance(cell, bytes):
        return UNTYPED, cell.decode(errors="backslashreplace") or None
    elif isinstance(cell, complex):
        raise ValueError(f"Complex data not supported, got {cell!r} in column {label!r}")
    elif not isinstance(cell, Real | Decimal):
        # The text of an interval, a UUID or an enumeration identifies it. That of a container, or
        # of an object with the default repr, does not.
        if hasattr(cell, "__len__") or str(cell) == object.__repr__(cell):
            raise TypeError(
                f"column {label!r} holds {cell!r:.60}, but each cell of the argument must be a "
                "string, a number, a date or an array of one length: unpack the column or drop it"
            )
        return UNTYPED, str(cell)
    if math.isnan(number := float(cell)):
        return UNTYPED, None
    return cell_type, int(number) if number.is_integer() else number

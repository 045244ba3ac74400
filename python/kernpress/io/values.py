"""Parameters and labels as JSON and tensors. Only plain data can be written or built."""

import datetime as dt
import math
import re
import sys
from decimal import Decimal
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from kernpress.io.container import Tensors
from kernpress.io.tensors import FREE_NUMBERS, csr_from, csr_tensors

# Up to this size, an array's items in JSON are shorter than a tensor and its header entry.
_LONGEST_INLINE = 4
_NUMERIC_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_TIME_DTYPE = re.compile(r"(datetime|timedelta)64\[\w+\]")


def encode(value: Any, owner: str, tensors: Tensors) -> Any:
    """Adds to `tensors`. `owner` is the parameter or attribute that holds the value, for errors."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, dt.datetime) and value != value:
        return None  # pandas' NaT
    name = str(len(tensors))
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | int() | float() | str():
            return value
        case bytes():
            return {"bytes": value.hex()}
        case dt.datetime() if not getattr(value, "nanosecond", 0):
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
            return {"datetime": [value.isoformat(), zone]}
        case dt.date() if not isinstance(value, dt.datetime):
            return {"date": value.isoformat()}
        case dt.timedelta() if not getattr(value, "nanoseconds", 0):
            return {"timedelta": value // dt.timedelta(microseconds=1)}
        case dt.time():
            return {"time": value.isoformat()}
        case Decimal():
            return {"decimal": str(value)}
        case list() | range():
            return [encode(item, owner, tensors) for item in value]
        case tuple():
            return {"tuple": encode(list(value), owner, tensors)}
        case dict():
            return {"dict": encode([list(pair) for pair in value.items()], owner, tensors)}
        case np.generic():
            return {"scalar": encode(np.asarray(value), owner, tensors)}
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.Period):
            return {"period": [value.ordinal, value.freqstr]}
        if isinstance(value, pandas.Interval) and not hasattr(value.left, "isoformat"):
            return {"interval": encode([value.left, value.right, value.closed], owner, tensors)}
    if sparse.issparse(value):
        tensors.update(csr_tensors(name, value))
        return {"csr": [name, *map(int, sparse.csr_array(value).shape)]}
    if not hasattr(value, "__array__"):
        raise TypeError(
            f"{owner} must be plain data to be saved, since a model file holds no code, "
            f"got {value!r}: use pickle or joblib for this model"
        )
    array = np.asarray(value)
    dtype = array.dtype.name
    if _TIME_DTYPE.fullmatch(dtype):
        array = array.astype(np.int64)
    elif not _NUMERIC_DTYPE.fullmatch(dtype):
        # Text is stored as "U" or "S" with no width, since a huge one could exhaust memory.
        dtype = array.dtype.kind if array.dtype.kind in "US" else "O"
    elif array.size > _LONGEST_INLINE:
        tensors[name] = array.astype(dtype, copy=False)
        return {"tensor": name}
    return {"array": [dtype, list(array.shape), encode(array.ravel().tolist(), owner, tensors)]}


def decode(node: Any, tensors: Tensors) -> Any:
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    match list(node.items()):
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("bytes", str(digits))]:
            return bytes.fromhex(digits)
        case [("datetime", [str(text), zone])]:
            moment = dt.datetime.fromisoformat(text)
            return moment.astimezone(ZoneInfo(zone)) if zone else moment
        case [("date", str(text))]:
            return dt.date.fromisoformat(text)
        case [("timedelta", int(microseconds))]:
            return dt.timedelta(microseconds=microseconds)
        case [("time", str(text))]:
            return dt.time.fromisoformat(text)
        case [("decimal", str(text))]:
            return Decimal(text)
        case [("period", [int(ordinal), str(frequency)])]:
            return import_module("pandas").Period(ordinal=ordinal, freq=frequency)
        case [("interval", list(parts))]:
            return import_module("pandas").Interval(*decode(parts, tensors))
        case [("tuple", list(items))]:
            return tuple(decode(items, tensors))
        case [("dict", list(pairs))]:
            return dict(decode(pairs, tensors))
        case [("tensor", str(name))]:
            return tensors[name]
        case [("array", [str(dtype), list(shape), list(items)])]:
            return _array(dtype, decode(items, tensors)).reshape(shape)
        case [("scalar", {"array": _} as array)]:
            return decode(array, tensors)[()]
        case [("csr", [str(name), int(rows), int(columns)])]:
            return csr_from(tensors, name, rows, columns)
    raise ValueError(f"it holds a value of an unknown kind: {str(node)[:80]}")


def _array(dtype: str, items: list[Any]) -> NDArray[Any]:
    if dtype == "O":
        return np.fromiter(items, object, len(items))
    if dtype in ("U", "S") and all(isinstance(item, str | bytes) for item in items):
        # NumPy pads every item to the longest.
        if len(items) * max(map(len, items), default=0) <= FREE_NUMBERS + sum(map(len, items)):
            return np.array(items, dtype)
    elif all(isinstance(item, int | float) for item in items):
        if _NUMERIC_DTYPE.fullmatch(dtype):
            with np.errstate(over="raise"):
                return np.array(items, dtype)
        if _TIME_DTYPE.fullmatch(dtype):
            return np.array(items, np.int64).astype(dtype)
    raise ValueError(f"it holds an unusable array of {len(items)} items of type {dtype[:80]!r}")

"""Reads the forms of X that have named columns: frames, series, dicts and lists of dicts."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from kernpress.data.arrays import is_index_permuted
from kernpress.data.cells import UNTYPED
from kernpress.data.frames import RawColumn, is_frame, read_column, split_frame

# How many column names an error message lists, as in scikit-learn.
MAX_LISTED_NAMES = 5


class NamedColumns(NamedTuple):
    """Columns that have not been read yet, so that those that a model lacks never are."""

    labels: list[Any]
    cells: list[Any]  # for each label, a list, an array or a series


def get_array_name(name: str) -> str | None:
    """Return "embedding" for "embedding[3]", the name of one entry of a column of arrays."""
    return name.rpartition("[")[0] if name.endswith("]") else None


def is_series(X: Any) -> bool:
    """Return whether X is a series of any library, a pandas Index, or a 1D array of dates."""
    if isinstance(X, np.ndarray):
        return X.ndim == 1 and X.dtype.kind == "M"
    return len(getattr(X, "shape", ())) == 1 and hasattr(X, "name")


def _is_mapping(X: Any) -> bool:
    # SciPy's dok_array is a dict.
    return isinstance(X, Mapping) and not hasattr(X, "toarray")


def _is_sequence(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _convert_row(row: Any) -> dict[Any, Any] | None:
    """Return a named tuple or a pandas series as a dict, and anything else as None."""
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return dict(row._asdict())
    if hasattr(row, "iloc") and row.ndim == 1:
        return dict(zip(row.index.tolist(), row.tolist(), strict=True))
    return None


def _convert_rows(X: Any, names: tuple[str, ...]) -> Any:
    """Convert a list of named tuples or series to dicts, if their labels are among `names`."""
    if not (type(X) is list and X and (first := _convert_row(X[0]))):
        return X
    # `itertuples` renames a column whose name is no Python identifier to its position.
    is_renamed = isinstance(X[0], tuple) and any(label.startswith("_") for label in first)
    if is_renamed or first.keys().isdisjoint(names):
        return X
    return [_convert_row(row) or row for row in X]


def as_record(X: Any, names: tuple[str, ...]) -> Any:
    """Return one row with named cells as a dict, and a list of such rows as a list of dicts."""
    X = _convert_rows(X, names)
    if type(X) is list and len(X) == 1 and type(X[0]) is dict:
        # A dict of lists is a table, but inside a list it is one row.
        return X if any(map(_is_sequence, X[0].values())) else X[0]
    if isinstance(X, tuple):
        return _convert_row(X) or X
    if hasattr(X, "iloc") and X.ndim == 1 and names:
        is_column = isinstance(X.name, str) and X.name == get_array_name(names[0])
        if not is_column and (len(names) > 1 or names[0] in X.index):
            return _convert_row(X)
    return X


def _holds_columns(mapping: Mapping[Any, Any], names: tuple[str, ...]) -> bool:
    """Return whether a dict maps these names to whole columns, rather than to one row's cells."""
    array_names = set(map(get_array_name, names))
    values = {str(key): value for key, value in mapping.items()}
    if scalars := [values[name] for name in names or values if name in values]:
        return all(map(_is_sequence, scalars))
    arrays = [value for name, value in values.items() if name in array_names]
    return bool(arrays) and all(_is_sequence(v) and any(map(_is_sequence, v)) for v in arrays)


def _require_aligned_series(mapping: Mapping[Any, Any]) -> None:
    series = [(label, cells) for label, cells in mapping.items() if hasattr(cells, "iloc")]
    for (first_label, first), (label, cells) in pairwise(series):
        if is_index_permuted(first, cells):
            raise ValueError(
                f"column {label!r} of X has the index labels of column {first_label!r} in another "
                "order: pass pandas.DataFrame(X) to pair rows by label, or arrays to pair them by "
                "position"
            )


def split_columns(X: Any, names: tuple[str, ...] = ()) -> NamedColumns | None:
    """Split X into named columns, or return None if it has no names.

    `names` are those of a fitted model, or empty for training data.
    """
    if is_frame(X):
        return NamedColumns(*split_frame(X))
    if _is_mapping(X):
        if not _holds_columns(X, names):
            return NamedColumns(list(X), [[cell] for cell in X.values()])
        _require_aligned_series(X)
        return NamedColumns(list(X), list(X.values()))
    if isinstance(X, list | tuple) and X and all(map(_is_mapping, X)):
        counts = Counter(chain.from_iterable(X))
        # In training data, an absent key is a missing value. In a request it is a missing column.
        labels = [key for key, count in counts.items() if count == len(X) or not names]
        return NamedColumns(labels, [[record.get(key) for record in X] for key in labels])
    if is_series(X) and (name := getattr(X, "name", None)) not in (None, ""):
        return NamedColumns([name], [X])
    return None


def require_equal_lengths(columns: Collection[RawColumn]) -> None:
    """Refuse the columns of a dict if their numbers of rows differ."""
    by_length = {column.row_count: column for column in columns}
    if len(by_length) > 1:
        lengths = ", ".join(f"{column} has {length}" for length, column in by_length.items())
        raise ValueError(f"the columns of X must have the same number of rows, but {lengths:.200}")


def _format_names(title: str, names: Collection[str]) -> str:
    shown = sorted(names)[:MAX_LISTED_NAMES] + ["..."] * (len(names) > MAX_LISTED_NAMES)
    return "".join([f"{title}\n", *(f"- {name}\n" for name in shown)]) if names else ""


def create_names_error(missing: Collection[str], unknown: Collection[str]) -> ValueError:
    """Return the error for missing columns, in the words of scikit-learn's own estimators."""
    return ValueError(
        "The feature names should match those that were passed during fit.\n"
        + _format_names("Feature names unseen at fit time:", unknown)
        + _format_names("Feature names seen at fit time, yet now missing:", missing)
    )


def _read_entries(label: Any, cells: Any, names: list[str]) -> list[RawColumn]:
    """Read one column of X as the model's columns `names`, which are several for arrays."""
    columns = list(read_column(label, cells))
    if [str(column.label) for column in columns] == names:
        return columns
    if len(columns) == 1 and columns[0].factorize().values == [None]:
        # Missing values do not show that a column holds arrays.
        return [columns[0]._replace(label=name) for name in names]
    raise ValueError(
        f"each cell of column {label!r} of X must hold {len(names)} value(s), as at fit, "
        f"got {len(columns)}{' in an array' * (columns[0].label != label)}"
    )


def select_columns(
    table: NamedColumns, names: tuple[str, ...], optional: Collection[int], skipped: Collection[int]
) -> list[RawColumn]:
    """Read the columns with these `names`, in their order.

    Those with an index in `optional` may be absent, and those in `skipped` are never read. Both
    are then returned as missing values.
    """
    given = list(map(str, table.labels))
    indices, counts = {name: index for index, name in enumerate(given)}, Counter(given)
    is_same_order = tuple(given) == names
    # For each column of the table, the indices of the model's columns that it holds.
    targets: dict[int, list[int]] = {}
    missing = []
    for j, name in enumerate(names):
        source = name if name in indices else get_array_name(name) or name
        if j in skipped:
            continue
        if is_same_order or counts[source] == 1:
            targets.setdefault(j if is_same_order else indices[source], []).append(j)
        elif counts[source] > 1:
            raise ValueError(f"X has {counts[source]} columns named {source!r}: rename or drop one")
        elif j not in optional:
            missing.append(name)
    if missing:
        raise create_names_error(missing, {*given} - {*names, *map(get_array_name, names)})
    columns: dict[int, RawColumn] = {}
    for index, its_targets in targets.items():
        its_names = [names[j] for j in its_targets]
        entries = _read_entries(table.labels[index], table.cells[index], its_names)
        columns.update(zip(its_targets, entries, strict=True))
    require_equal_lengths(columns.values())
    if len(columns) == len(names):
        return [columns[j] for j in range(len(names))]
    row_count = next((c.row_count for c in columns.values()), None)
    rows = np.zeros(row_count or max(map(len, table.cells[:1]), default=1), np.intp)
    return [
        columns.get(j) or RawColumn(name, UNTYPED, [None], rows) for j, name in enumerate(names)
    ]

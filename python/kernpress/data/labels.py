"""Converts and checks class labels and class weights."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from kernpress._types import Floats, Indices
from kernpress.data.arrays import as_targets
from kernpress.data.parameters import as_number

# Each class is an output, so time and memory grow with their number. ImageNet has 1,000.
MAX_CLASSES = 2000
# With more numeric classes than this, and under two rows for each, y is a regression target.
MAX_UNREPEATED_CLASSES = 200

_MISSING_LABELS_MESSAGE = (
    "y has missing labels, or mixes text with other types: fill or drop those rows"
)


def _convert_objects(labels: NDArray[Any]) -> NDArray[Any]:
    """Check an object array of labels. Numbers are converted to a numeric dtype."""
    types = set(map(type, labels))
    if any(issubclass(each, str | bytes) for each in types):
        if not any(all(issubclass(each, text) for each in types) for text in (str, bytes)):
            raise ValueError(_MISSING_LABELS_MESSAGE)
        return labels
    if any(each.__name__ in ("NoneType", "NAType", "NaTType") for each in types):
        raise ValueError(_MISSING_LABELS_MESSAGE)
    are_numbers = all(issubclass(each, Real | np.bool_) for each in types)
    return np.array(labels.tolist()) if are_numbers else labels


def require_few_classes(classes: NDArray[Any], row_count: float) -> None:
    """Refuse more than MAX_CLASSES classes, and numbers that are evidently a regression target."""
    count = len(classes)
    is_regression = classes.dtype.kind in "iuf" and count > max(
        MAX_UNREPEATED_CLASSES, row_count / 2
    )
    if is_regression or count > MAX_CLASSES:
        limit = f"{MAX_CLASSES:,}" if count > MAX_CLASSES else f"half of its {row_count:,} rows"
        raise ValueError(
            f"y has {count:,} classes, which is beyond the limit of {limit}. "
            "If y is a regression target, use KernelRegressor. Otherwise merge the rare classes"
        )


def as_labels(y: Any, n: int) -> NDArray[Any]:
    """Return n sortable class labels, none of them missing."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if np.ma.is_masked(y):
        raise ValueError(_MISSING_LABELS_MESSAGE)
    # scikit-learn would turn pandas's categories and nullable integers into floats.
    labels: NDArray[Any] = column_or_1d(np.asarray(y), warn=True)
    if len(labels) != n:
        raise ValueError(f"y must have as many rows as X ({n}), got {len(labels)}")
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy has turned any NaN among the text into "nan".
        _convert_objects(np.array(y, object).ravel())
    if labels.dtype.kind == "O":
        labels = _convert_objects(labels)
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError(_MISSING_LABELS_MESSAGE)
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError("y contains NaN or infinity: drop those rows")
        # It refuses fractions. Its warning on many classes would precede `require_few_classes`.
        if (labels % 1).any() or len(np.unique(labels)) <= MAX_UNREPEATED_CLASSES:
            check_classification_targets(labels)
    if labels.dtype.kind == "O":
        try:
            sorted(set(labels))
        except TypeError as error:
            raise ValueError(f"y must hold labels that can be sorted: {error}") from error
    return labels


def as_indicators(y: Any, n: int) -> Floats | None:
    """Return a multilabel y, which has a column of 0 and 1 for each class, or else None."""
    table = np.asarray(y.toarray() if issparse(y) else y)
    if table.ndim != 2 or table.shape[1] < 2:
        return None
    try:
        values = as_targets(table, n)
    except (TypeError, ValueError) as error:
        raise ValueError(f"a y of several columns must hold only 0 and 1: {error}") from error
    if len(invalid := np.argwhere((values != 0) & (values != 1))):
        raise ValueError(
            "a y of several columns must hold only 0 and 1, "
            f"got {values[tuple(invalid[0])]:g} in row {invalid[0, 0]}"
        )
    return values


def find_class_indices(labels: NDArray[Any], classes: NDArray[Any]) -> Indices:
    """Return the index of each label in the sorted `classes`."""
    if (unknown := ~np.isin(labels, classes)).any():
        raise ValueError(f"y must hold the model's classes, got {labels[unknown][0]!r}")
    return np.searchsorted(classes, labels)


def count_classes(labels: NDArray[Any], weights: Floats | None) -> tuple[NDArray[Any], Floats]:
    """Return the sorted classes, and the total weight of each."""
    classes, indices = np.unique(labels, return_inverse=True)
    return classes, np.asarray(np.bincount(indices, weights), np.float64)


def compute_class_weights(
    class_weight: Any, classes: NDArray[Any], totals: Floats
) -> Floats | None:
    """Return each class's factor on its rows' weights, given the `totals` of those weights."""
    if class_weight is None:
        return None
    if isinstance(class_weight, dict):
        # A fold may lack a class, so an unknown key is an error only if a class has no weight.
        unknown = class_weight.keys() - set(classes.tolist())
        if unknown and len(class_weight) - len(unknown) < len(classes):
            raise ValueError(f"class_weight must have y's classes as keys, got {unknown.pop()!r}")
        factors = np.array(
            [as_number(class_weight.get(c, 1), "class_weight", 0) for c in classes.tolist()]
        )
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}")
    if not (factors * totals).any():
        raise ValueError("class_weight must leave some row a positive weight, but all are zero")
    return np.asarray(factors, np.float64)

"""The `categorical_features` parameter, and the code of a level that `fit` never saw."""

from typing import Any

import numpy as np

UNSEEN = -1


def lists_features(features: Any, default: str = "from_dtype") -> bool:
    """Return whether a parameter that lists columns is anything but None, `default` or empty."""
    if features is None or isinstance(features, str):
        return features not in (None, default)
    return np.ndim(features) != 1 or len(features) > 0


def find_listed_indices(
    features: Any,
    labels: list[Any],
    count: int,
    name: str = "categorical_features",
    default: str = "from_dtype",
) -> set[int]:
    """Return the indices of the columns, of `count` in all, that the parameter `name` lists."""
    if not lists_features(features, default):
        return set()
    items: list[Any] = [None]
    if np.ndim(features) == 1:
        items = np.asarray(features, object).tolist()
    if all(isinstance(item, str) for item in items):
        if unknown := [item for item in items if item not in labels]:
            raise ValueError(f"{name} must name columns of X, got {unknown[0]!r}")
        return {j for j, label in enumerate(labels) if label in items}
    if all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) == count:
            return {j for j, item in enumerate(items) if item}
    elif all(isinstance(item, int | np.integer) and 0 <= item < count for item in items):
        return set(items)
    raise ValueError(
        f"{name} must be {default!r}, None, or a list of names, of indices from 0 "
        f"to {count - 1} or of {count} booleans, got {features!r:.80}"
    )

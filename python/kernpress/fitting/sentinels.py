"""Finds missing targets that were recorded as a sentinel value, such as −999 or 9999.

A value is a sentinel if all its digits are nines, and it lies farther from its output's other
values than their range is wide. Every other value of y is real, however extreme.
"""

import warnings

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Points
from kernpress.data.targets import Targets
from kernpress.model.model import Model


def is_all_nines(values: Floats) -> NDArray[np.bool_]:
    """Return which values are like 99, −999 or 99.99, also after rounding to float32."""
    codes = np.array([(10**n - 1) / 10**k for n in range(2, 16) for k in range(n)])
    codes = np.append(codes, codes[:21].astype(np.float32))  # those of up to six digits
    return np.isin(np.abs(values), codes)


def compute_sentinel_limits(y: Floats) -> Floats:
    """Return for each output of y (n, k) the interval (2, k) outside which a code is a sentinel."""
    limits = np.array([y.min(axis=0), y.max(axis=0)])
    for output in np.flatnonzero(is_all_nines(limits).any(axis=0)):
        others = y[~is_all_nines(y[:, output]), output]
        # With fewer than two other values there is no range, and the codes may be measurements.
        if len(others) and others.min() < others.max():
            limits[:, output] = others.min(), others.max()
    with np.errstate(over="ignore"):
        return np.asarray(limits + np.outer([-1, 1], limits[1] - limits[0]))


def find_sentinels(y: Floats, limits: Floats) -> NDArray[np.bool_]:
    """Return which entries of y (n, k) are sentinels."""
    is_sentinel = (y < limits[0]) | (y > limits[1])
    is_sentinel[is_sentinel] = is_all_nines(y[is_sentinel])
    return np.asarray(is_sentinel)


def find_weighted_sentinels(targets: Targets) -> NDArray[np.bool_]:
    """Return which entries of `targets.table` are sentinels in a row of positive weight."""
    limits = compute_sentinel_limits(targets.select_weighted_rows())
    is_sentinel = find_sentinels(targets.table, limits)
    return is_sentinel if targets.weights is None else is_sentinel & (targets.weights[:, None] > 0)


def impute_chunk(
    points: Points, y: Floats, limits: Floats, models: dict[int, Model]
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return y (n, k) with each sentinel predicted by its output's model, and the rows to keep.

    A row is dropped if all its targets are sentinels. So is one with a sentinel in an output that
    has no model, which means that its sentinels are too rare to occur in the tuning sample.
    """
    is_missing = find_sentinels(y, limits)
    is_kept = ~is_missing.all(axis=1) & ~np.delete(is_missing, list(models), axis=1).any(axis=1)
    # Any value in the range of y is valid for the loss.
    y = np.where(is_missing, limits.mean(axis=0), y)
    for output, model in models.items():
        if len(rows := np.flatnonzero(is_missing[:, output] & is_kept)):
            y[rows, output] = model.compute_scores(points[rows], threads=1)[:, 0]
    return y, is_kept


def warn_of_sentinels(y: Floats, is_sentinel: NDArray[np.bool_]) -> None:
    rows, outputs = np.nonzero(is_sentinel)
    examples = ", ".join(
        f"{y[i, j]:.15g} in row {i}" for i, j in zip(rows[:3], outputs, strict=False)
    )
    warnings.warn(
        f"y has all-nines values far outside its other values ({examples}; {len(rows)} in all), "
        "which the fit treats as missing targets. If they are real, set alpha to keep them",
        stacklevel=2,
    )

"""The bounds that a guarantee assumes: on the norm, on the kernel and on the rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernpress._types import Points
from kernpress.backends.local import LocalRows
from kernpress.data.parameters import as_number, as_positive
from kernpress.model.kernel import Formula

# Far outside the unit ball, whatever the formula's scale.
_LONG_ROW = 2.0**64
# A squared norm, or k(x, x), may pass its bound by the rounding of rows normalised in float32.
BOUND_ROUNDING = 1e-5


def as_log_norm_bound(norm_bound: Any, log_norm_bound: Any) -> float:
    """ln B, from whichever of the two was given."""
    if (norm_bound is None) == (log_norm_bound is None):
        raise ValueError(
            "exactly one of norm_bound and log_norm_bound must be given, "
            f"got {norm_bound!r} and {log_norm_bound!r}"
        )
    if norm_bound is None:
        return as_number(log_norm_bound, "log_norm_bound")
    if isinstance(norm_bound, int) and norm_bound > 1:
        return math.log(norm_bound)  # Python's integers may be beyond float64.
    return math.log(as_positive(norm_bound, "norm_bound"))


def as_kernel_bound(value: Any, kernel: Formula) -> float:
    """M, which bounds k(x, x) on every possible row, and so is never read from the sample."""
    if value is not None:
        return as_positive(value, "kernel_bound")
    if kernel.is_bounded:
        # k(x, x) is constant, or grows with the length of x until that is cut to 1.
        row = LocalRows(np.array([[_LONG_ROW]]), replace(kernel, gamma=np.ones(1)), 1)
        return float(row.diagonal()[0])
    raise ValueError(
        f"kernel_bound must be given for the {kernel.name} kernel, which has no bound of its own: "
        "pass the largest k(x, x) that a row can have"
    )


def require_unit_ball(points: Points, kernel: Formula) -> None:
    """Refuse rows that `kernel` would normalise, since the model could not see their lengths."""
    if kernel.name not in ("composed", "multinomial"):
        return
    squared_norms = LocalRows(points, replace(kernel, name="linear"), 1).diagonal()
    if (outside_count := np.count_nonzero(squared_norms > 1 + BOUND_ROUNDING)) > 0:
        raise ValueError(
            f"X must lie in the unit ball for the {kernel.name} kernel, but {outside_count} of "
            f"{len(points)} rows have sqrt(sum(gamma * x**2)) > 1, up to "
            f"{math.sqrt(squared_norms.max()):.6g}. Scale X: divide it by a bound R on the norm "
            "of every row, in fit and in predict, or pass gamma=1 / R**2"
        )

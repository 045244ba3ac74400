"""Refuses constants that float64 or memory cannot honour, and finds an epsilon that they can."""

import math
from collections.abc import Callable
from decimal import ROUND_CEILING, Context

import numpy as np

# Cholesky's factorisation adds √s roundings to the diagonal. Eta must be this many times larger.
_ROUNDING_MARGIN = 16
# More landmarks than this need 200 GB, so a larger n does not raise the floor.
MAX_LANDMARKS = 2**16
# Each trial is a fit, so the search ends once it is this close.
_SEARCH_RATIO = 1.2


class Infeasible(Exception):
    """Says what failed, and which built-in error the user should see."""

    def __init__(self, reason: str, error: type[Exception] = ValueError) -> None:
        super().__init__(reason)
        self.error = error


def least_log_eta(largest_diagonal: float, n: int) -> float:
    """The finest accuracy to which float64 knows a kernel matrix of this size."""
    rounding = float(np.finfo(np.float64).eps) * math.sqrt(min(n, MAX_LANDMARKS))
    floor = _ROUNDING_MARGIN * rounding * largest_diagonal
    return math.log(max(floor, float(np.finfo(np.float64).tiny)))


def _round_up(value: float) -> float:
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(value)))


def advice(epsilon: float, works: Callable[[float], bool], ratio: float = _SEARCH_RATIO) -> str:
    """Names the least epsilon that `works`, to within `ratio`, given one that does not."""
    low, high = epsilon, 1.0
    if epsilon == 1 or not works(high):
        return "no epsilon up to 1 is feasible, so lower the norm bound"
    while high > ratio * low and (middle := _round_up(math.sqrt(low) * math.sqrt(high))) < high:
        low, high = (low, middle) if works(middle) else (middle, high)
    return f"the nearest feasible epsilon is {high:g}; a lower norm bound also helps"

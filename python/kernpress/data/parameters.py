"""Checks hyperparameters. Each error names the argument, the requirement and the value."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from kernpress._types import Floats
from kernpress.backends.machine import thread_count


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return str(value)


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_count(value: Any, name: str, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}")
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {value!r}")
    return int(value)


def _is_finite(value: Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # Python's integers may be beyond float64.
        return False


def as_number(value: Any, name: str, minimum: float = -np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_finite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    if float(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value!r}")
    return float(value)


def _as_float_array(value: Any, name: str) -> Floats:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a number or an array of numbers, got {value!r}")
    return array.astype(np.float64)


def broadcast_parameter(value: Any, name: str, count: int, item_name: str) -> Floats:
    """Return `count` finite, non-negative values, given that many or a single number.

    `item_name` says what each value belongs to, such as "columns".
    """
    if isinstance(value, float) and 0 <= value < math.inf:
        return np.full(count, value)
    values = _as_float_array(value, name)
    if values.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {count} {item_name}, "
            f"got shape {values.shape}"
        )
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        raise ValueError(f"{name} must be finite and not negative, got {values[is_invalid][0]}")
    return np.broadcast_to(values, count).copy()


def as_range(value: Any, name: str) -> tuple[float, float] | None:
    if value is None:
        return None
    bounds = _as_float_array(value, name)
    if bounds.shape != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"{name} must be (low, high) with low < high, got {value!r}")
    return float(bounds[0]), float(bounds[1])


def as_positive(value: Any, name: str, above: float = 0) -> float:
    if (number := as_number(value, name)) <= above:
        requirement = f"greater than {above}" if above else "positive"
        raise ValueError(f"{name} must be {requirement}, got {value!r}")
    return number


def as_probability(value: Any, name: str) -> float:
    if not 0 < (number := as_number(value, name)) < 1:
        raise ValueError(f"{name} must be above 0 and below 1, got {value!r}")
    return number


def as_finite_range(value: Any, name: str) -> tuple[float, float]:
    bounds = as_range(value, name)
    if bounds is None or not math.isfinite(bounds[1] - bounds[0]):
        raise ValueError(f"{name} must be (low, high) with a finite width, got {value!r}")
    return bounds


def uses_gpu(device: Any) -> bool:
    return as_choice(device, "device", ("cpu", "cuda")) == "cuda"


def as_threads(n_jobs: Any) -> int:
    """Return the number of threads that `n_jobs` stands for."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or int(n_jobs) == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")
    return thread_count(None if n_jobs is None else int(n_jobs))


def as_seed(random_state: Any) -> int:
    """Return an integer `random_state` itself, and otherwise a seed drawn from it."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    try:
        return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
    except ValueError as error:
        raise ValueError(
            "random_state must be None, a non-negative integer or a NumPy generator, "
            f"got {random_state!r}"
        ) from error

"""Rounding of real numbers, so that their codes are short."""

import math
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.model.coding.numbers import INTEGER_LIMIT, Integers

# Cutting a step to this many bits shrinks it by under a fifth, which costs each value at most
# a third of a bit.
_SIGNIFICANT_BITS = 3


def truncate(values: Floats, step: float) -> Integers:
    """Return values / step, rounded towards zero."""
    with np.errstate(all="ignore"):
        multiples = np.trunc(values / step)
    if not (np.abs(multiples) < INTEGER_LIMIT).all():
        raise OverflowError(
            f"values must be under 2**62 steps of {step:.3g}, got {np.abs(values).max():.3g}"
        )
    return multiples.astype(np.int64)


def shorten_step(step: float) -> float:
    """Round `step` down to a few significant bits, which shortens its code."""
    fraction, exponent = math.frexp(step)
    whole = math.floor(math.ldexp(fraction, _SIGNIFICANT_BITS))
    return math.ldexp(whole, exponent - _SIGNIFICANT_BITS)


def round_significand(values: Any, bits: int = 10) -> Any:
    """Round `values` to `bits` significant bits, which shortens their code."""
    fractions, exponents = np.frexp(values)
    whole = np.ldexp(fractions, bits).round()
    return np.asarray(np.ldexp(whole, exponents - bits))

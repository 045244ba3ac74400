"""An exact code for arrays of finite floats. Few significant bits make it short."""

import numpy as np

from kernpress._types import Floats
from kernpress.model.coding.bits import BitReader, BitWriter
from kernpress.model.coding.numbers import read_integers, write_integers

_SIGNIFICAND_BITS = 53
# The smallest positive float64 is 2^−1074.
MAX_EXPONENT = 1074


def write_reals(writer: BitWriter, values: Floats) -> None:
    """Write each value as odd·2^exponent, or 0·2^0, without their count."""
    if not np.isfinite(values).all():
        raise ValueError(f"values must be finite, got {values}")
    fractions, exponents = np.frexp(values)
    whole = np.ldexp(fractions, _SIGNIFICAND_BITS).astype(np.int64)
    zeros = np.maximum(np.frexp(whole & -whole)[1] - 1, 0)
    write_integers(writer, whole >> zeros)
    write_integers(writer, np.where(whole == 0, 0, exponents - _SIGNIFICAND_BITS + zeros))


def read_reals(reader: BitReader, count: int) -> Floats:
    odd, exponents = read_integers(reader, count), read_integers(reader, count)
    if ((exponents >= -MAX_EXPONENT) & (exponents <= MAX_EXPONENT)).all():
        with np.errstate(over="ignore"):
            values: Floats = np.ldexp(odd.astype(np.float64), exponents.astype(np.int32))
        if np.isfinite(values).all():
            return values
    raise ValueError("bits hold a number beyond float64")

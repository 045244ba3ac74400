"""Prefix-free codes for integers: exponential Golomb codes throughout."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernpress.model.coding.bits import WORD, BitReader, BitWriter, Words

type Integers = NDArray[np.int64]

# Magnitudes stay under this, so that a sign and the code's offset still fit in a word.
INTEGER_LIMIT = 2**62
# Bits that name a code's order, which is under WORD.
ORDER_WIDTH = 6
_ONE = np.uint64(1)
_POWERS = _ONE << np.arange(WORD, dtype=np.uint64)


def _write_golomb(writer: BitWriter, values: Words, order: int) -> None:
    # All lengths precede all digits, so that reading needs no loop over values.
    shifted = values + _POWERS[order]
    widths = np.searchsorted(_POWERS, shifted, side="right") - 1
    writer.write_unary(widths - order)
    writer.write(shifted - _POWERS[widths], widths)


def _read_golomb(reader: BitReader, count: int, order: int) -> Words:
    widths = reader.read_unary(count) + order
    if count and widths.max() >= WORD:
        raise ValueError(f"bits hold an integer of over {WORD} bits")
    return np.asarray(reader.read(widths) + _POWERS[widths] - _POWERS[order])


def _select_order(values: Words) -> int:
    """Return the order of the exponential Golomb code that is shortest for `values`."""
    orders = np.arange(int(values.max(initial=0)).bit_length() + 1)
    # A value takes order + 1 bits, and two more for each threshold 2^j − 2^order that it reaches.
    thresholds = _POWERS - _POWERS[orders, None]
    reached = len(values) - np.searchsorted(np.sort(values), thresholds)
    is_valid = np.arange(WORD) > orders[:, None]
    return int(np.argmin(len(values) * orders + 2 * reached.sum(axis=1, where=is_valid)))


def _encode_zigzag(values: ArrayLike) -> Words:
    """Map 0, -1, 1, -2, ... to 0, 1, 2, 3, ..."""
    signed = np.asarray(values).reshape(-1)
    if signed.size and (
        signed.dtype.kind not in "iu" or max(int(signed.max()), -int(signed.min())) >= INTEGER_LIMIT
    ):
        raise ValueError(f"values must be integers of magnitude under 2**62, got {signed}")
    signed = signed.astype(np.int64)
    return np.asarray((signed << 1) ^ (signed >> (WORD - 1))).astype(np.uint64)


def _decode_zigzag(values: Words) -> Integers:
    return (values >> _ONE).astype(np.int64) ^ -(values & _ONE).astype(np.int64)


def write_count(writer: BitWriter, count: int) -> None:
    """Write one non-negative integer in 2·floor(log2(count + 1)) + 1 bits."""
    if not 0 <= count < INTEGER_LIMIT:
        raise ValueError(f"count must be from 0 to under 2**62, got {count}")
    _write_golomb(writer, np.array([count], np.uint64), 0)


def read_count(reader: BitReader) -> int:
    return int(_read_golomb(reader, 1, 0)[0])


def write_integers(writer: BitWriter, values: ArrayLike) -> None:
    """Write signed integers in the shortest exponential Golomb code, without their count."""
    unsigned = _encode_zigzag(values)
    order = _select_order(unsigned)
    writer.write(order, ORDER_WIDTH)
    _write_golomb(writer, unsigned, order)


def read_integers(reader: BitReader, count: int) -> Integers:
    order = int(reader.read(ORDER_WIDTH)[0])
    return _decode_zigzag(_read_golomb(reader, count, order))

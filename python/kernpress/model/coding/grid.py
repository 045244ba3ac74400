"""A matrix quantised to integer multiples of one step per column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats
from kernpress.model.coding.bits import BitReader, Bits, BitWriter
from kernpress.model.coding.numbers import Integers, read_integers, write_integers
from kernpress.model.coding.precision import shorten_step
from kernpress.model.coding.reals import read_reals, write_reals

# The largest multiple of a step, so that float64 represents every multiple exactly.
MAX_MULTIPLE = 2.0**52


@dataclass(frozen=True, eq=False)
class Grid:
    """Column j holds step[j] * (origin[j] + integers[:, j]). A step of 0 makes it all zero."""

    integers: Integers
    step: Floats
    origin: Integers
    is_missing: NDArray[np.bool_] | None = None  # a column with missing values has a positive step

    def values(self) -> Floats:
        """Return the matrix as floats, with NaN for missing values."""
        values = self.step * (self.origin + self.integers)
        return values if self.is_missing is None else np.where(self.is_missing, np.nan, values)

    @classmethod
    def from_values(cls, values: Floats, step: Floats) -> Grid:
        """Round each column of `values` to multiples of its `step`, centred on the median."""
        is_missing, step = np.isnan(values), clip_steps(step, values)
        multiples = np.rint(values / np.where(step > 0, step, np.inf))
        multiples[:, is_missing.all(axis=0)] = 0
        median = (
            np.nanmedian(multiples, axis=0) if is_missing.any() else np.median(multiples, axis=0)
        )
        origin = np.rint(median)
        integers = np.where(is_missing, 0, multiples - origin).astype(np.int64)
        step[is_missing.any(axis=0) & (step == 0)] = 1
        return cls(
            integers, step, origin.astype(np.int64), is_missing if is_missing.any() else None
        )

    @classmethod
    def from_exact_values(cls, values: Floats) -> Grid | None:
        """Return the coarsest grid that holds `values` exactly, or None if no grid does."""
        fractions, exponents = np.frexp(np.nan_to_num(values))
        significands = np.ldexp(fractions, 53).astype(np.int64)
        lowest_bits = np.ldexp(significands & -significands, exponents - 53)
        units = np.min(lowest_bits, axis=0, where=lowest_bits > 0, initial=2.0**1023)
        with np.errstate(over="ignore"):
            multiples = np.nan_to_num(values) / units
        if not (np.abs(multiples) <= MAX_MULTIPLE).all():
            return None
        integers = multiples.astype(np.int64)
        divisors = np.gcd.reduce(np.abs(integers), axis=0)
        integers //= np.maximum(divisors, 1)
        origin = np.median(integers, axis=0).astype(np.int64)
        is_missing = np.isnan(values)
        return cls(
            np.where(is_missing, 0, integers - origin),
            np.where(divisors > 0, units * divisors, 1.0),
            origin,
            is_missing if is_missing.any() else None,
        )

    def write(self, writer: BitWriter) -> None:
        """Write the matrix without its shape. A constant column takes only a step and origin."""
        is_missing = (
            np.zeros(self.integers.shape, bool) if self.is_missing is None else self.is_missing
        )
        varies = (self.integers != self.integers[0]).any(axis=0)
        has_missing_values = is_missing.any(axis=0)
        # A negative step flags a column with missing values, which takes no extra bit.
        write_reals(writer, np.where(has_missing_values, -self.step, self.step))
        write_integers(writer, self.origin + np.where(varies, 0, self.integers[0]))
        writer.write(varies, 1)
        writer.write(is_missing.T[has_missing_values], 1)
        for j in np.flatnonzero(varies):
            write_integers(writer, self.integers[~is_missing[:, j], j])

    @classmethod
    def read(cls, reader: BitReader, rows: int, columns: int) -> Grid:
        """Read a matrix of the given shape, as `write` wrote it."""
        step, origin = read_reals(reader, columns), read_integers(reader, columns)
        integers, is_missing = np.zeros((rows, columns), np.int64), np.zeros((rows, columns), bool)
        varies = reader.read_flags(columns)
        for j in np.flatnonzero(step < 0):
            is_missing[:, j] = reader.read_flags(rows)
        for j in np.flatnonzero(varies):
            integers[~is_missing[:, j], j] = read_integers(
                reader, rows - int(is_missing[:, j].sum())
            )
        return cls(integers, np.abs(step), origin, is_missing if is_missing.any() else None)

    def __reduce__(self) -> tuple[Any, ...]:
        writer = BitWriter()
        self.write(writer)
        bits = writer.finish()
        return _unpickle, (bits.data, bits.length, *self.integers.shape)


def _unpickle(data: bytes, length: int, rows: int, columns: int) -> Grid:
    return Grid.read(BitReader(Bits(data, length)), rows, columns)


def clip_steps(steps: Floats, values: Floats) -> Floats:
    """Return `steps` shortened to few bits, and raised so that no value exceeds MAX_MULTIPLE."""
    min_steps = 4 / MAX_MULTIPLE * np.fmax.reduce(np.abs(values), axis=0, initial=0)
    pairs = zip(steps, min_steps, strict=True)
    return np.array([shorten_step(max(step, low)) if step > 0 else 0.0 for step, low in pairs])


def round_with_feedback(values: Floats, upper: Floats, step: float) -> Integers:
    """Return integers q that make ‖upper @ (values − step·q)‖ small: Babai's algorithm.

    `upper` is upper triangular. From last to first, each value is shifted to compensate for the
    rounding errors so far, and then rounded.
    """
    integers, errors = np.zeros(len(values)), np.zeros(len(values))
    for i in reversed(range(len(values))):
        target = values[i] + upper[i, i + 1 :] @ errors[i + 1 :] / upper[i, i]
        integers[i] = round(min(max(target / step, -MAX_MULTIPLE), MAX_MULTIPLE))
        errors[i] = values[i] - step * integers[i]
    return integers.astype(np.int64)

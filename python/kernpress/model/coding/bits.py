"""Bit strings, written and read an array of fields at a time, most significant bit first."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Words = NDArray[np.uint64]
type Digits = NDArray[np.uint8]  # one bit in each

WORD = 64


@dataclass(frozen=True)
class Bits:
    """A string of bits, packed eight to a byte and padded with zeros.

    ``len(bits)`` counts them, and ``str(bits)`` gives them as text.

    Attributes
    ----------
    data : bytes
        The first bit is the highest of the first byte.
    length : int
        The number of bits, without the padding.

    Examples
    --------
    >>> bits = Bits.parse("101")
    >>> len(bits), str(bits), bits.data
    (3, '101', b'\\xa0')
    """

    data: bytes
    length: int

    def __post_init__(self) -> None:
        if self.length < 0 or len(self.data) != -(-self.length // 8):
            raise ValueError(f"length must fit data's {len(self.data)} bytes, got {self.length}")

    @classmethod
    def pack(cls, digits: Digits) -> Bits:
        """Create a bit string from an array of zeros and ones."""
        return cls(np.packbits(digits).tobytes(), len(digits))

    @classmethod
    def parse(cls, text: str) -> Bits:
        """Create a bit string from text of "0" and "1", as ``str(bits)`` gives."""
        if others := set(text) - {"0", "1"}:
            raise ValueError(f"bits must hold only '0' and '1', got {min(others)!r}")
        return cls.pack(np.frombuffer(text.encode(), np.uint8) & np.uint8(1))

    def digits(self) -> Digits:
        """The bits as a uint8 array of zeros and ones."""
        return np.unpackbits(np.frombuffer(self.data, np.uint8), count=self.length)

    def __len__(self) -> int:
        return self.length

    def __str__(self) -> str:
        return (self.digits() + ord("0")).tobytes().decode()


def _create_field_mask(widths: ArrayLike) -> NDArray[np.bool_]:
    """Return a (fields, WORD) mask of the low `widths[i]` bits of each word."""
    sizes = np.asarray(widths, np.int64).reshape(-1, 1)
    if sizes.size and not 0 <= sizes.min() <= sizes.max() <= WORD:
        raise ValueError(f"widths must be from 0 to {WORD}, got {sizes.min()} to {sizes.max()}")
    return np.arange(WORD, 0, -1) <= sizes


class BitWriter:
    """Appends fields to a bit string."""

    def __init__(self) -> None:
        self._parts = [np.empty(0, np.uint8)]

    def write(self, values: ArrayLike, widths: ArrayLike) -> None:
        """Write the unsigned integers `values`, each in its number of bits from `widths`."""
        words = np.asarray(values, ">u8").reshape(-1)
        digits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8)).reshape(-1, WORD)
        kept = digits[np.broadcast_to(_create_field_mask(widths), digits.shape)]
        if np.count_nonzero(kept) != np.count_nonzero(digits):
            raise ValueError("values must fit in their widths")
        self._parts.append(kept)

    def write_unary(self, counts: ArrayLike) -> None:
        """Write each count as that many zeros and then a one."""
        stops = np.cumsum(np.asarray(counts, np.int64) + 1)
        digits = np.zeros(stops[-1] if len(stops) else 0, np.uint8)
        digits[stops - 1] = 1
        self._parts.append(digits)

    def finish(self) -> Bits:
        return Bits.pack(np.concatenate(self._parts))


class BitReader:
    """Consumes the fields of a bit string. Reading past its end raises ValueError."""

    def __init__(self, bits: Bits) -> None:
        self._remaining = bits.digits()

    def __len__(self) -> int:
        return len(self._remaining)

    def _require_bits(self, count: int) -> None:
        if count > len(self._remaining):
            raise ValueError("bits end before the message does")

    def read(self, widths: ArrayLike) -> Words:
        """Read one unsigned integer for each of `widths`."""
        fields = _create_field_mask(widths)
        count = int(np.count_nonzero(fields))
        self._require_bits(count)
        digits = np.zeros(fields.shape, np.uint8)
        digits[fields], self._remaining = self._remaining[:count], self._remaining[count:]
        return np.packbits(digits).view(">u8").astype(np.uint64)

    def read_flags(self, count: int) -> NDArray[np.bool_]:
        """Read `count` single bits."""
        self._require_bits(count)
        flags, self._remaining = self._remaining[:count], self._remaining[count:]
        return flags.astype(bool)

    def read_unary(self, count: int) -> NDArray[np.int64]:
        """Read `count` runs of zeros, each ended by a one, and return their lengths."""
        # A growing window keeps the total time of many short reads linear in the length.
        window = 2 * count
        while len(ones := np.flatnonzero(self._remaining[:window])[:count]) < count:
            self._require_bits(window + 1)
            window *= 2
        self._remaining = self._remaining[ones[-1] + 1 if count else 0 :]
        return np.asarray(np.diff(ones, prepend=-1) - 1, np.int64)

    def finish(self) -> None:
        """Raise ValueError if any bits are unread."""
        if len(self._remaining):
            raise ValueError(f"bits must end with the message, got {len(self._remaining)} more")

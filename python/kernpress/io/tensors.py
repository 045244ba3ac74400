"""Dense and sparse tables as named tensors, checked on their way back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from kernpress._types import Floats
from kernpress.io.container import Tensors
from kernpress.model.coding.bits import BitReader, Bits, BitWriter

# A file may describe more numbers than it holds (a constant column, one gamma for all columns).
# This many, 128 MiB as float64, are always allowed; more need a file of proportionate size.
FREE_NUMBERS = 2**24
# A code may stand for this many numbers for each of its bytes, beyond the free ones.
_NUMBERS_PER_BYTE = 64
_CSR_PARTS = ("data", "indices", "indptr")


def is_affordable(numbers: int, code_bytes: int) -> bool:
    """Whether a code of this size may stand for so many numbers."""
    return numbers <= FREE_NUMBERS + _NUMBERS_PER_BYTE * code_bytes


def narrowed(values: Floats) -> NDArray[Any]:
    """As float32, if that loses nothing."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def code_of(writer: BitWriter) -> NDArray[np.uint8]:
    return np.frombuffer(writer.finish().data, np.uint8)


def reader_of(code: NDArray[Any]) -> BitReader:
    return BitReader(Bits(code.tobytes(), 8 * code.nbytes))


def finite(
    array: NDArray[Any], name: str, *shapes: tuple[int, ...], allow_nan: Any = False
) -> Floats:
    """Validate `array` and return it as float64. `allow_nan` is a flag, or one per column."""
    if array.dtype.kind != "f" or array.shape not in shapes:
        raise ValueError(
            f"{name} must be floats of shape {' or '.join(map(str, shapes))}, "
            f"got {array.dtype} of shape {array.shape}"
        )
    if not (np.isfinite(array).all() or (np.isfinite(array) | np.isnan(array) & allow_nan).all()):
        raise ValueError(f"{name} must be finite, got NaN or infinity")
    return np.require(array, np.float64, ["C", "A"])


def indices(array: NDArray[Any], name: str, count: int, limit: int) -> NDArray[Any]:
    if not (
        array.dtype.kind == "i"
        and array.shape == (count,)
        and ((array >= 0) & (array < limit)).all()
    ):
        raise ValueError(f"{name} must be {count} integers from 0 to {limit - 1}, got {array}")
    return array


def csr_tensors(name: str, matrix: Any) -> Tensors:
    canonical = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    canonical.sum_duplicates()
    return {f"{name}.{part}": getattr(canonical, part) for part in _CSR_PARTS}


def csr_from(tensors: Tensors, name: str, rows: int, columns: int) -> Any:
    data, column_indices, starts = (tensors[f"{name}.{part}"] for part in _CSR_PARTS)
    data = finite(data, f"{name}.data", (data.size,))
    indices(column_indices, f"{name}.indices", data.size, columns)
    indices(starts, f"{name}.indptr", rows + 1, data.size + 1)
    if starts[0] != 0 or starts[-1] != data.size or (np.diff(starts) < 0).any():
        raise ValueError(f"{name}.indptr must rise from 0 to {data.size}, got {starts}")
    matrix = sparse.csr_array((data, column_indices, starts), shape=(rows, columns))
    if not matrix.has_canonical_format:
        raise ValueError(f"{name}.indices must rise within each row, got {column_indices}")
    return matrix

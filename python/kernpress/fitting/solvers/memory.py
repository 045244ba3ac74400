"""The memory that each solver needs, and the sizes that fit."""

import math

from kernpress.backends.machine import available_bytes, gpu_bytes, require_bytes

# Up to this many unique rows, factoring their kernel matrix takes under a second.
MAX_EXACT_ROWS = 4096
# The limit on n_components="auto" that keeps the fitting time linear in the number of rows.
MAX_AUTO_LANDMARKS = 8192
# The exact and the landmark solver hold three s-by-s matrices of float64.
_BYTES_PER_LANDMARK_PAIR = 24
# For each row, the iterative solver's largest preconditioner takes this much.
_PRECONDITIONER_BYTES_PER_ROW = 9000
# For each row and output, the iterative solver's vectors take this much.
_VECTOR_BYTES_PER_TARGET = 200


def compute_matrix_bytes(s: int, pair_bytes: int = _BYTES_PER_LANDMARK_PAIR) -> int:
    return pair_bytes * s * s


def compute_iterative_bytes(row_count: int, output_count: int) -> int:
    return row_count * (_PRECONDITIONER_BYTES_PER_ROW + _VECTOR_BYTES_PER_TARGET * output_count)


def compute_max_landmarks(pair_bytes: int = _BYTES_PER_LANDMARK_PAIR) -> int:
    """Return the largest s whose matrices fit in the free memory of the current device."""
    return math.isqrt((gpu_bytes.get() or available_bytes)() // pair_bytes)


def require_memory(s: int, pair_bytes: int = _BYTES_PER_LANDMARK_PAIR) -> None:
    """Raise MemoryError unless the matrices of s landmarks fit."""
    require_bytes(
        compute_matrix_bytes(s, pair_bytes),
        f"a fit with {s} landmarks",
        lambda: f"the largest n_components that fits is {compute_max_landmarks(pair_bytes)}",
        gpu_bytes.get(),
    )

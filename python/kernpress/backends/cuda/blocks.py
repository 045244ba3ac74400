"""Transfer of blocks of rows to the GPU."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from kernpress.backends.cuda.gpu import Array
from kernpress.progress import Progress

# Uploads pass through pinned memory, which is slow to allocate: small chunks reuse it.
_UPLOAD_BYTES = 32 << 20


def iterate_blocks(count: int, size: int, progress: Progress) -> Iterator[slice]:
    """Yield consecutive slices of `size` rows, with the host at most one block ahead of the GPU.

    That bound keeps Ctrl-C responsive and limits the number of queued uploads.
    """
    previous = None
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))
        queued = cupy.cuda.get_current_stream().record()
        if previous is not None:
            previous.synchronize()
        previous = queued
        progress.tick()


def upload_array(host: Any) -> Array:
    """Copy a host array to a row-major device array, in chunks."""
    copy = cupy.empty(host.shape, host.dtype)
    for rows in iterate_blocks(len(host), max(1, _UPLOAD_BYTES // host[:1].nbytes), Progress()):
        chunk = host[rows]
        # The GPU transposes faster than the host.
        copy[rows] = cupy.asarray(chunk if chunk.flags.forc else chunk.copy("K"))
    return copy


def fetch_rows(array: Any, rows: Any) -> Array:
    """Return array[rows] on the GPU. Each argument may be on the host or the device."""
    if not isinstance(array, np.ndarray):
        return array[rows if isinstance(rows, slice) else cupy.asarray(rows)]
    return upload_array(array[rows] if isinstance(rows, slice) else array[cupy.asnumpy(rows)])

"""Device detection, device memory, and conversion of the caller's GPU arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kernpress.extras import require

type Array = Any  # a cupy.ndarray; CuPy ships no types
type Copies = Sequence[tuple[Any, Array]]  # host arrays, each with its copy on the GPU

# A block of a pass has at most this many kernel values, rows and coordinates.
MAX_BLOCK_ENTRIES, MAX_BLOCK_ROWS, MAX_BLOCK_COORDINATES = 2**26, 2**20, 2**25
# Enough for the temporaries of one such block, and for cuBLAS's and cuSOLVER's own.
_WORKSPACE_BYTES = 2 << 30
_CPU_ADVICE = "or use set_params(device='cpu'), which also works on a fitted model"


def require_gpu() -> Any:
    """Return CuPy, or raise if it or a supported GPU is missing."""
    try:
        cupy = require("cupy", "cuda")
    except ImportError as error:
        raise ImportError(f"device='cuda': {error}, {_CPU_ADVICE}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"device='cuda' needs an NVIDIA GPU, but CUDA found none ({error}): "
            f"check the driver with nvidia-smi, {_CPU_ADVICE}"
        ) from error
    device = cupy.cuda.Device()
    major, minor = divmod(int(device.compute_capability), 10)
    if (major, minor) < (7, 5):
        name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
        raise RuntimeError(
            f"device='cuda' needs compute capability 7.5 or more, as CUDA 13 does, but {name} has "
            f"{major}.{minor}: choose a newer GPU, {_CPU_ADVICE}"
        )
    return cupy


def get_available_bytes() -> int:
    """Return the free device memory less a pass's workspace, within CuPy's pool limit."""
    cupy = require_gpu()
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    if limit := pool.get_limit():
        free = min(free, limit - pool.used_bytes())
    # Small problems have small blocks, and should run on a GPU that is nearly full.
    return int(max(free - _WORKSPACE_BYTES, free // 4, 0))


@contextmanager
def on_gpu() -> Iterator[Any]:
    """Yield CuPy, and convert its OutOfMemoryError to a MemoryError with advice."""
    cupy = require_gpu()
    try:
        yield cupy
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"the GPU's memory ran out ({error}): free some, lower n_components, {_CPU_ADVICE}"
        ) from error


def compute_block_size(d: int, entries_per_row: int) -> int:
    """Return the row count of a block, for d columns and `entries_per_row` stored values."""
    limit = min(MAX_BLOCK_ENTRIES // entries_per_row, MAX_BLOCK_COORDINATES // d)
    return max(1, min(limit, MAX_BLOCK_ROWS))


def is_on_gpu(values: Any) -> bool:
    # PyTorch refuses the interface, with a RuntimeError, to a tensor that records gradients.
    return getattr(values, "is_cuda", False) is True or hasattr(values, "__cuda_array_interface__")


def borrow_array(values: Any) -> Array:
    """Return a CuPy view of another library's array, ordered after the work queued on it."""
    cupy = require_gpu()
    if not hasattr(values, "detach"):
        return cupy.asarray(values)
    # Only DLPack knows a tensor's stream. NumPy has no type for bfloat16.
    tensor = values.detach()
    return cupy.from_dlpack(tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor)


def borrow_rows(values: Any) -> tuple[Array, bool]:
    """Return X as float32 or float64, a view if possible, and whether it is a finite matrix."""
    with on_gpu() as cupy:
        array = borrow_array(values)
        if array.device != (current := cupy.cuda.Device()):
            raise ValueError(f"X must be on the current GPU, {current.id}, got {array.device.id}")
        if not (array.ndim == 2 and array.size and array.dtype.kind in "biuf"):
            return array, False
        if array.dtype.char not in "fd":
            array = array.astype(np.float32 if array.dtype.itemsize <= 2 else np.float64)
        # In blocks, since CuPy sums a row-major copy.
        size = compute_block_size(array.shape[1], 1)
        sums = [array[i : i + size].copy().sum().get() for i in range(0, len(array), size)]
        return array, bool(np.isfinite(sums).all())


def on_host(values: Any) -> Any:
    return borrow_array(values).get(order="A") if is_on_gpu(values) else values

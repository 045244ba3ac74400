"""Rows whose passes run on the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.cuda import gpu
from kernpress.backends.local import LocalRows
from kernpress.backends.machine import gpu_bytes


@dataclass(frozen=True, eq=False)
class CudaRows(LocalRows):
    """X is a NumPy or a CuPy array. Arrays that the GPU has no copy of are streamed to it."""

    copies: gpu.Copies = ()

    @classmethod
    def of(cls, rows: LocalRows) -> Self:
        if not rows.kernel.is_named:
            raise ValueError(f"device='cuda' needs a named kernel, got a {rows.kernel.name} one")
        if hasattr(rows.X, "indptr"):
            raise ValueError("device='cuda' needs dense X and landmarks, got sparse ones")
        return cls(**{field.name: getattr(rows, field.name) for field in fields(LocalRows)})

    def passes(self) -> Any:
        """Return the object whose methods the core calls."""
        from kernpress.backends.cuda.passes import CudaPasses

        return CudaPasses(self, self.copies)

    def points(self, source_rows: Indices) -> Floats:
        return np.asarray(gpu.on_host(self.X[source_rows]), np.float64)

    def entry_cost(self) -> float:
        return float(self.passes().entry_cost())

    def on_host(self) -> LocalRows:
        """Copy the selected rows to the host."""
        rows = self.source_rows()
        targets, weights = (None if a is None else a[rows] for a in (self.targets, self.weights))
        return LocalRows(self.points(rows), self.kernel, self.threads, targets, weights)


@contextmanager
def fitting_on_gpu(rows: LocalRows, matrix_bytes: int) -> Iterator[CudaRows]:
    """Yield GPU rows, with device copies of the arrays that fit beside `matrix_bytes`."""
    cuda_rows = CudaRows.of(rows)
    with gpu.on_gpu() as cupy:
        from kernpress.backends.cuda.blocks import upload_array

        token = gpu_bytes.set(gpu.get_available_bytes)
        copies: list[tuple[Any, gpu.Array]] = []
        try:
            for array in (rows.weights, rows.targets, rows.X):
                available = gpu.get_available_bytes() - matrix_bytes
                if isinstance(array, np.ndarray) and array.nbytes <= available:
                    copies.append((array, upload_array(array)))
            yield replace(cuda_rows, copies=copies)
        finally:
            gpu_bytes.reset(token)
            # Other libraries cannot use what CuPy's pool keeps.
            copies.clear()
            cupy.get_default_memory_pool().free_all_blocks()

"""A kernel's values on the GPU: summed as they are computed, or stored as tiles."""

from functools import cached_property
from typing import Any, NamedTuple

import cupy
import numpy as np

from kernpress._types import Floats
from kernpress.backends.cuda import programs
from kernpress.backends.cuda.algebra import multiply_matrices, sum_columns, sum_segments
from kernpress.backends.cuda.gpu import Array
from kernpress.backends.records import Kernel

# Wider points or more outputs exceed a thread's registers, and use tiles and cuBLAS.
MAX_FUSED_COLUMNS, MAX_FUSED_OUTPUTS = 96, 16
# Points that a thread block iterates over: enough to amortise its loads, yet leaving many blocks.
_SPAN = 1024
_TILE_THREADS = (32, 16)
# The origin of distances is the median of this many landmarks.
_ORIGIN_SAMPLE = 31
_AMPERE = 80  # the compute capability that tensor.cu needs


class Embedded(NamedTuple):
    """Points in the coordinates where the kernel's measure is unweighted."""

    coordinates: Array  # (n, d)
    norms: Array  # (n,)

    @property
    def size(self) -> int:
        return len(self.norms)


class Tiles:
    """Values are computed in `precision`, and everything returned is float64."""

    def __init__(self, kernel: Kernel, precision: str, landmarks: Floats) -> None:
        """Centre coordinates on the landmarks' median, to avoid cancellation at large offsets."""
        self.precision, self.d = precision, landmarks.shape[1]
        self._measure = kernel.measure
        self.macros = programs.create_macros(kernel, precision)
        origin = np.zeros(self.d) if kernel.origin is None else kernel.origin
        if kernel.is_stationary:
            count = min(len(landmarks), _ORIGIN_SAMPLE)
            sample = landmarks[np.arange(count) * len(landmarks) // count]
            origin = np.sort(sample, axis=0)[count // 2]
        self._frame = tuple(cupy.asarray(part, np.float64, "C") for part in (origin, kernel.gamma))
        self.landmarks = self.embed(landmarks)
        self.tile_entries = len(landmarks)  # that `values` holds at once, for each row

    @cached_property
    def _suits_tensor_cores(self) -> bool:
        """Whether distances can be expanded into products, which tensor cores run twice as fast."""
        if self.precision != "float32" or int(cupy.cuda.Device().compute_capability) < _AMPERE:
            return False
        s, found = self.landmarks.size, cupy.zeros(1, np.int64)
        self._launch("find_long", s, s, self.landmarks.norms, found)
        return not found.get()[0]

    def _launch(self, entry: str, threads: int, *arguments: Any) -> None:
        programs.launch_kernel(
            programs.compile_kernel("points", entry, self.macros), threads, *arguments
        )

    def is_fused(self, outputs: int) -> bool:
        return self.d <= MAX_FUSED_COLUMNS and outputs <= MAX_FUSED_OUTPUTS

    def round_factors(self, factors: Array) -> Array:
        """Round `factors` as `compute_fused_sums` does, so that the intercept uses the same."""
        return factors.astype(self.precision, copy=False).astype(np.float64, copy=False)

    def embed(self, points: Any) -> Embedded:
        points = cupy.asarray(points, np.float64, "C")
        n = len(points)
        x = Embedded(cupy.empty((n, self.d), self.precision), cupy.empty(n, self.precision))
        self._launch("embed", n, n, self.d, points, *self._frame, *x)
        return x

    def diagonal(self, x: Embedded) -> Array:
        values = cupy.empty(x.size)
        self._launch("diagonal", x.size, x.size, x.norms, values)
        return values

    def values(self, x: Embedded, out: Array = None) -> Array:
        """Compute the kernel matrix between x and the landmarks."""
        z = self.landmarks
        columns = cupy.ascontiguousarray(z.coordinates.T)
        by_products = self.d > MAX_FUSED_COLUMNS and self._measure != "absolute_distance"
        products = multiply_matrices(x.coordinates, columns) if by_products else None
        out = cupy.empty((x.size, z.size)) if out is None else out
        across, down = _TILE_THREADS
        programs.compile_kernel("tiles", "tile", self.macros)(
            (-(-x.size // down), -(-z.size // across)),
            _TILE_THREADS,
            (x.size, z.size, self.d, *x, columns, z.norms, products, 0, out),
        )
        return out

    def compute_fused_sums(self, x: Embedded, z: Embedded, factors: Array, segment: int) -> Array:
        """Compute Σ k(x, z)·factor over each segment of z: (segments, len(x), outputs)."""
        outputs = factors.shape[1]
        layout = (
            programs.choose_tensor_layout(self.d, outputs)
            if self._suits_tensor_cores
            else programs.choose_fused_layout(self.d, outputs, self.precision)
        )
        span = segment * max(1, _SPAN // segment)
        sums = cupy.empty((-(-z.size // segment), x.size, outputs))
        factors = cupy.ascontiguousarray(factors, self.precision)
        programs.compile_kernel(layout.program, layout.program, self.macros + layout.macros)(
            (-(-x.size // layout.points), -(-z.size // span)),
            (layout.threads,),
            (x.size, z.size, segment, span, *x, *z, factors, sums),
        )
        return sums

    def count_row_entries(self, outputs: int) -> int:
        """Count the values or partial sums per row that `create_operator` stores."""
        s = self.landmarks.size
        return (
            -(-s // _SPAN) * outputs if self.is_fused(outputs) else max(self.tile_entries, outputs)
        )

    def compute_bucket_sums(self, rows: Embedded, factors: Array, slots: int) -> Array:
        """Σ factor·k(row, landmark) over each segment of `slots` rows: (buckets, s)."""
        if self.is_fused(1):
            return self.compute_fused_sums(self.landmarks, rows, factors[:, None], slots)[:, :, 0]
        tile = self.values(rows)
        tile *= factors[:, None]
        return sum_segments(tile, slots)

    def create_operator(self, rows: Embedded, outputs: int) -> Fused | Stored:
        if self.is_fused(outputs):
            return Fused(self, rows)
        return Stored(self.values(rows))


class Fused(NamedTuple):
    """The kernel between some rows and the landmarks, computed anew for each product."""

    tiles: Tiles
    rows: Embedded

    def times(self, v: Array) -> Array:
        # Added in order, so that a row's value does not depend on how many others there are.
        total, *parts = self.tiles.compute_fused_sums(self.rows, self.tiles.landmarks, v, _SPAN)
        for part in parts:
            total += part
        return total

    def transposed_times(self, u: Array) -> Array:
        parts = self.tiles.compute_fused_sums(self.tiles.landmarks, self.rows, u, _SPAN)
        return sum_columns(parts.reshape(len(parts), -1)).reshape(parts.shape[1:])


class Stored(NamedTuple):
    """The kernel between some rows and the landmarks, stored as a tile."""

    values: Array

    def times(self, v: Array) -> Array:
        return multiply_matrices(self.values, v)

    def transposed_times(self, u: Array) -> Array:
        return multiply_matrices(self.values.T, u)

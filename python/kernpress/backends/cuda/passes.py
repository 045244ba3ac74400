"""The core's `Rows` on a GPU. cpp/kernpress/passes/rows.hpp defines each method."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import cupy
import cupy.cublas
import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.cuda import programs
from kernpress.backends.cuda.algebra import (
    CholeskyFactor,
    CudaAlgebra,
    multiply_matrices,
    sum_columns,
    sum_rows,
    sum_segments,
)
from kernpress.backends.cuda.blocks import fetch_rows, iterate_blocks
from kernpress.backends.cuda.composed import create_tiles
from kernpress.backends.cuda.gpu import Array, Copies, compute_block_size
from kernpress.backends.cuda.tiles import Fused, Stored, Tiles
from kernpress.backends.local import LocalRows, fingerprints

type Landmarks = tuple[Floats, Indices]

# The CPU's figures. Beside a symmetric product, a pass costs about as much on an H100 as there.
_FORMULA_COST, _FACTOR_COST = 12.0, 16.0
# This many landmarks give float32's RMS error closely enough.
_MAX_PROBES = 256


class CudaPasses:
    algebra = CudaAlgebra()

    def __init__(self, rows: LocalRows, copies: Copies = ()) -> None:
        self._rows, self._copies, self._d = rows, copies, int(rows.X.shape[1])

    def _get_device_copy(self, array: Any) -> Any:
        """Return the device copy of `array`, or `array` itself if it has none."""
        return next((copy for host, copy in self._copies if host is array), array)

    @cached_property
    def _selection(self) -> Any:
        """The selected row indices, in the same memory space as X."""
        streamed = isinstance(self._get_device_copy(self._rows.X), np.ndarray)
        return self._rows.selection if streamed else cupy.asarray(self._rows.selection)

    def _take_rows(self, array: Any, indices: Any) -> Array:
        """Return the entries of a per-row array at `indices` (slice or array) of the selection."""
        if self._rows.selection is not None:
            selection = self._selection
            on_host = isinstance(selection, np.ndarray) and not isinstance(indices, slice)
            indices = selection[cupy.asnumpy(indices) if on_host else indices]
        return fetch_rows(self._get_device_copy(array), indices)

    def _take_weights(self, indices: Any, count: int) -> Array:
        weights = self._rows.weights
        return cupy.ones(count) if weights is None else self._take_rows(weights, indices)

    def _get_source_indices(self, rows: Indices) -> Indices:
        return rows if self._rows.selection is None else self._rows.selection[rows]

    def _create_tiles(self, landmarks: Landmarks, precision: str = "float64") -> Tiles:
        return create_tiles(self._rows.kernel, precision, landmarks[0])

    def _iterate_points(self, entries_per_row: int) -> Iterator[tuple[slice, Array]]:
        size = compute_block_size(self._d, entries_per_row)
        for block in iterate_blocks(self.size(), size, self._rows.progress):
            yield block, self._take_rows(self._rows.X, block)

    def _iterate_operators(
        self, tiles: Tiles, outputs: int
    ) -> Iterator[tuple[slice, Fused | Stored]]:
        for block, points in self._iterate_points(tiles.count_row_entries(outputs)):
            yield block, tiles.create_operator(tiles.embed(points), outputs)

    def size(self) -> int:
        return self._rows.size()

    def outputs(self) -> int:
        return self._rows.outputs()

    def entry_cost(self) -> float:
        kernel = self._rows.kernel
        if kernel.name != "sum":
            return self._d + _FORMULA_COST
        return _FACTOR_COST + sum(len(factor.map) + _FACTOR_COST for factor in kernel.factors)

    def subset(self, rows: Indices) -> CudaPasses:
        return CudaPasses(
            replace(self._rows, selection=self._get_source_indices(rows)), self._copies
        )

    def gather(self, rows: Indices) -> Landmarks:
        return self._rows.landmarks(self._get_source_indices(rows))

    def fingerprints(self, rows: Indices) -> Any:
        """Hash the rows with the core, so that a seed splits them as it does on the CPU."""
        all_rows, chosen = self._rows, self._get_source_indices(rows)
        parts = (
            fingerprints(cupy.asnumpy(all_rows.X[chosen[block]]), all_rows.threads)
            for block in iterate_blocks(
                len(chosen), compute_block_size(self._d, 1), all_rows.progress
            )
        )
        return np.concatenate(list(parts))

    def weights(self) -> Floats:
        return self._rows.selected_weights()

    def targets(self) -> Floats:
        return self._rows.selected_targets() if self.outputs() else np.empty((self.size(), 0))

    def totals(self) -> tuple[float, Floats]:
        weights, targets = self.weights(), self.targets()
        return float(weights.sum()), np.einsum("i,ij,ij->j", weights, targets, targets)

    def diagonal(self) -> Floats:
        tiles = create_tiles(self._rows.kernel, "float64", np.zeros((1, self._d)))
        values = np.empty(self.size())
        for block, points in self._iterate_points(tiles.tile_entries):
            tiles.diagonal(tiles.embed(points)).get(out=values[block])
        return values

    def predict(self, landmarks: Landmarks, coefficients: Floats, precision: str) -> Floats:
        tiles = self._create_tiles(landmarks, precision)
        a = cupy.asarray(coefficients[:-1], order="C")
        values = np.empty((self.size(), a.shape[1]))
        for block, kernel in self._iterate_operators(tiles, a.shape[1]):
            kernel.times(a).get(out=values[block])
        values += coefficients[-1]
        return values

    def whitened_norms(self, landmarks: Landmarks, factor: CholeskyFactor) -> Floats:
        tiles = self._create_tiles(landmarks)
        norms = np.empty(self.size())
        for block, points in self._iterate_points(tiles.tile_entries):
            features = factor.solve(tiles.values(tiles.embed(points)).T).T
            features *= features
            sum_rows(features).get(out=norms[block])
        return norms

    def normal_product(
        self, landmarks: Landmarks, coefficients: Floats, outputs: Indices, precision: str
    ) -> tuple[Floats, Floats, Floats]:
        tiles = self._create_tiles(landmarks, precision)
        a = cupy.asarray(coefficients, order="C")
        k = a.shape[1]
        # The last three rows accumulate the intercept's product, Σ w e² and Σ w √|e|.
        total = cupy.zeros((len(a) + 2, k))
        columns = cupy.asarray(outputs)
        for block, kernel in self._iterate_operators(tiles, k):
            errors = kernel.times(a[:-1]) + a[-1]
            if len(outputs):
                errors -= self._take_rows(self._rows.targets, block).take(columns, axis=1)
            weights = self._take_weights(block, len(errors))[:, None]
            weighted_errors = tiles.round_factors(weights * errors)
            total[:-3] += kernel.transposed_times(weighted_errors)
            total[-3] += sum_columns(weighted_errors)
            total[-2] += sum_columns(weights * errors * errors)
            total[-1] += sum_columns(weights * cupy.sqrt(cupy.abs(errors)))
        sums = total.get()
        return sums[:-2], sums[-2], sums[-1]

    def _assign_buckets(
        self, tiles: Tiles, landmarks: Landmarks, buckets: int, seed: int
    ) -> Iterator[tuple[Any, Array, int]]:
        """Yield row indices, signs and the slots per bucket, for each block of sketch buckets."""
        n, s, rows = self.size(), tiles.tile_entries, self._rows
        sides = 1 + self.outputs()
        if buckets >= n:
            for block in iterate_blocks(n, compute_block_size(self._d, s + sides), rows.progress):
                yield block, cupy.ones(block.stop - block.start), 1
            return
        landmark_rows = np.unique(landmarks[1])
        if rows.selection is not None:
            landmark_rows = np.flatnonzero(np.isin(rows.selection, landmark_rows))
        slots = -(-n // buckets) + -(-len(landmark_rows) // buckets)
        max_rows = compute_block_size(self._d, sides if tiles.is_fused(1) else s + sides)
        size = max(1, min(max_rows // slots, compute_block_size(1, s)))
        kernel = programs.compile_kernel("buckets", "assign_buckets", programs.ANY_KERNEL)
        shared = (
            slots,
            buckets,
            n,
            np.uint64(seed),
            cupy.asarray(landmark_rows),
            len(landmark_rows),
        )
        for block in iterate_blocks(buckets, size, rows.progress):
            count = (block.stop - block.start) * slots
            indices, signs = cupy.empty(count, np.int64), cupy.empty(count)
            programs.launch_kernel(kernel, count, count, block.start, *shared, indices, signs)
            yield indices, signs, slots

    def normal_matrix(
        self,
        landmarks: Landmarks,
        buckets: int,
        seed: int,
        precision: str,
        whitener: CholeskyFactor | None,
    ) -> tuple[Array, Floats, float]:
        s, k = len(landmarks[0]), self.outputs()
        matrix, border = cupy.zeros((s, s), order="F"), cupy.zeros((s + 1, 1 + k))
        tiles = self._create_tiles(landmarks, precision)
        largest = 0.0
        for indices, signs, slots in self._assign_buckets(tiles, landmarks, buckets, seed):
            x = tiles.embed(self._take_rows(self._rows.X, indices))
            weights = self._take_weights(indices, x.size)
            factors = tiles.round_factors(signs * cupy.sqrt(weights))
            features = tiles.compute_bucket_sums(x, factors, slots)
            sides = cupy.ones((x.size, 1 + k))
            if k:
                sides[:, 1:] = self._take_rows(self._rows.targets, indices)
            sides *= factors[:, None]
            sides = sum_segments(sides, slots)
            if whitener is not None:
                features = whitener.solve(features.T).T
            cupy.cublas.syrk("N", features.T, matrix, beta=1.0, lower=True)
            border[:-1] += multiply_matrices(features.T, sides)
            border[-1] += multiply_matrices(sides[:, :1].T.copy(), sides)[0]
            if whitener is not None and buckets >= self.size():
                features *= features
                explained, w = sum_rows(features).get(), weights.get()
                residuals = tiles.diagonal(x).get()[w > 0] - explained[w > 0] / w[w > 0]
                largest = residuals.max(initial=largest)
        return matrix, border.get(), largest

    def gram(self, landmarks: Landmarks) -> Array:
        matrix = cupy.empty((len(landmarks[0]),) * 2)
        tiles = self._create_tiles(landmarks)
        size = compute_block_size(self._d, tiles.tile_entries)
        for block in iterate_blocks(len(matrix), size, self._rows.progress):
            tiles.values(tiles.embed(landmarks[0][block]), out=matrix[block])
        return matrix.T

    def float32_error(self, landmarks: Landmarks, coefficients: Floats) -> Floats:
        points = landmarks[0]
        count = min(len(points), _MAX_PROBES)
        sample = points[np.arange(count) * len(points) // count]
        probes = CudaPasses(LocalRows(sample, self._rows.kernel, self._rows.threads))
        single, double = (
            probes.predict(landmarks, coefficients, p) for p in ("float32", "float64")
        )
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.sqrt(np.mean((single - double) ** 2, axis=0)))

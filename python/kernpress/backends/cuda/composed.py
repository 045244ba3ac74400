"""Kernels with no program of their own, composed from tiles and plain array operations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cupy
import numpy as np

from kernpress._types import Floats
from kernpress.backends.calendar import compute_calendar_fields
from kernpress.backends.cuda.algebra import multiply_matrices, sum_rows
from kernpress.backends.cuda.gpu import Array, compute_block_size
from kernpress.backends.cuda.tiles import Embedded, Tiles
from kernpress.backends.records import Kernel

# A total, a term, a factor and a temporary.
_SIMULTANEOUS_TILES = 4


def create_tiles(kernel: Kernel, precision: str, landmarks: Floats) -> Tiles:
    composed = {"sum": Sum, "tanimoto": Tanimoto, "categorical": Categorical}
    return composed.get(kernel.name, Tiles)(kernel, precision, landmarks)


def _create_zero_tile(x: Embedded, z: Embedded, out: Array) -> Array:
    out = cupy.empty((x.size, z.size)) if out is None else out
    out.fill(0)
    return out


class Composed(Tiles):
    """A kernel whose tiles are always stored, since it has no fused program."""

    def __init__(self, kernel: Kernel, precision: str, landmarks: Floats) -> None:
        self.kernel, self.precision = kernel, precision
        self.landmarks = self.embed(landmarks)
        self.tile_entries = _SIMULTANEOUS_TILES * len(landmarks)

    def is_fused(self, outputs: int) -> bool:
        return False

    def diagonal(self, x: Embedded) -> Array:
        return cupy.ones(x.size)


class Categorical(Composed):
    def embed(self, points: Any) -> Embedded:
        return Embedded(cupy.asarray(points, np.float64, "C"), cupy.ones(len(points)))

    def values(self, x: Embedded, out: Array = None) -> Array:
        tile, z = _create_zero_tile(x, self.landmarks, out), self.landmarks
        for j, gamma in enumerate(self.kernel.gamma.tolist()):
            tile -= gamma * (x.coordinates[:, j, None] != z.coordinates[:, j])
        return cupy.exp(tile, out=tile)


class Tanimoto(Composed):
    """Σ min(x, z) as a matrix product.

    Zero and the landmarks' values split each column into intervals. The range from 0 to z covers
    each wholly or not index all, so min(x, z) is the total length of those intervals that x covers.
    """

    def __init__(self, kernel: Kernel, precision: str, landmarks: Floats) -> None:
        super().__init__(kernel, precision, landmarks)
        z = self.landmarks.coordinates.get()
        rows, columns = np.nonzero(z)
        # Complex numbers sort by column, and then by value.
        cuts = np.unique(np.append(columns + 1j * z[rows, columns], np.arange(z.shape[1])))
        within = cuts.real[:-1] == cuts.real[1:]
        low, high = cuts[:-1][within], cuts[1:][within]
        self._intervals = [cupy.asarray(a) for a in (low.real.astype(np.intp), low.imag, high.imag)]

    def embed(self, points: Any) -> Embedded:
        scaled = cupy.asarray(points, np.float64, "C") * cupy.asarray(self.kernel.gamma)
        return Embedded(scaled, sum_rows(cupy.abs(scaled)))

    def _compute_overlaps(self, x: Embedded, block: slice) -> Array:
        """Return the length of each interval between 0 and x, negated below zero."""
        columns, low, high = (a[block] for a in self._intervals)
        start = cupy.minimum(cupy.maximum(low, 0.0), high)
        return cupy.minimum(cupy.maximum(x.coordinates.take(columns, axis=1), low), high) - start

    def values(self, x: Embedded, out: Array = None) -> Array:
        minimum_sums, z = _create_zero_tile(x, self.landmarks, out), self.landmarks
        width = compute_block_size(x.size + z.size, 1)
        for first in range(0, len(self._intervals[0]), width):
            block = slice(first, first + width)
            minimum_sums += multiply_matrices(
                self._compute_overlaps(x, block), cupy.sign(self._compute_overlaps(z, block)).T
            )
        maximum_sums = x.norms[:, None] + z.norms - minimum_sums
        both_zero = maximum_sums == 0
        minimum_sums += both_zero
        minimum_sums /= maximum_sums + both_zero
        return minimum_sums


def _apply_level(x: Array, numbers: Array, starts: Array, sizes: Any) -> Array:
    return x == numbers.take(starts)


def _apply_wave(x: Array, numbers: Array, starts: Array, sizes: Any) -> Array:
    turns = x / numbers.take(starts) + numbers.take(starts + 1)
    return cupy.where(cupy.isnan(x), 0.0, cupy.sin(2 * np.pi * (turns - cupy.rint(turns))))


def _apply_warp(x: Array, numbers: Array, starts: Array, sizes: Any) -> Array:
    knots = cupy.asarray(sizes // 2)
    # Bisects for the knot that starts each value's segment, in all columns at once.
    index, last = starts + 1, starts + knots - 1
    for bit in reversed(range(int(sizes.max() // 2).bit_length())):
        trial = cupy.minimum(index + 2**bit, last)
        index = cupy.where(numbers.take(trial) <= x, trial, index)
    knot, value = numbers.take(index), numbers.take(index + knots)
    derivative = (numbers.take(index + knots + 1) - value) / (numbers.take(index + 1) - knot)
    return cupy.where(cupy.isnan(x), numbers.take(starts), value + (x - knot) * derivative)


def _apply_calendar(x: Array, numbers: Array, starts: Array, sizes: Any) -> Array:
    fields, chosen = compute_calendar_fields(x, cupy.floor), numbers.take(starts)
    return cupy.where(cupy.isnan(x), -1.0, sum(f * (chosen == j) for j, f in enumerate(fields)))


# cpp/kernpress/kernels/feature.hpp defines each kind, and its numbers.
_KINDS = {
    "level": _apply_level,
    "wave": _apply_wave,
    "warp": _apply_warp,
    "calendar": _apply_calendar,
}


class FeatureMap:
    """Applies features, all those of one kind together."""

    def __init__(self, features: Sequence[Any]) -> None:
        self._columns = cupy.asarray(np.array([feature.column for feature in features], np.intp))
        self._numbers = cupy.asarray(np.concatenate([[], *(each.numbers for each in features)]))
        sizes = np.array([len(feature.numbers) for feature in features])
        starts, self._groups = np.cumsum(sizes) - sizes, []
        for kind in {feature.kind for feature in features} - {"column"}:
            indices = np.flatnonzero([feature.kind == kind for feature in features])
            self._groups.append(
                (_KINDS[kind], cupy.asarray(indices), cupy.asarray(starts[indices]), sizes[indices])
            )

    def __call__(self, points: Array) -> Array:
        values = points.take(self._columns, axis=1)
        for apply, indices, starts, sizes in self._groups:
            mapped = apply(values.take(indices, axis=1), self._numbers, starts, sizes)
            values[:, indices] = mapped.astype(np.float64, copy=False)
        return values


class Sum(Composed):
    """A sum of terms. Embedded coordinates are a dict from each factor to its own embedding."""

    def __init__(self, kernel: Kernel, precision: str, landmarks: Floats) -> None:
        points = cupy.asarray(landmarks, np.float64, "C")
        self._maps = {factor: FeatureMap(factor.map) for factor in kernel.factors}
        self._tiles = {
            factor: create_tiles(replace(factor, origin=None), precision, apply(points).get())
            for factor, apply in self._maps.items()
        }
        super().__init__(kernel, precision, points)
        self.tile_entries += _SIMULTANEOUS_TILES * sum(len(factor.map) for factor in kernel.factors)

    def embed(self, points: Any) -> Embedded:
        points = cupy.asarray(points, np.float64, "C")
        parts = {f: self._tiles[f].embed(apply(points)) for f, apply in self._maps.items()}
        return Embedded(parts, cupy.ones(len(points)))

    def _add_terms(self, x: Embedded, method: str, total: Array) -> Array:
        # A shared factor is recomputed, so that memory does not grow with the terms.
        for amplitude, factors in self.kernel.terms:
            term = float(amplitude)
            for factor in factors:
                term *= getattr(self._tiles[factor], method)(x.coordinates[factor])
            total += term
        return total

    def diagonal(self, x: Embedded) -> Array:
        return self._add_terms(x, "diagonal", cupy.zeros(x.size))

    def values(self, x: Embedded, out: Array = None) -> Array:
        return self._add_terms(x, "values", _create_zero_tile(x, self.landmarks, out))

"""Weighted distances from rows to landmarks as graph nodes, in as few passes as are accurate."""

from collections.abc import Callable
from functools import reduce
from math import sqrt
from operator import add

import numpy as np

from kernpress._types import Floats
from kernpress.io.onnx.graph import Graph, Value
from kernpress.model.kernel import Formula

# An expanded distance is off by about as many roundings as the landmark's norm. That leaves
# float64 with 13 digits, and float32 with about the error of the formula itself.
MAX_EXPANDED_NORMS = {"float64": 1024, "float32": 4}
# The size of a (rows, d, s) tensor, which leaves room for its sums in a typical L2 cache.
_MAX_SCRATCH_BYTES = 2**19


def differences(x: Value, landmarks: Floats) -> Value:
    """(rows, d, s). Unlike an expansion of ‖x − z‖², these are accurate at any offset."""
    return x.along("Unsqueeze", 2) - landmarks.T


def sum_over_columns(x: Value, landmarks: Floats, function: Callable[[Value], Value]) -> Value:
    """Return the (rows, s) sums over the d columns of `function(x)`, which is (rows, d, s).

    That tensor is computed for a few rows at a time, so that it stays in the cache.
    """
    s, d = landmarks.shape
    row_count = max(1, _MAX_SCRATCH_BYTES // (np.dtype(x.graph.precision).itemsize * d * s))
    return x.graph.in_blocks(
        lambda block: function(block).along("ReduceSum", 1, keepdims=0), x, (d, s), row_count
    )


def _get_max_distance(graph: Graph) -> float:
    """Return a cap that keeps infinity times zero away, yet lets a heavy tail die out."""
    return sqrt(np.finfo(graph.precision).max)


def _get_max_norm(graph: Graph, kernel: Formula) -> float:
    """Return the largest norm of a landmark at which its distances may be expanded."""
    if kernel.gamma_power == 1:
        return MAX_EXPANDED_NORMS[graph.precision]
    # The square root of matern12 turns an error of 1e-16 near zero into 1e-8, which only
    # float32 values can ignore.
    if kernel.name == "matern12" and graph.precision == graph.dtype:
        return -1
    return MAX_EXPANDED_NORMS[graph.dtype]


def _append_one(x: Value) -> Value:
    return x.op("Pad", x.graph.integers(0, 0, 0, 1), 1.0)


def _expand_squared_distances(x: Value, z: Floats, factor: float) -> Value:
    """Return factor·(‖x‖² + ‖z‖² − 2x·z) for factor > 0, by one product in the graph's type."""
    left = _append_one(x.op("Concat", (x * x).along("ReduceSum", 1), axis=1))
    right = np.column_stack([-2 * z, np.ones(len(z)), (z * z).sum(axis=1)])
    # Abs removes rounding errors below zero, and is faster than Max.
    return (left @ (factor * right.T)).cast_to_precision().op("Abs")


def _expand_absolute_distances(x: Value, z: Floats, factor: float) -> Value:
    """Return factor·Σ|x − z| as factor·(Σ max(2x, 2z) − Σx − Σz), which takes half the passes."""
    x = x.cast_to_precision()
    operator, scaled = "Max" if factor > 0 else "Min", 2 * factor * z.T
    extremes = sum_over_columns(
        2 * factor * x, z, lambda b: b.along("Unsqueeze", 2).op(operator, scaled)
    )
    sums = -factor * np.vstack([np.ones(len(z)), z.sum(axis=1)])
    return _append_one(x.along("ReduceSum", 1)).op("Gemm", sums, extremes)


def _add_level_distances(x: Value, z: Floats, weights: Floats, total: Value | None) -> Value:
    """Add Σ weights·[x ≠ z] to `total`, for indicators x and z. The sum has no cancellation."""
    x = x.cast_to_precision()
    left, right = x.op("Concat", 1 - x, axis=1), np.hstack([weights * (1 - z), weights * z]).T
    return left @ right if total is None else left.op("Gemm", right, total)


def compute_distances(x: Value, kernel: Formula, landmarks: Floats, factor: float) -> Value:
    """Return `factor` times the (rows, s) weighted distances, in the graph's precision.

    Each column takes the fastest accurate method. A matrix product takes a twentieth of the time
    of an elementwise pass per column.
    """
    power, max_distance = kernel.gamma_power, _get_max_distance(x.graph)
    levels = [j for j, feature in enumerate(kernel.map) if feature.kind == "level"]
    numeric, parts = np.setdiff1d(np.arange(len(kernel.gamma)), levels), []
    scales, origin = kernel.gamma ** (1 / power), np.quantile(landmarks, 0.5, 0, method="lower")
    with np.errstate(over="ignore", invalid="ignore"):
        z = (landmarks - origin) * scales
        magnitudes = np.abs(z) ** power
        numeric = numeric[np.argsort(magnitudes.max(axis=0)[numeric])]
        norms = magnitudes[:, numeric].cumsum(axis=1).max(axis=0)
    is_central = norms <= _get_max_norm(x.graph, kernel)
    if len(central := np.sort(numeric[is_central])):
        limit = sqrt(max_distance)
        centered = (x.columns(central) - origin[central]) * scales[central]
        expand = _expand_absolute_distances if power == 1 else _expand_squared_distances
        parts.append(expand(centered.op("Clip", -limit, limit), z[:, central], factor))
    if len(remote := np.sort(numeric[~is_central])):

        def compute_terms(block: Value) -> Value:
            steps = (
                differences(block, landmarks[:, remote]).cast_to_precision() * scales[remote, None]
            )
            return steps.op("Abs") if power == 1 else steps * steps

        distances = sum_over_columns(x.columns(remote), landmarks[:, remote], compute_terms)
        parts.append(distances.op("Min", max_distance) * factor)
    total = reduce(add, parts) if parts else None
    if levels:
        weights = factor * kernel.gamma[levels]
        total = _add_level_distances(x.columns(levels), landmarks[:, levels], weights, total)
    assert total is not None
    return total

"""The optional parts of a model's error bars: level effects, drift and the kernel ensemble."""

from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.data.parameters import as_count, as_flag
from kernpress.io import kernel
from kernpress.io.container import Tensors
from kernpress.io.tensors import code_of, finite, indices, narrowed, reader_of
from kernpress.model.coding.bits import BitWriter
from kernpress.model.drift import Drift
from kernpress.model.error_bars import ErrorBars, LevelEffects
from kernpress.model.kernel import Sum
from kernpress.model.kernel_ensemble import MAX_SAMPLED_KERNELS, KernelEnsemble


def describe(bars: ErrorBars, tensors: Tensors) -> dict[str, Any]:
    """Add the parts' arrays to `tensors`, and return their keys for the posterior's JSON node."""
    node: dict[str, Any] = {"correlated": True} if bars.has_correlated_outputs else {}
    arrays: Tensors = {}
    if bars.noise_fractions is not None:
        arrays["noise_fractions"] = bars.noise_fractions
    if effects := bars.level_effects:
        arrays |= {
            "levels.columns": effects.columns.astype(np.int64),
            "levels.codes": effects.codes,
            "levels.log_factors": effects.log_factors,
        }
    if drift := bars.drift:
        arrays |= {
            "drift.columns": drift.columns.astype(np.int64),
            "drift.ranges": drift.ranges,
            "drift.rates": drift.rates,
        }
    if ensemble := bars.ensemble:
        writer = BitWriter()
        node["kernels"] = [kernel.describe(each, writer, {}) for each in ensemble.kernels]
        arrays |= {
            "ensemble.kernels": code_of(writer),
            "ensemble.alphas": ensemble.alphas,
            "ensemble.signals": ensemble.signal_variances,
            "ensemble.points": ensemble.points,
            "ensemble.weights": ensemble.weights,
            "ensemble.targets": ensemble.targets,
        }
    for key, array in arrays.items():
        tensors[f"error_bars.{key}"] = narrowed(array) if array.dtype == float else array
    return node


def _read_floats(
    tensors: Tensors, key: str, *shape: int, minimum: float = -np.inf, allow_nan: bool = False
) -> Floats:
    name = f"error_bars.{key}"
    values = finite(tensors[name], name, shape, allow_nan=allow_nan)
    if (values < minimum).any():
        raise ValueError(f"{name} must be at least {minimum:g}, got {values.min():g}")
    return values


def _read_columns(tensors: Tensors, part: str, d: int) -> Indices:
    name = f"error_bars.{part}.columns"
    count = as_count(tensors[name].size, f"the size of {name}")
    return indices(tensors[name], name, count, d).astype(np.intp)


def _restore_level_effects(tensors: Tensors, d: int, k: int) -> LevelEffects:
    columns = _read_columns(tensors, "levels", d)
    codes = _read_floats(tensors, "levels.codes", len(columns))
    log_factors = _read_floats(tensors, "levels.log_factors", len(columns), k)
    order = np.lexsort((codes, columns))
    return LevelEffects(columns[order], codes[order], log_factors[order])


def _restore_drift(tensors: Tensors, d: int, k: int) -> Drift:
    columns = _read_columns(tensors, "drift", d)
    ranges = _read_floats(tensors, "drift.ranges", 2, len(columns))
    if (ranges[0] >= ranges[1]).any():
        raise ValueError(f"error_bars.drift.ranges must increase, got {ranges.T.tolist()}")
    return Drift(columns, ranges, _read_floats(tensors, "drift.rates", len(columns), k, minimum=0))


def _restore_ensemble(node: dict[str, Any], tensors: Tensors, d: int, k: int) -> KernelEnsemble:
    m = as_count(len(node["kernels"]), "the number of sampled kernels", MAX_SAMPLED_KERNELS)
    s = as_count(tensors["error_bars.ensemble.weights"].size, "the ensemble's number of rows")
    reader = reader_of(tensors["error_bars.ensemble.kernels"])
    return KernelEnsemble(
        tuple(Sum(kernel.restore(each, reader, {}, d).terms) for each in node["kernels"]),
        _read_floats(tensors, "ensemble.alphas", 1 + m, k, minimum=0),
        _read_floats(tensors, "ensemble.signals", 1 + m, k, minimum=0),
        _read_floats(tensors, "ensemble.points", s, d, allow_nan=True),
        _read_floats(tensors, "ensemble.weights", s, minimum=np.finfo(float).tiny),
        _read_floats(tensors, "ensemble.targets", s, k),
        node["intercept"],
    )


def restore(node: dict[str, Any], tensors: Tensors, d: int, k: int) -> dict[str, Any]:
    """Validate and return the optional fields of ErrorBars, for d columns and k outputs."""
    has_levels, has_drift = (f"error_bars.{p}.columns" in tensors for p in ("levels", "drift"))
    return {
        "level_effects": _restore_level_effects(tensors, d, k) if has_levels else None,
        "drift": _restore_drift(tensors, d, k) if has_drift else None,
        "ensemble": _restore_ensemble(node, tensors, d, k) if "kernels" in node else None,
        "has_correlated_outputs": as_flag(node.get("correlated", False), "correlated"),
        "noise_fractions": _read_floats(tensors, "noise_fractions", k, minimum=np.finfo(float).tiny)
        if "error_bars.noise_fractions" in tensors
        else None,
    }

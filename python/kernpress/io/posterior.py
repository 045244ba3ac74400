"""The tensors of a model's posterior and error bars."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.parameters import as_choice, as_flag
from kernpress.io import error_bar_parts
from kernpress.io.container import Tensors
from kernpress.io.tensors import finite, narrowed
from kernpress.model.error_bars import DERIVED_INPUTS, KNOT_COUNT, ErrorBars
from kernpress.model.posterior import (
    LandmarkPosterior,
    LocalPosterior,
    Posterior,
    RowPosterior,
    get_packed_diagonal_indices,
)

# The keys of these tables, and the tensor names below, are part of the format.
_POSTERIOR_TYPES = {"landmarks": LandmarkPosterior, "rows": RowPosterior, "local": LocalPosterior}
ERROR_BAR_FIELDS = {
    "signal": "signal_variance",
    "noise": "noise_variance",
    "hidden": "masked_variance",
    "usual": "reference_variance",
    "evidence": "likelihood_terms",
    "errors": "standardized_errors",
    "scores": "conformity_scores",
    "worth": "effective_sample_fraction",
    "columns": "profile_inputs",
    "knots": "profile_knots",
    "slopes": "profile_coefficients",
}


def _get_incomplete_keys(posterior: Posterior) -> tuple[str, str]:
    """Return the arrays in which an incomplete output's posterior differs from the shared one."""
    return ("weights", "targets") if isinstance(posterior, RowPosterior) else ("normal", "sums")


def _get_posterior_arrays(posterior: Posterior) -> Tensors:
    if isinstance(posterior, RowPosterior):
        arrays = {"weights": posterior.weights, "targets": posterior.targets}
    else:
        assert isinstance(posterior, LandmarkPosterior)
        arrays = {
            "prior_root": posterior.prior_root,
            "normal": posterior.normal,
            "sums": posterior.sums,
        }
    if incomplete := posterior.incomplete_outputs:
        outputs = sorted(incomplete)
        for key in _get_incomplete_keys(posterior):
            arrays[f"incomplete.{key}"] = np.array([getattr(incomplete[j], key) for j in outputs])
        arrays["incomplete.outputs"] = np.array(outputs, np.int64)
    return {"alphas": posterior.alphas, **arrays}


def describe(posterior: Posterior | None, error_bars: ErrorBars | None, tensors: Tensors) -> Any:
    """Add the arrays of both to `tensors`, and return the posterior's JSON node."""
    if posterior is None:
        return None
    arrays = {f"posterior.{key}": array for key, array in _get_posterior_arrays(posterior).items()}
    if error_bars is not None:
        for key, field in ERROR_BAR_FIELDS.items():
            arrays[f"error_bars.{key}"] = getattr(error_bars, field)
    for name, array in arrays.items():
        tensors[name] = narrowed(array) if array.dtype == float else array
    kinds = {posterior_type: kind for kind, posterior_type in _POSTERIOR_TYPES.items()}
    node = {"on": kinds[type(posterior)], "intercept": posterior.intercept}
    return node | (error_bar_parts.describe(error_bars, tensors) if error_bars else {})


def _require_positive(values: Floats, name: str, allow_zero: bool = False) -> Floats:
    if not (values >= 0 if allow_zero else values > 0).all():
        raise ValueError(f"{name} must {'not be negative' if allow_zero else 'be positive'}")
    return values


def restore(node: dict[str, Any], tensors: Tensors, s: int, k: int) -> Posterior:
    """Validate and build the posterior of a model with s landmarks and k outputs."""
    posterior = _restore_shared_posterior(node, tensors, s, k)
    if "posterior.incomplete.outputs" not in tensors:
        return posterior
    outputs = tensors["posterior.incomplete.outputs"]
    if outputs.dtype.kind != "i" or outputs.ndim != 1 or ((outputs < 0) | (outputs >= k)).any():
        raise ValueError(f"posterior.incomplete.outputs must be integers from 0 to {k - 1}")
    incomplete = {j: posterior.select_output(j) for j in outputs.tolist()}
    for key in _get_incomplete_keys(posterior):
        name, shape = f"posterior.incomplete.{key}", getattr(posterior.select_output(0), key).shape
        stacked = finite(tensors[name], name, (len(incomplete), *shape))
        if key in ("weights", "sums"):
            _require_positive(stacked if key == "weights" else stacked[:, -1], name)
        for j, values in zip(incomplete, stacked, strict=True):
            incomplete[j] = replace(incomplete[j], **{key: values})
    return posterior.with_incomplete_outputs(incomplete)


def _restore_shared_posterior(node: dict[str, Any], tensors: Tensors, s: int, k: int) -> Posterior:
    def get_tensor(key: str, *shape: int) -> Floats:
        return finite(tensors[f"posterior.{key}"], f"posterior.{key}", shape)

    posterior_type = _POSTERIOR_TYPES[
        as_choice(node["on"], "the posterior's kind", _POSTERIOR_TYPES)
    ]
    alphas = _require_positive(get_tensor("alphas", k), "alphas", allow_zero=True)
    intercept = as_flag(node["intercept"], "intercept")
    if issubclass(posterior_type, RowPosterior):
        weights = _require_positive(get_tensor("weights", s), "weights")
        return posterior_type(alphas, intercept, weights, get_tensor("targets", s, k))
    triangle_size = s * (s + 1) // 2
    prior_root = get_tensor("prior_root", triangle_size)
    normal = get_tensor("normal", triangle_size if k else 0)
    sums = get_tensor("sums", s + 1 if k else 0)
    _require_positive(
        np.append(prior_root[get_packed_diagonal_indices(s)], sums[-1:]),
        "the root's diagonal and the total weight",
    )
    return LandmarkPosterior(alphas, intercept, prior_root, normal, sums)


def restore_error_bars(node: dict[str, Any], tensors: Tensors, d: int, k: int) -> ErrorBars:
    """Validate and build the error bars of a model with d columns and k outputs.

    Variances may be infinite, because y may exceed the square root of the largest float.
    """
    arrays = {key: tensors[f"error_bars.{key}"] for key in ERROR_BAR_FIELDS}
    inputs, error_count, min_input = arrays["columns"], len(arrays["scores"]), min(DERIVED_INPUTS)
    if (
        inputs.dtype.kind != "i"
        or inputs.shape[:-1] != (k,)
        or ((inputs < min_input) | (inputs >= d)).any()
    ):
        raise ValueError(
            f"error_bars.columns must be {k} rows of integers from {min_input} to {d - 1}"
        )
    shapes = {
        "evidence": (3, k),
        "scores": (max(error_count, 1), k),
        "errors": (error_count, k),
        "knots": (*inputs.shape, KNOT_COUNT),
        "slopes": (*inputs.shape, KNOT_COUNT + 1),
    }
    for key, array in arrays.items():
        if key == "columns":
            continue
        name, shape = f"error_bars.{key}", shapes.get(key, (k,))
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
        arrays[key] = np.array(array, np.float64)
        if key in ("errors", "scores", "slopes"):
            finite(arrays[key], name, shape)
        elif key not in shapes:
            _require_positive(array, name, allow_zero=True)
    fields: dict[str, Any] = {field: arrays[key] for key, field in ERROR_BAR_FIELDS.items()}
    return ErrorBars(**fields, **error_bar_parts.restore(node, tensors, d, k))

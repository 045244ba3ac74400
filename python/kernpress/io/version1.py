"""Reads format 1, which stored an estimator's private state, into today's Model."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg

from kernpress._types import Floats
from kernpress.backends.records import Landmarks
from kernpress.data.columns import Columns
from kernpress.data.parameters import as_count
from kernpress.io import model, values
from kernpress.io.container import Tensors
from kernpress.model.coding.reals import read_reals
from kernpress.model.error_bars import ErrorBars
from kernpress.model.kernel import Formula, add_jitter, as_kernel
from kernpress.model.link import Softmax
from kernpress.model.model import Model
from kernpress.model.posterior import LandmarkPosterior, pack_triangle, unpack_triangle

_RENAMED = {"_indicator": "indicator_", "_evidence": "evidence_"}
# Today's estimators derive these.
_DROPPED = ("_intercept", "_scheme", "gamma_", "n_bits_")
# The keys of a transformer's kernel, in the order of Formula's arguments.
_KERNEL_KEYS = ("name", "gamma", "degree", "coef0", "depth", "origin")


def _predictor(node: dict[str, Any], tensors: Tensors) -> tuple[Formula, Model]:
    """The kernel without its jitter, and the model."""
    s, d, k = (as_count(size, "each size in shape") for size in node["shape"])
    grids, rows = None, tensors.get("support", np.empty(0, np.intp))
    if "code" in tensors:
        reader = model.code_reader(tensors["code"], s, d, k)
        gamma = read_reals(reader, d if reader.read(1)[0] else 1)
        intercept, *grids = model.read_code(reader, s, d, k)
        points, coefficients = (grid.values() for grid in grids)
    else:
        gamma, intercept = tensors.get("gamma", np.empty(0)), tensors["intercept"]
        points, coefficients = (
            tensors.get("landmarks", np.empty((len(rows), 0))),
            tensors["weights"],
        )
        if "landmarks.data" in tensors:
            points = values.decode({"csr": ["landmarks", s, d]}, tensors)
    if len(gamma) and points.shape[1] != d:
        raise ValueError(f"landmarks must have {d} columns, got {points.shape[1]}")
    shape = (node.get("degree", 3), node.get("coef0", 1.0), node.get("depth", 1))
    formula = as_kernel(node["kernel"], np.resize(gamma, points.shape[1]), *shape, d)
    jitter = node.get("jitter", 0) if formula.is_named else 0
    return formula, Model(
        Columns(d),
        add_jitter(formula, jitter) if jitter else formula,
        Landmarks(points.astype(np.float64), rows),
        coefficients,
        intercept,
        node.get("flat", True),
        y_range=(node.get("low", -np.inf), node.get("high", np.inf)),
        precision=node.get("precision", "float64"),
        grids=None if grids is None else (grids[0], grids[1]),
    )


def _with_error_bars(found: Model, bars: dict[str, Any], alphas: Floats) -> Model:
    """Each stored root is that of CᵀC/alpha + W. No sums for an intercept were kept."""
    prior, j = bars["prior_root"], alphas.argmin()
    root = unpack_triangle(bars["posterior_roots"][bars["groups"][j]])
    root = scipy.linalg.solve_triangular(unpack_triangle(prior), root, lower=True)
    root *= np.sqrt(least := max(alphas[j], np.finfo(float).tiny ** 0.5))
    normal, sums = root @ root.T - least * np.eye(len(root)), np.append(np.zeros(len(root)), 1)
    posterior = LandmarkPosterior(alphas, False, prior, pack_triangle(normal), sums)
    return replace(
        found, posterior=posterior, error_bars=ErrorBars.from_gaussian(bars["signal"], alphas)
    )


def migrate(document: dict[str, Any], tensors: Tensors) -> tuple[Model, Any, Any]:
    """The model, the parameters and the other attributes. Records become dicts of their fields."""
    shared: dict[str, Any] = {}

    def value(node: Any) -> Any:
        match node:
            case {"record": [_, dict(fields)]}:
                return {name: value(field) for name, field in fields.items()}
            case {"same": str(name)}:
                return shared[name].copy()
        return values.decode(node, tensors)

    if "predictor" in document:
        formula, found = _predictor(document["predictor"], tensors)
        shared = {"kernel": {}, "gamma": formula.gamma, "landmarks": found.landmarks.points}
    parameters, state = (
        {name: value(node) for name, node in document[part].items() if name not in _DROPPED}
        for part in ("parameters", "state")
    )
    if (features := state.pop("_map", None)) is not None:
        landmarks = Landmarks(features["landmarks"]["points"], features["landmarks"]["rows"])
        found = Model(
            Columns(state.pop("n_features_in_")),
            Formula(*(features["kernel"][key] for key in _KERNEL_KEYS)),
            landmarks,
            np.empty((landmarks.size, 0)),
            np.empty(0),
            flat=False,
            posterior=LandmarkPosterior.without_outputs(features["root"]),
        )
    if (names := state.pop("feature_names_in_", None)) is not None:
        found = replace(found, columns=Columns(found.columns.count, tuple(names), True))
    if "classes_" in state:
        found = replace(found, link=Softmax(state.pop("classes_"), state.pop("temperature_")))
    if (bars := state.pop("_uncertainty", None)) is not None:
        del state["signal_variance_"], state["noise_variance_"]
        found = _with_error_bars(found, bars, np.resize(state["alpha_"], len(bars["signal"])))
    if isinstance(state.get("_evidence"), str):
        state["fault_"] = state.pop("_evidence")
    attributes = {_RENAMED.get(name, name): v for name, v in state.items() if v is not None}
    return found, parameters, attributes

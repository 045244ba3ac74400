"""The part of the graph that every estimator shares: from rows to the model's scores."""

from dataclasses import replace
from functools import cache, reduce
from operator import add, mul

import numpy as np
from scipy import sparse

from kernpress._types import Floats
from kernpress.backends.records import Landmarks
from kernpress.io.onnx.graph import MAX_BYTES, Value, evaluate
from kernpress.io.onnx.kernels import FORMULAS, compute_kernel_values
from kernpress.io.onnx.leaves import (
    compute_leaf_scores,
    count_gathered_numbers,
    count_stored_numbers,
)
from kernpress.io.onnx.maps import mapped
from kernpress.model.kernel import Formula, Sum
from kernpress.model.link import MAX_LOG, Exp
from kernpress.model.model import Model

# Numbers in a block's largest tensor: 2 MB in float64. With fewer, the cost per node dominates.
_BLOCK_NUMBERS = 2**18


def exportable(model: Model) -> Model:
    """The same function on dense landmarks."""
    if not len(model.intercept):
        raise TypeError("model must be a kernpress regressor or classifier, got a transformer")
    factors = model.kernel.factors if isinstance(model.kernel, Sum) else (model.kernel,)
    for name in {factor.name for factor in factors} - FORMULAS.keys():
        raise ValueError(
            "model must have a named kernel with an ONNX expression, since a graph can compute "
            f"neither a precomputed nor a callable one, got kernel={name!r}"
        )
    points = model.landmarks.points
    s, d = points.shape
    # Refuse before allocating anything. The graph stores each level's indicator twice.
    width = sum(len(f.map) + sum(each.kind == "level" for each in f.map) or d for f in factors)
    if (size := 8 * s * (width + len(model.intercept) * len(model.kernel.terms))) > MAX_BYTES:
        raise ValueError(
            f"model must fit in an ONNX file's {MAX_BYTES:,} bytes, got {size:,} for "
            f"{s:,} dense landmarks of {d:,} columns"
        )
    if (
        model.local_terms
        and (size := size + 8 * count_stored_numbers(model.local_terms)) > MAX_BYTES
    ):
        raise ValueError(
            f"model must fit in an ONNX file's {MAX_BYTES:,} bytes, got {size:,} with the leaves "
            "of its local terms: compress it, or fit it with an integer n_components"
        )
    dense = sparse.csr_array(points).toarray() if sparse.issparse(points) else points
    return replace(model, landmarks=Landmarks(dense))


def block_rows(model: Model) -> int:
    """How many rows to give `scores_of` at once."""
    s, width = model.landmarks.points.shape
    if isinstance(model.kernel, Sum):
        width = len(model.kernel.features)
    leaf_size = count_gathered_numbers(model.local_terms) if model.local_terms else 0
    return max(1, _BLOCK_NUMBERS // max(int(s), width, leaf_size))


def scores_of(x: Value, model: Model) -> Value:
    """The clipped values (rows, outputs) of a block of encoded rows."""
    if not isinstance(model.kernel, Sum):
        x = x.replace_nan(np.median(model.imputation_points, axis=0), x)
    if model.members is None:
        return _clipped(x, model)
    return (_clipped(x, model.stacked_members[0]) @ model.stacked_members[1]).op(
        "Clip", *model.y_range or ()
    )


def _clipped(x: Value, model: Model) -> Value:
    if isinstance(kernel := model.kernel, Sum):
        scores = _sum_scores(x, kernel, model)
    else:
        scores = (
            compute_kernel_values(x, kernel, model.landmarks.points) @ model.coefficients
        ).cast_to_dtype()
    scores = scores + model.intercept
    if model.local_terms:
        scores = scores + compute_leaf_scores(x, model.local_terms)
    if isinstance(model.link, Exp):
        scores = scores.op("Clip", -MAX_LOG, MAX_LOG).op("Exp")
    match model.y_range:
        case None:
            return scores
        case low, tuple(highs):
            return scores.op("Min", np.array(highs)).op("Clip", low)
    return scores.op("Clip", *model.y_range)


def _sum_scores(x: Value, kernel: Sum, model: Model) -> Value:
    landmarks = model.landmarks.points
    features = sorted(kernel.features, key=lambda feature: feature.kind)
    feature_indices = {feature: j for j, feature in enumerate(features)}
    x = mapped(x, features)
    z = evaluate(lambda z: mapped(z, features), landmarks, "float64", len(landmarks))

    def get_inputs(factor: Formula) -> tuple[Value, Floats]:
        chosen = [feature_indices[feature] for feature in factor.map]
        return x.columns(chosen), z[:, chosen]

    @cache
    def compute_values(factor: Formula) -> Value:
        rows, points = get_inputs(factor)
        return compute_kernel_values(rows, factor, points)

    def compute_term(factors: tuple[Formula, ...], coefficients: Floats) -> Value:
        match factors:
            case [Formula(name="linear") as factor]:
                rows, points = get_inputs(factor)
                return rows.op("MatMul", (points * factor.gamma).T @ coefficients)
            case [Formula(name="categorical", gamma=gamma) as factor] if len(gamma) == 1:
                return _compute_random_effect(*get_inputs(factor), gamma[0], coefficients)
        return reduce(mul, map(compute_values, factors)).op("MatMul", coefficients).cast_to_dtype()

    return reduce(add, (compute_term(f, a * model.coefficients) for a, f in kernel.terms))


def _compute_random_effect(x: Value, z: Floats, gamma: float, coefficients: Floats) -> Value:
    """Compute Σⱼ exp(−gamma·[x ≠ zⱼ])·coefficientsⱼ from a table by value. x is (rows, 1)."""
    values, indices = np.unique(z[:, 0], return_inverse=True)
    table = np.zeros((len(values), coefficients.shape[1]))
    np.add.at(table, indices, -np.expm1(-gamma) * coefficients)
    scores: Value = x.op("Equal", values).cast() @ table + np.exp(-gamma) * coefficients.sum(axis=0)
    return scores

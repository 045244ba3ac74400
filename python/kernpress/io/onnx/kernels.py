"""The named kernels as graph nodes: a measure between rows, then a formula of it."""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np

from kernpress._types import Floats
from kernpress.io.onnx.distances import compute_distances, differences, sum_over_columns
from kernpress.io.onnx.graph import Value
from kernpress.model.kernel import Formula

# With t at most tan(π/16), the first term left out of arctan's series is below 1e-16 of the sum.
_ARCTAN_TERMS = 11
# The factor that each formula expects its distance to be multiplied by, which saves a pass.
_DISTANCE_FACTORS = {"laplacian": -1, "categorical": -1, "matern32": 3, "matern52": 5}

FORMULAS: dict[str, Callable[[Value, Formula], Value]] = {
    "rbf": lambda m, _: _decay(m),
    "matern12": lambda m, _: _decay(_root(m)),
    "matern32": lambda m, _: (1 + (a := _root(m))) * _decay(a),
    "matern52": lambda m, _: (1 + (a := _root(m)) + m * (1 / 3)) * _decay(a),
    "laplacian": lambda m, _: m.op("Exp"),
    "tanimoto": lambda m, _: (1 - m) / (1 + m),
    "categorical": lambda m, _: m.op("Exp"),
    "linear": lambda t, _: t,
    "polynomial": lambda t, k: (t + k.coef0) ** k.degree,
    "multinomial": lambda t, k: _series(t, [1.0] * (k.degree + 1)),
    "composed": lambda t, k: (1 + (k.depth - 1) * (versine := 1 - t)) / (1 + k.depth * versine),
    "arccos": lambda m, k: _relu_network(m, k.depth, tangent=False),
    "ntk": lambda m, k: _relu_network(m, k.depth, tangent=True),
}


def compute_kernel_values(x: Value, kernel: Formula, landmarks: Floats) -> Value:
    """Return the (rows, s) values at x (rows, d) and landmarks (s, d), in the graph's precision."""
    return _compute_values(x, kernel, landmarks).cast_to_precision()


def _compute_values(x: Value, kernel: Formula, landmarks: Floats) -> Value:
    factor = _DISTANCE_FACTORS.get(kernel.name, 1)
    formula, gamma = FORMULAS[kernel.name], kernel.gamma
    if kernel.name == "categorical":

        def compute_terms(block: Value) -> Value:
            is_unequal = block.along("Unsqueeze", 2).op("Equal", landmarks.T).op("Not")
            return is_unequal.cast().cast_to_precision() * (factor * gamma[:, None])

        return formula(sum_over_columns(x, landmarks, compute_terms), kernel)

    if (measure := kernel.measure) == "relative_distance":
        distances = sum_over_columns(
            x, landmarks, lambda block: differences(block, landmarks).op("Abs") * gamma[:, None]
        )
        totals = (x.op("Abs") * gamma).along("ReduceSum", 1) + np.abs(landmarks) @ gamma
        return formula(distances / totals.op("Max", _tiny(x)), kernel)

    if kernel.is_stationary:
        return formula(compute_distances(x, kernel, landmarks, factor), kernel)

    x, z = x * np.sqrt(gamma), landmarks * np.sqrt(gamma)
    if measure == "inner_product":
        return formula(x @ z.T, kernel)

    shortest = 1.0 if measure == "ball_product" else _tiny(x)
    x_lengths, z_lengths = _lengths(x), np.hypot.reduce(np.abs(z), axis=1, keepdims=True)
    x, z = x / x_lengths.op("Max", shortest), z / np.maximum(z_lengths, shortest)
    if measure == "ball_product":
        return formula(x @ z.T, kernel)
    squares = sum_over_columns(x, z, lambda block: (steps := differences(block, z)) * steps)
    lengths: Value = x_lengths * z_lengths.T
    return formula(squares, kernel) * lengths


def _root(x: Value) -> Value:
    return x.op("Sqrt")


def _decay(x: Value) -> Value:
    return (-x).op("Exp")


def _tiny(x: Value) -> float:
    return float(np.finfo(x.graph.dtype).tiny)


def _lengths(x: Value) -> Value:
    """(rows, 1). Dividing by the largest entry keeps the squares in range."""
    largest = x.op("Abs").op("ReduceMax", axes=[1]).op("Max", _tiny(x))
    shares = x / largest
    # ONNX Runtime up to 1.19 has no ReduceL2 for float64.
    return largest * _root((shares * shares).along("ReduceSum", 1))


def _series(t: Value, coefficients: list[float]) -> Value:
    """Σ coefficients[j]·tʲ, of degree one or more."""
    total = t * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * t
    return total + coefficients[0]


def _turn(versine: Value) -> Value:
    """arccos(1 − versine)/π. ONNX Runtime has no inverse trigonometric function for float64."""
    t = _root(versine) / (sqrt(2) + _root(2 - versine))  # tan(θ/4)
    for _ in range(2):
        t = t / (1 + _root(1 + t * t))  # halves the angle
    return t * _series(t * t, [16 / pi * (-1) ** j / (2 * j + 1) for j in range(_ARCTAN_TERMS)])


def _relu_network(squared_chord: Value, depth: int, *, tangent: bool) -> Value:
    """Propagates versine = 1 − cos θ through the layers, since it is accurate at small angles."""
    versine = 0.5 * squared_chord
    ntk = 1 - versine if tangent else None
    for _ in range(depth):
        versine = versine.op("Clip", 0, 2)
        turn = _turn(versine)
        versine = versine + turn * (1 - versine) - _root(versine * (2 - versine)) / pi
        if ntk is not None:
            ntk = 1 - versine + ntk * (1 - turn)
    return 1 - versine if ntk is None else ntk

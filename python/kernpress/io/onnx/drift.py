"""Checks that a float32 graph still computes the model."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.time_zones import DAY_SECONDS
from kernpress.io.onnx.graph import evaluate
from kernpress.io.onnx.scores import block_rows, scores_of
from kernpress.model.kernel import Sum
from kernpress.model.model import Model

# Relative to the predictions' spread: about a thousand float32 roundings, which leaves room for a
# sum over many landmarks but not for coefficients that cancel.
TOLERANCE = 1e-4
# Test points at landmarks, and as many between them. Rounding errors are similar from row to row,
# so a few hundred show their size.
TEST_POINT_COUNT = 256


def require_float32_to_match(model: Model, dtype: str, threads: int) -> None:
    """Compare a graph of `dtype` and float32 kernel values with the model, near its landmarks."""
    model = replace(model, precision="float64")
    points = _draw_test_points(model.landmarks.points, _find_coded_columns(model))
    points = np.vstack([points, *_create_midnight_points(model, points[:TEST_POINT_COUNT])])
    raw_scores = model.compute_raw_scores(points, threads)
    # Overflow shows as a drift that is not finite.
    scores = evaluate(lambda x: scores_of(x, model), points, dtype, block_rows(model), "float32")
    drift = np.abs(scores - model.compute_scores(points, threads)).max(axis=0)
    allowed = TOLERANCE * _compute_spread(raw_scores)
    parameter = "dtype" if dtype == "float32" else "precision"
    centering_advice = " and with X and y centred" * (dtype == "float32")
    for output in np.flatnonzero(~(drift <= allowed)):
        raise ValueError(
            f"{parameter}='float32' would move the predictions of output {output} by "
            f"{drift[output]:.2g}, and at most {allowed[output]:.2g} ({TOLERANCE:g} of their "
            f"spread) is allowed: use {parameter}='float64', or refit with a larger alpha"
            f"{centering_advice}"
        )


def _get_sums(model: Model) -> list[Sum]:
    """Return the model's kernel if it is a Sum, and the kernel of its leaves if it has any."""
    kernels = model.kernel, model.local_terms and model.local_terms.kernel
    return [kernel for kernel in kernels if isinstance(kernel, Sum)]


def _create_midnight_points(model: Model, points: Floats) -> list[Floats]:
    """Return `points` one second before a midnight, for each column that has a calendar feature.

    Float32 rounds such a time into the next day, which random points would seldom show.
    """
    features = (feature for kernel in _get_sums(model) for feature in kernel.features)
    return [
        np.where(np.arange(points.shape[1]) == j, points // DAY_SECONDS * DAY_SECONDS - 1, points)
        for j in {feature.column for feature in features if feature.kind == "calendar"}
    ]


def _find_coded_columns(model: Model) -> list[int]:
    """Return the indices of the columns that hold codes, which cannot be interpolated."""
    columns = model.columns.categorical_indices
    for kernel in _get_sums(model):
        columns += [f.column for f in kernel.features if f.kind == "level"]
        columns += [f.column for k in kernel.factors if k.name == "categorical" for f in k.map]
    return columns


def _draw_test_points(landmarks: Floats, coded_columns: list[int]) -> Floats:
    """Return landmarks, and points on the lines between pairs of them."""
    rng = np.random.default_rng(0)
    starts = landmarks[np.resize(rng.permutation(len(landmarks)), TEST_POINT_COUNT)]
    ends = landmarks[rng.integers(len(landmarks), size=TEST_POINT_COUNT)]
    # Mostly short steps, since a narrow kernel is flat far from its landmarks.
    fractions = 10 ** rng.uniform(-3, 0, (TEST_POINT_COUNT, 1))
    steps = np.nan_to_num(fractions * (ends - starts))
    steps[:, coded_columns] = 0
    return np.vstack([starts, starts + steps])


def _compute_spread(values: Floats) -> Any:
    """Return each output's 5% to 95% range, or its magnitude if it is constant."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    return np.where(high > low, high - low, np.abs(values).max(axis=0))

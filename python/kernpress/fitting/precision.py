"""Chooses the precision of the kernel values with which a fitted model predicts."""

from dataclasses import replace

import numpy as np

from kernpress.fitting.config import FitConfig
from kernpress.model.kernel import Sum
from kernpress.model.model import Model

# With fewer landmarks, prediction is fast in float64 too.
MIN_FLOAT32_LANDMARKS = 2048
# The largest change in a score, relative to the scores' 5% to 95% range. The error grows with the
# coefficients, which grow as the noise in y falls, so a model that passes has far more noise.
MAX_FLOAT32_ERROR = 1e-4
# Rounding errors are similar from row to row, so a few hundred landmarks show their size.
CHECKED_ROW_COUNT = 256


def enable_float32(model: Model, config: FitConfig, threads: int) -> Model:
    """Return `model`, set to predict in float32 if it is large, tuned, and hardly changed by that.

    A model with uncertainty estimates stays in float64, since they take most of its time.
    """
    count = model.landmarks.size
    if not (
        config.settings.precision == "auto"
        and config.alphas is None
        and not config.uncertainty
        and isinstance(model.kernel, Sum)
        and count >= MIN_FLOAT32_LANDMARKS
    ):
        return model
    points = model.landmarks.points[np.arange(CHECKED_ROW_COUNT) * count // CHECKED_ROW_COUNT]
    single = replace(model, precision="float32")
    expected = model.compute_raw_scores(points, threads)
    try:
        errors = np.abs(single.compute_raw_scores(points, threads) - expected)
    except ValueError:  # a kernel value overflows float32
        return model
    low, high = np.quantile(expected, [0.05, 0.95], axis=0)
    return single if (errors <= MAX_FLOAT32_ERROR * (high - low)).all() else model

"""The partial dependence of a model's raw score on one column."""

from typing import NamedTuple

import numpy as np

from kernpress._types import Floats
from kernpress.data.ngrams import Documents
from kernpress.model.model import Model
from kernpress.model.text_posterior import expand_text
from kernpress.model.uncertainty import Uncertainty

# The most frequent levels of a category that get a point.
MAX_LEVELS = 20
# The fraction of a numeric column's values that the grid omits at each end, as possible outliers.
TAIL_FRACTION = 0.005
# The rows of the posterior covariance matrix, which takes about 100 MB and a second.
MAX_COVARIANCE_ROWS = 1600


class Effect(NamedTuple):
    """The raw scores of b rows with a column set to each of g values, centred over those."""

    curves: Floats  # (g, b, k)
    deviations: Floats | None  # (g, k): the posterior standard deviations of the curves' mean


def create_grid(values: Floats, is_categorical: bool, resolution: int) -> Floats:
    """Return the most frequent codes among `values`, or at most `resolution` increasing numbers."""
    unique, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if is_categorical:
        return np.asarray(unique[np.argsort(-counts, kind="stable")[:MAX_LEVELS]])
    if len(unique) <= resolution:
        return unique
    low, high = np.quantile(unique, [TAIL_FRACTION, 1 - TAIL_FRACTION])
    return np.linspace(low, high, resolution)


def _replace_column(rows: Floats, column: int, grid: Floats) -> Floats:
    """Return the (g·b, d) copies of `rows` with each value of `grid` in `column`."""
    points = np.tile(rows, (len(grid), 1))
    points[:, column] = grid.repeat(len(rows))
    return points


def compute_effect(model: Model, rows: Floats, column: int, grid: Floats, threads: int) -> Effect:
    """Compute the effect of `column` on `rows`, of which the first are the most representative."""
    scores = model.compute_raw_scores(_replace_column(rows, column, grid), threads)
    curves = scores.reshape(len(grid), len(rows), -1)
    curves = curves - curves.mean(axis=0)
    if model.error_bars is None or model.posterior is None:
        return Effect(curves, None)
    rows = rows[: max(1, MAX_COVARIANCE_ROWS // len(grid))]
    points = _replace_column(rows, column, grid)
    if model.text:
        # A row's text adds the same to all its points, so any text gives the same differences.
        blank = Documents([""], np.zeros(len(points), np.intp))
        model, points = expand_text(model, points, dict.fromkeys(model.text.columns, blank))
    covariance = Uncertainty(model, points, threads).compute_covariance()
    if model.link:
        # Convert the covariance of the predictions to that of their logarithms.
        means = model.compute_scores(points, threads)
        covariance = covariance / means / means[:, None]
    covariance = covariance.reshape(*(len(grid), len(rows)) * 2, -1).mean(axis=(1, 3))
    row_means = covariance.mean(axis=1)
    variances = covariance.diagonal().T - 2 * row_means + row_means.mean(axis=0)
    return Effect(curves, np.sqrt(np.maximum(variances, 0)))

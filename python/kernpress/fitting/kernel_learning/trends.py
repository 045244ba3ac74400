"""Tests each trend in a date against a random walk, which has a slope by chance."""

from dataclasses import replace

import numpy as np

from kernpress.fitting.kernel_learning.feature_builder import create_column_features
from kernpress.fitting.kernel_learning.learner import (
    MAX_SEARCHED_COLUMNS,
    MINIBATCH_ROWS,
    Learner,
)
from kernpress.fitting.kernel_learning.prior import LOG_SCALE_STD, Prior
from kernpress.fitting.kernel_learning.simplification import remove_column
from kernpress.model.kernel import Sum

# In nats. The usual 5% level is 2, but a random walk often gains that much from a trend (Dickey
# and Fuller, 1981), and a forecast continues the trend without limit.
_MIN_TREND_GAIN = 4
# A positive but smaller gain on the first of these row counts is measured again on the second.
_TEST_ROW_COUNTS = (MINIBATCH_ROWS, 4 * MINIBATCH_ROWS)


def _compute_loss_with_random_walk(kernel: Sum, alpha: float, learner: Learner) -> float:
    """Return the loss at the best amplitude and length scale of the Laplacian term.

    As both grow, that term becomes a random walk.
    """
    prior = Prior(kernel, alpha)
    for index, (_, factors) in enumerate(kernel.terms):
        if factors[0].name == "laplacian":
            prior.add_amplitude_latent(LOG_SCALE_STD, index)
            prior.add_gamma_latent(LOG_SCALE_STD, factors, np.arange(len(factors[0].gamma)))
    prior.add_alpha_latent(LOG_SCALE_STD)
    return learner.fit_full_batch([prior]).loss


def remove_unsupported_trends(kernel: Sum, alpha: float, learner: Learner) -> Sum:
    """Remove each date from the default kernel's linear term, unless the data shows its trend."""
    dates = [column.index for column in create_column_features(learner.sample) if column.is_date]
    for column in dates[:MAX_SEARCHED_COLUMNS]:
        reduced = remove_column(kernel, column, "linear")
        for row_count in _TEST_ROW_COUNTS:
            on_rows = replace(learner, max_full_batch_rows=row_count)
            with_trend, without_trend = (
                _compute_loss_with_random_walk(each, alpha, on_rows) for each in (kernel, reduced)
            )
            gain = without_trend - with_trend
            if not 0 < gain < _MIN_TREND_GAIN or row_count >= learner.sample.rows.size():
                break
        if gain < _MIN_TREND_GAIN:
            kernel = reduced
    return kernel

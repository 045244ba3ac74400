"""Tries one wide, smooth kernel for classes that hardly overlap, such as those of images.

The marginal likelihood of labels rewards a kernel for being flat inside each class, which makes it
narrow and rough. A smoother kernel often draws better boundaries, and is faster too.
"""

from typing import Any

import numpy as np

from kernpress.fitting.calibration.blend import compute_comparable_losses
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learner import MAX_FULL_BATCH_ROWS
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.clusters import ClusterValidator
from kernpress.model.kernel import Formula, Sum

# Up to this ratio of noise to signal variance, the classes count as separated.
_MAX_NOISE = 0.1
# Each of the two candidates multiplies the gammas and alpha of the one before by this.
_WIDENING_FACTOR = 0.3


def try_smooth_kernel(
    data: TrainingData, sample: LearningSample, config: FitConfig, kernel: Any, alpha: float
) -> tuple[Any, float]:
    """Return the learned kernel and alpha, or a Matérn kernel of lower held-out log loss."""
    if not (
        config.kernel is None
        and config.alphas is None
        and isinstance(kernel, Sum)
        and sample.is_numeric
        and sample.rows.size() > MAX_FULL_BATCH_ROWS
        and not data.has_folds
        and alpha < _MAX_NOISE * sample.weight_unit
    ):
        return kernel, alpha

    def compute_held_out_loss(kernel: Any, alpha: float) -> float:
        validator = ClusterValidator(
            data, sample.rows.with_kernel(kernel), config.settings.intercept
        )
        held_out = validator.predict_for_alphas(np.full(data.rows.outputs(), alpha))
        y = data.targets[data.duplicates.observations.rows[held_out.observations]]
        return float(held_out.compute_mean(compute_comparable_losses(config.loss, held_out, y)))

    # Move the relevances of the columns halfway back to equal, on a logarithmic scale.
    variances = np.var(sample.rows.X, axis=0)
    relevances = kernel.compute_column_gammas(len(variances)) * variances
    gamma = np.sqrt(relevances) * relevances.sum() / np.sqrt(relevances).sum()
    gamma /= np.where(relevances > 0, variances, 1)
    best: tuple[Any, float]
    best_loss, best = np.inf, (kernel, alpha)
    for factor in (1, _WIDENING_FACTOR):
        candidate = Formula("matern52", factor * gamma), _WIDENING_FACTOR * factor * alpha
        if not (candidate_loss := compute_held_out_loss(*candidate)) < best_loss:
            break
        best_loss, best = candidate_loss, candidate
    return best if best_loss < compute_held_out_loss(kernel, alpha) else (kernel, alpha)

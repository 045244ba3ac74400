"""The first step of a fit: learns the kernel and the noise level on a sample of unique rows."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.candidates import compute_typical_diagonal
from kernpress.fitting.kernel_learning.learner import MAX_FULL_BATCH_ROWS
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.kernel_learning.sampling import MAX_DENSE_SAMPLE_ROWS, create_learning_sample
from kernpress.fitting.kernel_learning.selection import select_kernel
from kernpress.fitting.kernel_learning.smooth import try_smooth_kernel
from kernpress.fitting.training_data import TrainingData
from kernpress.model.scaling import standardize


@dataclass(frozen=True, eq=False)
class LearnedKernel:
    kernel: Any
    alpha: float  # the noise level, for the standardised weights
    alpha_unit: float = 1.0  # a typical row's weight times its kernel value
    sample: LearningSample | None = None  # with the learned kernel; None if nothing was learned
    seconds: float = 0.0
    is_noise_clipped: bool = False  # whether `alpha` ignores extreme targets


def _relearn_on_working_response(
    sample: LearningSample, config: FitConfig, kernel: Any, alpha: float
) -> tuple[LearningSample, Any, float]:
    """Learn again, on the loss's working response around an exact fit to the sample's first rows.

    If that fit explains most of the response, its kernel is kept, having seen less noisy targets.
    """
    rows, intercept = sample.rows.with_kernel(kernel), config.settings.intercept
    count = min(rows.size(), MAX_DENSE_SAMPLE_ROWS)
    first_rows = replace(rows, selection=np.arange(count))
    alphas = np.full(rows.outputs(), alpha / sample.weight_unit)
    (coefficients, _), errors, _ = first_rows.solve_exact(alphas, intercept, count)
    y, weights = rows.selected_targets(), rows.selected_weights()
    fitted = rows.predict(rows.landmarks(np.arange(count)), coefficients)
    fitted[:count] = y[:count] - errors
    response = config.loss.compute_working_response(y, fitted, weights)
    step_variance = np.var(response - fitted, axis=0).sum()
    if step_variance <= np.var(fitted, axis=0).sum():
        residual_variance = np.var(y - fitted, axis=0).sum()
        return sample, kernel, alpha * max(1, step_variance / (residual_variance or 1))
    response, scaling = standardize(response, weights, intercept)
    sample = replace(
        sample,
        rows=replace(sample.rows, targets=response),
        scatter=sample.scatter / scaling.scale**2,
        # The response is mostly an indicator, which L-BFGS on one batch would overfit.
        has_labels=rows.size() <= MAX_FULL_BATCH_ROWS,
    )
    return sample, *select_kernel(sample, config)


def learn_kernel(data: TrainingData, config: FitConfig) -> LearnedKernel:
    """Learn whatever the config leaves open of the kernel and the noise level."""
    if not config.is_tuned:
        assert config.alphas is not None
        return LearnedKernel(data.rows.kernel, float(np.median(config.alphas)))
    start = time.perf_counter()
    sample, is_clipped, alpha_factor = create_learning_sample(data, config)
    kernel, alpha = select_kernel(sample, config)
    if config.loss.has_working_response and sample.can_estimate_noise:
        sample, kernel, alpha = _relearn_on_working_response(sample, config, kernel, alpha)
    if config.is_classification:
        kernel, alpha = try_smooth_kernel(data, sample, config, kernel, alpha)
    alpha_unit = sample.weight_unit * compute_typical_diagonal(sample, kernel)
    sample = replace(sample, rows=sample.rows.with_kernel(kernel))
    if data.rows.kernel.function is not None:
        kernel = data.rows.kernel  # the sample holds only its values
    return LearnedKernel(
        kernel, alpha * alpha_factor, alpha_unit, sample, time.perf_counter() - start, is_clipped
    )

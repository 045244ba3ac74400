"""Fits with a given noise variance for each row.

A row's weight is the inverse of its noise variance. Alpha is the noise variance of a row of weight
1 divided by the signal variance, so it is then the inverse of the signal variance.
"""

from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.arrays import as_weights
from kernpress.data.chunks import load_into_memory
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.candidates import add_noise_prior
from kernpress.fitting.kernel_learning.learner import Learner
from kernpress.fitting.kernel_learning.prior import Prior
from kernpress.fitting.kernel_learning.sample import LearningSample


def as_noise_variance(value: Any, row_count: int, allow_zero: bool = False) -> float | Floats:
    """Validate `noise_variance`, and return it as a float or as a new array (row_count,)."""
    try:
        noise = np.array(load_into_memory(value), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"noise_variance must hold numbers, got {value!r:.80}") from error
    if noise.shape not in ((), (row_count,)):
        raise ValueError(
            f"noise_variance must be a number or have one value for each of the {row_count} rows, "
            f"got shape {noise.shape}"
        )
    if (is_invalid := ~np.isfinite(noise) | (noise < 0)).any():
        raise ValueError(
            f"noise_variance must be finite and not negative, got {noise[is_invalid][0]}"
        )
    if not allow_zero and (noise < np.finfo(float).tiny).any():
        raise ValueError(
            f"noise_variance must be positive, got {noise.min()}: for exact observations, pass a "
            "small value such as 1e-10 times the variance of y"
        )
    return noise if noise.ndim else float(noise)


def compute_noise_weights(noise: float | Floats, sample_weight: Any, row_count: int) -> Floats:
    """Return each row's inverse noise variance. A sample weight divides the variance."""
    weights = as_weights(load_into_memory(sample_weight), row_count)
    return np.asarray((np.ones(row_count) if weights is None else weights) / noise)


def estimate_alphas(sample: LearningSample, config: FitConfig) -> Floats:
    """Return each output's alpha of highest likelihood, under the sample's kernel and noise."""
    alphas = []
    for output in range(sample.rows.outputs()):
        single, prior = sample.select_outputs([output]), Prior(sample.rows.kernel)
        add_noise_prior(prior, single, config)
        learner = Learner(single, config.settings.intercept, False, config.settings.seed)
        alphas.append(learner.fit_full_batch([prior]).compute_hyperparameters()[1])
    return np.array(alphas) * sample.weight_unit

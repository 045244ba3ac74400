"""Tells precise replicates from duplicates whose y has jitter. Both are almost equal in x and y.

The scatter of replicates is the noise. That of duplicates is far below the noise, which the
differences between unrelated rows reveal.
"""

from dataclasses import replace

import numpy as np

from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel, learn_kernel
from kernpress.fitting.kernel_learning.sampling import MAX_DENSE_SAMPLE_ROWS
from kernpress.fitting.training_data import TrainingData

# An estimate of the noise variance from a few dozen rows is within this factor of the true one.
_MAX_NOISE_RATIO = 10


def _has_replicates(data: TrainingData, learned: LearnedKernel, intercept: bool) -> bool:
    """Whether the scatter of the first output within merged rows explains the learned noise."""
    assert learned.sample is not None
    y, unique_rows = data.pilot_targets[data.source_rows, :1], data.duplicates.unique_rows
    means, _ = unique_rows.aggregate(y, data.weights)
    squares = data.weights @ (y - means[unique_rows.labels])[:, 0] ** 2
    distinct_count = len(np.unique(y))
    scatter = squares / max(1, distinct_count - len(unique_rows)) / np.var(means)

    count = min(learned.sample.rows.size(), MAX_DENSE_SAMPLE_ROWS)
    rows = replace(learned.sample.rows, selection=np.arange(count))
    alphas = np.full(rows.outputs(), learned.alpha / learned.sample.weight_unit)
    (coefficients, _), _, _ = rows.solve_exact(alphas, intercept, 1)
    targets = rows.selected_targets()[:, 0]
    # The maximum likelihood estimate of the signal variance is yᵀ(K + alpha·Ω⁻¹)⁻¹y / n.
    noise = learned.alpha * (targets @ coefficients[:-1, 0]) / count / np.var(targets)
    return bool(noise <= _MAX_NOISE_RATIO * scatter)


def learn_kernel_and_replicates(
    data: TrainingData, config: FitConfig
) -> tuple[TrainingData, LearnedKernel]:
    """Learn the kernel. If rows were merged that are replicates, separate them and learn again."""
    learned = learn_kernel(data, config)
    if not (config.is_tuned and data.duplicates.has_jittered_targets):
        return data, learned
    if config.has_known_noise or _has_replicates(data, learned, config.settings.intercept):
        data = replace(data, duplicates=replace(data.duplicates, merges_jittered_targets=False))
        learned = learn_kernel(data, config)
    return data, learned

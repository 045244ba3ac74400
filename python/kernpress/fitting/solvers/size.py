"""Resolves n_components="auto" by trading the predicted error against the predicted time."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.backends.machine import available_bytes
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.solvers.memory import (
    MAX_AUTO_LANDMARKS,
    MAX_EXACT_ROWS,
    compute_iterative_bytes,
    compute_max_landmarks,
)
from kernpress.fitting.training_data import TrainingData

# The most unique rows that "auto" gives to the iterative solver, whose time is quadratic.
MAX_AUTO_ITERATIVE_ROWS = 65_536
# Multiply-adds for one row against all landmarks. Beyond this, an expensive kernel gets fewer
# landmarks, down to half of MAX_AUTO_LANDMARKS.
_MAX_ROW_COST = 8e5
# With fewer landmarks, a fit takes hardly less time than learning its kernel.
_MIN_AUTO_LANDMARKS = 256
# The fraction of the free memory that "auto" may use, which leaves room for the user's program.
_MEMORY_FRACTION = 0.8
# Doubling the fitting time must lower the predicted RMSE by this fraction.
_MIN_GAIN_PER_DOUBLING = 0.015
# The time to learn the kernel, in kernel evaluations.
_LEARNING_WORK = 2e8
# The time of an iterative solve, in kernel evaluations per pair of rows.
_WORK_PER_ROW_PAIR = 5
# The time of a landmark solve, in kernel evaluations per row and landmark.
_WORK_PER_ROW_AND_LANDMARK = 12
# A landmark solve also takes this many multiply-adds times s³.
_WORK_PER_CUBED_LANDMARK = 8
# A smaller fraction of the prior variance is rounding error.
_MIN_RELATIVE_VARIANCE = 1e-11
# The landmarks and the test rows that measure the residual variance, in a few milliseconds.
_PROBE_COUNT = 512


def estimate_residual_noise(data: TrainingData, sizes: Floats) -> Floats:
    """Estimate the Nyström residual variance for each number of landmarks, in units of alpha.

    It is measured for two sizes and extrapolated by a power law. Rows that resemble few others do
    not follow that law, but their residual vanishes once they are landmarks.
    """
    n = data.unique_count
    count = min(_PROBE_COUNT, n // 2)
    rows = data.select_rows(data.duplicates.unique_rows.first_rows[: 2 * count]).on_host()
    candidates, probes = rows.source_rows(), replace(rows, selection=rows.source_rows()[count:])
    prior_variance = abs(probes.mean_diagonal())
    floor = _MIN_RELATIVE_VARIANCE * prior_variance or 1.0
    at_quarter, at_count = (
        max(floor / 100, float(np.mean(probes.unexplained(rows.landmarks(candidates[:size])))))
        for size in (-(-count // 4), count)
    )
    exponent = max(0, np.log(at_quarter / at_count) / np.log(4))
    variances = floor + np.minimum(at_count * (sizes / count) ** -exponent, prior_variance) * (
        1 - sizes / n
    )
    return np.asarray(variances * data.weights.sum() / n)


def estimate_work(row_count: int, sizes: Any, entry_cost: float) -> Any:
    """Estimate the time of a default fit on each number of landmarks, in kernel evaluations."""
    landmark_work = _WORK_PER_ROW_AND_LANDMARK * row_count * sizes
    landmark_work = landmark_work + _WORK_PER_CUBED_LANDMARK * sizes**3 / entry_cost
    iterative_work = _WORK_PER_ROW_PAIR * row_count**2
    return _LEARNING_WORK + np.where(sizes < row_count, landmark_work, iterative_work)


def compute_time_penalty(data: TrainingData, landmark_count: int) -> float:
    """Return the decrease in log RMSE for which a solve on all rows is worth its extra time."""
    n = data.unique_count
    few, all_rows = estimate_work(n, np.array([landmark_count, n]), data.rows.entry_cost())
    return float(_MIN_GAIN_PER_DOUBLING * np.log2(all_rows / few))


def select_landmark_count(data: TrainingData, config: FitConfig, alpha: float) -> tuple[int, str]:
    """Return the number of landmarks or ALL_ROWS, and the value of `FitReport.stopped_by`."""
    rows = data.rows
    if config.n_components is not None:
        return config.n_components, "given"
    if rows.is_primal:
        return min(int(rows.X.shape[1]), MAX_AUTO_LANDMARKS), "rows"
    if (n := data.unique_count) <= MAX_EXACT_ROWS:
        return ALL_ROWS, "rows"

    entry_cost = rows.entry_cost()
    by_time = int(np.clip(_MAX_ROW_COST / entry_cost, MAX_AUTO_LANDMARKS / 2, MAX_AUTO_LANDMARKS))
    by_memory = max(1, int(_MEMORY_FRACTION * compute_max_landmarks()))
    largest = min(n, by_time, by_memory)
    sizes = np.geomspace(min(largest, _MIN_AUTO_LANDMARKS), largest, 12)
    sizes = np.unique(np.rint(sizes).clip(max=max(1, n - 1)))
    reasons = ["plateau"] * (len(sizes) - 1) + ["memory" if largest == by_memory else "cap"]
    if (
        config.allows_all_rows
        and data.full_rows is None
        and n <= MAX_AUTO_ITERATIVE_ROWS
        and compute_iterative_bytes(n, rows.outputs()) <= _MEMORY_FRACTION * available_bytes()
    ):
        sizes = np.append(sizes, n)
        reasons.append("rows")
    # The residual variance adds to the noise, and at worst to the mean squared error.
    log_errors = np.log(alpha + estimate_residual_noise(data, sizes)) / 2
    doublings = np.log2(estimate_work(n, sizes, entry_cost))
    best = np.argmin(log_errors + _MIN_GAIN_PER_DOUBLING * doublings)
    return ALL_ROWS if reasons[best] == "rows" else int(sizes[best]), reasons[best]

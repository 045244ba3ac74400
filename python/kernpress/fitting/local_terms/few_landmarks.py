"""Tries few landmarks with leaves, before a fit on many landmarks that would take far longer."""

from dataclasses import replace

import numpy as np

from kernpress.fitting.calibration.blend import Blend
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.local_terms.problem import allows_local_terms
from kernpress.fitting.solvers.size import estimate_residual_noise, select_landmark_count
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.tuning import Tuning, tune_solver

# Enough landmarks for the broad structure, at a cost close to that of one local term.
LANDMARKS_WITH_LEAVES = 512
# Leaves must gain this many times what more landmarks would, since both may explain other parts.
_MIN_GAIN_RATIO = 2


def tune_few_landmarks(data: TrainingData, config: FitConfig, learned: LearnedKernel) -> Tuning:
    tuning = tune_solver(data, replace(config, n_components=LANDMARKS_WITH_LEAVES), learned)
    tuning.trials[0].solver.stopped_by = "leaves"
    return tuning


def compute_required_loss_ratio(
    data: TrainingData, config: FitConfig, learned: LearnedKernel
) -> float | None:
    """Return the fraction of their loss that few landmarks may keep after leaves are added.

    Return None unless the fit would otherwise take at least twice as many, and can have leaves.
    """
    is_automatic = config.n_components is None and not config.is_incremental
    if not (is_automatic and allows_local_terms(data, learned, config)):
        return None
    data = data.with_kernel(learned.kernel)
    count, _ = select_landmark_count(data, config, learned.alpha)
    if count == ALL_ROWS or count < 2 * LANDMARKS_WITH_LEAVES:
        return None
    sizes = np.array([LANDMARKS_WITH_LEAVES, count], float)
    with_few, with_many = learned.alpha + estimate_residual_noise(data, sizes)
    return float(with_many / with_few) ** _MIN_GAIN_RATIO


def compute_loss_ratio(blends: list[Blend]) -> float:
    """Return the largest fraction of an output's held-out loss that remains with its leaves."""
    parts = (blend.leaf_part for blend in blends)
    return max(float(part.remaining_fraction.max()) if part else 1.0 for part in parts)

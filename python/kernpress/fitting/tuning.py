"""Chooses the solver, the validator and alpha for a learned kernel."""

from typing import NamedTuple

import numpy as np

from kernpress._types import Indices
from kernpress.fitting.alpha_selection import select_alpha
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.loss_schedule import create_first_trial, refine_loss
from kernpress.fitting.solvers.factory import create_solver
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial, VarianceValidator
from kernpress.fitting.validation.factory import create_validator


class Tuning(NamedTuple):
    learned: LearnedKernel
    validator: VarianceValidator
    trials: list[Trial]  # one for each set of outputs that is tuned together


def _group_outputs(config: FitConfig, output_count: int) -> list[Indices]:
    outputs = np.arange(output_count)
    is_shared = config.loss.is_joint or config.is_classification
    return [outputs] if is_shared else list(outputs[:, None])


def tune_solver(data: TrainingData, config: FitConfig, learned: LearnedKernel) -> Tuning:
    solver = create_solver(data.with_kernel(learned.kernel), config, learned.alpha)
    validator = create_validator(solver, config)
    trials = []
    for outputs in _group_outputs(config, len(data.outputs)):
        trial = create_first_trial(solver, validator, config, outputs, learned.alpha)
        trials.append(refine_loss(select_alpha(trial, learned, config)))
    return Tuning(learned, validator, trials)

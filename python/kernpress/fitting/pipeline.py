"""The one fitting pipeline, for every loss, size and back end."""

import time
from functools import partial

from kernpress.data.text_features import list_text_parts
from kernpress.fitting.calibration.blend import Blend
from kernpress.fitting.calibration.probabilities import apply_class_weights, calibrate_probabilities
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.local_terms.blocks import add_leaf_terms
from kernpress.fitting.local_terms.few_landmarks import (
    compute_loss_ratio,
    compute_required_loss_ratio,
    tune_few_landmarks,
)
from kernpress.fitting.local_terms.joint import tune_with_local_terms
from kernpress.fitting.missing_targets import remove_sentinels
from kernpress.fitting.replicates import learn_kernel_and_replicates
from kernpress.fitting.result import FitResult, build_result
from kernpress.fitting.text.fit import fit_text_model
from kernpress.fitting.training_data import Dataset, TrainingData, prepare_training_data
from kernpress.fitting.trial import Trial
from kernpress.fitting.tuning import Tuning
from kernpress.model.losses.classes import CalibratedLeastSquares


def fit_model(dataset: Dataset, config: FitConfig) -> FitResult:
    """Fit a model. A step that the given parameters make needless costs no pass over the rows."""
    start = time.perf_counter()
    dataset = remove_sentinels(dataset, config, fit_model)
    if dataset.documents or list_text_parts(config.kernel):
        return fit_text_model(dataset, config, partial(solve_model, start=start))
    with prepare_training_data(dataset, config) as data:
        config = data.standardize_alphas(config)
        return solve_model(*learn_kernel_and_replicates(data, config), config, start)


def solve_model(
    data: TrainingData, learned: LearnedKernel, config: FitConfig, start: float
) -> FitResult:
    """Run the steps that follow the learning of the kernel, in a fit that began at `start`."""
    tuning, blends = fit_blends(data, learned, config)
    blends = [apply_class_weights(blend, data) for blend in blends]
    return build_result(blends, tuning.validator, tuning.learned, config, start)


def fit_blends(
    data: TrainingData, learned: LearnedKernel, config: FitConfig
) -> tuple[Tuning, list[Blend]]:
    """Tune, calibrate and add leaves. Few landmarks are tried first where many would be slow."""

    def calibrate_and_add_leaves(tuning: Tuning) -> list[Blend]:
        return [add_leaf_terms(calibrate(each), tuning.learned, config) for each in tuning.trials]

    if (required_ratio := compute_required_loss_ratio(data, config, learned)) is not None:
        tuning = tune_few_landmarks(data, config, learned)
        if compute_loss_ratio(blends := calibrate_and_add_leaves(tuning)) < required_ratio:
            return tuning, blends
        del tuning, blends  # frees their matrices
    tuning = tune_with_local_terms(data, config, learned)
    return tuning, calibrate_and_add_leaves(tuning)


def calibrate(trial: Trial) -> Blend:
    """Correct a fit by its held-out scores: the probabilities of classes, or the intercept."""
    loss = trial.objective.loss
    if isinstance(loss, CalibratedLeastSquares):
        return calibrate_probabilities(trial, loss)
    offset = loss.compute_offset(trial.compute_residuals)
    return Blend([(1.0, trial)], offset * trial.solver.settings.intercept)

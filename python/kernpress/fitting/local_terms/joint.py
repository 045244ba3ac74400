"""Adds local terms to the kernel of a solve on all rows, where that lowers the held-out loss."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernpress.fitting.alpha_selection import MIN_MEASURABLE_NOISE
from kernpress.fitting.calibration.blend import compute_comparable_losses
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.kernel_learning.selection import refine_with_local_terms
from kernpress.fitting.local_terms.few_landmarks import LANDMARKS_WITH_LEAVES, tune_few_landmarks
from kernpress.fitting.local_terms.problem import (
    LocalFit,
    allows_local_terms,
    fit_local_terms,
    predict_left_out,
)
from kernpress.fitting.local_terms.stages import MIN_RELATIVE_GAIN, HeldOutRows
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.solvers.size import compute_time_penalty, select_landmark_count
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial
from kernpress.fitting.tuning import Tuning, tune_solver
from kernpress.fitting.validation.clusters import ClusterValidator
from kernpress.model.local_terms import create_local_term
from kernpress.model.losses.base import Loss

# Each term in the sum slows down every kernel value, in the fit and in predictions.
_MAX_JOINED_TERMS = 3
# In log RMSE. Clusters overstate the log loss of a solve on all rows by up to about this much.
_CLASS_MARGIN = 0.05


def _find_terms(trials: list[Trial], learned: LearnedKernel, config: FitConfig) -> list[LocalFit]:
    fits = (
        fit_local_terms([(1.0, each)], 0.0, each.objective.loss, learned, config, _MAX_JOINED_TERMS)
        for each in trials
    )
    return [fit for fit in fits if fit]


def _join_terms(learned: LearnedKernel, fits: list[LocalFit], config: FitConfig) -> LearnedKernel:
    """Return the kernel with the fits' terms, after learning the whole sum again."""
    start, sample = time.perf_counter(), learned.sample
    assert sample is not None
    terms = [
        create_local_term(fit.features, stage.term.metric, stage.variance)
        for fit in fits
        for stage in fit.stages
    ]
    kernel, alpha = refine_with_local_terms(
        sample, config, learned.alpha, terms[:_MAX_JOINED_TERMS]
    )
    return replace(
        learned,
        kernel=kernel,
        alpha=alpha,
        sample=replace(sample, rows=sample.rows.with_kernel(kernel)),
        seconds=learned.seconds + time.perf_counter() - start,
    )


def _compute_relative_loss(trial: Trial, baseline: Trial, config: FitConfig) -> float:
    """Return the held-out loss of `trial` over that of `baseline`, under the baseline's loss."""
    data, losses = trial.solver.data, []
    for each in (baseline, trial):
        held_out = each.validate() if data.has_folds else predict_left_out(each, config)
        y = each.targets[data.duplicates.observations.rows[held_out.observations]]
        values = compute_comparable_losses(baseline.objective.loss, held_out, y)
        losses.append(held_out.compute_mean(values))
    return float(losses[1] / losses[0]) if losses[0] > 0 else np.inf


def _tune_exact_solve(data: TrainingData, config: FitConfig, learned: LearnedKernel) -> Tuning:
    """Search the residuals of the solve itself, and repeat it if they show local terms."""
    tuning = tune_solver(data, config, learned)
    # Without noise, the kernel already explains all that neighbours share.
    if learned.alpha < MIN_MEASURABLE_NOISE * learned.alpha_unit:
        return tuning
    if not (fits := _find_terms(tuning.trials, learned, config)):
        return tuning
    joined = tune_solver(data, config, _join_terms(learned, fits, config))
    pairs = zip(joined.trials, tuning.trials, strict=True)
    ratio = np.mean([_compute_relative_loss(*pair, config) for pair in pairs])
    return joined if ratio < 1 - MIN_RELATIVE_GAIN else tuning


class _Comparison(NamedTuple):
    """Changes in log RMSE from the solve on all rows without local terms."""

    joined: float
    leaves: float
    joined_error: float  # the standard error of `joined`
    difference_error: float  # that of `leaves` − `joined`


def _compare_on_clusters(
    data: TrainingData,
    config: FitConfig,
    plain: LearnedKernel,
    joined: LearnedKernel,
    with_leaves: HeldOutRows,
) -> _Comparison:
    assert joined.sample is not None
    clusters = ClusterValidator(data, joined.sample.rows, config.settings.intercept)
    held_out, with_terms = (
        clusters.predict_for_alphas(np.full(len(data.outputs), each.alpha), each.kernel)
        for each in (plain, joined)
    )
    loss, indices = config.loss if config.is_classification else Loss(), held_out.observations
    losses = [
        compute_comparable_losses(loss, replace(held_out, scores=scores), with_leaves.y[indices])
        for scores in (held_out.scores, with_terms.scores, with_leaves.scores[indices])
    ]
    with np.errstate(all="ignore"):
        means = np.array([held_out.compute_mean(each) for each in losses])
        joined_change, leaf_change = np.log(means[1:] / means[0]) / 2
        joined_error, difference_error = (
            np.sqrt(
                held_out.compute_mean((losses[1] / means[1] - losses[other] / means[other]) ** 2)
                / len(indices)
            )
            / 2
            for other in (0, 2)
        )
        return _Comparison(joined_change, leaf_change, joined_error, difference_error)


def _tune_iterative_solve(data: TrainingData, config: FitConfig, learned: LearnedKernel) -> Tuning:
    """Search the residuals of a least squares fit on landmarks, so that only one solve is large.

    The solves on all rows, with and without the terms, are validated on clusters of neighbours.
    The landmarks and their leaves replace both if that is clearly worth the time that it saves.
    """
    pilot_data = replace(data, rows=data.create_pilot_rows(config))
    pilot_config = replace(
        config,
        alphas=np.full(len(data.outputs), learned.alpha),
        n_components=LANDMARKS_WITH_LEAVES,
        landmarks="uniform",
        loss=Loss(),
        uncertainty=False,
    )
    pilot = tune_solver(pilot_data, pilot_config, learned)
    if not (fits := _find_terms(pilot.trials, learned, pilot_config)):
        return tune_solver(data, config, learned)
    # The likelihood of many labels rewards a rough kernel, which fits their log loss worse.
    joined = learned if config.is_classification else _join_terms(learned, fits, config)
    comparison = _compare_on_clusters(pilot_data, config, learned, joined, fits[0].add_stages())
    penalty = compute_time_penalty(data.with_kernel(learned.kernel), LANDMARKS_WITH_LEAVES)
    # Only under the squared error does the pilot show what the leaves of the final fit will gain.
    allows_leaves = (
        config.n_components is None and config.loss.is_quadratic and not config.is_incremental
    )
    max_change = min(
        -_CLASS_MARGIN * config.is_classification,
        comparison.joined + penalty - 2 * comparison.difference_error,
    )
    if allows_leaves and comparison.leaves < max_change:
        return tune_few_landmarks(data, config, learned)
    is_better = comparison.joined < -max(MIN_RELATIVE_GAIN, 2 * comparison.joined_error)
    return tune_solver(data, config, joined if is_better else learned)


def tune_with_local_terms(data: TrainingData, config: FitConfig, learned: LearnedKernel) -> Tuning:
    """Tune the learned kernel or, for a solve on all rows, its sum with local terms."""
    if allows_local_terms(data, learned, config):
        if data.unique_count <= MAX_EXACT_ROWS:
            return _tune_exact_solve(data, config, learned)
        count, _ = select_landmark_count(data.with_kernel(learned.kernel), config, learned.alpha)
        if count == ALL_ROWS:
            return _tune_iterative_solve(data, config, learned)
    return tune_solver(data, config, learned)

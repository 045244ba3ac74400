"""Selects alpha by held-out error, starting from the noise level that was learned."""

from dataclasses import replace

import numpy as np

from kernpress._types import Floats
from kernpress.fitting.alpha_search import pool_errors, search_alphas
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.kernel_learning.learner import MAX_FULL_BATCH_ROWS
from kernpress.fitting.kernel_learning.sampling import MAX_DENSE_SAMPLE_ROWS
from kernpress.fitting.known_noise import estimate_alphas
from kernpress.fitting.solvers.exact import ExactSolver
from kernpress.fitting.solvers.size import estimate_residual_noise
from kernpress.fitting.trial import Trial, Validator
from kernpress.fitting.validation.clusters import ClusterValidator
from kernpress.fitting.validation.folds import FoldValidator, create_folds

# With fewer unique rows, a validation set would be too small to rank alphas.
_MIN_ROWS_FOR_VALIDATION_SET = 40
# Far below this ratio of noise to signal variance, minibatches cannot measure the noise.
MIN_MEASURABLE_NOISE = 1e-3
# With more landmarks each alpha would take seconds to try, so clusters of rows validate it instead.
_MAX_SEARCH_LANDMARKS = 2048
# Clusters lack the distant rows, which favours larger alphas by about this relative RMSE.
_CLUSTER_BIAS = 0.005


def _select_search_validator(trial: Trial, learned: LearnedKernel) -> Validator:
    """Return the fit's validator, or a cheaper one that still ranks the alphas reliably.

    Only ridge regression can do with a cheaper one, since it has no scores to calibrate.
    """
    solver, data = trial.solver, trial.solver.data
    if not trial.objective.loss.is_ridge_regression:
        return trial.validator
    if isinstance(solver, ExactSolver):
        # Clusters find the noise that clipping hid from the learner, without a solve per alpha.
        is_coarse = learned.is_noise_clipped and data.unique_count > MAX_DENSE_SAMPLE_ROWS
        if data.has_folds or not is_coarse:
            return trial.validator
    has_few_landmarks = solver.landmarks.size <= min(_MAX_SEARCH_LANDMARKS, data.unique_count)
    if solver.has_exact_leverage and not solver.uses_all_rows and has_few_landmarks:
        return trial.validator
    can_hold_out = (
        not solver.uses_all_rows
        and has_few_landmarks
        and data.unique_count >= _MIN_ROWS_FOR_VALIDATION_SET
    )
    if not (can_hold_out or data.has_folds):
        assert learned.sample is not None
        return ClusterValidator(data, learned.sample.rows, solver.settings.intercept)
    if data.unique_count < _MIN_ROWS_FOR_VALIDATION_SET:
        return trial.validator
    # All alphas, and then the final fit, share the normal matrix of one training set.
    folds = create_folds(data, is_single=True)
    return FoldValidator(folds) if folds else trial.validator


def _is_learned_alpha_reliable(trial: Trial, learned: LearnedKernel, config: FitConfig) -> bool:
    """Return whether the marginal likelihood's noise level serves without a search."""
    data, loss = trial.solver.data, trial.objective.loss
    if config.gamma is not None or data.has_folds:
        return False
    is_minibatch = data.unique_count > MAX_FULL_BATCH_ROWS
    if loss.is_classification:
        # Its alpha only starts the log loss fit, whose own alpha is then validated.
        return loss.needs_newton_steps and is_minibatch and data.rows.is_differentiable
    return (
        loss.is_quadratic
        and not learned.is_noise_clipped
        and isinstance(trial.solver, ExactSolver)
        and data.rows.outputs() == 1
        and learned.alpha > MIN_MEASURABLE_NOISE * learned.alpha_unit
        # For a small exact fit, a search takes less time than learning the kernel did.
        and not (is_minibatch and data.unique_count <= MAX_DENSE_SAMPLE_ROWS)
    )


def select_alpha(trial: Trial, learned: LearnedKernel, config: FitConfig) -> Trial:
    """Return the trial with the best alphas. Given alphas are kept."""
    solver, loss, sample = trial.solver, trial.objective.loss, learned.sample
    if config.has_known_noise and config.alphas is None and sample is not None:
        is_learned = config.gamma is None and trial.output_count == 1
        return trial if is_learned else trial.with_objective(alphas=estimate_alphas(sample, config))
    if config.alphas is not None or sample is None or not sample.can_estimate_noise:
        return trial
    if loss.is_classification and not solver.data.find_validatable_observations(loss).any():
        return trial
    solver.rows.progress.reach(0.2, "choosing alpha")
    validator = _select_search_validator(trial, learned)
    trials = [trial if validator is trial.validator else replace(trial, validator=validator)]
    ratio, output_count = loss.get_alpha_ratio(), trial.output_count
    min_alpha = loss.get_min_relative_alpha(trial.targets) * learned.alpha_unit

    def get_trial(alphas: float | Floats) -> Trial:
        """Return the trial for these least squares alphas, warm-started from the nearest."""
        scaled = np.full(output_count, np.maximum(ratio * alphas, min_alpha))
        nearest = min(trials, key=lambda t: np.abs(np.log(t.objective.alphas / scaled)).max())
        if not np.allclose(nearest.objective.alphas, scaled, rtol=1e-12, atol=0):
            trials.append(nearest := nearest.with_objective(alphas=scaled))
        nearest.validate()
        return nearest

    def compute_errors(alpha: float) -> Floats:
        return np.sqrt(2 * np.maximum(get_trial(alpha).compute_held_out_losses(), 0))

    start, unit = max(learned.alpha, min_alpha / ratio), learned.alpha_unit
    start_errors = compute_errors(start)
    if _is_learned_alpha_reliable(trial, learned, config):
        return get_trial(start)
    if solver.data.rows.is_primal and loss.is_ridge_regression:
        # No gamma equalises the columns, so there may be a local minimum at each one's variance.
        variances = np.var(sample.rows.X, axis=0, dtype=np.float64) * sample.weight_unit
        scales = np.exp(np.unique(np.rint(np.log(variances[variances > 0]) / 4)) * 4)
        start = unit = min([start, *scales], key=lambda alpha: pool_errors(compute_errors(alpha)))
    alphas, rmse = search_alphas(compute_errors, start, unit)
    if not isinstance(validator, ClusterValidator):
        return get_trial(alphas)

    if pool_errors(start_errors) <= (1 + _CLUSTER_BIAS) * rmse and not solver.data.rows.is_primal:
        alphas = np.minimum(alphas, start)
    if not solver.uses_all_rows and not solver.data.rows.is_primal:
        # Clusters are solved exactly, so add the Nyström residual variance to alpha.
        alphas = alphas + estimate_residual_noise(
            solver.data, np.array([solver.landmarks.size], float)
        )
    return get_trial(alphas)

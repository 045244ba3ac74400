"""Learns the hyperparameters of each candidate kernel, and selects the best."""

import math
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.candidates import (
    HIGH_NOISE_RATIO,
    LOW_NOISE_RATIO,
    add_correlated_noise_term,
    add_noise_prior,
    create_candidate_priors,
)
from kernpress.fitting.kernel_learning.column_features import OUTLIER_RATIO
from kernpress.fitting.kernel_learning.learner import (
    MAX_FULL_BATCH_ROWS,
    MAX_SEARCHED_COLUMNS,
    MIN_GAIN_PER_ROW,
    Learner,
)
from kernpress.fitting.kernel_learning.prior import (
    LOG_COLUMN_STD,
    LOG_SCALE_STD,
    Estimate,
    Prior,
    create_initial_estimate,
)
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.kernel_learning.simplification import (
    complete_binary_indicators,
    convert_to_named_kernel,
    prune_and_round_kernel,
    remove_column,
)
from kernpress.fitting.kernel_learning.trends import remove_unsupported_trends
from kernpress.model.kernel import Formula, Sum, Term

# The standard deviation of the noise added to each of several standardised outputs. Without it,
# the unbounded likelihood of a noise-free output would outweigh all others.
OUTPUT_JITTER_STD = 0.01
# The maximum number of outputs for which a separate kernel is tried. Each takes as long as a
# single-output fit, and its terms slow down every prediction.
MAX_SEPARATE_KERNELS = 8
# The search for separate kernels stops after this many were no better than the shared kernel.
MAX_REJECTED_KERNELS = 3


class _OutputKernel(NamedTuple):
    """A kernel and alpha that were learned on some of the outputs."""

    sample: LearningSample
    kernel: Sum
    alpha: float


def select_kernel(sample: LearningSample, config: FitConfig) -> tuple[Any, float]:
    """Return the learned kernel, and alpha in the units of the training rows' weights."""
    sample = prepare_sample(sample)
    kernel, alpha = _learn_shared_kernel(sample, config)
    if isinstance(kernel, Sum):
        is_auto_regression = (
            config.kernel is None and config.gamma is None and not sample.has_labels
        )
        if is_auto_regression and sample.rows.outputs() > 1 and sample.rows.size() > 2:
            kernel, alpha = _learn_separate_kernels(sample, config, kernel, alpha)
        if not sample.has_missing_values:
            kernel = convert_to_named_kernel(kernel, sample.rows.X.shape[1])
    return kernel, alpha * sample.weight_unit


def refine_with_local_terms(
    sample: LearningSample, config: FitConfig, alpha: float, local_terms: list[Term]
) -> tuple[Sum, float]:
    """Learn the sample's kernel again with these terms, whose amplitudes are fractions of alpha."""
    sample = prepare_sample(sample)
    alpha /= sample.weight_unit
    terms = sample.rows.kernel.terms
    indices = range(len(terms), len(terms) + len(local_terms))
    terms += tuple(Term(alpha * fraction, factors) for fraction, factors in local_terms)
    noise_fraction = max(0.1, 1 - sum(term.amplitude for term in local_terms))
    prior = Prior(Sum(terms), alpha * noise_fraction)
    for index in range(len(terms)):
        prior.add_amplitude_latent(LOG_SCALE_STD, index)
    for factor in prior.kernel.factors:
        prior.add_gamma_latent(LOG_COLUMN_STD, [factor], np.arange(len(factor.gamma)))
        for index in range(len(factor.gamma)):
            prior.add_gamma_latent(LOG_COLUMN_STD / 2, [factor], index)
    prior.add_alpha_latent(LOG_SCALE_STD)
    if has_noise_term := sample.groups is not None or sample.is_time_ordered:
        sample = add_correlated_noise_term([prior], sample)
    learner = _create_learner(sample, config)
    if sample.rows.size() <= MAX_FULL_BATCH_ROWS:
        estimate = learner.fit_full_batch([prior])
    else:
        estimate = learner.refine_local_terms(create_initial_estimate(prior), indices)
    kernel, alpha = estimate.compute_hyperparameters()
    if has_noise_term:
        alpha += kernel.terms[-1].amplitude
        kernel = Sum(kernel.terms[:-1])
    return prune_and_round_kernel(kernel), alpha * sample.weight_unit


def prepare_sample(sample: LearningSample) -> LearningSample:
    """Return the rows and outputs of `sample` from which a likelihood can learn a kernel."""
    return _prepare_outputs(_collapse_constant_groups(sample), sample.has_labels)


def _collapse_constant_groups(sample: LearningSample) -> LearningSample:
    """Keep one row per group if y is constant within every group, as a patient's diagnosis is.

    Otherwise the group effect would explain all of y, and the kernel would learn nothing.
    """
    if sample.groups is None:
        return sample
    continues_group = np.diff(sample.groups) == 0
    differences = np.diff(sample.rows.selected_targets(), axis=0)[continues_group]
    # The targets are standardised, so a smaller difference is a rounding error.
    if not continues_group.any() or np.abs(differences).max() > 1e-9:
        return sample
    first_rows = np.flatnonzero(np.append(True, ~continues_group))
    return replace(sample.select_rows(first_rows), groups=None)


def _prepare_outputs(sample: LearningSample, has_labels: bool) -> LearningSample:
    """Drop the outputs that cannot inform the kernel, and add jitter if several remain.

    Every kernel fits a constant output, and none can predict a class that has one row.
    """
    targets = sample.rows.selected_targets()
    is_informative = np.sum(targets > 0, axis=0) > 1 if has_labels else targets.any(axis=0)
    sample = sample.select_outputs(is_informative)
    if sample.rows.outputs() <= 1:
        return sample
    targets = sample.rows.selected_targets()
    jitter = OUTPUT_JITTER_STD * np.random.default_rng(0).standard_normal(targets.shape)
    return replace(sample, rows=replace(sample.rows, targets=targets + jitter))


def _create_learner(sample: LearningSample, config: FitConfig) -> Learner:
    return Learner(
        sample,
        fit_intercept=config.settings.intercept,
        outputs_share_variance=sample.has_labels,
        seed=config.settings.seed,
    )


def _learn_shared_kernel(sample: LearningSample, config: FitConfig) -> tuple[Any, float]:
    """Return one kernel for all outputs, and alpha in the units of the sample's weights."""
    priors, sample = create_candidate_priors(sample, config)
    has_dependent_rows = sample.groups is not None or sample.is_time_ordered
    has_noise_term = has_dependent_rows and isinstance(priors[0].kernel, Sum)
    if has_noise_term:
        sample = add_correlated_noise_term(priors, sample)
    for prior in priors:
        add_noise_prior(prior, sample, config)

    estimate = _optimize_priors(priors, sample, config)
    kernel, alpha = estimate.compute_hyperparameters()
    if config.kernel is None and estimate.prior is not priors[0] and isinstance(kernel, Sum):
        kernel = _remove_irrelevant_columns(kernel, alpha, _create_learner(sample, config))
    if estimate.prior.normalized_term_count:
        kernel = remove_unsupported_trends(kernel, alpha, _create_learner(sample, config))
    if has_noise_term:
        # New rows belong to other groups or times, so for them that term is independent noise.
        alpha += kernel.terms[-1].amplitude
        kernel = Sum(kernel.terms[:-1])
    if config.kernel is None and len(kernel.terms) > 1:
        kernel = prune_and_round_kernel(kernel)
    if config.kernel is None and sample.columns.categorical_indices:
        kernel = complete_binary_indicators(kernel, sample.rows.X)
    return kernel, alpha


def _remove_irrelevant_columns(kernel: Sum, alpha: float, learner: Learner) -> Sum:
    """Remove each column with outliers, unless that lowers the likelihood.

    A smooth kernel reads raw values, so even a tiny gamma would move the outliers away from all.
    """
    X = learner.sample.rows.X
    with np.errstate(invalid="ignore"):
        low, high = np.quantile(X, [0.05, 0.95], axis=0)
        has_outliers = np.ptp(X, axis=0) > OUTLIER_RATIO * (high - low)
    batch = np.arange(min(len(X), MAX_FULL_BATCH_ROWS))

    @cache
    def compute_loss(kernel: Sum) -> float:
        return learner.compute_loss(create_initial_estimate(Prior(kernel, alpha)), batch)

    for column in np.flatnonzero(has_outliers)[:MAX_SEARCHED_COLUMNS]:
        reduced = remove_column(kernel, int(column))
        # As in Akaike's criterion, a parameter costs one nat.
        if compute_loss(reduced) < compute_loss(kernel) + 1:
            kernel = reduced
    return kernel


def _optimize_priors(priors: list[Prior], sample: LearningSample, config: FitConfig) -> Estimate:
    """Return the best estimate among `priors`, by the optimiser that suits the sample's size."""
    first_prior, other_priors = priors[0], priors[1:]
    has_choices = bool(other_priors) or first_prior.latent_count > 0
    if not (has_choices and sample.rows.outputs() > 0 and sample.can_estimate_noise):
        return create_initial_estimate(first_prior)

    learner = _create_learner(sample, config)
    if config.gamma is not None and not other_priors:
        # Only alpha is free. Validation refines it later, so a smaller batch suffices.
        return replace(learner, max_full_batch_rows=MAX_FULL_BATCH_ROWS // 2).fit_full_batch(priors)
    if (
        sample.rows.size() <= MAX_FULL_BATCH_ROWS
        or isinstance(first_prior.kernel, Formula)
        or first_prior.latent_count < 2
    ):
        return learner.fit_full_batch(priors)
    is_default_kernel = first_prior.normalized_term_count > 0
    if not is_default_kernel:
        return learner.fit_minibatches(learner.select_start(priors))

    estimate = learner.fit_minibatches(create_initial_estimate(first_prior))
    _, alpha = estimate.compute_hyperparameters()
    # If log alpha is closer to the low-noise prior mean than to the high-noise one, y may be so
    # smooth that the kinks of the default kernel's warps limit the accuracy.
    if other_priors and alpha < math.sqrt(LOW_NOISE_RATIO * HIGH_NOISE_RATIO):
        alternative = learner.fit_minibatches(learner.select_start(other_priors))
        if learner.has_lower_validation_error(alternative, estimate):
            return alternative
    return estimate


def _learn_separate_kernels(
    sample: LearningSample, config: FitConfig, shared_kernel: Sum, shared_alpha: float
) -> tuple[Sum, float]:
    """Return a sum of separate kernels for outputs that gain from one, and one for the rest.

    If no output gains enough, return `shared_kernel` and `shared_alpha`.
    """
    _, errors = _solve_full_batch(_OutputKernel(sample, shared_kernel, shared_alpha), config)
    min_gain = MIN_GAIN_PER_ROW * min(sample.rows.size(), MAX_FULL_BATCH_ROWS)
    is_shared = np.ones(sample.rows.outputs(), bool)
    components, rejected_count = [], 0
    for output_index in np.argsort(-errors)[:MAX_SEPARATE_KERNELS]:
        output_sample = sample.select_outputs([output_index])
        kernel, alpha = _learn_shared_kernel(output_sample, config)
        separate_loss = _compute_kernel_loss(kernel, output_sample, config)
        shared_loss = _compute_kernel_loss(shared_kernel, output_sample, config)
        # As in Akaike's criterion, each feature's gamma costs one nat.
        if separate_loss < shared_loss - min_gain - len(kernel.features):
            components.append(_OutputKernel(output_sample, kernel, alpha))
            is_shared[output_index] = False
        else:
            rejected_count += 1
            if rejected_count == MAX_REJECTED_KERNELS:
                break
    if not components:
        return shared_kernel, shared_alpha
    if is_shared.any():
        remaining_sample = sample.select_outputs(is_shared)
        kernel, alpha = _learn_shared_kernel(remaining_sample, config)
        components.append(_OutputKernel(remaining_sample, kernel, alpha))
    return _sum_output_kernels(components, config)


def _sum_output_kernels(components: list[_OutputKernel], config: FitConfig) -> tuple[Sum, float]:
    """Return the sum of the kernels, weighted by signal variance, and the least weighted alpha."""
    weights = np.array([_solve_full_batch(component, config)[0] for component in components])
    weights /= weights.sum()
    terms = tuple(
        Term(term.amplitude * weight, term.factors)
        for weight, component in zip(weights, components, strict=True)
        for term in component.kernel.terms
    )
    return Sum(terms), float(np.min(weights * [component.alpha for component in components]))


def _compute_kernel_loss(kernel: Sum, sample: LearningSample, config: FitConfig) -> float:
    """Return the loss of a fixed kernel on the first rows, minimised over alpha."""
    prior = Prior(kernel)
    add_noise_prior(prior, sample, config)
    return _create_learner(sample, config).fit_full_batch([prior]).loss


def _solve_full_batch(component: _OutputKernel, config: FitConfig) -> tuple[float, Floats]:
    """Return the signal variance, and each output's leave-one-out RMSE, on the first rows.

    The signal variance yᵀ(K + alpha·I)⁻¹y / n is the maximum likelihood scale of the kernel.
    """
    row_count = min(component.sample.rows.size(), MAX_FULL_BATCH_ROWS)
    rows = replace(component.sample.rows, kernel=component.kernel, selection=np.arange(row_count))
    alphas = np.full(rows.outputs(), component.alpha)
    solution, errors, _ = rows.solve_exact(alphas, config.settings.intercept, row_count)
    # The last row of the coefficients is the intercept.
    dual_coefficients = solution[0][:-1]
    return abs(float(np.mean(dual_coefficients * rows.selected_targets()))), rows.rmse(errors)

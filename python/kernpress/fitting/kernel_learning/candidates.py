"""Lists the priors that a configuration allows, and adds the model of the noise to them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.binding import KernelBinder
from kernpress.fitting.kernel_learning.column_features import ColumnFeatures
from kernpress.fitting.kernel_learning.default_kernel import (
    create_default_prior,
    create_delta_formula,
)
from kernpress.fitting.kernel_learning.feature_builder import create_column_features
from kernpress.fitting.kernel_learning.forest import focus_on_class_boundaries
from kernpress.fitting.kernel_learning.learner import MAX_FULL_BATCH_ROWS
from kernpress.fitting.kernel_learning.prior import LOG_SCALE_STD, Prior
from kernpress.fitting.kernel_learning.relevance import select_relevant_columns
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.kernel_learning.sparse import create_sparse_prior
from kernpress.model import maps
from kernpress.model.kernel import Formula, Kernel, Sum, Term
from kernpress.model.parts import RBF, Linear

# The single formulas that kernel="auto" tries, the most often useful first.
AUTO_FORMULA_NAMES = ("matern52", "rbf", "matern32", "matern12")
# The number of initial values tried for an "auto" period, whose likelihood is multimodal: the two
# highest peaks of the periodogram, and twice the period of the highest.
PERIOD_RESTARTS = 3
# The prior mean of alpha / k(x, x) under the default kernel, which is meant for noisy tables.
HIGH_NOISE_RATIO = 0.1
# The prior mean of alpha / k(x, x) under any other kernel, which may also model a simulator.
LOW_NOISE_RATIO = 1e-3
# The prior standard deviation of log alpha under the default kernel: a factor of about 50.
LOG_NOISE_STD = 4.0
# The minimum of alpha / k(x, x) for a classifier. Labels are constant over whole regions, from
# which the likelihood would conclude that there is no noise.
MIN_CLASS_NOISE_RATIO = 0.02


def create_candidate_priors(
    sample: LearningSample, config: FitConfig
) -> tuple[list[Prior], LearningSample]:
    """Return the priors to choose among, and the sample or subsample to learn them on.

    If the default kernel is a candidate, it is the first.
    """
    kernel, gamma, rows = config.kernel, config.gamma, sample.rows
    formulas = [rows.kernel]
    if kernel is None:
        formulas = [replace(rows.kernel, name=name) for name in AUTO_FORMULA_NAMES]
    if not rows.is_differentiable or (rows.is_primal and sample.is_numeric):
        # The formula reads X directly, without feature maps.
        if gamma is not None:
            return [Prior(formula) for formula in formulas], sample
        return [create_sparse_prior(rows.X, formula) for formula in formulas], sample

    columns = create_column_features(sample)
    if isinstance(kernel, Sum):
        return _create_composed_priors(sample, columns, kernel), sample
    if kernel is not None or gamma is not None:
        priors = [KernelBinder(sample, columns).bind_named_kernel(each, gamma) for each in formulas]
        return priors, sample
    relevant = select_relevant_columns(columns, rows.selected_targets())
    if sample.has_labels and rows.size() > MAX_FULL_BATCH_ROWS and rows.outputs() > 0:
        focused, subsample = focus_on_class_boundaries(sample, relevant, config.settings.seed)
        if prior := create_default_prior(columns, focused, has_labels=True):
            return [prior], subsample
    default_prior = create_default_prior(columns, relevant, sample.has_labels)
    return _create_auto_priors(sample, columns, formulas, default_prior), sample


def _create_composed_priors(
    sample: LearningSample, columns: Sequence[ColumnFeatures], kernel: Kernel
) -> list[Prior]:
    """Return the prior of a composed kernel, or one per initial period if a period is "auto"."""
    binder = KernelBinder(sample, columns)
    priors = [binder.bind_composed_kernel(kernel)]
    if binder.auto_period_count:
        for period_rank in range(1, PERIOD_RESTARTS):
            priors.append(KernelBinder(sample, columns, period_rank).bind_composed_kernel(kernel))
    return priors


def _create_auto_priors(
    sample: LearningSample,
    columns: Sequence[ColumnFeatures],
    formulas: Sequence[Formula],
    default_prior: Prior | None,
) -> list[Prior]:
    """Return the default kernel's prior, and those of smooth kernels if y may be noise-free."""
    if default_prior is None:
        return [KernelBinder(sample, columns).bind_named_kernel(formulas[0], None)]
    if sample.has_labels or not all(column.allows_smooth_target for column in columns):
        return [default_prior]
    # The default kernel covers rough functions, so the rougher formulas are omitted.
    formula_count = 2 if sample.rows.size() <= MAX_FULL_BATCH_ROWS else 3
    priors = [default_prior]
    for formula in formulas[:formula_count]:
        priors.append(KernelBinder(sample, columns).bind_named_kernel(formula, None))
    binder = KernelBinder(sample, columns)
    priors.append(binder.bind_composed_kernel(RBF() + Linear(), random_restarts=False))
    return priors


def compute_typical_diagonal(sample: LearningSample, kernel: Any) -> float:
    """Return the median of k(x, x) over the sample, or 1 if that is not positive."""
    median = np.median(sample.rows.subsample(MAX_FULL_BATCH_ROWS).with_kernel(kernel).diagonal())
    return float(median if median > 0 else 1)


def add_noise_prior(prior: Prior, sample: LearningSample, config: FitConfig) -> None:
    """Set `prior.alpha` to the given alpha, or to a prior mean with a latent variable."""
    if config.alphas is not None:
        prior.alpha = float(np.median(config.alphas)) / sample.weight_unit
        return
    if (noise := sample.fixed_noise_variance) is not None:
        # Alpha is the noise over the signal variance, which is expected to be about that of y.
        signal = max(float(np.mean(sample.rows.selected_targets() ** 2)), noise)
        prior.alpha = noise / signal * compute_typical_diagonal(sample, prior.kernel)
        prior.add_alpha_latent(LOG_NOISE_STD)
        return
    if prior.normalized_term_count:
        noise_ratio, std = HIGH_NOISE_RATIO, LOG_NOISE_STD
    else:
        noise_ratio, std = LOW_NOISE_RATIO, 2 * LOG_NOISE_STD
    prior.alpha = noise_ratio * compute_typical_diagonal(sample, prior.kernel)
    latent_index = prior.add_alpha_latent(std)
    # Start from high noise. From low noise, the length scales would shrink to interpolate it.
    prior.initial_values[latent_index] = np.log(HIGH_NOISE_RATIO / noise_ratio)
    if prior.latent_count == 1:
        # With fixed gammas, a column of small scale may only be resolved at a far lower alpha.
        prior.restarts.append({latent_index: -1.5 * std})
    if sample.has_labels:
        prior.min_alpha_ratio = MIN_CLASS_NOISE_RATIO / noise_ratio
        if sample.rows.outputs():
            _tighten_for_rare_classes(prior, sample)


def _tighten_for_rare_classes(prior: Prior, sample: LearningSample) -> None:
    """Shrink the prior's standard deviations and raise alpha if the targets have heavy tails.

    A rare class gives such tails, under which a Gaussian likelihood overstates the evidence.
    """
    squared_norms = np.sum(sample.rows.selected_targets() ** 2, axis=1)
    # The relative variance of a squared Gaussian variable is 2.
    relative_variance = np.var(squared_norms) / np.mean(squared_norms) ** 2
    shrinkage = 2 / max(2, relative_variance)
    prior.stds = [shrinkage * std for std in prior.stds]
    prior.alpha /= shrinkage


def add_correlated_noise_term(priors: Sequence[Prior], sample: LearningSample) -> LearningSample:
    """Append to each prior a term for noise that is shared within a group, or close in time.

    Return the sample with one more column, which that term reads: the group or the row index.
    """
    rows = sample.rows
    feature = maps.create_identity(rows.X.shape[1])
    for prior in priors:
        if sample.groups is not None:
            factor = create_delta_formula(feature)
        else:
            # An Ornstein-Uhlenbeck process, with an initial length scale of 10 rows.
            factor = Formula("matern12", np.array([0.01]), map=(feature,))
            prior.add_gamma_latent(LOG_SCALE_STD, [factor], 0)
        terms = (*prior.kernel.terms, Term(HIGH_NOISE_RATIO, (factor,)))
        prior.kernel = replace(prior.kernel, terms=terms)
        prior.add_amplitude_latent(LOG_SCALE_STD, len(terms) - 1)
    extra_column = sample.source_rows if sample.groups is None else sample.groups
    return replace(sample, rows=replace(rows, X=np.column_stack([rows.X, extra_column])))

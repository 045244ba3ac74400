"""Measures what held-out errors cannot show: other kernels that explain the rows about as well.

Such kernels agree near the training rows. They differ past the last training time, and wherever
few rows determined a hyperparameter.
"""

from dataclasses import replace

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.data.encoders.date import DateEncoder
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.binding import WEAK_LOG_STD
from kernpress.fitting.kernel_learning.candidates import (
    HIGH_NOISE_RATIO,
    LOW_NOISE_RATIO,
    add_noise_prior,
    compute_typical_diagonal,
    create_candidate_priors,
)
from kernpress.fitting.kernel_learning.default_kernel import DELTA_GAMMA
from kernpress.fitting.kernel_learning.learner import MAX_OPTIMIZER_STEPS, MINIBATCH_ROWS, Learner
from kernpress.fitting.kernel_learning.prior import Estimate, Prior
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.kernel_learning.selection import MAX_SEPARATE_KERNELS
from kernpress.fitting.training_data import TrainingData
from kernpress.model import maps
from kernpress.model.drift import Drift
from kernpress.model.error_bars import KNOT_COUNT
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.kernel_ensemble import MAX_SAMPLED_KERNELS, KernelEnsemble
from kernpress.model.posterior import RowPosterior

# Kernels are compared by this power of their likelihood (a fractional posterior). The plain
# likelihood is overconfident when no kernel of the family generated the data.
LIKELIHOOD_POWER = 1 / 3


def _create_learner(sample: LearningSample, config: FitConfig) -> Learner:
    return Learner(sample, config.settings.intercept, False, config.settings.seed)


def _create_priors(data: TrainingData, sample: LearningSample, config: FitConfig) -> list[Prior]:
    """Return the priors that the kernel was learned under, or none if the user gave all of it."""
    if config.gamma is not None or config.is_kernel_fixed or not sample.rows.is_differentiable:
        return []
    unlearned = replace(sample, rows=sample.rows.with_kernel(data.dataset.rows.kernel))
    priors, _ = create_candidate_priors(unlearned, config)
    return [prior for prior in priors if isinstance(prior.kernel, Sum) and prior.latent_count]


def _sample_latents(learner: Learner, start: Estimate) -> list[Floats]:
    """Return MAX_SAMPLED_KERNELS latent vectors from a Metropolis chain that begins at `start`.

    A proposal either adds the difference of two earlier states, which follows the posterior's
    ridges (differential evolution), or changes a few variables at a random scale.
    """
    prior, rng = start.prior, np.random.default_rng(learner.seed)
    batch, size = np.arange(learner.sample.rows.size()), prior.latent_count

    def compute_energy(latent: Floats) -> float:
        loss = learner.compute_loss(Estimate(prior, latent), batch)
        return LIKELIHOOD_POWER * loss + prior.compute_penalty(latent)[0]

    states, energy = [start.latent], compute_energy(start.latent)
    # About 1,000 likelihoods, or 25 between two samples.
    for step in range(MAX_SAMPLED_KERNELS * MAX_OPTIMIZER_STEPS // 3):
        if step % 2:
            first, second = rng.integers(len(states), size=2)
            change = rng.uniform() * (states[first] - states[second])
        else:
            is_changed = rng.uniform(size=size) < max(2 / size, rng.uniform() ** 2)
            change = rng.normal(0, prior.stds) * is_changed * 10 ** rng.uniform(-1.5, 0)
        proposed_energy = compute_energy(states[-1] + change)
        if np.isfinite(proposed_energy) and proposed_energy - energy < rng.exponential():
            states.append(states[-1] + change)
            energy = proposed_energy
        else:
            states.append(states[-1])
    # The first quarter is burn-in.
    indices = np.linspace(len(states) // 4, len(states) - 1, MAX_SAMPLED_KERNELS)
    return [states[index] for index in indices.astype(int)]


def fit_kernel_ensemble(
    data: TrainingData,
    sample: LearningSample,
    config: FitConfig,
    posterior: RowPosterior,
    points: Floats,
    signal_variance: Floats,
) -> KernelEnsemble | None:
    """Sample the kernels that few rows allow, if the held-out errors may not represent new rows.

    That is so with a composed kernel or a categorical column: a term or a level may rest on a
    handful of rows, which the pooled errors ignore. `posterior` is the standardised exact
    posterior at `points`, and `signal_variance` its calibrated scale.
    """
    is_informative = sample.rows.selected_targets().any(axis=0)
    # Under the default kernel, several outputs may have had separate kernels.
    has_one_kernel = config.kernel is not None or len(is_informative) == 1
    if not (
        (isinstance(config.kernel, Sum) or sample.columns.categorical_indices)
        and len(points) <= MINIBATCH_ROWS // 2
        and has_one_kernel
        and is_informative.any()
        and sample.can_estimate_noise
        and np.isfinite(signal_variance).all()
        and (priors := _create_priors(data, sample, config))
    ):
        return None
    sample = sample.select_outputs(is_informative)
    for prior in priors:
        add_noise_prior(prior, sample, config)
    learner = _create_learner(sample, config)
    start = learner.fit_full_batch(priors)
    latents = _sample_latents(learner, start)
    kernels, alphas = zip(*map(start.prior.compute_hyperparameters, latents), strict=True)
    all_alphas = np.tile(posterior.alphas, (1 + len(kernels), 1))
    if config.alphas is None:
        all_alphas[1:] = sample.weight_unit * np.array(alphas)[:, None]
    ensemble = KernelEnsemble(
        kernels,
        all_alphas,
        signal_variance[None],
        points,
        posterior.weights,
        posterior.targets,
        posterior.intercept,
    )
    # The posterior mean of a signal variance, under the scale-invariant prior.
    signals = ensemble.compute_quadratic_forms(sample.rows)[1:] / max(len(points) - 3, 1)
    return replace(ensemble, signal_variances=np.vstack([signal_variance, signals]))


def _find_time_columns(data: TrainingData, points: Floats) -> list[int]:
    """Return the columns of dates, and those of evenly spaced numbers that index the rows.

    `points` are a sample of the unique rows. An index has no repeated value, unless all other
    columns are categorical, as in a panel of series.
    """
    columns, (low, high) = data.dataset.columns, data.duplicates.column_ranges
    ordered = np.setdiff1d(
        np.flatnonzero((high > low)[: columns.count]), columns.categorical_indices
    )
    indices = []
    for j in ordered.tolist():
        times = np.unique(points[~np.isnan(points[:, j]), j])
        if len(times) <= KNOT_COUNT:
            continue
        steps = np.diff(times)
        with np.errstate(all="ignore"):
            multiples = steps / steps.min()
            is_index = (
                (len(times) == len(points) or len(ordered) == 1)
                and multiples.sum() < 2 * data.unique_count
                and np.median(np.abs(multiples - np.rint(multiples))) < 0.01
            )
        if is_index or isinstance(columns.get_encoder(j), DateEncoder):
            indices.append(j)
    return indices


def _remove_aperiodic_dependence(kernel: Sum | Formula, column: int) -> tuple[Term, ...]:
    """Return the terms of `kernel`, whose stationary factors read only cycles of `column`."""

    def convert(factor: Formula) -> Formula:
        if factor.name != "categorical" and not factor.is_stationary:
            return factor
        is_kept = [feature.column != column or feature.is_cyclic for feature in factor.map]
        return replace(factor, gamma=factor.gamma * is_kept)

    return tuple(Term(a, tuple(map(convert, factors))) for a, factors in kernel.terms)


def _estimate_rates(
    sample: LearningSample, config: FitConfig, column: int, low: float, high: float
) -> Floats:
    """Return each output's variance per unit of time, if a random walk replaced the learned trend.

    If the learned kernel is clearly more likely than that model, the rate shrinks in proportion.
    So it vanishes for a series that is stationary or smooth.
    """
    kernel, learner = sample.rows.kernel, _create_learner(sample, config)
    unit = compute_typical_diagonal(sample, kernel)
    # Far below its length scale, an Ornstein-Uhlenbeck process of variance a is a random walk of
    # rate 2a / length_scale.
    length_scale = 8 * (high - low)
    time = maps.create_warp(column, (low, high), (0, (high - low) / length_scale), 0)
    walks = [Term(unit, (Formula("laplacian", np.ones(1), map=(time,)),))]
    if levels := tuple(map(maps.create_identity, sample.columns.categorical_indices)):
        # Each series of a panel may also have its own walk.
        equality = Formula("categorical", np.full(len(levels), DELTA_GAMMA), map=levels)
        walks.append(Term(HIGH_NOISE_RATIO * unit, (*walks[0].factors, equality)))

    learned = Prior(Sum(kernel.terms), LOW_NOISE_RATIO * unit)
    alternative = Prior(Sum((*walks, *_remove_aperiodic_dependence(kernel, column))), learned.alpha)
    for prior in (learned, alternative):
        prior.initial_values[prior.add_alpha_latent(2 * WEAK_LOG_STD)] = np.log(10)
    for index in range(len(walks)):
        alternative.add_amplitude_latent(WEAK_LOG_STD, index)
    estimate = learner.fit_full_batch([alternative])
    # The learned kernel was chosen on these rows, so a walk must lose by more than chance: a
    # likelihood ratio of 20, as in a test for a unit root at the 5% level.
    excess_loss = max(estimate.loss - learner.fit_full_batch([learned]).loss - np.log(20), 0)

    kernel, alpha = estimate.compute_hyperparameters()
    rows, amplitude = sample.rows.with_kernel(kernel), sum(a for a, _ in kernel.terms[: len(walks)])
    (coefficients, _), *_ = rows.solve_exact(
        np.full(rows.outputs(), alpha), learner.fit_intercept, 0
    )
    signals = np.abs(np.mean(coefficients[:-1] * rows.selected_targets(), axis=0))
    rates = 2 * amplitude * signals / length_scale
    return np.asarray(rates * np.exp(-excess_loss))


def fit_drift(
    data: TrainingData,
    sample: LearningSample,
    config: FitConfig,
    rows: Indices,
    responses: Floats,
    weights: Floats,
) -> Drift | None:
    """Estimate the random walk in each time column that a learned kernel may have smoothed over.

    `rows` are distinct, in random order. `responses` (m, k) are their targets on the scale of the
    raw scores, and `weights` the inverse noise variances of those, up to a factor.
    """
    if config.gamma is not None or config.is_kernel_fixed or not sample.rows.is_differentiable:
        return None
    points = data.select_rows(rows).on_host()
    X = np.asarray(points.points(points.source_rows()), float)
    columns = _find_time_columns(data, X)
    if not columns or isinstance(config.kernel, Sum) and not _create_priors(data, sample, config):
        return None
    X, responses, weights = X[:MINIBATCH_ROWS], responses[:MINIBATCH_ROWS], weights[:MINIBATCH_ROWS]
    units = np.ptp(responses, axis=0)
    varying = np.flatnonzero(units)
    targets = (responses - responses[0] * config.settings.intercept) / np.where(units, units, 1)
    sample = replace(
        sample,
        rows=replace(sample.rows, X=X, targets=targets, weights=weights / weights.mean()),
        scatter=np.zeros_like(targets),
        degrees_of_freedom=np.zeros(len(X)),
        noise_variances=None,
    )
    ranges = np.array(data.duplicates.column_ranges[:, columns], float)
    rates = np.zeros((len(columns), len(units)))
    # Many outputs share one fit, in which each has its own scale.
    for outputs in varying[:, None] if len(varying) <= MAX_SEPARATE_KERNELS else [varying]:
        for index, column in enumerate(columns):
            rates[index, outputs] = _estimate_rates(
                sample.select_outputs(outputs), config, column, *ranges[:, index]
            )
    with np.errstate(over="ignore", invalid="ignore"):
        rates *= units**2
    return Drift(np.array(columns), ranges, rates) if np.isfinite(rates).all() else None

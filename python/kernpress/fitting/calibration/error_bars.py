"""Calibrates a posterior, so that its error bars and intervals match the held-out errors."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.blas import serial_blas
from kernpress.fitting.alpha_selection import MIN_MEASURABLE_NOISE
from kernpress.fitting.calibration.blend import Blend
from kernpress.fitting.calibration.kernel_uncertainty import fit_drift, fit_kernel_ensemble
from kernpress.fitting.calibration.leaf_variances import add_leaf_variances
from kernpress.fitting.calibration.level_noise import stack_level_effects
from kernpress.fitting.calibration.noise_profile import fit_noise_profile
from kernpress.fitting.config import FitConfig
from kernpress.fitting.duplicates import Partition
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.solvers.base import MIN_ALPHA, RidgeProblem
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial, VarianceValidator
from kernpress.fitting.validation.held_out import MAX_CALIBRATION_ROWS, HeldOutPredictions
from kernpress.model.error_bars import KNOT_COUNT, ErrorBars, apply_profile_factors
from kernpress.model.link import Exp, compute_observation_variances
from kernpress.model.posterior import Posterior, RowPosterior

# Residuals are rarely Gaussian, so their scale is matched at the most common interval level.
_CALIBRATION_LEVEL = 0.9
# With fewer errors their quantile is too noisy, and their mean square is used instead.
_MIN_ROWS_FOR_QUANTILE = 100
# This many examples give the noise at a training row to within a few percent.
_MAX_DUPLICATE_EXAMPLES = 400
# Each learned parameter lowers the held-out squared error by about this over the number of rows.
_OPTIMISM_PER_PARAMETER = 4
# The prior pools the length scales of further columns, so they add no free parameters.
_MAX_FREE_COLUMNS = 12


class _Measurements(NamedTuple):
    """Single measurements, each with a standardised score and its posterior variance."""

    rows: Indices
    weights: Floats
    is_training_row: Any  # whether the fit that predicted it had seen its x
    scores: Floats
    variances: Floats


def estimate_signal_variance(squared_errors: Floats) -> Floats:
    """Estimate each output's signal variance from squared errors standardised for a signal of 1."""
    mean = np.asarray(squared_errors.mean(axis=0))
    if len(squared_errors) < _MIN_ROWS_FOR_QUANTILE:
        return mean
    normal_quantile = NormalDist().inv_cdf((1 + _CALIBRATION_LEVEL) / 2)
    matched = np.quantile(squared_errors, _CALIBRATION_LEVEL, axis=0) / normal_quantile**2
    return np.where(matched > 0, matched, mean)


def create_posterior_problem(trial: Trial) -> RidgeProblem:
    """Return the ridge problem whose posterior is the Laplace approximation at the solution."""
    solver, loss, solution = trial.solver, trial.objective.loss, trial.solve()
    if solution.scores is None:
        return solution.last_step.problem
    problem, scaling = RidgeProblem(trial.objective.alphas), solver.data.scaling
    y, weights = solver.get_targets(problem), solver.get_weights(problem)
    information = loss.compute_expected_curvature(scaling.restore_scores(solution.scores.at_rows))
    if information is not None:
        return RidgeProblem(problem.alphas * scaling.alpha_scale, y, weights * information)
    curvatures = loss.compute_curvature(solution.scores.at_rows, y)
    return RidgeProblem(problem.alphas * float(weights.sum() / (weights * curvatures).sum()))


def _expand_measurements(
    data: TrainingData, held_out: HeldOutPredictions, leaves_duplicates_in: bool
) -> _Measurements:
    """Repeat each observation by its count, scaled down if the counts are large."""
    assert held_out.variances is not None
    observations, indices = data.duplicates.observations, held_out.observations
    counts = observations.counts[indices]
    repeats = np.ceil(counts * min(1, MAX_CALIBRATION_ROWS / counts.sum())).astype(int)
    fields: Any = (
        observations.rows[indices],
        observations.weights[indices] / counts,
        observations.is_repeated()[indices] & leaves_duplicates_in,
        held_out.scores,
        held_out.variances,
    )
    return _Measurements(*(np.repeat(values, repeats, axis=0) for values in fields))


def _add_duplicate_examples(
    held_out: _Measurements, trial: Trial, posterior: RowPosterior
) -> _Measurements:
    """Append some training errors, because new rows will duplicate old ones if those do."""
    data, landmarks = trial.solver.data, trial.solver.landmarks
    singles = np.flatnonzero(~held_out.is_training_row)
    duplicate_ratio = data.rows.size() / data.unique_count - 1
    chosen = singles[: min(_MAX_DUPLICATE_EXAMPLES, int(len(singles) * duplicate_ratio))]
    # A handful of examples would not move the profile from its prior.
    if len(chosen) <= KNOT_COUNT or 2 * len(singles) < len(held_out.rows):
        return held_out
    rows = data.select_rows(held_out.rows[chosen]).on_host()
    examples = _Measurements(
        held_out.rows[chosen],
        held_out.weights[chosen],
        np.full(len(chosen), True),
        rows.predict(landmarks, trial.solve().coefficients),
        posterior.compute_variances(rows, landmarks),
    )
    return _Measurements._make(map(np.concatenate, zip(held_out, examples, strict=True)))


def _estimate_optimism(config: FitConfig, column_count: int, n: int, is_noisy: Any) -> Floats:
    """Estimate the ratio of squared errors on new rows to those on rows the kernel has seen.

    It has the form of Akaike's correction, with a size that suits standard test functions. Without
    noise, a parameter changes the errors by a factor, and counts twice.
    """
    parameter_count = int(config.alphas is None)
    if config.gamma is None and not config.is_kernel_fixed:
        parameter_count += 1 + min(column_count, _MAX_FREE_COLUMNS)
    return np.asarray((1 + _OPTIMISM_PER_PARAMETER * parameter_count / n) ** (2 - is_noisy))


def _replace_imputed_errors(errors: Floats, variances: Floats, is_imputed: Any) -> None:
    """Replace the errors (m, k) of imputed targets by rescaled errors of observed ones, in place.

    An imputed target has no noise, so its own error would narrow the intervals.
    """
    for column, deviations, mask in zip(errors.T, np.sqrt(variances.T), is_imputed.T, strict=True):
        if not mask.all():
            column[mask] = deviations[mask] * np.resize((column / deviations)[~mask], mask.sum())


def _calibrate(
    data: TrainingData, config: FitConfig, measurements: _Measurements, count: int, alphas: Floats
) -> ErrorBars:
    """Fit error bars to the first `count` measurements. The rest only shape the noise profile."""
    rows, weights, is_training_row, scores, variances = measurements
    points, y = data.select_rows(rows).on_host(), data.y[data.source_rows[rows]]
    means, link = data.scaling.restore_scores(scores), config.loss.create_link(1.0)
    if isinstance(link, Exp):
        means = link.compute_means(means)
    noise = alphas / weights.mean()
    own_variances = compute_observation_variances(link, means, variances, alphas / weights[:, None])
    typical_variances = compute_observation_variances(link, means, variances, noise)

    prior_variance = np.median(points.diagonal())
    size = data.full_rows.size() if data.full_rows else data.unique_count
    is_noisy = noise > MIN_MEASURABLE_NOISE * prior_variance
    optimism = _estimate_optimism(config, data.dataset.columns.count, max(size, count), is_noisy)
    # A constant output shows no scale, so its own size stands in for one error among its rows.
    is_varying = np.ptp(y, axis=0) > 0
    synthetic = np.outer((-1) ** np.arange(len(y)), np.where(y[0], y[0], 1) / len(y))
    errors = np.where(
        is_varying, (y - means) * np.sqrt(optimism), synthetic * np.sqrt(typical_variances)
    )
    if (is_imputed := data.dataset.is_imputed) is not None:
        _replace_imputed_errors(errors, own_variances, is_imputed[data.source_rows[rows]])
    unit = np.abs(errors).max(axis=0) + np.finfo(float).tiny
    with np.errstate(over="ignore"):
        signal = estimate_signal_variance(((errors / unit) ** 2 / own_variances)[:count]) * unit**2

    X, clusters = points.X[points.source_rows()], data.label_correlated_rows(rows)
    X = X[:, :-1] if data.dataset.has_document_column else X
    categorical_indices = data.dataset.columns.categorical_indices
    with serial_blas():
        profiles = [
            fit_noise_profile(X, *output, is_training_row, clusters, rows, categorical_indices)
            for output in zip(means.T, typical_variances.T, errors.T, strict=True)
        ]
    *fields, level_tables = zip(*profiles, strict=True)
    inputs, knots, coefficients, log_factors, fractions = map(np.array, fields)
    reference = np.quantile(typical_variances, _CALIBRATION_LEVEL, axis=0)
    scales = apply_profile_factors(log_factors.T, typical_variances, reference)
    # A fit that chose its own alpha cannot distinguish a signal weaker than the noise from none.
    can_mask = config.alphas is None and config.loss.is_quadratic and not data.rows.is_primal
    return ErrorBars(
        signal_variance=signal,
        noise_variance=noise,
        masked_variance=np.maximum(noise - prior_variance, 0) * can_mask,
        reference_variance=reference,
        likelihood_terms=np.full((3, len(noise)), np.nan),
        standardized_errors=(errors / np.sqrt(own_variances))[:count],
        conformity_scores=(errors / scales)[:count],
        effective_sample_fraction=fractions * is_varying,
        profile_inputs=inputs,
        profile_knots=knots,
        profile_coefficients=coefficients,
        level_effects=stack_level_effects(list(level_tables)),
        has_correlated_outputs=len(noise) > 1,
    )


def _compute_working_responses(
    data: TrainingData, config: FitConfig, held_out: HeldOutPredictions
) -> tuple[Indices, Floats, Floats]:
    """Return the unique held-out rows, their targets on the scale of raw scores, and weights."""
    observations = data.duplicates.observations
    rows, weights = observations.rows[held_out.observations], held_out.weights
    responses = data.y[data.source_rows[rows]]
    if isinstance(link := config.loss.create_link(1.0), Exp):
        scores = data.scaling.restore_scores(held_out.scores)
        means = link.compute_means(scores)
        responses = scores + responses / means - 1
        weights = weights * means[:, 0] ** (2 - link.variance_power)
    unique_rows = Partition.from_keys(observations.unique_rows[held_out.observations])
    return rows[unique_rows.first_rows], *unique_rows.aggregate(responses, weights)


def fit_error_bars(
    tuned: Trial,
    final: Trial,
    validator: VarianceValidator,
    config: FitConfig,
    blend: Blend,
    sample: LearningSample | None,
) -> tuple[Posterior, ErrorBars]:
    """Return the standardised posterior of the `final` trial, and error bars in y's units.

    They are calibrated on the `tuned` trial, which differs if it had only a sample of the rows.
    `blend` holds what was added to the trial's scores, and `sample` what the kernel was learned
    on, if anything was.
    """
    data, loss = tuned.solver.data, config.loss
    data.rows.progress.reach(0.9, "estimating error bars")
    final_problem = create_posterior_problem(final)
    posterior, _ = final.solver.build_posterior(final_problem, config.is_incremental)
    problem = final_problem if tuned is final else create_posterior_problem(tuned)
    held_out = validator.predict_with_variances(tuned, problem)
    held_out = replace(held_out, scores=held_out.scores + blend.offsets)
    alphas, fractions = np.maximum(problem.alphas, MIN_ALPHA), None
    if blend.leaf_part:
        held_out, fractions = add_leaf_variances(held_out, blend.leaf_part, tuned.solver, problem)
        alphas = alphas * fractions

    if config.has_known_noise:
        alphas = final_problem.alphas
        signal, noise = 1 / (alphas * data.scaling.weight_unit), alphas * np.mean(1 / data.weights)
        bars = ErrorBars.from_gaussian(signal, noise)
    else:
        leaves_duplicates_in = isinstance(posterior, RowPosterior) and not data.has_folds
        measurements = _expand_measurements(data, held_out, leaves_duplicates_in)
        count = len(measurements.rows)
        if isinstance(posterior, RowPosterior) and leaves_duplicates_in and loss.is_quadratic:
            measurements = _add_duplicate_examples(measurements, tuned, posterior)
        bars = _calibrate(data, config, measurements, count, alphas)
        bars = replace(bars, noise_fractions=fractions)
    if sample is not None:
        responses = _compute_working_responses(data, config, held_out)
        bars = replace(bars, drift=fit_drift(data, sample, config, *responses))
        if type(posterior) is RowPosterior and loss.is_quadratic and not data.has_folds:
            with np.errstate(all="ignore"):
                signal = bars.signal_variance / data.scaling.scale**2
            points = final.solver.landmarks.points
            ensemble = fit_kernel_ensemble(data, sample, config, posterior, points, signal)
            bars = replace(bars, ensemble=ensemble)
    return posterior, _add_likelihood_terms(bars, final, posterior)


def _add_likelihood_terms(bars: ErrorBars, final: Trial, posterior: Posterior) -> ErrorBars:
    terms = bars.likelihood_terms.copy()
    terms[0] = final.solver.rows.size()
    if final.objective.loss.is_quadratic:
        terms[1:] = final.solver.compute_evidence(final.solve().last_step, posterior)
        with np.errstate(over="ignore"):
            terms[2] *= final.solver.data.scaling.scale**2
    return replace(bars, likelihood_terms=terms)

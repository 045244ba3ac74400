"""Fits the noise profile: how the magnitude of held-out errors depends on the row.

The model is a gamma regression with a log link, of the absolute standardised errors on a sum of
piecewise-linear functions of single inputs. Each input's coefficients have their own prior
variance, found by MacKay's evidence updates, so the function of an irrelevant input stays flat.
A categorical column with more levels than knots has a scale per level instead (level_noise.py).
"""

from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.passes import factor, inverse_diagonal, solve_root
from kernpress.fitting.calibration.level_noise import fit_level_effects
from kernpress.model.error_bars import (
    DERIVED_INPUTS,
    KNOT_COUNT,
    LOG_VARIANCE_INPUT,
    PREDICTION_INPUT,
    compute_profile_basis,
    gather_profile_inputs,
)

# Columns of X in a profile. Its system then has at most 280 unknowns, which one thread factors.
MAX_COLUMNS = 32
# The prior variance of a coefficient before any update: a ramp changes the scale by about 15%.
INITIAL_PRIOR_VARIANCE = 0.02
# The weight, in coefficients, of a hyperprior that keeps each prior variance above zero.
HYPERPRIOR_WEIGHT = 0.01
# An error counts as at most this multiple of its expected magnitude, which keeps Fisher scoring
# stable on heavy-tailed noise.
MAX_ERROR_RATIO = 8
# For the prediction, in mean absolute errors, and for its log variance. A leave-one-out prediction
# depends slightly on the row's own error, and closer knots would fit that leak.
MIN_KNOT_SPACING = 0.2


class NoiseProfile(NamedTuple):
    """The noise profile of one output, on c inputs and fitted to n errors."""

    inputs: Indices  # (c,): column indices or DERIVED_INPUTS
    knots: Floats  # (c, KNOT_COUNT)
    coefficients: Floats  # (c, KNOT_COUNT + 1)
    log_factors: Floats  # (n,): the profile at each row, approximately as if it were left out
    effective_sample_fraction: float  # the effective sample size divided by n
    level_table: Floats  # (p, 3): the column, code and log factor of each level that has one


def _screen_columns(points: Any, magnitudes: Floats) -> Indices:
    """Return up to MAX_COLUMNS columns of dense `points`, and none of sparse ones.

    Columns are ranked by how well the error `magnitudes` correlate with two indicators: that the
    value is above its mean, and that its absolute deviation is above the mean absolute deviation.
    """
    if not isinstance(points, np.ndarray):
        return np.arange(0)
    if points.shape[1] <= MAX_COLUMNS:
        return np.arange(points.shape[1])
    values = np.nan_to_num(points - np.fmin.reduce(points))
    deviations, relevance = values - values.mean(axis=0), np.zeros(points.shape[1])
    for signs in map(np.sign, (deviations, np.abs(deviations) - np.abs(deviations).mean(axis=0))):
        covariances = (magnitudes - magnitudes.mean()) @ signs
        relevance += covariances**2 / (signs.var(axis=0) + 1 / len(signs))
    return np.argsort(-relevance, kind="stable")[:MAX_COLUMNS]


def _select_knots(values: Floats, is_categorical: bool, spacing: float) -> Floats:
    """Return the most frequent levels or the quantiles of `values`, padded with NaN to KNOT_COUNT.

    If `spacing` is positive, the distances between knots are rounded to multiples of it.
    """
    values = values[~np.isnan(values)]
    knots, counts = np.unique(values, return_counts=True)
    if is_categorical:
        knots = knots[np.argsort(-counts, kind="stable")[:KNOT_COUNT]]
    elif len(knots) > KNOT_COUNT:
        knots = np.unique(np.quantile(values, np.linspace(0.01, 0.99, KNOT_COUNT)))
    if spacing:
        knots = knots[0] + np.unique(np.rint((knots - knots[0]) / spacing)) * spacing
    return np.append(knots, np.full(KNOT_COUNT - len(knots), np.nan))


def _compute_cluster_weights(magnitudes: Floats, clusters: Indices) -> Floats:
    """Return each row's weight 1 / (1 + (m − 1)·ρ), the reciprocal of Kish's design effect.

    m is the size of the row's cluster, and ρ the intraclass correlation of `magnitudes`.
    """
    _, labels, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    deviations = np.minimum(magnitudes, MAX_ERROR_RATIO) - 1
    pair_products = np.sum(np.bincount(labels, deviations) ** 2) - np.sum(deviations**2)
    correlation = pair_products / (np.sum(sizes * (sizes - 1.0)) * np.mean(deviations**2) or 1)
    return np.asarray(1 / (1 + (sizes[labels] - 1) * np.clip(correlation, 0, 1)))


def _fit_gamma_regression(
    basis: Floats, groups: Indices, magnitudes: Floats, weights: Floats, iteration_count: int = 8
) -> tuple[Floats, Floats]:
    """Fit ln E[magnitudes] = intercept + basis·coefficients by Fisher scoring.

    `basis` (n, p) is centred, and coefficients with the same label in `groups` share a prior
    variance. Returns the coefficients, and approximate leave-one-out values of basis·coefficients.
    """
    weighted_basis = basis.T * weights
    normal_matrix = weighted_basis @ basis
    prior_variances = np.full(groups.max() + 1, INITIAL_PRIOR_VARIANCE)
    log_factors, intercept = np.zeros(len(magnitudes)), 0.0
    for _ in range(iteration_count):
        residuals = np.minimum(magnitudes / np.exp(intercept + log_factors), MAX_ERROR_RATIO) - 1
        # π/2 − 1 is the dispersion for Gaussian errors. Real errors rarely have lighter tails.
        ridge = max(residuals.var(), np.pi / 2 - 1) / prior_variances[groups]
        ldlt = factor(normal_matrix, ridge, threads=1)
        right_side = weighted_basis @ (log_factors + residuals)
        whitened = solve_root(ldlt, right_side[:, None], threads=1)
        coefficients = solve_root(ldlt, whitened, threads=1, transposed=True)[:, 0]
        intercept, log_factors = intercept + residuals.mean(), basis @ coefficients
        # MacKay's update: a group's squared norm over its effective number of parameters.
        parameter_counts = np.bincount(groups, 1 - ridge * inverse_diagonal(ldlt, threads=1))
        prior_variances = (
            np.bincount(groups, coefficients**2) + HYPERPRIOR_WEIGHT * INITIAL_PRIOR_VARIANCE**2
        ) / (parameter_counts + HYPERPRIOR_WEIGHT)
    # The cap limits a row's leave-one-out correction to its residual.
    leverages = np.minimum(np.sum(solve_root(ldlt, basis.T, threads=1) ** 2, axis=0), 1 / 2)
    return coefficients, log_factors - residuals * leverages / (1 - leverages)


def _fit_coefficients(basis: Floats, magnitudes: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return a profile's coefficients and log factors, for the `basis` (n, c·KNOT_COUNT)."""
    coefficients = np.zeros((basis.shape[1] // KNOT_COUNT, KNOT_COUNT + 1))
    if not len(varying := np.flatnonzero(np.ptp(basis, axis=0))):
        return coefficients, np.zeros(len(basis))
    input_indices, function_indices = np.divmod(varying, KNOT_COUNT)
    basis_means = basis.mean(axis=0)[varying]
    solution, log_factors = _fit_gamma_regression(
        basis[:, varying] - basis_means, input_indices, magnitudes, weights
    )
    coefficients[input_indices, function_indices] = solution
    # The first input's constant function undoes the centring.
    coefficients[0, -1] = -basis_means @ solution
    return coefficients, log_factors


def fit_noise_profile(
    points: Any,
    means: Floats,
    variances: Floats,
    errors: Floats,
    is_training_row: Any,
    clusters: Indices,
    rows: Indices,
    categorical_indices: list[int],
) -> NoiseProfile:
    """Fit the noise profile of one output to its held-out `errors` (n,) at the rows `points`.

    `means` and `variances` are the held-out predictive ones. `is_training_row` says whether the
    fit that predicted a row had a duplicate of it. Errors with the same label in `clusters` may be
    correlated, and those with the same label in `rows` are duplicates of one observation.
    """
    magnitudes = np.abs(errors) / np.sqrt(variances)
    magnitudes = magnitudes / magnitudes.mean() if magnitudes.any() else np.ones_like(magnitudes)
    columns = _screen_columns(points, np.minimum(magnitudes, MAX_ERROR_RATIO))
    inputs = np.append(columns, DERIVED_INPUTS)
    values = gather_profile_inputs(points, means, variances, is_training_row, inputs)
    is_categorical, spacings = np.isin(inputs, categorical_indices), np.zeros(len(inputs))
    spacings[inputs == PREDICTION_INPUT] = MIN_KNOT_SPACING * np.abs(errors).mean()
    spacings[inputs == LOG_VARIANCE_INPUT] = MIN_KNOT_SPACING
    knots = np.array(list(map(_select_knots, values.T, is_categorical, spacings, strict=True)))
    level_codes = {
        j: points[:, j]
        for j in (categorical_indices if isinstance(points, np.ndarray) else ())
        if len(np.unique(points[:, j])) > KNOT_COUNT
    }
    knots[np.isin(inputs, list(level_codes))] = np.nan

    basis = compute_profile_basis(values, knots, is_categorical)[..., :-1].reshape(len(values), -1)
    weights = _compute_cluster_weights(magnitudes, clusters)
    # Backfitting. The levels go first, since the prediction could partly stand in for a level.
    signed, log_factors = np.copysign(magnitudes, errors), np.zeros(len(errors))
    for _ in range(2 if level_codes else 1):
        residuals = signed / np.exp(log_factors)
        table, offsets = fit_level_effects(
            level_codes, residuals, weights, clusters, rows, MAX_ERROR_RATIO
        )
        ratios = magnitudes / np.exp(offsets)
        coefficients, log_factors = _fit_coefficients(basis, ratios / ratios.mean(), weights)
    return NoiseProfile(inputs, knots, coefficients, log_factors + offsets, weights.mean(), table)

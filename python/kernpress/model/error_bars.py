"""The calibration that converts posterior variances to error bars and intervals in y's units.

A prediction interval is mean + scale(x)·[q_low, q_high]. The scale is the predictive standard
deviation times a factor from the *noise profile*, an additive model of heteroscedastic noise. The
quantiles are those of the *conformity scores*: held-out errors divided by their scales.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import issparse
from scipy.special import ndtri, stdtr, stdtrit

from kernpress._types import Floats, Indices
from kernpress.model.drift import Drift
from kernpress.model.kernel_ensemble import KernelEnsemble
from kernpress.model.output_correlation import estimate_loadings

# Knots for each input of the noise profile. Part of the file format.
KNOT_COUNT = 8
# The noise profile's inputs other than X's columns: the prediction, the logarithm of its variance,
# and whether x is a training row. Part of the file format.
DERIVED_INPUTS = PREDICTION_INPUT, LOG_VARIANCE_INPUT, IS_TRAINING_ROW_INPUT = -3, -2, -1
# The weight, in observations, of the t distribution that is mixed with the conformity scores. It
# decides the quantiles that are too extreme to estimate from the scores alone.
_PRIOR_SCORE_COUNT = 20
# Of that t distribution, so that its tails stay heavy however many scores there are.
_MAX_DEGREES_OF_FREEDOM = 4
# Rows whose basis functions are held at once, about 10 MB for 35 inputs.
_BLOCK_ROWS = 4096


def gather_profile_inputs(
    points: Any, means: Floats, variances: Floats, is_training_row: Any, inputs: Indices
) -> Floats:
    """Return the (n, c) values of `inputs`, which are column indices or `DERIVED_INPUTS`."""
    derived = np.column_stack([means, np.log(variances + np.finfo(float).tiny), is_training_row])
    values = derived[:, inputs.clip(max=-1)]
    if (is_column := inputs >= 0).any():
        columns = points[:, inputs[is_column]]
        values[:, is_column] = columns.toarray() if issparse(columns) else columns
    return values


def compute_profile_basis(values: Floats, knots: Floats, is_categorical: Any) -> Floats:
    """Evaluate the basis functions of the noise profile at `values` (n, c): (n, c, KNOT_COUNT + 1).

    A numeric input has a ramp from 0 to 1 between each pair of adjacent knots, and a missing-value
    indicator. A categorical input has an indicator for the level at each knot. The last function
    is the constant 1. Unused knots are NaN, and give functions that are 0.
    """
    basis, values = np.ones((*values.shape, KNOT_COUNT + 1)), values[..., None]
    with np.errstate(all="ignore"):
        fractions = (values - knots[:, :-1]) / np.diff(knots)
    basis[..., :-2] = np.fmin(np.fmax(fractions, 0), 1) * (np.diff(knots) > 0)
    basis[..., -2:-1] = np.isnan(values)
    basis[:, is_categorical, :-1] = values[:, is_categorical] == knots[is_categorical]
    return basis


def apply_profile_factors(
    log_factors: Floats, variances: Floats, reference_variance: Floats
) -> Floats:
    """Return the scales exp(log_factors)·√variances.

    The factors were learned on variances up to about `reference_variance`, so a factor below 1
    does not shrink the part of a variance that exceeds it.
    """
    squared_factors = np.exp(2 * log_factors)
    excess = np.maximum(variances - reference_variance, 0)
    return np.asarray(
        np.sqrt(squared_factors * variances + np.maximum(1 - squared_factors, 0) * excess)
    )


def _compute_lower_quantile(scores: Floats, effective_fraction: float, probability: float) -> float:
    """Return a quantile below the median of the mixture of `scores` and a t distribution."""
    effective_count = effective_fraction * len(scores)
    # Leave-one-out errors of one fit are correlated, so each gives half a degree of freedom.
    degrees_of_freedom = np.clip(effective_count / 2, 1, _MAX_DEGREES_OF_FREEDOM)

    def compute_excess_probability(z: float) -> float:
        count_below = effective_fraction * np.count_nonzero(scores <= z)
        count_below += _PRIOR_SCORE_COUNT * stdtr(degrees_of_freedom, z)
        return float(count_below / (effective_count + _PRIOR_SCORE_COUNT) - probability)

    bound = 1 + np.abs(scores).max() - 2 * stdtrit(degrees_of_freedom, probability)
    return float(brentq(compute_excess_probability, -bound, bound, maxiter=500))


class LevelEffects(NamedTuple):
    """The noise profile's terms for p levels of the categorical columns that have many."""

    columns: Indices  # (p,)
    codes: Floats  # (p,), ascending within each column
    log_factors: Floats  # (p, k)

    def compute_log_factors(self, points: Any) -> Floats:
        """Return the (n, k) sums of the log factors of each row's levels. Others add 0."""
        totals = np.zeros((points.shape[0], self.log_factors.shape[1]))
        for j in np.unique(self.columns):
            values, entries = points[:, [j]], np.flatnonzero(self.columns == j)
            values = (values.toarray() if issparse(values) else values)[:, 0]
            matches = entries[np.searchsorted(self.codes[entries[:-1]], values)]
            totals += self.log_factors[matches] * (self.codes[matches] == values)[:, None]
        return totals


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """The calibration of a posterior with k outputs, from m held-out errors.

    Attributes
    ----------
    signal_variance : (k,)
        The variance of y that a kernel value of 1 stands for. It is the unit of the next three.
    noise_variance : (k,)
        The noise variance of a row of average weight.
    masked_variance : (k,)
        The variance of a signal too weak for the fit to distinguish from the noise.
    reference_variance : (k,)
        An upper quantile of the held-out predictive variances: see `apply_profile_factors`.
    likelihood_terms : (3, k)
        The number of observations, ln det A and yᵀA⁻¹y, for A = K + alpha·Ω⁻¹. NaN if unknown.
    standardized_errors : (m, k)
        The held-out errors, oldest first, divided by their standard deviations at a signal
        variance of 1.
    conformity_scores : (m, k)
        The same errors divided by their scales.
    effective_sample_fraction : (k,)
        The effective sample size of the errors divided by m. It is 0 if they are synthetic.
    profile_inputs : (k, c)
        The c inputs of each output's noise profile: column indices or `DERIVED_INPUTS`.
    profile_knots : (k, c, KNOT_COUNT)
    profile_coefficients : (k, c, KNOT_COUNT + 1)
        The weights of `compute_profile_basis`, whose weighted sum is a scale's log factor.
    level_effects
        Further terms of that log factor, or None.
    drift
        The lower bound on variances outside the range of the training times, or None.
    ensemble
        The factor on variances for the uncertainty of the kernel, or None.
    has_correlated_outputs
        Whether samples of the outputs are correlated as `standardized_errors` are.
    noise_fractions : (k,)
        The fraction of the posterior's alphas that is noise, if leaves explain the rest, or None.
    """

    signal_variance: Floats
    noise_variance: Floats
    masked_variance: Floats
    reference_variance: Floats
    likelihood_terms: Floats
    standardized_errors: Floats
    conformity_scores: Floats
    effective_sample_fraction: Floats
    profile_inputs: Indices
    profile_knots: Floats
    profile_coefficients: Floats
    level_effects: LevelEffects | None = None
    drift: Drift | None = None
    ensemble: KernelEnsemble | None = None
    has_correlated_outputs: bool = False
    noise_fractions: Floats | None = None

    def compute_noise_ratios(self, alphas: Floats) -> Floats:
        """Return the noise variance of a row of weight 1, in units of the signal variance."""
        return alphas if self.noise_fractions is None else alphas * self.noise_fractions

    @cached_property
    def output_loadings(self) -> Floats:
        """The (rank, k) loadings of the outputs' errors on common factors."""
        is_observed = (self.effective_sample_fraction > 0) & self.has_correlated_outputs
        return estimate_loadings(self.standardized_errors * is_observed)

    @classmethod
    def from_gaussian(cls, signal_variance: Floats, noise_variance: Floats) -> ErrorBars:
        """Create error bars for homoscedastic Gaussian noise, without held-out errors."""
        # Evenly spaced normal quantiles, enough to outweigh the t distribution.
        k, count = len(signal_variance), 50 * _PRIOR_SCORE_COUNT
        scores = np.outer(ndtri((np.arange(count) + 0.5) / count), np.sqrt(signal_variance))
        return cls(
            signal_variance,
            noise_variance,
            masked_variance=np.zeros(k),
            reference_variance=np.zeros(k),
            likelihood_terms=np.array([[count], [np.nan], [np.nan]]).repeat(k, axis=1),
            standardized_errors=scores,
            conformity_scores=scores,
            effective_sample_fraction=np.ones(k),
            profile_inputs=np.empty((k, 0), np.intp),
            profile_knots=np.empty((k, 0, KNOT_COUNT)),
            profile_coefficients=np.empty((k, 0, KNOT_COUNT + 1)),
        )

    def compute_log_likelihood(self) -> float:
        """Return the log marginal likelihood, summed over the outputs."""
        count, log_determinant, quadratic_form = self.likelihood_terms
        signal = self.signal_variance
        with np.errstate(all="ignore"):
            terms = count * np.log(2 * np.pi * signal) + log_determinant + quadratic_form / signal
        return float(-terms.sum() / 2)

    def compute_extra_variance(
        self, points: Any, landmark_points: Any, categorical_indices: list[int]
    ) -> Floats:
        """Return the (n, k) part of `masked_variance` to add to the posterior variance at `points`.

        Inside the bounding box of `landmark_points`, the part decreases with the number of
        observations. Outside, it grows quadratically, and reaches 1 at one box width.
        """
        extrapolation = np.zeros((points.shape[0], 1))
        if self.masked_variance.any() and isinstance(landmark_points, np.ndarray):
            low, high = np.fmin.reduce(landmark_points), np.fmax.reduce(landmark_points)
            values = points.toarray() if issparse(points) else points
            with np.errstate(all="ignore"):
                distances = np.maximum(low - values, values - high) / (high - low)
            distances[:, categorical_indices] = 0
            extrapolation[:, 0] = np.fmin(np.fmax.reduce(distances, axis=1, initial=0), 1)
        prior_count = _PRIOR_SCORE_COUNT / 2
        fraction = prior_count / (prior_count + self.likelihood_terms[0])
        return np.asarray(self.masked_variance * (fraction + (1 - fraction) * extrapolation**2))

    def compute_scales(
        self,
        points: Any,
        means: Floats,
        variances: Floats,
        is_training_row: Any,
        categorical_indices: list[int],
    ) -> Floats:
        """Return the (n, k) scales of new observations with these means and variances."""
        log_factors = np.empty_like(means)
        for j, inputs in enumerate(self.profile_inputs):
            values = gather_profile_inputs(
                points, means[:, j], variances[:, j], is_training_row, inputs
            )
            is_categorical = np.isin(inputs, categorical_indices)
            for start in range(0, len(values), _BLOCK_ROWS):
                block = slice(start, start + _BLOCK_ROWS)
                basis = compute_profile_basis(values[block], self.profile_knots[j], is_categorical)
                log_factors[block, j] = np.einsum("icb,cb->i", basis, self.profile_coefficients[j])
        if self.level_effects:
            log_factors += self.level_effects.compute_log_factors(points)
        return apply_profile_factors(log_factors, variances, self.reference_variance)

    def compute_score_quantiles(self, level: float) -> Floats:
        """Return the (k, 2) bounds of the central interval that holds `level` of new scores."""
        bounds, tail_probability = np.zeros((len(self.signal_variance), 2)), (1 - level) / 2
        for j, deviation in enumerate(np.sqrt(self.signal_variance)):
            if not 0 < deviation < np.inf:
                continue
            # The upper quantile is minus the lower quantile of the negated scores.
            for side, unit in enumerate((deviation, -deviation)):
                scores, fraction = self.conformity_scores[:, j], self.effective_sample_fraction[j]
                bounds[j, side] = unit * _compute_lower_quantile(
                    scores / unit, fraction, tail_probability
                )
        return bounds

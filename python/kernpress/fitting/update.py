"""Adds training rows to a fitted model, with its kernel and alphas fixed (`partial_fit`)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.passes import compute_leave_one_out
from kernpress.backends.records import SolveSettings
from kernpress.data.targets import Targets
from kernpress.fitting.calibration.error_bars import estimate_signal_variance
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.incomplete_outputs import (
    add_incomplete_outputs,
    find_missing_targets,
    select_output_rows,
)
from kernpress.fitting.pipeline import fit_model
from kernpress.fitting.report import FitReport
from kernpress.fitting.solvers.base import MIN_ALPHA
from kernpress.fitting.solvers.landmark import MIN_FREEDOM
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.training_data import Dataset
from kernpress.fitting.validation.held_out import MAX_CALIBRATION_ROWS
from kernpress.model.error_bars import ErrorBars
from kernpress.model.model import Model
from kernpress.model.posterior import LandmarkPosterior, Posterior, RowPosterior
from kernpress.model.uncertainty import Uncertainty

# Added rows whose leave-one-out errors update the error bars in one call. Computing one row's error
# takes twice the work of adding the row.
_MAX_SCORED_ROWS = 256
# An error below this fraction of its target is rounding error, as left by a fit to a constant.
_MIN_RELATIVE_ERROR = 1e-9


def append_points(landmark_points: Any, points: Any) -> Any:
    """Return a copy of `landmark_points` followed by `points`, dense or sparse as the former."""
    if sparse.issparse(landmark_points):
        return sparse.vstack([landmark_points, sparse.csr_array(points)], "csr")
    return np.vstack([landmark_points, points.toarray() if sparse.issparse(points) else points])


def find_predicted_rows(model: Model, rows: LocalRows) -> NDArray[np.bool_]:
    """Return whether all targets of each row are the model's predictions, up to rounding.

    An observed target can be a bound of `y_range` too, so clipped predictions count only if every
    row is predicted.
    """
    y, scores = rows.selected_targets(), model.compute_raw_scores(rows.X, rows.threads)
    rounding = np.finfo(float).eps * (np.abs(model.coefficients).sum(axis=0) + np.abs(y))

    def compare_rows(predictions: Floats) -> NDArray[np.bool_]:
        with np.errstate(over="ignore"):
            is_equal = (np.abs(y - predictions) <= rounding) | (y == predictions.astype(np.float32))
        return np.asarray(is_equal.all(axis=1))

    return np.asarray(compare_rows(scores) | compare_rows(model.clip(scores)).all())


def _iterate_incomplete_outputs[P: Posterior](
    posterior: P, rows: LocalRows, is_missing: NDArray[np.bool_]
) -> Iterator[tuple[int, P, LocalRows]]:
    """Yield each output with a missing target so far or in `rows`, its posterior and its rows."""
    for j in sorted({*posterior.incomplete_outputs, *np.nonzero(is_missing)[1].tolist()}):
        yield j, posterior.select_output(j), select_output_rows(rows, j, is_missing)


def _update_nystrom_model(
    model: Model, old: LandmarkPosterior, rows: LocalRows, is_missing: NDArray[np.bool_]
) -> Model:
    """Add `rows` to the normal equations of a Nyström model, whose landmarks stay the same.

    So do any leaves, whose scores are subtracted from the targets.
    """
    residuals = rows.selected_targets() - model.compute_raw_scores(rows.X, rows.threads)
    residual_rows = replace(rows, targets=np.ascontiguousarray(residuals))
    (posterior, change), incomplete = old.add_rows(residual_rows, model.landmarks), {}
    for j, single, observed in _iterate_incomplete_outputs(old, residual_rows, is_missing):
        incomplete[j], change[:, [j]] = single.add_rows(observed, model.landmarks)
    return replace(
        model,
        coefficients=model.coefficients + change[:-1],
        intercept=model.intercept + change[-1],
        posterior=posterior.with_incomplete_outputs(incomplete),
    )


def _update_exact_model(
    model: Model, old: RowPosterior, rows: LocalRows, is_missing: NDArray[np.bool_]
) -> tuple[Model, Floats]:
    """Add `rows` to an exact model as landmarks.

    Also returns the (3, k) change in `ErrorBars.likelihood_terms`.
    """
    landmarks = rows.as_landmarks(append_points(model.landmarks.points, rows.X))
    incomplete = {
        j: single.add_rows(observed, model.landmarks, landmarks)
        for j, single, observed in _iterate_incomplete_outputs(old, rows, is_missing)
    }
    posterior = old.add_rows(rows, model.landmarks, landmarks).with_incomplete_outputs(incomplete)
    solution = posterior.map_outputs(lambda each: each.compute_coefficients(rows, landmarks))
    likelihood_change = [
        np.full(len(old.alphas), float(rows.size())),
        posterior.compute_log_determinants(rows, landmarks)
        - old.compute_log_determinants(rows, model.landmarks),
        posterior.compute_quadratic_forms(rows, landmarks)
        - old.compute_quadratic_forms(rows, model.landmarks),
    ]
    model = replace(
        model,
        landmarks=landmarks,
        coefficients=solution[:-1],
        intercept=solution[-1],
        posterior=posterior,
    )
    return model, np.array(likelihood_change)


def _refit_model(
    model: Model,
    old: RowPosterior,
    new: LocalRows,
    is_missing: NDArray[np.bool_],
    budget: int | None,
    settings: SolveSettings,
) -> tuple[Model, FitReport]:
    """Fit the old and the new rows afresh, because they are too many for one factorisation.

    With n_components="auto", the result has landmarks unless the model was already iterative.
    """
    points = new.as_landmarks(append_points(model.landmarks.points, new.X)).points
    both = old.append_targets(new)
    rows = replace(new, X=points, targets=both.targets, weights=both.weights)
    if (is_missing := np.vstack([find_missing_targets(old), is_missing])).any():
        indices = np.flatnonzero(is_missing.any(axis=1))
        predictions = model.compute_raw_scores(points[indices], new.threads)
        both.targets[is_missing] = predictions[is_missing[indices]]
    dataset = Dataset(rows, Targets(both.targets, both.weights), model.columns)
    is_iterative = type(old) is not RowPosterior
    config = FitConfig(
        settings, old.alphas, budget, allows_all_rows=is_iterative, is_incremental=True
    )
    fitted, report, _, _ = fit_model(dataset, config)
    model = replace(
        model,
        landmarks=fitted.landmarks,
        coefficients=fitted.coefficients,
        intercept=fitted.intercept,
        posterior=fitted.posterior,
    )
    return add_incomplete_outputs(model, rows, is_missing), report


def _compute_held_out_errors(
    old: Model, new: Model, rows: LocalRows, noise: Floats
) -> tuple[Floats, Floats]:
    """Compute held-out errors and posterior variances for m of the added rows, each (m, k).

    They are leave-one-out under the `new` model where that has a closed form, and otherwise those
    of the `old` model. `noise` (m, k) is alpha over each row's weight.
    """
    posterior, points, y = new.posterior, rows.X[rows.source_rows()], rows.selected_targets()
    shares = np.ones(len(y))  # duplicate rows are not aggregated
    if isinstance(posterior, LandmarkPosterior) and not new.local_terms:
        residual_variances, fit_variances = posterior.map_outputs(
            lambda each: each.compute_variance_parts(rows, new.landmarks)
        )
        # The leverage is fit_variances / noise. It exceeds 1 only if alpha is below rounding error.
        noise = np.maximum(noise, fit_variances)
        freedom = np.maximum(1 - fit_variances / noise, MIN_FREEDOM)
        residuals = y - new.compute_raw_scores(points, rows.threads)
        errors, variances = compute_leave_one_out(residuals, freedom, shares, noise)
        return errors, residual_variances + variances
    # A refit may have aggregated duplicate rows, after which their indices are unknown.
    if (
        type(posterior) is RowPosterior
        and new.landmarks.size == old.landmarks.size + rows.X.shape[0]
    ):
        indices = old.landmarks.size + rows.source_rows()
        freedom = noise * posterior.map_outputs(
            lambda each: each.compute_precisions(rows, new.landmarks, indices)
        )
        return compute_leave_one_out(noise * new.coefficients[indices], freedom, shares, noise)
    variances = Uncertainty(old, points, rows.threads).compute_variances()
    return y - old.compute_raw_scores(points, rows.threads), variances


def _update_error_bars(
    old: Model, new: Model, bars: ErrorBars, rows: LocalRows
) -> tuple[ErrorBars, Floats]:
    """Append the held-out errors of a sample of the added `rows` to `bars`.

    Also returns an estimate, from that sample, of the (3, k) change in `bars.likelihood_terms`.
    """
    assert old.posterior is not None
    sample = rows.subsample(_MAX_SCORED_ROWS)
    y = sample.selected_targets()
    ratios = bars.compute_noise_ratios(np.maximum(old.posterior.alphas, MIN_ALPHA))
    noise = ratios / sample.selected_weights()[:, None]
    errors, variances = _compute_held_out_errors(old, new, sample, noise)
    total_variances = variances + noise
    terms = [np.ones_like(errors), np.log(total_variances), errors**2 / total_variances]
    likelihood_change = rows.size() * np.mean(terms, axis=1)

    # While a target is constant, its error bars hold Gaussian quantiles instead of observed errors,
    # and have an effective sample fraction of zero. The first observed errors replace those.
    had_errors = bars.effective_sample_fraction > 0
    has_errors = had_errors | (np.abs(errors) > _MIN_RELATIVE_ERROR * np.abs(y)).any(axis=0)
    if not has_errors.any():
        return bars, likelihood_change

    def append_scores(scores: Floats, added: Floats) -> Floats:
        return (np.vstack([scores, added]) if had_errors.any() else added)[-MAX_CALIBRATION_ROWS:]

    queries = Uncertainty(old, sample.X[sample.source_rows()], rows.threads)
    scales = queries.compute_scales(y - errors, variances + bars.noise_variance)
    standardized = append_scores(bars.standardized_errors, errors / np.sqrt(total_variances))
    bars = replace(
        bars,
        signal_variance=np.where(
            has_errors, estimate_signal_variance(standardized**2), bars.signal_variance
        ),
        standardized_errors=standardized,
        conformity_scores=append_scores(bars.conformity_scores, errors / scales),
        effective_sample_fraction=np.where(had_errors, bars.effective_sample_fraction, has_errors),
    )
    return bars, likelihood_change


def add_rows(
    model: Model,
    rows: LocalRows,
    budget: int | None,
    settings: SolveSettings,
    is_observed: NDArray[np.bool_],
    is_missing: NDArray[np.bool_],
    has_known_noise: bool,
) -> tuple[Model, FitReport]:
    """Add `rows`, which have positive weights and no selection, to the training data of `model`.

    `budget` is the maximum number of landmarks, or None for `n_components="auto"`. An exact model
    that would exceed it is refitted. The rows that `is_observed` marks recalibrate the error bars,
    unless the noise is known. The targets that `is_missing` (n, k) marks must be imputed.
    """
    if model.precision == "float32" != settings.precision:
        model = replace(model, precision="float64")  # only the old coefficients were checked
    posterior, bars, likelihood_change = model.posterior, model.error_bars, None
    max_exact_rows = MAX_EXACT_ROWS if budget in (None, ALL_ROWS) else budget or 0
    report = FitReport("direct", "float64", True, 0, 0.0, True, {})
    if isinstance(posterior, LandmarkPosterior):
        new = _update_nystrom_model(model, posterior, rows, is_missing)
    elif type(posterior) is RowPosterior and model.landmarks.size + rows.size() <= max_exact_rows:
        new, likelihood_change = _update_exact_model(model, posterior, rows, is_missing)
        report = replace(report, solver="exact", whitened=False)
    else:
        assert isinstance(posterior, RowPosterior)
        new, report = _refit_model(model, posterior, rows, is_missing, budget, settings)
    if bars is not None:
        estimate = np.zeros_like(bars.likelihood_terms)
        if is_observed.any() and not (has_known_noise and likelihood_change is not None):
            observed = replace(rows, selection=np.flatnonzero(is_observed))
            recalibrated, estimate = _update_error_bars(model, new, bars, observed)
            bars = bars if has_known_noise else recalibrated
        change = estimate if likelihood_change is None else likelihood_change
        bars = replace(bars, likelihood_terms=bars.likelihood_terms + change)
        bars = replace(bars, drift=bars.drift and bars.drift.extend_ranges(rows.X))
    return replace(new, error_bars=bars).prune_levels(), report

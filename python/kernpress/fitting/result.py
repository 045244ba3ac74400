"""The last step of a fit: solves on all rows, and assembles the model and its report."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernpress._types import Floats, PredictionRange
from kernpress.fitting.alpha_search import pool_errors
from kernpress.fitting.calibration.blend import Blend
from kernpress.fitting.calibration.error_bars import create_posterior_problem, fit_error_bars
from kernpress.fitting.calibration.leaf_variances import compute_residual_variances
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.local_terms.blocks import build_local_terms
from kernpress.fitting.precision import enable_float32
from kernpress.fitting.report import FitReport
from kernpress.fitting.solvers.base import LeaveOneOut, RidgeSolver
from kernpress.fitting.solvers.exact import ExactSolver
from kernpress.fitting.solvers.factory import extend_to_full_rows
from kernpress.fitting.solvers.landmark import LandmarkSolver
from kernpress.fitting.trial import Trial, VarianceValidator
from kernpress.model.model import Model
from kernpress.model.posterior import Posterior

# The score of a class without weight. Its probability is 0 at any temperature.
_ABSENT_CLASS_SCORE = -1e7
# The largest mean change in standardised predictions at which a model may predict in float32.
_MAX_FLOAT32_ERROR = 0.01


class FitResult(NamedTuple):
    model: Model
    report: FitReport
    alphas: Floats  # one per output, in the user's units
    loss_parameters: dict[str, Floats]  # what the loss estimated for each output, by attribute


def _move_to_solver(blend: Blend, solver: RidgeSolver, first_output: int) -> Blend:
    """Repeat the trials on a solver with more rows, each starting from its own solution."""
    parts = []
    for weight, trial in blend.parts:
        objective = trial.objective
        if not objective.loss.is_quadratic:
            assert isinstance(solver, LandmarkSolver)
            solution, outputs = (
                trial.solve(),
                slice(first_output, first_output + trial.output_count),
            )
            objective = replace(
                objective,
                start=solver.evaluate(solution.coefficients),
                targets=solver.rows.selected_targets()[:, outputs],
                # A blend's weights suit fits that stopped after the same number of steps.
                max_steps=objective.max_steps and solution.report.iterations,
            )
        parts.append((weight, replace(trial, solver=solver, objective=objective)))
    return blend._replace(parts=parts)


def _solve_blend(blend: Blend, leave_one_out: LeaveOneOut | None) -> Floats:
    """Return the blend's coefficients (s + 1, k), the intercept last."""
    parts = [weight * trial.solve(leave_one_out).coefficients for weight, trial in blend.parts]
    coefficients = np.sum(parts, axis=0)
    coefficients[-1] += blend.offsets
    return np.asarray(coefficients)


def _build_update_posterior(trial: Trial, config: FitConfig) -> Posterior | None:
    """Return what partial_fit needs, if that was asked for or takes no extra pass."""
    solver = trial.solver
    is_free = solver.uses_all_rows and solver.rows.kernel.name != "precomputed"
    if not (config.loss.is_ridge_regression and (config.is_incremental or is_free)):
        return None
    if isinstance(solver, ExactSolver) and not config.is_incremental:
        solver.release_factor()
    return solver.build_posterior(trial.solve().last_step.problem, is_exact=True)[0]


def _select_precision(solver: RidgeSolver, coefficients: Floats) -> str:
    """Predict in float32 only if it was asked for and the coefficients are small enough for it."""
    if solver.settings.precision != "float32":
        return "float64"
    rows = solver.data.rows.subsample(1000)
    single, double = (
        rows.predict(solver.landmarks, coefficients, precision)
        for precision in ("float32", "float64")
    )
    return "float32" if np.abs(single - double).mean() <= _MAX_FLOAT32_ERROR else "float64"


def _summarize_validation(
    trials: list[Trial], blends: list[Blend]
) -> tuple[tuple[int, float], ...]:
    """Return `FitReport.validation`, less the share of the loss that leaves remove."""
    losses = [
        trial.compute_held_out_losses() * (leaves.remaining_fraction if leaves else 1)
        for trial, leaves in zip(trials, (blend.leaf_part for blend in blends), strict=True)
        if trial.held_out
    ]
    if not losses:
        return ()
    error = float(np.mean(losses))
    if trials[0].objective.loss.is_ridge_regression:
        error = pool_errors(np.sqrt(2 * losses[0]))
    return ((trials[0].solver.landmarks.size, error),)


def _build_model(
    solver: RidgeSolver, coefficients: Floats, config: FitConfig, temperature: float
) -> Model:
    data, kernel = solver.data, solver.rows.kernel
    dataset = data.dataset
    landmarks, restored = data.scaling.restore_solution(solver.landmarks, coefficients)
    if data.rows.stays_sparse != dataset.rows.stays_sparse and kernel.name != "tanimoto":
        # Dense X was converted for speed, but only dense landmarks can be moved and differentiated.
        landmarks = dataset.rows.as_landmarks(landmarks.points)
    stacked = np.zeros((len(restored), dataset.targets.table.shape[1]))
    stacked[-1] = _ABSENT_CLASS_SCORE
    stacked[:, data.outputs] = restored
    y_range: PredictionRange | None = config.y_range
    if y_range is None and config.alphas is None:
        y_range = config.loss.compute_prediction_range(dataset.targets.select_weighted_rows())
    return Model(
        dataset.columns,
        kernel if kernel.origin is None else replace(kernel, origin=None),
        landmarks,
        stacked[:-1],
        stacked[-1],
        dataset.targets.is_flat,
        config.loss.create_link(temperature),
        y_range,
        _select_precision(solver, coefficients),
    )


def build_result(
    blends: list[Blend],
    validator: VarianceValidator,
    learned: LearnedKernel,
    config: FitConfig,
    start_time: float,
) -> FitResult:
    """Finish a fit, from the calibrated trials of each group of outputs."""
    tuned = [blend.parts[-1][1] for blend in blends]
    solver, data = extend_to_full_rows(tuned[0].solver, config), tuned[0].solver.data
    solver.rows.progress.reach(
        0.6 if config.is_tuned else 0.2, f"solving on {solver.rows.size()} rows"
    )
    mode = None
    if solver is not tuned[0].solver:
        blends = [_move_to_solver(blend, solver, index) for index, blend in enumerate(blends)]
    elif config.uncertainty and config.loss.is_quadratic and not data.has_folds:
        mode = LeaveOneOut.VARIANCES
    coefficients = np.hstack([_solve_blend(blend, mode) for blend in blends])
    final = [blend.parts[-1][1] for blend in blends]
    if isinstance(solver, LandmarkSolver):
        solver.release_matrices()

    model = _build_model(solver, coefficients, config, blends[0].temperature)
    variances = None
    if config.uncertainty and blends[0].leaf_part:
        variances = compute_residual_variances(tuned[0].solver, create_posterior_problem(tuned[0]))
    model = replace(model, local_terms=build_local_terms(blends, data, variances))
    posterior: Posterior | None
    if config.uncertainty:
        posterior, bars = fit_error_bars(
            tuned[0], final[0], validator, config, blends[0], learned.sample
        )
        model = replace(model, error_bars=bars)
    else:
        posterior = _build_update_posterior(final[0], config)
    if posterior is not None:
        model = replace(
            model, posterior=data.scaling.restore_posterior(posterior, solver.rows.threads)
        )

    report = min((trial.solve().report for trial in final), key=lambda report: report.converged)
    seconds = {"select": solver.selection_seconds, **report.seconds}
    if config.is_tuned or not config.loss.is_ridge_regression:
        seconds["learn"] = learned.seconds
        seconds["tune"] = max(0.0, time.perf_counter() - start_time - sum(seconds.values()))
    validation = _summarize_validation(tuned, blends)
    report = replace(report, seconds=seconds, validation=validation, stopped_by=solver.stopped_by)
    if model.local_terms:
        fraction = data.rows.size() / solver.rows.size()
        report = replace(report, leaf_row_fraction=fraction)

    fitted_alphas = np.concatenate([trial.objective.alphas for trial in final])
    alphas = np.full(len(model.intercept), np.median(fitted_alphas * data.scaling.alpha_unit))
    alphas[data.outputs] = fitted_alphas * data.scaling.alpha_unit
    by_output = [
        trial.objective.loss.get_fitted_parameters(data.scaling, index)
        for index, trial in enumerate(final)
    ]
    parameters = {name: np.array([each[name] for each in by_output]) for name in by_output[0]}
    model = enable_float32(model.prune_levels(), config, solver.rows.threads)
    return FitResult(model, report, alphas, parameters)

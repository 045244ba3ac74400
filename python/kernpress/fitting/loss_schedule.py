"""The sequence of trials for a loss whose parameters depend on the noise, such as Huber's delta."""

from dataclasses import replace

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.fitting.config import FitConfig
from kernpress.fitting.newton import Objective
from kernpress.fitting.solvers.base import RidgeSolver
from kernpress.fitting.trial import Trial, Validator, create_constant_scores
from kernpress.model.losses.base import Loss


def _start_from_constant(
    solver: RidgeSolver, validator: Validator, loss: Loss, alphas: Floats, targets: Floats
) -> Trial:
    weights = solver.data.weights
    start = create_constant_scores(solver, targets, loss.compute_baseline(targets, weights))
    loss = loss.adapt_to_noise((targets - start.at_rows)[:, 0], weights)
    return Trial(solver, validator, Objective(loss, alphas, start, targets))


def create_first_trial(
    solver: RidgeSolver, validator: Validator, config: FitConfig, outputs: Indices, noise: float
) -> Trial:
    """Return the trial that the alpha search starts from, for some outputs.

    Its alphas are the given ones, or else correspond to the learned `noise` level.
    """
    loss = config.loss
    alphas = np.full(len(outputs), noise) if config.alphas is None else config.alphas[outputs]
    if loss.is_quadratic:
        return Trial(solver, validator, Objective(loss, alphas))
    targets, pilot_loss = solver.data.targets[:, outputs], loss.create_pilot_loss()
    trial = _start_from_constant(solver, validator, pilot_loss or loss, alphas, targets)
    if pilot_loss is None:
        return trial
    loss = loss.adapt_to_noise(*trial.compute_residuals(is_held_out=True))
    offset = loss.compute_offset(trial.compute_residuals) * solver.settings.intercept
    start = trial.compute_scores().shift(offset)
    if config.alphas is None:
        alphas = alphas * loss.get_alpha_ratio()
    return replace(trial, objective=Objective(loss, alphas, start, targets))


def refine_loss(trial: Trial) -> Trial:
    """Return the last trial in the sequence of losses that this one's `refine` defines."""
    while loss := trial.objective.loss.refine(trial.compute_residuals, trial.solver.settings.tol):
        trial = trial.with_objective(loss=loss)
    return trial

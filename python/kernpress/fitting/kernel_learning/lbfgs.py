"""Minimises a loss plus the prior's penalty by L-BFGS, within a limit on evaluations."""

import contextlib
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from kernpress._types import Floats
from kernpress.backends.blas import serial_blas
from kernpress.fitting.kernel_learning.prior import Estimate, Prior

# The number of evaluations over which progress is measured. Fewer could all belong to one or two
# line searches.
PROGRESS_EVALUATIONS = 8
# In nats. A smaller decrease of the loss, or gradient, has no visible effect on predictions.
LOSS_TOLERANCE = 0.1


class EvaluationLimitReached(Exception):
    """Stops SciPy immediately, since it checks its own limits only between line searches."""


def minimize_with_lbfgs(
    compute_loss: Callable[[Prior, Floats], tuple[float, Floats]],
    start: Estimate,
    max_evaluations: int,
) -> Estimate:
    """Return the evaluated point with the lowest loss plus penalty, or `start` if none is finite.

    `compute_loss(prior, latent)` returns the negative log likelihood and its gradient.
    """
    prior = start.prior
    history: list[Estimate] = []

    def compute_objective(latent: Floats) -> tuple[float, Floats]:
        loss, loss_gradient = compute_loss(prior, latent)
        if not (np.isfinite(loss) and np.isfinite(loss_gradient).all()):
            raise EvaluationLimitReached
        penalty, penalty_gradient = prior.compute_penalty(latent)
        gradient = loss_gradient + penalty_gradient
        history.append(Estimate(prior, latent.copy(), loss + penalty))
        is_stationary = np.abs(gradient).max(initial=0) < LOSS_TOLERANCE
        if len(history) == max_evaluations or is_stationary or _has_stalled(history):
            raise EvaluationLimitReached
        return loss + penalty, gradient

    with contextlib.suppress(EvaluationLimitReached), serial_blas():
        if prior.latent_count == 0:
            compute_objective(start.latent)
        else:
            minimize(compute_objective, start.latent, jac=True, method="L-BFGS-B", tol=0)
    return min(history, key=lambda estimate: estimate.loss, default=start)


def _has_stalled(history: list[Estimate]) -> bool:
    """Whether the last PROGRESS_EVALUATIONS lowered the best loss by less than LOSS_TOLERANCE."""
    if len(history) <= PROGRESS_EVALUATIONS:
        return False
    best_losses = np.minimum.accumulate([estimate.loss for estimate in history])
    return bool(best_losses[-PROGRESS_EVALUATIONS] - best_losses[-1] < LOSS_TOLERANCE)

"""Combines the held-out variances of a landmark fit with those of its local terms on leaves."""

from dataclasses import replace

import numpy as np

from kernpress._types import Floats
from kernpress.fitting.calibration.blend import LeafPart
from kernpress.fitting.solvers.base import RidgeProblem, RidgeSolver
from kernpress.fitting.validation.held_out import HeldOutPredictions

# Rows that estimate the mean Nyström residual variance to a few percent.
_PROBE_COUNT = 1000
# The terms' variances are estimated on other batches than the loss, and may seem to exceed it.
_MIN_NOISE_SHARE = 0.1


def _compute_noise_variances(solver: RidgeSolver, problem: RidgeProblem) -> Floats:
    """Return the noise variance (k,) of a unique row of mean weight."""
    total_weight = float(solver.get_weights(problem).sum())
    return np.asarray(problem.alphas * solver.data.unique_count / total_weight)


def compute_residual_variances(solver: RidgeSolver, problem: RidgeProblem) -> Floats:
    """Return the variance (k,) that the landmarks leave at a row, for a signal variance of 1."""
    probes = solver.data.select_rows(solver.data.duplicates.unique_rows.first_rows[:_PROBE_COUNT])
    unexplained = np.mean(probes.on_host().unexplained(solver.landmarks))
    return np.asarray(_compute_noise_variances(solver, problem) + unexplained)


def add_leaf_variances(
    held_out: HeldOutPredictions, leaves: LeafPart, solver: RidgeSolver, problem: RidgeProblem
) -> tuple[HeldOutPredictions, Floats]:
    """Return the held-out results with the leaves, and the fraction (k,) of the noise that remains.

    The terms' prior variance takes the place of as much of the Nyström residual variance.
    """
    assert held_out.variances is not None
    indices, unit = held_out.observations, compute_residual_variances(solver, problem)
    rows = solver.data.select_rows(solver.data.duplicates.observations.rows[indices]).on_host()
    prior_variances = unit * np.sum([each.variances for each in leaves.leaves], axis=0)
    replaced = np.minimum(rows.unexplained(solver.landmarks)[:, None], prior_variances)
    variances = np.maximum(held_out.variances - replaced, 0) + leaves.variances[indices] * unit
    remaining = leaves.remaining_fraction * unit
    noise = np.maximum(remaining - variances.mean(axis=0), _MIN_NOISE_SHARE * remaining)
    held_out = replace(
        held_out, scores=held_out.scores + leaves.scores[indices], variances=variances
    )
    return held_out, noise / _compute_noise_variances(solver, problem)

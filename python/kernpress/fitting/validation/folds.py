"""Validation on folds: the user's splits, folds of groups, or one validation set."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.fitting.newton import minimize_loss
from kernpress.fitting.solvers.base import RidgeProblem
from kernpress.fitting.solvers.landmark import count_variance_rows
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial
from kernpress.fitting.validation.held_out import HeldOutPredictions

# The number of folds where `cv` gives none.
_FOLD_COUNT = 4
# The fraction of the groups or unique rows in a single validation set.
VALIDATION_FRACTION = 0.15
# Smaller validation sets are noisy, so up to a third of the rows is used to reach this size.
_MIN_VALIDATION_SIZE = 600
# Larger validation sets would not rank the alphas any better.
_MAX_VALIDATION_SIZE = 20_000


class Fold(NamedTuple):
    """A held-out row stays in the problem with a weight of zero, so one solver serves all folds."""

    training_weights: Floats  # (n,)
    test_observations: Indices  # (m,), ascending
    test_weights: Floats  # (m,)


def _create_fold(
    data: TrainingData, is_training: NDArray[np.bool_], is_test: NDArray[np.bool_]
) -> Fold:
    weights = data.duplicates.observations.partition.compute_sums(data.weights * is_test)
    observations = np.flatnonzero(weights)
    return Fold(data.weights * is_training, observations, weights[observations])


def create_folds(
    data: TrainingData, is_single: bool, min_size: int = _MIN_VALIDATION_SIZE
) -> list[Fold]:
    """Return the folds that have rows on both sides, or if `is_single` only the largest."""
    if data.dataset.splits:
        masks = [
            (np.isin(data.source_rows, training), np.isin(data.source_rows, test))
            for training, test in data.dataset.splits
        ]
    else:
        groups = data.find_groups()
        n = len(groups)
        if is_single:
            size = max(int(VALIDATION_FRACTION * n), min(n // 3, min_size), 1)
            edges = [n - min(size, _MAX_VALIDATION_SIZE), n]
        else:
            edges = np.linspace(0, n, _FOLD_COUNT + 1).astype(int).tolist()
        tests = ((a <= groups.labels) & (groups.labels < b) for a, b in itertools.pairwise(edges))
        masks = [(~is_test, is_test) for is_test in tests]
    masks = [(training, test) for training, test in masks if training.any() and test.any()]
    if is_single:
        masks = sorted(masks, key=lambda pair: pair[0].sum())[-1:]
    return [_create_fold(data, *pair) for pair in masks]


@dataclass(frozen=True, eq=False)
class FoldValidator:
    folds: list[Fold]

    @cached_property
    def _order(self) -> Indices:
        """Sorts the concatenated test observations of all folds."""
        observations = np.concatenate([fold.test_observations for fold in self.folds])
        return np.argsort(observations, kind="stable")

    def predict_held_out(self, trial: Trial) -> HeldOutPredictions:
        solver, scores = trial.solver, []
        for fold in self.folds:
            solution = minimize_loss(
                solver, replace(trial.objective, weights=fold.training_weights)
            )
            indices = solver.data.duplicates.observations.rows[fold.test_observations]
            if solution.scores is not None:
                scores.append(solution.scores.at_rows[indices])
            else:
                rows = solver.data.select_rows(indices)
                scores.append(rows.predict(solver.landmarks, solution.coefficients))
        _, observations, weights = map(np.concatenate, zip(*self.folds, strict=True))
        return HeldOutPredictions(observations, weights, np.vstack(scores)).select(self._order)

    def predict_with_variances(self, trial: Trial, problem: RidgeProblem) -> HeldOutPredictions:
        solver, data = trial.solver, trial.solver.data
        held_out = trial.validate() if trial.validator is self else self.predict_held_out(trial)
        count = count_variance_rows(solver.landmarks.size) // len(self.folds)
        parts = []
        for fold in self.folds:
            weights = solver.get_weights(problem) * (fold.training_weights > 0)
            posterior, landmarks = solver.build_posterior(replace(problem, weights=weights))
            indices = data.duplicates.observations.rows[fold.test_observations[:count]]
            variances = np.full((len(fold.test_observations), len(problem.alphas)), np.nan)
            variances[:count] = posterior.compute_variances(
                data.select_rows(indices).on_host(), landmarks
            )
            parts.append(variances)
        variances = np.vstack(parts)[self._order]
        return replace(held_out, variances=variances).select(~np.isnan(variances[:, 0]))

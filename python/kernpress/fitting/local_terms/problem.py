"""Prepares the features, the held-out scores and the fold on which local terms are fitted."""

from typing import NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.leaves import LocalMetric, compute_features
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.kernel_learning.column_features import LocalFeature
from kernpress.fitting.kernel_learning.feature_builder import create_column_features
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.local_terms.search import TermSearch
from kernpress.fitting.local_terms.stages import (
    Fold,
    HeldOutRows,
    Stage,
    StageFitter,
)
from kernpress.fitting.row_sample import split_into_blocks
from kernpress.fitting.solvers.base import LeaveOneOut
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial
from kernpress.fitting.validation.folds import VALIDATION_FRACTION, create_folds
from kernpress.fitting.validation.held_out import HeldOutPredictions
from kernpress.model.kernel import Sum
from kernpress.model.local_terms import create_local_term
from kernpress.model.losses.base import Loss
from kernpress.model.maps import Map

# With fewer unique rows, no correlation between neighbours could be told from chance.
_MIN_ROWS = 128
# Screening takes time quadratic in the number of features, so the least relevant are left out.
_MAX_FEATURES = 48

type WeightedTrials = list[tuple[float, Trial]]


def allows_local_terms(data: TrainingData, learned: LearnedKernel, config: FitConfig) -> bool:
    """Whether the kernel, alpha and the landmarks are left to the fit, and X has coordinates."""
    return (
        config.kernel is None
        and config.gamma is None
        and config.alphas is None
        and config.n_components in (None, ALL_ROWS)
        and not config.has_known_noise
        and data.rows.is_differentiable
        and learned.sample is not None
        and data.unique_count >= _MIN_ROWS
    )


def predict_left_out(trial: Trial, config: FitConfig) -> HeldOutPredictions:
    """Return leave-one-out scores, from a solve that the rest of the fit can use too."""
    if not trial.objective.loss.is_quadratic:
        held_out = trial.solve(LeaveOneOut.SCORES).leave_one_out
        assert held_out is not None
        return held_out
    if trial.solution is None:
        trial.solve(LeaveOneOut.VARIANCES if config.uncertainty else LeaveOneOut.SCORES)
    solution = trial.solve()
    return solution.leave_one_out or trial.solver.compute_leave_one_out(
        solution.last_step, LeaveOneOut.SCORES
    )


def predict_all_observations(trial: Trial, config: FitConfig) -> Floats:
    """Return leave-one-out scores, with an average leverage where the solver gave none."""
    held_out, rows = predict_left_out(trial, config), trial.solver.data.duplicates.observations.rows
    if len(held_out.observations) == len(rows) and np.isfinite(held_out.scores).all():
        return held_out.scores
    held_out = held_out.select(np.isfinite(held_out.scores).all(axis=1))
    fitted = trial.compute_scores().at_rows[rows]
    gradient = trial.objective.loss.compute_gradient(fitted, trial.targets[rows])
    known, shifts = gradient[held_out.observations], held_out.scores - fitted[held_out.observations]
    scores = fitted + gradient * np.sum(known * shifts) / (np.sum(known**2) or 1)
    scores[held_out.observations] = held_out.scores
    return np.asarray(scores)


class LocalFit(NamedTuple):
    features: Map  # what the stages' metrics index
    rows: HeldOutRows  # before any stage
    test: HeldOutRows | None  # likewise, if the fit has folds
    stages: list[Stage]

    def add_stages(self) -> HeldOutRows:
        """Return `rows` with the leave-one-out scores of every stage."""
        scores = sum(stage.step_size * stage.fit.scores for stage in self.stages)
        return self.rows.add_scores(np.asarray(scores))


def read_unique_rows(data: TrainingData, indices: Indices) -> Floats:
    """Return a copy of these unique rows, which is what the trees of local terms index."""
    unique_rows = data.duplicates.unique_rows
    rows = data.select_rows(unique_rows.order[unique_rows.starts[indices]]).on_host()
    return rows.points(rows.source_rows())


def _create_search(
    data: TrainingData, learned: LearnedKernel, seed: int
) -> tuple[Map, TermSearch] | None:
    assert learned.sample is not None
    columns = create_column_features(learned.sample)
    gammas = Sum(learned.kernel.terms).compute_column_gammas(len(columns))
    by_column = np.sqrt(gammas) * [column.typical_difference for column in columns]
    candidates: list[LocalFeature] = []
    for index in np.argsort(-by_column, kind="stable"):
        if len(candidates) < _MAX_FEATURES:
            candidates += columns[index].create_local_features()
    if not candidates:
        return None
    candidates = sorted(
        candidates[:_MAX_FEATURES], key=lambda each: (each.is_category, each.feature.column)
    )
    relevances = by_column[[each.feature.column for each in candidates]]
    features = tuple(each.feature for each in candidates)
    metric = LocalMetric(np.arange(len(features)), np.ones(len(features)), 0)
    kernel, threads = Sum((create_local_term(features, metric, 1.0),)), data.rows.threads
    values = np.empty((data.unique_count, len(features)))
    for block in split_into_blocks(len(values), len(columns)):
        values[block] = compute_features(kernel, read_unique_rows(data, block), threads)
    return features, TermSearch(candidates, relevances, values, seed, threads)


def _split_by_time(data: TrainingData, features: Map) -> Indices | None:
    """Return the latest observations if the rows are in the order of a date column."""
    for column in dict.fromkeys(
        feature.column for feature in features if feature.kind == "calendar"
    ):
        times = data.rows.X[data.source_rows, column]
        steps = np.diff(times[~np.isnan(times)])
        if (steps >= 0).all() or (steps <= 0).all():
            times = times[data.duplicates.observations.rows]
            latest = np.flatnonzero(times > np.nanquantile(times, 1 - VALIDATION_FRACTION))
            return latest if len(latest) else None
    return None


def fit_local_terms(
    trials: WeightedTrials,
    offsets: Floats | float,
    loss: Loss,
    learned: LearnedKernel,
    config: FitConfig,
    max_count: int,
) -> LocalFit | None:
    """Return the terms, if any, that lower `loss` at the scores Σ weight·trial + offsets."""
    data = trials[0][1].solver.data
    if (created := _create_search(data, learned, config.settings.seed)) is None:
        return None
    features, search = created
    observations = data.duplicates.observations
    parts = [weight * predict_all_observations(trial, config) for weight, trial in trials]
    indices, y = np.arange(len(observations.rows)), trials[-1][1].targets[observations.rows]
    rows = HeldOutRows(indices, np.sum(parts, axis=0) + offsets, y, observations.weights)

    fold, test = None, None
    if data.has_folds and (folds := create_folds(data, is_single=True)):
        training_weights, tested, test_weights = folds[0]
        parts = [
            weight * trial.validate().scores[np.searchsorted(trial.validate().observations, tested)]
            for weight, trial in trials
        ]
        test = HeldOutRows(tested, np.sum(parts, axis=0) + offsets, y[tested], test_weights)
        training = np.flatnonzero(observations.partition.compute_sums(training_weights))
        fold = Fold(training, test, data.label_correlated_rows(observations.rows[tested]))
    elif (latest := _split_by_time(data, features)) is not None:
        # A term that only interpolates between times has no effect on a forecast, and may stay.
        latest_rows = HeldOutRows._make(field[latest] for field in rows)
        fold = Fold(np.setdiff1d(indices, latest), latest_rows, None)
    fitter = StageFitter(search, observations, loss, data.rows.threads, data.rows.progress)
    stages = fitter.fit_stages(rows, max_count, fold)
    return LocalFit(features, rows, test, stages) if stages else None

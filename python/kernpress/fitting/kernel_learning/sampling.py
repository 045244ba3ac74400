"""Chooses the rows and the targets that the kernel is learned on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.data.statistics import compute_weighted_quantile
from kernpress.fitting.config import FitConfig
from kernpress.fitting.duplicates import Observations, Partition
from kernpress.fitting.kernel_learning.learner import MAX_FULL_BATCH_ROWS
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.training_data import TrainingData
from kernpress.model.kernel import Sum
from kernpress.model.scaling import standardize

# Minibatches are drawn from this many unique rows. More would only slow the neighbour search.
_MAX_SAMPLE_ROWS = 30_000
# Limits the sample of wide rows to 32 MB, unless they are few enough to solve exactly.
_MAX_SAMPLE_VALUES = 2**22
# The kernel matrix of this many rows takes tens of milliseconds to store and factor.
MAX_DENSE_SAMPLE_ROWS = 1500
# In root mean squares. Skewed but ordinary targets stay within it, and so does any of 64 rows.
_MAX_DEVIATION = 8
# With two zeros for each rare event, a sample holds two thirds of the information of all zeros.
_CONTROLS_PER_EVENT = 2


class SampleResult(NamedTuple):
    sample: LearningSample
    is_clipped: bool  # whether any extreme targets were clipped
    alpha_factor: float  # converts the sample's alpha to that of all rows


def _clip_extreme_targets(y: Floats, weights: Floats) -> Floats:
    """Clip each output to a multiple of its own clipped RMS around the median (Huber's proposal 2).

    A few extreme rows would otherwise decide the kernel. Values that make up a larger share of
    the rows than one over that multiple squared are left alone.
    """
    clipped = y.copy()
    for column in clipped.T:
        center = compute_weighted_quantile(column, weights, 0.5)
        unit = np.abs(column / 2 - center / 2).max() or 1
        deviations, is_clipped = np.abs(column / unit - center / unit), np.zeros(len(y), bool)
        while True:
            remaining_weight = weights.sum() - _MAX_DEVIATION**2 * weights[is_clipped].sum()
            squares = weights[~is_clipped] @ deviations[~is_clipped] ** 2
            limit = _MAX_DEVIATION * np.sqrt(squares / remaining_weight)
            if not limit > 0 or not (deviations[~is_clipped] > limit).any():
                break
            is_clipped |= deviations > limit
        # If all other rows are equal, the extreme ones are the only signal.
        if limit > 0 and is_clipped.any():
            np.clip(column, center - limit * unit, center + limit * unit, out=column)
    return clipped


def _sample_events_and_controls(
    is_event: NDArray[np.bool_], weights: Floats, max_count: int, seed: int
) -> Indices:
    """Return a case-control sample of the observations: the events, and zeros drawn by weight.

    The odds of an event in it are proportional to the event rate. A uniform minibatch would hold
    too few events to tell anything about the kernel.
    """
    priorities = np.random.default_rng(seed).exponential(size=len(weights))
    events, zeros = np.flatnonzero(is_event), np.flatnonzero(~is_event)
    events = events[np.argsort(priorities[events])[: max_count // (1 + _CONTROLS_PER_EVENT)]]
    count = max(_CONTROLS_PER_EVENT * len(events), MAX_FULL_BATCH_ROWS - len(events))
    return np.union1d(events, zeros[np.argsort(priorities[zeros] / weights[zeros])[:count]])


def _find_observations(data: TrainingData) -> Observations:
    """Return the observations, sorted by group if there are groups."""
    if data.dataset.groups is None:
        return data.duplicates.observations
    groups = data.dataset.groups[data.source_rows]
    by_group = Partition.from_keys(groups, data.duplicates.unique_rows.labels)
    return data.duplicates.find_observations(by_group)


def _copy_rows(data: TrainingData, positions: Indices, means: Floats, totals: Floats) -> LocalRows:
    rows = data.rows
    is_complete = data.dataset.groups is None and len(positions) == data.unique_count
    if rows.kernel.function is not None and is_complete:
        return replace(data.duplicates.precomputed_rows, targets=means, weights=totals)
    X = rows.points(data.source_rows[positions])
    copy = replace(rows, X=X, targets=means, weights=totals, selection=None)
    return copy.on_host().precompute_callable()


def _flatten_columns(sample: LearningSample, columns: Indices) -> LearningSample:
    """Return `sample` with these columns constant, so that the learned kernel ignores them."""
    if not len(columns):
        return sample
    X, ranges = sample.rows.X.copy(), sample.column_ranges.copy()
    X[:, columns] = ranges[:, columns] = 0
    return replace(sample, rows=replace(sample.rows, X=X), column_ranges=ranges)


def create_learning_sample(data: TrainingData, config: FitConfig) -> SampleResult:
    """Copy a random sample of unique rows, which is the same for weighted and for repeated rows."""
    dataset, rows, observations = data.dataset, data.rows, _find_observations(data)
    max_count = min(_MAX_SAMPLE_ROWS, max(MAX_EXACT_ROWS, _MAX_SAMPLE_VALUES // rows.X.shape[1]))
    max_count = max_count if rows.is_differentiable else MAX_DENSE_SAMPLE_ROWS
    indices = np.arange(np.searchsorted(observations.unique_rows, max_count))
    weight_unit = float(
        observations.weights[indices].sum() / (observations.unique_rows[indices[-1]] + 1)
    )
    weights, counts = observations.weights[indices] / weight_unit, observations.counts[indices]
    targets, alpha_factor = data.pilot_targets[data.source_rows[observations.rows[indices]]], 1.0

    has_labels = config.is_classification
    if config.loss.requires_nonnegative_targets and config.alphas is None:
        y = data.targets[observations.rows]
        is_event = y.any(axis=1)
        if len(y) > max(MAX_FULL_BATCH_ROWS, (1 + _CONTROLS_PER_EVENT) * int(is_event.sum())):
            indices = _sample_events_and_controls(
                is_event, observations.weights, max_count, config.settings.seed
            )
            # Each row now stands for the same weight, so its target is its total amount.
            totals = y[indices] * observations.weights[indices, None]
            targets = config.loss.compute_pilot_targets(totals, totals, None)
            weights = counts = np.ones(len(indices))
            alpha_factor = is_event[indices].mean() / is_event.mean()
            # L-BFGS would overfit the few events of one batch without a classifier's priors.
            has_labels = len(indices) <= MAX_FULL_BATCH_ROWS

    clipped = targets if config.has_known_noise else _clip_extreme_targets(targets, weights)
    y, scaling = standardize(clipped, weights, config.settings.intercept)
    noise_variances = None
    if config.has_known_noise:
        noise_variances = (np.sqrt(data.scaling.weight_unit * weight_unit) * scaling.scale) ** -2
    unique_rows = Partition.from_keys(observations.unique_rows[indices])
    means, totals = unique_rows.aggregate(y, weights)
    positions = observations.rows[indices][unique_rows.first_rows]
    source = data.source_rows[positions]
    sample = LearningSample(
        rows=_copy_rows(data, positions, means, totals),
        weight_unit=weight_unit,
        scatter=unique_rows.compute_sums(weights[:, None] * (y - means[unique_rows.labels]) ** 2),
        degrees_of_freedom=unique_rows.compute_sums(counts) - 1,
        source_rows=source,
        groups=None if dataset.groups is None else dataset.groups[source],
        columns=dataset.columns,
        column_ranges=data.duplicates.column_ranges,
        has_missing_values=dataset.has_missing_values,
        is_time_ordered=bool(dataset.splits)
        and all(training.max() < test.min() for training, test in dataset.splits),
        has_labels=has_labels,
        noise_variances=noise_variances,
    )
    if config.gamma is None and not isinstance(config.kernel, Sum):
        sample = _flatten_columns(sample, data.duplicates.find_identifier_columns())
    return SampleResult(sample, not np.array_equal(clipped, targets), alpha_factor)

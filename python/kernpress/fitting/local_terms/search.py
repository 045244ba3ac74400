"""Finds the metric in which neighbouring rows share the most of their residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends import leaves
from kernpress.backends.leaves import LocalMetric
from kernpress.fitting.adam import Adam
from kernpress.fitting.duplicates import Partition
from kernpress.fitting.kernel_learning.column_features import LocalFeature
from kernpress.model.coding.precision import round_significand

# Each start is screened on leaves of this size, which one block of vector registers holds.
_SCREENING_LEAF_SIZE = 64
# With this many leaves, a correlation of 1% between neighbours is several standard deviations.
_MAX_SCREENING_LEAVES = 256
# In standard deviations. Where pure noise exceeds it, that only costs the time to validate.
MIN_SCORE_STATISTIC = 2.5
# The sums of the gammas of the starts that are equally narrow in every relevant feature.
_ISOTROPIC_GAMMAS = (1, 4)
_STEP_COUNT = 60
_LEARNING_RATE = 0.3
# The number of steps after which the batches are drawn again, in the current metric.
_STEPS_PER_TREE = 12
_BATCH_SIZE = 128
_MAX_BATCHES_PER_STEP = 8
# A feature that changes the kernel between typical neighbours by less than this is dropped.
_MIN_RELATIVE_GAMMA = 0.01


class Residuals(NamedTuple):
    """A row's residual has a variance inversely proportional to its weight."""

    values: Floats  # (n, k), with a weighted sum of squares of n over all columns
    weights: Floats  # (n,), with a mean of 1


class LearnedTerm(NamedTuple):
    metric: LocalMetric
    variance: float  # as a fraction of the residuals' variance
    noise_ratio: float  # the noise variance at a weight of 1, over the term's variance


class _Start(NamedTuple):
    """An initial metric. One of a single feature merges the rows that have the same value of it."""

    metric: LocalMetric
    batches: list[Indices]  # on which it is screened, unless it merges rows
    merged: Partition | None = None


class TermSearch:
    """Screens a fixed list of starting metrics and optimises one, on rows in random order."""

    def __init__(
        self,
        candidates: Sequence[LocalFeature],
        relevances: Floats,
        features: Floats,
        seed: int,
        threads: int,
    ) -> None:
        """`candidates` lists the categories last, and `features` (n, f) holds their values."""
        self.features, self._threads, self._rng = features, threads, np.random.default_rng(seed)
        self._unit_gamma = np.array([each.unit_gamma for each in candidates])
        category_count = sum(each.is_category for each in candidates)
        # Half of the distance is spread evenly, because an interaction may have no main effect.
        shares = (relevances / (relevances.sum() or 1) + 1 / len(candidates)) / 2
        wide_gamma, indices = shares * self._unit_gamma, np.arange(len(candidates))
        gammas = [total * wide_gamma for total in _ISOTROPIC_GAMMAS]
        gammas += [
            np.where(indices == j, each.narrow_gamma, wide_gamma)
            for j, each in enumerate(candidates)
        ]
        self._starts, rows = list[_Start](), np.arange(len(features))
        for gamma in gammas:
            metric = LocalMetric(indices, gamma, category_count)
            batches = self._draw_batches(metric, rows, _SCREENING_LEAF_SIZE, _MAX_SCREENING_LEAVES)
            self._starts.append(_Start(metric, batches))
        for j, candidate in enumerate(candidates):
            merged = Partition.from_keys(features[:, j])
            if 1 < len(merged) <= len(rows) / 2:
                gamma = np.array([candidate.narrow_gamma], float)
                metric = LocalMetric(indices[j : j + 1], gamma, int(candidate.is_category))
                self._starts.append(_Start(metric, [], merged))
        # The statistics of the two families are not comparable.
        self.families = np.split(np.arange(len(self._starts)), [len(gammas)])

    def _draw_batches(
        self, metric: LocalMetric, rows: Indices, size: int, max_count: int
    ) -> list[Indices]:
        seed = int(self._rng.integers(2**63))
        batches = leaves.sample_leaves(self.features, metric, rows, size, max_count, seed)
        return [batches[index] for index in self._rng.permutation(len(batches))]

    def screen_starts(self, residuals: Residuals, has_heavy_tails: bool) -> Floats:
        """Return each start's score statistic, which is about standard normal for pure noise."""
        scores = residuals.weights[:, None] * residuals.values
        squares = np.einsum("ij,ij->i", scores, scores)
        # Half of a row's own square discounts the rare large scores of a wrong class or a claim.
        variances = (residuals.weights + squares) / 2 if has_heavy_tails else residuals.weights

        def compute_statistic(start: _Start) -> float:
            if (merged := start.merged) is None:
                return leaves.compute_score_statistic(
                    self.features, start.metric, start.batches, scores, variances, self._threads
                )
            # Each value counts equally, so that a frequent one cannot hide the others.
            sums, totals = merged.compute_sums(scores), merged.compute_sums(variances)
            products = (np.einsum("ij,ij->i", sums, sums) - merged.compute_sums(squares)) / totals
            spread = 2 * np.sum(1 - merged.compute_sums(variances**2) / totals**2)
            return float(products.sum() / np.sqrt(spread))

        return np.array([compute_statistic(start) for start in self._starts])

    def learn_term(self, start_index: int, residuals: Residuals) -> LearnedTerm:
        """Maximise the likelihood of batches of neighbours by Adam, from one of the starts."""
        metric, _, merged = self._starts[start_index]
        used = np.arange(len(self.features))
        if merged is not None:
            used, aggregates = merged.first_rows, merged.aggregate(*residuals)
            residuals = Residuals(np.zeros_like(residuals.values), np.zeros_like(residuals.weights))
            residuals.values[used], residuals.weights[used] = aggregates
            used = np.sort(used)
        n, k = residuals.values.shape
        batch_count = int(np.clip(np.sqrt(n) / 32, 2, _MAX_BATCHES_PER_STEP))
        optimizer = Adam(_LEARNING_RATE, _STEP_COUNT, epsilon=0.1)
        # The log gammas, the log noise variance and the log variance of the term.
        parameters = np.log([*metric.gamma, 0.7 if merged is None else 1, 0.3])
        noise = np.empty(n)
        for step in range(_STEP_COUNT):
            metric = metric._replace(gamma=np.exp(parameters[:-2]))
            if step % _STEPS_PER_TREE == 0:
                pool = self._draw_batches(metric, used, _BATCH_SIZE, _STEPS_PER_TREE * batch_count)
            first = step % _STEPS_PER_TREE * batch_count
            batches = [
                pool[i % len(pool)] for i in range(first, first + min(batch_count, len(pool)))
            ]
            noise_variance, variance = np.exp(parameters[-2:])
            rows = np.concatenate(batches)
            noise[rows] = noise_variance / variance / residuals.weights[rows]
            gradient = leaves.compute_likelihood_gradient(
                self.features, metric, batches, residuals.values, noise, variance / k, self._threads
            )
            gradient[-1] -= gradient[-2]
            # Merged rows no longer show the noise, which is then most of the residuals.
            gradient[-2] *= merged is None
            parameters -= optimizer.compute_update(gradient)
        gamma, (noise_variance, variance) = np.exp(parameters[:-2]), np.exp(parameters[-2:])
        relative_gamma = gamma / self._unit_gamma[metric.features]
        is_kept = relative_gamma >= min(_MIN_RELATIVE_GAMMA, relative_gamma.max())
        category_count = int(is_kept[len(gamma) - metric.category_count :].sum())
        metric = LocalMetric(
            metric.features[is_kept], round_significand(gamma[is_kept]), category_count
        )
        return LearnedTerm(metric, float(variance), float(noise_variance / variance))

"""Forward selection: repeatedly adds the landmarks that lower the ridge objective most.

With C (m, p) the centred and weighted kernel values of m rows against a pool of p points, and K the
pool's Gram matrix, selection is a pivoted Cholesky factorisation of G = CᵀC + alpha·K. Only the
selected rows of G are computed, so s landmarks take O(m·p·s) time.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends import passes
from kernpress.backends.records import Landmarks
from kernpress.compress.problem import SAMPLE_ROWS_PER_LANDMARK, LeastSquaresProblem

# Landmark counts within this ratio of each other differ in loss by about the validation noise.
SIMILAR_COUNT_RATIO = 1.5
# A rough kernel needs landmarks at particular rows, which a small pool would not contain.
_POOL_SIZE_PER_LANDMARK = 16
# Selecting from a pool of this size takes milliseconds, so a smaller one would save nothing.
_MIN_POOL_SIZE = 256
# Together, these keep C within 256 MiB.
_MAX_POOL_SIZE, _MAX_SAMPLE_ROWS = 4096, 8192
# Of more points than _MAX_POOL_SIZE, any sample misses most of those rows. A larger sample than
# this then gains less than optimising the landmarks does afterwards.
_SAMPLED_SIZE_PER_LANDMARK, _MAX_SAMPLED_SIZE = 4, 1024
# Each block of landmarks takes one pass over C. A block adds a third to their number, within these
# limits, since a larger one would be selected by gains that are out of date.
_BLOCK_FRACTION, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 1 / 3, 4, 128
# A block is selected from a shortlist of this many points per landmark, those of the largest gain.
_SHORTLIST_RATIO = 3
# Those points are often neighbours of each other, so the shortlist has this many random ones too.
_RANDOM_SHORTLIST_SIZE = 128
# Once orthogonalisation leaves less than this fraction of a squared norm, the rest is rounding.
_MIN_RELATIVE_NORM = 1e-12
# This fraction of G's diagonal is added to it, so that rounding errors make no pivot negative.
_RELATIVE_JITTER = 1e-14


def compute_pool_size(landmark_count: int, point_count: int) -> int:
    """Return how many of `point_count` points to select `landmark_count` landmarks from."""
    if point_count <= _MAX_POOL_SIZE:
        return max(_POOL_SIZE_PER_LANDMARK * landmark_count, _MIN_POOL_SIZE)
    size = np.clip(_SAMPLED_SIZE_PER_LANDMARK * landmark_count, _MIN_POOL_SIZE, _MAX_SAMPLED_SIZE)
    return int(max(size, SIMILAR_COUNT_RATIO * landmark_count))


def _multiply(left: Floats, right: Floats, threads: int) -> Floats:
    """Compute left @ right on `threads` threads, while the BLAS is limited to one."""
    with ThreadPoolExecutor(threads) as executor:
        return np.hstack(list(executor.map(left.__matmul__, np.array_split(right, threads, 1))))


class ForwardSelection:
    """An order of up to `max_count` points of a pool, which is extended as far as it is used."""

    def __init__(self, problem: LeastSquaresProblem, pool: Floats, max_count: int) -> None:
        self._problem, self._rng = problem, np.random.default_rng(0)
        pool_size = compute_pool_size(max_count, len(pool))
        self._pool = pool = pool[self._rng.permutation(len(pool))[:pool_size]]
        self.max_count = min(max_count, len(pool))
        row_count = min(SAMPLE_ROWS_PER_LANDMARK * len(pool), _MAX_SAMPLE_ROWS)
        self._sample = sample = problem.subsample(row_count)
        # Whether the factor is that of the whole problem, and so gives its solutions.
        self.is_exact = sample.rows.size() == problem.rows.size() and not np.ptp(problem.alphas)
        self._pool_rows = sample.rows.at_landmarks(Landmarks(pool))

        weights, targets = sample.rows.selected_weights(), sample.rows.selected_targets()
        shares = problem.settings.intercept * weights / weights.sum()
        values = np.asarray(sample.rows.kernel_matrix(Landmarks(pool)), np.float64)
        self._kernel_means, self._target_means = shares @ values, shares @ targets
        values -= self._kernel_means
        values *= np.sqrt(weights)[:, None]
        self._values = values  # C
        self._diagonal = np.einsum("ij,ij->j", values, values)
        self._diagonal += sample.alpha * self._pool_rows.diagonal()
        # The squared norms (p,) and correlations (p, k) with the targets, of each point's component
        # that is orthogonal to the selected ones.
        self._norms = self._diagonal.copy()
        self._correlations = values.T @ (np.sqrt(weights)[:, None] * (targets - self._target_means))
        # With R the Cholesky factor of G on the selected points S, these are R⁻¹G[S] and R⁻¹Cᵀy[S].
        self._factor = np.empty((self.max_count, len(pool)))
        self._whitened_coefficients = np.empty((self.max_count, targets.shape[1]))
        self._selected: Indices = np.empty(0, np.intp)

    def _select_block(self, size: int) -> Indices:
        """Return up to `size` further points, by orthogonal least squares on a shortlist."""
        threads = self._sample.rows.threads
        eligible = np.flatnonzero(self._norms > _MIN_RELATIVE_NORM * self._diagonal)
        if not len(eligible):
            return eligible
        gains = np.sum(self._correlations[eligible] ** 2, axis=1) / self._norms[eligible]
        shortlist = np.union1d(
            eligible[np.argsort(-gains)[: _SHORTLIST_RATIO * size]],
            self._rng.permutation(eligible)[:_RANDOM_SHORTLIST_SIZE],
        )
        values, factor = self._values[:, shortlist], self._factor[: len(self._selected), shortlist]
        rows = replace(self._pool_rows, selection=shortlist)
        gram = rows.kernel_matrix(Landmarks(self._pool[shortlist]))
        complement = values.T @ values + self._sample.alpha * gram - factor.T @ factor
        root, pivots = passes.factor_with_pivoting(
            complement, self._diagonal[shortlist], _MIN_RELATIVE_NORM, threads
        )
        if not len(independent := shortlist[pivots]):
            return independent
        metric, correlations = np.tril(root[pivots]), self._correlations[independent]
        return np.asarray(independent[passes.select_forward(metric, correlations, size, threads)])

    def _add_block(self, block: Indices) -> None:
        """Extend the factorisation by the points `block`."""
        threads, start = self._sample.rows.threads, len(self._selected)
        rows, factor = replace(self._pool_rows, selection=block), self._factor[:start]
        complement = self._sample.alpha * rows.kernel_matrix(Landmarks(self._pool))
        complement += _multiply(self._values[:, block].T, self._values, threads)
        complement -= _multiply(factor[:, block].T, factor, threads)
        complement[np.arange(len(block)), block] += _RELATIVE_JITTER * self._diagonal[block]
        corner = passes.factor(complement[:, block], np.zeros(len(block)), threads)
        added = passes.solve_root(corner, complement, threads)
        coefficients = passes.solve_root(corner, self._correlations[block], threads)
        self._factor[start : start + len(block)] = added
        self._whitened_coefficients[start : start + len(block)] = coefficients
        self._correlations -= added.T @ coefficients
        self._norms -= np.einsum("ij,ij->j", added, added)
        self._norms[block] = 0
        self._selected = np.append(self._selected, block)

    def select_points(self, count: int) -> Floats:
        """Return the first `count` points, or fewer if the others depend linearly on those."""
        while (remaining := min(count, self.max_count) - len(self._selected)) > 0:
            size = np.clip(_BLOCK_FRACTION * len(self._selected), _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE)
            if not len(block := self._select_block(min(int(size), remaining))):
                break
            self._add_block(block)
        # Nothing is selected if the kernel is zero on the whole pool, but a model needs a landmark.
        return self._pool[self._selected[:count] if len(self._selected) else [0]]

    def solve(self, count: int) -> tuple[Floats, Floats]:
        """Return the first `count` points, and their standardised coefficients, intercept last."""
        points, problem = self.select_points(count), self._problem
        if not self.is_exact or len(self._selected) < count:
            return points, problem.solve_directly(points)
        selected = self._selected[:count]
        root, whitened = self._factor[:count, selected].T, self._whitened_coefficients[:count]
        coefficients = passes.solve_lower(root, whitened, problem.rows.threads, transposed=True)
        intercept = self._target_means - self._kernel_means[selected] @ coefficients
        return points, np.vstack([coefficients, intercept])


def select_from_pool(problem: LeastSquaresProblem, pool: Floats, count: int) -> Floats:
    """Select up to `count` of the points `pool` as landmarks."""
    if count >= len(pool):
        return pool
    return ForwardSelection(problem, pool, count).select_points(count)

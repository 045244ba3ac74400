"""Typed wrappers of the core's kd-trees and leaf solves, which cpp/kernpress/local defines.

`features` and `queries` are C-contiguous float64 matrices with the same columns.
"""

from typing import NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends import extension
from kernpress.backends.records import Kernel

# A leaf of m rows takes m² flops a row to solve, and m kernel values a query. Files may hold no
# larger leaves.
MAX_LEAF_SIZE = 256


class LocalMetric(NamedTuple):
    """Σ gamma·|x − z| over some features. The last `category_count` add gamma·[x ≠ z] instead."""

    features: Indices  # (f,): columns of the feature matrix
    gamma: Floats  # (f,)
    category_count: int


class KdTree(NamedTuple):
    """A node sends x left if its feature is at most the threshold. A child c < 0 is the leaf ~c.

    Node 0 is the root, and a tree without nodes is one leaf.
    """

    split_features: Indices  # (nodes,): positions in the metric
    thresholds: Floats  # (nodes,)
    children: Indices  # (nodes, 2)
    leaf_starts: Indices  # (leaves + 1,): each leaf is a run of `rows`
    rows: Indices  # rows of the feature matrix

    def get_leaf_rows(self, leaf: int) -> Indices:
        return self.rows[self.leaf_starts[leaf] : self.leaf_starts[leaf + 1]]


def compute_features(kernel: Kernel, points: Floats, threads: int) -> Floats:
    """Compute the value of each of a Sum's features at each row of the dense `points`."""
    points = np.ascontiguousarray(points, np.float64)
    return extension.core.compute_features(kernel.layout, points, threads)


def build_kd_tree(
    features: Floats, metric: LocalMetric, rows: Indices, max_leaf_size: int
) -> KdTree:
    """Partition `rows`, which should be in random order, into leaves of near neighbours."""
    return KdTree(*extension.core.build_kd_tree(features, metric, rows, max_leaf_size))


def sample_leaves(
    features: Floats, metric: LocalMetric, rows: Indices, max_leaf_size: int, count: int, seed: int
) -> list[Indices]:
    """Draw up to `count` leaves of that tree, without building the rest of it."""
    return extension.core.sample_leaves(features, metric, rows, max_leaf_size, count, seed)


def find_leaves(metric: LocalMetric, tree: KdTree, queries: Floats, threads: int) -> Indices:
    return extension.core.find_leaves(metric, tree, queries, threads)


def compute_score_statistic(
    features: Floats,
    metric: LocalMetric,
    batches: list[Indices],
    scores: Floats,
    variances: Floats,
    threads: int,
) -> float:
    """Compute how many standard deviations the scores of neighbours correlate above zero."""
    return extension.core.compute_score_statistic(
        features, metric, batches, scores, variances, threads
    )


def compute_likelihood_gradient(
    features: Floats,
    metric: LocalMetric,
    batches: list[Indices],
    residuals: Floats,
    noise: Floats,
    variance: float,
    threads: int,
) -> Floats:
    """Differentiate minus the log likelihood of residuals ~ N(0, variance·(K + diag(noise))).

    The derivatives are in each log gamma, in the log noise, and in the log variance.
    """
    return extension.core.compute_likelihood_gradient(
        features, metric, batches, residuals, noise, variance, threads
    )


def solve_leaves(
    features: Floats, metric: LocalMetric, tree: KdTree, y: Floats, noise: Floats, threads: int
) -> tuple[Floats, Floats, Floats]:
    """Return A⁻¹y, the diagonal of A⁻¹ and the noise used, for each leaf's A = K + diag(noise).

    `y` and `noise` are indexed like `features`, and the results like `tree.rows`.
    """
    return extension.core.solve_leaves(features, metric, tree, y, noise, threads)


def predict_from_leaves(
    features: Floats,
    metric: LocalMetric,
    tree: KdTree,
    coefficients: Floats,
    queries: Floats,
    threads: int,
) -> Floats:
    """Sum coefficient·kernel(query, row) over the rows of each query's leaf."""
    return extension.core.predict_from_leaves(
        features, metric, tree, coefficients, queries, threads
    )


def compute_leaf_variances(
    features: Floats,
    metric: LocalMetric,
    tree: KdTree,
    noise: Floats,
    queries: Floats,
    threads: int,
) -> Floats:
    """Compute each query's posterior variance in its leaf, for a prior variance of 1."""
    return extension.core.compute_leaf_variances(features, metric, tree, noise, queries, threads)

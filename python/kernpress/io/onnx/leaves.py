"""Local terms as graph nodes: each row is routed through a kd-tree, and evaluated on its leaf."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from kernpress._types import Floats
from kernpress.backends.leaves import KdTree, LocalMetric
from kernpress.io.onnx.graph import Value
from kernpress.io.onnx.maps import mapped
from kernpress.model.local_terms import Leaves, LocalTerms


def _generate_table_shapes(local: LocalTerms) -> Iterator[tuple[int, int]]:
    """Yield each term's number of leaves, and the numbers that a padded leaf takes."""
    for metric, (tree, coefficients, *_) in zip(local.metrics, local.leaves, strict=True):
        sizes = np.diff(tree.leaf_starts)
        yield len(sizes), int(sizes.max()) * (len(metric.features) + coefficients.shape[1])


def count_stored_numbers(local: LocalTerms) -> int:
    """Return the numbers in all padded leaves."""
    return sum(leaf_count * size for leaf_count, size in _generate_table_shapes(local))


def count_gathered_numbers(local: LocalTerms) -> int:
    """Return the most numbers that one term gathers for one row."""
    return max(size for _, size in _generate_table_shapes(local))


def _compute_depth(tree: KdTree) -> int:
    depths = np.ones(len(tree.children), np.intp)
    for node, children in enumerate(tree.children):
        depths[children[children >= 0]] = depths[node] + 1  # a child follows its parent
    return int(depths.max(initial=0))


def _find_leaves(features: Value, tree: KdTree) -> Value:
    """Return the (rows,) leaf index of `features` (rows, f), in one step per level of the tree."""
    graph, leaf_count = features.graph, len(tree.leaf_starts) - 1
    # The leaves are numbered before the nodes, and a leaf is both of its own children.
    renumbered = np.where(tree.children < 0, ~tree.children, leaf_count + tree.children)
    children = graph.constant(np.append(np.arange(leaf_count).repeat(2), renumbered), "int64")
    split_features = graph.constant(np.pad(tree.split_features, (leaf_count, 0)), "int64")
    thresholds = graph.constant(np.pad(tree.thresholds, (leaf_count, 0)))
    root = graph.integers(leaf_count if len(tree.children) else 0)
    nodes = root.op("Expand", features.op("Shape", end=1)).along("Unsqueeze", 1)
    for _ in range(_compute_depth(tree)):
        values = features.op("GatherElements", split_features.op("Gather", nodes), axis=1)
        is_right = values.op("Greater", thresholds.op("Gather", nodes))
        left = nodes + nodes
        nodes = children.op("Gather", is_right.op("Where", left + graph.integers(1), left))
    return nodes.along("Squeeze", 1)


def _compute_term_scores(
    features: Value, point_features: Floats, metric: LocalMetric, leaves: Leaves
) -> Value:
    """Return one term's (rows, k) scores. Both kinds of features are those of its metric."""
    graph, tree = features.graph, leaves.tree
    # A leaf is padded to the largest size m by repeating its last row with a coefficient of 0.
    starts, ends = tree.leaf_starts[:-1, None], tree.leaf_starts[1:, None]
    positions = starts + np.arange((ends - starts).max())
    is_stored, positions = positions < ends, np.minimum(positions, ends - 1)
    points = graph.constant(point_features[tree.rows[positions]].transpose(0, 2, 1))
    coefficients = graph.constant(leaves.coefficients[positions] * is_stored[..., None])

    indices = _find_leaves(features, tree)
    distances = (features.along("Unsqueeze", 2) - points.op("Gather", indices)).op("Abs")
    if count := metric.category_count:
        # Unequal codes differ by at least 1.
        limits = np.append(np.full(len(metric.gamma) - count, np.inf), np.ones(count))
        distances = distances.op("Min", limits[:, None])
    values = (graph.constant(-metric.gamma[None]) @ distances).op("Exp")  # (rows, 1, m)
    scores: Value = values @ coefficients.op("Gather", indices)
    return scores.along("Squeeze", 1)


def compute_leaf_scores(x: Value, local: LocalTerms) -> Value:
    """Return the (rows, k) sum of the local terms at a block of encoded rows."""
    features = local.kernel.features
    order = np.argsort([feature.kind for feature in features], kind="stable")
    x, columns = mapped(x, [features[j] for j in order]), np.argsort(order)
    scores = (
        _compute_term_scores(
            x.columns(columns[metric.features]),
            local.point_features[:, metric.features],
            metric,
            leaves,
        )
        for metric, leaves in zip(local.metrics, local.leaves, strict=True)
    )
    return reduce(add, scores)

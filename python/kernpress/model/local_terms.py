"""Local terms that are solved on the leaves of kd-trees, and added to a landmark model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats
from kernpress.backends import leaves
from kernpress.backends.leaves import KdTree, LocalMetric
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import Map


def create_local_term(features: Map, metric: LocalMetric, amplitude: float) -> Term:
    """Return amplitude·exp(−distance) as a Laplacian factor times a categorical one."""
    split = len(metric.features) - metric.category_count
    factors = (
        Formula(name, metric.gamma[part], map=tuple(features[j] for j in metric.features[part]))
        for name, part in (("laplacian", slice(split)), ("categorical", slice(split, None)))
    )
    return Term(amplitude, tuple(factor for factor in factors if factor.map))


class Leaves(NamedTuple):
    """One term's solution. `coefficients` has a row for each of `tree.rows`."""

    tree: KdTree  # its features are those of the term's factors in turn
    coefficients: Floats  # (m, k), which multiply the term without its amplitude
    # For error bars: each point's noise over the term's prior variance, which is `variances` (k,)
    # in units of the model's signal variance.
    noise: Floats | None = None
    variances: Floats | None = None


@dataclass(frozen=True, eq=False)
class LocalTerms:
    """Term t adds Σ coefficient·term(x, point) / amplitude over the points in the leaf of x."""

    kernel: Sum  # of terms from `create_local_term`
    points: Floats  # (n, d): training rows, which all trees index
    leaves: tuple[Leaves, ...]  # one per term

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the caches."""
        return LocalTerms, (self.kernel, self.points, self.leaves)

    def prune_points(self) -> LocalTerms:
        """Return these terms without the rows, and with zeros in the columns, that none reads."""
        used = np.unique(np.concatenate([each.tree.rows for each in self.leaves]))
        is_read = np.isin(np.arange(self.points.shape[1]), [f.column for f in self.kernel.features])
        pruned = tuple(
            each._replace(
                tree=each.tree._replace(rows=np.searchsorted(used, each.tree.rows)),
                noise=None if each.noise is None else each.noise[used],
            )
            for each in self.leaves
        )
        return LocalTerms(self.kernel, np.where(is_read, self.points[used], 0), pruned)

    @cached_property
    def metrics(self) -> tuple[LocalMetric, ...]:
        """Each term's metric, on the columns of `compute_features`."""
        indices = {feature: j for j, feature in enumerate(self.kernel.features)}
        return tuple(
            LocalMetric(
                np.array([indices[feature] for factor in factors for feature in factor.map]),
                np.concatenate([factor.gamma for factor in factors]),
                sum(len(factor.map) for factor in factors if factor.name == "categorical"),
            )
            for _, factors in self.kernel.terms
        )

    @cached_property
    def point_features(self) -> Floats:
        return self.compute_features(self.points, 1)

    def compute_features(self, points: Any, threads: int) -> Floats:
        """Return the values of the kernel's features at dense or sparse `points`."""
        dense = points if isinstance(points, np.ndarray) else points.toarray()
        return leaves.compute_features(self.kernel, dense, threads)

    def compute_term_scores(self, points: Any, threads: int) -> list[Floats]:
        """Return each term's (n, k) contribution to the raw scores."""
        queries = self.compute_features(points, threads)
        return [
            leaves.predict_from_leaves(
                self.point_features, metric, each.tree, each.coefficients, queries, threads
            )
            for metric, each in zip(self.metrics, self.leaves, strict=True)
        ]

    def compute_scores(self, points: Any, threads: int) -> Floats:
        return np.asarray(sum(self.compute_term_scores(points, threads)))

    def compute_term_variances(self, points: Any, threads: int) -> list[Floats]:
        """Return each term's (n, k) posterior variances, in units of the signal variance."""
        queries, variances = self.compute_features(points, threads), []
        for metric, (tree, _, noise, prior_variances) in zip(
            self.metrics, self.leaves, strict=True
        ):
            assert noise is not None and prior_variances is not None
            fractions = leaves.compute_leaf_variances(
                self.point_features, metric, tree, noise, queries, threads
            )
            variances.append(np.outer(fractions, prior_variances))
        return variances

    def compute_gradient(self, rows: LocalRows) -> Floats:
        """Return the (n, k, d) gradient of the scores within each row's leaves."""
        queries = self.compute_features(rows.X, rows.threads)
        gradient = np.zeros((len(queries), self.leaves[0].coefficients.shape[1], rows.X.shape[1]))
        for term, metric, (tree, coefficients, *_) in zip(
            self.kernel.terms, self.metrics, self.leaves, strict=True
        ):
            kernel = Sum((term._replace(amplitude=1.0),))
            query_leaves = leaves.find_leaves(metric, tree, queries, rows.threads)
            order = np.argsort(query_leaves)
            for indices in np.split(order, np.flatnonzero(np.diff(query_leaves[order])) + 1):
                leaf = query_leaves[indices[0]]
                landmarks = Landmarks(self.points[tree.get_leaf_rows(leaf)])
                selected = replace(rows, kernel=kernel, selection=indices)
                for j, column in enumerate(coefficients[slice(*tree.leaf_starts[leaf:][:2])].T):
                    gradient[indices, j] += selected.input_gradients(landmarks, column)
        return gradient

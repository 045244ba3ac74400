"""The joint posterior at many queries: their covariance matrix, and samples from it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.backends.passes import factor, factor_with_pivoting, solve_lower, solve_root
from kernpress.backends.records import Landmarks
from kernpress.model.posterior import Posterior, compute_squared_norms

# Sampling is cubic in the queries that are sampled together. So the first ones (the anchors) are
# sampled exactly, and the others in clusters that are conditionally independent given the anchors.
_MAX_ANCHORS, _MAX_CLUSTER_SIZE = 2048, 1024
# The posterior variance is computed by subtraction from the prior variance. Below this fraction of
# the prior variance it is rounding error.
MIN_RELATIVE_VARIANCE = 1e-13


class _Queries(NamedTuple):
    """Queries with the factors of their covariance K − EᵀE + OᵀO (see posterior.py)."""

    rows: LocalRows
    explained: Floats  # E
    parametric: Floats  # O
    variances: Floats  # (n,): the diagonal of that covariance
    scales: Floats  # (n, 1): the true standard deviations over the square roots of `variances`

    def compute_covariance(self, other: _Queries) -> Floats:
        """Compute the covariances between these queries and `other`, without `scales`."""
        prior = self.rows.kernel_matrix(other.rows.landmarks(other.rows.source_rows()))
        return np.asarray(
            prior - self.explained.T @ other.explained + self.parametric.T @ other.parametric
        )

    def factor_covariance(self, covariance: Floats) -> tuple[Floats, Indices]:
        """Return L (n, rank) with LLᵀ ≈ `covariance`, and the rows of L that form a triangle."""
        # The transpose is the same matrix in column-major order, which saves the core a copy.
        return factor_with_pivoting(
            covariance.T, self.rows.diagonal(), MIN_RELATIVE_VARIANCE, self.rows.threads
        )

    def match_variances(
        self, samples: Floats, sample_variances: Floats, rng: np.random.Generator
    ) -> Floats:
        """Give `samples` (n, count) the queries' true variances.

        Rounding leaves `sample_variances` too large, which scaling corrects, or too small, which
        independent noise corrects.
        """
        expected, actual = self.variances[:, None], sample_variances[:, None]
        ratios = np.divide(expected, actual, out=np.ones_like(expected), where=actual > expected)
        noise = np.sqrt(np.maximum(expected - actual, 0)) * rng.standard_normal(samples.shape)
        return np.asarray(self.scales * (np.sqrt(ratios) * samples + noise))


def _select_normals(
    normals: Floats, root: Floats, indices: Indices, needs_rotation: bool
) -> Floats:
    """Return the (rank, count) multipliers of `root`, from the `normals` of its queries `indices`.

    Pivoting gives similar covariances dissimilar roots. The rotation converts `root` to the
    Cholesky factor in the order of `indices`, so that they map the same normals to similar samples.
    """
    rank = root.shape[1]
    selected = normals[indices[:rank]]
    if not needs_rotation:
        return selected
    # Shifted Cholesky QR (Fukaya et al., 2020). Each pass divides the condition number by 1e7.
    basis = root[:rank]
    for _ in range(4 if rank else 0):
        gram = basis @ basis.T
        shifts = rank * np.finfo(float).eps * (gram.diagonal() + np.finfo(float).tiny ** 0.5)
        basis = solve_root(factor(np.asfortranarray(gram), shifts, threads=1), basis, threads=1)
    return np.asarray(basis.T @ selected)


class Joint:
    """The joint distribution of a posterior at the queries `rows`.

    If the posterior is too large to factor, the correlations are those of an approximation to it,
    and the variances are its own.
    """

    def __init__(self, posterior: Posterior, rows: LocalRows, landmarks: Landmarks) -> None:
        self._rows = rows
        self._posterior, self._landmarks = posterior.approximate_near(rows, landmarks)
        is_exact = self._posterior is posterior
        self._true_variances = None if is_exact else posterior.compute_variances(rows, landmarks)
        self._incomplete_outputs = {
            j: Joint(each, rows, landmarks) for j, each in posterior.incomplete_outputs.items()
        }

    def _select_queries(self, indices: Indices, output: int) -> _Queries:
        if output in self._incomplete_outputs:
            return self._incomplete_outputs[output]._select_queries(indices, 0)
        rows, posterior = replace(self._rows, selection=indices), self._posterior
        system = posterior.get_system(rows, self._landmarks, posterior.alphas[output])
        explained, parametric, parts = rows.compute_covariance_factors(self._landmarks, system)
        variances, scales = parts.sum(axis=1), np.ones(len(indices))
        if self._true_variances is not None:
            floor = MIN_RELATIVE_VARIANCE * rows.diagonal() + np.finfo(float).tiny
            scales = np.sqrt(self._true_variances[indices, output] / np.maximum(variances, floor))
        return _Queries(rows, explained, parametric, variances, scales[:, None])

    def _cluster_queries(self, indices: Indices, anchors: Indices) -> Iterator[Indices]:
        """Partition the queries `indices` by the nearest of some anchors."""
        # Clusters differ in size, so they aim at two thirds of the maximum.
        centres = self._rows.landmarks(anchors[: -(-3 * len(indices) // (2 * _MAX_CLUSTER_SIZE))])
        labels = replace(self._rows, selection=indices).nearest(centres, 1)[:, 0]
        for label in np.unique(labels):
            members = indices[labels == label]
            yield from np.split(members, range(_MAX_CLUSTER_SIZE, len(members), _MAX_CLUSTER_SIZE))

    def compute_covariance(self, output: int) -> Floats:
        """Compute the (n, n) covariance matrix of one output."""
        queries = self._select_queries(self._rows.source_rows(), output)
        covariance = queries.compute_covariance(queries)
        np.fill_diagonal(covariance, queries.variances)
        covariance *= queries.scales * queries.scales.T
        return (covariance + covariance.T) / 2

    def draw_samples(self, output: int, count: int, rng: np.random.Generator) -> Floats:
        """Draw (n, count) samples of one output's deviation from the posterior mean."""
        order = rng.permutation(self._rows.size())
        return self._sample(
            output, order, count, rng, lambda root, _: rng.standard_normal((root.shape[1], count))
        )

    def transform_normals(self, normals: Floats, rng: np.random.Generator) -> Floats:
        """Convert `normals` (n, count, k), independent across queries, to samples of all outputs.

        The samples keep the correlations of `normals` across outputs: exactly among outputs with
        the same alpha, and approximately otherwise.
        """
        n, count, _ = normals.shape
        samples, order, alphas = np.empty_like(normals), rng.permutation(n), self._posterior.alphas
        # Outputs with equal labels have the same covariance.
        labels = np.unique_inverse(alphas).inverse_indices
        labels[list(self._incomplete_outputs)] = -1 - np.arange(len(self._incomplete_outputs))
        for outputs in (np.flatnonzero(labels == label) for label in np.unique(labels)):
            columns = normals[..., outputs].reshape(n, -1)
            select = partial(_select_normals, columns, needs_rotation=len(outputs) < len(alphas))
            drawn = self._sample(int(outputs[0]), order, columns.shape[1], rng, select)
            samples[..., outputs] = drawn.reshape(n, count, -1)
        return samples

    def _sample(
        self,
        output: int,
        order: Indices,
        count: int,
        rng: np.random.Generator,
        get_normals: Callable[[Floats, Indices], Floats],
    ) -> Floats:
        """Return (n, count) samples of one output, whose anchors are the first queries in `order`.

        `get_normals(root, indices)` returns (rank, count) standard normal variables for the
        covariance factor `root` of the queries `indices`.
        """
        samples = np.empty((len(order), count))
        first, rest = np.split(order, [_MAX_ANCHORS])
        anchors = self._select_queries(first, output)
        root, pivots = anchors.factor_covariance(anchors.compute_covariance(anchors))
        normals = get_normals(root, first)
        samples[first] = anchors.match_variances(root @ normals, compute_squared_norms(root.T), rng)
        if not len(rest):
            return samples
        triangle = root.T.take(pivots, axis=1).T  # root[pivots], kept column-major
        for cluster in self._cluster_queries(rest, first):
            queries = self._select_queries(cluster, output)
            # A query is loadingsᵀ·normals, plus a residual that is independent of the anchors.
            cross_covariance = anchors.compute_covariance(queries)[pivots]
            loadings = solve_lower(triangle, cross_covariance, self._rows.threads)
            residual_root, _ = queries.factor_covariance(
                queries.compute_covariance(queries) - loadings.T @ loadings
            )
            residuals = residual_root @ get_normals(residual_root, cluster)
            variances = compute_squared_norms(loadings) + compute_squared_norms(residual_root.T)
            samples[cluster] = queries.match_variances(
                loadings.T @ normals + residuals, variances, rng
            )
        return samples

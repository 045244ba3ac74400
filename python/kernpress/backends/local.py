"""Rows in this process's memory: dense, sparse, or a precomputed kernel's values."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from kernpress._types import Floats, Indices, Points
from kernpress.backends import extension
from kernpress.backends.passes import Passes
from kernpress.backends.records import MEASURES, Kernel, Landmarks
from kernpress.progress import Progress

# Up to here the fused dense tiles are about as quick as a sparse product.
WIDEST_READ_DENSELY = 1024


@dataclass(frozen=True, eq=False)
class LocalRows(Passes):
    """The rows `selection` of X (all, if None), none of which is copied.

    Sparse X is read a row at a time, and gives what dense X would.
    """

    X: Points
    kernel: Kernel
    threads: int
    targets: Floats | None = None  # (len(X), k), contiguous
    weights: Floats | None = None
    selection: Indices | None = None
    progress: Progress = Progress()

    stays_sparse = False

    def size(self) -> int:
        return int(self.X.shape[0]) if self.selection is None else len(self.selection)

    def outputs(self) -> int:
        return 0 if self.targets is None else int(self.targets.shape[1])

    def with_kernel(self, kernel: Kernel) -> Self:
        return replace(self, kernel=kernel)

    def with_targets(self, targets: Floats, weights: Floats) -> Self:
        """Both have a row for each of these rows."""
        spread = [np.zeros((self.X.shape[0], *each.shape[1:])) for each in (targets, weights)]
        spread[0][self.source_rows()], spread[1][self.source_rows()] = targets, weights
        return replace(self, targets=spread[0], weights=spread[1])

    def at_landmarks(self, landmarks: Landmarks) -> LocalRows:
        """The landmarks as rows, under the same kernel."""
        return replace(self, X=landmarks.points, targets=None, weights=None, selection=None)

    def mean_diagonal(self) -> float:
        return float(np.mean(self.diagonal()))

    def count_distinct(self) -> int:
        return len(np.unique(self.fingerprints()))

    def subsample(self, count: int, seed: int = 0) -> Self:
        """At most `count` of the rows, at random."""
        if self.size() <= count:
            return self
        chosen = np.random.default_rng(seed).choice(self.source_rows(), count, replace=False)
        return replace(self, selection=np.sort(chosen))

    def source_rows(self) -> Indices:
        return np.arange(self.X.shape[0]) if self.selection is None else self.selection

    def selected_targets(self) -> Floats:
        assert self.targets is not None
        return self.targets[self.source_rows()]

    def selected_weights(self) -> Floats:
        return np.ones(self.size()) if self.weights is None else self.weights[self.source_rows()]

    def rmse(self, errors: Floats) -> Floats:
        """The weighted RMS of each column of `errors`, which has a row for each of these."""
        weights = None if self.weights is None else self.selected_weights()
        with np.errstate(over="ignore"):
            return np.asarray(np.sqrt(np.average(errors**2, axis=0, weights=weights)))

    @property
    def is_differentiable(self) -> bool:
        return self.kernel.is_named and not self.stays_sparse

    @property
    def is_primal(self) -> bool:
        """Whether the d unit vectors, as landmarks, give the exact solution."""
        return self.kernel.name == "linear" and not self.stays_sparse

    def points(self, source_rows: Indices) -> Floats:
        """A copy of these rows, which is an X of its own."""
        chosen: Any = self.X[source_rows]
        return np.asarray(chosen.toarray() if issparse(chosen) else chosen, np.float64)

    def landmarks(self, source_rows: Indices) -> Landmarks:
        return Landmarks(self.points(source_rows), source_rows)

    def as_landmarks(self, points: Any) -> Landmarks:
        """A copy of dense or sparse points from elsewhere, in the form that suits these rows."""
        dense = points.toarray() if issparse(points) else points
        return Landmarks(np.array(dense, np.float64, order="C"))

    def on_host(self) -> LocalRows:
        return self

    def precompute_callable(self) -> LocalRows:
        """Evaluate a user's kernel function on these rows once, for several solves to share."""
        if self.kernel.function is None:
            return self
        gram = self.kernel_matrix(self.landmarks(self.source_rows()))
        kernel = replace(self.kernel, name="precomputed", function=None)
        targets = None if self.targets is None else self.selected_targets()
        return PrecomputedRows(gram, kernel, self.threads, targets, self.selected_weights())


class SparseRows(LocalRows):
    """Wide sparse rows, whose landmarks are sparse too."""

    stays_sparse = True

    def points(self, source_rows: Indices) -> Floats:
        return self.as_landmarks(self.X[source_rows]).points

    def as_landmarks(self, points: Any) -> Landmarks:
        copy = csr_array(points, dtype=np.float64, copy=True)
        # A user may pass them on to scikit-learn, which needs 32-bit indices.
        if max(copy.nnz, *copy.shape) <= np.iinfo(np.int32).max:
            copy.indices, copy.indptr = copy.indices.astype(np.int32), copy.indptr.astype(np.int32)
        return Landmarks(cast(Floats, copy))


class PrecomputedRows(LocalRows):
    """Each row is its kernel values against the training rows, so a landmark is a row's index."""

    def points(self, source_rows: Indices) -> Floats:
        return np.asarray(self.X[np.ix_(source_rows, source_rows)], np.float64)

    def landmarks(self, source_rows: Indices) -> Landmarks:
        return Landmarks(np.empty((len(source_rows), 0)), source_rows)

    def at_landmarks(self, landmarks: Landmarks) -> LocalRows:
        return replace(self, selection=landmarks.rows)


def local_rows(X: Points, kernel: Kernel, threads: int, like: Landmarks | None = None) -> LocalRows:
    """The kind of rows that suits X, or the landmarks of a fitted model."""
    if kernel.name == "precomputed":
        return PrecomputedRows(X, kernel, threads)
    if like is None:
        sparse = issparse(X) and X.shape[1] > WIDEST_READ_DENSELY and kernel.name in MEASURES
    else:
        sparse = issparse(like.points)
    if sparse:
        return SparseRows(X if issparse(X) else csr_array(X), kernel, threads)
    return LocalRows(X, kernel, threads)


def fingerprints(points: Points, threads: int = 1) -> NDArray[np.uint64]:
    """A hash of each row's content. It is the same under any kernel."""
    shape = {"gamma": np.ones(points.shape[1]), "degree": 1, "coef0": 0.0, "depth": 1}
    linear = SimpleNamespace(name="linear", origin=None, is_named=True, **shape)
    return local_rows(points, linear, threads).fingerprints()


def compute_log_box_volumes(points: Floats, probes: Indices, threads: int) -> NDArray[np.float32]:
    """Return the log volume (probes, n) of the box that each probe spans with each of `points`.

    A side is at most 1, and at least the share of the points that have the probe's own value.
    """
    return extension.core.compute_log_box_volumes(points, probes, threads)

"""The Gaussian process posterior whose mean is a ridge fit, in units of the signal variance.

Among queries with kernel matrix K, the covariance is K − EᵀE + OᵀO. EᵀE is the part of K that the
landmarks explain. OᵀO is the covariance due to the parameters: the intercept and, in a Nyström
model, the coefficients. Ω is the diagonal matrix of the training rows' weights.

These classes hold the state and cache the factors. The arithmetic is in cpp/kernpress/posterior.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.backends import passes
from kernpress.backends.local import LocalRows
from kernpress.backends.machine import require_bytes
from kernpress.backends.passes import LandmarkSystem, RowSystem, System
from kernpress.backends.records import Landmarks
from kernpress.model.cholesky import CholeskyFactor

# Training rows that LocalPosterior conditions each query on. Factoring them takes about as long as
# the query's kernel values against 40,000 rows.
NEIGHBOUR_COUNT = 160
# Queries whose neighbours' indices are held at once, in 32 MB.
_QUERY_BLOCK_SIZE = 2**22 // NEIGHBOUR_COUNT
# Sizes of the subsets that LocalPosterior factors instead of all its rows: one for the intercept's
# variance, which takes milliseconds, and one for correlations, which takes about a second.
_MAX_INTERCEPT_ROWS, _MAX_CORRELATION_ROWS = 512, 3000
# A factor is built by appending rows until they are this fraction of those first factored. Beyond
# that, a new factorisation is as fast as the solves for the appended rows.
_MAX_APPENDED_FRACTION = 1 / 16


def pack_triangle(lower: Floats) -> Floats:
    """Return the lower triangle of an (s, s) matrix, column by column, as a vector."""
    return np.concatenate([lower[j:, j] for j in range(len(lower))])


def unpack_triangle(triangle: Floats) -> Floats:
    """Invert `pack_triangle`, with zeros above the diagonal."""
    s = int(np.sqrt(2 * len(triangle)))
    upper = np.zeros((s, s))
    upper[~np.tri(s, k=-1, dtype=bool)] = triangle
    return upper.T


def get_packed_diagonal_indices(s: int) -> Indices:
    """Return the indices of the diagonal entries in the packed triangle of an (s, s) matrix."""
    j = np.arange(s)
    return j * s - j * (j - 1) // 2


def compute_squared_norms(columns: Floats) -> Floats:
    """Compute the squared Euclidean norm of each column."""
    return np.asarray(np.einsum("ij,ij->j", columns, columns))


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posteriors of k outputs. Outputs with equal alphas share a factorisation.

    In the methods, `rows` are the queries. They also supply the kernel and the thread count.
    """

    alphas: Floats  # (k,): the noise variance of a row of weight 1
    intercept: bool
    # By output, the posterior without its missing targets. This one counts them as observed.
    incomplete_outputs: dict[int, Any] = field(default_factory=dict, kw_only=True)
    # The factors by alpha. They are recomputed on demand, so files and pickles omit them.
    cache: dict[float, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = tuple(getattr(self, f.name) for f in fields(self) if f.init and not f.kw_only)
        return type(self), arguments, {"incomplete_outputs": self.incomplete_outputs}

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def get_system(self, rows: LocalRows, landmarks: Landmarks, alpha: float) -> System:
        """Return the factored linear system for one alpha, in the form that the core reads."""
        raise NotImplementedError

    def select_output(self, index: int) -> Self:
        """Return the posterior of one output alone, without its missing targets."""
        single = replace(self, alphas=self.alphas[[index]], incomplete_outputs={})
        return self.incomplete_outputs.get(index, single)  # type: ignore[no-any-return]

    def with_incomplete_outputs(self, posteriors: dict[int, Any]) -> Self:
        """Return a copy that has these `incomplete_outputs`, and shares the cached factors."""
        posterior = replace(self, incomplete_outputs=posteriors)
        posterior.cache.update(self.cache)
        return posterior

    def map_outputs(self, compute: Callable[[Self], Floats]) -> Floats:
        """Return `compute(self)` (..., k), with each incomplete output's from its own posterior."""
        values = compute(self)
        for index, posterior in self.incomplete_outputs.items():
            values[..., index] = compute(posterior)[..., 0]
        return values

    def _group_outputs(self) -> Iterator[tuple[float, NDArray[np.bool_]]]:
        """Yield each distinct alpha, and a mask of the outputs that have it."""
        return ((alpha, self.alphas == alpha) for alpha in np.unique(self.alphas))

    def compute_variance_parts(self, rows: LocalRows, landmarks: Landmarks) -> Floats:
        """Compute the diagonals of K − EᵀE and of OᵀO at n queries, (2, n, k)."""
        parts = np.empty((2, rows.size(), len(self.alphas)))
        for alpha, outputs in self._group_outputs():
            system = self.get_system(rows, landmarks, alpha)
            parts[..., outputs] = rows.compute_variance_parts(landmarks, system).T[..., None]
        return parts

    def compute_variances(self, rows: LocalRows, landmarks: Landmarks) -> Floats:
        """Compute the posterior variances at n queries, without noise, (n, k)."""
        return np.asarray(self.compute_variance_parts(rows, landmarks).sum(axis=0))

    def compute_log_determinants(self, rows: LocalRows, landmarks: Landmarks) -> Floats:
        """Compute the log-determinant term of each output's marginal likelihood, (k,).

        It is ln det(K + alpha·Ω⁻¹) for a RowPosterior, and ln det(I + FᵀΩF / alpha) for a
        LandmarkPosterior.
        """
        systems = (self.get_system(rows, landmarks, alpha) for alpha in self.alphas)
        return np.array([passes.compute_log_determinant(each, rows.threads) for each in systems])

    def approximate_near(
        self, rows: LocalRows, landmarks: Landmarks
    ) -> tuple[Posterior, Landmarks]:
        """Return a posterior that can be factored and gives the correlations among the queries."""
        return self, landmarks


@dataclass(frozen=True, eq=False)
class LandmarkPosterior(Posterior):
    """The posterior of a Nyström fit: Bayesian linear regression on the features F = CR⁻ᵀ.

    C holds the kernel values of the training rows against the s landmarks, and RRᵀ is the
    landmarks' Gram matrix. Only sums over the training rows are stored.
    """

    prior_root: Floats  # R, packed
    normal: Floats  # FᵀΩF, packed
    sums: Floats  # (s + 1,): [F 1]ᵀΩ1

    @classmethod
    def without_outputs(cls, prior_root: Floats) -> Self:
        """Create the prior alone, which defines a transformer's features."""
        return cls(np.empty(0), False, prior_root, np.empty(0), np.empty(0))

    def get_factor(self, alpha: float, threads: int) -> tuple[Floats, float]:
        """Return the LDLᵀ factor of FᵀΩF + ridge·I, with F centred for an intercept, and the ridge.

        The ridge is alpha, or the rounding error of FᵀΩF if that is larger.
        """
        if alpha not in self.cache:
            self.cache[alpha] = passes.factor_normal_matrix(
                self.normal, self.sums, self.intercept, alpha, threads
            )
        return self.cache[alpha]  # type: ignore[no-any-return]

    def get_system(self, rows: LocalRows, landmarks: Landmarks, alpha: float) -> LandmarkSystem:
        factor, ridge = self.get_factor(alpha, rows.threads)
        return LandmarkSystem(self.prior_root, factor, ridge, self.sums, self.intercept)

    def add_rows(self, rows: LocalRows, landmarks: Landmarks) -> tuple[Self, Floats]:
        """Add training rows whose targets are their residuals under the current fit.

        Returns the new posterior, and the change in the coefficients: (s + 1, k), intercept last.
        """
        require_bytes(
            (32 + 8 * len(set(self.alphas))) * landmarks.size**2,
            f"an update on {landmarks.size} landmarks",
            lambda: "lower n_components",
        )
        normal, sums, sides = rows.add_to_normal_equations(
            landmarks, self.prior_root, self.normal, self.sums
        )
        posterior, change = replace(self, normal=normal, sums=sums), np.empty_like(sides)
        for alpha, outputs in self._group_outputs():
            system = posterior.get_system(rows, landmarks, alpha)
            change[:, outputs] = passes.solve_system(system, sides[:, outputs], rows.threads)
        return posterior, change


@dataclass(frozen=True, eq=False)
class RowPosterior(Posterior):
    """The posterior of an exact fit, whose s landmarks are its training rows.

    Its coefficients are Py, where P is (K + alpha·Ω⁻¹)⁻¹ with the intercept projected out.
    """

    weights: Floats  # (s,)
    targets: Floats  # (s, k)

    def select_output(self, index: int) -> Self:
        single = super().select_output(index)
        if index in self.incomplete_outputs:
            return single
        return replace(single, targets=self.targets[:, [index]])

    def get_factor(
        self, rows: LocalRows, landmarks: Landmarks, alpha: float
    ) -> tuple[CholeskyFactor, Floats]:
        """Return the Cholesky factor R of K + alpha·Ω⁻¹, and R⁻¹[1 y] of shape (s, 1 + k)."""
        if alpha not in self.cache:
            require_bytes(
                24 * landmarks.size**2,
                f"a factor of {landmarks.size} rows",
                lambda: "lower n_components",
            )
            # Shuffled, so that the last rows, whose leave-one-out errors are cheap, are a sample.
            order = np.random.default_rng(0).permutation(landmarks.size)
            shuffled = Landmarks(landmarks.points[order])
            gram = rows.at_landmarks(shuffled).kernel_matrix(shuffled).T
            head = passes.factor(gram, alpha / self.weights[order], rows.threads)
            self.cache_factor(alpha, CholeskyFactor.from_ldlt(head, order), rows.threads)
        return self.cache[alpha]  # type: ignore[no-any-return]

    def cache_factor(self, alpha: float, root: CholeskyFactor, threads: int) -> None:
        """Store a factor of K + alpha·Ω⁻¹ that is already known, for `get_factor` to return."""
        self.cache[alpha] = root, root.solve(np.insert(self.targets, 0, 1, axis=1), threads)

    def get_system(self, rows: LocalRows, landmarks: Landmarks, alpha: float) -> RowSystem:
        factor, sides = self.get_factor(rows, landmarks, alpha)
        return RowSystem(factor, sides[:, 0], self.intercept)

    def _get_systems(
        self, rows: LocalRows, landmarks: Landmarks
    ) -> Iterator[tuple[NDArray[np.bool_], RowSystem, Floats]]:
        """Yield for each distinct alpha a mask of its outputs, its system, and their R⁻¹y."""
        for alpha, outputs in self._group_outputs():
            sides = self.get_factor(rows, landmarks, alpha)[1][:, 1:]
            yield outputs, self.get_system(rows, landmarks, alpha), sides[:, outputs]

    def compute_coefficients(self, rows: LocalRows, landmarks: Landmarks) -> Floats:
        """Solve for the coefficients of the posterior mean: (s + 1, k), intercept last."""
        coefficients = np.empty((landmarks.size + 1, len(self.alphas)))
        for outputs, system, sides in self._get_systems(rows, landmarks):
            coefficients[:, outputs] = passes.solve_system(system, sides, rows.threads)
        return coefficients

    def compute_quadratic_forms(self, rows: LocalRows, landmarks: Landmarks) -> Floats:
        """Compute yᵀPy, the data-fit term of each output's marginal likelihood, (k,)."""
        forms = np.empty(len(self.alphas))
        for outputs, system, sides in self._get_systems(rows, landmarks):
            forms[outputs] = passes.compute_quadratic_forms(system, sides)
        return forms

    def compute_precisions(self, rows: LocalRows, landmarks: Landmarks, indices: Indices) -> Floats:
        """Compute P's diagonal at the training rows `indices`, (len(indices), k), in O(s²) each."""
        precisions = np.empty((len(indices), len(self.alphas)))
        for outputs, system, _ in self._get_systems(rows, landmarks):
            diagonal = passes.compute_precisions(system, indices, rows.threads)
            precisions[:, outputs] = diagonal[:, None]
        return precisions

    def append_targets(self, rows: LocalRows) -> Self:
        """Return a posterior with the weights and targets of `rows` appended, and no factors."""
        return replace(
            self,
            weights=np.append(self.weights, rows.selected_weights()),
            targets=np.vstack([self.targets, rows.selected_targets()]),
        )

    def add_rows(self, rows: LocalRows, landmarks: Landmarks, all_landmarks: Landmarks) -> Self:
        """Add training rows, and extend the factors in O(s²) for each.

        `all_landmarks` are the current `landmarks` followed by the points of `rows`.
        """
        posterior = self.append_targets(rows)
        for alpha, _ in self._group_outputs():
            factor, sides = self.get_factor(rows, landmarks, alpha)
            if all_landmarks.size <= len(factor.order) * (1 + _MAX_APPENDED_FRACTION):
                cross, corner, sides = rows.add_to_factor(all_landmarks, factor, sides, alpha)
                posterior.cache[alpha] = replace(factor, cross=cross, corner=corner), sides
        return posterior


class LocalPosterior(RowPosterior):
    """The posterior of a fit on too many rows to factor. It conditions a query on its neighbours.

    The methods that need a factor of all the rows do not apply to it.
    """

    def _select_rows(
        self, landmarks: Landmarks, indices: Indices, weights: Floats
    ) -> tuple[RowPosterior, Landmarks]:
        """Return the exact posterior given the training rows `indices` alone, with `weights`."""
        subset = RowPosterior(self.alphas, self.intercept, weights, self.targets[indices])
        return subset, Landmarks(landmarks.points[indices])

    def _get_intercept_variance(self, rows: LocalRows, landmarks: Landmarks, alpha: float) -> float:
        """Return an upper bound on the intercept's variance: that given a subset of the rows."""
        if alpha not in self.cache:
            indices = np.arange(0, landmarks.size, -(-landmarks.size // _MAX_INTERCEPT_ROWS))
            subset, subset_landmarks = self._select_rows(landmarks, indices, self.weights[indices])
            sides = subset.get_factor(rows, subset_landmarks, alpha)[1]
            self.cache[alpha] = self.intercept / compute_squared_norms(sides)[0]
        return float(self.cache[alpha])

    def compute_variances(self, rows: LocalRows, landmarks: Landmarks) -> Floats:
        alphas, groups = np.unique(self.alphas, return_inverse=True)
        intercepts = [self._get_intercept_variance(rows, landmarks, alpha) for alpha in alphas]
        blocks = np.split(
            rows.source_rows(), range(_QUERY_BLOCK_SIZE, rows.size(), _QUERY_BLOCK_SIZE)
        )
        arguments = landmarks, self.weights, alphas, intercepts, NEIGHBOUR_COUNT
        variances = [replace(rows, selection=block).local_variances(*arguments) for block in blocks]
        return np.vstack(variances)[:, groups]

    def approximate_near(
        self, rows: LocalRows, landmarks: Landmarks
    ) -> tuple[Posterior, Landmarks]:
        """Return the exact posterior given the queries' neighbours and a random sample of rows.

        The weight of each other training row is added to the nearest of those.
        """
        max_neighbours, sample_size = _MAX_CORRELATION_ROWS * 2 // 3, _MAX_CORRELATION_ROWS // 3
        queries = rows.subsample(max_neighbours)
        count = min(NEIGHBOUR_COUNT, max_neighbours // queries.size())
        sample = np.random.default_rng(0).permutation(landmarks.size)[:sample_size]
        indices = np.union1d(queries.nearest(landmarks, count), sample)
        kept = Landmarks(landmarks.points[indices])
        nearest = rows.at_landmarks(landmarks).nearest(kept, 1)[:, 0]
        nearest[indices] = np.arange(len(indices))
        weights = np.asarray(np.bincount(nearest, self.weights), float)
        return self._select_rows(landmarks, indices, weights)

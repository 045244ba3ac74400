"""Shapley values of the terms that are products over the columns, or sums of a few products.

Every approximation here is verified on the term's own scores: a Matérn kernel's mixture on probe
rows, and each row's values by their sum, which must equal its score minus the base value.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from scipy.spatial.distance import pdist

from kernpress._types import Floats, Indices
from kernpress.backends.leaves import KdTree, compute_features
from kernpress.backends.shapley import (
    DISTANCES,
    BoxedLandmarks,
    Method,
    ProductMixture,
    compute_shapley_values,
)
from kernpress.inspection.shapley.coalitions import MAX_ENUMERATED_COLUMNS, CoalitionExplainer
from kernpress.inspection.shapley.scale_mixture import MAX_DISTANCE, fit_scale_mixture
from kernpress.inspection.terms import AdditiveTerm, KernelTerm, LeafTerm, densify_rows
from kernpress.model.kernel import Formula, Sum, Term

# The formulas that are exp(−Σ γ·distance).
EXPONENTIAL_FORMULAS = ("rbf", "laplacian", "categorical")
# Beyond this many RBF scales, their least-squares weights are dominated by rounding errors.
MAX_SCALE_COUNT = 14
# The numbers of quadrature nodes, in the order in which they are tried on a row.
NODE_COUNTS = (2, 4, 8, 16)
# With fewer columns, enumeration takes about as long as the endpoint method.
MIN_ENDPOINT_COLUMNS = 8
# The tables of the endpoint method, 128·d² bytes for each component, must stay in cache.
MAX_ENDPOINT_COLUMNS = 100
# The error of an integration rule comes from interactions of five columns or more, which share it
# equally. So the error in the sum of a row's values may be this many times the tolerance.
SUM_TOLERANCE_FACTOR = 4
# A bound on the float32 rounding error of a landmark's Shapley value, for each column.
FLOAT32_ERROR = 1e-7
# Features up to this many length scales from the landmarks' median keep four digits in float32.
MAX_FLOAT32_FEATURE = 1e3


def is_product_mixture(term: AdditiveTerm) -> bool:
    """Return whether the term multiplies exponential formulas and at most one Matérn formula."""
    others = [f.name for f in term.product.factors if f.name not in EXPONENTIAL_FORMULAS]
    return len(others) <= 1 and all(name.startswith("matern") for name in others)


@dataclass(frozen=True, eq=False)
class ProductExplainer:
    """Computes a term's values in the core, and refines the rows whose sum misses the tolerance."""

    term: AdditiveTerm
    map_rows: Callable[[Floats], Floats]  # the features of `kernel`
    kernel: ProductMixture
    landmarks: BoxedLandmarks
    tolerance: Floats  # (k,)
    # Returns the kernel for rows far from the landmarks, where `kernel` need not be accurate.
    create_global_kernel: Callable[[], ProductMixture | None] | None = None

    @property
    def columns(self) -> Indices:
        return np.asarray(self.term.columns)

    def _list_methods(self, background_count: int) -> list[Method]:
        """Return the methods to try on a row, the cheapest first."""
        d = len(self.columns)
        if d <= MAX_ENUMERATED_COLUMNS:
            methods = [Method("enumeration")]
        else:
            methods = [Method("quadrature", count) for count in NODE_COUNTS]
        max_columns = min(MAX_ENDPOINT_COLUMNS, 4 * background_count)
        # A box is an interaction of all the columns that bound it, which are often over four.
        if len(self.landmarks.lower) == 1 and MIN_ENDPOINT_COLUMNS <= d <= max_columns:
            return [Method("endpoints"), *methods]
        return methods

    def estimate_operations(self, background_count: int) -> float:
        """Return the approximate number of operations for one row."""
        d, name = len(self.columns), self._list_methods(background_count)[0].name
        if name == "enumeration":
            count = 2.5 * 2**d
        else:
            count = 2 * d * d if name == "endpoints" else 13 * d * background_count
        # Each background row leads to a few leaves.
        box_count = min(len(self.landmarks.lower), 4 * background_count)
        return float(count * len(self.kernel.scales) * self.term.shape[0] * box_count)

    def _iterate_refinements(
        self, background_count: int
    ) -> Iterator[tuple[ProductMixture, Method]]:
        """Yield ever more accurate pairs of a kernel and a method."""
        methods = self._list_methods(background_count)
        if self.create_global_kernel is None:
            yield from ((self.kernel, method) for method in methods)
            return
        # If four nodes do not suffice, the error is more often that of the kernel.
        yield from ((self.kernel, method) for method in methods if method.node_count <= 4)
        if (kernel := self.create_global_kernel()) is not None:
            yield from ((kernel, method) for method in methods[-3:] if method.name != "endpoints")

    @cached_property
    def _fits_float32(self) -> bool:
        """Whether float32 has the range and the digits for the landmarks and coefficients."""
        features, coefficients, *_ = self.landmarks
        is_code = self.kernel.distances == DISTANCES.index("mismatch")
        scales = self.kernel.gamma ** np.where(self.kernel.distances == 0, 0.5, 1)
        magnitudes = np.abs(features).max(axis=0)
        return bool(
            (np.where(is_code, magnitudes < 2**24, magnitudes * scales < MAX_FLOAT32_FEATURE)).all()
            and (features[:, is_code] % 1 == 0).all()
            and (np.abs(np.frexp(np.abs(coefficients).max(axis=0))[1]) < 64).all()
        )

    def _select_precision(self, kernel: ProductMixture) -> str:
        """Return "float32" if its rounding errors are under half of the tolerance."""
        if not self._fits_float32:
            return "float64"
        norms = np.linalg.norm(self.landmarks.coefficients, axis=0)
        errors = FLOAT32_ERROR * max(10, len(self.columns)) * np.abs(kernel.weights).sum() * norms
        return "float32" if (errors <= self.tolerance / 2).all() else "float64"

    def compute_values(self, points: Floats, background: Floats, threads: int) -> Floats:
        """Return the (n, len(columns), k) values of `points`."""
        totals = self.term.compute_scores(points, threads)
        totals = totals - self.term.compute_scores(background, threads).mean(axis=0)
        features, references = self.map_rows(points), self.map_rows(background)
        values = np.empty((len(points), len(self.columns), totals.shape[1]))
        pending = np.arange(len(points))
        for kernel, method in self._iterate_refinements(len(background)):
            precision = self._select_precision(kernel)
            values[pending] = compute_shapley_values(
                kernel, self.landmarks, features[pending], references, method, precision, threads
            )
            errors = np.abs(totals[pending] - values[pending].sum(axis=1))
            tolerance = self.tolerance * (
                1 if method.name == "enumeration" else SUM_TOLERANCE_FACTOR
            )
            pending = pending[~(errors <= tolerance).all(axis=1)]
            if not len(pending):
                break
        else:
            fallback = CoalitionExplainer(self.term)
            values[pending] = fallback.compute_values(points[pending], background, threads)
        return _distribute_residuals(values, totals)


def _distribute_residuals(values: Floats, totals: Floats) -> Floats:
    """Make `values` (n, d, k) sum to `totals` (n, k), and leave those of 0 as they are."""
    shares = np.sqrt(np.abs(values))
    sums = shares.sum(axis=1, keepdims=True)
    residuals = (totals - values.sum(axis=1))[:, None]
    return np.asarray(values + residuals * shares / np.where(sums, sums, 1))


def _describe_product(term: AdditiveTerm) -> tuple[ProductMixture, Callable[[Floats], Floats]]:
    """Return the term as a mixture of one component, and a function that computes its features.

    They are those of each factor in turn, without any whose gamma is 0.
    """
    whole = Sum((term.product,))
    entries = [
        (feature, factor, gamma)
        for factor in term.product.factors
        for feature, gamma in zip(factor.map, factor.gamma, strict=True)
        if gamma > 0
    ]
    positions = {feature: index for index, feature in enumerate(whole.features)}
    indices = [positions[feature] for feature, _, _ in entries]
    kernel = ProductMixture(
        np.searchsorted(term.columns, [feature.column for feature, _, _ in entries]),
        np.array([DISTANCES.index(f.measure if f.is_named else "mismatch") for _, f, _ in entries]),
        np.array([gamma for _, _, gamma in entries]),
        np.array([factor.name not in EXPONENTIAL_FORMULAS for _, factor, _ in entries]),
        np.zeros(1),
        np.array([term.product.amplitude]),
    )
    return kernel, lambda points: compute_features(whole, points, threads=1).take(indices, axis=1)


def _compute_leaf_bounds(tree: KdTree, feature_count: int) -> Floats:
    """Return the lower and the upper bounds (2, leaves, f) of the box of each leaf."""
    bounds = np.empty((2, len(tree.leaf_starts) - 1, feature_count))
    unbounded = np.outer([-np.inf, np.inf], np.ones(feature_count))
    pending = [(0 if len(tree.thresholds) else ~0, unbounded)]
    while pending:
        node, box = pending.pop()
        if node < 0:
            bounds[:, ~node] = box
            continue
        left, right, feature = box.copy(), box, tree.split_features[node]
        left[1, feature] = min(left[1, feature], tree.thresholds[node])
        right[0, feature] = max(right[0, feature], tree.thresholds[node])
        pending += zip(tree.children[node], (left, right), strict=True)
    return bounds


def create_leaf_explainer(
    term: LeafTerm, tolerance: Floats
) -> ProductExplainer | CoalitionExplainer:
    """Create the explainer of a local term. Membership of a leaf is a product over the columns."""
    kernel, map_rows = _describe_product(term)
    if len(kernel.gamma) < sum(len(factor.map) for factor in term.product.factors):
        # The tree may split on a feature whose gamma is 0. No fit creates such a term.
        return CoalitionExplainer(term)
    ((tree, coefficients, *_),) = term.local_terms.leaves
    features = map_rows(term.local_terms.points)[tree.rows]
    bounds = _compute_leaf_bounds(tree, len(kernel.gamma))
    landmarks = BoxedLandmarks(features, coefficients, tree.leaf_starts, *bounds)
    return ProductExplainer(term, map_rows, kernel, landmarks, tolerance)


def create_product_explainer(
    term: KernelTerm, probes: Floats, tolerance: Floats, threads: int
) -> ProductExplainer | CoalitionExplainer:
    """Create the explainer of a term for which `is_product_mixture` holds.

    A Matérn formula gets the fewest RBF scales that reproduce the term's scores on `probes`.
    """
    kernel, compute_raw_features = _describe_product(term)
    features = compute_raw_features(densify_rows(term.model.landmarks.points))
    is_code = kernel.distances == DISTANCES.index("mismatch")
    origin = np.where(is_code, 0, np.median(features, axis=0))

    def map_rows(points: Floats) -> Floats:
        return np.asarray(compute_raw_features(points) - origin)

    landmarks = BoxedLandmarks.without_bounds(features - origin, term.model.coefficients)
    if not kernel.is_scaled.any():
        return ProductExplainer(term, map_rows, kernel, landmarks, tolerance)

    coordinates = (map_rows(probes) * np.sqrt(kernel.gamma))[:, kernel.is_scaled]
    diameter = np.clip(pdist(coordinates).max(initial=0), 1e-3, MAX_DISTANCE)
    # Rounded up to a power of √2, so that models share the cached fits.
    max_distance = min(2 ** (np.ceil(2 * np.log2(diameter)) / 2), MAX_DISTANCE)
    select_scales = partial(_select_scales, term, kernel, probes, tolerance, threads)
    if (mixture := select_scales(float(max_distance))) is None:
        return CoalitionExplainer(term)
    create_global_kernel = cache(partial(select_scales, MAX_DISTANCE))
    return ProductExplainer(term, map_rows, mixture, landmarks, tolerance, create_global_kernel)


def _select_scales(
    term: KernelTerm,
    kernel: ProductMixture,
    probes: Floats,
    tolerance: Floats,
    threads: int,
    max_distance: float,
) -> ProductMixture | None:
    """Return `kernel` with the smallest mixture that meets `tolerance` on `probes`, if any does."""
    amplitude, factors = term.product
    matern: Formula = next(f for f in factors if f.name not in EXPONENTIAL_FORMULAS)
    others = tuple(factor for factor in factors if factor is not matern)
    expected = term.compute_scores(probes, threads)
    for count in range(2, MAX_SCALE_COUNT + 1):
        scales, weights = fit_scale_mixture(matern.name, count, max_distance)
        if not others:
            # The first component is then constant, so its Shapley values are 0.
            scales, weights = scales[1:], weights[1:]
        rbfs = (replace(matern, name="rbf", gamma=scale * matern.gamma) for scale in scales)
        terms = (Term(amplitude * w, (rbf, *others)) for w, rbf in zip(weights, rbfs, strict=True))
        approximation = KernelTerm.from_kernel(term.model, Sum(tuple(terms)))
        errors = approximation.compute_scores(probes, threads) - expected
        if (np.abs(errors - errors.mean(axis=0)) <= tolerance).all():
            return kernel._replace(scales=scales, weights=amplitude * weights)
    return None

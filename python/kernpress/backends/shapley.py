"""Typed wrappers of the core's Shapley values. cpp/kernpress/explain/shapley.hpp defines them."""

from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends import extension

# In the order of the core's ProductMixture::Distance.
DISTANCES = ("squared_distance", "absolute_distance", "mismatch")
# In the order of the core's ShapleyMethod::Kind.
METHOD_NAMES = ("enumeration", "endpoints", "quadrature")


class Method(NamedTuple):
    """How the core computes the Shapley values of a product."""

    name: str
    node_count: int = 2  # of the quadrature; even


class ProductMixture(NamedTuple):
    """The kernel Σ weights·exp(−fixed − scales·scaled), for two sums of γ·distance on features."""

    columns: Indices  # (f,): from 0, without unused values
    distances: Indices  # (f,): indices of DISTANCES
    gamma: Floats  # (f,)
    is_scaled: Any  # (f,)
    scales: Floats  # (c,)
    weights: Floats  # (c,)


class BoxedLandmarks(NamedTuple):
    """Landmarks in runs, each of which contributes only where lower < feature ≤ upper."""

    features: Floats  # (s, f)
    coefficients: Floats  # (s, k)
    starts: Indices  # (boxes + 1,)
    lower: Floats  # (boxes, f)
    upper: Floats  # (boxes, f)

    @classmethod
    def without_bounds(cls, features: Floats, coefficients: Floats) -> BoxedLandmarks:
        """Create one run of landmarks that contribute everywhere."""
        upper = np.full((1, features.shape[1]), np.inf)
        return cls(features, coefficients, np.array([0, len(features)]), -upper, upper)


def compute_shapley_values(
    kernel: ProductMixture,
    landmarks: BoxedLandmarks,
    rows: Floats,
    background: Floats,
    method: Method,
    precision: str,
    threads: int,
) -> Floats:
    """Return the (n, d, k) values of `rows`. They and `background` hold the kernel's features."""
    nodes, weights = np.polynomial.legendre.leggauss(method.node_count)
    rule = METHOD_NAMES.index(method.name), (nodes + 1) / 2, weights / 2
    values = extension.core.compute_shapley_values(
        kernel, landmarks, rows, background, *rule, precision, threads
    )
    return values.reshape(len(rows), -1, landmarks.coefficients.shape[1])

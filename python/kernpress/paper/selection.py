"""Landmarks whose Nyström approximation has K̄ ⪯ K ⪯ K̄ + ridge·I (Theorem 10).

Rows are deduplicated, and results are indices into X in row order. None means that over `most`
landmarks would be needed.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import eigvalsh, lapack

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.backends.passes import sufficient_chances
from kernpress.paper.features import whiten
from kernpress.paper.theory.sizes import OVERSAMPLING, sampler_risk

# Passes over fewer candidates than this are no quicker.
_FIRST_POOL = 64


def jittered_bounds(bounds: Floats, shares: Floats) -> Floats:
    """Bounds on the leverage scores of K + ridge·diag(shares), from bounds for K.

    A row's own share adds to its score. Unequal shares, which repeated rows cause, also scale the
    scores by at most 1 + (the largest share − the smallest).
    """
    return np.asarray(np.minimum(bounds * (1 + np.ptp(shares)) + shares, 1))


def leverage_sample(
    rows: LocalRows, ridge: float, jitter: float, delta: float, most: int, seed: int
) -> Indices | None:
    """Recursive RLS sampling of K + jitter·I. The ordering holds with probability 1 − delta."""
    risk = sampler_risk(delta)
    bounds = rows.bound_leverage(ridge, risk, most, seed)
    if bounds is None:
        return None
    bounds = jittered_bounds(bounds, rows.selected_weights() * (jitter / ridge))
    chances = sufficient_chances(bounds, risk)
    drawn = np.random.default_rng([seed, 0]).random(len(chances)) < chances
    if not drawn.any():
        drawn[chances.argmax()] = True
    return rows.source_rows()[drawn] if drawn.sum() <= most else None


def _pivot_order(rows: LocalRows, pool: Indices) -> Indices:
    """Each next row is the worst explained by those before. Dependent rows are dropped."""
    own = replace(rows, selection=pool)
    gram = own.kernel_matrix(rows.landmarks(pool))
    roots = np.sqrt(own.selected_weights())
    gram *= roots
    gram *= roots[:, None]
    noise = np.finfo(np.float64).eps * gram.diagonal().max()
    _, pivots, rank, _ = lapack.dpstrf(gram.T, tol=noise, lower=True, overwrite_a=True)
    return np.asarray(pool[pivots[: max(rank, 1)] - 1])


def _shortest_prefix(
    rows: LocalRows, pool: Indices, trace: float, ridge: float
) -> tuple[Indices | None, Floats]:
    """The first pivots of the pool that leave a trace of at most `ridge`, if any do; and FᵀF."""
    order = _pivot_order(rows, pool)
    normal = whiten(rows, rows.landmarks(order)).matrix
    # R is triangular, so F's first columns are a prefix's features: one pass evaluates them all.
    passing = np.flatnonzero(trace - np.cumsum(normal.diagonal()) <= ridge)
    count = passing[0] + 1 if len(passing) else len(order) + 1
    while count <= len(order):
        # Confirm it in the order that the solve will use, whose rounding differs.
        prefix = np.sort(order[:count])
        if rows.unexplained(rows.landmarks(prefix)).sum() <= ridge:
            return prefix, normal
        count += 1 + count // 8
    return None, normal


def _expected_sample(normal: Floats, ridge: float, delta: float) -> float:
    """About the least that `leverage_sample` would draw, estimated from the spectrum so far."""
    values = np.maximum(eigvalsh(normal), 0)
    dimension = float(np.sum(values / (values + ridge)))
    return OVERSAMPLING * dimension * (math.log(max(dimension, 1)) - math.log(delta))


def few_landmarks(
    rows: LocalRows, ridge: float, delta: float, most: int, seed: int
) -> Indices | None:
    """Stops as soon as trace(K − K̄) ≤ ridge, which gives the ordering with certainty.

    A pool doubles by draws in proportion to what it leaves unexplained. Under slow decay the trace
    falls much later than the norm, so the leverage sample takes over once it is the smaller.
    """
    generator = np.random.default_rng([seed, 1])
    source = rows.source_rows()
    residual = rows.diagonal() * rows.selected_weights()
    trace = float(residual.sum())
    pooled = np.zeros(len(source), bool)
    size, limit = 0, min(most, len(source))
    while size < limit:
        size = min(max(_FIRST_POOL, 2 * size), limit)
        priority = residual * (1 / np.maximum(generator.exponential(size=len(source)), 1e-16))
        priority[pooled] = np.inf
        pooled[np.argpartition(-priority, size - 1)[:size]] = True
        prefix, normal = _shortest_prefix(rows, source[pooled], trace, ridge)
        if prefix is not None:
            return prefix
        if size == limit or size >= _expected_sample(normal, ridge, delta):
            sample = leverage_sample(rows, ridge, 0.0, delta, most, seed)
            if sample is not None:
                prefix, _ = _shortest_prefix(rows, sample, trace, ridge)
                return sample if prefix is None else prefix
        residual = rows.unexplained(rows.landmarks(source[pooled]))
    return None

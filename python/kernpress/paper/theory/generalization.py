"""From training error to risk, for the squared loss of clipped predictions of targets in [0, 1]."""

import math

import numpy as np

from kernpress.data.parameters import as_count, as_number, as_positive, as_probability
from kernpress.paper.theory.numbers import exp_or_inf

# Theorem 4's factor 4, times the Lipschitz constant 2 of the loss.
_COMPLEXITY_WEIGHT = 8


def hoeffding(delta: float) -> float:
    """A mean of n losses exceeds its expectation by this over √n with chance at most delta."""
    return math.sqrt(-math.log(delta) / 2)


def _log_radius(log_norm_bound: float, kernel_bound: float) -> float:
    log_kernel_bound = math.log(as_positive(kernel_bound, "kernel_bound"))
    return (as_number(log_norm_bound, "log_norm_bound") + log_kernel_bound) / 2


def rademacher_complexity(n: int, *, log_norm_bound: float, kernel_bound: float = 1.0) -> float:
    """Theorem 5: √(MB/n), for squared norms up to B and a kernel up to M. May be infinite.

    Examples
    --------
    >>> round(rademacher_complexity(400, log_norm_bound=math.log(4)), 6)
    0.1
    """
    return exp_or_inf(_log_radius(log_norm_bound, kernel_bound) - math.log(as_count(n, "n")) / 2)


def rademacher_gap(
    n: int, *, delta: float, log_norm_bound: float, kernel_bound: float = 1.0
) -> float:
    """Theorems 4 and 5: how far risk can exceed training error anywhere in the norm ball.

    Holds with probability 1 − delta. A value above 1 says nothing.

    Examples
    --------
    >>> round(rademacher_gap(10**6, delta=0.05, log_norm_bound=0), 4)
    0.0104
    """
    complexity = rademacher_complexity(n, log_norm_bound=log_norm_bound, kernel_bound=kernel_bound)
    deviation = hoeffding(as_probability(delta, "delta")) * math.exp(-math.log(n) / 2)
    return _COMPLEXITY_WEIGHT * complexity + 2 * deviation


def log_rademacher_sample_size(
    epsilon: float, *, delta: float, log_norm_bound: float, kernel_bound: float = 1.0
) -> float:
    """ln of the rows at which Theorems 4 and 5 give Problem 3 an excess risk of epsilon.

    This is the baseline for `sample_size`, linear in B. Half of delta goes to the gap, and half to
    Hoeffding's inequality for the competitor.

    Examples
    --------
    >>> round(math.exp(log_rademacher_sample_size(0.1, delta=0.05, log_norm_bound=0)))
    14579
    """
    log_root = np.logaddexp(
        math.log(_COMPLEXITY_WEIGHT) + _log_radius(log_norm_bound, kernel_bound),
        math.log(3 * hoeffding(as_probability(delta, "delta") / 2)),
    )
    return 2 * (float(log_root) - math.log(as_probability(epsilon, "epsilon")))

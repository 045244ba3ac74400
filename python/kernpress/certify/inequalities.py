"""Concentration inequalities."""

import math

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from kernpress._types import Floats
from kernpress.data.parameters import as_count, as_number, as_probability

# Relative, and far above the rounding of a mean of logarithms that all have one sign.
ROUNDING = 1e-9
# The log odds of a stake, beyond which the bound moves by less than that.
MAX_ODDS = 22


def _bernoulli_kl(q: float, p: float) -> float:
    """kl(q ‖ p) for 0 ≤ q < p < 1. log1p of p − q stays accurate when p is near q."""
    difference = p - q
    below = 0.0
    if q > 0:
        below = q * (math.log1p(difference / q) if difference < q else math.log(p) - math.log(q))
    return (1 - q) * math.log1p(difference / (1 - p)) - below


def kl_inverse(mean: float, budget: float) -> float:
    """The largest p with kl(mean ‖ p) ≤ budget: the upper end of a bisection for it.

    If n independent draws in [0, 1] average `mean`, their expectation is at most
    `kl_inverse(mean, ln(1/delta) / n)` with probability 1 − delta (Chernoff–Hoeffding).

    >>> round(kl_inverse(0.1, 0.01), 4)
    0.1477
    """
    if not 0 <= mean <= 1:
        raise ValueError(f"mean must be between 0 and 1, got {mean!r}")
    if not budget >= 0:
        raise ValueError(f"budget must not be negative, got {budget!r}")
    low, high = float(mean), 1.0
    if budget == 0:
        return low
    while low < (middle := (low + high) / 2) < high:
        if _bernoulli_kl(mean, middle) <= budget:
            low = middle
        else:
            high = middle
    return high


def staked_bound(losses: Floats, stakes: Floats | float, budget: float) -> float:
    """A bound on the mean risk, weighted by the stakes, that fails with chance e^−budget.

    Each loss is in [0, 1], and its risk is its expectation given the earlier ones, which may also
    set its stake t. The product of (1 − t·loss)/(1 − t·risk) then has expectation 1. Markov's
    inequality and the logarithm's concavity give the bound.
    """
    mean = np.log1p(-stakes * losses).mean() - budget / len(losses)
    return min(1.0, -math.expm1(mean) / float(np.mean(stakes)) * (1 + ROUNDING))


def product_bound(losses: Floats, budget: float) -> float:
    """`staked_bound` at the best stake, for independent losses with one expectation.

    For those, choosing the stake in hindsight costs nothing (Ming, Shen and Wang, 2026). It beats
    `kl_inverse` when the losses are not all 0 or 1.

    >>> round(product_bound(np.full(1000, 0.1), 3.0), 4)
    0.1027
    """
    if not budget >= 0:
        raise ValueError(f"budget must not be negative, got {budget!r}")
    if len(losses) == 0:
        return 1.0
    if not 0 <= losses.min() <= losses.max() <= 1:
        raise ValueError(f"losses must be from 0 to 1, got {losses.min()} to {losses.max()}")

    def at(odds: float) -> float:
        # Unclipped, it has one minimum and no plateau.
        stake = expit(odds)
        return -math.expm1(np.log1p(-stake * losses).mean() - budget / len(losses)) / float(stake)

    best = minimize_scalar(at, bounds=(-MAX_ODDS, MAX_ODDS), method="bounded").x
    return staked_bound(losses, expit(best), budget)


def gap_per_size(log_rows_per_size: float, log_size: float, delta: float, loss: float) -> float:
    """Theorem 7 in terms of ln(n/k) and ln k, which stay finite when n and k do not."""
    per_unit = log_rows_per_size - math.log(delta) * math.exp(-log_size)
    rate = 50 * per_unit * math.exp(-log_rows_per_size)
    return math.sqrt(rate * loss) + rate


def compression_gap(n: int, *, size: float, delta: float, loss: float = 1.0) -> float:
    """Theorem 7: how far risk can lie from the mean training loss, with probability 1 − delta.

    Parameters
    ----------
    n : int
        The number of training rows.
    size : float
        Rows kept plus bits of side information. Beyond n/2 the gap is infinite.
    delta : float
        The chance that the bound is false.
    loss : float, default=1.0
        The mean training loss.

    Examples
    --------
    >>> round(compression_gap(10**7, size=1000, delta=0.05, loss=0.01), 3)
    0.068
    """
    n, size = as_count(n, "n"), as_number(size, "size", 1)
    delta, loss = as_probability(delta, "delta"), as_number(loss, "loss", 0)
    if loss > 1:
        raise ValueError(f"loss must be at most 1, got {loss!r}")
    if 2 * size > n:
        return math.inf
    return gap_per_size(math.log(n) - math.log(size), math.log(size), delta, loss)

"""Lemma 15's size and Theorem 18's sample size, with every constant made explicit."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from kernpress.certify.inequalities import gap_per_size
from kernpress.data.parameters import as_number, as_positive, as_probability
from kernpress.model.coding.numbers import ORDER_WIDTH
from kernpress.paper.theory.decay import Decay, log_effective_dimension
from kernpress.paper.theory.generalization import hoeffding
from kernpress.paper.theory.numbers import exp_or_inf
from kernpress.paper.theory.schedules import schedule

# Musco and Musco's sampler draws row i with chance min(1, 16 ln(Σl/δ') l_i). They prove it for
# δ' up to 1/8.
OVERSAMPLING = 16
MAX_SAMPLER_RISK = 1 / 8
# Keeps δ' from underflowing as the recursion halves it.
MIN_SAMPLER_RISK = 1e-280
# In a Golomb code of high enough order, each coefficient takes its magnitude, a sign and one more
# bit, and the encoder picks the best order.
_BITS_BESIDE_MAGNITUDE = 2
# Theorem 18 can fail through the decay, the Nyström approximation, the landmark count, the
# competitor's sample mean, or Theorem 7.
_WAYS_TO_FAIL = 5
# Theorem 7's gap is below every positive float once ln(n/k) is this large.
_LOG_RATIO_LIMIT = 800.0


@dataclass(frozen=True)
class CompressionSize:
    """Bounds on what Algorithm 1 keeps, as `compression_size` returns them.

    Attributes
    ----------
    landmarks, bits : float
        The most rows and bits. They are infinite where a float overflows.
    log_landmarks : float
        ln of `landmarks`, which stays finite.
    bits_per_coefficient : int
    """

    log_landmarks: float
    bits_per_coefficient: int

    @property
    def landmarks(self) -> float:
        return exp_or_inf(self.log_landmarks)

    @property
    def bits(self) -> float:
        return self.landmarks * self.bits_per_coefficient + ORDER_WIDTH

    @property
    def log_size(self) -> float:
        """ln of Theorem 7's k: landmarks plus bits."""
        log_body = self.log_landmarks + math.log(1 + self.bits_per_coefficient)
        return float(np.logaddexp(log_body, math.log(ORDER_WIDTH)))


@dataclass(frozen=True)
class SampleSize:
    """Rows that suffice for Theorem 18, as `sample_size` returns them.

    Attributes
    ----------
    log_n : float
        ln of the number of rows, which stays finite where `n` does not.
    compression : CompressionSize
        What Algorithm 1 keeps of them.
    epsilon, delta : float
        The values to run Algorithm 1 with.
    """

    log_n: float
    compression: CompressionSize
    epsilon: float
    delta: float

    @property
    def n(self) -> float:
        """The number of rows: a whole number, or infinity where a float overflows."""
        return float(np.ceil(exp_or_inf(self.log_n)))


def sampler_risk(delta: float) -> float:
    """δ', which the sampler spends once on bounding the scores and once on the draw."""
    return min(max(delta / 2, MIN_SAMPLER_RISK), MAX_SAMPLER_RISK)


def _log_landmarks(log_d: float, delta: float) -> float:
    """docs/paper.md derives this. Counts are per unit of d, so that nothing overflows."""
    log_risk = math.log(2) - math.log(delta)
    heavy_rows, light_scores = 10 * (math.log(4) + log_d + log_risk), 13
    log_scores = log_d + math.log(heavy_rows + light_scores)
    oversampling = OVERSAMPLING * (log_scores - math.log(sampler_risk(delta)))
    mean = heavy_rows + oversampling * light_scores
    tail = log_risk * math.exp(-log_d)
    return log_d + math.log(mean + math.sqrt(2 * mean * tail) + 2 * tail / 3)


def compression_size(
    epsilon: float,
    *,
    delta: float,
    log_norm_bound: float,
    log_dimension: float,
    kernel_bound: float = 1.0,
) -> CompressionSize:
    """Lemma 15: bounds on the landmarks and bits of Algorithm 1 under the paper's schedule.

    They fail with probability at most delta, on top of the delta of Algorithm 1 itself. They are
    for distinct rows: one row that makes up most of the sample can about double the landmarks.

    Parameters
    ----------
    epsilon, delta : float
        As given to Algorithm 1.
    log_norm_bound : float
        ln B.
    log_dimension : float
        ln of the effective dimension of K + γnI at the schedule's η, or of a bound on it.
    kernel_bound : float, default=1.0
        M, a bound on k(x, x).

    Returns
    -------
    CompressionSize

    Examples
    --------
    >>> size = compression_size(0.1, delta=0.05, log_norm_bound=0, log_dimension=math.log(20))
    >>> size.bits_per_coefficient
    41
    """
    log_d = max(as_number(log_dimension, "log_dimension"), 0.0)
    log_landmarks = _log_landmarks(log_d, as_probability(delta, "delta"))
    # The jitter γn is the same for every n.
    plan = schedule(epsilon, log_norm_bound=log_norm_bound, n=1, kind="paper")
    log_diagonal = math.log(as_positive(kernel_bound, "kernel_bound"))
    log_step = math.log(epsilon) - math.log(4) - log_diagonal - log_landmarks
    # λ·γn·‖a‖² ≤ λ‖f‖² ≤ 1/4 for any ridge solution with targets in [0, 1].
    log_largest = -math.log(2) - (plan.log_gamma + plan.log_lambda) / 2
    magnitude_bits = float(np.logaddexp(log_largest - log_step, 0)) / math.log(2)
    if not math.isfinite(magnitude_bits):
        raise ValueError(f"log_norm_bound must leave a finite bit count, got {log_norm_bound!r}")
    return CompressionSize(log_landmarks, _BITS_BESIDE_MAGNITUDE + math.ceil(magnitude_bits))


def sample_size(
    epsilon: float, *, delta: float, log_norm_bound: float, decay: Decay, kernel_bound: float = 1.0
) -> SampleSize:
    """Theorem 18: rows that give an excess risk of 2ε₀ + epsilon with probability 1 − delta.

    This is the least n at which Hoeffding's term and Theorem 7's gap are each at most epsilon/3.
    Algorithm 1, under the paper's schedule, spends the last third. As in `compression_size`, rows
    are taken to be distinct.

    Parameters
    ----------
    epsilon, delta : float
        The excess risk allowed beyond 2ε₀, and the chance of failing.
    log_norm_bound : float
        ln B.
    decay : PolynomialDecay or ExponentialDecay
        Must hold for K/n with probability 1 − delta/5.
    kernel_bound : float, default=1.0
        M, a bound on k(x, x).

    Returns
    -------
    SampleSize

    Examples
    --------
    >>> from kernpress.theory import ExponentialDecay
    >>> needed = sample_size(0.1, delta=0.05, log_norm_bound=100, decay=ExponentialDecay())
    >>> 1e13 < needed.n < 1e14
    True
    """
    third, share = (
        as_probability(epsilon, "epsilon") / 3,
        as_probability(delta, "delta") / _WAYS_TO_FAIL,
    )
    plan = schedule(third, log_norm_bound=log_norm_bound, n=1, kind="paper")
    size = compression_size(
        third,
        delta=share,
        log_norm_bound=log_norm_bound,
        log_dimension=log_effective_dimension(decay, log_eta=plan.log_eta),
        kernel_bound=kernel_bound,
    )
    # The gap exceeds 18 at n = e·k, and falls from there on.
    log_ratio = brentq(
        lambda ratio: gap_per_size(ratio, size.log_size, share, 1.0) - third, 1, _LOG_RATIO_LIMIT
    )
    log_hoeffding = 2 * (math.log(hoeffding(share)) - math.log(third))
    return SampleSize(max(size.log_size + log_ratio, log_hoeffding), size, third, share)

"""Eigenvalue decay (Definition 13) and the effective dimension it allows (Theorem 14)."""

import math
from dataclasses import dataclass

import numpy as np

from kernpress.data.parameters import as_number, as_positive


@dataclass(frozen=True)
class PolynomialDecay:
    """Eigenvalue i of K/n, counted from 1, is at most exp(log_constant) · i^−p, with p > 1.

    Parameters
    ----------
    p : float
    log_constant : float, default=0.0
        ln of the paper's C.

    Examples
    --------
    >>> PolynomialDecay(2)
    PolynomialDecay(p=2, log_constant=0.0)
    """

    p: float
    log_constant: float = 0.0

    def __post_init__(self) -> None:
        as_positive(self.p, "p", above=1)
        as_number(self.log_constant, "log_constant")


@dataclass(frozen=True)
class ExponentialDecay:
    """Eigenvalue i of K/n, counted from 1, is at most exp(log_constant − rate · i).

    Parameters
    ----------
    rate : float, default=1.0
    log_constant : float, default=0.0
        ln of the paper's C.

    Examples
    --------
    >>> ExponentialDecay()  # the paper's rate
    ExponentialDecay(rate=1.0, log_constant=0.0)
    """

    rate: float = 1.0
    log_constant: float = 0.0

    def __post_init__(self) -> None:
        as_positive(self.rate, "rate")
        as_number(self.log_constant, "log_constant")


Decay = PolynomialDecay | ExponentialDecay


def log_effective_dimension(decay: Decay, *, log_eta: float) -> float:
    """Theorem 14, corrected: ln of a bound on the η-effective dimension of K + γnI, for γn ≤ η.

    The bound is (C/η)^(1/p) · (π/p)/sin(π/p) + 1, or ln(1 + C/η)/rate + 1: the integral of
    λ(x)/(λ(x) + η) over x > 0, and 1 for the jitter. The paper's smaller bounds are false.

    Examples
    --------
    >>> round(math.exp(log_effective_dimension(PolynomialDecay(2), log_eta=math.log(1e-4))))
    158
    """
    if not isinstance(decay, Decay):
        raise ValueError(f"decay must be a PolynomialDecay or an ExponentialDecay, got {decay!r}")
    log_ratio = decay.log_constant - as_number(log_eta, "log_eta")
    if isinstance(decay, ExponentialDecay):
        return math.log1p(float(np.logaddexp(0, log_ratio)) / decay.rate)
    angle = math.pi / decay.p
    return float(np.logaddexp(0, log_ratio / decay.p + math.log(angle / math.sin(angle))))

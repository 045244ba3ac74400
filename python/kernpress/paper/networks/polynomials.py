"""Truncated Chebyshev series of the activations, as monomials.

In both series, all contributions to one monomial have the same sign. Nothing cancels, so
logarithms in float64 are accurate at any degree.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp, zeta

from kernpress._types import Floats

# These keep each series under a second: ReLU's costs its degree, and the sigmoid's the square.
MAX_RELU_DEGREE = 10**6
MAX_SIGMOID_TERMS = 1000
# Poles of the sigmoid expanded one by one. The others cost 5e-14·radius³, counted in the error.
_POLES = 2048


@dataclass(frozen=True)
class Polynomial:
    """Σ signs · exp(log_sizes) · x^powers, within `error` of the activation on its interval.

    Attributes
    ----------
    powers, log_sizes, signs : ndarray of shape (terms,)
    error : float
    degree : int
        The highest power.
    """

    powers: Floats
    log_sizes: Floats
    signs: Floats
    error: float

    @property
    def degree(self) -> int:
        return int(self.powers.max())


def _log_binomial(top: Floats, bottom: Floats) -> Floats:
    logs: Floats = gammaln(top + 1) - gammaln(bottom + 1) - gammaln(top - bottom + 1)
    return logs


def relu_polynomial(radius: float, tolerance: float) -> Polynomial | None:
    """The shortest series within `tolerance` on [−radius, radius], or None if it is too long.

    On [−1, 1] the series of degree 2K errs by 1/(π(2K + 1)). Its coefficient of x^2j telescopes to
    (−1)^(j+1) · 4^j · C(K + j, 2j) / (π(2K + 1)(2j − 1)).
    """
    if radius > math.pi * tolerance * MAX_RELU_DEGREE:
        return None
    half = math.ceil((radius / (math.pi * tolerance) - 1) / 2)
    error = radius / (math.pi * (2 * half + 1))
    j = np.arange(half + 1, dtype=np.float64)
    log_sizes = _log_binomial(half + j, 2 * j) - np.log(np.abs(2 * j - 1))
    log_sizes += math.log(error) + 2 * j * (math.log(2) - math.log(radius))
    signs = -((-1.0) ** j) * np.sign(2 * j - 1)
    return Polynomial(
        np.append(2 * j, 1), np.append(log_sizes, -math.log(2)), np.append(signs, 1), error
    )


def sigmoid_polynomial(radius: float, tolerance: float) -> Polynomial | None:
    """The shortest series within `tolerance` on [−radius, radius], or None if it is too long.

    σ(x) = 1/2 + Σ 2x/(x² + a²) over a = π, 3π, ... With a = radius·sinh(s), each fraction is
    4/(radius·cosh s) · Σ (−1)^k · exp(−(2k + 1)s) · T_(2k+1)(x/radius).
    """
    poles = math.pi * (2 * np.arange(_POLES) + 1)
    rates = np.arcsinh(poles / radius)
    orders = 2 * np.arange(MAX_SIGMOID_TERMS + 1, dtype=np.float64) + 1
    log_terms = np.log(4 / np.hypot(radius, poles)) - np.outer(orders, rates)
    # Far poles are replaced by their tangent at zero, which errs by at most 2|x|³/a⁴ each.
    far_derivative = 2 * zeta(2, _POLES + 0.5) / (2 * math.pi) ** 2
    far_error = 2 * zeta(4, _POLES + 0.5) / (2 * math.pi) ** 4 * radius**3
    errors = far_error + np.exp(logsumexp(log_terms[1:] - np.log(-np.expm1(-2 * rates)), axis=1))
    if errors[-1] > tolerance:
        return None
    count = int(np.argmax(errors <= tolerance)) + 1
    log_series = logsumexp(log_terms[:count], axis=1)
    log_series[0] = np.logaddexp(log_series[0], math.log(far_derivative * radius))
    # T_(2k+1) has (−1)^(k−j) · 4^j · C(k + j, 2j) · (2k + 1)/(2j + 1) at x^(2j+1).
    powers, j = orders[:count], np.arange(count, dtype=np.float64)
    log_binomials = _log_binomial(j[:, None] + j, 2 * j)
    log_sizes = logsumexp((log_series + np.log(powers))[:, None] + log_binomials, axis=0)
    log_sizes += j * math.log(4) - np.log(powers) - powers * math.log(radius)
    return Polynomial(
        np.append(powers, 0),
        np.append(log_sizes, -math.log(2)),
        np.append((-1.0) ** j, 1),
        float(errors[count - 1]),
    )

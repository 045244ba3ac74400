"""Theorem 20 with explicit constants: a norm ball that approximates a class of networks."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logsumexp

from kernpress.data.parameters import as_finite_range, as_positive
from kernpress.paper.algorithm1 import CompressedKernelRegressor
from kernpress.paper.networks.activations import Activation
from kernpress.paper.networks.polynomials import Polynomial
from kernpress.paper.theory.numbers import exp_or_inf

# Far above the relative rounding of the logarithms, so that B stays an upper bound.
_ROUNDING_SLACK = 1e-9


@dataclass(frozen=True)
class Embedding:
    """A kernel whose ball of squared norm B holds an approximation of every network of a class.

    Attributes
    ----------
    kernel : {"multinomial", "composed"}
    log_norm_bound : float
        ln B. It is valid, not minimal.
    error : float
        ε₀, a bound on the approximation's error anywhere in the unit ball.
    polynomials : tuple of Polynomial
        What replaces the activation in each layer.
    """

    kernel: str
    log_norm_bound: float
    error: float
    polynomials: tuple[Polynomial, ...] = field(repr=False, compare=False)

    @property
    def norm_bound(self) -> float:
        """B, or infinity where a float overflows."""
        return exp_or_inf(self.log_norm_bound)

    @property
    def kernel_bound(self) -> float:
        """M, the kernel's largest value."""
        return self.polynomials[0].degree + 1.0 if self.kernel == "multinomial" else 1.0

    @property
    def kernel_params(self) -> dict[str, Any]:
        """Keyword arguments that give this kernel in `gram` and the estimators."""
        if self.kernel == "multinomial":
            return {"kernel": self.kernel, "gamma": 1.0, "degree": self.polynomials[0].degree}
        return {"kernel": self.kernel, "gamma": 1.0, "depth": len(self.polynomials)}

    def required_decay(self, factor: float = 2.0) -> float:
        """Theorem 21, explicit: any greater p keeps the sample size's B^(1/p) under `factor`."""
        return max(1.0, self.log_norm_bound / math.log(as_positive(factor, "factor", above=1)))

    def learner(
        self,
        epsilon: float,
        *,
        delta: float = 0.05,
        y_range: tuple[float, float] = (0.0, 1.0),
        **params: Any,
    ) -> CompressedKernelRegressor:
        """Algorithm 1, unfitted, set up to compete with every network of the class.

        Parameters
        ----------
        epsilon, delta, y_range, **params
            As in `CompressedKernelRegressor`. B is converted to targets rescaled to [0, 1].
        """
        low, high = as_finite_range(y_range, "y_range")
        log_norm = self.log_norm_bound / 2
        if low != 0:
            # The constant 1 has squared norm 1/k(0, 0).
            at_origin = 1 if self.kernel == "multinomial" else 1 - 1 / (len(self.polynomials) + 1)
            log_norm = float(np.logaddexp(log_norm, math.log(abs(low) / math.sqrt(at_origin))))
        return CompressedKernelRegressor(
            epsilon=epsilon,
            delta=delta,
            log_norm_bound=2 * (log_norm - math.log(high - low)),
            y_range=y_range,
            **self.kernel_params,
            **params,
        )


def embed(
    activation: Activation, depth: int, W: float, T: float, error: float, kernel: str
) -> Embedding:
    """Replace each layer's activation by a polynomial, following the norm and the error."""
    log_norm, drift, polynomials = math.log(T), 0.0, []
    for later_layers in reversed(range(depth)):
        # Each layer gets an equal share of the error as it arrives at the output. A tolerance
        # above T would only widen the next layer's interval.
        log_gain = math.log(W) + later_layers * math.log(W * activation.lipschitz)
        tolerance = min(T, exp_or_inf(math.log(error) - math.log(depth) - log_gain))
        polynomial = activation.approximate(T + drift, tolerance)
        if polynomial is None:
            raise ValueError(
                f"error must be large enough for a polynomial of practical degree, got {error!r}, "
                f"which asks for {tolerance:.3g} on an interval of radius {T + drift:.3g}"
            )
        # The kernel Σ b_j·t^j gives ⟨v, x⟩^j the squared norm ‖v‖^2j/b_j.
        log_squares = 2 * (polynomial.log_sizes + polynomial.powers * log_norm)
        if kernel == "composed":
            log_squares += (polynomial.powers + 1) * math.log(2)
        log_norm = math.log(W) + float(logsumexp(log_squares)) / 2
        log_norm += _ROUNDING_SLACK * (1 + abs(log_norm))
        drift = W * (activation.lipschitz * drift + polynomial.error)
        polynomials.append(polynomial)
    return Embedding(kernel, 2 * log_norm, drift, tuple(polynomials))

"""Algorithm 1's constants, in logarithms because B can be beyond float64."""

import math
from dataclasses import dataclass

from kernpress.data.parameters import as_choice, as_count, as_number
from kernpress.paper.theory.numbers import exp_or_inf

KINDS = ("tight", "paper")


@dataclass(frozen=True)
class Schedule:
    """The ridge lambda, the Nyström accuracy eta and the jitter gamma, each to be multiplied by n.

    Attributes
    ----------
    log_lambda, log_eta, log_gamma : float
        Natural logarithms. `log_gamma` is -inf where there is no jitter.
    lam, eta, gamma : float
        The values themselves, which may underflow to zero.
    """

    log_lambda: float
    log_eta: float
    log_gamma: float

    @property
    def lam(self) -> float:
        return exp_or_inf(self.log_lambda)

    @property
    def eta(self) -> float:
        return exp_or_inf(self.log_eta)

    @property
    def gamma(self) -> float:
        return exp_or_inf(self.log_gamma)


def schedule(epsilon: float, *, log_norm_bound: float, n: int, kind: str = "tight") -> Schedule:
    """Constants that bring the training error within epsilon of the best of squared norm B.

    Half of epsilon is left for truncating the coefficients.

    Parameters
    ----------
    epsilon : float
        In (0, 1], as a mean squared error of targets in [0, 1].
    log_norm_bound : float
        ln B.
    n : int
        The number of rows.
    kind : {"tight", "paper"}, default="tight"
        "paper" is lambda = eps²/(324B), eta = eps³/(5832B) and gamma = eta/n. "tight" is
        lambda = eps/(6B), eta = eps²/(36B) and gamma = 0, which suffices because the training
        error is at most (1 + eta/lambda)(optimum + lambda·B).

    Returns
    -------
    Schedule

    Examples
    --------
    >>> constants = schedule(0.6, log_norm_bound=0.0, n=1000)
    >>> round(constants.lam, 6), round(constants.eta, 6), constants.gamma
    (0.1, 0.01, 0.0)
    """
    if not 0 < as_number(epsilon, "epsilon") <= 1:
        raise ValueError(f"epsilon must be above 0 and at most 1, got {epsilon!r}")
    log_epsilon = math.log(epsilon)
    log_b = as_number(log_norm_bound, "log_norm_bound")
    log_n = math.log(as_count(n, "n"))
    if as_choice(kind, "kind", KINDS) == "tight":
        log_share = log_epsilon - math.log(6)
        return Schedule(log_share - log_b, 2 * log_share - log_b, -math.inf)
    log_share = log_epsilon - math.log(18)
    log_eta = 3 * log_share - log_b
    return Schedule(2 * log_share - log_b, log_eta, log_eta - log_n)

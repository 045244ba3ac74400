"""What each relaxation of Problem 3 costs on the training rows (Lemma 11)."""

from typing import NamedTuple

import numpy as np

from kernpress.data.parameters import as_number
from kernpress.paper.theory.numbers import exp_or_inf


class ErrorTerms(NamedTuple):
    """The most that each step adds to the root mean squared error, for targets in [0, 1].

    Attributes
    ----------
    sparsification : float
        From keeping only the landmarks.
    preconditioning : float
        From the jitter.
    relaxation : float
        From a ridge penalty in place of the bound on the norm.
    """

    sparsification: float
    preconditioning: float
    relaxation: float


def error_terms(
    *, log_lambda: float, log_eta: float, log_gamma: float, log_norm_bound: float
) -> ErrorTerms:
    """Lemma 11's three terms divided by √n: η/(λ + γ), γ/(λ + γ) and √(λB).

    Parameters
    ----------
    log_lambda, log_eta, log_gamma : float
        As in a `Schedule`. `log_gamma=-inf` means no jitter.
    log_norm_bound : float
        ln B, where B bounds the squared norm.

    Returns
    -------
    ErrorTerms

    Examples
    --------
    >>> error_terms(log_lambda=0, log_eta=0, log_gamma=0, log_norm_bound=0)
    ErrorTerms(sparsification=0.5, preconditioning=0.5, relaxation=1.0)
    """
    log_lambda = as_number(log_lambda, "log_lambda")
    if log_gamma != -np.inf:
        log_gamma = as_number(log_gamma, "log_gamma")
    log_ridge = float(np.logaddexp(log_lambda, log_gamma))
    return ErrorTerms(
        exp_or_inf(as_number(log_eta, "log_eta") - log_ridge),
        exp_or_inf(log_gamma - log_ridge),
        exp_or_inf((log_lambda + as_number(log_norm_bound, "log_norm_bound")) / 2),
    )

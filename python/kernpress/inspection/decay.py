"""Fits a law of decay to eigenvalues."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kernpress._types import Floats

KINDS = ("polynomial", "exponential")
# Two parameters are fitted, and as many points again are needed to tell the two laws apart.
MIN_POINTS = 4


@dataclass(frozen=True)
class Decay:
    """A least-squares fit to the logarithms of some eigenvalues. All of it is an estimate.

    Attributes
    ----------
    kind : {"polynomial", "exponential"}
        Eigenvalue i, counted from 1, is about `constant * i**-rate` or `constant * exp(-rate * i)`.
    constant, rate : float
        The paper's exponential decay needs a rate of at least 1.
    window : (int, int)
        The first and last i that were fitted. Another window can give a very different rate.
    misfit : float
        The RMS error of the natural logarithms in the window.
    envelope : float
        The least constant that lifts the curve over every eigenvalue from the first to the end of
        the window: the paper's C, as far as it can be seen.
    """

    kind: str
    constant: float
    rate: float
    window: tuple[int, int]
    misfit: float
    envelope: float

    def __call__(self, i: ArrayLike) -> Floats:
        """The fitted eigenvalues at indices i, counted from 1."""
        return np.asarray(self.constant * np.exp(-self.rate * _abscissa(self.kind, i)))

    def __str__(self) -> str:
        law = f"i^-{self.rate:.3g}" if self.kind == "polynomial" else f"exp(-{self.rate:.3g} i)"
        return f"{self.constant:.3g} {law} for i = {self.window[0]} to {self.window[1]}"


def _abscissa(kind: str, i: ArrayLike) -> Floats:
    indices = np.asarray(i, np.float64)
    return np.log(indices) if kind == "polynomial" else indices


def fit_law(eigenvalues: Floats, kind: str, window: tuple[int, int]) -> Decay:
    first, last = window
    x, y = _abscissa(kind, np.arange(1, last + 1)), np.log(eigenvalues[:last])
    coefficient, intercept = np.polyfit(x[first - 1 :], y[first - 1 :], 1)
    errors = y - coefficient * x - intercept
    misfit = np.sqrt(np.mean(errors[first - 1 :] ** 2))
    with np.errstate(over="ignore"):
        constant, envelope = np.exp([intercept, intercept + errors.max()]).tolist()
    return Decay(kind, constant, max(0.0, -float(coefficient)), window, float(misfit), envelope)

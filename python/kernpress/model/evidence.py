"""The numbers of a certificate, which an estimator and its file can store."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    """A certificate without its model. Each tuple of risks has one mean loss per output."""

    method: str  # "progressive", "split", "holdout" or "algorithm1"
    risk_bounds: tuple[float, ...]
    empirical_risks: tuple[float, ...]
    constant_risks: tuple[float, ...]
    paper_bounds: tuple[float, ...]
    delta: float
    y_range: tuple[float, float]
    n_scored: int
    grouped: bool
    flat: bool  # whether y was one-dimensional, so that each risk is reported as a scalar
    loss: str = "squared_error"

"""A model with a bound on its error, in numbers and in words."""

import textwrap
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

import numpy as np

from kernpress.model.coding.bits import Bits
from kernpress.model.evidence import Evidence

_UPWARDS = Context(prec=4, rounding=ROUND_CEILING)
_PAGE_WIDTH = 88
_RISKS = {
    "squared_error": "expected squared error",
    "clipped_squared_error": "expected squared error against the clipped target",
    "error_rate": "expected error rate",
}
_UNSEEN = {
    **dict.fromkeys(
        ("progressive", "split"),
        "Given parameters, landmarks and any preprocessing were chosen without these rows.",
    ),
    "algorithm1": "The parameters and any preprocessing were chosen without these rows.",
    "holdout": "These rows played no part in fitting, tuning or choosing the model.",
}


class NoCertificateError(ValueError, AttributeError):
    """An AttributeError too, so that `hasattr` and tools that list attributes keep working."""


class Certificate:
    """A bound on a model's expected error on new data. Print it to read it in words.

    A classifier's errors are shares of rows with any wrong label. A regressor's are in the units of
    y squared, with an entry per output if y had two dimensions. With groups, they are means over
    groups of each group's mean. `save` writes it together with its model.

    Attributes
    ----------
    model : fitted estimator
        What the bound is about. A regressor's predictions are clipped to `y_range`.
    risk_bound : float or ndarray
        Holds for all outputs at once, with probability ``1 - delta`` over the draw of the rows.
    empirical_risk : float or ndarray
        The model's error on the `n_scored` rows, or groups, that the bound rests on. For a mean of
        fits, it is that of its members.
    constant_risk : float or ndarray
        The error of predicting the targets' mean, or the commonest class.
    paper_bound : float or ndarray
        What Theorem 7 of Goel and Klivans gives instead. Infinite where it does not apply.
    vacuous : bool or ndarray
        Whether `risk_bound` is no lower than `constant_risk`.
    bits : Bits
        The message that Algorithm 1's bound pays for, of length `n_bits`. Otherwise empty.
    n_bits, n_scored : int
    delta : float
    y_range : (float, float) or None
    loss : {"squared_error", "clipped_squared_error", "error_rate"}
        The second is against targets that are clipped to `y_range` too.

    Examples
    --------
    >>> from kernpress import KernelRegressor, certify_holdout
    >>> X = np.random.default_rng(0).uniform(size=(1000, 1))
    >>> model = KernelRegressor().fit(X[:100], X[:100, 0])
    >>> certificate = certify_holdout(model, X[100:], X[100:, 0], y_range=(0, 1))
    >>> round(certificate.risk_bound, 4), certificate.vacuous
    (0.0033, False)
    """

    def __init__(self, model: Any, evidence: Evidence, bits: Bits | None = None) -> None:
        def squeeze_outputs(values: tuple[float, ...]) -> Any:
            return values[0] if evidence.flat else np.array(values)

        self._evidence = evidence
        self.model = model
        self.risk_bound = squeeze_outputs(evidence.risk_bounds)
        self.empirical_risk = squeeze_outputs(evidence.empirical_risks)
        self.constant_risk = squeeze_outputs(evidence.constant_risks)
        self.paper_bound = squeeze_outputs(evidence.paper_bounds)
        self.vacuous = self.risk_bound >= self.constant_risk
        self.bits = bits or Bits(b"", 0)
        self.n_bits = len(self.bits)
        self.loss = evidence.loss
        self.n_scored = evidence.n_scored
        self.delta = evidence.delta
        self.y_range = None if self.loss == "error_rate" else evidence.y_range

    def __repr__(self) -> str:
        evidence = self._evidence
        unit = "group" if evidence.grouped else "row"
        outputs = range(len(evidence.risk_bounds))
        assumptions = [
            f"The {unit}s are independent draws from the distribution that new {unit}s come from: "
            "no duplicate rows, time series or drift.",
            *[f"Every target, new ones too, lies in {self.y_range}, a range not read from y."]
            * (self.loss == "squared_error"),
            _UNSEEN[evidence.method],
            "It was asked for once. To keep the best of k certificates, give each delta / k.",
        ]
        paragraphs = [
            "This is about certificate.model, and no other"
            + (f": its predictions are clipped to {self.y_range}." if self.y_range else ".")
            + " So are the targets, and it says nothing of the error beyond that range."
            * (self.loss == "clipped_squared_error"),
            f"With probability at least 1 - {self.delta!r}"
            + (", for all outputs at once:" if len(outputs) > 1 else ":"),
            *(f"Output {j}. " * (len(outputs) > 1) + self._verdict(j, unit) for j in outputs),
            f"It rests on {self.n_scored:,} {unit}s"
            + f", and pays for {self.n_bits:,} bits and the rows kept as landmarks"
            * (evidence.method == "algorithm1")
            + ". It assumes:",
        ]
        lines = [textwrap.fill(text, _PAGE_WIDTH) for text in paragraphs]
        lines += [textwrap.fill(f"- {a}", _PAGE_WIDTH, subsequent_indent="  ") for a in assumptions]
        return "\n".join(lines)

    def _verdict(self, j: int, unit: str) -> str:
        evidence = self._evidence
        bound, constant = evidence.risk_bounds[j], evidence.constant_risks[j]
        paper = f"{evidence.paper_bounds[j]:.4g}".replace("inf", "no bound")
        return (
            f"The {_RISKS[self.loss]} on a new {unit} is at most "
            f"{float(_UPWARDS.plus(Decimal(bound))):.4g}. "
            f"The empirical error is {evidence.empirical_risks[j]:.4g}, "
            f"and predicting a constant gives {constant:.4g}, so the bound is "
            + ("vacuous." if bound >= constant else "not vacuous.")
            + f" The paper's Theorem 7 gives {paper}." * (evidence.method == "algorithm1")
        )

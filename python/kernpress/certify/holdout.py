"""A bound from rows that the model has never seen."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.certify.certificate import Certificate
from kernpress.certify.claim import Claim
from kernpress.certify.independence import require_unseen
from kernpress.certify.risk import held_out_evidence
from kernpress.data.chunks import load_into_memory
from kernpress.model.evidence import Evidence
from kernpress.model.model import Model

_RANGE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class ClippedModel:
    """What `certify_holdout` gives as its `model` when the regressor cannot clip by itself.

    Attributes
    ----------
    estimator : fitted regressor
    y_range : (float, float)
    """

    estimator: Any
    y_range: tuple[float, float]

    def predict(self, X: Any) -> Floats:
        """The estimator's predictions, clipped to `y_range`."""
        return np.clip(np.asarray(self.estimator.predict(X), np.float64), *self.y_range)


def _clipped_copy(model: Any, y_range: tuple[float, float]) -> Any:
    """Of the model's own class where that can be, so that it can be saved and exported."""
    model = copy.deepcopy(model)
    if isinstance(fitted := getattr(model, "model_", None), Model):
        own_low, own_high = fitted.y_range or (-np.inf, np.inf)
        low, highs = max(own_low, y_range[0]), np.minimum(own_high, y_range[1])
        if low == own_low and np.array_equal(highs, own_high):
            return model
        if low < highs.min():
            high = tuple(highs.tolist()) if highs.ndim else float(highs)
            model.model_ = replace(fitted, y_range=(low, high))
            model.y_range = low, float(highs.max())
            return model
    return ClippedModel(model, y_range)


def certified(model: Any, evidence: Evidence) -> Certificate:
    """One of our estimators keeps the evidence, and so do its files."""
    if isinstance(getattr(model, "model_", None), Model):
        model.evidence_ = evidence
    return Certificate(model, evidence)


def certify_holdout(
    model: Any,
    X: Any,
    y: Any,
    *,
    y_range: tuple[float, float] | None = None,
    delta: float = 0.05,
    groups: Any = None,
    repeats: str = "error",
) -> Certificate:
    """Bound a fitted model's expected squared error, or its error rate, from held-out rows.

    Parameters
    ----------
    model : fitted regressor or classifier
        From this package or not. It is not changed.
    X, y
        Rows that played no part in fitting, tuning or choosing the model. X must be dense,
        unless `repeats` is "independent".
    y_range, delta, groups, repeats
        As in `certify`. No group may have had rows in the training data. Without a
        `y_range`, a tenth of the rows sets one and is not scored.

    Returns
    -------
    Certificate
        Its `model` is a copy. A regressor's predictions are clipped to `y_range`.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(0, 6, (2000, 1))
    >>> y = np.sin(X[:, 0])
    >>> model = KernelRegressor().fit(X[:200], y[:200])
    >>> round(certify_holdout(model, X[200:], y[200:], y_range=(-1, 1)).risk_bound, 3)
    0.007
    """
    if not hasattr(model, "predict"):
        raise TypeError(f"model must be a fitted estimator, got {type(model).__name__}")
    X, y, groups = map(load_into_memory, (X, y, groups))
    of_classes = hasattr(model, "classes_")
    claim = Claim.checked(X, y, of_classes, y_range, delta, groups, repeats)
    scored = np.arange(len(claim.y))
    if claim.loss == "clipped_squared_error":
        if (n := len(claim.groups)) < 2:
            raise ValueError(f"X must have at least 2 rows or groups to set a y_range, got {n}")
        is_scored = claim.groups.draw_ranks(0) >= _RANGE_SHARE * n
        claim, scored = claim.with_range_of(scored[~is_scored]), scored[is_scored]
    kept = copy.deepcopy(model) if of_classes else _clipped_copy(model, claim.y_range)
    predictions = np.asarray(kept.predict(X))[scored]
    if repeats == "error" and isinstance(getattr(model, "model_", None), Model):
        columns = model.model_.columns
        require_unseen(columns.encode(X), model.model_.landmarks.points, columns)
    return certified(kept, held_out_evidence("holdout", claim.take(scored), predictions))

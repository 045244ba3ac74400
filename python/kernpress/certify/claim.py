"""What a certificate is to say, and about which rows: the arguments of both kinds, checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.certify.independence import REPEATS, repeats_fault
from kernpress.data import parameters
from kernpress.data.arrays import as_targets, require_same_index, require_within
from kernpress.data.columns import encode_for_equality
from kernpress.data.groups import Groups
from kernpress.data.labels import as_indicators, as_labels


@dataclass(frozen=True, eq=False)
class Claim:
    y: NDArray[Any]  # (n,) or (n, k)
    groups: Groups
    delta: float
    loss: str = "squared_error"  # or "clipped_squared_error", or "error_rate"
    y_range: tuple[float, float] = (0.0, 1.0)

    @classmethod
    def checked(
        cls, X: Any, y: Any, of_classes: bool, y_range: Any, delta: Any, groups: Any, repeats: Any
    ) -> Claim:
        """Without a `y_range`, a regression's must still be set by `with_range_of`."""
        if hasattr(X, "toarray") and repeats == "error":
            raise TypeError(
                'X is sparse, and cannot be checked for duplicate rows: set repeats="independent"'
            )
        require_same_index(X, y=y, groups=groups)
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        shared = Groups.from_labels(groups, n), parameters.as_probability(delta, "delta")
        if of_classes:
            if y_range is not None:
                raise ValueError(f"y_range must be None for a classifier, got {y_range!r}")
            table = as_indicators(y, n)
            claim = cls(as_labels(y, n) if table is None else table, *shared, "error_rate")
            table = np.unique(claim.y, return_inverse=True)[1].astype(float)
        elif y_range is None:
            claim = cls(table := as_targets(y, n), *shared, "clipped_squared_error")
        else:
            bounds = parameters.as_finite_range(y_range, "y_range")
            claim = cls(table := as_targets(y, n), *shared, "squared_error", bounds)
            require_within(table, bounds)
        if parameters.as_choice(repeats, "repeats", REPEATS) == "error" and (
            fault := repeats_fault(
                encode_for_equality(X), table.reshape(n, -1), claim.groups, repeats, of_classes
            )
        ):
            raise ValueError(fault)
        return claim

    def with_range_of(self, rows: Indices) -> Claim:
        """If none is known, that of these rows, which must then not be scored."""
        if self.loss != "clipped_squared_error":
            return self
        low, high = float(self.y[rows].min()), float(self.y[rows].max())
        bounds = parameters.as_finite_range(
            (low, high if high > low else low + (abs(low) or 1)), "the range of y"
        )
        return replace(self, y=np.clip(self.y, *bounds), y_range=bounds)

    def take(self, rows: Indices) -> Claim:
        return replace(self, y=self.y[rows], groups=self.groups.take(rows))

    @property
    def width(self) -> float:
        return self.y_range[1] - self.y_range[0]

    def losses(self, predictions: Any) -> Floats:
        """(groups, outputs), each group's mean as a fraction of the largest possible."""
        y, found = self.y.reshape(len(self.y), -1), np.asarray(predictions).reshape(len(self.y), -1)
        if found.shape != y.shape:
            raise ValueError(f"y must have shape {np.shape(predictions)}, got {self.y.shape}")
        if self.loss == "error_rate":
            return self.groups.compute_means((found != y).any(axis=1).astype(float))[:, None]
        if np.isnan(found).any():
            raise ValueError("model must predict numbers, got NaN")
        squares = ((np.clip(found.astype(float), *self.y_range) - y) / self.width) ** 2
        return np.column_stack([self.groups.compute_means(column) for column in squares.T])

    def constant_losses(self) -> Floats:
        """The mean of those for the best constant."""
        weights = self.groups.compute_weights()
        if self.loss != "error_rate":
            best = np.average(self.y, axis=0, weights=weights)
        else:
            axis = 0 if self.y.ndim > 1 else None
            values, index = np.unique(self.y, return_inverse=True, axis=axis)
            best = values[np.bincount(index.ravel(), weights).argmax()]
        return np.asarray(self.losses(np.broadcast_to(best, self.y.shape)).mean(axis=0))

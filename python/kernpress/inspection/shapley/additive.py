"""Shapley values of the terms without interactions, in closed form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.leaves import compute_features
from kernpress.inspection.terms import AdditiveTerm, KernelTerm, densify_rows
from kernpress.model.kernel import Sum


@dataclass(frozen=True, eq=False)
class SingleColumnExplainer:
    """Attributes all of a term to the only column that it depends on."""

    term: AdditiveTerm

    @property
    def columns(self) -> Indices:
        return np.asarray(self.term.columns)

    def estimate_operations(self, background_count: int) -> float:
        return 0

    def compute_values(self, points: Floats, background: Floats, threads: int) -> Floats:
        """Return the (n, 1, k) values of `points`."""
        base_value = self.term.compute_scores(background, threads).mean(axis=0)
        return np.asarray(self.term.compute_scores(points, threads) - base_value)[:, None]


class LinearExplainer:
    """Gives each feature its weight times its difference from the background's mean."""

    def __init__(self, term: KernelTerm) -> None:
        amplitude, (formula,) = term.product
        self._kernel = term.model.kernel
        self.columns, self._column_indices = np.unique_inverse([f.column for f in formula.map])
        landmarks = self._map_rows(term.model.landmarks.points)
        if formula.origin is not None:
            landmarks = landmarks - formula.origin
        self._weights = amplitude * formula.gamma[:, None] * (landmarks.T @ term.model.coefficients)

    def _map_rows(self, points: Any) -> Any:
        if not isinstance(self._kernel, Sum):
            return points
        return compute_features(self._kernel, densify_rows(points), threads=1)

    def estimate_operations(self, background_count: int) -> float:
        return 0

    def compute_values(self, points: Floats, background: Floats, threads: int) -> Floats:
        """Return the (n, len(columns), k) values of `points`."""
        differences = self._map_rows(points) - self._map_rows(background).mean(axis=0)
        values = np.zeros((len(self.columns), len(points), self._weights.shape[1]))
        np.add.at(values, self._column_indices, differences.T[..., None] * self._weights[:, None])
        return values.swapaxes(0, 1)

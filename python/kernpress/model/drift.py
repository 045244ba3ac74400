"""The variance that a random walk in time adds outside the range of the training times."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula, Sum, Term


@dataclass(frozen=True, eq=False)
class Drift:
    """Random walks of the raw scores of k outputs along c time columns."""

    columns: Indices  # (c,)
    ranges: Floats  # (2, c): the first and last training time
    rates: Floats  # (c, k): the variance of an increment over one unit of time

    def _select_times(self, points: Any) -> Floats:
        times = points[:, self.columns]
        return np.asarray(times.toarray() if issparse(times) else times, float)

    def extend_ranges(self, points: Any) -> Self:
        """Return the drift of a model that has also been trained on `points`."""
        times = np.vstack([self.ranges, self._select_times(points)])
        return replace(self, ranges=np.array([np.fmin.reduce(times), np.fmax.reduce(times)]))

    def compute_horizons(self, points: Any) -> Floats:
        """Return the (n, c) distances from the training range, which are negative before it."""
        times = self._select_times(points)
        return np.asarray(np.nan_to_num(times - np.clip(times, *self.ranges)))

    def _compute_trend_changes(
        self, rows: LocalRows, landmarks: Landmarks, coefficients: Floats
    ) -> Floats:
        """Return how far the (n, k) raw scores move beyond the training range of the times.

        Cycles and linear terms do not count: only the other features read clipped times.
        """
        points = np.asarray(rows.points(rows.source_rows()), float)
        copies = {int(j): points.shape[1] + index for index, j in enumerate(self.columns)}

        def redirect(factor: Formula) -> Formula:
            if factor.name == "categorical" or not factor.is_stationary:
                return factor
            features = (
                f if f.is_cyclic else replace(f, column=copies.get(f.column, f.column))
                for f in factor.map
            )
            return replace(factor, map=tuple(features))

        kernel = Sum(tuple(Term(a, tuple(map(redirect, fs))) for a, fs in rows.kernel.terms))
        extended = np.hstack([points, np.clip(points[:, self.columns], *self.ranges)])
        centers = Landmarks(np.hstack([landmarks.points, landmarks.points[:, self.columns]]))
        clipped = LocalRows(extended, kernel, rows.threads).predict(centers, coefficients)
        return rows.predict(landmarks, coefficients) - clipped

    def compute_variances(
        self, horizons: Floats, rows: LocalRows, landmarks: Landmarks, coefficients: Floats
    ) -> Floats:
        """Return the (n, k) expected squared errors of a model's raw scores under the walks.

        That is rate·h·(1 + 3h/T) + bias², for a horizon h and a training span T. The term in h² is
        the error of a slope that rests on a third of the walk. The bias is the change that the
        model predicts where a walk expects none, up to two standard deviations of the walk.
        """
        distances, spans = np.abs(horizons), self.ranges[1] - self.ranges[0]
        changes = self._compute_trend_changes(rows, landmarks, coefficients)
        biases = np.minimum(np.abs(changes), 2 * np.sqrt(distances @ self.rates))
        return np.asarray(distances * (1 + 3 * distances / spans) @ self.rates + biases**2)


def compute_walk_correlation(horizons: Floats) -> Floats:
    """Return the (n, n) correlations of a two-sided Brownian motion at the times `horizons` (n,).

    Rows at time 0 are uncorrelated with all rows, including themselves.
    """
    roots, signs = np.sqrt(np.abs(horizons)), np.sign(horizons)
    return np.divide(
        np.minimum.outer(roots, roots),
        np.maximum.outer(roots, roots),
        out=np.zeros((len(roots), len(roots))),
        where=np.outer(signs, signs) > 0,
    )


def sample_walk(horizons: Floats, normals: Floats) -> Floats:
    """Convert `normals` (n, count, k) to samples whose correlations are those of that motion."""
    samples = np.zeros_like(normals)
    for distances in (horizons, -horizons):
        order = np.argsort(distances)[np.count_nonzero(distances <= 0) :]
        times = distances[order, None, None]
        increments = np.sqrt(np.diff(times, axis=0, prepend=0)) * normals[order]
        samples[order] = np.cumsum(increments, axis=0) / np.sqrt(times)
    return samples

"""Leave-one-out cross-validation within clusters of neighbours, for fits too slow to repeat.

The best alpha depends on the density of the rows, which a cluster keeps and a subsample loses.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.fitting.solvers.base import RidgeProblem
from kernpress.fitting.solvers.unique_rows import UniqueRowErrors, leave_out_measurements
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial
from kernpress.fitting.validation.held_out import HeldOutPredictions

# The central quarters of this many clusters hold about 3,000 rows, enough to rank alphas.
_CLUSTER_COUNT = 24
# Factoring all clusters of this size takes a hundredth of the time of a solve on 16,000 rows.
_CLUSTER_SIZE = 512


class ClusterValidator:
    """For the squared error. `rows` holds the first unique rows of the data, with their kernel."""

    def __init__(self, data: TrainingData, rows: LocalRows, intercept: bool) -> None:
        n = rows.size()
        self._data, self._intercept = data, intercept
        self._means, self._totals = data.duplicates.unique_rows.aggregate(
            data.targets, data.weights
        )
        self._rows = replace(rows, targets=self._means[:n], weights=self._totals[:n])
        centers = rows.landmarks(np.arange(min(_CLUSTER_COUNT, -(-2 * n // _CLUSTER_SIZE))))
        distances = rows.diagonal() - 2 * rows.kernel_matrix(centers).T
        # Each cluster lists its central rows last, which are those that the core leaves out.
        self._clusters = np.argsort(distances, kind="stable")[:, :_CLUSTER_SIZE][:, ::-1]
        self._central_count = _CLUSTER_SIZE // 4 if n > _CLUSTER_SIZE else n

    def predict_held_out(self, trial: Trial) -> HeldOutPredictions:
        return self.predict_for_alphas(trial.objective.alphas)

    def predict_for_alphas(self, alphas: Floats, kernel: Any = None) -> HeldOutPredictions:
        """Predict the central rows under another `kernel` too, if one is given."""
        count, kernel = self._central_count, kernel or self._rows.kernel

        def leave_out_center(cluster: Indices) -> tuple[Floats, Floats]:
            rows = replace(self._rows, kernel=kernel, selection=cluster, threads=1)
            (coefficients, _), precisions, _ = rows.factor_and_solve(alphas, self._intercept, count)
            return coefficients[-1 - count : -1] / precisions, precisions

        with ThreadPoolExecutor(self._rows.threads) as pool:
            errors, precisions = zip(*pool.map(leave_out_center, self._clusters), strict=True)
        indices, first = np.unique(self._clusters[:, -count:], return_index=True)
        by_row = UniqueRowErrors(indices, np.vstack(errors)[first], np.vstack(precisions)[first])
        problem = RidgeProblem(alphas)
        return leave_out_measurements(self._data, problem, self._means, self._totals, by_row)

"""The uncertainty of a kernel that was learned on few rows, as a factor on posterior variances."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.joint import MIN_RELATIVE_VARIANCE
from kernpress.model.kernel import Sum
from kernpress.model.posterior import RowPosterior

# The sampled kernels of an ensemble. Each costs one more posterior variance per query, and this
# many usually include a mode that has a tenth of the probability.
MAX_SAMPLED_KERNELS = 32


@dataclass(frozen=True, eq=False)
class KernelEnsemble:
    """Gaussian processes on the same s rows: the fitted one, then one for each of m `kernels`.

    The rows are those of `fit`, so the factor does not change when `partial_fit` adds rows.
    """

    kernels: tuple[Sum, ...]  # sampled from the posterior of the hyperparameters
    alphas: Floats  # (1 + m, k)
    signal_variances: Floats  # (1 + m, k)
    points: Floats  # (s, d)
    weights: Floats  # (s,)
    targets: Floats  # (s, k), standardised
    intercept: bool

    @cached_property
    def _posteriors(self) -> list[RowPosterior]:
        return [RowPosterior(a, self.intercept, self.weights, self.targets) for a in self.alphas]

    def _pair_with_rows(self, rows: LocalRows) -> Iterator[tuple[RowPosterior, LocalRows]]:
        """Yield each process, and `rows` under its kernel. `rows` has the fitted kernel."""
        return zip(self._posteriors, [rows, *map(rows.with_kernel, self.kernels)], strict=True)

    def compute_quadratic_forms(self, rows: LocalRows) -> Floats:
        """Return yᵀPy of each process, (1 + m, k). `rows` supplies the fitted kernel."""
        landmarks, pairs = Landmarks(self.points), self._pair_with_rows(rows)
        return np.array([each.compute_quadratic_forms(own, landmarks) for each, own in pairs])

    def compute_variance_factors(self, rows: LocalRows) -> Floats:
        """Return the (n, k) factors, at least 1, on the fitted process's variances at `rows`.

        A factor is the expected squared error of the fitted mean under the sampled processes,
        divided by that under the fitted process.
        """
        landmarks = Landmarks(self.points)
        moments = (
            (
                queries.predict(landmarks, posterior.compute_coefficients(queries, landmarks)),
                posterior.compute_variances(queries, landmarks),
            )
            for posterior, queries in self._pair_with_rows(rows)
        )
        fitted_means, fitted_variances = next(moments)
        squared_errors = sum(
            signal * variances + (means - fitted_means) ** 2
            for signal, (means, variances) in zip(self.signal_variances[1:], moments, strict=True)
        )
        fitted_variances += MIN_RELATIVE_VARIANCE * rows.diagonal()[:, None]
        expected = len(self.kernels) * self.signal_variances[0] * fitted_variances
        is_larger = (squared_errors > expected) & (expected > 0)
        factors: Floats = np.ones_like(expected)
        np.divide(squared_errors, expected, out=factors, where=is_larger)
        return factors

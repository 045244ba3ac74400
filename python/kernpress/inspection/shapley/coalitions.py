"""Shapley values from predictions alone, for the terms that are no product over the columns."""

from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import comb

from kernpress._types import Floats, Indices
from kernpress.inspection.terms import AdditiveTerm

# Up to this many columns, all 2ᵈ coalitions are evaluated. Sampling would need as many.
MAX_ENUMERATED_COLUMNS = 10
# Permutations for one row, over all background rows. Each is also walked in reverse, which makes
# the estimate exact for interactions of two columns.
PERMUTATION_COUNT = 128


@cache
def _enumerate_coalitions(d: int) -> tuple[NDArray[np.bool_], Floats]:
    """Return the (2ᵈ, d) memberships of all coalitions, and the weight of each in each value."""
    is_member = (np.arange(2**d)[:, None] >> np.arange(d)) & 1 == 1
    other_counts = is_member.sum(axis=1, keepdims=True) - is_member
    return is_member, np.where(is_member, 1, -1) / (d * comb(d - 1, other_counts))


@dataclass(frozen=True, eq=False)
class CoalitionExplainer:
    """Evaluates a term on mixtures of a row and a background row."""

    term: AdditiveTerm

    @property
    def columns(self) -> Indices:
        return self.term.columns

    def estimate_operations(self, background_count: int) -> float:
        """Return the approximate number of operations for one row."""
        d = len(self.columns)
        if d <= MAX_ENUMERATED_COLUMNS:
            prediction_count = background_count * 2**d
        else:
            prediction_count = 2 * d * max(PERMUTATION_COUNT, background_count)
        return float(20 * prediction_count * self.term.shape[0] * d)

    def compute_values(self, points: Floats, background: Floats, threads: int) -> Floats:
        """Return the (n, len(columns), k) values of `points`."""
        values = np.zeros((len(points), len(self.columns), self.term.shape[1]))
        permutation_count = ceil(PERMUTATION_COUNT / len(background))
        for row, row_values in zip(points, values, strict=True):
            # Seeded for each row, so that its values do not depend on the other rows.
            rng = np.random.default_rng(0)
            for reference in background:
                x, b = row[self.columns], reference[self.columns]
                # A column in which both rows agree has the value 0.
                active = np.flatnonzero((x != b) & ~(np.isnan(x) & np.isnan(b)))
                if len(active):
                    pair = _RowPair(self.term, row, reference, self.columns[active], threads)
                    row_values[active] += pair.compute_values(permutation_count, rng)
        return values / len(background)


@dataclass(frozen=True, eq=False)
class _RowPair:
    """The game between a row and one background row, which differ in `columns`."""

    term: AdditiveTerm
    row: Floats
    reference: Floats
    columns: Indices
    threads: int

    def compute_values(self, permutation_count: int, rng: np.random.Generator) -> Floats:
        """Return the (len(columns), k) Shapley values."""
        d = len(self.columns)
        if d <= MAX_ENUMERATED_COLUMNS:
            is_member, weights = _enumerate_coalitions(d)
            return np.asarray(weights.T @ self._evaluate(is_member))
        estimates = []
        for _ in range(permutation_count):
            ranks = rng.permutation(d)
            is_member = ranks < np.arange(d + 1)[:, None]
            differences = self._evaluate(is_member) - self._evaluate(~is_member)
            estimates.append(np.diff(differences, axis=0)[ranks] / 2)
        return np.asarray(np.mean(estimates, axis=0))

    def _evaluate(self, is_member: NDArray[np.bool_]) -> Floats:
        """Return the term's scores where each coalition takes its columns from `row`."""
        is_sparse = self.term.is_sparse
        stored = np.arange(len(self.row))
        if is_sparse:
            stored = np.union1d(self.columns, np.flatnonzero(self.reference))
        mixtures: Any = np.tile(self.reference[stored], (len(is_member), 1))
        mixtures[:, np.searchsorted(stored, self.columns)] = np.where(
            is_member, self.row[self.columns], self.reference[self.columns]
        )
        if is_sparse:
            compact = csr_array(mixtures)
            parts = compact.data, stored[compact.indices], compact.indptr
            mixtures = csr_array(parts, shape=(len(is_member), len(self.row)))
        return np.asarray(self.term.compute_scores(mixtures, self.threads))

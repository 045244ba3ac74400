"""The sample of unique rows that the kernel is learned on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.data.columns import Columns

# Pseudo-replicates of each row that fix its known noise. The likelihood's own estimate of the noise
# then has the inverse of this as its relative weight.
_PSEUDO_REPLICATE_COUNT = 1e4


@dataclass(frozen=True, eq=False)
class LearningSample:
    """A copy of some unique rows in random order, each with its mean target and total weight."""

    rows: LocalRows  # with standardised targets, and weights of mean 1
    weight_unit: float  # the divisor that gave the weights a mean of 1
    scatter: Floats  # (n, k): the weighted sum of squares of a row's targets around their mean
    degrees_of_freedom: Floats  # (n,): of `scatter`
    source_rows: Indices  # each row's index in X
    groups: Indices | None  # each row's group; the rows of a group are adjacent
    columns: Columns
    column_ranges: Floats  # (2, d): the minimum and maximum over all training rows
    has_missing_values: bool  # in any training row
    is_time_ordered: bool  # whether every split of `cv` tests on later rows than it trains on
    has_labels: bool  # whether each target tells little more than a class label does
    noise_variances: Floats | None = None  # (k,): those of a row of weight 1, if they are known

    @property
    def fixed_noise_variance(self) -> float | None:
        """The known noise of a single output. Several outputs would need an alpha each."""
        noise = self.noise_variances
        return float(noise[0]) if noise is not None and len(noise) == 1 else None

    @cached_property
    def replicates(self) -> tuple[Floats, Floats]:
        """The scatter and the degrees of freedom from which the likelihood estimates the noise."""
        if self.fixed_noise_variance is None:
            return self.scatter, self.degrees_of_freedom
        counts = np.full(len(self.scatter), _PSEUDO_REPLICATE_COUNT)
        return self.fixed_noise_variance * counts[:, None], counts

    @property
    def is_numeric(self) -> bool:
        """Whether X has neither categories nor missing values, so a formula can read it."""
        return not (self.has_missing_values or self.columns.categorical_indices)

    @property
    def can_estimate_noise(self) -> bool:
        """Whether there are more measurements than a line through two unique rows needs."""
        return self.rows.size() > 2 or self.rows.size() == 2 and any(self.degrees_of_freedom)

    def select_outputs(self, outputs: Any) -> LearningSample:
        """Return the sample with only these columns of the targets."""
        targets = np.ascontiguousarray(self.rows.selected_targets()[:, outputs])
        scatter = np.ascontiguousarray(self.scatter[:, outputs])
        noise = None if self.noise_variances is None else self.noise_variances[outputs]
        rows = replace(self.rows, targets=targets)
        return replace(self, rows=rows, scatter=scatter, noise_variances=noise)

    def select_rows(self, indices: Indices) -> LearningSample:
        """Return a copy of these rows of the sample."""
        rows = replace(self.rows, selection=indices)
        return replace(
            self,
            rows=replace(
                rows,
                X=rows.points(indices),
                targets=rows.selected_targets(),
                weights=rows.selected_weights(),
                selection=None,
            ),
            scatter=self.scatter[indices],
            degrees_of_freedom=self.degrees_of_freedom[indices],
            source_rows=self.source_rows[indices],
            groups=None if self.groups is None else self.groups[indices],
        )

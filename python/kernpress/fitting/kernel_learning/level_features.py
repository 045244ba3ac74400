"""Chooses the features of a categorical column, given a sample of its codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.fitting.kernel_learning.column_features import (
    NARROW_LEVEL_GAMMA,
    ColumnFeatures,
    LocalFeature,
    ScaledFeature,
)
from kernpress.fitting.kernel_learning.numeric_features import NumericFeatures
from kernpress.model import maps
from kernpress.model.kernel import Formula
from kernpress.model.maps import Feature, Map

# The maximum number of one-hot features per column in the default kernel. Each costs as much as a
# column and has a gamma to learn; the other levels get a random effect.
MAX_DEFAULT_INDICATORS = 12
# The maximum number of one-hot features per column in a kernel that the user chose. Up to this
# many levels, it equals the same kernel after a OneHotEncoder.
MAX_FORMULA_INDICATORS = 128
# If not every level can have a one-hot feature, a level needs this fraction of the rows for one.
MIN_LEVEL_FREQUENCY = 0.005


@dataclass(frozen=True, eq=False)
class LevelFeatures(ColumnFeatures):
    """The features of unordered codes: one-hot indicators, and equality for the rare levels.

    A missing value is a level with a code of its own.
    """

    has_duplicates: NDArray[np.bool_]  # whether each unique row of the sample occurs repeatedly

    @property
    def allows_smooth_target(self) -> bool:
        return False

    def is_default_input(self, part_name: str) -> bool:
        return part_name != "periodic"

    def require_ordered_values(self, parameter_name: str) -> None:
        raise ValueError(f"{parameter_name} must hold numbers or dates, got categories")

    def create_default_features(self) -> Map:
        indicators = self._create_indicators(MAX_DEFAULT_INDICATORS)
        codes, _ = self._level_counts
        # The second indicator of two levels is redundant.
        return indicators[:1] if len(codes) == 2 else indicators

    def create_local_features(self) -> list[LocalFeature]:
        feature = LocalFeature(self.create_equality_feature(), 1.0, NARROW_LEVEL_GAMMA, True)
        return [feature] if self.minimum < self.maximum else []

    def create_trend_features(self) -> Map:
        return ()

    def create_formula_features(
        self, formula: Formula, learn_gamma: bool, center: bool
    ) -> list[ScaledFeature]:
        # Two levels differ in two indicators.
        return [
            ScaledFeature(each, 0.5) for each in self._create_indicators(MAX_FORMULA_INDICATORS)
        ]

    def create_equality_feature(self) -> Feature:
        return maps.create_identity(self.index)

    def create_placeholder_feature(self) -> Feature:
        codes = NumericFeatures(self.index, self.values, self.minimum, self.maximum)
        return codes.create_placeholder_feature()

    def has_rare_levels(self, max_indicators: int) -> bool:
        if self.minimum == self.maximum:
            return False
        codes, counts = self._level_counts
        rare = slice(len(self._create_indicators(max_indicators)), None)
        codes_of_duplicates = self.values[self.has_duplicates]
        return bool((counts[rare] > 1).any() or np.isin(codes_of_duplicates, codes[rare]).any())

    def compute_ranks(self) -> Indices:
        return np.unique_inverse(self.values).inverse_indices

    def with_split_gains(self, split_gains: Floats) -> Self:
        return self

    @cached_property
    def _level_counts(self) -> tuple[Floats, Indices]:
        """The codes and their row counts, the most frequent first."""
        codes, counts = np.unique(self.values, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return codes[order], counts[order]

    def _create_indicators(self, max_count: int) -> Map:
        """Return an indicator for every level or, beyond `max_count`, for the most frequent."""
        if self.minimum == self.maximum:
            return ()
        codes, counts = self._level_counts
        if len(codes) > max_count:
            is_frequent = counts > max(1, MIN_LEVEL_FREQUENCY * counts.sum())
            codes = codes[is_frequent][:max_count]
        return tuple(maps.create_level_indicator(self.index, code) for code in codes)

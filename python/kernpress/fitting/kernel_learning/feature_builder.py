"""Creates the `ColumnFeatures` of each column of a learning sample."""

import numpy as np

from kernpress.fitting.kernel_learning.column_features import ColumnFeatures
from kernpress.fitting.kernel_learning.level_features import LevelFeatures
from kernpress.fitting.kernel_learning.numeric_features import NumericFeatures
from kernpress.fitting.kernel_learning.sample import LearningSample


class _FeatureBuilder:
    """The `data.columns.FeatureBuilder` for one column of a learning sample."""

    def __init__(self, sample: LearningSample, index: int) -> None:
        minimum, maximum = sample.column_ranges[:, index]
        self._sample = sample
        self._common_fields = index, np.asarray(sample.rows.X[:, index], float), minimum, maximum

    def build_numeric_features(self, periods: tuple[float, ...]) -> ColumnFeatures:
        targets = self._sample.rows.targets
        first_output = None if targets is None or not targets.shape[1] else targets[:, 0]
        return NumericFeatures(*self._common_fields, periods=periods, targets=first_output)

    def build_level_features(self) -> ColumnFeatures:
        has_duplicates = self._sample.degrees_of_freedom > 0
        return LevelFeatures(*self._common_fields, has_duplicates=has_duplicates)


def create_column_features(sample: LearningSample) -> list[ColumnFeatures]:
    """Return one `ColumnFeatures` per column of X, of the class that its encoder selects."""
    return [
        sample.columns.select_features(index, _FeatureBuilder(sample, index))
        for index in range(sample.columns.count)
    ]

"""The interface through which a kernel chooses the features that it reads from a column."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

from kernpress._types import Floats, Indices
from kernpress.model.kernel import Formula
from kernpress.model.maps import Feature, Map

# A value or a spacing more than this many times the typical one is treated as an outlier.
OUTLIER_RATIO = 4
# A local term that is narrow in a category starts from a correlation of 5% between its levels.
NARROW_LEVEL_GAMMA = 3


class ScaledFeature(NamedTuple):
    """A feature, and the gamma at which two typical unequal values are at distance 1."""

    feature: Feature
    unit_gamma: float


class LocalFeature(NamedTuple):
    """A feature that a local term may read."""

    feature: Feature
    unit_gamma: float  # at which two typical values are at distance 1
    narrow_gamma: float  # at which only equal or adjacent values are similar
    is_category: bool = False


@dataclass(frozen=True, eq=False)
class ColumnFeatures(ABC):
    """Creates the features of one column of X, for each way in which a kernel can read it."""

    index: int
    values: Floats  # in the rows of the learning sample
    minimum: float  # over all training rows, which may hold values that the sample lacks
    maximum: float

    @property
    @abstractmethod
    def allows_smooth_target(self) -> bool:
        """Whether y can be a smooth, noise-free function of the column, as from a simulator."""

    @property
    def is_date(self) -> bool:
        return False

    @abstractmethod
    def is_default_input(self, part_name: str) -> bool:
        """Whether the kernel of this name reads the column when its `columns` is None."""

    @abstractmethod
    def require_ordered_values(self, parameter_name: str) -> None:
        """Raise ValueError, naming the parameter, if differences of values have no meaning."""

    def require_plausible_period(self, period: float, parameter_name: str) -> None:
        """Raise ValueError, naming the parameter, if a number seems to be in the wrong unit."""
        return

    @abstractmethod
    def create_default_features(self) -> Map:
        """Return the features for the stationary terms of the default kernel."""

    def create_local_features(self) -> list[LocalFeature]:
        """Return the features in which a local term may have a short length scale."""
        return []

    @property
    def typical_difference(self) -> float:
        """The typical difference between unequal values."""
        return 1.0

    @abstractmethod
    def create_trend_features(self) -> Map:
        """Return the features for the linear term of the default kernel."""

    @abstractmethod
    def create_formula_features(
        self, formula: Formula, learn_gamma: bool, center: bool
    ) -> list[ScaledFeature]:
        """Return the features for a formula that the user chose. They keep the raw units.

        If `learn_gamma` is true, the mean is removed under a stationary formula or if `center`.
        """

    @abstractmethod
    def create_equality_feature(self) -> Feature:
        """Return the feature for a "categorical" formula, which only tests for equality."""

    @abstractmethod
    def create_placeholder_feature(self) -> Feature:
        """Return a feature for a formula that would otherwise have none."""

    @abstractmethod
    def has_rare_levels(self, max_indicators: int) -> bool:
        """Whether a level occurs repeatedly but is not among `max_indicators` one-hot features."""

    @abstractmethod
    def compute_ranks(self) -> Indices:
        """Return each row's index among the sorted unique values."""

    @abstractmethod
    def with_split_gains(self, split_gains: Floats) -> Self:
        """Return a copy that adapts to `split_gains[i]`, the gain of a split above rank i."""

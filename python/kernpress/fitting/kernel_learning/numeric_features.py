"""Chooses the features of a numeric or date column, given a sample of its values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.data.statistics import compute_unique_iqr
from kernpress.data.time_zones import DAY_SECONDS
from kernpress.fitting.kernel_learning.column_features import (
    NARROW_LEVEL_GAMMA,
    OUTLIER_RATIO,
    ColumnFeatures,
    LocalFeature,
    ScaledFeature,
)
from kernpress.fitting.kernel_learning.periodogram import find_index_periods
from kernpress.model import maps
from kernpress.model.coding.precision import round_significand
from kernpress.model.kernel import Formula
from kernpress.model.maps import Feature, Map

# The number of quantiles at which a warp (a monotone, piecewise linear transform) has knots.
# Each knot is stored in the model.
WARP_QUANTILES = 12
_KNOT_QUANTILES = np.append(np.linspace(0, 1, WARP_QUANTILES), [0.01, 0.99])
# A warp that correlates more than this with its column is omitted, since it only adds kinks.
MAX_WARP_CORRELATION = 0.98
# The largest mean that a column keeps under a dot-product kernel, in typical differences. Such
# an offset acts as a bias term; a larger one would make all rows nearly parallel.
MAX_OFFSET = 1.5
# A column whose range is within this many machine epsilons of its magnitude is a constant that
# was computed in different ways.
MAX_ROUNDING_EPSILONS = 8
# The relative error of a constant that was computed as a difference of much larger numbers.
MAX_CANCELLATION_ERROR = 1e-10
# Cancellation errors take fewer distinct values than this, unlike a signal on a large offset.
MAX_CANCELLATION_VALUES = 32
# A local term that is narrow in a number starts from a length scale of at least 1% of its spread.
MAX_NARROW_GAMMA = 100
# For each field of a date: its period in days, its range, and the gamma of a narrow local term.
CALENDAR_CYCLES = {
    "hour": (1, 24, 1.0),
    "weekday": (7, 7, 2.0),
    "day of month": (31, 31, 2.0),
    "day of year": (365, 372, 0.3),
}


class _Histogram(NamedTuple):
    values: Floats  # unique and sorted
    frequencies: Floats  # they sum to 1


@dataclass(frozen=True, eq=False)
class NumericFeatures(ColumnFeatures):
    """The features of ordered values: warps, cycles and a missing-value indicator."""

    periods: tuple[float, ...] = ()  # of the calendar's cycles, if the values are dates
    targets: Floats | None = None  # in which to look for the cycles of an index
    split_gains: Floats | None = None

    @property
    def allows_smooth_target(self) -> bool:
        return True

    @property
    def is_date(self) -> bool:
        return bool(self.periods)

    def is_default_input(self, part_name: str) -> bool:
        return part_name != "categorical"

    def require_ordered_values(self, parameter_name: str) -> None:
        pass

    def require_plausible_period(self, period: float, parameter_name: str) -> None:
        # The unit of a date is the second.
        steps = np.diff(self._histogram.values)
        if self.is_date and len(steps) and period < (spacing := np.median(steps)):
            raise ValueError(
                f"{parameter_name} means {period:g} seconds, but the dates are {spacing:,.0f} "
                f"seconds apart: pass a timedelta, such as datetime.timedelta(days={period:g})"
            )

    def create_default_features(self) -> Map:
        return (*self._scaled_features, *self._create_cycles(), *self._create_missing_indicators())

    def create_local_features(self) -> list[LocalFeature]:
        values = self._histogram.values
        narrow_gamma = min(len(values) / 2, MAX_NARROW_GAMMA, max(2, len(self.values) / 40))
        features = [LocalFeature(each, 1.0, narrow_gamma) for each in self._scaled_features[:1]]
        for field, (days, length, gamma) in CALENDAR_CYCLES.items() if self.is_date else ():
            if self._has_cycle(days * DAY_SECONDS):
                feature = maps.create_calendar_feature(self.index, field)
                features.append(LocalFeature(feature, 3 / length, gamma))
        missing = self._create_missing_indicators()
        return features + [LocalFeature(each, 1.0, NARROW_LEVEL_GAMMA) for each in missing]

    @property
    def typical_difference(self) -> float:
        return self._scale

    def create_trend_features(self) -> Map:
        return self._scaled_features[:1]

    def create_formula_features(
        self, formula: Formula, learn_gamma: bool, center: bool
    ) -> list[ScaledFeature]:
        features = []
        if not learn_gamma:
            features.append(ScaledFeature(self._create_shifted_feature(origin=0), 1.0))
        elif self._scale:
            max_offset = 0 if center or formula.is_stationary else MAX_OFFSET * self._scale
            origin = self._median - np.clip(self._median, -max_offset, max_offset)
            unit_gamma = self._scale**-formula.gamma_power
            features.append(ScaledFeature(self._create_shifted_feature(origin), unit_gamma))
        return features + [ScaledFeature(each, 1.0) for each in self._create_missing_indicators()]

    def create_equality_feature(self) -> Feature:
        # The identity, with a sentinel value for missing values that data is unlikely to hold.
        return maps.create_warp(self.index, (0, 1), (0, 1), -np.pi)

    def create_placeholder_feature(self) -> Feature:
        return self._create_shifted_feature(self._median)

    def has_rare_levels(self, max_indicators: int) -> bool:
        return False

    def compute_ranks(self) -> Indices:
        imputed_values = np.where(np.isnan(self.values), self._median, self.values)
        return np.searchsorted(self._histogram.values[:-1], imputed_values)

    def with_split_gains(self, split_gains: Floats) -> Self:
        return replace(self, split_gains=split_gains)

    @cached_property
    def _histogram(self) -> _Histogram:
        """The non-missing values. A column that is constant up to rounding errors has one."""
        value_range = self.maximum - self.minimum
        magnitude = max(abs(self.minimum), abs(self.maximum))
        # Integers are exact, so they show neither single precision nor cancellation.
        is_fractional = self.maximum % 1 != 0
        is_float32 = (
            is_fractional
            and magnitude < np.finfo(np.float32).max
            and np.float32(self.maximum) == self.maximum
        )
        epsilon = np.finfo(np.float32 if is_float32 else float).eps
        if np.isnan(value_range) or value_range <= MAX_ROUNDING_EPSILONS * epsilon * magnitude:
            return _Histogram(np.nan_to_num([self.minimum]), np.ones(1))

        known_values = self.values[~np.isnan(self.values)]
        values, counts = np.unique(known_values, return_counts=True)
        if (
            is_fractional
            and value_range < MAX_CANCELLATION_ERROR * magnitude
            and len(values) < MAX_CANCELLATION_VALUES
        ):
            return _Histogram(np.array([self.minimum]), np.ones(1))
        # Beyond these bounds, a squared difference or its gamma overflows float64.
        if not 1e-140 < value_range < 1e140:
            raise ValueError(
                f"the range of column {self.index} of X must be between 1e-140 and 1e140, "
                f"got {value_range:.3g}: rescale it"
            )
        if len(values) < 2:
            known_values = np.append(known_values, [self.minimum, self.maximum])
            values, counts = np.unique(known_values, return_counts=True)
        return _Histogram(values, counts / counts.sum())

    @cached_property
    def _median(self) -> float:
        values, frequencies = self._histogram
        return float(values[np.searchsorted(np.cumsum(frequencies), 0.5)])

    @cached_property
    def _scale(self) -> float:
        """The typical difference between unequal values, robust to outliers; 0 for a constant."""
        values, frequencies = self._histogram
        if len(values) == 1:
            return 0.0
        return _compute_mean_difference(self._shrink_outliers(values), frequencies)

    @cached_property
    def _unique_iqr(self) -> float:
        return compute_unique_iqr(self._histogram.values)

    def _shrink_outliers(self, sorted_values: Floats) -> Floats:
        """Return the values from 0, with spacings far above the IQR shrunk logarithmically.

        Such spacings come from outliers and from sentinel values such as -999.
        """
        threshold = OUTLIER_RATIO * self._unique_iqr
        spacings = threshold * np.arcsinh(np.diff(sorted_values) / threshold)
        return np.append(0, np.cumsum(spacings))

    def _create_shifted_feature(self, origin: float) -> Feature:
        """Return the feature x − origin, which imputes the median for a missing value."""
        knot_spacing = round_significand(self._scale or 1.0, bits=1)
        knots = np.array([origin, origin + max(knot_spacing, np.spacing(abs(origin)))])
        return maps.create_warp(self.index, knots, knots - origin, self._median - origin)

    def _create_standardized_feature(self) -> Feature:
        """Return the feature (x − median) / scale, which is 0 for a missing value."""
        median, scale = self._median, self._scale
        knots = np.array([median, median + max(scale, np.spacing(abs(median)))])
        outputs = (0, round_significand((knots[1] - median) / scale))
        return maps.create_warp(self.index, knots, outputs, 0)

    def _create_warp(self, knot_indices: Indices, outputs: Floats) -> Feature:
        """Return the standardised warp through `outputs` at these indices of the unique values."""
        values, frequencies = self._histogram
        warped_values = np.interp(values, values[knot_indices], outputs)
        outputs = outputs - np.interp(self._median, values, warped_values)
        outputs = round_significand(outputs / _compute_mean_difference(warped_values, frequencies))
        return maps.create_warp(self.index, values[knot_indices], outputs, 0)

    @cached_property
    def _scaled_features(self) -> Map:
        """The standardised column, preceded by a warp if its distribution is far from uniform.

        The warp is halfway between the raw values and their ranks: each piece increases by
        √(width × fraction of rows). With split gains, a supervised warp replaces both features.
        """
        if not self._scale:
            return ()
        values, frequencies = self._histogram
        if len(values) == 2:
            return (self._create_standardized_feature(),)
        if self.split_gains is not None and self.split_gains[:-1].any():
            return (self._create_supervised_warp(self.split_gains),)

        # Knots are at quantiles of the rows and also of the unique values, so that a column
        # that is mostly zeros has knots among its other values.
        ranks = np.cumsum(frequencies) - frequencies / 2
        knot_indices = np.union1d(
            np.searchsorted(ranks[:-1], _KNOT_QUANTILES),
            np.rint(_KNOT_QUANTILES * (len(values) - 1)).astype(np.intp),
        )
        widths = np.diff(self._shrink_outliers(values[knot_indices]))
        outputs = np.append(0, np.cumsum(np.sqrt(widths * np.diff(ranks[knot_indices]))))

        # Both are scaled to [0, 1], so that their covariance cannot overflow.
        raw_values = (values - values[0]) / (values[-1] - values[0])
        warped_values = np.interp(values, values[knot_indices], outputs) / outputs[-1]
        pair = np.array([raw_values, warped_values])
        pair -= np.sum(pair * frequencies, axis=1, keepdims=True)
        covariance = np.einsum("ai,bi,i->ab", pair, pair, frequencies)
        if covariance[0, 1] > MAX_WARP_CORRELATION * np.sqrt(covariance[0, 0] * covariance[1, 1]):
            return (self._create_standardized_feature(),)
        return self._create_warp(knot_indices, outputs), self._create_standardized_feature()

    def _create_supervised_warp(self, split_gains: Floats) -> Feature:
        """Return a warp that adds the cumulative split gains to the unsupervised warp."""
        values, frequencies = self._histogram
        # One gain for each pair of adjacent unique values.
        gains = np.append(split_gains, np.zeros(len(values)))[: len(values) - 1]
        widths = np.diff(self._shrink_outliers(values))
        increments = np.sqrt(widths * (frequencies[1:] + frequencies[:-1]))
        outputs = np.append(0, np.cumsum(increments / increments.sum() + gains / gains.sum()))
        # A knot on each side of a quantile of the outputs keeps a step sharp.
        upper = np.searchsorted(outputs[:-1], np.linspace(0, outputs[-1], WARP_QUANTILES)[1:-1])
        knot_indices = np.unique([0, *(upper - 1), *upper, len(values) - 1])
        return self._create_warp(knot_indices, outputs[knot_indices])

    def _has_cycle(self, period: float) -> bool:
        """Whether `period` is between the Nyquist limit and the range of the values."""
        values = self._histogram.values
        return len(values) > 1 and bool(2 * np.median(np.diff(values)) < period < np.ptp(values))

    def _create_cycles(self) -> Map:
        """Return a sine and a cosine for each period that the values can show."""
        periods = self.periods
        if not periods and self.targets is not None:
            periods = find_index_periods(self.values, self.targets, self._histogram.values)
        periods = tuple(filter(self._has_cycle, periods))
        return tuple(wave for period in periods for wave in maps.create_waves(self.index, period))

    def _create_missing_indicators(self) -> Map:
        """Return one indicator if some but not all values are missing, and otherwise none."""
        is_missing = np.isnan(self.values)
        if is_missing.any() and not is_missing.all():
            return (maps.create_missing_indicator(self.index),)
        return ()


def _compute_mean_difference(sorted_values: Floats, frequencies: Floats) -> float:
    """Return Gini's mean difference over pairs of unequal values. It is 1 for a 0/1 column."""
    cdf = np.cumsum(frequencies)[:-1]
    mean_difference = 2 * np.sum(np.diff(sorted_values) * cdf * (1 - cdf))
    return float(mean_difference / (1 - np.sum(frequencies**2)))

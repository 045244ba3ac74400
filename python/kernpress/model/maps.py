"""Feature maps: the inputs of a kernel formula, each a function of one column of X.

NaN is a missing value. The core evaluates and differentiates features
(cpp/kernpress/kernels/feature.hpp).
"""

import statistics
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kernpress._types import Floats
from kernpress.data.time_zones import DAY_SECONDS

# In the order of the core's Feature::Kind.
KINDS = ("column", "warp", "level", "wave", "calendar")
# In the order of the core's CalendarField.
CALENDAR_FIELDS = ("hour", "weekday", "day of month", "day of year")


@dataclass(frozen=True, eq=False)
class Feature:
    """A function of one column, whose parameters are in `numbers`.

    - "column": the identity, without parameters.
    - "warp": piecewise linear. The value for a missing input, m knots, and the m values at them.
    - "level": an indicator. The code of the level.
    - "wave": sin(2π(x/period + phase)). The period and the phase.
    - "calendar": a field of a date, and −1 for a missing one. Its index in CALENDAR_FIELDS.
    """

    kind: str
    column: int
    numbers: Floats

    @property
    def is_nonlinear(self) -> bool:
        """Whether this is a warp with more than two knots."""
        return self.kind == "warp" and len(self.numbers) > 5

    @property
    def is_cyclic(self) -> bool:
        """Whether its values recur, so that it informs a forecast at any horizon."""
        return self.kind in ("wave", "calendar")

    @property
    def typical_derivative(self) -> float:
        """The change per unit of the column: a warp's median, a wave's RMS, and 1 by default."""
        if self.kind == "warp":
            points = self.numbers[1:].reshape(2, -1)
            widths, heights = points[:, 1:] - points[:, :-1]
            return float(statistics.median(np.abs(heights / widths).tolist()))
        if self.kind == "calendar":
            return 1 / (DAY_SECONDS if self.numbers[0] else DAY_SECONDS / 24)
        return float(np.pi * np.sqrt(2) / self.numbers[0]) if self.kind == "wave" else 1.0


type Map = tuple[Feature, ...]


def create_identity(j: int) -> Feature:
    """Create the feature that equals column j."""
    return Feature("column", j, np.empty(0))


def create_warp(j: int, knots: ArrayLike, values: ArrayLike, imputed_value: float) -> Feature:
    """Create the feature of column j that interpolates `values` at the increasing `knots`.

    It extrapolates linearly, and is `imputed_value` where the column is missing.
    """
    return Feature("warp", j, np.concatenate([[imputed_value], knots, values], dtype=np.float64))


def create_missing_indicator(j: int) -> Feature:
    """Create the feature that is 1 where column j is missing, and otherwise 0."""
    return create_warp(j, (0, 1), (0, 0), imputed_value=1)


def create_level_indicator(j: int, code: float) -> Feature:
    """Create the feature that is 1 where column j equals `code`, and otherwise 0."""
    return Feature("level", j, np.array([code], np.float64))


def create_waves(j: int, period: float) -> Map:
    """Create the sine and cosine of 2π·x/period for column j. Both are 0 where x is missing."""
    return tuple(Feature("wave", j, np.array([period, phase])) for phase in (0.0, 0.25))


def create_calendar_feature(j: int, field: str) -> Feature:
    """Create the feature that is one of CALENDAR_FIELDS, for a column of seconds since 1970."""
    return Feature("calendar", j, np.array([CALENDAR_FIELDS.index(field)], np.float64))

"""The plain values that the core reads."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends import extension

# The core's formulas by name, each with the measure between two rows that it is a function of.
MEASURES: dict[str, str] = extension.core.measures

# A kernpress.model.kernel.Kernel. Back ends lie below that layer, and only read its fields.
type Kernel = Any


class Landmarks(NamedTuple):
    points: Floats  # or sparse, for rows that stay so; no columns for a precomputed kernel
    rows: Indices = np.empty(0, np.intp)  # where in X they are, if they came from it

    @property
    def size(self) -> int:
        return int(self.points.shape[0])


@dataclass(frozen=True)
class SolveSettings:
    intercept: bool
    precision: str
    tol: float
    max_iter: int
    seed: int
    direct: bool = False  # never iterate on a sketch
    spare_bytes: int = sys.maxsize  # in which the solver may keep kernel values

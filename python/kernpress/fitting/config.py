"""The parameters of one fit: what the user fixed, and what is left to tune."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from kernpress._types import Floats
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.data.parameters import as_choice, as_count, as_flag, as_number
from kernpress.model.kernel import Kernel
from kernpress.model.losses.base import Loss

# The value of `n_components` that makes every unique row a landmark.
ALL_ROWS = sys.maxsize


@dataclass(frozen=True, eq=False)
class FitConfig:
    """None stands for "auto". The defaults keep the kernel that the training rows hold."""

    settings: SolveSettings
    alphas: Floats | None  # one per output
    n_components: int | None
    landmarks: str | Landmarks = "auto"
    loss: Loss = Loss()
    is_kernel_fixed: bool = True  # whether the rows' kernel needs no learning or feature maps
    kernel: Kernel | None = None  # if it is not fixed: the form to learn
    gamma: Floats | None = None  # of a named or "auto" kernel
    allows_all_rows: bool = True  # whether n_components="auto" may choose the iterative solver
    uncertainty: bool = False
    is_incremental: bool = False  # whether partial_fit will add rows
    y_range: tuple[float, float] | None = None
    uses_gpu: bool = False
    has_known_noise: bool = False  # whether each weight is the inverse of its row's noise variance

    @property
    def is_classification(self) -> bool:
        return self.loss.is_classification

    @property
    def is_tuned(self) -> bool:
        """Whether the kernel or alpha is estimated from the data."""
        return self.alphas is None or not self.is_kernel_fixed

    def as_incremental(self) -> FitConfig:
        """Return the config for partial_fit, whose updates need an exact first solution."""
        settings = replace(self.settings, direct=True, precision="float64")
        return replace(self, settings=settings, is_incremental=True, allows_all_rows=False)


def create_solve_settings(
    intercept: Any, precision: Any, tol: Any, max_iter: Any, seed: int
) -> SolveSettings:
    """Validate the estimator's parameters that the solvers read."""
    return SolveSettings(
        as_flag(intercept, "fit_intercept"),
        as_choice(precision, "precision", ("auto", "float64", "float32")),
        as_number(tol, "tol", minimum=0),
        min(as_count(max_iter, "max_iter"), 2**31 - 1),
        seed,
    )

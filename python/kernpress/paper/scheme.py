"""The selection and reconstruction maps of section 5, which together are Algorithm 1."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.data.columns import Columns
from kernpress.fitting.duplicates import merge_duplicate_rows
from kernpress.model.coding.bits import BitReader, Bits, BitWriter
from kernpress.model.coding.numbers import read_integers, write_integers
from kernpress.model.coding.precision import truncate
from kernpress.model.kernel import Formula, add_jitter
from kernpress.model.model import Model
from kernpress.paper import feasibility
from kernpress.paper.bounds import BOUND_ROUNDING
from kernpress.paper.feasibility import Infeasible
from kernpress.paper.features import most_features, whiten
from kernpress.paper.indicator import Indicator, predict
from kernpress.paper.selection import few_landmarks, leverage_sample
from kernpress.paper.theory.schedules import Schedule, schedule

# Keeps lambda·n and the jitter, summed over the rows, inside float64.
MAX_LOG_LAMBDA = 600.0


class Selection(NamedTuple):
    """What the selection map keeps of a sample.

    Attributes
    ----------
    subsample : ndarray of shape (s, d)
        Rows of X, in their order. For a precomputed kernel, their s-by-s Gram matrix.
    bits : Bits
        The truncated coefficients, in a prefix-free code. ``str(bits)`` gives them as text.
    support : ndarray of shape (s,)
        Where in X the rows are.
    """

    subsample: Floats
    bits: Bits
    support: Indices


@dataclass(frozen=True, eq=False)
class Scheme:
    """The constants, all fixed before the rows are seen, and the two maps that they define."""

    kernel: Formula
    kernel_bound: float
    epsilon: float
    delta: float
    log_norm_bound: float
    kind: str
    n: int
    y_range: tuple[float, float]

    def __post_init__(self) -> None:
        if self.schedule.log_lambda > MAX_LOG_LAMBDA:
            raise ValueError(
                "the norm bound must be large enough for lambda to fit in float64, "
                f"got exp({self.log_norm_bound:g})"
            )

    @property
    def schedule(self) -> Schedule:
        return schedule(self.epsilon, log_norm_bound=self.log_norm_bound, n=self.n, kind=self.kind)

    @property
    def jitter(self) -> float:
        return self.schedule.gamma * self.n

    def step(self, s: int) -> float:
        return self.epsilon / (4 * s) / self.kernel_bound

    def select(self, rows: LocalRows, y: Floats, seed: int) -> Selection:
        """The map kappa, for targets (n,) within `y_range`."""
        self._require_resolvable(float(rows.diagonal().max()))
        low, high = self.y_range
        rows = replace(rows, targets=((y - low) / (high - low))[:, None])
        most = most_features()

        def works(epsilon: float) -> bool:
            try:
                replace(self, epsilon=epsilon)._attempt(rows, most, seed)
            except Infeasible:
                return False
            return True

        try:
            return self._attempt(rows, most, seed)
        except Infeasible as failure:
            # Keep only the message: the traceback holds the attempt's matrices.
            error, reason = failure.error, str(failure)
        rows.progress.reach(0.9, "looking for a feasible epsilon")
        raise error(f"epsilon={self.epsilon:g} {reason}: {feasibility.advice(self.epsilon, works)}")

    def reconstruct(
        self, columns: Columns, subsample: Floats, bits: Bits, support: Indices
    ) -> tuple[Model, Indicator | None]:
        """The map rho. It needs `support` only to find a precomputed kernel's columns."""
        s = len(subsample)
        reader = BitReader(bits)
        multiples = read_integers(reader, s)
        reader.finish()
        low, high = self.y_range
        with np.errstate(over="ignore"):
            coefficients = multiples * self.step(s) * (high - low)
        named = self.kernel.is_named
        model = Model(
            columns,
            add_jitter(self.kernel, self.jitter) if self.jitter and named else self.kernel,
            Landmarks(subsample) if named else Landmarks(np.empty((s, 0)), support),
            coefficients[:, None],
            np.array([low]),
            y_range=self.y_range,
        )
        hashed = self.jitter and not named
        return model, Indicator.on(subsample, self.jitter * coefficients) if hashed else None

    def _require_resolvable(self, largest_diagonal: float) -> None:
        if not largest_diagonal <= self.kernel_bound * (1 + BOUND_ROUNDING):
            raise ValueError(
                f"kernel_bound must be at least every k(x, x), which reaches {largest_diagonal:g}, "
                f"got {self.kernel_bound:g}"
            )
        floor = feasibility.least_log_eta(largest_diagonal, self.n)

        def works(epsilon: float) -> bool:
            return replace(self, epsilon=epsilon).schedule.log_eta >= floor

        if not works(self.epsilon):
            raise ValueError(
                f"epsilon={self.epsilon:g} needs the kernel matrix to within eta = "
                f"10^{self.schedule.log_eta / math.log(10):.3g}, but float64 resolves only "
                f"10^{floor / math.log(10):.3g}: {feasibility.advice(self.epsilon, works, 1)}"
            )

    def _attempt(self, rows: LocalRows, most: int, seed: int) -> Selection:
        distinct = merge_duplicate_rows(rows)
        ridge = self.schedule.eta * self.n
        rows.progress.reach(0.05, "selecting landmarks")
        if self.kind == "paper":
            support = leverage_sample(distinct, ridge, self.jitter, self.delta, most, seed)
        else:
            support = few_landmarks(distinct, ridge, self.delta, most, seed)
        if support is None:
            raise Infeasible(f"needs more than the {most} landmarks that memory holds", MemoryError)

        rows.progress.reach(0.6, f"solving on {len(support)} landmarks")
        writer = BitWriter()
        try:
            coefficients, explained = self._solve(distinct, support)
            write_integers(writer, truncate(coefficients, self.step(len(support))))
        except (LinAlgError, OverflowError) as error:
            raise Infeasible("needs coefficients that float64 cannot hold") from error
        selection = Selection(rows.points(support), writer.finish(), support)
        self._verify(rows, selection, explained)
        return selection

    def _solve(self, rows: LocalRows, support: Indices) -> tuple[Floats, float]:
        """Problem 6's sparse solution, and how far its objective is below that of zero."""
        moments = whiten(rows, rows.landmarks(support), self.jitter)
        system, moment = moments.matrix, moments.compute_sides()[:, 0]
        system[np.diag_indices_from(system)] += self.schedule.lam * self.n
        whitened = cho_solve(cho_factor(system, overwrite_a=True), moment)
        return moments.unwhiten(whitened), float(moment @ whitened) / self.n

    def _verify(self, rows: LocalRows, selection: Selection, explained: float) -> None:
        """The proof bounds Problem 6's objective, so rounding is harmless if the model meets it."""
        assert rows.targets is not None
        y = rows.targets[:, 0]
        decoded = replace(self, y_range=(0.0, 1.0)).reconstruct(
            Columns(rows.X.shape[1]), *selection
        )
        error = np.mean((predict(*decoded, rows.X, rows.threads) - y) ** 2)
        if not error <= np.mean(y**2) - explained + self.epsilon / 2:
            raise Infeasible("needs more digits than the kernel's values have")

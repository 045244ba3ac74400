"""Searches for the number of landmarks that meets a tolerance or a byte budget.

A *rise* is a relative increase in loss. The *pool* holds the points that landmarks are selected
from. A *candidate* is a compressed model that was fitted without the validation rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kernpress._types import Floats
from kernpress.compress.optimization import count_affordable_steps, optimize_landmarks
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.compress.quantization import (
    DEFAULT_SPACING,
    MAX_REFINED_LANDMARKS,
    quantize_all_rows,
    quantize_coefficients,
    quantize_landmarks,
)
from kernpress.compress.selection import SIMILAR_COUNT_RATIO, ForwardSelection, select_from_pool
from kernpress.compress.validation import LossEvaluator, Reference
from kernpress.model.model import Model

# The first landmark count to try. It is quick, and enough for many smooth functions.
_INITIAL_LANDMARKS = 16
# Selecting more landmarks than this would take longer than most fits.
MAX_SELECTED_LANDMARKS = 2048
# Bisection stops at counts within this ratio. A finer one would select for the validation noise.
_MAX_COUNT_RATIO = 1.25
# The rise is assumed to fall at least like count**-0.5, since a flatter slope is mostly noise.
_MIN_DECAY_EXPONENT = 0.5
# The fraction of a fit's work for optimising the first count. It halves with each success.
_FIRST_WORK_FRACTION = 1 / 4
# Optimisation steps. Fewer than the minimum gain too little to reduce the landmark count, the
# typical number brings most of the possible gain, and more than the maximum hardly lower the loss.
_MIN_STEPS, _TYPICAL_STEPS, _MAX_STEPS = 10, 60, 300
# The fraction of `tol` that unquantised landmarks may use. The rest is left for quantisation.
_SELECTION_SHARE = 2 / 3
# The fractions of `tol` that quantisation may use, in the order tried. The last is negligible.
_QUANTIZATION_SHARES = (1 / 4, 1 / 16, 1 / 64)
# The rises that quantisation may cause under a byte budget. More landmarks gain more than finer
# numbers do, so the later ones are tried only when no landmark can be added.
_BUDGET_RISES = (0.04, 0.01, 0.001)
# A typical size of one quantised number, for the first estimate of the landmarks in a byte budget.
BYTES_PER_NUMBER = 0.8
# Replaces a smaller rise, because a rise of 0 would need infinitely many bits.
_MIN_RISE = 1e-6


@dataclass(frozen=True, eq=False)
class Candidate:
    model: Model
    losses: Floats  # (k,): standardised, on the validation rows
    n_bytes: int
    rms_errors: Floats  # (k,): the change in the scores allowed for quantising the coefficients
    row_spacing: float | None = None  # the grid spacing, if every training row is a landmark


def _extrapolate_count(failures: list[tuple[int, float]], tol: float) -> float:
    """Return the landmark count at which a power law through the last (count, rise) meets `tol`."""
    (count, rise), exponent = failures[-1], 1.0
    if len(failures) > 1:
        previous_count, previous_rise = failures[-2]
        exponent = np.log(previous_rise / rise) / np.log(count / previous_count)
    ratio = max(1, rise / max(tol, _MIN_RISE))
    with np.errstate(over="ignore"):
        return float(count * np.power(ratio, 1 / np.fmax(exponent, _MIN_DECAY_EXPONENT)))


@dataclass(eq=False)
class LandmarkSearch:
    """Creates candidates on the training rows, and records each in `candidates`."""

    problem: LeastSquaresProblem
    evaluator: LossEvaluator
    pool: Floats
    count_bytes: Callable[[Model], int]
    fit_work: float  # of a default fit, in kernel evaluations: the budget for optimising landmarks
    candidates: list[Candidate] = field(default_factory=list)

    _trial_count: int = 0

    def _report_trial(self, count: int) -> None:
        self._trial_count += 1
        fraction = self._trial_count / (self._trial_count + math.log2(2 * len(self.pool)))
        self.problem.rows.progress.reach(fraction, f"trying {count} landmarks")

    def _fit_points(self, points: Floats) -> Model:
        return self.problem.create_model(points, self.problem.solve_directly(points))

    def _create_optimized_model(self, count: int) -> Model:
        """Select and optimise `count` landmarks, and return their unquantised model."""
        self._report_trial(count)
        points = select_from_pool(self.problem, self.pool, count)
        step_count = count_affordable_steps(self.problem, len(points), self.fit_work)
        step_count = min(max(step_count, _TYPICAL_STEPS), _MAX_STEPS)
        return self._fit_points(
            optimize_landmarks(self.problem, self.evaluator, points, step_count)
        )

    def _add_candidate(
        self, model: Model, rms_errors: Floats, row_spacing: float | None = None
    ) -> Candidate:
        losses, n_bytes = self.evaluator.compute_losses(model), self.count_bytes(model)
        self.candidates.append(Candidate(model, losses, n_bytes, rms_errors, row_spacing))
        return self.candidates[-1]

    def _quantize_model(self, model: Model, rise: float, losses: Floats | None = None) -> Candidate:
        """Let the landmarks and the coefficients each raise `losses` by half of `rise`.

        `losses` defaults to those of `model`.
        """
        problem, half_rise = self.problem, max(rise, _MIN_RISE) / 2
        losses = self.evaluator.compute_losses(model) if losses is None else losses
        rms_errors = self.evaluator.compute_rms_errors(losses, half_rise)
        grid = quantize_landmarks(problem, model.landmarks.points, half_rise)
        return self._add_candidate(quantize_coefficients(problem, grid, rms_errors), rms_errors)

    def _keep_all_rows(self, model: Model, share: float, tol: float, losses: Floats) -> Candidate:
        """Quantise a model on every training row, with this `share` of the tolerance."""
        problem, spacing = self.problem, DEFAULT_SPACING * share / _QUANTIZATION_SHARES[0]
        rms_errors = self.evaluator.compute_rms_errors(losses, max(share * tol, _MIN_RISE) / 2)
        rounded = quantize_all_rows(problem, model, spacing, rms_errors, lambda: problem)
        return self._add_candidate(rounded, rms_errors, spacing)

    def compress_to_count(self, count: int, rise: float) -> Candidate:
        """Return a candidate with up to `count` landmarks, whose quantisation causes `rise`."""
        return self._quantize_model(self._create_optimized_model(count), rise)

    def compress_to_tolerance(
        self, reference: Reference, tol: float, all_rows_model: Model | None
    ) -> Candidate | None:
        """Return the smallest candidate found whose rise over `reference` is within `tol`.

        If no subset of the pool will do, it keeps the whole pool, or else rounds `all_rows_model`:
        the reference's model, if that is on too many rows for a matrix of size n².
        """

        def compute_rise(model: Model) -> float:
            return self.evaluator.estimate_rise(reference, model)

        def quantize(model: Model) -> Candidate | None:
            shares, losses = _QUANTIZATION_SHARES, reference.losses
            if model is all_rows_model:
                trials = (self._keep_all_rows(model, share, tol, losses) for share in shares)
            else:
                # A trial on many landmarks takes seconds, so the one that often fails is skipped.
                first = int(model.landmarks.size > MAX_REFINED_LANDMARKS)
                trials = (self._quantize_model(model, s * tol, losses) for s in shares[first:])
            return next((each for each in trials if compute_rise(each.model) <= tol), None)

        # Rounding every row seldom takes a solve, so a subset must save more to be worthwhile.
        min_ratio = SIMILAR_COUNT_RATIO if all_rows_model is None else 2
        size = (all_rows_model.landmarks.size if all_rows_model else len(self.pool)) / min_ratio
        max_count = int(min(max(size, _INITIAL_LANDMARKS), MAX_SELECTED_LANDMARKS, len(self.pool)))
        selection = ForwardSelection(self.problem, self.pool, max_count)
        subset = self._search_count(selection, compute_rise, _SELECTION_SHARE * tol)
        subset = self._reduce_count(selection, compute_rise, _SELECTION_SHARE * tol, subset)
        del selection  # its matrices take up to 320 MiB
        if subset is not None and (candidate := quantize(subset)):
            return candidate
        whole = all_rows_model or self._fit_points(self.pool)
        return quantize(whole) if compute_rise(whole) <= tol else None

    def _search_count(
        self, selection: ForwardSelection, compute_rise: Callable[[Model], float], max_rise: float
    ) -> Model | None:
        """Grow the count of selected landmarks until its model meets `max_rise`, then bisect.

        Return the unquantised model of the fewest landmarks that met it.
        """
        failures: list[tuple[int, float]] = []
        count, low, found = min(_INITIAL_LANDMARKS, selection.max_count), 0, None
        while True:
            self._report_trial(count)
            model = self.problem.create_model(*selection.solve(count))
            if (rise := compute_rise(model)) <= max_rise:
                found = model
            else:
                low = count
                failures.append((count, rise))
            is_expensive = low > MAX_REFINED_LANDMARKS
            if found is not None:
                high = found.landmarks.size
                if (
                    is_expensive
                    and not selection.is_exact
                    or high <= max(_MAX_COUNT_RATIO * low, low + 1)
                ):
                    return found
                count = min(math.ceil(math.sqrt(max(low, 1) * high)), high - 1)
                continue
            estimate = _extrapolate_count(failures, max_rise)
            if count >= selection.max_count or is_expensive and estimate > selection.max_count:
                return None
            count = math.ceil(min(_MAX_COUNT_RATIO * estimate, 2 * count, selection.max_count))

    def _reduce_count(
        self,
        selection: ForwardSelection,
        compute_rise: Callable[[Model], float],
        max_rise: float,
        found: Model | None,
    ) -> Model | None:
        """Return a model of fewer, optimised landmarks that meets `max_rise`, or else `found`.

        It halves the count until that fails, and then bisects, as far as the work budget allows.
        """
        low, high = 0, len(self.pool) if found is None else found.landmarks.size
        work = _FIRST_WORK_FRACTION * self.fit_work
        while high > max(SIMILAR_COUNT_RATIO * low, low + 1):
            count = min(max(high // 2, math.isqrt(low * high), low + 1), selection.max_count)
            step_count = min(count_affordable_steps(self.problem, count, work), _TYPICAL_STEPS)
            if step_count < _MIN_STEPS or count == low:
                break
            self._report_trial(count)
            points = selection.select_points(count)
            points = optimize_landmarks(self.problem, self.evaluator, points, step_count)
            if compute_rise(model := self._fit_points(points)) <= max_rise:
                high, found, work = count, model, work / 2
            else:
                low = count
        return found

    def compress_to_bytes(self, max_bytes: int, max_count: int, tol: float) -> Candidate:
        """Return the most accurate candidate found within `max_bytes`, or else the smallest one."""
        smallest = self._quantize_model(self._fit_points(self.pool[:1]), tol)
        if smallest.n_bytes > max_bytes:
            return smallest
        # A landmark stores its used columns, and coefficients of about twice as many bits.
        width = int(np.count_nonzero(self.problem.compute_spreads(self.pool)))
        width += 2 * self.problem.rows.outputs()
        available_bytes = max_bytes - smallest.n_bytes
        count = int(available_bytes / (BYTES_PER_NUMBER * width))
        by_count: dict[int, Candidate] = {}
        # Closer than this to the budget, changing the precision is as good as changing the count.
        max_ratio = math.sqrt(SIMILAR_COUNT_RATIO)
        while (count := min(max(count, 1), max_count)) not in by_count:
            model = self._create_optimized_model(count)
            candidate = self._quantize_model(model, _BUDGET_RISES[0])
            ratio = available_bytes / max(1, candidate.n_bytes - smallest.n_bytes)
            if 1 / max_ratio < ratio < 1:
                candidate = self._coarsen_to_bytes(model, candidate, max_bytes, count * width)
            elif ratio > 1 and count == max_count:
                candidate = self._refine_to_bytes(model, candidate, max_bytes)
            by_count[count] = candidate
            if candidate.n_bytes <= max_bytes and (ratio < max_ratio or len(by_count) > 1):
                break
            count = int(ratio * count)
        eligible = (each for each in (smallest, *by_count.values()) if each.n_bytes <= max_bytes)
        return min(eligible, key=lambda candidate: candidate.losses.sum())

    def _coarsen_to_bytes(
        self, model: Model, candidate: Candidate, max_bytes: int, number_count: int
    ) -> Candidate:
        """Quantise more coarsely until the file fits in `max_bytes`, or stops shrinking."""
        rise, previous_bytes = _BUDGET_RISES[0], math.inf
        while max_bytes < candidate.n_bytes < previous_bytes:
            # One bit less per number doubles the rounding errors, and so quadruples the rise.
            excess_bits = 8 * (candidate.n_bytes - max_bytes) / number_count
            rise, previous_bytes = rise * 4**excess_bits, candidate.n_bytes
            candidate = self._quantize_model(model, rise)
        return candidate

    def _refine_to_bytes(self, model: Model, candidate: Candidate, max_bytes: int) -> Candidate:
        """Quantise more finely for as long as the file fits in `max_bytes`."""
        for rise in _BUDGET_RISES[1:]:
            if (finer := self._quantize_model(model, rise)).n_bytes > max_bytes:
                break
            candidate = finer
        return candidate

"""The only place that chooses and constructs a solver."""

import time

from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.solvers.base import RidgeSolver
from kernpress.fitting.solvers.exact import ExactSolver
from kernpress.fitting.solvers.iterative import IterativeSolver
from kernpress.fitting.solvers.landmark import LandmarkSolver
from kernpress.fitting.solvers.memory import MAX_AUTO_LANDMARKS, MAX_EXACT_ROWS
from kernpress.fitting.solvers.selection import select_landmarks
from kernpress.fitting.solvers.size import select_landmark_count
from kernpress.fitting.training_data import TrainingData

# With more unique rows, a Newton step is faster by warm-started iteration than by factoring.
_MAX_FACTORED_NEWTON_ROWS = 1000


def create_solver(data: TrainingData, config: FitConfig, alpha: float) -> RidgeSolver:
    """Choose the number of landmarks, select them, and construct the solver that suits them.

    `alpha` is the noise level that the size and the selection assume.
    """
    start, rows, settings = time.perf_counter(), data.rows, config.settings
    count, stopped_by = select_landmark_count(data, config, alpha)
    landmarks, uses_all_rows = None, isinstance(config.landmarks, str) and not rows.is_primal
    # Counting the unique rows takes a sort, which a fit with given parameters does without.
    if not uses_all_rows or count < (data.unique_count if config.is_tuned else rows.size()):
        landmarks, uses_all_rows = select_landmarks(
            data.create_pilot_rows(config), config.landmarks, count, alpha, settings.seed
        )
    if config.loss.needs_newton_steps:
        max_exact_rows = min(MAX_EXACT_ROWS, _MAX_FACTORED_NEWTON_ROWS)
    else:
        # A number that covers every unique row promises the factored solution.
        max_exact_rows = MAX_EXACT_ROWS if count == ALL_ROWS else count

    solver: RidgeSolver
    if landmarks is not None and not uses_all_rows:
        solver = LandmarkSolver(data, rows, landmarks, settings)
    elif data.unique_count <= max_exact_rows:
        # Given parameters require full precision, and error bars need the factor in float64.
        needs_float64 = config.alphas is not None or config.uncertainty
        solver = ExactSolver(data, settings, settings.precision != "float64" and not needs_float64)
    else:
        solver = IterativeSolver(data, settings)
    solver.stopped_by, solver.selection_seconds = stopped_by, time.perf_counter() - start
    return solver


def extend_to_full_rows(solver: RidgeSolver, config: FitConfig) -> RidgeSolver:
    """Return a solver for all training rows, if this one has only a sample of them."""
    data, landmarks = solver.data, solver.landmarks
    if data.full_rows is None:
        return solver
    if not isinstance(data.full_rows, LocalRows):
        landmarks = Landmarks(landmarks.points)
    elif solver.uses_all_rows and not config.loss.needs_newton_steps:
        # The sample may have missed rare values, and there is room for more landmarks.
        count = config.n_components or MAX_AUTO_LANDMARKS
        landmarks, _ = select_landmarks(data.full_rows, "uniform", count, 0.0, config.settings.seed)
    extended = LandmarkSolver(data, data.full_rows, landmarks, config.settings)
    # If the sample ran out of rows, a larger n_components would draw a larger one.
    is_capped = solver.stopped_by == "rows" and landmarks.size >= data.rows.size()
    extended.stopped_by = "cap" if is_capped else solver.stopped_by
    extended.selection_seconds = solver.selection_seconds
    return extended

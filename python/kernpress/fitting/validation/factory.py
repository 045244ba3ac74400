"""Chooses how a fit is validated."""

from kernpress.fitting.config import FitConfig
from kernpress.fitting.solvers.base import RidgeSolver
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.trial import VarianceValidator
from kernpress.fitting.validation.folds import FoldValidator, create_folds
from kernpress.fitting.validation.leave_one_out import LeaveOneOutValidator

# Minimum n / s at which the mean leverage approximates every row's leave-one-out factor.
_MIN_ROWS_PER_LANDMARK = 4


def create_validator(solver: RidgeSolver, config: FitConfig) -> VarianceValidator:
    """Use the user's `cv` or `groups` if there are any, and otherwise leave out single rows."""
    data, is_ridge_regression = solver.data, config.loss.is_ridge_regression
    is_validated = config.alphas is None or config.uncertainty or not is_ridge_regression
    needs_folds = is_validated and data.has_folds
    if not (is_ridge_regression or solver.uses_all_rows or solver.has_exact_leverage):
        min_count = _MIN_ROWS_PER_LANDMARK * solver.landmarks.size
        needs_folds |= (data.unique_count if config.is_tuned else data.rows.size()) < min_count
    folds = create_folds(data, is_single=data.unique_count > MAX_EXACT_ROWS) if needs_folds else []
    return FoldValidator(folds) if folds else LeaveOneOutValidator()

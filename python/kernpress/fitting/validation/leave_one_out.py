"""Leave-one-out cross-validation, in the closed form that each solver provides."""

from dataclasses import replace

from kernpress.fitting.solvers.base import LeaveOneOut, RidgeProblem
from kernpress.fitting.trial import Trial
from kernpress.fitting.validation.held_out import HeldOutPredictions


class LeaveOneOutValidator:
    def predict_held_out(self, trial: Trial) -> HeldOutPredictions:
        held_out = trial.solve(LeaveOneOut.SCORES).leave_one_out
        assert held_out is not None
        return held_out

    def predict_with_variances(self, trial: Trial, problem: RidgeProblem) -> HeldOutPredictions:
        solver, mode = trial.solver, LeaveOneOut.VARIANCES
        if trial.objective.loss.is_quadratic:
            return solver.compute_leave_one_out(trial.solve(mode).last_step, mode)
        scores = trial.validate()
        solution = solver.solve(replace(problem, leave_one_out=mode), reuse_matrices=False)
        return solver.compute_leave_one_out(solution, mode).with_scores_of(scores)

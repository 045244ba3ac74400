"""Duplicate aggregation and held-out predictions, against separate fits without the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernpress import KernelRegressor
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.duplicates import Partition
from kernpress.fitting.newton import Objective
from kernpress.fitting.solvers.base import LeaveOneOut, RidgeProblem
from kernpress.fitting.solvers.exact import ExactSolver
from kernpress.fitting.solvers.iterative import IterativeSolver
from kernpress.fitting.solvers.landmark import LandmarkSolver
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.trial import Trial
from kernpress.fitting.validation.folds import FoldValidator, create_folds
from kernpress.model.kernel import as_formula
from kernpress.model.losses.base import Loss
from reference import NystromRidge, kernel_matrix

KERNEL = {"kernel": "matern32", "gamma": 2.0}
ALPHAS = np.array([0.05, 0.5])

# Rows 20 to 24 repeat the x of rows 0 to 4 with another y. Rows 25 to 27 repeat 5 to 7 exactly.
rng = np.random.default_rng(0)
UNIQUE_X = rng.uniform(-1, 1, (20, 2))
X = UNIQUE_X[np.arange(28) % 20]
Y = np.sin(3 * X) + [0, 2] + 0.2 * rng.standard_normal(X.shape)
Y[25:] = Y[5:8]
WEIGHTS = rng.uniform(0.2, 1, len(X))

every_solver = pytest.mark.parametrize("name", ["exact", "iterative", "landmark"])
with_and_without_intercept = pytest.mark.parametrize("intercept", [False, True])


def create_data(X=X, Y=Y, weights=WEIGHTS):
    kernel = as_formula(KERNEL["kernel"], KERNEL["gamma"], 3, 1.0, 1, X.shape[1])
    return TrainingData.from_standardized_rows(LocalRows(X, kernel, 1, Y, weights), seed=0)


def create_solver(name, data, intercept=True):
    settings = SolveSettings(intercept, "float64", 1e-9, 100, 0)
    if name == "landmark":
        return LandmarkSolver(data, data.rows, Landmarks(UNIQUE_X[:8]), settings)
    return {"exact": ExactSolver, "iterative": IterativeSolver}[name](data, settings)


def fit_reference(solver, weights, X=X, Y=Y):
    intercept = solver.settings.intercept
    reference = NystromRidge(
        solver.landmarks.points, alpha=ALPHAS, fit_intercept=intercept, **KERNEL
    )
    return reference.fit(X, Y, weights)


def compute_posterior_variances(weights, queries, intercept):
    """Return the variances (m, k) of a Gaussian process, with a flat prior on the intercept."""
    rows, weights, variances = X[weights > 0], weights[weights > 0], []
    size = len(rows) + intercept
    cross = np.vstack([kernel_matrix(rows, queries, **KERNEL), np.ones(len(queries))])[:size]
    for alpha in ALPHAS:
        system = np.pad(
            kernel_matrix(rows, **KERNEL) + np.diag(alpha / weights), (0, 1), constant_values=1
        )
        system[-1, -1] = 0
        variances.append(1 - np.sum(cross * np.linalg.solve(system[:size, :size], cross), axis=0))
    return np.transpose(variances)


def test_aggregate_returns_weighted_means_and_total_weights():
    partition = Partition.from_keys(np.array([7, 3, 7, 5, 3, 7]))
    targets = np.array([[1.0, 10], [2, 20], [3, 30], [4, 40], [5, 50], [6, 60]])
    means, totals = partition.aggregate(targets, np.array([1.0, 0, 3, 2, 0, 0]))
    assert_array_equal(partition.labels, [2, 0, 2, 1, 0, 2])
    assert_array_equal(totals, [0, 2, 4])
    assert_allclose(means, [[0, 0], [4, 40], [2.5, 25]], rtol=1e-15)


def test_aggregate_without_duplicates_orders_the_rows_by_key():
    partition = Partition.from_keys(np.array([1, 0, 1]), np.array([5, 9, 2]))
    means, totals = partition.aggregate(np.array([[1.0], [2], [3]]), np.array([4.0, 5, 6]))
    assert_array_equal(means, [[2], [3], [1]])
    assert_array_equal(totals, [5, 6, 4])


@with_and_without_intercept
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[("exact", mode) for mode in LeaveOneOut],
        ("landmark", LeaveOneOut.VARIANCES),
    ],
)
def test_leave_one_out_equals_refits_without_the_observation(name, mode, intercept):
    """Exact duplicates are left out together. A measurement with another y stays in the fit."""
    data = create_data()
    solver = create_solver(name, data, intercept)
    solution = solver.solve(RidgeProblem(ALPHAS, leave_one_out=mode))
    held_out = solver.compute_leave_one_out(solution, mode)
    indices = data.duplicates.observations.rows[held_out.observations]
    assert sorted(indices) == list(range(25))
    for position, index in enumerate(indices):
        is_left_out = (Y[index] == Y).all(axis=1)
        weights = WEIGHTS * ~is_left_out
        expected = fit_reference(solver, weights).predict(X[[index]])
        assert_allclose(held_out.scores[[position]], expected, atol=1e-6)
        assert held_out.weights[position] == pytest.approx(WEIGHTS[is_left_out].sum())
        if name == "exact":
            expected = compute_posterior_variances(weights, X[[index]], intercept)
            assert_allclose(held_out.variances[[position]], expected, atol=1e-8)


@with_and_without_intercept
@pytest.mark.parametrize("mode", LeaveOneOut)
def test_iterative_leave_one_out_equals_refits_up_to_one_estimated_factor(mode, intercept):
    data = create_data()
    solver = create_solver("iterative", data, intercept)
    held_out = solver.compute_leave_one_out(solver.solve(RidgeProblem(ALPHAS)), mode)
    indices = data.duplicates.observations.rows[held_out.observations]
    refits = [fit_reference(solver, WEIGHTS * (Y[i] != Y).any(axis=1)) for i in indices]
    expected = np.vstack([refit.predict(X[[i]]) for refit, i in zip(refits, indices, strict=True)])
    ratios = (Y[indices] - held_out.scores) / (Y[indices] - expected)
    # One random probe estimates the factor, with a relative standard error of at most √(2/n).
    assert_allclose(ratios, 1, atol=np.sqrt(2 / len(UNIQUE_X)))
    is_repeated = data.duplicates.observations.is_repeated()[held_out.observations]
    assert np.ptp(ratios[~is_repeated], axis=0).max() < 0.01


@with_and_without_intercept
@every_solver
def test_folds_equal_separate_fits(name, intercept):
    data = create_data()
    solver, folds = create_solver(name, data, intercept), create_folds(data, is_single=False)
    trial = Trial(solver, FoldValidator(folds), Objective(Loss(), ALPHAS))
    held_out = trial.validator.predict_with_variances(trial, RidgeProblem(ALPHAS))
    assert_array_equal(held_out.observations, np.arange(25))
    for fold in folds:
        indices = data.duplicates.observations.rows[fold.test_observations]
        is_test = np.isin(X[:, 0], X[indices, 0])
        assert_array_equal(fold.training_weights, WEIGHTS * ~is_test)
        expected = fit_reference(solver, fold.training_weights).predict(X[indices])
        assert_allclose(held_out.scores[fold.test_observations], expected, atol=1e-6)
        if name != "landmark":
            expected = compute_posterior_variances(fold.training_weights, X[indices], intercept)
            assert_allclose(held_out.variances[fold.test_observations], expected, atol=1e-6)


@pytest.mark.parametrize("landmarks", ["auto", "leverage", "uniform", "given"])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_landmark_fit_with_given_parameters_neither_hashes_nor_sorts_the_rows(
    loss, landmarks, monkeypatch
):
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    y, calls = np.exp(X[:, 0]), []

    def record_calls(owner, name):
        original = getattr(owner, name)

        def call_original(first, *args, **kwargs):
            if owner is LocalRows or np.shape(first)[-1:] == y.shape:
                calls.append(name)
            return original(first, *args, **kwargs)

        monkeypatch.setattr(owner, name, call_original)

    record_calls(LocalRows, "fingerprints")
    record_calls(LocalRows, "count_distinct")
    for name in ("sort", "argsort", "lexsort", "unique"):
        record_calls(np, name)
    landmarks = X[:30] if landmarks == "given" else landmarks
    model = KernelRegressor(
        **KERNEL, alpha=0.1, loss=loss, n_components=30, landmarks=landmarks, random_state=0
    )
    assert model.fit(X, y).score(X, y) > 0.99
    # The Poisson loss divides y by the mean of its distinct values, whatever the weights.
    assert calls == (["unique"] if loss == "poisson" else [])
    # Tuning needs the duplicate rows, which shows that the calls are recorded.
    model.set_params(alpha="auto").fit(X[:100], y[:100])
    assert "fingerprints" in calls

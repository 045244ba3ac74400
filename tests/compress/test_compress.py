import copy
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import laplacian_kernel

from kernpress import KernelRegressor, compress, gram, load, save
from kernpress.backends import extension
from kernpress.backends.local import LocalRows
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.compress.selection import ForwardSelection, select_from_pool
from kernpress.fitting.config import create_solve_settings
from kernpress.fitting.scaling import Scaling
from kernpress.model.coding.grid import Grid, round_with_feedback
from kernpress.model.kernel import as_formula
from reference import rmse

X, y = make_friedman1(4500, n_features=6, noise=0.5, random_state=0)
X, X_test, y, y_test = X[:2500], X[2500:], y[:2500], y[2500:]
GAMMA = np.array([1.5, 1.5, 1.0, 0.2, 0.1, 0.0])


def create_regressor(kernel="rbf", **params):
    defaults = {"gamma": GAMMA, "alpha": 1e-3, "n_components": 300, "random_state": 0}
    return KernelRegressor(kernel, **defaults | params)


@pytest.fixture(scope="module")
def model():
    return create_regressor().fit(X, y)


def compute_test_rmse(model, X_test=X_test):
    return rmse(model.predict(X_test), y_test)


def measure_file_size(model, directory):
    save(model, directory / "model")
    return (directory / "model").stat().st_size


def test_tolerance_is_met_and_reported(model, tmp_path):
    before = copy.deepcopy(model)
    small = compress(model, X, y, tol=0.02)
    report = small.compression_
    assert report.shrunk and report.rise <= 0.02
    assert report.rise == pytest.approx(report.validation_mse / report.reference_mse - 1)
    assert report.n_bytes == measure_file_size(small, tmp_path) < report.original_bytes / 10
    assert report.n_components == len(small.landmarks_) <= 64
    assert compute_test_rmse(small) ** 2 < 1.08 * compute_test_rmse(model) ** 2
    assert_array_equal(model.predict(X_test), before.predict(X_test))
    assert not hasattr(model, "compression_")
    assert not hasattr(small.fit(X, y), "compression_")


def test_few_landmarks_beat_three_times_as_many_uniform_ones(model):
    small = compress(model, X, y, n_components=12)
    assert len(small.landmarks_) == 12
    assert compute_test_rmse(small) < compute_test_rmse(
        create_regressor(n_components=36, landmarks="uniform").fit(X, y)
    )


def test_files_fit_in_max_bytes_and_improve_with_it(model, tmp_path):
    min_bytes = compress(model, X, y, n_components=1).compression_.n_bytes
    tight, loose = (compress(model, X, y, max_bytes=min_bytes + extra) for extra in (60, 250))
    assert (
        measure_file_size(tight, tmp_path)
        <= min_bytes + 60
        < measure_file_size(loose, tmp_path)
        <= min_bytes + 250
    )
    assert compute_test_rmse(loose) < compute_test_rmse(tight)
    assert_array_equal(load(tmp_path / "model").predict(X_test), loose.predict(X_test))
    with pytest.raises(ValueError, match="max_bytes must be at least"):
        compress(model, X, y, max_bytes=50)


def test_a_large_byte_budget_gives_finer_quantisation():
    fitted = create_regressor(n_components=20).fit(X[:600], y[:600])
    unlimited = compress(fitted, X[:600], y[:600], max_bytes=10**400)
    coarse = compress(fitted, X[:600], y[:600], n_components=20, tol=0.01)
    assert unlimited.compression_.n_bytes > coarse.compression_.n_bytes


@pytest.mark.filterwarnings("ignore:no smaller model")
def test_compressing_again_is_measured_against_the_optimised_landmarks(model):
    small = compress(model, X, y, n_components=16)
    assert compute_test_rmse(compress(small, X, y)) < 1.05 * compute_test_rmse(small)


def test_reported_errors_are_clipped_as_predictions_are():
    fitted = create_regressor(n_components=20, y_range=(100, 101)).fit(X, y)
    report = compress(fitted, X, y).compression_
    expected = pytest.approx(np.mean((100 - y) ** 2), rel=0.03)
    assert report.validation_mse == expected and report.reference_mse == expected


def test_linear_models_respect_n_components_and_max_bytes(tmp_path):
    Y = np.column_stack([y, -y, 2 * y])
    linear = create_regressor("linear", gamma=1.0).fit(X[:, :2], Y)
    with pytest.raises(ValueError, match="n_components must be at least 2"):
        compress(linear, X[:, :2], Y, n_components=1)
    budget = measure_file_size(linear, tmp_path) - 1
    assert measure_file_size(compress(linear, X[:, :2], Y, max_bytes=budget), tmp_path) <= budget


def test_the_input_generator_is_unchanged_and_its_parameters_are_validated():
    fitted = create_regressor(n_components=20, random_state=np.random.default_rng(0)).fit(X, y)
    state = fitted.random_state.bit_generator.state
    compress(fitted, X, y, n_components=2)
    assert fitted.random_state.bit_generator.state == state
    with pytest.raises(ValueError, match="landmarks"):
        compress(fitted.set_params(landmarks="best"), X, y)


def test_a_model_that_cannot_shrink_is_copied_with_a_warning():
    linear = create_regressor("linear", gamma=1.0).fit(X[:, :1], y)
    with pytest.warns(UserWarning, match="no smaller model"):
        result = compress(linear, X[:, :1], y)
    assert not result.compression_.shrunk
    assert_array_equal(result.predict(X_test[:, :1]), linear.predict(X_test[:, :1]))


@pytest.mark.parametrize("kernel", extension.core.kernel_names)
def test_every_kernel_compresses_with_little_error(kernel):
    fitted = create_regressor(kernel, gamma=GAMMA / 5, n_components=30).fit(X[:800], y[:800])
    assert compute_test_rmse(
        compress(fitted, X[:800], y[:800], n_components=24)
    ) < 1.1 * compute_test_rmse(fitted)


def test_many_outputs_keep_their_own_units():
    Y, Y_test = (
        np.column_stack([t, 1e6 * x[:, 0] ** 2 + 1e9, 0 * t + 3])
        for x, t in [(X, y), (X_test, y_test)]
    )
    fitted = create_regressor(alpha=[1e-3, 1e-5, 1.0]).fit(X, Y)
    errors = np.abs(compress(fitted, X, Y, n_components=60).predict(X_test) - Y_test).mean(axis=0)
    assert (errors < [0.5, 3e3, 1e-6]).all()


def test_timestamps_names_clipping_and_weights_are_preserved():
    frame, frame_test = (
        pd.DataFrame(x + [1.7e9, 0, 0, 0, 0, 0], columns=list("abcdef")) for x in (X, X_test)
    )
    weights = np.arange(len(X)) % 5 > 0
    corrupted = np.where(weights, y, 1e6)
    fitted = create_regressor(y_range=(5, 30)).fit(frame, corrupted, weights)
    small = compress(fitted, frame, corrupted, n_components=40, sample_weight=weights)
    assert compute_test_rmse(small, frame_test) < 1.1 * compute_test_rmse(fitted, frame_test)
    assert small.predict(frame_test).min() == 5
    assert list(small.feature_names_in_) == list("abcdef")


def test_a_model_without_an_intercept_gets_none():
    assert (
        compress(create_regressor(fit_intercept=False).fit(X, y), X, y, n_components=8).intercept_
        == 0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tol": -1}, "tol"),
        ({"n_components": 0}, "n_components"),
        ({"max_bytes": 1.5}, "max_bytes"),
        ({"X": X[:, :3]}, "3 features"),
        ({"y": np.column_stack([y, y])}, "1 outputs, got 2"),
        ({"X": X[:5], "y": y[:5]}, "distinct rows"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        compress(model, **{"X": X, "y": y} | arguments)


def test_an_unfitted_model_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        compress(create_regressor(), X, y)


def test_feedback_leaves_half_a_step_along_each_pivot():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(size=(30, 30)) + 3)
    upper[np.diag_indices(30)] = rng.uniform(1, 2, 30)
    values = rng.normal(size=30)
    errors = upper @ (values - 0.1 * round_with_feedback(values, upper, 0.1))
    assert (np.abs(errors) <= 0.0501 * upper.diagonal()).all()
    assert np.linalg.norm(errors) < 0.5 * np.linalg.norm(upper @ (values - np.round(values, 1)))


def test_a_grid_rounds_values_by_at_most_half_a_step():
    values = X[:50, :3] * [1, 1e-6, 1] + [1.7e9, 0, 0]
    grid = Grid.from_values(values, np.array([0.01, 1e-8, 0]))
    assert (np.abs(grid.values() - values)[:, :2] <= 0.5001 * grid.step[:2]).all()
    assert np.abs(grid.integers).max() < 100 and not grid.values()[:, 2].any()


def test_selection_finds_the_landmarks_that_generated_the_target():
    rows = np.random.default_rng(0).uniform(size=(200, 6))
    centres, kernel = rows[[3, 50, 120]], as_formula("rbf", 8.0, 3, 1.0, 1, 6)
    target = gram(rows, centres, gamma=8.0) @ [[1.0], [-2.0], [1.5]]
    settings = create_solve_settings(False, "auto", 0.0, 1, 0)
    problem = LeastSquaresProblem(
        LocalRows(rows, kernel, 1, target), np.array([1e-9]), Scaling(), settings, None
    )
    assert_array_equal(
        *(np.sort(each, axis=0) for each in (select_from_pool(problem, rows, 3), centres))
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_each_prefix_of_a_selection_has_the_dense_ridge_solution(threads):
    rows, targets = X[:300], np.column_stack([y[:300], X[:300, 0] ** 2])
    weights, kernel = 0.5 + X[:300, 5], as_formula("laplacian", 0.5, 3, 1.0, 1, 6)
    settings = create_solve_settings(True, "auto", 0.0, 1, 0)
    problem = LeastSquaresProblem(
        LocalRows(rows, kernel, threads, targets, weights),
        np.full(2, 0.1),
        Scaling(),
        settings,
        None,
    )
    selection = ForwardSelection(problem, rows, 100)
    for count in (100, 7):
        points, coefficients = selection.solve(count)
        design = np.column_stack([laplacian_kernel(rows, points, 0.5), np.ones(300)])
        normal = design.T * weights @ design + 0.1 * np.pad(
            laplacian_kernel(points, gamma=0.5), (0, 1)
        )
        expected = np.linalg.solve(normal, design.T * weights @ targets)
        assert len(points) == count
        assert_allclose(coefficients, expected, atol=1e-5)


def test_a_rough_model_keeps_the_few_rows_that_it_needs():
    """Only 40 of 1,200 narrow peaks have a height, and 15% of those fall in the validation rows."""
    rng = np.random.default_rng(0)
    heights = np.where(np.arange(1200) % 30 == 0, 5.0, 0.0)
    rows = np.repeat(np.arange(1200.0), 2)[:, None] + rng.uniform(0, 0.02, (2400, 1))
    values = np.repeat(heights, 2) + 0.01 * rng.standard_normal(2400)
    fitted = create_regressor("rbf", gamma=20.0, alpha=0.01, n_components="all").fit(rows, values)
    small = compress(fitted, rows, values, tol=0.1)
    assert len(small.landmarks_) <= 100
    assert np.mean(small.predict(np.arange(0.01, 1200, 30)[:, None]) > 4) > 0.9


def test_a_noise_free_model_shrinks():
    rows = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    target = np.sin(2 * rows[:, 0]) * rows[:, 1]
    small = compress(KernelRegressor("rbf", random_state=0).fit(rows, target), rows, target)
    assert small.compression_.shrunk and np.std(small.predict(rows) - target) < 1e-5


@pytest.mark.parametrize("saved_bits", [-100, 100], ids=["solved again", "rounded only"])
def test_all_rows_are_quantised_if_no_subset_meets_the_tolerance(monkeypatch, saved_bits):
    """Each of 200 pairs of rows has an independent value, which 50 landmarks cannot represent."""
    monkeypatch.setattr(sys.modules["kernpress.compress.api"], "LARGE_POOL_SIZE", 100)
    monkeypatch.setattr(sys.modules["kernpress.compress.search"], "MAX_SELECTED_LANDMARKS", 50)
    monkeypatch.setattr(
        sys.modules["kernpress.compress.quantization"], "_MIN_SAVED_BITS", saved_bits
    )
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(200.0), 2)[:, None] + rng.uniform(0, 0.01, (400, 1))
    values = np.repeat(rng.standard_normal(200), 2) + 0.1 * rng.standard_normal(400)
    fitted = create_regressor("matern32", gamma=100.0, alpha=0.05, n_components="all")
    small = compress(fitted.fit(rows, values), rows, values, tol=0.1)
    # Rounding may merge the two rows of a pair, and drop a pair whose value is about 0.
    large_pairs = np.flatnonzero(np.abs(values.reshape(200, 2).mean(axis=1)) > 0.2)
    assert np.isin(large_pairs, small.landmarks_.round()).all() and small.compression_.shrunk
    assert np.std(small.predict(rows) - fitted.predict(rows)) < 0.1

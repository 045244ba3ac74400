"""Memory maps, and data so large that tuning sees only a sample."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import problems
from kernpress import KernelRegressor
from kernpress.fitting import training_data
from reference import NystromRidge, rmse


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_read_only_map_is_never_copied(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(training_data, "MAX_TUNING_ROWS", 5000)
    X, y, X_test, y_test = problems.sample_noisy_target(100_000, d=64)
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = KernelRegressor("rbf", gamma=0.05, n_components=100, random_state=0)
    tracemalloc.start()
    predictions = model.fit(mapped, y).predict(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2
    assert_allclose(predictions, model.fit(np.array(mapped), y).predict(mapped))


@pytest.mark.parametrize("alpha", ["auto", 0.1])
def test_the_last_solve_uses_every_row(monkeypatch, alpha):
    monkeypatch.setattr(training_data, "MAX_TUNING_ROWS", 1000)
    X, y, X_test, _ = problems.sample_noisy_target(8000, d=3)
    model = KernelRegressor("rbf", gamma=1.0, alpha=alpha, n_components=60).fit(X, y)
    exact = NystromRidge(model.landmarks_, gamma=1.0, alpha=model.alpha_).fit(X, y)
    assert rmse(model.predict(X_test), exact.predict(X_test)) < 1e-6


def test_rare_values_that_the_sample_missed_still_get_landmarks(monkeypatch):
    monkeypatch.setattr(training_data, "MAX_TUNING_ROWS", 500)
    X = np.append(np.arange(20_000) % 5, np.arange(10, 16))[:, None]
    model = KernelRegressor("rbf", gamma=1.0, alpha=1e-6, n_components=50, random_state=0)
    assert_allclose(model.fit(X, np.sin(X[:, 0])).predict(X), np.sin(X[:, 0]), atol=1e-4)


@pytest.mark.parametrize("alpha", ["auto", 1e-6])
@pytest.mark.parametrize("kernel, landmark_count", [("linear", 3), ("rbf", 16)])
def test_n_components_beyond_memory_works_if_the_rows_need_few_landmarks(
    kernel, landmark_count, alpha
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 3))
    if kernel == "rbf":
        X = X[rng.integers(landmark_count, size=len(X))]
    y = X @ [1, -2, 3]
    model = KernelRegressor(kernel, gamma=1.0, alpha=alpha, n_components=10**5, random_state=0)
    assert len(model.fit(X, y).landmarks_) == landmark_count
    assert_allclose(model.predict(X), y, atol=1e-3)

"""Intervals widen with a level's noise, the forecast horizon and the uncertainty of the kernel."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import kernpress
from kernpress.io import model as model_io
from kernpress.kernels import RBF, Categorical

Z_90 = norm.ppf(0.95)
TWO_FIDELITY_KERNEL = RBF(columns="x") * Categorical(columns="fidelity") + RBF(columns="x")


def fit_model(X, y, kernel="auto", **parameters):
    return kernpress.KernelRegressor(kernel, uncertainty=True, random_state=0, **parameters).fit(
        X, y
    )


def find_covered_rows(model, X, y):
    low, high = model.predict_interval(X).T
    return (low <= y) & (y <= high)


def predict_std(model, X):
    return model.predict(X, return_std=True)[1]


def create_sensors(seed, level_count, noisy_count, n):
    rng = np.random.default_rng(seed)
    levels, x = rng.integers(level_count, size=n), rng.uniform(size=n)
    is_noisy = levels < noisy_count
    X = pd.DataFrame({"sensor": [f"s{level}" for level in levels], "x": x})
    return X, x + np.where(is_noisy, 1, 0.1) * rng.normal(size=n), is_noisy


def create_dates(n):
    return pd.DataFrame({"time": pd.date_range("2001", periods=n, freq="W")})


def create_walk(seed, n):
    return np.cumsum(np.random.default_rng(seed).normal(size=n))


def create_two_fidelities(seed):
    """Return runs of Forrester's function and of a biased approximation, and test rows."""

    def simulate(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    rng, grid = np.random.default_rng(seed), np.linspace(0, 1, 100)
    cheap, exact = np.linspace(0, 1, 12), (np.arange(4) + rng.uniform(size=4)) / 4
    X = pd.DataFrame({"x": np.r_[cheap, exact], "fidelity": ["low"] * 12 + ["high"] * 4})
    y = np.r_[rng.uniform(0.4, 0.8) * simulate(cheap) + 8 * cheap - 9, simulate(exact)]
    return X, y, pd.DataFrame({"x": grid, "fidelity": "high"}), simulate(grid)


@pytest.mark.parametrize(("level_count", "noisy_count"), [(25, 3), (100, 8)])
def test_noisy_levels_are_covered_and_quiet_levels_stay_narrow(level_count, noisy_count):
    coverages = []
    for seed in range(3):
        X, y, is_noisy = create_sensors(seed, level_count, noisy_count, 4000)
        model = fit_model(X[:1000], y[:1000], "rbf", gamma=[0.01, 1.0], alpha=0.1)
        X, y, is_noisy = X[1000:], y[1000:], is_noisy[1000:]
        coverages.append(find_covered_rows(model, X[is_noisy], y[is_noisy]).mean())
        assert np.ptp(model.predict_interval(X[~is_noisy]), axis=1).mean() < 1.5 * 2 * Z_90 * 0.1
    assert np.mean(coverages) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_errors_in_a_level_of_two_rows_do_not_predict_each_other(seed):
    """Once the level's mean is fitted, they are equal and opposite."""
    rng = np.random.default_rng(seed)
    levels = np.tile(np.arange(200), 12)
    X = pd.DataFrame({"level": [f"s{level}" for level in levels], "x": rng.uniform(size=2400)})
    y = rng.normal(size=200)[levels] + 0.1 * rng.normal(size=2400)
    model = fit_model(X[:400], y[:400], 1 * Categorical(columns="level", gamma=50.0), alpha=0.01)
    covered = find_covered_rows(model, X[400:], y[400:])
    assert covered.mean() > 0.9 - 3 * np.sqrt(0.09 / 200)


@pytest.mark.parametrize("X", [create_dates(80), np.arange(80.0)[:, None]], ids=["dates", "index"])
def test_forecasts_cover_a_random_walk(X):
    walks = [create_walk(seed, 80) for seed in range(20)]
    covered = [find_covered_rows(fit_model(X[:60], y[:60]), X[60:], y[60:]) for y in walks]
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_forecast_error_bars_reach_the_last_level_of_a_walk(seed):
    """A smooth kernel reverts to the mean or continues a slope, but a walk is expected to stay."""
    X, y = create_dates(110), create_walk(seed, 80)
    mean, std = fit_model(X[:80], y, "matern52").predict(X[79:], return_std=True)
    assert (np.abs(mean - mean[0]) <= std).all()


def test_forecast_variance_keeps_growing_and_restarts_after_partial_fit():
    X, y = create_dates(400), create_walk(0, 400)
    model = fit_model(X[:100], y[:100], "rbf")
    variances = predict_std(model, X[100:]) ** 2
    assert (np.diff(variances[50:]) > 0).all()
    assert variances[-1] > 300 / 2  # the walk's variance is 300
    model.partial_fit(X[100:150], y[100:150])
    assert predict_std(model, X[149:150]) ** 2 < variances[49] / 10


@pytest.mark.parametrize("seed", range(3))
def test_forecasts_of_a_stationary_series_stay_narrow(seed):
    X = create_dates(400)
    y = lfilter([1], [1, -0.3], np.random.default_rng(seed).normal(size=400))
    widths = np.ptp(fit_model(X[:300], y[:300]).predict_interval(X[300:]), axis=1)
    assert widths.mean() < 1.5 * 2 * Z_90 * y.std()


def test_error_bars_cover_a_function_with_four_exact_runs():
    coverages = []
    for X, y, X_test, y_test in map(create_two_fidelities, range(5)):
        mean, std = fit_model(X, y, TWO_FIDELITY_KERNEL).predict(X_test, return_std=True)
        coverages.append(np.mean(np.abs(mean - y_test) <= Z_90 * std))
    assert np.mean(coverages) > 0.7


def test_a_given_composed_kernel_on_a_time_index_is_the_gaussian_process():
    X, y = np.arange(60.0)[:, None], create_walk(0, 60)
    kernel = 2 * RBF(gamma=0.02) + 1 * RBF(gamma=0.5)
    model = fit_model(X[:40], y[:40], kernel, alpha=0.1, fit_intercept=False)
    reference = GaussianProcessRegressor(
        2 * kernels.RBF(5.0) + kernels.RBF(1.0), alpha=0.1, optimizer=None
    ).fit(X[:40], y[:40])
    expected = predict_std(reference, X) * np.sqrt(model.signal_variance_)
    assert_allclose(predict_std(model, X), expected, rtol=1e-6)


@pytest.fixture(scope="module")
def panel():
    """Return a model with level effects, drift, an ensemble and two outputs, and its queries."""
    rng = np.random.default_rng(0)
    X, y, _ = create_sensors(0, 10, 2, 100)
    X = X.assign(time=create_dates(100)["time"])
    y = np.column_stack([10 * y, create_walk(0, 100)]) + 0.1 * rng.normal(size=(100, 2))
    model = fit_model(X, y, RBF(columns="x") + RBF(columns="time"))
    return model, X[:30].assign(time=pd.date_range("1999", periods=30, freq="3MS"))


def test_samples_and_covariances_include_the_added_variances(panel):
    (model, queries), count = panel, 4000
    mean, covariance = model.predict(queries, return_cov=True)
    std = predict_std(model, queries)
    assert_allclose(covariance.diagonal().T, std**2, rtol=1e-6)
    draws = (model.sample_y(queries, count, random_state=0) - mean[..., None]) / std[..., None]
    expected = covariance / std[:, None] / std
    actual = np.einsum("ijc,ljc->ilj", draws, draws) / count
    assert np.abs(actual - expected).max() < 5 * np.sqrt(2 / count)


def test_all_parts_of_the_error_bars_survive_a_file(panel, tmp_path):
    model, queries = panel
    kernpress.save(model, tmp_path / "model.safetensors")
    loaded = kernpress.load(tmp_path / "model.safetensors")
    bars = loaded.model_.error_bars
    assert bars.level_effects and bars.drift and bars.ensemble and bars.has_correlated_outputs
    assert_allclose(loaded.predict_interval(queries), model.predict_interval(queries), rtol=1e-6)


@pytest.mark.parametrize(
    "key", ["levels.columns", "drift.ranges", "drift.rates", "ensemble.signals", "ensemble.weights"]
)
def test_negated_tensors_of_the_parts_are_refused(panel, key):
    node, tensors = model_io.describe(panel[0].model_)
    tensors[f"error_bars.{key}"] = -1 - tensors[f"error_bars.{key}"]
    with pytest.raises(ValueError, match=f"error_bars.{key} must"):
        model_io.restore(node, tensors)

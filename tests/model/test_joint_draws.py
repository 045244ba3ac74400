"""Samples of several outputs are correlated as the outputs' errors are."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernpress import KernelRegressor
from kernpress.model import joint
from kernpress.model.output_correlation import estimate_loadings


def fit_model(X, y, kernel="auto", **parameters):
    return KernelRegressor(kernel, uncertainty=True, random_state=0, **parameters).fit(X, y)


def draw_standardized_samples(model, queries, count):
    mean, std = model.predict(queries, return_std=True)
    return (model.sample_y(queries, count, random_state=0) - mean[..., None]) / std[..., None]


def create_noisy_outputs(correlation, n=400):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n + 100, 2))
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    return X[:n], (np.sin(X[:n]) + 0.3 * noise) * [1, 1000], X[n:]


@pytest.mark.parametrize("correlation", [-0.9, 0, 0.6])
@pytest.mark.parametrize("alpha", [0.1, [0.1, 0.2]], ids=["one alpha", "two alphas"])
@pytest.mark.parametrize("anchors", [2048, 30], ids=["exactly", "in clusters"])
def test_samples_have_the_correlation_of_the_noise_and_keep_their_variance(
    correlation, alpha, anchors, monkeypatch
):
    monkeypatch.setattr(joint, "_MAX_ANCHORS", anchors)
    (X, y, queries), count = create_noisy_outputs(correlation), 2000
    model = fit_model(X, y, "matern52", gamma=1.0, alpha=alpha)
    draws = draw_standardized_samples(model, queries, count)
    assert np.abs(np.mean(draws**2, axis=2) - 1).max() < 5 * np.sqrt(2 / count)
    assert np.mean(draws[:, 0] * draws[:, 1]) == pytest.approx(correlation, abs=3 / np.sqrt(len(X)))


def test_a_field_of_more_outputs_than_rows_has_smooth_samples_that_cover_its_peak():
    def simulate(X):
        return (1 + X[:, 1:]) / (1 + 30 * (np.linspace(0, 1, 60) - 0.25 - X[:, :1] / 2) ** 2)

    coverages = []
    for seed in range(4):
        X, queries = np.split(np.random.default_rng(seed).uniform(size=(76, 2)), [16])
        model, peaks = fit_model(X, simulate(X), "matern52"), simulate(queries).max(axis=1)
        draws = model.sample_y(queries, 200, random_state=0)
        low, high = np.quantile(draws.max(axis=1), [0.05, 0.95], axis=1)
        coverages.append(np.mean((low <= peaks) & (peaks <= high)))
        assert np.corrcoef(draw_standardized_samples(model, queries[:1], 500)[0])[29, 30] > 0.8
    assert np.mean(coverages) > 0.8


def test_adjacent_outputs_of_a_field_have_the_correlation_of_their_errors():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 50)
    X = rng.random((115, 2))
    Y = np.exp(-((grid - 0.2 - 0.6 * X[:, :1]) ** 2) / 0.04) * (1 + X[:, 1:])
    model = fit_model(X[:15], Y[:15], "auto")
    expected = np.corrcoef((model.predict(X[15:]) - Y[15:]).T)[24, 25]
    actual = np.corrcoef(model.sample_y(X[15:16], 2000, random_state=0)[0])[24, 25]
    # Fisher's transform of a correlation of 15 rows has a standard error of 1 / sqrt(12).
    assert np.arctanh(actual) == pytest.approx(np.arctanh(expected), abs=3 / np.sqrt(12))


@pytest.mark.parametrize("shape", [(12, 300), (30, 30), (500, 5)])
def test_independent_errors_give_little_correlation(shape):
    """The sample correlations would have a mean square of 1 / m."""
    mean_squares = []
    for seed in range(10):
        loadings = estimate_loadings(np.random.default_rng(seed).normal(size=shape))
        mean_squares.append(np.mean(np.triu(loadings.T @ loadings, 1) ** 2) * 2)
    assert np.mean(mean_squares) < 0.2 / shape[0]


def test_proportional_errors_have_correlation_one_and_zero_errors_have_none():
    loadings = estimate_loadings(np.outer(np.random.default_rng(0).normal(size=9), [1, -1e200, 0]))
    assert_allclose(loadings.T @ loadings, [[1, -1, 0], [-1, 1, 0], [0, 0, 0]], atol=1e-12)


def test_error_bars_from_an_older_file_keep_independent_outputs():
    X, y, queries = create_noisy_outputs(0.9)
    model = fit_model(X, y, "rbf", gamma=1.0, alpha=0.1)
    bars = replace(model.model_.error_bars, has_correlated_outputs=False)
    model.model_ = replace(model.model_, error_bars=bars)
    draws = draw_standardized_samples(model, queries[:1], 2000)[0]
    assert abs(np.mean(draws[0] * draws[1])) < 4 / np.sqrt(2000)

"""A sentinel value in one output is a missing target, in variances, updates and on Dask."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernpress import KernelRegressor, load, save
from kernpress.fitting import chunk_sample

pytestmark = pytest.mark.filterwarnings("ignore:y has all-nines values")

QUERIES = np.linspace(0, 1, 21)[:, None]


def create_problem(row_count):
    """Return X, the noise-free targets, and targets whose first output is missing for x > 0.6."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(row_count, 1))
    expected = np.c_[np.sin(9 * X), np.cos(9 * X)]
    Y = expected + 0.1 * rng.normal(size=expected.shape)
    Y[X[:, 0] > 0.6, 0] = -999
    return X, expected, Y


def create_model(**parameters):
    return KernelRegressor("rbf", gamma=10.0, random_state=0, **parameters)


def fit_observed_rows(model, X, Y):
    """Fit the first output on its observed rows, with the hyperparameters of `model`."""
    is_observed, reference = Y[:, 0] != -999, create_model(alpha=model.alpha_[0], uncertainty=True)
    return reference.fit(X[is_observed], Y[is_observed, 0])


def assert_equal_posteriors(model, reference):
    expected = reference.predict(QUERIES, return_cov=True)[1] / reference.signal_variance_
    signal_variance = model.signal_variance_[0]
    covariance = model.predict(QUERIES, return_cov=True)[1][..., 0] / signal_variance
    assert_allclose(covariance, expected, atol=1e-3)
    variances = model.predict(QUERIES, return_std=True)[1][:, 0] ** 2 / signal_variance
    assert_allclose(variances, expected.diagonal(), rtol=0.01)
    sample_variances = model.sample_y(QUERIES, 2000, random_state=0)[:, 0].var(axis=1)
    assert_allclose(sample_variances / signal_variance, variances, rtol=4 * np.sqrt(2 / 2000))


@pytest.mark.parametrize("n_components", ["auto", 20])
def test_the_posterior_is_that_of_the_observed_targets(n_components, tmp_path):
    X, _, Y = create_problem(100)
    model = create_model(n_components=n_components, uncertainty=True).fit(X, Y)
    save(model, tmp_path / "model")
    for each in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_equal_posteriors(each, fit_observed_rows(model, X, Y))


@pytest.mark.parametrize(
    ("n_components", "first_count"), [("auto", 70), ("auto", 30), (20, 70), (80, 70)]
)
def test_added_rows_leave_missing_targets_out(n_components, first_count):
    X, _, Y = create_problem(100)
    model = create_model(n_components=n_components, uncertainty=True)
    model.partial_fit(X[:first_count], Y[:first_count])
    model.partial_fit(X[first_count:], Y[first_count:])
    assert_equal_posteriors(model, fit_observed_rows(model, X, Y))


@pytest.mark.parametrize("n_components", ["auto", 20])
def test_an_observed_target_outweighs_the_imputed_ones_around_it(n_components):
    X, _, Y = create_problem(100)
    model = create_model(n_components=n_components).partial_fit(X, Y)
    model.partial_fit([[0.95]], [[1.5, np.cos(9 * 0.95)]])
    reference = fit_observed_rows(model, np.r_[X, [[0.95]]], np.r_[Y, [[1.5, 0]]])
    assert model.predict([[0.95]])[0, 0] == pytest.approx(reference.predict([[0.95]])[0], abs=0.05)


@pytest.fixture
def as_dask(monkeypatch):
    """Convert an array to a Dask array, of which tuning sees 200 rows."""
    monkeypatch.setattr(chunk_sample, "MIN_SAMPLE_ROWS", 0)
    monkeypatch.setattr(chunk_sample, "_ROWS_PER_LANDMARK", 0)
    monkeypatch.setattr(chunk_sample, "MAX_SAMPLE_ROWS", 200)
    return lambda values: pytest.importorskip("dask.array").from_array(values, chunks=500)


def test_dask_rows_beyond_the_sample_keep_their_observed_targets(as_dask):
    X, expected, Y = create_problem(1000)
    predictions = create_model(n_components=15).fit(as_dask(X), as_dask(Y)).predict(X)
    assert np.abs(predictions - expected)[:, 1].max() < 0.1
    assert np.abs(predictions - expected)[X[:, 0] < 0.6, 0].max() < 0.1


def test_a_negative_sentinel_in_a_dask_y_is_missing_under_a_log_link(as_dask):
    X, signals, _ = create_problem(1000)
    y = np.random.default_rng(0).poisson(100 * np.exp(signals[:, 0])).astype(float)
    y[::10] = -999
    model = create_model(loss="poisson", n_components=15)
    assert_allclose(model.fit(as_dask(X), as_dask(y)).predict(X), 100 * np.exp(signals[:, 0]), 0.1)
    y[1] = -9.9  # all nines, but too close to the other values to be a sentinel
    with pytest.raises(ValueError, match="must not be negative .* got -9.9"):
        model.fit(as_dask(X), as_dask(y))

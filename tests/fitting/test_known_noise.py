"""`noise_variance`, against scikit-learn's Gaussian process."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from kernpress import KernelRegressor, compress, kernels, load, save

SEEDS = range(3)
GAMMA = 4.0
LENGTH_SCALE = (2 * GAMMA) ** -0.5
QUERIES = np.random.default_rng(9).uniform(-0.2, 1.2, (40, 2))


def evaluate_function(X):
    return 3 * np.sin(5 * X[:, 0]) + X[:, 1]


def create_problem(seed, row_count=60):
    rng = np.random.default_rng(seed)
    X, noise = rng.uniform(size=(row_count, 2)), 10 ** rng.uniform(-3, 0, row_count)
    return X, evaluate_function(X) + np.sqrt(noise) * rng.normal(size=row_count), noise


def create_model(**parameters):
    defaults = {"gamma": GAMMA, "fit_intercept": False, "uncertainty": True, "random_state": 0}
    return KernelRegressor("rbf", **defaults | parameters)


def fit_reference(X, y, noise, signal_variance, length_scale=LENGTH_SCALE):
    kernel = ConstantKernel(signal_variance) * RBF(length_scale)
    return GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, y)


def assert_same_posterior(model, reference):
    actual, expected = (each.predict(QUERIES, return_std=True) for each in (model, reference))
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_scalar", [False, True])
def test_a_given_alpha_is_the_inverse_signal_variance(seed, is_scalar):
    X, y, noise = create_problem(seed)
    X[:5], noise = X[5:10], 0.09 if is_scalar else noise
    model = create_model(alpha=0.25).fit(X, y, noise_variance=noise)
    reference = fit_reference(X, y, noise, 4.0)
    assert_same_posterior(model, reference)
    assert_array_equal(model.noise_variance_, noise)
    assert model.signal_variance_ == pytest.approx(4.0)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        reference.log_marginal_likelihood_value_
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_each_output_learns_its_own_signal_variance(seed):
    X, y, noise = create_problem(seed)
    Y = np.column_stack([y, y + 30 * np.cos(4 * X[:, 1])])
    model = create_model().fit(X, Y, noise_variance=noise)
    kernel = ConstantKernel(10.0) * RBF(LENGTH_SCALE, "fixed")
    for signal_variance, targets in zip(model.signal_variance_, Y.T, strict=True):
        optimum = GaussianProcessRegressor(kernel, alpha=noise).fit(X, targets)
        likelihood = optimum.log_marginal_likelihood(np.log([signal_variance]))
        # The optimiser's tolerance is 0.1 nats.
        assert likelihood > optimum.log_marginal_likelihood_value_ - 0.1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("factor", [1.0, 30.0])
def test_a_learned_kernel_maximises_the_likelihood_under_the_given_noise(seed, factor):
    X, y, noise = create_problem(seed)
    model = create_model(gamma="auto").fit(X, y, noise_variance=factor * noise)
    length_scales = (2 * model.gamma_) ** -0.5
    reference = fit_reference(X, y, factor * noise, model.signal_variance_, length_scales)
    assert_same_posterior(model, reference)
    optimum = reference.set_params(optimizer="fmin_l_bfgs_b").fit(X, y)
    # The prior moves three hyperparameters, each by less than its standard error.
    assert model.log_marginal_likelihood_value_ > optimum.log_marginal_likelihood_value_ - 1.5


@pytest.mark.parametrize(("row_count", "n_components"), [(150, "auto"), (700, 150)])
def test_the_default_kernel_gives_calibrated_intervals(row_count, n_components):
    X, y, noise = create_problem(0, row_count + 1000)
    model = KernelRegressor(n_components=n_components, uncertainty=True, random_state=0)
    model.fit(X[1000:], 1e3 * y[1000:], noise_variance=1e6 * noise[1000:])
    low, high = model.predict_interval(X[:1000], 0.9, 1e6 * noise[:1000]).T / 1e3
    assert np.mean((low < y[:1000]) & (y[:1000] < high)) == pytest.approx(0.9, abs=0.04)
    errors = model.predict(X[:1000]) / 1e3 - evaluate_function(X[:1000])
    assert np.mean(errors**2) < np.median(noise) / 10


@pytest.mark.parametrize("seed", SEEDS)
def test_nearly_exact_observations_are_interpolated(seed):
    X, *_ = create_problem(seed, 160)
    y = evaluate_function(X)
    model = KernelRegressor(random_state=0).fit(X[:60], y[:60], noise_variance=1e-10)
    assert_allclose(model.predict(X[:60]), y[:60], atol=1e-4)
    assert model.score(X[60:], y[60:]) > 0.9999


def test_intervals_add_the_noise_of_the_new_rows():
    X, y, noise = create_problem(0)
    known = create_model().fit(X, y, noise_variance=noise)
    cases = [(known, None), (known, 0.0), (known, noise[:40]), (create_model().fit(X, y), 0.3)]
    for model, given in cases:
        mean, std = model.predict(QUERIES, return_std=True)
        scale = np.sqrt(std**2 + (noise.mean() if given is None else given))
        actual = model.predict_interval(QUERIES, 0.8, noise_variance=given)
        assert_allclose(actual.T, norm.interval(0.8, mean, scale))


def test_a_sample_weight_divides_the_noise():
    X, y, noise = create_problem(0)
    weights = np.arange(60) % 3
    model, is_kept = create_model(alpha=0.25).fit(X, y, weights, noise_variance=noise), weights > 0
    reference = fit_reference(X[is_kept], y[is_kept], noise[is_kept] / weights[is_kept], 4.0)
    assert_same_posterior(model, reference)


@pytest.mark.parametrize("alpha", [0.25, "auto"])
def test_updates_keep_the_noise_through_files_and_relearning(alpha, tmp_path):
    X, y, noise = create_problem(0)
    noise[40:] = 0.1
    model = create_model(alpha=alpha).partial_fit(X[:10], y[:10], noise_variance=noise[:10])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    with pytest.raises(ValueError, match="noise_variance is required"):
        model.partial_fit(X, y)
    model.partial_fit(X[10:40], y[10:40], noise_variance=noise[10:40])
    signal_variance = model.signal_variance_
    model.partial_fit(X[40:50], y[40:50], noise_variance=0.1)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[50:], y[50:])
    assert (model.noise_variance_, model.signal_variance_) == (0.1, signal_variance)
    assert_same_posterior(model, fit_reference(X, y, noise, signal_variance))


def test_dask_arrays_give_the_model_of_arrays_in_memory():
    X, y, noise = create_problem(0)
    lazy_X, lazy_y, lazy_noise = (da.from_array(each, chunks=20) for each in (X, y, noise))
    model = create_model(alpha=0.25).fit(lazy_X, lazy_y, noise_variance=lazy_noise)
    assert_same_posterior(model, fit_reference(X, y, noise, 4.0))
    for given, lazy in ((None, None), (noise, lazy_noise)):
        expected = model.predict_interval(X, noise_variance=given)
        assert_allclose(model.predict_interval(lazy_X, noise_variance=lazy), expected)


def test_compress_weights_the_rows_by_their_noise():
    X, y, noise = create_problem(0, 100)
    model = create_model(alpha=0.25, uncertainty=False)
    known = compress(model.fit(X, y, noise_variance=noise), X, y, n_components=8)
    weighted = compress(model.fit(X, y, 1 / noise), X, y, sample_weight=1 / noise, n_components=8)
    assert_allclose(known.predict(QUERIES), weighted.predict(QUERIES))


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"noise_variance": 0.0}, "must be positive, got 0.0"),
        ({}, {"noise_variance": -1.0}, "not negative, got -1.0"),
        ({}, {"noise_variance": [np.nan] * 60}, "finite"),
        ({}, {"noise_variance": "low"}, "must hold numbers"),
        ({}, {"noise_variance": [1.0, 2.0]}, r"60 rows, got shape \(2,\)"),
        ({}, {"noise_variance": pd.Series(np.ones(60))[::-1]}, "another order"),
        ({}, {"groups": np.arange(60)}, "groups or cv"),
        ({"cv": 3}, {}, "groups or cv"),
        ({"loss": "huber"}, {}, "loss='squared_error', got 'huber'"),
        ({"alpha": 0.0}, {}, "alpha must be positive"),
    ],
)
def test_invalid_uses_are_refused_by_name(parameters, arguments, message):
    X, y, _ = create_problem(0)
    with pytest.raises(ValueError, match=message) as error:
        create_model(**parameters).fit(pd.DataFrame(X), y, **{"noise_variance": 1.0} | arguments)
    assert "noise_variance" in str(error.value)


def test_a_fit_without_the_argument_estimates_the_noise_again():
    X, y, _ = create_problem(0)
    model = create_model().fit(X, y, noise_variance=50.0).fit(X, y)
    assert model.noise_variance_ == create_model().fit(X, y).noise_variance_
    with pytest.raises(ValueError, match="noise_variance needs a model whose first rows"):
        model.partial_fit(X, y, noise_variance=1.0)


def test_known_noise_keeps_the_uncertainty_of_a_kernel_learned_on_few_rows():
    def simulate(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    cheap, expensive, grid = np.linspace(0, 1, 11), np.array([0, 0.4, 0.6, 1]), np.linspace(0, 1)
    X = pd.DataFrame({"x": np.r_[cheap, expensive], "fidelity": ["low"] * 11 + ["high"] * 4})
    y = np.r_[0.5 * simulate(cheap) + 10 * cheap - 10, simulate(expensive)]
    kernel = kernels.RBF(columns="x") * kernels.Categorical(columns="fidelity")
    kernel += kernels.RBF(columns="x")
    model = KernelRegressor(kernel, uncertainty=True, random_state=0, n_jobs=1)
    model.fit(X, y, noise_variance=1e-6)
    low, high = model.predict_interval(pd.DataFrame({"x": grid, "fidelity": "high"})).T
    assert np.mean((low <= simulate(grid)) & (simulate(grid) <= high)) >= 0.7

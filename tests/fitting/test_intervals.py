"""Prediction intervals reach their nominal coverage on new observations."""

import numpy as np
import pandas as pd
import pytest
from simulators import sample_runs
from sklearn.model_selection import TimeSeriesSplit

import problems
from kernpress import KernelRegressor

# The width of the central 90% interval of the standard normal distribution.
NORMAL_WIDTH = 2 * 1.645


def create_regressor(*kernel, **params):
    return KernelRegressor(*kernel, uncertainty=True, random_state=0, **params)


def is_covered(model, X, y, level=0.9):
    low, high = model.predict_interval(X, level).T
    return (low <= y) & (y <= high)


def compute_mean_width(model, X, level=0.9):
    return np.ptp(model.predict_interval(X, level), axis=1).mean()


def assert_covers(model, X, y, level, calibration_count):
    """Within three standard errors, of the new rows and of those that calibrated it."""
    error = np.sqrt(level * (1 - level) * (1 / len(y) + 1 / calibration_count))
    assert is_covered(model, X, y, level).mean() == pytest.approx(level, abs=3 * error)


@pytest.mark.parametrize("n_components", ["auto", 100, "all"])
@pytest.mark.parametrize("distribution", ["standard_normal", "lognormal", "standard_t"])
def test_any_level_holds_under_any_noise(n_components, distribution, request):
    if n_components == "all":
        request.getfixturevalue("iterative")
    X, y, _, _ = problems.sample_wave(5500)
    rng = np.random.default_rng(1)
    y = (
        50
        + 10 * y
        + getattr(rng, distribution)(*[2.5] * (distribution == "standard_t"), size=len(y))
    )
    model = create_regressor("rbf", gamma=2.0, n_components=n_components).fit(X[:1500], y[:1500])
    for level in (0.5, 0.9, 0.99):
        assert_covers(model, X[1500:], y[1500:], level, 1500)
    if distribution == "standard_normal":
        assert model.noise_variance_ == pytest.approx(1, rel=0.25)


def test_the_noisiest_rows_are_covered_too():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(7000, 2))
    y = np.sin(4 * X[:, 0]) + (0.02 + 0.5 * X[:, 1] ** 2) * rng.normal(size=len(X))
    model, X, y = create_regressor().fit(X[:1000], y[:1000]), X[1000:], y[1000:]
    assert is_covered(model, X, y)[X[:, 1] > 0.9].mean() > 0.85
    assert np.ptp(model.predict_interval(X[X[:, 1] < 0.1]), axis=1).mean() < 0.3


def test_noise_may_depend_on_a_category_or_a_missing_value():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(size=4000), "shop": rng.choice(list("abc"), 4000), "z": 1.0})
    X.loc[rng.random(4000) < 0.2, "z"] = np.nan
    noise = np.where(X["shop"] == "b", 0.5, 0.1) * np.where(X["z"].isna(), 3, 1)
    y = X["x"] + noise * rng.normal(size=4000)
    covered = is_covered(create_regressor().fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    assert covered.groupby(noise[1000:]).mean().between(0.8, 0.97).all()


@pytest.mark.parametrize("n_components", ["auto", 200, "all"])
def test_new_groups_are_covered(n_components, request):
    if n_components == "all":
        request.getfixturevalue("iterative")
    rng = np.random.default_rng(0)
    subject = np.arange(3750) // 5
    X = rng.uniform(size=(750, 3))[subject] + 0.01 * rng.normal(size=(3750, 3))
    y = np.sin(3 * X[:, 0]) + 0.5 * rng.normal(size=750)[subject] + 0.05 * rng.normal(size=3750)
    model = create_regressor("matern52", n_components=n_components)
    model.fit(X[:750], y[:750], groups=subject[:750])
    assert is_covered(model, X[750:], y[750:]).mean() > 0.85
    # A new subject's noise is 0.5. With 150 subjects, three standard errors of its quantile add
    # 22%, and the estimation error of 20 degrees of freedom adds 6.5%.
    assert compute_mean_width(model, X[750:]) < 1.22 * 1.065 * NORMAL_WIDTH * 0.5


def test_later_times_are_covered():
    widths = []

    def compute_coverage(seed):
        t = np.arange(360.0)[:, None]
        y = np.cumsum(np.random.default_rng(seed).normal(size=360))
        model = create_regressor("rbf", gamma=1e-3, alpha=0.1, cv=TimeSeriesSplit()).fit(
            t[:300], y[:300]
        )
        # After 60 steps, the walk has a standard deviation of √60.
        widths.append(compute_mean_width(model, t[300:]) / (NORMAL_WIDTH * np.sqrt(60)))
        return is_covered(model, t[300:], y[300:]).mean()

    assert np.median([compute_coverage(seed) for seed in range(9)]) > 0.85
    assert np.median(widths) < 2


@pytest.mark.parametrize("n_components", ["auto", 60])
@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson"])
def test_other_losses(loss, n_components):
    X, y, _, _ = problems.sample_wave(3600)
    y = np.random.default_rng(0).poisson(np.exp(2 + 1.5 * y))
    model = create_regressor("rbf", loss=loss, quantile=0.7, n_components=n_components).fit(
        X[:600], y[:600]
    )
    assert_covers(model, X[600:], y[600:], 0.9, 600)
    assert not hasattr(model, "log_marginal_likelihood_value_")
    if loss == "poisson":
        assert model.predict_interval(5 * X, 0.999).min() >= 0 < model.sample_y(5 * X[:99], 9).min()
        mean, std = model.predict(X[600:], return_std=True)
        errors = (mean - np.exp(2 + 1.5 * problems.sample_wave(3600)[1][600:])) / std
        assert 0.5 < errors.std() < 2


@pytest.mark.parametrize(("name", "n"), [("wing_weight", 100), ("borehole", 30), ("branin", 100)])
def test_simulators(name, n):
    coverages = []
    for seed in range(3):
        X, y, X_test, y_test = sample_runs(name, n, seed)
        model = create_regressor().fit(X, y)
        coverages.append(is_covered(model, X_test, y_test, 0.95).mean())
        # A constant predictor needs a width of about four standard deviations.
        assert compute_mean_width(model, X_test, 0.95) < y_test.std()
    assert np.median(coverages) > 0.9


def test_duplicates_of_training_rows_get_narrower_intervals():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(1500, 6)), rng.normal(size=1500)
    drawn = rng.integers(1500, size=4000)
    X, y = X[drawn], y[drawn] + X[drawn, 0]
    model = create_regressor("laplacian", gamma=1.0, alpha=0.1).fit(X[:1000], y[:1000])
    covered, is_duplicate = (
        is_covered(model, X[1000:], y[1000:], 0.5),
        np.isin(drawn[1000:], drawn[:1000]),
    )
    assert covered[is_duplicate].mean() == pytest.approx(0.5, abs=0.1)
    assert covered[~is_duplicate].mean() == pytest.approx(0.5, abs=0.1)


def test_few_rows_give_wide_nested_intervals():
    rng, levels = np.random.default_rng(0), (0.5, 0.9, 0.99, 0.9999)
    coverages = []
    for _ in range(150):
        X, y = rng.uniform(size=(106, 1)), rng.normal(size=106)
        model = create_regressor("rbf", gamma=1.0, alpha=1.0).fit(X[:6], y[:6])
        assert (np.diff([np.ptp(model.predict_interval(X[:1], p)) for p in levels]) > 0).all()
        coverages.append([is_covered(model, X[6:], y[6:], p).mean() for p in levels])
    assert (np.mean(coverages, axis=0) > np.array(levels) - 0.02).all()


@pytest.mark.parametrize("unique_count", [2, 3, 16])
def test_replicated_designs(unique_count):
    x = np.linspace(0, 1, unique_count)[np.arange(4000) % unique_count, None]
    y = x[:, 0] + 0.3 * np.random.default_rng(0).normal(size=4000)
    model = create_regressor().fit(x[:1000], y[:1000])
    assert_covers(model, x[1000:], y[1000:], 0.9, 1000)
    assert np.abs(model.predict(x) - x[:, 0]).max() < 4 * 0.3 * (unique_count / 1000) ** 0.5


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
@pytest.mark.filterwarnings("ignore:.*levels that the model does not know")
def test_new_levels_and_new_missing_values_are_not_taken_as_known(kernel):
    rng = np.random.default_rng(0)
    level, x = np.append(rng.integers(10, size=240), np.arange(10, 310)), rng.uniform(-2, 2, 540)
    X = pd.DataFrame({"x": x, "level": level.astype(str), "side": rng.choice(["a", "b"], 540)})
    y = (
        np.sin(x)
        + 2 * rng.normal(size=310)[level]
        + (X["side"] == "b")
        + 0.1 * rng.normal(size=540)
    )
    model = create_regressor(kernel, categorical_features=["level"]).fit(X[:200], y[:200])
    assert np.ptp(model.predict_interval(X[200:240]), axis=1).max() < 1.5
    assert is_covered(model, X[240:], y[240:]).mean() > 0.7
    assert is_covered(model, X[200:240].assign(x=np.nan), y[200:240]).mean() > 0.8

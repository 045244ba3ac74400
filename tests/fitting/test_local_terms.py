"""The default fit finds local structure where there is some, and none in noise."""

import numpy as np
import pandas as pd
import pytest
from local_problems import NOISE_STD, create_daily_table, fit_on_leaves, get_regressor_with_leaves
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance
from sklearn.metrics import root_mean_squared_error as compute_rmse
from sklearn.model_selection import TimeSeriesSplit

from kernpress import KernelClassifier, KernelRegressor, gram
from kernpress.fitting.kernel_learning import relevance
from kernpress.fitting.kernel_learning.periodogram import find_index_periods
from kernpress.fitting.local_terms import few_landmarks
from kernpress.fitting.solvers import factory

X_TEST, Y_TEST, EXPECTED = create_daily_table(3000, seed=1)


def fit_default(X, y, **parameters):
    return KernelRegressor(random_state=0, **parameters).fit(X, y)


def count_local_terms(estimator):
    """Count the terms on leaves, and those in the sum after its first Laplacian term."""
    model = estimator.model_
    names = [term.factors[0].name for term in model.kernel.terms]
    joined_count = max(0, names.count("laplacian") - 1)
    return joined_count + (len(model.local_terms.leaves) if model.local_terms else 0)


def test_each_of_30_levels_gets_its_own_slope():
    rng = np.random.default_rng(0)
    levels, price = rng.integers(30, size=3000), rng.uniform(-1, 1, 3000)
    expected = 3 * rng.normal(size=30)[levels] * price
    X = pd.DataFrame({"store": pd.Categorical(levels), "price": price})
    model = fit_default(X[:1500], (expected + 0.1 * rng.normal(size=3000))[:1500])
    assert compute_rmse(expected[1500:], model.predict(X[1500:])) < 0.1
    # Up to the size of a solve on all rows, the landmarks still describe the whole model.
    K = gram(X[:5], model.landmarks_, kernel=model.kernel_)
    assert_allclose(model.predict(X[:5]), K @ model.dual_coef_ + model.intercept_, atol=1e-8)


def test_a_daily_effect_of_each_route_is_found_in_60000_rows():
    rng = np.random.default_rng(0)
    day, route = rng.integers(365, size=65_000), rng.integers(80, size=65_000)
    X = pd.DataFrame({"delay": rng.exponential(40, 65_000), "route": pd.Categorical(route)})
    X["date"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, unit="D")
    y = X["delay"] + 12 * (rng.normal(size=365)[day] * (-1.0) ** route + rng.normal(size=65_000))
    model = fit_default(X[:60_000], y[:60_000])
    # Without the effect the RMSE is 17, and with the mean of a row's cell of two it is 14.7.
    assert compute_rmse(y[60_000:], model.predict(X[60_000:])) < 15
    assert model.report_.leaf_row_fraction == 1


def test_leaves_are_about_as_accurate_as_the_means_of_the_true_cells():
    errors = get_regressor_with_leaves().predict(X_TEST) - EXPECTED
    assert np.sqrt(np.mean(errors**2)) < 1.5 * NOISE_STD / np.sqrt(4500 / 360)


def test_a_number_of_components_gives_a_plain_landmark_model():
    X, y, _ = create_daily_table()
    model = fit_default(X, y, n_components=64)
    assert count_local_terms(model) == model.report_.leaf_row_fraction == 0


def test_a_peak_on_days_of_the_month_is_forecast():
    X = pd.DataFrame({"date": pd.date_range("2020-01-01", "2023-06-30")})
    expected = 100 + 50 * X["date"].dt.day.isin([1, 2, 15])
    y = expected + np.random.default_rng(0).normal(0, 2, len(X))
    assert compute_rmse(expected[1096:], fit_default(X[:1096], y[:1096]).predict(X[1096:])) < 2


@pytest.mark.parametrize("as_date", [True, False])
def test_a_peak_on_one_date_of_each_year_is_forecast(as_date):
    dates = pd.date_range("2019-01-01", "2023-12-31")
    is_peak, is_training = (dates.month == 11) & (dates.day == 11), dates.year < 2023
    y = 100 + 10 * (dates.day_of_week > 4) + 2000 * is_peak
    y = y + np.random.default_rng(0).normal(0, 5, len(dates))
    fields = {name: getattr(dates, name) for name in ("month", "day", "day_of_week", "year")}
    X = pd.DataFrame({"date": dates} if as_date else fields)
    model = fit_default(X[is_training], y[is_training])
    assert model.predict(X[is_peak & ~is_training]) == pytest.approx(2110, rel=0.1)


@pytest.mark.parametrize(("period", "step"), [(12, 1.0), (7, 0.25)])
def test_a_cycle_in_a_numeric_index_beats_the_seasonal_naive_forecast(period, step):
    index = np.arange(200.0)
    y = 4 * np.sin(2 * np.pi * index / period) + 0.05 * index
    y += np.random.default_rng(0).normal(0, 0.5, 200)
    X = 1990 + step * index[:, None]
    forecast = fit_default(X[:164], y[:164]).predict(X[164:])
    naive = np.resize(y[164 - period : 164], 36)
    assert compute_rmse(y[164:], forecast) < compute_rmse(y[164:], naive)


def test_a_random_walk_has_no_cycle():
    walks = np.random.default_rng(0).normal(size=(100, 300)).cumsum(axis=1)
    index = np.arange(300.0)
    assert sum(bool(find_index_periods(index, walk, index)) for walk in walks) <= 5


def test_an_indicator_on_10_of_40000_rows_gets_its_effect():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(40_000, 3)), np.arange(40_000) < 10])
    model = fit_default(X, np.sin(X[:, 0]) + X[:, 1] + 4 * X[:, 3] + rng.normal(0, 0.3, 40_000))
    effects = model.predict(X[10:200] + [0, 0, 0, 1]) - model.predict(X[10:200])
    assert effects.mean() == pytest.approx(4, rel=0.1)


def test_irrelevant_cauchy_columns_do_little_harm():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(1500, 3)), rng.standard_cauchy((1500, 6))])
    expected = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    y = expected + 0.1 * rng.normal(size=1500)
    clean, noisy = (
        compute_rmse(expected[500:], fit_default(X[:500, :d], y[:500]).predict(X[500:, :d]))
        for d in (3, 9)
    )
    assert noisy < 1.3 * clean


def test_steps_stay_sharp_beyond_the_limit_on_relevant_columns(monkeypatch):
    monkeypatch.setattr(relevance, "MAX_RELEVANT_COLUMNS", 10)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 20))
    expected = 2.0 * (X[:, 0] > 0) + (X[:, 1] > 0.5) + np.abs(X[:, 2])
    y = expected + 0.1 * rng.normal(size=1600)
    narrow, wide = (
        compute_rmse(expected[600:], fit_default(X[:600, :d], y[:600]).predict(X[600:, :d]))
        for d in (10, 20)
    )
    assert wide < 1.3 * narrow


@pytest.mark.parametrize("fit", [KernelRegressor.fit, fit_on_leaves])
@pytest.mark.parametrize("degrees_of_freedom", [2, 100])
def test_pure_noise_gets_no_local_term(fit, degrees_of_freedom):
    X = create_daily_table(700)[0]
    y = np.random.default_rng(1).standard_t(degrees_of_freedom, 700)
    assert count_local_terms(fit(KernelRegressor(random_state=0), X, y)) == 0


def test_an_effect_of_each_group_is_not_kept_for_new_groups():
    rng = np.random.default_rng(0)
    groups = rng.integers(300, size=3000)
    X = np.column_stack([rng.normal(size=3000), rng.normal(size=300)[groups]])
    y = X[:, 0] + rng.normal(size=300)[groups] + 0.3 * rng.normal(size=3000)
    assert count_local_terms(fit_on_leaves(KernelRegressor(random_state=0), X, y)) > 0
    assert (
        count_local_terms(fit_on_leaves(KernelRegressor(random_state=0), X, y, groups=groups)) == 0
    )


def test_a_daily_effect_is_not_kept_for_later_days():
    X, y, _ = create_daily_table()
    order = np.argsort(X["date"])
    estimator = KernelRegressor(cv=TimeSeriesSplit(3, gap=100), random_state=0)
    assert count_local_terms(fit_on_leaves(estimator, X.iloc[order], y[order])) == 0


def compute_share_of_possible_gain(compute_loss, predictions, without_effect, optimal):
    worst, best = compute_loss(without_effect), compute_loss(optimal)
    return (worst - compute_loss(predictions)) / (worst - best)


# Under each of these losses, cells of 12.5 rows determine over 60% of the effect's variance.
def test_leaves_lower_the_log_loss():
    (X, _, expected), rng = create_daily_table(), np.random.default_rng(2)
    y, y_test = (rng.random(len(each)) < expit(2 * each) for each in (expected, EXPECTED))
    predictions = fit_on_leaves(KernelClassifier(random_state=0), X, y).predict_proba(X_TEST)[:, 1]
    baselines = expit(1.25 * X_TEST["load"]), expit(2 * EXPECTED)
    assert (
        compute_share_of_possible_gain(lambda p: log_loss(y_test, p), predictions, *baselines) > 0.6
    )


def test_leaves_lower_the_poisson_deviance_and_keep_the_total():
    (X, _, expected), rng = create_daily_table(), np.random.default_rng(2)
    y, y_test = (rng.poisson(np.exp(each / 2 + 1)) for each in (expected, EXPECTED))
    model = fit_on_leaves(KernelRegressor(loss="poisson", random_state=0), X, y)
    baselines = np.exp(X_TEST["load"] / 2 + 1.125), np.exp(EXPECTED / 2 + 1)
    share = compute_share_of_possible_gain(
        lambda p: mean_poisson_deviance(y_test, p), model.predict(X_TEST), *baselines
    )
    assert share > 0.6
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.01)


def test_leaves_lower_the_pinball_loss_and_keep_the_coverage():
    X, y, _ = create_daily_table()
    estimator = KernelRegressor(loss="quantile", quantile=0.8, random_state=0)
    predictions = fit_on_leaves(estimator, X, y).predict(X_TEST)
    baselines = X_TEST["load"] + 0.84 * np.hypot(1, NOISE_STD), EXPECTED + 0.84 * NOISE_STD
    share = compute_share_of_possible_gain(
        lambda p: mean_pinball_loss(Y_TEST, p, alpha=0.8), predictions, *baselines
    )
    assert share > 0.6
    assert np.mean(predictions >= Y_TEST) == pytest.approx(0.8, abs=0.04)


def test_a_local_term_of_one_output_leaves_another_output_alone():
    X, y, _ = create_daily_table(1500)
    smooth = X["load"] + NOISE_STD * np.random.default_rng(3).normal(size=1500)
    model = fit_on_leaves(KernelRegressor(random_state=0), X, np.column_stack([y, smooth]))
    assert count_local_terms(model) > 0
    # A fit on 64 landmarks and no leaves has at most this error.
    assert (
        compute_rmse(X_TEST["load"], model.predict(X_TEST)[:, 1]) < NOISE_STD * (64 / 1500) ** 0.5
    )


@pytest.mark.parametrize(
    ("residual_noise", "expected"), [([0, 0], ("leaves", 512)), ([1e3, 0], ("cap", 1024))]
)
def test_few_landmarks_with_leaves_stay_unless_more_promise_as_much(
    monkeypatch, residual_noise, expected
):
    def select_landmark_count(data, config, alpha):
        return config.n_components or 1024, "cap"

    for module in (few_landmarks, factory):
        monkeypatch.setattr(module, "select_landmark_count", select_landmark_count)
    monkeypatch.setattr(
        few_landmarks, "estimate_residual_noise", lambda *_: np.array(residual_noise)
    )
    rng = np.random.default_rng(0)
    X, y, _ = create_daily_table()
    X["price"], X["store"] = rng.normal(size=len(y)), pd.Categorical(rng.integers(300, size=len(y)))
    y += X["price"] * rng.normal(size=300)[X["store"].astype(int)]
    model = fit_on_leaves(KernelRegressor(random_state=0), X, y)
    assert (model.report_.stopped_by, len(model.landmarks_)) == expected

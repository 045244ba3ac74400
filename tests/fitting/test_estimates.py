"""What a self-tuned fit estimates, under each loss and weighting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from sklearn.metrics.pairwise import rbf_kernel

import kernpress
from kernpress import KernelClassifier, KernelRegressor

SEEDS = range(3)


def create_regressor(**parameters):
    return KernelRegressor(random_state=0, n_jobs=1, **parameters)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2, axis=0))


def sample_wave(rng, row_count):
    X = rng.uniform(size=(row_count, 2))
    return X, np.sin(4 * X[:, 0]) + X[:, 1]


@pytest.mark.parametrize("seed", SEEDS)
def test_rare_large_claims_stay_in_the_mean(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(3000, 3))
    y = rng.normal(100, 10, 3000) + (rng.random(3000) < 0.03) * rng.uniform(3000, 9000, 3000)
    predictions = create_regressor().fit(X[:600], y[:600]).predict(X[600:])
    assert predictions.mean() == pytest.approx(y[:600].mean(), rel=0.1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_simulators_best_run_is_kept(seed):
    X, y = sample_wave(np.random.default_rng(seed), 80)
    y -= 20 * np.exp(-np.sum((X - X[0]) ** 2, axis=1) / 0.02**2)
    mean, std = create_regressor(uncertainty=True).fit(X, y).predict(X[:1], return_std=True)
    # Either the run is interpolated, or the model admits that it is unsure of it.
    assert abs(mean[0] - y[0]) < 1 or std[0] > 0.1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_few_extreme_targets_do_not_hide_the_relevant_column(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(700, 4))
    y = np.sin(6 * X[:, 0]) + rng.normal(0, 0.1, 700)
    y[:2] += [300, -300]
    gamma = create_regressor().fit(X, y).gamma_
    assert gamma[0] > 3 * gamma[1:].max()


@pytest.mark.parametrize("code", [-999, 9999, -99.99, np.float32(999.9)])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_sentinel_is_a_missing_target(code, loss):
    rng = np.random.default_rng(0)
    X, y = sample_wave(rng, 120)
    y += rng.normal(0, 0.1, 120)
    expected = create_regressor(loss=loss).fit(X[20:], y[20:]).predict(X)
    y[:20] = code
    with pytest.warns(UserWarning, match="in row 0.*20 in all"):
        assert_allclose(create_regressor(loss=loss).fit(X, y).predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_negative_sentinel_is_a_missing_target_under_a_log_link(loss):
    rng = np.random.default_rng(0)
    X, truth = sample_wave(rng, 120)
    y = rng.gamma(20, np.exp(truth) / 20)
    expected = create_regressor(loss=loss).fit(X[20:], y[20:]).predict(X)
    y[:20] = -999
    with pytest.warns(UserWarning, match="20 in all"):
        model = create_regressor(loss=loss).fit(X, y)
    assert_allclose(model.predict(X), expected, rtol=1e-5)
    compressed = kernpress.compress(model, X, y, n_components=10)
    assert compute_rmse(compressed.predict(X), expected) < compute_rmse(y[20:], expected[20:])
    with pytest.raises(ValueError, match="got -999 in row 0"):
        create_regressor(loss=loss, alpha=1.0).fit(X, y)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sentinel_leaves_the_other_outputs_of_its_row(seed):
    rng = np.random.default_rng(seed)
    X, truth = sample_wave(rng, 500)
    truth = truth[:, None] * rng.uniform(1, 2, 8)
    y = truth[:80] + rng.normal(0, 0.1, (80, 8))
    clean = compute_rmse(create_regressor().fit(X[:80], y).predict(X[80:]), truth[80:])
    y[np.arange(80), np.arange(80) % 8] = -999  # every row has one
    with pytest.warns(UserWarning, match="80 in all"):
        model = create_regressor().fit(X[:80], y)
    # An eighth fewer rows raises the error of an average by 7%.
    assert compute_rmse(model.predict(X[80:]), truth[80:]).mean() < 1.25 * clean.mean()


def test_intervals_keep_their_coverage_in_an_output_with_many_sentinels():
    rng = np.random.default_rng(0)
    X, truth = sample_wave(rng, 2300)
    y = truth[:, None] * [1, -1] + rng.normal(0, 0.2, (2300, 2))
    y[:150, 0] = -999
    with pytest.warns(UserWarning, match="150 in all"):
        model = create_regressor(uncertainty=True).fit(X[:300], y[:300])
    low, high = model.predict_interval(X[300:]).transpose(2, 0, 1)
    # Two standard errors of a quantile of 150 errors.
    assert_allclose(((low < y[300:]) & (y[300:] < high)).mean(axis=0), 0.9, atol=0.05)


def test_an_output_with_many_sentinels_is_as_accurate_as_a_fit_on_its_other_rows():
    rng = np.random.default_rng(0)
    X, truth = sample_wave(rng, 700)
    y = np.c_[truth, X[:, 1] ** 2][:200] + rng.normal(0, 0.1, (200, 2))
    expected = create_regressor().fit(X[100:200], y[100:, 0]).predict(X[200:])
    y[:100, 0] = -999
    with pytest.warns(UserWarning, match="100 in all"):
        actual = create_regressor().fit(X[:200], y).predict(X[200:])[:, 0]
    assert compute_rmse(actual, truth[200:]) < 1.25 * compute_rmse(expected, truth[200:])


def test_certify_leaves_out_rows_with_a_sentinel():
    X, truth = sample_wave(np.random.default_rng(0), 200)
    y = np.where(np.arange(200) < 10, -999, truth)
    with pytest.warns(UserWarning, match="10 in all"):
        certificate = kernpress.certify(create_regressor(), X, y)
    assert compute_rmse(certificate.model.predict(X), truth) < 0.1 * truth.std()
    assert certificate.risk_bound < np.ptp(truth) ** 2


def test_each_output_has_its_own_limit_under_a_log_link(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (100, 1))
    y = rng.gamma(20, np.exp(3 * X) * [1, 1000] / 20)
    model = create_regressor(kernel="linear", loss="gamma").fit(X, y)
    kernpress.save(model, tmp_path / "model")
    for each in (model, kernpress.load(tmp_path / "model")):
        assert_array_equal(each.predict([[5.0]]), [5 * y.max(axis=0)])
    X_test = rng.uniform(-1, 1, (50, 1))
    certified = kernpress.certify_holdout(model, X_test, np.ones((50, 2)), y_range=(0, 1000)).model
    assert_array_equal(certified.predict([[5.0]]), [[5 * y[:, 0].max(), 1000]])


def test_uncertainty_under_a_log_link_follows_the_clipped_prediction():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (100, 1))
    y = rng.gamma(20, np.exp(3 * X[:, 0]) / 20)
    model = create_regressor(kernel="linear", loss="gamma", uncertainty=True).fit(X, y)
    (mean,), (std,) = model.predict([[5.0]], return_std=True)
    low, high = model.predict_interval([[5.0]])[0]
    assert mean == 5 * y.max()
    assert std < mean
    assert low < 0.9 * high


@pytest.mark.parametrize(
    ("value", "scale", "parameters"), [(-998, 1, {}), (999, 400, {}), (-999, 1, {"alpha": 1.0})]
)
def test_other_extreme_values_are_real(value, scale, parameters):
    X, y = sample_wave(np.random.default_rng(0), 100)
    y = np.append(value, scale * y[1:])
    predictions = create_regressor(**parameters).fit(X, y).predict(X)
    assert predictions.mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("seed", SEEDS)
def test_balanced_class_weights_give_the_recall_of_logistic_regression(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(21_000, 5))
    y = rng.random(len(X)) < expit(X[:, 0] + X[:, 1] / 2 - 4)
    model = KernelClassifier(class_weight="balanced", random_state=0).fit(X[:1000], y[:1000])
    reference = LogisticRegression(class_weight="balanced").fit(X[:1000], y[:1000])
    actual, expected = (each.predict(X[1000:]) for each in (model, reference))
    # Two standard errors of a recall that is estimated from about 30 positive rows.
    for is_class in (y[1000:], ~y[1000:]):
        assert actual[is_class].mean() == pytest.approx(expected[is_class].mean(), abs=0.17)


@pytest.mark.parametrize("loss", ["auto", "log_loss", "squared_error"])
@pytest.mark.parametrize("weights", [[1, 5], [2, 1, 0.3]])
def test_class_weights_multiply_the_calibrated_probabilities(loss, weights):
    rng = np.random.default_rng(0)
    y = rng.integers(len(weights), size=150)
    X = rng.normal(size=(150, 2)) + y[:, None]
    model = KernelClassifier(loss=loss, random_state=0)
    expected = model.fit(X, y).predict_proba(X) * weights
    model.set_params(class_weight=dict(enumerate(weights))).fit(X, y)
    assert_allclose(model.predict_proba(X), expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_log_probabilities_are_finite_where_probabilities_underflow(is_multilabel):
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = KernelClassifier("linear", alpha=0.1).fit(X, X > 0 if is_multilabel else X.argmax(1))
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert model.predict_proba(1e5 * X).min() == 0
    assert np.isfinite(model.predict_log_proba(1e5 * X)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_poisson_fit_with_exposure_finds_the_slope_and_the_total(seed):
    rng = np.random.default_rng(seed)
    X, exposure = rng.normal(size=(2000, 4)), rng.uniform(0.003, 1, 2000)
    counts = rng.poisson(exposure * 0.1 * np.exp(0.6 * X[:, 0]))
    rates = create_regressor(loss="poisson").fit(X, counts / exposure, exposure).predict(X)
    slope = np.polyfit(X[:, 0], np.log(rates), 1)[0]
    assert slope == pytest.approx(0.6, abs=2 / np.sqrt(counts.sum()))  # two standard errors
    assert rates @ exposure == pytest.approx(counts.sum(), rel=1e-4)  # float32 kernel values


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_an_exponential_link_stays_bounded_far_outside_the_data(loss):
    rng = np.random.default_rng(0)
    X = rng.uniform(30, 150, (200, 2))
    y = np.exp(7 + X[:, 0] / 80 + rng.normal(0, 0.2, 200))
    predictions = create_regressor(loss=loss).fit(X, y).predict([[1500, 50], [1e6, 50]])
    assert predictions.max() < 10 * y.max()


def sample_unequal_noise(rng, X):
    return (0.1 + 2 * X[:, 1]) * rng.normal(size=len(X))


def sample_mostly_zeros(rng, X):
    return (rng.random(len(X)) < 0.05 + 0.3 * X[:, 0]) * rng.exponential(100, len(X))


@pytest.mark.parametrize("sample_targets", [sample_unequal_noise, sample_mostly_zeros])
def test_a_quantile_without_a_trend_in_the_median_is_no_worse_than_boosting(sample_targets):
    losses = []
    for rng in map(np.random.default_rng, SEEDS):
        X = rng.uniform(size=(10_000, 3))
        y, options = sample_targets(rng, X), {"loss": "quantile", "quantile": 0.9}
        boosting = HistGradientBoostingRegressor(max_depth=2, max_iter=30, **options)
        models = (each.fit(X[:600], y[:600]) for each in (create_regressor(**options), boosting))
        losses.append([mean_pinball_loss(y[600:], m.predict(X[600:]), alpha=0.9) for m in models])
    actual, expected = np.mean(losses, axis=0)
    assert actual <= expected


@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie", 1.3), ("tweedie", 1)])
@pytest.mark.parametrize("n_components", ["all", 20])
def test_tweedie_losses_match_a_generalised_linear_model(loss, power, n_components):
    rng = np.random.default_rng(0)
    X, log_means = sample_wave(rng, 150)
    y = 40 * rng.gamma(2, np.exp(log_means)) * (rng.random(150) < (1 if power == 2 else 0.7))
    weights = rng.uniform(0.5, 2, 150)
    given = {"kernel": "rbf", "gamma": 4.0, "alpha": 0.3, "n_components": n_components, "tol": 1e-7}
    model = create_regressor(loss=loss, tweedie_power=power, **given).fit(X, y, weights)
    values, vectors = np.linalg.eigh(rbf_kernel(model.landmarks_, gamma=4))
    whitener = vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])
    features = rbf_kernel(X, model.landmarks_, gamma=4) @ whitener
    reference = TweedieRegressor(
        power=power, link="log", alpha=0.3 / weights.sum(), solver="newton-cholesky", tol=1e-12
    )
    assert_allclose(model.predict(X), reference.fit(features, y, weights).predict(features), 1e-5)
    loss_values = model._create_loss().compute_value(np.log(model.predict(X))[:, None], y[:, None])
    expected = mean_tweedie_deviance(y, model.predict(X), power=power) / 2
    assert loss_values.mean() == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_tuned_tweedie_fits_have_calibrated_intervals_and_can_be_saved(loss, tmp_path):
    rng = np.random.default_rng(0)
    X, log_means = sample_wave(rng, 4000)
    y = rng.gamma(4, np.exp(2 * log_means) / 4)
    model = create_regressor(loss=loss, tweedie_power=1.8, uncertainty=True).fit(X[:400], y[:400])
    # Noise of relative variance 1/4, over 400 rows and 20 degrees of freedom.
    assert compute_rmse(np.log(model.predict(X)), 2 * log_means) < 1.5 * np.sqrt(20 / 400 / 4)
    low, high = model.predict_interval(X[400:]).T
    assert np.mean((low <= y[400:]) & (y[400:] <= high)) == pytest.approx(0.9, abs=0.045)
    kernpress.save(model, tmp_path / "model")
    loaded = kernpress.load(tmp_path / "model")
    assert loaded.tweedie_power == 1.8
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "gamma"}, "positive for loss='gamma', got 0 in row 1"),
        ({"loss": "tweedie", "tweedie_power": 2.5}, "tweedie_power must be from 1 to 2, got 2.5"),
    ],
)
def test_targets_and_powers_outside_the_domain_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        create_regressor(**parameters).fit(np.eye(3), [1, 0, 2])


@pytest.mark.parametrize("estimator_type", [KernelRegressor, KernelClassifier])
@pytest.mark.parametrize("variant", ["array", "frame", "groups", "cv", "landmarks"])
def test_rows_of_weight_zero_do_not_change_the_model(estimator_type, variant):
    rng = np.random.default_rng(0)
    X, y = sample_wave(rng, 200)
    y = y + rng.normal(0, 0.3, 200) > 1
    is_kept = rng.random(200) < 0.5
    X[~is_kept, 1] = np.where(rng.random((~is_kept).sum()) < 0.5, np.nan, 50)
    if variant == "frame":
        levels = np.where(is_kept, rng.choice(["b", "c", "d"], 200), "a")
        X = pd.DataFrame(X, columns=["u", "v"]).assign(level=levels)
    groups = np.arange(200) // 2 if variant == "groups" else None
    model = estimator_type(n_components=20 if variant == "landmarks" else "auto", random_state=0)
    model.set_params(cv=3 if variant == "cv" else None)
    predict = getattr(model, "predict_proba", model.predict)
    model.fit(X[is_kept], y[is_kept], groups=None if groups is None else groups[is_kept])
    expected = predict(X[is_kept])
    model.fit(X, y, 1.0 * is_kept, groups)
    assert_allclose(predict(X[is_kept]), expected, atol=1e-7)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson"])
def test_targets_need_not_be_contiguous(loss):
    table = np.random.default_rng(0).uniform(size=(50, 5))
    model = create_regressor(loss=loss, uncertainty=True)
    expected = model.fit(table[:, :3], table[:, 4].copy()).predict_interval(table[:, :3])
    assert_array_equal(
        model.fit(table[:, :3], table[:, 4]).predict_interval(table[:, :3]), expected
    )
    model = create_regressor(loss=loss).fit(table[:, :3], np.asfortranarray(table[:, 3:]))
    small = kernpress.compress(model, table[:, :3], np.asfortranarray(table[:, 3:]), n_components=5)
    assert small.predict(table[:, :3]).shape == (50, 2)

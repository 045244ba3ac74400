"""Kinds of data that people really have, under default settings."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from simulators import sample_runs
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from kernpress import KernelClassifier, KernelRegressor

SEEDS = range(3)
# The test RMSE at which the estimation error equals the noise of 1. A constant has 5.
MAX_FRIEDMAN_RMSE = np.sqrt(2)


def fit_regressor(X, y, **parameters):
    return KernelRegressor(random_state=0, **parameters).fit(X, y)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2, axis=0))


def sample_friedman(seed, n=600):
    """Training rows and targets with noise 1, then the same for a test. A clean fit has 1.1."""
    rng = np.random.default_rng(seed)
    X = rng.random((n + 2000, 6))
    a, b, c, d, e, _ = X.T
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=len(X))
    return X[:n], y[:n], X[n:], y[n:]


def sample_fingerprints(seed, n=300):
    rng = np.random.default_rng(seed)
    X = (rng.random((n, 2048)) < 0.02).astype(float)
    return X, X @ rng.normal(size=2048)


@pytest.mark.parametrize("seed", SEEDS[:1])
def test_a_column_set_on_20_rows_of_40000_keeps_its_effect(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.random((40_000, 3)), rng.permutation(40_000) < 20])
    y = np.sin(3 * X[:, 0]) + X[:, 1] + 5 * X[:, 3] + 0.1 * rng.normal(size=len(X))
    model, queries = fit_regressor(X, y), np.column_stack([rng.random((200, 3)), np.ones(200)])
    effect = model.predict(queries) - model.predict(queries * [1, 1, 1, 0])
    assert effect.mean() == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_column_that_is_constant_up_to_rounding_is_constant(seed):
    rng = np.random.default_rng(seed)
    a = rng.uniform(1, 100, 600)
    X = np.column_stack([rng.random((600, 2)), a * 0.3 / a])
    y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.02 * rng.normal(size=600)
    X[seed, 2] = np.nextafter(0.3, 1)
    assert fit_regressor(X[:300], y[:300]).score(X[300:].astype(np.float32), y[300:]) > 0.99


@pytest.mark.parametrize("seed", SEEDS)
def test_near_duplicates_count_as_duplicates(seed):
    X, y, *test = sample_friedman(seed, 300)
    near = np.repeat(X, 4, axis=0) + 1e-7 * np.random.default_rng(seed).normal(size=(1200, 6))
    error = compute_rmse(fit_regressor(near, np.repeat(y, 4)), *test)
    assert error < min(1.03 * compute_rmse(fit_regressor(X, y), *test), MAX_FRIEDMAN_RMSE)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_noise_of_a_discrete_table_is_its_test_error(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(5, size=(6500, 2)).astype(float)
    y = np.rint(X[:, 0] + 2 * np.sin(X[:, 1]) + 0.7 * rng.normal(size=len(X)))
    model = fit_regressor(X[:1500], y[:1500], uncertainty=True)
    assert model.noise_variance_ == pytest.approx(
        compute_rmse(model, X[1500:], y[1500:]) ** 2, rel=0.2
    )
    assert model.noise_variance_ == pytest.approx(0.7**2 + 1 / 12, rel=0.2)  # rounding adds 1/12


def test_weak_inputs_are_kept_at_30_rows():
    errors = []
    for seed in range(5):
        X = np.random.default_rng(seed).random((1030, 8))
        y = np.exp(2 * X[:, 0]) * (1 + 0.2 * X[:, 1:5].sum(axis=1))
        errors.append(compute_rmse(fit_regressor(X[:30], y[:30]), X[30:], y[30:]) / y.std())
    assert np.median(errors) < 0.03


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("name", "n"), [("borehole", 30), ("wing_weight", 100), ("branin", 20)])
def test_few_runs_of_a_simulator_are_fitted_as_a_gaussian_process_would(name, n):
    errors = []
    for seed in range(5):
        X, y, *test = sample_runs(name, n, seed)
        matern = gp.Matern(np.full(X.shape[1], 0.5), (0.1, 1e3), nu=2.5)
        process = GaussianProcessRegressor(
            gp.ConstantKernel(1, (0.1, 1e5)) * matern, normalize_y=True
        )
        reference = make_pipeline(MinMaxScaler(), process).fit(X, y)
        errors.append([compute_rmse(fit_regressor(X, y), *test), compute_rmse(reference, *test)])
    error, reference_error = np.median(errors, axis=0)
    assert error < 1.05 * reference_error


@pytest.mark.parametrize(("n", "cycles"), [(300, 20), (300, 40), (1000, 60), (5000, 100)])
def test_fast_cycles_are_not_taken_for_noise(n, cycles):
    x, queries = np.linspace(0, 1, n)[:, None], np.random.default_rng(0).random((1000, 1))
    y = np.sin(2 * np.pi * cycles * x[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=n)
    assert (
        compute_rmse(fit_regressor(x, y), queries, np.sin(2 * np.pi * cycles * queries[:, 0]))
        < 0.075
    )


def test_eight_rows_of_a_fast_sine_give_no_false_certainty():
    x, queries = np.linspace(0, 1, 8)[:, None], np.linspace(0, 1, 200)[:, None]
    model = fit_regressor(x, np.sin(18 * x[:, 0]), uncertainty=True)
    error = compute_rmse(model, queries, np.sin(18 * queries[:, 0]))
    assert error / 3 < np.sqrt(np.mean(model.predict(queries, return_std=True)[1] ** 2)) < 3 * error


@pytest.mark.parametrize("seed", SEEDS)
def test_a_trend_is_extrapolated(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, (200, 1))
    y = 2 * x[:, 0] + 1 + 0.5 * rng.normal(size=200)
    (mean,), (std,) = fit_regressor(x, y, uncertainty=True).predict([[20]], return_std=True)
    assert abs(mean - 41) < min(2 * std + 0.5, 2)
    assert mean == pytest.approx(LinearRegression().fit(x, y).predict([[20]])[0], rel=0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_skewed_columns(seed):
    X, y, queries, truth = sample_friedman(seed)
    X, queries = (np.exp(2 * scipy.special.ndtri(each)) for each in (X, queries))
    assert compute_rmse(fit_regressor(X, y), queries, truth) < 1.3


@pytest.mark.parametrize(("n", "digits"), [(600, 9), (600, 0), (100, 9)])
def test_a_gross_outlier_is_named_and_left_out(n, digits):
    X, y, *test = sample_friedman(n + digits, n)
    y = y.round(digits)
    y[17] = -999
    with pytest.warns(UserWarning, match="-999 in row 17"):
        assert compute_rmse(fit_regressor(X, y), *test) < 1.5


@pytest.mark.parametrize("seed", SEEDS)
def test_a_skewed_target_keeps_its_mean(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 4))
    y = np.exp(2 * X[:, 0] + rng.normal(size=2000))
    predictions, expected = fit_regressor(X, y).predict(X), np.exp(2 * X[:, 0] + 0.5)
    assert predictions.mean() == pytest.approx(y.mean(), rel=0.03)
    assert np.std(predictions - expected) < expected.std() / 2


def test_a_rare_kind_of_row_with_a_huge_target_is_no_outlier():
    X, y, *_ = sample_friedman(0)
    X[:, 5] = np.arange(600) < 8
    y += 1000 * X[:, 5]
    assert fit_regressor(X, y).predict(X[:8]) == pytest.approx(y[:8], rel=0.01)


def test_unlike_outputs_are_fitted_as_well_as_alone():
    rng, n = np.random.default_rng(0), 300
    X = rng.uniform(-1, 1, (n + 1000, 4))
    Y = np.column_stack([np.sin((2 + 3 * j) * X[:, 2 * j]) * X[:, 2 * j + 1] for j in (0, 1)])
    Y = Y / Y.std(axis=0) + 0.1 * rng.normal(size=Y.shape)
    alone = [compute_rmse(fit_regressor(X[:n], y[:n]), X[n:], y[n:]) for y in Y.T]
    together = compute_rmse(fit_regressor(X[:n], Y[:n]), X[n:], Y[n:])
    assert (together < 1.1 * np.array(alone)).all()
    assert (together < 0.1 * np.sqrt(2)).all()  # the estimation error is below the noise


@pytest.mark.parametrize("kernel", ["polynomial", "arccos"])
def test_an_offset_does_not_harm_a_product_kernel(kernel):
    X, y, queries, truth = sample_friedman(0)
    offset = np.array([1.7e9, 0, 0, 0, 0, 0])
    shifted = compute_rmse(fit_regressor(X + offset, y, kernel=kernel), queries + offset, truth)
    assert shifted < 1.05 * compute_rmse(fit_regressor(X, y, kernel=kernel), queries, truth)
    assert shifted < compute_rmse(LinearRegression().fit(X, y), queries, truth)


def test_a_unix_time_among_sparse_indicators_does_no_harm():
    X, y, queries, truth = sample_friedman(0)
    rng, both = np.random.default_rng(0), np.vstack([X, queries])
    plain = np.hstack([both, np.eye(1030)[rng.integers(1030, size=len(both))]])
    timed = np.hstack([plain, 1.7e9 + 3e7 * rng.random((len(both), 1))])
    rows = [scipy.sparse.csr_array(each) for each in (plain, timed)]
    without, with_time = (
        compute_rmse(fit_regressor(each[:600], y), each[600:], truth) for each in rows
    )
    assert with_time < min(2.2, 1.1 * without)


@pytest.mark.parametrize("kernel", ["auto", "tanimoto"])
def test_dense_fingerprints_are_fitted_as_sparse_ones(kernel):
    X, y = sample_fingerprints(0)
    dense, sparse = (
        fit_regressor(X, y, kernel=kernel),
        fit_regressor(scipy.sparse.csr_array(X), y, kernel=kernel),
    )
    assert isinstance(dense.landmarks_, np.ndarray) == (kernel == "auto")
    np.testing.assert_array_equal(dense.dual_coef_, sparse.dual_coef_)


def test_a_callable_kernel_is_evaluated_about_once():
    (X, y), entries = sample_fingerprints(0), []

    def compute_tanimoto(A, B):
        entries.append(len(A) * len(B))
        return A @ B.T / (A.sum(axis=1)[:, None] + B.sum(axis=1) - A @ B.T)

    fit_regressor(X, y, kernel=compute_tanimoto)
    assert sum(entries) < 1.5 * len(X) ** 2


@pytest.mark.parametrize("seed", SEEDS)
def test_a_discrete_table_gets_the_majority_of_each_level(seed):
    rng = np.random.default_rng(seed)
    levels, probabilities = rng.integers(50, size=2000), rng.random(50)
    y = rng.random(2000) < probabilities[levels]
    model = KernelClassifier(random_state=0).fit(np.eye(50)[levels], y)
    frequencies = np.bincount(levels, y) / np.bincount(levels)
    assert np.abs(model.predict_proba(np.eye(50))[:, 1] - frequencies).mean() < 0.05
    clear = np.abs(frequencies - 0.5) > 0.1
    np.testing.assert_array_equal(model.predict(np.eye(50))[clear], frequencies[clear] > 0.5)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_an_interaction_is_found_among_100_irrelevant_columns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4000, 100))
    y = X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=4000) > 0
    assert KernelClassifier(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.82


def test_a_constant_that_cancellation_blurred_is_constant():
    rng = np.random.default_rng(0)
    a, x = rng.uniform(1, 100, 400), rng.normal(size=400)
    X, y = np.column_stack([x, (a + 0.3) - a]), 2 * x + 0.1 * rng.normal(size=400)
    assert fit_regressor(X[:300], y[:300]).score(X[300:].astype(np.float32), y[300:]) > 0.99


@pytest.mark.parametrize(("n", "seed"), [(1000, 2), (530, 1)])
def test_fast_cycles_are_found_among_other_columns(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n + 300, 4))
    y = np.sin(40 * np.pi * X[:, 0])
    assert compute_rmse(fit_regressor(X[:n], y[:n] + rng.normal(0, 0.1, n)), X[n:], y[n:]) < 0.1


@pytest.mark.parametrize("as_dates", [False, True])
def test_a_linear_kernel_sees_past_a_time_in_seconds(as_dates):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=400), "t": 1.6e9 + 2e7 * rng.normal(size=400)})
    y = 2 * X["x"] + 0.1 * rng.normal(size=400)
    X = X.assign(t=pd.to_datetime(X["t"], unit="s")) if as_dates else X
    assert fit_regressor(X, y, kernel="linear").score(X, y) > 0.99


@pytest.mark.parametrize("intercept", [False, True])
def test_a_linear_kernel_reports_ridges_leave_one_out_error(intercept):
    X, y, *_ = sample_friedman(0, 100)
    model = fit_regressor(X, y, kernel="linear", fit_intercept=intercept)
    ridge = RidgeCV([model.alpha_], fit_intercept=intercept).fit(X, y)
    size = np.sqrt(np.mean((y - intercept * y.mean()) ** 2))
    assert model.report_.validation[0][1] == pytest.approx(np.sqrt(-ridge.best_score_) / size)


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize(("levels", "as_text"), [(2, False), (4, True), (40, False), (300, True)])
def test_a_lookup_table_gets_each_levels_mean(levels, as_text, noise):
    rng, repeat_count = np.random.default_rng(0), 20
    codes, table = (
        np.tile(np.arange(levels), repeat_count),
        rng.permutation(np.linspace(-2, 2, levels)),
    )
    X = pd.DataFrame({"x": [f"level {code}" for code in codes] if as_text else codes})
    y = table[codes] + noise * rng.normal(size=len(X))
    means = np.bincount(codes, y) / repeat_count
    # Shrinking a mean should not move it by more than its standard error.
    bound = max(noise / np.sqrt(repeat_count), 1e-6)
    assert np.sqrt(np.mean((fit_regressor(X, y).predict(X[:levels]) - means) ** 2)) < bound


def test_an_identifier_does_not_hide_duplicate_rows():
    X, y, *test = sample_friedman(0, 150)
    duplicates = pd.DataFrame(np.repeat(X, 3, axis=0)).assign(id=[f"row {i}" for i in range(450)])
    error = compute_rmse(
        fit_regressor(duplicates, np.repeat(y, 3)), pd.DataFrame(test[0]).assign(id="new"), test[1]
    )
    assert error < min(1.1 * compute_rmse(fit_regressor(X, y), *test), MAX_FRIEDMAN_RMSE)


def test_a_tables_trend_is_extrapolated_beyond_its_rows():
    rng = np.random.default_rng(0)
    x, shop = rng.uniform(0, 10, 300), rng.integers(3, size=300)
    y = 2 * x + np.sin(3 * x) + shop + 0.3 * rng.normal(size=300)
    model = fit_regressor(np.column_stack([x, shop]), y, categorical_features=[1])
    assert model.predict([[100, 0]])[0] == pytest.approx(200, rel=0.15)


def test_clusters_reveal_detail_that_random_batches_take_for_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4000, 3))
    truth = 3 * np.sin(4 * X[:, 0] + 3 * X[:, 1]) + (fine := 0.5 * np.sin(200 * X[:, 0]) * X[:, 1])
    model = fit_regressor(X[:3000], truth[:3000] + 0.05 * rng.normal(size=3000))
    assert compute_rmse(model, X[3000:], truth[3000:]) < fine.std() / 2

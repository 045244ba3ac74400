"""Kernels that users compose, the folds that tune them, and default fits of raw tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.gaussian_process import kernels as gp
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit

import kernpress
from kernpress import KernelClassifier, KernelRegressor
from kernpress.kernels import RBF, Categorical, Laplacian, Linear, Matern, Periodic, Tanimoto


def fit_regressor(X, y, groups=None, **parameters):
    return KernelRegressor(random_state=0, **parameters).fit(X, y, groups=groups)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def sample_shop_table(n, seed=0):
    """A raw table, and its targets without their noise of 0.1."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=40)
    price, shop, day = rng.lognormal(size=n), rng.integers(40, size=n), rng.integers(300, size=n)
    table = pd.DataFrame(
        {
            "price": np.where(rng.random(n) < 0.1, np.nan, price),
            "shop": [f"shop {i}" for i in shop],
            "day": pd.Timestamp("2020-01-06") + pd.to_timedelta(day, "D"),
            "open": rng.random(n) < 0.5,
            "receipt": [f"secret {seed}-{i}" for i in range(n)],
        }
    )
    clean = np.log(table["price"]).fillna(2) + effects[shop] + (day % 7 == 5)
    return table, clean.to_numpy(), clean.to_numpy() + 0.1 * rng.normal(size=n)


@pytest.fixture(scope="module")
def fitted():
    X, _, y = sample_shop_table(800)
    return fit_regressor(X, y), X, y


def test_given_parameters_give_scikit_learns_kernel():
    X = np.random.default_rng(0).normal(size=(60, 1))
    kernel = 2 * RBF(0.5) * Periodic(3.0, 0.5) + 0.5 * Matern(4.0, nu=1.5) + 3 * Linear(1.0)
    reference = (
        2 * gp.RBF(1) * gp.ExpSineSquared(1, 3) + 0.5 * gp.Matern(0.5) + 3 * gp.DotProduct(0)
    )
    model = fit_regressor(X, np.sin(X[:, 0]), kernel=kernel, alpha=0.1, fit_intercept=False)
    solution = np.linalg.solve(reference(X) + 0.1 * np.eye(60), np.sin(X[:, 0]))
    assert_allclose(model.predict(X + 0.3), reference(X + 0.3, X) @ solution, atol=1e-9)


@pytest.mark.parametrize("n", [200, 900])
def test_a_period_is_learned_and_extrapolated(n):
    t = np.linspace(0, 30, 3 * n // 2)[:, None]
    y = 0.3 * t[:, 0] + np.exp(np.sin(2 * np.pi * t[:, 0] / 1.7))
    noisy = y[:n] + 0.1 * np.random.default_rng(0).normal(size=n)
    assert (
        compute_rmse(fit_regressor(t[:n], noisy, kernel=Linear() + Periodic()), t[n:], y[n:]) < 0.1
    )


def test_parts_read_named_columns():
    (X, _, y), (queries, truth, _) = sample_shop_table(500), sample_shop_table(300, 1)
    week = Periodic(pd.Timedelta(days=7), columns="day")
    model = fit_regressor(
        X, y, kernel=Laplacian(columns="price") + Categorical(columns="shop") + week
    )
    assert compute_rmse(model, queries, truth) < 0.15
    with pytest.raises(ValueError, match="'cost'"):
        fit_regressor(X, y, kernel=RBF(columns="cost"))


def test_tanimoto_as_a_part_is_the_named_kernel():
    X = np.random.default_rng(0).poisson(0.3, (80, 30))
    y = X[:, :5].sum(axis=1)
    named, part = (fit_regressor(X, y, kernel=k, alpha=0.1) for k in ("tanimoto", 1 * Tanimoto()))
    assert_allclose(part.predict(X + 1), named.predict(X + 1), atol=1e-9)


def test_a_raw_table_is_fitted_to_about_its_noise(fitted):
    queries, truth, _ = sample_shop_table(500, 1)
    assert compute_rmse(fitted[0], queries, truth) < 0.1


@pytest.mark.filterwarnings("ignore:.*levels that the model does not know")
def test_unseen_levels_and_new_missing_values_give_average_predictions(fitted):
    model, X, y = fitted
    actual = model.predict(X.assign(shop="new", day=pd.NaT, open=None))
    assert abs(actual.mean() - y.mean()) < 0.5 and np.corrcoef(actual, y)[0, 1] > 0.6


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_a_missing_value_first_seen_by_predict_is_imputed_with_the_median(kernel):
    X = np.random.default_rng(0).random((101, 2))
    model = fit_regressor(X, X.sum(axis=1), kernel=kernel)
    assert_allclose(model.predict([[np.nan, 0.2]]), np.median(X[:, 0]) + 0.2, atol=1e-3)


def test_a_linear_model_refuses_a_new_missing_value_by_name():
    X = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["a", "b"])
    with pytest.raises(ValueError, match="column 'b' of X contains NaN"):
        fit_regressor(X, X["a"], kernel="linear").predict(X.assign(b=np.nan))


def test_the_learned_kernel_can_be_used_again(fitted):
    model, X, y = fitted
    parameters = {"kernel": model.kernel_, "gamma": model.gamma_}
    matrix = kernpress.gram(X, model.landmarks_, **parameters)
    assert_allclose(matrix @ model.dual_coef_ + model.intercept_, model.predict(X), atol=1e-8)
    again = clone(KernelRegressor(alpha=model.alpha_, **parameters)).fit(X[::-1], y[::-1])
    assert_allclose(again.predict(X), model.predict(X), atol=1e-6)


def test_importances_follow_the_variances(fitted):
    importances = dict(zip(fitted[1], fitted[0].feature_importances_, strict=True))
    assert sum(importances.values()) == pytest.approx(1)
    assert min(importances["price"], importances["shop"]) > importances["day"] > 0.02
    assert max(importances["open"], importances["receipt"]) < 0.002


def test_gradients_are_by_raw_column(fitted):
    model, X, _ = fitted
    rows = X.dropna()[:20].assign(price=np.linspace(0.5, 2, 20))
    step = model.predict(rows.assign(price=rows["price"] + 1e-7)) - model.predict(rows)
    assert_allclose(model.predict_gradient(rows)[:, 0], step / 1e-7, rtol=1e-3)


def test_files_keep_the_model_and_no_identifiers(fitted, tmp_path):
    model, X, _ = fitted
    kernpress.save(model, tmp_path / "model")
    for copy in (kernpress.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X), model.predict(X))
    assert b"secret" not in (tmp_path / "model").read_bytes() + pickle.dumps(model)


def test_a_compressed_table_takes_kilobytes(fitted, tmp_path):
    (model, X, y), (queries, truth, _) = fitted, sample_shop_table(500, 1)
    kernpress.save(kernpress.compress(model, X, y, max_bytes=4000), tmp_path / "small")
    assert (tmp_path / "small").stat().st_size <= 4000
    assert compute_rmse(kernpress.load(tmp_path / "small"), queries, truth) < 0.15


def test_a_raw_table_is_certified():
    (X, _, y), (queries, _, truth) = sample_shop_table(500), sample_shop_table(2000, 1)
    certificate = kernpress.certify(KernelRegressor(random_state=0), X, y, y_range=(-8, 8))
    assert compute_rmse(certificate.model, queries, truth) ** 2 < min(certificate.risk_bound, 0.2)


def test_a_classifier_takes_a_raw_table():
    (X, _, y), (queries, truth, _) = sample_shop_table(600), sample_shop_table(500, 1)
    model = KernelClassifier(random_state=0).fit(X, np.where(y > 0, "up", "down"))
    assert model.score(queries, np.where(truth > 0, "up", "down")) > 0.85


@pytest.mark.parametrize("subjects", [60, 150])
def test_groups_tune_for_new_subjects(subjects):
    rng = np.random.default_rng(0)
    traits, queries = rng.random((subjects, 3)), rng.random((500, 3))
    labels = np.repeat(np.arange(subjects), 6)
    X = traits[labels] + 0.01 * rng.normal(size=(len(labels), 3))
    y = 2 * X[:, 0] + rng.normal(size=subjects)[labels] + 0.05 * rng.normal(size=len(X))
    grouped, ungrouped = (
        compute_rmse(fit_regressor(X, y, each), queries, 2 * queries[:, 0])
        for each in (labels, None)
    )
    assert grouped < min(0.35, ungrouped)


def test_folds_in_time_tune_for_the_future():
    rng = np.random.default_rng(0)
    drift = np.convolve(rng.normal(size=(839)), np.ones(40) / 40**0.5, "valid")
    slow = np.convolve(rng.normal(size=(839)), np.ones(40) / 40**0.5, "valid")
    X = np.column_stack([rng.normal(size=800), slow, np.roll(slow, 300), np.roll(slow, 150)])
    y = X[:, 0] + drift
    errors = [
        compute_rmse(fit_regressor(X[:500], y[:500], cv=cv), X[500:], X[500:, 0])
        for cv in (TimeSeriesSplit(), None)
    ]
    assert errors[0] < min(errors[1], X[500:, 0].std())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "groups must have one label for each of X's 30 rows"),
        ({"cv": LeaveOneOut()}, "cv must give 1 to 20 splits"),
        ({"cv": [([0, 1], [99])]}, "cv must give indices among X's 30 rows"),
    ],
)
def test_bad_groups_and_folds_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_regressor(np.arange(30.0)[:, None], np.arange(30.0), **options)


def test_a_number_of_folds_keeps_sorted_classes_in_each():
    X, y = load_iris(return_X_y=True)
    model = KernelClassifier(cv=3, random_state=0).fit(X, y)
    assert model.predict_proba(X)[np.arange(150), y].mean() > 0.85


def test_the_spectrum_of_a_learned_kernel(fitted):
    model, X, _ = fitted
    actual = kernpress.spectrum(X, kernel=model.kernel_, gamma=model.gamma_, n_components=800)
    dense = np.linalg.eigvalsh(kernpress.gram(X, kernel=model.kernel_) / len(X))[::-1]
    assert_allclose(actual.eigenvalues[:20], dense[:20], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:y has all-nines values")
def test_compress_leaves_out_what_fit_did():
    (X, _, y), (queries, truth, _) = sample_shop_table(400), sample_shop_table(500, 1)
    y[17] = -999
    assert (
        compute_rmse(kernpress.compress(fit_regressor(X, y), X, y, n_components=60), queries, truth)
        < 0.2
    )

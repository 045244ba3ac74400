"""Shapley values equal those of the definition, evaluated on every coalition."""

import gc
import io
import signal
import sys
import time
import weakref
from contextlib import redirect_stderr
from functools import cache
from math import factorial
from types import SimpleNamespace
from unittest import mock

import dask.dataframe as dd
import local_problems
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel

import kernpress
from kernpress import KernelClassifier, KernelRegressor, explain
from kernpress.backends import shapley
from kernpress.backends.shapley import BoxedLandmarks, Method, ProductMixture
from kernpress.inspection.shapley.coalitions import CoalitionExplainer
from kernpress.kernels import RBF, Categorical, Linear, Matern, Periodic


def enumerate_values(predict, rows, background):
    """Return (n, d, ...) values as weighted sums of each column's marginal contributions."""
    d = rows.shape[1]
    coalitions = np.arange(2**d)
    is_member = (coalitions[:, None] >> np.arange(d)) & 1 == 1
    weights = np.array([factorial(m) * factorial(d - 1 - m) / factorial(d) for m in range(d)])
    values = []
    for x in rows:
        game = np.mean([predict(np.where(is_member, x, b)) for b in background], axis=0)
        for j in range(d):
            without = coalitions[~is_member[:, j]]
            values.append(
                weights[is_member[without].sum(1)] @ (game[without + 2**j] - game[without])
            )
    return np.reshape(values, (len(rows), d, *game.shape[1:]))


def create_problem(d, n=150):
    X = np.random.default_rng(d).normal(size=(n, d))
    return X, np.sin(X[:, 0] * X[:, 1]) + X[:, -1] * X[:, 0] * X[:, 2] + X.sum(axis=1) / d


def assert_matches_enumeration(model, rows, background, tolerance, predict=None):
    predict = predict or model.predict
    explanation = explain(model, rows, background)
    expected = enumerate_values(predict, rows, background)
    assert_allclose(explanation.values, expected, rtol=0, atol=tolerance)
    assert_allclose(explanation.base_values[0], predict(background).mean(axis=0), atol=1e-8)
    assert_allclose(explanation.base_values + explanation.values.sum(1), predict(rows), atol=1e-8)


@cache
def create_table():
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame(
        {
            "size": rng.lognormal(size=n),
            "shop": rng.choice(list("abcdefghijklmnopqrst"), n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=n), "D"),
            "age": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "constant": 1.0,
            "email": [f"user{i}@example.com" for i in range(n)],
        }
    )
    y = (
        np.log(X["size"]) * (1 + (X["shop"] < "f"))
        + X["age"].isna()
        + (X["day"].dt.day_of_week > 4)
    )
    return X, y.to_numpy() + rng.normal(0, 0.1, n)


@cache
def fit_table_model():
    return KernelRegressor(random_state=0).fit(*create_table())


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("method", "d", "has_boxes"),
    [
        *((Method("enumeration"), d, False) for d in (1, 2, 3, 4, 6)),
        *((Method("endpoints"), d, False) for d in (3, 4)),
        (Method("quadrature", 2), 4, False),
        (Method("quadrature", 4), 5, True),
        (Method("enumeration"), 5, True),
    ],
)
def test_each_method_of_the_core_is_exact_up_to_its_order(isa, method, d, has_boxes, precision):
    rng, f, s = np.random.default_rng(0), 2 * d + 1, 45
    columns, distances = np.arange(f) % d, np.arange(f) % 3
    kernel = ProductMixture(
        columns,
        distances,
        rng.random(f),
        rng.random(f) < 0.5,
        np.array([0.5, 2]),
        np.array([2, -1]),
    )
    # Ragged tiles and groups, and once more background rows than the quadrature holds.
    background_count = 67 if method == Method("quadrature", 2) else 18
    Z, rows, background = (rng.integers(3, size=(n, d)) / 2 for n in (s, 5, background_count))
    landmarks = BoxedLandmarks.without_bounds(Z[:, columns], rng.normal(size=(s, 2)))
    if has_boxes:
        lower = np.where(rng.random((3, f)) < 0.15, 0, -np.inf)
        upper = np.where(rng.random((3, f)) < 0.15, 0.5, np.inf)
        landmarks = landmarks._replace(starts=np.array([0, 3, 20, s]), lower=lower, upper=upper)

    def predict(points):
        features = points[:, None, columns]
        differences = np.abs(features - landmarks.features)
        exponents = (
            np.choose(distances, [differences**2, differences, differences > 0]) * kernel.gamma
        )
        scales = np.where(kernel.is_scaled[:, None], kernel.scales, 1)
        is_inside = ((landmarks.lower < features) & (features <= landmarks.upper)).all(axis=2)
        masks = is_inside.repeat(np.diff(landmarks.starts), axis=1)
        return (masks * (np.exp(-exponents @ scales) @ kernel.weights)) @ landmarks.coefficients

    values = shapley.compute_shapley_values(
        kernel, landmarks, rows[:, columns], background[:, columns], method, precision, 1
    )
    expected = enumerate_values(predict, rows[[0, -1]], background)
    assert np.abs(expected).max() > 0.01
    assert_allclose(values[[0, -1]], expected, rtol=0, atol=100 * np.finfo(precision).eps)


@pytest.mark.parametrize("kernel", [*kernpress.backends.records.MEASURES, rbf_kernel])
def test_every_kernel_is_within_a_percent_of_enumeration(kernel):
    X, y = create_problem(5)
    gamma = "auto" if kernel in ("linear", "tanimoto", rbf_kernel) else 0.2
    model = KernelRegressor(kernel, gamma=gamma, alpha=0.01).fit(X[10:], y[10:])
    assert_matches_enumeration(model, X[8:12], X[:3], 0.01 * y.std())


@pytest.mark.parametrize(
    ("kernel", "gamma"),
    [("rbf", 0.01), ("rbf", 1.0), ("laplacian", 0.3), ("matern52", 0.1), ("matern12", 0.1)],
)
@pytest.mark.parametrize("d", [8, 11])
def test_the_refined_approximations_of_more_columns_stay_within_a_percent(kernel, gamma, d):
    X, y = create_problem(d)
    model = KernelRegressor(kernel, gamma=gamma, alpha=0.01).fit(X[10:], y[10:])
    assert_matches_enumeration(model, X[9:12], X[:4], 0.01 * y.std())


def test_sampled_permutations_are_exact_for_interactions_of_two_columns():
    X, y = create_problem(11, 30)
    model = KernelRegressor("polynomial", degree=2, gamma=0.1, alpha=0.1).fit(X, y)
    assert_matches_enumeration(model, X[:1], X[5:7], 1e-9)


@pytest.mark.parametrize(
    "kernel",
    [
        Matern(0.3) * RBF(0.1, columns=[0, 1]) * Categorical(1.0, columns=3)
        + Periodic(2, columns=1),
        Linear(1.0, columns=[0, 2]) * Periodic(3, columns=1) + Matern(0.2) * Matern(0.1, nu=1.5),
    ],
)
def test_composed_kernels_match_enumeration(kernel):
    X, y = create_problem(4, 80)
    X[:, 3] = X[:, 3].round()
    model = KernelRegressor(kernel, alpha=0.01, random_state=0).fit(X, y)
    assert_matches_enumeration(model, X[:4], X[5:9], 0.01 * y.std())


def test_a_noise_free_model_and_a_distant_row_stay_within_a_percent():
    X = np.random.default_rng(0).random((120, 3))
    y = np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2
    model = KernelRegressor("matern52", gamma=0.05, alpha=1e-9).fit(X, y)
    rows = np.vstack([X[:2], [[0.5, 0.5, 0.5], [6, 0.5, -4], [1e30, 0, 0]]])
    expected = enumerate_values(model.predict, rows, X[5:9])
    assert_allclose(explain(model, rows, X[5:9]).values, expected, atol=0.01 * y.std())


def test_the_default_kernel_on_a_raw_table_matches_enumeration():
    (X, y), model = create_table(), fit_table_model()
    points = model.model_.columns.encode(X)
    expected = enumerate_values(
        lambda rows: model.model_.compute_raw_scores(rows, 1)[:, 0], points[:6], points[10:20]
    )
    explanation = explain(model, X[:6], X[10:20])
    assert_allclose(explanation.values, expected, rtol=0, atol=0.01 * y.std())
    assert_array_equal(explanation.values[:, 4:], 0)
    assert explanation.feature_names == list(X)
    assert pd.Series(explanation.data[0], X.columns).equals(X.iloc[0])


def test_a_row_is_explained_alike_in_every_form_and_keeps_an_unseen_level():
    model, row = fit_table_model(), create_table()[0][1:2].assign(shop="new")
    expected = explain(model, row)
    record = row.drop(columns="email").to_dict("records")[0]
    for form in (record, row.iloc[0], pl.from_pandas(row), dd.from_pandas(row, npartitions=1)):
        explanation = explain(model, form)
        assert_allclose(explanation.values, expected.values, atol=1e-12)
        assert explanation.data[0, 1] == "new"


def test_local_terms_on_leaves_match_enumeration():
    model, (X, y, _) = (
        local_problems.get_regressor_with_leaves(),
        local_problems.create_daily_table(),
    )
    assert len(model.model_.local_terms.leaves[0].tree.thresholds)
    points = model.model_.columns.encode(X)
    expected = enumerate_values(
        lambda rows: model.model_.compute_raw_scores(rows, 1)[:, 0], points[:9], points[10:20]
    )
    with mock.patch.object(CoalitionExplainer, "compute_values", side_effect=AssertionError):
        explanation = explain(model, X[:9], X[10:20])
    assert_allclose(explanation.values, expected, rtol=0, atol=0.01 * y.std())
    terms, deviations = model.predict_terms(X[:9], return_std=True)
    assert_allclose(terms.sum(axis=1) + model.intercept_, model.predict(X[:9]), atol=1e-5)
    assert deviations.shape == terms.shape
    assert kernpress.summarize(model).terms[-1].name.startswith("local")


def test_a_column_with_a_gamma_of_zero_gets_exactly_zero():
    X, y = create_problem(4)
    model = KernelRegressor("matern32", gamma=[0.3, 0, 0.2, 0.1], alpha=0.1).fit(X, y)
    assert_array_equal(explain(model, X[:9]).values[:, 1], 0)


def test_the_default_background_has_nearly_the_mean_score():
    (X, y), model = create_table(), fit_table_model()
    # The mean of 32 random rows has a standard error of 0.18 standard deviations.
    assert abs(explain(model, X[:1]).base_values[0] - model.predict(X).mean()) < 0.05 * y.std()


def test_values_depend_on_neither_the_other_rows_nor_the_threads():
    X, y = create_problem(12, 600)
    model = KernelRegressor("matern52", gamma=0.1, alpha=0.1, n_jobs=1).fit(X, y)
    values = explain(model, X[:21]).values
    assert_array_equal(explain(model.set_params(n_jobs=2), X[:21]).values, values)
    assert_allclose(explain(model, X[17:18]).values, values[17:18], atol=1e-12)


def test_compressed_and_loaded_models_are_explained(tmp_path):
    X, y = create_table()
    small = kernpress.compress(fit_table_model(), X, y, n_components=12)
    kernpress.save(small, tmp_path / "model")
    explanation = explain(kernpress.load(tmp_path / "model"), X[:5])
    assert_allclose(explanation.values, explain(small, X[:5]).values, atol=1e-12)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, small.predict(X[:5]), atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_classifier_is_explained_by_its_decision_function(class_count):
    X, y = create_problem(4)
    labels = np.array(list("abc"))[np.argsort(np.argsort(y)) * class_count // len(y)]
    model = KernelClassifier("rbf", gamma=0.2, alpha=0.1).fit(X, labels)
    assert_matches_enumeration(model, X[:3], X[5:8], 1e-4, model.decision_function)
    assert explain(model, X[:1]).output_names[-1] == f"score of class {'abc'[class_count - 1]!r}"


def test_outputs_of_any_scale_each_meet_the_tolerance():
    X, y = create_problem(4)
    scales = np.array([1e-60, 1, 1e60])
    model = KernelRegressor("matern52", gamma=0.2, alpha=0.1).fit(X, np.outer(y, scales))
    expected = enumerate_values(model.predict, X[:3], X[5:8])
    assert_allclose(explain(model, X[:3], X[5:8]).values / scales, expected / scales, atol=0.01)


def test_a_poisson_model_is_explained_on_the_log_scale():
    X, y = create_problem(3)
    model = KernelRegressor("rbf", gamma=0.2, alpha=1.0, loss="poisson").fit(X, np.abs(y))
    assert_matches_enumeration(model, X[:3], X[5:8], 1e-4, lambda x: np.log(model.predict(x)))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_wide_sparse_rows_get_values_only_where_they_differ_from_the_background(kernel):
    X = sparse.random_array((60, 1500), density=0.002, rng=0, format="csr")
    gamma = "auto" if kernel == "linear" else 0.5
    model = KernelRegressor(kernel, gamma=gamma, alpha=0.1).fit(X, np.arange(60.0))
    explanation = explain(model, X[:4], X[4:5])
    assert_array_equal(explanation.values[(X[:4].toarray() == X[4:5].toarray())], 0)
    assert_allclose(explanation.values.sum(axis=1), model.predict(X[:4]) - model.predict(X[4:5]))
    assert np.isfinite(explain(model, X[:1]).values).all()


def test_to_shap_passes_the_arrays_on_and_needs_shap_only_then(monkeypatch):
    explanation = explain(fit_table_model(), create_table()[0][:3])[1:]
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        explanation.to_shap()
    module = SimpleNamespace(Explanation=lambda *arrays, **options: (arrays, options))
    monkeypatch.setitem(sys.modules, "shap", module)
    (values, base_values, data), options = explanation.to_shap()
    assert (values.shape, base_values.shape, data.shape) == ((2, 6), (2,), (2, 6))
    assert options["display_data"] is explanation.data


def test_a_long_run_shows_progress_and_can_be_interrupted():
    X, y = create_problem(10, 500)
    model = KernelRegressor("matern52", gamma=0.1, alpha=0.1).fit(X, y)
    explain(model, X[:1])
    stream, start = io.StringIO(), time.process_time()
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt), redirect_stderr(stream):
            explain(model, np.tile(X, (100, 1)), verbose=True)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert time.process_time() - start < 5
    assert "explaining" in stream.getvalue()


def test_the_cached_explainer_does_not_keep_its_model_alive():
    X, y = create_problem(3)
    estimator = KernelRegressor("matern52", gamma=0.2, alpha=0.1).fit(X, y)
    explain(estimator, X[:1])
    reference = weakref.ref(estimator.model_)
    del estimator
    gc.collect()
    assert reference() is None


def test_invalid_arguments_are_refused():
    X, y = create_problem(3, 20)
    with pytest.raises(NotFittedError):
        explain(KernelRegressor(), X)
    with pytest.raises(TypeError, match="regressor or a classifier"):
        explain(kernpress.LeverageNystroem(n_components=5).fit(X), X)
    with pytest.raises(ValueError, match="precomputed"):
        explain(KernelRegressor("precomputed", alpha=1).fit(X @ X.T, y), X @ X.T)
    with pytest.raises(ValueError, match=r"(?s)has 2 features.*argument background"):
        explain(KernelRegressor("linear", alpha=1).fit(X, y), X, X[:, :2])

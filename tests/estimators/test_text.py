"""Text columns, through the estimators."""

import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import normalize

import kernpress
from kernpress import KernelClassifier, KernelRegressor
from kernpress.io.files import to_bytes
from kernpress.kernels import RBF, Text
from kernpress.model.kernel import Formula

LATIN = "abcdefghijklmnopqrstuvwxyz"
NOISE = 0.3


def generate_reviews(n, seed=0, alphabet=LATIN, word_length=5, separator=" "):
    """Return X, y and its mean, in which the words add a variance of about 1, and x about 0.5."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(each) for each in rng.choice(list(alphabet), (40, word_length))])
    effects, rng = rng.normal(size=len(words)), np.random.default_rng(seed + 1)
    indices = rng.integers(len(words), size=(n, 6))
    X = pd.DataFrame({"x": rng.uniform(-3, 3, n), "review": map(separator.join, words[indices])})
    means = np.sin(X["x"].to_numpy()) + effects[indices].sum(axis=1) / np.sqrt(6)
    return X, means + NOISE * rng.normal(size=n), means


X, y, _ = generate_reviews(300)
X_test, y_test, means_test = generate_reviews(500, seed=1)
# Without the text, the error would be about 1.
MAX_ERROR = 0.45


@cache
def fit_regressor(**parameters):
    return KernelRegressor(random_state=0, **parameters).fit(X, y)


def compute_reference_gram(train, test):
    """Return the kernel of `Text` by scikit-learn's vectorisers."""
    gram = 0
    for analyzer, lengths in (("word", (1, 2)), ("char_wb", (3, 4))):
        counts = CountVectorizer(analyzer=analyzer, ngram_range=lengths, dtype=float)
        counts = counts.fit_transform([*train, *test])
        counts.data = 1 + np.log(counts.data)
        row_counts = (counts[: len(train)] > 0).sum(axis=0).A1
        idf = (1 + np.log((1 + len(train)) / (1 + row_counts))) * (row_counts >= 3)
        vectors = normalize(counts).toarray() * idf
        block = vectors @ vectors[: len(train)].T
        gram = gram + block / block.diagonal().mean() / 2
    return gram


@pytest.mark.parametrize("n_components", ["auto", "all"])
def test_a_given_text_kernel_equals_kernel_ridge_on_reference_vectors(n_components, monkeypatch):
    if n_components == "all":
        monkeypatch.setattr("kernpress.fitting.solvers.factory.MAX_EXACT_ROWS", 10)
    kernel = 2 * Text(columns="review") + 1 * RBF(0.5, columns="x")
    options = {"fit_intercept": False, "tol": 1e-6, "uncertainty": n_components == "auto"}
    model = KernelRegressor(kernel, alpha=0.3, n_components=n_components, **options).fit(X, y)
    gram = 2 * compute_reference_gram(X["review"], X_test["review"])
    gram += rbf_kernel(pd.concat([X, X_test])[["x"]], X[["x"]], gamma=0.5)
    expected = KernelRidge(0.3, kernel="precomputed").fit(gram[: len(X)], y).predict(gram[len(X) :])
    assert model.report_.solver == {"auto": "exact", "all": "all"}[n_components]
    assert_allclose(model.predict(X_test), expected, atol=1e-4)
    if model.uncertainty:
        own = gram[: len(X)]
        expected = own - own @ np.linalg.solve(own + 0.3 * np.eye(len(X)), own)
        covariance = model.predict(X, return_cov=True)[1]
        assert_allclose(covariance / model.signal_variance_, expected, atol=1e-5)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"n_components": 24}, {"loss": "huber"}, {"loss": "quantile", "n_components": 24}],
    ids=str,
)
def test_text_is_learned_on_each_route_and_loss(parameters):
    model = fit_regressor(**parameters)
    assert root_mean_squared_error(means_test, model.predict(X_test)) < MAX_ERROR
    assert model.landmarks_.shape[1] == 2


@pytest.mark.parametrize("n_components", ["auto", 24])
@pytest.mark.parametrize(
    ("groups", "cv"),
    [(np.arange(len(X)) // 5, None), (None, TimeSeriesSplit(3))],
    ids=["groups", "cv"],
)
def test_text_is_learned_from_dependent_rows(groups, cv, n_components):
    model = KernelRegressor(n_components=n_components, cv=cv, random_state=0).fit(
        X, y, groups=groups
    )
    assert root_mean_squared_error(means_test, model.predict(X_test)) < MAX_ERROR


def test_a_learned_kernel_passes_its_text_columns_to_a_new_estimator():
    model = KernelRegressor(random_state=0).fit(X[["review"]], y - np.sin(X["x"]))
    assert isinstance(model.model_.kernel, Formula)
    refitted = KernelRegressor(model.kernel_).fit(X[["review"]], y - np.sin(X["x"]))
    expected = means_test - np.sin(X_test["x"])
    assert root_mean_squared_error(expected, refitted.predict(X_test)) < MAX_ERROR


def test_given_landmarks_are_kept_beside_text():
    landmarks = X[:12]
    model = KernelRegressor(landmarks=landmarks).fit(X, y)
    assert_array_equal(model.landmarks_[:, 0], landmarks["x"])
    assert root_mean_squared_error(means_test, model.predict(X_test)) < MAX_ERROR


def test_counts_and_classes_use_text():
    counts = np.random.default_rng(0).poisson(np.exp(y / 2 + 2))
    predictions = KernelRegressor(loss="poisson").fit(X, counts).predict(X_test)
    assert root_mean_squared_error(means_test, 2 * (np.log(predictions) - 2)) < 1.5 * MAX_ERROR
    labels, test_labels = (
        np.digitize(each, np.quantile(y, [1 / 3, 2 / 3])) for each in (y, y_test)
    )
    model = KernelClassifier(random_state=0).fit(X[["review"]], labels)
    assert log_loss(test_labels, model.predict_proba(X_test)) < 0.9 * np.log(3)


@pytest.mark.parametrize(
    ("alphabet", "word_length", "separator"),
    [
        ("".join(map(chr, range(0x4E00, 0x4E40))), 2, ""),
        ("กขคงจชดตนบัิีุู่้", 5, ""),
        ("कखगतनमािीुे", 5, " "),
    ],
    ids=["chinese", "thai", "hindi"],
)
def test_other_scripts_are_detected_and_learned(alphabet, word_length, separator):
    train, test = (generate_reviews(300, i, alphabet, word_length, separator) for i in range(2))
    model = KernelRegressor(random_state=0).fit(*train[:2])
    assert root_mean_squared_error(test[2], model.predict(test[0])) < MAX_ERROR


def test_useless_text_leaves_the_model_of_text_features_none():
    targets = np.sin(X["x"]) + NOISE * np.random.default_rng(0).normal(size=len(X))
    model, expected = (
        KernelRegressor(text_features=each, random_state=0).fit(X, targets)
        for each in ("auto", None)
    )
    assert to_bytes(model.set_params(text_features=None)) == to_bytes(expected)


def test_weights_equal_repeated_rows_in_any_order():
    weights = np.random.default_rng(0).integers(3, size=120)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(120), weights))
    weighted = KernelRegressor(random_state=0).fit(X[:120], y[:120], weights)
    repeated = KernelRegressor(random_state=0).fit(X.iloc[rows], y[rows])
    assert weighted.model_.text
    assert_allclose(weighted.predict(X_test), repeated.predict(X_test), atol=1e-5)


def test_every_form_of_input_gives_the_same_prediction():
    model, rows = fit_regressor(), X_test[:5]
    expected = model.predict(rows)
    for form in (pl.from_pandas(rows), rows.to_dict("records"), rows[["review", "x"]]):
        assert_array_equal(model.predict(form), expected)
    assert_array_equal(model.predict(rows.iloc[0].to_dict()), expected[:1])
    assert_allclose(model.predict(dd.from_pandas(rows, 2)).compute(), expected)
    with pytest.raises(ValueError, match="review"):
        model.predict(rows[["x"]])


def test_missing_empty_unseen_and_huge_cells_are_read():
    cells = [None, "", " ", "\ud800 0123 4567", "0123 " * 200_000]
    predictions = fit_regressor().predict({"x": [0.0] * 5, "review": cells})
    assert_array_equal(predictions, predictions[0])
    rows = X[:100].astype({"review": object})
    rows.loc[:4, "review"] = [*cells[:4], " ".join(X["review"]) * 100]
    assert KernelRegressor().fit(rows, y[:100]).score(X_test, y_test) > 0.5


@pytest.mark.parametrize("uncertainty", [False, True])
def test_files_and_pickles_keep_predictions_and_intervals(uncertainty, tmp_path):
    model = fit_regressor(**{"uncertainty": True} if uncertainty else {})
    kernpress.save(model, tmp_path / "model")
    for copy in (kernpress.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X_test), model.predict(X_test))
        assert_array_equal(copy.feature_importances_, model.feature_importances_)
        if uncertainty:
            assert_allclose(
                copy.predict_interval(X_test), model.predict_interval(X_test), atol=1e-8
            )


@pytest.mark.parametrize("parameters", [{}, {"n_components": 24}], ids=str)
def test_intervals_cover_new_rows(parameters):
    model = fit_regressor(uncertainty=True, **parameters)
    low, high = model.predict_interval(X_test, 0.9).T
    # Three standard errors of the coverage, from 300 calibration and 500 test rows.
    assert abs(np.mean((low < y_test) & (y_test < high)) - 0.9) < 0.066
    assert np.mean(high - low) < 3.3 * np.hypot(NOISE, MAX_ERROR)
    assert_allclose(
        model.sample_y(X_test[:5], 4000, 0).mean(1), model.predict(X_test[:5]), atol=0.03
    )


def test_importances_match_the_variances_of_the_true_effects():
    share = np.var(np.sin(X_test["x"])) / np.var(means_test)
    assert_allclose(fit_regressor().feature_importances_, [share, 1 - share], atol=0.08)


def test_the_shares_of_the_words_add_up_to_the_contribution():
    model, cell = fit_regressor().model_, X["review"][0] + " " + X["review"][0][:8]
    documents = model.read_documents({"x": 0, "review": cell})
    shares = model.text.split_by_word(1, cell)
    assert list(shares) == list(dict.fromkeys(cell.split()))
    assert_allclose(sum(shares.values()), model.text.compute_contributions(documents)[1][0])


@pytest.mark.parametrize("distinct_count", [40, 120], ids=["repeated", "unique"])
@pytest.mark.parametrize("uncertainty", [False, True])
def test_a_rare_name_or_address_is_not_stored(distinct_count, uncertainty):
    rows = X[:120].assign(review=np.resize(X["review"][:distinct_count], 120))
    rows.loc[:1, "review"] += " Ask Zbigniew at wojcik77@example.org"
    # Duplicates of a row count once.
    indices = np.append(np.arange(120), [0, 0, 1])
    model = KernelRegressor(text_features=["review"], uncertainty=uncertainty)
    model.fit(rows.iloc[indices], y[indices])
    assert model.model_.text or distinct_count == 40
    for data in (to_bytes(model), pickle.dumps(model)):
        for secret in ("zbig", "gnie", "wojc", "k77", "exam", *rows["review"][:3]):
            assert secret.lower().encode() not in data.lower()


def test_a_repeated_value_keeps_its_own_effect():
    """Both orders of the same words share all n-grams but one, which is too rare to store."""
    cells = [f"{a} {b}" for a in "abcdefg" for b in "abcdefg"] * 2
    targets = np.tile(np.random.default_rng(0).normal(size=49), 2)
    rows = pd.DataFrame({"title": cells, "x": np.arange(98.0) % 2})
    model = KernelRegressor().fit(rows, targets + 0.01 * rows["x"])
    assert model.model_.columns.text_indices == [0]
    assert model.score(rows.assign(title=rows["title"].str.upper()), targets) > 0.99


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (X["review"], True),
        ([f"{a}{b} manager" for a in "abcdefg" for b in "abcdefg"], True),
        (X["review"].astype("category"), False),
        ([f"user{i}@example.org" for i in range(100)], False),
        ([f"store {i}-1" for i in range(100)], False),
        (X["review"][:29], False),
        (X["review"][:40].repeat(10), False),
    ],
)
def test_auto_selects_many_phrases_of_which_some_are_rare(cells, expected):
    columns, _ = kernpress.data.columns.Columns.from_training_data(
        pd.DataFrame({"a": cells}), KernelRegressor()
    )
    assert bool(columns.text_indices) == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"text_features": ["absent"]}, "text_features must name columns"),
        ({"text_features": "review"}, "text_features must be 'auto', None"),
        ({"text_features": ["x"]}, "column 'x' of X must hold text"),
        ({"kernel": Text() * RBF()}, "not multiplied"),
        ({"kernel": Text(), "text_features": None}, "needs text columns"),
        ({"kernel": Text(columns="absent")}, "must be column names"),
    ],
)
def test_invalid_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        KernelRegressor(**parameters).fit(X, y)


def test_a_text_kernel_alone_ignores_the_other_columns():
    model = KernelRegressor(Text()).fit(X, y)
    assert_array_equal(model.predict(X_test), model.predict(X_test[["review"]]))
    assert model.score(X_test, y_test) > 0.4


@pytest.mark.parametrize(
    ("call", "obstacle"),
    [
        (lambda: kernpress.to_onnx(fit_regressor()), "ONNX"),
        (lambda: fit_regressor().partial_fit(X, y), "partial_fit"),
        (lambda: KernelRegressor().partial_fit(X, y), "partial_fit"),
        (lambda: KernelRegressor().fit(dd.from_pandas(X, 2), y), "Dask"),
        (lambda: KernelRegressor(device="cuda").fit(X, y), "cuda"),
    ],
)
def test_unsupported_uses_name_the_column_and_the_remedy(call, obstacle):
    with pytest.raises(ValueError, match=f"'review'.*{obstacle}.*text_features=None"):
        call()


def test_a_certificate_covers_a_model_with_text():
    labels = (y > 0).astype(float)
    certificate = kernpress.certify(KernelRegressor(random_state=0), X, labels, y_range=(0, 1))
    assert certificate.model.model_.text
    assert np.mean((certificate.model.predict(X_test) - (y_test > 0)) ** 2) < certificate.risk_bound
    # Rows that differ only in their text are no duplicates.
    rows = X[["review"]].assign(a=0)
    certificate = kernpress.certify(KernelClassifier(random_state=0), rows, y > 0)
    assert certificate.model.model_.text
    assert 1 - certificate.model.score(X_test.assign(a=0), y_test > 0) < certificate.risk_bound


def count_ngrams(model):
    return sum(len(term.ngrams) for term in model.model_.text.terms)


def test_compress_prunes_ngrams_within_max_bytes(tmp_path):
    model = fit_regressor(uncertainty=True)
    small = kernpress.compress(model, X, y, max_bytes=2200)
    kernpress.save(small, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size == small.compression_.n_bytes <= 2200
    assert count_ngrams(small) < count_ngrams(model)
    predictions = kernpress.load(tmp_path / "model").predict(X_test)
    assert_array_equal(predictions, small.predict(X_test))
    assert root_mean_squared_error(means_test, predictions) < MAX_ERROR


def test_compress_keeps_the_loss_of_a_classifier_with_text_only():
    rows = X[["review"]]
    model = KernelClassifier(random_state=0).fit(rows, y > 0)
    small = kernpress.compress(model, rows, y > 0, tol=0.05)
    assert small.compression_.n_bytes < small.compression_.original_bytes / 2
    before, after = (log_loss(y_test > 0, each.predict_proba(X_test)) for each in (model, small))
    assert after < 1.1 * before

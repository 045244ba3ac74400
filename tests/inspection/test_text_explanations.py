"""Explanations, terms and summaries of models with text columns."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from kernpress import EffectDisplay, KernelRegressor, explain, summarize
from kernpress.kernels import RBF, Categorical, Linear, Text

rng = np.random.default_rng(0)
WORDS = np.array(["".join(letters) for letters in rng.choice(list("abcdefghijkl"), (20, 5))])
INDICES = rng.integers(len(WORDS), size=(2, 200, 4))
X = pd.DataFrame({"x": rng.uniform(-3, 3, 200)})
X["review"], X["title"] = (list(map(" ".join, WORDS[each])) for each in INDICES)
HAS_WORD = (INDICES == 0).any(axis=2)
y = np.sin(X["x"].to_numpy()) + [3, -1] @ HAS_WORD + rng.normal(0, 0.1, 200)


@cache
def fit_model():
    kernel = RBF(columns="x") + Text(columns=["review", "title"])
    return KernelRegressor(kernel, uncertainty=True, random_state=0).fit(X, y)


def test_each_column_of_an_additive_model_gets_its_change_from_the_background():
    model, background = fit_model(), X[50:60]
    explanation = explain(model, X[:1], background)
    base_value = model.predict(background).mean()
    expected = [model.predict(background.assign(**{c: X[c][0]})).mean() - base_value for c in X]
    assert_allclose(explanation.values[0], expected, atol=1e-8)
    assert explanation.data[0].tolist() == X.iloc[0].tolist()


def test_the_default_background_of_text_is_its_training_mean():
    explanation = explain(fit_model(), X)
    assert_allclose(explanation.base_values + explanation.values.sum(1), fit_model().predict(X))
    # The model holds the mean of 800 random rows.
    values = explanation.values[:, 1:]
    assert (np.abs(values.mean(axis=0)) < 3 * values.std(axis=0) / np.sqrt(800)).all()


def test_the_word_that_determines_y_ranks_first():
    explanation = explain(fit_model(), X)[HAS_WORD[0]]
    words = explanation.rank_words(0, "review")
    assert next(iter(words)) == WORDS[0]
    row = X[HAS_WORD[0]][:1]
    difference = fit_model().predict(row) - fit_model().predict(row.assign(review=""))
    assert sum(words.values()) == pytest.approx(difference[0])
    with pytest.raises(ValueError, match="text term"):
        explanation.rank_words(0, "x")


def test_an_explanation_holds_no_training_document():
    assert fit_model().model_.text.basis is not None
    assert b"DocumentBasis" not in pickle.dumps(explain(fit_model(), X[:1]))


def test_an_unseen_level_in_an_array_is_not_shown_as_missing():
    rows = np.array([[value, "ab"[index % 2]] for index, value in enumerate(X["x"][:30])], object)
    model = KernelRegressor("rbf", gamma=1, alpha=1).fit(rows, y[:30])
    assert explain(model, [[0.5, "c"], [0.5, None]]).data.tolist() == [[0.5, "c"], [0.5, None]]


def test_the_variance_share_of_text_excludes_its_effect_as_a_category():
    generator = np.random.default_rng(1)
    indices = generator.integers(40, size=200)
    table = X[["x"]].assign(review=X["review"].to_numpy()[indices])
    targets = X["x"] + generator.normal(size=40)[indices] + generator.normal(0, 0.1, 200)
    kernel = Linear(columns="x") + Categorical(columns="review") + 0.01 * Text(columns="review")
    model = KernelRegressor(kernel, random_state=0).fit(table, targets)
    *_, category, text = summarize(model).terms
    variances = model.predict_terms(table).var(axis=0)
    expected = variances[2] / variances[1]
    assert text.variance_share / category.variance_share == pytest.approx(expected, abs=0.05)


def test_each_text_column_is_a_term_with_a_posterior():
    model = fit_model()
    assert_allclose(model.predict_terms(X).sum(axis=1) + model.intercept_, model.predict(X))
    # Two rows that differ in one column differ in its term alone.
    pair = X.iloc[[0, 0]].assign(title=X["title"][:2].to_numpy())
    covariance = model.predict(pair, return_cov=True)[1]
    deviations = model.predict_terms(pair, return_std=True, center=True)[1]
    assert_allclose(deviations[:, :2], 0, atol=1e-5)
    assert_allclose(deviations[:, 2] ** 2, [0.5, -0.5] @ covariance @ [0.5, -0.5], rtol=0.1)


def test_the_summary_and_the_effect_cover_text():
    covariances = np.cov([np.sin(X["x"]), 3 * HAS_WORD[0], -1 * HAS_WORD[1]]).sum(axis=1)
    for rows in (None, X):
        summary = summarize(fit_model(), rows)
        shares = [term.variance_share for term in summary.terms]
        assert_allclose(shares, covariances / covariances.sum(), atol=0.1)
    assert summary.columns[1].is_used and "n-grams" in summary.columns[1].detail
    display = EffectDisplay.from_estimator(fit_model(), X, "x", ax=Figure().subplots())
    assert_allclose(display.effect, np.sin(display.grid) - np.sin(display.grid).mean(), atol=0.3)


@pytest.mark.parametrize("kernel", ["auto", Text()])
def test_a_model_of_text_alone_is_explained(kernel):
    texts = X[["review"]]
    model = KernelRegressor(kernel, random_state=0).fit(texts, y)
    explanation = explain(model, texts[:5])
    assert_allclose(explanation.base_values + explanation.values[:, 0], model.predict(texts[:5]))
    assert summarize(model).terms[-1].variance_share > 0.9

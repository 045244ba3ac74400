"""A model's terms: their scores, their posterior, and their description in the columns' units."""

import datetime as dt
import io
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import kernpress
from kernpress import (
    BeeswarmDisplay,
    EffectDisplay,
    KernelClassifier,
    KernelRegressor,
    WaterfallDisplay,
    explain,
    gram,
    summarize,
)
from kernpress.kernels import RBF, Categorical, Linear, Periodic

rng = np.random.default_rng(0)
DAYS = np.arange(140)
MARKUP = "<b>$x_{$</b>"
X = pd.DataFrame(
    {
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D"),
        "weight": [f"{value:.1f} kg" for value in rng.uniform(0, 100, 140)],
        MARKUP: rng.choice(["<i>$a_{$</i>", "b"], 140),
        "email": [f"user{day}@example.com" for day in DAYS],
        "constant": 3,
    }
)
CYCLE = np.sin(2 * np.pi * DAYS / 7)
y = 0.02 * DAYS + CYCLE + (X[MARKUP] == "b").to_numpy() + rng.normal(0, 0.1, 140)
KERNEL = (
    Linear(columns="date")
    + Periodic(dt.timedelta(days=7), gamma=0.5, columns="date")
    + RBF(1 / 400, columns="weight") * Categorical(2.0, columns=MARKUP)
)


@cache
def fit_model(**parameters):
    return KernelRegressor(KERNEL, uncertainty=True, random_state=0, **parameters).fit(X, y)


def test_terms_sum_to_the_prediction_and_recover_the_cycle():
    model = fit_model()
    assert_allclose(model.predict_terms(X).sum(axis=1) + model.intercept_, model.predict(X))
    assert_allclose(model.predict_terms(X, center=True)[:, 1], CYCLE, atol=0.1)


def test_gram_accepts_a_term_a_scaled_factor_and_a_factor():
    model = fit_model()
    term, expected = model.kernel_.terms[1], model.predict_terms(X)[:, 1]
    for kernel in (term, term.amplitude * term.factors[0]):
        assert_allclose(gram(X, model.landmarks_, kernel=kernel) @ model.dual_coef_, expected)
    assert_allclose(gram(X, kernel=term.factors[0]).diagonal(), 1)
    with pytest.raises(ValueError, match="fitted model's kernel_"):
        gram(X, kernel=term.factors[0] + RBF())


def test_a_model_fitted_with_a_learned_kernel_stores_its_encoding_once():
    model = KernelRegressor(fit_model().kernel_, alpha=0.1).fit(X, y)
    assert b"<i>" not in pickle.dumps(model.model_.kernel)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("parameters", [{}, {"n_components": 12}, {"fit_intercept": False}])
def test_term_deviations_equal_those_of_a_dense_gaussian_process(parameters, center):
    model, queries = fit_model(**parameters), X[::9]
    Z, kernel = model.landmarks_, model.kernel_
    is_exact = "n_components" not in parameters
    # On landmarks, the training rows see only the projection of the function on them.
    projection = (
        None if is_exact else np.linalg.solve(gram(Z, kernel=kernel), gram(Z, X, kernel=kernel))
    )
    K = gram(X, kernel=kernel) if is_exact else gram(X, Z, kernel=kernel) @ projection
    # An intercept is a constant term with a flat prior.
    precision = np.linalg.inv(K + model.alpha_ * np.eye(len(X)))
    sums = precision.sum(axis=1)
    precision -= model.fit_intercept * np.outer(sums, sums) / sums.sum()
    contrast = np.eye(len(queries)) - center / len(queries)
    deviations = model.predict_terms(queries, return_std=True, center=center)[1]
    for term, actual in zip(kernel.terms, deviations.T, strict=True):
        cross = (
            gram(queries, X, kernel=term)
            if is_exact
            else gram(queries, Z, kernel=term) @ projection
        )
        covariance = (
            contrast @ (gram(queries, kernel=term) - cross @ precision @ cross.T) @ contrast
        )
        assert_allclose(actual**2, model.signal_variance_ * covariance.diagonal(), rtol=1e-3)


def test_a_named_kernel_is_one_term_for_each_output():
    points = rng.normal(size=(30, 2))
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1, uncertainty=True).fit(points, points)
    scores, deviations = model.predict_terms(points, return_std=True)
    assert scores.shape == deviations.shape == (30, 2, 1)
    assert_allclose(scores[..., 0] + model.intercept_, model.predict(points))
    with pytest.raises(ValueError, match="uncertainty=True"):
        model.set_params(uncertainty=False).fit(points, points).predict_terms(points, True)


def test_given_gammas_and_periods_print_as_they_were_given():
    printed = str(fit_model().kernel_)
    assert "rbf(date with period 7 days: 0.5)" in printed
    assert f"rbf(weight: 0.0025) * categorical({MARKUP}: 2)" in printed


def test_the_default_kernel_prints_raw_units_and_cycles():
    def get_length_scales(unit):
        frame = pd.DataFrame({"date": X["date"], "x": unit * np.sin(DAYS * 2.0)})
        model = KernelRegressor(random_state=0).fit(frame, CYCLE + np.sin(3 * np.sin(DAYS * 2.0)))
        assert "date with period 7 days" in str(model.kernel_)
        length = summarize(model).terms[0].length_scales["x"]
        assert f"x: {length**-2:.3g}" in str(model.kernel_)
        return length

    assert get_length_scales(1024) == pytest.approx(1024 * get_length_scales(1), rel=0.01)


def test_the_summary_describes_columns_terms_noise_and_loss():
    summary = summarize(fit_model(), X)
    assert [(c.kind, c.is_used) for c in summary.columns] == [
        *(("date", True), ("number", True), ("category", True)),
        *(("identifier", False), ("number", False)),
    ]
    assert "seldom repeat" in summary.columns[3].detail and "constant" in summary.columns[4].detail
    covariances = np.cov([0.02 * DAYS, CYCLE, X[MARKUP] == "b"]).sum(axis=1)
    shares = [term.variance_share for term in summary.terms]
    assert_allclose(shares, covariances / covariances.sum(), atol=0.05)
    assert summary.terms[1].periods == [("date", 7 * 86400)]
    assert summary.terms[2].length_scales == {"weight": pytest.approx(20, rel=0.01)}
    assert "weight (20 kg)" in str(summary)
    assert f"standard deviation {np.sqrt(fit_model().noise_variance_):.3g}" in summary.noise
    assert "RMSE" in summary.held_out_loss


def test_names_and_levels_stay_text_in_html():
    page = BeautifulSoup(summarize(fit_model())._repr_html_(), "html.parser")
    assert not page.find_all(["b", "i"])
    assert MARKUP in page.text and "<i>$a_{$</i>" in page.text


def test_loaded_compressed_linear_and_constant_models_have_summaries(tmp_path):
    small = kernpress.compress(fit_model(), X, y, n_components=8)
    kernpress.save(small, tmp_path / "model")
    assert summarize(kernpress.load(tmp_path / "model")).terms == summarize(small).terms
    points = rng.normal(size=(30, 2))
    assert "100.0%" in str(summarize(KernelRegressor("linear").fit(points, points[:, 0])))
    constant = KernelRegressor().fit(points, np.ones(30))
    assert "nan" not in str(summarize(constant))
    assert not explain(constant, points).values.any()


def test_the_waterfall_leads_from_the_base_value_to_the_prediction():
    explanation = explain(fit_model(), X[:2])
    display = WaterfallDisplay(explanation[1]).plot(Figure().subplots(), max_columns=2)
    starts, widths = np.array([(bar.get_x(), bar.get_width()) for bar in display.bars_]).T
    assert_allclose(starts, [*(starts + widths)[1:], explanation.base_values[1]])
    assert starts[0] + widths[0] == pytest.approx(fit_model().predict(X[1:2])[0])
    assert display.ax_.get_yticklabels()[-1].get_text() == "3 other columns"
    with pytest.raises(ValueError, match="one row"):
        WaterfallDisplay(explanation).plot(Figure().subplots())


def test_the_beeswarm_has_a_point_for_each_value_of_the_selected_class():
    model = KernelClassifier(fit_model().kernel_, alpha=0.1).fit(X, np.digitize(y, [1, 2]))
    display = BeeswarmDisplay.from_estimator(model, X, output=2, ax=Figure().subplots())
    expected = np.sort(explain(model, X).values[..., 2], axis=None)
    assert_allclose(np.sort(display.points_.get_offsets()[:, 0]), expected)
    display.figure_.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="output must be an index from 0 to 2"):
        BeeswarmDisplay.from_estimator(model, X)


def test_the_effect_of_a_column_follows_the_true_function_within_its_band():
    display = EffectDisplay.from_estimator(
        fit_model(), X, "date", level=0.999, grid_resolution=140, ax=Figure().subplots()
    )
    expected = 0.02 * (DAYS - DAYS.mean()) + CYCLE
    low, high = display.bands["99.9% credible interval"]
    assert ((low < expected) & (expected < high) & (high - low < 0.3)).all()
    display = EffectDisplay.from_estimator(fit_model(), X, MARKUP, ax=Figure().subplots())
    effects = dict(zip(display.grid, display.effect, strict=True))
    assert effects["b"] == pytest.approx(0.5, abs=0.05)
    display.figure_.savefig(io.BytesIO())
    for column in ("email", "absent", 5):
        with pytest.raises(ValueError, match="column must"):
            EffectDisplay.from_estimator(fit_model(), X, column)

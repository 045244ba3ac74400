"""partial_fit, against fits to all the rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import problems
from kernpress import KernelRegressor, compress, load, save

X, y, QUERIES, _ = problems.sample_wave(600, noise=0.1)
Y, WEIGHTS, QUERIES = np.column_stack([y, 5 + X[:, 0]]), np.linspace(0.5, 3, 600), QUERIES[:50]


def create_regressor(**params):
    return KernelRegressor(
        "matern52", **{"gamma": 2.0, "alpha": [0.05, 0.5], "random_state": 0} | params
    )


def fit_in_batches(model, edges, X=X, y=Y, w=WEIGHTS):
    for rows in map(slice, edges, edges[1:], strict=False):
        model.partial_fit(X[rows], y[rows], w[rows])
    return model


def predict_unit_variances(model):
    return model.predict(QUERIES, return_std=True)[1] ** 2 / model.signal_variance_


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("edges", [[400, 401, 402, 410, 420], [400, 401, 500, 505, 600], [1, 2, 9]])
def test_an_exact_model_equals_a_refit(edges, intercept):
    model, first, n = (
        create_regressor(fit_intercept=intercept, uncertainty=True),
        edges[0],
        edges[-1],
    )
    refit = clone(model).fit(X[:n], Y[:n], WEIGHTS[:n])
    fit_in_batches(model.fit(X[:first], Y[:first], WEIGHTS[:first]), edges)
    assert_allclose(model.predict(QUERIES), refit.predict(QUERIES), atol=1e-9)
    assert_allclose(predict_unit_variances(model), predict_unit_variances(refit), atol=1e-9)
    assert_allclose(
        model.model_.error_bars.likelihood_terms, refit.model_.error_bars.likelihood_terms
    )


@pytest.mark.parametrize("n_components", ["auto", 30])
def test_a_stream_survives_files_and_leaves_copies_alone(n_components, tmp_path):
    model = fit_in_batches(create_regressor(n_components=n_components), [0, 300, 301])
    shallow_copy, before = copy.copy(model), model.predict(QUERIES)
    save(model, tmp_path / "model")
    loaded = fit_in_batches(load(tmp_path / "model"), [301, 302, 600])
    landmarks = "auto" if n_components == "auto" else model.landmarks_
    refit = create_regressor(landmarks=landmarks, tol=1e-9).fit(X, Y, WEIGHTS)
    for each in (loaded, fit_in_batches(model, [301, 305, 600])):
        assert_allclose(each.predict(QUERIES), refit.predict(QUERIES), atol=1e-7)
    assert_array_equal(shallow_copy.predict(QUERIES), before)


def test_sums_give_the_error_bars_of_a_refit():
    model = fit_in_batches(create_regressor(n_components=30, uncertainty=True), [0, 100, 101, 600])
    refit = create_regressor(landmarks=model.landmarks_, uncertainty=True).fit(X, Y, WEIGHTS)
    assert_allclose(predict_unit_variances(model), predict_unit_variances(refit), rtol=1e-6)
    assert model.signal_variance_[0] == pytest.approx(refit.signal_variance_[0], rel=0.25)


def test_new_rows_correct_the_intervals():
    noisy = y + np.random.default_rng(0).normal(size=600)
    model = create_regressor(alpha=0.05, uncertainty=True).fit(X[:30], y[:30])
    low, high = (
        fit_in_batches(model, range(30, 401, 10), y=noisy, w=np.ones(600))
        .predict_interval(X[400:])
        .T
    )
    assert np.mean((low < noisy[400:]) & (noisy[400:] < high)) > 0.8
    assert np.mean(high - low) == pytest.approx(2 * 1.645, rel=0.25)  # the noise is about 1


@pytest.mark.usefixtures("iterative")
@pytest.mark.parametrize(("n_components", "solver"), [(80, "direct"), ("all", "all")])
def test_rows_beyond_n_components(n_components, solver):
    model = fit_in_batches(
        create_regressor(n_components=n_components, uncertainty=True), [0, 50, 200, 600]
    )
    assert model.report_.solver == solver
    assert len(model.landmarks_) == (80 if n_components == 80 else 600)
    refit = create_regressor(landmarks=model.landmarks_).fit(X, Y, WEIGHTS)
    # Within `tol` of the noise.
    assert np.std(model.predict(QUERIES) - refit.predict(QUERIES)) < 0.05 * 0.1


def test_a_stream_with_auto_size_stops_adding_landmarks(iterative):
    model = fit_in_batches(create_regressor(), [0, 80, 400])
    landmarks = model.landmarks_
    assert_array_equal(fit_in_batches(model, [400, 600]).landmarks_, landmarks)


def test_the_first_call_tunes_and_new_levels_are_learned():
    rng = np.random.default_rng(0)
    shop = np.append(rng.integers(30, size=400), [30] * 20)
    table = pd.DataFrame({"x": X[:420, 0], "shop": [f"s{i}" for i in shop]})
    target = y[:420] / 5 + np.append(rng.normal(size=30), 4)[shop]
    model = KernelRegressor(random_state=0).partial_fit(table[:400], target[:400])
    kernel, alpha = repr(model.kernel_), model.alpha_
    refit = KernelRegressor(model.kernel_, alpha=alpha).fit(table, target)
    assert model.partial_fit(table[400:], target[400:]).predict(table[400:]).min() > 3
    assert (repr(model.kernel_), model.alpha_) == (kernel, alpha)
    assert_allclose(model.predict(table), refit.predict(table), atol=1e-8)


def test_wide_sparse_rows_and_duplicates_without_noise():
    wide = sparse.csr_array(np.pad(X[[*range(50), 3]], ((0, 0), (0, 1100))))
    model = fit_in_batches(create_regressor(alpha=0.0), [0, 49, 50, 51], wide, y[[*range(50), 3]])
    assert_allclose(model.predict(wide[:50]), y[:50], atol=1e-6)


@pytest.mark.parametrize("n_components", ["auto", 30])
@pytest.mark.parametrize(
    ("rows", "targets", "message"),
    [(X[:5, :1], Y[:5], "features"), (X[:5], y[:5], "2 outputs"), (X[:5], Y[:5] * np.inf, "y ")],
)
def test_a_failed_update_changes_nothing(n_components, rows, targets, message):
    model = fit_in_batches(create_regressor(n_components=n_components), [0, 100])
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, targets)
    assert all(vars(model)[name] is value for name, value in before.items())


def test_models_without_sums_are_refused():
    model = create_regressor(n_components=30).fit(X, Y)
    for each in (
        model,
        compress(create_regressor().fit(X[:99], Y[:99]), X[:99], Y[:99], n_components=5),
    ):
        with pytest.raises(ValueError, match="start with partial_fit"):
            each.partial_fit(X, Y)
    assert not hasattr(create_regressor(loss="huber"), "partial_fit")


@pytest.mark.parametrize("n_components", ["auto", 60])
def test_the_noise_does_not_depend_on_the_batches(n_components):
    order, with_outlier, w = np.argsort(X[:400, 0]), y + 30 * (np.arange(600) == 398), np.ones(600)

    def estimate_noise(edges, *rows):
        model = create_regressor(alpha=0.05, n_components=n_components, uncertainty=True)
        return fit_in_batches(model, edges, *rows, w).noise_variance_

    streams = [
        estimate_noise([0, 100, 400], X[order], y[order]),
        estimate_noise(range(60, 401, 4), X, with_outlier),
        estimate_noise([0, 20, 400], X, 1000 + y * (np.arange(600) >= 20)),
    ]
    assert_allclose(streams, estimate_noise([0, 400], X, y), rtol=0.6)

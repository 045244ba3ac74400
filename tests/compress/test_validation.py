"""The returned model is validated by its own loss, on rows that `groups` and `cv` allow."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from kernpress import KernelClassifier, KernelRegressor, compress
from kernpress.compress.inputs import read_input
from kernpress.compress.linearization import create_projection
from kernpress.compress.validation import split_rows
from kernpress.progress import Progress

PARAMETERS = {"kernel": "rbf", "gamma": 2.0, "n_components": 40, "random_state": 0}
TRAINING, VALIDATION = np.arange(300), np.arange(300, 400)


def create_signal(seed, row_count=400):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return rng, X, np.sin(4 * X[:, 0]) + X[:, 1]


def compute_half_deviance(y, predictions, power):
    return metrics.mean_tweedie_deviance(y, predictions, power=power) / 2


def create_case(name, seed):
    """Return an estimator, its data, and scikit-learn's version of its loss."""
    rng, X, signal = create_signal(seed)
    noisy = signal + 0.3 * rng.standard_normal(len(X))
    parameters = PARAMETERS | {"alpha": 0.1, "cv": [(TRAINING, VALIDATION)]}
    if name == "log_loss":
        estimator = KernelClassifier(loss=name, **parameters)
        return estimator, X, np.digitize(noisy, [0.5, 1.2]), metrics.log_loss
    counts = rng.poisson(np.exp(signal))
    y, compute_loss = {
        "squared_error": (noisy, metrics.mean_squared_error),
        "quantile": (noisy, metrics.mean_pinball_loss),
        "poisson": (counts, partial(compute_half_deviance, power=1)),
        "tweedie": (rng.gamma(counts), partial(compute_half_deviance, power=1.5)),
        "gamma": (rng.gamma(4, np.exp(signal) / 4), partial(compute_half_deviance, power=2)),
    }[name]
    # The range clips about a quarter of the predictions.
    y_range = (0, 1.3 if y is noisy else 3.5)
    return KernelRegressor(loss=name, y_range=y_range, **parameters), X, y, compute_loss


def predict(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def find_split(model, X, y, groups=None):
    source = read_input(model, X, y, None, groups, Progress())
    return [rows.source_rows() for rows in split_rows(source.data)]


LOSSES = ["squared_error", "quantile", "poisson", "tweedie", "gamma", "log_loss"]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("seed", range(2))
def test_the_returned_model_has_at_most_the_reported_loss(name, seed):
    estimator, X, y, compute_loss = create_case(name, seed)
    small = compress(estimator.fit(X, y), X, y, n_components=6)
    loss = compute_loss(y[VALIDATION], predict(small, X[VALIDATION]))
    assert loss <= small.compression_.validation_mse * (1 + 1e-9)


@pytest.mark.parametrize("name", LOSSES)
def test_an_inaccurate_refit_is_replaced_by_the_validated_model(name, monkeypatch):
    module = sys.modules["kernpress.compress.refit"]
    quantize_coefficients = module.quantize_coefficients

    def quantize_with_wrong_intercept(*arguments):
        model = quantize_coefficients(*arguments)
        return replace(model, intercept=model.intercept + 2 * np.eye(len(model.intercept))[0])

    monkeypatch.setattr(module, "quantize_coefficients", quantize_with_wrong_intercept)
    estimator, X, y, compute_loss = create_case(name, 0)
    small = compress(estimator.fit(X, y), X, y, n_components=6)
    loss = compute_loss(y[VALIDATION], predict(small, X[VALIDATION]))
    assert not small.compression_.refitted
    assert small.compression_.validation_mse == pytest.approx(loss)


def test_the_tolerance_holds_on_new_rows_with_few_validation_rows():
    """On 45 validation rows, a rise of 10% has a standard error of 2·sqrt(0.1 / 45), or 9%."""
    gamma, rises = [1.5, 1.5, 1.0, 0.2, 0.1], []
    for seed in range(4):
        X, y = make_friedman1(3300, n_features=5, noise=2.0, random_state=seed)
        model = KernelRegressor("rbf", gamma=gamma, alpha=0.03, random_state=seed)
        small = compress(model.fit(X[:300], y[:300]), X[:300], y[:300], tol=0.01)
        before, after = (np.mean((each.predict(X) - y)[300:] ** 2) for each in (model, small))
        rises.append(after / before - 1)
    assert np.mean(rises) < 0.01


def test_a_quantile_model_keeps_the_offset_of_its_intercept():
    _, X, y, _ = create_case("quantile", 0)
    model = KernelRegressor(loss="quantile", quantile=0.9, **PARAMETERS).fit(X, y)
    model.model_ = replace(model.model_, intercept=model.model_.intercept + 0.05)
    small = compress(model, X, y, n_components=40, tol=0)
    assert np.mean(small.predict(X) - model.predict(X)) == pytest.approx(0, abs=0.01)


def test_the_refit_learns_from_the_validation_rows():
    """The last split of a time series validates on times that no training row is near."""
    X = np.linspace(0, 6, 300)[:, None]
    y = np.sin(X[:, 0]) + 0.05 * np.random.default_rng(0).standard_normal(300)
    model = KernelRegressor("rbf", gamma=0.3, alpha=1e-3, cv=TimeSeriesSplit(5), random_state=0)
    training, validation = find_split(model.fit(X, y), X, y)
    assert_array_equal(np.append(training, np.sort(validation)), np.arange(300))
    small = compress(model, X, y, n_components=8)
    assert small.compression_.refitted and np.std(small.predict(X) - np.sin(X[:, 0])) < 0.05


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_a_classifier_of_almost_separable_rows_keeps_its_accuracy(seed):
    """One misclassified validation row has a huge working response, and few rows have weight."""
    rng = np.random.default_rng(5)
    X = rng.uniform(size=(1120, 3))
    y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.15 * rng.normal(size=1120) > 0.9
    X[::17, 1] = np.nan
    model = KernelClassifier(random_state=seed).fit(X[:120], y[:120])
    small = compress(model, X[:120], y[:120])
    assert small.score(X[120:], y[120:]) > model.score(X[120:], y[120:]) - 0.05


def test_each_output_of_a_robust_loss_keeps_its_own_units():
    rng, X, signal = create_signal(0)
    Y = (signal[:, None] + 0.1 * rng.standard_normal((len(X), 2))) * [1, 1e4]
    model = KernelRegressor(loss="huber", alpha=0.01, **PARAMETERS).fit(X, Y)
    predictions = compress(model, X, Y, n_components=12).predict(X) / [1, 1e4]
    assert (np.std(predictions - signal[:, None], axis=0) < 0.05).all()


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_no_group_is_on_both_sides_of_the_split(cv):
    rng, X, y = create_signal(0)
    groups = rng.integers(20, size=len(X))
    model = KernelRegressor(alpha=0.1, cv=cv, **PARAMETERS).fit(X, y, groups=groups)
    training, validation = find_split(model, X, y, groups)
    assert len(training) + len(validation) == len(X)
    assert set(groups[training]).isdisjoint(groups[validation])


@pytest.mark.parametrize("seed", range(2))
def test_the_reported_loss_is_that_of_new_groups(seed):
    """The rows of a group are close, and share an effect of variance 1 that no other group has."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(80), 5)
    X = rng.uniform(size=(80, 4))[groups] + 0.02 * rng.standard_normal((400, 4))
    y = rng.standard_normal(80)[groups] + 0.1 * rng.standard_normal(400)
    model = KernelRegressor("rbf", gamma=20.0, alpha=0.01, random_state=0).fit(X, y)
    by_row = compress(model, X, y, n_components=80).compression_
    by_group = compress(model, X, y, n_components=80, groups=groups).compression_
    assert by_row.validation_mse < 0.3 < by_group.validation_mse


@pytest.mark.parametrize("jitter", [0, 1e-8, 1e-3])
def test_duplicate_rows_do_not_validate_each_other(jitter):
    rng, X, signal = create_signal(0, 150)
    y = np.tile(signal + 0.3 * rng.standard_normal(150), 3)
    X = np.tile(X, (3, 1)) + jitter * rng.standard_normal((450, 2))
    training, validation = find_split(KernelRegressor(alpha=0.1, **PARAMETERS).fit(X, y), X, y)
    assert set(training % 150).isdisjoint(validation % 150)


def test_the_tolerance_holds_on_new_rows_that_repeat_training_rows():
    """y is noise, so the model predicts only at rows that it has seen: 63% of the new ones."""
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(300, 8)), rng.standard_normal(300)
    training, test = rng.integers(300, size=300), np.arange(300)
    model = KernelRegressor("rbf", gamma=30.0, alpha=0.1, random_state=0).fit(
        X[training], y[training]
    )
    small = compress(model, X[training], y[training], tol=0.05)
    before, after = (np.mean((each.predict(X[test]) - y[test]) ** 2) for each in (model, small))
    assert after - before <= 0.05 * small.compression_.reference_mse


def test_the_projection_of_a_classifier_on_its_own_landmarks_is_that_classifier():
    estimator, X, y, _ = create_case("log_loss", 0)
    model = estimator.set_params(kernel="laplacian").fit(X, y).model_
    # Perturbed coefficients do not minimise the log loss, like those of a blend.
    model = estimator.model_ = replace(model, coefficients=model.coefficients[::-1].copy())
    problem = create_projection(read_input(estimator, X, y, None, None, Progress()), 1.0)
    points = model.landmarks.points
    projected = problem.create_model(points, problem.solve_directly(points))
    assert_allclose(projected.coefficients, model.coefficients, atol=1e-6)


@pytest.mark.parametrize(
    ("groups", "message"), [(np.zeros(400), "single group"), (np.arange(3), "X's 400 rows")]
)
def test_invalid_groups_are_refused(groups, message):
    _, X, y = create_signal(0)
    with pytest.raises(ValueError, match=message):
        compress(KernelRegressor(alpha=0.1, **PARAMETERS).fit(X, y), X, y, groups=groups)

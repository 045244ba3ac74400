"""Compression reads class weights and sentinel values as the fit does."""

import numpy as np
import pytest
from scipy.special import expit

from kernpress import KernelClassifier, KernelRegressor, compress

PARAMETERS = {"kernel": "rbf", "gamma": 0.1, "n_components": 40, "random_state": 0}


@pytest.mark.parametrize("loss", ["auto", "squared_error"])
@pytest.mark.parametrize("seed", range(3))
def test_balanced_class_weights_keep_their_recall(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((11_000, 3))
    y = rng.random(len(X)) < expit(1.5 * X[:, 0] - 3.8)
    model = KernelClassifier(loss=loss, class_weight="balanced", **PARAMETERS)
    small = compress(model.fit(X[:1000], y[:1000]), X[:1000], y[:1000], n_components=10)
    before, after = (each.predict(X[1000:][y[1000:]]).mean() for each in (model, small))
    assert before > 0.5 and after == pytest.approx(before, abs=0.05)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_a_class_of_weight_zero_keeps_a_probability_of_zero(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    y = np.digitize(X[:, 0] + 0.5 * rng.standard_normal(300), [-0.5, 0.5])
    model = KernelClassifier(loss=loss, class_weight={0: 1, 1: 0, 2: 3}, **PARAMETERS).fit(X, y)
    probabilities = compress(model, X, y, n_components=20).predict_proba(X)
    assert not probabilities[:, 1].any()
    assert np.abs(probabilities - model.predict_proba(X)).mean() < 0.03


@pytest.mark.parametrize("output_count", [1, 2])
def test_sentinel_values_are_missing_targets(output_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 2))
    expected = np.sin(X[:, :output_count])
    Y = expected + 0.1 * rng.standard_normal(expected.shape)
    Y[::10, 0] = -999
    with pytest.warns(UserWarning, match="missing targets"):
        model = KernelRegressor(**PARAMETERS).fit(X, Y)
    small = compress(model, X, Y, n_components=15)
    assert np.sqrt(np.mean((small.predict(X) - expected) ** 2)) < 0.05
    assert small.compression_.validation_mse == pytest.approx(0.1**2, rel=0.6)
    assert (Y[::10, 0] == -999).all()

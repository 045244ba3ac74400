"""KernelClassifier: labels, class weights and probabilities."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss

import problems
import reference
from kernpress import KernelClassifier, compress, load, save

FIXED = {"kernel": "rbf", "gamma": 0.3, "alpha": 0.1, "random_state": 0}


def sample_blobs(n, classes=3, seed=0, radius=1.5):
    """Unit Gaussians on a circle: X, labels, and the true probabilities."""
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * np.arange(classes) / classes
    centres = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    y = rng.integers(classes, size=n)
    X = centres[y] + rng.standard_normal((n, 2))
    return X, y, softmax(X @ centres.T, axis=1)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("n_components", [15, 200])
def test_scores_are_ridge_regression_on_indicators(classes, n_components):
    X, y, _ = sample_blobs(200, classes)
    w = problems.draw_weights(200)
    model = KernelClassifier(n_components=n_components, tol=1e-9, **FIXED).fit(X, y, w)
    signs = np.where(y[:, None] == np.arange(classes), 1, -1)
    dense = reference.NystromRidge(model.landmarks_, alpha=0.1, gamma=0.3)
    dense.fit(X, signs[:, 1] if classes == 2 else signs, w)
    assert_allclose(model.decision_function(X), dense.predict(X), atol=1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5.0}])
def test_linear_kernel_is_the_ridge_classifier(class_weight):
    X, y, _ = sample_blobs(100)
    model = KernelClassifier("linear", alpha=2.0, class_weight=class_weight).fit(X, y)
    ridge = RidgeClassifier(alpha=2.0, class_weight=class_weight).fit(X, y)
    assert_allclose(model.decision_function(X), ridge.decision_function(X), atol=1e-8)


LABELS = {
    "text": lambda y: np.array(["a", "b"])[y],
    "list": lambda y: ["ab"[i] for i in y],
    "objects": lambda y: np.array(["a", "b"], object)[y],
    "integer objects": lambda y: y.astype(object),
    "booleans": lambda y: y.astype(bool),
    "whole floats": lambda y: 3.0 * y - 1,
    "large integers": lambda y: y + 2**62,
    "dates": lambda y: np.datetime64("2020-01-01") + y.astype("timedelta64[D]"),
    "strings": lambda y: np.array(["a", "b"], "T")[y],
    "bytes": lambda y: np.array([b"a", b"b"])[y],
    "categories": lambda y: pd.Series(np.array(["a", "b"])[y], dtype="category"),
    "nullable integers": lambda y: pd.Series(y, dtype="Int64"),
    "nullable booleans": lambda y: pd.Series(y, dtype="boolean"),
    "polars": lambda y: pl.Series(["ab"[i] for i in y]),
}


@pytest.mark.parametrize("form", LABELS)
def test_label_types(form):
    X, y, _ = sample_blobs(60, 2)
    plain = KernelClassifier(**FIXED).fit(X, y)
    model = KernelClassifier(**FIXED).fit(X, LABELS[form](y))
    assert model.predict(X).tolist() == np.asarray(LABELS[form](plain.predict(X))).tolist()
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert model.score(X, LABELS[form](y)) == np.mean(plain.predict(X) == y)


@pytest.mark.parametrize(
    ("y", "params", "pattern"),
    [
        ([1, 1, 1, 1], {}, "one class"),
        ([0, 1, 0], {}, r"as many rows as X \(4\), got 3"),
        ([0, 1, np.nan, 1], {}, "y contains NaN"),
        ([0, 1, None, 1], {}, "y .*missing"),
        (["a", "b", None, "a"], {}, "y .*missing"),
        (["a", "b", np.nan, "a"], {}, "y .*missing"),
        (pd.Series([True, False, None, True], dtype="boolean"), {}, "y .*missing"),
        (np.ma.masked_equal([0, 1, 2, 1], 2), {}, "y .*missing"),
        ([0.5, 1.5, 0.1, 0.2], {}, "continuous"),
        ([0, 1, 0, 1], {"class_weight": "even"}, "class_weight .* 'even'"),
        ([0, 1, 0, 1], {"class_weight": {"0": 2}}, "class_weight .* '0'"),
        ([0, 1, 0, 1], {"class_weight": {0: -1}}, "class_weight .* -1"),
        ([0, 1, 0, 1], {"class_weight": {0: 0, 1: 0}}, "class_weight .* zero"),
    ],
)
def test_bad_labels_and_class_weights(y, params, pattern):
    with pytest.raises(ValueError, match=pattern):
        KernelClassifier(**params).fit(np.eye(4), y)


@pytest.mark.parametrize("balanced", [False, True])
def test_class_weights_multiply_the_rows_weights(balanced):
    X, y, _ = sample_blobs(100)
    w = problems.draw_weights(100)
    factors = w.sum() / 3 / np.bincount(y, w) if balanced else np.array([1, 4, 0.5])
    model = KernelClassifier(class_weight="balanced" if balanced else {1: 4, 2: 0.5}, **FIXED)
    expected = KernelClassifier(**FIXED).fit(X, y, w * factors[y]).predict_proba(X)
    assert_allclose(model.fit(X, y, w).predict_proba(X), expected, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("n", "n_components"), [(400, "auto"), (3000, 40)])
def test_probabilities_are_nearly_the_true_ones(classes, n, n_components):
    X, y, _ = sample_blobs(n, classes)
    X_test, y_test, truth = sample_blobs(5000, classes, seed=1)
    model = KernelClassifier(n_components=n_components, random_state=0).fit(X, y)
    probabilities = model.predict_proba(X_test)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X_test))
    assert log_loss(y_test, probabilities) < log_loss(y_test, truth) + 0.06
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X_test, y_test), abs=0.06)


def test_an_overfitted_model_is_not_confident():
    X, y, _ = sample_blobs(300, 2, radius=0)
    model = KernelClassifier("matern12", gamma=10.0, alpha=1e-6).fit(X, y)
    assert model.score(X, y) == 1
    assert model.predict_proba(X).max() < 0.65


def test_separated_classes_stay_short_of_certainty():
    X, y, _ = sample_blobs(100, 2, radius=30)
    confidence = KernelClassifier(random_state=0).fit(X, y).predict_proba(X).max(axis=1)
    assert confidence.min() > 0.9 and confidence.max() < 1 - 1e-4


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_row_for_each_class(n):
    X = np.arange(n)[:, None]
    model = KernelClassifier(**FIXED).fit(X, np.arange(n))
    assert_array_equal(model.predict_proba(X).argmax(axis=1), np.arange(n))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("center", [(0, 8), (0, 0)], ids=["far", "between"])
def test_rare_classes_get_landmarks(center, seed):
    X, y, _ = sample_blobs(5000, 2, seed, radius=4)
    X[:5], y[:5] = center + 0.1 * X[:5] / 4, 2
    model = KernelClassifier("rbf", gamma=1.0, alpha=0.01, n_components=60, random_state=seed)
    model.fit(X, y)
    assert np.linalg.norm(model.landmarks_ - center, axis=1).min() < 0.3
    assert model.predict([center]).tolist() == [2]


@pytest.mark.parametrize("classes", [2, 3])
def test_compress_keeps_the_classes_and_probabilities(classes, tmp_path):
    X, y, _ = sample_blobs(400, classes)
    names = np.array(["a", "b", "c"])[y]
    model = KernelClassifier(class_weight={"a": 3}, **FIXED).fit(X, names)
    small = compress(model, X, names, n_components=15)
    assert len(small.landmarks_) <= 15
    assert np.mean(small.predict(X) == model.predict(X)) > 0.96
    assert np.abs(small.predict_proba(X) - model.predict_proba(X)).mean() < 0.03
    save(small, tmp_path / "small")
    assert_array_equal(load(tmp_path / "small").predict_proba(X), small.predict_proba(X))
    with pytest.raises(ValueError, match="model's classes, got .*z"):
        compress(model, X, np.where(y == 0, "z", names))

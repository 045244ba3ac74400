"""A model whose local terms are solved on leaves does all that other default models do."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from local_problems import (
    NOISE_STD,
    create_daily_table,
    get_classifier_with_leaves,
    get_regressor_with_leaves,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binom

import kernpress
from kernpress.io import model as model_file

X_TEST, Y_TEST, EXPECTED = create_daily_table(2000, seed=1)


@pytest.mark.parametrize("get_estimator", [get_regressor_with_leaves, get_classifier_with_leaves])
def test_files_and_pickles_keep_the_leaves(get_estimator, tmp_path):
    estimator = get_estimator()
    kernpress.save(estimator, tmp_path / "model.safetensors")
    method = "predict_proba" if hasattr(estimator, "classes_") else "predict_interval"
    for copy in (
        kernpress.load(tmp_path / "model.safetensors"),
        pickle.loads(pickle.dumps(estimator)),
    ):
        assert copy.report_.leaf_row_fraction == 1
        assert_array_equal(getattr(copy, method)(X_TEST), getattr(estimator, method)(X_TEST))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("children", 0),
        ("children", -(10**6)),
        ("rows", 10**6),
        ("split_features", 99),
        ("leaf_starts", 0),
        ("thresholds", np.nan),
        ("noise", -1),
    ],
)
def test_a_file_with_an_invalid_tree_is_refused(key, value):
    description, tensors = model_file.describe(get_regressor_with_leaves().model_)
    name = f"local.0.{key}"
    tensors[name] = np.full_like(tensors[name], value)
    with pytest.raises(ValueError, match=name):
        model_file.restore(description, tensors)


def test_a_row_has_the_same_prediction_alone_and_in_a_batch():
    model = get_regressor_with_leaves()
    alone = [model.predict(X_TEST[i : i + 1])[0] for i in range(20)]
    assert_array_equal(alone, model.predict(X_TEST)[:20])


def test_intervals_cover_their_level_and_are_about_as_narrow_as_the_noise():
    low, high = get_regressor_with_leaves().predict_interval(X_TEST, 0.9).T
    # Half of the margin is for the test rows, and half for the calibration rows.
    least, most = binom.interval(0.9999, len(Y_TEST) // 2, 0.9)
    assert least <= np.sum((low <= Y_TEST) & (high >= Y_TEST)) / 2 <= most
    # The means of cells of 12.5 rows would give √(1 + 1/12.5) = 1.04 times the noise's width.
    assert np.mean(high - low) < 1.15 * 2 * 1.645 * NOISE_STD


def test_the_uncertainty_of_an_unseen_day_includes_its_daily_effect():
    model, later = get_regressor_with_leaves(), X_TEST.copy()
    later["date"] = X_TEST["date"].max() + np.timedelta64(3, "D")
    seen, unseen = (model.predict(X, return_std=True)[1].mean() for X in (X_TEST, later))
    assert seen < NOISE_STD < 0.7 < unseen


def test_the_gradient_includes_the_leaves():
    model = replace(get_regressor_with_leaves().model_, precision="float64")
    points = model.columns.encode(X_TEST[:40]) + [0, 0, 5000]
    step = np.array([0, 0, 10])
    expected = (
        model.compute_scores(points + step, 1) - model.compute_scores(points - step, 1)
    ) / 20
    gradient = model.compute_gradient(points, 1)[..., 2]
    assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max())
    without_leaves = replace(model, local_terms=None).compute_gradient(points, 1)[..., 2]
    assert not np.allclose(without_leaves, expected, atol=0.1 * np.abs(expected).max())


def test_importances_include_the_columns_that_only_leaves_read():
    # Shuffling the load, the route or the date changes y by a variance of 2, 1.5 or 2.
    model = get_regressor_with_leaves().model_
    importances = model.compute_feature_importances(model.columns.encode(X_TEST), 1)
    assert_allclose(importances, [0.36, 0.27, 0.36], atol=0.07)


def test_the_reported_validation_error_includes_the_leaves():
    model = get_regressor_with_leaves()
    expected = np.sqrt(np.mean((model.predict(X_TEST) - Y_TEST) ** 2)) / Y_TEST.std()
    assert model.report_.validation[0][1] == pytest.approx(expected, rel=0.1)

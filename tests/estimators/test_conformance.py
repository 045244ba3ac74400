"""scikit-learn's contract, for every public estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernpress
import problems
import reference
from kernpress import (
    CompressedKernelRegressor,
    KernelClassifier,
    KernelRegressor,
    LeverageNystroem,
    NormConstrainedRegressor,
)

FIXED = {"gamma": 0.1, "alpha": 0.1, "n_components": 500, "random_state": 0}
WIDE_RANGE = {"gamma": 0.01, "y_range": (-500, 500), "random_state": 0}
ESTIMATORS = [
    KernelRegressor(),
    KernelRegressor("rbf", uncertainty=True, **FIXED),
    KernelRegressor("precomputed"),
    KernelClassifier(),
    KernelClassifier("precomputed"),
    NormConstrainedRegressor("rbf", gamma=0.1, norm_bound=30.0),
    NormConstrainedRegressor("precomputed", norm_bound=30.0),
    CompressedKernelRegressor("rbf", epsilon=1e-5, norm_bound=10.0, **WIDE_RANGE),
    CompressedKernelRegressor("rbf", epsilon=1e-3, norm_bound=0.1, schedule="paper", **WIDE_RANGE),
    LeverageNystroem(),
    LeverageNystroem("precomputed"),
]
# These hand a precomputed kernel something that is no kernel matrix, which it must refuse: one less
# its mean, one cut to integers, and raw rows.
NO_KERNEL_MATRIX = {
    "check_positive_only_tag_during_fit": "positive semidefinite",
    "check_estimators_dtypes": "positive semidefinite",
    "check_decision_proba_consistency": "square",
}
PREDICTORS = [
    KernelRegressor("rbf", **FIXED),
    KernelClassifier("rbf", **FIXED),
    NormConstrainedRegressor("rbf", gamma=0.1, norm_bound=100.0, random_state=0),
    CompressedKernelRegressor("rbf", gamma=0.1, epsilon=0.01, norm_bound=30.0, random_state=0),
]
X, WAVE, _, _ = problems.sample_wave(120)


def get_class_name(estimator):
    return type(estimator).__name__


def create_target(estimator):
    return WAVE > 0 if is_classifier(estimator) else (1 + WAVE) / 2


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    requirement = NO_KERNEL_MATRIX.get(getattr(check, "func", check).__name__)
    if requirement and estimator.kernel == "precomputed":
        with pytest.raises((ValueError, AssertionError)) as error:
            check(estimator)
        assert f"X must be {requirement}" in str(error.value.__cause__ or error.value)
    else:
        check(estimator)


def test_no_public_estimator_is_left_out():
    public = [getattr(kernpress, name) for name in kernpress.__all__]
    classes = {
        item for item in public if isinstance(item, type) and issubclass(item, BaseEstimator)
    }
    assert classes == set(map(type, ESTIMATORS))


@pytest.mark.parametrize("estimator", PREDICTORS, ids=get_class_name)
def test_a_clone_is_unfitted_and_fits_the_same(estimator):
    model = clone(estimator).fit(X, create_target(estimator))
    cloned = clone(model)
    with pytest.raises(NotFittedError):
        cloned.predict(X)
    assert_array_equal(cloned.fit(X, create_target(estimator)).dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("estimator", PREDICTORS, ids=get_class_name)
def test_grid_search_over_a_pipeline_in_worker_processes(estimator):
    pipeline = make_pipeline(StandardScaler(), estimator)
    key = f"{get_class_name(estimator).lower()}__gamma"
    serial, parallel = (
        GridSearchCV(pipeline, {key: [1e-4, 0.5]}, cv=2, n_jobs=jobs, error_score="raise").fit(
            X, create_target(estimator)
        )
        for jobs in (1, 2)
    )
    assert parallel.best_params_ == {key: 0.5}
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


@pytest.mark.parametrize("estimator", PREDICTORS[:3], ids=get_class_name)
def test_cross_validation_slices_a_precomputed_kernel(estimator):
    precomputed = clone(estimator).set_params(kernel="precomputed")
    K, y = reference.kernel_matrix(X, gamma=0.1), create_target(estimator)
    actual, expected = cross_val_predict(precomputed, K, y), cross_val_predict(estimator, X, y)
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("estimator", PREDICTORS[:3], ids=get_class_name)
def test_weights_are_routed(estimator):
    y, w = create_target(estimator), problems.draw_weights(len(X))
    train, test = np.split(np.arange(len(X)), [80])
    direct = clone(estimator).fit(X[train], y[train], w[train])
    with config_context(enable_metadata_routing=True):
        requesting = clone(estimator).set_fit_request(sample_weight=True)
        requesting.set_score_request(sample_weight=True)
        actual = cross_validate(requesting, X, y, params={"sample_weight": w}, cv=[(train, test)])
        pipeline = make_pipeline(requesting).fit(X[train], y[train], sample_weight=w[train])
    assert_array_equal(pipeline[-1].dual_coef_, direct.dual_coef_)
    assert_allclose(actual["test_score"], direct.score(X[test], y[test], w[test]))


@pytest.mark.parametrize("estimator", PREDICTORS[:3], ids=get_class_name)
def test_weights_are_routed_without_an_explicit_request(estimator):
    y, w = create_target(estimator), problems.draw_weights(len(X))
    train, test = np.split(np.arange(len(X)), [80])
    direct = clone(estimator).fit(X[train], y[train], w[train])
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            estimator, X, y, params={"sample_weight": w}, cv=[(train, test)], return_estimator=True
        )
    assert_array_equal(results["estimator"][0].dual_coef_, direct.dual_coef_)
    assert_allclose(results["test_score"], direct.score(X[test], y[test], w[test]))


@pytest.mark.parametrize("label_count", [2, 3])
@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_a_scorer_receives_every_column_of_a_multilabel_model(method, label_count):
    y = (np.column_stack([X, WAVE])[:, :label_count] > 0).astype(int)
    model = KernelClassifier("rbf", **FIXED).fit(X, y)
    scorer = make_scorer(roc_auc_score, response_method=method)
    assert scorer(model, X, y) == roc_auc_score(y, getattr(model, method)(X))
    assert cross_val_predict(model, X, y, cv=2, method=method).shape == y.shape


def test_return_std_passes_through_a_pipeline():
    model = KernelRegressor("rbf", uncertainty=True, **FIXED)
    expected = clone(model).fit(X, WAVE).predict(X, return_std=True)
    assert_array_equal(make_pipeline(model).fit(X, WAVE).predict(X, return_std=True), expected)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(model.set_predict_request(return_std=True))
        assert_array_equal(pipeline.fit(X, WAVE).predict(X, return_std=True), expected)


def test_the_transformer_in_a_grid_search():
    pipeline = make_pipeline(LeverageNystroem(n_components=30, random_state=0), Ridge(0.01))
    grid = {"leveragenystroem__gamma": [1e-4, 2.0]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, WAVE)
    assert search.best_index_ == 1 and search.best_score_ > 0.9

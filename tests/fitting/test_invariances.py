"""What must not change a fit, on generated problems."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import problems
import reference
from kernpress import KernelClassifier, KernelRegressor, NormConstrainedRegressor, load, save

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=15)
samples = st.builds(
    problems.sample_noisy_target, st.integers(8, 70), st.integers(2, 5), st.integers(0, 1000)
)
kernels = st.sampled_from(reference.KERNELS)
sizes = st.sampled_from([5, 100])
DEFAULT_PARAMETERS = {
    KernelRegressor: {"alpha": 0.1},
    KernelClassifier: {"alpha": 0.1},
    NormConstrainedRegressor: {"norm_bound": 2.0},
}
every_estimator = pytest.mark.parametrize("estimator_class", DEFAULT_PARAMETERS)
tuned_estimators = pytest.mark.parametrize("estimator_class", [KernelRegressor, KernelClassifier])


def create_estimator(estimator_class, kernel, **params):
    return estimator_class(
        kernel, **{"gamma": 0.5, "random_state": 0} | DEFAULT_PARAMETERS[estimator_class] | params
    )


def convert_target(estimator_class, y):
    """For a classifier, the tercile."""
    return 3 * y.argsort().argsort() // len(y) if estimator_class is KernelClassifier else y


def predict_values(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@every_estimator
@seeded
@given(samples, kernels, st.randoms(use_true_random=False))
def test_row_order(estimator_class, sample, kernel, random):
    X, y, X_test, _ = sample
    y, order = convert_target(estimator_class, y), random.sample(range(len(X)), len(X))
    actual = predict_values(
        create_estimator(estimator_class, kernel).fit(X[order], y[order]), X_test
    )
    assert_allclose(
        actual,
        predict_values(create_estimator(estimator_class, kernel).fit(X, y), X_test),
        atol=1e-6,
    )


@every_estimator
@seeded
@given(samples, st.sampled_from(reference.DISTANCE_KERNELS), st.floats(-1e6, 1e6))
def test_column_shifts(estimator_class, sample, kernel, shift):
    X, y, X_test, _ = sample
    y, shifts = convert_target(estimator_class, y), shift / (1 + np.arange(X.shape[1]))
    actual = predict_values(
        create_estimator(estimator_class, kernel).fit(X + shifts, y), X_test + shifts
    )
    assert_allclose(
        actual,
        predict_values(create_estimator(estimator_class, kernel).fit(X, y), X_test),
        atol=1e-6,
    )


@tuned_estimators
def test_column_scales_under_tuning(estimator_class):
    rng = np.random.default_rng(0)
    for seed in range(15):
        X, y, X_test, _ = problems.sample_noisy_target(rng.integers(8, 71), seed % 4 + 2, seed)
        y, units = convert_target(estimator_class, y), 10 ** rng.uniform(-8, 8, X.shape[1])
        actual = predict_values(estimator_class(random_state=0).fit(X * units, y), X_test * units)
        expected = predict_values(estimator_class(random_state=0).fit(X, y), X_test)
        assert reference.rmse(actual, expected) < 0.02


@seeded
@given(samples, kernels, st.floats(-100, 100), st.floats(-1e4, 1e4))
def test_target_scale_and_offset(sample, kernel, exponent, offset):
    X, y, X_test, _ = sample
    model, scale = create_estimator(KernelRegressor, kernel, alpha="auto"), -(10**exponent)
    actual = model.fit(X, scale * (y + offset)).predict(X_test) / scale - offset
    assert_allclose(actual, model.fit(X, y).predict(X_test), atol=1e-4)


@every_estimator
@seeded
@given(samples, kernels, st.integers(0, 1000))
def test_weights_are_repeats(estimator_class, sample, kernel, seed):
    X, y, X_test, _ = sample
    y, w = convert_target(estimator_class, y), np.random.default_rng(seed).integers(4, size=len(X))
    w[np.unique(y, return_index=True)[1][:3]] = 2  # no class vanishes
    model = (
        create_estimator(estimator_class, kernel)
        if estimator_class is NormConstrainedRegressor
        else estimator_class(random_state=0)
    )
    actual = predict_values(model.fit(X.repeat(w, axis=0), y.repeat(w)), X_test)
    assert_allclose(actual, predict_values(model.fit(X, y, w), X_test), atol=1e-6)


@every_estimator
@seeded
@given(sample=samples, kernel=kernels, n_components=sizes)
def test_save_and_load(estimator_class, tmp_path_factory, sample, kernel, n_components):
    X, y, X_test, _ = sample
    model = create_estimator(estimator_class, kernel, n_components=n_components).fit(
        X, convert_target(estimator_class, y)
    )
    save(model, path := tmp_path_factory.mktemp("model") / "file")
    assert load(path).get_params() == model.get_params()
    assert_array_equal(predict_values(load(path), X_test), predict_values(model, X_test))

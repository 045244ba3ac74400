"""KernelRegressor on small problems, against scikit-learn and the dense reference."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import problems
from kernpress import KernelRegressor, gram
from reference import DISTANCE_KERNELS, KERNELS, NystromRidge, rmse

pytestmark = pytest.mark.usefixtures("isa")
with_and_without_weights = pytest.mark.parametrize("weighted", [False, True])


def create_regressor(**params):
    defaults = {"kernel": "rbf", "gamma": 2.0, "alpha": 1e-2, "n_components": 40, "random_state": 0}
    return KernelRegressor(**defaults | params)


def assert_close(actual, expected, atol=1e-7):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


@with_and_without_weights
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial", "linear"])
def test_all_rows_as_landmarks_is_kernel_ridge(kernel, weighted):
    X, y, X_test, _ = problems.sample_noisy_target()
    w = problems.draw_weights(len(X)) if weighted else None
    params = {"kernel": kernel, "gamma": 0.4, "alpha": 0.1, "degree": 2, "coef0": 0.5}
    model = create_regressor(n_components=len(X), fit_intercept=False, **params).fit(X, y, w)
    assert_close(model.predict(X_test), KernelRidge(**params).fit(X, y, w).predict(X_test))
    assert model.intercept_ == 0


@with_and_without_weights
@pytest.mark.parametrize("n_components", [5, 40, 300])
def test_linear_kernel_is_ridge(n_components, weighted):
    X, y, X_test, _ = problems.sample_noisy_target()
    X = X + 3
    w = problems.draw_weights(len(X)) if weighted else None
    model = create_regressor(kernel="linear", alpha=5.0, n_components=n_components).fit(X, y, w)
    ridge = Ridge(alpha=5.0).fit(X, y, w)
    assert_array_equal(model.landmarks_, np.eye(5))
    assert_close(model.dual_coef_, ridge.coef_)
    assert_close(model.predict(X_test), ridge.predict(X_test))


@with_and_without_weights
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("n_components", [37, 150], ids=["nystrom", "exact"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_matches_the_reference(kernel, n_components, fit_intercept, weighted):
    X, y, X_test, _ = problems.sample_noisy_target(150)
    w = problems.draw_weights(len(X)) if weighted else None
    params = {"kernel": kernel, "gamma": [0.9, 0.5, 0.1, 0.0, 0.3], "degree": 4, "depth": 2}
    params |= {"alpha": 0.1, "fit_intercept": fit_intercept}
    model = create_regressor(n_components=n_components, **params).fit(X, y, w)
    landmarks = X if n_components == len(X) else model.landmarks_
    expected = NystromRidge(landmarks, **params).fit(X, y, w).predict(X_test)
    # The NTK's diagonal holds only half its digits.
    assert_close(model.predict(X_test), expected, atol=1e-5 if kernel == "ntk" else 1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_fitted_attributes_are_the_whole_model(kernel):
    X, y, X_test, _ = problems.sample_noisy_target()
    params = {"kernel": kernel, "gamma": 0.4}
    model = create_regressor(y_range=(2.2, 2.5), **params).fit(X, y)
    raw = gram(X_test, model.landmarks_, **params) @ model.dual_coef_ + model.intercept_
    assert raw.min() < 2.2 and raw.max() > 2.5
    assert_close(model.predict(X_test), np.clip(raw, 2.2, 2.5), atol=1e-9)
    assert (model.kernel_, model.alpha_, model.n_features_in_) == (kernel, 1e-2, 5)


@pytest.mark.parametrize("n_components", [40, 300])
def test_weights_are_repeated_rows(n_components):
    X, y, X_test, _ = problems.sample_noisy_target()
    counts = np.arange(len(X)) % 4
    landmarks = X[:n_components] if n_components < len(X) else "auto"
    model = create_regressor(landmarks=landmarks, n_components=n_components)
    weighted = model.fit(X, y, sample_weight=counts).predict(X_test)
    assert_close(model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X_test), weighted)


def test_duplicate_rows_with_different_targets_all_count():
    X, y, X_test, _ = problems.sample_noisy_target()
    X, w = np.tile(X[:50], (6, 1)), problems.draw_weights(300)
    model = create_regressor(n_components=50).fit(X, y, w)
    expected = NystromRidge(X[:50], gamma=2.0, alpha=1e-2).fit(X, y, w).predict(X_test)
    assert model.report_.solver == "exact"
    assert_close(model.predict(X_test), expected)


@pytest.mark.parametrize("n_components", [10, 20])
@pytest.mark.parametrize("alpha", [0.1, np.logspace(-3, 2, 50)], ids=["shared", "per-output"])
def test_more_outputs_than_rows_equal_separate_fits(alpha, n_components):
    X, y, X_test, _ = problems.sample_wave(20)
    Y = problems.create_outputs(X, y, 50)
    model = create_regressor(alpha=alpha, n_components=n_components).fit(X, Y)
    params = {"landmarks": model.landmarks_, "n_components": n_components}
    separate = [
        create_regressor(alpha=a, **params).fit(X, target).predict(X_test)
        for a, target in zip(np.full(50, alpha), Y.T, strict=True)
    ]
    assert_close(model.predict(X_test), np.column_stack(separate))


def test_column_target_keeps_its_shape():
    X, y, X_test, _ = problems.sample_wave()
    flat = create_regressor().fit(X, y).predict(X_test)
    assert_close(create_regressor().fit(X, y[:, None]).predict(X_test), flat[:, None])


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (1, 3), (2, 3), (30, 1), (30, 200)])
def test_extreme_shapes_with_more_landmarks_than_rows(n, d, fit_intercept):
    rng = np.random.default_rng(0)
    X, y, X_test = rng.random((n, d)), rng.random(n), rng.random((9, d))
    params = {"gamma": 1 / d, "alpha": 0.1, "fit_intercept": fit_intercept}
    model = create_regressor(n_components=10**6, **params).fit(X, y)
    assert model.landmarks_.shape == (n, d)
    assert_close(model.predict(X_test), NystromRidge(X, **params).fit(X, y).predict(X_test), 1e-6)


@pytest.mark.parametrize("value", [0.0, 3.5])
def test_constant_target(value):
    X, _, X_test, _ = problems.sample_wave()
    model = create_regressor().fit(X, np.full(len(X), value))
    assert_close(model.predict(X_test), np.full(len(X_test), value))


def test_identical_rows_predict_the_mean():
    model = create_regressor().fit(np.ones((101, 2)), np.arange(101.0))
    assert_close(model.predict([[1, 1], [0, 2]]), [50, 50])


def test_zero_alpha_interpolates():
    X, y, _, _ = problems.sample_noisy_target(100)
    assert_close(create_regressor(alpha=0.0, n_components=100).fit(X, y).predict(X), y)


@pytest.mark.parametrize("kernel", DISTANCE_KERNELS)
@pytest.mark.parametrize(("shift", "dtype"), [([1.7e9, 0], np.float64), ([1e3, 1e3], np.float32)])
def test_shifted_columns_give_the_unshifted_fit(shift, dtype, kernel):
    X, y, X_test, _ = problems.sample_wave()
    X, X_test = (X + shift).astype(dtype), (X_test + shift).astype(dtype)
    params = {"kernel": kernel, "gamma": 2.0, "alpha": 1e-4}
    model = create_regressor(**params).fit(X, y)
    # Shifting back is exact, so the reference sees the same rounded input.
    reference = NystromRidge(model.landmarks_ - shift, **params).fit(X - shift, y)
    assert_close(model.predict(X_test), reference.predict(X_test - shift), atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e-9, 0), (1e12, 0)])
def test_predictions_move_with_the_target(scale, offset):
    X, y, X_test, _ = problems.sample_wave()
    expected = create_regressor().fit(X, y).predict(X_test)
    moved = create_regressor().fit(X, scale * y + offset).predict(X_test)
    assert_close((moved - offset) / scale, expected)


@pytest.mark.parametrize("kernel", ["rbf", "matern32"])
def test_gamma_undoes_column_units_and_a_constant_column_is_harmless(kernel):
    def distort_units(X):
        return np.column_stack([X * [1e-6, 1e6], np.full(len(X), 1e8)])

    X, y, X_test, _ = problems.sample_wave()
    clean = create_regressor(kernel=kernel, landmarks=X[:40]).fit(X, y)
    model = create_regressor(
        kernel=kernel, landmarks=distort_units(X[:40]), gamma=[2e12, 2e-12, 1.0]
    )
    assert_close(
        model.fit(distort_units(X), y).predict(distort_units(X_test)), clean.predict(X_test)
    )


def test_float32_input_with_a_tiny_ridge():
    X, y, X_test, _ = problems.sample_wave()
    model = create_regressor(alpha=1e-8, n_components=200)
    expected = model.fit(X, y).predict(X_test)
    model.fit(X.astype(np.float32), y.astype(np.float32))
    assert rmse(model.predict(X_test.astype(np.float32)), expected) < 1e-4


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("n_outputs", [1, 5])
@pytest.mark.parametrize("kernel", ["rbf", "matern12", "laplacian", "ntk"])
def test_a_row_predicts_the_same_in_any_batch(kernel, n_outputs, precision):
    X, y, X_test, _ = problems.sample_noisy_target()
    X_test[3] = 1e5  # must not move its neighbours
    model = create_regressor(kernel=kernel, n_components=70, precision=precision)
    batch = model.fit(X, problems.create_outputs(X, y, n_outputs)).predict(X_test)
    for row in [*range(14), 150, 299]:
        assert_array_equal(model.predict(X_test[[row]]), batch[[row]])
    assert_array_equal(model.predict(X_test[:4:-1]), batch[:4:-1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_predict_the_same(duplicate):
    X, y, X_test, _ = problems.sample_wave()
    model = create_regressor().fit(X, y)
    assert_array_equal(duplicate(model).predict(X_test), model.predict(X_test))

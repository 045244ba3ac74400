"""predict_gradient, against central differences of the reference kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF

import problems
import reference
from kernpress import KernelRegressor

# Some scaled rows fall inside the unit ball and some outside. The last gamma is 0.
GAMMA = [1.5, 0.3, 0.8, 0.0]


def fit_regressor(kernel, **params):
    X, y, X_test, _ = problems.sample_noisy_target(d=4)
    model = KernelRegressor(kernel, gamma=GAMMA, alpha=0.1, n_components=19, random_state=0)
    return model.set_params(**params).fit(X, y), X_test[:23]


def compute_central_differences(function, X, step=1e-5):
    steps = step * np.eye(X.shape[1])
    return np.stack([function(X + e) - function(X - e) for e in steps], axis=-1) / (2 * step)


@pytest.mark.parametrize("shape", [{}, {"degree": 2, "coef0": 0.5, "depth": 3}], ids=str)
@pytest.mark.parametrize("at_landmarks", [False, True])
@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_gradient_matches_central_differences(kernel, at_landmarks, shape):
    model, X = fit_regressor(kernel, **shape)
    Z = model.landmarks_
    X = Z if at_landmarks else X

    def predict_scores(X):
        K = reference.kernel_matrix(X, Z, kernel=kernel, gamma=GAMMA, **shape)
        return K @ model.dual_coef_

    # The reference's arc cosine loses half its significant digits near a landmark.
    tolerance = 2e-3 if at_landmarks and kernel == "ntk" else 1e-4 if at_landmarks else 1e-6
    assert_allclose(
        model.predict_gradient(X), compute_central_differences(predict_scores, X), atol=tolerance
    )


@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_gradient_is_finite_at_the_origin(kernel):
    assert np.isfinite(fit_regressor(kernel)[0].predict_gradient(np.zeros((1, 4)))).all()


def test_gradient_of_a_tuned_model_is_in_raw_units():
    X, y, X_test, _ = problems.sample_noisy_target(150, 2)
    units = np.array([100, 0.1])
    model = KernelRegressor(random_state=0).fit(X * units + 5, problems.create_outputs(X, y, 3))
    expected = compute_central_differences(lambda X: model.predict(X * units + 5), X_test, 1e-4)
    assert_allclose(model.predict_gradient(X_test * units + 5) * units, expected, atol=1e-3)


def test_gradient_is_zero_where_clipped():
    model, X = fit_regressor("rbf", y_range=(2.0, 2.6))
    clipped = np.isin(model.predict(X), (2.0, 2.6))
    assert 0 < clipped.sum() < len(X)
    assert_allclose(
        model.predict_gradient(X), compute_central_differences(model.predict, X), atol=1e-6
    )


def test_gradient_accepts_sparse_and_single_rows():
    model, X = fit_regressor("matern32")
    assert_array_equal(model.predict_gradient(csr_array(X)), model.predict_gradient(X))
    assert_array_equal(model.predict_gradient(X[5:6]), model.predict_gradient(X)[5:6])


def test_unsupported_gradients_raise():
    with pytest.raises(NotFittedError):
        KernelRegressor().predict_gradient([[1.0]])
    model, X = fit_regressor(RBF())
    with pytest.raises(ValueError, match="named kernel"):
        model.predict_gradient(X)

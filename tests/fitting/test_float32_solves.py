"""Exact solves in float32 match a dense float64 reference, or fall back to float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

from kernpress import KernelRegressor

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (1700, 3))
SMOOTH = np.sin(3 * X[:, 0]) * X[:, 1]
NOISY = SMOOTH + 0.3 * rng.normal(size=len(X))


def fit_tuned_alpha(y, **parameters):
    model = KernelRegressor("rbf", gamma=3.0, fit_intercept=False, random_state=0, **parameters)
    return model.fit(X[:1600], y[:1600])


@pytest.mark.parametrize(
    ("y", "parameters", "precision", "tolerance"),
    [
        (NOISY, {}, "float32", 0.01 * 0.3),
        (NOISY, {"precision": "float64"}, "float64", 1e-9),
        (NOISY, {"tol": 1e-8}, "float64", 1e-9),
        (NOISY, {"uncertainty": True}, "float64", 1e-9),
        (SMOOTH, {}, "float64", 1e-4),
    ],
)
def test_a_tuned_exact_solve_uses_float32_only_where_noise_hides_its_error(
    y, parameters, precision, tolerance
):
    model = fit_tuned_alpha(y, **parameters)
    assert (model.report_.solver, model.report_.precision) == ("exact", precision)
    reference = KernelRidge(kernel="rbf", gamma=3.0, alpha=model.alpha_).fit(X[:1600], y[:1600])
    assert_allclose(model.predict(X[1600:]), reference.predict(X[1600:]), atol=tolerance)

"""Fits with a sum of kernels or Tanimoto on the GPU, against the same fits on the CPU."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kernpress import KernelClassifier, KernelRegressor
from reference import rmse

pytestmark = pytest.mark.usefixtures("cupy")

NOISE = 0.3


def create_table(row_count, seed):
    """Return a frame with missing values and a categorical column, and a noisy target."""
    rng = np.random.default_rng(seed)
    numbers, codes = rng.uniform(-1, 1, (row_count, 3)), rng.integers(6, size=row_count)
    y = np.sin(3 * numbers[:, 0]) + numbers[:, 1] * numbers[:, 2] + np.cos(codes)
    numbers[::9, 1] = np.nan
    table = pd.DataFrame(numbers, columns=list("abc")).assign(shop=[f"s{i}" for i in codes])
    return table, y + NOISE * rng.normal(size=row_count)


X, y = create_table(600, 0)
X_TEST, _ = create_table(200, 1)
GIVEN = {"alpha": 0.3, "tol": 1e-7, "random_state": 0}


@pytest.fixture(scope="module")
def learned_kernel():
    return KernelRegressor(random_state=0).fit(X, y).kernel_


@pytest.fixture(params=["exact", "iterative", "landmarks"])
def n_components(request):
    if request.param == "iterative":
        request.getfixturevalue("iterative")
    return 40 if request.param == "landmarks" else "all"


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson"])
def test_regression_with_a_sum_matches_the_cpu(learned_kernel, n_components, loss):
    target = np.exp(y / 2) if loss == "poisson" else y
    model = KernelRegressor(learned_kernel, loss=loss, n_components=n_components, **GIVEN)
    expected = model.fit(X, target).predict(X_TEST)
    actual = model.set_params(device="cuda").fit(X, target).predict(X_TEST)
    assert_allclose(actual, expected, atol=1e-4)


def test_classification_with_a_sum_matches_the_cpu(learned_kernel, n_components):
    labels = np.digitize(y, [-0.5, 0.5])
    model = KernelClassifier(learned_kernel, loss="log_loss", n_components=n_components, **GIVEN)
    expected = model.fit(X, labels).predict_proba(X_TEST)
    actual = model.set_params(device="cuda").fit(X, labels).predict_proba(X_TEST)
    assert_allclose(actual, expected, atol=1e-4)


def test_tanimoto_regression_matches_the_cpu(n_components):
    bits = 1.0 * (np.random.default_rng(0).random((800, 200)) < 0.1)
    target = bits[:600, :20].sum(axis=1)
    model = KernelRegressor("tanimoto", n_components=n_components, **GIVEN)
    expected = model.fit(bits[:600], target).predict(bits[600:])
    actual = model.set_params(device="cuda").fit(bits[:600], target).predict(bits[600:])
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_a_default_fit_of_many_rows_matches_the_cpu(loss):
    model, rows = KernelRegressor(loss=loss, random_state=0), create_table(6000, 2)
    expected = model.fit(*rows).predict(X_TEST)
    actual = model.set_params(device="cuda").fit(*rows).predict(X_TEST)
    assert rmse(actual, expected) < NOISE / 5

"""The Tanimoto kernel against Σ min / Σ max."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from kernpress import KernelRegressor, gram
from kernpress.backends.local import LocalRows, local_rows
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula

pytestmark = pytest.mark.usefixtures("isa")
every_kind = pytest.mark.parametrize("kind", ["bits", "counts", "signed"])


def tanimoto(X, Z):
    X, Z = (np.hstack([A.clip(min=0), (-A).clip(min=0)]) for A in (X, Z))
    least, most = (pick(X[:, None], Z).sum(axis=2) for pick in (np.minimum, np.maximum))
    return np.divide(least, most, out=np.ones_like(most), where=most > 0)


def fingerprints(kind, n=53, d=21):
    """With rare and common columns, two rows of zeros, and a repeated row."""
    rng = np.random.default_rng(0)
    X = rng.poisson(np.geomspace(0.01, 2, d), (n, d)).astype(float)
    X = {"bits": np.sign(X), "counts": X, "signed": X * rng.normal(size=X.shape)}[kind]
    X[[2, -1]], X[4] = 0, X[3]
    return X


@every_kind
@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("form", "d"), [(np.array, 1), (np.array, 21), (csr_array, 1100)])
def test_values(kind, precision, form, d):
    X = fingerprints(kind, d=d)
    rows = local_rows(form(X), Formula("tanimoto", np.ones(d)), 1)
    assert rows.stays_sparse == (form is csr_array)
    found = rows.kernel_matrix(rows.landmarks(np.arange(19)), precision)
    assert_allclose(found, tanimoto(X, X[:19]), rtol=0, atol=100 * np.finfo(precision).eps)
    assert_array_equal(rows.diagonal(), 1)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_does_not_matter(unit):
    X = fingerprints("counts")
    assert_allclose(gram(unit * X, kernel="tanimoto"), tanimoto(X, X), atol=1e-14)


@every_kind
@pytest.mark.parametrize("in_a_sum", [False, True])
def test_input_gradients(kind, in_a_sum):
    """At a kink, such as a zero, it is the mean of the derivatives on either side."""
    X, rng = fingerprints(kind), np.random.default_rng(1)
    a, gamma = rng.normal(size=19), rng.uniform(0.5, 2, X.shape[1])
    kernel = Formula("tanimoto", gamma)
    rows = LocalRows(X, 1.0 * kernel, 1)
    found = rows.input_gradients(Landmarks(X[:19]), a)

    def f(A):
        return tanimoto(gamma * A, gamma * X[:19]) @ a

    gradients = np.column_stack([f(X + step) - f(X - step) for step in 1e-8 * np.eye(len(gamma))])
    assert_allclose(found, gradients / 2e-8, atol=1e-5)


def test_gradients_in_gamma():
    X, rng = fingerprints("counts", d=5), np.random.default_rng(1)
    y, logs = rng.normal(size=(len(X), 1)), rng.normal(size=5)

    def loss(logs):
        kernel = Formula("tanimoto", np.exp(logs))
        rows = LocalRows(X, 1.0 * kernel, 1, y)
        return rows.likelihoods([np.arange(len(X))], 0.3, True, False, None, None)[0]

    gradients = [(loss(logs + step)[0] - loss(logs - step)[0]) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_allclose(loss(logs)[2][1:6], gradients, atol=1e-6)


@pytest.mark.parametrize("form", [np.array, csr_array])
def test_a_fit_is_kernel_ridge_regression(form):
    X = fingerprints("bits", d=1100)
    y = X[:, -20:].sum(axis=1)
    model = KernelRegressor("tanimoto", alpha=0.1, fit_intercept=False, n_components=40)
    model.fit(form(X[:40]), y[:40])
    a = np.linalg.solve(tanimoto(X[:40], X[:40]) + 0.1 * np.eye(40), y[:40])
    assert_allclose(model.predict(form(X)), tanimoto(X, X[:40]) @ a, atol=1e-8)


def test_it_has_no_gamma():
    X = fingerprints("bits")
    with pytest.warns(UserWarning, match="gamma has no effect on a tanimoto kernel"):
        assert_allclose(gram(X, kernel="tanimoto", gamma=X[0] + 1), tanimoto(X, X), atol=1e-14)

"""Ways of saving time that must not change the answer."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import problems
from kernpress import KernelRegressor, gram
from kernpress.backends import extension
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.model.kernel import Formula
from reference import NystromRidge, kernel_matrix, rmse

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize(
    ("d", "params", "rank"),
    [(2, {"kernel": "rbf", "gamma": 0.5}, 150), (4, {"kernel": "polynomial", "gamma": 0.5}, 35)],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_dependent_landmarks_are_left_out(d, params, rank, weighted):
    X, y, X_test, _ = problems.sample_noisy_target(10_000, d)
    Y, w = problems.create_outputs(X, y, 2), problems.draw_weights(10_000) if weighted else None
    params = params | {"alpha": [1e-2, 1.0], "landmarks": X[:400]}
    model = KernelRegressor(**params).fit(X, Y, w)
    assert model.dual_coef_.shape == (400, 2)
    assert np.count_nonzero(model.dual_coef_[:, 0]) <= rank
    assert_allclose(
        model.predict(X_test), NystromRidge(**params).fit(X, Y, w).predict(X_test), atol=1e-4
    )


@pytest.mark.parametrize(("precision", "outputs"), [("auto", 1), ("float64", 3)])
def test_stored_values_change_no_bit_of_a_solve_on_every_row(precision, outputs):
    X, y, _, _ = problems.sample_noisy_target(1401, d=300)
    chosen = np.flatnonzero(np.arange(1401) % 17)
    rows = LocalRows(X, Formula("rbf", np.full(300, 0.01)), 2, selection=chosen)
    Y, ones = (
        problems.create_outputs(X, y, outputs).reshape(len(X), -1)[chosen],
        np.ones(len(chosen)),
    )

    def solve(spare_bytes):
        settings = SolveSettings(False, precision, 1e-4, 100, 0, spare_bytes=spare_bytes)
        return rows.all_rows_solver(settings)[0](np.ones(outputs), ones, Y)[1]

    # The second size ends within the first block of columns, and the third goes beyond it.
    none, *others = map(solve, (0, 3_000_000, 10**9))
    for fitted in others:
        assert_array_equal(fitted, none)
    K = kernel_matrix(X[chosen], X[chosen], gamma=0.01)
    exact = K @ np.linalg.solve(K + np.diag(ones), Y)
    assert rmse(none, exact) < 1e-3 * Y.std()


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_stored_kernel_values_change_no_bit(precision, outputs):
    X, y, _, _ = problems.sample_noisy_target(9001, d=120)
    Y, w = problems.create_outputs(X, y, outputs), problems.draw_weights(9001)
    chosen = np.flatnonzero(np.arange(9001) % 17)
    rows = LocalRows(X, Formula("rbf", np.full(120, 0.01)), 2, Y, w, chosen)

    def solve(spare_bytes):
        settings = SolveSettings(True, precision, 0.01, 100, 0, spare_bytes=spare_bytes)
        return extension.core.ridge_path(rows, Landmarks(X[:301]), settings)(np.ones(outputs), None)

    (none, report), *others = map(solve, (0, 3_000_000, 10**9))
    assert report["solver"] == "cg"
    for coefficients, _ in others:
        assert_array_equal(coefficients, none)
    exact = (
        NystromRidge(X[:301], alpha=1, gamma=0.01).fit(X[chosen], Y[chosen], w[chosen]).predict(X)
    )
    assert rmse(kernel_matrix(X, X[:301], gamma=0.01) @ none[:-1] + none[-1], exact) < 0.02 * rmse(
        exact, Y
    )


def test_a_path_may_leave_the_alpha_that_sized_its_sketch():
    X, y, _, _ = problems.sample_noisy_target(3000, d=8)
    rows = LocalRows(X, Formula("matern32", np.full(8, 0.1)), 2, y[:, None])
    settings = SolveSettings(True, "auto", 0.05, 100, 0)
    path = extension.core.ridge_path(rows, Landmarks(X[:1000]), settings)
    params = {"kernel": "matern32", "gamma": 0.1}
    C = kernel_matrix(X, X[:1000], **params)
    for alpha, sketches in ((100.0, True), (50.0, False), (1e-3, True)):
        coefficients, report = path(np.array([alpha]), None)
        assert report["converged"] and ("normal_matrix" in report["seconds"]) == sketches
    exact = NystromRidge(X[:1000], alpha=alpha, **params).fit(X, y).predict(X)
    assert rmse(C @ coefficients[:-1, 0] + coefficients[-1], exact) < 0.075 * rmse(exact, y)


@pytest.mark.parametrize("precision", ["auto", "float64"])
def test_rows_far_from_every_landmark_are_still_fitted(precision):
    rng = np.random.default_rng(4)
    X = rng.standard_normal((12_000, 4))
    y = np.sin(X @ rng.standard_normal((4, 4)) / 2 + 1).sum(axis=1) + rng.normal(0, 0.002, 12_000)
    params = {"kernel": "rbf", "gamma": 0.125, "alpha": 1.2e-3, "landmarks": X[:500]}
    model = KernelRegressor(**params, precision=precision, random_state=0).fit(X, y)
    assert rmse(model.predict(X), y) < 1.005 * rmse(NystromRidge(**params).fit(X, y).predict(X), y)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_large_linear_fit_is_ridge(intercept):
    X, y, X_test, _ = problems.sample_noisy_target(20_001, d=170)
    X, X_test, w = X + 7, X_test + 7, problems.draw_weights(20_001)
    model = KernelRegressor("linear", alpha=3.0, fit_intercept=intercept).fit(X, y, w)
    expected = Ridge(3.0, fit_intercept=intercept).fit(X, y, w).predict(X_test)
    assert_allclose(model.predict(X_test), expected, rtol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_sparse_rows_with_common_and_rare_columns(kernel):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 1500)) * (rng.random((150, 1500)) < 3 / np.arange(1, 1501))
    found = gram(scipy.sparse.csr_array(X), kernel=kernel, gamma=0.02)
    assert_allclose(found, kernel_matrix(X, kernel=kernel, gamma=0.02), atol=1e-13)


def test_packed_landmarks_never_go_stale():
    X, y, X_test, _ = problems.sample_noisy_target()
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1, n_components=40, random_state=0).fit(X, y)
    pickled, first = pickle.dumps(model), model.predict(X_test)
    assert pickle.dumps(model) == pickled
    with pytest.raises(ValueError, match="read-only"):
        model.landmarks_[0] += 1
    assert_array_equal(model.predict(X_test[:1]), first[:1])
    model.set_params(gamma=0.3).fit(X[::-1], y)
    C = kernel_matrix(X_test, model.landmarks_, gamma=0.3)
    assert_allclose(model.predict(X_test), C @ model.dual_coef_ + model.intercept_)


def test_a_timestamp_beside_the_intercept():
    X, _, _, _ = problems.sample_wave()
    y, X = 2 * X[:, 0] + X[:, 1], X + [1.7e9, 0]
    model = KernelRegressor("linear", alpha=1e-6, landmarks=np.eye(2)).fit(X, y)
    assert rmse(model.predict(X), y) < 0.01


def test_a_narrow_kernel_on_given_landmarks_converges():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 6, (9000, 8)).astype(float), rng.standard_normal(9000)
    w = 10 ** rng.uniform(-4, 4, 9000)
    params = {"kernel": "rbf", "gamma": 2.0, "alpha": 1e-6, "landmarks": X[:450]}
    model = KernelRegressor(**params, random_state=0).fit(X, y, w)
    least = w @ (NystromRidge(**params).fit(X, y, w).predict(X) - y) ** 2
    assert w @ (model.predict(X) - y) ** 2 < 1.005 * least


def test_sparse_landmarks_suit_scikit_learn():
    X = scipy.sparse.random(60, 2000, 0.01, "csr", random_state=0)
    model = KernelRegressor("rbf", gamma=1.0, alpha=1.0, n_components=9).fit(X, np.arange(60))
    assert model.landmarks_.indices.dtype == model.landmarks_.indptr.dtype == np.int32

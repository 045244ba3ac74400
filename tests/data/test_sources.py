"""Sparse rows, precomputed kernels and callables, against dense rows."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern
from sklearn.metrics import r2_score

import problems
import reference
from kernpress import KernelClassifier, KernelRegressor, gram

NARROW, WIDE = 30, 3000
WIDTHS = pytest.mark.parametrize("d", [NARROW, WIDE], ids=["narrow", "wide"])
# The exact solve, and a validated fit on a few landmarks.
SIZES = pytest.mark.parametrize("n_components", ["auto", 40])


def create_sparse_problem(n, d):
    """Signed values in 30 of the d columns, with an empty row and a repeated one."""
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 1, (n, NARROW)) * (rng.random((n, NARROW)) < 0.3)
    values[0], values[1] = 0, values[2]
    rows, columns = values.nonzero()
    X = sp.csr_array((values[rows, columns], (rows, (columns + 1) * (d // NARROW) - 1)), (n, d))
    return X, np.tanh(values[:, :10].sum(axis=1))


def create_regressor(kernel="rbf", **params):
    fixed = {"gamma": 0.2, "alpha": 0.1, "n_components": 25, "random_state": 0}
    return KernelRegressor(kernel, **fixed | params)


def to_dense(points):
    return points.toarray() if sp.issparse(points) else points


def cast_indices(X, dtype):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(dtype), X.indptr.astype(dtype)
    return X


def split_entries(X):
    return sp.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)


FORMS = {
    "csc": sp.csc_array,
    "coo": sp.coo_array,
    "lil": sp.lil_array,
    "matrix": sp.csr_matrix,
    "int32": lambda X: cast_indices(X, np.int32),
    "int64": lambda X: cast_indices(X, np.int64),
    "csc int64": lambda X: cast_indices(X.tocsc(), np.int64),
    "repeated entries": split_entries,
}


@WIDTHS
@pytest.mark.parametrize("form", FORMS)
def test_every_sparse_format_gives_the_same_predictions(form, d):
    X, y = create_sparse_problem(80, d)
    given = FORMS[form](X)
    before = pickle.dumps(given.data)
    assert_array_equal(
        create_regressor().fit(given, y).predict(given), create_regressor().fit(X, y).predict(X)
    )
    assert pickle.dumps(given.data) == before


@WIDTHS
@pytest.mark.parametrize("n_components", [25, 70])
@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_every_kernel_on_sparse_rows_matches_the_reference(kernel, n_components, d):
    X, y = create_sparse_problem(90, d)
    gamma, w = np.linspace(0.05, 0.3, d), problems.draw_weights(70)
    model = create_regressor(kernel, gamma=gamma, n_components=n_components).fit(X[:70], y[:70], w)
    assert sp.issparse(model.landmarks_) == (d == WIDE)
    expected = reference.NystromRidge(
        to_dense(model.landmarks_), alpha=0.1, kernel=kernel, gamma=gamma
    ).fit(X[:70].toarray(), y[:70], w)
    assert_allclose(model.predict(X), expected.predict(X.toarray()), atol=1e-5)
    assert_array_equal(model.predict(X.toarray()), model.predict(X))


@WIDTHS
@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_gram_of_sparse_rows_matches_the_reference(kernel, d):
    X = create_sparse_problem(21, d)[0]
    expected = reference.kernel_matrix(X.toarray(), kernel=kernel, gamma=0.2)
    assert_allclose(gram(X, kernel=kernel, gamma=0.2), expected, atol=1e-6)
    for rows, others in [(X.tocsc(), X[:9].toarray()), (X.toarray(), X[:9].tocsc())]:
        actual = gram(rows, others, kernel=kernel, gamma=0.2, precision="float32")
        assert actual.dtype == np.float32
        assert_allclose(actual, expected[:, :9], atol=1e-4)


@SIZES
def test_narrow_sparse_rows_tune_like_dense_ones(n_components):
    X, y = create_sparse_problem(150, NARROW)
    model = KernelRegressor(n_components=n_components, random_state=0)
    assert_array_equal(model.fit(X, y).predict(X), model.fit(X.toarray(), y).predict(X))


@SIZES
@pytest.mark.parametrize("kernel", ["auto", "linear", "laplacian", "ntk"])
def test_tuning_on_wide_sparse_rows(kernel, n_components):
    X, y = create_sparse_problem(500, WIDE)
    params = {"kernel": kernel, "n_components": n_components, "random_state": 0}
    model = KernelRegressor(**params).fit(1000 * X[:300], y[:300])
    # With 40 landmarks, the Laplacian's best gamma and alpha on a grid score 0.6.
    min_score = 0.55 if (kernel, n_components) == ("laplacian", 40) else 0.7
    assert model.score(1000 * X[300:], y[300:]) > min_score
    model = KernelClassifier(**params).fit(X[:300], y[:300] > 0)
    assert model.score(X[300:], y[300:] > 0) > 0.75


def test_wide_rows_are_never_made_dense():
    X, y = create_sparse_problem(500, 300_000)
    tracemalloc.start()
    model = KernelRegressor("rbf", n_components=100, random_state=0).fit(X, y)
    score, peak = model.score(X, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.8
    assert peak < 8 * 100 * 300_000 / 4


@WIDTHS
@pytest.mark.parametrize("form", [sp.csr_array, to_dense])
def test_given_landmarks_and_error_bars_on_sparse_rows(form, d):
    X, y = create_sparse_problem(80, d)
    model = create_regressor(landmarks=form(X[3:20]), uncertainty=True)
    expected = model.fit(X.toarray(), y).predict(X, return_std=True)
    assert_allclose(model.fit(X, y).predict(X, return_std=True), expected, atol=1e-7)


@WIDTHS
def test_a_sparse_model_shares_nothing_with_x(d):
    X, y = create_sparse_problem(30, d)
    given = X.copy()
    model = create_regressor(n_components=30).fit(given, y)
    expected = model.predict(X)
    given.data[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)


@WIDTHS
def test_a_matrix_of_only_zeros_predicts_the_mean(d):
    X = sp.csr_array((50, d))
    assert_allclose(KernelRegressor().fit(X, np.arange(50)).predict(X), 24.5)


def test_invalid_sparse_rows_are_refused():
    X, y = create_sparse_problem(20, NARROW)
    X.data[3] = np.nan
    with pytest.raises(ValueError, match=f"column {X.indices[3]} of X contains NaN.*impute"):
        create_regressor().fit(X, y)
    X.data[3], X.indices[3] = 1, NARROW
    with pytest.raises(ValueError, match="X is a corrupt sparse matrix"):
        create_regressor().fit(X, y)


def compute_matern(X, Z):
    return reference.kernel_matrix(X, Z, kernel="matern32", gamma=0.2)


@pytest.mark.parametrize("landmarks", ["auto", np.arange(5, 30)], ids=["all", "given"])
def test_precomputed_and_callable_equal_the_named_kernel(landmarks):
    X, y, X_test, _ = problems.sample_noisy_target(100)
    w, points = (
        problems.draw_weights(100),
        landmarks if isinstance(landmarks, str) else X[landmarks],
    )
    named = create_regressor("matern32", n_components=100, landmarks=points).fit(X, y, w)
    model = create_regressor("precomputed", n_components=100, landmarks=landmarks).fit(
        compute_matern(X, X), y, w
    )
    assert_allclose(model.predict(compute_matern(X_test, X)), named.predict(X_test), atol=1e-8)
    for kernel in (compute_matern, Matern(0.2**-0.5)):
        model = create_regressor(kernel, n_components=100, landmarks=points).fit(X, y, w)
        assert_allclose(model.predict(X_test), named.predict(X_test), atol=1e-8)


@SIZES
@pytest.mark.parametrize("kernel", ["precomputed", compute_matern, 3 * RBF(2.0) + DotProduct()])
def test_tuning_with_a_given_kernel(kernel, n_components):
    X, y, X_test, y_test = problems.sample_noisy_target(300, 2)
    if isinstance(kernel, str):
        X, X_test = compute_matern(X, X), compute_matern(X_test, X)
    params = {"kernel": kernel, "n_components": n_components, "random_state": 0}
    assert r2_score(y_test, KernelRegressor(**params).fit(X, y).predict(X_test)) > 0.97
    assert KernelClassifier(**params).fit(X, y > 2.3).score(X_test, y_test > 2.3) > 0.88


@pytest.mark.parametrize("kernel", ["precomputed", compute_matern], ids=["precomputed", "callable"])
def test_many_rows_with_a_given_kernel(kernel):
    X, y, X_test, y_test = problems.sample_noisy_target(2500, 2)
    if kernel == "precomputed":
        X, X_test = compute_matern(X, X).astype(np.float32), compute_matern(X_test, X)
    model = create_regressor(kernel, alpha=1e-3, n_components=300, n_jobs=2).fit(X, y)
    assert model.score(X_test, y_test) > 0.99


def test_a_callable_gets_dense_blocks_of_sparse_rows_and_gives_error_bars():
    X, y = create_sparse_problem(40, WIDE)
    actual, expected = (
        create_regressor(kernel, n_components=40, uncertainty=True).fit(X, y).predict(X / 2, True)
        for kernel in (compute_matern, "matern32")
    )
    assert_allclose(actual, expected, atol=1e-7)


def test_a_kernel_object_is_copied():
    X, y, _, _ = problems.sample_noisy_target(40)
    model = create_regressor(RBF()).fit(X, y)
    expected = model.predict(X)
    assert_array_equal(model.set_params(kernel__length_scale=9.0).predict(X), expected)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("good_calls", [0, 3, 12])
def test_an_error_in_a_callable_propagates(good_calls, error):
    X, y, _, _ = problems.sample_noisy_target(2000)
    calls = iter(range(good_calls))

    def fail_later(X, Z):
        if next(calls, None) is None:
            raise error("from the kernel")
        return compute_matern(X, Z)

    model = create_regressor(n_jobs=2).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(error, match="from the kernel"):
        model.set_params(kernel=fail_later).fit(X, y)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda X, Z: 1.0,
        lambda X, Z: None,
        lambda X, Z: "text",
        lambda X, Z: compute_matern(X, Z)[1:],
        lambda X, Z: np.nan * compute_matern(X, Z),
    ],
)
def test_a_callable_must_return_its_block(kernel):
    with pytest.raises(ValueError, match="kernel must map blocks of"):
        create_regressor(kernel).fit(*problems.sample_noisy_target(50)[:2])


@pytest.mark.parametrize("alpha", ["auto", 0.1])
@pytest.mark.parametrize(
    "kernel", [lambda X, Z: -compute_matern(X, Z), lambda X, Z: 1 - compute_matern(X, Z)]
)
def test_a_callable_must_be_semidefinite(kernel, alpha):
    with pytest.raises(ValueError, match="not positive semidefinite"):
        create_regressor(kernel, alpha=alpha).fit(*problems.sample_noisy_target(50)[:2])


def test_invalid_precomputed_matrices_are_refused():
    model = create_regressor("precomputed")
    with pytest.raises(ValueError, match=r"square, got shape \(3, 2\)"):
        model.fit(np.ones((3, 2)), [1, 2, 3])
    with pytest.raises(ValueError, match="semidefinite"):
        model.fit(1 - np.eye(3), [1, 2, 3])
    with pytest.raises(ValueError, match="2 features.* expecting 3"):
        model.fit(np.eye(3), [1, 2, 3]).predict(np.eye(2))

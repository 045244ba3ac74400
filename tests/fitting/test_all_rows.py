"""The solver on every row, against dense solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import solve
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern as DenseMatern
from sklearn.metrics.pairwise import rbf_kernel

import kernpress
import problems
from kernpress import KernelClassifier, KernelRegressor, compress, gram
from kernpress.backends.local import LocalRows
from kernpress.backends.records import MEASURES, SolveSettings
from kernpress.fitting.solvers.base import LeaveOneOut, RidgeProblem
from kernpress.fitting.solvers.iterative import IterativeSolver
from kernpress.fitting.training_data import TrainingData
from kernpress.kernels import RBF, Categorical, Laplacian, Linear
from kernpress.model.kernel import as_formula

pytestmark = pytest.mark.usefixtures("iterative")

rng = np.random.default_rng(0)
X, QUERIES = np.split(rng.uniform(-1, 1, (1400, 5)), [1200])
Y = np.column_stack([np.sin(3 * X[:, 0]) * X[:, 1], X[:, 2] ** 2 + 5, X[:, 3]])
Y += 0.1 * rng.standard_normal(Y.shape)
y, WEIGHTS = Y[:, 0], rng.uniform(0.1, 3, len(X))


def create_all_rows_model(kernel="rbf", **parameters):
    given = {"alpha": 0.05, "n_components": "all", "random_state": 0, "tol": 1e-6}
    return KernelRegressor(kernel, **(given | parameters))


def predict_by_dense_solve(K, K_queries, y, alpha, weights=1.0, intercept=True):
    n = len(K)
    system = np.block([[K + np.eye(n) * alpha / weights, np.ones((n, 1))], [np.ones(n), 0]])
    size = n + intercept
    coefficients = solve(system[:size, :size], np.append(y, 0)[:size])
    return K_queries @ coefficients[:n] + intercept * coefficients[-1]


@pytest.mark.parametrize("name", sorted(MEASURES.keys() - {"linear"}))
def test_every_kernel(name):
    given = {} if name == "tanimoto" else {"gamma": 0.4}
    model = create_all_rows_model(name, **given).fit(X, y, WEIGHTS)
    K, K_queries = (gram(rows, X, kernel=name, **given) for rows in (X, QUERIES))
    assert (model.report_.solver, len(model.landmarks_)) == ("all", len(X))
    assert_allclose(
        model.predict(QUERIES), predict_by_dense_solve(K, K_queries, y, 0.05, WEIGHTS), atol=1e-5
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_outputs_with_alphas_of_their_own(intercept):
    alphas = [0.01, 1.0, 0.01]
    model = create_all_rows_model(gamma=1.0, alpha=alphas, fit_intercept=intercept).fit(X, Y)
    K, K_queries = rbf_kernel(X, gamma=1), rbf_kernel(QUERIES, X, gamma=1)
    expected = [
        predict_by_dense_solve(K, K_queries, *pair, 1.0, intercept)
        for pair in zip(Y.T, alphas, strict=True)
    ]
    assert_allclose(model.predict(QUERIES).T, expected, atol=1e-5)


def test_a_sum_of_kernels():
    rows, queries = (np.column_stack([a, np.rint(20 * a[:, 0])]) for a in (X, QUERIES))
    kernel = RBF(columns=[0, 1]) * Laplacian(columns=2) + Linear(columns=3) + Categorical(columns=5)
    model = create_all_rows_model(kernel, alpha="auto").fit(rows, y)
    K, K_queries = (gram(a, rows, kernel=model.kernel_) for a in (rows, queries))
    assert_allclose(
        model.predict(queries), predict_by_dense_solve(K, K_queries, y, model.alpha_), atol=1e-5
    )


@pytest.mark.parametrize("form", ["precomputed", "callable", "sparse", "mapped"])
def test_every_kind_of_rows(form, tmp_path):
    K, K_queries = rbf_kernel(X, gamma=1), rbf_kernel(QUERIES, X, gamma=1)
    model, rows, queries = create_all_rows_model(gamma=1.0), X, QUERIES
    if form == "precomputed":
        model, rows, queries = create_all_rows_model(form), K, K_queries
    elif form == "callable":
        model = create_all_rows_model(lambda a, b: rbf_kernel(a, b, gamma=1))
    elif form == "sparse":
        rows, queries = (sparse.csr_array(np.pad(a, ((0, 0), (0, 1100)))) for a in (X, QUERIES))
    else:
        np.save(tmp_path / "X.npy", X)
        rows = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_allclose(
        model.fit(rows, y).predict(queries),
        predict_by_dense_solve(K, K_queries, y, 0.05),
        atol=1e-5,
    )


@pytest.mark.parametrize("kernel", ["rbf", "matern12"])
def test_the_default_tolerance_holds_in_float32_after_few_passes(kernel):
    """Plain conjugate gradients would need about the root of the condition number: hundreds."""
    model = create_all_rows_model(kernel, gamma=2.0, alpha=0.01, tol=0.05).fit(X, y)
    K = gram(X, kernel=kernel, gamma=2.0)
    assert (
        np.std(model.predict(X) - predict_by_dense_solve(K, K, y, 0.01)) < 0.05 * 2 * 0.1
    )  # twice the noise
    assert model.report_.precision == "float32" and model.n_iter_ <= 10


@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_duplicate_rows_act_like_weights(jitter):
    rows = np.repeat(X[:400], 3, axis=0) + jitter * rng.standard_normal(X.shape)
    model = create_all_rows_model("matern32", gamma=1.0).fit(rows, np.repeat(y[:400], 3))
    K = DenseMatern(nu=1.5)
    expected = predict_by_dense_solve(K(X[:400]), K(QUERIES, X[:400]), y[:400], 0.05 / 3)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-5)


@pytest.mark.parametrize(("kernel", "alpha"), [("rbf", 1e-10), ("rbf", 1e-14), ("matern52", 0.0)])
def test_a_tiny_alpha_is_as_accurate_as_a_dense_solve(kernel, alpha):
    rows, values, queries, truth = problems.sample_smooth_target(1200)
    model = create_all_rows_model(kernel, gamma=0.5, alpha=alpha, tol=0.05).fit(rows, values)
    K, K_queries = (gram(a, rows, kernel=kernel, gamma=0.5) for a in (rows, queries))
    direct = K_queries @ np.linalg.solve(K + max(alpha, 1e-13) * np.eye(len(K)), values)
    assert np.std(model.predict(queries) - truth) < 2 * np.std(direct - truth) + 1e-6


def test_noisy_rows_with_a_tiny_ridge():
    model = create_all_rows_model(gamma=0.05, alpha=1e-9, tol=0.05).fit(X, y)
    K = rbf_kernel(X, gamma=0.05)
    assert np.std(model.predict(X) - predict_by_dense_solve(K, K, y, 1e-9)) < 0.05 * 2 * 0.1


def test_too_few_iterations_warn_with_the_numbers():
    with pytest.warns(ConvergenceWarning, match=r"after 1 iterations at residual \d"):
        create_all_rows_model("matern12", gamma=1.0, max_iter=1).fit(X, y)


def test_a_ridge_beyond_float32():
    assert_allclose(
        create_all_rows_model(gamma=1.0, alpha=1e40).fit(X, y).predict(QUERIES), y.mean()
    )


def test_a_constant_target():
    assert_allclose(
        create_all_rows_model(gamma=1.0).fit(X, np.full(len(X), 3.0)).predict(QUERIES), 3
    )


def test_threads_do_not_change_the_model():
    one, two = (
        create_all_rows_model(gamma=1.0, tol=0.05, n_jobs=count).fit(X, y) for count in (1, 2)
    )
    assert_array_equal(one.dual_coef_, two.dual_coef_)


def test_a_tuned_alpha_is_about_the_best():
    K, K_queries = rbf_kernel(X, gamma=1), rbf_kernel(QUERIES, X, gamma=1)
    truth = np.sin(3 * QUERIES[:, 0]) * QUERIES[:, 1]
    best = min(
        np.std(predict_by_dense_solve(K, K_queries, y, alpha) - truth)
        for alpha in (0.003, 0.03, 0.3)
    )
    for groups in (None, np.arange(len(X)) // 3):
        model = create_all_rows_model(gamma=1.0, alpha="auto", tol=0.05).fit(X, y, groups=groups)
        assert np.hypot(0.1, np.std(model.predict(QUERIES) - truth)) < 1.05 * np.hypot(0.1, best)


def test_a_classifier():
    model = KernelClassifier(n_components="all", random_state=0).fit(X, X[:, 0] * X[:, 1] > 0)
    assert model.report_.solver == "all"
    assert model.score(QUERIES, QUERIES[:, 0] * QUERIES[:, 1] > 0) > 0.9


def test_error_bars_bound_the_dense_ones_and_survive_a_file(tmp_path):
    model = create_all_rows_model("matern32", gamma=1.0, uncertainty=True).fit(X, y, WEIGHTS)
    queries = np.vstack([QUERIES, np.full(5, 100)])
    K = DenseMatern(nu=1.5)
    explained = K(queries, X) * solve(K(X) + np.diag(0.05 / WEIGHTS), K(X, queries)).T
    exact = np.sqrt(model.signal_variance_ * (1 - explained.sum(axis=1)))
    std = model.predict(queries, return_std=True)[1]
    assert (std >= exact * (1 - 1e-9)).all() and (std < 1.1 * exact).all()
    kernpress.save(model, tmp_path / "model")
    assert_array_equal(kernpress.load(tmp_path / "model").predict(queries, return_std=True)[1], std)


def test_intervals_cover():
    rows, values = problems.sample_wave(3000, noise=0.1)[:2]
    model = KernelRegressor(n_components="all", uncertainty=True, random_state=0)
    mean, std = model.fit(rows[:2000], values[:2000]).predict(rows[2000:], return_std=True)
    is_covered = np.abs(values[2000:] - mean) < 1.645 * np.sqrt(std**2 + model.noise_variance_)
    assert is_covered.mean() == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 600 + 0.09 / 1000))


def test_compress_finds_few_landmarks():
    model = create_all_rows_model(gamma=0.5, tol=0.05).fit(X, y)
    compressed = compress(model, X, y, n_components=20)
    assert len(compressed.landmarks_) == 20 and compressed.score(X, y) > 0.8 * model.score(X, y)


def test_leave_one_out_errors_match_the_exact_solver_in_the_median():
    """For a smooth kernel, the preconditioner alone would make them too large."""
    rows = np.random.default_rng(0).normal(size=(2500, 8))
    values, alphas = np.sin(rows[:, :1] * rows[:, 1:2]), np.array([1e-3])
    given = LocalRows(rows, as_formula("rbf", 0.1, 3, 1.0, 1, 8), 1, values)
    data = TrainingData.from_standardized_rows(given, 0)
    solver = IterativeSolver(data, SolveSettings(True, "auto", 0.05, 100, 0))
    solution = solver.solve(RidgeProblem(alphas, leave_one_out=LeaveOneOut.VARIANCES))
    held_out = solver.compute_leave_one_out(solution, LeaveOneOut.VARIANCES)
    indices = data.duplicates.observations.rows[held_out.observations]
    exact_errors = given.solve_exact(alphas, True, 2500)[1]
    ratios = (values[indices] - held_out.scores) / exact_errors[indices]
    assert np.median(ratios) == pytest.approx(1, abs=0.1)

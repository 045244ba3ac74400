import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array

from kernpress import NormConstrainedRegressor
from reference import KERNELS, NystromRidge, kernel_matrix

rng = np.random.default_rng(0)
X, X_test = rng.uniform(-0.5, 0.5, (2, 150, 3))
y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=150)
weights = rng.uniform(0, 30, 150)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bound", [1e-4, 2.0])
def test_optimality_conditions(kernel, bound):
    """A ridge solution that lies on the boundary is the constrained optimum."""
    model = NormConstrainedRegressor(kernel, norm_bound=bound, n_components=30, random_state=0)
    model.fit(X, y, weights)
    a, Z = model.dual_coef_, model.landmarks_
    assert a @ kernel_matrix(Z, kernel=kernel) @ a == pytest.approx(bound, rel=1e-6)
    assert model.squared_norm_ == pytest.approx(bound, rel=1e-12)
    ridge = NystromRidge(Z, alpha=model.alpha_, fit_intercept=False, kernel=kernel)
    expected = ridge.fit(X, y, weights).predict(X_test)
    np.testing.assert_allclose(model.predict(X_test), expected, atol=1e-6)


def test_matches_a_general_solver():
    K = kernel_matrix(X[:25], kernel="laplacian")
    best = minimize(
        lambda a: np.mean((K @ a - y[:25]) ** 2),
        np.zeros(25),
        constraints={"type": "ineq", "fun": lambda a: 1.5 - a @ K @ a},
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    model = NormConstrainedRegressor("laplacian", norm_bound=1.5).fit(X[:25], y[:25])
    np.testing.assert_allclose(model.predict(X[:25]), K @ best.x, atol=1e-5)


@pytest.mark.parametrize("bound", [{"log_norm_bound": 1e6}, {"norm_bound": 10**400}])
def test_slack_constraint_gives_the_shortest_least_squares_solution(bound):
    repeated = X[:, [0, 1, 2, 0]]
    model = NormConstrainedRegressor("linear", landmarks=repeated[:20], **bound).fit(repeated, y)
    coefficients = np.linalg.lstsq(repeated, y)[0]
    np.testing.assert_allclose(model.predict(repeated), repeated @ coefficients, atol=1e-9)
    assert model.alpha_ == 0
    assert model.squared_norm_ == pytest.approx(coefficients @ coefficients)


def test_error_falls_as_the_bound_grows_on_a_singular_matrix():
    models = [NormConstrainedRegressor("rbf", log_norm_bound=b) for b in (-5000, 0, 5, 20, 500)]
    scores = [model.fit(X[:, :1], y).score(X[:, :1], y) for model in models]
    assert np.diff(scores).min() > -1e-6
    assert scores[-1] > 0.8


@pytest.mark.parametrize("landmarks", ["uniform", np.arange(20, 40)])
def test_precomputed(landmarks):
    params = {"norm_bound": 3, "n_components": 150}
    weighted = weights * (np.arange(150) > 9)
    points = landmarks if isinstance(landmarks, str) else X[landmarks]
    direct = NormConstrainedRegressor("rbf", landmarks=points, **params).fit(X, y, weighted)
    model = NormConstrainedRegressor("precomputed", landmarks=landmarks, **params)
    model.fit(kernel_matrix(X), y, weighted)
    np.testing.assert_allclose(
        model.predict(kernel_matrix(X_test, X)), direct.predict(X_test), atol=1e-7
    )


def test_sparse_landmarks_are_made_dense():
    model = NormConstrainedRegressor(norm_bound=1, landmarks=csr_array(X[:5])).fit(X, y)
    np.testing.assert_array_equal(model.landmarks_, X[:5])


@pytest.mark.parametrize(("rows", "targets"), [(0 * X, y), (X, 0 * y)])
def test_nothing_to_fit(rows, targets):
    model = NormConstrainedRegressor("arccos", norm_bound=1).fit(rows, targets)
    assert model.squared_norm_ == 0
    assert not model.predict(X).any()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"norm_bound": None}, "exactly one"),
        ({"norm_bound": 0}, "norm_bound must be positive"),
        ({"gamma": "auto"}, "gamma must be a number"),
        ({"kernel": kernel_matrix}, "kernel must be one of"),
        ({"landmarks": "auto"}, "landmarks must be one of"),
        ({"landmarks": X[:5, :2]}, "3 columns"),
        ({"kernel": "polynomial", "coef0": -1}, "coef0"),
        ({"kernel": "precomputed"}, "square"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        NormConstrainedRegressor(**{"norm_bound": 1} | params).fit(X, y)

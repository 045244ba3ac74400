"""Error bars, covariances, draws and likelihoods, against Gaussian processes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern

import problems
import reference
from kernpress import KernelRegressor
from kernpress.model import joint


def create_regressor(kernel="rbf", **params):
    fixed = {"gamma": 2.0, "alpha": 0.05, "n_components": 500, "random_state": 0}
    return KernelRegressor(kernel, uncertainty=True, **fixed | params)


def predict_std(model, X):
    return model.predict(X, return_std=True)[1]


def create_reference_process(model, kernel, w=1.0, constant=1e-30):
    """A wide prior on a constant approximates an intercept."""
    signal = model.signal_variance_
    return GaussianProcessRegressor(
        ConstantKernel(signal) * kernel + ConstantKernel(constant * signal),
        alpha=model.noise_variance_ / w,
        optimizer=None,
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kernel", "reference_kernel"), [("rbf", RBF(0.5)), ("matern32", Matern(0.5**0.5))]
)
def test_all_rows_as_landmarks_is_the_gaussian_process(kernel, reference_kernel, weighted):
    X, y, X_test, _ = problems.sample_wave(150, noise=0.1)
    X[140:] = X[:10]
    w = np.linspace(0.5, 20, 150) if weighted else np.ones(150)
    model = create_regressor(kernel, fit_intercept=False).fit(X, 7 * y, w)
    process = create_reference_process(model, reference_kernel, w).fit(X, 7 * y)
    queries = np.vstack([X, 1.5 * X_test[:100]])
    assert_allclose(model.predict(queries, True), process.predict(queries, True), atol=1e-6)
    covariances = (each.predict(queries, return_cov=True)[1] for each in (model, process))
    assert_allclose(*covariances, atol=1e-6)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        process.log_marginal_likelihood_value_, abs=1e-6
    )


def test_the_intercept_is_a_constant_with_a_flat_prior():
    X, y, X_test, _ = problems.sample_wave(30, noise=0.1)
    model, queries = create_regressor().fit(X, y + 3), 3 * X_test[:50]
    process = create_reference_process(model, RBF(0.5), constant=1e6).fit(X, y + 3)
    covariances = (each.predict(queries, return_cov=True)[1] for each in (model, process))
    assert_allclose(*covariances, atol=1e-6)
    centred = create_reference_process(model, RBF(0.5)).fit(X, y + 3 - model.intercept_)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        centred.log_marginal_likelihood_value_
    )


@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_variance_on_few_landmarks_matches_the_dense_formula(kernel):
    X, y, X_test, _ = problems.sample_noisy_target()
    alphas, X_test = [0.5, 0.01, 0.5], X_test[:40]
    model = create_regressor(kernel, gamma=0.3, alpha=alphas, n_components=20)
    model.fit(X, problems.create_outputs(X, y, 3))
    C, W, k = (
        reference.kernel_matrix(rows, model.landmarks_, kernel=kernel, gamma=0.3)
        for rows in (X, model.landmarks_, X_test)
    )
    missed = reference.kernel_matrix(X_test, kernel=kernel, gamma=0.3) - k @ np.linalg.solve(W, k.T)
    C, k = (np.column_stack([each, np.ones(len(each))]) for each in (C, k))
    found = model.predict(X_test, return_cov=True)[1]
    for j, (alpha, signal) in enumerate(zip(alphas, model.signal_variance_, strict=True)):
        open_ = alpha * k @ np.linalg.solve(C.T @ C + alpha * np.pad(W, (0, 1)), k.T)
        assert_allclose(found[..., j] / signal, missed + open_, atol=1e-7)
    assert_allclose(predict_std(model, X_test) ** 2, found.diagonal().T)
    assert_allclose(model.noise_variance_, model.signal_variance_ * alphas)


def test_the_likelihood_on_landmarks_is_that_of_their_approximate_kernel():
    X, y, _, _ = problems.sample_wave(300, noise=0.1)
    model = create_regressor(n_components=25, tol=1e-8).fit(X, y)
    C, W = (RBF(0.5)(rows, model.landmarks_) for rows in (X, model.landmarks_))
    A = model.signal_variance_ * C @ np.linalg.solve(W, C.T) + model.noise_variance_ * np.eye(300)
    rest = y - model.intercept_
    expected = -(rest @ np.linalg.solve(A, rest) + np.linalg.slogdet(2 * np.pi * A)[1]) / 2
    assert model.log_marginal_likelihood_value_ == pytest.approx(expected)


def test_a_sketch_inflates_the_variance_by_at_most_its_bias():
    """A sketch of 4s rows inflates an inverse by 4/3 at most, and varies it by √(2/4s)."""
    X, y, X_test, _ = problems.sample_wave(6000, noise=0.3)
    model = create_regressor("matern32", gamma=8.0, alpha=0.5, n_components=800).fit(X, y)
    exact = create_regressor(
        "matern32", gamma=8.0, alpha=0.5, landmarks=model.landmarks_
    ).partial_fit(X, y)
    found, expected = (
        predict_std(each, X_test) ** 2 / each.signal_variance_ for each in (model, exact)
    )
    assert not np.allclose(found, expected) and 0.98 < np.median(found / expected) < 4 / 3


@pytest.mark.usefixtures("iterative")
def test_the_iterative_posterior_approximates_the_gaussian_process():
    X, y, _, _ = problems.sample_wave(1200, noise=0.1)
    model = create_regressor("matern32", n_components="all", fit_intercept=False).fit(X, y)
    process = create_reference_process(model, Matern(0.5**0.5)).fit(X, y)
    line = np.linspace([-0.5, 0], [0.5, 0.2], 60)
    found, expected = (each.predict(line, return_cov=True)[1] for each in (model, process))
    assert model.report_.solver == "all"
    assert_allclose(found.diagonal(), predict_std(model, line) ** 2)
    assert_allclose(found, expected, atol=0.05 * expected.max())
    # A hundredth of a nat for each row.
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        process.log_marginal_likelihood_value_, abs=12
    )


@pytest.mark.parametrize("n_components", [40, 500])
@pytest.mark.parametrize("anchors", [2048, 100], ids=["exactly", "in clusters"])
def test_draws_have_the_posteriors_mean_and_covariance(n_components, anchors, monkeypatch):
    monkeypatch.setattr(joint, "_MAX_ANCHORS", anchors)
    monkeypatch.setattr(joint, "_MAX_CLUSTER_SIZE", 64)
    X, y, X_test, _ = problems.sample_wave(100, noise=0.1)
    model, queries, count = (
        create_regressor(n_components=n_components).fit(X, y),
        X_test[:300],
        4000,
    )
    mean, covariance = model.predict(queries, return_cov=True)
    draws = (model.sample_y(queries, count, random_state=0) - mean[:, None]) / predict_std(
        model, queries
    )[:, None]
    correlations = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert np.abs(draws.mean(axis=1)).max() < 5 / count**0.5
    assert np.abs(draws @ draws.T / count - correlations).max() < 5 * (2 / count) ** 0.5


def test_results_have_documented_shapes_and_respect_seed_and_y_range():
    X, y, X_test, _ = problems.sample_wave(50, noise=0.1)
    model, queries = (
        create_regressor(y_range=(-0.5, 0.5)).fit(X, np.column_stack([y, -y, y])),
        X_test[:7],
    )
    draws, bounds = model.sample_y(queries, 5, random_state=1), model.predict_interval(queries)
    assert (draws.shape, bounds.shape) == ((7, 3, 5), (7, 3, 2))
    assert np.abs(draws).max() == np.abs(bounds).max() == 0.5
    assert_array_equal(draws, model.sample_y(queries, 5, random_state=1))
    assert model.fit(X, y).sample_y(queries).shape == (7, 1)
    with pytest.raises(ValueError, match="at most one"):
        model.predict(queries, return_std=True, return_cov=True)
    with pytest.raises(ValueError, match="level must be"):
        model.predict_interval(queries, 90)
    with pytest.raises(MemoryError, match="use sample_y"):
        model.predict(np.zeros((3_000_000, 2)), return_cov=True)


@pytest.mark.parametrize("n_components", [40, 500])
@pytest.mark.parametrize("alpha", [0.05, 1e-14, 0.0])
def test_variance_is_small_at_a_landmark_and_equals_the_prior_far_away(n_components, alpha):
    X, y, _, _ = problems.sample_wave(200)
    model = create_regressor(
        "matern52", alpha=alpha, n_components=n_components, fit_intercept=False
    )
    prior = np.sqrt(model.fit(X, y).signal_variance_)
    assert prior > 0
    assert (predict_std(model, model.landmarks_) < 0.3 * prior).all()
    assert_allclose(predict_std(model, X + 1000), prior)


def test_error_bars_are_in_the_units_of_y():
    X, y, X_test, _ = problems.sample_wave(90, noise=0.1)
    model, moved = (create_regressor().fit(X, each) for each in (y, 1e-9 * (y + 100)))
    assert_allclose(predict_std(moved, X_test), 1e-9 * predict_std(model, X_test), rtol=1e-6)
    assert_allclose(moved.predict_interval(X_test), 1e-9 * (model.predict_interval(X_test) + 100))


def test_sample_weights_equal_duplicate_rows():
    X, y, X_test, _ = problems.sample_wave(120, noise=0.1)
    w = np.arange(120) % 4
    repeated = create_regressor().fit(X.repeat(w, axis=0), y.repeat(w))
    assert_allclose(
        predict_std(create_regressor().fit(X, y, w), X_test),
        predict_std(repeated, X_test),
        rtol=1e-6,
    )


def test_variance_for_a_constant_target_decreases_with_the_row_count():
    X = problems.sample_wave(30)[0]
    models = (KernelRegressor(uncertainty=True).fit(X[:n], np.full(n, 3.0)) for n in (1, 2, 30))
    one, two, many = (np.median(predict_std(model, X + 1)) for model in models)
    assert min(one, two) > 0.3 > many > 0


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_a_fit_to_pure_noise_has_large_variance_far_away(kernel):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(300, 2)), rng.normal(size=300)
    model = KernelRegressor(kernel, uncertainty=True, random_state=0).fit(X, y)
    assert predict_std(model, X).min() > 300**-0.5 and predict_std(model, X + 5).min() > 0.7


def test_a_refit_without_uncertainty_drops_the_error_bars():
    X, y, _, _ = problems.sample_wave(30)
    model = create_regressor().fit(X, y).set_params(uncertainty=False).fit(X, y)
    assert not hasattr(model, "noise_variance_")
    assert not hasattr(model, "log_marginal_likelihood_value_")
    for method in (predict_std, KernelRegressor.predict_interval, KernelRegressor.sample_y):
        with pytest.raises(ValueError, match="uncertainty=True"):
            method(model, X)


def test_a_precomputed_kernel_is_refused():
    with pytest.raises(ValueError, match="uncertainty .* kernel='precomputed'"):
        create_regressor("precomputed").fit(np.eye(3), [1, 2, 3])


@pytest.mark.parametrize(("kernel", "alpha", "far"), [("rbf", 0.0, 0), ("polynomial", 0.05, 1e3)])
def test_samples_keep_small_variances_despite_rounding_or_a_far_query(kernel, alpha, far):
    X, y, X_test, _ = problems.sample_wave(200, noise=alpha)
    model, queries = (
        create_regressor(kernel, gamma=0.5, alpha=alpha).fit(X, y),
        np.vstack([X_test[:9], [far, far]]),
    )
    assert_allclose(
        model.sample_y(queries, 2000, 0).std(axis=1), predict_std(model, queries), rtol=0.1
    )

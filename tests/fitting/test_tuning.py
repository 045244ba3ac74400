"""Every "auto" becomes a good value, and no given value changes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression

import problems
from kernpress import KernelRegressor
from kernpress.backends import extension
from kernpress.fitting.solvers import size


def fit_regressor(X, y, sample_weight=None, **parameters):
    model = KernelRegressor(**{"random_state": 0, "n_jobs": 1, **parameters})
    return model.fit(X, y, sample_weight)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2, axis=0))


def compute_test_rmse(X, y, X_test, y_test, **parameters):
    return compute_rmse(fit_regressor(X, y, **parameters), X_test, y_test)


@pytest.fixture
def landmarks_only(iterative, monkeypatch):
    """Make n_components="auto" select the landmark solver."""
    monkeypatch.setattr(size, "MAX_AUTO_ITERATIVE_ROWS", 0)
    monkeypatch.setattr(size, "MAX_AUTO_LANDMARKS", 160)


@pytest.fixture(params=["exact", "landmarks_only", "iterative"])
def solver(request):
    if request.param != "exact":
        request.getfixturevalue(request.param)


def test_irrelevant_columns_get_small_gammas():
    X, y = make_friedman1(600, n_features=30, noise=1.0, random_state=0)
    X_test, y_test = make_friedman1(1000, n_features=30, random_state=1)
    model = fit_regressor(X, y)
    assert compute_rmse(model, X_test, y_test) < 1.15 * compute_test_rmse(
        X[:, :5], y, X_test[:, :5], y_test
    )
    assert model.gamma_[5:].max() < 0.1 * model.gamma_[:5].min()


def test_more_columns_than_rows():
    X, y = make_friedman1(150, n_features=200, noise=1.0, random_state=0)
    X_test, y_test = make_friedman1(500, n_features=200, random_state=1)
    assert compute_test_rmse(X, y, X_test, y_test) < 0.5 * y_test.std()


def test_noise_free_data_reaches_five_digits():
    assert compute_test_rmse(*problems.sample_smooth_target()) < 1e-5


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("solver", ["exact", "landmarks_only"], indirect=True)
def test_pure_noise_gives_about_the_mean(solver, d):
    X, _, X_test, _ = problems.sample_noisy_target(400, d)
    y = 5 + np.random.default_rng(1).standard_normal(len(X))
    assert compute_test_rmse(X, y, X_test, y.mean()) < 0.2


def test_the_kernel_suits_the_smoothness():
    X, y, _, _ = problems.sample_wave(300, noise=0.01)
    assert fit_regressor(X, y).kernel_ == "rbf"
    walk = np.random.default_rng(0).standard_normal(300).cumsum()
    # Between two steps, a random walk is expected on the straight line.
    between = fit_regressor(np.arange(300)[:, None], walk).predict(np.arange(0.5, 299)[:, None])
    assert np.std(between - (walk[1:] + walk[:-1]) / 2) < 0.25


def test_outputs_of_different_scales_match_separate_fits():
    X, _, X_test, _ = problems.sample_noisy_target(400, d=3)
    scales = np.array([1e-3, 1, 1e4])
    clean = np.sin(2 * np.vstack([X, X_test]) @ (np.eye(3) + 0.5))
    noise = np.random.default_rng(1).standard_normal(clean.shape) * [0.05, 0.1, 0.2]
    y, y_test = np.split(scales * (clean + noise), [len(X)])
    separate = np.array([compute_test_rmse(X, y[:, j], X_test, y_test[:, j]) for j in range(3)])
    assert (compute_test_rmse(X, y, X_test, y_test) < 1.15 * separate).all()
    assert (separate < 2 * scales * [0.05, 0.1, 0.2]).all()  # twice the noise


@pytest.mark.parametrize("seed", range(3))
def test_clean_constant_and_noise_outputs_together(solver, seed):
    X, y, X_test, y_test = problems.sample_wave(300, seed=seed)
    noise = np.random.default_rng(seed).standard_normal(len(y))
    table = np.column_stack([y, 0 * y + 7, noise])
    expected = np.column_stack([y_test, 0 * y_test + 7, 0 * y_test])
    assert (compute_test_rmse(X, table, X_test, expected) < [1e-3, 1e-12, 0.3]).all()


@pytest.mark.parametrize(
    "kernel", sorted({"auto", *extension.core.kernel_names} - {"linear", "tanimoto"})
)
def test_column_units_do_not_matter(kernel):
    X, y, X_test, y_test = problems.sample_wave(200, noise=0.1)
    units = np.array([1e-6, 1e6])
    clean = compute_test_rmse(X, y, X_test, y_test, kernel=kernel)
    assert clean < 0.9 * y_test.std()
    assert compute_test_rmse(X * units, y, X_test * units, y_test, kernel=kernel) < 1.05 * clean


def test_the_linear_kernel_sees_a_narrow_column():
    X, noise = problems.sample_wave(200)[0], np.random.default_rng(1).standard_normal(200)
    y, raw = X.sum(axis=1), X * [1, 1e5]
    assert compute_test_rmse(raw, y + 0.01 * noise, raw, y, kernel="linear") < 0.01


AWKWARD_COLUMNS = {
    "units": lambda X, rng: X * [1e-6, 1e6],
    "timestamp": lambda X, rng: X + [1.7e9, 0],
    "constant": lambda X, rng: np.column_stack([X, np.full(len(X), 3.0)]),
    "heavy tails": lambda X, rng: np.column_stack([X, rng.standard_cauchy((len(X), 2))]),
    "one-hot": lambda X, rng: np.column_stack([X, np.eye(12)[rng.integers(12, size=len(X))]]),
}


@pytest.mark.parametrize("distort", AWKWARD_COLUMNS.values(), ids=AWKWARD_COLUMNS)
def test_awkward_columns_cost_little(solver, distort):
    X, y, X_test, y_test = problems.sample_wave(400, noise=0.1)
    rng = np.random.default_rng(1)
    distorted = compute_test_rmse(distort(X, rng), y, distort(X_test, rng), y_test)
    assert distorted < min(1.3 * compute_test_rmse(X, y, X_test, y_test), 0.1)  # the noise


@pytest.mark.parametrize(("count", "value"), [(3, 1e9), (3, 1e100), (120, -9999)])
def test_outliers_and_sentinel_values_do_not_set_the_scale(count, value):
    X, y, X_test, y_test = problems.sample_wave(400, noise=0.1)
    X[:count, 0] = value
    assert compute_test_rmse(X, y, X_test, y_test) < 0.1


def test_duplicate_rows_do_not_leak(solver):
    X, y, X_test, y_test = problems.sample_wave(300, noise=0.3)
    duplicated = compute_test_rmse(np.tile(X, (5, 1)), np.tile(y, 5), X_test, y_test)
    # Interpolation, which leakage would select, has the error of the noise: 0.3.
    assert duplicated < min(1.1 * compute_test_rmse(X, y, X_test, y_test), 0.3 / 2)


def test_weights_act_like_duplicate_rows():
    X, y, X_test, _ = problems.sample_wave(150, noise=0.1)
    counts = np.random.default_rng(1).integers(4, size=len(X))
    repeated = fit_regressor(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(
        fit_regressor(X, y, counts).predict(X_test), repeated.predict(X_test), atol=1e-7
    )


def test_sorted_rows_cost_little(solver):
    X, y, X_test, y_test = problems.sample_wave(400, noise=0.1)
    order = np.argsort(y)
    error = compute_test_rmse(X[order], y[order], X_test, y_test)
    assert error < min(1.2 * compute_test_rmse(X, y, X_test, y_test), 0.1)  # the noise


def test_a_discrete_domain_is_averaged(solver):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(400, 2))
    y = X[:, 0] * X[:, 1]
    model = fit_regressor(X, y + 0.5 * rng.standard_normal(len(X)))
    assert compute_rmse(model, X, y) < 0.15
    assert (len(model.landmarks_), model.report_.stopped_by) == (9, "rows")


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("n_components", ["auto", 2])
def test_one_or_two_rows_give_about_the_mean(n, n_components):
    X, y, X_test, y_test = problems.sample_noisy_target(n)
    mse = compute_test_rmse(X, y, X_test, y_test, n_components=n_components) ** 2
    # Each parameter that is fitted to noise adds variance / n. One row supports only the mean.
    allowance = y_test.var() / n if n > 1 else 1e-12
    assert mse < np.mean((y.mean() - y_test) ** 2) + allowance


@pytest.mark.parametrize("n", [3, 5])
@pytest.mark.parametrize("n_components", ["auto", 2])
def test_no_more_rows_than_columns_beat_the_worst_single_row(n, n_components):
    X, y, X_test, y_test = problems.sample_noisy_target(n)
    worst = np.sqrt(np.mean((y[:, None] - y_test) ** 2, axis=1)).max()
    assert compute_test_rmse(X, y, X_test, y_test, n_components=n_components) < worst


@pytest.mark.parametrize("n", [3, 5, 39, 40])
@pytest.mark.parametrize("n_components", ["auto", 2])
def test_few_rows_of_a_monotonic_target_halve_the_error_of_the_mean(n, n_components):
    X, X_test = np.linspace(-1, 1, n)[:, None], np.linspace(-1, 1, 100)[:, None]
    y, y_test = 2 + np.sin(X[:, 0]), 2 + np.sin(X_test[:, 0])
    assert compute_test_rmse(X, y, X_test, y_test, n_components=n_components) < y_test.std() / 2


@pytest.mark.parametrize("n", [39, 40])
def test_forty_rows_of_a_wave_beat_linear_regression_and_the_mean(n):
    X, y, X_test, y_test = problems.sample_noisy_target(n)
    linear = compute_rmse(LinearRegression().fit(X, y), X_test, y_test)
    assert compute_test_rmse(X, y, X_test, y_test) < min(linear, y_test.std())


def test_no_intercept(solver):
    X, y, X_test, y_test = problems.sample_noisy_target(400, d=3)
    model = fit_regressor(X, y, fit_intercept=False)
    assert model.intercept_ == 0
    assert compute_rmse(model, X_test, y_test) < 0.1


GIVEN = {"kernel": "matern52", "gamma": [0.7, 0.3], "alpha": 0.003, "n_components": 60}
MIXES = [names for count in range(5) for names in itertools.combinations(GIVEN, count)]


@pytest.mark.parametrize("solver", ["exact", "landmarks_only"], indirect=True)
@pytest.mark.parametrize("names", MIXES, ids=lambda names: "+".join(names) or "none")
def test_given_values_stay(solver, names):
    X, y, X_test, y_test = problems.sample_wave(250, noise=0.1)
    model = fit_regressor(X, y, np.full(len(X), 3.0), **{name: GIVEN[name] for name in names})
    fitted = [model.kernel_, model.gamma_, model.alpha_, len(model.landmarks_)]
    for name, value in zip(GIVEN, fitted, strict=True):
        if name in names:
            assert_array_equal(value, GIVEN[name])
    assert (model.report_.stopped_by == "given") == ("n_components" in names)
    assert compute_rmse(model, X_test, y_test) < 0.1


def test_given_landmarks_stay():
    X, y, X_test, y_test = problems.sample_wave(300, noise=0.1)
    model = fit_regressor(X, y, landmarks=X_test[:40])
    assert_array_equal(model.landmarks_, X_test[:40])
    assert compute_rmse(model, X_test, y_test) < 0.06


def test_the_final_model_uses_all_rows(landmarks_only):
    X, y, X_test, _ = problems.sample_wave(400, noise=0.1)
    model = fit_regressor(X, y, tol=1e-6)
    fitted = {"kernel": model.kernel_, "gamma": model.gamma_, "alpha": model.alpha_}
    refit = fit_regressor(X, y, tol=1e-6, landmarks=model.landmarks_, **fitted)
    assert_allclose(model.predict(X_test), refit.predict(X_test), atol=1e-4)


def test_small_data_is_exact_and_reports_its_error():
    X, y, _, _ = problems.sample_wave(300, noise=0.1)
    report = fit_regressor(X, y).report_
    assert (report.solver, report.stopped_by) == ("exact", "rows")
    assert report.validation == ((300, pytest.approx(0.1 / y.std(), rel=0.15)),)


def test_a_smooth_kernel_gets_few_landmarks():
    X, y, X_test, y_test = problems.sample_wave(size.MAX_EXACT_ROWS + 1, noise=0.1)
    model = fit_regressor(X, y, kernel="rbf", gamma=1.0)
    assert model.report_.stopped_by == "plateau" and len(model.landmarks_) < len(X) / 8
    assert compute_rmse(model, X_test, y_test) < 0.02


def test_each_of_many_levels_gets_its_effect():
    rng = np.random.default_rng(0)
    effects, levels = rng.standard_normal(1000), rng.integers(1000, size=5000)
    X, y = np.column_stack([levels, rng.random(5000)]), rng.normal(effects[levels], 0.1)
    model = fit_regressor(X, y, categorical_features=[0])
    assert model.report_.stopped_by in ("rows", "leaves")
    # Each level's own mean has 5 rows.
    assert compute_rmse(model, X, effects[levels]) < 1.2 * 0.1 / np.sqrt(5)


@pytest.mark.parametrize(("reason", "count"), [("cap", 160), ("memory", 80)])
def test_a_limit_on_the_landmarks_is_reported(landmarks_only, monkeypatch, reason, count):
    if reason == "memory":
        monkeypatch.setattr(size, "compute_max_landmarks", lambda: 100)
    model = fit_regressor(*problems.sample_wave(600)[:2], kernel="matern12")
    assert (model.report_.stopped_by, len(model.landmarks_)) == (reason, count)


def test_threads_do_not_change_the_model(solver):
    X, y, _, _ = problems.sample_noisy_target(500)
    one, two = fit_regressor(X, y, n_jobs=1), fit_regressor(X, y, n_jobs=2)
    for name in ("kernel_", "gamma_", "alpha_", "landmarks_", "dual_coef_"):
        assert_array_equal(getattr(one, name), getattr(two, name))


def test_a_noise_free_output_does_not_take_over_gamma():
    X, y = make_friedman1(1800, n_features=5, noise=0.3, random_state=0)
    alone = KernelRegressor(random_state=0).fit(X[:800], y[:800])
    both = KernelRegressor(random_state=0).fit(X[:800], np.column_stack([y, X[:, 0]])[:800])
    assert np.std(both.predict(X[800:])[:, 0] - y[800:]) < 1.15 * compute_rmse(
        alone, X[800:], y[800:]
    )


def test_many_duplicates_of_continuous_rows_act_like_a_weight():
    X, y = make_friedman1(200, n_features=5, noise=1.0, random_state=0)
    once = KernelRegressor(random_state=0).fit(X, y)
    duplicated = KernelRegressor(random_state=0).fit(np.repeat(X, 40, axis=0), np.repeat(y, 40))
    assert compute_rmse(duplicated, X + 0.01, once.predict(X + 0.01)) < 0.01

"""Each loss against an independent dense minimiser, and what the losses are for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, huber
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import kernpress
from kernpress import KernelClassifier, KernelRegressor, compress

rng = np.random.default_rng(0)
X, QUERIES = rng.uniform(-1, 1, (240, 2)), rng.uniform(-1, 1, (2000, 2))
WEIGHTS = rng.uniform(0.5, 2, len(X))
ALPHA = 0.3
GIVEN = {"gamma": 2.0, "alpha": ALPHA, "tol": 1e-7, "random_state": 0}


def compute_wave(rows):
    return np.sin(3 * rows[:, 0]) + rows[:, 1]


NOISY = 10 * (compute_wave(X) + 0.2 * rng.standard_t(2, len(X))) + 50
COUNTS = rng.poisson(np.exp(1 + compute_wave(X)))
CLASSES = np.digitize(compute_wave(X) + 0.5 * rng.standard_normal(len(X)), [-0.6, 0.6])


@pytest.fixture(params=["factored", "iterative", "landmarks"])
def n_components(request):
    if request.param == "iterative":
        request.getfixturevalue("iterative")
    return 20 if request.param == "landmarks" else "all"


def compute_features(model):
    """Return the features of X whose ridge penalty equals the kernel's norm."""
    values, vectors = np.linalg.eigh(rbf_kernel(model.landmarks_, gamma=2))
    kept = values > 1e-11
    return rbf_kernel(X, model.landmarks_, gamma=2) @ (vectors[:, kept] / np.sqrt(values[kept]))


@pytest.mark.parametrize("y", [CLASSES, CLASSES > 0], ids=["softmax", "logistic"])
def test_the_log_loss_is_logistic_regression(y, n_components):
    model = KernelClassifier("rbf", loss="log_loss", n_components=n_components, **GIVEN).fit(
        X, y, WEIGHTS
    )
    F = compute_features(model)
    dense = LogisticRegression(alpha=ALPHA, solver="newton-cg", tol=1e-10).fit(F, y, WEIGHTS)
    assert_allclose(model.predict_proba(X), dense.predict_proba(F), atol=1e-5)


def test_the_poisson_loss_is_poisson_regression(n_components):
    model = KernelRegressor("rbf", loss="poisson", n_components=n_components, **GIVEN)
    F = compute_features(model.fit(X, COUNTS, WEIGHTS))
    dense = PoissonRegressor(alpha=ALPHA / WEIGHTS.sum(), solver="newton-cholesky", tol=1e-12)
    assert_allclose(model.predict(X), dense.fit(F, COUNTS, WEIGHTS).predict(F), rtol=1e-5)


def test_hubers_loss(n_components):
    model = KernelRegressor("rbf", loss="huber", n_components=n_components, **GIVEN).fit(
        X, NOISY, WEIGHTS
    )
    F, delta = np.column_stack([np.ones(len(X)), compute_features(model)]), model.delta_

    def compute_objective(w):
        errors, penalised = F @ w - NOISY, np.append(0, w[1:])
        value = WEIGHTS @ huber(delta, errors) + ALPHA * penalised @ penalised / 2
        return value, (WEIGHTS * np.clip(errors, -delta, delta)) @ F + ALPHA * penalised

    minimum = minimize(compute_objective, np.zeros(F.shape[1]), jac=True, method="BFGS", tol=1e-8)
    assert_allclose(model.predict(X), F @ minimum.x, atol=1e-4)


def test_the_pinball_loss_reaches_its_dual(n_components):
    """Any feasible point of the dual bounds the minimum from below."""
    level = 0.9
    given = GIVEN | {"tol": 1e-3, "quantile": level, "n_components": n_components}
    model = KernelRegressor("rbf", loss="quantile", **given).fit(X, NOISY)
    F, a = compute_features(model), model.dual_coef_
    norm = a @ rbf_kernel(model.landmarks_, gamma=2) @ a
    primal = len(X) * mean_pinball_loss(NOISY, model.predict(X), alpha=level) + ALPHA * norm / 2
    dual = minimize(
        lambda u: (np.sum((u @ F) ** 2) / ALPHA / 2 - u @ NOISY, F @ (u @ F) / ALPHA - NOISY),
        np.zeros(len(X)),
        jac=True,
        method="SLSQP",
        bounds=[(level - 1, level)] * len(X),
        constraints={"type": "eq", "fun": np.sum, "jac": np.ones_like},
    )
    assert primal == pytest.approx(-dual.fun, rel=1e-3)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson"])
def test_outputs_equal_separate_fits(loss):
    Y = np.column_stack([COUNTS, 1000.0 * COUNTS[::-1]])
    model = KernelRegressor("rbf", loss=loss, **GIVEN | {"tol": 1e-3})
    both = model.fit(X, Y).predict(X)
    assert_allclose(both.T, [model.fit(X, column).predict(X) for column in Y.T], rtol=1e-6)


def test_too_few_steps_warn():
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        KernelRegressor("rbf", loss="poisson", max_iter=1, **GIVEN).fit(X, COUNTS)


def test_hubers_loss_ignores_outliers_in_a_tenth_of_the_rows():
    y = compute_wave(X) + 0.1 * np.random.default_rng(1).standard_normal(len(X))
    clean = KernelRegressor(random_state=0).fit(X, y).predict(QUERIES)
    y[::10] += 100
    robust = KernelRegressor(loss="huber", random_state=0).fit(X, y).predict(QUERIES)
    assert np.sqrt(np.mean((robust - clean) ** 2)) < 0.1  # the noise; least squares is off by 10


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_tuned_quantile_follows_unequal_noise(level):
    y = (
        compute_wave(QUERIES)
        + (1.1 + QUERIES[:, 1]) * np.random.default_rng(1).standard_normal(2000) / 2
    )
    model = KernelRegressor(loss="quantile", quantile=level, random_state=0)
    below = y[1200:] < model.fit(QUERIES[:1200], y[:1200]).predict(QUERIES[1200:])
    for half in (QUERIES[1200:, 1] > 0, QUERIES[1200:, 1] < 0):
        assert below[half].mean() == pytest.approx(level, abs=3 * np.sqrt(0.09 / 400 + 0.09 / 600))


def test_a_tuned_poisson_fit_is_near_the_truth():
    model = KernelRegressor(loss="poisson", random_state=0).fit(X, COUNTS)
    truth = np.exp(1 + compute_wave(QUERIES))
    # Each degree of freedom adds 1/n to the deviance, and 20 describe this wave well.
    assert mean_poisson_deviance(truth, model.predict(QUERIES)) < 20 / len(X)
    step = np.array([1e-5, 0])
    derivatives = (model.predict(X[:5] + 0.01 + step) - model.predict(X[:5] + 0.01 - step)) / 2e-5
    assert_allclose(model.predict_gradient(X[:5] + 0.01)[:, 0], derivatives, rtol=1e-3)


@pytest.mark.parametrize(
    ("parameters", "y", "pattern"),
    [
        ({"loss": "poisson"}, [1, 0, -2, 3], "-2 in row 2"),
        ({"loss": "poisson"}, [0, 0, 0, 0], "all are zero"),
        ({"loss": "quantile", "quantile": 1}, [1, 2, 3, 4], "quantile must be between 0 and 1"),
        ({"loss": "log_loss"}, [1, 2, 3, 4], "loss must be .*'log_loss'"),
        ({"loss": "huber", "uncertainty": True}, np.eye(4), "needs one output"),
    ],
)
def test_what_a_loss_refuses(parameters, y, pattern):
    with pytest.raises(ValueError, match=pattern):
        KernelRegressor(**parameters).fit(np.eye(4), y)


def sample_multilabel(rows, seed):
    truth = expit(4 * np.column_stack([compute_wave(rows), rows[:, 0] - 0.5, -rows[:, 1]]))
    return (np.random.default_rng(seed).random(truth.shape) < truth).astype(int), truth


def test_multilabel_probabilities_are_nearly_the_true_ones():
    (y, _), (y_test, truth) = sample_multilabel(X, 1), sample_multilabel(QUERIES, 2)
    model = KernelClassifier(random_state=0).fit(X, y)
    probabilities = model.predict_proba(QUERIES)
    assert_array_equal(model.predict(QUERIES), probabilities > 0.5)
    assert (
        log_loss(y_test.ravel(), probabilities.ravel())
        < log_loss(y_test.ravel(), truth.ravel()) + 0.05
    )
    with pytest.raises(ValueError, match="only 0 and 1, got 2 in row"):
        model.fit(X, 2 * y)


FITS = {
    "poisson": (KernelRegressor(loss="poisson", y_range=(0.5, 9)), COUNTS),
    "huber": (KernelRegressor(loss="huber"), NOISY),
    "quantile": (KernelRegressor(loss="quantile", quantile=0.8), NOISY),
    "blend": (KernelClassifier(), CLASSES),
    "log_loss": (KernelClassifier(loss="log_loss"), CLASSES > 0),
    "multilabel": (KernelClassifier(), sample_multilabel(X, 1)[0]),
}


@pytest.mark.parametrize("name", FITS)
def test_files_graphs_and_compression_keep_the_link(name, tmp_path):
    estimator, y = FITS[name]
    model = estimator.set_params(kernel="rbf", random_state=0).fit(X, y)
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    expected = getattr(model, method)(QUERIES)
    kernpress.save(model, tmp_path / "model")
    assert_array_equal(getattr(kernpress.load(tmp_path / "model"), method)(QUERIES), expected)
    compressed = compress(model, X, y, n_components=15)
    assert (
        np.sqrt(np.mean((getattr(compressed, method)(QUERIES) - expected) ** 2))
        < np.std(expected) / 4
    )
    runtime = pytest.importorskip("onnxruntime")
    outputs = runtime.InferenceSession(kernpress.to_onnx(model).SerializeToString()).run(
        None, {"X": QUERIES}
    )
    assert_allclose(outputs[-1], expected, atol=1e-6)
    assert_allclose(outputs[0], model.predict(QUERIES), atol=1e-6)


def test_compress_reports_the_models_own_loss():
    y = np.random.default_rng(1).poisson(np.exp(1 + compute_wave(QUERIES)))
    model = KernelRegressor("rbf", loss="poisson", gamma=2.0, alpha=1.0, n_components=60).fit(
        QUERIES, y
    )
    report = compress(model, QUERIES, y, tol=0.02).compression_
    # Half the deviance of a good fit is about a half. The squared error is near the mean count, 4.
    assert report.validation_mse == pytest.approx(0.55, rel=0.3) and report.rise <= 0.02


def test_a_rare_class_is_ranked_as_by_logistic_regression():
    auc_differences = []
    for rng in map(np.random.default_rng, range(3)):
        rows = rng.standard_normal((6000, 5))
        y = rng.random(6000) < expit(0.9 * rows.sum(axis=1) - 5.5)
        models = KernelClassifier(random_state=0), LogisticRegression()
        scores = (
            model.fit(rows[:1000], y[:1000]).decision_function(rows[1000:]) for model in models
        )
        auc_differences.append(np.diff([roc_auc_score(y[1000:], each) for each in scores]))
    assert np.mean(auc_differences) < 0.02  # the standard error of one AUC, on 100 positives


def test_one_row_a_class():
    model = KernelClassifier().fit(np.eye(10), np.arange(10))
    assert model.predict_proba(np.eye(10)).diagonal().min() > 0.5


@pytest.mark.parametrize("loss", ["auto", "log_loss", "squared_error"])
def test_a_class_of_weight_zero_gets_no_probability(loss):
    model = KernelClassifier(loss=loss, random_state=0).fit(X, CLASSES, 1.0 * (CLASSES != 1))
    assert_array_equal(model.predict_proba(QUERIES)[:, 1], 0)


def test_a_threshold_among_skewed_columns():
    """A tree finds it exactly, and misses only the rows between the nearest two that it saw."""
    rows = np.random.default_rng(0).lognormal(size=(4000, 6))
    y = (rows[:, 0] < 0.3) & (rows[:, 1] > 0.5)
    model = KernelClassifier(random_state=0).fit(rows[:1000], y[:1000])
    assert model.score(rows[1000:], y[1000:]) > 0.995


def test_probabilities_hold_for_new_groups():
    """Each subject's label is random, and leaks between its own rows."""
    rows = np.repeat(X[:60], 4, axis=0) + 0.01 * X
    y = np.repeat(np.random.default_rng(0).random(60) < 0.5, 4)
    model = KernelClassifier(random_state=0).fit(rows, y, groups=np.arange(240) // 4)
    assert -np.log(model.predict_proba(QUERIES)).mean() < np.log(2) + 0.05


def test_labels_that_belong_to_groups_are_learned():
    y = np.arange(400) // 200
    rows = np.random.default_rng(0).standard_normal((400, 3)) + y[:, None]
    model = KernelClassifier(random_state=0).fit(rows, y, groups=np.arange(400) // 10)
    assert model.score(rows, y) > 0.75  # the best rule gets 0.81


def test_one_pair_among_single_rows_does_not_take_over():
    rng, y = np.random.default_rng(0), np.append(np.arange(20), 0)
    rows = rng.standard_normal((20, 30))[y] + rng.standard_normal((21, 30))
    assert KernelClassifier(random_state=0).fit(rows, y).score(rows, y) == 1


def test_two_unique_rows_that_hold_both_labels():
    y = np.r_[np.arange(100) < 20, np.arange(100) < 40]
    model = KernelClassifier().fit(np.repeat([[0.0], [1.0]], 100, axis=0), y)
    assert_allclose(
        model.predict_proba([[0], [1]])[:, 1], [0.2, 0.4], atol=0.05
    )  # one standard error


@pytest.mark.parametrize("events", [1, 3])
def test_a_few_random_events_give_about_their_mean_rate(events):
    y = 1.0 * (np.arange(len(X)) < events)
    model = KernelRegressor(loss="poisson", random_state=0).fit(X, y)
    # The intercept's optimality condition: the fitted rates sum to the number of events.
    assert model.predict(X).sum() == pytest.approx(events, rel=model.tol)
    # Each degree of freedom adds about 1/n to the deviance, and each event can support one.
    rates = model.predict(QUERIES)
    assert mean_poisson_deviance(np.full(len(rates), y.mean()), rates) < events / len(X)
    assert rates.max() < 1


def compute_default_log_loss(X, y, n):
    return log_loss(y[n:], KernelClassifier(random_state=0).fit(X[:n], y[:n]).predict_proba(X[n:]))


def test_thresholds_are_found_as_boosting_finds_them():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 6))
    y = ((X[:, 0] > 0.5) & (X[:, 1] < 0.3) | (X[:, 2] > 1.5)) ^ (rng.random(5000) < 0.02)
    trees = HistGradientBoostingClassifier(max_depth=3, max_iter=50).fit(X[:1000], y[:1000])
    assert compute_default_log_loss(X, y, 1000) < log_loss(y[1000:], trees.predict_proba(X[1000:]))


def test_a_logistic_model_is_matched_by_the_blend():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 6))
    truth = expit(2 * X[:, 0] + X[:, 1] - X[:, 2] - 4)
    y = rng.random(8000) < truth
    assert compute_default_log_loss(X, y, 1500) < 1.1 * log_loss(y[1500:], truth[1500:])


def test_images_get_one_smooth_formula():
    X, y = load_digits(return_X_y=True)
    indices = np.random.default_rng(0).permutation(len(y))[:800]
    assert KernelClassifier(random_state=0).fit(X[indices], y[indices]).kernel_ == "matern52"

"""`partial_fit` on self-tuned models: relearning, conditioning and sentinel values."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from kernpress import KernelRegressor, load, save
from kernpress.io.files import to_bytes
from kernpress.kernels import RBF

SEEDS = range(3)
NOISE_STD = 0.1
# The values of a column in the first 100 rows, and the value that adds 5 to y in the last 30.
LATE_VALUES = {
    "constant": ([0.0], 1.0),
    "missing": ([np.nan], 1.0),
    "constant or missing": ([0.0, np.nan], 1.0),
    "second level": (["a"], "b"),
    "third level": (["a", "b"], "c"),
    "missing text": ([None], "b"),
    "text after NaN": ([np.nan], "b"),
}


def create_problem(seed, row_count):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, np.sin(4 * X[:, 0]) + X[:, 1] + NOISE_STD * rng.normal(size=row_count)


def create_late_column(seed, early_values, late_value):
    """Return two chunks, each with its own dtypes, and the concatenation of both."""
    X, y = create_problem(seed, 160)
    values = (early_values * 130)[:130] + [late_value] * 30
    y[130:] += 5
    chunks = [slice(100), slice(100, 160), slice(160)]
    return [(pd.DataFrame({"x": X[s, 0], "z": X[s, 1], "offer": values[s]}), y[s]) for s in chunks]


def create_model(kernel="rbf", **parameters):
    return KernelRegressor(kernel, random_state=0, **parameters)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def reload_model(model, directory):
    save(model, directory / "model")
    return pickle.loads(pickle.dumps(load(directory / "model")))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_is_learned_again_when_the_rows_have_doubled(seed, tmp_path):
    X, y = create_problem(seed, 80)
    model = create_model().fit(X[:40], y[:40])
    alpha = model.alpha_
    model = reload_model(model.partial_fit(X[40:79], y[40:79]), tmp_path)
    assert model.alpha_ == alpha
    expected = create_model().fit(X, y)
    assert model.partial_fit(X[79:], y[79:]).alpha_ == pytest.approx(expected.alpha_, rel=1e-4)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_first_chunk_of_one_row_does_not_limit_the_model(seed):
    X, y = create_problem(seed, 100)
    model = create_model("auto").partial_fit(X[:1], y[:1]).partial_fit(X[1:], y[1:])
    assert_allclose(model.predict(X), create_model("auto").fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_single_rows_with_levels_reach_the_noise_level(seed):
    X, y = create_problem(seed, 36)
    levels = np.random.default_rng(seed).integers(3, size=36)
    table, y = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "shop": levels.astype(str)}), y + levels
    table["shop"], model = "shop " + table["shop"], create_model(uncertainty=True)
    for i in range(36):
        model.partial_fit(table[i : i + 1], y[i : i + 1])
    assert compute_rmse(model, table, y) < 1.5 * NOISE_STD
    assert (
        len(model.model_.columns.encoders[2].codes) == len(np.unique(model.landmarks_[:, 2])) == 3
    )


@pytest.mark.parametrize(("seed", "case"), list(enumerate(LATE_VALUES)))
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_late_column_or_level_is_learned(seed, case, method, tmp_path):
    first, second, both = create_late_column(seed, *LATE_VALUES[case])
    model = getattr(create_model("auto" if method == "fit" else "rbf"), method)(*first)
    model = reload_model(reload_model(model, tmp_path).partial_fit(*second), tmp_path)
    assert compute_rmse(model, *both) < 1.5 * NOISE_STD


@pytest.mark.parametrize(("seed", "case"), list(enumerate(LATE_VALUES)))
def test_a_landmark_model_refuses_a_late_column_or_level(seed, case, tmp_path):
    first, second, _ = create_late_column(seed, *LATE_VALUES[case])
    model = create_model(n_components=20).partial_fit(*first).partial_fit(*first)
    model = reload_model(model, tmp_path)
    before = to_bytes(model)
    with pytest.raises(ValueError, match="column 'offer' of X .* does not hold its rows"):
        model.partial_fit(*second)
    assert to_bytes(model) == before


def test_levels_that_a_fit_pruned_are_not_refused():
    X, y = create_problem(0, 400)
    table = pd.DataFrame({"x": X[:, 0], "shop": [f"shop {i % 40}" for i in range(400)]})
    model = create_model("auto", n_components=10, uncertainty=True).fit(table, y)
    assert len(model.model_.columns.encoders[1].codes) < 40
    for rows in (slice(400), slice(5), slice(400)):
        model.partial_fit(table[rows], y[rows])


def test_a_new_level_is_learned_if_the_random_effect_is_too_small():
    X, y = create_problem(0, 220)
    shops = [f"shop {i % 20}" for i in range(200)] + ["new"] * 20
    table, y = (
        pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "shop": shops}),
        y + 5 * (np.r_[:220] > 199),
    )
    model = create_model("auto").partial_fit(table[:200], y[:200]).partial_fit(table[200:], y[200:])
    assert compute_rmse(model, table[200:], y[200:]) < 2 * NOISE_STD


def test_a_column_that_was_taken_for_identifiers_is_learned_once_it_repeats():
    X, y = create_problem(0, 300)
    levels = np.arange(300) % 15
    table, y = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "shop": levels}), y + levels % 4
    table["shop"] = "shop " + table["shop"].astype(str)
    model = create_model().partial_fit(table[:15], y[:15]).partial_fit(table[15:], y[15:])
    assert compute_rmse(model, table[15:], y[15:]) < 2 * NOISE_STD


@pytest.mark.parametrize("guest_count", [0, 30])
def test_identifiers_that_arrive_in_small_chunks_are_not_stored(guest_count):
    X, y = create_problem(0, 120)
    users = ["guest"] * guest_count + [f"user{i}@example.org" for i in range(120 - guest_count)]
    users[guest_count + 1] = users[guest_count]
    table, model = pd.DataFrame({"x": X[:, 0], "user": users}), create_model()
    with pytest.warns(UserWarning, match="column 'user' of X .* ignored from now on"):
        for start in range(0, 120, 5):
            model.partial_fit(table[start : start + 5], y[start : start + 5])
    assert b"example.org" not in to_bytes(model) + pickle.dumps(model)


@pytest.mark.parametrize("seed", SEEDS)
def test_relearning_keeps_the_scatter_of_duplicate_rows(seed, tmp_path):
    rng = np.random.default_rng(seed)
    X = rng.integers(6, size=(240, 1)).astype(float)
    y = np.sin(X[:, 0]) + NOISE_STD * rng.normal(size=240)
    model = reload_model(create_model(uncertainty=True).fit(X[:120], y[:120]), tmp_path)
    model.partial_fit(X[120:], y[120:])
    expected = clone(model).fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=NOISE_STD / 10)
    assert model.noise_variance_ == pytest.approx(expected.noise_variance_, rel=0.25)


@pytest.mark.usefixtures("iterative")
def test_an_iterative_model_learns_a_late_column():
    first, second, both = create_late_column(0, [0.0], 1.0)
    model = create_model(n_components="all").fit(*first).partial_fit(second[0][:20], second[1][:20])
    assert model.report_.solver == "all"
    model.partial_fit(second[0][20:], second[1][20:])
    assert compute_rmse(model, *both) < 1.5 * NOISE_STD


def test_given_parameters_are_kept():
    first, second, both = create_late_column(0, [0.0], 1.0)
    model = create_model(alpha=0.01).partial_fit(*first).partial_fit(*second)
    assert model.alpha_ == 0.01 and compute_rmse(model, *both) < 1.5 * NOISE_STD
    model = create_model(gamma=2.0).partial_fit(*first).partial_fit(*both)
    assert model.gamma_ == 2.0
    # None of these kernels has a feature to learn for the column, so none refuses it.
    fitted = create_model("auto").fit(*first).kernel_
    for parameters in ({"gamma": 2.0}, {"kernel": RBF(columns=["x", "z"])}, {"kernel": fitted}):
        create_model(n_components=20, **parameters).partial_fit(*first).partial_fit(*second)


def test_relearning_repeats_the_validation_of_the_fit():
    first, second, both = create_late_column(0, [0.0], 1.0)
    model = create_model(cv=TimeSeriesSplit(3)).fit(*first).partial_fit(*second)
    assert_allclose(model.predict(both[0]), clone(model).fit(*both).predict(both[0]), atol=1e-5)
    model = create_model().fit(*first, groups=np.arange(100) // 5)
    alpha = model.alpha_
    assert model.partial_fit(*first).alpha_ == alpha
    with pytest.raises(ValueError, match="column 'offer' of X .* groups"):
        model.partial_fit(*second)


@pytest.mark.parametrize("width", [2, 1100])
def test_sparse_rows_are_learned_again(width):
    X, y = create_problem(0, 60)
    X = sparse.csr_array(np.pad(X, ((0, 0), (0, width - 2))))
    model = create_model().partial_fit(X[:20], y[:20]).partial_fit(X[20:25], y[20:25])
    expected = create_model().fit(X, y).predict(X)
    assert_allclose(model.partial_fit(X[25:], y[25:]).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("batch_size", [1, 16])
def test_predicted_targets_give_the_conditioned_process(seed, batch_size):
    X, y = create_problem(seed, 58)
    model = create_model("matern52", uncertainty=True).fit(X[:8], y[:8])
    batch, queries = X[8:24], X[24:]
    means, covariance = model.predict(X[8:], return_cov=True)
    cross, observed = (
        covariance[16:, :16],
        covariance[:16, :16] + model.noise_variance_ * np.eye(16),
    )
    expected = np.diag(covariance[16:, 16:] - cross @ np.linalg.solve(observed, cross.T))
    parameters = model.signal_variance_, model.noise_variance_, model.alpha_
    for rows in np.split(batch, 16 // batch_size):
        model.partial_fit(rows, model.predict(rows))
    assert (model.signal_variance_, model.noise_variance_, model.alpha_) == parameters
    assert_allclose(model.predict(queries, return_std=True), [means[16:], expected**0.5], atol=1e-6)


def test_predicted_targets_do_not_recalibrate_a_landmark_model():
    X, y = create_problem(0, 200)
    model = create_model(n_components=20, uncertainty=True).partial_fit(X[:100], y[:100])
    signal_variance = model.signal_variance_
    model.partial_fit(X[100:], model.predict(X[100:]).astype(np.float32))
    assert model.signal_variance_ == signal_variance


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("n_components", ["auto", 20])
def test_a_sentinel_is_a_missing_target_of_its_output_alone(seed, n_components, tmp_path):
    X, y = create_problem(seed, 72)
    Y = np.column_stack([y, y + X[:, 0]])
    model = create_model(n_components=n_components).partial_fit(X[:60], Y[:60])
    model, complete, without_row = (reload_model(model, tmp_path) for _ in range(3))
    complete.partial_fit(X[60:71], Y[60:71])
    without_row.partial_fit(X[61:71], Y[61:71])
    Y[60, 0], Y[71] = -999, 9999
    for rows in (slice(60, 71), slice(71, 72)):
        with pytest.warns(UserWarning, match="9 in row 0"):
            model.partial_fit(X[rows], Y[rows])
    assert_allclose(model.predict(X)[:, 0], without_row.predict(X)[:, 0], atol=1e-6)
    assert_allclose(model.predict(X)[:, 1], complete.predict(X)[:, 1], atol=1e-6)


def test_all_nines_values_are_kept_near_earlier_targets_or_with_a_given_alpha():
    X, y = create_problem(0, 41)
    for model, scale in ((create_model(), 500), (create_model(alpha=0.1), 1)):
        with warnings.catch_warnings(action="error"):
            model.partial_fit(X[:40], scale * y[:40]).partial_fit(X[40:], [999.0])
        assert_array_equal(model.landmarks_, X)


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_duplicates_of_held_rows_do_not_recalibrate_the_variances(jitter):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(80, 3))
    y = np.sin(4 * X[:, 0]) + rng.normal(0, NOISE_STD, 80)
    model = KernelRegressor(uncertainty=True, random_state=0, n_jobs=1).partial_fit(X, y)
    expected = model.noise_variance_
    model.partial_fit(X[:15] + rng.normal(0, jitter, (15, 3)), y[:15])
    assert model.noise_variance_ == expected


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_duplicates_of_a_quarter_of_the_rows_give_the_model_of_a_refit(jitter):
    X, y = create_problem(0, 160)
    sources = np.r_[:160, :40]
    X, y = X[sources] + np.random.default_rng(0).normal(0, jitter, (200, 2)), y[sources]
    model = create_model().partial_fit(X[:160], y[:160]).partial_fit(X[160:], y[160:])
    expected = create_model().fit(X, y)
    assert len(model.landmarks_) == len(expected.landmarks_) < len(X)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-5)


@pytest.mark.parametrize("first_count", [20, 100])
def test_duplicates_do_not_recalibrate_a_landmark_model(first_count, tmp_path):
    X, y = create_problem(0, 110)
    model = create_model(n_components=25, uncertainty=True)
    model.partial_fit(X[:first_count], y[:first_count])
    model.partial_fit(X[first_count : first_count + 10], y[first_count : first_count + 10])
    model, rows = reload_model(model, tmp_path), slice(first_count + 10)
    expected = model.signal_variance_
    assert model.partial_fit(X[rows] + 1e-3, y[rows]).signal_variance_ == expected
    assert model.partial_fit(*create_problem(1, 20)).signal_variance_ != expected


def test_natural_ties_recalibrate_a_landmark_model():
    X, y = create_problem(0, 200)
    model = create_model(n_components=20, uncertainty=True).partial_fit(X[:100], y[:100].round())
    before = model.signal_variance_
    assert model.partial_fit(X[100:], y[100:].round()).signal_variance_ != before


def test_clipped_predictions_do_not_recalibrate_the_variances():
    X, y = create_problem(0, 60)
    model = create_model(uncertainty=True, y_range=(0, 1)).fit(X[:40], y[:40])
    predictions, expected = model.predict(X[40:]), model.signal_variance_
    assert 1 in predictions
    assert model.partial_fit(X[40:], predictions).signal_variance_ == expected

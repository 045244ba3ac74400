"""Duplicates that differ by jitter or in an identifier column count as exact duplicates."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.metrics import adjusted_rand_score

from kernpress import KernelClassifier, KernelRegressor, certify, certify_holdout
from kernpress.backends.local import compute_log_box_volumes, local_rows
from kernpress.fitting.duplicates import Duplicates
from kernpress.model.kernel import Formula

SEEDS = range(3)


def find_unique_rows(X, y):
    rows = local_rows(X, Formula("rbf", np.ones(X.shape[1])), 1)
    y = np.asarray(y, float).reshape(X.shape[0], -1)
    return Duplicates(rows, y, merges_near_duplicates=True).unique_rows


def compute_friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]


def add_jitter(X, rng, std=1e-3):
    return X + std * rng.normal(size=X.shape)


def add_row_number(X, rng):
    return np.c_[X, np.arange(len(X))]


def add_random_integer(X, rng):
    return np.c_[rng.integers(10**9, size=len(X)), X]


def add_timestamp(X, rng):
    return np.c_[X, 1.7e9 + np.cumsum(rng.exponential(60, len(X)))]


DISGUISES = {
    "jitter": add_jitter,
    "large_jitter": lambda X, rng: add_jitter(X, rng, 1e-2),
    "relative_jitter": lambda X, rng: X * add_jitter(np.ones_like(X), rng),
    "row_number": add_row_number,
    "random_integer": add_random_integer,
    "timestamp": add_timestamp,
    "two_identifiers": lambda X, rng: add_random_integer(add_timestamp(X, rng), rng),
    "jitter_and_row_number": lambda X, rng: add_row_number(add_jitter(X, rng), rng),
}


def create_sources(rng, count, column_count=6):
    X = rng.uniform(size=(count, column_count))
    return X, compute_friedman(X) + rng.normal(0, 2, count)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("disguise", DISGUISES)
def test_each_source_row_becomes_one_unique_row(disguise, has_labels, seed):
    rng = np.random.default_rng(seed)
    X, y = create_sources(rng, 150)
    for sources in (
        rng.permutation(np.repeat(np.arange(150), 4)),
        np.repeat(np.arange(60), 10),
        np.tile(np.arange(150), 2),
        np.append(np.arange(150), rng.integers(150, size=60)),
        rng.permutation(np.repeat(np.arange(40), 40)),
    ):
        targets = y > 14 if has_labels else y
        actual = find_unique_rows(DISGUISES[disguise](X[sources], rng), targets[sources])
        assert adjusted_rand_score(sources, actual.labels) > 0.97, len(sources)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("column_count", "std"), [(1, 1e-4), (2, 1e-3), (300, 1e-2)])
def test_jitter_is_found_in_few_and_in_many_columns(column_count, std, seed):
    rng = np.random.default_rng(seed)
    X, y, sources = rng.uniform(size=(150, column_count)), rng.normal(size=150), np.arange(600) // 4
    actual = find_unique_rows(add_jitter(X[sources], rng, std), y[sources])
    assert adjusted_rand_score(sources, actual.labels) > 0.97


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("disguise", ["jitter", "random_integer"])
def test_a_rare_class_with_missing_values_and_discrete_columns_is_merged(disguise, seed):
    rng = np.random.default_rng(seed)
    X, y = create_sources(rng, 1000)
    X[rng.random(X.shape) < 0.05] = np.nan
    sources = rng.permutation(np.repeat(np.arange(1000), 3))
    X = np.c_[DISGUISES[disguise](X[sources], rng), rng.integers(3, size=(1000, 4))[sources]]
    actual = find_unique_rows(X, y[sources] > np.quantile(y, 0.98))
    assert adjusted_rand_score(sources, actual.labels) > 0.97


@pytest.mark.parametrize("seed", SEEDS)
def test_jitter_is_found_in_columns_that_are_mostly_zero_or_missing(seed):
    rng = np.random.default_rng(seed)
    X, y = create_sources(rng, 300)
    X, sources = np.c_[X, rng.random((300, 10)) < 0.05], np.arange(900) // 3
    X[rng.random(300) < 0.85, 0] = np.nan
    actual = find_unique_rows(add_jitter(X[sources], rng), y[sources])
    assert adjusted_rand_score(sources, actual.labels) > 0.97


@pytest.mark.parametrize("disguise", ["random_integer", "jitter_and_row_number"])
def test_a_large_memory_map_is_merged_without_a_copy(disguise, tmp_path):
    rng = np.random.default_rng(0)
    X, y = create_sources(rng, 30_000, 200)
    sources = rng.permutation(np.repeat(np.arange(30_000), 2))
    np.save(tmp_path / "X.npy", DISGUISES[disguise](X[sources], rng))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        actual = find_unique_rows(X, y[sources] > 14)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert adjusted_rand_score(sources, actual.labels) > 0.97
    assert peak_bytes < 0.7 * X.nbytes


def generate_independent_data(rng):
    """Yield (name, X, y) with many ties in y, and no duplicates."""
    for n, d in itertools.product((300, 2000), (1, 2, 6)):
        X = rng.uniform(size=(n, d))
        signal = np.sin(6 * X[:, 0]) + X[:, -1]
        yield "rounded", X, np.round(signal + rng.normal(0, 0.1, n), 1)
        yield "rounded smooth", X, np.round(signal, 2)
        yield "zero-inflated", X, rng.lognormal(size=n) * (rng.random(n) < 0.3 * X[:, 0])
        yield "counts", X, rng.poisson(np.exp(signal))
        yield "labels", X, signal > 0.5
        yield "prices", X, rng.choice([4.99, 9.99, 19.99], n) * np.ceil(3 * X[:, 0])
    for time in (np.arange(1000.0), np.cumsum(rng.exponential(size=1000))):
        walk, X = np.cumsum(rng.normal(size=1000)), time[:, None]
        yield "constant stretch", X, np.where(abs(time - 500) < 100, 0, walk)
        for rate in (0.05, 0.2, 0.5):
            yield "forward filled", X, walk[np.cumsum(rng.random(1000) < rate) - 1]
        yield "monthly", np.c_[time, np.sin(time / 50)], walk[np.arange(1000) // 30]
        yield "weekday", np.c_[time, np.arange(1000) % 7], np.arange(1000) % 7 > 4
    grid = np.array(list(itertools.product(np.arange(-4.0, 5), repeat=3)))
    yield "symmetric grid", grid, np.sum(grid**2, axis=1)
    yield "grid with an unused factor", grid, np.sin(grid[:, 0] + 0.3 * grid[:, 1])
    X = rng.uniform(-1, 1, (200, 5))
    y = np.tile(np.cos(X[:, 0]) * np.cos(X[:, 1]) + X[:, 2], 2)
    yield "reflected", np.r_[X, X * [-1, 1, 1, 1, 1]] + 3, y
    yield "swapped", np.r_[X, X[:, [1, 0, 2, 3, 4]]], y
    yield "antithetic", np.r_[X, -X], y
    X = np.c_[rng.integers(4, size=(1500, 3)), rng.uniform(size=1500)]
    yield "small domain", X, X[:, :3].sum(axis=1) % 2
    yield "price list", X, rng.lognormal(size=64)[(X[:, :3] @ [16, 4, 1]).astype(int)]
    subjects = rng.normal(size=(100, 4))[np.arange(1000) // 10]
    X = np.c_[subjects, rng.uniform(size=1000)]
    yield "panel", X, subjects[:, 0] + X[:, 4] + rng.normal(0, 0.5, 1000) > 0
    yield "panel of rare events", X, rng.random(1000) < 0.02
    yield "replicates", add_jitter(subjects, rng), rng.poisson(np.exp(subjects[:, 0]))
    for centers, std in ((3, 0.1), (30, 0.1), (30, 1.0)):
        X, y = make_blobs(900, 5, centers=centers, cluster_std=std, random_state=rng.integers(99))
        yield "blobs", X, np.eye(centers)[y]


@pytest.mark.parametrize("seed", SEEDS)
def test_independent_rows_are_not_merged(seed):
    merged = [
        (name, X.shape, count)
        for name, X, y in generate_independent_data(np.random.default_rng(seed))
        # Distinct y disables the search, which leaves the rows that differ by rounding.
        if (count := len(find_unique_rows(X, y))) < len(find_unique_rows(X, np.arange(len(X))))
    ]
    assert not merged


@pytest.mark.parametrize("seed", SEEDS)
def test_error_and_coverage_are_those_of_exact_duplicates(seed):
    rng = np.random.default_rng(seed)
    X, y = create_sources(rng, 1150)
    sources = rng.permutation(np.repeat(np.arange(150), 4))

    def evaluate(X_train, X_test, y_train=y[sources]):
        model = KernelRegressor(uncertainty=True, random_state=seed).fit(X_train, y_train)
        lower, upper = model.predict_interval(X_test, 0.9).T
        errors = model.predict(X_test) - compute_friedman(X[150:])
        return np.sqrt(np.mean(errors**2)), np.mean((lower <= y[150:]) & (y[150:] <= upper))

    expected_rmse, expected_coverage = evaluate(X[sources], X[150:])
    for rmse, coverage in (
        evaluate(add_jitter(X[sources], rng), X[150:]),
        evaluate(add_jitter(X[sources], rng), X[150:], add_jitter(y[sources], rng, 0.03)),
        evaluate(add_row_number(X[sources], rng), np.c_[X[150:], rng.integers(600, size=1000)]),
    ):
        assert rmse < 1.1 * expected_rmse
        assert coverage == pytest.approx(expected_coverage, abs=0.05)


@pytest.mark.parametrize(("source_count", "x_std"), [(150, 0), (150, 1e-3), (3000, 1e-3)])
def test_duplicates_with_jitter_in_y_become_one_unique_row(source_count, x_std):
    rng = np.random.default_rng(0)
    X, y = create_sources(rng, source_count)
    sources = rng.permutation(np.repeat(np.arange(source_count), 3))
    X, y = add_jitter(X[sources], rng, x_std), add_jitter(y[sources], rng, 0.02)
    rows = local_rows(X, Formula("rbf", np.ones(6)), 1)
    observations = Duplicates(rows, y[:, None], merges_near_duplicates=True).observations
    assert adjusted_rand_score(sources, observations.partition.labels) > 0.97


def test_finite_differences_are_not_merged():
    rng = np.random.default_rng(0)
    X = add_jitter(np.repeat(rng.uniform(size=(100, 5)), 3, axis=0), rng)
    assert len(find_unique_rows(X, compute_friedman(X))) == 300


def test_precise_replicates_give_the_noise_variance():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.uniform(size=(80, 2)), 4, axis=0)
    y = add_jitter(np.sin(3 * X[:, 0]) + X[:, 1], rng, 1e-3)
    model = KernelRegressor("rbf", uncertainty=True, random_state=0).fit(X, y)
    assert model.noise_variance_ == pytest.approx(1e-6, rel=0.3)


@pytest.mark.parametrize("has_labels", [False, True])
def test_duplicates_in_wide_sparse_rows_are_merged(has_labels):
    rng, sources = np.random.default_rng(0), np.tile(np.arange(100), 3)
    X, y = sparse.random_array((100, 2000), density=0.005, rng=rng).tocsr(), rng.normal(size=100)
    X = X[sources]
    X.data = add_jitter(X.data, rng)
    X = sparse.hstack([X, rng.integers(1, 10**9, (300, 1))], "csr")
    actual = find_unique_rows(X, (y > 0 if has_labels else y)[sources])
    assert adjusted_rand_score(sources, actual.labels) == 1


def test_wide_one_hot_rows_with_equal_labels_are_not_merged():
    rng = np.random.default_rng(0)
    levels = rng.integers(100, size=600)
    X = sparse.hstack([sparse.eye_array(2000).tocsr()[levels], rng.random((600, 2))], "csr")
    assert len(find_unique_rows(X, levels % 2)) == 600


def test_weights_equal_repeated_rows_in_any_order():
    rng = np.random.default_rng(0)
    X, y = create_sources(rng, 60)
    X, y, counts = add_jitter(np.tile(X, (3, 1)), rng), np.tile(y, 3), rng.integers(4, size=180)
    rows = rng.permutation(np.repeat(np.arange(180), counts))
    weighted = KernelRegressor(random_state=0).fit(X, y, sample_weight=counts)
    repeated = KernelRegressor(random_state=0).fit(X[rows], y[rows])
    assert len(weighted.landmarks_) <= 60
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-7)


def test_given_parameters_keep_every_row():
    rng = np.random.default_rng(0)
    X, y = create_sources(rng, 60)
    X, y = add_jitter(np.tile(X, (3, 1)), rng), np.tile(y, 3)
    assert len(KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit(X, y).landmarks_) == 180


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("disguise", ["jitter", "random_integer", "jitter_and_row_number"])
def test_certificates_refuse_near_duplicates_outside_groups(disguise, seed):
    rng = np.random.default_rng(seed)
    X, y = create_sources(rng, 60)
    sources = np.repeat(np.arange(60), 10)
    X, y = DISGUISES[disguise](X[sources], rng), y[sources]
    frame = pd.DataFrame(X).add_prefix("x").assign(color=np.array(["red", "blue"])[sources % 2])
    for estimator, targets in ((KernelRegressor(), y), (KernelClassifier(), y > 14)):
        for table in (X, frame):
            with pytest.raises(ValueError, match=r"must not repeat, .* jitter or an identifier"):
                certify(estimator, table, targets)
    model = DummyClassifier().fit(X, y > 14)
    with pytest.raises(ValueError, match="across groups"):
        certify_holdout(model, frame, y > 14, groups=np.arange(600) // 2)
    certify_holdout(model, frame, y > 14, groups=sources)
    certify_holdout(model, frame, y > 14, repeats="independent")


def test_certificates_refuse_duplicates_with_jitter_in_y():
    rng = np.random.default_rng(0)
    X, y = (np.repeat(values, 5, axis=0) for values in create_sources(rng, 60))
    with pytest.raises(ValueError, match=r"must not repeat, .* jitter or an identifier"):
        certify(KernelRegressor(), X, add_jitter(y, rng, 0.02))


def test_box_volumes_match_their_definition():
    points = np.random.default_rng(0).normal(size=(101, 7)).round(1)
    probes = np.array([3, 0, 100])
    differences = np.abs(points[probes, None] - points)
    sides = np.minimum(differences + np.mean(differences == 0, axis=1, keepdims=True), 1)
    found = compute_log_box_volumes(points, probes, 2)
    np.testing.assert_allclose(found, np.log(sides).sum(axis=2), atol=1e-4)

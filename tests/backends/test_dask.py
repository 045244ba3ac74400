"""Fits on a real cluster of two worker processes."""

import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import problems
from kernpress import KernelClassifier, KernelRegressor, spectrum
from kernpress.backends.dask import DaskRows, _worker_threads
from kernpress.fitting import chunk_sample
from reference import rmse

N = 30_000
X, y, X_test, y_test = problems.sample_noisy_target(N, d=4)
ORDER = np.argsort(y)
UNEVEN = (7, 0, 12_000, 1, 0, 17_992)


def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Even without a dashboard the scheduler serves HTTP, by default on a port that may be taken.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as running,
        Client(running, set_as_default=False) as client,
    ):
        yield client


cluster = pytest.fixture(two_workers, scope="module", name="cluster")
# For tests that kill a worker, which does not come back.
doomed = pytest.fixture(two_workers, name="doomed")


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2)
    with dask.config.set(scheduler=cluster):
        yield cluster


@pytest.fixture
def small_samples(monkeypatch):
    """So that tuning sees only a part of these rows, as it does of many."""
    monkeypatch.setattr(chunk_sample, "MAX_SAMPLE_ROWS", 2500)


def regressor(**params):
    defaults = {"gamma": 2.0, "alpha": 1e-2, "landmarks": X[:400], "tol": 1e-6, "random_state": 0}
    return KernelRegressor("rbf", **defaults | params)


def chunked(array, rows=4000):
    return da.from_array(array, (rows, *array.shape[1:]))


def unknown_sizes():
    padded = chunked(np.column_stack([np.vstack([X, X[:999] + 50]), np.append(y, y[:999])]))
    kept = padded[padded[:, 0] < 25]
    return kept[:, :4], kept[:, 4]


def frames():
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).assign(y=y), npartitions=5)
    return frame[list("abcd")], frame["y"]


CHUNKINGS = {
    "even": lambda: (chunked(X), chunked(y)),
    "uneven and empty": lambda: (chunked(X, UNEVEN), chunked(y, 999)),
    "split columns, y in memory": lambda: (da.from_array(X, (9000, 3)), y),
    "sorted by target": lambda: (chunked(X[ORDER], N // 2), chunked(y[ORDER], N // 2)),
    "unknown sizes": unknown_sizes,
    "frames": frames,
}


@pytest.fixture(scope="module")
def expected():
    return regressor().fit(X, y).predict(X)


@pytest.mark.parametrize("name", CHUNKINGS)
def test_any_chunking_gives_the_local_model(client, expected, name):
    X_far, y_far = CHUNKINGS[name]()
    predictions = regressor().fit(X_far, y_far).predict(X_far)
    assert isinstance(predictions, da.Array)
    assert_allclose(
        predictions.compute(), expected[ORDER] if "sorted" in name else expected, atol=1e-4
    )


def test_without_a_cluster(expected):
    assert_allclose(regressor().fit(chunked(X), chunked(y)).predict(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "params", [{"tol": 0.05, "landmarks": X[:900]}, {"gamma": 0.1, "alpha": 1e-9}]
)
def test_sketched_and_whitened_routes(client, params):
    far = regressor(**params).fit(chunked(X[ORDER]), chunked(y[ORDER]))
    near = regressor(**params).fit(X, y)
    assert far.report_.solver == near.report_.solver == "cg"
    assert rmse(far.predict(X), near.predict(X)) < 0.1 * rmse(near.predict(X), y)


def test_weights_outputs_and_error_bars(client):
    Y, w = (
        np.column_stack([y, 1e6 + 1e3 * X[:, 0]]),
        problems.draw_weights(N) * (np.arange(N) > 5000),
    )
    far = regressor(uncertainty=True).fit(chunked(X), chunked(Y), chunked(w, 7000))
    mean, std = regressor(uncertainty=True).fit(X, Y, w).predict(X_test, return_std=True)
    far_mean, far_std = dask.compute(*far.predict(chunked(X_test, 70), return_std=True))
    assert_allclose(far_mean / Y.std(axis=0), mean / Y.std(axis=0), atol=1e-4, rtol=0)
    assert_allclose(far_std, std, rtol=0.3)


def test_self_tuning(client, small_samples):
    model = KernelRegressor(n_components=300, random_state=0).fit(
        chunked(X[ORDER]), chunked(y[ORDER])
    )
    local = KernelRegressor(n_components=300, random_state=0).fit(X, y)
    assert rmse(model.predict(X_test), y_test) < 1.1 * rmse(local.predict(X_test), y_test)


def test_classifier(client, monkeypatch):
    monkeypatch.setattr(chunk_sample, "MAX_SAMPLE_ROWS", N // 2)
    labels = np.array(["low", "middle", "rare"])[np.digitize(y, np.quantile(y, [0.6, 0.99]))]
    params = regressor().get_params() | {"class_weight": "balanced"}
    params = {name: params[name] for name in KernelClassifier().get_params()}
    far = KernelClassifier(**params).fit(chunked(X[ORDER]), chunked(labels[ORDER]))
    near = KernelClassifier(**params).fit(X, labels)
    assert_allclose(far.decision_function(X_test), near.decision_function(X_test), atol=1e-4)
    assert_array_equal(far.predict(chunked(X_test, 50)).compute(), near.predict(X_test))
    assert_allclose(
        far.predict_proba(chunked(X_test, 50)).compute(), near.predict_proba(X_test), atol=0.15
    )


@pytest.mark.parametrize("column", ["y", "text", "category", "nullable"])
def test_filtered_frames_of_any_type_fit_and_score(client, column):
    frame = pd.DataFrame(X[:3000], columns=list("abcd")).assign(y=y[:3000], row=np.arange(3000))
    frame["text"] = np.where(frame.y > frame.y.median(), "high", "low")
    frame["category"] = frame.text.astype("category")
    frame["nullable"] = (frame.text == "low").astype("Int64")
    far = dd.from_pandas(frame, npartitions=3)
    far, near = far[far.row > 1200], frame[frame.row > 1200]
    kind = KernelRegressor if column == "y" else KernelClassifier
    model, names = kind("rbf", gamma=2.0, alpha=0.1, landmarks=X[:30], tol=1e-6), list("abcd")
    expected = model.fit(near[names], near[column]).score(near[names], near[column])
    for rows in (far[names], near[names]):
        assert model.fit(rows, far[column]).score(rows, far[column]) == pytest.approx(expected)


@pytest.mark.parametrize("case", ["rare", "no weight", "no class weight"])
def test_classes_that_the_sample_misses(client, small_samples, case):
    labels, weights, class_weight = np.arange(N) // 12_000, None, None
    if case == "rare":
        labels, class_weight = (np.arange(N) == 9001).astype(int), "balanced"
    elif case == "no weight":
        weights = 1.0 * (labels > 0)
    else:
        class_weight = {0: 0, 1: 1, 2: 1}
    model = KernelClassifier("rbf", gamma=2.0, alpha=0.1, landmarks=X[:30], tol=1e-6)
    model.set_params(class_weight=class_weight, random_state=0)
    expected = model.fit(X, labels, weights).decision_function(X_test)
    model.fit(chunked(X, 12_000), chunked(labels), weights)
    assert_allclose(model.decision_function(X_test), expected, atol=1e-4)


def test_few_distinct_rows_give_the_exact_solution(client):
    rows = np.zeros_like(X)
    rows[::3000] = X[:10]
    model = regressor(landmarks="auto", n_components=20)
    expected = model.fit(rows, y).predict(X_test)
    assert_allclose(model.fit(chunked(rows), chunked(y)).predict(X_test), expected, atol=1e-4)


def test_a_sample_that_runs_out_is_reported_as_a_cap(client, monkeypatch):
    monkeypatch.setattr(chunk_sample, "MIN_SAMPLE_ROWS", 200)
    monkeypatch.setattr(chunk_sample, "MAX_SAMPLE_ROWS", 200)
    assert KernelRegressor(random_state=0).fit(chunked(X), y).report_.stopped_by == "cap"


def test_all_rows_are_refused_by_name(client):
    with pytest.raises(ValueError, match="n_components='all' needs X in memory"):
        KernelRegressor(n_components="all").fit(chunked(X), y)


@pytest.mark.parametrize("loss", ["poisson", "log_loss"])
def test_newton_steps_see_every_row(client, loss, monkeypatch):
    monkeypatch.setattr(chunk_sample, "MIN_SAMPLE_ROWS", 200)
    monkeypatch.setattr(chunk_sample, "MAX_SAMPLE_ROWS", 200)
    kind, answer = (
        (KernelRegressor, "predict") if loss == "poisson" else (KernelClassifier, "predict_proba")
    )
    model = kind("rbf", loss=loss, gamma=1.0, alpha=0.1, landmarks=X[:15], tol=1e-3, random_state=0)
    counts = np.digitize(y, np.quantile(y, [0.3, 0.7] if loss == "poisson" else [0.3]))
    near, far = (
        getattr(model.fit(*data), answer)(X_test)
        for data in ((X, counts), (chunked(X), chunked(counts)))
    )
    assert_allclose(far, near, atol=0.01)


def test_a_callable_kernel(client):
    model = KernelRegressor(lambda A, B: (1 + A @ B.T) ** 2, alpha=0.1, landmarks=X[:10], tol=1e-6)
    expected = model.fit(X, y).predict(X_test)
    assert_allclose(model.fit(chunked(X), y).predict(chunked(X_test)), expected, atol=1e-4)


def test_spectrum(client):
    far, near = (
        spectrum(rows, gamma=0.3, n_components=150, random_state=0) for rows in (chunked(X), X)
    )
    assert (far.lower <= near.upper).all() and (near.lower <= far.upper).all()
    assert_allclose(far.eigenvalues[:10], near.eigenvalues[:10], rtol=1e-3)


def test_the_whitener_is_not_sent_in_tasks(client):
    # It takes 640 kB, and Dask's warning is an error here.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "300 kB"}):
        spectrum(chunked(X[:3000], 1500), gamma=20.0, n_components=400, random_state=0)


@pytest.mark.parametrize(
    ("spoil", "words"), [("X", "column 2 of X contains infinity"), ("y", "y contains infinity")]
)
def test_an_infinity_in_one_chunk(client, spoil, words):
    data = {"X": X.copy(), "y": y.copy()}
    data[spoil][(20_001, 2)[: data[spoil].ndim]] = np.inf
    with pytest.raises(ValueError, match=f"{words}.*chunk 5"):
        regressor().fit(chunked(data["X"]), chunked(data["y"]))


def test_mismatched_rows_and_columns(client):
    with pytest.raises(ValueError, match="y must have as many rows as X"):
        regressor().fit(chunked(X), chunked(y[:-1]))
    with pytest.raises(ValueError, match="3 features"):
        regressor().fit(X, y).predict(chunked(X[:, :3]))


def test_lazy_predictions_are_those_of_the_model_as_it_was(client, expected):
    model = regressor().fit(X, y)
    lazy = model.predict(chunked(X))
    model.fit(X, -y)
    assert_allclose(lazy.compute(), expected)


def test_one_sum_a_worker_on_its_own_threads(client, monkeypatch):
    counts, each_worker = [], DaskRows._each_worker

    def counting(self, work):
        results = list(each_worker(self, work))
        counts.append(len(results))
        return results

    monkeypatch.setattr(DaskRows, "_each_worker", counting)
    regressor().fit(chunked(X, 1000), chunked(y, 1000))
    assert counts and max(counts) <= 2
    assert client.submit(_worker_threads, None).result() == 1


def test_a_worker_killed_in_mid_fit(client, expected, monkeypatch):
    victims, product = list(client.run(os.getpid).values())[:1], DaskRows.normal_product

    def killing(self, *arguments):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return product(self, *arguments)

    monkeypatch.setattr(DaskRows, "normal_product", killing)
    assert_allclose(regressor().fit(chunked(X), chunked(y)).predict(X), expected, atol=1e-4)
    assert not victims


@pytest.mark.parametrize("moment", ["before", "after", "long after"])
def test_a_worker_killed_as_it_is_sent_a_pass(doomed, expected, monkeypatch, moment):
    victims, scatter = list(doomed.run(os.getpid).items())[:1], doomed.scatter

    def losing(work, **options):
        if not victims:
            return scatter(work, **options)
        address, pid = victims.pop()
        if moment == "before":
            os.kill(pid, signal.SIGKILL)
            return scatter(work, **options)
        sent = scatter(work, workers=address, **options)
        os.kill(pid, signal.SIGKILL)
        while moment == "long after" and address in doomed.nthreads():
            time.sleep(0.01)
        return sent

    monkeypatch.setattr(doomed, "scatter", losing)
    with dask.config.set(scheduler=doomed):
        model = regressor().fit(chunked(X), chunked(y))
    assert_allclose(model.predict(X), expected, atol=1e-4)
    assert not victims

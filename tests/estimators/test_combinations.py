"""Every pair of options works together, or gets its documented refusal."""

import itertools
import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

import kernpress
from kernpress import KernelClassifier, KernelRegressor

CLASS_LOSSES = ("auto", "log_loss")
OPTIONS = {
    "loss": ("squared_error", "huber", "quantile", "poisson", "gamma", "tweedie", *CLASS_LOSSES),
    "weights": ("unweighted", "positive", "some_zero"),
    "splits": ("rows", "groups", "cv"),
    "layout": ("strided", "mapped", "frame", "dask"),
    "n_components": ("auto", 25),
    "uncertainty": (False, True),
    "is_compressed": (False, True),
    "storage": ("file", "pickle"),
}
ROW_COUNT = 160


def list_pairs(case):
    return set(itertools.combinations(zip(OPTIONS, case, strict=True), 2))


def cover_pairs():
    """Greedily pick cases until every pair of values occurs in one."""
    rng = np.random.default_rng(0)
    draws = [tuple(each[rng.integers(len(each))] for each in OPTIONS.values()) for _ in range(1000)]
    pairs = {case: list_pairs(case) for case in draws}
    uncovered, cases = set().union(*pairs.values()), []
    while uncovered:
        cases.append(max(pairs, key=lambda case: len(pairs[case] & uncovered)))
        uncovered -= pairs[cases[-1]]
    return cases


CASES = cover_pairs()


def test_the_cases_cover_every_pair():
    sizes = itertools.combinations(map(len, OPTIONS.values()), 2)
    assert len(set().union(*map(list_pairs, CASES))) == sum(a * b for a, b in sizes)


def sample_targets(rng, X, loss):
    """Return y, and the function that the loss estimates."""
    signal = np.sin(3 * X[:, 0]) + X[:, 1]
    if loss in CLASS_LOSSES:
        return rng.random(len(X)) < expit(4 * signal), expit(4 * signal)
    mean = np.exp(2 + signal)
    if loss == "poisson":
        return rng.poisson(mean), mean
    if loss in ("gamma", "tweedie"):
        return rng.gamma(10, mean / 10), mean
    return rng.normal(signal, 0.2), signal


def convert_layout(X, layout, directory):
    if layout == "strided":
        return np.asfortranarray(np.repeat(X, 2, axis=0))[::2]
    if layout == "mapped":
        np.save(directory / "X.npy", X)
        return np.load(directory / "X.npy", mmap_mode="r")
    if layout == "frame":
        return pd.DataFrame(X, columns=["a", "b"])
    return dask.array.from_array(X, chunks=(60, 2))


def predict_mean(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize(list(OPTIONS), CASES)
def test_a_combination_of_options(
    loss, weights, splits, layout, n_components, uncertainty, is_compressed, storage, tmp_path
):
    rng = np.random.default_rng(0)
    X, queries = np.split(rng.uniform(-1, 1, (ROW_COUNT + 500, 2)), [ROW_COUNT])
    (y, _), (y_new, expected) = (sample_targets(rng, rows, loss) for rows in (X, queries))
    data = {"groups": np.arange(ROW_COUNT) // 4 if splits == "groups" else None}
    if weights != "unweighted":
        is_kept = np.arange(ROW_COUNT) % 8 >= (weights == "some_zero")
        data["sample_weight"] = rng.uniform(0.5, 2, ROW_COUNT) * is_kept
    parameters = {"loss": loss, "n_components": n_components, "cv": 3 if splits == "cv" else None}
    if loss in CLASS_LOSSES:
        model, uncertainty = KernelClassifier("matern52", random_state=0, **parameters), False
    else:
        model = KernelRegressor("matern52", uncertainty=uncertainty, random_state=0, **parameters)
    X = convert_layout(X, layout, tmp_path)
    queries = convert_layout(queries, layout, tmp_path) if layout == "frame" else queries

    model.fit(X, y, **data)
    if is_compressed:
        model = kernpress.compress(model, X, y, n_components=12, **data)
    if storage == "file":
        kernpress.save(model, tmp_path / "model")
        loaded = kernpress.load(tmp_path / "model")
    else:
        loaded = pickle.loads(pickle.dumps(model))

    predictions = predict_mean(loaded, queries)
    assert_array_equal(predictions, predict_mean(model, queries))
    # A constant has the whole variance as its error. Labels, the noisiest targets, leave a fifth
    # of theirs to chance, so 20 degrees of freedom on 140 rows cost under a quarter of it.
    assert np.mean((predictions - expected) ** 2) < np.var(expected) / 4
    if uncertainty and is_compressed:
        with pytest.raises(ValueError, match="uncertainty=True"):
            loaded.predict_interval(queries)
    elif uncertainty:
        low, high = loaded.predict_interval(queries).T
        tolerance = 3 * np.sqrt(0.09 / 140 + 0.09 / 500)
        assert np.mean((low <= y_new) & (y_new <= high)) == pytest.approx(0.9, abs=tolerance)

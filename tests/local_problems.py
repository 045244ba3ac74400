"""Tables whose structure only local terms can represent, and fits that solve them on leaves."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd

from kernpress import KernelClassifier, KernelRegressor

NOISE_STD = 0.5


def create_daily_table(row_count=4500, seed=0):
    """Return X, y and the true function: a slope, and a daily effect whose sign is a route's."""
    rng = np.random.default_rng(seed)
    day, route = rng.integers(90, size=row_count), rng.integers(4, size=row_count)
    load = rng.normal(size=row_count)
    expected = load + np.random.default_rng(0).normal(size=(90, 4))[day, route]
    X = pd.DataFrame({"load": load, "route": pd.Categorical([f"route {r}" for r in route])})
    X["date"] = pd.Timestamp("2024-02-01") + pd.to_timedelta(day, unit="D")
    return X, expected + NOISE_STD * rng.normal(size=row_count), expected


@contextmanager
def force_leaves():
    """Make fits act as if the rows were too many for a solve on all of them, with 64 landmarks."""
    with (
        mock.patch("kernpress.fitting.local_terms.joint.MAX_EXACT_ROWS", 0),
        mock.patch("kernpress.fitting.solvers.size.MAX_EXACT_ROWS", 0),
        mock.patch("kernpress.fitting.solvers.size.MAX_AUTO_ITERATIVE_ROWS", 0),
        mock.patch("kernpress.fitting.solvers.size.MAX_AUTO_LANDMARKS", 64),
        mock.patch("kernpress.fitting.validation.factory.MAX_EXACT_ROWS", 0),
    ):
        yield


def fit_on_leaves(estimator, X, y, **arguments):
    with force_leaves():
        return estimator.fit(X, y, **arguments)


@cache
def get_regressor_with_leaves():
    """Return a shared model with error bars, which tests must not change."""
    X, y, _ = create_daily_table()
    return fit_on_leaves(KernelRegressor(uncertainty=True, random_state=0), X, y)


@cache
def get_classifier_with_leaves():
    """Return a shared model of three classes, which tests must not change."""
    X, y, _ = create_daily_table()
    return fit_on_leaves(KernelClassifier(random_state=0), X, np.digitize(y, [-0.7, 0.7]))

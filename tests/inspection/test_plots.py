"""The displays."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from kernpress import (
    CompressionDisplay,
    KernelRegressor,
    LandmarkCurveDisplay,
    RelevanceDisplay,
    compress,
)

X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 10, 100]
y = np.sin(X[:, 0]) + X[:, 1] / 10
GAMMA = np.array([0.1, 2e-3, 1e-7])


def given(kernel="rbf"):
    return KernelRegressor(kernel, gamma=GAMMA, alpha=0.01, n_components=30, random_state=0)


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO())


def test_landmark_curve(ax):
    model = KernelRegressor("rbf", gamma=GAMMA, random_state=0).fit(X, y)
    display = LandmarkCurveDisplay.from_estimator(model, ax=ax, color="red")
    assert_array_equal(display.line_.get_xydata(), model.report_.validation)
    assert (display.ax_, display.figure_, display.line_.get_color()) == (ax, ax.figure, "red")


@pytest.mark.parametrize(("kernel", "spread"), [("rbf", np.var), ("laplacian", np.std)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_relevance(kernel, spread, form, ax):
    display = RelevanceDisplay.from_estimator(
        given(kernel).fit(X, y), form(X), max_columns=2, ax=ax
    )
    expected = GAMMA * spread(X, axis=0)
    assert_allclose(display.relevance, expected)
    assert_allclose([bar.get_width() for bar in display.bars_], np.sort(expected)[:0:-1])


def test_names_stay_text(ax):
    frame = pd.DataFrame(X, columns=[r"$\nonsense{$", "US$ per CA$", "_a^b"])
    RelevanceDisplay.from_estimator(given().fit(frame, y), frame, ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert [label.get_text() for label in ax.get_yticklabels()] == list(frame.columns[[1, 0, 2]])


def test_compression(ax):
    small = compress(given().fit(X, y), X, y, tol=0.5)
    report, display = small.compression_, CompressionDisplay.from_estimator(small, ax=ax)
    assert_array_equal(display.line_.get_xydata(), report.trials)
    assert ax.lines[1].get_xydata().tolist() == [[report.n_bytes, report.validation_mse]]
    assert ax.lines[2].get_ydata()[0] == report.reference_mse


def test_errors_say_what_is_missing(monkeypatch):
    model = given().fit(X, y)
    with pytest.raises(NotFittedError):
        LandmarkCurveDisplay.from_estimator(given())
    with pytest.raises(ValueError, match="empty report_.validation"):
        LandmarkCurveDisplay.from_estimator(model)
    with pytest.raises(ValueError, match="compress returned"):
        CompressionDisplay.from_estimator(model)
    with pytest.raises(ValueError, match="with a gamma, got 'linear'"):
        RelevanceDisplay.from_estimator(given("linear").fit(X, y), X)
    with pytest.raises(ValueError, match="must have 3 items, got 1"):
        RelevanceDisplay.from_estimator(model, X, feature_names=["a"])
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"kernpress\[plot\]"):
        RelevanceDisplay.from_estimator(model, X)

"""Oversized input is refused at once, at a stated limit."""

import numpy as np
import pandas as pd
import pytest

import kernpress
from kernpress import KernelClassifier, KernelRegressor
from kernpress.io import container

X = np.random.default_rng(0).normal(size=(5000, 2))


@pytest.mark.parametrize(
    "labels",
    [np.rint(1e4 * X[:, 0]), np.arange(400), np.arange(5000).astype(str)],
    ids=["rounded", "few rows", "text"],
)
def test_too_many_classes_are_refused_as_a_possible_regression_target(labels):
    with pytest.raises(ValueError, match="classes.*limit.*regression target.*KernelRegressor"):
        KernelClassifier().fit(X[: len(labels)], labels)


def test_learning_a_kernel_on_too_many_columns_is_refused():
    with pytest.raises(ValueError, match="25,001 columns.*at most 25,000.*give its gamma"):
        KernelRegressor().fit(np.random.default_rng(0).normal(size=(10, 25_001)), X[:10, 0])


def test_levels_beyond_the_limit_of_a_file_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(container, "MAX_DOCUMENT_BYTES", 10_000)
    # Each of these characters takes 7 bytes in the header.
    table = pd.DataFrame({"document": ["一" * 750, "二" * 750]})
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit(table, [0, 1])
    with pytest.raises(ValueError, match="levels.*at most 10,000"):
        kernpress.save(model, tmp_path / "model")

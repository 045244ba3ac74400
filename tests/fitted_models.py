"""Small fitted models of every estimator, and functions that corrupt their files."""

import copy
import dataclasses
import functools

import numpy as np
import pytest
from scipy import sparse

from kernpress import (
    CompressedKernelRegressor,
    KernelRegressor,
    NormConstrainedRegressor,
    compress,
    load,
)
from kernpress.backends.records import Landmarks
from kernpress.io import container, files
from reference import KERNELS, kernel_matrix

X = np.random.default_rng(0).uniform(-0.5, 0.5, (60, 3))
y = 0.5 + 0.4 * np.sin(3 * X[:, 0]) * np.cos(X[:, 1])
Y = np.column_stack([y, X[:, 2]])
GRAM = kernel_matrix(X)


def create_regressor(kernel="rbf", **overrides):
    gamma = "auto" if callable(kernel) or kernel == "linear" else [1.0, 0.3, 2.0]
    settings = dict(gamma=gamma, alpha=1e-3, n_components=12, random_state=0, n_jobs=1)
    return KernelRegressor(kernel, **settings | overrides)


def create_compressed_regressor(kernel="composed", **overrides):
    return CompressedKernelRegressor(kernel, epsilon=0.5, norm_bound=2, random_state=0, **overrides)


CASES = {
    **{k: lambda k=k: create_regressor(k, degree=2, coef0=0.5, depth=2).fit(X, y) for k in KERNELS},
    "tuned": lambda: KernelRegressor(random_state=0).fit(X, Y),
    "outputs": lambda: create_regressor(alpha=(0.1, 0.01), y_range=(-np.inf, 0.6)).fit(X, Y),
    "column": lambda: create_regressor(gamma=2, fit_intercept=False).fit(X, y[:, None]),
    "float32": lambda: create_regressor(precision="float32").fit(X.astype(np.float32), y),
    "given": lambda: create_regressor(landmarks=np.asfortranarray(X[:18:2])).fit(X, y),
    "constant": lambda: create_regressor("linear").fit(0 * X, 0 * y),
    "compressed": lambda: compress(
        create_regressor(y_range=(0, 0.7)).fit(X, Y), X, Y, n_components=6
    ),
    "one_landmark": lambda: compress(create_regressor(gamma=0.7).fit(X, y), X, y, n_components=1),
    "constrained": lambda: NormConstrainedRegressor(norm_bound=2, n_components=9).fit(X, y),
    "precomputed": lambda: NormConstrainedRegressor(
        "precomputed", norm_bound=2, landmarks=[3, 1, 40]
    ).fit(GRAM, y),
    "uncertain": lambda: create_regressor(alpha=(0.1, 0.01), uncertainty=True).fit(X, Y),
    "precomputed_ridge": lambda: create_regressor("precomputed", gamma="auto").fit(GRAM, y),
    "algorithm1": lambda: create_compressed_regressor().fit(X, y),
    "jitter": lambda: create_compressed_regressor(schedule="paper").fit(X, y),
    "precomputed_jitter": lambda: create_compressed_regressor(
        "precomputed", kernel_bound=1, schedule="paper"
    ).fit(GRAM, y),
}


@functools.cache
def fit_case(case):
    return CASES[case]()


def create_model_with_sparse_landmarks():
    model = copy.copy(fit_case("rbf"))
    points = sparse.csr_array(np.maximum(model.landmarks_, 0))
    model.model_ = dataclasses.replace(model.model_, landmarks=Landmarks(points))
    model.landmarks = points[:5]
    return model


def assert_load_rejects(path, data, message):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"(?s)cannot load .*model.safetensors.*{message}"):
        load(path)


def pack_with_edit(model, part, key, value):
    """A file with a valid checksum and one invalid entry. `...` removes the entry."""
    document, tensors = files.describe(model)
    target = {"tensors": tensors, "document": document, **document}
    target = (target | document["model"] | {"factor": document["model"]["kernel"]})[part]
    target[key] = value
    if value is ...:
        del target[key]
    return container.pack(document, tensors)

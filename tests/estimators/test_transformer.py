"""LeverageNystroem."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from kernpress import LeverageNystroem
from reference import KERNELS, kernel_matrix

X = np.random.default_rng(0).uniform(-1, 1, (200, 3))


def create_transformer(kernel="rbf", **changes):
    return LeverageNystroem(kernel, **dict(n_components=15, random_state=0, n_jobs=1) | changes)


def compute_inner_products(features):
    return features @ features.T


def compute_nystrom_approximation(cross, landmark_matrix):
    return cross @ np.linalg.pinv(landmark_matrix, hermitian=True) @ cross.T


@pytest.mark.parametrize("kernel", KERNELS)
def test_products_are_the_nystrom_approximation(kernel):
    shape = dict(gamma=[0.3, 0.1, 0.2], degree=4, coef0=0.5, depth=2)
    model = create_transformer(kernel, **shape).fit(X)
    cross, landmark_matrix = (
        kernel_matrix(rows, model.components_, kernel=kernel, **shape)
        for rows in (X, model.components_)
    )
    assert_allclose(
        compute_inner_products(model.transform(X)),
        compute_nystrom_approximation(cross, landmark_matrix),
        atol=1e-6,
    )
    assert_allclose(model.transform(X), cross @ model.normalization_.T, atol=1e-5)
    if kernel != "linear":
        assert_array_equal(model.components_, X[model.component_indices_])


@pytest.mark.parametrize(
    "parameters",
    [{}, {"kernel": "poly"}, {"kernel": "laplacian"}, {"kernel_params": {"gamma": 2.0}}],
)
def test_parameters_mean_what_nystroems_do(parameters):
    actual, expected = (
        compute_inner_products(
            transformer_class(n_components=30, **parameters).fit_transform(X[:30])
        )
        for transformer_class in (LeverageNystroem, Nystroem)
    )
    assert_allclose(actual, expected, atol=1e-7)


def test_a_rare_cluster_is_approximated():
    rows = np.vstack([X[:3] / 100 + 9, *(X + shift for shift in np.linspace(0, 0.1, 10))])
    features = create_transformer(n_components=40).fit_transform(rows)
    assert np.abs(compute_inner_products(features) - rbf_kernel(rows)).max() < 0.05


def test_dependent_and_repeated_landmarks_lose_nothing():
    line = np.repeat(X[:80, :1], 3, axis=0)
    features = create_transformer(n_components=500).fit_transform(line)
    assert features.shape == (240, 80)
    assert_allclose(compute_inner_products(features), rbf_kernel(line), atol=1e-11)
    assert not create_transformer("poly", coef0=0).fit_transform(0 * X).any()


def test_other_kinds_of_input():
    wide = sparse.random(200, 2000, 0.01, "csc", random_state=0)
    for model, rows, K in [
        (create_transformer("precomputed"), rbf_kernel(X), rbf_kernel(X)),
        (create_transformer(rbf_kernel, kernel_params={"gamma": 2}), X, rbf_kernel(X, gamma=2)),
        (create_transformer(), sparse.csr_array(X), rbf_kernel(X)),
        (create_transformer(gamma=0.1), wide, rbf_kernel(wide, gamma=0.1)),
    ]:
        features, chosen = model.fit_transform(rows), model.component_indices_
        assert_allclose(
            compute_inner_products(features),
            compute_nystrom_approximation(K[:, chosen], K[chosen][:, chosen]),
            atol=1e-8,
        )
    assert sparse.issparse(model.components_)


def test_types_and_names():
    model = create_transformer().fit(X)
    many = np.tile(X, (50, 1)).astype(np.float32)
    # Float32 is used where no pivot is under 1e-4, so its rounding grows a hundredfold at most.
    assert_allclose(model.transform(many), model.transform(many.astype(float)), atol=1e-5)
    smooth = create_transformer(gamma=1e-3).fit(X)
    assert_allclose(smooth.transform(many), smooth.transform(many.astype(float)), atol=1e-7)
    assert model.transform(sparse.csr_array(many[:5])).dtype == np.float32
    assert model.transform(X.astype(np.int8)).dtype == np.float64
    frame = pd.DataFrame(many[:50], columns=list("abc"), index=range(7, 57))
    out = create_transformer(n_components=2).set_output(transform="pandas").fit_transform(frame)
    assert list(out.columns) == ["leveragenystroem0", "leveragenystroem1"]
    assert out.index.equals(frame.index) and set(out.dtypes) == {np.dtype("float32")}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": "auto"}, "gamma must be None"),
        ({"n_components": 0}, "n_components must be"),
        ({"kernel": "chi2"}, "kernel must be one of"),
        ({"kernel_params": {"width": 1}}, "got 'width'"),
        ({"kernel": rbf_kernel, "gamma": 1}, "gamma must be None with a callable"),
        ({"kernel": lambda A, B: 2 - rbf_kernel(A, B), "n_components": 200}, "semidefinite"),
    ],
)
def test_a_refused_fit_changes_nothing(changes, message):
    model = create_transformer().fit(X)
    before = model.transform(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**changes).fit(X[:, :2])
    assert_array_equal(model.transform(X), before)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        create_transformer("poly").fit(X).transform(1e200 * X)


def test_given_landmarks_are_used():
    X = np.random.default_rng(0).normal(size=(50, 3))
    Z = X[:7] + 0.1
    model = LeverageNystroem(gamma=0.3, landmarks=Z).fit(X)
    np.testing.assert_array_equal(model.components_, Z)
    features, expected = model.transform(X), Nystroem(gamma=0.3, n_components=7).fit(Z).transform(X)
    np.testing.assert_allclose(features @ features.T, expected @ expected.T, atol=1e-10)

"""Inputs that break kernel tools, on each estimator. KernelRegressor has files of its own."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

import problems
from kernpress import (
    CompressedKernelRegressor,
    KernelClassifier,
    LeverageNystroem,
    NormConstrainedRegressor,
)
from reference import kernel_matrix, rmse

X, WAVE, X_TEST, WAVE_TEST = problems.sample_wave()
COLUMNS = ["height", "width"]
DEFAULT_PARAMETERS = {
    KernelClassifier: {"alpha": 1e-3, "n_components": 100},
    NormConstrainedRegressor: {"norm_bound": 30.0, "n_components": 100},
    CompressedKernelRegressor: {"norm_bound": 5.0, "epsilon": 0.01, "y_range": (-1, 1)},
    LeverageNystroem: {"n_components": 100},
}
SIZED = [
    estimator_class
    for estimator_class in DEFAULT_PARAMETERS
    if estimator_class is not CompressedKernelRegressor
]
WEIGHTED = [KernelClassifier, NormConstrainedRegressor]
every_estimator = pytest.mark.parametrize("estimator_class", DEFAULT_PARAMETERS)


def create_estimator(estimator_class, **params):
    return estimator_class(
        "rbf", **{"gamma": 2.0, "random_state": 0} | DEFAULT_PARAMETERS[estimator_class] | params
    )


def fit_estimator(model, X=X, y=WAVE, **arguments):
    return model.fit(X, np.asarray(y) > 0 if is_classifier(model) else y, **arguments)


def predict_values(model, X=X_TEST):
    for method in ("decision_function", "transform", "predict"):
        if hasattr(model, method):
            return getattr(model, method)(X)


def compute_error(model, X=X_TEST):
    """Comparable between fits that drew different landmarks."""
    if is_classifier(model):
        return 1 - model.score(X, WAVE_TEST > 0)
    if isinstance(model, LeverageNystroem):
        features = model.transform(X)
        return rmse(features @ features.T, kernel_matrix(X_TEST, gamma=2.0))
    return rmse(model.predict(X), WAVE_TEST)


def get_landmarks(model):
    return model.components_ if isinstance(model, LeverageNystroem) else model.landmarks_


def assert_as_accurate(model, X_test, plain):
    assert compute_error(plain) < 0.1
    assert compute_error(model, X_test) < 1.5 * compute_error(plain) + 0.01


@every_estimator
@pytest.mark.parametrize(("shift", "dtype"), [((1.7e9, 0), np.float64), (1000, np.float32)])
def test_shifted_columns(estimator_class, shift, dtype):
    model = fit_estimator(create_estimator(estimator_class), (X + shift).astype(dtype))
    assert_as_accurate(
        model, (X_TEST + shift).astype(dtype), fit_estimator(create_estimator(estimator_class))
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e4)])
def test_algorithm_1_moves_with_the_target(scale, offset):
    model = create_estimator(CompressedKernelRegressor, y_range=(offset - scale, offset + scale))
    actual = (predict_values(fit_estimator(model, y=scale * WAVE + offset)) - offset) / scale
    assert_allclose(
        actual,
        predict_values(fit_estimator(create_estimator(CompressedKernelRegressor))),
        atol=1e-3,
    )


def test_a_constrained_fit_scales_with_the_target():
    model = fit_estimator(
        create_estimator(NormConstrainedRegressor, norm_bound=30e-18), y=1e-9 * WAVE
    )
    assert_allclose(
        1e9 * predict_values(model),
        predict_values(fit_estimator(create_estimator(NormConstrainedRegressor))),
        atol=1e-7,
    )


def distort_units(X):
    return np.column_stack([X * [1e-6, 1e6], np.full(len(X), 7.0)])


@every_estimator
def test_gamma_undoes_column_units(estimator_class):
    model = fit_estimator(
        create_estimator(estimator_class, gamma=[2e12, 2e-12, 1]), distort_units(X)
    )
    assert_as_accurate(
        model, distort_units(X_TEST), fit_estimator(create_estimator(estimator_class))
    )


def test_the_classifier_finds_column_units():
    model, plain = (
        fit_estimator(KernelClassifier(random_state=0), rows) for rows in (distort_units(X), X)
    )
    assert_as_accurate(model, distort_units(X_TEST), plain)


def test_a_lax_constraint_reaches_five_digits():
    X, y, X_test, y_test = problems.sample_smooth_target()
    model = create_estimator(NormConstrainedRegressor, gamma=0.5, n_components=600, norm_bound=1e12)
    assert rmse(model.fit(X, y).predict(X_test), y_test) < 2e-5


@every_estimator
def test_float32_rows(estimator_class):
    params = {"alpha": 1e-8} if estimator_class is KernelClassifier else {}
    narrow = X.astype(np.float32)
    actual, expected = (
        fit_estimator(create_estimator(estimator_class, **params), rows)
        for rows in (narrow, narrow.astype(float))
    )
    assert_allclose(predict_values(actual), predict_values(expected), atol=1e-6)


@every_estimator
def test_a_row_alone_and_in_a_batch(estimator_class):
    model = fit_estimator(create_estimator(estimator_class))
    assert_allclose(
        predict_values(model, X_TEST[17:18]), predict_values(model)[17:18], rtol=0, atol=1e-9
    )


@every_estimator
def test_duplicates(estimator_class):
    model = fit_estimator(
        create_estimator(estimator_class, gamma=20.0),
        X[:100].repeat(20, axis=0),
        WAVE[:100].repeat(20),
    )
    distinct = len(np.unique(get_landmarks(model), axis=0))
    assert distinct == (100 if estimator_class in SIZED else len(get_landmarks(model)))
    assert np.isfinite(predict_values(model)).all()
    if estimator_class is LeverageNystroem:
        features = model.transform(X[:100])
        assert_allclose(features @ features.T, kernel_matrix(X[:100], gamma=20.0), atol=1e-6)
    else:
        assert model.score(X[:100], WAVE[:100] > 0 if is_classifier(model) else WAVE[:100]) > 0.9


@pytest.mark.parametrize(("n", "n_components"), [(300, "auto"), (1500, 60)])
def test_duplicate_rows_do_not_leak_into_the_classifiers_tuning(n, n_components):
    X, y, _, _ = problems.sample_wave(n, noise=0.4)
    once, duplicated = (
        fit_estimator(
            KernelClassifier(n_components=n_components, random_state=0),
            X.repeat(repeat_count, axis=0),
            y.repeat(repeat_count),
        )
        for repeat_count in (1, 5)
    )
    assert compute_error(duplicated) < compute_error(once) + 0.02
    assert duplicated.temperature_ == pytest.approx(once.temperature_, rel=0.2)


@every_estimator
@pytest.mark.parametrize("key", [WAVE, X[:, 0]], ids=["target", "column"])
def test_sorted_rows(estimator_class, key):
    order = np.argsort(key)
    assert_as_accurate(
        fit_estimator(create_estimator(estimator_class), X[order], WAVE[order]),
        X_TEST,
        fit_estimator(create_estimator(estimator_class)),
    )


@pytest.mark.parametrize("estimator_class", SIZED)
def test_rare_clusters_get_landmarks(estimator_class):
    X, y, _, _ = problems.sample_rare_clusters(5000)
    if estimator_class is KernelClassifier:
        y = np.where(np.abs(y) > 2, np.rint(y), y > 0)
    points = get_landmarks(create_estimator(estimator_class).fit(X, y))
    assert (points.max(axis=0) > 9).all() and (points.min(axis=0) < -9).all()


@every_estimator
@pytest.mark.parametrize(("n", "d"), [(1, 2), (2, 1), (2, 50)])
def test_extreme_shapes(estimator_class, n, d):
    n = max(n, 2) if estimator_class is KernelClassifier else n
    rows, y = np.arange(n * d).reshape(n, d), np.array([0.5, -0.5])[:n]
    model = fit_estimator(create_estimator(estimator_class), rows, y)
    if estimator_class is LeverageNystroem:
        assert_allclose(np.linalg.norm(model.transform(rows), axis=1), 1)
    else:
        assert_allclose(model.predict(rows), y > 0 if is_classifier(model) else y, atol=0.2)


@every_estimator
def test_mismatches(estimator_class):
    with pytest.raises(ValueError, match=r"gamma .* 2 columns, got shape \(3,\)"):
        fit_estimator(create_estimator(estimator_class, gamma=[1, 2, 3]))
    if estimator_class in WEIGHTED:
        with pytest.raises(ValueError, match="sample_weight .* -2"):
            fit_estimator(
                create_estimator(estimator_class), sample_weight=np.r_[-2, np.ones(len(X) - 1)]
            )


@every_estimator
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
class TestFrames:
    @pytest.mark.parametrize(
        ("column", "pattern"),
        [
            (np.resize(["red", "green"], len(X)), "text.*OneHotEncoder"),
            (np.arange(len(X)).astype("datetime64[ns]"), "dates.*encode"),
            (np.r_[X[1:, 1], np.nan], "NaN.*SimpleImputer"),
        ],
        ids=["text", "date", "nan"],
    )
    def test_the_error_names_the_column_and_the_remedy(
        self, estimator_class, library, column, pattern
    ):
        # With a named kernel, the classifier takes such columns.
        model = (
            KernelClassifier(kernel_matrix)
            if estimator_class is KernelClassifier
            else create_estimator(estimator_class)
        )
        with pytest.raises(ValueError, match=f"column 'width' of X .*{pattern}"):
            fit_estimator(model, library.DataFrame({"height": X[:, 0], "width": column}))

    def test_columns_are_matched_by_name(self, estimator_class, library):
        frame = library.DataFrame(dict(zip(COLUMNS, X.T, strict=True)))
        model = fit_estimator(create_estimator(estimator_class), frame)
        assert_array_equal(
            predict_values(model, frame),
            predict_values(fit_estimator(create_estimator(estimator_class)), X),
        )
        assert_array_equal(
            predict_values(model, frame[COLUMNS[::-1]]), predict_values(model, frame)
        )


@every_estimator
def test_array_forms(estimator_class, tmp_path):
    integers = np.round(5 * X[:100] + 5)
    np.save(tmp_path / "X.npy", integers)
    expected = predict_values(
        fit_estimator(create_estimator(estimator_class, gamma=0.1), integers, WAVE[:100]), integers
    )
    for form in (
        integers.tolist(),
        integers.astype(np.uint8),
        integers.astype(">f8"),
        np.asfortranarray(integers),
        integers.repeat(2, axis=1)[:, ::2],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(integers).astype("Int64"),
    ):
        actual = predict_values(
            fit_estimator(create_estimator(estimator_class, gamma=0.1), form, WAVE[:100]), form
        )
        assert_allclose(actual, expected, rtol=0, atol=1e-9)


@every_estimator
def test_aliasing(estimator_class):
    rows, gamma = X.copy(), np.array([2.0, 2.0])
    model = fit_estimator(create_estimator(estimator_class, gamma=gamma), rows)
    expected = predict_values(model)
    assert_array_equal(rows, X)
    rows[:], gamma[:] = 0, 9
    assert_array_equal(predict_values(model.set_params(kernel="linear")), expected)


@pytest.mark.parametrize("estimator_class", SIZED)
def test_an_impossible_size_is_refused_and_changes_nothing(estimator_class):
    model = fit_estimator(create_estimator(estimator_class))
    before = predict_values(model)
    many = np.random.default_rng(0).random((500_000, 2))
    with pytest.raises(MemoryError, match="bytes.*largest n_components"):
        fit_estimator(model.set_params(n_components=len(many)), many, many[:, 0] - 0.5)
    assert_array_equal(predict_values(model), before)


@every_estimator
def test_threads_change_no_bit(estimator_class):
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(
            *pool.map(
                lambda jobs: predict_values(
                    fit_estimator(create_estimator(estimator_class, n_jobs=jobs))
                ),
                (1, 2),
            )
        )


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@every_estimator
def test_fit_fork_fit(estimator_class):
    model = fit_estimator(create_estimator(estimator_class, n_jobs=2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(
            predict_values(pool.apply_async(fit_estimator, (model,)).get(60)), predict_values(model)
        )

"""Exported graphs, run by ONNX Runtime."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import problems
from kernpress import (
    CompressedKernelRegressor,
    KernelClassifier,
    KernelRegressor,
    NormConstrainedRegressor,
    compress,
    to_onnx,
)
from kernpress.backends import extension
from kernpress.backends.records import Landmarks
from kernpress.io.onnx.kernels import FORMULAS
from reference import DISTANCE_KERNELS, KERNELS, kernel_matrix

onnxruntime = pytest.importorskip("onnxruntime")


def fit_regressor(X, y, **params):
    defaults = dict(kernel="rbf", gamma=0.5, alpha=0.1, n_components=40, precision="float64")
    return KernelRegressor(**defaults | params, n_jobs=1, random_state=0).fit(X, y)


def run_graph(exported, X, dtype="float64", output="predictions"):
    onnx.checker.check_model(exported, full_check=True)
    assert [opset.domain for opset in exported.opset_import] == [""]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return session.run([output], {"X": np.asarray(X, dtype)})[0]


def assert_matches(model, X, tolerance=1e-11, dtype="float64"):
    found, expected = run_graph(to_onnx(model, dtype=dtype), X, dtype), model.predict(X)
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("kernel", extension.core.kernel_names)
@pytest.mark.parametrize("gamma, depth", [(0.7, 1), ([0.3, 2, 0, 0.1, 1], 3)])
def test_every_kernel_matches_at_and_near_landmarks(kernel, gamma, depth):
    X, y, X_test, _ = problems.sample_noisy_target()
    model = fit_regressor(
        X, y, kernel=kernel, gamma=gamma, depth=depth, degree=depth + 1, coef0=0.3
    )
    Z = model.landmarks_
    assert_matches(model, np.vstack([X_test, Z, Z + 1e-9, 3 * Z, np.zeros(5)]))
    # At opposite rows the angle has half the significant digits, in `predict` too.
    assert_matches(model, -Z, 1e-7)


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_column_matches_the_definition(kernel):
    # With one column and one output, constants are scalars that a runtime may fuse in float32.
    X = np.linspace(-2, 2, 50)[:, None]
    model = fit_regressor(X, np.sin(X[:, 0]), kernel=kernel, gamma=0.37, n_components=5)
    assert_matches(model, X)
    K = kernel_matrix(X, model.landmarks_, kernel=kernel, gamma=0.37)
    assert_allclose(
        run_graph(to_onnx(model), X), K @ model.dual_coef_ + model.intercept_, atol=1e-6
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_graph_suits_old_evaluators_and_runtimes(kernel):
    X, y, _, _ = problems.sample_wave(n=50)
    (scan,) = (
        n for n in to_onnx(fit_regressor(X, y, kernel=kernel)).graph.node if n.op_type == "Scan"
    )
    body = onnx.helper.get_node_attr_value(scan, "body")
    own = {value.name for value in (*body.input, *body.initializer)}
    own |= {node.output[0] for node in body.node}
    assert {name for node in body.node for name in node.input} <= own
    assert "ReduceL2" not in {node.op_type for node in body.node}


def test_tiny_ridge_matches_in_float64_and_is_refused_in_float32():
    X, y, X_test, _ = problems.sample_smooth_target()
    model = fit_regressor(X, y, alpha=1e-14, n_components=600)
    # The coefficients cancel, so each sum is off by about one rounding of their total size.
    assert_matches(model, X_test, np.finfo(float).eps * np.abs(model.dual_coef_).sum())
    with pytest.raises(ValueError, match="float32.*would move.*use dtype='float64'"):
        to_onnx(model, dtype="float32")


@pytest.mark.parametrize("kernel", DISTANCE_KERNELS)
def test_timestamp_columns_match(kernel):
    X, y, X_test, _ = problems.sample_wave()
    model = fit_regressor(X + [1.7e9, 0], y, kernel=kernel)
    assert_matches(model, np.vstack([X_test + [1.7e9, 0], model.landmarks_]))
    with pytest.raises(ValueError, match="float32"):
        to_onnx(model, dtype="float32")


@pytest.mark.parametrize("kernel", KERNELS)
def test_outlier_rows_match(kernel):
    X, y, X_test, _ = problems.sample_wave()
    X_test[:2, 0] = 1e12, -1e50 if kernel == "polynomial" else -1e200
    landmarks = np.vstack([X[:20], [1e9, 0]]) if kernel in DISTANCE_KERNELS else X[:20]
    model = fit_regressor(X, y, kernel=kernel, landmarks=landmarks)
    assert_matches(model, np.vstack([X_test, landmarks]))


@pytest.mark.parametrize(
    "formula", [lambda m, _: (1 + m) ** -0.5, lambda m, _: 1 / (1 + m).op("Sqrt")], ids=["**", "/"]
)
def test_a_new_heavy_tailed_formula_matches(monkeypatch, formula):
    X, y, _, _ = problems.sample_wave(n=50)
    model = fit_regressor(X, y, fit_intercept=False)
    monkeypatch.setitem(FORMULAS, "rbf", formula)
    far = np.logspace(0, 70, 15)[:, None] * [1, -1]
    m = 0.5 * np.sum((far[:, None] - model.landmarks_) ** 2, axis=2)
    assert_allclose(run_graph(to_onnx(model), far), (1 + m) ** -0.5 @ model.dual_coef_, rtol=1e-9)


@pytest.mark.parametrize("kernel", extension.core.kernel_names)
def test_float32_kernel_values_match_for_every_kernel(kernel):
    X, y, X_test, _ = problems.sample_noisy_target()
    if kernel in DISTANCE_KERNELS:
        # Float32 inputs would lose this offset's digits, and overflow at the last row.
        X, X_test = X + 1e6, np.vstack([X_test + 1e6, np.full(5, 1e60)])
    model = fit_regressor(X, y, kernel=kernel, alpha=1.0)
    rows = np.vstack([X_test, model.landmarks_])
    found = run_graph(to_onnx(model, precision="float32"), rows)
    # The lower bound fails if the graph computes in float64.
    assert 1e-10 < np.abs(found - model.predict(rows)).max() < 1e-4 * np.ptp(y)


def test_an_inaccurate_or_inconsistent_precision_is_refused():
    X, y, _, _ = problems.sample_wave(n=50)
    model = fit_regressor(X, y, gamma=0.01, alpha=1e-12)
    with pytest.raises(ValueError, match="precision='float32' would move"):
        to_onnx(model, precision="float32")
    with pytest.raises(ValueError, match="precision must be 'float32' if dtype is"):
        to_onnx(model, dtype="float32", precision="float64")


@pytest.mark.parametrize("kernel", DISTANCE_KERNELS)
def test_distances_that_overflow_float32_match(kernel):
    X, y, _, _ = problems.sample_noisy_target()
    far = np.array([[1e12], [1e30]]) * np.ones(5)
    assert_matches(fit_regressor(X, y, kernel=kernel, alpha=1.0), far, 1e-6, "float32")


@pytest.mark.parametrize("outputs", [1, 4])
@pytest.mark.parametrize("params", [{"y_range": (1.5, 2.5)}, {"fit_intercept": False}])
def test_outputs_clipping_and_intercept_match(outputs, params):
    X, y, X_test, _ = problems.sample_noisy_target()
    Y = np.clip(problems.create_outputs(X, y, outputs), 1.5, 2.5)
    assert_matches(fit_regressor(X, Y, **params), X_test)


def test_any_batch_size_matches():
    X, y, _, _ = problems.sample_noisy_target(n=2000)
    model = fit_regressor(X, y)
    for n in (1, 655, 656, 1999):  # a block holds 655 rows
        assert_matches(model, X[:n])
    assert run_graph(to_onnx(model), X[:0]).shape == (0,)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_memory_does_not_grow_with_rows_times_landmarks(tmp_path):
    X, y, _, _ = problems.sample_noisy_target(n=600)
    onnx.save(to_onnx(fit_regressor(X, y, n_components=500)), tmp_path / "model.onnx")
    script = """
import numpy, onnxruntime
onnxruntime.InferenceSession("model.onnx").run(None, {"X": numpy.ones((100_000, 5))})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    kilobytes = int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert kilobytes < 200_000  # n·s numbers alone would take twice this


@pytest.mark.parametrize("kernel", KERNELS)
def test_accepted_float32_graphs_match(kernel):
    X, y, X_test, _ = problems.sample_noisy_target()
    model = fit_regressor(X, y, kernel=kernel, alpha=1.0)
    assert_matches(model, np.vstack([X_test, model.landmarks_]), 1e-4, "float32")


@pytest.mark.parametrize("scale, shift", [(1, 1e6), (1e60, 0), (1e-60, 0)])
def test_float32_is_validated_for_each_output(scale, shift):
    X, y, _, _ = problems.sample_noisy_target()
    with pytest.raises(ValueError, match="output 1"):
        to_onnx(fit_regressor(X, np.column_stack([y, scale * y + shift])), dtype="float32")


def test_a_norm_constrained_model_matches():
    X, y, X_test, _ = problems.sample_wave()
    model = NormConstrainedRegressor(norm_bound=10, n_components=30, random_state=0)
    assert_matches(model.fit(X, (y + 1) / 2), X_test)


@pytest.mark.parametrize("schedule", ["tight", "paper"])
def test_algorithm_1_matches_with_duplicate_rows(schedule):
    X = np.tile(np.linspace(-1, 1, 41), 3)[:, None]
    model = CompressedKernelRegressor(
        norm_bound=10, schedule=schedule, y_range=(-1, 2), random_state=0
    ).fit(X, np.maximum(X[:, 0], 0))
    assert_matches(model, np.vstack([X, -X, X + 1e-12]))
    if schedule == "paper":
        K = kernel_matrix(X, model.landmarks_, kernel="composed")
        without_jitter = np.clip(K @ model.dual_coef_ + model.intercept_, -1, 2)
        assert np.abs(model.predict(X) - without_jitter).max() > 1e-8


def test_sparse_landmarks_are_made_dense_or_refused():
    X, y, X_test, _ = problems.sample_wave()
    model = fit_regressor(X, y)
    expected, plain = model.predict(X_test), model.model_
    model.model_ = replace(plain, landmarks=Landmarks(sparse.csr_array(model.landmarks_)))
    assert_allclose(run_graph(to_onnx(model), X_test), expected, atol=1e-11)
    model.model_ = replace(plain, landmarks=Landmarks(sparse.csr_array((40, 10**8))))
    with pytest.raises(ValueError, match="40 dense landmarks of 100,000,000 columns"):
        to_onnx(model)


def test_feature_names_stay_text():
    X, y, _, _ = problems.sample_wave()
    names = ["predictions", 'größe, "m"\n\0']
    model = fit_regressor(pd.DataFrame(X, columns=names), y)
    exported = to_onnx(model)
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert json.loads(metadata["feature_names"]) == names
    assert exported.graph == to_onnx(fit_regressor(X, y)).graph


def test_unsupported_exports_raise(monkeypatch):
    X, y, _, _ = problems.sample_wave(n=50)
    precomputed = NormConstrainedRegressor(kernel="precomputed", norm_bound=10)
    with pytest.raises(ValueError, match="named kernel.*'precomputed'"):
        to_onnx(precomputed.fit(kernel_matrix(X), (y + 1) / 2))
    with pytest.raises(NotFittedError):
        to_onnx(KernelRegressor())
    with pytest.raises(TypeError, match="got Ridge"):
        to_onnx(Ridge().fit(X, y))
    with pytest.raises(ValueError, match="dtype must be one of.*'float16'"):
        to_onnx(fit_regressor(X, y), dtype="float16")
    monkeypatch.delitem(FORMULAS, "matern12")
    with pytest.raises(ValueError, match="ONNX expression.*'matern12'"):
        to_onnx(fit_regressor(X, y, kernel="matern12"))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"kernpress\[onnx\]"):
        to_onnx(fit_regressor(X, y))


def fit_classifier(classes):
    X = np.random.default_rng(0).normal(size=(150, 3))
    labels = np.array(classes)[X[:, : len(classes)].argmax(axis=1)]
    return KernelClassifier("rbf", gamma=0.3, alpha=0.5, random_state=0).fit(X, labels), X, labels


def assert_classifier_matches(model, X, dtype="float64", tolerance=1e-10):
    exported = to_onnx(model, dtype=dtype)
    assert run_graph(exported, X, dtype, "label").tolist() == model.predict(X).tolist()
    found = run_graph(exported, X, dtype, "probabilities")
    assert_allclose(found, model.predict_proba(X), rtol=0, atol=tolerance)
    assert run_graph(exported, X[:0], dtype, "label").shape == (0,)
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert json.loads(metadata["classes"]) == model.classes_.tolist()


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [7, -2, 2**40],
        [1.0, 3.0],
        np.array([1, 200], np.uint8),
        ["größe", "", "X"],
        np.array(["no", "yes"], object),
    ],
    ids=str,
)
def test_classifiers_match(classes):
    model, X, _ = fit_classifier(classes)
    assert_classifier_matches(model, 1.1 * X)


def test_a_compressed_classifier_matches_in_either_precision():
    model, X, labels = fit_classifier(["a", "b", "c"])
    small = compress(model, X, labels, n_components=6)
    assert_classifier_matches(small, X)
    assert_classifier_matches(small, X, "float32", 1e-3)


def test_wide_sparse_models_export_but_error_bars_and_callables_raise():
    wide = sparse.random(60, 1500, 0.02, "csr", random_state=0)
    y = np.sin(wide.sum(axis=1).A1)
    assert_matches(fit_regressor(wide, y), wide.toarray())
    model = fit_regressor(wide, y, uncertainty=True)
    with pytest.raises(ValueError, match="would be lost"):
        to_onnx(model)
    assert to_onnx(model, drop_uncertainty=True) == to_onnx(fit_regressor(wide, y))
    with pytest.raises(ValueError, match="named kernel.*'callable'"):
        to_onnx(fit_regressor(y[:, None], y, kernel=kernel_matrix))

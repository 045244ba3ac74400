"""Exported sums of kernels, missing values and raw tables, run by ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sums import SUMS, bent, clone_with_model, formula, levels, plain, table

from kernpress import KernelClassifier, KernelRegressor, to_onnx
from kernpress.backends.records import MEASURES
from kernpress.data.columns import Columns
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import create_identity, create_level_indicator, create_warp, create_waves
from reference import KERNELS, kernel_matrix, sum_matrix

onnxruntime = pytest.importorskip("onnxruntime")

X, Z = table(700), table(37, seed=1)
DIGITS = {"float64": 1e-12, "float32": 1e-4}


def run_graph(exported, inputs):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options).run(None, inputs)[0]


def assert_matches(model, inputs, K, dtype="float64"):
    expected = K @ model.dual_coef_ + model.intercept_
    found = run_graph(to_onnx(model, dtype=dtype), inputs)
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    assert_allclose(found, expected, rtol=0, atol=DIGITS[dtype] * np.abs(expected).max())


@pytest.mark.parametrize("dtype", DIGITS)
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("kernel", SUMS.values(), ids=SUMS)
def test_sums_match(kernel, outputs, dtype):
    model, rows = clone_with_model(kernel, Z, outputs), np.vstack([X, Z])
    rows[:4, 1] = bent.numbers[1:5]
    assert_matches(model, {"X": rows.astype(dtype)}, sum_matrix(rows, Z, kernel), dtype)
    assert run_graph(to_onnx(model), {"X": X[:0]}).shape == (0, outputs)


@pytest.mark.parametrize("kernel", SUMS.values(), ids=SUMS)
def test_sums_match_with_float32_kernel_values(kernel):
    model = clone_with_model(kernel, Z, 3)
    expected = sum_matrix(X, Z, kernel) @ model.dual_coef_ + model.intercept_
    found = run_graph(to_onnx(model, precision="float32"), {"X": X})
    assert found.dtype == np.float64
    assert_allclose(found, expected, rtol=0, atol=DIGITS["float32"] * np.abs(expected).max())


@pytest.mark.parametrize("name", KERNELS)
def test_every_formula_can_be_a_factor(name):
    kernel = Sum((Term(0.37, (formula(name, plain, bent, *levels, depth=2),)),))
    assert_matches(clone_with_model(kernel, Z), {"X": X}, sum_matrix(X, Z, kernel))


@pytest.mark.parametrize("dtype", DIGITS)
def test_tanimoto_matches(dtype, monkeypatch):
    monkeypatch.setitem(MEASURES, "tanimoto", "relative_distance")
    rows = np.random.default_rng(0).poisson(0.4, (60, 4)).astype(float)
    model = clone_with_model(Formula("tanimoto", np.ones(4)), rows[:30])
    smaller, larger = (f(rows[:, None], rows[:30]).sum(axis=2) for f in (np.minimum, np.maximum))
    K = np.divide(smaller, larger, out=np.ones_like(larger), where=larger > 0)
    assert (larger == 0).any()
    assert_allclose(kernel_matrix(rows, rows[:30], kernel="tanimoto"), K)
    if dtype == "float64" or "tanimoto" in KERNELS:
        assert_matches(model, {"X": rows.astype(dtype)}, K, dtype)


def test_a_named_kernel_imputes_its_landmarks_median():
    points = np.nan_to_num(Z, nan=0.7)
    filled = np.where(np.isnan(X), np.median(points, axis=0), X)
    model = clone_with_model(Formula("rbf", np.full(5, 0.1)), points)
    assert_matches(model, {"X": X}, kernel_matrix(filled, points, gamma=0.1))


def test_the_graph_does_not_grow_with_the_features_and_suits_old_runtimes():
    def get_graph_body(repeat_count):
        features = []
        for _ in range(repeat_count):
            features += [
                create_identity(0),
                create_warp(1, [0, 1, 2], [0, 1, 3], 0),
                create_level_indicator(4, 1),
                *create_waves(2, 3.0),
            ]
        kernel = Sum((Term(1.0, (formula("rbf", *features),)),))
        (scan,) = (
            n for n in to_onnx(clone_with_model(kernel, Z)).graph.node if n.op_type == "Scan"
        )
        return onnx.helper.get_node_attr_value(scan, "body")

    assert len(get_graph_body(2).node) == len(get_graph_body(50).node)
    assert {"IsNaN", "Cos", "Floor"}.isdisjoint(node.op_type for node in get_graph_body(1).node)


def test_float32_is_refused_for_a_cycle_of_timestamps():
    times = 1.7e9 + np.random.default_rng(0).uniform(0, 1e6, (30, 1))
    kernel = Sum((Term(1.0, (formula("rbf", *create_waves(0, 3600.0)),)),))
    with pytest.raises(ValueError, match="float32.*would move"):
        to_onnx(clone_with_model(kernel, times), dtype="float32")


def create_frame_model(frame, **parameters):
    """A model that distinguishes all levels of each column, and its encoder."""
    columns, points = Columns.from_training_data(frame, KernelRegressor(**parameters))
    features = []
    for j, encoder in enumerate(columns.encoders):
        bounds = [np.nanmin(points[:, j]), np.nanmax(points[:, j])]
        if encoder.is_categorical:
            features += [create_level_indicator(j, code) for code in encoder.codes.values()]
        else:
            features.append(create_warp(j, bounds, [-1, 1], 0.3))
    model = clone_with_model(Sum((Term(1.0, (formula("rbf", *features),)),)), points)
    model.model_ = replace(model.model_, columns=columns)
    return model


def assert_frame_matches(model, frame, inputs, dtype="float64"):
    K = sum_matrix(model.model_.columns.encode(frame), model.landmarks_, model.model_.kernel)
    assert_matches(model, inputs, K, dtype)


@pytest.mark.parametrize("dtype", DIGITS)
def test_raw_columns_are_encoded_in_the_graph(dtype):
    days = pd.to_datetime(["1990-01-01", None, "2021-06-01", "2005-03-04", "2000-01-01"])
    frame = pd.DataFrame(
        {
            "größe": [1.5, np.nan, 3, 0, 2],
            "town": ["Köln", None, "Rome", "Oslo", "Bern"],
            "zip": pd.Categorical([0.1, 16777217, None, -3, 16777216]),
            "flag": pd.Categorical([True, False, True, True, True]),
            "holiday": pd.Categorical(days),
            "day": days,
            "wait": days - days[0],
        }
    )
    model = create_frame_model(frame[:4])
    seconds = (days - pd.Timestamp(0)).total_seconds().to_numpy()
    inputs = {
        "größe": frame["größe"].to_numpy(dtype),
        "town": frame["town"].fillna("").to_numpy(object),
        **{name: frame[name].astype(float).to_numpy() for name in ("zip", "flag")},
        **dict.fromkeys(("holiday", "day"), seconds),
        "wait": seconds - seconds[0],
    }
    assert [each.name for each in to_onnx(model).graph.input] == list(frame)
    assert_frame_matches(model, frame, inputs, dtype)
    assert run_graph(to_onnx(model, dtype=dtype), {k: v[:0] for k, v in inputs.items()}).shape == (
        0,
        1,
    )


def test_ambiguous_levels_match():
    cells = {
        "missing": ["", "a", "b"],
        "mixed": pd.Categorical([1, "b", 2.5]),
        "huge": pd.Categorical(pd.Series([2**60, 2**60 + 1, 5], dtype=object)),
    }
    frame = pd.DataFrame(cells)
    inputs = {name: np.array(list(map(str, frame[name])), object) for name in frame}
    assert_frame_matches(create_frame_model(frame), frame, inputs)


def test_inputs_stay_as_they_are_when_their_levels_are_pruned():
    frame = pd.DataFrame({"a": ["x", "y"], "b": pd.Categorical([1.0, 2.0])})
    model = create_frame_model(frame)
    model.model_ = replace(model.model_, columns=model.model_.columns.prune_levels({}))
    assert_frame_matches(
        model, frame, {"a": np.array(["x", "y"], object), "b": np.array([1.0, 2.0])}
    )


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((), ["x0", "x1", "x2"]),
        (("predictions", "Cast_1", "constant_2"), ["predictions", "Cast_1", "constant_2"]),
        (("n", "n", ""), ["n", "n_", "_"]),
    ],
)
def test_any_column_names_give_valid_input_names(names, expected):
    frame = pd.DataFrame({"a": ["x", "y"], "b": [1.0, 2.0], "c": [5.0, 3.0]})
    model = create_frame_model(frame)
    points = model.model_.columns.encode(frame)
    model.model_ = replace(model.model_, columns=replace(model.model_.columns, names=names))
    inputs = dict(zip(expected, [np.array(["x", "y"], object), *points.T[1:]], strict=True))
    assert_matches(model, inputs, sum_matrix(points, points, model.model_.kernel))


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_a_missing_value_in_a_text_input_is_missing(missing):
    cells = np.array(["a", missing, "b"], object)
    frame = pd.DataFrame({"kind": cells})
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.01).fit(frame, [0, 5, 1])
    np.testing.assert_allclose(run_graph(to_onnx(model), {"kind": cells}), model.predict(frame))


def test_labels_of_numpy_string_dtype_are_exported():
    labels = np.array(["no", "yes"], np.dtypes.StringDType())
    model = KernelClassifier("rbf", gamma=1.0, alpha=0.1).fit([[0.0], [1.0]], labels)
    assert run_graph(to_onnx(model), {"X": np.array([[1.0], [0.0]])}).tolist() == ["yes", "no"]


def test_the_limit_of_each_output_is_exported():
    X = np.linspace(-1, 1, 60)[:, None]
    y = np.exp(3 * X) * [1, 1000]
    exported = to_onnx(KernelRegressor("linear", loss="gamma").fit(X, y))
    np.testing.assert_allclose(run_graph(exported, {"X": np.array([[5.0]])}), [5 * y.max(axis=0)])


def test_the_size_limit_bounds_the_exported_graph(monkeypatch):
    levels = np.random.default_rng(0).choice(list("abcdefghij"), (200, 4))
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit(levels, np.arange(200.0))
    size = to_onnx(model).ByteSize()
    # The real limit leaves 7% of Protocol Buffers' for what is not counted.
    monkeypatch.setattr("kernpress.io.onnx.graph.MAX_BYTES", int(0.93 * size))
    with pytest.raises(ValueError, match="must fit in an ONNX file"):
        to_onnx(model)

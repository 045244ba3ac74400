"""load refuses corrupt or inconsistent files, and save refuses unsavable models."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.numpy
from fitted_models import (
    X,
    assert_load_rejects,
    create_model_with_sparse_landmarks,
    create_regressor,
    fit_case,
    pack_with_edit,
)
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from kernpress import (
    load,
    save,
)
from kernpress.io import files
from kernpress.io.files import to_bytes
from kernpress.model.coding.bits import BitWriter
from kernpress.model.coding.reals import write_reals
from reference import kernel_matrix


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_every_truncation_and_every_altered_byte_is_detected(path):
    data = to_bytes(fit_case("compressed"))
    for at in range(len(data)):
        assert_load_rejects(path, data[:at], "truncated")
        assert_load_rejects(path, data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :], "")
    assert_load_rejects(path, data + b"\0", "declares")
    assert_load_rejects(path, data[:-1] + bytes([data[-1] ^ 1]), "checksum")


def test_errors_identify_other_formats_and_newer_versions(path):
    data = to_bytes(fit_case("rbf"))
    assert_load_rejects(path, pickle.dumps(fit_case("rbf")), "not a kernpress")
    assert_load_rejects(path, safetensors.numpy.save({"a": np.ones(3)}), "not a kernpress")
    assert_load_rejects(
        path, data.replace(b'"kernpress":"3', b'"kernpress":"4'), "version 4.*upgrade"
    )
    assert_load_rejects(path, (2**62).to_bytes(8, "little") + data[8:], "header of")


def encode_reals(values):
    write_reals(writer := BitWriter(), values)
    return np.frombuffer(writer.finish().data, np.uint8)


@pytest.mark.parametrize(
    ("case", "part", "key", "value", "message"),
    [
        ("rbf", "document", "estimator", "Pipeline", "estimator must be one of"),
        ("rbf", "document", "estimator", "KernelClassifier", "link does not suit"),
        ("rbf", "document", "attributes", [], "malformed"),
        ("rbf", "model", "shape", [10**12, 3, 1], "coefficients must be floats of shape"),
        ("column", "model", "shape", [12, 10**12, 1], "landmarks must be floats of shape"),
        ("rbf", "model", "shape", [0, 3, 1], "positive integer"),
        ("rbf", "factor", "name", "cosine", "kernel must be one of"),
        ("rbf", "factor", "name", "precomputed", "gammas"),
        ("rbf", "factor", "depth", 10**9, "depth must be at most"),
        ("rbf", "factor", "scale", 2, "unknown key"),
        ("rbf", "model", "precision", "float8", "precision must be"),
        ("rbf", "model", "scale", 2, "unknown key"),
        ("rbf", "model", "columns", {"names": ["a"]}, "3 strings"),
        ("outputs", "model", "y_range", [5, 1], "low < high"),
        ("outputs", "model", "flat", True, "one output"),
        ("compressed", "model", "shape", [10**12, 3, 2], "shape must suit"),
        ("compressed", "model", "shape", [1, 10**6, 2], "shape must suit"),
        ("compressed", "tensors", "code", np.zeros(40, np.uint8), "bits end"),
        ("rbf", "tensors", "coefficients", ..., "lacks 'coefficients'"),
        ("rbf", "tensors", "intercept", np.array([np.nan]), "must be finite"),
        ("rbf", "tensors", "kernel", encode_reals(-np.ones(3)), "not negative"),
        ("precomputed", "tensors", "landmark_rows", np.array([0, 1, 60]), "from 0 to 59"),
        ("rbf", "parameters", "colour", 1, "no parameter"),
        ("rbf", "attributes", "predict", 1, "must not set"),
        ("rbf", "attributes", "n_features_in_", 7, "must not set"),
        ("rbf", "attributes", "a_", {"array": ["U999999999", [1], ["a"]]}, "unusable array"),
        ("rbf", "attributes", "a_", {"array": ["U", [-1], ["a" * 9999] + [""] * 9999]}, "unusable"),
        ("rbf", "attributes", "a_", {"array": ["int8", [10**12], [1]]}, "reshape"),
        ("rbf", "attributes", "a_", {"record": ["Path", {}]}, "unknown kind"),
        ("rbf", "attributes", "report_", {"dict": [["solver", 1]]}, "malformed"),
        ("precomputed_jitter", "attributes", "indicator_", 3, "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_contents_are_refused(case, part, key, value, message, path):
    assert_load_rejects(path, pack_with_edit(fit_case(case), part, key, value), message)


def test_invalid_sparse_landmarks_are_refused(path):
    model = create_model_with_sparse_landmarks()
    points = model.landmarks_
    assert_load_rejects(
        path,
        pack_with_edit(model, "tensors", "landmarks.indices", points.indices + 1),
        "from 0 to 2",
    )
    assert_load_rejects(
        path, pack_with_edit(model, "tensors", "landmarks.indices", points.indices * 0), "must rise"
    )
    assert_load_rejects(
        path, pack_with_edit(model, "tensors", "landmarks.indptr", points.indptr[::-1]), "must rise"
    )


def test_a_corrupt_code_is_refused_or_still_a_model(path):
    rng = np.random.default_rng(2)
    code, outcomes = files.describe(fit_case("compressed"))[1]["code"], set()
    for _ in range(150):
        corrupt_code = code.copy()
        corrupt_code[rng.integers(len(code))] = rng.integers(256)
        path.write_bytes(pack_with_edit(fit_case("compressed"), "tensors", "code", corrupt_code))
        try:
            outcomes.add(bool(np.isfinite(load(path).predict(X)).all()))
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("prior_root", lambda root: root[:-1], r"shape \(78,\)"),
        ("prior_root", lambda root: np.append(root[:-1], 0), "diagonal .* must be positive"),
        ("normal", lambda normal: normal[1:], r"shape \(78,\)"),
        ("alphas", np.negative, "not be negative"),
        ("signal", lambda signal: signal[:1], r"shape \(2,\)"),
        ("signal", np.negative, "not be negative"),
        ("columns", lambda columns: columns + 9, "from -3 to 2"),
    ],
)
def test_invalid_error_bars_are_refused(key, change, message, path):
    model = copy.copy(fit_case("uncertain"))
    tensors = files.describe(model)[1]
    (name,) = tensors.keys() & {f"posterior.{key}", f"error_bars.{key}"}
    assert_load_rejects(
        path, pack_with_edit(model, "tensors", name, change(tensors[name])), message
    )


def test_an_unsavable_model_raises_and_writes_nothing(path):
    with pytest.raises(NotFittedError):
        save(create_regressor(), path)
    with pytest.raises(TypeError, match="got Pipeline: use pickle"):
        save(make_pipeline(fit_case("rbf")), path)
    with pytest.raises(TypeError, match="kernel must be plain data"):
        save(copy.copy(fit_case("rbf")).set_params(kernel=kernel_matrix), path)
    with pytest.raises(TypeError, match="alpha must be plain data"):
        save(copy.copy(fit_case("rbf")).set_params(alpha=object()), path)
    with pytest.raises(TypeError, match="path must be"):
        save(path, fit_case("rbf"))
    with pytest.raises(FileNotFoundError, match="directory that exists"):
        save(fit_case("rbf"), path / "inside")
    with pytest.raises(ValueError, match="regular file"):
        save(fit_case("rbf"), path.parent)
    assert not list(path.parent.iterdir())

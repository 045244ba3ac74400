"""Format-2 files written by release 2510e29 must load and behave as they did in that release.

A round trip cannot detect a renamed key, because `save` and `load` change together. These tests
use only the public API and the raw files. If one fails, fix the code and keep the fixtures.
"""

import json

import numpy as np
import pytest
from models.write_version2 import (
    MODEL_DIRECTORY,
    REFERENCE_PATH,
    compute_outputs,
    decode_input,
    encode_value,
    get_estimator,
    get_model_path,
)
from safetensors import safe_open
from safetensors.numpy import load_file

import kernpress
from kernpress.fitting.report import FitReport
from kernpress.model.kernel import Formula, Sum

REFERENCES = json.loads(REFERENCE_PATH.read_text("utf-8"))
UPDATABLE_NAMES = [name for name, reference in REFERENCES.items() if "partial_fit" in reference]
# Outputs are of order 1. About the square root of float64's epsilon allows for the order of
# summation on each instruction set, and for cancellation in posterior variances.
FLOAT64_TOLERANCE = 1e-8
# About 1,000 times float32's epsilon, for kernel values multiplied by coefficients of either sign.
FLOAT32_TOLERANCE = 1e-4
# Attributes are stored or derived in closed form, and the references have 12 significant digits.
ATTRIBUTE_TOLERANCE = 1e-9


def format_released_factor(factor, names):
    if not isinstance(factor, Formula):
        return repr(factor)
    columns = [feature.column for feature in factor.map]
    totals = np.bincount(columns, factor.gamma)
    ranked = sorted(set(columns), key=lambda j: -totals[j])
    parts = [f"{names[j] if names else f'x{j}'}: {totals[j]:.3g}" for j in ranked[:3]]
    parts += [f"{len(ranked) - 3} more"] * (len(ranked) > 3)
    if all(feature.kind == "wave" for feature in factor.map):
        parts += dict.fromkeys(f"period {feature.numbers[0]:.6g}" for feature in factor.map)
    return f"{factor.name}({', '.join(parts)})"


def format_released_kernel(kernel):
    names, terms = kernel.columns.names if kernel.columns else (), []
    for amplitude, factors in kernel.terms:
        prefix = [] if np.isnan(amplitude) else [f"{amplitude:.3g}"]
        terms.append(" * ".join(prefix + [format_released_factor(f, names) for f in factors]))
    return " + ".join(terms)


@pytest.fixture(autouse=True)
def print_as_released(monkeypatch):
    """The references hold kernels and reports as text, with gammas in the features' units."""
    format_report = FitReport.__repr__
    monkeypatch.setattr(Sum, "__repr__", format_released_kernel)
    monkeypatch.setattr(
        FitReport,
        "__repr__",
        lambda report: format_report(report).replace(", leaf_row_fraction=0.0", ""),
    )


def assert_matches(actual, expected, relative, absolute=0.0, path=""):
    """Compare JSON data: floats within the tolerances, and everything else exactly.

    A dict in `actual` may have additional keys, such as a parameter added after the release.
    """
    assert type(actual) is type(expected), f"{path}: expected {expected!r}, got {actual!r}"
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_matches(actual[key], item, relative, absolute, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, item in enumerate(expected):
            assert_matches(actual[index], item, relative, absolute, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=relative, abs=absolute), path
    else:
        assert actual == expected, path


def assert_outputs_match(loaded, reference):
    is_float32 = reference["parameters"].get("precision") == "float32"
    tolerance = FLOAT32_TOLERANCE if is_float32 else FLOAT64_TOLERANCE
    expected = reference["outputs"]
    actual = compute_outputs(get_estimator(loaded), decode_input(reference["X"]), expected)
    assert_matches(actual, expected, tolerance, tolerance)


def assert_state_matches(loaded, reference):
    model = get_estimator(loaded)
    assert type(loaded) is getattr(kernpress, reference["loaded_type"])
    assert type(model) is getattr(kernpress, reference["estimator_type"])
    parameters = encode_value(model.get_params(deep=False))
    assert_matches(parameters, reference["parameters"], ATTRIBUTE_TOLERANCE)
    attributes = {key: encode_value(getattr(model, key)) for key in reference["attributes"]}
    assert_matches(attributes, reference["attributes"], ATTRIBUTE_TOLERANCE)


def list_key_paths(node, path=""):
    """List the path of every key in a file's JSON document, including the fields of reports."""
    match node:
        case {"dict": list(pairs)}:
            children = pairs
        case dict():
            children = node.items()
        case list():
            return [found for item in node for found in list_key_paths(item, f"{path}[]")]
        case _:
            return []
    return [
        found
        for key, child in children
        for found in (f"{path}/{key}", *list_key_paths(child, f"{path}/{key}"))
    ]


def read_stored_names(path):
    """Return a file's tensor names and JSON key paths, without using kernpress."""
    with safe_open(path, "numpy") as file:
        _version, _checksum, document = file.metadata()["kernpress"].split(" ", 2)
        return set(file.keys()), set(list_key_paths(json.loads(document)))


def resave_model(name, output_directory):
    path = output_directory / "model.safetensors"
    kernpress.save(kernpress.load(get_model_path(name)), path)
    return path


def test_every_file_has_a_reference():
    paths = set(MODEL_DIRECTORY.glob("version2_*.safetensors"))
    assert paths == set(map(get_model_path, REFERENCES))


@pytest.mark.parametrize("name", REFERENCES)
def test_loaded_model_reproduces_outputs(name):
    assert_outputs_match(kernpress.load(get_model_path(name)), REFERENCES[name])


@pytest.mark.parametrize("name", REFERENCES)
def test_loaded_model_keeps_parameters_and_attributes(name):
    assert_state_matches(kernpress.load(get_model_path(name)), REFERENCES[name])


@pytest.mark.parametrize("name", REFERENCES)
def test_resaved_model_keeps_outputs_and_state(name, tmp_path):
    reloaded = kernpress.load(resave_model(name, tmp_path))
    assert_outputs_match(reloaded, REFERENCES[name])
    assert_state_matches(reloaded, REFERENCES[name])


@pytest.mark.parametrize("name", REFERENCES)
def test_save_writes_released_tensor_names_and_keys(name, tmp_path):
    tensor_names, key_paths = read_stored_names(resave_model(name, tmp_path))
    expected_tensor_names, expected_key_paths = read_stored_names(get_model_path(name))
    assert tensor_names == expected_tensor_names
    assert key_paths == expected_key_paths


@pytest.mark.parametrize("name", REFERENCES)
def test_save_preserves_float_tensors(name, tmp_path):
    """Some tensors, such as `error_bars.hidden`, affect none of the reference outputs."""
    tensors = load_file(resave_model(name, tmp_path))
    for key, expected in load_file(get_model_path(name)).items():
        if expected.dtype.kind == "f":
            np.testing.assert_array_equal(tensors[key], expected, err_msg=key)


@pytest.mark.parametrize("name", UPDATABLE_NAMES)
def test_partial_fit_reproduces_outputs(name):
    reference, model = REFERENCES[name], kernpress.load(get_model_path(name))
    update = reference["partial_fit"]
    expected, tolerance = update["outputs"], FLOAT64_TOLERANCE
    if model.report_.solver == "all":
        # This update is iterative, so only its predictions have a bound. `tol` limits their RMS
        # error at the training rows, and the factor of 10 allows for individual query rows.
        expected, tolerance = {"predict": expected["predict"]}, 10 * model.tol
    model.partial_fit(*map(decode_input, update["arguments"]))
    actual = compute_outputs(model, decode_input(reference["X"]), expected)
    assert_matches(actual, expected, tolerance, tolerance)

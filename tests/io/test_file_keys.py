"""File keys are independent of field names, and the format has room for new kinds of feature."""

import dataclasses

import numpy as np
import pytest
from models.write_version2 import MODEL_DIRECTORY
from numpy.testing import assert_array_equal
from sums import clone_with_model, formula, table

import file_reader
from kernpress import KernelRegressor, kernels, load, save
from kernpress.io import container, error_bar_parts, files, kernel, maps, posterior, records
from kernpress.io.tensors import code_of, reader_of
from kernpress.model.coding.bits import BitWriter
from kernpress.model.error_bars import ErrorBars
from kernpress.model.kernel import Sum, Term
from kernpress.model.maps import Feature, create_level_indicator, create_warp, create_waves
from kernpress.model.parts import Part

FEATURES_WITH_NEW_KINDS = (
    Feature("seventh", 3, np.array([0.5, -7.0, 3.0])),
    create_warp(1, [0, 1, 4], [0, 2, 3], 0.25),
    Feature("sixth", 0, np.empty(0)),
    create_level_indicator(4, 2),
    *create_waves(0, 7.0),
)


def get_field_names(dataclass):
    return {field.name for field in dataclasses.fields(dataclass)}


def register_new_kinds(monkeypatch):
    monkeypatch.setitem(maps.KIND_CODES, "sixth", 5)
    monkeypatch.setitem(maps.KIND_CODES, "seventh", 6)


@pytest.mark.parametrize(
    "path", sorted(MODEL_DIRECTORY.glob("version2_*.safetensors")), ids=lambda path: path.stem
)
def test_released_files_are_saved_again_byte_for_byte(path, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "VERSION", 2)
    save(load(path), tmp_path / path.name)
    assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_every_field_of_a_stored_dataclass_has_a_file_key():
    for _, attribute_types in files.ESTIMATORS.values():
        for name, attribute_type in attribute_types.items():
            if dataclasses.is_dataclass(attribute_type):
                assert set(records.FIELDS_BY_KEY[name].values()) == get_field_names(attribute_type)
    optional_fields = error_bar_parts.restore({}, {}, d=1, k=1)
    assert {*posterior.ERROR_BAR_FIELDS.values(), *optional_fields} == get_field_names(ErrorBars)
    public_types = [value for value in vars(kernels).values() if isinstance(value, type)]
    assert {part: set(fields.values()) for part, fields in kernel.PARTS.values()} == {
        part: get_field_names(part) for part in public_types if issubclass(part, Part)
    }


def test_renaming_a_field_does_not_change_the_stored_keys(monkeypatch):
    renamed_type = dataclasses.make_dataclass("Bits", ["bit_count", "payload"])
    monkeypatch.setitem(records.FIELDS_BY_KEY, "bits_", {"data": "payload", "length": "bit_count"})
    stored = records.describe_record("bits_", renamed_type(3, b"\xa0"))
    assert list(stored.items()) == [("data", b"\xa0"), ("length", 3)]
    assert records.restore_record("bits_", renamed_type, stored) == renamed_type(3, b"\xa0")


def test_unknown_keys_of_reports_and_parts_ask_for_an_upgrade(tmp_path):
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit([[0.0], [1.0]], [0.0, 1.0])
    documents = [files.describe(model.set_params(kernel=kernels.RBF())) for _ in range(3)]
    documents[0][0]["attributes"]["report_"]["dict"].append(["rank", 1])
    documents[1][0]["parameters"]["kernel"]["kernel"]["factors"][0]["rank"] = 1
    documents[2][0]["parameters"]["kernel"]["kernel"]["factors"][0]["part"] = "rank"
    for document, tensors in documents:
        (path := tmp_path / "model.safetensors").write_bytes(container.pack(document, tensors))
        with pytest.raises(ValueError, match="unknown (key|part) 'rank': upgrade kernpress"):
            load(path)


def test_a_new_kind_of_feature_needs_only_a_code(monkeypatch):
    register_new_kinds(monkeypatch)
    weights = np.arange(6.0)
    maps.write_maps(writer := BitWriter(), [(FEATURES_WITH_NEW_KINDS, weights)])
    ((features, read_weights),) = maps.read_maps(reader_of(code_of(writer)), 1, 5)
    assert_array_equal(read_weights, weights)
    for actual, expected in zip(features, FEATURES_WITH_NEW_KINDS, strict=True):
        assert (actual.kind, actual.column) == (expected.kind, expected.column)
        assert_array_equal(actual.numbers, expected.numbers)


def test_an_unknown_kind_of_feature_asks_for_an_upgrade(tmp_path, monkeypatch):
    new_kernel = Sum((Term(1.0, (formula("rbf", *FEATURES_WITH_NEW_KINDS),)),))
    path, points = tmp_path / "model.safetensors", table(20)
    with monkeypatch.context() as patch:
        register_new_kinds(patch)
        save(clone_with_model(new_kernel, points), path)
    with pytest.raises(ValueError, match="unknown kind 6: upgrade kernpress"):
        load(path)
    with pytest.raises(ValueError, match="unknown feature kind 6"):
        file_reader.predict(path, points)

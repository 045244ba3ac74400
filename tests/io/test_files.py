"""save, load, pickle and joblib."""

import copy
import dataclasses
import datetime
import io
import json
import os
import pickle
import re
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from fitted_models import (
    CASES,
    GRAM,
    X,
    assert_load_rejects,
    create_model_with_sparse_landmarks,
    create_regressor,
    fit_case,
    pack_with_edit,
    y,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone

import file_reader
import kernpress
from kernpress import (
    KernelClassifier,
    KernelRegressor,
    LeverageNystroem,
    compress,
    load,
    save,
)
from kernpress.compress.api import clone_with_model
from kernpress.io import files
from kernpress.io.files import to_bytes
from kernpress.model.coding.bits import BitReader, BitWriter
from kernpress.model.coding.grid import Grid
from kernpress.model.coding.reals import read_reals, write_reals
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.model import Model
from reference import kernel_matrix

MODELS = Path(__file__).parents[1] / "models"


def get_queries(case):
    return GRAM if case.startswith("precomputed") else np.vstack([X, 1.5 * X[:10]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def save_and_load(model, path):
    save(model, path)
    return load(path)


def get_derived_attributes(model):
    """The fitted attributes that are read from the Model."""
    names = [name for name in dir(type(model)) if name[0] != "_" == name[-1]]
    return {name: repr(getattr(model, name, None)) for name in names}


@pytest.mark.parametrize("case", CASES)
def test_a_saved_model_loads_unchanged(case, path):
    model = fit_case(case)
    loaded = save_and_load(model, path)
    assert type(loaded) is type(model)
    assert_array_equal(
        loaded.predict(get_queries(case)), model.predict(get_queries(case)), strict=True
    )
    assert_equal(loaded.get_params(), model.get_params())
    assert vars(loaded).keys() == vars(model).keys() - {"compression_"}
    for name in vars(loaded).keys() - {"report_", "model_", "indicator_"}:
        if name.endswith("_"):
            assert_equal(getattr(loaded, name), getattr(model, name), name)
    assert_equal(get_derived_attributes(loaded), get_derived_attributes(model))
    assert to_bytes(loaded) == to_bytes(model) == path.read_bytes()


@pytest.mark.parametrize("case", [c for c in CASES if c != "precomputed_jitter"])
def test_the_documented_format_is_enough_to_predict(case, path):
    model, points = fit_case(case), get_queries(case)
    save(model, path)
    scale = np.abs(model.dual_coef_).sum()
    # The square root in these kernels halves the significant digits of a small distance or angle.
    tolerance = 1e-6 if case in ("float32", "matern12", "arccos", "ntk") else 1e-12
    expected = model.predict(points)
    assert file_reader.predict(path, points).shape == expected.shape
    assert_allclose(
        file_reader.predict(path, points), expected, rtol=0, atol=tolerance * (1 + scale)
    )


VERSION_1 = json.loads((MODELS / "version1.json").read_text())


@pytest.mark.parametrize("name", VERSION_1)
def test_files_of_version_1_load_completely(name, path):
    """The expected values are what the release that wrote each file gave."""
    kept = VERSION_1[name]
    points, migrated = np.array(kept["X"]), load(MODELS / f"version1_{name}.safetensors")
    for model in (migrated, save_and_load(migrated, path)):
        rows = points
        if hasattr(model, "feature_names_in_"):
            rows = pd.DataFrame(points, columns=model.feature_names_in_)
        if hasattr(model, "transform"):
            found = model.transform(rows)
        elif getattr(model, "uncertainty", False):
            found = model.predict(rows, return_std=True)
        else:
            found = getattr(model, "predict_proba", model.predict)(rows)
        assert_allclose(found, kept["predictions"], atol=1e-10)
        assert {key: repr(getattr(model, key)) for key in kept["parameters"]} == kept["parameters"]
        for key, text in kept.get("attributes", {}).items():
            # The report has gained a field, which must show that there are no leaves.
            found = str(getattr(model, key)).replace(", leaf_row_fraction=0.0", "")
            if key == "certificate_":
                # Only the numbers must match, not the wording.
                found, text = (re.findall(r"\d\.\d{3,}", each) for each in (found, text))
            assert found == text, key


def test_every_public_estimator_and_every_field_of_the_predictor_is_covered():
    public = [getattr(kernpress, name) for name in kernpress.__all__]
    estimators = {kind for kind in public if isinstance(kind, type)}
    assert {k for k in estimators if issubclass(k, BaseEstimator)} == {
        kind for kind, _ in files.ESTIMATORS.values()
    }
    # A new field needs a key in io/model.py, or loading would silently drop it.
    fields = " ".join(f.name for kind in (Model, Formula) for f in dataclasses.fields(kind))
    assert fields == (
        "columns kernel landmarks coefficients intercept flat link y_range precision "
        "posterior error_bars members grids local_terms text "
        "name gamma degree coef0 depth origin function map columns"
    )


def test_equal_fits_give_equal_bytes_and_a_loaded_model_can_be_used_further(path):
    loaded = save_and_load(fit_case("rbf"), path)
    assert loaded.report_ == dataclasses.replace(fit_case("rbf").report_, seconds={})
    assert to_bytes(clone(loaded).fit(X, y)) == path.read_bytes()
    assert len(compress(loaded, X, y, n_components=3).landmarks_) == 3
    loaded.gamma_[:] = 0
    assert_array_equal(loaded.predict(X), fit_case("rbf").predict(X))


def test_feature_names_round_trip(path):
    frame = pd.DataFrame(X, columns=['"kernpress":"3 ', "größe", "c"])
    loaded = save_and_load(create_regressor(landmarks=frame[:8]).fit(frame, y), path)
    assert_array_equal(loaded.feature_names_in_, np.array(frame.columns, object), strict=True)
    assert_array_equal(loaded.predict(frame[frame.columns[::-1]]), loaded.predict(frame))


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_a_generator_is_saved_as_none(generator, path):
    assert (
        save_and_load(create_regressor(random_state=generator(0)).fit(X, y), path).random_state
        is None
    )


def test_absent_parameters_do_not_follow_the_constructor(path, monkeypatch):
    save(fit_case("rbf"), path)
    assert "tol" not in file_reader.read_contents(path)[0]["parameters"]
    monkeypatch.setitem(KernelRegressor.__init__.__kwdefaults__, "tol", 0.5)
    assert (KernelRegressor().tol, load(path).tol) == (0.5, 0.05)


@pytest.mark.parametrize(
    "value",
    [
        {1: 2.0, "a": (None, [True, np.inf]), (1, 2): b"\0\xff", "float": {"tensor": "0"}},
        np.datetime64("2020-02-29"),
        np.array(["cat", "", "größe"]),
        np.array([b"a", b"bc"]),
        np.array(["a", 1, None, (1, 2)], object),
        np.array([True, False]),
        np.array([2**64 - 1, 0], np.uint64),
        np.array([0.1, np.nan], np.float32),
        np.array(["2020-01-01", "NaT"], "datetime64[ns]"),
        np.arange(24.0).reshape(4, 6).T[::2],
        np.empty((3, 0)),
    ],
    ids=lambda value: str(getattr(value, "dtype", "dict")),
)
def test_plain_parameters_round_trip(value, path):
    model = copy.copy(fit_case("rbf"))
    model.alpha = value
    found = save_and_load(model, path).alpha
    assert_equal(found, value)
    assert type(found) is type(value)
    assert getattr(found, "dtype", None) == getattr(value, "dtype", None)


def test_sparse_tables_stay_sparse(path):
    model = create_model_with_sparse_landmarks()
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.landmarks_.toarray(), model.landmarks_.toarray())
    assert_array_equal(loaded.landmarks.toarray(), model.landmarks.toarray())


def test_reals_round_trip_exactly():
    limits = np.finfo(float)
    values = np.array([0, 1, -0.1, 1.75e-9, limits.max, -limits.tiny, limits.smallest_subnormal])
    writer = BitWriter()
    write_reals(writer, values)
    assert_array_equal(read_reals(BitReader(writer.finish()), len(values)), values)


def create_quantized_model(constant_columns=0):
    """256 landmarks of 13 six-bit columns, with ten-bit weights: 2,816 bytes of entropy."""
    rng = np.random.default_rng(1)
    d = 13 + constant_columns
    points = np.hstack([rng.integers(-32, 32, (256, 13)), np.full((256, constant_columns), 3)])
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit(points[:20], np.arange(20))
    gamma = np.append(rng.uniform(size=13), np.zeros(constant_columns))
    rounded = dataclasses.replace(model.model_, kernel=Formula("matern32", gamma)).with_grids(
        Grid(points, np.append(np.full(12, 0.0625), np.zeros(d - 12)), np.full(d, 9)),
        Grid(rng.integers(-512, 512, (256, 1)), np.array([0.375]), np.zeros(1, np.int64)),
        np.array([0.1]),
    )
    return clone_with_model(model, rounded)


def test_a_compressed_file_is_little_more_than_its_integers(path):
    save(create_quantized_model(), path)
    code = file_reader.read_contents(path)[1]["code"]
    assert len(code) < 1.25 * 2816
    assert path.stat().st_size - len(code) < 400


def test_constant_columns_cost_only_their_constants():
    assert (
        len(to_bytes(create_quantized_model(100))) - len(to_bytes(create_quantized_model()))
        < 5 * 100
    )


@pytest.mark.parametrize("case", ["rbf", "compressed"])
def test_a_model_cannot_be_edited(case, path):
    model = fit_case(case)
    for twin in (model, save_and_load(model, path), pickle.loads(pickle.dumps(model))):
        for array in (twin.dual_coef_, twin.landmarks_):
            with pytest.raises(ValueError, match="read-only"):
                array[0] += 0.01


def test_save_never_writes_what_load_refuses(path):
    model = copy.copy(fit_case("rbf"))
    save(model, path)
    model.n_iter_ = "many"
    with pytest.raises(ValueError, match="n_iter_ must be of type int"):
        save(model, path)
    assert load(path).n_iter_ == fit_case("rbf").n_iter_


@pytest.mark.parametrize(
    "make",
    [
        lambda: pl.DataFrame({"a": X[:, 0], "pair": pl.Series(X[:, 1:])}),
        lambda: pl.DataFrame({"a": X[:, 0], "pair": X[:, 1:].tolist()}),
        lambda: pd.DataFrame({"a": X[:, 0], "pair": list(X[:, 1:])}),
    ],
    ids=["Array", "List", "pandas"],
)
def test_the_entries_of_a_column_of_arrays_are_columns(make, path):
    loaded = save_and_load(create_regressor().fit(make(), y), path)
    assert list(loaded.feature_names_in_) == ["a", "pair[0]", "pair[1]"]
    assert_array_equal(loaded.predict(make()), fit_case("rbf").predict(X))


@pytest.mark.parametrize(
    "names",
    [
        [2019, 2020, 2021],
        range(3),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        ["a", 1, 2.5],
    ],
)
def test_names_that_are_not_text_are_matched_too(names, path):
    frame = pd.DataFrame(X, columns=names)
    model = create_regressor().fit(frame, y)
    for each in (model, save_and_load(model, path)):
        assert not hasattr(each, "feature_names_in_")
        assert_array_equal(each.predict(frame), each.predict(X))
        assert_array_equal(each.predict(frame.iloc[:, ::-1]), each.predict(X))
        with pytest.raises(ValueError, match="now missing"):
            each.predict(frame.iloc[:, 1:])


@pytest.mark.parametrize(
    "classes",
    [
        np.array([datetime.date(2020, 2, 29), datetime.date(2021, 1, 1)]),
        np.array([datetime.datetime(2020, 1, 1, hour, tzinfo=datetime.UTC) for hour in (1, 2)]),
        pd.DatetimeIndex(["2020-01-01", "2020-07-01 12:30"], tz="Europe/Berlin"),
        np.array([datetime.timedelta(days=1), datetime.timedelta(seconds=0.5)]),
        np.array([datetime.time(9), datetime.time(17, 30, 0, 5)]),
        np.array([Decimal("0.10"), Decimal(3)]),
        pd.period_range("2020", periods=2, freq="M"),
        pd.IntervalIndex.from_breaks([-np.inf, 0.5, 2]),
    ],
    ids=["date", "UTC", "zoned", "duration", "time", "decimal", "period", "interval"],
)
def test_labels_that_are_objects_are_saved_and_scored(classes, path):
    labels = classes[(y > 0.5).astype(int)]
    model = KernelClassifier("rbf", gamma=1.0, class_weight={labels[0]: 2.0}).fit(X, labels)
    loaded = save_and_load(model, path)
    assert list(loaded.predict(X)) == list(model.predict(X))
    assert list(map(str, loaded.classes_)) == list(map(str, model.classes_))
    assert loaded.class_weight == model.class_weight
    assert loaded.score(X, labels) == np.mean(model.predict(X) == np.asarray(labels))


def dump_with_joblib(model):
    joblib.dump(model, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("dumps", "loads"),
    [(pickle.dumps, pickle.loads), (dump_with_joblib, lambda data: joblib.load(io.BytesIO(data)))],
)
def test_pickles_are_exact_and_small(dumps, loads):
    for case in ("tuned", "compressed", "one_landmark", "jitter", "precomputed_jitter"):
        twin = loads(dumps(fit_case(case)))
        assert_array_equal(
            twin.predict(get_queries(case)), fit_case(case).predict(get_queries(case))
        )
        assert to_bytes(twin) == to_bytes(fit_case(case))
    assert len(dumps(create_quantized_model())) < len(to_bytes(create_quantized_model())) + 1200


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("no space")

    save(fit_case("rbf"), path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        save(fit_case("linear"), path)
    assert list(path.parent.iterdir()) == [path]
    assert load(path).kernel_ == "rbf"


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_links_and_modes_are_kept_and_pipes_refused(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    save(fit_case("rbf"), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(ValueError, match="not a regular file"):
        load(pipe)


WIDE = sparse.random(60, 2000, 0.02, "csr", random_state=0)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "labels", [y > 0.5, np.array(["low", "größe", "high"], object)[np.digitize(y, [0.4, 0.6])]]
)
def test_classifiers_round_trip(labels, compressed, path):
    model = KernelClassifier("rbf", gamma=1.0, class_weight={labels[0]: 2.0}, random_state=0)
    model.fit(X, labels)
    model = compress(model, X, labels, n_components=5) if compressed else model
    loaded = save_and_load(model, path)
    for method in ("predict", "predict_proba", "decision_function"):
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X), strict=True)
    assert loaded.get_params() == model.get_params()
    assert_allclose(file_reader.predict(path, X), model.decision_function(X), atol=1e-6)
    assert_load_rejects(
        path, pack_with_edit(model, "link", "temperature", 0.0), "temperature must be at least"
    )
    assert_load_rejects(
        path, pack_with_edit(model, "link", "classes", {"array": ["int8", [1], [1]]}), "items"
    )


@pytest.mark.parametrize(("rows", "size"), [(X, 1), (X, 12), (X, "all"), (WIDE, 12)])
def test_error_bars_round_trip(rows, size, path):
    model = create_regressor(gamma=0.5, n_components=size, uncertainty=True).fit(rows, y)
    loaded = save_and_load(model, path)
    assert_allclose(loaded.predict(rows, True), model.predict(rows, True), rtol=1e-10)
    assert_allclose(loaded.predict_interval(rows), model.predict_interval(rows), rtol=1e-10)
    assert loaded.log_marginal_likelihood_value_ == model.log_marginal_likelihood_value_
    assert sparse.issparse(loaded.landmarks_) == sparse.issparse(rows)
    assert loaded.uncertainty and not save_and_load(fit_case("rbf"), path).uncertainty


@pytest.mark.parametrize(
    ("kernel", "rows"), [("rbf", X), ("linear", X), ("rbf", WIDE), ("precomputed", GRAM)]
)
def test_transformers_round_trip(kernel, rows, path):
    model = LeverageNystroem(kernel, n_components=9, random_state=0).fit(rows)
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.transform(rows), model.transform(rows))
    assert_array_equal(loaded.component_indices_, model.component_indices_)
    assert loaded.get_params() == model.get_params() and to_bytes(loaded) == to_bytes(model)
    assert_load_rejects(
        path,
        pack_with_edit(model, "tensors", "posterior.prior_root", np.ones(2)),
        "must be floats of shape",
    )


def test_a_transformer_keeps_its_output_setting(path):
    model = LeverageNystroem(n_components=3).set_output(transform="pandas").fit(X)
    assert save_and_load(model, path).transform(X).equals(model.transform(X))


@pytest.mark.parametrize("make", [create_regressor, LeverageNystroem])
def test_a_fitted_callable_is_refused_whatever_the_parameter_says(make, path):
    model = make(kernel_matrix).fit(X, y).set_params(kernel="rbf")
    with pytest.raises(TypeError, match="kernel must be a name.*use pickle"):
        save(model, path)


def test_every_term_of_a_kernel_is_saved(path):
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit(X, y)
    expected, formula = model.predict(X), model.model_.kernel
    parts = Sum(tuple(Term(share, formula.terms[0].factors) for share in (0.5, 0.25, 0.25)))
    model.model_ = dataclasses.replace(model.model_, kernel=parts)
    np.testing.assert_allclose(save_and_load(model, path).predict(X), expected, atol=1e-12)

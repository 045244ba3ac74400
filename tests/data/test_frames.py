"""Raw tables with text, missing values and dates, from every library and through CSV."""

import datetime as dt
import io
import json
import pickle
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import get_tags

import kernpress
from kernpress import KernelRegressor
from kernpress.data.chunks import Chunks
from kernpress.data.columns import Columns, encode_for_equality
from kernpress.data.labels import as_labels
from kernpress.io import columns as column_io

NAN = np.nan
DAY = 86400.0
LIBRARIES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
RAW = {
    "size": [1.5, None, 3.0, 4.0],
    "town": ["b", "a", None, "b"],
    "sold": [True, False, None, True],
    "day": [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31), dt.date(1970, 1, 1)],
    "wait": [dt.timedelta(hours=1), dt.timedelta(days=-1), dt.timedelta(milliseconds=500), None],
    "price": [Decimal("1.25"), Decimal("2.00"), None, Decimal("0.50")],
    "opens": [dt.time(1), dt.time(0, 1), None, dt.time(0)],
}
KINDS = ("number", "category", "number", "date", "duration", "number", "duration")
POINTS = np.array(
    [
        [1.5, 1, 1, DAY, 3600, 1.25, 3600],
        [NAN, 0, 0, NAN, -DAY, 2, 60],
        [3, 2, NAN, -DAY, 0.5, NAN, NAN],
        [4, 1, 1, 0, NAN, 0.5, 0],
    ]
)


def fit_columns(X, like=None, **parameters):
    return Columns.from_training_data(X, KernelRegressor(**parameters), like)


def fit_column(cells, **parameters):
    return fit_columns(pd.DataFrame({"c": cells}), **parameters)


def get_kinds(columns):
    return tuple(encoder.kind for encoder in columns.encoders)


def get_levels(columns):
    return tuple(getattr(encoder, "codes", {}) for encoder in columns.encoders)


def encode_cells(columns, cells, frame=pd.DataFrame):
    return columns.encode(frame({"c": cells}))[:, 0]


@LIBRARIES
def test_every_library_gives_the_same_numbers(frame):
    columns, points = fit_columns(frame(RAW))
    assert get_kinds(columns) == KINDS
    assert get_levels(columns) == ({}, {"a": 0, "b": 1, None: 2}, {}, {}, {}, {}, {})
    assert_array_equal(points, POINTS)
    for other in (pd.DataFrame, pl.DataFrame, pa.table):
        for i in range(4):
            row = other({name: cells[i : i + 1] for name, cells in RAW.items()})
            assert_array_equal(columns.encode(row), POINTS[i : i + 1])
        for missing in (None, NAN):
            actual = columns.encode(other(dict.fromkeys(RAW, [missing])))
            assert_array_equal(actual, [[NAN, 2, NAN, NAN, NAN, NAN, NAN]])


def test_lists_and_object_arrays_are_read_like_frames():
    rows = [list(row) for row in zip(*RAW.values(), strict=True)]
    assert_array_equal(fit_columns(rows)[1], POINTS)
    assert_array_equal(fit_columns(np.array(rows, object))[1], POINTS)
    assert_array_equal(fit_columns([[1.5, "b"], [NAN, "a"]])[1], [[1.5, 1], [NAN, 0]])
    assert_array_equal(fit_columns(np.ma.masked_equal([[1, 2], [3, 4]], 2))[1], [[1, NAN], [3, 4]])


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv])
def test_a_csv_gives_the_clean_numbers(read):
    text = pd.DataFrame(RAW).to_csv(index=False, na_rep="")
    columns, points = fit_columns(read(io.BytesIO(text.encode())))
    assert get_kinds(columns) == KINDS
    assert_array_equal(points, POINTS)


def test_nullable_pandas_dtypes_give_the_same_numbers():
    assert_array_equal(fit_columns(pd.DataFrame(RAW).convert_dtypes())[1], POINTS)
    assert_array_equal(fit_columns(pa.table(RAW).to_pandas(types_mapper=pd.ArrowDtype))[1], POINTS)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_dates_are_wall_clock_seconds_in_any_unit_and_zone(unit, zone, convert):
    times = pd.to_datetime(pd.Series([1_700_000_001, None]), unit="s").dt.as_unit(unit)
    if zone:
        times = times.dt.tz_localize(zone)
    assert_array_equal(fit_columns(convert(times.to_frame("c")))[1], [[1_700_000_001], [NAN]])


def test_periods_count_from_their_start_and_intervals_are_levels():
    assert_array_equal(
        fit_column(pd.PeriodIndex(["1970-02", None], freq="M"))[1], [[31 * DAY], [NAN]]
    )
    assert get_levels(fit_column(pd.cut([1, 5], [0, 2, 9]))[0]) == ({"(0, 2]": 0, "(2, 9]": 1},)


def test_float_arrays_are_not_copied_and_float32_stays():
    X = np.array([[1, NAN], [2, 3]], np.float32)
    columns, points = fit_columns(X)
    assert points is X and columns.encode(X) is X
    assert columns == Columns(2)
    for frame in (pd.DataFrame, pl.DataFrame, pa.table):
        assert fit_columns(frame({"a": X[:, 0], "b": X[:, 1]}))[1].dtype == np.float32


def test_levels_are_matched_by_value():
    columns, _ = fit_column(pd.Categorical(["b", "c", "a"], categories=["c", "unused", "b", "a"]))
    cells = ["c", "new", None, "a"]
    for frame in (
        pd.DataFrame({"c": pd.Series(cells, dtype=object)}),
        pl.DataFrame({"c": cells}, {"c": pl.Categorical}),
        pl.DataFrame({"c": cells}, {"c": pl.Enum(["new", "c", "a"])}),
        pa.table({"c": pa.array(cells).dictionary_encode()}),
    ):
        assert_array_equal(columns.encode(frame)[:, 0], [2, -1, -1, 0])
    columns, _ = fit_column(pd.Categorical([10, 3, None]))
    assert_array_equal(encode_cells(columns, [3.0, NAN, 10.0, 4.0]), [0, 2, 1, -1])
    assert_array_equal(encode_cells(columns, ["10", "?"]), [1, 2])


def test_many_levels_have_codes_that_ignore_the_order_of_rows():
    numbers = np.random.default_rng(0).permutation(100_000)
    points = fit_column([f"id{i:06}" for i in numbers], categorical_features=["c"])[1]
    assert_array_equal(points[:, 0], numbers)


@pytest.mark.parametrize("features", [["b"], [1], [False, True], np.array([False, True])])
def test_categorical_features_accepts_names_indices_and_masks(features):
    X = pd.DataFrame({"a": [7, 5, 7], "b": [7, 5, NAN]})
    assert_array_equal(fit_columns(X, categorical_features=features)[1], [[7, 1], [5, 0], [7, 2]])
    if not isinstance(features[0], str):
        assert get_kinds(fit_columns(X.to_numpy(), categorical_features=features)[0]) == (
            "number",
            "category",
        )


@pytest.mark.parametrize("features", [["z"], [2], [True], "b", [0.5], 1])
def test_invalid_categorical_features_are_refused(features):
    with pytest.raises(ValueError, match="categorical_features must"):
        fit_columns(pd.DataFrame({"a": [1], "b": [2]}), categorical_features=features)


def test_declared_categories_are_not_parsed():
    assert get_levels(fit_column(pd.Categorical(["1", "?"]))[0]) == ({"1": 0, "?": 1},)
    assert get_levels(fit_column(["1,234"], categorical_features=["c"])[0]) == ({"1,234": 0},)
    assert_array_equal(fit_column(pd.Categorical([7, 5]), categorical_features=None)[1], [[7], [5]])
    assert get_kinds(fit_column(["b", "a"], categorical_features=None)[0]) == ("category",)


def test_levels_can_be_extended_and_pruned():
    first, _ = fit_column(["m", "z"])
    second, points = fit_column(["z", "a", None], like=first)
    assert_array_equal(points[:, 0], [1, 2, 3])
    assert get_levels(first) == ({"m": 0, "z": 1},)
    assert_array_equal(
        encode_cells(second.prune_levels({0: [1.0, 3.0]}), ["m", "z", None]), [-1, 1, 3]
    )
    assert get_levels(second.prune_levels({})) == ({},)
    with pytest.raises(ValueError, match="feature names should match"):
        fit_columns(pd.DataFrame({"other": ["m"]}), first)


@LIBRARIES
@pytest.mark.parametrize(
    ("cells", "clean"),
    [
        (["1.5", "?", " ", "NA", " -2e3"], [1.5, NAN, NAN, NAN, -2000]),
        (["1,5", "1.234,25", "1,234"], [1.5, 1234.25, 1.234]),
        (["1,234", "1,234,567.5", "$12"], [1234, 1234567.5, 12]),
        (["1 234", "5%"], [1234, 5]),
        (["True", "false", "?"], [1, 0, NAN]),
        (["1970-01-02", "1970-01-01T02:00:00+01:00", "?"], [DAY, 7200, NAN]),
        (["13/01/1970", "02/01/1970 1:00"], [12 * DAY, DAY + 3600]),
        (["1/13/1970 1:00:00 PM", "1/2/1970"], [12 * DAY + 13 * 3600, DAY]),
        (["January 2, 1970", "Feb 1, 1970"], [DAY, 31 * DAY]),
        (["1 days 01:00:00", "0:01"], [DAY + 3600, 60]),
    ],
)
def test_text_gives_the_clean_column(frame, cells, clean):
    columns, points = fit_columns(frame({"c": cells}))
    assert_array_equal(points[:, 0], clean)
    # The notation is kept for rows that would be ambiguous alone.
    assert_array_equal([encode_cells(columns, [cell], frame)[0] for cell in cells], clean)


def test_a_column_may_be_text_at_only_one_of_fit_and_predict():
    assert_array_equal(encode_cells(fit_column(["1", "?"])[0], [2.5]), [2.5])
    assert_array_equal(encode_cells(fit_column([1.0])[0], ["2.5", "?"]), [2.5, NAN])
    day_first, _ = fit_column(["13/01/1970"])
    assert_array_equal(encode_cells(day_first, [dt.date(1970, 1, 2)]), [DAY])
    assert_array_equal(encode_cells(day_first, ["1970-01-02"]), [DAY])
    assert_array_equal(encode_cells(fit_column([dt.date(2000, 1, 1)])[0], ["1970-01-02"]), [DAY])


@pytest.mark.parametrize(
    ("cells", "chunk"), [(["01234", "90210"], [1234, 90210]), (["1", "2", "3+"], [1, 2])]
)
def test_codes_and_scales_are_categories_even_when_a_chunk_has_numbers(cells, chunk):
    columns, _ = fit_column(cells)
    assert get_kinds(columns) == ("category",)
    assert_array_equal(encode_cells(columns, chunk), [0, 1])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "12"], "ambiguous.*thousands"),
        (["01/02/2020", "03/04/2020"], "ambiguous.*date_format"),
        ([*map(str, range(100)), "oops"], "'oops'.*categorical_features"),
        ([*map(str, pd.date_range("2020", periods=100)), "soon"], "'soon'"),
        ([1.0, NAN, np.inf], "infinity"),
        ([*map(str, range(40)), *(f"{i},5" for i in range(40)), "1.5"], "cannot be read"),
        (["1", "inf"], "infinity"),
        (pd.Categorical([1.0, np.inf]), "infinity"),
        ([[1, 2], [3]], "differ in length"),
        ([{"a": 1}, 2], "must be a string"),
        ([1, dt.date(2020, 1, 1)], "mixes"),
    ],
)
def test_errors_at_fit_name_the_column(cells, message):
    with pytest.raises((ValueError, TypeError), match=f"column 'c'.*{message}"):
        fit_column(cells)


@pytest.mark.parametrize(
    ("fitted", "cells"),
    [
        ([1.0], ["red"]),
        (["red"], [1.0]),
        (pd.Categorical([1]), ["red"]),
        ([dt.date(2020, 1, 1)], [1.0]),
        (["13/01/1970"], ["01/13/1970"]),
        (["1,5"], ["1.5"]),
    ],
)
def test_errors_at_predict_name_the_column(fitted, cells):
    with pytest.raises(ValueError, match="column 'c'"):
        encode_cells(fit_column(fitted)[0], cells)


@LIBRARIES
def test_entries_of_arrays_are_columns_beside_text(frame):
    columns, points = fit_columns(frame({"e": [[1.0, 2.0], None], "t": ["b", "a"]}))
    assert columns.names == ("e[0]", "e[1]", "t")
    assert_array_equal(points, [[1, 2, 1], [NAN, NAN, 0]])


def test_rows_encoded_for_equality_are_equal_where_the_raw_rows_are():
    for X in ([["a", NAN], ["b", NAN], ["a", None]], np.array([[1, NAN], [1, 0], [1, NAN]])):
        first, second, third = encode_for_equality(X).tolist()
        assert first == third != second


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        fit_columns(pl.LazyFrame({"a": [1]}))


@pytest.mark.parametrize(
    "estimator",
    [None, kernpress.LeverageNystroem(), KernelRegressor("precomputed"), KernelRegressor(np.dot)],
)
def test_other_estimators_accept_only_numbers(estimator):
    for cells, message in ((["1"], "text"), ([NAN], "NaN"), ([dt.date(2020, 1, 1)], "dates")):
        with pytest.raises(ValueError, match=f"column 'c'.*{message}"):
            Columns.from_training_data(pd.DataFrame({"c": cells}), estimator)
    assert estimator is None or not get_tags(estimator).input_tags.allow_nan


def test_sparse_rows_have_no_missing_values_or_categories():
    with pytest.raises(ValueError, match="NaN"):
        fit_columns(scipy.sparse.csr_array([[NAN]]))
    with pytest.raises(TypeError, match="toarray"):
        fit_columns(scipy.sparse.csr_array([[1.0]]), categorical_features=[0])


@pytest.fixture
def shop_data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=60), "town": np.repeat(["nan", 'é"', "1"], 20)})
    X["cost"] = [f"{i % 7},5" for i in range(60)]
    return X, X["x"].to_numpy() + (X["town"] == "1").to_numpy()


def create_regressor():
    return KernelRegressor("rbf", gamma=0.5, alpha=0.1, n_components=60, random_state=0)


def test_a_saved_or_pickled_model_keeps_its_encoder(shop_data, tmp_path):
    X, y = shop_data
    model = create_regressor().fit(X, y)
    kernpress.save(model, tmp_path / "model")
    for copy in (kernpress.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.model_.columns == model.model_.columns
        assert_array_equal(copy.predict(X), model.predict(X))
    pruned = fit_columns(pd.DataFrame(RAW))[0].prune_levels({1: [0, 2]})
    assert column_io.restore(json.loads(json.dumps(column_io.describe(pruned))), 7) == pruned


@pytest.mark.parametrize(
    "change",
    [
        {"kinds": ["colour"]},
        {"kinds": ["category"] * 2},
        {"levels": []},
        {"levels": [[["a", "a"]]]},
        {"levels": [[["a"], [-1]]]},
        {"levels": [[[["a"]]]]},
        {"notations": ["iso"]},
    ],
)
def test_a_damaged_encoder_is_refused(change):
    with pytest.raises(ValueError, match="must"):
        column_io.restore({"kinds": ["category"], "levels": [[["a"]]]} | change, 1)


@pytest.mark.parametrize(
    "wrap", [pl.Series, pa.array, lambda y: pa.chunked_array([y]), lambda y: pa.table({"y": y})]
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_targets_may_come_from_polars_and_arrow(shop_data, wrap):
    X, y = shop_data
    expected = create_regressor().fit(X, y).predict(X)
    assert_array_equal(create_regressor().fit(X, wrap(y)).predict(X).ravel(), expected)
    labels = np.where(y > 0, "high", "low")
    assert_array_equal(as_labels(wrap(labels), len(y)), labels)


def test_dask_partitions_share_their_codes_and_notations(shop_data):
    raw = pd.DataFrame(RAW)[["size", "town", "wait"]]
    raw["day"] = ["01/02/1970", None, "?", "13/01/1970"]
    chunks = Chunks(dd.from_pandas(raw, npartitions=4), estimator=KernelRegressor())
    assert chunks.columns == fit_columns(raw)[0]
    assert_array_equal(chunks.take(np.arange(4))[0], fit_columns(raw)[1])
    codes = da.from_array(np.array([[9.0, NAN], [4.0, 1.0]]), 1)
    chunks = Chunks(codes, estimator=KernelRegressor(categorical_features=[0]))
    assert_array_equal(chunks.take(np.arange(2))[0], [[1, NAN], [0, 1]])

    X, y = shop_data
    partitioned = dd.from_pandas(X, npartitions=3)
    assert_allclose(
        create_regressor().fit(partitioned, y).predict(partitioned).compute(),
        create_regressor().fit(X, y).predict(X),
    )


@pytest.mark.parametrize("dtype", ["category", "Int64"])
def test_a_row_alone_predicts_as_in_a_batch(dtype):
    level = np.arange(80) % 4
    frame = pd.DataFrame(
        {"id": pd.Series(2**60 + level, dtype=dtype), "v": [[i, 1.0] for i in range(80)]}
    )
    model = KernelRegressor("rbf", gamma=[1.0, 1e-6, 1.0], alpha=1e-3, categorical_features=["id"])
    model.fit(frame, level)
    frame.loc[0, "id"], frame.loc[1, "v"] = None, None
    batch = model.predict(frame)
    assert_allclose(batch[1:], level[1:], atol=0.01)
    assert_allclose(model.predict(frame[:4]), batch[:4])
    assert_allclose(model.predict(frame[1:2]), batch[1:2])


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_integers_that_numpy_lacks_are_numbers(dtype):
    X, y = pl.DataFrame({"x": range(30)}), np.sin(np.arange(30) / 5)
    wide, plain = (
        KernelRegressor(random_state=0).fit(each, y).predict(each) for each in (X.cast(dtype), X)
    )
    assert_allclose(wide, plain, atol=1e-9)


@LIBRARIES
def test_an_empty_frame_raises_without_a_warning_about_its_names(frame):
    X = frame({"size": [1.0, 2.0, 3.0], "town": ["a", "b", "a"]})
    model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit(X, [1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(X[:0])

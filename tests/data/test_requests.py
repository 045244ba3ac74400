"""The forms in which rows reach `predict`, and the levels that they hold."""

import datetime as dt
import pickle
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kernpress
from kernpress import KernelClassifier, KernelRegressor
from kernpress.data.columns import Columns
from kernpress.io import columns as column_io

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "area": RNG.uniform(30, 150, 60),
        "view": RNG.choice(["Sea", "Main road"], 60),
        "built": pd.date_range("1990", periods=60, freq="QS", tz="America/New_York"),
        "price": [f"{value:.2f} €" for value in RNG.uniform(1, 9, 60)],
        "floors": 3,
        "email": [f"{i}@example.org" for i in range(60)],
    }
)
y = X["area"] / 100 + 10 * (X["view"] == "Sea") + RNG.normal(0, 0.1, 60)


@pytest.fixture(scope="module")
def model():
    return KernelRegressor(random_state=0).fit(X, y)


def create_regressor(**parameters):
    return KernelRegressor("rbf", gamma=0.5, alpha=0.01, random_state=0, **parameters)


def fit_columns(table):
    return Columns.from_training_data(table, KernelRegressor())[0]


REQUESTS = {
    "dict": lambda: X.iloc[0].to_dict(),
    "list of one dict": lambda: X[:1].to_dict("records"),
    "list of dicts": lambda: X.to_dict("records"),
    "dict of lists": lambda: X.to_dict("list"),
    "row": lambda: X.iloc[0],
    "named tuple": lambda: next(X.itertuples()),
    "record batch": lambda: pa.RecordBatch.from_pandas(X),
    "reordered": lambda: X.iloc[:, ::-1],
    "extra column that cannot be read": lambda: X.assign(payload=[{"a": 1}] * 60),
    "extra key": lambda: X.iloc[0].to_dict() | {"tags": ["a", "b"]},
    "frame without ignored columns": lambda: X.drop(columns=["email", "floors"]),
    "dict without ignored columns": lambda: X.iloc[0].drop(["email", "floors"]).to_dict(),
}


@pytest.mark.parametrize("form", REQUESTS)
def test_every_form_of_request_gives_the_same_predictions(model, form):
    predictions = model.predict(REQUESTS[form]())
    assert len(predictions) in (1, 60)
    assert_allclose(predictions, model.predict(X)[: len(predictions)], rtol=1e-12)


def test_a_missing_column_is_named(model):
    record = X.iloc[0].drop("area").to_dict()
    for request in (X.drop(columns="area"), record, [X.iloc[0].to_dict(), record]):
        with pytest.raises(ValueError, match="now missing:\n- area"):
            model.predict(request)


def test_malformed_requests_are_refused(model):
    with pytest.raises(ValueError, match="2 columns named 'area'"):
        model.predict(pd.concat([X, X[["area"]]], axis=1))
    with pytest.raises(ValueError, match="same number of rows"):
        model.predict(X.to_dict("list") | {"area": [1.0]})
    with pytest.raises(ValueError, match="column 'area' of X must hold 1 value"):
        model.predict(X.iloc[0].to_dict() | {"area": [1.0, 2.0]})
    with pytest.raises(ValueError, match="column 'area' of X contains infinity"):
        model.predict(X.iloc[0].to_dict() | {"area": np.inf})
    with pytest.raises(ValueError, match=r"pass \[X\] for one row"):
        model.predict(X.iloc[0].tolist())
    with pytest.raises(ValueError, match="fitted without column names"):
        create_regressor().fit([[0.0], [1.0]], [0, 1]).predict({"x": 1.0})


def test_a_column_of_arrays_is_matched_by_its_name():
    columns = fit_columns({"e": [[1.0, 2.0], [3.0, 4.0]]})
    for request in ({"e": [5, 6]}, [{"e": [5, 6]}], {"e": [[5, 6]]}, {"e[1]": 6, "e[0]": 5}):
        assert_array_equal(columns.encode(request), [[5, 6]])
    with pytest.raises(ValueError, match="must hold 2 value"):
        columns.encode({"e": [5, 6, 7]})


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, pd.DatetimeIndex, np.asarray])
def test_a_series_of_dates_is_one_column(convert):
    dates, target = pd.date_range("2020", periods=20).to_numpy(), np.arange(20.0)
    expected = create_regressor().fit(dates[:, None], target).predict(dates[:, None])
    actual = create_regressor().fit(convert(dates), target).predict(convert(dates))
    assert_array_equal(actual, expected)


CELLS = {
    "area": st.floats(-1e3, 1e3),
    "view": st.sampled_from(["Sea", "Main road", " sea", "Park", ""]),
    "built": st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2050, 1, 1)).map(
        lambda moment: moment.replace(tzinfo=dt.UTC)
    ),
    "price": st.sampled_from(["1.50 €", "1,234 €", "7", "?"]),
    "floors": st.integers(0, 9),
}
LIBRARIES = [
    list,
    pd.DataFrame,
    pa.Table.from_pylist,
    pa.RecordBatch.from_pylist,
    lambda records: pl.DataFrame(records, infer_schema_length=None),
    lambda records: pd.DataFrame(records).astype(
        {"area": "Float64", "floors": "Int64", "view": "category"}
    ),
    lambda records: pa.Table.from_pylist(records).to_pandas(types_mapper=pd.ArrowDtype),
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.fixed_dictionaries({name: cells | st.none() for name, cells in CELLS.items()}),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([1, 40]),
)
@pytest.mark.filterwarnings("ignore:.*levels that the model does not know")
def test_a_prediction_depends_on_neither_its_batch_nor_its_library(model, records, repeats):
    expected = np.concatenate([model.predict(record) for record in records] * repeats)
    for convert in LIBRARIES:
        assert_allclose(model.predict(convert(records * repeats)), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("row_count", [2, 40])
def test_uuids_and_string_views_give_equal_levels_in_every_library(row_count):
    keys = [uuid.UUID(int=2**127 + i % 2) for i in range(row_count)]
    table = pa.table(
        {
            "key": pa.array([key.bytes for key in keys], pa.uuid()),
            "kind": pa.array(["a", None] * (row_count // 2), pa.string_view()),
        }
    )
    forms = [table, table.to_pandas(types_mapper=pd.ArrowDtype), table.to_pylist()]
    forms.append(pl.DataFrame({"key": [key.bytes for key in keys], "kind": table["kind"]}))
    for training_form in forms:
        columns, points = Columns.from_training_data(training_form, KernelRegressor())
        assert len(np.unique(points, axis=0)) == 2
        for form in forms:
            assert_array_equal(columns.encode(form), points)


def test_a_level_is_matched_despite_spaces_and_case_if_only_one_fits():
    columns = fit_columns({"c": ["New York", "Bern", "BERN"]})
    request = {"c": [" new  york", "NEW YORK\xa0", "Bern", "bern"]}
    assert_array_equal(columns.encode(request)[:, 0], [2, 2, 1, -1])
    # The pruned level must not be taken for the one that is kept.
    assert columns.prune_levels({0: [1]}).encode({"c": "BERN"}) != 1
    older = column_io.restore({"names": ["c"], "kinds": ["category"], "levels": [[["a"]]]}, 1)
    assert older.encode({"c": "A"}) == -1


def test_a_batch_of_mostly_unseen_levels_gives_a_warning(model):
    with pytest.warns(UserWarning, match="column 'view'.* 60 of 60 rows, such as 'S'") as caught:
        model.predict(X.assign(view="S"))
    assert caught[0].filename == __file__
    model.predict(X.assign(view=None))
    model.predict(X.assign(view=["Park"] * 20 + ["Sea"] * 40))


def test_pruned_levels_give_no_warning():
    table = pd.DataFrame({"c": [f"level{i % 20}" for i in range(60)]})
    create_regressor(n_components=3).fit(table, y).predict(table)


def test_a_third_level_of_a_binary_column_is_predicted_between_the_two(model):
    request = X[:1].loc[[0, 0, 0]].assign(view=["Main road", "Park", "Sea"])
    road, park, sea = model.predict(request)
    assert road + 3 < park < sea - 3


def test_requests_leave_the_pickle_unchanged(model):
    before = pickle.dumps(model)
    model.predict(X.iloc[0].to_dict() | {"view": "secret"})
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("y", lambda X, z: create_regressor().fit(X, z)),
        ("y", lambda X, z: KernelClassifier().fit(X, z > 5)),
        ("sample_weight", lambda X, z: create_regressor().fit(X, z.to_numpy(), z.abs())),
        ("groups", lambda X, z: create_regressor().fit(X, z.to_numpy(), groups=z)),
        ("y", lambda X, z: create_regressor().partial_fit(X, z.to_numpy()).partial_fit(X, z)),
        ("y", lambda X, z: create_regressor().fit(X, z.to_numpy()).score(X, z)),
        ("y", lambda X, z: kernpress.compress(create_regressor().fit(X, z.to_numpy()), X, z)),
        ("y", lambda X, z: kernpress.certify(create_regressor(), X, z)),
        ("y", lambda X, z: kernpress.NormConstrainedRegressor(norm_bound=1).fit(X, z)),
    ],
)
def test_a_permuted_index_is_refused_with_both_remedies(name, call):
    with pytest.raises(ValueError, match=rf"{name}\.loc\[X.index\].*{name}\.to_numpy\(\)"):
        call(X[["area"]].sort_values("area"), y)


def test_an_index_with_other_labels_is_paired_by_position():
    table = X[["area"]].sort_values("area")[:30]
    create_regressor().fit(table, y[table.index].reset_index(drop=True))


def test_dask_frames_with_a_column_of_arrays_predict_as_in_memory():
    table = pd.DataFrame({"embedding": list(RNG.normal(size=(60, 3)))})
    expected = create_regressor().fit(table, y).predict(table)
    with dask.config.set({"dataframe.convert-string": False}):
        partitioned = dd.from_pandas(table, npartitions=2)
        actual = create_regressor().fit(partitioned, y).predict(partitioned).compute()
    assert_allclose(actual, expected, atol=1e-8)
    with pytest.raises(ValueError, match="'embedding' of X holds arrays that were converted"):
        create_regressor().fit(dd.from_pandas(table, npartitions=2), y)


def test_sparse_dask_chunks_are_refused():
    chunks = da.from_array(RNG.normal(size=(60, 2)), (30, 2)).map_blocks(scipy.sparse.csr_array)
    with pytest.raises(TypeError, match="X has sparse chunks"):
        create_regressor().fit(chunks, y)
    with pytest.raises(TypeError, match="X has sparse chunks"):
        create_regressor().fit(chunks.compute(), y).predict(chunks).compute()


def test_a_list_of_named_rows_is_matched_by_name():
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [4.0, 6.0, 5.0]})
    columns, expected = Columns.from_training_data(table, KernelRegressor())
    reordered = table[["b", "a"]]
    for rows in (list(reordered.itertuples()), [row for _, row in reordered.iterrows()]):
        assert_array_equal(columns.encode(rows), expected)
        assert_array_equal(columns.encode(rows[:1]), expected[:1])


def test_a_dict_of_series_with_permuted_indices_is_refused():
    series = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="column 'b' of X has the index labels of column 'a'"):
        Columns.from_training_data({"a": series, "b": series[::-1]}, KernelRegressor())

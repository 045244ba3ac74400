"""Identifiers reach no file, pickle or graph, and do not hide duplicate rows."""

import pickle
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernpress
from kernpress import KernelRegressor
from kernpress.data.columns import Columns, encode_for_equality
from kernpress.io.files import to_bytes

ROW_COUNT = 80
RNG = np.random.default_rng(0)
ADDRESSES = [f"person{i}@example.org" for i in (0, 1, 2, *range(ROW_COUNT - 3))]
X = pd.DataFrame({"x": RNG.uniform(0, 3, ROW_COUNT), "email": ADDRESSES})
y = np.sin(X["x"].to_numpy()) + RNG.normal(0, 0.1, ROW_COUNT)


def create_regressor(**parameters):
    return KernelRegressor("rbf", gamma=1.0, alpha=0.1, random_state=0).set_params(**parameters)


def fit_in_chunks(size):
    model = create_regressor()
    for start in range(0, ROW_COUNT, size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def count_stored_addresses(model):
    graph = kernpress.to_onnx(model, drop_uncertainty=True).SerializeToString()
    return [content.count(b"@example") for content in (to_bytes(model), pickle.dumps(model), graph)]


ROUTES = {
    "default": lambda: KernelRegressor().fit(X, y),
    "named kernel": lambda: create_regressor(uncertainty=True).fit(X, y),
    "categorical dtype": lambda: create_regressor().fit(X.astype({"email": "category"}), y),
    "learned kernel": lambda: KernelRegressor(KernelRegressor().fit(X, y).kernel_).fit(X, y),
    "table twice": lambda: create_regressor().fit(pd.concat([X, X]), np.tile(y, 2)),
    "partial_fit": lambda: fit_in_chunks(20),
    "Dask": lambda: create_regressor().fit(dd.from_pandas(X, npartitions=10), y),
    "compress": lambda: kernpress.compress(create_regressor().fit(X, y), X, y, n_components=6),
    "certify": lambda: kernpress.certify(create_regressor(), X, y, y_range=(-2, 2)).model,
    "given landmarks": lambda: create_regressor(landmarks=X[:9]).fit(X, y),
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_identifier_is_stored(route):
    model = ROUTES[route]()
    stored = count_stored_addresses(model)
    # A pickle holds the constructor's arguments as they were given.
    assert stored == [0, stored[1] * (route == "given landmarks"), 0]
    assert_array_equal(model.predict(X), model.predict(X.assign(email="someone else")))


def test_identifiers_that_arrive_in_small_chunks_are_dropped_with_a_warning():
    with pytest.warns(UserWarning, match="'email' of X is ignored from now on"):
        model = fit_in_chunks(2)
    assert count_stored_addresses(model) == [0, 0, 0]


def test_a_few_levels_that_arrive_one_row_at_a_time_are_not_identifiers():
    table, model = X.assign(email=["a", "b"] * 40), create_regressor()
    for row in range(16):
        model.partial_fit(table[row : row + 1], y[row : row + 1])
    assert not model.model_.columns.encoders[1].has_identifiers


def test_an_ignored_column_whose_values_later_repeat_gives_a_warning():
    model = create_regressor().partial_fit(X, y)
    with pytest.warns(UserWarning, match="'email' of X is ignored.*categorical_features"):
        model.partial_fit(X.assign(email=["a", "b"] * 40), y)


def test_identifiers_beside_a_frequent_placeholder_share_one_level():
    table = X.assign(email=[*["anonymous"] * 55, *ADDRESSES[2:27]])
    has_address = (table["email"] != "anonymous").to_numpy()
    model = create_regressor().fit(table, y + 5 * has_address)
    assert count_stored_addresses(model) == [0, 0, 0]
    anonymous, new = model.predict({"x": [1.5, 1.5], "email": ["anonymous", "new@example.org"]})
    assert new - anonymous == pytest.approx(5, abs=0.3)


def test_a_listed_column_keeps_its_levels():
    model = create_regressor(categorical_features=["email"]).fit(X, y)
    assert all(count_stored_addresses(model))


@pytest.mark.parametrize(
    "create_value",
    ["user{}".format, "ID-{:04}".format, "Patient {}".format, "{}@qq.com".format, "{:06}".format]
    + ["+1415555{:04}".format, "{}.jpg".format, lambda i: uuid.UUID(int=i)]
    + ["192.168.100.1{:02}".format, "Run {:03}".format, lambda i: f"9876543{i}{'abc'[i % 3]}"]
    + [lambda i: f"{i + 1} {['Elm Rd', 'Oak Ave'][i % 2]}"],
)
def test_an_identifier_is_not_read_as_the_number_in_it(create_value):
    table = {"id": [create_value(i) for i in range(40)]}
    assert not Columns.from_training_data(table, KernelRegressor())[1].any()


@pytest.mark.parametrize("placeholder_count", [0, 20])
def test_identifiers_of_which_many_occur_twice_are_not_stored(placeholder_count):
    addresses = [f"person{i}@example.org" for i in (*range(100), *range(40))]
    table = {"email": addresses + ["anonymous"] * placeholder_count}
    assert b"@example" not in pickle.dumps(Columns.from_training_data(table, KernelRegressor())[0])


def test_identifiers_beside_a_placeholder_do_not_hide_duplicate_rows():
    table = {"x": np.arange(ROW_COUNT) % 2, "email": [*["anonymous"] * 55, *ADDRESSES[2:27]]}
    assert len(np.unique(encode_for_equality(table), axis=0)) == 4


@pytest.mark.parametrize(
    "others", [{}, {"visit": np.arange(40) % 2}, {"sex": np.arange(40) // 20}, {"x": np.arange(40)}]
)
def test_values_that_each_occur_twice_are_levels(others):
    table = {"subject": [f"subject{i // 2}" for i in range(40)], **others}
    assert len(np.unique(Columns.from_training_data(table, KernelRegressor())[1][:, 0])) == 20


def test_identifiers_do_not_hide_duplicate_rows():
    rows = np.arange(ROW_COUNT) % 20
    duplicated = X.assign(x=X["x"].to_numpy()[rows])
    assert len(np.unique(encode_for_equality(duplicated), axis=0)) == 20
    with pytest.raises(ValueError, match="must not repeat"):
        kernpress.certify(create_regressor(), duplicated, y[rows], y_range=(-2, 2))
    with_identifier, without = (
        KernelRegressor("rbf", random_state=0).fit(table, y[rows]).predict(table)
        for table in (duplicated, duplicated[["x"]])
    )
    assert_allclose(with_identifier, without, atol=0.02)

"""Compression of models with local terms, measured on new rows."""

import pickle
from dataclasses import replace
from functools import cache
from string import ascii_lowercase

import numpy as np
import pytest
from local_problems import (
    create_daily_table,
    fit_on_leaves,
    get_classifier_with_leaves,
    get_regressor_with_leaves,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_squared_error

import file_reader
from kernpress import KernelRegressor, compress, load, save
from kernpress.compress import search
from kernpress.io import model as model_file
from kernpress.model.coding.grid import Grid

X, y, _ = create_daily_table()
X_TEST, Y_TEST, _ = create_daily_table(10_000, seed=1)
TOL = 0.02


@pytest.fixture(autouse=True, scope="module")
def skip_landmark_optimization():
    """It takes most of the time, and does not depend on the leaves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "optimize_landmarks", lambda *given: given[2])
        yield


@cache
def get_compressed_regressor():
    return compress(get_regressor_with_leaves(), X, y, tol=TOL)


def compute_test_mse(model):
    return mean_squared_error(Y_TEST, model.predict(X_TEST))


def test_the_tolerance_holds_on_new_rows():
    small = get_compressed_regressor()
    assert compute_test_mse(small) <= (1 + TOL) * compute_test_mse(get_regressor_with_leaves())
    assert small.compression_.rise <= TOL
    # 360 cells of a day and a route take far less than 8 bytes for each of their 3 numbers.
    assert small.compression_.n_bytes < 360 * 3 * 8 / 2


def test_coded_leaves_are_read_back_exactly(tmp_path):
    small, path = get_compressed_regressor(), tmp_path / "model"
    save(small, path)
    expected = small.predict(X_TEST[:300])
    assert "local.code" in file_reader.read_contents(path)[1]
    assert path.stat().st_size == small.compression_.n_bytes
    assert_array_equal(load(path).predict(X_TEST[:300]), expected)
    assert_array_equal(pickle.loads(pickle.dumps(small)).predict(X_TEST[:300]), expected)
    points = small.model_.columns.encode(X_TEST[:300])
    assert_allclose(file_reader.predict(path, points), expected, atol=1e-9)


def test_a_truncated_code_of_leaves_is_refused():
    description, tensors = model_file.describe(get_compressed_regressor().model_)
    tensors["local.code"] = tensors["local.code"][:-20]
    with pytest.raises(ValueError, match="bits end"):
        model_file.restore(description, tensors)


def test_leaves_are_kept_only_if_they_fit_in_max_bytes():
    model, size = get_regressor_with_leaves(), get_compressed_regressor().compression_.n_bytes
    with_leaves, without = (compress(model, X, y, max_bytes=b) for b in (size + 100, size - 700))
    assert with_leaves.compression_.n_bytes <= size + 100
    assert compute_test_mse(with_leaves) <= (1 + TOL) * compute_test_mse(model)
    assert without.compression_.n_bytes <= size - 700
    assert without.model_.local_terms is None


def test_n_components_drops_the_leaves_and_matches_the_landmark_part():
    model = get_classifier_with_leaves()
    labels, test_labels = (np.digitize(each, [-0.7, 0.7]) for each in (y, Y_TEST))
    small = compress(model, X, labels, n_components=64, tol=TOL)
    assert small.model_.local_terms is None
    landmark_part = pickle.loads(pickle.dumps(model))
    landmark_part.model_ = replace(model.model_, local_terms=None)
    losses = [log_loss(test_labels, each.predict_proba(X_TEST)) for each in (small, landmark_part)]
    assert losses[0] <= (1 + TOL) * losses[1]


def test_a_model_with_text_and_leaves_keeps_both(tmp_path):
    rng = np.random.default_rng(0)
    words = np.array(["".join(each) for each in rng.choice(list(ascii_lowercase), (40, 5))])
    effects = rng.normal(size=len(words))

    def add_text(table, targets):
        indices = rng.integers(len(words), size=(len(table), 4))
        notes = [" ".join(each) for each in words[indices]]
        return table.assign(note=notes), targets + effects[indices].sum(axis=1) / 2

    rows, targets = add_text(X[:2000], y[:2000])
    test_rows, test_targets = add_text(X_TEST[:4000], Y_TEST[:4000])
    model = fit_on_leaves(KernelRegressor(random_state=0), rows, targets)
    small = compress(model, rows, targets, tol=TOL)
    assert small.model_.text and small.model_.local_terms
    assert small.compression_.n_bytes < small.compression_.original_bytes / 2
    save(small, tmp_path / "model")
    predictions = load(tmp_path / "model").predict(test_rows)
    assert_array_equal(predictions, small.predict(test_rows))
    expected = mean_squared_error(test_targets, model.predict(test_rows))
    assert mean_squared_error(test_targets, predictions) <= (1 + TOL) * expected


def test_an_exact_grid_has_the_largest_common_step():
    values = np.array([[86400.0, 0.375, 0, np.nan], [5 * 86400.0, -1.125, 0, 7]])
    grid = Grid.from_exact_values(values)
    assert_array_equal(grid.values(), values)
    assert_array_equal(grid.step, [86400, 0.375, 1, 7])
    assert Grid.from_exact_values(np.array([[0.1], [1e6]])) is None

"""Local terms on leaves and calendar features, in ONNX Runtime and in the independent reader."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from local_problems import create_daily_table, get_classifier_with_leaves, get_regressor_with_leaves
from numpy.testing import assert_allclose
from sums import SUMS, bent, clone_with_model, codes, formula, missing, plain, straight, table

import file_reader
from kernpress import save, to_onnx
from kernpress.backends import leaves
from kernpress.backends.leaves import LocalMetric
from kernpress.io.onnx import scores
from kernpress.model.kernel import Sum, Term
from kernpress.model.local_terms import Leaves, LocalTerms, create_local_term
from kernpress.model.maps import CALENDAR_FIELDS, create_calendar_feature
from reference import sum_matrix

onnxruntime = pytest.importorskip("onnxruntime")

X_TEST = create_daily_table(500, seed=1)[0]


def run_graph(exported, inputs):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return session.run(None, inputs)[-1]


def create_model_with_random_leaves(max_leaf_size=7):
    """Return a model of two outputs, with terms of each form. One tree is a single leaf."""
    rng, points = np.random.default_rng(0), table(300, seed=2)
    features = bent, plain, missing, straight, codes
    metrics = [
        LocalMetric(np.array([0, 1, 2, 4]), np.array([2.0, 1.0, 3.0, 1.5]), 1),
        LocalMetric(np.array([3, 1]), np.array([4.0, 0.5]), 0),
        LocalMetric(np.array([4]), np.array([2.0]), 1),
    ]
    kernel = Sum(tuple(create_local_term(features, metric, 0.3) for metric in metrics))
    local, solutions = LocalTerms(kernel, points, ()), []
    for metric, row_count in zip(local.metrics, (300, 200, 3), strict=True):
        rows = rng.permutation(300)[:row_count]
        tree = leaves.build_kd_tree(local.point_features, metric, rows, max_leaf_size)
        solutions.append(Leaves(tree, rng.normal(size=(row_count, 2))))
    estimator = clone_with_model(SUMS["one"], table(9, seed=1), 2)
    local = replace(local, leaves=tuple(solutions))
    estimator.model_ = replace(estimator.model_, local_terms=local)
    return estimator


def create_calendar_model():
    """Return a model of every calendar field, and times around its landmarks."""
    rng = np.random.default_rng(0)
    times = 86400.0 * rng.integers(-30_000, 30_000, (400, 1))
    times[200:] += rng.integers(86400, size=(200, 1))
    times[:5, 0] = np.nan, -1, 951782400, 951868799, 4107542400  # around leap days
    fields = [create_calendar_feature(0, field) for field in CALENDAR_FIELDS]
    kernel = Sum(tuple(Term(0.5, (formula("laplacian", field),)) for field in fields))
    return clone_with_model(kernel, times[5:100]), times


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_a_graph_of_leaves_matches_predict(dtype, tolerance):
    model, X = create_model_with_random_leaves(), table(700).astype(dtype)
    exported = to_onnx(model, dtype=dtype)
    assert_allclose(run_graph(exported, {"X": X}), model.predict(X), rtol=0, atol=tolerance)
    assert run_graph(exported, {"X": X[:0]}).shape == (0, 2)


@pytest.mark.parametrize("get_estimator", [get_regressor_with_leaves, get_classifier_with_leaves])
def test_a_graph_of_a_fitted_model_matches_on_a_raw_table(get_estimator):
    model = get_estimator()
    inputs = {
        "load": X_TEST["load"].to_numpy(),
        "route": X_TEST["route"].to_numpy(object),
        "date": X_TEST["date"].to_numpy("datetime64[s]").astype(float),
    }
    expected = getattr(model, "predict_proba", model.predict)(X_TEST)
    assert_allclose(run_graph(to_onnx(model, drop_uncertainty=True), inputs), expected, atol=1e-9)


def test_leaves_count_towards_the_size_limit(monkeypatch):
    model = create_model_with_random_leaves()
    monkeypatch.setattr(scores, "MAX_BYTES", 8 * 300 * 4)
    with pytest.raises(ValueError, match="must fit in an ONNX file.*with the leaves"):
        to_onnx(model)


def test_a_block_of_rows_gathers_a_bounded_number_of_leaf_values():
    model = create_model_with_random_leaves(max_leaf_size=256).model_
    # The largest leaves hold at least 150 rows, of 4 features and 2 coefficients.
    assert scores.block_rows(model) * 150 * 6 <= scores._BLOCK_NUMBERS


def test_a_graph_of_calendar_features_matches_pandas():
    model, times = create_calendar_model()
    K = sum_matrix(times, model.landmarks_, model.model_.kernel)
    expected = K @ model.dual_coef_ + model.intercept_
    assert_allclose(run_graph(to_onnx(model), {"X": times}), expected, atol=1e-10)


def test_float32_is_refused_for_a_calendar_feature_of_whole_days():
    # Float32 holds these landmarks exactly, but rounds 23:59:59 into the next day.
    days = 86400.0 * np.arange(19_000, 19_002)[:, None]
    kernel = Sum((Term(1.0, (formula("laplacian", create_calendar_feature(0, "weekday")),)),))
    with pytest.raises(ValueError, match="float32.*would move"):
        to_onnx(clone_with_model(kernel, days[:1]), dtype="float32")


def test_float32_is_refused_for_leaves_that_are_narrower_than_its_rounding():
    model = create_model_with_random_leaves()
    local, landmarks = model.model_.local_terms, model.model_.landmarks
    shift = np.array([1e5, 0, 0, 0, 0])
    model.model_ = replace(
        model.model_,
        kernel=Sum((Term(1.0, (formula("rbf", bent),)),)),
        landmarks=landmarks._replace(points=landmarks.points + shift),
        local_terms=replace(local, points=local.points + shift),
    )
    with pytest.raises(ValueError, match="float32.*would move"):
        to_onnx(model, dtype="float32")


def test_the_format_describes_leaves_and_calendar_features(tmp_path):
    for model, X in ((create_model_with_random_leaves(), table(200)), create_calendar_model()):
        save(model, tmp_path / "model")
        assert_allclose(file_reader.predict(tmp_path / "model", X), model.predict(X), atol=1e-10)

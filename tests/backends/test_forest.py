"""The random forest of the core, against scikit-learn's and against a known step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

from kernpress.backends.forest import ForestOptions, summarize_forest

ROW_COUNT = 600
rng = np.random.default_rng(0)
RANKS = np.column_stack([rng.permutation(ROW_COUNT) // step for step in (1, 1, 100)]).astype(
    np.uint16
)
OPTIONS = ForestOptions(50, ROW_COUNT, columns_per_split=2, min_leaf_rows=3, seed=0)
WEIGHTS = np.ones(ROW_COUNT)


def test_the_gains_of_a_step_are_at_its_threshold_and_sum_to_its_variance():
    y = np.where(RANKS[:, :1] > 299, 1.0, -1.0)
    gains, _ = summarize_forest(RANKS, y, WEIGHTS, OPTIONS._replace(columns_per_split=3), 1)
    assert gains[0].argmax() == 299
    assert not gains[1].any() and not gains[2].any()
    assert gains[0].sum() == pytest.approx(OPTIONS.tree_count * ROW_COUNT * y.var(), rel=0.01)


def test_out_of_bag_errors_and_importances_match_scikit_learn():
    x = RANKS / RANKS.max(axis=0)
    y = np.column_stack([np.sin(6 * x[:, 0]) * x[:, 2], x[:, 1] > 0.4])
    y += 0.3 * np.random.default_rng(1).normal(size=y.shape)
    gains, predictions = summarize_forest(RANKS, y, WEIGHTS, OPTIONS, 2)
    reference = RandomForestRegressor(
        50, max_features=2, min_samples_leaf=3, oob_score=True, random_state=0
    ).fit(RANKS, y)
    # Two seeds of either forest differ by about 1% in both.
    assert np.std(predictions - y) == pytest.approx(np.std(reference.oob_prediction_ - y), rel=0.03)
    totals = np.array([each.sum() for each in gains])
    assert_allclose(totals / totals.sum(), reference.feature_importances_, atol=0.03)
    assert_array_equal(summarize_forest(RANKS, y, WEIGHTS, OPTIONS, 1)[1], predictions)


def test_rows_are_drawn_by_weight():
    y = np.where(np.arange(ROW_COUNT) % 2, 1.0, -1.0)[:, None]
    _, predictions = summarize_forest(RANKS, y, 2 + y[:, 0], OPTIONS._replace(min_leaf_rows=600), 1)
    assert_allclose(predictions, (3 - 1) / (3 + 1), atol=0.06)

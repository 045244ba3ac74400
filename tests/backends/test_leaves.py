"""The core's kd-trees and leaf solves against dense NumPy references."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from kernpress.backends import leaves
from kernpress.backends.calendar import compute_calendar_fields
from kernpress.backends.leaves import LocalMetric
from kernpress.model.kernel import Formula, Sum
from kernpress.model.maps import CALENDAR_FIELDS, create_calendar_feature

METRIC = LocalMetric(np.array([3, 0, 2]), np.array([4.0, 0.7, 1.5]), category_count=1)
# A leaf's condition number is at most its size over the noise, and it is factored in float32.
TOLERANCE = 100 / 0.1 * float(np.finfo(np.float32).eps)


def create_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, 4))
    features[:, 2] = rng.integers(5, size=row_count) + 70_000
    features[:, 3] = features[:, 3].round(1) + 1e6
    return features, rng.normal(size=(row_count, 2)), rng.uniform(0.1, 1, row_count)


def compute_kernel(a, b, gamma=METRIC.gamma):
    distances = np.abs(a[:, None, METRIC.features] - b[:, METRIC.features])
    distances[..., -1] = distances[..., -1] > 0
    return np.exp(-distances @ gamma)


@pytest.mark.parametrize("row_count", [1, 99, 100, 101, 777])
def test_each_row_is_in_the_one_leaf_that_it_is_routed_to(row_count):
    features, _, _ = create_rows(row_count, row_count)
    tree = leaves.build_kd_tree(features, METRIC, np.arange(row_count), 100)
    sizes = np.diff(tree.leaf_starts)
    assert_array_equal(np.sort(tree.rows), np.arange(row_count))
    assert 0 < sizes.min() <= sizes.max() <= 100
    expected = np.repeat(np.arange(len(sizes)), sizes)
    assert_array_equal(leaves.find_leaves(METRIC, tree, features[tree.rows], 2), expected)


def test_a_single_different_row_is_split_from_many_equal_ones():
    features = np.zeros((1000, 4))
    features[900, 0] = np.nextafter(0, 1) * 2
    tree = leaves.build_kd_tree(features, METRIC._replace(gamma=np.ones(3)), np.arange(1000), 100)
    assert_array_equal(tree.leaf_starts, [0, 999, 1000])


def test_sampled_leaves_are_leaves_of_the_whole_tree():
    features, _, _ = create_rows(3000, 0)
    tree = leaves.build_kd_tree(features, METRIC, np.arange(3000), 50)
    expected = {tuple(tree.get_leaf_rows(leaf)) for leaf in range(len(tree.leaf_starts) - 1)}
    sampled = leaves.sample_leaves(features, METRIC, np.arange(3000), 50, 10, 0)
    assert len(sampled) == 10
    assert set(map(tuple, sampled)) <= expected


@pytest.mark.parametrize("row_count", [1, 65, 333])
def test_leaf_solves_predictions_and_variances_match_a_dense_inverse(row_count):
    (features, y, noise), (queries, _, _) = create_rows(row_count, 0), create_rows(50, 1)
    tree = leaves.build_kd_tree(features, METRIC, np.arange(row_count), 100)
    coefficients, precisions, _ = leaves.solve_leaves(features, METRIC, tree, y, noise, 2)
    predictions = leaves.predict_from_leaves(features, METRIC, tree, coefficients, queries, 2)
    variances = leaves.compute_leaf_variances(features, METRIC, tree, noise, queries, 2)
    query_leaves = leaves.find_leaves(METRIC, tree, queries, 1)
    for leaf in range(len(tree.leaf_starts) - 1):
        rows, run = tree.get_leaf_rows(leaf), slice(*tree.leaf_starts[leaf : leaf + 2])
        points, is_here = features[rows], query_leaves == leaf
        inverse = np.linalg.inv(compute_kernel(points, points) + np.diag(noise[rows]))
        cross = compute_kernel(queries[is_here], points)
        assert_allclose(coefficients[run], inverse @ y[rows], atol=TOLERANCE)
        assert_allclose(precisions[run], np.diag(inverse), rtol=TOLERANCE)
        assert_allclose(predictions[is_here], cross @ coefficients[run], atol=1e-12)
        assert_allclose(variances[is_here], 1 - np.sum(cross @ inverse * cross, 1), atol=TOLERANCE)


def test_the_likelihood_gradient_matches_central_differences():
    features, y, noise = create_rows(170, 0)
    batches = [np.arange(100), np.arange(100, 170)]

    def compute_loss(logs):
        total = 0
        for rows in batches:
            K = compute_kernel(features[rows], features[rows], np.exp(logs[:3]))
            covariance = np.exp(logs[4]) * (K + np.exp(logs[3]) * np.diag(noise[rows]))
            total -= multivariate_normal(cov=covariance).logpdf(y[rows].T).sum()
        return total

    logs = np.log([*METRIC.gamma, 1, 0.8])
    expected = [(compute_loss(logs + h) - compute_loss(logs - h)) / 2e-5 for h in 1e-5 * np.eye(5)]
    gradient = leaves.compute_likelihood_gradient(features, METRIC, batches, y, noise, 0.8, 2)
    assert_allclose(gradient, expected, atol=len(y) * TOLERANCE)


def test_the_score_statistic_matches_its_sum_over_pairs():
    features, scores, variances = create_rows(150, 0)
    K = np.triu(compute_kernel(features, features), 1)
    K[:70, 70:] = 0
    expected = np.sum(K * (scores @ scores.T)) / np.sqrt(variances @ K**2 @ variances)
    batches = [np.arange(70), np.arange(70, 150)]
    statistic = leaves.compute_score_statistic(features, METRIC, batches, scores, variances, 2)
    assert statistic == pytest.approx(expected, abs=TOLERANCE)


def test_calendar_fields_match_pandas_across_leap_years_and_centuries():
    dates = pd.date_range("1895-01-01", "2105-01-01", freq="23h", unit="s")
    seconds = dates.astype("int64").to_numpy(float)
    expected = np.transpose(
        [dates.hour, dates.day_of_week, dates.day, 31 * (dates.month - 1) + dates.day]
    )
    features = tuple(create_calendar_feature(0, field) for field in CALENDAR_FIELDS)
    kernel = Sum(Formula("laplacian", np.ones(4), map=features).terms)
    assert_array_equal(leaves.compute_features(kernel, seconds[:, None], 2), expected)
    assert_array_equal(np.transpose(compute_calendar_fields(seconds, np.floor)), expected)
    assert_array_equal(leaves.compute_features(kernel, np.array([[np.nan]]), 1), [[-1] * 4])

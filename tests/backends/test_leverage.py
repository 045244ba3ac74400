"""Estimated ridge leverage scores against exact ones, at the ridge that the estimate chose."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import problems
import reference
from kernpress.backends import extension
from kernpress.backends.local import LocalRows
from kernpress.model.kernel import Formula

pytestmark = pytest.mark.usefixtures("isa")

# Normal rows thin out towards the edge, so that their scores span decades.
X = np.random.default_rng(0).standard_normal((1200, 3))


def estimate(kernel, weights, m=60, seed=0):
    rows = LocalRows(X, Formula(kernel, np.full(3, 0.1)), 2, weights=weights)
    return extension.core.estimate_leverage(rows, m, seed)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "matern32", "polynomial"])
def test_scores_track_exact_ones(kernel, weighted):
    w = problems.draw_weights(len(X)) if weighted else np.ones(len(X))
    scores, ridge = estimate(kernel, w if weighted else None)
    K = reference.kernel_matrix(X, kernel=kernel, gamma=0.1) * np.sqrt(np.outer(w, w))
    exact = reference.ridge_leverage_scores(K, ridge)

    assert np.all((scores >= 0) & (scores <= 1))
    assert np.all(scores[w == 0] == 0)
    scores, exact = scores[w > 0], exact[w > 0]
    # Sampling needs every score within a modest factor, and above all none far too low.
    assert np.min(scores / exact) > 1 / 3
    assert scores.sum() < 3 * exact.sum()
    assert np.corrcoef(np.log(scores), np.log(exact))[0, 1] > 0.9


def test_scaling_the_weights_scales_only_the_ridge():
    w = problems.draw_weights(len(X))
    scores, ridge = estimate("rbf", w)
    scaled_scores, scaled_ridge = estimate("rbf", 1024 * w)
    assert_allclose(scaled_scores, scores)
    assert scaled_ridge == pytest.approx(1024 * ridge)

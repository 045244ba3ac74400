"""Ridge regression on sparse documents, against the dense normal equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from kernpress.backends.text import solve_sparse_ridge


def test_each_column_solves_its_own_weighted_problem():
    rng = np.random.default_rng(0)
    X = sparse.random_array((40, 60), density=0.1, format="csr", rng=rng)
    # Eleven problems fill one pack of eight and part of another.
    targets, weights = rng.normal(size=(40, 11)), rng.integers(3, size=(40, 11)).astype(float)
    targets[:, 3] = 0
    solutions, dense = solve_sparse_ridge(X, targets, weights, 0.2, 1e-12, 200, 2), X.toarray()
    for solution, y, w in zip(solutions.T, targets.T, weights.T, strict=True):
        expected = np.linalg.solve(dense.T * w @ dense + 0.2 * np.eye(60), dense.T @ (w * y))
        assert_allclose(solution, expected, atol=1e-9)
    with pytest.raises(ValueError, match="40 rows"):
        solve_sparse_ridge(X, targets[1:], weights, 0.2, 1e-12, 200, 2)

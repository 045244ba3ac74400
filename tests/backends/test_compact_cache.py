"""Kernel values that a solve on every row keeps in 16 bits."""

import numpy as np
from numpy.testing import assert_array_equal

from kernpress.backends.local import LocalRows
from kernpress.backends.records import SolveSettings
from kernpress.model.kernel import Formula
from reference import kernel_matrix, rmse

# Half of the kernel matrix then takes just over 512 MiB in float32, and the rows count as wide.
ROW_COUNT, COLUMN_COUNT = 16_400, 104
# The kernel is so narrow that most of its values are under half of a 16-bit spacing.
GAMMA, TOLERANCE = 0.06, 0.002


def solve_all_rows(X, y, spare_bytes):
    rows = LocalRows(X, Formula("rbf", np.full(COLUMN_COUNT, GAMMA)), 2, y[:, None])
    settings = SolveSettings(False, "auto", TOLERANCE, 100, 0, spare_bytes=spare_bytes)
    solve, *_ = rows.all_rows_solver(settings)
    (coefficients, report), fitted, _ = solve(np.ones(1), np.ones(ROW_COUNT), y[:, None])
    assert report["converged"] and report["precision"] == "float32"
    return coefficients[:-1, 0], fitted[:, 0]


def test_rounded_values_keep_the_fit_within_tol_whatever_memory_is_free():
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, COLUMN_COUNT))
    # Rows sorted by class would add up any bias in the rounding errors.
    y = np.repeat([-1.0, 1.0], ROW_COUNT // 2)
    coefficients, fitted = solve_all_rows(X, y, 10**9)
    expected = kernel_matrix(X[::40], X, gamma=GAMMA) @ coefficients
    assert rmse(fitted[::40], expected) <= TOLERANCE / 2 * rmse(fitted, y)
    assert_array_equal(solve_all_rows(X, y, 10**7)[0], coefficients)

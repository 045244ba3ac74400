"""The period search, and the features that a named kernel gets."""

import numpy as np
import pandas as pd
import pytest

from kernpress import KernelRegressor
from kernpress.fitting.kernel_learning.periodogram import find_candidate_periods
from kernpress.kernels import Periodic


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spacing", ["regular", "subsampled", "irregular"])
@pytest.mark.parametrize("period", [7, 29.53, 4000])
def test_the_first_candidate_is_the_period_at_any_cycle_count(period, spacing, seed):
    rng = np.random.default_rng(seed)
    x = {
        "regular": rng.permutation(20_000).astype(float),
        "subsampled": rng.permutation(100_000)[:3000].astype(float),
        "irregular": rng.uniform(0, 20_000, 3000),
    }[spacing]
    y = np.sin(2 * np.pi * x / period) + 1e-4 * x + rng.normal(0, 0.5, len(x))
    drift_in_cycles = np.ptp(x) * abs(1 / find_candidate_periods(x, y)[0] - 1 / period)
    assert drift_in_cycles < 1 / 8


@pytest.mark.parametrize(("seed", "row_count"), [(0, 9000), (1, 40_000)])
def test_a_weekly_cycle_is_forecast_after_more_than_1000_cycles(seed, row_count):
    day = np.arange(row_count + 100.0)[:, None]
    expected = np.sin(2 * np.pi * day[:, 0] / 7)
    y = expected + np.random.default_rng(seed).normal(0, 0.2, len(day))
    model = KernelRegressor(Periodic(), n_components=30, random_state=seed)
    model.fit(day[:row_count], y[:row_count])
    np.testing.assert_allclose(model.predict(day[row_count:]), expected[row_count:], atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_given_gamma_does_not_read_the_codes_of_rare_levels_as_numbers(seed):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.repeat(np.arange(200), 2))
    X, y = pd.DataFrame({"level": pd.Categorical(codes)}), rng.normal(size=400)
    predictions = KernelRegressor("rbf", gamma=0.1, alpha=1.0).fit(X, y).predict(X)
    # All levels are equally far apart and equally frequent, so all means shrink by one factor.
    means = (np.bincount(codes, y) / 2)[codes]
    assert np.corrcoef(predictions, means)[0, 1] == pytest.approx(1, abs=1e-9)

"""The default kernel continues a trend in a date only if the data shows one."""

import numpy as np
import pandas as pd

from kernpress import KernelRegressor

DATES = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=6000, freq="h")})
TRAINING_COUNT = 600


def forecast_last_value(y):
    return KernelRegressor(random_state=0).fit(DATES[:TRAINING_COUNT], y).predict(DATES[-1:])[0]


def test_forecasts_of_random_walks_stay_as_close_as_the_walks_do():
    """After m steps, a walk has moved by √m. A slope by chance would move it by m/√600."""
    walks = np.random.default_rng(0).normal(size=(8, TRAINING_COUNT)).cumsum(axis=1)
    changes = [forecast_last_value(walk) - walk[-1] for walk in walks]
    assert np.median(np.abs(changes)) < 0.675 * np.sqrt(len(DATES) - TRAINING_COUNT)


def test_a_steady_trend_continues_far_beyond_the_data():
    y = 0.01 * np.arange(TRAINING_COUNT) + np.random.default_rng(0).normal(size=TRAINING_COUNT)
    assert abs(forecast_last_value(y) / (0.01 * len(DATES)) - 1) < 0.15

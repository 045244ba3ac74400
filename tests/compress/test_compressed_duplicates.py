"""Duplicate rows do not make `compress` exceed its tolerance."""

import numpy as np

from kernpress import KernelRegressor, compress


def test_a_rough_model_of_repeated_rows_stays_within_tol_on_new_rows():
    rng = np.random.default_rng(1)
    X = rng.uniform(size=(6600, 2))
    y = np.sin(25 * X[:, 0]) * np.sin(25 * X[:, 1]) + 0.1 * rng.normal(size=len(X))
    repeated = X[:600].repeat(5, axis=0), y[:600].repeat(5)
    model = KernelRegressor("matern12", random_state=0).fit(*repeated)
    small = compress(model, *repeated, tol=0.01)
    before, after = (np.mean((each.predict(X[600:]) - y[600:]) ** 2) for each in (model, small))
    assert np.sqrt(after / before) < 1.01

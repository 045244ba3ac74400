"""Algorithm 1 refuses rows that its kernel would normalise."""

import numpy as np
import pytest

from kernpress import CompressedKernelRegressor


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kernel", ["composed", "multinomial"])
def test_rows_outside_the_unit_ball_raise_an_error_whose_remedies_work(kernel, seed):
    rng = np.random.default_rng(seed)
    X, norms = rng.normal(size=(200, 3)), rng.uniform(2, 10, 200)
    X *= (norms / np.linalg.norm(X, axis=1))[:, None]
    y = norms / 10
    model = CompressedKernelRegressor(kernel, epsilon=0.02, norm_bound=10, random_state=0)
    for method in (model.fit, model.select):
        with pytest.raises(ValueError, match=rf"unit ball.* 200 rows.* {norms.max():.6g}.*divide"):
            method(X, y)
    assert model.fit(X / 10, y).score(X / 10, y) > 0.5
    assert model.set_params(gamma=1 / 10**2).fit(X, y).score(X, y) > 0.5


def test_rows_normalized_in_float32_are_accepted():
    X = np.random.default_rng(0).normal(size=(100, 20)).astype(np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    assert np.linalg.norm(X.astype(float), axis=1).max() > 1
    CompressedKernelRegressor(norm_bound=1, random_state=0).fit(X, np.abs(X[:, 0]))

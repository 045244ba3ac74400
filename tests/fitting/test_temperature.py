"""The logit scale of one fit, against a bounded search on the loss's own values."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from kernpress.fitting.calibration.blend import fit_blend_weights
from kernpress.model.losses.base import LossOptions
from kernpress.model.losses.classes import Logistic, Multinomial


@pytest.mark.parametrize("unit", [1e-6, 0.01, 1, 100])
@pytest.mark.parametrize("signal", [-1, 0.3, 2, 50])
@pytest.mark.parametrize(("loss_type", "k"), [(Logistic, 1), (Logistic, 3), (Multinomial, 40)])
def test_scale_minimises_the_smoothed_log_loss(loss_type, k, signal, unit):
    rng, m, loss = np.random.default_rng(0), 200, loss_type(LossOptions(True))
    is_true = np.eye(k)[rng.integers(k, size=m)] if loss.is_joint else rng.integers(2, size=(m, k))
    y, weights = 2.0 * is_true - 1, rng.uniform(1, 2, m)
    scores = unit * (signal * y + rng.normal(size=(m, k)))
    uniform = 1 / k if loss.is_joint else 1 / 2
    smoothing = ((is_true - uniform) * scores).sum(axis=1) / (m + 2)

    def compute_loss(log_scale):
        scale = np.exp(log_scale)
        values = loss.compute_value(scale * scores, y) + scale * smoothing
        return np.average(values, weights=weights)

    bounds = np.log([1e-3, 1e4])
    expected = minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 1e-9}).x
    (scale,) = fit_blend_weights(loss, [scores], y, weights, np.ones(m))
    assert np.log(scale) == pytest.approx(expected, abs=1e-4)

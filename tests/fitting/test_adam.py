"""Adam against Algorithm 1 of Kingma and Ba (2015), with beta1 = 0.8 and beta2 = 0.95."""

import numpy as np
from numpy.testing import assert_allclose

from kernpress.fitting.adam import Adam


def test_first_two_updates_match_the_formulas_of_the_paper():
    optimizer = Adam(learning_rate=0.1, step_count=10, epsilon=0.5)
    # m = 0.2 g and v = 0.05 g², so the bias-corrected moments are g and g².
    first_update = optimizer.compute_update(np.array([2.0, -1.0]))
    assert_allclose(first_update, [0.1 * 2 / 2.5, 0.1 * -1 / 1.5], rtol=1e-14)

    # m = 0.8 (0.4, -0.2) + 0.2 (1, 3), and v = 0.95 (0.2, 0.05) + 0.05 (1, 9).
    first_moment = np.array([0.52, 0.44]) / (1 - 0.8**2)
    second_moment = np.array([0.24, 0.4975]) / (1 - 0.95**2)
    expected = 0.1 * first_moment / (np.sqrt(second_moment) + 0.5)
    assert_allclose(optimizer.compute_update(np.array([1.0, 3.0])), expected, rtol=1e-14)


def test_learning_rate_decays_linearly_over_the_second_half():
    # Under a constant gradient, each update equals the learning rate.
    optimizer = Adam(learning_rate=2.0, step_count=8, epsilon=0.0)
    updates = [optimizer.compute_update(np.array([7.0]))[0] for _ in range(8)]
    assert_allclose(updates, [2, 2, 2, 2, 2, 1.5, 1, 0.5], rtol=1e-14)


def test_shared_second_moment_preserves_the_direction_of_each_row():
    optimizer = Adam(learning_rate=1.0, step_count=10, epsilon=1e-150, shared_axis=1)
    update = optimizer.compute_update(np.array([[3.0, -4.0], [50.0, 120.0], [0.0, 0.0]]))
    assert_allclose(update, [[3 / 5, -4 / 5], [5 / 13, 12 / 13], [0, 0]], rtol=1e-14)

"""Seeded regression problems. Each call returns fresh arrays: X, y, X_test, y_test.

Noise is added to the training targets only.
"""

import numpy as np


def _sample_problem(target, n, d, noise, seed):
    rng = np.random.default_rng(seed)
    X, X_test = rng.uniform(-1, 1, (n, d)), rng.uniform(-1, 1, (300, d))
    return X, target(X) + noise * rng.standard_normal(n), X_test, target(X_test)


def _compute_wave(X):
    return np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])


def sample_wave(n=500, noise=0.0, seed=0):
    """A wave on the square [-1, 1]^2."""
    return _sample_problem(_compute_wave, n, 2, noise, seed)


def sample_smooth_target(n=2000, seed=0):
    """A noise-free target on [-1, 1]^3 that RBF with gamma 0.5 can fit to about six digits."""
    return _sample_problem(lambda X: np.sin(X[:, 0] + X[:, 1]) * np.cos(X[:, 2]), n, 3, 0.0, seed)


def sample_noisy_target(n=300, d=5, seed=0):
    """A noisy target on [-1, 1]^d whose mean is far from zero, so that the intercept matters."""
    return _sample_problem(lambda X: 2 + _compute_wave(X) + X[:, -1] ** 2, n, d, 0.1, seed)


def sample_rare_clusters(n=10_000, seed=0):
    """The wave, with four far clusters that each hold 0.1% of the rows and their own target."""
    rng = np.random.default_rng(seed)
    centres = np.array([[10, 0], [-10, 0], [0, 10], [0, -10]])
    cluster = np.repeat(np.arange(4), n // 1000)

    def draw_rows():
        X = rng.uniform(-1, 1, (n, 2))
        y = _compute_wave(X)
        rows = rng.choice(n, len(cluster), replace=False)
        X[rows] = centres[cluster] + 0.3 * X[rows]
        y[rows] = np.array([5, -5, 4, -4])[cluster]
        return X, y

    X, y = draw_rows()
    return X, y + 0.02 * rng.standard_normal(n), *draw_rows()


def draw_weights(n, seed=0):
    """Weights spread over two decades, with every seventh zero."""
    w = 10 ** np.random.default_rng(seed).uniform(-1, 1, n)
    w[::7] = 0
    return w


def create_outputs(X, y, count, seed=0):
    """Several targets that differ in shape and offset, the first being y."""
    directions = np.random.default_rng(seed).standard_normal((X.shape[1], count - 1))
    return np.column_stack([y, np.sin(X @ directions) + np.arange(1, count)])

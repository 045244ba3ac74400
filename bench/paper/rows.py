"""The generated rows and labels that the paper's pictures share."""

import numpy as np

from kernpress import networks, theory

POWER, RATE = 4, 1
# Uniform noise keeps labels in a known range without the bias of clipping them.
NOISE = 0.1
Y_RANGE = (-NOISE, 1 + NOISE)


def arcs(n, d, seed):
    return networks.sphere_data(n, d, p=POWER, random_state=seed)


def one_arc(n, d, seed):
    return networks.sphere_data(n, d, rate=RATE, random_state=seed)


def whole_sphere(n, d, seed):
    X = np.random.default_rng([seed, 1]).standard_normal((n, d))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def noisy(clean, seed):
    return clean + np.random.default_rng([seed, 2]).uniform(-NOISE, NOISE, len(clean))


def relu_labels(X):
    """Noisy labels of a single ReLU, rescaled to [0, 1]."""
    teacher = networks.NetworkClass("relu").draw(X.shape[1], positive=True, random_state=1)
    return (noisy(teacher(X), 0) + NOISE) / (1 + 2 * NOISE)


def polynomial_envelope(eigenvalues):
    """The decay i^-POWER with the least constant that covers these eigenvalues."""
    i = np.arange(1, len(eigenvalues) + 1)
    return theory.PolynomialDecay(POWER, np.max(np.log(eigenvalues) + POWER * np.log(i)))


def exponential_envelope(eigenvalues):
    i = np.arange(1, len(eigenvalues) + 1)
    return theory.ExponentialDecay(RATE, np.max(np.log(eigenvalues) + RATE * i))

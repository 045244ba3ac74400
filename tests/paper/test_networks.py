"""Norm bounds, approximation errors, random networks and sphere data."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.special import expit

from kernpress import theory
from kernpress.networks import NetworkClass, sphere_data
from kernpress.paper.networks.polynomials import relu_polynomial, sigmoid_polynomial
from reference import kernel_matrix, rmse

SIGMA = {"relu": lambda x: np.maximum(x, 0), "sigmoid": expit}
CASES = [
    (NetworkClass("relu"), 0.03, "multinomial"),
    (NetworkClass("relu"), 0.11, "composed"),
    (NetworkClass("relu", 1, 2, 1.5), 0.2, "multinomial"),
    (NetworkClass("relu", 2, 1, 1), 0.25, "composed"),
    (NetworkClass("sigmoid", 1, 1, 4), 0.007, "multinomial"),
    (NetworkClass("sigmoid", 1, 2, 3), 0.001, "composed"),
    (NetworkClass("sigmoid", 2, 2, 2), 0.02, "composed"),
    (NetworkClass("sigmoid", 3, 1, 1), 0.02, "composed"),
]


def on_sphere(n, d, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, d))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def evaluate(polynomial, x):
    return x[..., None] ** polynomial.powers @ (polynomial.signs * np.exp(polynomial.log_sizes))


def approximant(network, embedding, X):
    values = X @ network.weights[0].T
    for polynomial, layer in zip(embedding.polynomials, network.weights[1:], strict=True):
        values = evaluate(polynomial, values) @ layer.T
    return values[:, 0]


@pytest.mark.parametrize("radius", [0.3, 1, 5])
@pytest.mark.parametrize(
    ("activation", "series", "tolerance"),
    [("relu", relu_polynomial, 0.08), ("sigmoid", sigmoid_polynomial, 1e-5)],
)
def test_polynomials_err_by_what_they_state(activation, series, tolerance, radius):
    polynomial, x = series(radius, tolerance), np.linspace(-radius, radius, 4001)
    worst = np.abs(evaluate(polynomial, x) - SIGMA[activation](x)).max()
    assert 0.8 * polynomial.error < worst <= polynomial.error * (1 + 1e-9)
    assert polynomial.error <= tolerance


def test_relu_norm_equals_exact_arithmetic_at_high_degree():
    embedding = NetworkClass("relu").embed(0.001)
    degree = embedding.kernel_params["degree"]
    before, chebyshev = np.zeros((2, degree + 1), dtype=object)
    before[0] = chebyshev[1] = 1
    even_part = before * Fraction(1)
    for order in range(2, degree + 1):
        before, chebyshev = chebyshev, 2 * np.roll(chebyshev, 1) - before
        if order % 2 == 0:
            even_part += chebyshev * Fraction(-2 * (-1) ** (order // 2), order**2 - 1)
    exact = np.log(float(sum(even_part**2)) / np.pi**2 + 0.25)
    assert exact <= embedding.log_norm_bound < exact + 1e-5


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(("networks", "error", "kernel"), CASES)
def test_stated_norm_and_error_bound_the_true_ones(networks, error, kernel, width):
    embedding = networks.embed(error, kernel=kernel)
    network = networks.draw(3, width, positive=True, random_state=width)
    X = on_sphere(500, 3) * np.random.default_rng(1).random((500, 1)) ** 0.2
    values = approximant(network, embedding, X)
    assert np.abs(values - network(X)).max() <= embedding.error <= error
    # The least squared norm of an interpolant, which tends to the true one from below.
    K = kernel_matrix(X, **embedding.kernel_params)
    norm = values @ np.linalg.solve(K + 1e-11 * np.eye(len(X)), values)
    assert norm <= embedding.norm_bound
    assert K.max() <= embedding.kernel_bound
    if networks.depth == width == 1:
        assert norm > 0.9 * embedding.norm_bound


@pytest.mark.parametrize("activation", SIGMA)
@pytest.mark.parametrize(("depth", "W", "T"), [(1, 1, 1), (2, 5, 0.5), (4, 3, 2), (3, 0.5, 4)])
@pytest.mark.parametrize("width", [1, 5])
def test_drawn_networks_lie_in_their_class(activation, depth, W, T, width):
    network = NetworkClass(activation, depth, W, T).draw(3, width, random_state=0)
    first, *later = network.weights
    X = on_sphere(2000, 3)
    values = X @ first.T
    assert len(later) == depth and np.linalg.norm(first, axis=1) == pytest.approx(T)
    for layer in later:
        assert np.abs(values).max() <= T + 1e-12 and np.abs(layer).sum(axis=1).max() <= W + 1e-12
        values = SIGMA[activation](values) @ layer.T
    np.testing.assert_allclose(network(X), values[:, 0])


def test_decay_asked_for():
    shallow = NetworkClass.one_hidden_layer("relu", 9)
    deep = NetworkClass.one_hidden_layer("relu", 9, linear_output=False)
    assert shallow.paper_decay(0.1) == pytest.approx(9 / 0.1)
    assert deep.paper_decay(0.1) == pytest.approx(4 * 9**3 / 0.1**2)
    sigmoids = NetworkClass.one_hidden_layer("sigmoid", 9)
    assert sigmoids.paper_decay(0.1) == pytest.approx(3 * np.log(30))
    embedding = shallow.embed(0.1)
    assert embedding.norm_bound ** (1 / embedding.required_decay(3)) == pytest.approx(3)
    assert deep.embed(0.1).norm_bound == np.inf > deep.embed(0.1).log_norm_bound


def log_spectrum(X, **kernel):
    eigenvalues = np.linalg.eigvalsh(kernel_matrix(X, **kernel))[::-1]
    return np.log(eigenvalues[eigenvalues > 1e-13 * eigenvalues[0]])


@pytest.mark.parametrize("p", [1, 2, 4, 8])
@pytest.mark.parametrize("kernel", [{"kernel": "composed"}, {"kernel": "multinomial", "degree": 4}])
def test_polynomial_decay_is_as_asked(p, kernel):
    X, i = sphere_data(1200, 41, p=p, random_state=0), np.arange(5, 31)
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1)
    exponent = np.polyfit(np.log(i), log_spectrum(X, **kernel)[i - 1], 1)[0]
    assert -exponent == pytest.approx(p, rel=0.1)


@pytest.mark.parametrize(("rate", "depth"), [(0.7, 1), (1, 1), (3, 1), (1, 3)])
def test_exponential_decay_is_as_asked(rate, depth):
    X = sphere_data(600, 4, rate=rate, depth=depth, random_state=0)
    logs = log_spectrum(X, kernel="composed", depth=depth)
    assert -np.polyfit(np.arange(len(logs)), logs, 1)[0] == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize(
    ("networks", "kernel", "y_range"),
    [
        (NetworkClass("relu"), "multinomial", (0, 1)),
        (NetworkClass("sigmoid", 2, 1, 2), "composed", (-1, 1)),
    ],
)
def test_learner_competes_with_the_teacher(networks, kernel, y_range):
    X = on_sphere(1500, 3)
    clean = networks.draw(3, 2, positive=True, random_state=0)(X)
    y = np.clip(clean + np.random.default_rng(0).normal(0, 0.05, len(X)), *y_range)
    embedding = networks.embed(0.05)
    model = embedding.learner(0.02, y_range=y_range, n_jobs=1, random_state=0)
    predicted = model.fit(X[:1000], y[:1000]).predict(X[1000:])
    assert model.kernel == kernel
    assert rmse(predicted, clean[1000:]) < 0.04


def test_learner_pays_for_the_shift_of_the_targets():
    embedding = NetworkClass("sigmoid").embed(0.01, kernel="composed")
    expected = ((embedding.norm_bound**0.5 + 3 * 2**0.5) / 4) ** 2
    assert np.exp(embedding.learner(0.1, y_range=(-3, 1)).log_norm_bound) == pytest.approx(expected)


def test_lemma_15_bounds_a_real_fit():
    X = sphere_data(1500, 3, rate=3, random_state=0)
    y = np.random.default_rng(0).random(len(X))
    embedding = NetworkClass("sigmoid").embed(0.01, kernel="composed")
    model = embedding.learner(0.5, schedule="paper", n_jobs=1, random_state=0).fit(X, y)
    ball = {"log_norm_bound": embedding.log_norm_bound}
    plan = theory.schedule(0.5, n=len(X), kind="paper", **ball)
    eigenvalues = np.linalg.eigvalsh(kernel_matrix(X, kernel="composed")) / len(X) + plan.gamma
    dimension = np.sum(eigenvalues / (eigenvalues + plan.eta))
    size = theory.compression_size(0.5, delta=0.05, log_dimension=np.log(dimension), **ball)
    assert len(model.support_) <= size.landmarks
    assert model.n_bits_ <= len(model.support_) * size.bits_per_coefficient + 6


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("activation", lambda: NetworkClass("tanh")),
        ("depth", lambda: NetworkClass("relu", 0)),
        ("W", lambda: NetworkClass("relu", W=0)),
        ("kernel", lambda: NetworkClass("relu", 2).embed(0.1, kernel="multinomial")),
        ("error", lambda: NetworkClass("relu").embed(1e-300)),
        ("error", lambda: NetworkClass("sigmoid", 40, 1e6, 1e6).embed(0.1)),
        ("X", lambda: NetworkClass("relu").draw(3)(np.ones((2, 4)))),
        ("y_range", lambda: NetworkClass("relu").embed(0.1).learner(0.1, y_range=None)),
        ("rate", lambda: sphere_data(10, 3, rate=0.1)),
        ("exactly one of p and rate", lambda: sphere_data(10, 3)),
    ],
)
def test_bad_arguments_are_named(name, call):
    with pytest.raises(ValueError, match=f"^{name} must"):
        call()

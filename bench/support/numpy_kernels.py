"""Each kernel as a careful NumPy user would write it: one product, then work in place.

degree is 3, and coef0 and depth are 1.
"""

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils.extmath import row_norms, safe_sparse_dot

# Matérn kernels are a polynomial in a = √(2ν)·r, times exp(−a).
MATERN = {"matern12": (1, ()), "matern32": (3, (1, 1)), "matern52": (5, (1 / 3, 1, 1))}


def _negated_squares(X, Z, gamma, dtype):
    """block(rows, out) for −gamma·‖x − z‖²."""
    x_norms, z_norms = row_norms(X, squared=True), row_norms(Z, squared=True)
    if issparse(X):
        right = (2 * gamma * Z).T.tocsr()

        def block(rows, out):
            product = safe_sparse_dot(X[rows], right, dense_output=True)
            np.subtract(product, gamma * z_norms, out=out)
            return np.subtract(out, gamma * x_norms[rows, None], out=out)

        return block
    # Two extra columns carry the squared norms, so one product gives the whole exponent.
    left = np.column_stack([X, x_norms, np.ones(len(X), X.dtype)]).astype(dtype, copy=False)
    right = (gamma * np.vstack([2 * Z.T, -np.ones(len(Z)), -z_norms])).astype(dtype)
    return lambda rows, out: np.matmul(left[rows], right, out=out)


def _matern(negated_squares, polynomial):
    a = np.sqrt(np.abs(negated_squares, out=negated_squares), out=negated_squares)
    factor = _horner(polynomial, a) if polynomial else None
    np.exp(np.negative(a, out=a), out=a)
    return np.multiply(a, factor, out=a) if polynomial else a


def _horner(coefficients, t):
    total = coefficients[0] * t
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= t
    total += coefficients[-1]
    return total


def _relu(cosine, kernel):
    np.clip(cosine, -1, 1, out=cosine)
    angle_term = np.arccos(-cosine)
    angle_term *= cosine
    angle_term *= 2 if kernel == "ntk" else 1
    np.subtract(1, np.square(cosine, out=cosine), out=cosine)
    return np.add(np.sqrt(cosine, out=cosine), angle_term, out=cosine)


def evaluator(kernel, X, Z, gamma, dtype):
    """block(rows, out), which returns K(X[rows], Z) and may use `out` for it."""
    if kernel == "laplacian":
        return lambda rows, out: np.exp(-gamma * manhattan_distances(X[rows], Z), out=out)
    if kernel == "rbf":
        exponent = _negated_squares(X, Z, gamma, dtype)
        return lambda rows, out: np.exp(exponent(rows, out), out=out)
    if kernel in MATERN:
        twice_nu, polynomial = MATERN[kernel]
        squares = _negated_squares(X, Z, twice_nu * gamma, dtype)
        return lambda rows, out: _matern(squares(rows, out), polynomial)

    X, Z = ((A * (1 if kernel == "linear" else gamma**0.5)).astype(dtype) for A in (X, Z))
    x_lengths, z_lengths = row_norms(X)[:, None], row_norms(Z)[:, None]
    if kernel in ("multinomial", "composed"):
        X, Z = X / np.maximum(x_lengths, 1), Z / np.maximum(z_lengths, 1)
    elif kernel in ("arccos", "ntk"):
        X, Z = X / x_lengths, Z / z_lengths

    def block(rows, out):
        t = np.matmul(X[rows], Z.T, out=out)
        if kernel == "polynomial":
            t += 1
            t *= t * t
        elif kernel == "multinomial":
            t = _horner((1, 1, 1, 1), t)
        elif kernel == "composed":
            np.reciprocal(np.subtract(2, t, out=t), out=t)
        elif kernel != "linear":
            _relu(t, kernel)
            t *= x_lengths[rows] / np.pi
            t *= z_lengths.T
        return t

    return block

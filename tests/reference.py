"""Dense float64 references, written from the definitions and sharing no code with kernpress."""

import numpy as np
import pandas as pd
from scipy.interpolate import make_interp_spline
from scipy.spatial.distance import cdist

DISTANCE_KERNELS = ["rbf", "matern12", "matern32", "matern52", "laplacian"]
DOT_KERNELS = ["polynomial", "linear", "multinomial", "composed", "arccos", "ntk"]
KERNELS = DISTANCE_KERNELS + DOT_KERNELS


def kernel_matrix(X, Z=None, *, kernel="rbf", gamma=1.0, degree=3, coef0=1.0, depth=1):
    X = np.asarray(X, dtype=np.float64)
    Z = X if Z is None else np.asarray(Z, dtype=np.float64)
    gamma = np.full(X.shape[1], gamma, dtype=np.float64)
    if kernel == "linear":
        return X @ Z.T
    if kernel == "laplacian":
        return np.exp(-cdist(X, Z, "cityblock", w=gamma))
    if kernel == "categorical":
        return np.exp(-((X[:, None] != Z) @ gamma))
    if kernel == "tanimoto":
        L, S = cdist(X, Z, "cityblock", w=gamma), np.add.outer(abs(X) @ gamma, abs(Z) @ gamma)
        return np.divide(S - L, S + L, out=np.ones_like(S), where=S > 0)
    if kernel in DISTANCE_KERNELS:
        # cdist subtracts before it squares, so nothing cancels.
        return _radial(cdist(X, Z, "euclidean", w=gamma), kernel)

    X, Z = X * np.sqrt(gamma), Z * np.sqrt(gamma)
    if kernel == "polynomial":
        return (X @ Z.T + coef0) ** degree
    if kernel in ("arccos", "ntk"):
        return _relu_kernels(X, Z, depth)[kernel]
    t = _into_unit_ball(X) @ _into_unit_ball(Z).T
    if kernel == "multinomial":
        return sum(t**j for j in range(degree + 1))
    assert kernel == "composed", kernel
    for _ in range(depth):
        t = 1 / (2 - t)
    return t


def _radial(r, kernel):
    if kernel == "rbf":
        return np.exp(-(r**2))
    if kernel == "matern12":
        return np.exp(-r)
    if kernel == "matern32":
        return (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r)
    return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r)


def _into_unit_ball(X):
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)


def _relu_kernels(X, Z, depth):
    norms = np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Z, axis=1))
    nngp = ntk = X @ Z.T / np.where(norms > 0, norms, 1)
    for _ in range(depth):
        u = np.clip(nngp, -1, 1)
        k0 = 1 - np.arccos(u) / np.pi
        nngp = u * k0 + np.sqrt(1 - u**2) / np.pi
        ntk = nngp + ntk * k0
    return {"arccos": norms * nngp, "ntk": norms * ntk}


def feature_values(x, kind, numbers):
    """One feature of the column x, in which NaN is a missing value."""
    if kind == "column":
        return x
    if kind == "level":
        return 1.0 * (x == numbers[0])
    if kind == "wave":
        return np.nan_to_num(np.sin(2 * np.pi * (x / numbers[0] + numbers[1])))
    if kind == "calendar":
        times = pd.to_datetime(x, unit="s")
        hours = (times - times.normalize()) / pd.Timedelta(hours=1)
        fields = hours, times.day_of_week, times.day, 31 * (times.month - 1) + times.day
        return np.nan_to_num(np.asarray(fields[int(numbers[0])], float), nan=-1)
    line = make_interp_spline(*np.split(np.asarray(numbers[1:]), 2), k=1)
    return np.where(np.isnan(x), numbers[0], line(np.nan_to_num(x)))


def mapped(X, features):
    columns = [feature_values(X[:, f.column], f.kind, f.numbers) for f in features]
    return np.reshape(columns, (len(features), len(X))).T


def sum_matrix(X, Z, kernel):
    """sum amplitude * prod factor(x, z), from the fields of a Sum."""
    K = np.zeros((len(X), len(Z)))
    for term, factors in kernel.terms:
        for f in factors:
            shape = dict(gamma=f.gamma, degree=f.degree, coef0=f.coef0, depth=f.depth)
            # Only as a factor does the linear kernel have a gamma.
            x = mapped(X, f.map) * (f.gamma if f.name == "linear" else 1)
            term = term * kernel_matrix(x, mapped(Z, f.map), kernel=f.name, **shape)
        K += term
    return K


class NystromRidge:
    """Minimise sum w (f(x) - y)^2 + alpha |f|^2 over the landmarks' span, plus a free intercept.

    Solved as least squares on [sqrt(w) C; sqrt(alpha W)], which neither squares the condition
    number nor inverts W, and so needs no jitter. `objective_` is the minimum for each output.
    """

    def __init__(self, landmarks, *, alpha, fit_intercept=True, **kernel_params):
        self.landmarks = landmarks
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.kernel_params = kernel_params

    def _columns(self, X):
        return kernel_matrix(X, self.landmarks, **self.kernel_params)

    def fit(self, X, y, sample_weight=None):
        C = self._columns(X)
        n, s = C.shape
        Y = np.asarray(y, dtype=np.float64).reshape(n, -1)
        w = np.ones(n) if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
        C_mean = self.fit_intercept * np.average(C, axis=0, weights=w)
        Y_mean = self.fit_intercept * np.average(Y, axis=0, weights=w)
        root_w = np.sqrt(w)[:, None]
        values, vectors = np.linalg.eigh(self._columns(self.landmarks))
        root_W = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T

        alphas = np.full(Y.shape[1], self.alpha, dtype=np.float64)
        coef, self.objective_ = np.empty((s, len(alphas))), np.empty(len(alphas))
        for alpha in np.unique(alphas):
            outputs = alphas == alpha
            A = np.vstack([root_w * (C - C_mean), np.sqrt(alpha) * root_W])
            B = np.vstack([root_w * (Y - Y_mean), np.zeros_like(coef)])[:, outputs]
            coef[:, outputs] = np.linalg.lstsq(A, B, rcond=1e-14)[0]
            self.objective_[outputs] = np.sum((A @ coef[:, outputs] - B) ** 2, axis=0)

        self.dual_coef_ = coef.reshape(s, *np.shape(y)[1:])
        self.intercept_ = (Y_mean - C_mean @ coef).reshape(np.shape(y)[1:])
        return self

    def predict(self, X):
        return self._columns(X) @ self.dual_coef_ + self.intercept_


def ridge_leverage_scores(K, ridge):
    """The diagonal of K (K + ridge I)^-1."""
    values, vectors = np.linalg.eigh(K)
    values = np.maximum(values, 0)
    return vectors**2 @ (values / (values + ridge))


def rmse(predicted, expected):
    assert np.shape(predicted) == np.shape(expected)
    return np.sqrt(np.mean((predicted - expected) ** 2))

"""Benchmark data: the standard split of real sets, and generated stand-ins for them."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from sklearn.feature_extraction.text import TfidfTransformer


@dataclass(frozen=True)
class Spec:
    """A set's shape, and RBF settings that suit its standardised columns."""

    rows: int
    columns: int
    gamma_times_d: float
    alpha_over_n: float

    @property
    def gamma(self):
        return self.gamma_times_d / self.columns

    def alpha(self, n):
        return self.alpha_over_n * n


SETS = {
    "kin40k": Spec(40_000, 8, 1.0, 1e-7),
    "protein": Spec(45_730, 9, 4.0, 1e-7),
    "sgemm": Spec(241_600, 14, 0.2, 1e-8),
    "pol": Spec(15_000, 26, 2.0, 1e-6),
    "bike": Spec(17_379, 13, 0.5, 1e-6),
    "california": Spec(20_433, 13, 1.0, 1e-6),
    "sarcos": Spec(4_449, 21, 0.2, 1e-6),
}


@dataclass(frozen=True)
class Split:
    """Float64 rows; targets are centred and in units of their training standard deviation."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def rmse(self, prediction):
        return float(np.sqrt(np.mean((prediction - self.y_test) ** 2)))


def split(X, y, *, standardise=True):
    """Shuffle, since several sets are sorted, and train on the first 80%."""
    order = np.random.default_rng(0).permutation(len(X))
    train, test = np.split(order, [int(0.8 * len(X))])

    def scaled(values):
        spread = values[train].std(axis=0)
        return (values - values[train].mean(axis=0)) / np.where(spread > 0, spread, 1)

    X, y = X.astype(np.float64), scaled(y.astype(np.float64))
    if standardise:
        X = scaled(X)
    return Split(X[train], y[train], X[test], y[test])


def load(name, directory=None, *, standardise=True):
    """Split `X` and `y` of `directory/name.npz`, or synthetic data if `directory` is None."""
    if directory is None:
        X, y = generate(SETS[name].rows, SETS[name].columns)
    else:
        with np.load(Path(directory) / f"{name}.npz") as arrays:
            X, y = arrays["X"], arrays["y"]
    return split(X, y, standardise=standardise)


def generate(n, d):
    """Gaussian rows and a noisy sum of waves. Temporaries hold one column, to keep peaks low."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = 0.3 * rng.standard_normal(n)
    for direction in rng.standard_normal((8, d)) / np.sqrt(d):
        y += np.sin(X @ direction + rng.uniform(0, 2 * np.pi))
    return X, y


def mixture(n, d, outputs=1):
    """n training rows as tables tend to be: clustered, correlated, of few degrees of freedom.

    Each output is a sum of waves, with noise of about a tenth of its spread.
    """
    rng = np.random.default_rng([n, d, outputs])
    rows, freedom = n + 5000, min(d, 6 + d // 16)
    hidden = rng.standard_normal((12, freedom))[rng.integers(12, size=rows)]
    hidden += rng.standard_normal((rows, freedom))
    X = np.tanh(hidden @ rng.standard_normal((freedom, d)) / (2 * np.sqrt(freedom)))
    X += 0.01 * rng.standard_normal((rows, d))
    waves = np.sin(hidden @ rng.standard_normal((freedom, 16)) / np.sqrt(2 * freedom) + range(16))
    y = waves @ rng.standard_normal((16, outputs)) + 0.2 * rng.standard_normal((rows, outputs))
    X, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (X, y.squeeze()))
    return Split(X[:n], y[:n], X[n:], y[n:])


def documents(n=20_000, d=50_000, length=120, topics=20):
    """Zipf-distributed words, some of them specific to a topic, which sets the target."""
    rng = np.random.default_rng(0)
    rows, chances = n + 5000, 1 / np.arange(1, d + 1)
    words = rng.choice(d, (rows, length), p=chances / chances.sum())
    topic = rng.integers(topics, size=rows)
    words[:, :30] = (words[:, :30] + 997 * (1 + topic[:, None])) % d
    indices = np.repeat(np.arange(rows), length), words.ravel()
    X = TfidfTransformer().fit_transform(csr_array((np.ones(rows * length), indices), (rows, d)))
    y = rng.normal(size=topics)[topic] + 0.3 * rng.normal(size=rows)
    y -= y.mean()
    return Split(X[:n], y[:n], X[n:], y[n:])


def raw_table(n, levels=200):
    """A frame (numbers with NaN, text of few and of many levels, a date) and its target."""
    data, rng = mixture(n, 8), np.random.default_rng(0)
    X = pd.DataFrame(data.X).add_prefix("x")
    X["x0"], X["x1"] = np.exp(X["x0"]), X["x1"].where(rng.random(n) > 0.1)
    days, y = rng.integers(1000, size=n), data.y + 0.2 * rng.normal(size=n)
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    for count in (3, 10, levels):
        level = (count * rng.random(n) ** 2).astype(int)
        X[f"text{len(X.columns)}"] = np.char.add("level ", level.astype(str))
        y += 0.3 * rng.normal(size=count)[level] * (1 + 0.5 * data.X[:, 2] * (count == 3))
    return X, y + 0.3 * (days % 7 < 2) + days / 2000


def letter(directory):
    with np.load(directory / "letter.npz") as arrays:
        X, y = arrays["X"], arrays["y"]
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [int(0.8 * len(X))])
    return X[train], y[train], X[test], y[test]


def fashion_mnist(directory):
    def read(name, header):
        return np.frombuffer(
            gzip.decompress((directory / name).read_bytes()), np.uint8, offset=header
        )

    parts = []
    for part in ("train", "t10k"):
        parts.append(read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784))
        parts.append(read(f"{part}-labels-idx1-ubyte.gz", 8))
    return parts


def draw_landmarks(X, s):
    """Draw s distinct rows: a repeated landmark would break the peers' Cholesky factors."""
    distinct = X if issparse(X) else np.unique(X, axis=0)
    return distinct[np.random.default_rng(0).choice(distinct.shape[0], s, replace=False)]

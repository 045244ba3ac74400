"""Fits with given parameters, over every size, kernel and kind of input."""

import contextlib
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
from scipy.sparse import issparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import kernpress
from bench.cells.contest import OURS, Cell, Tunable
from bench.support import datasets, peers

KERNELS = [
    "matern12",
    "matern32",
    "matern52",
    "laplacian",
    "polynomial",
    "multinomial",
    "composed",
    "arccos",
    "ntk",
]
# Falkon only wins with many landmarks, and needs the n×s matrix in memory to do so.
FALKON_LANDMARKS, FALKON_BYTES = 2048, 8e9


@dataclass(frozen=True)
class Shape:
    n: int = 20_000
    d: int = 12
    s: int = 1024
    outputs: int = 1
    kernel: str = "rbf"
    precision: str = "auto"
    landmarks: str = "given"
    weighted: bool = False
    sparse: bool = False

    def __str__(self):
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return " ".join(
            field.name if value is True else f"{field.name}={value}"
            for field, value in values
            if value != field.default or field.name in ("n", "d", "s")
        )

    def problem(self, data=None):
        if data is None and self.sparse:
            data = datasets.documents(self.n, self.d)
        data = data or datasets.mixture(self.n, self.d, self.outputs)
        landmarks = datasets.draw_landmarks(data.X[:100_000], self.s)
        weights = np.random.default_rng(0).exponential(size=self.n) if self.weighted else None
        gamma = 0.5 if self.sparse else 1 / self.d
        return peers.Problem(data, landmarks, gamma, 1e-6 * self.n, self.kernel, weights)

    def target(self):
        """The least speed-up that passes, and whether it counts in the geometric mean."""
        if self.s >= 1024 and self.n >= 10 * self.s and self.d <= 100 and self.outputs <= 10:
            return 3.0, True
        return 1.5 if self.s >= 1024 else 1.0, False

    def model(self, problem):
        # The peers have no unpenalised intercept; y is centred.
        return kernpress.KernelRegressor(
            self.kernel,
            gamma=problem.gamma,
            alpha=problem.alpha,
            n_components=self.s,
            landmarks=problem.landmarks if self.landmarks == "given" else self.landmarks,
            fit_intercept=False,
            precision=self.precision,
            random_state=0,
        )


def falkon_at(problem, error):
    with contextlib.suppress(RuntimeError):  # its factorisation can fail in float32
        if (iterations := peers.falkon_iterations(problem, error)) < peers.FALKON_MAX_ITER:
            return partial(peers.fit_falkon, problem, iterations)


def fit_peers(problem, precision="auto"):
    """Each peer that can win here. float32 counts where its test error is as low."""
    n, s = problem.data.X.shape[0], problem.landmarks.shape[0]
    problems = {"": problem}
    if precision != "float64":
        problems[", float32"] = replace(problem, dtype=np.float32)
    calls = {f"NumPy{name}": partial(peers.fit_numpy, each) for name, each in problems.items()}
    if issparse(problem.data.X):
        calls["Nystroem + Ridge"] = partial(peers.fit_sklearn, problem)
    elif (
        peers.falkon
        and problem.kernel in peers.FALKON_KERNELS
        and problem.weights is None
        and s >= FALKON_LANDMARKS
        and 8 * n * s <= FALKON_BYTES
    ):
        calls |= {
            f"Falkon{name}": Tunable(partial(falkon_at, each)) for name, each in problems.items()
        }
    return calls


def fit_cell(shape, ours, problem):
    return Cell({OURS: ours} | fit_peers(problem, shape.precision), problem.rmse, *shape.target())


def load_into_memory(shape, problem=None):
    problem = problem or shape.problem()
    model, data = shape.model(problem), problem.data
    return fit_cell(shape, lambda: model.fit(data.X, data.y, problem.weights).predict, problem)


def real(name, s, directory):
    data, spec = datasets.load(name, directory), datasets.SETS[name]
    shape = Shape(*data.X.shape, s, data.y[0].size)
    problem = replace(shape.problem(data), gamma=spec.gamma, alpha=spec.alpha(shape.n))
    return load_into_memory(shape, problem)


def fitting(models, data, target=1.0):
    calls = {name: partial(model.fit, data.X, data.y) for name, model in models.items()}
    return Cell(calls, lambda model: data.rmse(model.predict(data.X_test)), target)


def against(peer, n, d, kernel):
    """With as many landmarks as an exact solution needs."""
    data = datasets.mixture(n, d)
    given = {"kernel": kernel, "alpha": 0.1} | ({} if kernel == "linear" else {"gamma": 1 / d})
    models = {
        OURS: kernpress.KernelRegressor(**given, fit_intercept=False, random_state=0),
        peer.__name__: Ridge(0.1, fit_intercept=False) if peer is Ridge else peer(**given),
    }
    return fitting(models, data, Shape(n, d, d if peer is Ridge else n).target()[0])


def shapes():
    sizes = {
        64: (200, 2000, 20_000, 2_000_000),
        256: (1000, 20_000, 200_000),
        1024: (2000, 5000, 10_240, 50_000, 200_000, 2_000_000),
        2048: (5000, 20_480, 100_000, 500_000),
        4096: (10_000, 40_960, 150_000),
        8192: (20_000, 81_920),
    }
    yield from (Shape(n, s=s) for s, rows in sizes.items() for n in rows)
    for base in (Shape(s=256), Shape(), Shape(60_000, s=2048)):
        yield from (replace(base, d=d) for d in (1, 3, 32, 100, 784))
        yield from (replace(base, outputs=k) for k in (10, 100))
        yield from (replace(base, precision=name) for name in ("float32", "float64"))
        yield replace(base, weighted=True)
        yield replace(base, landmarks="auto")
    yield from (Shape(30_000, kernel=kernel) for kernel in KERNELS)
    yield from (Shape(d=d, s=s, sparse=True) for d in (784, 50_000) for s in (256, 2048))


def cells(options):
    for shape in shapes():
        yield f"fit {shape}", partial(load_into_memory, shape)
    for name in ("kin40k", "protein", "sgemm", "pol", "bike", "california") * bool(
        options.directory
    ):
        for s in (1024, 2048):
            yield f"fit {name} s={s}", partial(real, name, s, options.directory)
    for n, d in ((200, 1), (200, 12), (200, 784), (500, 12), (1000, 100), (2000, 12), (4000, 12)):
        yield f"exact fit n={n} d={d}", partial(against, KernelRidge, n, d, "rbf")
    for n, d in ((200, 12), (200_000, 12), (20_000, 784)):
        yield f"linear fit n={n} d={d}", partial(against, Ridge, n, d, "linear")

"""The other public features, each against the nearest thing that scikit-learn and NumPy offer."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from scipy import linalg, optimize
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline

import kernpress
from bench.cells.contest import OURS, Cell
from bench.cells.fits import Shape
from bench.support import datasets, peers
from kernpress.inspection.nystrom import PROBES

LBFGS_STEPS = 200


def gram(n, s, d, kernel, dtype):
    data = datasets.mixture(n, d)
    X, Z = data.X.astype(dtype), data.X_test[:s].astype(dtype)
    problem = peers.Problem(data, Z, 1 / d, 0, kernel, dtype=dtype)
    return Cell(
        {
            OURS: partial(
                kernpress.gram, X, Z, kernel=kernel, gamma=1 / d, precision=dtype.__name__
            ),
            "NumPy": lambda: next(problem.kernel_blocks(X, n))[1],
            "pairwise_kernels": partial(pairwise_kernels, X, Z, kernel, gamma=1 / d),
        }
    )


def transformer(n, s, d, dtype):
    X = datasets.mixture(n, d).X.astype(dtype)
    models = {
        OURS: kernpress.LeverageNystroem(n_components=s, random_state=0),
        "Nystroem": Nystroem(n_components=s, random_state=0),
    }
    calls = {name: partial(model.fit_transform, X) for name, model in models.items()}
    # The share of the kernel matrix's trace that the features miss.
    return Cell(calls, lambda F: abs(1 - np.einsum("ij,ij", F, F, dtype=float) / n))


def spectrum(n, s):
    problem = Shape(n, s=s).problem()

    def nystroem():
        """The eigenvalues, and the residual's norm on as many probes as `spectrum` takes."""
        F = Nystroem(gamma=gamma, n_components=s).fit_transform(X)
        residual = (
            pairwise_kernels(X[:PROBES], metric="rbf", gamma=gamma) - F[:PROBES] @ F[:PROBES].T
        )
        return linalg.eigvalsh(F.T @ F), linalg.eigvalsh(residual)[-1]

    X, gamma = problem.data.X, problem.gamma
    ours = partial(kernpress.spectrum, X, kernel="rbf", gamma=gamma, n_components=s, random_state=0)
    return Cell({OURS: ours, "Nystroem + eigvalsh": nystroem})


def fitted(shape):
    problem = shape.problem()
    return shape.model(problem).fit(problem.data.X, problem.data.y), problem


def compression(n, kept):
    model, problem = fitted(Shape(n, s=2048))
    data = problem.data

    def objective(flat):
        """The penalised training loss with the coefficients solved for, and its gradient."""
        moved = replace(problem, landmarks=flat.reshape(kept, -1))
        Z, W, C = moved.landmarks, moved.landmark_gram(), next(moved.kernel_blocks(data.X, n))[1]
        a = linalg.solve(C.T @ C + moved.alpha * W, C.T @ data.y, assume_a="pos")
        residual = C @ a - data.y
        gradient = 0
        for K, left, points in ((C, residual, data.X), (W, moved.alpha * a, Z)):
            sums = K.T @ np.column_stack([left, left[:, None] * points])
            gradient += 4 * moved.gamma * a[:, None] * (sums[:, 1:] - sums[:, :1] * Z)
        return residual @ residual + moved.alpha * a @ W @ a, gradient.ravel()

    def descent():
        start, options = problem.landmarks[:kept].ravel(), {"maxiter": LBFGS_STEPS}
        found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return peers.fit_numpy(replace(problem, landmarks=found.x.reshape(kept, -1)))

    def ours():
        return kernpress.compress(model, data.X, data.y, n_components=kept).predict

    return Cell({OURS: ours, "L-BFGS in NumPy": descent}, problem.rmse)


def certificate(n):
    model, problem = fitted(Shape())
    data, predict = datasets.mixture(n, 12), problem.predictor(model.dual_coef_)
    y = data.y.clip(-3, 3)

    def hoeffding():
        return np.mean((predict(data.X).clip(-3, 3) - y) ** 2) + 36 * np.sqrt(np.log(20) / (2 * n))

    def ours():
        return kernpress.certify_holdout(model, data.X, y, y_range=(-3, 3)).risk_bound

    return Cell({OURS: ours, "NumPy + Hoeffding": hoeffding}, float)


def files(s):
    model, problem = fitted(Shape(5000, s=s))
    peer = make_pipeline(Nystroem(n_components=s), Ridge()).fit(problem.data.X, problem.data.y)

    def round_trip(save, load, model):
        with tempfile.TemporaryDirectory() as directory:
            save(model, Path(directory) / "model")
            load(Path(directory) / "model")

    return Cell(
        {
            OURS: partial(round_trip, kernpress.save, kernpress.load, model),
            "joblib of Nystroem + Ridge": partial(round_trip, joblib.dump, joblib.load, peer),
        }
    )


def cells(options):
    for dtype in (np.float64, np.float32):
        precision = dtype.__name__
        for n, s, d, kernel in (
            (200, 64, 12, "rbf"),
            (20_000, 1024, 1, "rbf"),
            (20_000, 1024, 784, "rbf"),
            (5000, 1024, 100, "laplacian"),
        ):
            yield (
                f"gram n={n} d={d} s={s} {kernel} {precision}",
                partial(gram, n, s, d, kernel, dtype),
            )
        for n, s, d in ((200, 64, 12), (20_000, 64, 12), (20_000, 1024, 12), (20_000, 256, 784)):
            yield (
                f"LeverageNystroem n={n} d={d} s={s} {precision}",
                partial(transformer, n, s, d, dtype),
            )
    for n, s in ((2000, 256), (200_000, 1024)):
        yield f"spectrum n={n} s={s}", partial(spectrum, n, s)
    yield "compress n=20000 to 128", partial(compression, 20_000, 128)
    yield "certify_holdout n=100000", partial(certificate, 100_000)
    for s in (64, 2048):
        yield f"save and load s={s}", partial(files, s)

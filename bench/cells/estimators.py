"""The other estimators and kinds of fit."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, optimize, special
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline

import kernpress
from bench.cells.contest import OURS, Cell
from bench.cells.fits import Shape, fitting
from bench.support import datasets, peers


def classes_of(shape):
    """The problem of regressing on indicators, the classifier for it, and the labels."""
    problem = shape.problem()
    labels, truth = problem.data.y.argmax(axis=1), problem.data.y_test.argmax(axis=1)
    data = replace(problem.data, y=np.eye(shape.outputs)[labels])
    given = {"gamma": problem.gamma, "alpha": 0.1, "landmarks": problem.landmarks}
    model = kernpress.KernelClassifier("rbf", **given, random_state=0)
    return replace(problem, data=data, alpha=0.1), model, labels, truth


def classifier(shape):
    """Only kernpress also calibrates probabilities."""
    problem, model, labels, truth = classes_of(shape)
    calls = {OURS: lambda: model.fit(problem.data.X, labels).predict_proba}
    for name, dtype in (("NumPy", np.float64), ("NumPy, float32", np.float32)):
        calls[name] = partial(peers.fit_numpy, replace(problem, dtype=dtype))

    def error(scores):
        """Over the right answers, so that a few rows' luck stays under 0.5%."""
        return 1 / np.mean(scores(problem.data.X_test).argmax(axis=1) == truth)

    return Cell(calls, error, shape.target()[0])


def probabilities(shape):
    problem, model, labels, _ = classes_of(shape)
    X = problem.data.X
    scores = problem.predictor(model.fit(X, labels).dual_coef_)
    calls = {
        OURS: partial(model.predict_proba, X),
        "NumPy": lambda: special.softmax(scores(X) / model.temperature_, axis=1),
    }
    return Cell(calls)


def self_tuning(n, d):
    data = datasets.mixture(n, d)
    if n <= 1000:
        kernel = 1.0 * Matern(np.full(d, d**0.5), (1e-9, 1e9), nu=2.5) + WhiteKernel(0.1)
        peer = {"Gaussian process": GaussianProcessRegressor(kernel)}
    else:
        pipeline = make_pipeline(Nystroem(n_components=2048), RidgeCV(np.logspace(-4, 1, 6)))
        grid = {"nystroem__gamma": np.logspace(-1, 0.5, 4) / d}
        peer = {"grid search": GridSearchCV(pipeline, grid, cv=ShuffleSplit(1, random_state=0))}
    return fitting({OURS: kernpress.KernelRegressor(random_state=0)} | peer, data)


def own_kernel(shape, kind):
    problem = shape.problem()
    data, Z, kernel = (
        problem.data,
        problem.data.X[: shape.s],
        partial(rbf_kernel, gamma=problem.gamma),
    )
    problem = replace(problem, landmarks=Z)
    model = shape.model(problem).set_params(gamma="auto")
    if kind == "callable":
        X, model.kernel = data.X, kernel
    else:
        X, model.kernel, model.landmarks = kernel(data.X), kind, np.arange(shape.s)

    def numpy():
        normal, rhs = 0, 0
        for start in range(0, shape.n, peers.FIT_BLOCK):
            rows = slice(start, start + peers.FIT_BLOCK)
            C = kernel(X[rows], Z) if kind == "callable" else X[rows][:, model.landmarks]
            normal, rhs = normal + C.T @ C, rhs + C.T @ data.y[rows]
        return peers.solve_normal(problem, normal, rhs)

    calls = {OURS: lambda: problem.predictor(model.fit(X, data.y).dual_coef_), "NumPy": numpy}
    return Cell(calls, problem.rmse, shape.target()[0])


def whitened_equations(problem):
    """FᵀF, Fᵀy and R, for F = C·R⁻ᵀ. Error bars and norms need the digits that this keeps."""
    gram = problem.landmark_gram()
    root = linalg.cholesky(gram + 1e-12 * np.eye(len(gram)), lower=True)
    normal, rhs = 0, 0
    for C, y in problem.weighted_blocks():
        F = linalg.solve_triangular(root, C.T, lower=True, overwrite_b=True, check_finite=False)
        normal, rhs = normal + F @ F.T, rhs + F @ y
    return normal, rhs, root


def with_uncertainty(shape):
    problem = shape.problem()
    model = shape.model(problem).set_params(uncertainty=True)

    def numpy():
        normal, rhs, root = whitened_equations(problem)
        weights = linalg.solve(normal + problem.alpha * np.eye(shape.s), rhs, assume_a="pos")
        return problem.predictor(linalg.solve_triangular(root, weights, lower=True, trans="T"))

    calls = {OURS: lambda: model.fit(problem.data.X, problem.data.y).predict, "NumPy": numpy}
    return Cell(calls, problem.rmse)


def constrained(shape, bound=100):
    problem = shape.problem()
    given = {"norm_bound": bound, "gamma": problem.gamma, "landmarks": problem.landmarks}
    model = kernpress.NormConstrainedRegressor("rbf", **given)

    def numpy():
        normal, rhs, root = whitened_equations(problem)
        values, vectors = linalg.eigh(normal, driver="evd")
        parts = vectors.T @ rhs
        alpha = optimize.brentq(lambda a: np.sum((parts / (values + a)) ** 2) - bound, 1e-9, 1e9)
        weights = vectors @ (parts / (values + alpha))
        return problem.predictor(linalg.solve_triangular(root, weights, lower=True, trans="T"))

    calls = {OURS: lambda: model.fit(problem.data.X, problem.data.y).predict, "NumPy": numpy}
    return Cell(calls, problem.rmse)


def algorithm_1(n):
    """The peer is the uncompressed fit that the guarantee refers to, so errors are not compared."""
    data = datasets.mixture(n, 3)
    given = {"epsilon": 0.05, "norm_bound": 10, "y_range": (-5, 5), "random_state": 0}
    models = {
        OURS: kernpress.CompressedKernelRegressor("rbf", gamma=1 / 3, **given),
        "KernelRidge": KernelRidge(kernel="rbf", gamma=1 / 3),
    }
    return replace(fitting(models, data), error=None)


def cells(options):
    for n, s, classes in (
        (2000, 64, 2),
        (20_000, 256, 10),
        (20_000, 1024, 10),
        (20_000, 1024, 100),
    ):
        shape = Shape(n, s=s, outputs=classes)
        yield f"classifier {shape}", partial(classifier, shape)
    yield f"predict_proba {shape}", partial(probabilities, shape)
    for n, d in ((200, 12), (1000, 3), (10_000, 32)):
        yield f"self-tuned n={n} d={d}", partial(self_tuning, n, d)
    for kind in ("callable", "precomputed"):
        yield f"{kind} fit {Shape(10_000)}", partial(own_kernel, Shape(10_000), kind)
    yield f"fit with uncertainty {Shape()}", partial(with_uncertainty, Shape())
    yield f"NormConstrainedRegressor {Shape()}", partial(constrained, Shape())
    yield "CompressedKernelRegressor n=4000", partial(algorithm_1, 4000)

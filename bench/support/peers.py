"""The peers, and the reference that defines equal accuracy.

All solve (CᵀC + alpha·W)a = Cᵀy, where C = K(X, landmarks) and W = K(landmarks, landmarks).
Each `fit_*` function returns the model's predict function.
"""

import contextlib
import io
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from bench.support import numpy_kernels
from bench.support.datasets import Split

try:
    import falkon
    import torch
except ImportError:
    falkon = None

EQUAL_ACCURACY = 0.005  # relative distance from the reference's test RMSE
FIT_BLOCK = 4096  # rows: enough for CᵀC to run at the BLAS's full speed
PREDICT_BLOCK = 256  # rows: the block stays in cache between the product and exp
FALKON_MAX_ITER = 60
FALKON_KERNELS = ("rbf", *numpy_kernels.MATERN)
EPS = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Problem:
    data: Split
    landmarks: np.ndarray
    gamma: float
    alpha: float
    kernel: str = "rbf"
    weights: np.ndarray | None = None
    dtype: type = np.float64  # that blocked NumPy computes in

    def rmse(self, predict):
        return self.data.rmse(predict(self.data.X_test))

    def kernel_blocks(self, X, size):
        """Yield (rows, K(X[rows], landmarks)), reusing one buffer."""
        block = numpy_kernels.evaluator(self.kernel, X, self.landmarks, self.gamma, self.dtype)
        n = X.shape[0]
        buffer = np.empty((min(n, size), self.landmarks.shape[0]), self.dtype)
        for start in range(0, n, size):
            rows = slice(start, min(start + size, n))
            yield rows, block(rows, buffer[: rows.stop - start])

    def weighted_blocks(self):
        """Yield blocks of C and y, times the roots of their weights."""
        for rows, C in self.kernel_blocks(self.data.X, FIT_BLOCK):
            y = self.data.y[rows].astype(self.dtype, copy=False)
            if self.weights is not None:
                roots = np.sqrt(self.weights[rows], dtype=self.dtype)
                C *= roots[:, None]
                y = (y.T * roots).T
            yield C, y

    def landmark_gram(self):
        return next(self.kernel_blocks(self.landmarks, self.landmarks.shape[0]))[1]

    def predictor(self, coef):
        return lambda X: np.concatenate([C @ coef for _, C in self.kernel_blocks(X, PREDICT_BLOCK)])


def is_accurate(rmse, reference_rmse):
    return abs(rmse / reference_rmse - 1) <= EQUAL_ACCURACY


def fit_reference(problem):
    """Solve directly in features whitened by W: slow, but it needs no jitter."""
    values, vectors = linalg.eigh(problem.landmark_gram())
    keep = values > 10 * EPS * values[-1]  # smaller eigenvalues are rounding error
    whiten = vectors[:, keep] / np.sqrt(values[keep])
    normal, rhs = problem.alpha * np.eye(keep.sum()), 0
    for C, y in problem.weighted_blocks():
        features = C @ whiten
        normal += features.T @ features
        rhs += features.T @ y
    return problem.predictor(whiten @ linalg.cho_solve(linalg.cho_factor(normal), rhs))


def normal_equations(problem):
    normal, rhs = 0, 0
    for C, y in problem.weighted_blocks():
        normal += C.T @ C  # NumPy sees the symmetry and calls syrk
        rhs += C.T @ y
    return normal, rhs


def solve_normal(problem, normal, rhs):
    normal += problem.alpha * problem.landmark_gram()
    # Jitter costs accuracy, so add the least that lets the factorisation through.
    diagonal = normal.diagonal().copy()
    for jitter in (0, *np.finfo(problem.dtype).eps * 4.0 ** np.arange(1, 12)):
        np.fill_diagonal(normal, diagonal * (1 + jitter))
        with contextlib.suppress(linalg.LinAlgError):
            factor = linalg.cho_factor(normal.T, lower=True, check_finite=False)
            return problem.predictor(linalg.cho_solve(factor, rhs, check_finite=False))
    raise linalg.LinAlgError(f"the normal matrix is indefinite even with jitter {jitter:.1e}")


def fit_numpy(problem):
    """Sum the normal equations over blocks of rows, then use Cholesky."""
    return solve_normal(problem, *normal_equations(problem))


def fit_sklearn(problem):
    # Fitted on the landmarks alone, Nystroem keeps them all.
    s = problem.landmarks.shape[0]
    nystroem = Nystroem(problem.kernel, gamma=problem.gamma, n_components=s, random_state=0)
    features = nystroem.fit(problem.landmarks).transform(problem.data.X)
    ridge = Ridge(alpha=problem.alpha, fit_intercept=False, copy_X=False, solver="cholesky")
    return make_pipeline(nystroem, ridge.fit(features, problem.data.y, problem.weights)).predict


def fit_falkon(problem, iterations, error_fn=None):
    """Use Falkon's fastest CPU set-up: no KeOps, the n×s matrix stored, column-major rows."""

    def tensor(array):
        return torch.from_numpy(np.asfortranarray(array.reshape(len(array), -1), problem.dtype))

    data = problem.data
    options = falkon.FalkonOptions(
        use_cpu=True, keops_active="no", store_kernel_d_threshold=0, no_single_kernel=False
    )
    if problem.kernel == "rbf":
        kernel = falkon.kernels.GaussianKernel((2 * problem.gamma) ** -0.5, opt=options)
    else:
        nu = numpy_kernels.MATERN[problem.kernel][0] / 2
        kernel = falkon.kernels.MaternKernel(problem.gamma**-0.5, nu, opt=options)
    model = falkon.Falkon(
        kernel=kernel,
        penalty=problem.alpha / len(data.X),
        M=len(problem.landmarks),
        center_selection=falkon.center_selection.FixedSelector(tensor(problem.landmarks)),
        maxiter=iterations,
        error_fn=error_fn,
        options=options,
    )
    held_out = (tensor(data.X_test), tensor(data.y_test)) if error_fn else ()
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(tensor(data.X), tensor(data.y), *held_out)
    return lambda X: model.predict(tensor(X)).numpy().squeeze()


def falkon_iterations(problem, reference_rmse):
    """Find the fewest iterations that reach equal accuracy. Falkon is not charged for this."""
    errors = []

    def watch(_, prediction):
        errors.append(problem.data.rmse(prediction.numpy().squeeze()))
        if is_accurate(errors[-1], reference_rmse):
            raise falkon.optim.conjgrad.StopOptimizationException("equal accuracy")
        return errors[-1]

    fit_falkon(problem, FALKON_MAX_ITER, watch)
    return len(errors)


def contestants(problem, reference_rmse):
    """Map each available peer's name to a call that fits it."""
    fits = {
        "blocked NumPy": lambda: fit_numpy(problem),
        "scikit-learn": lambda: fit_sklearn(problem),
    }
    if falkon:
        iterations = falkon_iterations(problem, reference_rmse)
        fits["Falkon"] = lambda: fit_falkon(problem, iterations)
    return fits

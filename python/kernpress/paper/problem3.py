"""The paper's Problem 3."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from kernpress._types import Floats
from kernpress.data import parameters
from kernpress.data.arrays import as_single_target, as_weights, require_same_index
from kernpress.data.columns import Columns, require_same_order
from kernpress.estimators.base import Predictor, RandomState
from kernpress.fitting.inputs import as_landmark_source, create_training_rows, warn_if_gamma_ignored
from kernpress.fitting.scaling import standardize_rows
from kernpress.fitting.solvers.selection import select_landmarks
from kernpress.io.files import storable
from kernpress.model.kernel import as_kernel
from kernpress.model.model import Model
from kernpress.paper.bounds import as_log_norm_bound
from kernpress.paper.constrained import solve_constrained
from kernpress.paper.features import whiten
from kernpress.progress import progress_bar


@storable(alpha_=float, squared_norm_=float)
@dataclass(eq=False, repr=False)
class NormConstrainedRegressor(RegressorMixin, Predictor):
    """Least squares over the functions of bounded norm: Goel and Klivans's Problem 3.

    Minimises ``sum(w * (f(X) - y) ** 2)`` subject to ``||f||^2 <= norm_bound``, exactly, over
    ``f(x) = sum_j a_j k(x, z_j)``. There is no intercept, and y is not rescaled.

    Parameters
    ----------
    kernel : str, default="composed"
        Any of `KernelRegressor`'s, or "precomputed".
    norm_bound, log_norm_bound : float
        The bound B on the squared norm, or ln B. Give exactly one.
    gamma : float or array-like of shape (d,), default=1.0
        As in `KernelRegressor`, but never tuned.
    n_components : int, default=1000
        The most landmarks to use. If that covers every distinct row, the solution is the best in
        the kernel's whole space.
    landmarks : {"leverage", "uniform"} or array-like of shape (s, d), default="leverage"
        How to draw them, or the points themselves: row indices, for a precomputed kernel.
    degree, coef0, depth, y_range, n_jobs, random_state, verbose
        As in `KernelRegressor`.

    Attributes
    ----------
    alpha_ : float
        The constraint's multiplier: ridge regression with this penalty on the same landmarks gives
        the same function. Zero if the constraint is slack.
    squared_norm_ : float
        Of the fitted function.
    landmarks_ : ndarray of shape (s, d)
    dual_coef_ : ndarray of shape (s,)
    intercept_ : float
        Always zero.
    kernel_ : str
    model_ : Model
    certificate_ : Certificate
        Only on the `model` of a certificate.

    Examples
    --------
    >>> model = NormConstrainedRegressor("linear", norm_bound=4).fit([[1.0], [2.0]], [3.0, 6.0])
    >>> model.predict([[1.0]]).round(6).tolist(), round(model.alpha_, 6)
    ([2.0], 2.5)
    """

    kernel: str = "composed"
    _: KW_ONLY
    norm_bound: float | None = None
    log_norm_bound: float | None = None
    gamma: ArrayLike = 1.0
    n_components: int = 1000
    landmarks: str | ArrayLike = "leverage"
    degree: int = 3
    coef0: float = 1.0
    depth: int = 1
    y_range: tuple[float, float] | None = None
    n_jobs: int | None = None
    random_state: RandomState = None
    verbose: str | bool = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, d) and y (n,). A fit that fails changes nothing."""
        require_same_index(X, y=y, sample_weight=sample_weight)
        columns, points = Columns.from_training_data(X, self)
        require_same_order(X, self.landmarks, "landmarks")
        n, d = points.shape
        targets, weights = as_single_target(y, n), as_weights(sample_weight, n)
        kernel = as_kernel(self.kernel, self.gamma, self.degree, self.coef0, self.depth, d)
        warn_if_gamma_ignored(self.gamma, 1.0, kernel)
        log_norm_bound = as_log_norm_bound(self.norm_bound, self.log_norm_bound)
        y_range = parameters.as_range(self.y_range, "y_range")
        budget = parameters.as_count(self.n_components, "n_components")
        rows = create_training_rows(points, kernel, self.n_jobs)
        source = as_landmark_source(self.landmarks, rows, ("leverage", "uniform"))

        with progress_bar(self.verbose) as progress:
            rows = replace(rows, progress=progress)
            rows, scaling = standardize_rows(rows, targets[:, None], weights, False, False)
            landmarks, _ = select_landmarks(
                rows, source, budget, 0.0, parameters.as_seed(self.random_state)
            )
            progress.reach(0.2, f"solving on {landmarks.size} landmarks")
            moments = whiten(rows, landmarks)
            scale = float(scaling.scale[0])
            solution = solve_constrained(moments, log_norm_bound - 2 * math.log(scale))

        with np.errstate(over="ignore"):
            coefficients = moments.unwhiten(solution.whitened)[:, None] * scale
            self.model_ = Model(
                columns, kernel, landmarks, coefficients, np.zeros(1), y_range=y_range
            )
            self.squared_norm_ = float(np.sum((solution.whitened * scale) ** 2))
        self.alpha_ = solution.multiplier * scaling.weight_unit
        return self

    def predict(self, X: Any) -> Floats:
        """Predictions of shape (n,)."""
        return self._compute_scores(self._encode_rows(X))[:, 0]

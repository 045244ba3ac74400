"""Kernel features on landmarks drawn by ridge leverage."""

import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kernpress._types import Floats, Indices, Points
from kernpress.backends.passes import solve_lower
from kernpress.data.columns import Columns, require_same_order
from kernpress.data.parameters import as_count, as_seed, as_threads, is_auto
from kernpress.estimators.base import ModelEstimator, RandomState
from kernpress.fitting.features import fit_features
from kernpress.fitting.inputs import (
    as_landmark_source,
    create_formula,
    create_training_rows,
    warn_if_gamma_ignored,
)
from kernpress.io.files import storable
from kernpress.model.kernel import BlockKernel, Formula
from kernpress.model.posterior import LandmarkPosterior, unpack_triangle


@storable(_sklearn_output_config=dict)
@dataclass(eq=False, repr=False)
class LeverageNystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelEstimator):
    """Features whose inner products approximate a kernel, as scikit-learn's ``Nystroem`` gives.

    The landmarks are distinct rows drawn by ridge leverage, so sparse regions of X get some too.

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        A name that `KernelRegressor` takes, "poly" for "polynomial", "precomputed", or a callable
        that maps two blocks of rows to their kernel matrix.
    gamma : float or array-like of shape (d,), default=None
        None means 1/d.
    coef0, degree, depth : default=None
        As in `KernelRegressor`. None means 1, 3 and 1.
    kernel_params : dict, default=None
        A callable's keyword arguments, or values for those of the four above that are None.
    n_components : int, default=100
        The most features. There are no more than X has distinct rows, and "linear" needs only d.
    landmarks : {"auto", "leverage", "uniform"} or array-like of shape (s, d), default="auto"
        "auto" draws a surplus by ridge leverage, and drops the least useful. The others are as in
        `KernelRegressor`.
    random_state : int, Generator or RandomState, default=None
    n_jobs : int, default=None
        Threads, as in `KernelRegressor`.

    Attributes
    ----------
    model_ : Model
    components_ : ndarray or sparse matrix of shape (s, d)
        The landmarks. Those of a precomputed kernel have no columns.
    component_indices_ : ndarray of shape (s,)
        Their rows in X. Empty if they were given, or are the unit vectors that make "linear" exact.
    normalization_ : ndarray of shape (s, s)
        The features are ``kernel(X, components_) @ normalization_.T``. It is lower triangular,
        and computed each time it is read.

    Examples
    --------
    >>> X = np.linspace(0, 1, 200)[:, None]
    >>> features = LeverageNystroem(n_components=10, random_state=0).fit_transform(X)
    >>> features.shape, bool(np.allclose(features @ features.T, np.exp(-((X - X.T) ** 2))))
    ((200, 10), True)
    """

    kernel: str | BlockKernel = "rbf"
    _: KW_ONLY
    gamma: ArrayLike | None = None
    coef0: float | None = None
    degree: int | None = None
    depth: int | None = None
    kernel_params: dict[str, Any] | None = None
    n_components: int = 100
    landmarks: str | ArrayLike = "auto"
    random_state: RandomState = None
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the landmarks from X (n, d). y is ignored. A fit that fails changes nothing."""
        with self._replace_fitted_state() as estimator:
            columns, points = Columns.from_training_data(X, self)
            require_same_order(X, self.landmarks, "landmarks")
            rows = create_training_rows(points, self._kernel(columns.count), self.n_jobs)
            source = as_landmark_source(self.landmarks, rows)
            budget, seed = as_count(self.n_components, "n_components"), as_seed(self.random_state)
            estimator.model_ = fit_features(rows, columns, source, budget, seed)
        return self

    def transform(self, X: Any) -> Points:
        """Features of shape (n, s): float32 if X is, and otherwise float64."""
        points = self._encode_rows(X)
        dtype = np.float32 if _is_float32(X) else np.float64
        return self.model_.compute_features(points, dtype, as_threads(self.n_jobs))

    def _kernel(self, d: int) -> Formula:
        extra = {} if self.kernel_params is None else self.kernel_params
        if not isinstance(extra, Mapping):
            raise ValueError(f"kernel_params must be None or a dict, got {extra!r}")
        values: dict[str, Any] = {"gamma": 1 / d, "degree": 3, "coef0": 1, "depth": 1}
        given = {name: value for name in values if (value := getattr(self, name)) is not None}
        kernel = self.kernel
        if callable(kernel):
            for name in given:
                raise ValueError(
                    f"{name} must be None with a callable kernel, got {given[name]!r}: "
                    "pass it in kernel_params"
                )
            kernel = functools.partial(kernel, **extra) if extra else kernel
        else:
            for name in extra.keys() - values.keys():
                raise ValueError(f"kernel_params may hold {', '.join(values)}, got {name!r}")
            values |= {name: value for name, value in extra.items() if value is not None} | given
            kernel = "polynomial" if isinstance(kernel, str) and kernel == "poly" else kernel
        if is_auto(values["gamma"]):
            raise ValueError("gamma must be None, a number or one for each column, got 'auto'")
        formula = create_formula(kernel, d=d, **values)
        warn_if_gamma_ignored(
            None if callable(kernel) else given.get("gamma", extra.get("gamma")), None, formula
        )
        return formula

    @property
    def components_(self) -> Floats:
        return self.model_.landmarks.points

    @property
    def component_indices_(self) -> Indices:
        return self.model_.landmarks.rows

    @property
    def normalization_(self) -> Floats:
        assert isinstance(self.model_.posterior, LandmarkPosterior)
        root = unpack_triangle(self.model_.posterior.prior_root)
        return solve_lower(root, np.eye(len(root)), as_threads(self.n_jobs))

    @property
    def _n_features_out(self) -> int:
        return self.model_.landmarks.size


def _is_float32(X: Any) -> bool:
    """Asked of X as it was given, since checking it may widen or narrow the type."""
    dtypes = getattr(X, "dtypes", ()) if hasattr(X, "columns") else [getattr(X, "dtype", None)]
    return {str(getattr(dtype, "name", dtype)).lower() for dtype in dtypes} == {"float32"}

"""A fitted model: all that prediction needs."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError

from kernpress._types import Floats, Points, PredictionRange
from kernpress.backends.cuda.gpu import on_gpu, on_host
from kernpress.backends.cuda.rows import CudaRows
from kernpress.backends.local import LocalRows, local_rows
from kernpress.backends.machine import require_bytes
from kernpress.backends.records import Landmarks
from kernpress.data.columns import Columns, has_missing_values
from kernpress.data.ngrams import TextColumns
from kernpress.model.coding.grid import Grid
from kernpress.model.error_bars import ErrorBars
from kernpress.model.kernel import Formula, Sum
from kernpress.model.link import Exp, Softmax
from kernpress.model.local_terms import LocalTerms
from kernpress.model.posterior import LandmarkPosterior, Posterior
from kernpress.model.predictor import Predictor, create_predictor
from kernpress.model.text import TextModel

# Rows sampled for a permutation importance, which give a relative error of about 10%.
_PERMUTATION_ROWS = 400


def require_finite_values(values: ArrayLike) -> None:
    """Raise ValueError if `values`, computed from kernel values on X, have overflowed."""
    if not np.isfinite(np.asarray(values)).all():
        raise ValueError("X has values so large that the kernel overflows")


def _make_read_only(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


class Members(NamedTuple):
    """An ensemble of m fits on shared landmarks. The model is the mean of their clipped scores."""

    weights: Floats  # (m,), which sum to 1
    coefficients: Floats  # (s + 1, m, k), the intercepts last
    imputation_count: int  # the number of leading landmarks that impute missing values


@dataclass(frozen=True, eq=False)
class Model:
    """The scores of a row x are clip(intercept + Σⱼ coefficientsⱼ·kernel(x, landmarkⱼ)).

    With an exponential link, the sum is exponentiated before it is clipped. It is immutable,
    and in the units of X and y. Every fitted estimator holds one as `model_`.

    Attributes
    ----------
    columns, kernel, landmarks, coefficients, intercept, flat, link, y_range, precision
        As the file format describes them.
    posterior, error_bars
        The state for `partial_fit` and for uncertainty estimates, or None.
    members
        The fits of a certified ensemble, or None. `coefficients` is then their weighted mean.
    local_terms
        Terms on the leaves of kd-trees, which add to the sum, or None.
    grids
        The landmarks and coefficients of a compressed model, as integers and steps.
    text
        The terms of text columns, which add to the sum, or None. Encoded rows hold no text, so the
        methods that are given no `documents` leave these terms out.
    """

    columns: Columns
    kernel: Formula | Sum
    landmarks: Landmarks
    coefficients: Floats  # (s, k)
    intercept: Floats  # (k,)
    flat: bool = True  # whether k is 1, and users get shape (n,) for (n, 1)
    link: Softmax | Exp | None = None
    y_range: PredictionRange | None = None
    precision: str = "float64"
    posterior: Posterior | None = None
    error_bars: ErrorBars | None = None
    members: Members | None = None
    grids: tuple[Grid, Grid] | None = None  # rounded landmarks and coefficients, as integers
    local_terms: LocalTerms | None = None
    text: TextModel | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite(self.coefficients).all() and np.isfinite(self.intercept).all()):
            raise ValueError("the model's coefficients overflow float64: rescale y or X")
        # The core caches these arrays in packed form, and would miss a change in place.
        vars(self).update(
            landmarks=Landmarks(*map(_make_read_only, self.landmarks)),
            coefficients=_make_read_only(self.coefficients),
            intercept=_make_read_only(self.intercept),
        )

    def with_grids(self, landmarks: Grid, coefficients: Grid, intercept: Floats) -> Model:
        """Return this model with the given rounded landmarks and coefficients."""
        return replace(
            self,
            landmarks=Landmarks(landmarks.values()),
            coefficients=coefficients.values(),
            intercept=intercept,
            precision="float64",
            posterior=None,
            error_bars=None,
            members=None,
            grids=(landmarks, coefficients),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the caches, and without the arrays that `grids` can rebuild."""
        if self.grids is None:
            return Model, tuple(getattr(self, field.name) for field in fields(self))
        empty = np.empty(0)
        bare = replace(self, landmarks=Landmarks(empty), coefficients=empty, grids=None)
        return Model.with_grids, (bare, *self.grids, self.intercept)

    def squeeze_outputs(self, per_output: Floats) -> Any:
        """Drop the last axis of `per_output` if y was one-dimensional."""
        return per_output[..., 0][()] if self.flat else per_output

    def prune_levels(self) -> Model:
        """Return this model without the categorical levels that it predicts as unseen ones."""
        kept: dict[int, set[float]] = {j: set() for j in self.columns.categorical_indices}
        for feature in getattr(self.kernel, "features", ()):
            if (j := feature.column) in kept:
                kept[j].update(
                    feature.numbers if feature.kind == "level" else self.landmarks.points[:, j]
                )
        if local := self.local_terms:
            for j in kept.keys() & {feature.column for feature in local.kernel.features}:
                kept[j].update(np.unique(local.points[:, j]))
        if error_bars := self.error_bars:
            for j, codes in kept.items():
                if len(codes) == 1:
                    # One indicator encodes two levels, and both have less variance than a new one.
                    codes.update((0, 1))
                codes.update(error_bars.profile_knots[error_bars.profile_inputs == j].ravel())
                if effects := error_bars.level_effects:
                    codes.update(effects.codes[effects.columns == j])
        return replace(self, columns=self.columns.prune_levels(kept)) if kept else self

    @cached_property
    def unused_columns(self) -> frozenset[int]:
        """The indices of the columns on which neither the kernel nor the noise profile depends."""
        kernel = self.kernel
        if isinstance(kernel, Sum):
            maps = (compress(factor.map, factor.gamma) for factor in kernel.factors)
            used = {feature.column for features in maps for feature in features}
        elif kernel.is_named and kernel.has_gamma:
            used = set(np.flatnonzero(kernel.gamma).tolist())
        else:
            return frozenset()
        if self.local_terms:
            used.update(feature.column for feature in self.local_terms.kernel.features)
        used.update(self.text.columns if self.text else ())
        if self.error_bars:
            used.update(self.error_bars.profile_inputs.ravel().tolist())
        return frozenset(range(len(self.columns.names))) - used

    @property
    def imputation_points(self) -> Floats:
        """The landmarks whose column medians impute missing values for a Formula kernel."""
        points = self.landmarks.points
        return points[: self.members.imputation_count] if self.members else points

    @cached_property
    def stacked_members(self) -> tuple[Model, Floats]:
        """The members as the outputs of one model, and the matrix that averages those."""
        assert self.members is not None
        weights, coefficients, _ = self.members
        averaging_matrix = np.vstack([weight * np.eye(len(self.intercept)) for weight in weights])
        coefficients = coefficients.reshape(len(coefficients), -1)
        stacked = replace(
            self,
            coefficients=coefficients[:-1],
            intercept=coefficients[-1],
            flat=False,
            members=None,
        )
        return stacked, averaging_matrix

    def _impute_missing(self, points: Points) -> Points:
        """Replace NaN by the landmarks' median, unless the kernel's feature maps handle it."""
        if isinstance(self.kernel, Sum) or not has_missing_values(points):
            return points
        is_missing, landmark_points = np.isnan(points), self.imputation_points
        if self.kernel.name == "linear":
            j = int(is_missing.any(axis=0).argmax())
            raise ValueError(
                f"column {self.columns.names[j] if self.columns.names else j!r} of X contains NaN, "
                "but this linear model was fitted without missing values: impute it"
            )
        medians = 0 if issparse(landmark_points) else np.median(landmark_points, axis=0)
        return np.where(is_missing, medians, points)

    def create_rows(self, points: Points, threads: int) -> LocalRows:
        """Wrap `points` for the core's passes, on the CPU and with this model's kernel."""
        return local_rows(
            self._impute_missing(on_host(points)), self.kernel, threads, like=self.landmarks
        )

    @cached_property
    def _predictor(self) -> Predictor:
        coefficients = np.vstack([self.coefficients, self.intercept])
        return create_predictor(self.kernel, self.landmarks, coefficients, self.precision)

    def read_documents(self, X: Any, estimator: Any = None) -> TextColumns | None:
        """Read the columns of X that `text` needs, if the model has any."""
        return self.columns.read_documents(X, self.text.columns, estimator) if self.text else None

    def compute_raw_scores(
        self, points: Points, threads: int, gpu: bool = False, documents: TextColumns | None = None
    ) -> Floats:
        """Return the (n, k) scores before the link and clipping."""
        points = self._impute_missing(points)
        if gpu:
            rows = local_rows(points, self.kernel, threads, like=self.landmarks)
            coefficients = np.vstack([self.coefficients, self.intercept])
            with on_gpu():
                values = CudaRows.of(rows).predict(self.landmarks, coefficients, self.precision)
        else:
            values = self._predictor(points, threads)
        if self.local_terms:
            values += self.local_terms.compute_scores(on_host(points), threads)
        if self.text and documents:
            values = values + self.text.compute_scores(documents)
        require_finite_values(values)
        return values

    def apply_link(self, values: Floats) -> Floats:
        """Exponentiate raw scores if the link is `Exp`, and otherwise return them."""
        return self.link.compute_means(values) if isinstance(self.link, Exp) else values

    def clip(self, values: Floats) -> Floats:
        """Clip `values` to `y_range`, if the model has one."""
        return values if self.y_range is None else np.clip(values, *self.y_range)

    def compute_scores(
        self, points: Points, threads: int, gpu: bool = False, documents: TextColumns | None = None
    ) -> Floats:
        """Return the (n, k) predictions of a regressor, or decision values of a classifier."""
        if self.members:
            stacked, averaging_matrix = self.stacked_members
            scores = stacked.compute_scores(self._impute_missing(points), threads, gpu)
            return self.clip(scores @ averaging_matrix)
        return self.clip(self.apply_link(self.compute_raw_scores(points, threads, gpu, documents)))

    def compute_gradient(
        self, points: Points, threads: int, documents: TextColumns | None = None
    ) -> Floats:
        """Return the (n, k, d) gradient of the scores in x, which is 0 where they are clipped."""
        rows = self.create_rows(points, threads)
        if self.members:
            stacked, averaging_matrix = self.stacked_members
            return np.asarray(averaging_matrix.T @ stacked.compute_gradient(rows.X, threads))
        if not rows.is_differentiable:
            raise ValueError(
                "gradients need a named kernel, and a model not fitted on wide sparse X"
            )
        (n, d), k = points.shape, len(self.intercept)
        require_bytes(16 * n * k * d, f"the gradient at {n} rows", lambda: "pass X in blocks")
        gradient = np.stack(
            [rows.input_gradients(self.landmarks, a) for a in self.coefficients.T], 1
        )
        if self.local_terms:
            gradient += self.local_terms.compute_gradient(rows)
        require_finite_values(gradient)
        if self.y_range is not None or self.link is not None:
            values = self.apply_link(self.compute_raw_scores(rows.X, threads, documents=documents))
            gradient *= values[..., None] if isinstance(self.link, Exp) else 1
            gradient[values != self.clip(values)] = 0
        return gradient

    def compute_permutation_importance(
        self, points: Floats, columns: Any, threads: int, relative: bool = False
    ) -> Floats:
        """Return the mean squared change in the raw scores when each of `columns` is shuffled.

        The shape is (len(columns), k). If `relative`, each output is first divided by its range.
        """
        rng = np.random.default_rng(0)
        rows, donors = (points[rng.integers(len(points), size=_PERMUTATION_ROWS)] for _ in range(2))
        scores = self.compute_raw_scores(rows, threads)
        ranges, of_text = np.ptp(scores, axis=0), {}
        if self.text:
            of_text = dict(zip(self.text.columns, self.text.importances, strict=True))
            # A range is about four times the root mean square difference of two rows.
            ranges = np.hypot(ranges, 4 * np.sqrt(self.text.importances.sum(axis=0)))
        units = np.where(relative & (ranges > 0), ranges, 1)
        importances = np.zeros((len(columns), scores.shape[1]))
        for importance, j in zip(importances, columns, strict=True):
            if j in of_text:
                importance[:] = of_text[j] / units**2
            elif (is_changed := donors[:, j] != rows[:, j]).any():
                shuffled = rows[is_changed]
                shuffled[:, j] = donors[is_changed, j]
                differences = self.compute_raw_scores(shuffled, threads) - scores[is_changed]
                importance[:] = np.sum((differences / units) ** 2, axis=0) / _PERMUTATION_ROWS
        return importances

    def compute_feature_importances(self, points: Floats, threads: int) -> Floats:
        """Return each column's permutation importance over all outputs, normalised to sum to 1."""
        importances = self.compute_permutation_importance(
            points, range(points.shape[1]), threads, relative=True
        ).sum(axis=1)
        return np.asarray(importances / (importances.sum() or 1))

    def compute_features(self, points: Points, dtype: Any, threads: int) -> Points:
        """Return the (n, s) Nyström features, whose inner products approximate the kernel."""
        assert isinstance(self.posterior, LandmarkPosterior)
        n, s, dtype = points.shape[0], self.landmarks.size, np.dtype(dtype)
        require_bytes(
            n * s * dtype.itemsize, f"{s} features of {n} rows", lambda: "pass X in blocks"
        )
        rows = self.create_rows(points, threads)
        values = rows.whitened_features(self.landmarks, self.posterior.prior_root, dtype.name)
        if not rows.kernel.is_bounded:
            require_finite_values([values.min(), values.max()])
        return np.asarray(values)


def get_model(estimator: Any) -> Model:
    """Return the Model of a fitted kernpress estimator, or raise if it has none."""
    name = type(estimator).__name__
    if isinstance(model := getattr(estimator, "model_", None), Model):
        return model
    if hasattr(type(estimator), "landmarks_") or hasattr(type(estimator), "components_"):
        raise NotFittedError(f"This {name} is not fitted yet: call fit first")
    raise TypeError(f"model must be a kernpress estimator, got {name}")

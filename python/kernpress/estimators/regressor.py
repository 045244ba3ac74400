"""Kernel ridge regression on landmarks."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from kernpress._types import Floats, Points
from kernpress.backends.cuda.gpu import on_host, require_gpu
from kernpress.backends.local import PrecomputedRows
from kernpress.data.arrays import as_targets, require_same_index
from kernpress.data.chunks import Chunks, load_into_memory
from kernpress.data.ngrams import TextColumns
from kernpress.data.parameters import (
    as_count,
    as_flag,
    as_number,
    as_probability,
    as_range,
    as_seed,
    as_threads,
    is_auto,
    uses_gpu,
)
from kernpress.data.targets import Targets, create_numeric_targets
from kernpress.estimators.base import RandomState
from kernpress.estimators.incremental import IncrementalEstimator
from kernpress.estimators.lazy import lazy_on_dask
from kernpress.fitting.config import FitConfig
from kernpress.fitting.known_noise import as_noise_variance, compute_noise_weights
from kernpress.fitting.report import FitReport
from kernpress.fitting.sentinels import find_weighted_sentinels, is_all_nines
from kernpress.fitting.stream import StreamState
from kernpress.fitting.training_data import Dataset
from kernpress.io.files import storable
from kernpress.model.error_bars import ErrorBars
from kernpress.model.kernel import Kernel
from kernpress.model.losses.base import Loss, LossOptions
from kernpress.model.losses.table import REGRESSION_LOSSES, create_loss
from kernpress.model.text_posterior import expand_text
from kernpress.model.uncertainty import Uncertainty


def _get_loss_type(estimator: Any) -> type[Loss]:
    """Return the class of the estimator's loss. An invalid name is refused only by `fit`."""
    return REGRESSION_LOSSES.get(str(estimator.loss), Loss)


def _can_add_rows(estimator: Any) -> bool:
    return _get_loss_type(estimator).is_quadratic and not get_tags(estimator).input_tags.pairwise


@storable(
    alpha_=object,
    n_iter_=int,
    report_=FitReport,
    delta_=object,
    known_noise_=object,
    stream_=StreamState,
)
@dataclass(eq=False, repr=False, kw_only=True)
class KernelRegressor(MultiOutputMixin, RegressorMixin, IncrementalEstimator):
    """Kernel ridge regression on a budget of landmarks, which tunes itself.

    Minimises ``sum(w * (f(X) - y) ** 2) + alpha * ||f||^2`` over
    ``f(x) = intercept + sum_j a_j k(x, z_j)``, as scikit-learn's ``KernelRidge`` does with every
    row a landmark z. The intercept is not penalised. Any mix of given and "auto" parameters
    works, and a given value is never changed.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="auto"
        "auto" learns a sum of terms from the table. Or name one formula: "rbf", "matern12",
        "matern32", "matern52", "laplacian", "polynomial", "linear", "tanimoto", "multinomial",
        "composed", "arccos" or "ntk". Or compose one from `kernpress.kernels`, or pass a `kernel_`.
        With "precomputed", X holds the kernel against the training rows. A callable maps two blocks
        of rows to their kernel matrix.
    loss : {"squared_error", "huber", "quantile", "poisson", "gamma", "tweedie"}, \
            default="squared_error"
        What the fit estimates: the mean, a mean that outliers hardly move, or a quantile. The last
        three estimate the mean of counts, of positive amounts, or of amounts that may be zero,
        through its logarithm. All but the first minimise ``sum(w * loss) + alpha * ||f||^2 / 2``,
        where a deviance is halved.
    quantile : float, default=0.5
        The level of ``loss="quantile"``.
    tweedie_power : float, default=1.5
        With ``loss="tweedie"``, the variance of y is proportional to its mean to this power, from
        1 (Poisson) to 2 (gamma).
    gamma : "auto", float or array-like of shape (d,), default="auto"
        The weight of each raw column in a named kernel's distance or product. "auto" learns one per
        column, so X needs no scaling. A kernel without one warns if it is given.
    alpha : "auto", float or array-like of shape (n_outputs,), default="auto"
        The ridge penalty. "auto" learns it. It then treats a sentinel value in y, such as -999
        far outside the other values, as a missing target, with a warning.
    n_components : "auto", "all" or int, default="auto"
        The most landmarks to use. If that covers every unique row, their kernel matrix is
        factored. "all" gives that solution to within `tol` in linear memory, and in time that grows
        with the square of the rows. Such a model holds every row: see `compress`. "auto" is exact
        up to 4,096 rows. Beyond, it weighs the predicted error against the time, and takes up to
        8,192 landmarks, or all of up to 65,536 rows.
    landmarks : {"auto", "leverage", "uniform"} or array-like of shape (s, d), default="auto"
        How to draw unique rows: by ridge leverage and a pilot fit's errors, by ridge leverage
        alone, or evenly. Points given here are used as they are, whatever `n_components` says.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        The columns whose values are levels, not quantities: those of a categorical dtype, none, or
        a list of names, of positions or of booleans. Text is a category in any case, unless it
        parses as numbers or dates. The text of these columns is never parsed.
    text_features : "auto", None or array-like, default="auto"
        The columns whose words and character n-grams get a term of their own: a list as above, or
        none. "auto" selects each column of strings with at least 30 distinct values, of which most
        have two words or more and some occur in fewer than 10 rows. It applies to
        ``kernel="auto"`` and to `kernpress.kernels.Text`.
    cv : int, splitter or list of (train, test) positions, default=None
        Up to 20 splits on which tuning validates a fit, such as ``TimeSeriesSplit()``. None leaves
        out single rows, or the `groups` given to `fit`.
    fit_intercept : bool, default=True
    degree : int, default=3
        Of "polynomial" and "multinomial".
    coef0 : float, default=1.0
        Of "polynomial".
    depth : int, default=1
        Of "composed", "arccos" and "ntk".
    y_range : (float, float), default=None
        Predictions are clipped to it.
    uncertainty : bool, default=False
        Whether to prepare `return_std`, `return_cov`, `predict_interval` and `sample_y`. The model
        then holds s-by-s matrices, unless it iterates on every row.
    precision : {"auto", "float64", "float32"}, default="auto"
        Of the kernel values. "auto" fits in float32 where it has checked that the error is under
        `tol`. It predicts in float64, or in float32 if the model is tuned, has 2,048 landmarks or
        more, and changes by at most 0.0001 of its predictions' range. "float32" skips the first
        check, and predicts in float32 unless that would move predictions by over 1% of y's spread.
    tol : float, default=0.05
        Iteration stops when the fitted values are this close to the exact solution's, as a
        fraction of the root of the objective (about the size of the residuals). On all rows, it
        is a fraction of the held-out error.
    max_iter : int, default=100
        Stopping here first gives a ``ConvergenceWarning``.
    n_jobs : int, default=None
        Threads. None uses all that OpenMP's settings, threadpoolctl, the affinity and a
        container's quota allow. The model does not depend on it.
    random_state : int, Generator or RandomState, default=None
    verbose : "auto" or bool, default="auto"
        "auto" shows a progress bar after three seconds, on a terminal or in a notebook only.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and predict. "cuda" needs the ``cuda`` extra, an NVIDIA GPU and dense X, which
        may be a CuPy array or a PyTorch tensor there. It takes no callable or precomputed kernel.
        It can be changed after a fit.

    Attributes
    ----------
    model_ : Model
        All that prediction needs. The attributes below are read from it.
    landmarks_ : ndarray of shape (s, d)
    dual_coef_ : ndarray of shape (s,) or (s, n_outputs)
        With `landmarks_` and `kernel_`, it omits any local terms on leaves, and any text terms.
    intercept_ : float or ndarray of shape (n_outputs,)
    kernel_ : str or Kernel
        A name if the kernel is one formula of the raw columns. The constructor and `gram` take it.
    gamma_ : float or ndarray of shape (d,)
        For a Kernel, the gammas of an RBF kernel that changes about as fast along each column.
    feature_importances_ : ndarray of shape (d,)
        Each column's share in the squared change of the predictions at the landmarks, when one
        column is shuffled. Linear, precomputed and wide sparse models have none.
    alpha_ : float or ndarray of shape (n_outputs,)
    delta_ : float or ndarray of shape (n_outputs,)
        With Huber's loss: the error beyond which it grows linearly.
    signal_variance_, noise_variance_ : float or ndarray of shape (n_outputs,)
        With `uncertainty`: the variance that a kernel value of 1 stands for, and that of the noise
        on an observation of weight 1. If `noise_variance` was given, `noise_variance_` is the value
        from the last call, and the signal variance is ``1 / alpha_``.
    log_marginal_likelihood_value_ : float
        With `uncertainty`: of y less the intercept, summed over the outputs. It is an estimate
        unless every row was factored.
    n_iter_ : int
        Iterations of the solver or, for another loss, Newton steps. At least 1.
    report_ : FitReport
    certificate_ : Certificate
        Only on the `model` of a certificate.
    compression_ : CompressionReport
        Only on a model that `compress` returned.

    Examples
    --------
    >>> X = np.linspace(0, 6, 500)[:, None]
    >>> model = KernelRegressor()
    >>> model.fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(3).tolist()
    [1.0]
    """

    quantile: float = 0.5
    tweedie_power: float = 1.5
    y_range: tuple[float, float] | None = None
    uncertainty: bool = False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        noise_variance: Any = None,
    ) -> Self:
        """Fit to X (n, d) and y, which has a row for each. A fit that fails changes nothing.

        `groups` labels rows that belong together, such as a subject's. The model is then tuned
        for new groups. `noise_variance` is the known variance of the noise in y, as a positive
        number or one for each row. `alpha` is then the inverse of the signal variance.
        """
        return self._fit(X, y, sample_weight, groups, noise_variance, is_incremental=False)

    def _fit(
        self, X: Any, y: Any, weights: Any, groups: Any, noise: Any, is_incremental: bool
    ) -> Self:
        with self._replace_fitted_state() as estimator:
            if noise is not None:
                estimator.known_noise_, weights = self._read_noise(X, y, weights, groups, noise)
            dataset, config = self._read_inputs(X, y, weights, groups)
            if is_incremental and dataset.documents:
                dataset.columns.require_no_text("partial_fit")
            config = replace(config, has_known_noise=noise is not None)
            estimator._fit_dataset(dataset, config.as_incremental() if is_incremental else config)
        return self

    def _read_noise(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, noise: Any
    ) -> tuple[Any, Floats]:
        """Return the validated `noise_variance`, and the weights that express it."""
        if not self._create_loss().is_ridge_regression:
            raise ValueError(f"noise_variance needs loss='squared_error', got {self.loss!r}")
        if groups is not None or self.cv is not None:
            raise ValueError(
                "noise_variance describes independent noise, so it cannot be combined with groups "
                "or cv: pass sample_weight=1 / noise_variance instead"
            )
        if np.any(np.asarray(self.alpha, object) == 0):
            raise ValueError(f"alpha must be positive with noise_variance, got {self.alpha!r}")
        require_same_index(X, sample_weight=sample_weight, noise_variance=noise)
        row_count = len(np.atleast_1d(load_into_memory(y)))
        noise = as_noise_variance(noise, row_count)
        return noise, compute_noise_weights(noise, sample_weight, row_count)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """Predictions of shape (n,) or (n, n_outputs), as y was.

        With `return_std`, also the standard deviation of the function there, and with `return_cov`
        its covariance (n, n) or (n, n, n_outputs). Both leave out the noise of a new observation,
        and need a fit with ``uncertainty=True``.
        """
        if not return_cov:
            return self._predict(X, return_std)
        if return_std:
            raise ValueError("at most one of return_std and return_cov may be true")
        rows, model = self._read_rows(load_into_memory(X)), self.model_
        covariance = self._create_uncertainty(*rows).compute_covariance()
        return model.squeeze_outputs(self._compute_scores(*rows)), model.squeeze_outputs(covariance)

    @lazy_on_dask
    def _predict(self, X: Any, return_std: bool) -> Any:
        rows, model = self._read_rows(X), self.model_
        predictions = model.squeeze_outputs(self._compute_scores(*rows))
        if not return_std:
            return predictions
        return predictions, model.squeeze_outputs(self._create_uncertainty(*rows).compute_std())

    def predict_interval(self, X: Any, level: float = 0.9, noise_variance: Any = None) -> Floats:
        """Lower and upper bounds, (n, 2) or (n, n_outputs, 2), that hold this share of new targets.

        They follow the noise's size from row to row, and the shape of its held-out errors. That
        needs a fit with ``uncertainty=True``. With `noise_variance`, a number or one for each row,
        the new targets have Gaussian noise of that variance instead. Its default is the mean of
        the `noise_variance` that the model was fitted with, if any.
        """
        if noise_variance is None and hasattr(self, "known_noise_"):
            noise_variance = float(np.mean(self.known_noise_))
        if np.ndim(noise_variance):
            require_same_index(X, noise_variance=noise_variance)
            X = load_into_memory(X)
        return self._predict_interval(X, level, noise_variance)

    @lazy_on_dask
    def _predict_interval(self, X: Any, level: float, noise: Any) -> Floats:
        (points, documents), level = self._read_rows(X), as_probability(level, "level")
        uncertainty, model = self._create_uncertainty(points, documents), self.model_
        if noise is None:
            bounds = uncertainty.compute_interval(level)
        elif not _get_loss_type(self).is_quadratic:
            raise ValueError(f"noise_variance needs loss='squared_error', got {self.loss!r}")
        else:
            noise = np.reshape(as_noise_variance(noise, points.shape[0], allow_zero=True), (-1, 1))
            radii = ndtri((1 + level) / 2) * np.hypot(uncertainty.compute_std(), np.sqrt(noise))
            means = model.compute_raw_scores(
                on_host(points), as_threads(self.n_jobs), documents=documents
            )
            bounds = model.clip(np.stack([means - radii, means + radii], axis=1))
        return np.moveaxis(np.asarray(self.model_.squeeze_outputs(bounds)), 1, -1)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: RandomState = None) -> Floats:
        """Draws of the function, without noise: (n, n_samples) or (n, n_outputs, n_samples).

        Time and memory are linear in the rows. It needs a fit with ``uncertainty=True``.
        """
        rows, count = self._read_rows(load_into_memory(X)), as_count(n_samples, "n_samples")
        draws = self._create_uncertainty(*rows).draw_samples(count, as_seed(random_state))
        return np.moveaxis(np.asarray(self.model_.squeeze_outputs(draws)), 1, -1)

    @available_if(_can_add_rows)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, noise_variance: Any = None
    ) -> Self:
        """Add rows to the model. An update that fails changes nothing.

        A first call on an unfitted model tunes on its rows. While the model holds its rows, "auto"
        parameters are learned again when the rows have doubled, or have a column or level that the
        kernel cannot use. A model on landmarks raises ValueError for such a column.

        A model from `fit` must be on every row, or have ``uncertainty=True``. Only the squared
        error has this method, and no precomputed kernel. `noise_variance` is as in `fit`, and may
        be left out if the last call gave a number.
        """
        if not hasattr(self, "model_"):
            return self._fit(X, y, sample_weight, None, noise_variance, is_incremental=True)
        self.model_.columns.require_no_text("partial_fit")
        if self.model_.posterior is None or hasattr(self, "delta_") or self.model_.link:
            raise ValueError(
                "partial_fit needs sums over the earlier rows, which this model did not keep: "
                "start with partial_fit in place of fit, or fit with uncertainty=True or "
                'n_components="all"'
            )
        require_same_index(X, y=y, sample_weight=sample_weight)
        updated, known = copy.copy(self), getattr(self, "known_noise_", None)
        if known is None and noise_variance is not None:
            raise ValueError(
                "noise_variance needs a model whose first rows had it too, but this one estimated "
                "its noise: pass sample_weight, which divides noise_variance_"
            )
        if noise_variance is None and isinstance(known, np.ndarray):
            raise ValueError("noise_variance is required, because the last rows had one each")
        if known is not None:
            noise = known if noise_variance is None else noise_variance
            updated.known_noise_, sample_weight = self._read_noise(X, y, sample_weight, None, noise)
        updated._add_rows(*map(load_into_memory, (X, y, sample_weight)))
        updated.__dict__.pop("evidence_", None)
        self.__dict__ = updated.__dict__
        return self

    @lazy_on_dask
    def predict_gradient(self, X: Any) -> Floats:
        """The derivative of the prediction along each column: (n, d) or (n, n_outputs, d).

        It is zero where the prediction is clipped. Where a kernel has a kink at a landmark, that
        landmark adds the mean of its one-sided derivatives.
        """
        if uses_gpu(self.device):
            require_gpu()  # a model that cannot predict should not seem to work
        points, documents = self._read_rows(X)
        gradients = self.model_.compute_gradient(points, as_threads(self.n_jobs), documents)
        return gradients[:, 0] if self.model_.flat else gradients

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². Of Dask collections, only y, weights and predictions are fetched."""
        require_same_index(X, y=y, sample_weight=sample_weight)
        y, predictions, sample_weight = map(load_into_memory, (y, self.predict(X), sample_weight))
        return float(
            r2_score(as_targets(y, len(predictions)), predictions, sample_weight=sample_weight)
        )

    @property
    def signal_variance_(self) -> Any:
        return self.model_.squeeze_outputs(self._get_error_bars().signal_variance.copy())

    @property
    def noise_variance_(self) -> Any:
        if hasattr(self, "known_noise_"):
            return copy.copy(self.known_noise_)
        bars, posterior = self._get_error_bars(), self.model_.posterior
        assert posterior is not None
        ratios = bars.compute_noise_ratios(posterior.alphas)
        return self.model_.squeeze_outputs(bars.signal_variance * ratios)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        if self.model_.local_terms:
            raise AttributeError(
                "a model with local terms on leaves has no marginal likelihood: "
                'fit with an integer n_components or "all"'
            )
        if np.isnan(self._get_error_bars().likelihood_terms).any():
            raise AttributeError("the likelihood needs a new fit with loss='squared_error'")
        return self._get_error_bars().compute_log_likelihood()

    def _create_uncertainty(self, points: Points, documents: TextColumns | None) -> Uncertainty:
        model = self.model_
        if documents and model.error_bars:
            model, points = expand_text(model, points, documents)
        return Uncertainty(model, points, as_threads(self.n_jobs))

    def _get_error_bars(self) -> ErrorBars:
        if self.model_.error_bars is None:
            raise AttributeError("the posterior needs a fit with uncertainty=True")
        return self.model_.error_bars

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = _get_loss_type(self).requires_nonnegative_targets
        return tags

    def _create_loss(self) -> Loss:
        """Return the loss that `loss`, `quantile` and `tweedie_power` describe."""
        if not 1 <= (power := as_number(self.tweedie_power, "tweedie_power")) <= 2:
            raise ValueError(f"tweedie_power must be from 1 to 2, got {self.tweedie_power!r}")
        if not 0 < (quantile := as_number(self.quantile, "quantile")) < 1:
            raise ValueError(f"quantile must be between 0 and 1, got {self.quantile!r}")
        return create_loss(self.loss, LossOptions(not is_auto(self.alpha), quantile, power))

    def _create_targets(
        self, y: Any, sample_weight: Any, row_count: int, chunks: Chunks | None
    ) -> tuple[Targets, Loss]:
        targets, loss = create_numeric_targets(y, sample_weight, row_count), self._create_loss()
        is_missing = is_auto(self.alpha) and find_weighted_sentinels(targets)
        loss.validate_targets(np.where(is_missing, np.nan, targets.table))
        loss.validate_minimum(targets)
        return targets, loss

    def _get_chunk_readers(self) -> tuple[Any, Any]:
        loss, has_sentinels = self._create_loss(), is_auto(self.alpha)

        def validate_y(y: Any, row_count: int) -> Floats:
            values = as_targets(y, row_count)
            # The fit validates the all-nines values, once it knows which of them are sentinels.
            loss.validate_targets(np.where(has_sentinels and is_all_nines(values), np.nan, values))
            return values

        return validate_y, None

    def _create_config(self, dataset: Dataset, kernel: Kernel | None, loss: Loss) -> FitConfig:
        config = super()._create_config(dataset, kernel, loss)
        uncertainty = as_flag(self.uncertainty, "uncertainty")
        if uncertainty and isinstance(dataset.rows, PrecomputedRows):
            raise ValueError(
                "uncertainty needs k(x, x) at new rows, which kernel='precomputed' lacks"
            )
        output_count = dataset.targets.table.shape[1]
        if uncertainty and not loss.is_quadratic and output_count > 1:
            raise ValueError(
                f"uncertainty with loss={self.loss!r} needs one output, got {output_count}"
            )
        return replace(config, uncertainty=uncertainty, y_range=as_range(self.y_range, "y_range"))

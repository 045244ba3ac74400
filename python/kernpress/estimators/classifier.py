"""Classification by the log loss, by least squares on class indicators, or by their blend."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from kernpress._types import Floats
from kernpress.data.arrays import require_same_index
from kernpress.data.chunks import Chunks, load_into_memory
from kernpress.data.labels import as_labels, count_classes
from kernpress.data.parameters import is_auto
from kernpress.data.targets import Targets, create_class_targets
from kernpress.estimators.lazy import lazy_on_dask
from kernpress.estimators.ridge import RidgeEstimator
from kernpress.fitting.report import FitReport
from kernpress.io.files import storable
from kernpress.model.link import Sigmoids, Softmax
from kernpress.model.losses.base import Loss, LossOptions
from kernpress.model.losses.table import create_loss


@storable(alpha_=object, n_iter_=int, report_=FitReport)
@dataclass(eq=False, repr=False, kw_only=True)
class KernelClassifier(ClassifierMixin, RidgeEstimator):
    """A self-tuning kernel classifier with calibrated probabilities.

    All classes share one kernel, one alpha and one set of landmarks. A y of shape (n, n_classes)
    that holds 0 and 1 is multilabel.

    Parameters
    ----------
    kernel, gamma, alpha, n_components, landmarks, cv, fit_intercept, degree, coef0, depth
        As in `KernelRegressor`.
    loss : {"auto", "log_loss", "squared_error"}, default="auto"
        "log_loss" is logistic or softmax regression, and "squared_error" fits 1 for a row's class
        and -1 for the others. "auto" blends the two. It is "squared_error" with a given alpha,
        and for classes that hardly overlap.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        As in `KernelRegressor`.
    text_features : "auto", None or array-like, default="auto"
        As in `KernelRegressor`.
    class_weight : None, "balanced" or dict, default=None
        "balanced" gives every class the same total weight. If alpha is "auto", the calibrated
        probabilities of an unweighted fit are multiplied by these weights and normalised. With a
        given alpha, they multiply the weights of each class's rows.
    precision, tol, max_iter, n_jobs, random_state, verbose, device
        As in `KernelRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        For a multilabel y, its column indices. With exactly two columns it is [[0, 1], [0, 1]],
        the classes of each column, by which scikit-learn distinguishes it from a binary y.
    temperature_ : float
        `predict_proba` is the softmax of the scores divided by it. It is fitted on held-out rows.
        It is 1 for a blend, whose scores are calibrated already, and for the log loss with a given
        alpha.
    feature_importances_ : ndarray of shape (d,)
        As in `KernelRegressor`.
    n_iter_, report_, certificate_
        As in `KernelRegressor`.
    model_, landmarks_, dual_coef_, intercept_, kernel_, gamma_, alpha_
        As in `KernelRegressor`, with an output for each class, or one for two classes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelClassifier().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    loss: str = "auto"
    class_weight: str | dict[Any, float] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @lazy_on_dask
    def decision_function(self, X: Any) -> Any:
        """Scores (n, n_classes), or the second class's (n,) if there are two."""
        scores = self._compute_scores(*self._read_rows(X))
        return self.model_.squeeze_outputs(scores)

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class or, if multilabel, 1 for each that is more likely than not."""
        scores = self._compute_scores(*self._read_rows(X))
        return self._link.predict_labels(scores)

    @lazy_on_dask
    def predict_proba(self, X: Any) -> Floats:
        """Probabilities (n, n_classes), in the order of `classes_`."""
        scores = self._compute_scores(*self._read_rows(X))
        return self._link.compute_probabilities(scores)

    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of `predict_proba`, which stay finite where it underflows to 0."""
        scores = self._compute_scores(*self._read_rows(X))
        return self._link.compute_log_probabilities(scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Of Dask collections, only y, weights and predictions are fetched."""
        require_same_index(X, y=y, sample_weight=sample_weight)
        y, predictions, sample_weight = map(load_into_memory, (y, self.predict(X), sample_weight))
        if predictions.ndim == 1:
            # scikit-learn's metrics refuse labels such as dates, or NumPy's StringDType.
            y, predictions = as_labels(y, len(predictions)) == predictions, [True] * len(y)
        return float(accuracy_score(y, predictions, sample_weight=sample_weight))

    @property
    def classes_(self) -> NDArray[Any]:
        if self._link.name == "sigmoids" and len(self._link.classes) == 2:
            # scikit-learn's scorers take [0, 1] for a binary target, and drop the first column.
            return np.array([[0, 1], [0, 1]])
        return self._link.classes

    @property
    def temperature_(self) -> float:
        return self._link.temperature

    @property
    def _link(self) -> Softmax:
        assert isinstance(self.model_.link, Softmax)
        return self.model_.link

    def _create_targets(
        self, y: Any, sample_weight: Any, row_count: int, chunks: Chunks | None
    ) -> tuple[Targets, Loss]:
        classes, totals = None, None
        if chunks is not None:
            classes, totals = count_classes(
                *map(np.concatenate, zip(*chunks.summaries, strict=True))
            )
        targets = create_class_targets(
            y, sample_weight, row_count, self.class_weight, classes, totals, is_auto(self.alpha)
        )
        classes, is_multilabel = targets.encoder.classes, targets.encoder.is_multilabel
        options = LossOptions(not is_auto(self.alpha), classes=classes, is_multilabel=is_multilabel)
        return targets, create_loss(self.loss, options)

    def _create_loss(self) -> Loss:
        """Return the loss that `loss` names, for the fitted classes."""
        is_multilabel = isinstance(self._link, Sigmoids)
        options = LossOptions(
            not is_auto(self.alpha), classes=self._link.classes, is_multilabel=is_multilabel
        )
        return create_loss(self.loss, options)

    def _get_chunk_readers(self) -> tuple[Any, Any]:
        return as_labels, count_classes

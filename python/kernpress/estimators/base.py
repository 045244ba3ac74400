"""The base classes of estimators, which hold a Model and expose it under scikit-learn's names."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import AutoRequestMixin

from kernpress._types import Floats, Points
from kernpress.certify.certificate import Certificate, NoCertificateError
from kernpress.data.ngrams import TextColumns
from kernpress.data.parameters import as_threads, uses_gpu
from kernpress.model.model import Model, get_model

type RandomState = int | np.random.Generator | np.random.RandomState | None


class ModelEstimator(AutoRequestMixin, BaseEstimator):
    kernel: Any
    n_jobs: int | None
    model_: Model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags

    @contextmanager
    def _replace_fitted_state(self) -> Iterator[Self]:
        """Yield an unfitted copy, and adopt its attributes only if no exception is raised."""
        unfitted = copy.copy(self)
        unfitted.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")}
        yield unfitted
        self.__dict__ = unfitted.__dict__

    def _encode_rows(self, X: Any) -> Points:
        model = get_model(self)
        return model.columns.encode(X, self, model.unused_columns)

    def _read_rows(self, X: Any) -> tuple[Points, TextColumns | None]:
        """Return the encoded rows, and their text if the model has terms for it."""
        return self._encode_rows(X), self.model_.read_documents(X, self)

    def _compute_scores(self, points: Points, documents: TextColumns | None = None) -> Floats:
        gpu = uses_gpu(getattr(self, "device", "cpu"))
        return self.model_.compute_scores(points, as_threads(self.n_jobs), gpu, documents)

    @property
    def n_features_in_(self) -> int:
        return self.model_.columns.count

    @property
    def feature_names_in_(self) -> Any:
        return self.model_.columns.feature_names


class Predictor(ModelEstimator):
    @property
    def certificate_(self) -> Certificate:
        get_model(self)
        if (evidence := getattr(self, "evidence_", None)) is None:
            built = (
                "it was built without its training rows"
                if hasattr(self, "bits_")
                else "see certify"
            )
            raise NoCertificateError(
                f"This model has no certificate_: {getattr(self, 'fault_', built)}"
            )
        bits = getattr(self, "bits_", None) if evidence.method == "algorithm1" else None
        return Certificate(copy.copy(self), evidence, bits)

    @property
    def kernel_(self) -> Any:
        return self.model_.kernel.terms[0].factors[0].name

    @property
    def landmarks_(self) -> Floats:
        # A sparse matrix cannot be made read-only.
        points = self.model_.landmarks.points
        return points.copy() if issparse(points) else points

    @property
    def dual_coef_(self) -> Any:
        return self.model_.squeeze_outputs(self.model_.coefficients)

    @property
    def intercept_(self) -> Any:
        return self.model_.squeeze_outputs(self.model_.intercept)

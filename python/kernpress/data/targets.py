"""The table of numbers that a fit predicts: y itself, or ±1 for each of its classes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.data.arrays import as_targets, as_weights
from kernpress.data.labels import (
    as_indicators,
    as_labels,
    compute_class_weights,
    find_class_indices,
    require_few_classes,
)


class TargetEncoder(NamedTuple):
    """Converts validated y and weights, of all rows or of one chunk, to a table and weights."""

    classes: NDArray[Any] | None = None
    class_weights: Floats | None = None  # multiply the weights of each class's rows
    is_multilabel: bool = False
    logit_weights: Floats | None = None  # class weights that multiply the probabilities instead

    def encode(self, y: NDArray[Any], weights: Floats | None) -> tuple[Floats, Floats | None]:
        if self.classes is None:
            return y.reshape(len(y), -1), weights
        if self.is_multilabel:
            return 2.0 * y - 1, weights
        indices = find_class_indices(y, self.classes)
        if self.class_weights is not None:
            weights = self.class_weights[indices] * (1 if weights is None else weights)
        # Two classes share one column, which is the second's.
        column_classes = [1] if len(self.classes) == 2 else np.arange(len(self.classes))
        return np.where(indices[:, None] == column_classes, 1.0, -1.0), weights


class Targets(NamedTuple):
    table: Floats  # (n, k)
    weights: Floats | None = None
    is_flat: bool = False  # whether the user's y had one dimension, or two classes
    encoder: TargetEncoder = TargetEncoder()

    def find_weighted_rows(self) -> Indices:
        """Return the indices of the rows whose weight is positive."""
        return np.arange(len(self.table)) if self.weights is None else np.flatnonzero(self.weights)

    def select_weighted_rows(self) -> Floats:
        """Return the rows of the table whose weight is positive."""
        return self.table if self.weights is None else self.table[self.weights > 0]

    def find_fitted_outputs(self) -> Indices:
        """Return the columns of the table, except those of classes that have no weight."""
        k = self.table.shape[1]
        if self.encoder.classes is None or self.encoder.is_multilabel or k == 1:
            return np.arange(k)
        return np.flatnonzero((self.select_weighted_rows() > 0).any(axis=0))


def create_numeric_targets(y: Any, sample_weight: Any, row_count: int) -> Targets:
    y = as_targets(y, row_count)
    table = np.ascontiguousarray(y.reshape(len(y), -1))
    return Targets(table, as_weights(sample_weight, row_count), y.ndim == 1)


def create_class_targets(
    y: Any,
    sample_weight: Any,
    row_count: int,
    class_weight: Any,
    classes: NDArray[Any] | None = None,
    totals: Floats | None = None,
    shifts_logits: bool = False,
) -> Targets:
    """The `classes`, and the `totals` of their weights, are those of y unless they are given.

    If class weights are to shift the logits, they only exclude the classes of weight 0 here.
    """
    if (indicators := as_indicators(y, row_count)) is not None:
        if class_weight is not None:
            raise ValueError("class_weight must be None for a multilabel y: use sample_weight")
        encoder = TargetEncoder(np.arange(indicators.shape[1]), is_multilabel=True)
        table, weights = encoder.encode(indicators, as_weights(sample_weight, row_count))
        return Targets(table, weights, False, encoder)
    labels, weights = as_labels(y, row_count), as_weights(sample_weight, row_count)
    if classes is None:
        require_few_classes(classes := np.unique(labels), row_count)
    else:
        # The labels may be a sample of the rows, so only the absolute limit applies.
        require_few_classes(classes, math.inf)
    if totals is None:
        indices = find_class_indices(labels, classes)
        totals = np.bincount(indices, weights, len(classes)).astype(float)
    if len(classes) < 2:
        raise ValueError(f"y must have at least 2 classes, got one class: {labels[0]!r}")
    class_weights = compute_class_weights(class_weight, classes, totals)
    encoder = TargetEncoder(classes, class_weights)
    if shifts_logits and class_weights is not None:
        is_included = None if class_weights.all() else np.sign(class_weights)
        encoder = TargetEncoder(classes, is_included, logit_weights=class_weights)
    targets = Targets(*encoder.encode(labels, weights), len(classes) == 2, encoder)
    weighted_rows = targets.select_weighted_rows()
    if (weighted_rows == weighted_rows[0]).all():
        raise ValueError("the weights must leave at least 2 classes, got one class")
    return targets

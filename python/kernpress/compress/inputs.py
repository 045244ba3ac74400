"""Validates the estimator and the training data that `compress` is given."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.backends.cuda.gpu import require_gpu
from kernpress.backends.local import LocalRows
from kernpress.backends.records import SolveSettings
from kernpress.compress.text import TextReduction, reduce_text
from kernpress.data.arrays import require_same_index
from kernpress.data.chunks import load_into_memory
from kernpress.data.groups import Groups, create_folds
from kernpress.data.parameters import as_seed, as_threads, is_auto, uses_gpu
from kernpress.data.targets import Targets, create_class_targets, create_numeric_targets
from kernpress.fitting.calibration.probabilities import compute_logit_shifts
from kernpress.fitting.config import create_solve_settings
from kernpress.fitting.duplicates import Duplicates
from kernpress.fitting.known_noise import compute_noise_weights
from kernpress.fitting.scaling import MIN_RELATIVE_WEIGHT
from kernpress.fitting.sentinels import find_weighted_sentinels
from kernpress.fitting.training_data import TrainingData
from kernpress.model.link import Softmax
from kernpress.model.losses.base import Loss
from kernpress.model.model import Model, get_model
from kernpress.progress import Progress

# With fewer unique rows, the validation set would be a single row.
_MIN_UNIQUE_ROWS = 10


@dataclass(frozen=True, eq=False)
class CompressionInput:
    """A model, the objective that it was fitted by, and its training data, in the user's units."""

    model: Model  # the estimator's, with `score_offsets` subtracted
    score_offsets: Floats  # (k,): the part of the intercept that was added after the fit
    loss: Loss
    alphas: Floats  # (k,)
    settings: SolveSettings
    data: TrainingData  # the rows of positive weight
    # A model with leaves cannot be refitted, so its scores are distilled: this is then that model,
    # and `model` has only the leaves that are kept.
    teacher: Model | None = None
    text: TextReduction | None = None  # if `model` has columns in place of the estimator's text

    @property
    def uses_all_rows(self) -> bool:
        """Whether every unique row is a landmark of the model."""
        return self.model.landmarks.size >= self.data.unique_count and not self.data.rows.is_primal

    def restore_offsets(self, model: Model) -> Model:
        """Return a compressed version of `self.model` with the score offsets and text again."""
        model = replace(model, intercept=model.intercept + self.score_offsets)
        return self.text.restore(model) if self.text else model


def _create_rows(estimator: Any, X: Any) -> tuple[LocalRows, Model, TextReduction | None]:
    if not hasattr(type(estimator), "gamma_"):
        raise TypeError(
            f"model must be a KernelRegressor or KernelClassifier, got {type(estimator).__name__}"
        )
    if uses_gpu(estimator.device):
        require_gpu()  # the compressed model will predict on the GPU too
    model, X, text = get_model(estimator), load_into_memory(X), None
    points = model.columns.encode(X, estimator)
    if documents := model.read_documents(X, estimator):
        model, points, text = reduce_text(model, points, documents)
    rows = model.create_rows(points, as_threads(estimator.n_jobs))
    if not rows.is_differentiable:
        raise ValueError(
            "model must have a named kernel and dense landmarks, because compress optimises the "
            "landmarks by their gradients"
        )
    return rows, model, text


def _impute_sentinels(targets: Targets, model: Model, rows: LocalRows) -> Targets:
    """Replace sentinel values by the model's predictions. A row of only sentinels gets weight 0."""
    table, weights = targets.table, targets.weights
    is_missing = find_weighted_sentinels(targets)
    if not len(indices := np.flatnonzero(is_missing.any(axis=1))):
        return targets
    table, predictions = table.copy(), model.compute_scores(rows.X[indices], rows.threads)
    table[is_missing] = predictions[is_missing[indices]]
    weights = ~is_missing.all(axis=1) * (1.0 if weights is None else weights)
    return targets._replace(table=table, weights=weights)


def _compute_score_offsets(model: Model, loss: Loss, targets: Targets) -> Floats:
    """Return what a classifier's fit adds to its scores for the class weights."""
    offsets = np.zeros(len(model.intercept))
    if not isinstance(model.link, Softmax):
        return offsets
    outputs = targets.find_fitted_outputs()
    if loss.is_quadratic:
        # A class of weight 0 has a very low constant score, which least squares would not give it.
        offsets[:] = model.intercept
        offsets[outputs] = 0
    if (class_weights := targets.encoder.logit_weights) is not None:
        offsets[outputs] = model.link.temperature * compute_logit_shifts(class_weights, outputs)
    return offsets


def _create_targets(
    estimator: Any, model: Model, loss: Loss, rows: LocalRows, y: Any, sample_weight: Any
) -> Targets:
    is_tuned = is_auto(estimator.alpha)
    if loss.is_classification:
        targets = create_class_targets(
            y,
            sample_weight,
            rows.size(),
            estimator.class_weight,
            loss.options.classes,
            shifts_logits=is_tuned,
        )
    else:
        targets = create_numeric_targets(y, sample_weight, rows.size())
        is_missing = is_tuned and find_weighted_sentinels(targets)
        loss.validate_targets(np.where(is_missing, np.nan, targets.table))
        loss.validate_minimum(targets)
        if (noise := getattr(estimator, "known_noise_", None)) is not None:
            # Its alpha is for weights that are inverse noise variances.
            noise = noise if np.size(noise) == rows.size() else float(np.mean(noise))
            weights = compute_noise_weights(noise, targets.weights, rows.size())
            targets = targets._replace(weights=weights)
    expected, actual = len(model.intercept), targets.table.shape[1]
    if actual != expected:
        raise ValueError(f"y must have the model's {expected} outputs, got {actual}")
    if is_tuned and not loss.is_classification:
        return _impute_sentinels(targets, model, rows)
    return targets


def _create_training_data(
    rows: LocalRows, targets: Targets, model: Model, seed: int
) -> TrainingData:
    y, weights = np.ascontiguousarray(targets.table), targets.weights
    rows = replace(rows, targets=y, weights=weights)
    if weights is not None:
        is_weighted = weights > MIN_RELATIVE_WEIGHT * weights.max()
        rows = replace(rows, selection=np.flatnonzero(is_weighted))
    duplicates = Duplicates(
        rows,
        y,
        seed,
        merges_near_duplicates=True,
        categorical_indices=model.columns.categorical_indices,
    )
    data = replace(TrainingData.from_standardized_rows(rows, seed), duplicates=duplicates)
    if data.unique_count < _MIN_UNIQUE_ROWS:
        raise ValueError(
            f"X must have at least {_MIN_UNIQUE_ROWS} distinct rows, got {data.unique_count}"
        )
    return data


def read_input(
    estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any, progress: Progress
) -> CompressionInput:
    """Validate the arguments of `compress`, and recover the objective of the fitted estimator."""
    require_same_index(X, y=y, sample_weight=sample_weight, groups=groups)
    rows, model, text = _create_rows(estimator, X)
    rows, loss = replace(rows, progress=progress), estimator._create_loss()
    targets = _create_targets(
        estimator, model, loss, rows, load_into_memory(y), load_into_memory(sample_weight)
    )
    # Drawing a seed advances a generator, and the estimator's must stay unchanged.
    seed = as_seed(copy.deepcopy(estimator.random_state))
    data = _create_training_data(rows, targets, model, seed)
    row_groups = Groups.from_labels(load_into_memory(groups), rows.size())
    is_stratified = loss.is_classification and not loss.options.is_multilabel
    dataset = replace(
        data.dataset,
        groups=row_groups.draw_ranks(seed) if row_groups.is_declared else None,
        splits=create_folds(estimator.cv, targets.table, row_groups, is_stratified),
    )
    data = replace(data, dataset=dataset)

    def compute_residuals() -> Floats:
        return data.targets - model.compute_raw_scores(rows.X, rows.threads)[data.source_rows]

    loss = loss.restore(estimator, compute_residuals)
    offsets = _compute_score_offsets(model, loss, targets)
    intercept = model.intercept - offsets
    has_intercept = bool(intercept.any())
    model = replace(model, intercept=intercept)
    return CompressionInput(
        model,
        offsets,
        loss,
        np.full(len(model.intercept), estimator.alpha_),
        create_solve_settings(has_intercept, "auto", estimator.tol, estimator.max_iter, seed),
        data,
        model if model.local_terms else None,
        text,
    )

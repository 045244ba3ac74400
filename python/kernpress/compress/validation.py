"""Holds out validation rows, and measures models on them by the loss of the input model."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.compress.inputs import CompressionInput
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.fitting.training_data import TrainingData
from kernpress.fitting.validation.folds import create_folds
from kernpress.model.link import Exp, Softmax
from kernpress.model.losses.base import Loss
from kernpress.model.model import Model

# A smaller standardised loss counts as this one, which the rounding errors of a solve can reach.
_MIN_LOSS = 1e-11
# A measured increase in loss is within this many standard errors of the true one 95% of the time.
_STANDARD_ERRORS = 2
# Enough training rows to estimate a mean divergence to about 10%.
_REPEAT_ROW_COUNT = 512


def split_rows(data: TrainingData) -> tuple[LocalRows, LocalRows]:
    """Return the training rows and the validation rows.

    They are the split of `cv` with the most training rows, or else a random split that separates
    no group and no duplicate rows.
    """
    if not (folds := create_folds(data, is_single=True, min_size=1)):
        raise ValueError(
            "groups and cv must leave rows of positive weight both to train and to validate on, "
            "got a single group or no such split"
        )
    (fold,) = folds
    validation = data.select_rows(data.duplicates.observations.rows[fold.test_observations])
    return (
        data.select_rows(np.flatnonzero(fold.training_weights)),
        validation.with_targets(validation.selected_targets(), fold.test_weights),
    )


class Repeats(NamedTuple):
    """The new rows that will equal a training row, as no validation row does."""

    fraction: float  # of all new rows
    rows: LocalRows  # a sample of the unique training rows


def find_repeats(data: TrainingData, training_rows: LocalRows) -> Repeats | None:
    """Estimate how often a new row repeats a training row, by the fraction that have a duplicate.

    Return None if no row has one, or if `groups` or `cv` define what new rows are.
    """
    partition = data.duplicates.unique_rows
    sizes = partition.sizes
    if data.dataset.groups is not None or data.dataset.splits or sizes.max() == 1:
        return None
    unique_rows = np.intersect1d(
        data.source_rows[partition.first_rows], training_rows.source_rows()
    )
    sample = replace(training_rows, selection=unique_rows).subsample(_REPEAT_ROW_COUNT)
    return Repeats(sizes[sizes > 1].sum() / sizes.sum(), sample)


def compute_rise(reference_losses: Floats, losses: Floats) -> float:
    """Return the relative increase of `losses` over `reference_losses`, averaged over outputs."""
    return float(
        np.mean(np.maximum(losses, _MIN_LOSS) / np.maximum(reference_losses, _MIN_LOSS)) - 1
    )


class Reference(NamedTuple):
    """The input model, refitted without the validation rows and evaluated on them."""

    scores: Floats  # (m, k)
    losses: Floats  # (k,), standardised
    repeats: tuple[Repeats, Floats] | None = None  # with the scores of their rows


@dataclass(frozen=True, eq=False)
class LossEvaluator:
    """Computes the mean loss of each output of a model on some rows.

    Losses are standardised so that noise of variance v·scale² in the scores adds about v to them.
    For the squared error, they are the mean squared errors of the standardised targets.
    """

    rows: LocalRows  # with targets and weights in the user's units
    loss: Loss
    scale: Floats  # (k,): the standard deviation of the training problem's targets
    loss_units: Floats | None = None  # (k,): divide the losses, unless they are squared errors

    @classmethod
    def from_problem(
        cls, source: CompressionInput, problem: LeastSquaresProblem, rows: LocalRows
    ) -> LossEvaluator:
        """Return the evaluator on `rows`, standardised like the training `problem`."""
        evaluator = cls(rows, source.loss, problem.scaling.scale)
        if source.loss.is_quadratic:
            return evaluator
        # The problem's weights are the user's weights times the curvature of the loss.
        user_weights = replace(
            source.data.rows, selection=problem.rows.selection
        ).selected_weights()
        weights = problem.rows.selected_weights() * problem.scaling.weight_unit
        link = source.model.link
        scale = evaluator.scale / (link.temperature if isinstance(link, Softmax) else 1)
        return replace(evaluator, loss_units=weights.sum() / user_weights.sum() * scale**2 / 2)

    def _compute_scores(self, model: Model) -> Floats:
        """Return the model's clipped predictions (m, k), as the scores that the loss takes."""
        coefficients = np.vstack([model.coefficients, model.intercept])
        scores = self.rows.predict(model.landmarks, coefficients)
        if model.local_terms:
            points = self.rows.X[self.rows.source_rows()]
            scores += model.local_terms.compute_scores(points, self.rows.threads)
        scores = model.clip(model.apply_link(scores))
        if isinstance(model.link, Exp):
            return np.log(scores)
        if isinstance(model.link, Softmax) and self.loss_units is not None:
            return scores / model.link.temperature
        return scores

    def _compute_row_losses(self, scores: Floats) -> Floats:
        """Return the standardised loss (m, k) of each row and output."""
        loss, y = self.loss, self.rows.selected_targets()
        with np.errstate(over="ignore"):
            if self.loss_units is None:
                return np.asarray(((scores - y) / self.scale) ** 2)
            if loss.is_classification:
                values = [loss.compute_validation_value(scores, y) / y.shape[1]]
            else:
                # The outputs of a regressor can have different units.
                values = [
                    loss.select_output(j).compute_validation_value(scores[:, [j]], y[:, [j]])
                    for j in range(y.shape[1])
                ]
            return np.asarray(np.transpose(values) / self.loss_units)

    def _average_rows(self, values: Floats) -> Floats:
        return np.asarray(np.average(values, 0, self.rows.selected_weights()))

    def compute_losses(self, model: Model) -> Floats:
        """Return the standardised losses (k,) of the model's predictions, clipped as they are."""
        return self._average_rows(self._compute_row_losses(self._compute_scores(model)))

    def evaluate_reference(self, model: Model, repeats: Repeats | None = None) -> Reference:
        scores = self._compute_scores(model)
        reference = Reference(scores, self._average_rows(self._compute_row_losses(scores)))
        if repeats is None:
            return reference
        repeated_scores = replace(self, rows=repeats.rows)._compute_scores(model)
        return reference._replace(repeats=(repeats, repeated_scores))

    def compare_scores(self, reference_scores: Floats, model: Model) -> tuple[Floats, Floats]:
        """Return the increases in loss (m, k) of `model`, and its mean divergences (k,)."""
        scores = self._compute_scores(model)
        increases = self._compute_row_losses(scores) - self._compute_row_losses(reference_scores)
        changes = scores - reference_scores
        if self.loss_units is None or model.link is None:
            return increases, self._average_rows((changes / self.scale) ** 2)
        # The curvature varies with the scores, so use the loss's Bregman divergence.
        terms = changes * self.loss.compute_gradient(reference_scores, self.rows.selected_targets())
        if self.loss.is_classification:
            terms = terms.mean(axis=1, keepdims=True)
        return increases, self._average_rows(increases - terms / self.loss_units)

    def estimate_rise(self, reference: Reference, model: Model) -> float:
        """Estimate the rise of `model` over the reference on new rows. It is at least the measured.

        The increase in loss is the divergence between the two models' scores, plus a term that is
        linear in the reference's residuals. That term has mean 0 unless `model` corrects a bias of
        the reference, but it holds most of the variance, and on few rows a search would select for
        it. It therefore lowers the estimate only by what exceeds its sampling error. New rows that
        repeat a training row add the divergence at the training rows, where that is larger.
        """
        increases, divergence = self.compare_scores(reference.scores, model)
        increase, weights = self._average_rows(increases), self.rows.selected_weights()
        errors = np.sqrt((weights / weights.sum()) ** 2 @ (increases - increase) ** 2)
        increase += np.clip(divergence - increase, 0, _STANDARD_ERRORS * errors)
        if reference.repeats is not None:
            (fraction, rows), scores = reference.repeats
            _, repeated = replace(self, rows=rows).compare_scores(scores, model)
            increase += fraction * np.maximum(repeated - increase, 0)
        return compute_rise(reference.losses, reference.losses + increase)

    def compute_rms_errors(self, losses: Floats, rise: float) -> Floats:
        """Return the RMS error (k,) of the scores that would increase `losses` by this fraction."""
        return np.asarray(self.scale * np.sqrt(rise * np.maximum(losses, _MIN_LOSS)))

    def restore_units(self, losses: Floats) -> float:
        """Return the outputs' mean squared error in the units of y, or their total other loss."""
        if self.loss_units is not None:
            return float(losses @ self.loss_units)
        with np.errstate(over="ignore"):
            return float(np.mean((np.sqrt(losses) * self.scale) ** 2))

"""Fits local terms one after another, each on the held-out residuals of those before it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from kernpress._types import Floats, Indices
from kernpress.backends import leaves
from kernpress.backends.blas import serial_blas
from kernpress.backends.leaves import MAX_LEAF_SIZE, KdTree
from kernpress.backends.local import fingerprints
from kernpress.backends.passes import compute_leave_one_out
from kernpress.fitting.duplicates import Observations, Partition
from kernpress.fitting.local_terms.search import (
    MIN_SCORE_STATISTIC,
    LearnedTerm,
    Residuals,
    TermSearch,
)
from kernpress.fitting.solvers.base import MIN_ALPHA
from kernpress.model.losses.base import Loss
from kernpress.progress import Progress

# A family of starts is abandoned after this many did not lower the leave-one-out loss enough.
_MAX_FAILED_STARTS = 2
# A term must lower the held-out loss by this fraction, which is 0.15% of an RMSE.
MIN_RELATIVE_GAIN = 0.003
# Where most of the loss is noise, as for rare claims, this share of the explained loss suffices.
_MIN_SHARE_OF_EXPLAINED = 0.01
# Chance does not reach this gain in log likelihood, beyond what the learned gammas explain.
_MIN_GAIN_IN_NATS = 10
# More held-out rows would move a step size by under 1%.
_MAX_STEP_SIZE_ROWS = 50_000
# Further Newton steps for a term, under a log link, where one step is far from the minimum. For
# classes they would mostly leak each row's label into its leave-one-out score.
_MAX_EXTRA_NEWTON_STEPS = 2

type Bounds = tuple[float | None, float | None]


class HeldOutRows(NamedTuple):
    """Observations with their scores under the fit so far, which has not seen them."""

    observations: Indices
    scores: Floats
    y: Floats
    weights: Floats

    def compute_row_gains(self, loss: Loss, scores: Floats) -> Floats:
        """Return each row's share of the fraction by which adding `scores` lowers the loss."""
        before, after = (
            self.weights * loss.compute_validation_value(each, self.y)
            for each in (self.scores, self.scores + scores)
        )
        return np.asarray((before - after) / (before.sum() or np.nan))

    def compute_gain(self, loss: Loss, scores: Floats, ignored_count: int = 0) -> float:
        """Return that fraction, without the `ignored_count` rows that gain the most."""
        gains = np.partition(self.compute_row_gains(loss, scores), -1 - ignored_count)
        return float(gains[: len(gains) - ignored_count].sum())

    def add_scores(self, scores: Floats) -> HeldOutRows:
        return self._replace(scores=self.scores + scores)


class Fold(NamedTuple):
    training: Indices  # observations
    test: HeldOutRows
    # Equal labels for test rows whose errors may be correlated. If None, a term need not lower the
    # test rows' loss, but only must not raise it.
    clusters: Indices | None

    def accepts(self, loss: Loss, scores: Floats) -> bool:
        gains = self.test.compute_row_gains(loss, scores)
        if self.clusters is None:
            return bool(gains.sum() > -MIN_RELATIVE_GAIN)
        standard_error = np.sqrt(
            np.sum(Partition.from_keys(self.clusters).compute_sums(gains) ** 2)
        )
        return bool(gains.sum() > max(MIN_RELATIVE_GAIN, 2 * standard_error))


class _NewtonStep(NamedTuple):
    y: Floats  # each observation's working residual
    weights: Floats
    residuals: Residuals  # their standardised means for the unique rows
    variance: float  # which standardised them
    weight_unit: float  # the divisor of the weights


class LeafFit(NamedTuple):
    """A term's solution on some observations. All variances are for a prior variance of 1."""

    tree: KdTree
    coefficients: Floats
    noise: Floats  # of each unique row in the tree, and otherwise 0
    scores: Floats  # each observation's, with one of its measurements left out
    variances: Floats  # of those scores


@dataclass(frozen=True, eq=False)
class Stage:
    term: LearnedTerm
    fit: LeafFit
    step: _NewtonStep  # which `fit` solves
    step_size: Floats  # (k,)
    gain: float  # the relative decrease of the leave-one-out loss
    variance: float  # the term's prior variance, relative to that of the first residuals
    test_fit: LeafFit | None = None  # on a fold's training rows, with the scores of its test rows


def fit_step_sizes(
    loss: Loss, rows: HeldOutRows, directions: list[Floats], bounds: list[Bounds]
) -> Floats:
    """Return the factors on `directions` whose sum, added to the scores, minimises the loss."""
    used = slice(_MAX_STEP_SIZE_ROWS)
    parts, shares = np.array([each[used] for each in directions]), rows.weights[used]
    shares = shares / shares.sum()
    initial = float(np.sum(shares * loss.compute_value(rows.scores[used], rows.y[used]))) or 1

    def compute_objective(sizes: Floats) -> tuple[float, Floats]:
        scores = rows.scores[used] + np.einsum("p,pij->ij", sizes, parts)
        values, gradients = loss.compute_value_and_gradient(scores, rows.y[used])
        gradient = np.einsum("ij,pij->p", shares[:, None] * gradients, parts)
        return float(np.sum(shares * values)) / initial, gradient / initial

    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        start = np.zeros(len(parts))
        result = minimize(
            compute_objective, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-5
        )
    return np.asarray(result.x)


@dataclass(frozen=True, eq=False)
class StageFitter:
    """`search.features` has a row for each unique row, and other arrays one per observation."""

    search: TermSearch
    observations: Observations
    loss: Loss
    threads: int
    progress: Progress

    def _linearize(self, rows: HeldOutRows) -> tuple[Floats, Floats]:
        """Return the working residuals and weights of the loss at the rows' scores."""
        curvature = self.loss.compute_local_curvature(rows.scores, rows.y)
        residuals = -self.loss.compute_gradient(rows.scores, rows.y) / curvature[:, None]
        return residuals, rows.weights * curvature

    def _compute_newton_step(self, rows: HeldOutRows) -> _NewtonStep | None:
        """Return the least squares problem at the held-out scores, unless they are exact."""
        unique_rows = Partition.from_keys(self.observations.unique_rows)
        y, weights = self._linearize(rows)
        weight_unit = float(weights.sum()) / len(unique_rows)
        weights /= weight_unit
        means, totals = unique_rows.aggregate(y, weights)
        variance = float(np.einsum("i,ij,ij->", totals, means, means)) / len(totals)
        if not 0 < variance < np.inf:
            return None
        return _NewtonStep(
            y, weights, Residuals(means / np.sqrt(variance), totals), variance, weight_unit
        )

    def _solve(self, term: LearnedTerm, step: _NewtonStep, used: Indices) -> LeafFit:
        """Solve on the `used` observations, after merging those that the metric cannot separate."""
        features, unique_rows = self.search.features, self.observations.unique_rows[used]
        y, weights = step.y[used], step.weights[used]
        keys = fingerprints(features[:, term.metric.features], self.threads)[unique_rows]
        merged = Partition.from_keys(keys)
        owners = unique_rows[merged.first_rows]
        targets, noise = np.zeros((len(features), y.shape[1])), np.zeros(len(features))
        targets[owners], totals = merged.aggregate(y, weights)
        noise[owners] = term.noise_ratio / totals
        tree = leaves.build_kd_tree(features, term.metric, np.sort(owners), MAX_LEAF_SIZE)
        coefficients, precisions, leaf_noise = leaves.solve_leaves(
            features, term.metric, tree, targets, noise, self.threads
        )

        positions = np.empty(len(features), np.intp)
        positions[tree.rows] = np.arange(len(tree.rows))
        positions = positions[owners[merged.labels]]
        fitted = targets[tree.rows] - leaf_noise[:, None] * coefficients
        errors, variances = compute_leave_one_out(
            y - fitted[positions],
            np.minimum(leaf_noise * precisions, 1)[positions, None],
            np.minimum(weights / self.observations.counts[used] / totals[merged.labels], 1),
            np.broadcast_to(leaf_noise[positions, None], y.shape),
        )
        return LeafFit(tree, coefficients, noise, y - errors, np.minimum(variances[:, 0], 1))

    def _predict_fold(self, term: LearnedTerm, step: _NewtonStep, fold: Fold) -> LeafFit:
        """Solve on the fold's training rows, and return the scores of its test rows."""
        fit, features = self._solve(term, step, fold.training), self.search.features
        queries = features[self.observations.unique_rows[fold.test.observations]]
        arguments = features, term.metric, fit.tree
        return fit._replace(
            scores=leaves.predict_from_leaves(*arguments, fit.coefficients, queries, self.threads),
            variances=leaves.compute_leaf_variances(*arguments, fit.noise, queries, self.threads),
        )

    def _compute_min_gain(self, rows: HeldOutRows) -> float:
        constant = self.loss.compute_baseline(rows.y, rows.weights)
        explained = -rows.compute_gain(self.loss, constant - rows.scores)
        return min(MIN_RELATIVE_GAIN, _MIN_SHARE_OF_EXPLAINED * explained)

    def _search_line(self, rows: HeldOutRows, scores: Floats) -> Floats:
        """Return the step size (k,). Under the squared error, an output may do without the term."""
        if not self.loss.is_ridge_regression:
            return fit_step_sizes(self.loss, rows, [scores], [(0, None)]).repeat(scores.shape[1])
        weighted = rows.weights[:, None] * scores
        products = np.sum(weighted * (rows.y - rows.scores), axis=0).clip(min=0)
        return np.asarray(products / np.maximum(np.sum(weighted * scores, axis=0), MIN_ALPHA))

    def _fit_stage(self, term: LearnedTerm, rows: HeldOutRows, step: _NewtonStep) -> Stage:
        fit = self._solve(term, step, rows.observations)
        step_size = self._search_line(rows, fit.scores)
        # Any two outliers are neighbours in some metric, and then predict each other.
        gain = rows.compute_gain(self.loss, step_size * fit.scores, ignored_count=2)
        return Stage(term, fit, step, step_size, gain, term.variance * step.variance)

    def _refine_stage(self, stage: Stage, rows: HeldOutRows) -> Stage:
        """Solve again around the term's own held-out scores, while that lowers the loss."""
        for _ in range(_MAX_EXTRA_NEWTON_STEPS * self.loss.requires_nonnegative_targets):
            scores = stage.step_size * stage.fit.scores
            y, weights = self._linearize(rows.add_scores(scores))
            step = stage.step._replace(y=scores + y, weights=weights / stage.step.weight_unit)
            if not (refined := self._fit_stage(stage.term, rows, step)).gain > stage.gain:
                break
            stage = refined
        return stage

    def _find_stage(
        self, rows: HeldOutRows, step: _NewtonStep, failed_starts: list[int]
    ) -> Stage | None:
        """Return the best term among the families' most promising starts, and list the failures."""
        statistics = self.search.screen_starts(step.residuals, not self.loss.is_ridge_regression)
        min_gain = self._compute_min_gain(rows)
        stages: list[Stage] = []
        for _ in range(_MAX_FAILED_STARTS):
            statistics[failed_starts] = 0
            for family in self.search.families:
                is_promising = statistics[family].max(initial=0) >= MIN_SCORE_STATISTIC
                if is_promising and np.isin(failed_starts, family).sum() < _MAX_FAILED_STARTS:
                    start = int(family[statistics[family].argmax()])
                    term = self.search.learn_term(start, step.residuals)
                    stage = self._fit_stage(term, rows, step)
                    # A gain of g over n rows is about n·g/2 nats, and each gamma costs one.
                    by_chance = 2 * (_MIN_GAIN_IN_NATS + len(term.metric.gamma)) / len(rows.y)
                    if stage.gain > max(min_gain, by_chance):
                        stages.append(stage)
                    else:
                        failed_starts.append(start)
            if stages:
                return self._refine_stage(max(stages, key=lambda stage: stage.gain), rows)
        return None

    def fit_stages(self, rows: HeldOutRows, max_count: int, fold: Fold | None) -> list[Stage]:
        """Return the terms that lower the leave-one-out loss of `rows`, and pass the `fold`.

        A term that fails only there is not returned, but is still subtracted from the residuals.
        """
        stages: list[Stage] = []
        failed_starts: list[int] = []
        first_variance = None
        for _ in range(max_count + _MAX_FAILED_STARTS):
            self.progress.reach(0.5, "learning local terms")
            step = self._compute_newton_step(rows) if len(stages) < max_count else None
            if step is None or (stage := self._find_stage(rows, step, failed_starts)) is None:
                break
            first_variance = first_variance or step.variance
            stage = replace(stage, variance=stage.variance / first_variance)
            rows = rows.add_scores(stage.step_size * stage.fit.scores)
            if fold is not None:
                test_fit = self._predict_fold(stage.term, stage.step, fold)
                scores = stage.step_size * test_fit.scores
                if not fold.accepts(self.loss, scores):
                    continue
                fold = fold._replace(test=fold.test.add_scores(scores))
                stage = replace(stage, test_fit=test_fit)
            stages.append(stage)
        return stages

"""Prunes the n-grams of a model's text terms, by recursive elimination with cross-validation.

The text terms solve a ridge regression on what the other terms leave of the working response. Each
round drops the n-grams that contribute least, and solves again. It does so apart in each fold, so
that no row's held-out score depends on that row through the selection either.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernpress._types import Floats, Indices
from kernpress.backends.records import Landmarks
from kernpress.backends.text import solve_sparse_ridge
from kernpress.compress.inputs import CompressionInput
from kernpress.compress.text import TextReduction
from kernpress.fitting.text.cross_fitting import FOLD_COUNT, MAX_ITERATIONS
from kernpress.fitting.text.vocabulary import compute_scales
from kernpress.model.link import Softmax
from kernpress.model.model import Model

# The n-grams and the landmarks each get at least this share of a byte budget. The first bytes of
# either gain most, however small its importance.
_MIN_BYTE_SHARE = 0.25
# Each round keeps this fraction of the bytes.
_KEPT_FRACTION = 0.5
# The weights' error is then below that of rounding them to 8 bits.
_TOLERANCE = 3e-3


class Selection(NamedTuple):
    """Some n-grams, and the (len(indices), k) weights of a regression on those."""

    indices: Indices  # ascending
    weights: Floats


class PrunedFit(NamedTuple):
    """A selection for each fold, made without its rows, and last the selection on all rows."""

    selections: list[Selection]
    held_out_scores: Floats  # (n, k)
    losses: Floats  # (k,): their weighted squared errors


@dataclass(frozen=True, eq=False)
class PruningProblem:
    """Minimise Σ weights·(features·w − targets)² + ‖w‖² for each output, on few n-grams."""

    features: Any  # CSR (n, n-grams)
    targets: Floats  # (n, k)
    weights: Floats  # (n, k)
    folds: Indices  # (n,)
    byte_counts: Indices  # what each n-gram adds to a file
    threads: int

    def _fit_folds(self, indices: list[Indices]) -> PrunedFit:
        selections, scores = [], np.empty_like(self.targets)
        for fold, own in enumerate(indices):
            features, is_held_out = self.features[:, own], self.folds == fold
            weights = self.weights * ~is_held_out[:, None]
            solution = solve_sparse_ridge(
                features, self.targets, weights, 1.0, _TOLERANCE, MAX_ITERATIONS, self.threads
            )
            scores[is_held_out] = features[is_held_out] @ solution
            selections.append(Selection(own, solution))
        return PrunedFit(selections, scores, np.sum(self.weights * (scores - self.targets) ** 2, 0))

    def _shrink(self, fit: PrunedFit, max_bytes: float) -> PrunedFit:
        """Keep in each fold the n-grams whose removal would cost most per byte, and solve again."""
        curvatures, kept = self.features.power(2).T @ self.weights + 1, []
        for indices, weights in fit.selections:
            costs = weights**2 * curvatures[indices] @ (1 / np.where(fit.losses, fit.losses, 1))
            order = indices[np.argsort(-costs / self.byte_counts[indices], kind="stable")]
            count = np.searchsorted(self.byte_counts[order].cumsum(), max_bytes, side="right")
            kept.append(np.sort(order[: max(1, count)]))
        return self._fit_folds(kept)

    def prune(self, max_rise: float, max_bytes: float | None) -> tuple[PrunedFit, float]:
        """Return the fit within `max_bytes`, or else the smallest within `max_rise`, and its rise.

        The rise is the relative increase of the held-out loss over that of all n-grams.
        """
        fit = whole = self._fit_folds([np.arange(len(self.byte_counts))] * (FOLD_COUNT + 1))

        def compute_rise(fit: PrunedFit) -> float:
            ones = np.ones_like(whole.losses)
            return float(
                np.divide(fit.losses, whole.losses, ones, where=whole.losses > 0).mean() - 1
            )

        while len(indices := fit.selections[-1].indices) > 1:
            size = self.byte_counts[indices].sum()
            if max_bytes is not None and size <= max_bytes:
                break
            smaller = self._shrink(fit, max(_KEPT_FRACTION * size, max_bytes or 0))
            if max_bytes is None and compute_rise(smaller) > max_rise:
                break
            fit = smaller
        return fit, compute_rise(fit)


def _compute_newton_steps(source: CompressionInput) -> tuple[Floats, Floats]:
    """Return the working response less the model's raw scores, and its weights. Both are (n, k)."""
    model, loss, data = source.model, source.loss, source.data
    y = data.targets
    scores = model.compute_raw_scores(data.rows.points(data.source_rows), data.rows.threads)
    curvatures, steps = np.ones_like(y), y - scores
    if loss.is_quadratic:
        return steps, curvatures
    temperature = model.link.temperature if isinstance(model.link, Softmax) else 1.0
    by_output = [(slice(j, j + 1), loss.select_output(j)) for j in range(y.shape[1])]
    for outputs, own in [(slice(None), loss)] if loss.is_joint else by_output:
        arguments = scores[:, outputs] / temperature, y[:, outputs]
        curvatures[:, outputs] = own.compute_curvature(*arguments)[:, None]
        steps[:, outputs] = -temperature * own.compute_gradient(*arguments) / curvatures[:, outputs]
    return steps, curvatures


def _compute_text_budget(
    reduction: TextReduction, max_bytes: int, count_bytes: Callable[[Model], int], threads: int
) -> float:
    """Divide what the smallest model leaves of `max_bytes` by the importance of the text."""
    model, text = reduction.original, reduction.text
    terms = tuple(replace(t, ngrams=t.ngrams[:1], weights=t.weights[:1]) for t in text.terms)
    smallest = replace(
        model,
        landmarks=Landmarks(model.landmarks.points[:1]),
        coefficients=model.coefficients[:1],
        grids=None,
        local_terms=None,
        text=replace(text, terms=terms, basis=None),
    )
    share = model.compute_feature_importances(model.landmarks.points, threads)[text.columns].sum()
    share = np.clip(share, _MIN_BYTE_SHARE, 1 - _MIN_BYTE_SHARE)
    return float(share * max(0, max_bytes - count_bytes(smallest)))


def prune_text(
    source: CompressionInput, tol: float, max_bytes: int | None, count_bytes: Callable[[Model], int]
) -> CompressionInput:
    """Return `source` with fewer n-grams, which take a share of `max_bytes` or half of `tol`."""
    reduction, data = source.text, source.data
    assert reduction is not None
    terms, d, threads = reduction.text.terms, reduction.original.columns.count, data.rows.threads
    frequencies = reduction.frequencies[data.source_rows]
    owners = np.repeat(np.arange(len(terms)), [len(term.ngrams) for term in terms])
    row_counts = np.bincount(data.duplicates.observations.rows, minlength=data.rows.size())
    scales = np.concatenate(
        [
            np.sqrt(term.amplitude) * compute_scales(frequencies[:, owners == index], row_counts)
            for index, term in enumerate(terms)
        ]
    )
    ngrams = [ngram for term in terms for ngram in term.ngrams]
    steps, curvatures = _compute_newton_steps(source)
    points = np.array(data.rows.X)
    problem = PruningProblem(
        frequencies @ sparse.diags_array(scales),
        np.asarray(points[data.source_rows, d:] + steps / reduction.units, np.float64),
        data.weights[:, None] * curvatures / np.maximum(source.alphas, np.finfo(float).eps),
        data.find_groups().labels % FOLD_COUNT,
        # An n-gram takes its UTF-8 text, a separator and a byte for each output.
        np.array([len(ngram.encode()) + 1 + steps.shape[1] for ngram in ngrams]),
        threads,
    )
    budget = max_bytes and _compute_text_budget(reduction, max_bytes, count_bytes, threads)
    fit, rise = problem.prune(tol / 2, budget)

    (indices, weights), pruned_terms = fit.selections[-1], []
    for index, term in enumerate(terms):
        if (is_own := owners[indices] == index).any():
            own = indices[is_own]
            names, own_weights = tuple(ngrams[g] for g in own), scales[own, None] * weights[is_own]
            means = data.weights @ frequencies[:, own] / data.weights.sum()
            pruned_terms.append((replace(term, ngrams=names, weights=own_weights), means))
    points[data.source_rows, d:] = fit.held_out_scores
    return replace(
        source,
        data=replace(data, rows=replace(data.rows, X=points)),
        text=replace(reduction, pruned_terms=pruned_terms, rise=max(rise, 0)),
    )

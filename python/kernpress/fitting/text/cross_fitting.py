"""Reduces the text terms to one feature per output, for fits that do not solve on every row.

A few landmarks cannot represent a term of high rank. So a ridge regression on all n-grams, whose
time is linear in the text, predicts what the other terms leave of each output. A training row's
features are the predictions of a regression that did not see it, so that the later steps of the
fit meet the errors that new rows will have.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernpress._types import Floats, Indices
from kernpress.backends.local import fingerprints
from kernpress.backends.text import solve_sparse_ridge
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.training_data import TrainingData
from kernpress.model.kernel import Sum
from kernpress.model.scaling import standardize

# With the regression on all rows, that makes the eight problems that the core solves in one pass.
FOLD_COUNT = 7
# The weights' error is then far below their sampling error.
TOLERANCE = 1e-3
# Conjugate gradients need a few dozen. The limit bounds the time under an alpha near 0.
MAX_ITERATIONS = 200


class CrossFit(NamedTuple):
    """The k features of the training rows, and the weights that give those of new rows."""

    features: Any  # CSR (m, k), of mean squared norm 1
    indices: Indices  # each row of X's index in `features`
    weights: Floats  # (n-grams, k)


def _compute_residuals(
    data: TrainingData, learned: LearnedKernel, table_kernel: Sum, intercept: bool
) -> Floats:
    """Return the targets (len(X), k) less the part that `table_kernel` has in a fit to a sample."""
    targets, _ = standardize(data.pilot_targets, data.rows.weights, intercept)
    means, totals = data.duplicates.unique_rows.aggregate(targets[data.source_rows], data.weights)
    sample = data.select_rows(data.duplicates.unique_rows.first_rows[:MAX_EXACT_ROWS])
    sample = sample.with_targets(means[:MAX_EXACT_ROWS], totals[:MAX_EXACT_ROWS])
    alphas = np.full(targets.shape[1], learned.alpha)
    (coefficients, _), *_ = sample.with_kernel(learned.kernel).solve_exact(alphas, intercept, 0)
    rows = replace(data.rows, kernel=table_kernel, selection=None)
    return targets - rows.predict(sample.landmarks(sample.source_rows()), coefficients)


def cross_fit_documents(
    data: TrainingData, learned: LearnedKernel, documents: Any, intercept: bool
) -> CrossFit:
    """Cross-fit the last term of `learned`, which is the inner product of `documents`."""
    X, groups, threads = data.rows.X, data.dataset.groups, data.rows.threads
    residuals = _compute_residuals(data, learned, Sum(learned.kernel.terms[:-1]), intercept)
    folds = (fingerprints(X) if groups is None else groups) % FOLD_COUNT
    # Rows with the same document and fold are aggregated.
    pairs, indices = np.unique(np.int64(X[:, -1] * FOLD_COUNT + folds), return_inverse=True)
    document_indices, folds = np.divmod(pairs, FOLD_COUNT)
    documents, weights = (
        documents[document_indices],
        replace(data.rows, selection=None).selected_weights(),
    )
    totals = np.bincount(indices, weights)
    sums = np.column_stack([np.bincount(indices, weights * column) for column in residuals.T])
    means = sums / np.where(totals > 0, totals, 1)[:, None]

    # The last problem of each output holds out no fold.
    fold_weights = totals[:, None] * (folds[:, None] != np.arange(FOLD_COUNT + 1))
    features, solutions = np.empty_like(means), np.empty((documents.shape[1], means.shape[1]))
    for start in range(0, means.shape[1], threads):
        outputs = slice(start, start + threads)
        targets = np.repeat(means[:, outputs], FOLD_COUNT + 1, axis=1)
        tiled = np.tile(fold_weights, targets.shape[1] // (FOLD_COUNT + 1))
        solved = solve_sparse_ridge(
            documents, targets, tiled, learned.alpha, TOLERANCE, MAX_ITERATIONS, threads
        )
        predictions = (documents @ solved).reshape(len(folds), -1, FOLD_COUNT + 1)
        features[:, outputs] = predictions[np.arange(len(folds)), :, folds]
        solutions[:, outputs] = solved[:, FOLD_COUNT :: FOLD_COUNT + 1]
    unit = np.sqrt(np.average(np.sum(features**2, axis=1), weights=totals)) or 1
    return CrossFit(sparse.csr_array(features / unit), indices, solutions / unit)

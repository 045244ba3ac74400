"""Each additive term's contribution to the scores, and its posterior standard deviation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernpress._types import Floats, Points
from kernpress.backends.local import LocalRows, local_rows
from kernpress.backends.passes import System, predictor
from kernpress.backends.records import Landmarks
from kernpress.data.ngrams import Documents, TextColumns
from kernpress.inspection.terms import KernelTerm, split_terms
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.model import Model
from kernpress.model.text_posterior import expand_text

# The entries of E and O that are held at once, in 64 MB.
_BLOCK_VALUES = 2**22


def compute_term_scores(
    model: Model, points: Points, documents: TextColumns | None, threads: int, center: bool
) -> Floats:
    """Return the (n, k, terms) contributions to the raw scores, less their means if `center`.

    Given `documents`, each text column follows the terms of `split_terms`.
    """
    points = model.create_rows(points, threads).X  # with missing values imputed
    terms = [term.compute_scores(points, threads) for term in split_terms(model)]
    if model.text and documents:
        terms += model.text.compute_contributions(documents).values()
    scores = np.stack(terms, axis=-1)
    return scores - scores.mean(axis=0) if center else scores


def _iterate_factors(
    rows: LocalRows, landmarks: Landmarks, system: System
) -> Iterator[tuple[Floats, Floats]]:
    """Yield E and O of the posterior covariance K − EᵀE + OᵀO, for a block of rows at a time."""
    size = max(1, _BLOCK_VALUES // landmarks.size)
    for block in np.split(rows.source_rows(), range(size, rows.size(), size)):
        yield replace(rows, selection=block).compute_covariance_factors(landmarks, system)[:2]


def _compute_term_variances(
    rows: LocalRows, landmarks: Landmarks, system: System, center: bool
) -> Floats:
    """Return the (n,) posterior variances of the term that is the kernel of `rows`.

    The term's prior is independent of the others', so the formulas for the whole model hold with
    its kernel values at the queries. O is affine in those, and its constant is the intercept's.
    """
    n, prior = rows.size(), rows.diagonal()
    if center:
        sums = [(e.sum(1), o.sum(1)) for e, o in _iterate_factors(rows, landmarks, system)]
        origins = [np.sum(each, axis=0)[:, None] / n for each in zip(*sums, strict=True)]
        weights = np.append(np.full(n, 1 / n), 0)[:, None]
        means = predictor(rows.landmarks(rows.source_rows()))(rows, weights, "float64")[:, 0]
        prior = prior - 2 * means + means.mean()
    else:
        # A row whose kernel values are 0. Only a Sum accepts landmarks with missing values.
        zero_row = np.zeros((1, rows.X.shape[1]))
        linear = Formula("linear", np.ones(zero_row.size))
        kernel = (
            Sum((Term(0.0, rows.kernel.terms[0].factors),))
            if isinstance(rows.kernel, Sum)
            else linear
        )
        zero_rows = local_rows(zero_row, kernel, rows.threads, like=landmarks)
        origins = list(zero_rows.compute_covariance_factors(landmarks, system)[:2])
    changes = [
        np.square(o - origins[1]).sum(axis=0) - np.square(e - origins[0]).sum(axis=0)
        for e, o in _iterate_factors(rows, landmarks, system)
    ]
    return np.asarray(np.maximum(prior + np.concatenate(changes), 0))


def _compute_kernel_variances(
    model: Model, rows: LocalRows, term_rows: list[LocalRows], center: bool
) -> Floats:
    """Return the (n, k, terms) variances of the terms that are the kernels of `term_rows`."""
    assert model.posterior is not None
    posterior, landmarks = model.posterior.approximate_near(rows, model.landmarks)
    variances = np.empty((rows.size(), len(model.intercept), len(term_rows)))
    for alpha in np.unique(posterior.alphas):
        system = posterior.get_system(rows, landmarks, alpha)
        for index, each in enumerate(term_rows):
            values = _compute_term_variances(each, landmarks, system, center)
            variances[:, posterior.alphas == alpha, index] = values[:, None]
    return variances


def _isolate_text_column(
    model: Model, points: Points, documents: TextColumns, column: int, threads: int
) -> LocalRows:
    """Return rows whose kernel is that of one text column, which is linear in its n-grams."""
    blank = Documents([""], np.zeros(points.shape[0], np.intp))
    isolated = dict.fromkeys(documents, blank) | {column: documents[column]}
    expanded, points = expand_text(model, points, isolated)
    return LocalRows(points, Sum(expanded.kernel.terms[-1:]), threads)


def compute_term_deviations(
    model: Model, points: Points, documents: TextColumns | None, threads: int, center: bool
) -> Floats:
    """Return the (n, k, terms) posterior standard deviations of `compute_term_scores`."""
    if model.error_bars is None or model.posterior is None:
        raise ValueError("return_std needs a model fitted with uncertainty=True")
    kernels = [term.model.kernel for term in split_terms(model) if isinstance(term, KernelTerm)]
    expanded, rows, text_rows = model, model.create_rows(points, threads), []
    if model.text and documents:
        expanded, expanded_points = expand_text(model, points, documents)
        rows = expanded.create_rows(expanded_points, threads)
        # A named kernel would read the column that the documents add.
        kernels = [Sum(kernel.terms) for kernel in kernels]
        text_rows = [
            _isolate_text_column(model, points, documents, j, threads) for j in model.text.columns
        ]
    term_rows = [*map(rows.with_kernel, kernels), *text_rows]
    variances = _compute_kernel_variances(expanded, rows, term_rows, center)
    if model.local_terms:
        local = np.stack(model.local_terms.compute_term_variances(points, threads), axis=-1)
        # Centring treats the rows as independent, as those of different leaves are.
        local += center * (local.mean(axis=0) - 2 * local) / len(local)
        before, after = np.split(variances, [len(kernels)], axis=-1)
        variances = np.concatenate([before, np.maximum(local, 0), after], axis=-1)
    return np.asarray(np.sqrt(variances * model.error_bars.signal_variance[:, None]))

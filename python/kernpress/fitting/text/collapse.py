"""Converts a fitted model's text term from coefficients of documents to weights of n-grams."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernpress._types import Floats, Points
from kernpress.backends.local import fingerprints
from kernpress.backends.records import Landmarks
from kernpress.data.ngrams import TextColumns, take_documents
from kernpress.fitting.text.vocabulary import Vocabulary
from kernpress.model.kernel import Formula, Sum
from kernpress.model.model import Model
from kernpress.model.text import DocumentBasis, DocumentProduct, TextModel, TextTerm

# Pairs of rows for a text column's permutation importance, which give a relative error of 5%.
_PERMUTATION_ROWS = 1000


def _merge_equal_landmarks(model: Model) -> Model:
    """Add the coefficients of landmarks that differed only in their text."""
    points = model.landmarks.points
    _, first, inverse = np.unique(fingerprints(points), return_index=True, return_inverse=True)
    coefficients, kept = np.zeros_like(model.coefficients), np.sort(first)
    np.add.at(coefficients, first[inverse], model.coefficients)
    return replace(model, landmarks=Landmarks(points[kept]), coefficients=coefficients[kept])


def collapse_text_term(
    model: Model,
    table_kernel: Formula | Sum,
    vocabularies: Sequence[Vocabulary],
    amplitudes: Floats,
    projection: Any,
) -> Model:
    """Return an equal model without documents, except for what its error bars need.

    The last column of the landmarks of `model` indexes the documents of its DocumentProduct, which
    are frequencies times `projection`. `table_kernel` is what the other terms were made from.
    """
    terms = model.kernel.terms
    (text_term,) = (term for term in terms if isinstance(term.factors[0], DocumentProduct))
    others, root = tuple(term for term in terms if term is not text_term), text_term.amplitude**0.5
    points = model.landmarks.points
    features = text_term.factors[0].documents[points[:, -1].astype(np.intp)]
    weights = projection @ (features.T @ model.coefficients) * root**2
    blocks = np.split(weights, np.cumsum([len(each.ngrams) for each in vocabularies])[:-1])
    text_terms = tuple(
        TextTerm(each.column, each.analyzer, amplitude, each.ngrams, block)
        for each, amplitude, block in zip(vocabularies, amplitudes.tolist(), blocks, strict=True)
    )
    model = replace(
        model,
        kernel=table_kernel
        if isinstance(table_kernel, Formula) and len(others) == 1
        else Sum(others),
        landmarks=Landmarks(np.ascontiguousarray(points[:, :-1])),
        text=TextModel(text_terms),
    )
    if local := model.local_terms:
        local = replace(local, points=np.ascontiguousarray(local.points[:, :-1]))
        model = replace(model, local_terms=local)
    if model.error_bars is None:
        return _merge_equal_landmarks(replace(model, posterior=None))
    basis = DocumentBasis(projection * root, features * root)
    # The ensemble's kernels were sampled without text.
    bars = replace(model.error_bars, ensemble=None)
    return replace(model, text=TextModel(text_terms, basis), error_bars=bars)


def add_text_statistics(
    model: Model, points: Points, documents: TextColumns, rows: Any, threads: int
) -> Model:
    """Return `model` with the statistics of its text columns, on a sample of `rows`."""
    assert model.text is not None
    pairs = np.random.default_rng(0).choice(rows, 2 * _PERMUTATION_ROWS)
    contributions = model.text.compute_contributions(take_documents(documents, pairs))
    (own, donors), importances = np.split(points[pairs], 2), []
    scores = model.compute_raw_scores(own, threads)
    for j, values in contributions.items():
        changes = values[_PERMUTATION_ROWS:] - values[:_PERMUTATION_ROWS]
        if model.columns.get_encoder(j).is_categorical:
            shuffled = np.where(np.arange(own.shape[1]) == j, donors, own)
            changes += model.compute_raw_scores(shuffled, threads) - scores
        importances.append(np.mean(changes**2, axis=0))
    means = np.array([values.mean(axis=0) for values in contributions.values()])
    variances = np.array([values.var(axis=0) for values in contributions.values()])
    text = replace(model.text, means=means, variances=variances, importances=np.array(importances))
    return replace(model, text=text)

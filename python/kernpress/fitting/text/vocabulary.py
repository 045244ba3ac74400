"""Selects the n-grams of each text column, and weights them by inverse document frequency."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernpress._types import Floats, Indices
from kernpress.backends.local import fingerprints
from kernpress.data import ngrams
from kernpress.data.ngrams import TextColumns
from kernpress.fitting.training_data import Dataset

# An n-gram in fewer distinct training rows is never stored. Its weight would hardly generalise,
# and it may be a name or an address.
MIN_NGRAM_ROWS = 3


class Corpus(NamedTuple):
    """The distinct combinations of the text columns' values, each called a *document*."""

    columns: TextColumns  # with a row for each document
    indices: Indices  # each row's document
    row_counts: Indices  # for each document, the distinct (x, y) rows of positive weight

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Corpus:
        """Number the documents in an order that depends only on their text."""
        cells = np.column_stack([column.indices for column in dataset.documents.values()])
        _, first, indices = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        keys = np.column_stack(
            [
                indices.astype(np.uint64),
                fingerprints(dataset.rows.X),
                fingerprints(dataset.targets.table),
            ]
        )
        distinct = np.unique(keys[dataset.targets.find_weighted_rows()], axis=0)
        row_counts = np.bincount(distinct[:, 0].astype(np.intp), minlength=len(first))
        return cls(ngrams.take_documents(dataset.documents, first), indices, row_counts)


class Vocabulary(NamedTuple):
    """The n-grams of one kind in one column."""

    column: int
    analyzer: str
    ngrams: tuple[str, ...]  # sorted
    frequencies: Any  # CSR (documents, len(ngrams))
    scales: Floats  # times `frequencies`, they give TF-IDF vectors of mean squared norm 1


def compute_scales(frequencies: Any, row_counts: Indices) -> Floats:
    """Return each n-gram's smoothed inverse document frequency, scaled as `Vocabulary` says."""
    total = row_counts.sum()
    scales = 1 + np.log((1 + total) / (1 + row_counts @ (frequencies > 0)))
    mean_square = row_counts @ frequencies.power(2) @ scales**2 / total
    return np.asarray(scales / np.sqrt(mean_square or 1))


def create_vocabulary(corpus: Corpus, column: int, analyzer: str) -> Vocabulary:
    """Return the n-grams that occur in at least MIN_NGRAM_ROWS rows, of which there may be none."""
    texts, indices = corpus.columns[column]
    names, table = ngrams.compute_frequencies(texts, analyzer)
    ngram_rows = np.bincount(indices, corpus.row_counts) @ (table > 0)
    kept = sorted(np.flatnonzero(ngram_rows >= MIN_NGRAM_ROWS).tolist(), key=names.__getitem__)
    frequencies = table[:, np.array(kept, np.intp)][indices]
    scales = compute_scales(frequencies, corpus.row_counts)
    return Vocabulary(column, analyzer, tuple(names[g] for g in kept), frequencies, scales)


def join_vocabularies(vocabularies: Sequence[Vocabulary], amplitudes: Floats) -> tuple[Any, Any]:
    """Return the frequencies side by side, and their diagonal projection to kernel features.

    The features' inner product is the sum of the vocabularies' kernels times `amplitudes`.
    """
    scales = [np.sqrt(a) * each.scales for a, each in zip(amplitudes, vocabularies, strict=True)]
    frequencies = sparse.hstack([each.frequencies for each in vocabularies], format="csr")
    return frequencies, sparse.diags_array(np.concatenate(scales), format="csr")

"""The part of a model that is linear in the n-grams of text columns."""

from collections import Counter
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernpress._types import Floats
from kernpress.data import ngrams
from kernpress.data.ngrams import Documents, TextColumns
from kernpress.model.kernel import Formula, Term
from kernpress.model.maps import create_identity
from kernpress.model.scaling import round_to_power_of_two


@dataclass(frozen=True, eq=False)
class DocumentProduct(Formula):
    """The inner product of two rows of `documents`, whose indices are in one column of X.

    Only a fit and a posterior use it. The core finds it by its name.
    """

    documents: Any = None  # CSR

    @classmethod
    def create_term(cls, amplitude: float, documents: Any, column: int) -> Term:
        """Create the term on `documents` that reads its indices from `column`."""
        # The core reads these types, and would otherwise convert them in every call.
        matrix = sparse.csr_array(documents, dtype=np.float64)
        matrix.indices, matrix.indptr = np.int64(matrix.indices), np.int64(matrix.indptr)
        factor = cls("text", np.ones(1), map=(create_identity(column),), documents=matrix)
        return Term(amplitude, (factor,))

    @property
    def is_stationary(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class TextTerm:
    """Σ weight·frequency over the n-grams of one kind in one column: see `data.ngrams`."""

    column: int
    analyzer: str  # one of ngrams.ANALYZERS
    amplitude: float  # the mean of k(x, x) under the kernel term that the weights were fitted with
    ngrams: tuple[str, ...]  # sorted
    weights: Floats  # (len(ngrams), k)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the cache."""
        return TextTerm, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {ngram: index for index, ngram in enumerate(self.ngrams)}

    def compute_frequencies(self, texts: list[str]) -> Any:
        """Return the frequencies of this term's n-grams, as CSR (len(texts), len(ngrams))."""
        found, table = ngrams.compute_frequencies(texts, self.analyzer)
        indices = np.fromiter(map(self._indices.get, found, repeat(-1)), np.intp)[table.indices]
        is_known = indices >= 0
        starts = np.append(0, is_known.cumsum())[table.indptr]
        shape = len(texts), len(self.ngrams)
        known = sparse.csr_array((table.data[is_known], indices[is_known], starts), shape)
        # A document's sum then has the same order, and rounding errors, in every batch.
        known.sort_indices()
        return known

    def compute_scores(self, documents: Documents) -> Floats:
        """Return the (n, k) contributions to the raw scores."""
        scores = self.compute_frequencies(documents.texts) @ self.weights
        return np.asarray(scores[documents.indices])

    def split_by_word(self, text: str) -> dict[str, Floats]:
        """Return each word's (k,) share of the contribution of `text`.

        An n-gram's contribution is divided equally among the words of all its occurrences.
        """
        row, words = self.compute_frequencies([text]), ngrams.split_words(text)
        by_ngram = dict(
            zip(row.indices, row.data[:, None] * self.weights[row.indices], strict=True)
        )
        if self.analyzer == ngrams.WORDS:
            pairs = [(word, word) for word in words]
            pairs += [(" ".join(pair), word) for pair in pairwise(words) for word in pair]
        else:
            pairs = [(each, word) for word in words for each in ngrams.list_character_ngrams(word)]
        totals = Counter(ngram for ngram, _ in pairs)
        shares = {word: np.zeros(self.weights.shape[1]) for word in words}
        for (ngram, word), count in Counter(pairs).items():
            if (index := self._indices.get(ngram)) is not None:
                shares[word] += by_ngram[index] * count / totals[ngram]
        return shares


class DocumentBasis(NamedTuple):
    """What a posterior needs to evaluate the text kernel, an inner product of r features."""

    projection: Any  # CSR (n-grams of all terms, r): converts frequencies to the features
    landmark_features: Any  # CSR (s, r)


@dataclass(frozen=True, eq=False)
class TextModel:
    """The text terms of a model, whose sum is added to the raw scores."""

    terms: tuple[TextTerm, ...]
    basis: DocumentBasis | None = None  # only with error bars
    # Statistics (len(columns), k) of the training rows, which landmarks without text cannot give:
    # the mean and the variance of each column's contribution, and the mean squared change in raw
    # scores if the column is shuffled, which includes its effect as a category.
    means: Floats = field(default_factory=lambda: np.empty(0))
    variances: Floats = field(default_factory=lambda: np.empty(0))
    importances: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def columns(self) -> list[int]:
        """The indices of the columns of X that have a term, in ascending order."""
        return sorted({term.column for term in self.terms})

    def compute_contributions(self, documents: TextColumns) -> dict[int, Floats]:
        """Return each text column's (n, k) contribution to the raw scores, by its index in X."""
        contributions: dict[int, Any] = dict.fromkeys(self.columns, 0)
        for term in self.terms:
            contributions[term.column] += term.compute_scores(documents[term.column])
        return contributions

    def compute_scores(self, documents: TextColumns) -> Floats:
        """Return the (n, k) sum of all terms."""
        return np.asarray(sum(self.compute_contributions(documents).values()))

    def compute_frequencies(self, documents: TextColumns) -> Any:
        """Return the frequencies of all terms' n-grams, side by side in a CSR matrix of n rows."""
        columns = [documents[term.column] for term in self.terms]
        tables = [
            term.compute_frequencies(texts)[indices]
            for term, (texts, indices) in zip(self.terms, columns, strict=True)
        ]
        return sparse.hstack(tables, format="csr")

    def split_by_word(self, column: int, text: str) -> dict[str, Floats]:
        """Return each word's (k,) share of the contribution of one cell, in order of occurrence."""
        shares: dict[str, Any] = {}
        for term in self.terms:
            for word, share in term.split_by_word(text).items() if term.column == column else ():
                shares[word] = shares.get(word, 0) + share
        return shares


def project_frequencies(frequencies: Any, projection: Any) -> Any:
    """Return the product in canonical CSR form, rounded to float32 to halve a model file."""
    features = sparse.csr_array(frequencies @ projection)
    features.sort_indices()
    features.data = features.data.astype(np.float32).astype(np.float64)
    return features


def compute_weight_steps(weights: Floats) -> Floats:
    """Return the powers of two (k,) by which each output's weights divide to below 128."""
    return round_to_power_of_two(np.abs(weights).max(axis=0)) / 64

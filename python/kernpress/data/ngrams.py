"""Splits documents into n-grams, and counts them. These rules are part of the file format.

A document's *frequencies* are 1 + ln(count) for each n-gram, divided by their Euclidean norm. The
norm covers unknown n-grams too, so removing one from a vocabulary changes no other's frequency.

scikit-learn's vectorisers are not used: they normalise over the vocabulary, cut words at combining
marks, and split every occurrence of a word into characters again, which takes most of their time.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernpress._types import Indices

# Single words and pairs of adjacent words, and runs of characters within a word.
ANALYZERS = WORDS, CHARACTERS = "words", "characters"
# Shorter runs occur in most documents, and longer ones are nearly words.
CHARACTER_NGRAM_LENGTHS = (3, 4)

# Ranges of code points, unlike \w, include combining marks and do not change with Unicode versions.
_SEPARATORS = r"\x00-\x20\x7f-\xa0\"'(),\-./:;\[\]_`{|}\u060c\u0964\u2000-\u206f\u3000-\u3003"
# Kana and ideographs, which are written without spaces.
IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# Other punctuation, currencies, symbols and emoji.
_SYMBOLS = r"!-/:-@\[-`{-\xbf\u20a0-\u2bff\u3004-\u303f\ud800-\udfff\U0001f000-\U0001faff"
# An ideograph or a symbol is a word by itself.
_WORD = re.compile(rf"[^{_SEPARATORS}{IDEOGRAPHS}{_SYMBOLS}]+|[^{_SEPARATORS}\ud800-\udfff]")


class Documents(NamedTuple):
    """A column of text, in which row i holds `texts[indices[i]]`. A missing value is empty."""

    texts: list[str]
    indices: Indices

    def take(self, rows: Any) -> Documents:
        """Return the column of these rows, without the texts that only other rows hold."""
        kept, indices = np.unique(self.indices[rows], return_inverse=True)
        return Documents([self.texts[index] for index in kept.tolist()], indices)


# The text columns of some rows, by their index in X.
type TextColumns = dict[int, Documents]


def take_documents(columns: TextColumns, rows: Any) -> TextColumns:
    """Return these rows of each text column."""
    return {j: documents.take(rows) for j, documents in columns.items()}


class NgramTable(NamedTuple):
    """The frequencies of all n-grams that occur in some documents."""

    ngrams: list[str]
    frequencies: Any  # CSR, (documents, len(ngrams))


def split_words(text: str) -> list[str]:
    """Return the words of `text`, after NFKC normalisation and case folding."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def list_word_ngrams(words: list[str]) -> list[str]:
    """Return the words, followed by each pair of adjacent words."""
    return [*words, *map(" ".join, pairwise(words))]


def list_character_ngrams(word: str) -> list[str]:
    """Return the runs of characters in `word`, with a space at each end."""
    padded = f" {word} "
    return [
        padded[start : start + length]
        for length in CHARACTER_NGRAM_LENGTHS
        for start in range(len(padded) - length + 1)
    ]


def _count_items(rows: Iterable[list[str]]) -> tuple[list[str], Any]:
    """Return the distinct items, and a CSR matrix of how often each row holds each."""
    item_indices: dict[str, int] = defaultdict(count().__next__)
    indices: list[int] = []
    starts = [0]
    for items in rows:
        indices += map(item_indices.__getitem__, items)
        starts.append(len(indices))
    shape = len(starts) - 1, len(item_indices)
    counts = sparse.csr_array((np.ones(len(indices)), np.array(indices, np.intp), starts), shape)
    counts.sum_duplicates()
    return list(item_indices), counts


def compute_frequencies(texts: Iterable[str], analyzer: str) -> NgramTable:
    """Return the frequencies of the n-grams in `texts`, in time linear in their characters."""
    if analyzer == WORDS:
        ngrams, counts = _count_items(list_word_ngrams(split_words(text)) for text in texts)
    else:
        words, word_counts = _count_items(map(split_words, texts))
        ngrams, counts_by_word = _count_items(map(list_character_ngrams, words))
        counts = word_counts @ counts_by_word
    values, row_count = 1 + np.log(counts.data), counts.shape[0]
    rows = np.repeat(np.arange(row_count), np.diff(counts.indptr))
    counts.data = values / np.sqrt(np.bincount(rows, values**2))[rows]
    return NgramTable(ngrams, counts)

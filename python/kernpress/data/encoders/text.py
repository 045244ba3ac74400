"""Text columns, whose n-grams a model reads apart from the encoded rows: see `data.ngrams`."""

import hashlib
import re
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernpress.data.categories import UNSEEN
from kernpress.data.cells import Value
from kernpress.data.encoders.base import ColumnEncoder, ColumnSummary
from kernpress.data.encoders.category import OTHER, CategoryEncoder, normalize_text
from kernpress.data.encoders.identifier import IdentifierEncoder
from kernpress.data.encoders.parsed import MIN_ROWS_PER_LEVEL
from kernpress.data.frames import RawColumn
from kernpress.data.ngrams import IDEOGRAPHS, Documents

# With fewer distinct values, too few share an n-gram to estimate its effect.
MIN_DISTINCT_TEXTS = 30
# This many evenly spaced values estimate the share of phrases to a few percent.
_SAMPLE_SIZE = 500
# The characters at the start of a value that are searched for a second word.
_MAX_SEARCHED_LENGTH = 200
# Two words of typical length, in ideographs or in Thai, Lao, Tibetan, Burmese or Khmer.
_UNSPACED_PHRASE = re.compile(rf"(?:[{IDEOGRAPHS}].*?){{4}}|[\u0e00-\u109f\u1780-\u17ff]{{10}}")
_DIGEST = re.compile(r"#[\da-f]{16}")


def _is_phrase(text: str) -> bool:
    """Return whether `text` has two words or more. Addresses, paths and "store 12" have one."""
    head = text[:_MAX_SEARCHED_LENGTH]
    word_count = sum(any(map(str.isalpha, word)) for word in head.split())
    return word_count > 1 or bool(_UNSPACED_PHRASE.search(head))


def holds_text(summary: ColumnSummary) -> bool:
    """Return whether a column of strings is one that text_features="auto" selects.

    If every value is frequent, a categorical effect already estimates all that n-grams could.
    """
    texts = summary.texts
    if summary.is_categorical or len(texts) < MIN_DISTINCT_TEXTS:
        return False
    sample = texts[:: max(1, len(texts) // _SAMPLE_SIZE)]
    has_rare_values = min(summary.value_counts) < MIN_ROWS_PER_LEVEL
    return has_rare_values and 2 * sum(map(_is_phrase, sample)) > len(sample)


def read_documents(column: RawColumn) -> Documents:
    """Return a column's cells as text, sorted so that the order of the rows does not matter."""
    _, _, values, row_indices, *_ = column.factorize()
    cells = ["" if value is None else str(value) for value in values]
    indices = {text: index for index, text in enumerate(sorted(set(cells)))}
    return Documents(list(indices), np.array([indices[text] for text in cells])[row_indices])


def create_text_error(label: Any, obstacle: str) -> ValueError:
    """Return the error for a text column under `obstacle`, which cannot read one."""
    return ValueError(
        f"column {label!r} of X is text, which {obstacle} does not support: fit with "
        "text_features=None to read it as a category, or as an identifier if it seldom repeats"
    )


def _compute_digest(text: str) -> str:
    data = normalize_text(text).encode(errors="surrogatepass")
    return f"#{hashlib.blake2b(data, digest_size=8).hexdigest()}"


@dataclass(frozen=True)
class TextEncoder(IdentifierEncoder):
    """Text whose values seldom repeat. Its encoded value is constant, and it stores nothing."""

    kind = "text"
    is_text = True


class TextCategoryEncoder(CategoryEncoder):
    """Text whose values repeat, and so are levels too. A rare level is stored as a digest."""

    kind = "text_category"
    is_text = True

    def _find_code(self, level: Value) -> int:
        code = super()._find_code(level)
        if code == UNSEEN and isinstance(level, str):
            return self.codes.get(_compute_digest(level), UNSEEN)
        return code

    def extend_levels(self, summary: ColumnSummary) -> Self:
        extended, codes = super().extend_levels(summary), {}
        for level, code in extended.codes.items():
            is_new = isinstance(level, str) and level != OTHER and level not in self.codes
            is_rare = is_new and summary.counts[level] < MIN_ROWS_PER_LEVEL
            codes[_compute_digest(str(level)) if is_rare else level] = code
        return replace(extended, codes=codes)

    def warn_if_unseen(self, column: RawColumn, encoded: NDArray[Any]) -> None:
        """Never warn, since new rows are expected to hold new text."""


def create_text_encoder(summary: ColumnSummary) -> ColumnEncoder:
    """Return the encoder of a column that is known to hold text."""
    return TextEncoder.detect(summary) or TextCategoryEncoder.detect(summary)


def convert_to_plain_encoder(encoder: ColumnEncoder) -> ColumnEncoder:
    """Return an equal encoder that is not of a text kind, if there is one."""
    if not isinstance(encoder, TextCategoryEncoder):
        return IdentifierEncoder() if encoder.is_text else encoder
    if any(isinstance(level, str) and _DIGEST.fullmatch(level) for level in encoder.codes):
        return encoder
    return CategoryEncoder(*(getattr(encoder, each.name) for each in fields(encoder)))

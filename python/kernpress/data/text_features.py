"""The `text_features` parameter, and the `Text` kernels that also select text columns."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from kernpress.data.categories import find_listed_indices, lists_features
from kernpress.data.cells import UNTYPED
from kernpress.data.encoders import create_encoder
from kernpress.data.encoders.base import ColumnEncoder, ColumnSummary
from kernpress.data.encoders.category import CategoryEncoder
from kernpress.data.encoders.identifier import IdentifierEncoder
from kernpress.data.encoders.text import create_text_encoder, holds_text
from kernpress.data.parameters import is_auto


def list_text_parts(kernel: Any) -> list[Any]:
    """Return the `kernpress.kernels.Text` factors of an estimator's `kernel`."""
    # The terms of a named formula would take time for each column to create.
    terms = kernel.terms if getattr(kernel, "name", None) in ("sum", "text") else ()
    factors = (factor for term in terms for factor in term.factors)
    return [factor for factor in factors if factor.name == "text"]


def resolve_part_columns(part: Any, names: tuple[str, ...], count: int) -> list[int]:
    """Return the indices of the columns, of `count` in all, that `part.columns` lists."""
    indices = []
    for key in np.atleast_1d(np.array(part.columns, object)):
        if str(key) in names:
            indices.append(names.index(str(key)))
        elif isinstance(key, Integral) and not isinstance(key, bool) and -count <= int(key) < count:
            indices.append(int(key) % count)
        else:
            raise ValueError(
                f"columns of {part!r} must be column names of X or indices below {count}, "
                f"got {key!r}"
            )
    if not indices:
        raise ValueError(f"columns of {part!r} must not be empty")
    return indices


def lists_text(estimator: Any) -> bool:
    """Return whether the estimator's `text_features` is anything but None, "auto" or empty."""
    return lists_features(getattr(estimator, "text_features", None), "auto")


def find_listed_text(estimator: Any, labels: list[Any], count: int) -> set[int]:
    """Return the indices of the columns that the estimator's `text_features` lists."""
    features = getattr(estimator, "text_features", None)
    return find_listed_indices(features, labels, count, "text_features", "auto")


class TextSelection(NamedTuple):
    """The columns that an estimator reads as text."""

    listed: set[int]
    is_detected: bool  # whether `holds_text` selects further columns

    @classmethod
    def from_estimator(cls, estimator: Any, labels: list[Any], count: int) -> TextSelection:
        """Under a kernel other than "auto", only a `Text` without columns starts the detection."""
        kernel, listed = (
            getattr(estimator, "kernel", None),
            find_listed_text(estimator, labels, count),
        )
        parts, names = list_text_parts(kernel), tuple(map(str, labels))
        for part in parts:
            listed.update(() if part.columns is None else resolve_part_columns(part, names, count))
        reads_all = is_auto(kernel) or any(part.columns is None for part in parts)
        return cls(listed, reads_all and is_auto(getattr(estimator, "text_features", None)))

    def create_encoder(self, index: int, summary: ColumnSummary) -> ColumnEncoder:
        """Return the fitted encoder of column `index`, of a text kind if it is selected."""
        if index in self.listed:
            if summary.cell_type != UNTYPED and not summary.texts:
                raise ValueError(
                    f"{summary} of X must hold text to be in text_features or in a Text kernel, "
                    f"got {summary.cell_type}s"
                )
            return create_text_encoder(summary)
        encoder = create_encoder(summary)
        is_unparsed = isinstance(encoder, IdentifierEncoder | CategoryEncoder)
        is_text = self.is_detected and is_unparsed and holds_text(summary)
        return create_text_encoder(summary) if is_text else encoder

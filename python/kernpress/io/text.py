"""A model's text terms: their structure as JSON, and their n-grams and weights as tensors."""

from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.columns import Columns
from kernpress.data.ngrams import ANALYZERS
from kernpress.data.parameters import as_choice, as_count, as_number
from kernpress.io.container import Tensors
from kernpress.io.tensors import csr_from, csr_tensors, finite, indices, narrowed
from kernpress.model.text import DocumentBasis, TextModel, TextTerm, compute_weight_steps


def _describe_weights(weights: Floats, name: str) -> Tensors:
    """Store weights as bytes and one step per output, if that loses nothing."""
    steps = compute_weight_steps(weights)
    integers = np.clip(np.rint(weights / steps), -127, 127).astype(np.int8)
    if np.array_equal(integers * steps, weights):
        return {f"{name}.weights": integers, f"{name}.steps": steps}
    return {f"{name}.weights": np.ascontiguousarray(weights)}


def _describe_matrix(matrix: Any, name: str) -> Tensors:
    tensors = csr_tensors(name, matrix)
    tensors[f"{name}.data"] = narrowed(tensors[f"{name}.data"])
    tensors[f"{name}.indices"] = tensors[f"{name}.indices"].astype(np.int32)
    tensors[f"{name}.indptr"] = tensors[f"{name}.indptr"].astype(np.int64)
    return tensors


def describe(text: TextModel, tensors: Tensors) -> dict[str, Any]:
    """Return the JSON data of `text`, and add its arrays to `tensors`."""
    for index, term in enumerate(text.terms):
        tensors[f"text.{index}.ngrams"] = np.frombuffer("\n".join(term.ngrams).encode(), np.uint8)
        tensors |= _describe_weights(term.weights, f"text.{index}")
    tensors["text.statistics"] = np.array([text.means, text.variances, text.importances])
    node: dict[str, Any] = {"terms": [[t.column, t.analyzer, t.amplitude] for t in text.terms]}
    if text.basis is not None:
        node["rank"] = int(text.basis.projection.shape[1])
        tensors |= _describe_matrix(text.basis.projection, "text.projection")
        tensors |= _describe_matrix(text.basis.landmark_features, "text.landmarks")
    return node


def _restore_term(node: Any, name: str, tensors: Tensors, columns: Columns, k: int) -> TextTerm:
    column, analyzer, amplitude = node
    indices(np.array([column]), "a text term's column", 1, columns.count)
    if column not in columns.text_indices:
        raise ValueError(f"a text term's column must be of a text kind, got column {column}")
    ngrams = tuple(tensors[f"{name}.ngrams"].tobytes().decode().split("\n"))
    if len(set(ngrams)) != len(ngrams):
        raise ValueError(f"{name}.ngrams must be distinct")
    weights = tensors[f"{name}.weights"]
    if f"{name}.steps" in tensors:
        with np.errstate(over="ignore"):
            weights = weights * finite(tensors[f"{name}.steps"], f"{name}.steps", (k,))
    return TextTerm(
        column,
        as_choice(analyzer, "a text term's analyzer", ANALYZERS),
        as_number(amplitude, "a text term's amplitude", minimum=0),
        ngrams,
        finite(weights, f"{name}.weights", (len(ngrams), k)),
    )


def restore(node: dict[str, Any], tensors: Tensors, columns: Columns, s: int, k: int) -> TextModel:
    """Invert `describe`, for s landmarks and k outputs. Invalid data raises ValueError."""
    if unknown := node.keys() - {"terms", "rank"}:
        raise ValueError(f"its text has an unknown key {min(unknown)!r}: upgrade kernpress")
    as_count(len(node["terms"]), "the number of text terms")
    terms = tuple(
        _restore_term(each, f"text.{index}", tensors, columns, k)
        for index, each in enumerate(node["terms"])
    )
    shape, basis = (3, len({term.column for term in terms}), k), None
    if "error_bars.signal" in tensors:
        ngram_count = sum(len(term.ngrams) for term in terms)
        rank = as_count(node["rank"], "the text's rank", max(ngram_count, k))
        basis = DocumentBasis(
            csr_from(tensors, "text.projection", ngram_count, rank),
            csr_from(tensors, "text.landmarks", s, rank),
        )
    return TextModel(terms, basis, *finite(tensors["text.statistics"], "text.statistics", shape))

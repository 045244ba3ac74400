"""Selects a method for each term of a model, and sums their Shapley values."""

from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from kernpress._types import Floats, Indices, Points
from kernpress.backends.machine import require_bytes
from kernpress.inspection.background import sample_rows, select_background
from kernpress.inspection.shapley.additive import LinearExplainer, SingleColumnExplainer
from kernpress.inspection.shapley.coalitions import CoalitionExplainer
from kernpress.inspection.shapley.products import (
    create_leaf_explainer,
    create_product_explainer,
    is_product_mixture,
)
from kernpress.inspection.terms import AdditiveTerm, KernelTerm, LeafTerm, densify_rows, split_terms
from kernpress.model.model import Model
from kernpress.progress import Progress

# The largest error in the sum of a row's values for one term, before that error is distributed
# over the columns, in standard deviations of the scores at the landmarks.
RELATIVE_TOLERANCE = 0.004
# The rows on which the mixture for a Matérn kernel is verified.
PROBE_COUNT = 128
# The operations between two updates of the progress bar: about a second on one core.
MAX_BLOCK_OPERATIONS = 5e10
# The values of one block of rows, of which each of the core's tasks holds a copy.
MAX_BLOCK_VALUES = 2**18


class TermExplainer(Protocol):
    """Computes the Shapley values of one additive term."""

    @property
    def columns(self) -> Indices:
        """The distinct indices of the columns that get a value."""

    def estimate_operations(self, background_count: int) -> float:
        """Return the approximate number of operations for one row."""

    def compute_values(self, points: Floats, background: Floats, threads: int) -> Floats:
        """Return the (n, len(columns), k) values of `points`."""


@dataclass(frozen=True, eq=False)
class ModelExplainer:
    """The state for explaining a model, which depends on neither the rows nor the background."""

    term_explainers: list[TermExplainer]
    default_background: Floats
    terms: list[AdditiveTerm]
    intercept: Floats  # (k,)

    def compute_base_value(self, background: Floats, threads: int) -> Floats:
        """Return the (k,) mean raw score of `background`, computed in float64."""
        means = (term.compute_scores(background, threads).mean(axis=0) for term in self.terms)
        return sum(means, self.intercept)

    def compute_values(
        self, points: Points, background: Floats, threads: int, progress: Progress
    ) -> Floats:
        """Return the (n, d, k) Shapley values of the raw scores."""
        (n, d), k = points.shape, len(self.intercept)
        require_bytes(16 * n * d * k, f"the explanation of {n} rows", lambda: "pass X in blocks")
        operations = sum(each.estimate_operations(len(background)) for each in self.term_explainers)
        size = max(1, int(min(MAX_BLOCK_OPERATIONS / (operations or 1), MAX_BLOCK_VALUES / d / k)))
        values = np.zeros((n, d, k))
        for start in range(0, n, size):
            progress.reach(start / n, "explaining")
            block = densify_rows(points[start : start + size])
            for explainer in self.term_explainers:
                values[start : start + size, explainer.columns] += explainer.compute_values(
                    block, background, threads
                )
        return values


def _create_probes(points: Floats) -> Floats:
    """Return mixtures of random pairs of rows, as coalitions of every size would make them."""
    rng = np.random.default_rng(0)
    first, second = points[rng.integers(len(points), size=(2, PROBE_COUNT))]
    is_first = rng.random(first.shape) < rng.random((PROBE_COUNT, 1))
    return np.asarray(np.where(is_first, first, second))


def _create_term_explainer(
    term: AdditiveTerm, sample: Points, tolerance: Floats, threads: int
) -> TermExplainer:
    if len(term.columns) == 1:
        return SingleColumnExplainer(term)
    if isinstance(term, LeafTerm):
        return create_leaf_explainer(term, tolerance)
    assert isinstance(term, KernelTerm)
    if [factor.name for factor in term.product.factors] == ["linear"]:
        return LinearExplainer(term)
    if is_product_mixture(term) and not term.is_sparse:
        return create_product_explainer(
            term, _create_probes(densify_rows(sample)), tolerance, threads
        )
    return CoalitionExplainer(term)


def _create_explainer(model: Model, threads: int) -> ModelExplainer:
    sample = sample_rows(model.landmarks.points)
    scores = model.compute_raw_scores(sample, threads)
    # Scaled first, since squares of the scores may overflow. A constant has only rounding errors.
    magnitudes = np.abs(model.coefficients).max(axis=0, initial=np.finfo(float).tiny)
    deviations = np.maximum(np.std((scores - scores[0]) / magnitudes, axis=0), 1e-9) * magnitudes
    terms = split_terms(model)
    explainers = [
        _create_term_explainer(term, sample, RELATIVE_TOLERANCE * deviations, threads)
        for term in terms
        if len(term.columns)
    ]
    return ModelExplainer(explainers, select_background(model, threads), terms, model.intercept)


# Creating an explainer takes as long as explaining tens of rows, and a Model is immutable.
_EXPLAINERS: WeakKeyDictionary[Model, ModelExplainer] = WeakKeyDictionary()


def get_explainer(model: Model, threads: int) -> ModelExplainer:
    """Return the model's explainer, which is created on first use."""
    if model not in _EXPLAINERS:
        _EXPLAINERS[model] = _create_explainer(model, threads)
    return _EXPLAINERS[model]

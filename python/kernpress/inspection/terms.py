"""The additive terms of a model, whose scores and the intercept sum to its raw scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kernpress._types import Floats, Indices, Points
from kernpress.backends.leaves import MAX_LEAF_SIZE
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.local_terms import LocalTerms
from kernpress.model.model import Model


def densify_rows(points: Any) -> Floats:
    """Return dense or sparse rows as an array of float64."""
    return np.asarray(points.toarray() if issparse(points) else points, np.float64)


def _is_periodic(formula: Formula) -> bool:
    return formula.name == "rbf" and all(feature.kind == "wave" for feature in formula.map)


class AdditiveTerm(ABC):
    """A sum of coefficients times a product of formulas, between a row and stored points."""

    @property
    @abstractmethod
    def product(self) -> Term:
        """The amplitude and the formulas, each with its feature map."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The most points that one row's scores read, and the number of outputs."""

    @abstractmethod
    def compute_scores(self, points: Points, threads: int) -> Floats:
        """Return the term's (n, k) contributions to the raw scores."""

    @property
    def name(self) -> str:
        """The names of the term's formulas."""
        return " * ".join("periodic" if _is_periodic(f) else f.name for f in self.product.factors)

    @property
    def is_sparse(self) -> bool:
        """Whether it reads wide sparse rows."""
        return False

    @cached_property
    def columns(self) -> Indices:
        """The sorted indices of the columns that the term depends on."""
        features = (f for each in self.product.factors for f in compress(each.map, each.gamma))
        return np.unique(np.array([feature.column for feature in features], np.intp))


@dataclass(frozen=True, eq=False)
class KernelTerm(AdditiveTerm):
    """One term of the kernel, with the model's landmarks and coefficients."""

    model: Model  # of this term alone, without an intercept

    @classmethod
    def from_kernel(cls, model: Model, kernel: Formula | Sum) -> KernelTerm:
        """Create the term that has `kernel` in place of the model's."""
        return cls(
            Model(
                model.columns,
                kernel,
                model.landmarks,
                model.coefficients,
                np.zeros_like(model.intercept),
                flat=False,
            )
        )

    @cached_property
    def product(self) -> Term:
        kernel = self.model.kernel
        if isinstance(kernel, Formula) and not kernel.is_named:
            # A callable reads every column.
            kernel = replace(kernel, gamma=np.ones(self.model.columns.count))
        return kernel.terms[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.model.landmarks.size, len(self.model.intercept)

    @property
    def is_sparse(self) -> bool:
        return bool(issparse(self.model.landmarks.points))

    def compute_scores(self, points: Points, threads: int) -> Floats:
        return self.model.compute_raw_scores(points, threads)


@dataclass(frozen=True, eq=False)
class LeafTerm(AdditiveTerm):
    """One local term, which a row evaluates on the points in its leaf of a kd-tree."""

    local_terms: LocalTerms  # of this term alone

    @property
    def product(self) -> Term:
        return self.local_terms.kernel.terms[0]._replace(amplitude=1.0)

    @property
    def shape(self) -> tuple[int, int]:
        return MAX_LEAF_SIZE, self.local_terms.leaves[0].coefficients.shape[1]

    @property
    def name(self) -> str:
        return f"local {super().name}"

    def compute_scores(self, points: Points, threads: int) -> Floats:
        return self.local_terms.compute_scores(points, threads)


def split_terms(model: Model) -> list[AdditiveTerm]:
    """Return the terms of the model's kernel, and then its local terms on leaves."""
    kernel = model.kernel
    kernels = [Sum((term,)) for term in kernel.terms] if isinstance(kernel, Sum) else [kernel]
    terms: list[AdditiveTerm] = [KernelTerm.from_kernel(model, each) for each in kernels]
    if local := model.local_terms:
        for term, leaves in zip(local.kernel.terms, local.leaves, strict=True):
            terms.append(LeafTerm(LocalTerms(Sum((term,)), local.points, (leaves,))))
    return terms

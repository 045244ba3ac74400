"""Kernels as immutable values: a sum of terms, each an amplitude times a product of formulas."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.records import MEASURES
from kernpress.data.columns import Columns
from kernpress.data.parameters import (
    as_choice,
    as_count,
    as_number,
    as_positive,
    broadcast_parameter,
)
from kernpress.model.maps import KINDS, Map, create_identity
from kernpress.model.units import format_formula

type BlockKernel = Callable[[Floats, Floats], Any]

# Each unit of degree or depth is an iteration of the innermost loop, which Ctrl-C cannot interrupt.
MAX_DEGREE_OR_DEPTH = 1000


class Term(NamedTuple):
    """An amplitude times a product of factors.

    Attributes
    ----------
    amplitude : float
        NaN if it is still to be learned.
    factors : tuple
        Formulas, or before a fit the kernels of `kernpress.kernels`.
    """

    amplitude: float
    factors: tuple[Any, ...]


class Kernel:
    """A sum of terms. Kernels combine with ``+`` and ``*``, and a number fixes an amplitude.

    Attributes
    ----------
    terms : tuple of Term
    """

    terms: tuple[Term, ...]

    def __add__(self, other: Kernel) -> Sum:
        if not isinstance(other, Kernel):
            return NotImplemented
        return self._create_sum(other, (*self.terms, *other.terms))

    def __radd__(self, other: int) -> Kernel:
        """Support the built-in `sum`, which starts from 0."""
        return self if other == 0 else NotImplemented

    def __mul__(self, other: Kernel | float) -> Sum:
        if not isinstance(other, Kernel):
            scale = as_positive(other, "a kernel's amplitude")
            terms = [Term(scale * (1 if math.isnan(a) else a), f) for a, f in self.terms]
            return self._create_sum(self, tuple(terms))
        pairs = itertools.product(self.terms, other.terms)
        return self._create_sum(
            other, tuple(Term(_multiply_amplitudes(a, b), f + g) for (a, f), (b, g) in pairs)
        )

    __rmul__ = __mul__

    def _create_sum(self, other: Kernel, terms: tuple[Term, ...]) -> Sum:
        """Create a Sum of `terms`, with the column encoding of the first operand that has one."""
        encodings = (getattr(kernel, "columns", None) for kernel in (self, other))
        return Sum(terms, next((each for each in encodings if isinstance(each, Columns)), None))


def _multiply_amplitudes(a: float, b: float) -> float:
    """Return a·b, ignoring a NaN. Only the product of two unknown amplitudes is learned."""
    return b if math.isnan(a) else a if math.isnan(b) else a * b


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Kernel):
    """Σ amplitude·Π formula(x, z)."""

    terms: tuple[Term, ...]
    columns: Columns | None = None  # the encoding of its columns, when used outside its model

    name, origin, function = "sum", None, None
    is_named, has_gamma, is_bounded = True, False, False

    @cached_property
    def factors(self) -> tuple[Formula, ...]:
        """The distinct factors of all terms, in order of first use."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @cached_property
    def features(self) -> Map:
        """The distinct features of all factors, in order of first use."""
        return tuple(dict.fromkeys(feature for factor in self.factors for feature in factor.map))

    @cached_property
    def layout(self) -> tuple[Any, ...]:
        """The features, factors and terms, as cpp/bindings/sum_kernel.hpp reads them."""
        features = self.features
        feature_indices = {feature: j for j, feature in enumerate(features)}

        def get_indices(map: Map) -> Indices:
            return np.array([feature_indices[feature] for feature in map], np.intp)

        return (
            (
                np.array([KINDS.index(feature.kind) for feature in features], np.intp),
                np.array([feature.column for feature in features], np.intp),
                np.cumsum([len(feature.numbers) for feature in features], dtype=np.intp),
                np.concatenate([[], *(feature.numbers for feature in features)]),
            ),
            [
                (f.name, f.gamma, f.degree, f.coef0, f.depth, get_indices(f.map))
                for f in self.factors
            ],
            [(a, [self.factors.index(factor) for factor in factors]) for a, factors in self.terms],
        )

    @property
    def coded_columns(self) -> list[int]:
        """The columns that must stay exact: codes, and dates whose calendar fields are read."""
        compared = [
            f for factor in self.factors if factor.name == "categorical" for f in factor.map
        ]
        discrete = [f for f in self.features if f.kind in ("level", "calendar")]
        return [f.column for f in (*compared, *discrete)]

    def compute_column_gammas(self, d: int) -> Floats:
        """Return the d gammas of an RBF kernel that varies about as fast along each column."""
        total = np.zeros(d)
        for amplitude, factors in self.terms:
            for factor in factors:
                power = factor.gamma_power if factor.is_named else 1
                derivatives = np.array([feature.typical_derivative for feature in factor.map])
                columns = [feature.column for feature in factor.map]
                gammas = np.bincount(columns, factor.gamma * derivatives**power, d)[:d]
                total += amplitude * gammas ** (2 / power)
        return total / (sum(term.amplitude for term in self.terms) or 1)

    def compute_length_scales(self, d: int) -> Floats:
        """Return the length scale of each of d columns, which is infinite for an unused one."""
        with np.errstate(divide="ignore"):
            return self.compute_column_gammas(d) ** -0.5

    def reuse_layout(self, other: Sum) -> Sum:
        """Cache `layout` using that of `other`, which may differ only in gammas and amplitudes."""
        features, factors, terms = other.layout
        vars(self)["features"] = other.features
        vars(self)["layout"] = (
            features,
            [(f.name, f.gamma, *old[2:]) for f, old in zip(self.factors, factors, strict=True)],
            [(term.amplitude, old[1]) for term, old in zip(self.terms, terms, strict=True)],
        )
        return self

    def with_columns(self, columns: Columns | None) -> Sum:
        """Return this kernel with `columns` in itself and in each formula, for use alone."""
        formulas = (f for f in self.factors if isinstance(f, Formula) and f.columns is not columns)
        replaced = {formula: replace(formula, columns=columns) for formula in formulas}
        terms = (Term(a, tuple(replaced.get(f, f) for f in factors)) for a, factors in self.terms)
        return Sum(tuple(terms), columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sum, (self.terms, self.columns)

    def __repr__(self) -> str:
        def format_factor(f: Any) -> str:
            return format_formula(f, self.columns) if isinstance(f, Formula) else repr(f)

        return " + ".join(
            " * ".join([*[f"{a:.3g}"] * (not math.isnan(a)), *map(format_factor, factors)])
            for a, factors in self.terms
        )


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Kernel):
    """A function of one distance or inner product of two rows, and a kernel of one term."""

    name: str  # one of MEASURES, "precomputed" or "callable"; in a sum, also "categorical"
    gamma: Floats  # the weight of each column in the measure, or of each feature of its map
    degree: int = 3
    coef0: float = 1.0
    depth: int = 1
    origin: Floats | None = None  # subtracted from every point first
    function: BlockKernel | None = None  # if the name is "callable"
    map: Map = ()  # non-empty exactly if the formula is a factor of a Sum
    columns: Columns | None = None  # as in Sum

    @property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        features = self.map or tuple(map(create_identity, range(len(self.gamma))))
        return (Term(1.0, (self if self.map else replace(self, map=features),)),)

    def __repr__(self) -> str:
        return format_formula(self.terms[0].factors[0], self.columns)

    @property
    def coded_columns(self) -> list[int]:
        return []

    def compute_length_scales(self, d: int) -> Floats:
        """Return the change in each column that adds 1 to the weighted distance."""
        with np.errstate(divide="ignore"):
            return self.gamma ** (-1 / self.gamma_power)

    @property
    def is_named(self) -> bool:
        """Whether the core computes it, so that it has a gamma and derivatives."""
        return self.name in MEASURES

    @property
    def has_gamma(self) -> bool:
        return self.is_named and self.name not in ("linear", "tanimoto")

    @property
    def measure(self) -> str:
        """The name of the distance or inner product that the formula is a function of."""
        return MEASURES[self.name]

    @property
    def is_stationary(self) -> bool:
        """Whether it depends on differences of rows alone."""
        return self.measure in ("squared_distance", "absolute_distance")

    @property
    def is_bounded(self) -> bool:
        """Whether k(x, x) is bounded over all x."""
        return self.is_named and self.measure not in ("inner_product", "squared_chord")

    @property
    def gamma_power(self) -> int:
        """The power p such that gamma is in units of (a column's unit)^−p."""
        return 1 if self.measure in ("absolute_distance", "relative_distance") else 2


def add_jitter(kernel: Formula, jitter: float) -> Sum:
    """Return kernel + jitter·[x = z]."""
    # exp(−1024) underflows, so the factor is exactly 0 for rows that differ in any column.
    equality = Formula("categorical", np.full(len(kernel.gamma), 1024.0))
    return kernel + jitter * equality


def as_formula(name: Any, gamma: Any, degree: Any, coef0: Any, depth: Any, d: int) -> Formula:
    """Validate the parameters of a named kernel on d columns, and return its Formula."""
    name = as_choice(name, "kernel", MEASURES)
    gammas = broadcast_parameter(gamma, "gamma", d, "columns")
    if np.ndim(gamma) == 0 and gamma == 0:
        raise ValueError(f"gamma must be positive, got {gamma!r}")
    formula = Formula(
        name,
        gammas,
        as_count(degree, "degree", MAX_DEGREE_OR_DEPTH),
        as_number(coef0, "coef0"),
        as_count(depth, "depth", MAX_DEGREE_OR_DEPTH),
    )
    return formula if formula.has_gamma else replace(formula, gamma=np.ones(d))


def as_kernel(name: Any, gamma: Any, degree: Any, coef0: Any, depth: Any, d: int) -> Formula:
    """Like `as_formula`, but require positive semidefiniteness and accept "precomputed"."""
    if as_choice(name, "kernel", (*MEASURES, "precomputed")) not in MEASURES:
        return Formula(name, np.empty(0))
    if name == "polynomial":
        # Otherwise its matrices can have negative eigenvalues, which only `gram` accepts.
        as_number(coef0, "coef0", minimum=0)
    return as_formula(name, gamma, degree, coef0, depth, d)

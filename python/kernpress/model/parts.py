"""The kernels that users combine. A fit turns each into a Formula on a map of X's columns."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from kernpress.model.kernel import Kernel, Term


@dataclass(frozen=True, eq=False, repr=False)
class Part(Kernel):
    """A kernel whose parameters may still have to be learned, on a subset of the columns."""

    columns: Any = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        """The name of the formula that a fit turns this kernel into."""
        return type(self).__name__.lower()

    @property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        """The single term of this kernel, whose amplitude is still to be learned."""
        return (Term(math.nan, (self,)),)

    def __repr__(self) -> str:
        values = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        given = [f"{name}={value!r}" for name, value, default in values if value is not default]
        return f"{type(self).__name__}({', '.join(given)})"


@dataclass(frozen=True, eq=False, repr=False)
class RBF(Part):
    """exp(−r²), where r² = Σ γⱼ(xⱼ − zⱼ)². For very smooth functions.

    Parameters
    ----------
    gamma : "auto", float or array-like, default="auto"
        One value for each of the columns, in their raw units. A given value is never changed.
    columns : name, position or list of them, default=None
        The columns that the kernel depends on. None means all columns.

    Examples
    --------
    >>> 2 * RBF(columns=["x", "y"]) * Periodic(period=7, columns="day") + Linear()
    2 * RBF(columns=['x', 'y']) * Periodic(columns='day', period=7) + Linear()
    """

    gamma: Any = "auto"


@dataclass(frozen=True, eq=False, repr=False)
class Matern(Part):
    """The Matérn kernel of r, for functions with only a few derivatives.

    Parameters
    ----------
    gamma, columns
        As in `RBF`.
    nu : {0.5, 1.5, 2.5}, default=2.5
        Larger is smoother.
    """

    gamma: Any = "auto"
    nu: float = field(default=2.5, kw_only=True)

    @property
    def name(self) -> str:
        """The name of the formula that a fit turns this kernel into."""
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}")
        return f"matern{round(2 * self.nu)}2"


@dataclass(frozen=True, eq=False, repr=False)
class Laplacian(Part):
    """exp(−Σ γⱼ·abs(xⱼ − zⱼ)), for functions with kinks and steps along the columns.

    Parameters
    ----------
    gamma, columns
        As in `RBF`.
    """

    gamma: Any = "auto"


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Part):
    """Σ γⱼxⱼzⱼ: a linear trend, which extrapolates beyond the data.

    Parameters
    ----------
    gamma, columns
        As in `RBF`. With "auto", the columns are centred first.
    """

    gamma: Any = "auto"


@dataclass(frozen=True, eq=False, repr=False)
class Periodic(Part):
    """exp(−Σ 4γⱼ·sin²(π(xⱼ − zⱼ)/period)): the RBF kernel of points on a circle.

    Parameters
    ----------
    period : "auto", float or timedelta, default="auto"
        In the column's units. Dates and durations are measured in seconds.
    gamma, columns
        As in `RBF`. A larger gamma allows faster variation within a cycle.
    """

    period: Any = "auto"
    gamma: Any = "auto"


@dataclass(frozen=True, eq=False, repr=False)
class Tanimoto(Part):
    """Σ min(xⱼ, zⱼ) / Σ max(xⱼ, zⱼ), for fingerprints of bits or counts.

    Parameters
    ----------
    columns
        As in `RBF`.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Text(Part):
    """The inner product of TF-IDF vectors of word and character n-grams, summed over the columns.

    It can be added to other kernels and scaled by a number, but not multiplied by a kernel. A
    fitted model holds it as one weight per n-gram, apart from `kernel_`.

    Parameters
    ----------
    columns : name, position or list of them, default=None
        The columns to read as text. None means those that `text_features` selects.

    Examples
    --------
    >>> Text(columns="review") + RBF(columns="price")
    Text(columns='review') + RBF(columns='price')
    """


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(Part):
    """exp(−Σ γⱼ·[xⱼ ≠ zⱼ]): depends only on which values are equal, as text or as numbers.

    Parameters
    ----------
    gamma, columns
        As in `RBF`, except that None means all categorical columns, if there are any.
    """

    gamma: Any = "auto"

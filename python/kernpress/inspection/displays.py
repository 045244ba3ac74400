"""Figures of fitted models, in the style of scikit-learn's displays."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.utils.validation import check_is_fitted

from kernpress._types import Floats
from kernpress.data.parameters import as_count, as_threads
from kernpress.inspection.plots import given_or_new
from kernpress.model.kernel import Sum
from kernpress.model.model import get_model

_ROWS = 2000


def _fitted_part(estimator: Any, name: str, requirement: str) -> Any:
    check_is_fitted(estimator)
    if not hasattr(estimator, name):
        raise ValueError(
            f"estimator must be {requirement}, got a {type(estimator).__name__} without {name}"
        )
    return getattr(estimator, name)


def _deviations(points: Any) -> Floats:
    if issparse(points):
        table = csr_array(points, dtype=np.float64)
        variances = table.multiply(table).mean(axis=0) - table.mean(axis=0) ** 2
        return np.sqrt(np.asarray(variances, float).ravel().clip(min=0))
    # A column at a time, so that X is not copied.
    return np.array([np.nanstd(column, dtype=np.float64) for column in points.T])


class _Display:
    ax_: Any
    figure_: Any

    def _use(self, ax: Any) -> Any:
        ax = given_or_new(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _count_along_x(self) -> None:
        """Plain numbers, on a logarithmic axis if it would have two ticks or more."""
        low, high = self.ax_.dataLim.intervalx
        if high >= 4 * low > 0:
            self.ax_.set_xscale("log", base=2)
        self.ax_.xaxis.set_major_formatter("{x:,.0f}")


class LandmarkCurveDisplay(_Display):
    """Validation error against the number of landmarks. Needs the ``plot`` extra.

    Parameters
    ----------
    n_components, errors : array-like of shape (m,)
        The landmarks and the validation error of each fit that was tried.

    Attributes
    ----------
    line_, ax_, figure_ : matplotlib's Line2D, Axes and Figure

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = LandmarkCurveDisplay([300, 600], [0.3, 0.2]).plot(Figure().subplots())
    >>> display.line_.get_xdata().tolist()
    [300, 600]
    """

    def __init__(self, n_components: ArrayLike, errors: ArrayLike) -> None:
        self.n_components, self.errors = np.asarray(n_components), np.asarray(errors)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None, **line_kw: Any) -> Self:
        """Plot `report_.validation` of a `KernelRegressor` or `KernelClassifier`."""
        report = _fitted_part(estimator, "report_", "a tuned, uncompressed kernpress model")
        if not report.validation:
            raise ValueError(
                "estimator must have validated some fit, got an empty report_.validation: "
                "leave alpha at 'auto'"
            )
        sizes, errors = zip(*sorted(report.validation), strict=True)
        return cls(sizes, errors).plot(ax, **line_kw)

    def plot(self, ax: Any = None, **line_kw: Any) -> Self:
        """Draw on `ax`, or on a new figure. `line_kw` goes to ``Axes.plot``."""
        ax = self._use(ax)
        (self.line_,) = ax.plot(self.n_components, self.errors, **{"marker": "o"} | line_kw)
        self._count_along_x()
        ax.set(xlabel="landmarks", ylabel="validation RMSE / standard deviation of y")
        return self


class RelevanceDisplay(_Display):
    """How much each column counts in the kernel. Needs the ``plot`` extra.

    Parameters
    ----------
    relevance : array-like of shape (d,)
        The length of each column's bar.
    feature_names : array-like of shape (d,), default=None
        None gives x0, x1 and so on.

    Attributes
    ----------
    bars_, ax_, figure_ : matplotlib's BarContainer, Axes and Figure

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = RelevanceDisplay([0.1, 2.0], ["age", "dose"]).plot(Figure().subplots())
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['dose', 'age']
    """

    def __init__(self, relevance: ArrayLike, feature_names: Any = None) -> None:
        self.relevance = np.asarray(relevance, np.float64)
        d = len(self.relevance)
        names = [f"x{j}" for j in range(d)] if feature_names is None else feature_names
        self.feature_names = [str(name) for name in names]
        if len(self.feature_names) != d:
            raise ValueError(f"feature_names must have {d} items, got {len(self.feature_names)}")

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        feature_names: Any = None,
        max_columns: int = 20,
        ax: Any = None,
        **bar_kw: Any,
    ) -> Self:
        """Plot each column's share in how much the predictions for X change when it is shuffled.

        For a named kernel, plot gamma times each column's variance in X ("laplacian": its standard
        deviation). Neither depends on the columns' units.
        """
        _fitted_part(estimator, "dual_coef_", "a kernpress regressor or classifier")
        model = get_model(estimator)
        kernel, points = model.kernel, model.columns.encode(X, estimator)
        if isinstance(kernel, Sum):
            rows = model.create_rows(points, as_threads(estimator.n_jobs)).subsample(_ROWS)
            relevance = model.compute_feature_importances(
                rows.points(rows.source_rows()), rows.threads
            )
        elif kernel.has_gamma:
            relevance = kernel.gamma * _deviations(points) ** kernel.gamma_power
        else:
            raise ValueError(f"estimator must have a kernel with a gamma, got {kernel.name!r}")
        if feature_names is None:
            feature_names = getattr(estimator, "feature_names_in_", None)
        return cls(relevance, feature_names).plot(ax, max_columns=max_columns, **bar_kw)

    def plot(self, ax: Any = None, *, max_columns: int = 20, **bar_kw: Any) -> Self:
        """Draw the most relevant columns, the first on top. `bar_kw` goes to ``Axes.barh``."""
        shown = np.argsort(-self.relevance, kind="stable")[: as_count(max_columns, "max_columns")]
        ax, positions, d = self._use(ax), -np.arange(len(shown)), len(self.relevance)
        self.bars_ = ax.barh(positions, self.relevance[shown], **bar_kw)
        # A name is text, even with dollar signs or underscores in it.
        names = [self.feature_names[j] for j in shown]
        ax.set_yticks(positions, names, parse_math=False, usetex=False)
        ax.set(
            xlabel="relevance",
            ylabel="column" if len(shown) == d else f"{len(shown)} of {d:,} columns",
        )
        return self


class CompressionDisplay(_Display):
    """Validation error against the size of the model's file. Needs the ``plot`` extra.

    Parameters
    ----------
    n_bytes, errors : array-like of shape (m,)
        Of each model that was tried.
    chosen : (int, float), default=None
        The bytes and the error of the one that was returned.
    reference : float, default=None
        The error without compression.

    Attributes
    ----------
    line_, ax_, figure_ : matplotlib's Line2D, Axes and Figure

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = CompressionDisplay([600, 900], [0.3, 0.2]).plot(Figure().subplots())
    >>> display.line_.get_ydata().tolist()
    [0.3, 0.2]
    """

    def __init__(
        self,
        n_bytes: ArrayLike,
        errors: ArrayLike,
        *,
        chosen: tuple[int, float] | None = None,
        reference: float | None = None,
    ) -> None:
        self.n_bytes, self.errors = np.asarray(n_bytes), np.asarray(errors)
        self.chosen, self.reference = chosen, reference

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None, **line_kw: Any) -> Self:
        """Plot `compression_.trials` of a model that `compress` returned."""
        report = _fitted_part(estimator, "compression_", "a model that compress returned")
        return cls(
            [size for size, _ in report.trials],
            [error for _, error in report.trials],
            chosen=(report.n_bytes, report.validation_mse),
            reference=report.reference_mse,
        ).plot(ax, **line_kw)

    def plot(self, ax: Any = None, **line_kw: Any) -> Self:
        """Draw on `ax`, or on a new figure. `line_kw` goes to ``Axes.plot``."""
        ax = self._use(ax)
        style = {"marker": "o", "label": "tried"} | line_kw
        (self.line_,) = ax.plot(self.n_bytes, self.errors, **style)
        if self.chosen is not None:
            ax.plot(*self.chosen, "k*", markersize=12, label="returned")
        if self.reference is not None:
            ax.axhline(self.reference, color="gray", linestyle="--", label="uncompressed")
        self._count_along_x()
        if self.errors.size and self.errors.max() > 10 * self.errors.min() > 0:
            ax.set_yscale("log")
        ax.set(xlabel="bytes", ylabel="validation mean squared error")
        ax.legend()
        return self

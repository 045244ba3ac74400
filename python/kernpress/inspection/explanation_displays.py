"""Figures of Shapley values and of a column's effect, in the style of scikit-learn's displays."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import rankdata

from kernpress._types import Floats
from kernpress.data.cells import DURATION
from kernpress.data.parameters import as_count, as_probability, as_threads
from kernpress.extras import require
from kernpress.inspection.background import select_representative_rows
from kernpress.inspection.cells import decode_column, format_cell, get_column_names, get_levels
from kernpress.inspection.displays import _Display
from kernpress.inspection.effect import compute_effect, create_grid
from kernpress.inspection.explanation import (
    Explanation,
    as_column_index,
    as_output_index,
    explain,
    list_output_names,
    read_rows,
)
from kernpress.inspection.terms import densify_rows
from kernpress.model.model import get_model

# A name is text, even with dollar signs or underscores in it.
_PLAIN_TEXT = {"parse_math": False, "usetex": False}
_POSITIVE_COLOR, _NEGATIVE_COLOR, _NEUTRAL_COLOR = "tab:red", "tab:blue", "0.55"
# The intervals of the horizontal axis within which a beeswarm stacks its points.
_SWARM_BINS = 100


class _ExplanationDisplay(_Display):
    def __init__(self, explanation: Explanation, *, output: int | None = None) -> None:
        self.explanation = explanation
        self.output = as_output_index(output, explanation.output_names)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        background: Any = None,
        output: int | None = None,
        max_columns: int = 10,
        ax: Any = None,
    ) -> Self:
        """Plot ``explain(estimator, X, background)``."""
        as_output_index(output, list_output_names(get_model(estimator)))
        display = cls(explain(estimator, X, background), output=output)
        return display.plot(ax, max_columns=max_columns)

    def plot(self, ax: Any = None, *, max_columns: int = 10) -> Self:
        """Draw the `max_columns` most influential columns on `ax`, or on a new figure."""
        raise NotImplementedError

    def _select_columns(self, max_columns: int) -> tuple[list[int], Floats, list[str]]:
        """Return the columns with the largest values, their values, and a label for the others.

        If there are others, the values have one more column, which is their sum.
        """
        values = np.atleast_3d(self.explanation.values)[..., self.output]
        order = np.argsort(-np.abs(values).mean(axis=0), kind="stable")
        shown, others = np.split(order, [as_count(max_columns, "max_columns")])
        if len(others) <= 1:
            return order.tolist(), values[:, order], []
        values = np.column_stack([values[:, shown], values[:, others].sum(axis=1)])
        return shown.tolist(), values, [f"{len(others):,} other columns"]


class WaterfallDisplay(_ExplanationDisplay):
    """How the columns of one row lead from the base value to its score. Needs the ``plot`` extra.

    Parameters
    ----------
    explanation : Explanation
        Of one row, such as ``explanation[3]``.
    output : int, default=None
        The index of the class or output, if there are several.

    Attributes
    ----------
    bars_, ax_, figure_ : matplotlib's BarContainer, Axes and Figure

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> model = KernelRegressor("linear", alpha=1e-6).fit(X, X @ [1, -3])
    >>> display = WaterfallDisplay.from_estimator(model, [[1, 1]], ax=Figure().subplots())
    >>> [round(float(bar.get_width()), 2) for bar in display.bars_]
    [-3.0, 1.0]
    """

    def plot(self, ax: Any = None, *, max_columns: int = 10) -> Self:
        """Draw the `max_columns` largest contributions on `ax`, or on a new figure."""
        explanation = self.explanation
        if len(explanation) != 1:
            raise ValueError(
                f"a waterfall shows one row, got {len(explanation)}: pass X[:1] or explanation[0]"
            )
        shown, (values,), other_labels = self._select_columns(max_columns)
        base_value = explanation.base_values.ravel()[self.output]
        ends = base_value + np.cumsum(values[::-1])[::-1]
        ax, positions = self._use(ax), -np.arange(len(values))
        colors = np.where(values > 0, _POSITIVE_COLOR, _NEGATIVE_COLOR).tolist()
        self.bars_ = ax.barh(positions, values, 0.7, ends - values, color=colors)
        ax.vlines(ends[1:], positions[1:], positions[:-1], _NEUTRAL_COLOR, linewidth=0.8, zorder=0)
        for value, end, position in zip(values, ends, positions, strict=True):
            text = "+" * bool(value > 0) + format_cell(float(f"{value:.3g}")).replace("-", "−")
            anchor = max(end, end - value), position
            ax.annotate(text, anchor, (3, 0), textcoords="offset points", va="center")
        for value, name, style in ((base_value, "base value", ":"), (ends[0], "this row", "--")):
            label = f"{name}: {format_cell(float(value))}"
            ax.axvline(value, color=_NEUTRAL_COLOR, linestyle=style, label=label, zorder=0)
        names, cells = explanation.feature_names, explanation.data[0]
        labels = [f"{names[j]} = {format_cell(cells[j])}" for j in shown]
        ax.set_yticks(positions, labels + other_labels, **_PLAIN_TEXT)
        ax.set_xlabel(explanation.output_names[self.output], **_PLAIN_TEXT)
        ax.use_sticky_edges = False
        low, high = ax.get_xlim()
        ax.set_xlim(low, high + 0.25 * (high - low))  # for the labels
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return self


def _compute_swarm_offsets(values: Floats, low: float, high: float) -> Floats:
    """Return offsets within ±0.4 that stack the points of each bin around 0."""
    bins = np.rint((values - low) / (high - low or 1) * _SWARM_BINS)
    # A random order within a bin, so that the order of the rows shows no pattern.
    order = np.lexsort((np.random.default_rng(0).random(len(values)), bins))
    ranks = np.empty(len(values))
    ranks[order] = np.arange(len(values)) - np.searchsorted(bins[order], bins[order])
    offsets = np.ceil(ranks / 2) * np.where(ranks % 2, 1, -1)
    return np.asarray(0.4 * offsets / max(np.abs(offsets).max(), 4))


class BeeswarmDisplay(_ExplanationDisplay):
    """The Shapley values of all rows, coloured by their cells. Needs the ``plot`` extra.

    Categories and missing values are grey.

    Parameters
    ----------
    explanation : Explanation
    output : int, default=None
        The index of the class or output, if there are several.

    Attributes
    ----------
    points_, ax_, figure_ : matplotlib's PathCollection, Axes and Figure

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> model = KernelRegressor("linear").fit(X, X @ [1, -3])
    >>> display = BeeswarmDisplay.from_estimator(model, X, ax=Figure().subplots())
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['x1', 'x0']
    """

    def plot(self, ax: Any = None, *, max_columns: int = 10) -> Self:
        """Draw the `max_columns` columns of the largest mean magnitude, the first on top."""
        explanation, (shown, values, other_labels) = (
            self.explanation,
            self._select_columns(max_columns),
        )
        ax, positions = self._use(ax), -np.arange(values.shape[1])
        offsets = [_compute_swarm_offsets(each, values.min(), values.max()) for each in values.T]
        # Ranks, so that an outlier does not give all other cells one colour.
        ranks = rankdata(explanation._numbers[:, shown], "dense", axis=0, nan_policy="omit") - 1
        colors = np.full(values.shape, np.nan)
        colors[:, : len(shown)] = ranks / np.fmax.reduce(ranks, initial=1)
        self.points_ = ax.scatter(
            values.ravel(),
            (positions + np.column_stack(offsets)).ravel(),
            c=colors.ravel(),
            s=9,
            cmap="coolwarm",
            vmin=0,
            vmax=1,
            linewidths=0,
            plotnonfinite=True,
        )
        self.points_.set_cmap(self.points_.get_cmap().with_extremes(bad=_NEUTRAL_COLOR))
        ax.axvline(0, color=_NEUTRAL_COLOR, linewidth=0.8, zorder=0)
        labels = [explanation.feature_names[j] for j in shown]
        ax.set_yticks(positions, labels + other_labels, **_PLAIN_TEXT)
        ax.set_xlabel(f"contribution to {explanation.output_names[self.output]}", **_PLAIN_TEXT)
        colorbar = self.figure_.colorbar(self.points_, ax=ax, aspect=40, label="the column's value")
        colorbar.set_ticks([0, 1], labels=["low", "high"])
        return self


class EffectDisplay(_Display):
    """The change in the score as one column varies. Needs the ``plot`` extra.

    Parameters
    ----------
    grid : array-like of shape (g,)
        Increasing numbers or dates, or the names of levels.
    effect : array-like of shape (g,)
        The mean change at each.
    bands : dict of str to array-like of shape (2, g), default=None
        The lower and upper bounds of each band, by its label.
    feature_name, output_name : str
        The labels of the axes.

    Attributes
    ----------
    line_, ax_, figure_ : matplotlib's Line2D, Axes and Figure
    bands_ : list of matplotlib's Collection

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = EffectDisplay([0, 1], [-2, 2]).plot(Figure().subplots())
    >>> display.line_.get_ydata().tolist()
    [-2.0, 2.0]
    """

    def __init__(
        self,
        grid: ArrayLike,
        effect: ArrayLike,
        *,
        bands: dict[str, ArrayLike] | None = None,
        feature_name: str = "column",
        output_name: str = "prediction",
    ) -> None:
        self.grid, self.effect = np.asarray(grid), np.asarray(effect, np.float64)
        self.bands = {label: np.asarray(bounds) for label, bounds in (bands or {}).items()}
        self.feature_name, self.output_name = feature_name, output_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        column: str | int,
        *,
        output: int | None = None,
        level: float = 0.9,
        grid_resolution: int = 100,
        ax: Any = None,
        **line_kw: Any,
    ) -> Self:
        """Plot the centred partial dependence on `column`, a name or a position, over rows of X.

        One band holds `level` of the rows' own curves, so it shows interactions. With
        ``uncertainty=True``, another is the credible interval of their mean.
        """
        model, points = get_model(estimator), read_rows(estimator, X)[0]
        names, output_names = get_column_names(model.columns), list_output_names(model)
        output, level = as_output_index(output, output_names), as_probability(level, "level")
        index, threads = as_column_index(column, names), as_threads(estimator.n_jobs)
        encoder = model.columns.get_encoder(index)
        values = densify_rows(points[:, [index]])[:, 0]
        resolution = as_count(grid_resolution, "grid_resolution")
        grid = create_grid(values, encoder.is_categorical, resolution)
        if encoder.is_ignored or encoder.is_text or not len(grid):
            raise ValueError(f"column must have numbers, dates or levels in X, got {column!r}")
        rows = select_representative_rows(model, model.create_rows(points, threads).X, threads)
        curves, deviations = compute_effect(model, rows, index, grid, threads)
        effect, tails = curves[..., output].mean(axis=1), [(1 - level) / 2, (1 + level) / 2]
        bands: dict[str, Any] = {
            f"{100 * level:g}% of rows": np.quantile(curves[..., output], tails, axis=1)
        }
        if deviations is not None:
            bounds = effect + np.outer(ndtri(tails), deviations[:, output])
            bands[f"{100 * level:g}% credible interval"] = bounds
        cells, name = decode_column(model.columns, index, grid), names[index]
        if encoder.is_categorical:
            cells = [
                "other"
                if cell is None and code != get_levels(encoder).get(None)
                else format_cell(cell)
                for cell, code in zip(cells, grid, strict=True)
            ]
        elif encoder.kind == DURATION:
            cells, name = grid.tolist(), f"{name} (seconds)"
        display = cls(
            cells, effect, bands=bands, feature_name=name, output_name=output_names[output]
        )
        return display.plot(ax, **line_kw)

    def plot(self, ax: Any = None, **line_kw: Any) -> Self:
        """Draw on `ax`, or on a new figure. `line_kw` goes to ``Axes.plot``."""
        ax, has_levels = self._use(ax), self.grid.dtype.kind == "U"
        x = np.arange(len(self.grid)) if has_levels else self.grid
        style = {"marker": "o", "linestyle": ""} if has_levels else {}
        (self.line_,) = ax.plot(x, self.effect, **{"label": "mean", "zorder": 3} | style | line_kw)
        self.bands_ = []
        for index, (label, bounds) in enumerate(self.bands.items()):
            color = self.line_.get_color() if index else _NEUTRAL_COLOR
            options = {"label": label, "color": color, "alpha": 0.3}
            if has_levels:
                self.bands_.append(ax.vlines(x, *bounds, linewidth=8 if index else 16, **options))
            else:
                self.bands_.append(ax.fill_between(x, *bounds, linewidth=0, **options))
        if has_levels:
            ax.set_xticks(x, self.grid, rotation=30, ha="right", **_PLAIN_TEXT)
        elif self.grid.dtype == object:
            dates = require("matplotlib.dates", "plot")
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        ax.set_xlabel(self.feature_name, **_PLAIN_TEXT)
        ax.set_ylabel(f"change in {self.output_name}", **_PLAIN_TEXT)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        return self

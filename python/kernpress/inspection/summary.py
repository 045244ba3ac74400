"""`summarize`, and the description of a fitted model that it returns."""

import html
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Points
from kernpress.data.columns import Columns
from kernpress.data.encoders.base import ColumnEncoder
from kernpress.data.ngrams import TextColumns
from kernpress.data.parameters import as_threads
from kernpress.inspection.background import has_representative_landmarks, sample_rows
from kernpress.inspection.cells import format_cell, get_levels
from kernpress.inspection.explanation import get_explainable_model, read_rows
from kernpress.inspection.term_scores import compute_term_scores
from kernpress.inspection.terms import AdditiveTerm, densify_rows, split_terms
from kernpress.model.model import Model, get_model
from kernpress.model.units import format_input, format_length, get_column_name, list_inputs

# What is printed of a large model. The attributes of a summary hold everything.
MAX_PRINTED_ROWS, MAX_PRINTED_INPUTS, MAX_PRINTED_LEVELS = 100, 8, 4
# The last cell of a row of text is wrapped to this width.
MAX_CELL_WIDTH = 64


class ColumnDescription(NamedTuple):
    """How a model reads one column of X.

    Attributes
    ----------
    name : str
    kind : str
        Such as "number", "date", "category" or "identifier".
    is_used : bool
        Whether any term depends on it.
    detail : str
        Its notation, unit or levels, or why it is ignored.
    """

    name: str
    kind: str
    is_used: bool
    detail: str


class TermDescription(NamedTuple):
    """One additive term of a model.

    Attributes
    ----------
    name : str
        The names of its formulas.
    variance_share : float
        Its covariance with the scores over their variance. It is NaN if they are constant.
    length_scales : dict of str to float
        By column, in its units. Dates and durations are in seconds.
    periods : list of (str, float)
        The column and the period of each cycle, in the same units.
    inputs : list of str
        The columns and cycles as they are printed, the most relevant first.
    """

    name: str
    variance_share: float
    length_scales: dict[str, float]
    periods: list[tuple[str, float]]
    inputs: list[str]


@dataclass(frozen=True, repr=False)
class ModelSummary:
    """A description of a fitted model, which prints as text and displays as HTML in a notebook.

    Attributes
    ----------
    title : str
    columns : list of ColumnDescription
    terms : list of TermDescription
        In the order of `predict_terms`. ``pandas.DataFrame(summary.terms)`` makes a table of them.
    noise : str
        Its standard deviation if the model has a posterior, and `alpha_`.
    held_out_loss : str
        As the fit or `compress` measured it.
    """

    title: str
    columns: list[ColumnDescription]
    terms: list[TermDescription]
    noise: str
    held_out_loss: str

    def _list_tables(self) -> list[list[tuple[str, ...]]]:
        """Return the tables of the columns and of the terms, each with a header row."""
        columns = [(c.name, c.kind, c.detail) for c in self.columns[:MAX_PRINTED_ROWS]]
        if (omitted_count := len(self.columns) - len(columns)) > 0:
            columns.append((f"{omitted_count:,} more", "", ""))
        terms = [
            (
                f"{index}: {term.name}",
                "" if np.isnan(term.variance_share) else f"{term.variance_share:z.1%}",
                _join_first(term.inputs, MAX_PRINTED_INPUTS),
            )
            for index, term in enumerate(self.terms)
        ]
        return [
            [("Column", "Read as", "Detail"), *columns],
            [("Term", "Variance", "Inputs (length scales)"), *terms],
        ]

    def _list_notes(self) -> list[str]:
        return [f"Noise: {self.noise}", f"Held-out loss: {self.held_out_loss}"]

    def __repr__(self) -> str:
        tables = map(_format_text_table, self._list_tables())
        return "\n\n".join([self.title, *tables, "\n".join(self._list_notes())])

    def _repr_html_(self) -> str:
        tables = "".join(map(_format_html_table, self._list_tables()))
        notes = "<br>".join(map(html.escape, self._list_notes()))
        # The classes stop Jupyter from typesetting text between dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(self.title)}'
            f"</strong></p>{tables}<p>{notes}</p></div>"
        )


def _join_first(items: list[str], count: int) -> str:
    return ", ".join(items[:count] + [f"{len(items) - count:,} more"] * (len(items) > count))


def _format_text_table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(len(row[index]) for row in rows) + 2 for index in (0, 1)]
    separator = "\n" + " " * sum(widths)
    lines = (
        "".join(map(str.ljust, row, widths, strict=False))
        + separator.join(textwrap.wrap(row[2], MAX_CELL_WIDTH, break_on_hyphens=False))
        for row in rows
    )
    return "\n".join(map(str.rstrip, lines))


def _format_html_table(rows: list[tuple[str, ...]]) -> str:
    def format_row(row: tuple[str, ...], tag: str) -> str:
        cells = (f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    header, body = format_row(rows[0], "th"), "".join(format_row(row, "td") for row in rows[1:])
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


def _describe_encoding(encoder: ColumnEncoder) -> list[str]:
    """Return the notation, unit, time zone and levels of an encoder, as far as it has them."""
    prefixes = {"notation": "parsed from text as", "unit": "in", "zone": "in the time zone"}
    details = [
        f"{prefix} {value}" for key, prefix in prefixes.items() if (value := vars(encoder).get(key))
    ]
    if encoder.is_categorical and not encoder.is_text:
        levels = list(map(format_cell, get_levels(encoder)))
        listed = f": {_join_first(levels, MAX_PRINTED_LEVELS)}" * bool(levels)
        details.append(f"{len(levels):,} level{'s' * (len(levels) != 1)}{listed}")
        details += ["rare values are pooled"] * encoder.has_identifiers
    return details


def _describe_columns(model: Model) -> list[ColumnDescription]:
    used = {int(index) for term in split_terms(model) for index in term.columns}
    ngram_counts: Counter[int] = Counter()
    for text_term in model.text.terms if model.text else ():
        ngram_counts[text_term.column] += len(text_term.ngrams)
    descriptions = []
    for index in range(model.columns.count):
        encoder = model.columns.get_encoder(index)
        if is_used := index in used or index in ngram_counts:
            details = _describe_encoding(encoder)
            details += [f"{ngram_counts[index]:,} n-grams"] * encoder.is_text
            details += ["a level for each whole text"] * (encoder.is_text and index in used)
            detail = "; ".join(details)
        elif encoder.is_text:
            detail = "ignored: its words did not help to predict y"
        elif encoder.is_ignored:
            detail = "ignored: its values seldom repeat"
        elif len(np.unique(densify_rows(model.landmarks.points[:, [index]]))) == 1:
            detail = "ignored: it is constant"
        else:
            detail = "ignored: no term of the kernel depends on it"
        name = get_column_name(model.columns, index)
        descriptions.append(
            ColumnDescription(name, "text" if encoder.is_text else encoder.kind, is_used, detail)
        )
    return descriptions


def _describe_term(additive_term: AdditiveTerm, columns: Columns) -> TermDescription:
    term = TermDescription(additive_term.name, np.nan, {}, [], [])
    for factor in additive_term.product.factors:
        for each in list_inputs(factor):
            text = format_input(each, columns)
            if each.period is not None:
                term.periods.append((get_column_name(columns, each.column), each.period))
            elif each.is_ordered and each.gamma and factor.is_stationary:
                term.length_scales[text] = length = each.gamma ** (-1 / factor.gamma_power)
                text += f" ({format_length(length, columns, each.column)})"
            term.inputs.append(text)
    return term


def _compute_variance_shares(
    model: Model, points: Points, documents: TextColumns | None, threads: int
) -> Floats:
    """Return each term's covariance with the scores over their variance, averaged over outputs."""
    scores = compute_term_scores(model, points, documents, threads, center=True)
    text_deviations = np.empty((len(model.intercept), 0))
    if model.text and not documents:
        # Landmarks hold no text, so it counts as uncorrelated with the other terms.
        text_deviations = np.sqrt(model.text.variances.T)
    units = np.maximum(np.abs(scores).max(axis=(0, 2)), text_deviations.max(axis=1, initial=0))
    units = np.where(units, units, 1)[:, None]
    scores /= units
    covariances = np.einsum("ikt,ik->kt", scores, scores.sum(axis=2)) / len(scores)
    covariances = np.hstack([covariances, (text_deviations / units) ** 2])
    variances = covariances.sum(axis=1, keepdims=True)
    is_varying = variances[:, 0] > 0
    if not is_varying.any():
        return np.full(covariances.shape[1], np.nan)
    return np.asarray(np.mean(covariances[is_varying] / variances[is_varying], axis=0))


def _format_numbers(values: Any) -> str:
    return _join_first([f"{value:.3g}" for value in np.ravel(values)], MAX_PRINTED_INPUTS)


def _describe_noise(estimator: Any) -> str:
    parts = []
    if hasattr(estimator, "known_noise_"):
        parts.append(f"given standard deviation {np.sqrt(np.mean(estimator.known_noise_)):.3g}")
    elif hasattr(estimator, "noise_variance_"):
        deviations = _format_numbers(np.sqrt(estimator.noise_variance_))
        is_relative = get_model(estimator).link is not None
        parts.append(f"standard deviation {deviations}{' at a prediction of 1' * is_relative}")
    if hasattr(estimator, "alpha_"):
        parts.append(f"alpha {_format_numbers(estimator.alpha_)}")
    return ", ".join(parts) or "unknown"


def _describe_held_out_loss(estimator: Any) -> str:
    model, loss = get_model(estimator), getattr(estimator, "loss", "squared_error")
    is_squared = loss == "squared_error" and model.link is None
    if (compression := getattr(estimator, "compression_", None)) is not None:
        value = compression.validation_mse
        return f"RMSE {np.sqrt(value):.3g}" if is_squared else f"mean loss {value:.3g}"
    if not (validation := getattr(getattr(estimator, "report_", None), "validation", ())):
        return "not recorded"
    value = dict(validation).get(model.landmarks.size, validation[-1][1])
    if is_squared:
        return f"RMSE {value:.3g} times the standard deviation of y"
    return f"mean loss {value:.3g}, in standard units"


def summarize(model: Any, X: Any = None) -> ModelSummary:
    """Describe how a model reads each column, its terms in the columns' units, and its error.

    Parameters
    ----------
    model : fitted regressor or classifier
        It may be compressed or loaded, and have any kernel but "precomputed".
    X : table of shape (n, d), default=None
        The rows on which each term's share of the variance is measured. None uses the landmarks.

    Returns
    -------
    ModelSummary

    Examples
    --------
    >>> from kernpress.kernels import Linear, Periodic
    >>> day = np.arange(70.0)
    >>> y = 0.01 * day + np.sin(2 * np.pi * day / 7)
    >>> model = KernelRegressor(Linear() + Periodic(period=7)).fit(day[:, None], y)
    >>> summarize(model).terms[1].inputs
    ['x0 with period 7']
    """
    fitted, threads = get_explainable_model(model), as_threads(model.n_jobs)
    if X is not None:
        shares = _compute_variance_shares(fitted, *read_rows(model, X), threads)
    elif has_representative_landmarks(fitted):
        shares = _compute_variance_shares(
            fitted, sample_rows(fitted.landmarks.points), None, threads
        )
    else:
        shares = np.ones(1)
    terms = [_describe_term(term, fitted.columns) for term in split_terms(fitted)]
    for index in fitted.text.columns if fitted.text else ():
        terms.append(
            TermDescription("text", np.nan, {}, [], [get_column_name(fitted.columns, index)])
        )
    terms = [
        term._replace(variance_share=share)
        for term, share in zip(terms, shares.tolist(), strict=True)
    ]
    loss = f", loss {model.loss!r}" if hasattr(model, "loss") else ""
    count = fitted.landmarks.size
    return ModelSummary(
        f"{type(model).__name__} on {count:,} landmark{'s' * (count != 1)}{loss}",
        _describe_columns(fitted),
        terms,
        _describe_noise(model),
        _describe_held_out_loss(model),
    )

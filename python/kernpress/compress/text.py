"""Lets `compress` search the landmarks of a model with text, as if it had k more numeric columns.

Those hold the text's contribution to each of the k outputs, and a linear term of the kernel reads
them. For the search they are held-out scores of the pruned n-grams, as they will be on new rows.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernpress._types import Floats, Points
from kernpress.backends.records import Landmarks
from kernpress.data.columns import DEFAULT_ENCODER
from kernpress.data.ngrams import TextColumns
from kernpress.model.coding.grid import Grid
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import create_identity
from kernpress.model.model import Model
from kernpress.model.text import TextModel, TextTerm, compute_weight_steps


def _take_grid_columns(grid: Grid, d: int) -> Grid:
    is_missing = None if grid.is_missing is None else grid.is_missing[:, :d]
    return Grid(grid.integers[:, :d], grid.step[:d], grid.origin[:d], is_missing)


def _round_weights(weights: Floats) -> Floats:
    steps = compute_weight_steps(weights)
    return np.asarray(np.clip(np.rint(weights / steps), -127, 127) * steps)


@dataclass(frozen=True, eq=False)
class TextReduction:
    """What converts a model on the k added columns back to one with text."""

    original: Model
    text: TextModel  # that of `original`
    frequencies: Any  # CSR (len(X), n-grams of all terms)
    units: Floats  # (k,): the root mean square contributions, which divide the added columns
    # After pruning: the terms whose sum gives the added columns, each with the mean frequencies of
    # its n-grams, and the relative increase in held-out loss that pruning caused.
    pruned_terms: list[tuple[TextTerm, Floats]] = field(default_factory=list)
    rise: float = 0.0

    def restore(self, model: Model) -> Model:
        """Return the model with text, and with weights of 8 bits, that equals `model`."""
        (*others, (amplitude, _)), d = model.kernel.terms, self.original.columns.count
        points, terms, means = model.landmarks.points, [], dict[int, Any]()
        mixing = amplitude * points[:, d:].T @ model.coefficients
        for term, mean_frequencies in self.pruned_terms:
            terms.append(replace(term, weights=_round_weights(term.weights @ mixing)))
            means[term.column] = means.get(term.column, 0) + mean_frequencies @ terms[-1].weights
        is_kept = np.isin(self.text.columns, list(means))
        statistics = self.text.variances[is_kept], self.text.importances[is_kept]
        kernel, local = self.original.kernel, model.local_terms
        return replace(
            model,
            columns=self.original.columns,
            kernel=kernel if isinstance(kernel, Formula) else Sum(tuple(others)),
            landmarks=Landmarks(np.ascontiguousarray(points[:, :d])),
            grids=model.grids and (_take_grid_columns(model.grids[0], d), model.grids[1]),
            local_terms=local and replace(local, points=np.ascontiguousarray(local.points[:, :d])),
            text=TextModel(
                tuple(terms), None, np.array([means[j] for j in sorted(means)]), *statistics
            ),
        )


def reduce_text(
    model: Model, points: Points, documents: TextColumns
) -> tuple[Model, Floats, TextReduction]:
    """Return a model without text that has the same scores at these rows, and its points."""
    text, d, k = model.text, model.columns.count, len(model.intercept)
    assert text is not None
    frequencies = text.compute_frequencies(documents)
    scores = frequencies @ np.vstack([term.weights for term in text.terms])
    units = np.sqrt(np.mean(scores**2, axis=0))
    units[units == 0] = 1
    amplitude = sum(term.amplitude for term in text.terms) / k
    factor = Formula("linear", np.ones(k), map=tuple(map(create_identity, range(d, d + k))))
    # The first landmark is repeated with each unit vector, so that the differences are the text.
    landmarks = np.pad(model.landmarks.points, ((0, 0), (0, k)))
    landmarks = np.vstack([landmarks, landmarks[0] + np.eye(k, d + k, d)])
    coefficients = np.vstack([model.coefficients, np.diag(units / amplitude)])
    coefficients[0] -= units / amplitude
    encoders = (*map(model.columns.get_encoder, range(d)), *[DEFAULT_ENCODER] * k)
    local = model.local_terms
    reduced = replace(
        model,
        columns=replace(model.columns, count=d + k, names=(), encoders=encoders),
        kernel=Sum((*model.kernel.terms, Term(amplitude, (factor,)))),
        landmarks=Landmarks(landmarks),
        coefficients=coefficients,
        posterior=None,
        error_bars=None,
        grids=None,
        local_terms=local and replace(local, points=np.pad(local.points, ((0, 0), (0, k)))),
        text=None,
    )
    extended = np.column_stack([model.create_rows(points, 1).X, scores / units])
    return reduced, np.asarray(extended, np.float64), TextReduction(model, text, frequencies, units)

"""`explain`, and the Shapley values that it returns."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Points
from kernpress.backends.cuda.gpu import on_host
from kernpress.data.chunks import load_into_memory
from kernpress.data.ngrams import TextColumns
from kernpress.data.parameters import as_threads
from kernpress.inspection.cells import get_column_names, read_cells
from kernpress.inspection.shapley.explainer import get_explainer
from kernpress.inspection.terms import densify_rows
from kernpress.model.link import Exp, Softmax
from kernpress.model.model import Model, get_model
from kernpress.model.text import TextModel
from kernpress.progress import progress_bar


@dataclass(frozen=True, eq=False)
class Explanation:
    """The Shapley values of n rows. `explanation[rows]` selects some of the rows.

    Attributes
    ----------
    values : ndarray of shape (n, d) or (n, d, n_outputs)
        Each column's contribution to the score. A binary classifier has one output, the score of
        its second class.
    base_values : ndarray of shape (n,) or (n, n_outputs)
        The mean score of the background. ``base_values + values.sum(axis=1)`` is the score.
    data : ndarray of shape (n, d)
        The cells of X: floats if all columns are numeric, and otherwise objects.
    feature_names : list of str
    output_names : list of str
        What each output's score is, such as "prediction" or "score of class 'cat'".
    """

    values: Floats
    base_values: Floats
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str]
    # The same cells as numbers. They are NaN where they have no order.
    _numbers: Floats = field(repr=False)
    _text: TextModel | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Explanation:
        indices = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self,
            values=self.values[indices],
            base_values=self.base_values[indices],
            data=self.data[indices],
            _numbers=self._numbers[indices],
        )

    def __repr__(self) -> str:
        return f"Explanation(values of shape {self.values.shape}, of {self.feature_names!r:.200})"

    def rank_words(
        self, row: int, column: str | int, output: int | None = None
    ) -> dict[str, float]:
        """Return the contribution of each word in one cell of text, the largest magnitude first.

        `column` is a name or a position, and `output` the index of one of several outputs. The
        contributions are relative to an empty cell, so their sum differs from the cell's Shapley
        value by the background's mean, and by the effect of the whole text as a category.
        """
        index = as_column_index(column, self.feature_names)
        output = as_output_index(output, self.output_names)
        if self._text is None or index not in self._text.columns:
            raise ValueError(f"column must be one that has a text term, got {column!r}")
        shares = self._text.split_by_word(index, self.data[row, index] or "")
        pairs = ((word, float(share[output])) for word, share in shares.items())
        return dict(sorted(pairs, key=lambda pair: -abs(pair[1])))

    def to_shap(self) -> Any:
        """Return the same values as a ``shap.Explanation``, for the plots of the shap package."""
        try:
            import shap  # noqa: PLC0415
        except ImportError as error:
            raise ImportError(f"to_shap needs shap: run `pip install shap` ({error})") from error
        return shap.Explanation(
            self.values,
            self.base_values,
            self._numbers,
            display_data=self.data if self.data.dtype == object else None,
            feature_names=self.feature_names,
            output_names=self.output_names if self.values.ndim == 3 else None,
        )


def as_column_index(column: Any, names: list[str]) -> int:
    """Validate `column`, which is one of `names` or a position."""
    index = names.index(column) if column in names else column
    if not (isinstance(index, Integral) and 0 <= int(index) < len(names)):
        raise ValueError(f"column must be a name or a position in X, got {column!r}")
    return int(index)


def as_output_index(output: Any, names: list[str]) -> int:
    """Validate `output`, which may be None if there is only one."""
    if output is None and len(names) == 1:
        return 0
    if not (isinstance(output, Integral) and 0 <= int(output) < len(names)):
        raise ValueError(f"output must be an index from 0 to {len(names) - 1}, got {output!r}")
    return int(output)


def list_output_names(model: Model) -> list[str]:
    """Return what the raw score of each output is."""
    k = len(model.intercept)
    if isinstance(model.link, Softmax):
        return [f"score of class {label!r}" for label in model.link.classes[-k:].tolist()]
    name = "log of prediction" if isinstance(model.link, Exp) else "prediction"
    return [name] if model.flat else [f"{name} {index}" for index in range(k)]


def get_explainable_model(estimator: Any) -> Model:
    """Return the Model of a fitted estimator, which must have columns and outputs."""
    model = get_model(estimator)
    if model.kernel.name == "precomputed":
        raise ValueError("model must have a kernel on X's columns, got kernel='precomputed'")
    if not hasattr(estimator, "predict"):
        raise TypeError(
            f"model must be a regressor or a classifier, got {type(estimator).__name__}"
        )
    return model


def read_rows(estimator: Any, X: Any, name: str = "X") -> tuple[Points, TextColumns | None]:
    """Validate the argument `name`, and return its encoded rows and its documents."""
    model, X = get_explainable_model(estimator), load_into_memory(X)
    try:
        points = on_host(model.columns.encode(X, estimator, model.unused_columns))
        return points, model.read_documents(X, estimator)
    except ValueError as error:
        if name != "X":
            error.add_note(f"X stands for the argument {name} here")
        raise


def _read_background(
    estimator: Any, background: Any, threads: int
) -> tuple[Floats, dict[int, Floats]]:
    """Return the background's encoded rows, and the (k,) mean contribution of each text column."""
    model, text = get_model(estimator), get_model(estimator).text
    if background is None:
        # Landmarks hold no text, but the model has its means over the training rows.
        means = dict(zip(text.columns, text.means, strict=True)) if text else {}
        return get_explainer(model, threads).default_background, means
    points, documents = read_rows(estimator, background, "background")
    contributions = text.compute_contributions(documents) if text and documents else {}
    means = {j: scores.mean(axis=0) for j, scores in contributions.items()}
    return densify_rows(model.create_rows(points, threads).X), means


def explain(model: Any, X: Any, background: Any = None, *, verbose: Any = "auto") -> Explanation:
    """Attribute the score of each row of X to its columns, as interventional Shapley values.

    The score is a regressor's prediction before `y_range` clips it (its logarithm for the Poisson,
    gamma and Tweedie losses), or a classifier's `decision_function`.

    Parameters
    ----------
    model : fitted regressor or classifier
        It may be compressed or loaded, and have any kernel but "precomputed".
    X : table of shape (n, d)
        Anything that `predict` takes.
    background : table of shape (b, d), default=None
        The rows whose cells replace those of a column that is left out. None selects 32
        representative landmarks or, for ``kernel="linear"``, a row of zeros.
    verbose : "auto" or bool, default="auto"
        Whether to show a progress bar, as in `KernelRegressor`.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = KernelRegressor().fit(X, 3 * X[:, 0] + X[:, 1] ** 2)
    >>> explain(model, [[1.0, 0.5]], background=[[0.0, 0.0]]).values.round(2).tolist()
    [[3.0, 0.25]]
    """
    X, fitted = load_into_memory(X), get_model(model)
    (points, documents), threads = read_rows(model, X), as_threads(model.n_jobs)
    references, text_means = _read_background(model, background, threads)
    explainer, rows = get_explainer(fitted, threads), fitted.create_rows(points, threads).X
    with progress_bar(verbose) as progress:
        values = explainer.compute_values(rows, references, threads, progress)
    base_value = explainer.compute_base_value(references, threads) + sum(text_means.values())
    cells = read_cells(fitted.columns, X, points)
    if fitted.text and documents:
        for j, scores in fitted.text.compute_contributions(documents).items():
            values[:, j] += scores - text_means[j]
            cells[:, j] = np.array(documents[j].texts, object)[documents[j].indices]
    numbers = np.array(densify_rows(points))
    for j, encoder in enumerate(fitted.columns.encoders):
        if encoder.is_categorical or encoder.is_ignored:
            numbers[:, j] = np.nan
    return Explanation(
        fitted.squeeze_outputs(values),
        fitted.squeeze_outputs(np.tile(base_value, (len(values), 1))),
        cells,
        get_column_names(fitted.columns),
        list_output_names(fitted),
        numbers,
        # The basis holds the n-grams of each training row, which must not reach a pickle.
        fitted.text and replace(fitted.text, basis=None),
    )

"""Checks and encodes Dask arrays and data frames, each chunk on the worker that holds it."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernpress._types import Floats, Indices, Points
from kernpress.backends.cuda.gpu import on_host
from kernpress.backends.dask import DaskRows, is_dask
from kernpress.backends.local import LocalRows, fingerprints
from kernpress.data.arrays import as_points, as_weights
from kernpress.data.columns import Columns, accepts_tables, summarize_block
from kernpress.data.records import get_array_name
from kernpress.extras import require

# X, y and the weights.
type Chunk = tuple[Points, Any, Floats | None]
type Check = Callable[[Any, int], Any]


def count_dense_rows(block: Any) -> int:
    """Return the number of rows of one chunk of X, which must not be sparse."""
    if hasattr(block, "todense"):
        raise TypeError(
            "X has sparse chunks, which are not supported: pass X.compute(), which may be sparse, "
            "or X.map_blocks(lambda chunk: chunk.toarray())"
        )
    return len(block)


def split_row_blocks(X: Any) -> list[Any]:
    """Split a Dask array or frame into delayed blocks of whole rows."""
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, got {X.ndim}")
    return list(
        X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel()
    )


def create_probe_row(X: Any, columns: Columns) -> Any:
    """Return one row in the form of X's chunks, which any model with these `columns` accepts."""
    # Only a missing value suits every kind of column.
    value = np.nan if columns.needs_encoding else 0.0
    if not hasattr(X, "columns"):
        return np.full((1, X.shape[1]), value)
    lengths = Counter(map(get_array_name, columns.names))
    row = [[value] * lengths[str(label)] or value for label in X.columns]
    return type(X._meta)([row], columns=X.columns)


def load_into_memory(values: Any) -> Any:
    """Bring `values` into this process's memory, if they are on a cluster or a GPU."""
    return on_host(values.compute() if is_dask(values) else values)


def _concatenate_rows(start: int, stop: int, *blocks: Any) -> Any:
    """Return rows `start` to `stop` of consecutive blocks. Only those rows are copied."""
    parts = []
    for block in blocks:
        parts.append(np.asarray(getattr(block, "iloc", block)[max(0, start) : stop]))
        start, stop = start - len(block), stop - len(block)
    return np.concatenate([part for part in parts if len(part)])


def _align_blocks(values: Any, name: str, lengths: list[int]) -> list[Any]:
    """Split `values` into delayed blocks of these lengths, however it is stored or chunked."""
    if values is None or np.isscalar(values):
        return [values] * len(lengths)
    dask = require("dask", "dask")
    if not is_dask(values):
        values = require("dask.array", "dask").from_array(np.asarray(values), chunks=-1, name=False)
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, got {values.ndim}")
    blocks = dask.persist(*(split_row_blocks(values) if values.ndim == 2 else values.to_delayed()))
    edges = np.cumsum([0, *dask.compute(*map(dask.delayed(len), blocks))])
    if edges[-1] != sum(lengths):
        raise ValueError(f"{name} must have as many rows as X ({sum(lengths)}), got {edges[-1]}")
    aligned = []
    for start, stop in pairwise(np.cumsum([0, *lengths])):
        first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
        aligned.append(
            dask.delayed(_concatenate_rows)(
                start - edges[first], stop - edges[first], *blocks[first:last]
            )
        )
    return aligned


def _validate_chunk(
    index: int,
    X: Any,
    y: Any,
    weights: Any,
    check_y: Check | None,
    check_x: Callable[[Any], Points],
) -> Chunk:
    try:
        points = check_x(X)
        y = np.zeros(len(points)) if check_y is None else check_y(y, len(points))
        if weights is None:
            return points, y, None
        weights = as_weights(weights, len(points)) if np.any(weights) else np.zeros(len(points))
    except ValueError as error:
        raise ValueError(f"{error} (in chunk {index})") from error
    return points, y, weights


def _drop_zero_weights(chunk: Chunk) -> Chunk:
    points, y, weights = chunk
    if weights is None or weights.all():
        return chunk
    kept = weights > 0
    return points[kept], y[kept], weights[kept]


def compute_row_keys(chunk: Chunk) -> Any:
    """Return a hash of each row of the chunk's X."""
    return fingerprints(chunk[0])


def _find_unique_keys(
    key: Callable[[Chunk], Any], max_keys: int, chunk: Chunk
) -> tuple[Any, Indices]:
    """Return up to `max_keys` + 1 of the chunk's distinct keys, and the first row of each."""
    keys, first = np.unique(key(chunk), return_index=True)
    return keys[: max_keys + 1], first[: max_keys + 1]


def _take_rows(chunk: Chunk, rows: Indices) -> list[Any]:
    return [None if part is None else part[rows] for part in chunk]


class Chunks:
    """Holds the checked chunks in the workers' memory for as long as it lives.

    `check_y` validates each chunk's y. `summaries` holds the result of `summarize` on each chunk's
    y and weights, after which rows of weight zero are dropped. If `estimator` accepts tables, X is
    encoded by `columns`, which are fitted on all chunks, or extend those of `like`.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: Any = None,
        check_y: Check | None = None,
        summarize: Callable[[Any, Floats | None], Any] | None = None,
        estimator: Any = None,
        like: Columns | None = None,
    ):
        self._dask = dask = require("dask", "dask")
        if check_y is not None and y is None:
            check_y(y, 0)
        blocks = dask.persist(*split_row_blocks(X))
        lengths = dask.compute(*map(dask.delayed(count_dense_rows), blocks))
        indices = [index for index, length in enumerate(lengths) if length]
        if not indices:
            raise ValueError("X must have at least one row, got 0")
        sizes = [lengths[index] for index in indices]
        arguments = zip(
            indices,
            _align_blocks(y, "y", sizes),
            _align_blocks(weights, "sample_weight", sizes),
            strict=True,
        )
        check_x: Any = partial(as_points, name="X")
        if accepts_tables(estimator):
            # Workers need the parameters, but not an earlier fit's model.
            parameters = SimpleNamespace(
                kernel="auto", categorical_features=estimator.categorical_features
            )
            task = dask.delayed(partial(summarize_block, estimator=parameters, like=like))
            summaries = dask.compute(*(task(blocks[index]) for index in indices))
            self.columns = Columns.from_summaries(summaries, estimator, like)
            check_x = dask.delayed(partial(Columns.encode, self.columns), traverse=False)
        else:
            self.columns = Columns.from_labels(X.shape[1], list(getattr(X, "columns", ())))
        self._chunks = dask.persist(
            *(
                dask.delayed(_validate_chunk)(i, blocks[i], *rest, check_y, check_x)
                for i, *rest in arguments
            )
        )
        self.summaries = () if summarize is None else self.map(lambda chunk: summarize(*chunk[1:]))
        if weights is not None:
            self._chunks = dask.persist(*map(dask.delayed(_drop_zero_weights), self._chunks))
        counts = self.map(lambda chunk: len(chunk[0]))
        self._chunks = [chunk for chunk, count in zip(self._chunks, counts, strict=True) if count]
        self._starts = np.cumsum([0, *filter(None, counts)])
        self.n, self.d = int(self._starts[-1]), self.columns.count
        if self.n == 0:
            raise ValueError("sample_weight must have a positive weight, but all are zero")

    def map(self, function: Callable[[Chunk], Any]) -> tuple[Any, ...]:
        """Return the result of `function` on each chunk, computed by the workers."""
        return tuple(self._dask.compute(*map(self._dask.delayed(function), self._chunks)))

    def take(self, rows: Indices) -> Chunk:
        """Bring the rows with these sorted indices into this process."""
        rows_by_chunk = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        parts = self._dask.compute(
            *(
                self._dask.delayed(_take_rows)(chunk, its_rows - start)
                for chunk, its_rows, start in zip(
                    self._chunks, rows_by_chunk, self._starts, strict=False
                )
                if len(its_rows)
            )
        )
        X, y, weights = zip(*parts, strict=True)
        return (
            np.concatenate(X),
            np.concatenate(y),
            None if weights[0] is None else np.concatenate(weights),
        )

    def draw_indices(self, count: int, seed: int) -> Indices:
        """Draw up to `count` distinct row indices, sorted."""
        return np.sort(np.random.default_rng(seed).choice(self.n, min(count, self.n), False))

    def add_missing_keys(
        self, rows: Indices, key: Callable[[Chunk], Any], max_keys: int
    ) -> Indices:
        """Add to `rows` one row for each key that they lack, unless keys exceed `max_keys`."""
        if len(rows) == self.n:
            return rows
        # One chunk or the sample usually settles it, and then no other need be read.
        find_keys = partial(_find_unique_keys, key, max_keys)
        if len(self._dask.delayed(find_keys)(self._chunks[0]).compute()[0]) > max_keys:
            return rows
        if len(seen := np.unique(key(self.take(rows)))) > max_keys:
            return rows
        keys, first_rows = zip(*self.map(find_keys), strict=True)
        unique_keys, first = np.unique(np.concatenate(keys), return_index=True)
        if len(unique_keys) > max_keys:
            return rows
        indices = np.concatenate(list(map(np.add, first_rows, self._starts, strict=False)))
        return np.union1d(rows, indices[first[~np.isin(unique_keys, seen)]])

    def create_rows(
        self,
        encode_targets: Callable[[Points, Any, Floats | None], tuple[Floats | None, Floats | None]],
        near: LocalRows,
        n_jobs: int | None,
    ) -> DaskRows:
        """Create the back end's rows. `near` is a sample of them in this process.

        `encode_targets` turns a chunk's X, y and weights into standardised targets and weights.
        """
        # It takes the whole chunk so that it runs on the worker that holds X.
        task = self._dask.delayed(lambda chunk: encode_targets(*chunk))
        targets = self._dask.persist(*map(task, self._chunks))
        return DaskRows(self._chunks, targets, np.diff(self._starts).tolist(), near, n_jobs)

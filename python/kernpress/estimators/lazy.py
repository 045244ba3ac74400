"""Prediction on Dask collections."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from kernpress.backends.dask import is_dask
from kernpress.data.chunks import count_dense_rows, create_probe_row, split_row_blocks
from kernpress.extras import require
from kernpress.model.model import get_model


def _call_on_block(call: Callable[[Any], Any], block: Any, empty: Any) -> Any:
    return call(block) if count_dense_rows(block) else empty


def lazy_on_dask[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method of X so that it returns lazy arrays if X is a Dask array or frame."""

    @functools.wraps(method)
    def wrapped(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *arguments, **options)
        dask, arrays = require("dask", "dask"), require("dask.array", "dask")
        blocks = split_row_blocks(X)
        # Later changes must not reach the tasks, and each worker thread runs its own block.
        model = copy.copy(self).set_params(n_jobs=1)

        def call(rows: Any) -> tuple[Any, ...]:
            result = getattr(model, method.__name__)(rows, *arguments, **options)
            return result if isinstance(result, tuple) else (result,)

        # One row shows the shapes, and any error in the columns, at once.
        row = create_probe_row(X, get_model(self).columns)
        empty = tuple(part[:0] for part in call(row))
        lengths = [np.nan] * len(blocks) if hasattr(X, "columns") else X.chunks[0]
        shared = dask.delayed(functools.partial(_call_on_block, call, empty=empty), traverse=False)
        results = [dask.delayed(operator.call)(shared, block) for block in blocks]
        outputs = tuple(
            arrays.concatenate(
                [
                    arrays.from_delayed(result[i], (length, *meta.shape[1:]), meta=meta)
                    for result, length in zip(results, lengths, strict=True)
                ]
            )
            for i, meta in enumerate(empty)
        )
        return outputs if len(outputs) > 1 else outputs[0]

    return cast(Method, wrapped)

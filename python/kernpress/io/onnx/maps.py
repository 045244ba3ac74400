"""Features as graph nodes, a few for all the features of a kind."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby
from math import pi
from operator import add

import numpy as np

from kernpress._types import Floats
from kernpress.backends.calendar import compute_calendar_fields
from kernpress.io.onnx.graph import Value
from kernpress.model.maps import Feature


def mapped(x: Value, features: Sequence[Feature]) -> Value:
    """(rows, features), from (rows, d). Features of one kind should stand together."""
    parts = []
    for kind, group in groupby(features, lambda feature: feature.kind):
        columns, numbers = zip(*((f.column, f.numbers) for f in group), strict=True)
        parts.append(_KINDS[kind](x.columns(columns), numbers))
    return x.graph.node("Concat", *parts, axis=1)


def look_up(x: Value, keys: Sequence[Floats], dtype: str) -> Callable[..., Value]:
    """Bisects rising keys[j] for the last that is at most x[..., j], or else takes the first.

    The result picks those indices from any lists that are shaped as the keys.
    """
    graph, steps = x.graph, (max(map(len, keys)) - 1).bit_length()

    def flat(lists: Sequence[Floats]) -> Value:
        # Nothing is at least NaN, so the padding is never chosen.
        padded = [np.append(each, np.full(2**steps - len(each), np.nan)) for each in lists]
        return graph.constant(np.concatenate(padded), dtype)

    # GatherElements is several times as fast as Gather, and needs indices of the table's rank.
    table, shape, values = flat(keys), x.op("Shape"), x.along("Reshape", -1)
    starts = graph.constant(np.arange(len(keys)) << steps, "int64")
    indices = starts.op("Expand", shape).along("Reshape", -1)
    for step in reversed(range(steps)):
        further = indices + graph.integers(2**step)
        is_reached = values.op("GreaterOrEqual", table.op("GatherElements", further))
        indices = is_reached.op("Where", further, indices)

    def pick(lists: Sequence[Floats]) -> Value:
        picked = (table if lists is keys else flat(lists)).op("GatherElements", indices)
        return picked.op("Reshape", shape, allowzero=1)

    return pick


def _warps(x: Value, numbers: Sequence[Floats]) -> Value:
    lines = [each[1:].reshape(2, -1) for each in numbers]
    starts = [knots[:-1] for knots, _ in lines]
    pick = look_up(x, starts, x.graph.dtype)
    derivatives = pick([np.diff(values) / np.diff(knots) for knots, values in lines])
    warped = pick([values[:-1] for _, values in lines]) + (x - pick(starts)) * derivatives
    return x.replace_nan([each[0] for each in numbers], warped)


def _waves(x: Value, numbers: Sequence[Floats]) -> Value:
    periods, phases = np.transpose(numbers)
    turns = x / periods + phases
    return x.replace_nan(0, (2 * pi * (turns - turns.op("Round"))).op("Sin"))


def _calendar_fields(x: Value, numbers: Sequence[Floats]) -> Value:
    fields, chosen = compute_calendar_fields(x, lambda v: v.op("Floor")), np.concatenate(numbers)
    return x.replace_nan(-1, reduce(add, (field * (chosen == j) for j, field in enumerate(fields))))


_KINDS: dict[str, Callable[[Value, Sequence[Floats]], Value]] = {
    "column": lambda x, _: x,
    "level": lambda x, codes: x.op("Equal", np.concatenate(codes)).cast(),
    "warp": _warps,
    "wave": _waves,
    "calendar": _calendar_fields,
}

"""The graph's inputs, and their encoding as the rows of numbers that a model reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernpress.data.columns import Columns
from kernpress.io.onnx.graph import ML_DOMAIN, Graph, Value
from kernpress.io.onnx.maps import look_up

# Adds the nodes that encode an input. They come after all inputs, which so keep their names.
type Encoding = Callable[[], Value]


def _look_up_numbers(x: Value, codes: Mapping[Any, int], default: int) -> Value:
    """Map x by bisection, since older runtimes' LabelEncoder has no float64 keys."""
    pairs = sorted(item for item in codes.items() if item[0] is not None) or [(0, default)]
    keys, values = ([np.array(each, np.float64)] for each in zip(*pairs, strict=True))
    select = look_up(x, keys, "float64")
    unseen, missing = (x.graph.constant(c, "float64") for c in (default, codes.get(None, default)))
    return x.replace_nan(missing, x.op("Equal", select(keys)).op("Where", select(values), unseen))


@dataclass(frozen=True)
class _InputBuilder:
    """The `InputBuilder` of the column with this name."""

    graph: Graph
    name: str

    def build_numeric_input(self, needs_float64: bool) -> Encoding:
        x = self.graph.input(self.name, ["n"], "float64" if needs_float64 else None)
        return lambda: x

    def build_shifted_input(self, starts: Sequence[float], shifts: Sequence[float]) -> Encoding:
        x = self.graph.input(self.name, ["n"], "float64")
        keys, values = ([np.array(each, np.float64)] for each in (starts, shifts))
        return lambda: x + look_up(x, keys, "float64")(values)

    def build_text_lookup(self, codes: Mapping[str, int], default: int) -> Encoding:
        x = self.graph.input(self.name, ["n"], "O")
        table = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
        return lambda: x.op("LabelEncoder", domain=ML_DOMAIN, default_int64=default, **table)

    def build_number_lookup(self, codes: Mapping[Any, int], default: int) -> Encoding:
        x = self.graph.input(self.name, ["n"], "float64")
        return lambda: _look_up_numbers(x, codes, default)


def build_inputs(graph: Graph, columns: Columns) -> Value:
    """Declare the graph's inputs, and return the encoded rows (n, d) in the graph's type."""
    if not columns.needs_encoding:
        return graph.input("X", ["n", columns.count])
    names = columns.names or [f"x{j}" for j in range(columns.count)]
    encodings = [
        encoder.build_onnx_input(_InputBuilder(graph, name))
        for name, encoder in zip(names, columns.encoders, strict=True)
    ]
    encoded = [encode().cast().along("Unsqueeze", 1) for encode in encodings]
    return graph.node("Concat", *encoded, axis=1)

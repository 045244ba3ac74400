"""Writes an ONNX graph from ordinary arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np

from kernpress.extras import require

# Old enough for most runtimes, and a pair that ONNX released together.
OPSET, IR_VERSION = 17, 8
# Only for text.
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3

# Protocol Buffers stop at 2 GiB. The rest is room for the metadata and the framing of each node.
MAX_BYTES = 2 * 10**9

type Shape = list[int | str]


def _binary(operator: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return self.graph.node(operator, *((other, self) if reflected else (self, other)))

    return method


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Arithmetic on it adds nodes."""

    graph: Graph
    name: str
    has_kernel_precision: bool = (
        False  # whether it, and so each constant that it meets, is in `graph.precision`
    )

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __pow__, __matmul__ = _binary("Pow"), _binary("MatMul")

    @property
    def dtype(self) -> str:
        """Its type, if it holds floats."""
        return self.graph.precision if self.has_kernel_precision else self.graph.dtype

    def __neg__(self) -> Value:
        return self.op("Neg")

    def op(self, operator: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.node(operator, self, *others, **attributes)

    def along(self, operator: str, *integers: int, **attributes: Any) -> Value:
        """For operators whose second input is a list of axes or sizes."""
        return self.op(operator, self.graph.integers(*integers), **attributes)

    def cast(self) -> Value:
        """To the graph's type."""
        return Value(self.graph, self.op("Cast", to=self.graph.element_type).name)

    def cast_to_precision(self) -> Value:
        """Convert from the graph's type to its precision, if those differ."""
        graph = self.graph
        if self.has_kernel_precision or graph.precision == graph.dtype:
            return self
        return Value(
            graph, self.op("Cast", to=graph.onnx.TensorProto.FLOAT).name, has_kernel_precision=True
        )

    def cast_to_dtype(self) -> Value:
        """Convert from the graph's precision back to its type."""
        return self.cast() if self.has_kernel_precision else self

    def columns(self, indices: Any) -> Value:
        """Select columns. ONNX Runtime's Gather is slow unless it copies contiguous blocks."""
        first, end = indices[0], indices[0] + len(indices)
        if list(indices) == list(range(first, end)):
            return self.op("Slice", *map(self.graph.integers, (first, end, 1)))
        return self.op("Transpose").op("Gather", self.graph.integers(*indices)).op("Transpose")

    def replace_nan(self, replacement: Any, elsewhere: Value) -> Value:
        """`replacement` where this is NaN. Older runtimes have no IsNaN for float64."""
        return self.op("Equal", self).op("Where", elsewhere, replacement)


class Graph:
    """Numbers and arrays given to a node become constants of type `dtype`.

    `precision` is the type of the kernel values: `dtype`, or "float32".
    """

    def __init__(self, dtype: str, precision: str | None = None) -> None:
        self.onnx = require("onnx", "onnx")
        self.dtype, self.precision = dtype, precision or dtype
        self.element_type = self._element_type(dtype)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._serial = count()
        self._byte_count = 0
        self._names: set[str] = {""}
        self._domains = {"": OPSET}

    def input(self, name: str, shape: Shape, dtype: Any = None) -> Value:
        """Inputs that come before all else keep their names, unless those are empty or repeat."""
        value = self._unused(name)
        self._inputs.append(self._declared(value.name, shape, dtype))
        return value

    def output(self, name: str, value: Value, shape: Shape, dtype: Any = None) -> None:
        name = self._unused(name).name
        self._nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self._declared(name, shape, dtype))

    def constant(self, values: Any, dtype: Any = None) -> Value:
        value = self._fresh("constant")
        array = np.asarray(values, dtype or self.dtype)
        self._count_bytes(array.nbytes)
        self._constants.append(self.onnx.numpy_helper.from_array(array, value.name))
        return value

    def integers(self, *values: int) -> Value:
        return self.constant(values, "int64")

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        has_kernel_precision = any(isinstance(x, Value) and x.has_kernel_precision for x in inputs)
        dtype = self.precision if has_kernel_precision else self.dtype
        names = [(x if isinstance(x, Value) else self.constant(x, dtype)).name for x in inputs]
        result = Value(self, self._fresh(operator).name, has_kernel_precision)
        self._nodes.append(self.onnx.helper.make_node(operator, names, [result.name], **attributes))
        self._count_bytes(self._nodes[-1].ByteSize())
        if attributes.get("domain") == ML_DOMAIN:
            self._domains[ML_DOMAIN] = ML_OPSET
        return result

    def in_blocks(
        self, function: Callable[[Value], Value], rows: Value, widths: tuple[int, int], most: int
    ) -> Value:
        """Maps (n, widths[0]) to (n, widths[1]), giving `function` at most `most` rows at once."""
        zero, one = self.integers(0), self.integers(1)
        n = rows.op("Shape", end=1)
        # Scan needs equal blocks, and at least one of them.
        length = n.op("Max", one)
        blocks = (length + self.integers(most - 1)) / self.integers(most)
        height = (length + blocks - one) / blocks
        padding = self.node("Concat", zero, zero, blocks * height - n, zero, axis=0)
        shape = self.node("Concat", blocks, height, self.integers(widths[0]), axis=0)
        stack = rows.op("Pad", padding).op("Reshape", shape)

        # The body is a graph of its own.
        outer = self._nodes, self._constants
        self._nodes, self._constants = [], []
        block = Value(self, self._fresh("block").name, rows.has_kernel_precision)
        result = function(block)
        body = self.onnx.helper.make_graph(
            self._nodes,
            "one_block",
            [self._declared(block.name, ["height", widths[0]], block.dtype)],
            [self._declared(result.name, ["height", widths[1]], result.dtype)],
            self._constants,
        )
        self._nodes, self._constants = outer
        results = Value(
            self, stack.op("Scan", body=body, num_scan_inputs=1).name, result.has_kernel_precision
        )
        return results.along("Reshape", -1, widths[1]).op("Slice", zero, n, zero)

    def model(self, metadata: dict[str, str]) -> Any:
        helper = self.onnx.helper
        model = helper.make_model(
            helper.make_graph(
                self._nodes, "kernpress", self._inputs, self._outputs, self._constants
            ),
            opset_imports=[helper.make_opsetid(*pair) for pair in self._domains.items()],
            ir_version=IR_VERSION,
            producer_name="kernpress",
            producer_version=version("kernpress"),
        )
        helper.set_model_props(model, metadata)
        return model

    def _count_bytes(self, size: int) -> None:
        self._byte_count += size
        if self._byte_count > MAX_BYTES:
            raise ValueError(
                f"model must fit in an ONNX file's {MAX_BYTES:,} bytes, but needs at least "
                f"{self._byte_count:,}: compress it, or fit it with a smaller n_components"
            )

    def _fresh(self, stem: str) -> Value:
        return self._unused(f"{stem}_{next(self._serial)}")

    def _unused(self, name: str) -> Value:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return Value(self, name)

    def _element_type(self, dtype: Any) -> Any:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _declared(self, name: str, shape: Shape, dtype: Any = None) -> Any:
        element_type = self._element_type(dtype or self.dtype)
        return self.onnx.helper.make_tensor_value_info(name, element_type, shape)


def evaluate(
    function: Callable[[Value], Value],
    rows: Any,
    dtype: str,
    most: int,
    precision: str | None = None,
) -> Any:
    """From one table to another, in ONNX's own NumPy evaluator, `most` rows at once."""
    graph = Graph(dtype, precision)
    # Overflow shows in the result.
    with np.errstate(all="ignore"):
        graph.output("Y", function(graph.input("X", ["n", rows.shape[1]])), ["n", "width"])
        evaluator = require("onnx.reference", "onnx").ReferenceEvaluator(graph.model({}))
        blocks = np.split(rows.astype(dtype), range(most, len(rows), most))
        return np.vstack([evaluator.run(None, {"X": block})[0] for block in blocks])

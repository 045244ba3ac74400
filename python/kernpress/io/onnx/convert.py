"""From an estimator to an ONNX model."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from kernpress.data.parameters import as_choice, as_flag, as_threads
from kernpress.io.onnx.drift import require_float32_to_match
from kernpress.io.onnx.graph import Graph, Value
from kernpress.io.onnx.inputs import build_inputs
from kernpress.io.onnx.scores import block_rows, exportable, scores_of
from kernpress.model.link import Sigmoids, Softmax
from kernpress.model.model import get_model

if TYPE_CHECKING:
    from onnx import ModelProto

# By NumPy's kind.
_LABEL_TYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"} | dict.fromkeys("UTO", "O")
_INT64 = 7  # TensorProto's code


# The type is quoted because inspect.signature would look it up, and onnx is optional.
def to_onnx(
    model: Any,
    *,
    dtype: str = "float64",
    precision: str | None = None,
    drop_uncertainty: bool = False,
) -> "ModelProto":  # noqa: UP037
    """A fitted model as an ONNX graph of standard operators. Needs the ``onnx`` extra.

    Parameters
    ----------
    model : kernpress regressor or KernelClassifier
        Fitted, with any kernel but a precomputed or callable one.
    dtype : {"float64", "float32"}, default="float64"
        The type of the input, the arithmetic and the output. "float32" is refused if, at and
        between landmarks, it moves predictions by more than 1e-4 of their spread.
    precision : {"float64", "float32"}, default=None
        The type of the kernel values, which is `dtype` by default. "float32" is several times as
        fast, keeps the input, the features and the output in `dtype`, and has the same check.
    drop_uncertainty : bool, default=False
        A graph has no error bars, so a model that has them is refused unless this is true.

    Returns
    -------
    onnx.ModelProto
        Its input "X" has shape (n, d) for any n. A model with columns of categories, dates or
        durations has an input (n,) for each column instead, by the column's name. A regressor's
        output "predictions" is shaped as `predict`'s. A classifier's are "label" (n,) and
        "probabilities" (n, n_classes), or both (n, n_classes) if it is multilabel.

    Examples
    --------
    >>> from kernpress import KernelRegressor
    >>> model = KernelRegressor(gamma=1.0, alpha=0.1).fit([[0], [1], [2]], [0, 1, 4])
    >>> [output.name for output in to_onnx(model).graph.output]
    ['predictions']
    """
    dtype = as_choice(dtype, "dtype", ("float64", "float32"))
    precision = as_choice(
        dtype if precision is None else precision, "precision", ("float64", "float32")
    )
    if dtype == "float32" and precision != dtype:
        raise ValueError(f"precision must be 'float32' if dtype is, got {precision!r}")
    get_model(model).columns.require_no_text("ONNX")
    if get_model(model).error_bars and not as_flag(drop_uncertainty, "drop_uncertainty"):
        raise ValueError(
            "model has variances and intervals, which would be lost in ONNX: "
            "pass drop_uncertainty=True to export its predictions alone"
        )
    fitted, graph = exportable(get_model(model)), Graph(dtype, precision)
    if precision == "float32":
        require_float32_to_match(fitted, dtype, as_threads(model.n_jobs))
    rows, widths = (
        build_inputs(graph, fitted.columns),
        (fitted.columns.count, len(fitted.intercept)),
    )
    scores = graph.in_blocks(lambda x: scores_of(x, fitted), rows, widths, block_rows(fitted))
    metadata = {"estimator": type(model).__name__, "kernel": str(model.kernel_)}
    if fitted.columns.has_text_names:
        metadata["feature_names"] = json.dumps(fitted.columns.names)
    if isinstance(fitted.link, Softmax):
        _classification_head(graph, scores, fitted.link)
        metadata["classes"] = json.dumps(fitted.link.classes.tolist())
    elif fitted.flat:
        graph.output("predictions", scores.along("Squeeze", 1), ["n"])
    else:
        graph.output("predictions", scores, ["n", len(fitted.intercept)])
    exported: ModelProto = graph.model(metadata)
    return exported


def _classification_head(graph: Graph, scores: Value, link: Softmax) -> None:
    classes = link.classes
    if isinstance(link, Sigmoids):
        shape: list[int | str] = ["n", len(classes)]
        graph.output("label", scores.op("Sign").op("Relu").op("Cast", to=_INT64), shape, "int64")
        # ONNX Runtime's own Sigmoid keeps only float32's digits.
        graph.output(
            "probabilities", ((scores * (-1 / link.temperature)).op("Exp") + 1) ** -1.0, shape
        )
        return
    kind = classes.dtype.kind
    if kind not in _LABEL_TYPES or (kind == "O" and not isinstance(classes[0], str)):
        raise ValueError(
            f"model's classes must be text, numbers or booleans for ONNX, got {classes[0]!r}"
        )
    label_type = "uint64" if classes.dtype == np.uint64 else _LABEL_TYPES[kind]
    if len(classes) == 2:
        # They share one score, which is the second's.
        scores = scores * np.array([0.0, 1.0])
    best = scores.op("ArgMax", axis=1, keepdims=0)
    graph.output("label", graph.constant(classes, label_type).op("Gather", best), ["n"], label_type)
    probabilities = (scores / link.temperature).op("Softmax", axis=1)
    graph.output("probabilities", probabilities, ["n", len(classes)])

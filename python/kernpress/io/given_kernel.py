"""An estimator's `kernel` parameter, when it is a Kernel: learned, still to be learned, or both."""

from dataclasses import replace
from typing import Any

from kernpress.data.parameters import as_count
from kernpress.io import columns, kernel
from kernpress.io.container import Tensors
from kernpress.io.tensors import code_of, reader_of
from kernpress.model.coding.bits import BitWriter
from kernpress.model.kernel import Formula, Kernel, Sum
from kernpress.model.model import Model

_TENSOR = "parameters.kernel"
# A fit checks the kernel against the columns that it is given.
_ANY_COLUMNS = 2**62


def _stored(given: Sum, tensors: Tensors) -> tuple[dict[str, Any], Any]:
    writer = BitWriter()
    return kernel.describe(given, writer, tensors), code_of(writer)


def describe(given: Kernel, model: Model, tensors: Tensors) -> dict[str, Any]:
    whole = given if isinstance(given, Sum) else Sum(given.terms)
    node: dict[str, Any] = {}
    node["kernel"], code = _stored(whole, tensors)
    own = _stored(model.kernel, {}) if isinstance(model.kernel, Sum) else None
    if own and own[0] == node["kernel"] and own[1].tobytes() == code.tobytes():
        node["kernel"] = "model"
    else:
        tensors[_TENSOR] = code
    if whole is not given:
        node["only"] = "formula" if isinstance(given, Formula) and not given.map else "factor"
    if (read := whole.columns) is not None:
        node["columns"] = "model" if read == model.columns else [read.count, columns.describe(read)]
    return node


def restore(node: dict[str, Any], model: Model, tensors: Tensors) -> Kernel:
    read = model.columns if node.get("columns") == "model" else None
    if read is None and "columns" in node:
        d, description = node["columns"]
        read = columns.restore(description, as_count(d, "the number of the kernel's columns"))
    found = model.kernel
    if node["kernel"] != "model":
        d = read.count if read else _ANY_COLUMNS
        found = kernel.restore(node["kernel"], reader_of(tensors[_TENSOR]), tensors, d, False)
    if not isinstance(found, Sum):
        raise ValueError("its parameter kernel must be a sum of terms")
    if "only" not in node:
        return replace(found, columns=read)
    return replace(found.factors[0], map=()) if node["only"] == "formula" else found.factors[0]

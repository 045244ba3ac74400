"""A Model's fields by name, in the documented layout that other programs read."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from kernpress._types import Floats, PredictionRange
from kernpress.backends.records import Landmarks
from kernpress.data.parameters import as_choice, as_count, as_flag, as_number, as_range
from kernpress.io import columns, kernel, posterior, text, values
from kernpress.io.container import Tensors
from kernpress.io.local_terms import describe_local_terms, restore_local_terms
from kernpress.io.tensors import (
    code_of,
    csr_from,
    csr_tensors,
    finite,
    indices,
    is_affordable,
    narrowed,
    reader_of,
)
from kernpress.model.coding.bits import BitReader, BitWriter
from kernpress.model.coding.grid import Grid
from kernpress.model.coding.reals import read_reals, write_reals
from kernpress.model.kernel import Formula, Sum
from kernpress.model.link import Exp, Sigmoids, Softmax
from kernpress.model.model import Members, Model

# What an absent key means. Part of the format: never change a value.
_ABSENT: dict[str, Any] = {
    "columns": {},
    "flat": True,
    "link": None,
    "y_range": [None, None],
    "precision": "float64",
    "posterior": None,
    "members": None,
    "local_terms": None,
    "text": None,
}


def _coded(model: Model, writer: BitWriter) -> Tensors | None:
    """`writer` holds the kernel."""
    if model.grids is None:
        return None
    write_reals(writer, model.intercept)
    for grid in model.grids:
        grid.write(writer)
    code = code_of(writer)
    size = sum(grid.integers.size for grid in model.grids)
    return {"code": code} if is_affordable(size, len(code)) else None


def _plain(model: Model, code: Any) -> Tensors:
    points, rows = model.landmarks
    tensors = {"kernel": code, "coefficients": model.coefficients, "intercept": model.intercept}
    if model.members:
        tensors["members"] = model.members.coefficients
    if len(rows):
        tensors["landmark_rows"] = rows.astype(np.int64)
    if sparse.issparse(points):
        return tensors | csr_tensors("landmarks", points)
    return tensors | {"landmarks": narrowed(points)}


def _describe_limit(limit: float | tuple[float, ...]) -> float | list[float] | None:
    if isinstance(limit, tuple):
        return list(limit)
    return limit if math.isfinite(limit) else None


def _restore_range(node: Any, output_count: int) -> PredictionRange | None:
    low, high = node
    if low is None and high is None:
        return None
    low = -math.inf if low is None else low
    if not isinstance(high, list):
        return as_range((low, math.inf if high is None else high), "y_range")
    highs = finite(np.array([as_number(h, "y_range") for h in high]), "y_range", (output_count,))
    as_range((low, highs.min()), "y_range")
    return float(low), tuple(highs.tolist())


def describe(model: Model) -> tuple[dict[str, Any], Tensors]:
    writer = BitWriter()
    node = kernel.describe(model.kernel, writer, {})
    code = code_of(writer)
    tensors = _coded(model, writer) or _plain(model, code)
    link: Any = model.link and {"name": model.link.name}
    if isinstance(model.link, Softmax):
        classes = values.encode(model.link.classes, "classes_", tensors)
        link |= {"classes": classes, "temperature": model.link.temperature}
    elif model.link and model.link.variance_power != 1:
        link["variance_power"] = model.link.variance_power
    fields = {
        "columns": columns.describe(model.columns),
        "flat": model.flat,
        "link": link,
        "y_range": [_describe_limit(limit) for limit in model.y_range or [math.inf] * 2],
        "precision": model.precision,
        "members": model.members
        and [model.members.weights.tolist(), model.members.imputation_count],
        "local_terms": model.local_terms
        and describe_local_terms(model.local_terms, tensors, is_compressed=model.grids is not None),
        "posterior": posterior.describe(model.posterior, model.error_bars, tensors),
        "text": model.text and text.describe(model.text, tensors),
    }
    shape = [model.landmarks.size, model.columns.count, len(model.intercept)]
    present = {key: value for key, value in fields.items() if value != _ABSENT[key]}
    return {"shape": shape, "kernel": node, **present}, tensors


def code_reader(code: Any, s: int, d: int, k: int) -> BitReader:
    if not is_affordable(s * (d + k), code.nbytes) or d + k > 8 * code.nbytes:
        raise ValueError(f"shape must suit a code of {code.nbytes} bytes, got {[s, d, k]}")
    return reader_of(code)


def read_code(reader: BitReader, s: int, d: int, k: int) -> tuple[Floats, Grid, Grid]:
    """What follows the kernel: the intercept, and the grids of landmarks and coefficients."""
    return read_reals(reader, k), Grid.read(reader, s, d), Grid.read(reader, s, k)


def _find_nullable_columns(found: Formula | Sum, d: int) -> Any:
    """Return whether each column may hold NaN: a formula is undefined at an unmapped one."""
    if isinstance(found, Formula):
        return False
    maps = [factor.map for factor in found.factors if factor.name != "categorical"]
    return ~np.isin(np.arange(d), [f.column for map in maps for f in map if f.kind == "column"])


def _link(node: dict[str, Any], tensors: Tensors, k: int) -> Softmax | Exp:
    if (name := as_choice(node["name"], "the link", ("softmax", "sigmoids", "exp"))) == "exp":
        return Exp(as_number(node.get("variance_power", 1.0), "variance_power", minimum=0))
    classes = values.decode(node["classes"], tensors)
    if classes.shape != (max(k, 2),):
        raise ValueError(f"classes must have {max(k, 2)} items, got shape {classes.shape}")
    return (Softmax if name == "softmax" else Sigmoids)(
        classes, as_number(node["temperature"], "temperature", minimum=math.ulp(0))
    )


def restore(description: dict[str, Any], tensors: Tensors) -> Model:
    if unknown := description.keys() - _ABSENT.keys() - {"kernel", "shape"}:
        raise ValueError(f"its model has an unknown key {min(unknown)!r}: upgrade kernpress")
    fields = _ABSENT | description
    s, d, k = fields["shape"]
    for size in (s, d, k + 1):
        as_count(size, "each size in shape")
    coded, grids = "code" in tensors, None
    reader = code_reader(tensors["code"], s, d, k) if coded else reader_of(tensors["kernel"])
    # Its landmarks have no coordinates, and name columns.
    precomputed = fields["kernel"].get("name") == "precomputed"
    shape, is_sparse = (s, 0 if precomputed else d), "landmarks.data" in tensors and not precomputed
    if not (coded or is_sparse or precomputed):
        # Before the kernel takes memory for each column.
        finite(tensors["coefficients"], "coefficients", (s, k))
        finite(tensors["landmarks"], "landmarks", shape, allow_nan=True)
    found = kernel.restore(fields["kernel"], reader, tensors, d)
    if coded:
        intercept, *grids = read_code(reader, s, d, k)
        with np.errstate(over="ignore"):
            points, coefficients = (grid.values() for grid in grids)
        tensors = {
            **tensors,
            "intercept": intercept,
            "landmarks": points,
            "coefficients": coefficients,
        }

    coefficients = finite(tensors["coefficients"], "coefficients", (s, k))
    if is_sparse:
        landmarks = Landmarks(csr_from(tensors, "landmarks", s, d))
    else:
        is_nullable = _find_nullable_columns(found, d)
        landmarks = Landmarks(
            finite(tensors["landmarks"], "landmarks", shape, allow_nan=is_nullable)
        )
    if "landmark_rows" in tensors or precomputed:
        rows = indices(
            tensors["landmark_rows"], "landmark_rows", s, d if precomputed else 2**63 - 1
        )
        landmarks = landmarks._replace(rows=rows.astype(np.intp))
    if as_flag(fields["flat"], "flat") and k != 1:
        raise ValueError(f"a flat model must have one output, got {k}")
    model = Model(
        columns.restore(fields["columns"], d),
        found,
        landmarks,
        coefficients,
        finite(tensors["intercept"], "intercept", (k,)),
        fields["flat"],
        fields["link"] and _link(fields["link"], tensors, k),
        _restore_range(fields["y_range"], k),
        as_choice(fields["precision"], "precision", ("float64", "float32")),
        fields["posterior"] and posterior.restore(fields["posterior"], tensors, s, k),
        posterior.restore_error_bars(fields["posterior"], tensors, d, k)
        if fields["posterior"] and "error_bars.signal" in tensors
        else None,
    )
    if node := fields["local_terms"]:
        local_terms = restore_local_terms(node, tensors, d, k, model.error_bars is not None)
        model = replace(model, local_terms=local_terms)
    if fields["text"]:
        model = replace(model, text=text.restore(fields["text"], tensors, model.columns, s, k))
    if fields["members"]:
        if model.local_terms:
            raise ValueError("a model must not have both members and local_terms")
        shares, known = fields["members"]
        shares = finite(np.array(shares, float), "the members' shares", (len(shares),))
        each = finite(tensors["members"], "members", (s + 1, len(shares), k))
        model = replace(model, members=Members(shares, each, as_count(known, "known", s)))
    return model if grids is None else replace(model, grids=(grids[0], grids[1]))

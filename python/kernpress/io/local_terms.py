"""The local terms of a model with leaves. The core trusts their indices, so all are checked."""

from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.leaves import MAX_LEAF_SIZE, KdTree
from kernpress.io import kernel
from kernpress.io.container import Tensors
from kernpress.io.tensors import code_of, finite, indices, is_affordable, narrowed, reader_of
from kernpress.model.coding.bits import BitReader, BitWriter
from kernpress.model.coding.grid import Grid
from kernpress.model.coding.numbers import read_count, read_integers, write_count, write_integers
from kernpress.model.coding.reals import read_reals, write_reals
from kernpress.model.kernel import Sum
from kernpress.model.local_terms import Leaves, LocalTerms

_FACTOR_NAMES = (("laplacian",), ("categorical",), ("laplacian", "categorical"))


def _encode_arrays(local: LocalTerms, writer: BitWriter) -> Tensors | None:
    """Append all arrays to the kernel in `writer`. Return None unless they lie on grids."""
    matrices = [local.points, *(each.coefficients for each in local.leaves)]
    grids = [grid for matrix in matrices if (grid := Grid.from_exact_values(matrix))]
    if len(grids) < len(matrices):
        return None
    write_count(writer, len(local.points))
    grids[0].write(writer)
    for (tree, *_), grid in zip(local.leaves, grids[1:], strict=True):
        write_count(writer, len(tree.thresholds))
        write_integers(writer, tree.split_features)
        write_reals(writer, tree.thresholds)
        write_integers(writer, tree.children)
        write_integers(writer, np.diff(tree.leaf_starts))
        write_integers(writer, np.diff(tree.rows, prepend=0))
        grid.write(writer)
    code, number_count = code_of(writer), sum(matrix.size for matrix in matrices)
    return {"local.code": code} if is_affordable(number_count, len(code)) else None


def _decode_arrays(reader: BitReader, code_bytes: int, term_count: int, d: int, k: int) -> Tensors:
    """Return the tensors that follow the kernel in `local.code`, which are not yet validated."""
    number_count = 0

    def read_matrix(row_count: int, column_count: int) -> Floats:
        nonlocal number_count
        number_count += row_count * column_count
        if row_count < 1 or not is_affordable(number_count, code_bytes):
            raise ValueError(
                f"local.code of {code_bytes} bytes cannot hold a matrix of shape "
                f"{(row_count, column_count)}"
            )
        with np.errstate(over="ignore"):
            return Grid.read(reader, row_count, column_count).values()

    tensors = {"local.points": read_matrix(read_count(reader), d)}
    for index in range(term_count):
        node_count = read_count(reader)
        arrays: Tensors = {
            "split_features": read_integers(reader, node_count),
            "thresholds": read_reals(reader, node_count),
            "children": read_integers(reader, 2 * node_count).reshape(-1, 2),
        }
        sizes = read_integers(reader, node_count + 1)
        indices(sizes, f"the leaf sizes of local.{index}", len(sizes), MAX_LEAF_SIZE + 1)
        arrays["leaf_starts"] = np.append(0, np.cumsum(sizes))
        arrays["rows"] = np.cumsum(read_integers(reader, int(sizes.sum())))
        arrays["coefficients"] = read_matrix(int(sizes.sum()), k)
        tensors |= {f"local.{index}.{key}": array for key, array in arrays.items()}
    return tensors


def describe_local_terms(
    local: LocalTerms, tensors: Tensors, is_compressed: bool
) -> dict[str, Any]:
    """Add the arrays to `tensors`, and return the JSON of the terms' kernel."""
    writer = BitWriter()
    node = kernel.describe(local.kernel, writer, {})
    kernel_code = code_of(writer)
    if is_compressed and (coded := _encode_arrays(local, writer)):
        tensors |= coded
        return node
    tensors |= {"local.kernel": kernel_code, "local.points": narrowed(local.points)}
    for index, (tree, coefficients, noise, variances) in enumerate(local.leaves):
        arrays: Tensors = {
            "split_features": tree.split_features.astype(np.int32),
            "thresholds": tree.thresholds,
            "children": tree.children.astype(np.int32),
            "leaf_starts": tree.leaf_starts.astype(np.int32),
            "rows": tree.rows.astype(np.int32),
            "coefficients": narrowed(coefficients),
        }
        if noise is not None and variances is not None:
            arrays |= {"noise": narrowed(noise), "variances": variances}
        tensors |= {f"local.{index}.{key}": array for key, array in arrays.items()}
    return node


def _restore_tree(tensors: Tensors, prefix: str, feature_count: int, point_count: int) -> KdTree:
    def read_indices(key: str, count: int, limit: int) -> Indices:
        return indices(tensors[prefix + key], prefix + key, count, limit).astype(np.intp)

    node_count, row_count = tensors[prefix + "thresholds"].size, tensors[prefix + "rows"].size
    children = tensors[prefix + "children"]
    # A child that follows its parent cannot close a cycle.
    if not (
        children.dtype.kind == "i"
        and children.shape == (node_count, 2)
        and ((children >= ~node_count) & (children < node_count)).all()
        and ((children < 0) | (children > np.arange(node_count)[:, None])).all()
    ):
        raise ValueError(f"{prefix}children must be a tree of {node_count} nodes, got {children}")
    leaf_starts = read_indices("leaf_starts", node_count + 2, row_count + 1)
    sizes = np.diff(leaf_starts)
    if sizes.sum() != row_count or not 0 < sizes.min() <= sizes.max() <= MAX_LEAF_SIZE:
        raise ValueError(
            f"{prefix}leaf_starts must divide {row_count} rows into leaves of 1 to "
            f"{MAX_LEAF_SIZE}, got {leaf_starts}"
        )
    return KdTree(
        read_indices("split_features", node_count, feature_count),
        finite(tensors[prefix + "thresholds"], prefix + "thresholds", (node_count,)),
        children.astype(np.intp),
        leaf_starts,
        read_indices("rows", row_count, point_count),
    )


def restore_local_terms(
    node: dict[str, Any], tensors: Tensors, d: int, k: int, has_error_bars: bool
) -> LocalTerms:
    code = tensors.get("local.code")
    reader = reader_of(tensors["local.kernel"] if code is None else code)
    terms = kernel.restore(node, reader, tensors, d)
    if not isinstance(terms, Sum):
        raise ValueError(f"local_terms must be a sum of terms, got {terms.name!r}")
    if code is not None:
        tensors = tensors | _decode_arrays(reader, code.nbytes, len(terms.terms), d, k)
    n = tensors["local.points"].size // d
    is_nullable = ~np.isin(np.arange(d), [f.column for f in terms.features if f.kind == "column"])
    points = finite(tensors["local.points"], "local.points", (n, d), allow_nan=is_nullable)
    leaves = []
    for index, (_, factors) in enumerate(terms.terms):
        if (names := tuple(factor.name for factor in factors)) not in _FACTOR_NAMES:
            raise ValueError(f"a local term's factors must be one of {_FACTOR_NAMES}, got {names}")
        prefix = f"local.{index}."
        tree = _restore_tree(tensors, prefix, sum(len(factor.map) for factor in factors), n)
        shapes: dict[str, tuple[int, ...]] = {"coefficients": (len(tree.rows), k)}
        if has_error_bars:
            shapes |= {"noise": (n,), "variances": (k,)}
        arrays = [finite(tensors[prefix + key], prefix + key, shapes[key]) for key in shapes]
        if any((array < 0).any() for array in arrays[1:]):
            raise ValueError(f"{prefix}noise and {prefix}variances must not be negative")
        leaves.append(Leaves(tree, *arrays))
    return LocalTerms(terms, points, tuple(leaves))

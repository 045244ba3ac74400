"""A kernel as JSON for its structure, and bits for all that grows with the number of columns."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernpress.data.parameters import as_count, as_number, broadcast_parameter
from kernpress.io import values
from kernpress.io.container import Tensors
from kernpress.io.maps import WeightedMap, read_maps, write_maps
from kernpress.io.tensors import FREE_NUMBERS, indices
from kernpress.model import parts
from kernpress.model.coding.bits import BitReader, BitWriter
from kernpress.model.coding.reals import read_reals, write_reals
from kernpress.model.kernel import Formula, Sum, Term, as_kernel

# What an absent key means. Part of the format: never change a value.
_ABSENT = {"degree": 3, "coef0": 1.0, "depth": 1}
_COLUMNS_AND_GAMMA = {"columns": "columns", "gamma": "gamma"}
# For each value of the key "part": its class, and its file keys with the field that each holds.
PARTS: dict[str, tuple[type[parts.Part], dict[str, str]]] = {
    "RBF": (parts.RBF, _COLUMNS_AND_GAMMA),
    "Matern": (parts.Matern, _COLUMNS_AND_GAMMA | {"nu": "nu"}),
    "Laplacian": (parts.Laplacian, _COLUMNS_AND_GAMMA),
    "Linear": (parts.Linear, _COLUMNS_AND_GAMMA),
    "Periodic": (parts.Periodic, {"columns": "columns", "period": "period", "gamma": "gamma"}),
    "Tanimoto": (parts.Tanimoto, {"columns": "columns"}),
    "Text": (parts.Text, {"columns": "columns"}),
    "Categorical": (parts.Categorical, _COLUMNS_AND_GAMMA),
}


def _require_known(node: dict[str, Any], *keys: str) -> None:
    if unknown := node.keys() - set(keys):
        raise ValueError(f"its kernel has an unknown key {min(unknown)!r}: upgrade kernpress")


def _describe_factor(factor: Any, tensors: Tensors) -> dict[str, Any]:
    for name, (part_type, fields) in PARTS.items():
        if type(factor) is part_type:
            # A field's default is the class attribute of the same name.
            return {"part": name} | {
                key: values.encode(value, "kernel", tensors)
                for key, field in fields.items()
                if (value := getattr(factor, field)) is not getattr(part_type, field)
            }
    if (code := factor.function if isinstance(factor, Formula) else factor) is not None:
        raise TypeError(
            "kernel must be a name or made of kernpress.kernels to be saved, since a model file "
            f"holds no code, got {code!r}: use pickle or joblib for this model"
        )
    shape = {"degree": factor.degree, "coef0": factor.coef0, "depth": factor.depth}
    return {"name": factor.name} | {k: v for k, v in shape.items() if v != _ABSENT[k]}


def describe(kernel: Formula | Sum, writer: BitWriter, tensors: Tensors) -> dict[str, Any]:
    if isinstance(kernel, Formula):
        gamma = kernel.gamma
        gamma = gamma[:1] if len(gamma) <= FREE_NUMBERS and (gamma == gamma[:1]).all() else gamma
        write_reals(writer, gamma)
        return _describe_factor(kernel, tensors) | (
            {"gammas": len(gamma)} if len(gamma) != 1 else {}
        )
    factor_indices = {factor: j for j, factor in enumerate(kernel.factors)}
    node: dict[str, Any] = {
        "terms": [
            [None if math.isnan(a) else float(a), *(factor_indices[factor] for factor in factors)]
            for a, factors in kernel.terms
        ],
        "factors": [_describe_factor(factor, tensors) for factor in kernel.factors],
    }
    write_maps(writer, [(f.map, f.gamma) for f in kernel.factors if isinstance(f, Formula)])
    return node


def _formula(node: dict[str, Any], gamma: Any, d: int) -> Formula:
    node = _ABSENT | node
    return as_kernel(node["name"], gamma, node["degree"], node["coef0"], node["depth"], d)


def _named(node: dict[str, Any], reader: BitReader, d: int) -> Formula:
    _require_known(node, "name", "gammas", *_ABSENT)
    gamma = read_reals(reader, as_count(node.get("gammas", 1) + 1, "gammas + 1") - 1)
    if d > FREE_NUMBERS and len(gamma) == 1:
        raise ValueError(f"one gamma cannot serve a kernel on {d} columns")
    gamma = np.broadcast_to(gamma, d) if len(gamma) == 1 else gamma
    formula = _formula(node, gamma, d)
    if len(formula.gamma) != len(gamma):
        raise ValueError(f"a {formula.name} kernel cannot have {len(gamma)} gammas")
    return formula


def _factor(node: dict[str, Any], weighted: WeightedMap) -> Formula:
    _require_known(node, "name", *_ABSENT)
    (map, gamma), name = weighted, node["name"]
    if not map or name == "precomputed":
        raise ValueError(f"a factor must be a formula of some features, got {name!r} of {len(map)}")
    # What only a factor can have: this name, and a gamma whatever the formula.
    formula = _formula(node | {"name": "rbf"} if name == "categorical" else node, 1.0, 1)
    return replace(
        formula, name=name, gamma=broadcast_parameter(gamma, "gamma", len(map), "features"), map=map
    )


def _part(node: dict[str, Any], tensors: Tensors) -> Any:
    if node["part"] not in PARTS:
        raise ValueError(f"its kernel has an unknown part {node['part']!r:.80}: upgrade kernpress")
    part_type, fields = PARTS[node["part"]]
    _require_known(node, "part", *fields)
    return part_type(
        **{field: values.decode(node[key], tensors) for key, field in fields.items() if key in node}
    )


def restore(
    node: dict[str, Any], reader: BitReader, tensors: Tensors, d: int, fitted: bool = True
) -> Formula | Sum:
    """Only a kernel that is not `fitted` may leave anything to be learned."""
    if "terms" not in node:
        return _named(node, reader, d)
    _require_known(node, "terms", "factors")
    nodes = node["factors"]
    count = sum(fitted or "part" not in each for each in nodes)
    maps = iter(read_maps(reader, count, d))
    factors = [
        _factor(each, next(maps)) if fitted or "part" not in each else _part(each, tensors)
        for each in nodes
    ]
    terms = []
    for a, *factor_indices in node["terms"]:
        as_count(len(factor_indices), "a term's number of factors")
        indices(np.array(factor_indices), "a term's factors", len(factor_indices), len(factors))
        amplitude = math.nan if a is None and not fitted else as_number(a, "amplitude", 0)
        terms.append(Term(amplitude, tuple(factors[j] for j in factor_indices)))
    as_count(len(terms), "the number of terms")
    return Sum(tuple(terms))

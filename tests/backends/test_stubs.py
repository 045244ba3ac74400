"""The extension's type stubs match the signatures that pybind11 generates."""

import ast
from pathlib import Path
from types import EllipsisType

import pytest

from kernpress.backends import extension

STUB = ast.parse(Path(extension.__file__).with_name("_core_baseline.pyi").read_text())
FUNCTIONS = {node.name: node for node in STUB.body if isinstance(node, ast.FunctionDef)}
VALUES = {node.target.id: node for node in STUB.body if isinstance(node, ast.AnnAssign)}
ALIASES = {node.name.id: node.value for node in STUB.body if isinstance(node, ast.TypeAlias)}
SYNONYMS = {"SupportsFloat": "float", "SupportsInt": "int"} | dict.fromkeys(
    ["ArrayLike", "Floats", "Indices", "NDArray", "ndarray", "Points"], "array"
)
SYNONYMS["Sequence"] = "list"


def get_outline(annotation):
    """Return a type's name and its members' outlines, without details that only one side has."""
    match annotation:
        case ast.Name(id=name) if name in ALIASES:
            return get_outline(ALIASES[name])
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return [SYNONYMS.get(name, name)]
        case ast.Constant(value=None):
            return ["None"]
        case ast.BinOp(left=left, right=ast.Constant(value=None)):
            return ["optional", get_outline(left)]
        case ast.BinOp(left=left):
            return get_outline(left)
        case ast.Subscript(value=ast.Attribute(attr="Annotated"), slice=members):
            return get_outline(members.elts[0])
        case ast.Subscript(slice=ast.Tuple(elts=[_, ast.Constant(value=EllipsisType())])):
            return ["tuple"]
        case ast.Subscript(value=ast.Name(id="tuple"), slice=members):
            return ["tuple", *map(get_outline, members.elts)]
    return get_outline(annotation.value)


def get_outlines(function):
    arguments = function.args.posonlyargs + function.args.args
    return [
        *(get_outline(argument.annotation) for argument in arguments),
        get_outline(function.returns),
    ]


def is_compatible(declared, bound_type):
    """Compare two outlines. A binding that unpacks a value itself names only its outer type."""
    if bound_type in (declared[:1], ["object"]):
        return True
    same = (declared[0], len(declared)) == (bound_type[0], len(bound_type))
    return same and all(map(is_compatible, declared[1:], bound_type[1:], strict=False))


def test_stubs_declare_every_name_of_the_extension():
    declared = {name for name in FUNCTIONS | VALUES if not name.startswith("_")}
    assert declared == {name for name in dir(extension.core) if not name.startswith("_")}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_stub_matches_the_bound_signature(name):
    signature = getattr(extension.core, name).__doc__.splitlines()[0]
    bound = ast.parse(f"def {signature}: ...").body[0]
    for declared, bound_type in zip(
        get_outlines(FUNCTIONS[name]), get_outlines(bound), strict=True
    ):
        assert is_compatible(declared, bound_type)

"""Imports and includes point down the layers of docs/contributing.md, and never in a circle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PYTHON, CPP = ROOT / "python", ROOT / "cpp"

# From the top. Parts of one layer may use each other, one way. A part includes its subfolders.
LAYERS = {
    "python": [
        "__init__",
        "kernels theory networks",
        "paper",
        "estimators",
        "compress certify io inspection",
        "fitting",
        "model",
        "data",
        "backends",
        "_types extras progress",
    ],
    "cpp": [
        "bindings",
        "predict",
        "explain learn local",
        "posterior",
        "landmarks",
        "solve",
        "passes text",
        "kernels",
        "linalg",
    ],
}


def part(path):
    inside = path.relative_to(ROOT).with_suffix("").parts[1:]
    return inside[1] if inside[0] == "kernpress" else inside[0]


def source_of(module):
    """The file of the longest prefix that has one: the rest names something inside it."""
    while module:
        for path in (f"{'/'.join(module)}.py", f"{'/'.join(module)}/__init__.py"):
            if (PYTHON / path).exists():
                return PYTHON / path
        module = module[:-1]


def imports(path):
    """Wherever they stand: in functions and under TYPE_CHECKING too."""
    package, modules = list(path.relative_to(PYTHON).parent.parts), []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            modules += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            modules += [[*base, alias.name] for alias in node.names]
    return {source_of(module) for module in modules} - {None, path}


def included_names(path):
    return re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text("utf-8"), re.MULTILINE)


def includes(path):
    candidates = (
        directory / name for name in included_names(path) for directory in (path.parent, CPP)
    )
    return {candidate.resolve() for candidate in candidates if candidate.is_file()}


@pytest.fixture(scope="module")
def graphs():
    return {
        "python": {path: imports(path) for path in (PYTHON / "kernpress").rglob("*.py")},
        "cpp": {path: includes(path) for path in CPP.rglob("*.[ch]pp")},
    }


@pytest.mark.parametrize("language", LAYERS)
def test_nothing_points_upward(graphs, language):
    depth = {name: i for i, layer in enumerate(LAYERS[language]) for name in layer.split()}
    assert {part(path) for path in graphs[language]} == set(depth), "each part needs a layer"
    upward = [
        f"{path.relative_to(ROOT)} uses {other.relative_to(ROOT)}"
        for path, used in graphs[language].items()
        for other in used
        if depth[part(other)] < depth[part(path)]
    ]
    assert not upward, "\n".join(upward)


@pytest.mark.parametrize("language", LAYERS)
def test_neither_files_nor_parts_form_a_circle(graphs, language):
    parts = {}
    for path, used in graphs[language].items():
        parts.setdefault(part(path), set()).update({part(other) for other in used} - {part(path)})
    for graph in (graphs[language], parts):
        TopologicalSorter(graph).prepare()  # raises, and names the circle


def test_the_core_knows_no_python_and_the_formulas_stand_alone():
    for path in (CPP / "kernpress").rglob("*.[ch]pp"):
        assert not [name for name in included_names(path) if re.match("pybind11|Python", name)]
    assert included_names(CPP / "kernpress/kernels/formulas.hpp") == []


def test_only_the_back_ends_import_the_extension_or_cupy(graphs):
    for path, used in graphs["python"].items():
        if part(path) != "backends":
            assert PYTHON / "kernpress/backends/extension.py" not in used, path
            assert not re.search(r"(import|from) cupy", path.read_text("utf-8")), path


@pytest.mark.parametrize("package", ["fitting", "model", "compress"])
def test_linear_algebra_is_left_to_the_core(package):
    """Covers scipy.linalg, scipy.sparse.linalg and np.linalg, however they are imported."""
    uses = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (PYTHON / "kernpress" / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute)
        and re.search(r"\b(np|numpy|scipy)\b.*\blinalg\b", ast.unparse(node))
    ]
    assert not uses, "\n".join(uses)

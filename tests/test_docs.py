"""The manual builds without warnings, covers every public name, and every example in it runs."""

import doctest
import importlib
import inspect
import math
import re
import runpy
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

import kernpress

ROOT = Path(__file__).parents[1]
PACKAGE = Path(kernpress.__file__).parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
QUICKSTART = ROOT / "docs/examples/quickstart.py"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (kernpress, kernpress.kernels, kernpress.theory, kernpress.networks)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


def text(path):
    return path.read_text(encoding="utf-8")


def python_blocks(page):
    return [token.content for token in MarkdownIt().parse(text(page)) if token.info == "python"]


def docstring_examples():
    # By source file, since importing the build for another processor would crash.
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" in text(path):
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
            found = doctest.DocTestFinder().find(importlib.import_module(name))
            yield from (test for test in found if test.examples)


DOCTESTS = list(docstring_examples())


@pytest.fixture(scope="module")
def html_pages(tmp_path_factory):
    """Maps each built page's name to its HTML. A warning fails the build."""
    directory = tmp_path_factory.mktemp("html")
    command = [sys.executable, "-m", "sphinx", "-W", "--quiet", ROOT / "docs", directory]
    build = subprocess.run(command, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    return {
        path.stem: BeautifulSoup(text(path), "html.parser") for path in directory.rglob("*.html")
    }


@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch, request):
    if page.name == "gpu.md":
        request.getfixturevalue("cupy")
    if "import onnxruntime" in text(page):
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    exec("".join(python_blocks(page)), {})


def test_quickstart_learns(capsys):
    runpy.run_path(QUICKSTART)
    assert float(capsys.readouterr().out.split("R² on new rows: ")[1].split()[0]) > 0.35


@pytest.mark.parametrize("example", DOCTESTS, ids=lambda example: example.name)
def test_docstring_runs(example):
    if any(value.__doc__ == example.docstring for value in PUBLIC.values()):
        # Only what the reference tells its reader to import.
        names = {name.rpartition(".")[2]: value for name, value in PUBLIC.items()}
        example.globs = {"math": math, "np": np, **names}
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_manual_shows_no_code_that_is_not_run(html_pages):
    """Shell commands and formulas aside. C++ and CMake must quote the project that CI builds."""
    tested = [block for page in PAGES for block in python_blocks(page)]
    tested += [example.docstring for example in DOCTESTS]
    tested += map(text, [QUICKSTART, *ROOT.glob("docs/examples/cpp/*.*")])
    tested = [" ".join(code.split()) for code in tested]
    shown = [
        " ".join(block.text.split())
        for page in html_pages.values()
        for block in page.select("article pre")
        if not block.find_parent(class_=["highlight-sh", "highlight-text"])
    ]
    assert len(shown) > len(DOCTESTS)
    assert [code for code in shown if not any(code in source for source in tested)] == []


def own_members(cls):
    """Public methods, properties and attributes, other than those of every estimator."""
    names = set(re.findall(r"\b(?:self|fitted|estimator)\.(\w+) = ", inspect.getsource(cls)))
    for base in cls.__mro__:
        if base.__module__.startswith("kernpress"):
            names.update(vars(base), getattr(base, "__dataclass_fields__", ()))
    return {
        name for name in names if not re.fullmatch(r"_.*|set_\w+_request|\w*feature\w*_in_", name)
    }


def with_results(values):
    """These, and the package's classes that they return or hold, however indirectly."""
    found, pending = set(), list(values)
    while pending:
        value = pending.pop()
        pending += getattr(value, "__args__", ())
        ours = callable(value) and value.__module__.startswith("kernpress")
        # A Model's parts are for kernpress itself, and the file format describes them.
        if value in found or not ours or value is kernpress.Model:
            continue
        found.add(value)
        calls = [value]
        if inspect.isclass(value):
            members = {name: getattr(value, name, None) for name in own_members(value)}
            calls = [getattr(member, "fget", member) for member in members.values()]
            pending += [
                kind for name, kind in inspect.get_annotations(value).items() if name in members
            ]
        functions = filter(inspect.isfunction, calls)
        pending += [call.__annotations__.get("return") for call in functions]
    return found


def test_the_reference_covers_every_public_name(html_pages):
    names = {value: name for name, value in PUBLIC.items()}
    missing = []
    for value in with_results(PUBLIC.values()):
        name = names.get(value, f"{value.__module__}.{value.__name__}")
        heading = html_pages["api"].find("dt", id=name)
        if heading is None or not (entry := heading.find_next_sibling("dd")).text.strip():
            missing.append(name)
        elif inspect.isclass(value):
            terms = " ".join(term.get_text(" ") for term in entry.find_all("dt"))
            words = set(re.findall(r"\w+", terms))
            missing += [f"{name}.{member}" for member in own_members(value) - words]
    assert sorted(missing) == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", text(PAGES[0]), re.MULTILINE)
    assert {ROOT / path for path in listed} == set(PAGES[1:]) - {ROOT / "docs/index.md"}


def test_the_files_that_the_manual_names_exist():
    pattern = r"(?<![\w/])(?:bench|cpp|docs|python|tests)/[\w/.-]*\w"
    named = {path for page in PAGES for path in re.findall(pattern, text(page))}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_papers_statements_name_real_code_and_tests():
    table = text(ROOT / "docs/paper.md").split("| Statement | Code | Test |")[1].split("\n\n")[0]
    names = re.findall(r"`(.*?)`", table)
    assert names
    for name in names:
        if "::" in name:
            file, test = name.split("::")
            assert f"def {test}(" in text(ROOT / "tests" / file), name
        else:
            assert callable(reduce(getattr, name.split("."), kernpress)), name

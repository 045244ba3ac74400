"""The build requirements and the workflow that builds wheels."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


@pytest.mark.parametrize("python_version", ["3.14", "3.15"])
@pytest.mark.parametrize(
    ("system", "machine", "has_eigency_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", False),
        ("darwin", "arm64", True),
        ("darwin", "x86_64", False),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
    ],
)
def test_eigen_comes_from_one_package_that_has_a_wheel(
    system, machine, has_eigency_wheel, python_version
):
    platform = {
        "sys_platform": system,
        "platform_machine": machine,
        "python_version": python_version,
    }
    selected = [
        requirement.name
        for requirement in map(Requirement, PROJECT["build-system"]["requires"])
        if "eigen" in requirement.name and requirement.marker.evaluate(platform)
    ]
    assert selected == [
        "eigency" if has_eigency_wheel and python_version == "3.14" else "cmeel-eigen"
    ]


@pytest.mark.skipif(not (ROOT / ".github").exists(), reason="an sdist has no workflows")
def test_the_workflow_uses_actions_that_run_on_node_24():
    """GitHub has retired Node 20, which earlier major versions run on."""
    min_versions = {"checkout": 5, "setup-python": 6, "upload-artifact": 6}
    workflow = (ROOT / ".github/workflows/wheels.yml").read_text("utf-8")
    versions = dict(re.findall(r"uses: actions/([\w-]+)@v(\d+)", workflow))
    assert versions.keys() == min_versions.keys()
    assert [name for name, version in versions.items() if int(version) < min_versions[name]] == []


def test_free_threaded_python_is_unsupported_as_the_manual_says():
    assert "mod_gil_not_used" not in (ROOT / "cpp/bindings/module.cpp").read_text("utf-8")
    assert "cp3??t-*" in PROJECT["tool"]["cibuildwheel"]["skip"]

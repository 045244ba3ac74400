"""What a missing optional package advises."""

import tomllib
from pathlib import Path

import pytest

from kernpress.extras import require

PROJECT = tomllib.loads((Path(__file__).resolve().parents[1] / "pyproject.toml").read_text("utf-8"))
EXTRAS = PROJECT["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"docs", "test"}))
def test_the_advice_installs_what_the_extra_declares(extra):
    with pytest.raises(ImportError, match="needs kernpress.absent") as error:
        require("kernpress.absent", extra)
    packages = " ".join(f'"{package}"' for package in EXTRAS[extra])
    assert f'`pip install ".[{extra}]"`' in str(error.value)
    assert f"`pip install {packages}`" in str(error.value)

"""Warnings about the user's input."""

import os
import warnings
from pathlib import Path

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


def warn_user(message: str) -> None:
    """Issue a UserWarning at the first caller outside this package."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)

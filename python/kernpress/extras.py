"""Optional dependencies."""

import importlib
from types import ModuleType

# As in pyproject.toml.
_PACKAGES = {
    "cuda": "cupy-cuda13x[ctk]>=14.3",
    "dask": "dask[array,dataframe,distributed]>=2027.1",
    "onnx": "onnx>=1.24",
    "plot": "matplotlib>=3.11",
}


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says which of kernpress's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}, which could not be imported ({error}). It comes with the extra "
            f'kernpress[{extra}]: run `pip install ".[{extra}]"` in the clone, '
            f'or `pip install "{_PACKAGES[extra]}"` anywhere'
        ) from error

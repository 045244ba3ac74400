"""Imports the build of the C++ core that suits this processor."""

import importlib
import os
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

_MISSING = "kernpress's compiled extension is missing: run `pip install .` in the checkout"

try:
    from kernpress.backends._cpu import highest_level
except ImportError as error:
    raise ImportError(_MISSING) from error

LEVELS = ("baseline", "avx2", "avx512")
SUPPORTED = LEVELS[: highest_level() + 1]
# An install from source holds only the level of the machine that compiled it.
BUILT = tuple(name for name in LEVELS if find_spec(f"kernpress.backends._core_{name}"))
USABLE = tuple(name for name in SUPPORTED if name in BUILT)


def load(level: str) -> ModuleType:
    # GNU OpenMP reads this once, as it loads. By default an idle thread spins for milliseconds,
    # which slows a fit severalfold whenever it shares a core with the thread it waits for.
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = "3000"
    try:
        return importlib.import_module(f"kernpress.backends._core_{level}")
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]


def _chosen_level() -> str:
    cap = os.environ.get("KERNPRESS_ISA") or LEVELS[-1]
    if cap not in LEVELS:
        raise ValueError(f"KERNPRESS_ISA must be one of {', '.join(LEVELS)}, got {cap!r}")
    if allowed := [name for name in USABLE if LEVELS.index(name) <= LEVELS.index(cap)]:
        return allowed[-1]
    if not BUILT:
        raise ImportError(_MISSING)
    limit = f"KERNPRESS_ISA is {cap}" if USABLE else f"this processor stops at {SUPPORTED[-1]}"
    raise ImportError(
        f"kernpress was built for {' and '.join(BUILT)} only, but {limit}. To build every "
        "instruction set, run `KERNPRESS_LEVELS=all pip install .` in the checkout"
    )


level = _chosen_level()
if TYPE_CHECKING:
    from kernpress.backends import _core_baseline as core
else:
    core = load(level)

__all__ = ["BUILT", "LEVELS", "SUPPORTED", "USABLE", "core", "level", "load"]

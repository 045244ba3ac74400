"""The CUDA sources, compiled on first use for one kernel and precision, and cached on disk."""

import functools
from collections.abc import Iterable
from importlib.resources import files
from typing import Any, NamedTuple

import cupy

from kernpress.backends import extension
from kernpress.backends.records import Kernel

# The approximate float32 square root is off by one rounding, and several times as fast.
OPTIONS = ("--std=c++17", "--prec-sqrt=false")
_BLOCK_THREADS, _FUSED_THREADS, _TENSOR_THREADS = 256, 128, 256
# Of a thread's 255 registers, the points that it holds and their sums may take this many.
_FUSED_REGISTERS, _TENSOR_REGISTERS = 204, 180
# Points (fused) or tiles (tensor) held in registers. More were no faster on an H100.
_MAX_FUSED_POINTS, _MAX_TENSOR_TILES = 8, 4

type Macros = tuple[tuple[str, object], ...]
# For a program that evaluates no formula.
ANY_KERNEL = (("SCALAR", "double"), ("FORMULA", 0), ("DEGREE", 1), ("COEF0", 0.0), ("DEPTH", 1))


def create_macros(kernel: Kernel, precision: str) -> Macros:
    return (
        ("SCALAR", "float" if precision == "float32" else "double"),
        ("FORMULA", extension.core.kernel_names.index(kernel.name)),
        ("DEGREE", kernel.degree),
        ("COEF0", float(kernel.coef0).hex()),
        ("DEPTH", kernel.depth),
    )


class Layout(NamedTuple):
    """The launch configuration of a program that sums kernel values."""

    program: str
    macros: Macros
    threads: int  # in a block
    points: int  # held by a block


def choose_fused_layout(d: int, outputs: int, precision: str) -> Layout:
    registers = (1 if precision == "float32" else 2) * (d + outputs + 2) + 2 * outputs
    held = max(1, min(_FUSED_REGISTERS // registers, _MAX_FUSED_POINTS))
    macros = (("COLUMNS", d), ("OUTPUTS", outputs), ("HELD", held), ("THREADS", _FUSED_THREADS))
    return Layout("fused", macros, _FUSED_THREADS, held * _FUSED_THREADS)


def choose_tensor_layout(d: int, outputs: int) -> Layout:
    registers = 8 * -(-d // 16) + 6 * (outputs + 1)
    held = max(1, min(_TENSOR_REGISTERS // registers, _MAX_TENSOR_TILES))
    macros = (("COLUMNS", d), ("OUTPUTS", outputs), ("HELD", held), ("THREADS", _TENSOR_THREADS))
    return Layout("tensor", macros, _TENSOR_THREADS, 16 * held * _TENSOR_THREADS // 32)


def build_source(name: str, macros: Iterable[tuple[str, object]]) -> str:
    """Concatenate a program with its headers, so that a change in any misses CuPy's cache."""
    directory = "backends/cuda/sources"
    paths = ("include/formulas.hpp", f"{directory}/prelude.cuh", f"{directory}/{name}.cu")
    parts = (files("kernpress").joinpath(path).read_text("utf-8") for path in paths)
    return "\n".join([*(f"#define {key} {value}" for key, value in macros), *parts])


@functools.cache
def compile_kernel(name: str, entry: str, macros: Macros) -> Any:
    """Return a CUDA kernel, which receives integers as `Index` and None as a null pointer."""
    return cupy.RawKernel(build_source(name, macros), entry, OPTIONS)


def launch_kernel(compiled: Any, threads: int, *arguments: Any) -> None:
    compiled((-(-threads // _BLOCK_THREADS),), (_BLOCK_THREADS,), arguments)

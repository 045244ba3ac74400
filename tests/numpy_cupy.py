"""Runs the GPU's array code without a GPU: NumPy replaces CuPy, and the core the CUDA kernels."""

import importlib
import sys
from contextlib import contextmanager
from unittest.mock import Mock, patch

import numpy as np
import scipy.linalg

from kernpress.backends import cuda
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks

FUNCTIONS = "abs empty exp eye floor isnan maximum minimum ones rint sign sin sqrt where zeros"


def unwrap_array(value):
    if isinstance(value, Array):
        return np.asarray(value)
    assert not isinstance(value, np.ndarray | list), "CuPy does not mix with the host's arrays"
    return value


def wrap_function(function):
    def call(*arguments, **options):
        options = {key: unwrap_array(value) for key, value in options.items()}
        return function(*map(unwrap_array, arguments), **options).view(Array)

    return call


class Array(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,)):
        return wrap_function(getattr(ufunc, method))(*inputs, out=out[0])

    def get(self, order="C", out=None):
        if out is None:
            return np.array(self, order=order)
        out[...] = self
        return out


def gemm(_, __, a, b, out):
    assert a.dtype == b.dtype
    return np.matmul(a, b, out=out)


def syrk(_, a, out, beta, lower):
    out[...] = beta * out + np.tril(a @ a.T)
    return out


def create_fake_modules():
    cupy = Mock(spec=["cuda", "cublas"])
    for name in [*FUNCTIONS.split(), "asfortranarray"]:
        setattr(cupy, name, wrap_function(getattr(np, name)))
    cupy.asarray = lambda *arguments, **options: np.asarray(*arguments, **options).view(Array)
    cupy.asnumpy = np.asarray
    cupy.cublas.gemm, cupy.cublas.syrk = wrap_function(gemm), wrap_function(syrk)
    return {
        "cupy": cupy,
        "cupy.cublas": cupy.cublas,
        "cupy_backends.cuda.libs": Mock(),
        "cupyx.scipy.linalg": Mock(solve_triangular=wrap_function(scipy.linalg.solve_triangular)),
    }


@contextmanager
def patch_cupy():
    """Yield a fake CuPy, and reimport the back end against it for the context's duration."""
    with patch.dict(sys.modules, create_fake_modules()), patch.dict(vars(cuda)):
        for name in ("algebra", "blocks", "composed", "passes", "programs", "tiles"):
            sys.modules.pop(f"{cuda.__name__}.{name}", None)
            vars(cuda).pop(name, None)
        cupy, composed = sys.modules["cupy"], importlib.import_module(f"{cuda.__name__}.composed")

        class CoreTiles(composed.Categorical):
            """Evaluates tiles with the core. It inherits Categorical's identity embedding."""

            def values(self, x, out=None):
                rows = LocalRows(x.coordinates.get(), self.kernel, 1)
                z = Landmarks(self.landmarks.coordinates.get())
                return cupy.asarray(rows.kernel_matrix(z, self.precision), np.float64)

            def diagonal(self, x):
                return cupy.asarray(LocalRows(x.coordinates.get(), self.kernel, 1).diagonal())

        composed.Tiles = CoreTiles
        yield cupy

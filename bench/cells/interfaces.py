"""The same jobs from a memory map, on Dask workers, and from C++."""

import contextlib
import functools
import operator
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from bench.cells.contest import OURS, Cell, Timed
from bench.cells.fits import Shape, fit_cell, load_into_memory
from bench.cells.predictions import fitted
from bench.support import peers

CHUNKS = 8


def memory_map(shape, step, directory):
    problem = shape.problem()
    np.save(directory / "X.npy", problem.data.X)
    X = np.load(directory / "X.npy", mmap_mode="r")
    problem = replace(problem, data=replace(problem.data, X=X))
    if step == "fit":
        return load_into_memory(shape, problem)
    model, _ = fitted(shape)
    return Cell(
        {OURS: partial(model.predict, X), "NumPy": partial(problem.predictor(model.dual_coef_), X)}
    )


def from_cpp(shape, program, directory):
    problem = shape.problem()
    data = problem.data
    np.concatenate([data.X, data.y, problem.landmarks], axis=None).tofile(directory / "problem")
    numbers = shape.n, shape.d, shape.s, problem.gamma, problem.alpha

    def ours():
        output = subprocess.check_output([program, directory / "problem", *map(str, numbers)])
        seconds, *coefficients = map(float, output.split())
        return Timed(seconds, problem.predictor(np.array(coefficients[:-1])))

    return fit_cell(shape, ours, problem)


def _import_on_worker():
    """Unpickling this imports every contestant, which would otherwise be timed."""


def chunk_equations(problem, X, y):
    return peers.normal_equations(replace(problem, data=replace(problem.data, X=X, y=y)))


def on_dask(shape, step, client):
    problem = shape.problem()
    homes = list(client.scheduler_info()["workers"])
    futures, arrays = [], []
    for array in (problem.data.X, problem.data.y):
        parts = np.split(array, CHUNKS)
        scattered = [client.scatter(part, homes[i % len(homes)]) for i, part in enumerate(parts)]
        futures.append(scattered)
        chunks = [da.from_delayed(part, parts[0].shape, array.dtype) for part in scattered]
        arrays.append(da.concatenate(chunks).persist())
    wait(arrays)
    rowless = replace(problem, data=replace(problem.data, X=None, y=None, X_test=None))
    if step == "predict":
        model, _ = fitted(shape)
        peer = rowless.predictor(model.dual_coef_)
        calls = {
            OURS: lambda: model.predict(arrays[0]).compute(),
            "NumPy on Dask": lambda: arrays[0].map_blocks(peer, drop_axis=1, dtype=float).compute(),
        }
        return Cell(calls)

    def numpy(dtype):
        work = partial(chunk_equations, replace(rowless, dtype=dtype))
        sums = zip(*client.gather(client.map(work, *futures, pure=False)), strict=True)
        normal, rhs = (functools.reduce(operator.iadd, terms) for terms in sums)
        return peers.solve_normal(replace(problem, dtype=dtype), normal, rhs)

    model = shape.model(problem)
    calls = {
        OURS: lambda: model.fit(*arrays).predict,
        "NumPy on Dask": partial(numpy, np.float64),
        "NumPy on Dask, float32": partial(numpy, np.float32),
    }
    return Cell(calls, problem.rmse, *shape.target())


def cells(options):
    small, large = Shape(), Shape(1_000_000, s=1024)
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for step, shape in (("fit", small), ("fit", large), ("predict", large)):
            yield f"memory map {step} {shape}", partial(memory_map, shape, step, directory)
        for shape in (Shape(200, s=64), small, Shape(d=784), large) * bool(options.cpp):
            yield f"C++ fit {shape}", partial(from_cpp, shape, options.cpp, directory)

        @functools.cache
        def client():
            workers = LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            client = stack.enter_context(Client(stack.enter_context(workers)))
            client.run(_import_on_worker)
            return client

        for step, shape in (("fit", Shape(100_000)), ("fit", large), ("predict", large)):
            yield (
                f"Dask {step} {shape}",
                lambda shape=shape, step=step: on_dask(shape, step, client()),
            )

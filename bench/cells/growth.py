"""How time and memory grow at ten times the rows, columns, outputs, levels or classes."""

from dataclasses import replace
from functools import partial

import numpy as np

import kernpress
from bench.cells.contest import measure
from bench.cells.fits import Shape
from bench.support import datasets, timing

USUAL = Shape(100_000, d=20, outputs=10, landmarks="auto")


def job(step, axis, factor):
    if axis in ("levels", "classes"):
        X, y = datasets.raw_table(10_000, 200 * (factor if axis == "levels" else 1))
        if axis == "levels":
            return partial(kernpress.KernelRegressor(random_state=0).fit, X, y)
        labels = np.argsort(np.argsort(y)) * 3 * factor // len(y)
        return partial(kernpress.KernelClassifier(random_state=0).fit, X, labels)
    shape = replace(USUAL, **{axis: factor * getattr(USUAL, axis)})
    problem = shape.problem()
    model, data = shape.model(problem), problem.data
    if step == "predict":
        return partial(model.fit(data.X[:5000], data.y[:5000]).predict, data.X)
    return partial(model.fit, data.X, data.y)


def rows():
    axes = [(step, axis) for step in ("fit", "predict") for axis in ("n", "d", "outputs")]
    for case in (*axes, ("default fit", "levels"), ("default fit", "classes")):
        seconds = [measure(job(*case, factor), None)[0] for factor in (1, 10)]
        peaks = [timing.peak_bytes(job, *case, factor) / 1e6 for factor in (1, 10)]
        yield {
            "job": "{}, ten times the {}".format(*case),
            "time": f"{seconds[0]:.2f} s, then {seconds[1] / seconds[0]:.1f}×",
            "memory above the input": f"{peaks[0]:.0f} MB, then {peaks[1]:.0f}",
        }

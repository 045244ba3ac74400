"""Compare 256 compressed landmarks with uniform models, and small files with CatBoost's."""

import argparse
import pickle
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import kernpress
from bench.suites import tables
from bench.support import datasets, timing
from bench.support.timing import timed

SETS = ["kin40k", "pol", "protein", "california", "bike", "sgemm"]
SMALL, UNIFORM_SIZES = 256, [256, 512, 1024, 2048, 3072, 4096]
TABLE_SIZES = (16, 64, 256)


def uniform_errors(model, data):
    settings = {"gamma": model.gamma_, "alpha": model.alpha_, "landmarks": "uniform"}
    rivals = (
        kernpress.KernelRegressor(model.kernel_, n_components=s, random_state=0, **settings)
        for s in UNIFORM_SIZES
    )
    return [data.rmse(rival.fit(data.X, data.y).predict(data.X_test)) for rival in rivals]


def measure(data, sizes):
    """One row of the table, and the (bytes, RMSE) curves of both kinds of model."""
    model, fit_seconds = timed(
        lambda: kernpress.KernelRegressor(random_state=0).fit(data.X, data.y)
    )
    curve = {}
    for s in sizes:
        small, seconds = timed(
            lambda s=s: kernpress.compress(model, data.X, data.y, n_components=s)
        )
        curve[s] = small.compression_.n_bytes, data.rmse(small.predict(data.X_test)), seconds
    size, error, seconds = curve[SMALL]
    errors = uniform_errors(model, data)
    # The first uniform size that is as accurate, interpolated; at most the largest one tried.
    matched = np.exp(np.interp(-error, -np.minimum.accumulate(errors), np.log(UNIFORM_SIZES)))
    per_landmark = 4 * (data.X.shape[1] + 1)
    row = {
        "RMSE": round(error, 4),
        "uniform landmarks": round(matched),
        "landmark ratio": round(matched / SMALL, 1),
        "bytes": size,
        "size ratio": round(matched * per_landmark / size, 1),
        "compress": f"{seconds:.1f} s",
        "self-tuned fit": f"{fit_seconds:.1f} s",
    }
    return (
        row,
        np.array(list(curve.values())).T[:2],
        (per_landmark * np.array(UNIFORM_SIZES), errors),
    )


def on_table(directory, name):
    """The first of our sizes that is as accurate as default CatBoost, or else the best."""
    X, y, X_test, y_test = tables.split(directory, name, 4000)
    entries = tables.contestants(X, X_test, False, 2)
    (model, ours, our_test), (peer, theirs, their_test) = entries["kernpress"], entries["CatBoost"]
    staged = np.sqrt(
        [np.mean((p - y_test) ** 2) for p in peer.fit(theirs, y).staged_predict(their_test)]
    )
    _, fit_seconds = timed(model.fit, ours, y)
    tried = []
    for size in TABLE_SIZES:
        small, seconds = timed(partial(kernpress.compress, model, ours, y, n_components=size))
        tried.append(
            (tables.loss(small, our_test, y_test, False), small.compression_.n_bytes, seconds)
        )
        if tried[-1][0] <= staged[-1]:
            break
    error, size, seconds = min(tried)
    # CatBoost keeps only as many trees as it needs to match that.
    peer.shrink(int(np.argmax(staged <= max(error, staged[-1]))) + 1)
    return {
        "RMSE over CatBoost's": error / staged[-1],
        "bytes": size,
        "CatBoost's bytes": len(pickle.dumps(peer)),
        "ratio": len(pickle.dumps(peer)) / size,
        "time over the fit's": seconds / fit_seconds,
    }


def print_tables(directory):
    names = pd.read_csv(directory / "index.csv").query("task == 'regression'")["name"]
    table = pd.DataFrame({name: on_table(directory, name) for name in names}).T
    table.loc["median"] = table.median()
    timing.print_table("Raw tables", table.round(2).reset_index(names="table").to_dict("records"))


def draw(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for axes, (name, (ours, uniform)) in zip(
        figure.subplots(2, 3).flat, curves.items(), strict=False
    ):
        axes.semilogx(*ours, "o-", label="compressed file")
        axes.semilogx(*uniform, "s--", label="uniform, bare float32")
        axes.set(title=name, xlabel="bytes", ylabel="test RMSE")
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="of NAME.npz files; else generated")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--plot", type=Path, help="where to draw error against bytes")
    args = parser.parse_args()

    timing.print_header(kernpress.show_config)
    rows, curves = [], {}
    for name in args.sets:
        data = datasets.load(name, args.directory, standardise=False)
        row, *curves[name] = measure(data, [16, 64, SMALL] if args.plot else [SMALL])
        rows.append({"set": name} | row)
    timing.print_table(f"{SMALL} compressed landmarks against uniform ones", rows)
    for ratio in ("landmark ratio", "size ratio"):
        print(f"median {ratio}: {statistics.median(row[ratio] for row in rows):.1f}")
    if args.plot:
        draw(curves, args.plot)
    if args.directory:
        print_tables(args.directory / "tables")

"""Prediction from default models of raw tables, beside CatBoost, in CPU time on one thread."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import kernpress
from bench.suites import tables
from bench.support import timing


def measure_ratio(call, peer_call, repeats):
    """Return the ratio of the least CPU times of two calls, which take turns."""
    seconds = np.empty((repeats, 2))
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        (call, peer_call)[index]()
        seconds[repeat, index] = time.process_time() - start
    return np.divide(*seconds.min(axis=0))


def compare_predictions(model, X, peer, peer_rows, classify):
    """Return kernpress's time over CatBoost's, for a frame of all rows, one row, and a record."""
    method = "predict_proba" if classify else "predict"
    predict, predict_peer = getattr(model, method), partial(getattr(peer, method), thread_count=1)
    inputs = {
        "batch": (X, peer_rows, 5),
        "one row": (X[:1], peer_rows[:1], 20),
        "record": (X[:1].to_dict("records")[0], peer_rows.iloc[0].tolist(), 20),
    }
    return {
        name: measure_ratio(partial(predict, ours), partial(predict_peer, theirs), repeats)
        for name, (ours, theirs, repeats) in inputs.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="as for the suite `tables`")
    parser.add_argument("--rows", type=int, default=4000, help="of training; 0 is full size")
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()

    directory = args.directory / "tables"
    tasks = pd.read_csv(directory / "index.csv", index_col="name")["task"]
    timing.print_header(kernpress.show_config, ("catboost",))
    results = {}
    for name in args.tables or tasks.index:
        classify = tasks[name] != "regression"
        X, y, X_test, _ = tables.split(directory, name, args.rows)
        entries = tables.contestants(X, X_test, classify, 1)
        ours, theirs = (
            (model.fit(train, y), test)
            for model, train, test in map(entries.get, ("kernpress", "CatBoost"))
        )
        results[name] = compare_predictions(*ours, *theirs, classify)
    table = pd.DataFrame(results).T
    table.loc["geometric mean"] = gmean(table)
    timing.print_table(
        "Prediction time over CatBoost's",
        table.round(2).reset_index(names="table").to_dict("records"),
    )

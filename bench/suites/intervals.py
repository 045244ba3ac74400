"""Intervals on raw tables beside conformalised LightGBM, and on simulators beside a GP."""

import argparse
import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean, norm, qmc
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from tests.simulators import SIMULATORS, sample_runs

import kernpress
from bench.suites import tables
from bench.support import timing
from bench.support.timing import timed

LEVELS = (0.5, 0.9, 0.99)
# The minimum, the first runs and the steps.
SEARCHES = {"branin": (0.397887, 8, 30), "hartmann6": (-3.32237, 15, 60)}
STEPS_PER_FIT = 5


def uncertain():
    return kernpress.KernelRegressor(uncertainty=True, random_state=0, verbose=False)


def conformalised(X, y, X_test, level):
    """Romano, Patterson and Candès's method, calibrated on a quarter of the rows."""
    cut, tail = 3 * len(y) // 4, (1 - level) / 2
    models = [
        lightgbm.LGBMRegressor(objective="quantile", alpha=alpha, verbose=-1).fit(X[:cut], y[:cut])
        for alpha in (tail, 1 - tail)
    ]
    low, high = (model.predict(X[cut:]) for model in models)
    misses = np.maximum(low - y[cut:], y[cut:] - high)
    margin = np.quantile(misses, min(1, level * (1 + 1 / len(misses))), method="higher")
    return np.column_stack([model.predict(X_test) for model in models]) + [-margin, margin]


def interval_score(bounds, y, level):
    low, high = bounds.T
    return np.mean(high - low + 2 / (1 - level) * np.maximum(np.maximum(low - y, y - high), 0))


def on_table(directory, name, rows):
    X, y, X_test, y_test = tables.split(directory, name, rows)
    _, theirs, their_test = tables.contestants(X, X_test, False, 2)["LightGBM"]
    _, plain = timed(uncertain().set_params(uncertainty=False).fit, X, y)
    model, seconds = timed(uncertain().fit, X, y)
    row = {"time": seconds / plain}
    for level in LEVELS:
        bounds, peer = (
            model.predict_interval(X_test, level),
            conformalised(theirs, y, their_test, level),
        )
        inside = (bounds[:, 0] <= y_test) & (y_test <= bounds[:, 1])
        row[f"{level:.0%}"] = 100 * inside.mean()
        row[f"score {level:.0%}"] = interval_score(bounds, y_test, level) / interval_score(
            peer, y_test, level
        )
        if level == 0.9:
            # The peer says which rows are noisiest, so that our own errors do not.
            row["noisiest"] = (
                100 * inside[np.argsort(np.ptp(peer, axis=1))[-len(peer) // 10 :]].mean()
            )
    print(name, len(y), len(y_test), np.round(list(row.values()), 2).tolist(), file=sys.stderr)
    return row


def print_tables(directory, names, rows):
    table = pd.DataFrame({name: on_table(directory, name, rows) for name in names}).T
    table.loc["geometric mean"] = gmean(table)
    timing.print_table(
        f"Up to {rows or 'all'} rows. Times are over a plain fit's, and scores over the peer's.",
        table.round(2).reset_index(names="table").to_dict("records"),
    )


def coverage(name, n, seed):
    X, y, X_test, y_test = sample_runs(name, n, seed)
    model = uncertain().fit(X, y)
    (mean, std), (low, high) = model.predict(X_test, True), model.predict_interval(X_test, 0.95).T
    return np.mean((low <= y_test) & (y_test <= high)), np.mean(np.abs(mean - y_test) <= 1.96 * std)


def print_simulators():
    def cell(name, n):
        return "{:.0%} / {:.0%}".format(
            *np.median([coverage(name, n, s) for s in range(5)], axis=0)
        )

    rows = [
        {"function": name} | {f"{n} runs": cell(name, n) for n in (30, 100, 300)}
        for name in SIMULATORS
    ]
    timing.print_table("Median coverage of 95% intervals / of 1.96 standard deviations", rows)


def surrogates(d):
    """Each maps the last model, the runs and the step to a new model."""

    def process(_, X, y, __):
        kernel = ConstantKernel() * Matern(np.full(d, 0.5), (1e-2, 1e2), nu=2.5)
        return GaussianProcessRegressor(
            kernel, alpha=1e-8, normalize_y=True, n_restarts_optimizer=2, random_state=0
        ).fit(X, y)

    def updated(model, X, y, step):
        return model.partial_fit(X[-1:], y[-1:]) if step % STEPS_PER_FIT else uncertain().fit(X, y)

    return {
        "scikit-learn": process,
        "fit": lambda _, X, y, __: uncertain().fit(X, y),
        "partial_fit": updated,
    }


def search(name, surrogate, seed):
    """The regret of expected improvement, among even candidates and some near the best run."""
    (function, low, high), (minimum, first, steps) = SIMULATORS[name], SEARCHES[name]
    rng, d, model = np.random.default_rng(seed), len(low), None
    X = qmc.LatinHypercube(d, seed=rng).random(first)
    for step in range(steps):
        y = function(qmc.scale(X, low, high))
        model = surrogate(model, X, y, step)
        near = X[y.argmin()] + rng.normal(size=(500, d)) * 10 ** rng.uniform(-2.5, -1, (500, 1))
        candidates = np.vstack([rng.random((1000, d)), near.clip(0, 1)])
        mean, std = model.predict(candidates, return_std=True)
        z = (y.min() - mean) / (std + 1e-300)
        X = np.vstack([X, candidates[np.argmax(std * (z * norm.cdf(z) + norm.pdf(z)))]])
    return function(qmc.scale(X, low, high)).min() - minimum


def print_searches(seeds):
    rows = []
    for name in SEARCHES:
        rows.append({"function": name})
        for who, surrogate in surrogates(len(SIMULATORS[name][1])).items():
            with warnings.catch_warnings(action="ignore"):
                found = [timed(search, name, surrogate, seed) for seed in range(seeds)]
            rows[-1][who] = "{:.2g} in {:.2f} s".format(*np.median(found, axis=0))
    timing.print_table("Median regret of expected improvement", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="holds tables/index.csv and tables/NAME.parquet"
    )
    parser.add_argument("--parts", nargs="+", default=["tables", "simulators", "searches"])
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 0], help="0 is full size")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=7)
    args = parser.parse_args()
    timing.print_header(kernpress.show_config, ["lightgbm"])
    index = pd.read_csv(args.directory / "tables/index.csv")
    for rows in args.rows * ("tables" in args.parts):
        print_tables(
            args.directory / "tables",
            args.tables or index["name"][index["task"] == "regression"],
            rows,
        )
    if "simulators" in args.parts:
        print_simulators()
    if "searches" in args.parts:
        print_searches(args.seeds)

"""Shapley values: their time beside CatBoost's TreeSHAP and shap's explainers, and their error.

Times are CPU times on one thread.
"""

import argparse
import pickle
import sys
import time
from functools import partial
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
from scipy.special import comb
from scipy.stats import gmean

import kernpress
from bench.suites import tables
from bench.support import timing
from kernpress.inspection.background import select_background

TRAINING_ROWS = 4000
COMPRESSED_LANDMARKS = 256
# Enumeration takes about ten seconds a row at this many columns.
MAX_ENUMERATED_COLUMNS = 13


def measure_cpu_time(call, *arguments, **options):
    """Return the result, and the CPU seconds that it took."""
    start = time.process_time()
    return call(*arguments, **options), time.process_time() - start


class Contest:
    """The default models of one table, which are fitted on demand and cached in a directory."""

    def __init__(self, directory, name, is_classification, cache_directory):
        self.name, self.cache_directory = name, cache_directory
        self.X, self.y, X_test, _ = tables.split(directory, name, TRAINING_ROWS)
        self.entries = tables.contestants(self.X, X_test, is_classification, threads=1)

    def _load_or_create(self, label, create):
        path = self.cache_directory and self.cache_directory / f"{self.name}.{label}.pickle"
        if path and path.exists():
            return pickle.loads(path.read_bytes())
        model = create()
        if path:
            path.write_bytes(pickle.dumps(model))
        return model

    def get_model(self, label):
        if label == "compressed":
            return self._load_or_create(
                label,
                lambda: kernpress.compress(
                    self.get_model("kernpress"), self.X, self.y, n_components=COMPRESSED_LANDMARKS
                ),
            )
        model, X, _ = self.entries[label]
        return self._load_or_create(label, partial(model.fit, X, self.y))

    def get_rows(self, label, count):
        """Return `count` test rows, repeated if the table has fewer."""
        X_test = self.entries[label][2]
        return X_test.iloc[np.arange(count) % len(X_test)]


def compare_with_catboost(contest, row_count, includes_compressed):
    """Both times include all preparation, which a first call with one row takes too."""
    peer, rows = contest.get_model("CatBoost"), contest.get_rows("CatBoost", row_count)

    def explain_trees(rows):
        pool = catboost.Pool(rows, cat_features=peer.get_cat_feature_indices())
        return peer.get_feature_importance(pool, type="ShapValues", thread_count=1)

    peer_seconds = measure_cpu_time(explain_trees, rows)[1]
    model, rows = contest.get_model("kernpress"), contest.get_rows("kernpress", row_count)
    seconds = measure_cpu_time(kernpress.explain, model, rows, verbose=False)[1]
    result = {
        "columns": rows.shape[1],
        "CatBoost ms/row": 1000 * peer_seconds / row_count,
        "ms/row": 1000 * seconds / row_count,
        "ratio": seconds / peer_seconds,
        "ms for one more call of one row": 1000
        * measure_cpu_time(kernpress.explain, model, rows[:1])[1],
    }
    if includes_compressed:
        small = contest.get_model("compressed")
        seconds = measure_cpu_time(kernpress.explain, small, rows, verbose=False)[1]
        result |= {"compressed ratio": seconds / peer_seconds}
    return result


def enumerate_shapley_values(predict, rows, background):
    """Return the (n, d) values from the definition, which evaluates every coalition."""
    d = rows.shape[1]
    is_member = (np.arange(2**d)[:, None] >> np.arange(d)) & 1 == 1
    sizes = is_member.sum(axis=1, keepdims=True) - is_member
    weights = np.where(is_member, 1, -1) / (d * comb(d - 1, sizes))
    games = [np.mean([predict(np.where(is_member, x, b)) for b in background], 0) for x in rows]
    return np.array(games) @ weights


def list_shap_runs(predict, background):
    """Return for each of shap's model-agnostic explainers its calls, the cheapest first."""
    import shap  # noqa: PLC0415

    d, masker = background.shape[1], shap.maskers.Independent(background)
    exact, kernel = shap.ExactExplainer(predict, masker), shap.KernelExplainer(predict, background)
    permutation = shap.PermutationExplainer(predict, masker, seed=0)
    budgets = [budget for budget in (2 * d + 1) * 2 ** np.arange(12) if budget < 2**d]
    runs = {
        "Exact": [lambda rows: exact(rows, silent=True).values],
        "Kernel": [
            partial(kernel.shap_values, nsamples=budget, l1_reg=False, silent=True)
            for budget in budgets
        ],
        "Permutation": [
            lambda rows, budget=budget: permutation(rows, max_evals=budget, silent=True).values
            for budget in budgets
        ],
    }
    # Numba compiles on the first call.
    warm_up = shap.maskers.Independent(background[:2, :3])
    for explainer in (shap.ExactExplainer, shap.PermutationExplainer):
        explainer(lambda rows: rows.sum(axis=1), warm_up)(background[2:3, :3], silent=True)
    return runs


def compare_with_enumeration(contest, row_count, batch_size):
    """Errors are the largest, over the standard deviation of y or, for classes, of the score.

    shap gets encoded rows and the model's raw scores, so it pays for no validation.
    """
    estimator, batch = contest.get_model("kernpress"), contest.get_rows("kernpress", batch_size)
    model = estimator.model_

    def predict(points):
        return model.compute_raw_scores(np.ascontiguousarray(points), threads=1)[:, 0]

    explanation, seconds = measure_cpu_time(kernpress.explain, estimator, batch, verbose=False)
    points, background = model.columns.encode(batch), select_background(model, threads=1)
    rows, scale = points[:row_count], np.std(predict(points) if model.link else contest.y)
    expected = enumerate_shapley_values(predict, rows, background)
    error = np.abs(np.atleast_3d(explanation.values)[:row_count, :, 0] - expected).max() / scale
    trials = []
    np.random.seed(0)  # noqa: NPY002
    for name, calls in list_shap_runs(predict, background).items():
        for call in calls:
            values, peer_seconds = measure_cpu_time(call, rows)
            trials.append((peer_seconds / row_count, np.abs(values - expected).max() / scale, name))
            if trials[-1][1] <= error or peer_seconds / row_count > 0.5 * trials[0][0]:
                # The next budget is twice as large, and so slower than Exact.
                break
    result = {"columns": rows.shape[1], "error %": 100 * error}
    result["ms/row"] = 1000 * seconds / batch_size
    for label, limit in (("equal error", max(error, 1e-9)), ("1% error", 0.01)):
        peer_seconds, _, name = min(trial for trial in trials if trial[1] <= limit)
        print(contest.name, label, name, f"{1000 * peer_seconds:.0f} ms/row", file=sys.stderr)
        result[f"speed-up over shap at {label}"] = 1000 * peer_seconds / result["ms/row"]
    return result


def print_results(title, contests, compare):
    results = {}
    for contest in contests:
        results[contest.name] = compare(contest)
        print(contest.name, np.round([*results[contest.name].values()], 3), file=sys.stderr)
    table = pd.DataFrame(results).T
    table.loc["geometric mean"] = gmean(table)
    rows = [
        {"table": name} | {key: f"{v:.0f}" if v >= 100 else f"{v:.3g}" for key, v in row.items()}
        for name, row in table.iterrows()
    ]
    timing.print_table(title, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="holds tables/index.csv and tables/NAME.parquet"
    )
    parts = ["catboost", "compressed", "shap"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="shap needs shap")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rows", type=int, default=4000, help="explained in one call")
    parser.add_argument("--enumerated-rows", type=int, default=4)
    parser.add_argument("--cache", type=Path, help="a directory for the fitted models")
    args = parser.parse_args()

    directory = args.directory / "tables"
    index = pd.read_csv(directory / "index.csv", index_col="name")
    index = index.loc[args.tables or index.index]

    def iterate_contests(index):
        for name, task in index["task"].items():
            yield Contest(directory, name, task != "regression", args.cache)

    timing.print_header(kernpress.show_config, ("catboost",))
    if "catboost" in args.parts or "compressed" in args.parts:
        print_results(
            f"{args.rows:,} rows. Ratios are over the time of CatBoost's TreeSHAP.",
            iterate_contests(index),
            partial(
                compare_with_catboost,
                row_count=args.rows,
                includes_compressed="compressed" in args.parts,
            ),
        )
    if "shap" in args.parts:
        print_results(
            f"Against exact enumeration on {args.enumerated_rows} rows",
            iterate_contests(index[index["columns"] <= MAX_ENUMERATED_COLUMNS]),
            partial(compare_with_enumeration, row_count=args.enumerated_rows, batch_size=args.rows),
        )

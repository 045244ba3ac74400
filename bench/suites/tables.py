"""Default fits on raw tables, beside default CatBoost and LightGBM on the same threads."""

import argparse
import sys
from functools import cache, partial
from pathlib import Path
from unittest import mock

import catboost
import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error

import kernpress
from bench.support import timing

TEST_ROWS = 4000
# The largest tables are tested on all of their last quarter.
HARD_TEST_ROWS = 200_000
MAX_SERIES_ROWS = 20_000
HARD_TABLES = (
    "large_nyc_flights",
    "electricity",
    "bike_sharing_hourly",
    "adult",
    "time_walmart_sales",
    "time_australian_retail",
    "time_beijing_air_quality",
    "large_french_motor_claims",
)
_TUNING = "kernpress.fitting.kernel_learning"
# For each part of the default kernel or its learner, what to replace so that it is left out.
PARTS = {
    "smooth": ("default_kernel.STATIONARY_GAMMAS", {"laplacian": 0.5}),
    "rough": ("default_kernel.STATIONARY_GAMMAS", {"matern52": 0.3}),
    "trend": ("default_kernel._create_trend_terms", lambda *_: []),
    "effects": ("default_kernel._create_random_effects", lambda *_: []),
    "warps": ("numeric_features.MAX_WARP_CORRELATION", -1),
    "cycles": ("numeric_features.NumericFeatures._create_cycles", lambda _: ()),
    "missing values": ("numeric_features.NumericFeatures._create_missing_indicators", lambda _: ()),
    "neighbourhoods": ("learner.MAX_NEIGHBORHOOD_WEIGHT", 0),
}


def split(directory, name, rows, test_rows=TEST_ROWS):
    """X, y, X_test, y_test. `rows` caps the training rows, which are otherwise 75%."""
    table = pd.read_parquet(directory / f"{name}.parquet").sample(frac=1, random_state=0)
    y = table.pop("target").to_numpy()
    n = min(rows or len(y), int(0.75 * len(y)))
    return table[:n], y[:n], table[n : n + test_rows], y[n : n + test_rows]


def for_boosting(X, text):
    """Dates as seconds, and text as `text` makes it. This is not timed."""
    X = X.copy()
    for name in X.select_dtypes(["datetime", "datetimetz"]):
        X[name] = X[name].dt.as_unit("s").astype("int64")
    for name in X.select_dtypes(exclude=["number", "bool"]):
        X[name] = text(X[name].astype(object).fillna("missing").astype(str))
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)


def contestants(X, X_test, classify, threads):
    """Each one's estimator, training rows and test rows."""
    kind = "Classifier" if classify else "Regressor"
    both = pd.concat([X, X_test])
    as_text = for_boosting(both, lambda column: column.astype(object))
    as_category = for_boosting(both, lambda column: column.astype("category"))
    cats = list(as_text.select_dtypes(exclude=["number", "bool"]))
    quiet = {"verbose": 0, "allow_writing_files": False}
    entries = {
        "kernpress": (getattr(kernpress, f"Kernel{kind}")(random_state=0, n_jobs=threads), both),
        "CatBoost": (
            getattr(catboost, f"CatBoost{kind}")(cat_features=cats, thread_count=threads, **quiet),
            as_text,
        ),
        "LightGBM": (getattr(lightgbm, f"LGBM{kind}")(n_jobs=threads, verbose=-1), as_category),
    }
    return {
        name: (model, rows[: len(X)], rows[len(X) :]) for name, (model, rows) in entries.items()
    }


def loss(model, X, y, classify):
    if not classify:
        return root_mean_squared_error(y, model.predict(X))
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


@cache
def compare(directory, name, classify, rows, threads, repeats):
    X, y, X_test, y_test = split(directory, name, rows)
    entries = contestants(X, X_test, classify, threads)
    fits = {who: partial(model.fit, train, y) for who, (model, train, _) in entries.items()}
    seconds, _ = timing.race(fits, repeats)
    losses = {who: loss(model, test, y_test, classify) for who, (model, _, test) in entries.items()}
    learning = entries["kernpress"][0].report_.seconds["learn"]
    return {
        "rows": len(X),
        "CatBoost loss": losses["CatBoost"],
        "CatBoost s": seconds["CatBoost"],
        "loss ratio": losses["kernpress"] / losses["CatBoost"],
        "time ratio": seconds["kernpress"] / seconds["CatBoost"],
        "learner's time ratio": learning / seconds["CatBoost"],
        "LightGBM loss ratio": losses["LightGBM"] / losses["CatBoost"],
        "LightGBM time ratio": seconds["LightGBM"] / seconds["CatBoost"],
    }


def split_hard_table(directory, name):
    """A time series trains on up to 20,000 rows before its last quarter, and is tested on that."""
    (path,) = directory.glob(f"*/{name}.parquet")
    if not name.startswith("time_"):
        test_rows = HARD_TEST_ROWS if path.parent.name == "hard" else TEST_ROWS
        return split(path.parent, name, 0, test_rows)
    table = pd.read_parquet(path)
    y, end = table.pop("target").to_numpy(), int(0.75 * len(table))
    start = max(0, end - MAX_SERIES_ROWS)
    return table[start:end], y[start:end], table[end:], y[end:]


def compare_with_early_stopping(directory, name, threads, repeats):
    """Compare with a large LightGBM model, which stops early on the last tenth of the rows."""
    X, y, X_test, y_test = split_hard_table(directory, name)
    classify, is_claims = name in ("adult", "electricity"), name == "large_french_motor_claims"
    weights, test_weights = np.ones(len(y)), np.ones(len(y_test))
    if is_claims:
        weights, test_weights = X.pop("Exposure").to_numpy(), X_test.pop("Exposure").to_numpy()
        y, y_test = y / weights, y_test / test_weights
    entries, end = contestants(X, X_test, classify, threads), len(y) * 9 // 10
    (model, _, _), (peer, peer_X, peer_test) = entries["kernpress"], entries["LightGBM"]
    peer.set_params(num_leaves=63, learning_rate=0.07, n_estimators=2000, early_stopping_round=50)
    if is_claims:
        model.set_params(loss="poisson")
        peer.set_params(objective="poisson")
    validation = {"eval_set": [(peer_X[end:], y[end:])], "eval_sample_weight": [weights[end:]]}
    fits = {
        "kernpress": partial(model.fit, X, y, weights if is_claims else None),
        "LightGBM": partial(peer.fit, peer_X[:end], y[:end], weights[:end], **validation),
    }
    seconds, _ = timing.race(fits, repeats)
    own_loss, peer_loss = (
        mean_poisson_deviance(y_test, each.predict(rows), sample_weight=test_weights)
        if is_claims
        else loss(each, rows, y_test, classify)
        for each, rows in ((model, X_test), (peer, peer_test))
    )
    coverage = ""
    if name.startswith("time_"):
        low, high = model.set_params(uncertainty=True).fit(X, y).predict_interval(X_test, 0.9).T
        coverage = f"{np.mean((low <= y_test) & (y_test <= high)):.1%}"
    return {
        "table": name,
        "rows": f"{len(y):,}",
        "loss ratio": f"{own_loss / peer_loss:.3f}",
        "seconds": f"{seconds['kernpress']:.1f}",
        "time ratio": f"{seconds['kernpress'] / seconds['LightGBM']:.2f}",
        "coverage of 90% intervals": coverage,
    }


def ablate(directory, names, rows, threads):
    """The RMSE without each part, over that with all."""
    tables = [split(directory, name, rows) for name in names]

    def errors():
        model = kernpress.KernelRegressor(random_state=0, n_jobs=threads)
        return np.array([loss(model.fit(X, y), *test, False) for X, y, *test in tables])

    whole, results = errors(), []
    for part, (name, value) in PARTS.items():
        with mock.patch(f"{_TUNING}.{name}", value):
            ratios = errors() / whole
        worst = f"{ratios.max():.3f} ({list(names)[ratios.argmax()]})"
        results.append({"without": part, "geometric mean": f"{gmean(ratios):.3f}", "worst": worst})
        print(results[-1], file=sys.stderr)
    timing.print_table(f"Ablation, up to {rows:,} rows", results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="holds tables/index.csv, and NAME.parquet in tables/ or hard/"
    )
    parser.add_argument("--task", choices=["regression", "classification"], default="regression")
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 0], help="0 is full size")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--ablate", action="store_true", help=ablate.__doc__)
    parser.add_argument("--hard", action="store_true", help=compare_with_early_stopping.__doc__)
    args = parser.parse_args()

    directory, classify = args.directory / "tables", args.task == "classification"
    index = pd.read_csv(directory / "index.csv")
    names = args.tables or index["name"][(index["task"] != "regression") == classify]
    timing.print_header(kernpress.show_config, ("catboost", "lightgbm"))
    if args.hard:
        results = []
        for name in args.tables or HARD_TABLES:
            results.append(
                compare_with_early_stopping(args.directory, name, args.threads, args.repeats)
            )
            print(results[-1], file=sys.stderr)
        timing.print_table("Large and time-ordered tables. Ratios are over LightGBM's.", results)
        return
    for rows in args.rows:
        if args.ablate:
            ablate(directory, names, rows, args.threads)
            continue
        results = {}
        for name in names:
            size = len(split(directory, name, rows)[1])
            results[name] = compare(directory, name, classify, size, args.threads, args.repeats)
            print(name, np.round(list(results[name].values()), 3).tolist(), file=sys.stderr)
        table = pd.DataFrame(results).T
        table.loc["geometric mean"] = gmean(table)
        timing.print_table(
            f"{args.task.capitalize()}, {f'up to {rows:,} rows' if rows else 'full size'}. "
            "Ratios are over CatBoost's.",
            [
                {"table": name}
                | {key: f"{v:.0f}" if v >= 100 else f"{v:.3g}" for key, v in row.items()}
                for name, row in table.iterrows()
            ],
        )

"""Default fits on tables with text, beside CatBoost, skrub and TF-IDF with a linear model."""

import argparse
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from threadpoolctl import threadpool_limits

import kernpress
from bench.suites import tables
from bench.support import timing

OURS, BASELINE, TEXT_CATBOOST = "kernpress", "CatBoost", "CatBoost, text_features"
CONTESTANTS = (OURS, "text_features=None", BASELINE, TEXT_CATBOOST, "skrub", "TF-IDF, linear")


def create_linear_model(X, text_names, is_classification):
    """Return a linear model on n-grams, levels and splines, whose penalty is cross-validated."""
    numeric_names = list(X.select_dtypes("number"))
    splines = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), SplineTransformer()
    )
    steps = [
        (OneHotEncoder(handle_unknown="ignore"), list(X.columns.difference(numeric_names))),
        (splines, numeric_names),
    ]
    for name in text_names:
        for analyzer, lengths in (("word", (1, 2)), ("char_wb", (3, 4))):
            vectorizer = TfidfVectorizer(analyzer=analyzer, ngram_range=lengths, sublinear_tf=True)
            steps.append((vectorizer, name))
    grid = np.geomspace(0.1, 30, 6)
    if is_classification:
        model = LogisticRegression(max_iter=1000)
        search = GridSearchCV(model, {"alpha": 1 / grid}, scoring="neg_log_loss")
    else:
        search = GridSearchCV(Ridge(), {"alpha": grid}, scoring="neg_mean_squared_error")
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=1), search)


def create_contestant(name, X, is_classification):
    """Return an estimator on one thread, and X in the form that it takes."""
    kind = "Classifier" if is_classification else "Regressor"
    if name in CONTESTANTS[:2]:
        options = {} if name == OURS else {"text_features": None}
        return getattr(kernpress, f"Kernel{kind}")(random_state=0, n_jobs=1, **options), X
    if name == "skrub":
        import skrub

        return skrub.tabular_pipeline(kind.lower()), X
    converted = tables.for_boosting(X, lambda column: column.astype(object))
    text_names = list(converted.columns[[dtype == "string" for dtype in X.dtypes]])
    if name not in (BASELINE, TEXT_CATBOOST):
        return create_linear_model(converted, text_names, is_classification), converted
    text_names = text_names if name == TEXT_CATBOOST else []
    categories = list(converted.select_dtypes(exclude=["number", "bool"]).columns.drop(text_names))
    model = getattr(catboost, f"CatBoost{kind}")(
        cat_features=categories,
        text_features=text_names or None,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    return model, converted


def measure_contestant(name, directory, table, is_classification, row_count):
    """Return the test loss, and the CPU seconds of the fit."""
    X, y, X_test, y_test = tables.split(directory, table, row_count)
    model, rows = create_contestant(name, pd.concat([X, X_test]), is_classification)
    start = time.process_time()
    model.fit(rows[: len(X)], y)
    seconds = time.process_time() - start
    return float(tables.loss(model, rows[len(X) :], y_test, is_classification)), seconds


def compare_contestants(args):
    index = pd.read_csv(args.directory / "index.csv", index_col="name")
    names = args.tables or [name for name in index.index if name.startswith("text_")]
    cache = json.loads(args.cache.read_text()) if args.cache and args.cache.exists() else {}
    results = []
    for contestant in dict.fromkeys([BASELINE, *args.contestants]):
        keys = [f"{contestant}/{name}/{args.rows}" for name in names]
        for key, name in zip(keys, names, strict=True):
            if key not in cache or contestant in CONTESTANTS[:2]:
                is_classification = index.task[name] != "regression"
                cache[key] = measure_contestant(
                    contestant, args.directory, name, is_classification, args.rows
                )
                print(key, cache[key], file=sys.stderr)
                if args.cache:
                    args.cache.write_text(json.dumps(cache))
        losses, seconds = np.array([cache[key] for key in keys]).T
        ratios = losses / [cache[f"{BASELINE}/{name}/{args.rows}"][0] for name in names]
        cells = zip(
            [*names, "geometric mean"],
            [*ratios, gmean(ratios)],
            [*seconds, gmean(seconds)],
            strict=True,
        )
        results.append({"": contestant} | {name: f"{r:.3f}, {s:.1f} s" for name, r, s in cells})
    timing.print_table(f"Loss over CatBoost's, and CPU time, on {args.rows:,} rows", results)


def generate_reviews(row_count, word_count):
    """Return a table with documents of Zipf-distributed words, whose effects add up to y."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (20_000, 6))
    words, effects = np.array(["".join(each) for each in letters]), rng.normal(size=len(letters))
    probabilities = 1 / np.arange(1, len(words) + 1)
    indices = rng.choice(len(words), (row_count, word_count), p=probabilities / probabilities.sum())
    X = pd.DataFrame({"x": rng.normal(size=row_count), "review": map(" ".join, words[indices])})
    return X, np.sin(X["x"]) + effects[indices].sum(1) / word_count**0.5 + rng.normal(
        size=len(X)
    ) / 2


def measure_size(row_count, word_count):
    """Return the cost of one fit and prediction. Needs Linux, and a fresh process."""
    X, y = generate_reviews(row_count, word_count)
    model = kernpress.KernelRegressor(random_state=0, n_jobs=1)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = timing.proc_field("/proc/self/status", "VmRSS"), time.process_time()
    model.fit(X, y)
    peak, middle = timing.proc_field("/proc/self/status", "VmHWM"), time.process_time()
    model.predict(X)
    return {
        "rows": f"{row_count:,}",
        "characters": f"{X['review'].str.len().sum():,}",
        "fit s": f"{middle - start:.1f}",
        "fit MB": (int(peak.split()[0]) - int(before.split()[0])) // 1000,
        "predict s": f"{time.process_time() - middle:.1f}",
        "text terms": len(model.model_.text.terms) if model.model_.text else 0,
    }


def measure_growth():
    """Print the time and memory of a fit at ten times the rows, and at ten times the words."""
    results = []
    for size in ((5000, 10), (50_000, 10), (5000, 100)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(measure_size, *size).result())
        print(results[-1], file=sys.stderr)
    timing.print_table("Growth with the number of characters", results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds index.csv and text_NAME.parquet")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    parser.add_argument("--growth", action="store_true", help=measure_growth.__doc__)
    args = parser.parse_args()
    timing.print_header(kernpress.show_config, ("catboost",))
    with threadpool_limits(1):
        measure_growth() if args.growth else compare_contestants(args)

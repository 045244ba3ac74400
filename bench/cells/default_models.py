"""Default models with leaves, text or an amount's loss, and their explanations and intervals."""

import os
from functools import cache, partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_tweedie_deviance, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import kernpress
from bench.cells.contest import OURS, Cell
from bench.suites import tables, text
from bench.support import datasets
from kernpress.kernels import RBF, Laplacian

TEST_ROWS, INTERVAL_LEVEL = 4000, 0.9
THREADS = os.process_cpu_count()
TWEEDIE_POWERS = {"gamma": 2.0, "tweedie": 1.5}


def generate_daily_table(n):
    """Return X and y with a slope, and an effect of each day on each of four routes."""
    rng = np.random.default_rng(0)
    day, route, load = rng.integers(365, size=n), rng.integers(4, size=n), rng.normal(size=n)
    X = pd.DataFrame({"load": load, "route": np.char.add("route ", route.astype(str))})
    X["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return X, load + rng.normal(size=(365, 4))[day, route] + 0.5 * rng.normal(size=n)


@cache
def create_contestants(kind, n):
    """Return each contestant's (estimator, rows, test rows), y and the test rows' y."""
    if kind == "text":
        X, y = text.generate_reviews(n + TEST_ROWS, 20)
        # CatBoost's text_features take a minute on 500 rows, so the peer is a linear model.
        features = make_column_transformer(
            (CountVectorizer(), "review"), (SplineTransformer(), ["x"])
        )
        models = {
            OURS: kernpress.KernelRegressor(random_state=0),
            "word counts + Ridge": make_pipeline(features, Ridge()),
        }
        entries = {name: (model, X[:n], X[n:]) for name, model in models.items()}
    else:
        X, y = {"leaves": generate_daily_table, "table": datasets.raw_table}[kind](n + TEST_ROWS)
        entries = tables.contestants(X[:n], X[n:], False, THREADS)
    if kind == "leaves":
        # With their defaults, neither peer finds the daily effects, and CatBoost is the slower.
        del entries["CatBoost"]
        entries["LightGBM"][0].set_params(n_estimators=1000, min_child_samples=5)
    return entries, y[:n], y[n:]


@cache
def fit_contestants(kind, n):
    """Return each contestant's (fitted model, test rows), and the test rows' y."""
    entries, y, y_test = create_contestants(kind, n)
    fitted = {name: (model.fit(X, y), X_test) for name, (model, X, X_test) in entries.items()}
    if kind == "leaves" and not fitted[OURS][0].model_.local_terms:
        raise RuntimeError(f"the default model of {n} rows must have local terms on leaves")
    return fitted, y_test


def create_fit_cell(kind, n):
    entries, y, y_test = create_contestants(kind, n)

    def fit_model(model, X, X_test):
        return model.fit(X, y), X_test

    calls = {name: partial(fit_model, *entry) for name, entry in entries.items()}
    return Cell(calls, lambda result: tables.loss(*result, y_test, False))


def create_prediction_cell(kind, n):
    fitted, y_test = fit_contestants(kind, n)
    calls = {name: partial(model.predict, X) for name, (model, X) in fitted.items()}
    return Cell(calls, partial(root_mean_squared_error, y_test))


def create_records_cell(n, row_count):
    """Predict from a list of dicts. CatBoost takes lists, so it is timed with that conversion."""
    fitted, y_test = fit_contestants("table", n)
    (model, X), (peer, peer_rows) = fitted[OURS], fitted["CatBoost"]
    records, peer_records = (each[:row_count].to_dict("records") for each in (X, peer_rows))
    calls = {
        OURS: partial(model.predict, records),
        "CatBoost": lambda: peer.predict([list(record.values()) for record in peer_records]),
    }
    return Cell(calls, partial(root_mean_squared_error, y_test[:row_count]))


def create_explanation_cell(kind, n, row_count):
    """Compare with the TreeSHAP of CatBoost, or of LightGBM where that is the only peer."""
    fitted, _ = fit_contestants(kind, n)
    name = "CatBoost" if "CatBoost" in fitted else "LightGBM"
    (model, X), (peer, peer_rows) = fitted[OURS], fitted[name]

    def explain_peer():
        if name == "LightGBM":
            return peer.predict(peer_rows[:row_count], pred_contrib=True)
        pool = catboost.Pool(peer_rows[:row_count], cat_features=peer.get_cat_feature_indices())
        return peer.get_feature_importance(pool, type="ShapValues", thread_count=THREADS)

    return Cell({OURS: partial(kernpress.explain, model, X[:row_count]), name: explain_peer})


def create_terms_cell(n, landmark_count):
    data = datasets.mixture(n, 12)
    kernel = 1.0 * RBF(gamma=0.1, columns=range(8)) + 1.0 * Laplacian(
        gamma=0.2, columns=range(8, 12)
    )
    model = kernpress.KernelRegressor(
        kernel, alpha=0.1, n_components=landmark_count, random_state=0
    )
    model.fit(data.X[:2000], data.y[:2000])
    Z, coefficients = model.landmarks_, model.dual_coef_

    def predict_block(X):
        squared = X[:, :8] @ (0.2 * Z[:, :8].T)
        squared -= 0.1 * np.sum(X[:, :8] ** 2, axis=1, keepdims=True)
        squared -= 0.1 * np.sum(Z[:, :8] ** 2, axis=1)
        absolute = cdist(0.2 * X[:, 8:], 0.2 * Z[:, 8:], "cityblock")
        return np.column_stack([np.exp(each) @ coefficients for each in (squared, -absolute)])

    calls = {
        OURS: partial(model.predict_terms, data.X),
        "NumPy": lambda: np.vstack([*map(predict_block, np.array_split(data.X, -(-n // 256)))]),
    }
    return Cell(
        calls, lambda terms: root_mean_squared_error(data.y, terms.sum(1) + model.intercept_)
    )


def create_interval_cell(n):
    """Compare by the interval score, with a Gaussian CatBoost and two LightGBM quantile models."""
    data, tail = datasets.mixture(n, 12), (1 - INTERVAL_LEVEL) / 2
    X, y = data.X_test[:TEST_ROWS], data.y_test[:TEST_ROWS]
    model = kernpress.KernelRegressor(uncertainty=True, random_state=0).fit(data.X, data.y)
    gaussian = catboost.CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        verbose=0,
        allow_writing_files=False,
        thread_count=THREADS,
    ).fit(data.X, data.y)
    quantile_models = [
        lightgbm.LGBMRegressor(objective="quantile", alpha=level, verbose=-1).fit(data.X, data.y)
        for level in (tail, 1 - tail)
    ]

    def predict_gaussian():
        means, variances = gaussian.predict(X, prediction_type="RMSEWithUncertainty").T
        return means[:, None] + np.outer(np.sqrt(variances), norm.ppf([tail, 1 - tail]))

    def compute_interval_score(bounds):
        lower, upper = bounds.T
        return np.mean(upper - lower + np.abs(y - np.clip(y, lower, upper)) / tail)

    calls = {
        OURS: partial(model.predict_interval, X, INTERVAL_LEVEL),
        "CatBoost": predict_gaussian,
        "LightGBM": lambda: np.column_stack([each.predict(X) for each in quantile_models]),
    }
    return Cell(calls, compute_interval_score)


def create_loss_cell(loss, n):
    data, power, rng = datasets.mixture(n, 12), TWEEDIE_POWERS[loss], np.random.default_rng(0)
    # A Tweedie amount is the sum of a Poisson number of gamma amounts.
    y, y_test = (
        rng.gamma(4, mean / 4) if loss == "gamma" else rng.gamma(rng.poisson(mean))
        for mean in (np.exp(data.y / 2), np.exp(data.y_test / 2))
    )
    models = {
        OURS: kernpress.KernelRegressor(loss=loss, random_state=0),
        "LightGBM": lightgbm.LGBMRegressor(objective=loss, verbose=-1),
    }
    calls = {name: partial(model.fit, data.X, y) for name, model in models.items()}
    return Cell(
        calls, lambda model: mean_tweedie_deviance(y_test, model.predict(data.X_test), power=power)
    )


def cells(options):
    for kind, sizes in (("leaves", (10_000, 30_000)), ("text", (500, 5000))):
        for n in sizes:
            yield f"{kind}, fit n={n}", partial(create_fit_cell, kind, n)
            yield f"{kind}, a batch n={n}", partial(create_prediction_cell, kind, n)
    for kind, n, row_count in (
        ("table", 1000, 10),
        ("table", 4000, 1000),
        ("leaves", 30_000, 200),
    ):
        yield (
            f"explain n={n} {kind} rows={row_count}",
            partial(create_explanation_cell, kind, n, row_count),
        )
    for n, row_count in ((1000, 10), (4000, TEST_ROWS)):
        yield f"list of dicts n={n} rows={row_count}", partial(create_records_cell, n, row_count)
    for n, s in ((200, 64), (20_000, 1024)):
        yield f"predict_terms n={n} s={s}", partial(create_terms_cell, n, s)
    for n in (1000, 8000):
        yield f"predict_interval n={n}", partial(create_interval_cell, n)
        for loss in TWEEDIE_POWERS:
            yield f"{loss} loss n={n}", partial(create_loss_cell, loss, n)

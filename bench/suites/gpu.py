"""Times and accuracy of device="cuda". Needs CuPy, and PyTorch for the baseline."""

import argparse
import statistics
import time
from pathlib import Path

import cupy
import numpy as np

import kernpress
from bench.support import datasets
from bench.support.datasets import letter
from bench.support.peers import EQUAL_ACCURACY
from bench.support.timing import print_header, print_table
from kernpress import KernelClassifier, KernelRegressor

BASELINE_ITERATIONS = 40
ROWS, TEST_ROWS, COLUMNS, LANDMARKS = 10_000_000, 200_000, 28, 16_384
# Bytes for the solver and a block, but not for X as well.
STREAMING_LIMIT = 24 * LANDMARKS**2 + (2500 << 20)


def generated(n, d):
    """Gaussian float32 rows in host memory, and a noisy sum of waves of unit variance."""
    rng = cupy.random.RandomState(0)
    X = rng.standard_normal((n + TEST_ROWS, d), dtype=np.float32)
    directions = rng.standard_normal((d, 8), dtype=np.float32) / np.float32(np.sqrt(d))
    y = cupy.sin(X @ directions + rng.uniform(0, 2 * np.pi, 8)).sum(axis=1)
    y += 0.3 * rng.standard_normal(len(y))
    X, y = X.get(), ((y - y.mean()) / y.std()).get()
    return datasets.Split(X[:n], y[:n], X[n:], y[n:])


def regressor(data, s, **params):
    n, d = data.X.shape
    given = {"kernel": "rbf", "gamma": 1 / d, "alpha": 1e-8 * n, "n_components": s}
    return KernelRegressor(**given | params, random_state=0, verbose=False, device="cuda")


def timed(call, repeats=1):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def fit_row(name, model, data, repeats=1, X=None):
    seconds = timed(lambda: model.fit(data.X if X is None else X, data.y), repeats)
    report = model.report_
    return {
        "fit": name,
        "seconds": f"{seconds:.2f}",
        "test RMSE": f"{data.rmse(model.predict(data.X_test)):.5f}",
        "solver": f"{len(model.landmarks_)} landmarks, {report.precision}, {model.n_iter_} its",
        "phases": " ".join(f"{phase} {value:.2f}" for phase, value in report.seconds.items()),
    }


def baseline_row(model, data, target):
    """Stops at the first iteration of equal accuracy. Testing for that is not charged."""
    import torch

    from bench.support.gpu_baseline import TiledFalkon

    chosen = np.random.default_rng(0).choice(len(data.X), model.n_components, replace=False)
    falkon = TiledFalkon(data.X[chosen], model.gamma, model.alpha)
    next(falkon.iterates(data.X[:100_000], data.y[:100_000]))
    seconds, errors, iterates = 0.0, [], falkon.iterates(data.X, data.y)
    while len(errors) < BASELINE_ITERATIONS and min(errors, default=np.inf) > target:
        torch.cuda.synchronize()
        start = time.perf_counter()
        coefficients = next(iterates)
        torch.cuda.synchronize()
        seconds += time.perf_counter() - start
        errors.append(data.rmse(falkon.predict(data.X_test, coefficients)))
    iterates.close()
    torch.cuda.empty_cache()
    return {
        "fit": "Falkon algorithm, tiled PyTorch",
        "seconds": f"{seconds:.2f}",
        "test RMSE": f"{min(errors):.5f}",
        "solver": f"{len(errors)} its" + ", short of equal accuracy" * (min(errors) > target),
        "phases": "RMSE by iteration: " + " ".join(f"{error:.4f}" for error in errors),
    }


def large(_):
    data = generated(ROWS, COLUMNS)
    model = regressor(data, LANDMARKS)
    rows = [fit_row("first in the process", model, data), fit_row("NumPy X", model, data, 3)]
    # Uniform landmarks, as the baseline has, so that it can reach the same error.
    even = regressor(data, LANDMARKS, landmarks="uniform")
    rows += [
        fit_row("CuPy X", model, data, 3, cupy.asarray(data.X)),
        fit_row("NumPy X, uniform landmarks", even, data, 3),
    ]
    pool = cupy.get_default_memory_pool()
    pool.set_limit(STREAMING_LIMIT)
    rows.append(fit_row("NumPy X, streamed", model, data, 3))
    pool.set_limit(0)
    target = (1 + EQUAL_ACCURACY) * data.rmse(even.predict(data.X_test))
    rows.append(baseline_row(even, data, target))
    print_table(f"{ROWS} x {COLUMNS}", rows)
    print(f"\npredict {ROWS} rows: {timed(lambda: model.predict(data.X), 3):.2f} s")


def sizes(_):
    data, wide = generated(ROWS, COLUMNS), generated(1_000_000, 784)
    tuned = KernelRegressor(random_state=0, verbose=False, device="cuda")
    rows = [
        fit_row("50,000 landmarks", regressor(data, 50_000), data),
        fit_row("float64", regressor(data, LANDMARKS, precision="float64"), data),
        fit_row("matern32", regressor(data, LANDMARKS, kernel="matern32"), data),
        fit_row("all defaults", tuned, data),
        fit_row("1,000,000 x 784", regressor(wide, LANDMARKS), wide),
    ]
    print_table(f"{ROWS} x {COLUMNS} unless it says otherwise", rows)


def exact(_):
    data, rows = generated(1_000_000, 8), []
    given = regressor(data, "all", kernel="matern32", alpha=1.0)
    tuned = regressor(data, "all", kernel="matern32", gamma="auto", alpha="auto")
    for name, model in [("given parameters", given), ("with tuning", tuned)]:
        rows.append(fit_row(name, model, data))
    print_table("matern32 on every row of 1,000,000 x 8", rows)


def sets(directory):
    rows = []

    def compare(name, settings, model, data, error):
        row = {"set": name, "settings": settings}
        errors = []
        for device in ("cpu", "cuda"):
            model.set_params(device=device, random_state=0, verbose=False)
            if device == "cuda":
                model.fit(data.X, data.y)  # compiles for this set's columns
            row[f"{device} seconds"] = f"{timed(lambda: model.fit(data.X, data.y)):.2f}"
            errors.append(error(model.predict(data.X_test)))
            row[f"{device} error"] = f"{errors[-1]:.5f}"
        rows.append(row | {"difference": f"{errors[1] / errors[0] - 1:+.2%}"})

    for name, spec in datasets.SETS.items():
        data, raw = (datasets.load(name, directory, standardise=flag) for flag in (True, False))
        alpha = spec.alpha(len(data.X))
        given = KernelRegressor("rbf", gamma=spec.gamma, alpha=alpha, n_components=2048)
        compare(name, "given", given, data, data.rmse)
        compare(name, "defaults", KernelRegressor(), raw, raw.rmse)
    if directory is not None:
        data = datasets.Split(*letter(directory))
        compare("letter", "defaults", KernelClassifier(), data, lambda p: np.mean(p != data.y_test))
    print_table("Test RMSE, or the error rate for letter", rows)


def main():
    parts = {part.__name__: part for part in (large, sizes, exact, sets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="of NAME.npz files; else generated")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print_header(kernpress.show_config)
    device_name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{device_name}, CuPy {cupy.__version__}")
    for part in arguments.parts:
        parts[part](arguments.data)

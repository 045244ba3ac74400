"""The progressive bound beside held-out bounds at several splits, over the target's variance."""

import argparse
import sys
from pathlib import Path

import numpy as np
from sklearn.base import clone

import kernpress
from bench.support import datasets, timing

TRAINING_SHARES = (0.5, 0.65, 0.8, 0.9)


def measure(name, directory):
    data = datasets.load(name, directory, standardise=False)
    estimator = kernpress.KernelRegressor(random_state=0, verbose=False)
    # Only protein and pol have repeated rows. Taking them for separate draws is an assumption.
    claim = {"repeats": "independent"}
    _, fit_seconds = timing.timed(lambda: clone(estimator).fit(data.X, data.y))
    found, seconds = timing.timed(lambda: kernpress.certify(estimator, data.X, data.y, **claim))

    # No range is known. The holdouts get certify's, and the same order, in which it was set by
    # rows that they train on, but for a few at the smallest share.
    order = np.argsort(np.random.default_rng(0).permutation(len(data.y)))
    X, y, held = data.X[order], np.clip(data.y, *found.y_range)[order], {}
    for share in TRAINING_SHARES:
        cut = int(share * len(y))
        model = clone(estimator).fit(X[:cut], y[:cut])
        held[share] = kernpress.certify_holdout(
            model, X[cut:], y[cut:], y_range=found.y_range, **claim
        )
    best = min(held, key=lambda share: held[share].risk_bound)
    errors = [data.rmse(each.model.predict(data.X_test)) ** 2 for each in (found, held[0.8])]
    return {
        "set": name,
        "bound": f"{found.risk_bound:.4f}",
        "best holdout": f"{held[best].risk_bound:.4f} at {best:.0%}",
        "test MSE": f"{errors[0]:.4f}",
        "over the 80% model's": f"{errors[0] / errors[1]:.3f}",
        "time over a fit's": f"{seconds / fit_seconds:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="of NAME.npz files; else generated")
    parser.add_argument("--sets", nargs="*", choices=datasets.SETS, default=list(datasets.SETS)[:6])
    args = parser.parse_args()

    timing.print_header(kernpress.show_config)
    rows = []
    for name in args.sets:
        rows.append(measure(name, args.directory))
        print(*rows[-1].values(), file=sys.stderr)
    timing.print_table("Against clipped targets, at delta = 0.05", rows)

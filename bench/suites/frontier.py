"""Draw test error against fitting time for kernpress and its peers: the README's picture."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from catboost import CatBoostRegressor
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

import kernpress
from bench.support import datasets, peers, timing

GIVEN, TUNED, BOOSTING = "kernpress, given parameters", "kernpress, self-tuned", "CatBoost"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES = {
    GIVEN: {"color": "#0072B2", "marker": "o", "linewidth": 2.5},
    TUNED: {"color": "#0072B2", "marker": "*", "markersize": 15, "linestyle": ""},
    "blocked NumPy": {"color": "#E69F00", "marker": "s"},
    "Falkon": {"color": "#009E73", "marker": "^"},
    "scikit-learn": {"color": "#CC79A7", "marker": "D", "label": "Nystroem + Ridge"},
    BOOSTING: {"color": "#555555", "marker": "x", "linestyle": "--"},
}
COUNT_STYLE = {"xytext": (-4, -11), "textcoords": "offset points", "ha": "right", "fontsize": 8}
TREES = (100, 300, 1000, 3000)


class Point(NamedTuple):
    name: str
    size: int  # landmarks or trees; 0 where the fit chooses
    seconds: float
    rmse: float


def load(name, args, *, standardise):
    data = datasets.load(name, args.directory, standardise=standardise)
    return replace(data, X=data.X[: args.rows], y=data.y[: args.rows])


def fit(estimator, data):
    return estimator.fit(data.X, data.y).predict


def on_landmarks(data, spec, s):
    """The kernel methods, on the same landmarks and with the same parameters."""
    landmarks = datasets.draw_landmarks(data.X, s)
    problem = peers.Problem(data, landmarks, spec.gamma, spec.alpha(len(data.X)))
    ours = kernpress.KernelRegressor(
        "rbf",
        gamma=problem.gamma,
        alpha=problem.alpha,
        landmarks=landmarks,
        fit_intercept=False,  # the peers have no unpenalised intercept; y is centred
        random_state=0,
    )
    # Falkon runs the fewest iterations that match the error of this direct solve.
    direct = problem.rmse(peers.fit_numpy(problem))
    return {GIVEN: partial(fit, ours, data)} | peers.contestants(problem, direct)


def measure(standard, raw, spec, sizes, repeats):
    calls = {
        (name, s): call for s in sizes for name, call in on_landmarks(standard, spec, s).items()
    }
    calls[TUNED, 0] = partial(fit, kernpress.KernelRegressor(random_state=0, verbose=False), raw)
    for trees in TREES:
        boosting = CatBoostRegressor(iterations=trees, verbose=0, allow_writing_files=False)
        calls[BOOSTING, trees] = partial(fit, boosting, raw)

    seconds, predictors = timing.race(calls, repeats)
    points = []
    for (name, size), predict in predictors.items():
        data = raw if name in (TUNED, BOOSTING) else standard
        points.append(Point(name, size, seconds[name, size], data.rmse(predict(data.X_test))))
    return points


def draw(ax, title, points):
    for name, style in STYLES.items():
        if own := [point for point in points if point.name == name]:
            seconds, errors = [p.seconds for p in own], [p.rmse for p in own]
            ax.plot(seconds, errors, **{"label": name, "markersize": 5} | style)
    for point in points:
        if point.name == GIVEN:
            ax.annotate(f"{point.size:,}", (point.seconds, point.rmse), **COUNT_STYLE)
    ax.set(title=title, xscale="log", xlabel="seconds to fit")
    ax.margins(x=0.12)
    ax.set_ylim(0, 1.1 * max(point.rmse for point in points))
    ax.xaxis.set(
        major_locator=LogLocator(), major_formatter="{x:g}", minor_formatter=NullFormatter()
    )
    ax.grid(alpha=0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="of NAME.npz files; else generated")
    parser.add_argument(
        "--out", type=Path, default="docs/img/frontier.png", help="the picture to write"
    )
    # Of the six sets, boosting does worst on the first and best on the second.
    parser.add_argument("--sets", nargs="+", choices=datasets.SETS, default=["kin40k", "bike"])
    parser.add_argument("--landmarks", nargs="+", type=int, default=[256, 512, 1024, 2048])
    parser.add_argument("--rows", type=int, help="the most training rows; default: all")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    timing.print_header(kernpress.show_config, ("falkon", "torch") if peers.falkon else ())
    if not peers.falkon:
        print("\nFalkon is not importable and is left out.")
    figure = Figure(figsize=(4.6 * len(args.sets), 4.2), layout="constrained")
    axes = figure.subplots(1, len(args.sets), squeeze=False)[0]
    for name, ax in zip(args.sets, axes, strict=True):
        label = name if args.directory else f"generated like {name}"
        print(f"timing {label}", file=sys.stderr)
        standard, raw = (load(name, args, standardise=flag) for flag in (True, False))
        points = measure(standard, raw, datasets.SETS[name], args.landmarks, args.repeats)
        title = "{}: {:,} rows, {} columns".format(label, *raw.X.shape)
        draw(ax, title, points)
        rows = [
            {
                "fit": point.name,
                "landmarks or trees": point.size or "auto",
                "seconds": f"{point.seconds:.3f}",
                "test RMSE": f"{point.rmse:.4f}",
            }
            for point in points
        ]
        timing.print_table(f"{title}; median of {args.repeats}", rows)

    axes[0].set_ylabel("test RMSE / standard deviation of y")
    figure.legend(loc="outside lower center", handles=axes[0].lines, ncols=3, frameon=False)
    figure.savefig(args.out, dpi=130)

"""The compression bound against the Rademacher bound, as the norm bound B grows."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq

from bench.paper import rows as paper_rows
from kernpress import CompressedKernelRegressor, theory

EPSILON, DELTA, LN10 = 0.1, 0.05, np.log(10)
DECAYS = {
    "decay $i^{-2}$": theory.PolynomialDecay(2),
    "decay $i^{-4}$": theory.PolynomialDecay(4),
    "decay $e^{-i}$": theory.ExponentialDecay(),
}
DECADES = np.linspace(0, 40, 81)
ROWS, FITTED_BOUNDS = 1_000_000, 10.0 ** np.arange(0, 9, 2)


def decades_needed(decades, decay=None):
    """log10 of the rows that suffice at B = 10^decades; without a decay, by Rademacher."""
    options = {"delta": DELTA, "log_norm_bound": decades * LN10}
    if decay is None:
        return theory.log_rademacher_sample_size(EPSILON, **options) / LN10
    return theory.sample_size(EPSILON, decay=decay, **options).log_n / LN10


def draw_sample_sizes(ax):
    ax.plot(DECADES, [decades_needed(b) for b in DECADES], "k", label="Rademacher")
    for label, decay in DECAYS.items():
        ax.plot(DECADES, [decades_needed(b, decay) for b in DECADES], label=f"Theorem 18, {label}")
        even = brentq(lambda b, law: decades_needed(b, law) - decades_needed(b), 0, 100, (decay,))
        print(f"{label}: wins from B = 10^{even:.1f}, at 10^{decades_needed(even):.1f} rows")
    ax.set(title=f"Rows for an excess risk of {EPSILON}", xlabel="log₁₀ B", ylabel="log₁₀ rows")


def draw_fitted_gaps(ax):
    X = paper_rows.one_arc(2 * ROWS, 3, 0)
    y = paper_rows.relu_labels(X)
    gaps = []
    for bound in FITTED_BOUNDS:
        model = CompressedKernelRegressor(
            epsilon=EPSILON, norm_bound=bound, n_jobs=1, random_state=0
        ).fit(X[:ROWS], y[:ROWS])
        training, test = ((model.predict(X) - y) ** 2).reshape(2, ROWS).mean(axis=1)
        size = len(model.support_) + model.n_bits_
        # Theorem 7 fixes the size beforehand, so delta is shared among all the sizes it could be.
        compression = theory.compression_gap(ROWS, size=size, delta=DELTA / ROWS, loss=training)
        rademacher = theory.rademacher_gap(ROWS, delta=DELTA, log_norm_bound=np.log(bound))
        gaps.append((compression, rademacher))
        print(
            f"B = {bound:g}: {len(model.support_)} landmarks, {model.n_bits_} bits, Theorem 7 "
            f"{compression:.3g}, Rademacher {rademacher:.3g}, measured {test - training:.1e}"
        )
    compression, rademacher = np.transpose(gaps)
    ax.loglog(FITTED_BOUNDS, rademacher, "k", label="Rademacher")
    ax.loglog(FITTED_BOUNDS, compression, "o-C2", label="Theorem 7, at the fitted size")
    ax.axhline(1, color="grey", linestyle=":", label="says nothing above this")
    ax.set(title="A million rows on one arc", xlabel="B", ylabel="bound on risk − training error")


def bounds():
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8))
    for ax, draw in zip(axes, (draw_sample_sizes, draw_fitted_gaps), strict=True):
        draw(ax)
        ax.legend()
    return figure

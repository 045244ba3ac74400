"""Eigenvalue decay of the real sets, and what decay does to the size of Algorithm 1's output."""

import matplotlib.pyplot as plt
import numpy as np

import kernpress
from bench.paper import rows as paper_rows
from bench.support import datasets
from kernpress import theory

SPECTRUM_ROWS, SPECTRUM_LANDMARKS = 10_000, 1000
WINDOWS = ((2, 20), (20, 200))

ROWS, NORM_BOUND, DELTA = 2000, 10, 0.05
# Under about 0.002, float64 cannot honour the paper's schedule.
EPSILONS = np.array([0.3, 0.1, 0.03, 0.01, 0.003])
# Smaller eigenvalues of K/n are too near rounding to set a decay's constant.
EIGENVALUE_FLOOR = 1e-13
# Each is rows, their columns, and the decay that they follow.
DECAYS = {
    "Arcs, decay $i^{-4}$": (paper_rows.arcs, 101, paper_rows.polynomial_envelope),
    "One arc, decay $e^{-i}$": (paper_rows.one_arc, 10, paper_rows.exponential_envelope),
    "Whole sphere, 10 columns": (paper_rows.whole_sphere, 10, None),
}


def spectra(directory):
    figure, axes = plt.subplots(2, 4, figsize=(11, 5.2), sharex=True, sharey=True)
    for ax, (name, spec) in zip(axes.flat, datasets.SETS.items(), strict=False):
        X = datasets.load(name, directory).X[:SPECTRUM_ROWS]
        kernels = {
            "rbf": (X, spec.gamma),
            "composed": (X / np.linalg.norm(X, axis=1, keepdims=True), 1.0),
        }
        for kernel, (rows, gamma) in kernels.items():
            found = kernpress.spectrum(
                rows,
                kernel=kernel,
                gamma=gamma,
                n_components=SPECTRUM_LANDMARKS,
                n_jobs=1,
                random_state=0,
            )
            i = np.arange(1, len(found.eigenvalues) + 1)
            (line,) = ax.loglog(i, found.eigenvalues, label=kernel)
            ax.fill_between(i, found.lower, found.probable_upper, color=line.get_color(), alpha=0.2)
            rates = (f"{found.fit_decay('polynomial', w).rate:.1f} over {w}" for w in WINDOWS)
            print(name, kernel, "p =", *rates, f"resolved {found.n_resolved}")
        ax.loglog(i, i**-1.0, "k:", linewidth=1, label="$i^{-1}$")
        ax.loglog(i, i**-4.0, "k--", linewidth=1, label="$i^{-4}$")
        ax.set(title=name if directory else f"stand-in for {name}", ylim=(1e-8, 1))
    axes.flat[-1].axis("off")
    axes.flat[-1].legend(*axes.flat[0].get_legend_handles_labels(), loc="center")
    figure.supxlabel("index i")
    figure.supylabel("eigenvalue of K/n, with its 95% bracket")
    return figure


def measured_sizes(X, y, kind):
    """Landmarks and bits for each epsilon."""
    options = {"norm_bound": NORM_BOUND, "delta": DELTA, "n_jobs": 1, "random_state": 0}
    models = [
        kernpress.CompressedKernelRegressor(epsilon=epsilon, schedule=kind, **options).fit(X, y)
        for epsilon in EPSILONS
    ]
    return np.array([(len(model.support_), model.n_bits_) for model in models]).T


def predicted_sizes(decay, kind):
    """Theorem 14's d, and Lemma 15's order of bits without its constant or its ln(d/delta)."""
    ball = {"log_norm_bound": np.log(NORM_BOUND), "n": ROWS}
    etas = [theory.schedule(epsilon, kind=kind, **ball).log_eta for epsilon in EPSILONS]
    d = np.exp([theory.log_effective_dimension(decay, log_eta=eta) for eta in etas])
    return d, d * np.log2(np.sqrt(ROWS) * NORM_BOUND * d / EPSILONS**4)


def sizes():
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, sharey="row")
    print("epsilon", *EPSILONS)
    for column, (title, (draw, d, envelope)) in zip(axes.T, DECAYS.items(), strict=True):
        X = draw(ROWS, d, 0)
        eigenvalues = np.linalg.eigvalsh(kernpress.gram(X, kernel="composed", gamma=1.0)) / ROWS
        decay = envelope and envelope(eigenvalues[eigenvalues > EIGENVALUE_FLOOR][::-1])
        print(title, decay or "")
        for kind, colour in (("tight", "C0"), ("paper", "C1")):
            measured = measured_sizes(X, paper_rows.relu_labels(X), kind)
            curves = {kind: (measured, "o-")}
            if decay:
                curves[f"{kind}, predicted rate"] = (predicted_sizes(decay, kind), "--")
            for label, ((landmarks, bits), style) in curves.items():
                print(f"  {label}: landmarks {np.rint(landmarks)}, bits {np.rint(bits)}")
                for ax, values in zip(column, (landmarks, bits), strict=True):
                    ax.loglog(EPSILONS, values, style, color=colour, label=label)
        column[0].axhline(ROWS, color="black", linestyle=":", linewidth=1, label="every row")
        column[0].set(title=title)
        column[1].set(xlabel="ε")
    axes[0, 0].set_ylabel("landmarks")
    axes[1, 0].set_ylabel("bits")
    axes[0, 0].invert_xaxis()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure

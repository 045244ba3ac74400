"""Excess risk against n, for Algorithm 1 and for a network trained by gradient descent."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from bench.paper import rows as paper_rows
from kernpress.networks import NetworkClass

SIZES, TEST_ROWS, COLUMNS, SEEDS = (60, 200, 600, 2000), 2000, 10, 3
EPSILON = 0.05
# Each is a class, the teacher's width, and the error allowed to the embedding. At depth 2, an error
# of 0.1 already needs a B that float64 cannot honour.
TEACHERS = {
    "Single ReLU": (NetworkClass("relu"), 1, 0.03),
    "ReLU network, 2 × 8": (NetworkClass("relu", depth=2), 8, 0.15),
    "Sigmoid network, 1 × 4": (NetworkClass("sigmoid", T=4), 4, 0.01),
}
ROWS = {
    "Arcs, $i^{-4}$": paper_rows.arcs,
    "One arc, $e^{-i}$": paper_rows.one_arc,
    "Whole sphere": paper_rows.whole_sphere,
}
STYLES = {"Algorithm 1": "o-C0", "MLP": "s-C1", "mean of the labels": "k:"}


def learners(embedding, depth, seed):
    mlp = MLPRegressor(
        hidden_layer_sizes=(64,) * depth,
        batch_size=32,
        learning_rate_init=3e-3,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=15,
        max_iter=1000,
        random_state=seed,
    )
    return (
        embedding.learner(EPSILON, y_range=paper_rows.Y_RANGE, n_jobs=1, random_state=seed),
        TransformedTargetRegressor(mlp, transformer=StandardScaler()),
        DummyRegressor(),
    )


def learning_curves(draw, networks, width, embedding, seed):
    """Excess risks of shape (learners, sizes), and the rows Algorithm 1 keeps of the most."""
    X = draw(SIZES[-1] + TEST_ROWS, COLUMNS, seed)
    # With the rows' own seed, the teacher's weights would line up with their axes.
    clean = networks.draw(COLUMNS, width, positive=True, random_state=SEEDS + seed)(X)
    y = paper_rows.noisy(clean, seed)

    def excess(model, n):
        # The noise has mean zero, so this is the risk minus the teacher's.
        return np.mean((model.fit(X[:n], y[:n]).predict(X[-TEST_ROWS:]) - clean[-TEST_ROWS:]) ** 2)

    models = learners(embedding, networks.depth, seed)
    return [[excess(model, n) for n in SIZES] for model in models], len(models[0].support_)


def risks():
    figure, axes = plt.subplots(3, 3, figsize=(10, 7), sharex=True, sharey=True)
    for column, (title, (networks, width, error)) in zip(axes.T, TEACHERS.items(), strict=True):
        embedding = networks.embed(error)
        print(f"{title}: B = {embedding.norm_bound:.3g}, ε₀ = {embedding.error:.2g}")
        for ax, (name, draw) in zip(column, ROWS.items(), strict=True):
            runs = [learning_curves(draw, networks, width, embedding, s) for s in range(SEEDS)]
            curves, kept = (np.array(part) for part in zip(*runs, strict=True))
            print(f"  {name}: keeps {kept} of {SIZES[-1]}")
            for (label, style), seeds in zip(STYLES.items(), curves.swapaxes(0, 1), strict=True):
                middle = np.median(seeds, axis=0)
                (line,) = ax.loglog(SIZES, middle, style, markersize=4, label=label)
                band = {"color": line.get_color(), "alpha": 0.12, "linewidth": 0}
                ax.fill_between(SIZES, seeds.min(axis=0), seeds.max(axis=0), **band)
                print(f"    {label}:", *(f"{value:.1e}" for value in middle))
        column[0].set_title(title)
        column[-1].set_xlabel("training rows n")
    for ax, name in zip(axes[:, 0], ROWS, strict=True):
        ax.set_ylabel(f"{name}\nexcess risk")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

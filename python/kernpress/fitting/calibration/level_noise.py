"""Estimates the noise scale of each level of a categorical column, by empirical Bayes.

The prior over scales is a histogram that EM fits to all levels. Unlike a Gaussian prior, it lets a
few levels be far noisier than the rest, while the rest share one precise estimate.
"""

import numpy as np
from scipy.special import softmax

from kernpress._types import Floats, Indices
from kernpress.model.error_bars import LevelEffects


def _compute_losses(ratios: Floats, scales: Floats, max_ratio: float) -> Floats:
    """Return the gamma loss r + ln(scale) of r = ratios / scale, logarithmic in r > `max_ratio`."""
    ratios = ratios / scales
    tails = max_ratio * np.log(np.maximum(ratios / max_ratio, 1))
    return np.asarray(np.log(scales) + np.minimum(ratios, max_ratio) + tails)


def _sum_by_label(labels: Indices, values: Floats) -> Floats:
    return np.column_stack([np.bincount(labels, column) for column in values.T])


def _compute_held_out_losses(
    errors: Floats, weights: Floats, labels: Indices, units: Indices, grid: Floats, max_ratio: float
) -> Floats:
    """Return the (n, g) loss of each scale in `grid` on each row's level, without the row's unit.

    If the model fits a level's mean, its m errors sum to about 0, so each holds −1 / (m − 1) of
    every other. That share of the held-out row's error is removed, or it would predict itself.
    """
    losses = weights[:, None] * _compute_losses(np.abs(errors)[:, None], grid, max_ratio)
    held_out = _sum_by_label(labels, losses)[labels] - _sum_by_label(units, losses)[units]
    # 1 if each level's errors sum to 0, and 0 if they are uncorrelated.
    sizes = np.bincount(labels)[labels]
    squares = np.sum(errors**2)
    centring = np.clip(
        (squares - np.sum(np.bincount(labels, errors) ** 2))
        / (np.sum(errors[sizes > 1] ** 2) or 1),
        0,
        1,
    )
    order = np.argsort(labels, kind="stable")
    positions, starts = np.argsort(order), np.searchsorted(labels[order], labels)
    # In a larger level, even an error at the cap adds less than half a typical one to the others.
    max_size = int(2 * max_ratio)
    for offset in range(1, max_size):
        partners = order[starts + (positions - starts + offset) % sizes]
        rows = np.flatnonzero((offset < sizes) & (sizes <= max_size) & (units[partners] != units))
        partners, shares = partners[rows], centring / (sizes[rows] - 1)
        residuals = np.abs(errors[partners] + shares * errors[rows])
        ratios = residuals / np.sqrt(np.maximum(1 - shares**2, np.finfo(float).eps))
        corrected = _compute_losses(ratios[:, None], grid, max_ratio)
        held_out[rows] += (weights[partners] * (1 - shares))[:, None] * corrected - losses[partners]
    return np.asarray(held_out)


def _fit_level_scales(
    codes: Floats,
    errors: Floats,
    weights: Floats,
    clusters: Indices,
    max_ratio: float,
    iteration_count: int = 4,
) -> tuple[Floats, Floats, Floats] | None:
    """Return the levels, their log scales, and each row's log scale without its own cluster.

    `errors` (n,) are standardised held-out errors. An unseen level has a scale of 1.
    Returns None unless the scales lower the held-out loss by more than its standard error.
    """
    errors = errors / (np.abs(errors).mean() or 1)
    magnitudes = np.abs(errors)
    levels, labels = np.unique(codes, return_inverse=True)
    cluster_labels = np.unique(clusters, return_inverse=True)[1]
    units = np.unique(cluster_labels * len(levels) + labels, return_inverse=True)[1]
    # The model's fit to a level ties its errors together: two rows give a single difference, which
    # is 0 for near-duplicates. So a level of m rows counts as m − 2 errors.
    weights = weights * np.maximum(1 - 2 / np.bincount(labels), 0)[labels]
    # Scales from 1/64 to 64 in steps of 19%, which is below the sampling error of 16 rows.
    grid = 2.0 ** np.linspace(-6, 6, 49)
    losses = weights[:, None] * _compute_losses(magnitudes[:, None], grid, max_ratio)
    level_losses = _sum_by_label(labels, losses)
    held_out_losses = _compute_held_out_losses(errors, weights, labels, units, grid, max_ratio)
    # One pseudo-level with a Laplace distribution of log scales keeps every scale possible.
    hyperprior = softmax(-2 * np.abs(np.log(grid)))
    prior, scales = hyperprior, np.ones(len(codes))
    for _ in range(iteration_count):
        # π/2 − 1 is the dispersion for Gaussian errors.
        dispersion = max(np.var(np.minimum(magnitudes / scales, max_ratio)), np.pi / 2 - 1)
        likelihoods = softmax(-level_losses / dispersion, axis=1)
        for _ in range(len(grid)):
            counts = prior * np.einsum("lg,l->g", likelihoods, 1 / (likelihoods @ prior))
            prior = (counts + hyperprior) / (len(levels) + 1)
        scales = softmax(np.log(prior) - held_out_losses / dispersion, axis=1) @ grid
    gains = _compute_losses(magnitudes, np.ones(1), max_ratio)
    gains = np.bincount(units, weights * (gains - _compute_losses(magnitudes, scales, max_ratio)))
    if gains.sum() <= np.sqrt(gains @ gains):
        return None
    level_scales, mean_scale = likelihoods @ (prior * grid) / (likelihoods @ prior), prior @ grid
    return levels, np.log(level_scales / mean_scale), np.log(scales / mean_scale)


def fit_level_effects(
    codes_by_column: dict[int, Floats],
    errors: Floats,
    weights: Floats,
    clusters: Indices,
    rows: Indices,
    max_ratio: float,
) -> tuple[Floats, Floats]:
    """Return a table of (column, code, log factor), and each error's held-out sum of log factors.

    Errors with the same label in `rows` are duplicates, and count once.
    """
    _, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
    offsets, tables = np.zeros(len(firsts)), [np.empty((0, 3))]
    for column, codes in codes_by_column.items():
        residuals = errors[firsts] / np.exp(offsets)
        if fitted := _fit_level_scales(
            codes[firsts], residuals, weights[firsts], clusters[firsts], max_ratio
        ):
            levels, log_scales, held_out_log_scales = fitted
            tables.append(np.column_stack([np.full(len(levels), column), levels, log_scales]))
            offsets += held_out_log_scales
    return np.vstack(tables), offsets[inverse]


def stack_level_effects(tables: list[Floats]) -> LevelEffects | None:
    """Combine one table per output, whose rows are (column, code, log factor)."""
    stacked = np.vstack(tables)
    if not len(stacked):
        return None
    keys, indices = np.unique(stacked[:, :2], axis=0, return_inverse=True)
    log_factors = np.zeros((len(keys), len(tables)))
    log_factors[indices, np.repeat(range(len(tables)), list(map(len, tables)))] = stacked[:, 2]
    return LevelEffects(keys[:, 0].astype(np.intp), keys[:, 1].copy(), log_factors)

"""Removes sentinel values from the targets, for solvers whose outputs share the row weights."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kernpress.data.ngrams import take_documents
from kernpress.data.targets import Targets
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.selection import MAX_SEPARATE_KERNELS
from kernpress.fitting.result import FitResult
from kernpress.fitting.sentinels import (
    compute_sentinel_limits,
    find_weighted_sentinels,
    warn_of_sentinels,
)
from kernpress.fitting.training_data import Dataset


def find_sentinel_targets(dataset: Dataset) -> NDArray[np.bool_]:
    """Return which targets (n, k) are sentinel values, or were imputed by an earlier fit."""
    is_sentinel = find_weighted_sentinels(dataset.targets)
    return is_sentinel if dataset.is_imputed is None else is_sentinel | dataset.is_imputed


def remove_sentinels(
    dataset: Dataset, config: FitConfig, fit: Callable[[Dataset, FitConfig], FitResult]
) -> Dataset:
    """Give no weight to rows whose targets are all sentinels, and impute the other sentinels.

    A target is imputed by a `fit` of its output without it. Adding a target that equals a fit's own
    prediction does not change that fit, so under the same hyperparameters it is left out.
    """
    if config.alphas is not None or config.is_classification:
        return dataset
    table, weights, is_flat, _ = targets = dataset.targets
    limits = compute_sentinel_limits(targets.select_weighted_rows())
    dataset = replace(dataset, sentinel_limits=limits)
    if not (is_missing := find_sentinel_targets(dataset)).any():
        return dataset
    if dataset.is_imputed is None:
        warn_of_sentinels(table, is_missing)
    weights = ~is_missing.all(axis=1) * (1.0 if weights is None else weights)
    table = np.where(is_missing, np.nanmedian(np.where(is_missing, np.nan, table), axis=0), table)
    dataset = replace(dataset, targets=Targets(table, weights, is_flat))
    is_missing[weights == 0] = False
    if not is_missing.any():
        return dataset

    sample = replace(dataset, chunks=None, is_imputed=None)
    config = replace(config, uncertainty=False, is_incremental=False, y_range=None)
    rows, outputs, imputed = sample.rows, np.flatnonzero(is_missing.any(axis=0)), table.copy()
    # A kernel for each of many outputs would be slow, so they share one, learned on the medians.
    if pilot := len(outputs) > MAX_SEPARATE_KERNELS and fit(sample, config):
        rows = rows.with_kernel(pilot.model.kernel)
    models = {}
    for output in outputs.tolist():
        missing = np.flatnonzero(is_missing[:, output])
        known = Targets(table[:, [output]], weights * ~is_missing[:, output])
        if pilot:
            config = replace(config, alphas=pilot.alphas[[output]], is_kernel_fixed=True)
        models[output] = model = fit(replace(sample, rows=rows, targets=known), config).model
        imputed[missing, output] = model.compute_scores(
            rows.X[missing],
            rows.threads,
            config.uses_gpu,
            take_documents(dataset.documents, missing),
        )[:, 0]
    targets = Targets(imputed, weights, is_flat)
    models = {j: replace(model, posterior=None) for j, model in models.items() if dataset.chunks}
    return replace(dataset, targets=targets, is_imputed=is_missing, imputation_models=models)

"""Posteriors for the outputs that have missing targets.

All outputs of a fit share the row weights, so a missing target is imputed. That leaves the mean
unchanged, but would make the variance that of an observed target. An *incomplete* output therefore
has a posterior of its own, in which its missing targets have no weight.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.model.model import Model
from kernpress.model.posterior import LandmarkPosterior, Posterior, RowPosterior

# The factor on the weight of a missing target. A row's noise variance is alpha over its weight, so
# it must be positive. This makes the noise far exceed the signal at the smallest tuned alpha.
_MISSING_WEIGHT_FACTOR = 1e-30
# A sample of this many rows per landmark overestimates the posterior variance by about 1/16.
_MAX_ROWS_PER_LANDMARK = 16


def match_landmarks(rows: LocalRows, landmarks: Landmarks) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the index of the landmark that equals each row, and whether there is one."""
    hashes, landmark_hashes = rows.fingerprints(), rows.at_landmarks(landmarks).fingerprints()
    order = np.argsort(landmark_hashes)
    labels = order[np.searchsorted(landmark_hashes[order[:-1]], hashes)]
    return labels, landmark_hashes[labels] == hashes


def select_output_rows(rows: LocalRows, output: int, is_missing: NDArray[np.bool_]) -> LocalRows:
    """Return `rows` with the targets of one output, and no weight where `is_missing` (n, k)."""
    factors = np.where(is_missing[:, output], _MISSING_WEIGHT_FACTOR, 1)
    targets = np.ascontiguousarray(rows.selected_targets()[:, [output]])
    return rows.with_targets(targets, rows.selected_weights() * factors)


def find_missing_targets(posterior: RowPosterior) -> NDArray[np.bool_]:
    """Return which of the posterior's targets (s, k) are imputed."""
    weights = posterior.map_outputs(lambda each: np.outer(each.weights, np.ones(len(each.alphas))))
    return np.asarray(weights < np.finfo(float).eps * posterior.weights[:, None])


def _exclude_held_rows(
    posterior: RowPosterior, landmarks: Landmarks, rows: LocalRows, observed: LocalRows
) -> Posterior:
    """Scale each landmark's weight by the share of its rows' weight that is in `observed`."""
    labels, is_matched = match_landmarks(rows, landmarks)

    def sum_by_landmark(values: Floats) -> Floats:
        return np.asarray(np.bincount(labels, values * is_matched, landmarks.size), float)

    weights = observed.selected_weights()
    totals, observed_totals = sum_by_landmark(rows.selected_weights()), sum_by_landmark(weights)
    shares = np.divide(observed_totals, totals, out=np.ones_like(totals), where=totals > 0)
    means = posterior.targets[:, 0].copy()
    sums = sum_by_landmark(weights * observed.selected_targets()[:, 0])
    np.divide(sums, observed_totals, out=means, where=(shares > np.finfo(float).eps) & (shares < 1))
    return replace(posterior, weights=posterior.weights * shares, targets=means[:, None])


def _exclude_summed_rows(
    posterior: LandmarkPosterior, landmarks: Landmarks, rows: LocalRows, observed: LocalRows
) -> Posterior:
    """Sum the normal equations again, over `observed`. `rows` may be a sample of the fit's."""
    sample = observed.subsample(_MAX_ROWS_PER_LANDMARK * landmarks.size)
    share = observed.selected_weights().sum() / rows.selected_weights().sum()
    normal, sums, _ = sample.add_to_normal_equations(
        landmarks, posterior.prior_root, 0 * posterior.normal, 0 * posterior.sums
    )
    scale = share * posterior.sums[-1] / sums[-1]
    return replace(posterior, normal=scale * normal, sums=scale * sums)


def add_incomplete_outputs(model: Model, rows: LocalRows, is_missing: NDArray[np.bool_]) -> Model:
    """Return `model` with a posterior for each output with a target that `is_missing` (n, k)."""
    posterior, incomplete = model.posterior, {}
    assert posterior is not None
    for j in np.flatnonzero(is_missing.any(axis=0)).tolist():
        single, observed = posterior.select_output(j), select_output_rows(rows, j, is_missing)
        if isinstance(single, RowPosterior):
            incomplete[j] = _exclude_held_rows(single, model.landmarks, rows, observed)
        else:
            assert isinstance(single, LandmarkPosterior)
            observed = replace(observed, selection=rows.source_rows()[~is_missing[:, j]])
            incomplete[j] = _exclude_summed_rows(single, model.landmarks, rows, observed)
    return replace(model, posterior=posterior.with_incomplete_outputs(incomplete))

"""Rows that stand for the training data, taken from what a model already holds."""

import numpy as np

from kernpress._types import Floats, Points
from kernpress.inspection.terms import densify_rows
from kernpress.model.model import Model

# The rows of the default background. The time of an explanation is at most linear in them.
BACKGROUND_SIZE = 32
# The rows whose distribution the background matches. Their mean has a standard error of 3% of
# a standard deviation, and their kernel matrix takes milliseconds.
MAX_SAMPLED_ROWS = 1024


def has_representative_landmarks(model: Model) -> bool:
    """Return whether the landmarks resemble rows of X. A linear model's may be unit vectors."""
    return model.kernel.name not in ("linear", "precomputed")


def sample_rows(points: Points) -> Points:
    """Return at most MAX_SAMPLED_ROWS of `points`, in random order."""
    return points[np.random.default_rng(0).permutation(points.shape[0])[:MAX_SAMPLED_ROWS]]


def select_background(model: Model, threads: int) -> Floats:
    """Return representative landmarks or, for a linear model, the origin."""
    if not has_representative_landmarks(model):
        return np.zeros((1, model.columns.count))
    return select_representative_rows(model, model.landmarks.points, threads)


def select_representative_rows(model: Model, points: Points, threads: int) -> Floats:
    """Return BACKGROUND_SIZE of `points`, whose means of smooth functions are near those of all.

    This is kernel herding under the sum of the model's kernel and the inner product of its scores,
    so the mean score of the rows is close to that of `points`.
    """
    rows = model.create_rows(sample_rows(points), threads)
    sample = rows.as_landmarks(rows.X)
    if sample.size <= BACKGROUND_SIZE:
        return densify_rows(sample.points)
    scores = model.compute_raw_scores(sample.points, threads)
    scores = (scores - scores.mean(axis=0)) / np.where(np.ptp(scores, 0), np.ptp(scores, 0), 1)
    gram = np.zeros((sample.size, sample.size))
    kernel_matrix = rows.kernel_matrix(sample)
    for matrix in (kernel_matrix, scores @ scores.T):
        means = matrix.mean(axis=0)
        centered = matrix - means - means[:, None] + means.mean()
        gram += centered / (centered.trace() or 1)
    # The change in the squared norm of the sum of the selected rows' centred features.
    increments, selected = gram.diagonal().copy(), []
    for _ in range(BACKGROUND_SIZE):
        selected.append(index := increments.argmin())
        increments += 2 * gram[index]
        increments[index] = np.inf
    return densify_rows(sample.points[selected])

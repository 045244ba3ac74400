"""Inverse link functions, which convert raw scores to class probabilities or to means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, log_softmax, softmax

from kernpress._types import Floats

# exp(±700) is finite and positive in float64.
MAX_LOG = 700.0


def expand_binary_scores(scores: Floats) -> Floats:
    """Return one column per class. A binary model stores only the second; the first is 0."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


@dataclass(frozen=True, eq=False)
class Softmax:
    """The link of a classifier whose rows have exactly one of `classes`."""

    classes: NDArray[Any]
    temperature: float

    name = "softmax"

    def predict_labels(self, scores: Floats) -> NDArray[Any]:
        return np.asarray(self.classes[expand_binary_scores(scores).argmax(axis=1)])

    def compute_probabilities(self, scores: Floats) -> Floats:
        return np.asarray(softmax(expand_binary_scores(scores) / self.temperature, axis=1))

    def compute_log_probabilities(self, scores: Floats) -> Floats:
        return np.asarray(log_softmax(expand_binary_scores(scores) / self.temperature, axis=1))


class Sigmoids(Softmax):
    """The link of a multilabel classifier, with an independent probability for each class."""

    name = "sigmoids"

    def predict_labels(self, scores: Floats) -> NDArray[Any]:
        return (scores > 0).astype(np.int64)

    def compute_probabilities(self, scores: Floats) -> Floats:
        return np.asarray(expit(scores / self.temperature))

    def compute_log_probabilities(self, scores: Floats) -> Floats:
        return np.asarray(log_expit(scores / self.temperature))


@dataclass(frozen=True)
class Exp:
    """The link of a model whose raw scores are the logarithms of its predictions.

    An observation's variance is proportional to mean ** `variance_power`.
    """

    variance_power: float = 1.0

    name = "exp"

    @staticmethod
    def compute_means(scores: Floats) -> Floats:
        """Return exp(scores), clipped so that it is finite and positive."""
        return np.exp(np.clip(scores, -MAX_LOG, MAX_LOG))


def compute_observation_variances(
    link: Softmax | Exp | None, means: Floats, score_variances: Floats, noise: Floats
) -> Floats:
    """Return the variances of new observations, from those of the raw scores (the delta method)."""
    if isinstance(link, Exp):
        return np.asarray(means**2 * score_variances + means**link.variance_power * noise)
    return score_variances + noise

"""Raw scores on the CPU, from landmarks and coefficients that are packed once for each model."""

from collections.abc import Callable

import numpy as np

from kernpress._types import Floats, Points
from kernpress.backends.local import local_rows
from kernpress.backends.passes import create_sum_predictor, predictor
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula, Sum, Term

# predict(points, threads), which returns (n, k) scores.
type Predictor = Callable[[Points, int], Floats]

# The fused loop multiplies each term by the coefficients. With more outputs, it is faster to add
# up the terms first.
MAX_FUSED_OUTPUTS = 32
_SINGLE_FACTOR_NAMES = {"linear", "matern12", "matern32", "matern52"}


def is_fusable(term: Term) -> bool:
    """Whether cpp/kernpress/predict evaluates `term`, as one formula of one summed distance."""
    names = {factor.name for factor in term.factors}
    if len(term.factors) == 1 and names <= _SINGLE_FACTOR_NAMES:
        return True
    return names <= {"laplacian", "categorical"} or names <= {"rbf", "categorical"}


def create_predictor(
    kernel: Formula | Sum, landmarks: Landmarks, coefficients: Floats, precision: str
) -> Predictor:
    """Return the Predictor of `coefficients`, which are (s + 1, k) with the intercept last."""
    can_fuse = isinstance(kernel, Sum) and coefficients.shape[1] <= MAX_FUSED_OUTPUTS
    fused_terms = tuple(filter(is_fusable, kernel.terms)) if can_fuse else ()
    if not fused_terms:
        predict = predictor(landmarks)
        return lambda points, threads: predict(
            local_rows(points, kernel, threads, like=landmarks), coefficients, precision
        )
    predict_fused = create_sum_predictor(Sum(fused_terms), landmarks, coefficients, precision)
    if not (other_terms := tuple(term for term in kernel.terms if not is_fusable(term))):
        return predict_fused
    without_intercept = np.vstack([coefficients[:-1], np.zeros_like(coefficients[-1])])
    predict_others = create_predictor(Sum(other_terms), landmarks, without_intercept, precision)
    return lambda points, threads: predict_fused(points, threads) + predict_others(points, threads)

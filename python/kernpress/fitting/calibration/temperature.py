"""The factor on one fit's scores that minimises their log loss, by Newton's method."""

import numpy as np

from kernpress._types import Floats

# Convergence is quadratic, so the error after a relative step of this size is about its square.
_STEP_TOLERANCE = 1e-4
# Bisection alone would narrow a range of seven decades to that tolerance in 18 steps.
_MAX_STEPS = 50


def solve_logit_scale(
    scores: Floats, shares: Floats, target: float, is_joint: bool, bounds: tuple[float, float]
) -> float:
    """Return the w in `bounds` at which Σ shares·E[score] is closest to `target`.

    The expectation is under the probabilities of the logits w·scores, where `scores` is (m, k): a
    softmax if `is_joint`, and otherwise a sigmoid for each column. The difference from `target` is
    the derivative of a log loss in w, and the variance of the score is its second derivative.
    """
    # With a row for each class, the sums over classes are elementwise.
    if is_joint:
        by_class = np.ascontiguousarray(scores.T)
    else:
        by_class = np.stack([np.zeros(scores.size), scores.ravel()])
        shares = np.repeat(shares, scores.shape[1])
    maxima = by_class.max(axis=0)
    shifted, target = by_class - maxima, target - np.sum(shares * maxima)
    squares = shifted**2
    low, high = bounds
    spread = np.sqrt(np.sum(shares * squares.mean(axis=0)))
    scale = float(np.clip(2 / (spread or 1), low, high))
    for _ in range(_MAX_STEPS):
        odds = np.exp(scale * shifted)
        totals = odds.sum(axis=0)
        means, mean_squares = (np.einsum("ji,ji->i", odds, v) / totals for v in (shifted, squares))
        derivative = np.sum(shares * means) - target
        low, high = (scale, high) if derivative < 0 else (low, scale)
        with np.errstate(all="ignore"):
            proposal = np.clip(
                scale - derivative / np.sum(shares * (mean_squares - means**2)), *bounds
            )
        previous, scale = scale, float(proposal if low <= proposal <= high else np.sqrt(low * high))
        if abs(scale - previous) <= _STEP_TOLERANCE * previous:
            break
    return scale

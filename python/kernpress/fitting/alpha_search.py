"""A line search over alpha, on a logarithmic grid."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernpress._types import Floats

# The ratio between neighbouring alphas. A finer grid lowers the RMSE by under 0.5%.
_GRID_RATIO = 10**0.5
# The search crosses at most this many consecutive alphas that make no difference.
_MAX_FLAT_STEPS = 3
# A relative decrease of the RMSE that justifies another solve.
_MIN_GAIN_PER_STEP = 1e-3
# A relative decrease of the RMSE that justifies factoring for one output's own alpha.
_MIN_GAIN_OF_OWN_ALPHA = 0.02
# For standardised targets, a smaller RMSE is rounding error.
_MIN_RMSE = 1e-7
# In units of a row's weight times its kernel value. The factorisation's own shift is this large.
_MIN_RELATIVE_ALPHA = 1e-13
# In the same units. With a larger alpha, the model is a constant.
_MAX_RELATIVE_ALPHA = 1e8
# If the outputs' errors differ by more than this factor, their best alphas are far apart.
_MAX_ERROR_RATIO = 10


class BestAlphas(NamedTuple):
    alphas: Floats  # one per entry of the errors
    rmse: float  # their geometric mean there


def pool_errors(errors: Floats) -> float:
    """Return the geometric mean of the outputs' RMSEs."""
    return float(np.exp(np.log(np.maximum(errors, _MIN_RMSE)).mean()))


def search_alphas(
    compute_errors: Callable[[float], Floats], start: float, unit: float
) -> BestAlphas:
    """Minimise the RMSEs that `compute_errors` returns for one alpha.

    The outputs share the largest alpha that is about best on average, unless their own is notably
    better. `unit` is a typical row's weight times its kernel value.
    """
    log_errors: dict[float, Floats] = {}

    def evaluate(alpha: float) -> Floats:
        errors = np.nan_to_num(compute_errors(alpha), nan=np.inf)
        log_errors[alpha] = np.log(np.maximum(errors, _MIN_RMSE))
        return log_errors[alpha]

    def is_worthwhile(gains: Floats) -> bool:
        return bool(gains.mean() > _MIN_GAIN_PER_STEP or gains.max() > _MIN_GAIN_OF_OWN_ALPHA / 2)

    def search_direction(ratio: float, min_flat_gain: float, min_last_alpha: float = 0) -> None:
        alpha, flat_steps = start * ratio, 0
        while (
            flat_steps < _MAX_FLAT_STEPS
            and _MIN_RELATIVE_ALPHA < alpha / unit < _MAX_RELATIVE_ALPHA
        ):
            gains = np.min(list(log_errors.values()), axis=0) - evaluate(alpha)
            if not is_worthwhile(gains) and alpha >= min_last_alpha:
                flat_steps += 1 if gains.mean() > min_flat_gain else _MAX_FLAT_STEPS
            alpha *= ratio

    # The start suits the least noisy output. A far noisier one may need an alpha as large as its
    # noise variance, beyond a range where its error is erratic.
    first = evaluate(start)
    is_heterogeneous = first.max() > first.min() + np.log(_MAX_ERROR_RATIO)
    noise_variance = np.exp(2 * min(0, first.max())) if is_heterogeneous else 0
    # A larger alpha is better conditioned, so search upwards first, across flat regions too. If
    # the first step up costs nothing, a step down would gain nothing.
    search_direction(_GRID_RATIO, -_MIN_GAIN_PER_STEP, noise_variance * unit)
    if is_worthwhile(log_errors.get(start * _GRID_RATIO, np.inf) - first):
        search_direction(1 / _GRID_RATIO, _MIN_GAIN_PER_STEP)

    alphas = np.array(sorted(log_errors, reverse=True))
    table = np.array([log_errors[alpha] for alpha in alphas])
    means = table.mean(axis=1)
    shared = np.argmax(means <= means.min() + _MIN_GAIN_PER_STEP / 2)
    has_own = table.min(axis=0) < table[shared] - _MIN_GAIN_OF_OWN_ALPHA
    best = np.where(has_own, table.argmin(axis=0), shared)
    return BestAlphas(alphas[best], pool_errors(np.exp(table[best, range(len(best))])))

"""Arithmetic for quantities that may not fit in a float."""

import math
import sys

_LOG_LARGEST = math.log(sys.float_info.max)


def exp_or_inf(log_value: float) -> float:
    return math.exp(log_value) if log_value < _LOG_LARGEST else math.inf

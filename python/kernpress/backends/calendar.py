"""The fields of dates, in array arithmetic, for the runtimes that cannot call the core."""

from collections.abc import Callable
from typing import Any


def compute_calendar_fields(seconds: Any, floor: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return each CalendarField of cpp/kernpress/kernels/feature.hpp, which explains the steps."""

    def wrap(values: Any, period: int) -> Any:
        return values - period * floor(values / period)

    days = floor(seconds / 86400)
    quarters = 4 * floor(wrap(4 * (days + 719468) + 3, 146097) / 4) + 3
    since_march = floor(wrap(quarters, 1461) / 4)
    month = floor((5 * since_march + 2) / 153)
    day = since_march - floor((153 * month + 2) / 5) + 1
    return wrap(seconds, 86400) / 3600, wrap(days + 3, 7), day, 31 * wrap(month + 2, 12) + day

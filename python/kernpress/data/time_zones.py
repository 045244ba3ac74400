"""Time zones, which a model stores by name: an IANA key, or a fixed offset such as `+01:00`."""

import datetime as dt
import re
import zoneinfo
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from kernpress._types import Floats

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
DAY_SECONDS = 86400
# Timestamps from the year 2 to the year 9998, which Python's datetime can hold in every zone.
MIN_TIMESTAMP, MAX_TIMESTAMP = -62_100_000_000, 253_300_000_000
# `list_transitions` covers the years 1900 to 2200, in steps shorter than any season of a zone.
TRANSITION_SEARCH = range(-2_208_988_800, 7_258_118_400, 6 * DAY_SECONDS)

_OFFSET = re.compile(r"(?:UTC)?([-+]\d\d:\d\d(?::\d\d)?)")


class Instant(float):
    """Seconds since 1970 UTC of a time that has a time zone, unlike a naive time."""

    zone: str  # its IANA key, or "" if only the offset is known
    offset: float  # seconds east of UTC

    @classmethod
    def from_datetime(cls, moment: dt.datetime) -> Self:
        instant = cls((moment - EPOCH).total_seconds())
        instant.zone = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", "")
        instant.offset = (moment.utcoffset() or dt.timedelta()).total_seconds()
        return instant


@lru_cache(64)
def find_zone(name: str) -> dt.tzinfo | None:
    """Return the time zone with this name, or None if this machine knows none."""
    try:
        if match := _OFFSET.fullmatch(name):
            return dt.time.fromisoformat(f"00:00{match[1]}").tzinfo
        return dt.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except ValueError, OSError, zoneinfo.ZoneInfoNotFoundError:
        return None


def compute_offset(timestamp: float, zone: dt.tzinfo | None) -> float:
    """Return the zone's offset from UTC, in seconds, at a time in seconds since 1970 UTC."""
    moment = EPOCH + dt.timedelta(seconds=min(max(timestamp, MIN_TIMESTAMP), MAX_TIMESTAMP))
    return (moment.astimezone(zone or dt.UTC).utcoffset() or dt.timedelta()).total_seconds()


@lru_cache(64)
def list_transitions(zone: dt.tzinfo | None) -> tuple[list[float], list[float]]:
    """Return the increasing timestamps from which each of the zone's offsets holds, and those."""
    starts, offsets = [float(TRANSITION_SEARCH[0])], [compute_offset(TRANSITION_SEARCH[0], zone)]
    for low, high in pairwise(TRANSITION_SEARCH):
        if (offset := compute_offset(high, zone)) != offsets[-1]:
            while high - low > 1:
                middle = (low + high) // 2
                is_after = compute_offset(middle, zone) == offset
                low, high = (low, middle) if is_after else (middle, high)
            starts.append(high)
            offsets.append(offset)
    return starts, offsets


def compute_offsets(timestamps: Floats, zone: dt.tzinfo | None) -> Floats:
    """Return `compute_offset` of each timestamp."""
    starts, offsets = list_transitions(zone)
    result = np.take(offsets, np.searchsorted(starts, timestamps, "right") - 1)
    is_outside = (timestamps < TRANSITION_SEARCH[0]) | (timestamps > TRANSITION_SEARCH[-1])
    result[is_outside] = [compute_offset(each, zone) for each in timestamps[is_outside].tolist()]
    return result


def infer_zone(instants: Iterable[Instant]) -> str:
    """Return the name of a time zone in which all `instants` have their offsets, or else "UTC".

    Text such as a CSV file keeps only the offsets, which change with daylight saving time.
    """
    instants = list(instants)
    names, offsets = {each.zone for each in instants}, {each.offset for each in instants}
    if len(names) == 1 and (name := names.pop()) and find_zone(name):
        return name
    if len(offsets) == 1:
        return dt.timezone(dt.timedelta(seconds=offsets.pop())).tzname(None)
    # A random order rejects a wrong zone after a few instants.
    shuffled = [instants[i] for i in np.random.default_rng(0).permutation(len(instants))]
    for name in sorted(zoneinfo.available_timezones()):
        zone = find_zone(name)
        if "/" in name and all(compute_offset(each, zone) == each.offset for each in shuffled):
            return name
    return "UTC"

"""One job, done by kernpress and by its peers."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.support import peers, timing

OURS = "kernpress"
# A call is repeated until it has had this much time, and at least thrice unless it is slow.
ENOUGH_SECONDS, SLOW_SECONDS = 0.3, 3.0


@dataclass(frozen=True)
class Cell:
    # The first peer sets the accuracy to reach.
    calls: dict[str, Callable]
    # Of a call's result; smaller is better. Without it, all results count as equal.
    error: Callable | None = None
    target: float = 1.0  # the least speed-up that passes
    headline: bool = False  # whether it counts in the geometric mean


@dataclass(frozen=True)
class Tunable:
    """A peer that is first told the error to reach, off the clock. It gives None if it cannot."""

    call_for: Callable[[float], Callable | None]


@dataclass(frozen=True)
class Timed:
    """What a call returns if it has timed itself."""

    seconds: float
    result: object


@dataclass(frozen=True)
class Outcome:
    seconds: float
    error: float
    peer: str  # the fastest that is as accurate as the first, or as kernpress
    peer_seconds: float
    peer_error: float
    accurate: bool
    target: float
    headline: bool

    @property
    def speed_up(self):
        return self.peer_seconds / self.seconds

    @property
    def faults(self):
        return ["speed"] * (self.speed_up < self.target) + ["error"] * (not self.accurate)


def measure(call, error_of, worst_error=float("inf")):
    """The median seconds and the error. A call that is too inaccurate is not repeated."""
    time.sleep(timing.SETTLE_SECONDS)
    times, error = [], None
    while sum(times) < ENOUGH_SECONDS or (len(times) < 3 and times[0] < SLOW_SECONDS):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if isinstance(result, Timed):
            return result.seconds, error_of(result.result)
        if (
            error is None
            and not (error := float(error_of(result)) if error_of else 0) <= worst_error
        ):
            break
    return statistics.median(times), error


def run(cell):
    (first, first_call), *others = (item for item in cell.calls.items() if item[0] != OURS)
    seconds, error = measure(cell.calls[OURS], cell.error)
    found = {first: measure(first_call, cell.error)}
    reference, margin = found[first][1], 1 + peers.EQUAL_ACCURACY
    worst = margin * max(reference, error)
    for name, call in others:
        if call := call.call_for(reference) if isinstance(call, Tunable) else call:
            found[name] = measure(call, cell.error, worst)
    peer = min((name for name in found if found[name][1] <= worst), key=found.get)
    accurate = error <= margin * reference
    return Outcome(seconds, error, peer, *found[peer], accurate, cell.target, cell.headline)

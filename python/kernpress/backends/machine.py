"""How many threads and how much memory a call may use."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import joblib
import psutil

from kernpress.backends import extension

# More threads than this for each processor only slow a fit, and enough of them abort OpenMP.
MAX_THREADS_PER_CPU = 4
# Bytes granted without asking the system, which would take longer than so small a fit.
ALWAYS_AVAILABLE = 16 << 20
# What a fit takes beside its matrices: the BLAS's buffers, and each thread's tiles and panels.
_WORKSPACE, _THREAD_WORKSPACE = 64 << 20, 8 << 20
# The core caches up to this much freed memory, which the system still counts as used.
_CACHED = 128 << 20
# The address space that glibc's malloc reserves for each thread.
_ARENA = 64 << 20
_PROC = Path("/proc/self")

# The thread count of the call in progress, since threads need memory too.
_threads = ContextVar("threads", default=1)


@functools.lru_cache(maxsize=8)
def _count_usable_cpus(*cache_key: int | None) -> int:
    # joblib also knows container quotas, but reads files to learn them, so its result is cached.
    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Threads for one call: None follows every limit in force, and -1 means all processors."""
    default = extension.core.default_threads()
    # Both follow the affinity, unless OMP_NUM_THREADS or PYTHON_CPU_COUNT respectively fixes them.
    cpus = _count_usable_cpus(default, os.process_cpu_count())
    if n_jobs is None:
        n_jobs = min(default, cpus)
    _threads.set(
        max(1, cpus + 1 + n_jobs) if n_jobs < 0 else min(n_jobs, MAX_THREADS_PER_CPU * cpus)
    )
    return _threads.get()


def _find(path: Path, pattern: str) -> list[Any]:
    """Matches from the start of a line. Other systems lack these files, or may not show them."""
    try:
        return re.findall(f"(?m)^{pattern}", path.read_text(errors="replace"))
    except OSError:
        return []


def _cgroup_room() -> Iterator[int]:
    """Bytes left under each limit from this process's cgroup up to the root, in v2 and v1."""
    # Above memory.high the kernel throttles the process, which then swaps or barely advances.
    for controller, mount, limit_file, held in (
        ("", "cgroup2 ", "memory.max", "anon|shmem"),
        ("", "cgroup2 ", "memory.high", "anon|shmem"),
        ("memory", r"cgroup .*\bmemory\b", "memory.limit_in_bytes", "total_rss|total_shmem"),
    ):
        groups = _find(_PROC / "cgroup", rf"\d+:(?:[^:]*,)?{controller}(?:,[^:]*)?:(.*)")
        mounts = _find(_PROC / "mountinfo", rf"\S+ \S+ \S+ (\S+) (\S+) .* - {mount}")
        for group, (root, point) in itertools.product(map(Path, groups), mounts):
            inside = group.relative_to(root) if group.is_relative_to(root) else Path()
            for directory in (point / part for part in (inside, *inside.parents)):
                for limit in _find(directory / limit_file, r"\d+"):
                    # All its processes count, but not the file cache, which the kernel reclaims.
                    used = _find(directory / "memory.stat", rf"(?:{held}) (\d+)")
                    yield int(limit) - sum(map(int, used))


def _ulimit_room() -> Iterator[int]:
    """Bytes left under `ulimit -v` and `-d`, less what threads yet to start will reserve."""
    limits = dict(_find(_PROC / "limits", r"Max (address space|data size|stack size) +(\d+)"))
    stack = int(limits.get("stack size", 8 << 20))
    for name, field, arena in (("address space", "VmSize", _ARENA), ("data size", "VmData", 0)):
        if name in limits:
            # Each thread that has run has a malloc arena: a mapping that ends at a 64 MiB boundary.
            arenas = len(_find(_PROC / "maps", r"\w+-\w+[048c]000000 ---p 00000000 00:00 "))
            started = max(0, arenas - (threading.active_count() - 1))
            used = 1024 * int(_find(_PROC / "status", rf"{field}:\s*(\d+)")[0])
            yield int(limits[name]) - used - max(0, _threads.get() - 1 - started) * (stack + arena)


def _room() -> int:
    """Bytes for large arrays, without swapping or passing any limit."""
    free = min([psutil.virtual_memory().available, *_cgroup_room(), *_ulimit_room()])
    return int(max(0, free - _WORKSPACE - _threads.get() * _THREAD_WORKSPACE))


def available_bytes() -> int:
    """What a fit may plan on: `require_bytes` will still grant it once the fit is under way."""
    return max(ALWAYS_AVAILABLE, _room() - _CACHED)


def cache_bytes(values: int, needed: int) -> int:
    """The most memory for keeping so many kernel values, beside the bytes `needed`."""
    if 4 * values <= ALWAYS_AVAILABLE:
        return 2 * ALWAYS_AVAILABLE
    # Only a quarter, since the other jobs of a grid search see the same memory as free.
    return max(0, available_bytes() - needed) // 4


# Set during a fit on a GPU, which then holds the solver's matrices: gives the bytes free there.
gpu_bytes: ContextVar[Callable[[], int] | None] = ContextVar("gpu_bytes", default=None)


def require_bytes(
    needed: int, what: str, advice: Callable[[], str], gpu: Callable[[], int] | None = None
) -> None:
    """Refuse at once what the system would only refuse by killing the process."""
    if needed > ALWAYS_AVAILABLE and needed > (available := (gpu or _room)()):
        raise MemoryError(
            f"{what} needs {needed} bytes ({needed / 2**30:.2f} GiB), "
            f"but {available / 2**30:.2f} GiB are available{' on the GPU' if gpu else ''}: "
            f"{advice()}"
        )

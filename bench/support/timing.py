"""Timing and reporting shared by the Python benchmarks."""

import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

# Idle BLAS and OpenMP threads spin for up to 0.2 s and would slow whoever runs next.
SETTLE_SECONDS = 0.3


def timed(call, *arguments):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def race(calls, repeats):
    """Map each name in `calls` to its median seconds, and to its last result.

    Calls take turns, so that a drift in the machine's speed reaches all alike.
    """
    seconds, results = {name: [] for name in calls}, {}
    for _ in range(repeats):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            results[name] = call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def proc_field(path, key):
    """Read a `key: value` line of a Linux /proc file; None where there is none."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.split(":", 1)[1].strip() for line in lines if line.startswith(key)), None)


def _peak_bytes(prepare, *arguments):
    call = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = proc_field("/proc/self/status", "VmRSS")
    call()
    return 1024 * (
        int(proc_field("/proc/self/status", "VmHWM").split()[0]) - int(before.split()[0])
    )


def peak_bytes(prepare, *arguments):
    """The most memory that the call `prepare(*arguments)` adds. Needs Linux.

    It runs in a fresh process, where no freed pages can be reused unseen.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_bytes, prepare, *arguments).result()


def print_header(show_config, extra_packages=()):
    """Print hardware, versions and thread pools; `show_config` adds the instruction set."""
    processor = proc_field("/proc/cpuinfo", "model name") or platform.machine()
    packages = ("numpy", "scipy", "scikit-learn", *extra_packages)
    print("```")
    print(f"{processor}, {os.cpu_count()} logical CPUs, {platform.system()}")
    print(f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages), sep=", ")
    for pool in threadpool_info():
        details = (pool.get(key) for key in ("prefix", "version", "architecture"))
        print(*filter(None, details), f"({pool['num_threads']} threads)")
    show_config()
    print("```", flush=True)


def print_table(title, rows):
    """Print dicts that share their keys as a Markdown table."""
    lines = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths, strict=False)), "|", flush=True)

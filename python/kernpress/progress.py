"""The progress bar of a long fit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from tqdm import tqdm

_QUIET_SECONDS = 3


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's own thread would outlive the fit


class Progress:
    """Does nothing without a bar."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar

    def reach(self, fraction: float, activity: str) -> None:
        if self._bar is not None:
            self._bar.set_description_str(activity, refresh=False)
            self._bar.update(max(0, fraction - self._bar.n))

    def tick(self) -> None:
        """The core calls this as it works, which keeps the clock running."""
        if self._bar is not None:
            self._bar.update(0)


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or getattr(sys.stderr, "isatty", bool)()


@contextmanager
def progress_bar(verbose: Any) -> Iterator[Progress]:
    """With "auto", the bar appears after a few seconds, and only where a person would see it."""
    auto = isinstance(verbose, str) and verbose == "auto"
    if not (auto or isinstance(verbose, Integral | np.bool_)):
        raise ValueError(f"verbose must be 'auto', True or False, got {verbose!r}")
    if not (_is_watched() if auto else verbose):
        yield Progress()
        return
    layout = "{percentage:3.0f}%|{bar}| {elapsed} {desc}"
    delay = _QUIET_SECONDS if auto else 0
    with _Bar(total=1.0, bar_format=layout, delay=delay, miniters=0) as bar:
        progress = Progress(bar)
        yield progress
        progress.reach(1, "done")

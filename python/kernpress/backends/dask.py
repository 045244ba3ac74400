"""Rows spread over Dask's workers. Each pass is one task a worker, over all the chunks it holds."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.backends import extension
from kernpress.backends.local import LocalRows
from kernpress.backends.machine import thread_count
from kernpress.backends.passes import Sums
from kernpress.backends.records import Kernel, Landmarks
from kernpress.extras import require
from kernpress.progress import Progress

# Tries at one pass. By default, Dask too gives a task up after it has lost four workers.
_ATTEMPTS = 4


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "to_delayed")


def _client() -> Any:
    """None under Dask's local schedulers."""
    scheduler = require("dask.base", "dask").get_scheduler()
    owner = getattr(scheduler, "__self__", None)
    return owner if hasattr(owner, "who_has") else None


def _worker_threads(n_jobs: int | None) -> int:
    """A pass is its worker's only task, and takes as many threads as the worker was given."""
    try:
        given = sys.modules["distributed"].get_worker().state.nthreads
    except KeyError, ValueError:
        return thread_count(n_jobs)
    return int(min(given, thread_count(-1 if n_jobs is None else n_jobs)))


def _run(
    work: Callable[..., Any], kernel: Kernel, n_jobs: int | None, worker_index: int, *parts: Any
) -> Any:
    """`parts` alternates chunks, whose first item is X, and their (targets, weights)."""
    blocks: Any = [chunk[0] for chunk in parts[::2]]
    targets, weights = (
        None if column[0] is None else np.concatenate(column)
        for column in zip(*parts[1::2], strict=True)
    )
    return work(
        LocalRows(blocks, kernel, _worker_threads(n_jobs), targets, weights),
        worker_index,
        sum(map(len, blocks)),
    )


@dataclass(frozen=True, eq=False)
class DaskRows(Sums):
    """The part of the core's `Rows` that a solve on given landmarks uses."""

    chunks: Sequence[Any]  # persisted, each a tuple that starts with its block of X
    targets: Sequence[Any]  # persisted beside them, each (targets, weights)
    sizes: Sequence[int]  # of the chunks
    near: LocalRows  # a sample in this process, with the same kernel and outputs
    n_jobs: int | None

    @property
    def kernel(self) -> Kernel:
        return self.near.kernel

    @property
    def threads(self) -> int:
        return self.near.threads

    @property
    def progress(self) -> Progress:
        return self.near.progress

    def with_kernel(self, kernel: Kernel) -> DaskRows:
        return replace(self, near=self.near.with_kernel(kernel))

    def _each_worker(self, work: Callable[[LocalRows, int, int], Any]) -> Iterable[Any]:
        """work(rows, the worker's index, its row count), one result at a time."""
        pairs = list(zip(self.chunks, self.targets, strict=True))
        if (client := _client()) is None:
            task = require("dask", "dask").delayed(_run)
            yield task(
                work, self.kernel, self.n_jobs, 0, *(p for pair in pairs for p in pair)
            ).compute()
            return
        distributed = require("distributed", "dask")
        held = [[distributed.futures_of(part)[0] for part in pair] for pair in pairs]
        # Asked at every pass: the chunks of a lost worker are computed again elsewhere.
        homes = client.who_has([pair[0] for pair in held])
        groups: dict[str, list[Any]] = defaultdict(list)
        for pair in held:
            # A chunk that several workers hold goes to the one with the fewest so far.
            holders = sorted(homes.get(pair[0].key) or [""])
            groups[min(holders, key=lambda home: len(groups.get(home, ())))] += pair
        left = dict(enumerate(groups.items()))
        for retries in reversed(range(_ATTEMPTS)):
            try:
                # `work` holds the landmarks and maybe an s-by-s whitener, too much for a task's
                # graph. With no timeout, scattering waits for a worker as a task would.
                sent = client.scatter(work, hash=False, timeout=math.inf)
                tasks = {
                    worker_index: client.submit(
                        _run,
                        sent,
                        self.kernel,
                        self.n_jobs,
                        worker_index,
                        *parts,
                        workers=home or None,
                        allow_other_workers=bool(home),
                        pure=False,
                    )
                    for worker_index, (home, parts) in left.items()
                }
                for worker_index in list(left):
                    yield tasks.pop(worker_index).result()
                    del left[worker_index]
                    self.progress.tick()
                return
            except CancelledError, OSError:
                # Dask cannot restore scattered data that was lost with its worker.
                if not retries:
                    raise

    def _sum(self, work: Callable[[LocalRows, int, int], Sequence[Any]]) -> tuple[Any, ...]:
        totals: Sequence[Any] = ()
        for terms in self._each_worker(work):
            totals = [a + b for a, b in zip(totals, terms, strict=True)] if totals else terms
        return tuple(totals)

    def size(self) -> int:
        return sum(self.sizes)

    def outputs(self) -> int:
        return self.near.outputs()

    def _stacked(self, work: Callable[[Any, Any], Floats], *width: int) -> Any:
        """A Dask array of work(chunk, (targets, weights)) on each chunk, held by the workers."""
        arrays, task = require("dask.array", "dask"), require("dask", "dask").delayed(work)
        parts = zip(self.chunks, self.targets, self.sizes, strict=True)
        blocks = [arrays.from_delayed(task(*pair), (size, *width), float) for *pair, size in parts]
        return arrays.concatenate(blocks).persist()

    def selected_targets(self) -> Any:
        return self._stacked(lambda _, answers: answers[0], self.outputs())

    def selected_weights(self) -> Any:
        return self._stacked(
            lambda _, answers: np.ones(len(answers[0])) if answers[1] is None else answers[1]
        )

    def predict(self, landmarks: Landmarks, coefficients: Floats) -> Any:
        kernel = self.kernel
        return self._stacked(
            lambda chunk, _: LocalRows(chunk[0], kernel, 1).predict(landmarks, coefficients),
            coefficients.shape[1],
        )

    def with_targets(self, targets: Any, weights: Any) -> DaskRows:
        """From Dask arrays with the rows' chunks."""
        dask, k = require("dask", "dask"), targets.shape[1]
        pairs = zip(targets.rechunk({1: k}).to_delayed().ravel(), weights.to_delayed(), strict=True)
        task = dask.delayed(lambda *pair: tuple(map(np.ascontiguousarray, pair)))
        near = replace(self.near, targets=np.zeros((self.near.X.shape[0], k)))
        return replace(self, targets=dask.persist(*(task(*pair) for pair in pairs)), near=near)

    def at_landmarks(self, landmarks: Landmarks) -> LocalRows:
        return self.near.at_landmarks(landmarks)

    def totals(self) -> tuple[Any, ...]:
        return self._sum(lambda rows, *_: extension.core.totals(rows))

    def mean_diagonal(self) -> float:
        return float(
            self._sum(lambda rows, *_: [extension.core.diagonal(rows).sum()])[0] / self.size()
        )

    def normal_product(self, landmarks: Landmarks, *arguments: Any) -> tuple[Any, ...]:
        return self._sum(
            lambda rows, *_: extension.core.normal_product(rows, landmarks, *arguments)
        )

    def normal_matrix(
        self, landmarks: Landmarks, buckets: int, seed: int, precision: str, whitener: Floats | None
    ) -> tuple[Floats, Floats, float]:
        n, s = self.size(), len(landmarks[0])

        def work(rows: LocalRows, worker_index: int, count: int) -> Any:
            # A worker's rows may be unlike all others, so its sketch needs up to 2s buckets itself.
            own = count if buckets >= n else max(buckets * count // n, min(buckets, 2 * s))
            return extension.core.normal_matrix(
                rows, landmarks, own, seed + worker_index, precision, whitener
            )

        lower, border, largest = 0.0, 0.0, 0.0
        for terms in self._each_worker(work):
            lower, border, largest = lower + terms[0], border + terms[1], max(largest, terms[2])
        return np.asarray(lower), np.asarray(border), largest


# Whatever a solve on given landmarks can run on.
type Rows = LocalRows | DaskRows

"""Selects landmarks among the training rows."""

import numpy as np

from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.fitting.solvers.memory import require_memory


def limit_landmark_count(rows: LocalRows, count: int) -> int:
    """Reduce `count` to what the rows can use, and raise MemoryError if that does not fit."""
    count = min(count, rows.size())
    if rows.is_primal:
        count = min(count, rows.X.shape[1])
    try:
        require_memory(count)
    except MemoryError:
        count = min(count, rows.count_distinct())
        require_memory(count)
    return count


def select_landmarks(
    rows: LocalRows, strategy: str | Landmarks, count: int, alpha: float, seed: int
) -> tuple[Landmarks, bool]:
    """Return up to `count` landmarks, and whether they are all the unique rows."""
    if isinstance(strategy, Landmarks):
        return strategy, False
    d = rows.X.shape[1]
    if rows.is_primal and count >= d:
        # The unit vectors span the whole space, whatever the scales of the columns.
        origin = 0 if rows.kernel.origin is None else rows.kernel.origin
        return Landmarks(np.eye(d) + origin), False
    indices, is_complete = rows.select(limit_landmark_count(rows, count), strategy, alpha, seed)
    return rows.landmarks(indices), is_complete

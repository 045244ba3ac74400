"""Checks that the rows, or groups, that a bound counts can be independent draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices, Points
from kernpress.backends.local import LocalRows, fingerprints
from kernpress.data.columns import Columns
from kernpress.data.groups import Groups
from kernpress.fitting.jittered_targets import find_jittered_clusters
from kernpress.fitting.near_duplicates import NearDuplicateSearch
from kernpress.fitting.row_sample import ColumnSample
from kernpress.model.kernel import Formula

REPEATS = ("error", "independent")
# Fewer can all recur by chance among distinct rows from a small domain.
_TELLING_LANDMARKS = 8


def require_unseen(points: Points, landmarks: Points, columns: Columns) -> None:
    """Catches the plainest reuse of rows: they hold every landmark, yet never repeat each other."""
    s, d = landmarks.shape
    if s < _TELLING_LANDMARKS or d != points.shape[1] or not isinstance(landmarks, np.ndarray):
        return
    landmarks = columns.mask_pruned_codes(landmarks)
    keys = np.unique(fingerprints(points))
    if len(keys) == len(points) and np.isin(fingerprints(landmarks), keys).all():
        raise ValueError(
            f"X must have played no part in making the model, but it holds all {s} "
            "landmarks, and reused rows would give a false bound. "
            'If they are separate draws that happen to be equal, set repeats="independent"'
        )


def _find_repeated_pairs(keys: Sequence[NDArray[Any]], groups: Groups, rows: Indices) -> Indices:
    """Return (2, count) pairs of `rows` that are in different groups and have equal `keys`."""
    order = np.lexsort((rows, *keys))
    first, second = order[:-1], order[1:]
    is_repeat = groups.index[rows[first]] != groups.index[rows[second]]
    for key in keys:
        is_repeat &= key[first] == key[second]
    return rows[np.array([first, second])[:, is_repeat]]


def _find_near_duplicate_pairs(
    points: Points, y: Floats, levels: Indices, groups: Groups, has_class_labels: bool
) -> Indices:
    """Return (2, count) pairs in different groups that differ by jitter or in an identifier."""
    rows = LocalRows(points, Formula("linear", np.ones(points.shape[1])), 1)
    keys = rows.fingerprints()
    source = np.lexsort((levels, keys))
    source = source[np.append(True, (np.diff(keys[source]) != 0) | (np.diff(levels[source]) != 0))]
    sample = ColumnSample.from_rows(rows, source)

    def find_clusters(source: Indices) -> Indices | None:
        search = NearDuplicateSearch(rows, source, levels[source], sample, has_class_labels)
        if (labels := search.find_clusters()) is not None:
            return labels
        return find_jittered_clusters(rows, source, y[source], sample)

    labels = find_clusters(source)
    if labels is not None and groups.is_declared:
        # Duplicates within a group are allowed, so they must not count as evidence against others.
        first = np.unique([labels, groups.index[source]], axis=1, return_index=True)[1]
        source = source[np.sort(first)]
        labels = find_clusters(source)
    if labels is None:
        return np.empty((2, 0), np.intp)
    return _find_repeated_pairs([labels], groups, source)


def repeats_fault(
    points: Points, table: Floats, groups: Groups, repeats: str, has_class_labels: bool = False
) -> str | None:
    """Return why these rows and targets (n, k) cannot be certified, or None if they can."""
    if repeats == "independent":
        return None
    levels = np.unique_inverse(fingerprints(table)).inverse_indices
    pairs = _find_repeated_pairs([fingerprints(points), levels], groups, np.arange(len(levels)))
    difference = ""
    if pairs.size == 0:
        pairs = _find_near_duplicate_pairs(points, table[:, 0], levels, groups, has_class_labels)
        difference = " apart from small jitter or an identifier column"
    if pairs.size == 0:
        return None
    return (
        f"(x, y) rows must not repeat{' across groups' * groups.is_declared}, "
        f"but row {pairs[1, 0]} repeats row {pairs[0, 0]}{difference} ({pairs.shape[1]} in all), "
        "and duplicate rows would give a false bound. "
        "If they are duplicates, pass groups= with one label for all the rows of each source. "
        'If they are separate draws that happen to be equal, set repeats="independent"'
    )

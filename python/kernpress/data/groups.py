"""Converts and checks the `groups` and `cv` arguments."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from kernpress._types import Floats, Indices

# Each fold takes a fit for every alpha that is tried.
MAX_FOLDS = 20


@dataclass(frozen=True, eq=False)
class Groups:
    """Rows that belong together. Groups are numbered by first appearance, whatever their labels."""

    index: Indices  # (n,): each row's group
    sizes: Indices  # each group's number of rows
    is_declared: bool  # whether the user gave labels

    @classmethod
    def from_labels(cls, labels: Any, n: int) -> Groups:
        """Group n rows by their labels. If `labels` is None, each row is a group of its own."""
        if labels is None:
            return cls(np.arange(n), np.ones(n, np.intp), False)
        try:
            array = np.asarray(labels)
            missing = bool((array != array).any())
            _, first, index = np.unique(array, return_index=True, return_inverse=True)
        except (TypeError, ValueError) as error:
            raise ValueError(f"groups must be labels of one type, none missing: {error}") from error
        if array.shape != (n,):
            raise ValueError(
                f"groups must have one label for each of X's {n} rows, got shape {array.shape}"
            )
        if missing:
            raise ValueError("groups must have no missing labels, got NaN")
        index = np.argsort(np.argsort(first))[index]
        return cls(index, np.bincount(index), True)

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: Indices) -> Groups:
        """Return the groups of these rows."""
        return Groups.from_labels(self.index[rows] if self.is_declared else None, len(rows))

    def draw_ranks(self, seed: int) -> Indices:
        """Return the rank of each row's group in a random order that depends only on `seed`."""
        return np.random.default_rng(seed).permutation(len(self))[self.index]

    def compute_means(self, values: Floats) -> Floats:
        """Return each group's mean of `values`, which has an item for each row."""
        return np.asarray(np.bincount(self.index, values) / self.sizes)

    def compute_weights(self) -> Floats | None:
        """Return row weights that sum to 1 in each group, or None if no labels were given."""
        return 1 / self.sizes[self.index] if self.is_declared else None


def _ignores_groups(splitter: Any) -> bool:
    """Whether this is a scikit-learn splitter without a use for groups, which warns if given any.

    Another splitter may read them without declaring it.
    """
    return (
        type(splitter).__module__.startswith("sklearn.")
        and "groups" not in get_routing_for_object(splitter).split.requests
    )


def create_folds(
    cv: Any, table: Floats, groups: Groups, is_classification: bool
) -> tuple[tuple[Indices, Indices], ...]:
    """Return the training and validation rows of each split of `cv`, or () if it is None.

    `table` holds the encoded targets, of shape (n, outputs).
    """
    if cv is None:
        return ()
    y = table.argmax(axis=1) + (table.max(axis=1) < 0) if is_classification else table[:, 0]
    splitter = (
        GroupKFold(cv)
        if groups.is_declared and isinstance(cv, Integral)
        else check_cv(cv, y, classifier=is_classification)
    )
    labels = groups.index if groups.is_declared and not _ignores_groups(splitter) else None
    rows = np.arange(len(y))
    try:
        splits = islice(splitter.split(rows[:, None], y, labels), MAX_FOLDS + 1)
        folds = tuple((rows[train], rows[test]) for train, test in splits)
    except IndexError as error:
        raise ValueError(f"cv must give indices among X's {len(y)} rows: {error}") from error
    if any(len(part) == 0 for fold in folds for part in fold):
        raise ValueError("cv must give rows to train on and to test, got an empty split")
    if not 0 < len(folds) <= MAX_FOLDS:
        raise ValueError(
            f"cv must give 1 to {MAX_FOLDS} splits, got {cv!r:.80}: use fewer, or None"
        )
    return folds


def split_rows(
    cv: Any, table: Floats, groups: Groups, rows: Indices, is_classification: bool, seed: int
) -> tuple[Indices | None, tuple[tuple[Indices, Indices], ...]]:
    """Return each row's group rank, if groups were given, and the splits of `cv`.

    Both are drawn as if there were only these `rows`, unless `cv` is tied to positions in X.
    """
    if cv is None and not groups.is_declared:
        return None, ()
    subset, ranks = groups.take(rows), None
    if groups.is_declared:
        ranks = np.zeros(len(table), np.intp)
        ranks[rows] = subset.draw_ranks(seed)
    if isinstance(cv, Iterable | PredefinedSplit):
        return ranks, create_folds(cv, table, groups, is_classification)
    folds = create_folds(cv, table[rows], subset, is_classification)
    return ranks, tuple((rows[training], rows[test]) for training, test in folds)

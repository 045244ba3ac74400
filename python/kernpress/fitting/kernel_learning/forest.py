"""Locates class boundaries with a small random forest, to guide kernel learning for classifiers.

Only rows near a boundary are informative about the kernel, and boundaries often lie at a threshold
of one column. A few minibatches of a smooth model find neither those rows nor those thresholds.
"""

from collections.abc import Sequence

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.backends.forest import ForestOptions, summarize_forest
from kernpress.fitting.kernel_learning.column_features import ColumnFeatures
from kernpress.fitting.kernel_learning.learner import MAX_FULL_BATCH_ROWS
from kernpress.fitting.kernel_learning.sample import LearningSample

# The number of trees. Each row is then out of bag for about 48 or more of them.
TREE_COUNT = 128
# The fraction of the columns tried at each split: the usual value for regression forests.
MAX_FEATURE_FRACTION = 1 / 3
# The minimum row count of a leaf, so that no split isolates one mislabelled row.
MIN_LEAF_ROWS = 3
# The maximum size of a tree's bootstrap sample, which bounds its time with few classes.
MAX_TREE_ROWS = 4000
# The maximum of a tree's rows times outputs, which bounds its time with many classes.
MAX_TREE_TARGETS = 20_000
# The probability of keeping a row whose out-of-bag error equals the mean. It is proportional to
# the error, so the kept rows concentrate at the boundaries.
MEAN_ERROR_PROBABILITY = 0.6
# Added to each row's probability of being kept, so that regions without errors are represented.
MIN_KEEP_PROBABILITY = 0.03
# With fewer minority-class rows than this, the forest's thresholds are mostly noise.
MIN_MINORITY_ROWS = 50


def focus_on_class_boundaries(
    sample: LearningSample, columns: Sequence[ColumnFeatures], seed: int
) -> tuple[Sequence[ColumnFeatures], LearningSample]:
    """Return `columns` with split gains, and a subsample that favours misclassified rows."""
    targets = sample.rows.selected_targets()
    row_count, output_count = targets.shape
    # A learning sample has fewer than 2¹⁶ rows.
    ranks = np.array([column.compute_ranks() for column in columns], np.uint16).T
    max_tree_rows = np.clip(MAX_TREE_TARGETS // output_count, MAX_FULL_BATCH_ROWS, MAX_TREE_ROWS)
    options = ForestOptions(
        tree_count=TREE_COUNT,
        draw_count=min(row_count, int(max_tree_rows)),
        columns_per_split=max(1, int(MAX_FEATURE_FRACTION * len(columns))),
        min_leaf_rows=MIN_LEAF_ROWS,
        seed=seed,
    )
    split_gains, predictions = summarize_forest(
        ranks, targets, sample.rows.selected_weights(), options, sample.rows.threads
    )

    minority_counts = np.minimum(np.sum(targets > 0, axis=0), np.sum(targets < 0, axis=0))
    if minority_counts.sum() >= MIN_MINORITY_ROWS:
        columns = [
            column.with_split_gains(gains)
            for column, gains in zip(columns, split_gains, strict=True)
        ]
    errors = np.sqrt(np.sum((predictions - targets) ** 2, axis=1))
    return columns, sample.select_rows(_sample_rows_by_error(errors, seed))


def _sample_rows_by_error(errors: Floats, seed: int) -> Indices:
    """Return sorted row indices, drawn with probabilities that increase with `errors`.

    Priority sampling guarantees more than MAX_FULL_BATCH_ROWS rows, which minibatches need.
    """
    probabilities = MEAN_ERROR_PROBABILITY * errors / (errors.mean() or 1) + MIN_KEEP_PROBABILITY
    priorities = np.random.default_rng(seed).random(len(errors)) / probabilities
    row_count = max(MAX_FULL_BATCH_ROWS + 1, int(np.count_nonzero(priorities < 1)))
    return np.sort(np.argsort(priorities)[:row_count])

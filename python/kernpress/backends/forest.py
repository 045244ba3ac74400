"""The random forest that guides the learning of a classifier's kernel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats
from kernpress.backends import extension


class ForestOptions(NamedTuple):
    tree_count: int
    draw_count: int  # rows in each bootstrap sample, drawn in proportion to their weights
    columns_per_split: int
    min_leaf_rows: int
    seed: int


def summarize_forest(
    ranks: NDArray[np.uint16],
    targets: Floats,
    weights: Floats,
    options: ForestOptions,
    threads: int,
) -> tuple[list[Floats], Floats]:
    """Grow regression trees on `ranks` (n, d), and return (split gains, out-of-bag predictions).

    A column's gains are, for each rank, the decrease in squared error from splits above it.
    """
    return extension.core.summarize_forest(ranks, targets, weights, *options, threads)

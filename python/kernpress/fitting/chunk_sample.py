"""Chooses the rows of a Dask collection that tuning and landmark selection see."""

from operator import itemgetter

from kernpress._types import Indices
from kernpress.data.chunks import Chunks, compute_row_keys
from kernpress.fitting.solvers.memory import MAX_AUTO_LANDMARKS

# Enough rows to tune on. They are copied from the cluster to this process.
MAX_SAMPLE_ROWS = 200_000
# Limits the sample of wide rows to 256 MB.
_MAX_SAMPLE_VALUES = 32_000_000
# Enough rows to estimate the mean and the scale of the targets.
MIN_SAMPLE_ROWS = 2000
# Enough candidates for selection to be nearly as good as it is on all rows.
_ROWS_PER_LANDMARK = 32


def sample_chunks(
    chunks: Chunks, n_components: int | None, is_tuned: bool, is_classification: bool, seed: int
) -> Indices:
    """Return the sorted indices of the sample. `n_components` is 0 for given landmarks."""
    count = MIN_SAMPLE_ROWS + _ROWS_PER_LANDMARK * (n_components or 0)
    if is_tuned or is_classification or n_components is None:
        count = max(count, min(MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // chunks.d))
    indices = chunks.draw_indices(count, seed)
    if is_classification:
        indices = chunks.add_missing_keys(indices, itemgetter(1), chunks.n)
    if n_components != 0:
        # An n_components that covers every unique row promises the exact solution.
        max_count = n_components or MAX_AUTO_LANDMARKS
        indices = chunks.add_missing_keys(indices, compute_row_keys, max_count)
    return indices

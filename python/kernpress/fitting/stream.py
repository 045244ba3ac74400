"""What a self-tuned model records, so that `partial_fit` can learn its hyperparameters again."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices
from kernpress.backends.local import LocalRows, fingerprints
from kernpress.data.parameters import as_choice, as_count, as_number
from kernpress.data.targets import Targets
from kernpress.fitting.config import FitConfig
from kernpress.fitting.duplicates import Duplicates
from kernpress.fitting.incomplete_outputs import match_landmarks
from kernpress.fitting.sentinels import compute_sentinel_limits, find_sentinels
from kernpress.fitting.training_data import Dataset
from kernpress.model.model import Model
from kernpress.model.posterior import RowPosterior

# If fewer of the unique rows have distinct targets, y is discrete or rounded, and ties are natural.
_MIN_DISTINCT_SHARE = 0.9
# A duplicate adds weight to a row, for which alpha was not tuned, and a near duplicate adds a
# landmark too. Counting it as this many rows keeps both within a quarter of a refit's.
_ROWS_PER_DUPLICATE = 4
# A model on landmarks recognises the duplicates of this many recent rows, by 32 kB of hashes. With
# more rows, the leverages are small, and so a training error is almost a held-out one.
_MAX_TARGET_HASHES = 8000
# Relative to the largest target: what a few rounds of standardising and restoring can change.
_ROUNDING_ERROR = 8 * np.finfo(float).eps


def restore_ties(y: Floats) -> Floats:
    """Return y (n, k) with the values of each output that differ by rounding errors made equal.

    Held targets were standardised and restored, but near duplicates need exactly equal targets.
    """
    order = np.argsort(y, axis=0)
    ordered, restored = np.take_along_axis(y, order, axis=0), np.empty_like(y)
    with np.errstate(over="ignore"):
        is_start = np.diff(ordered, axis=0, prepend=-np.inf) > _ROUNDING_ERROR * np.abs(y).max(
            axis=0
        )
    np.put_along_axis(
        restored, order, np.maximum.accumulate(np.where(is_start, ordered, -np.inf)), 0
    )
    return restored


def _hash_targets(y: Floats) -> NDArray[np.int32]:
    """Hash each row of y (n, k) as float32, which rounds a mean of equal values to that value."""
    with np.errstate(over="ignore"):
        return fingerprints(np.ascontiguousarray(y, np.float32)).astype(np.int32)


def _hash_continuous_targets(rows: LocalRows, y: Floats, model: Model) -> NDArray[np.int32] | None:
    """Return the hashes of the last targets y (n, k) of `rows`, or None if ties are natural."""
    indices = rows.source_rows()[-_MAX_TARGET_HASHES:]
    hashes = np.unique(_hash_targets(y[indices]))
    duplicates = Duplicates(
        replace(rows, selection=indices),
        y,
        merges_near_duplicates=True,
        categorical_indices=model.columns.categorical_indices,
    )
    is_continuous = len(hashes) >= _MIN_DISTINCT_SHARE * len(duplicates.observations.rows)
    return hashes if is_continuous else None


@dataclass(frozen=True, eq=False)
class StreamState:
    """The state of a model with k outputs, whose hyperparameters were learned on m unique rows.

    A model holds its rows if it has a RowPosterior. Its first m landmarks are then those m rows.
    """

    learned_count: int  # m
    remaining_count: int  # the observed rows still to be added before the model learns again
    validation: str  # what tuning held out: "rows", the splits of "cv", or "groups"
    target_range: Floats  # (2, k): the minimum and maximum of y, without sentinels
    # The rows that each of the m aggregates, and the weighted sums of squares (m, k) of their
    # targets around its mean. None without duplicates.
    duplicate_counts: Indices | None = None
    duplicate_scatter: Floats | None = None
    # Of recent targets, if y is continuous and the model has error bars but does not hold its rows.
    target_hashes: NDArray[np.int32] | None = None

    def __post_init__(self) -> None:
        as_count(self.learned_count, "a stream's learned_count")
        as_number(self.remaining_count, "a stream's remaining_count")
        as_choice(self.validation, "a stream's validation", ("rows", "cv", "groups"))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, getattr(other, name)) for name, value in vars(self).items()
        )

    @classmethod
    def from_fit(cls, model: Model, dataset: Dataset, config: FitConfig) -> StreamState:
        """Record the fit of `model` to `dataset`."""
        indices, y = dataset.targets.find_weighted_rows(), dataset.targets.select_weighted_rows()
        is_missing = find_sentinels(y, compute_sentinel_limits(y)) & (config.alphas is None)
        if dataset.is_imputed is not None:
            is_missing |= dataset.is_imputed[indices]
        y = np.where(is_missing, np.nan, y) if is_missing.any() else y
        size = model.landmarks.size
        validation = "groups" if dataset.groups is not None else "cv" if dataset.splits else "rows"
        state = cls(size, len(y), validation, np.array([np.fmin.reduce(y), np.fmax.reduce(y)]))
        rows = replace(model.create_rows(dataset.rows.X, dataset.rows.threads), selection=indices)
        if not isinstance(model.posterior, RowPosterior):
            if model.error_bars is None:
                return state
            hashes = _hash_continuous_targets(rows, dataset.targets.table, model)
            return replace(state, target_hashes=hashes)
        if len(y) == size:
            return state

        # A near duplicate matches no landmark. It then counts only through the landmark's weight.
        labels, is_matched = match_landmarks(rows, model.landmarks)
        is_matched &= ~is_missing.all(axis=1)
        labels, weights = labels[is_matched], dataset.targets.weights
        if (counts := np.bincount(labels, minlength=size)).max() <= 1:
            return state
        with np.errstate(over="ignore"):
            squares = np.nan_to_num(y[is_matched] - model.posterior.targets[labels]) ** 2
            squares *= 1 if weights is None else weights[indices[is_matched], None]
        scatter = np.column_stack([np.bincount(labels, column, size) for column in squares.T])
        return replace(
            state, duplicate_counts=counts.clip(min=1), duplicate_scatter=np.nan_to_num(scatter)
        )

    def find_sentinels(self, y: Floats) -> NDArray[np.bool_]:
        """Return which entries of y (n, k) are sentinels, given the earlier targets too."""
        if ((self.target_range[0] <= y) & (y <= self.target_range[1])).all():
            return np.zeros(y.shape, bool)
        # An earlier extreme that is all nines was a real value, so move it off the code.
        earlier = np.nextafter(self.target_range, self.target_range[::-1])
        return find_sentinels(y, compute_sentinel_limits(np.vstack([earlier, y])))

    def _get_target_hashes(self, model: Model) -> NDArray[np.int32] | None:
        """Return the hashes of the earlier targets, or None if y is not continuous."""
        if not isinstance(model.posterior, RowPosterior):
            return self.target_hashes
        hashes = _hash_targets(model.posterior.targets)
        distinct_share = len(np.unique(hashes[: self.learned_count])) / self.learned_count
        return hashes if distinct_share >= _MIN_DISTINCT_SHARE else None

    def find_tied_targets(self, model: Model, y: Floats) -> NDArray[np.bool_]:
        """Return which rows of y (n, k) equal another new or earlier row, if y is continuous.

        Such rows are probably duplicates, whatever their x, so their errors are not held out.
        """
        if (earlier := self._get_target_hashes(model)) is None:
            return np.zeros(len(y), bool)
        hashes = np.append(earlier, _hash_targets(y))
        _, labels, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        return np.asarray(counts[labels[-len(y) :]] > 1)

    def add_target_hashes(self, model: Model, y: Floats) -> StreamState:
        """Return the state that recognises the earlier targets of `model`, and y (n, k) too."""
        if (earlier := self._get_target_hashes(model)) is None:
            return self
        hashes = np.append(earlier, np.setdiff1d(_hash_targets(y), earlier))
        return replace(self, target_hashes=hashes[-_MAX_TARGET_HASHES:])

    def add_targets(self, y: Floats, duplicate_count: int) -> StreamState:
        """Return the state after n ≥ 0 observed targets y (n, k), some of them duplicates."""
        low, high = self.target_range
        values = np.vstack([self.target_range, y])
        target_range = np.array([values.min(axis=0), values.max(axis=0)])
        # Nothing was learned from a constant output, so its first other value ends the wait.
        was_constant = ((low == high) & (target_range[0] < target_range[1])).any()
        added_count = len(y) + (_ROWS_PER_DUPLICATE - 1) * duplicate_count
        remaining_count = 0 if was_constant else max(0, self.remaining_count - added_count)
        return replace(self, remaining_count=remaining_count, target_range=target_range)

    def count_rows(self, landmark_count: int) -> Indices:
        """Return the number of training rows that each landmark stands for."""
        counts = np.ones(landmark_count, np.intp)
        if self.duplicate_counts is not None:
            counts[: self.learned_count] = self.duplicate_counts
        return counts

    def expand_rows(self, model: Model) -> tuple[Indices, Targets]:
        """Return each training row's landmark, and targets equivalent to the training targets.

        The targets of duplicate rows are drawn to have exactly the recorded mean and scatter, which
        are sufficient statistics for the Gaussian likelihood.
        """
        posterior = model.posterior
        assert isinstance(posterior, RowPosterior)
        counts = self.count_rows(model.landmarks.size)
        labels, weights = np.repeat(np.arange(len(counts)), counts), posterior.weights / counts
        y = posterior.targets[labels]
        if self.duplicate_scatter is not None:
            m, starts = self.learned_count, np.cumsum(counts) - counts
            deviations = np.random.default_rng(0).standard_normal(y.shape)
            deviations -= (np.add.reduceat(deviations, starts) / counts[:, None])[labels]
            squares = np.add.reduceat(deviations**2, starts) * weights[:, None]
            scales = np.zeros_like(squares)
            np.divide(self.duplicate_scatter, squares[:m], out=scales[:m], where=squares[:m] > 0)
            y = y + deviations * np.sqrt(scales)[labels]
        return labels, Targets(y, weights[labels], model.flat)

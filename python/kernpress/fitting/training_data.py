"""The training rows in the form that every step of a fit reads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kernpress._types import Floats, Indices
from kernpress.backends.cuda.rows import fitting_on_gpu
from kernpress.backends.dask import Rows
from kernpress.backends.local import WIDEST_READ_DENSELY, LocalRows, SparseRows
from kernpress.data.chunks import Chunks
from kernpress.data.columns import Columns
from kernpress.data.ngrams import TextColumns
from kernpress.data.sparse import as_csr
from kernpress.data.targets import Targets
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.duplicates import Duplicates, Partition
from kernpress.fitting.scaling import Scaling, standardize_rows
from kernpress.fitting.sentinels import impute_chunk
from kernpress.fitting.solvers.memory import MAX_AUTO_LANDMARKS, compute_matrix_bytes
from kernpress.model.losses.base import Loss
from kernpress.model.model import Model
from kernpress.model.scaling import standardize

# Tuning and landmark selection see a sample of this size. Only the final solve sees more rows.
MAX_TUNING_ROWS = 1_000_000
# With a smaller fraction of non-zero values, sparse products are faster than dense ones.
_MAX_SPARSE_DENSITY = 0.1
# Under `cv`, the errors of this many consecutive rows may be correlated.
_CORRELATED_ROW_COUNT = 32

type Split = tuple[Indices, Indices]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The validated input of a fit, in the user's units."""

    rows: LocalRows  # X, encoded; with `chunks`, a sample of it
    targets: Targets
    columns: Columns
    has_missing_values: bool = False
    groups: Indices | None = None  # for each row, the rank of its group in a random order
    splits: tuple[Split, ...] = ()  # the training and test rows that `cv` gave
    chunks: Chunks | None = None  # all rows, if X is a Dask collection
    n_jobs: int | None = None  # for Dask's workers
    sentinel_limits: Floats | None = None  # if sentinel values in the chunks' y are missing targets
    is_imputed: NDArray[np.bool_] | None = None  # (n, k): the targets that replace sentinel values
    imputation_models: dict[int, Model] = field(default_factory=dict)  # by output, for the chunks
    documents: TextColumns = field(default_factory=dict)

    @property
    def has_document_column(self) -> bool:
        """Whether X has a last column beyond `columns`, which only a text term may read."""
        return bool(self.documents) and self.rows.X.shape[1] > self.columns.count


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The rows of positive weight, with standardised targets and weights.

    `y`, `pilot_targets`, and the dataset's groups and splits are indexed by the rows of X. All
    other indices in a fit are positions among the selected `rows`.
    """

    dataset: Dataset
    rows: LocalRows
    scaling: Scaling
    outputs: Indices  # the columns of the dataset's targets that are fitted
    y: Floats  # those columns, in the user's units
    pilot_targets: Floats  # what the kernel is learned on
    duplicates: Duplicates = field(repr=False)
    full_rows: Rows | None = None  # all training rows, if `rows` is only a sample of them

    @classmethod
    def from_standardized_rows(cls, rows: LocalRows, seed: int) -> TrainingData:
        """Wrap rows whose targets and weights need no scaling."""
        assert rows.targets is not None
        y = rows.targets
        dataset = Dataset(rows, Targets(y, rows.weights), Columns(rows.X.shape[1]))
        return cls(dataset, rows, Scaling(), np.arange(y.shape[1]), y, y, Duplicates(rows, y, seed))

    @property
    def has_folds(self) -> bool:
        """Whether new rows belong to other groups or times than the training rows."""
        return self.dataset.groups is not None or bool(self.dataset.splits)

    @property
    def unique_count(self) -> int:
        return len(self.duplicates.unique_rows)

    @cached_property
    def targets(self) -> Floats:
        return self.rows.selected_targets()

    @cached_property
    def weights(self) -> Floats:
        return self.rows.selected_weights()

    @cached_property
    def source_rows(self) -> Indices:
        return self.rows.source_rows()

    def with_kernel(self, kernel: Any) -> TrainingData:
        full_rows = self.full_rows and self.full_rows.with_kernel(kernel)
        return replace(self, rows=self.rows.with_kernel(kernel), full_rows=full_rows)

    def standardize_alphas(self, config: FitConfig) -> FitConfig:
        """Return `config` with any given alphas converted to those of these targets and weights."""
        if config.alphas is None:
            return config
        return replace(config, alphas=config.alphas[self.outputs] / self.scaling.alpha_unit)

    def select_rows(self, indices: Indices) -> LocalRows:
        """Return the rows at these positions, without copying X."""
        return replace(self.rows, selection=self.source_rows[indices])

    def find_groups(self) -> Partition:
        """Return the sets of rows that a fold must not separate: the groups, or the unique rows."""
        if self.dataset.groups is None:
            return self.duplicates.unique_rows
        return Partition.from_keys(self.dataset.groups[self.source_rows])

    def label_correlated_rows(self, rows: Indices) -> Indices:
        """Return equal labels for those of `rows` whose errors may be correlated."""
        if self.dataset.groups is not None:
            return self.dataset.groups[self.source_rows[rows]]
        if self.dataset.splits:
            return self.source_rows[rows] // _CORRELATED_ROW_COUNT
        return np.arange(len(rows))

    def find_validatable_observations(self, loss: Loss) -> NDArray[np.bool_]:
        """Return whether each observation's held-out class scores are informative.

        A fit without a row cannot know a class that has no other. If most rows are like that, the
        rest would mislead too.
        """
        observations = self.duplicates.observations
        labels, counts = self.targets[observations.rows].argmax(axis=1), observations.counts
        is_multiclass = not loss.options.is_multilabel and len(self.outputs) > 1
        has_other = (np.bincount(labels, counts)[labels] > 1) | (not is_multiclass)
        return np.asarray(has_other & (counts[has_other].sum() > max(2, counts.sum() / 2)))

    def create_pilot_rows(self, config: FitConfig) -> LocalRows:
        """Return the rows with the standardised targets that guide landmark selection."""
        if config.loss.is_ridge_regression:
            return self.rows
        targets, _ = standardize(self.pilot_targets, self.rows.weights, config.settings.intercept)
        return replace(self.rows, targets=targets)


def _convert_if_sparse(dataset: Dataset, config: FitConfig) -> LocalRows:
    """Convert wide dense X that is mostly zeros, as fingerprints and word counts often are."""
    rows, name = dataset.rows, getattr(config.kernel, "name", "")
    X = rows.X
    is_possible = (
        (name == "tanimoto" or name != "sum" and config.gamma is None and config.is_tuned)
        and not (dataset.has_missing_values or dataset.columns.categorical_indices)
        and not (dataset.chunks or config.uses_gpu or dataset.documents)
        and isinstance(config.landmarks, str)
    )
    is_wide = isinstance(X, np.ndarray) and X.shape[1] > WIDEST_READ_DENSELY
    if not (is_possible and is_wide and np.count_nonzero(X) < _MAX_SPARSE_DENSITY * X.size):
        return rows
    return SparseRows(as_csr(csr_array(X), "X"), rows.kernel, rows.threads, progress=rows.progress)


@contextmanager
def prepare_training_data(dataset: Dataset, config: FitConfig) -> Iterator[TrainingData]:
    """Standardise the dataset, and keep it on the fit's device while the context is open."""
    loss, settings, targets = config.loss, config.settings, dataset.targets
    outputs = targets.find_fitted_outputs()
    y = targets.table if len(outputs) == targets.table.shape[1] else targets.table[:, outputs]
    has_posterior = config.uncertainty or config.is_incremental
    rows, scaling = standardize_rows(
        _convert_if_sparse(dataset, config),
        y,
        targets.weights,
        settings.intercept,
        can_shift=isinstance(config.landmarks, str) and not has_posterior,
        loss=loss,
    )
    assert rows.targets is not None
    pilot_targets = loss.compute_pilot_targets(y, rows.targets, rows.weights)
    target_encoder, limits = targets.encoder, dataset.sentinel_limits
    imputation_models = dataset.imputation_models

    def standardize_chunk(
        points: Any, y: Any, weights: Floats | None
    ) -> tuple[Floats, Floats | None]:
        table, weights = target_encoder.encode(y, weights)
        if limits is not None:
            table, is_kept = impute_chunk(points, table, limits, imputation_models)
            loss.validate_targets(table)
            weights = is_kept * (1.0 if weights is None else weights)
        return scaling.standardize_targets(table[:, outputs]), scaling.standardize_weights(weights)

    with ExitStack() as stack:
        if config.uses_gpu:
            size = config.n_components or ALL_ROWS
            size = min(MAX_AUTO_LANDMARKS if size == ALL_ROWS else size, rows.size())
            rows = stack.enter_context(fitting_on_gpu(rows, compute_matrix_bytes(size)))
        full_rows: Rows | None = None
        if dataset.chunks is not None and dataset.chunks.n > rows.X.shape[0]:
            full_rows = dataset.chunks.create_rows(standardize_chunk, rows, dataset.n_jobs)
        elif rows.size() > MAX_TUNING_ROWS and config.n_components != ALL_ROWS:
            full_rows, rows = rows, rows.subsample(MAX_TUNING_ROWS, settings.seed)
        duplicates = Duplicates(
            rows,
            pilot_targets,
            settings.seed,
            scaling.weight_unit,
            # The search for near duplicates would take the documents for identifiers.
            config.is_tuned and not dataset.has_document_column,
            dataset.columns.categorical_indices,
        )
        yield TrainingData(dataset, rows, scaling, outputs, y, pilot_targets, duplicates, full_rows)

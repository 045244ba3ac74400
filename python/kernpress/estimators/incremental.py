"""Adds a chunk of rows to a fitted regressor, by an update or by learning again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.model_selection import PredefinedSplit

from kernpress._types import Floats, Points
from kernpress.backends.blas import serial_blas
from kernpress.backends.cuda.gpu import on_host
from kernpress.data.categories import find_listed_indices
from kernpress.data.columns import Columns, accepts_tables, has_missing_values
from kernpress.data.groups import Groups, create_folds
from kernpress.data.parameters import as_seed, as_threads, is_auto
from kernpress.data.targets import Targets, create_numeric_targets
from kernpress.estimators.ridge import RidgeEstimator
from kernpress.fitting import stream_columns
from kernpress.fitting.config import FitConfig, create_solve_settings
from kernpress.fitting.incomplete_outputs import add_incomplete_outputs, find_missing_targets
from kernpress.fitting.missing_targets import find_sentinel_targets
from kernpress.fitting.report import warn_unless_converged
from kernpress.fitting.sentinels import warn_of_sentinels
from kernpress.fitting.stream import StreamState, restore_ties
from kernpress.fitting.training_data import Dataset
from kernpress.fitting.update import add_rows, append_points, find_predicted_rows
from kernpress.model.losses.base import Loss
from kernpress.model.model import Model
from kernpress.model.posterior import LocalPosterior, RowPosterior


class _Chunk(NamedTuple):
    """Encoded rows of positive weight."""

    points: Points
    y: Floats  # (n, k)
    weights: Floats
    is_missing: NDArray[np.bool_]  # (n, k): the targets that are sentinel values

    def select_rows(self, mask: NDArray[np.bool_]) -> _Chunk:
        return self if mask.all() else _Chunk._make(values[mask] for values in self)


def _exclude_missing_targets(model: Model, dataset: Dataset) -> Model:
    """Give each output with missing targets in `dataset` a posterior of its own."""
    targets, is_missing = dataset.targets, find_sentinel_targets(dataset)
    indices = targets.find_weighted_rows()
    indices = indices[~is_missing[indices].all(axis=1)]
    # Encoded rows hold no text, so they cannot be matched to the posterior of a model with text.
    if model.text or not is_missing[indices].any():
        return model
    rows = model.create_rows(dataset.rows.X, dataset.rows.threads)
    rows = replace(rows, targets=targets.table, weights=targets.weights, selection=indices)
    return add_incomplete_outputs(model, rows, is_missing[indices])


class IncrementalEstimator(RidgeEstimator):
    """The implementation of `partial_fit`. Only a self-tuned model has a `stream_`."""

    stream_: StreamState
    known_noise_: float | Floats  # only if `noise_variance` was given

    def _create_loss(self) -> Loss:
        raise NotImplementedError

    def _fit_dataset(self, dataset: Dataset, config: FitConfig) -> None:
        super()._fit_dataset(dataset, config)
        model = self.model_
        if config.is_tuned and config.loss.is_ridge_regression and model.posterior is not None:
            self.stream_ = StreamState.from_fit(model, dataset, config)
            if config.alphas is None:
                model = _exclude_missing_targets(model, dataset)
            # A level that the kernel does not use yet needs its name to be recognised later.
            columns = dataset.columns
            if not config.is_incremental:
                columns = stream_columns.restore_constant_levels(model.columns, columns)
            self.model_ = replace(model, columns=columns)

    def _find_relearning_obstacle(self) -> str | None:
        """Return why the hyperparameters cannot be learned again, or None if they can."""
        validation = self.stream_.validation
        if not isinstance(self.model_.posterior, RowPosterior):
            return "a model on landmarks does not hold its rows"
        if validation == "groups":
            return "the model does not hold the groups of its rows"
        if (
            validation == "cv"
            and self.cv is None
            or isinstance(self.cv, Iterable | PredefinedSplit)
        ):
            return "cv is not a number or a splitter that applies to more rows"
        return None

    def _refuse_column(self, index: int, cause: str) -> None:
        label = stream_columns.get_column_label(self.model_.columns, index)
        raise ValueError(
            f"column {label!r} of X {cause}, so the model would ignore the new values. It cannot "
            f"learn again, because {self._find_relearning_obstacle()}: fit on all rows, or start "
            "the stream with rows that cover this column's values"
        )

    def _add_rows(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Validate and add rows. An exception may leave some attributes changed."""
        model, stream = self.model_, getattr(self, "stream_", None)
        columns, changed = model.columns, list[int]()
        if stream and accepts_tables(self):
            can_relearn = self._find_relearning_obstacle() is None
            columns, changed = stream_columns.detect_new_encoders(model, X, self, can_relearn)
            if changed and not can_relearn:
                self._refuse_column(changed[0], "had only missing values when the model was tuned")
        columns, points = columns.extend_levels(X, self)
        table, weights, *_ = create_numeric_targets(y, sample_weight, points.shape[0])
        if (k := len(model.intercept)) != table.shape[1]:
            raise ValueError(f"y must have the model's {k} outputs, got {table.shape[1]}")
        weights = np.ones(len(table)) if weights is None else weights
        is_missing = np.zeros(table.shape, bool)
        if stream and is_auto(self.alpha):
            is_missing[weights > 0] = stream.find_sentinels(table[weights > 0])
            if is_missing.any():
                warn_of_sentinels(table, is_missing)
        chunk = _Chunk(on_host(points), table, weights, is_missing)
        is_complete = (weights > 0) & ~is_missing.any(axis=1)
        if is_complete.any():
            self._add_chunk(chunk.select_rows(is_complete), columns, changed)
            changed = []
        is_partial = np.asarray(is_missing.any(axis=1) & ~is_missing.all(axis=1))
        if is_partial.any():
            # A target that equals the model's own prediction leaves that output's fit unchanged.
            chunk = chunk.select_rows(is_partial)
            predictions = self.model_.compute_raw_scores(chunk.points, as_threads(self.n_jobs))
            chunk = chunk._replace(y=np.where(chunk.is_missing, predictions, chunk.y))
            self._add_chunk(chunk, columns, changed)

    def _add_chunk(self, chunk: _Chunk, columns: Columns, changed: list[int]) -> None:
        """Add rows that `columns` encoded. Those with an index in `changed` have a new kind."""
        model, stream = self.model_, getattr(self, "stream_", None)
        assert model.posterior is not None
        rows = replace(
            model.create_rows(chunk.points, as_threads(self.n_jobs)),
            targets=np.ascontiguousarray(chunk.y),
            weights=chunk.weights,
        )
        is_observed = np.ones(len(chunk.y), bool)
        if stream or model.error_bars:
            is_observed = ~find_predicted_rows(model, rows)
        if stream:
            columns = self._select_stored_levels(columns, chunk)
            is_tied = is_observed & stream.find_tied_targets(model, chunk.y)
            self.stream_ = stream.add_targets(chunk.y[is_observed], int(is_tied.sum()))
            observed = chunk.select_rows(is_observed)
            if changed or is_observed.any() and self._needs_relearning(observed, columns):
                return self._relearn(chunk, columns, changed)
            is_observed &= ~is_tied

        seed = as_seed(self.random_state)
        settings = create_solve_settings(
            model.posterior.intercept, self.precision, self.tol, self.max_iter, seed
        )
        with serial_blas():
            updated, report = add_rows(
                replace(model, columns=columns) if columns.needs_encoding else model,
                rows,
                self._get_n_components(),
                settings,
                is_observed & ~chunk.is_missing.any(axis=1),
                chunk.is_missing,
                hasattr(self, "known_noise_"),
            )
        if model.local_terms and model.error_bars:
            # The leaves keep their rows, which become a smaller fraction of all.
            count = float(model.error_bars.likelihood_terms[0, 0])
            fraction = self.report_.leaf_row_fraction * count / (count + rows.size())
            report = replace(report, leaf_row_fraction=fraction)
        self.report_ = report
        warn_unless_converged(report, settings)
        if stream and updated.error_bars and not isinstance(updated.posterior, RowPosterior):
            self.stream_ = self.stream_.add_target_hashes(model, chunk.y)
        if stream and columns.needs_encoding:
            if not isinstance(model.posterior, RowPosterior):
                columns = stream_columns.keep_levels(columns, model.columns)
            updated = replace(updated, columns=columns)
        self.model_ = updated

    def _select_stored_levels(self, columns: Columns, chunk: _Chunk) -> Columns:
        """Return `columns` without the levels that the held and the new rows show to be IDs."""
        model = self.model_
        if not (isinstance(model.posterior, RowPosterior) and columns.categorical_indices):
            return columns
        points = np.vstack([model.landmarks.points, chunk.points])
        listed = find_listed_indices(self.categorical_features, list(columns.names), columns.count)
        counts = self.stream_.count_rows(len(points))
        return stream_columns.prune_identifiers(model.columns, columns, points, counts, listed)

    def _needs_relearning(self, chunk: _Chunk, columns: Columns) -> bool:
        """Return whether to learn again. Raise ValueError if a column needs it, but it cannot."""
        model, can_relearn = self.model_, self._find_relearning_obstacle() is None
        if can_relearn and self.stream_.remaining_count == 0:
            return True
        learned = model.landmarks.points
        # All columns of sparse landmarks have a gamma, and a given gamma covers every column.
        if issparse(learned) or not (can_relearn or is_auto(self.gamma)):
            return False
        if isinstance(model.posterior, RowPosterior):
            learned = learned[: self.stream_.learned_count]
        points: Any = chunk.points
        points = points.toarray() if issparse(points) else points

        # By column, why the model would ignore its values, or None if it only fits them worse.
        causes: dict[int, str | None] = {}
        for j in np.flatnonzero(np.isnan(points).any(axis=0)).tolist():
            if not np.isnan(learned[:, j]).any():
                causes[j] = None
        for j in stream_columns.find_varying_columns(model, learned, points):
            causes[j] = "was constant or missing when the model was tuned"
        levels = stream_columns.find_new_levels(model, columns, learned, points, chunk.weights)
        for j, is_ignored in levels:
            causes[j] = (
                "has a level that was absent when the model was tuned" if is_ignored else None
            )
        for j, cause in causes.items():
            if stream_columns.can_learn_column(self.kernel, columns, j):
                if can_relearn:
                    return True
                if cause:
                    self._refuse_column(j, cause)
        return False

    def _relearn(self, chunk: _Chunk, columns: Columns, changed: list[int]) -> None:
        """Fit the held rows and the chunk, with the estimator's parameters."""
        model = self.model_
        labels, held = self.stream_.expand_rows(model)
        points = append_points(model.landmarks.points[labels], chunk.points)
        for j, encoder in enumerate(columns.encoders):
            if encoder.has_identifiers:
                points[:, j] = encoder.mask_pruned_codes(points[:, j])
        for j in changed:
            points[: len(labels), j] = columns.get_encoder(j).encode_value(None, j)
        assert held.weights is not None
        y = restore_ties(np.vstack([held.table, chunk.y]))
        weights = np.append(held.weights, chunk.weights)
        targets = Targets(y, None if (weights == 1).all() else weights, model.flat)

        has_missing = has_missing_values(points)
        rows, kernel = self._create_rows(points, columns, has_missing)
        splits = create_folds(self.cv, y, Groups.from_labels(None, len(y)), False)
        dataset = Dataset(rows, targets, columns, has_missing, splits=splits, n_jobs=self.n_jobs)
        assert isinstance(model.posterior, RowPosterior)
        is_missing = np.vstack([find_missing_targets(model.posterior)[labels], chunk.is_missing])
        dataset = replace(dataset, is_imputed=is_missing if is_missing.any() else None)
        config = self._create_config(dataset, kernel, self._create_loss()).as_incremental()
        is_iterative = isinstance(model.posterior, LocalPosterior)
        has_known_noise = hasattr(self, "known_noise_")
        config = replace(config, allows_all_rows=is_iterative, has_known_noise=has_known_noise)
        self._fit_dataset(dataset, config)

"""The parameters and the fit that the regressor and the classifier share."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing

from kernpress._types import Floats, Points
from kernpress.backends.cuda.gpu import on_host
from kernpress.backends.dask import is_dask
from kernpress.backends.local import LocalRows
from kernpress.backends.machine import require_bytes
from kernpress.backends.records import Landmarks
from kernpress.data import parameters
from kernpress.data.arrays import require_same_index
from kernpress.data.chunks import Chunk, Chunks, load_into_memory
from kernpress.data.columns import Columns, accepts_tables, has_missing_values, require_same_order
from kernpress.data.groups import Groups, split_rows
from kernpress.data.parameters import as_count, as_seed, as_threads, is_auto, uses_gpu
from kernpress.data.targets import Targets
from kernpress.estimators.base import Predictor, RandomState
from kernpress.estimators.lazy import lazy_on_dask
from kernpress.fitting.chunk_sample import sample_chunks
from kernpress.fitting.config import ALL_ROWS, FitConfig, create_solve_settings
from kernpress.fitting.inputs import (
    as_landmark_source,
    create_formula,
    create_training_rows,
    warn_if_gamma_ignored,
)
from kernpress.fitting.pipeline import fit_model
from kernpress.fitting.report import warn_unless_converged
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.training_data import Dataset
from kernpress.inspection.term_scores import compute_term_deviations, compute_term_scores
from kernpress.model.kernel import BlockKernel, Formula, Kernel, Sum
from kernpress.model.losses.base import Loss
from kernpress.model.maps import create_warp
from kernpress.model.parts import Linear, Tanimoto
from kernpress.progress import progress_bar

# Learning a composed kernel holds a dense sample of X, its features, and copies of both.
_BYTES_PER_LEARNED_VALUE = 64
# Learning a gamma for each dense column takes a few milliseconds per column even on 100 rows.
# A table of the expression of all human genes has about 20,000 columns.
MAX_LEARNED_COLUMNS = 25_000


@dataclass(eq=False, repr=False)
class RidgeEstimator(Predictor):
    kernel: str | Kernel | BlockKernel = "auto"
    _: KW_ONLY
    loss: str = "squared_error"
    gamma: str | ArrayLike = "auto"
    alpha: str | ArrayLike = "auto"
    n_components: str | int = "auto"
    landmarks: str | ArrayLike = "auto"
    categorical_features: str | ArrayLike | None = "from_dtype"
    text_features: str | ArrayLike | None = "auto"
    cv: Any = None
    fit_intercept: bool = True
    degree: int = 3
    coef0: float = 1.0
    depth: int = 1
    precision: str = "auto"
    tol: float = 0.05
    max_iter: int = 100
    n_jobs: int | None = None
    random_state: RandomState = None
    verbose: str | bool = "auto"
    device: str = "cpu"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not (tags.input_tags.pairwise or self.device == "cuda")
        # As in HistGradientBoosting, the tags `categorical` and `string` stay off. With them,
        # scikit-learn's checks would round X to integers and put a dict in a cell.
        tags.input_tags.allow_nan = accepts_tables(self)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X (n, d) and y, which has a row for each. A fit that fails changes nothing.

        `groups` labels rows that belong together, such as a subject's. The model is then tuned
        for new groups.
        """
        with self._replace_fitted_state() as estimator:
            estimator._fit_dataset(*self._read_inputs(X, y, sample_weight, groups))
        return self

    def _fit_dataset(self, dataset: Dataset, config: FitConfig) -> None:
        """Fit a model, and set the fitted attributes."""
        with progress_bar(self.verbose) as progress:
            dataset = replace(dataset, rows=replace(dataset.rows, progress=progress))
            model, report, alphas, loss_parameters = fit_model(dataset, config)
        warn_unless_converged(report, config.settings)
        if is_auto(self.alpha):
            has_one_alpha = model.flat or is_classifier(self)
        else:
            has_one_alpha = np.ndim(self.alpha) == 0
        self.model_, self.report_ = model, report
        self.alpha_ = float(alphas[0]) if has_one_alpha else alphas
        self.n_iter_ = max(1, report.iterations)
        for name, values in loss_parameters.items():
            setattr(self, name, model.squeeze_outputs(values))

    def predict_terms(self, X: Any, return_std: bool = False, *, center: bool = False) -> Any:
        """Each additive term's contribution to the score: (n, n_terms) or (n, n_outputs, n_terms).

        Their sum plus `intercept_` is the score that `explain` explains, and `summarize` names
        them. With `return_std`, also their posterior standard deviations, which need a fit with
        ``uncertainty=True``. `center` subtracts each term's mean over the rows of X, which removes
        the uncertainty about how the terms share a constant.
        """
        return self._predict_terms(load_into_memory(X) if center else X, return_std, center)

    @lazy_on_dask
    def _predict_terms(self, X: Any, return_std: bool, center: bool) -> Any:
        (points, documents), model = self._read_rows(X), self.model_
        functions = (compute_term_scores, compute_term_deviations)[: 1 + bool(return_std)]
        results = (
            function(model, on_host(points), documents, as_threads(self.n_jobs), center)
            for function in functions
        )
        outputs = tuple(result[:, 0] if model.flat else result for result in results)
        return outputs if return_std else outputs[0]

    @property
    def kernel_(self) -> Any:
        kernel, columns = self.model_.kernel, self.model_.columns
        if self.model_.text and isinstance(kernel, Formula) and is_auto(self.kernel):
            # Given only a name, a new estimator would ignore the text columns.
            medians = enumerate(np.median(self.model_.imputation_points, axis=0))
            features = tuple(create_warp(j, (0, 1), (0, 1), median) for j, median in medians)
            kernel = Sum(replace(kernel, map=features).terms)
        return kernel.with_columns(columns) if isinstance(kernel, Sum) else kernel.name

    @property
    def gamma_(self) -> Any:
        kernel = self.model_.kernel
        if isinstance(kernel, Sum):
            return kernel.compute_column_gammas(self.n_features_in_)
        if not kernel.is_named:
            return 1.0
        is_learned = kernel.has_gamma and is_auto(self.gamma)
        is_per_column = is_learned or np.ndim(self.gamma) or np.ptp(kernel.gamma)
        return kernel.gamma.copy() if is_per_column else float(kernel.gamma[0])

    @property
    def feature_importances_(self) -> Floats:
        model = self.model_
        if model.kernel.name in ("linear", "precomputed") or issparse(model.landmarks.points):
            raise AttributeError("feature_importances_ needs landmarks that are dense rows of X")
        return model.compute_feature_importances(model.landmarks.points, as_threads(self.n_jobs))

    def _create_targets(
        self, y: Any, sample_weight: Any, row_count: int, chunks: Chunks | None
    ) -> tuple[Targets, Loss]:
        raise NotImplementedError

    def _get_chunk_readers(self) -> tuple[Any, Any]:
        """Return the functions that validate and summarise the y of one Dask chunk."""
        raise NotImplementedError

    def _get_n_components(self) -> int | None:
        """Return the maximum number of landmarks, ALL_ROWS, or None for "auto"."""
        if not isinstance(self.n_components, str):
            return min(ALL_ROWS - 1, as_count(self.n_components, "n_components"))
        choice = parameters.as_choice(self.n_components, "n_components", ("auto", "all"))
        return ALL_ROWS if choice == "all" else None

    def _read_inputs(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[Dataset, FitConfig]:
        """Validate the arguments of `fit` and the parameters."""
        require_same_index(X, y=y, sample_weight=sample_weight, groups=groups)
        chunks, kernel_columns = None, getattr(self.kernel, "columns", None)
        kernel_columns = kernel_columns if isinstance(kernel_columns, Columns) else None
        if is_dask(X):
            chunks, (points, y, sample_weight), groups = self._sample_chunks(
                X, y, sample_weight, groups, kernel_columns
            )
            columns = chunks.columns
            has_missing = any(chunks.map(lambda chunk: has_missing_values(chunk[0])))
        else:
            columns, points = Columns.from_training_data(X, self, kernel_columns)
            has_missing = accepts_tables(self) and has_missing_values(points)
        require_same_order(X, self.landmarks, "landmarks")
        targets, loss = self._create_targets(
            load_into_memory(y), load_into_memory(sample_weight), points.shape[0], chunks
        )
        weighted_rows = targets.find_weighted_rows()
        if len(weighted_rows) < points.shape[0] and chunks is None:
            # Rows of weight 0 must not decide the levels, or whether values are missing.
            if columns.needs_encoding and not isinstance(X, Mapping):
                subset = _safe_indexing(X, weighted_rows)
                columns, encoded = Columns.from_training_data(subset, self, kernel_columns)
                points = np.zeros((len(points), columns.count))
                points[weighted_rows] = encoded
            has_missing = has_missing and has_missing_values(points.min(axis=1)[weighted_rows])
        rows, kernel = self._create_rows(points, columns, has_missing)
        dataset = Dataset(rows, targets, columns, has_missing, chunks=chunks, n_jobs=self.n_jobs)
        if columns.text_indices and (kernel_columns is None or self.text_features is not None):
            if chunks is not None or uses_gpu(self.device):
                columns.require_no_text("device='cuda'" if chunks is None else "a fit on Dask")
            documents = columns.read_documents(X, columns.text_indices, self)
            dataset = replace(dataset, documents=documents)
        config = self._create_config(dataset, kernel, loss)
        row_groups = Groups.from_labels(load_into_memory(groups), len(targets.table))
        is_stratified = is_classifier(self) and not targets.encoder.is_multilabel
        ranks, splits = split_rows(
            self.cv, targets.table, row_groups, weighted_rows, is_stratified, config.settings.seed
        )
        return replace(dataset, groups=ranks, splits=splits), config

    def _create_rows(
        self, points: Points, columns: Columns, has_missing: bool
    ) -> tuple[LocalRows, Kernel | None]:
        """Return the rows and the requested kernel, which is None for "auto".

        Unless that kernel is a formula, the rows hold a placeholder until one is learned.
        """
        kernel: Any = self.kernel
        if isinstance(kernel, Tanimoto) and kernel.columns is None:
            # As a named kernel, it keeps wide rows sparse.
            kernel = "tanimoto"
        elif (
            isinstance(kernel, str)
            and kernel == "linear"
            and (columns.needs_encoding or has_missing)
        ):
            # Seconds and indicators have no common unit, so each column's scale is learned.
            kernel = Linear()
        is_composed = isinstance(kernel, Kernel)
        name = "matern52" if is_composed or is_auto(kernel) else kernel
        formula = create_formula(
            name, self.gamma, self.degree, self.coef0, self.depth, columns.count
        )
        warn_if_gamma_ignored(self.gamma, "auto", kernel if is_composed else formula)
        rows = create_training_rows(points, formula, self.n_jobs)
        if not is_composed:
            return rows, None if is_auto(kernel) else formula
        needed = _BYTES_PER_LEARNED_VALUE * min(points.shape[0], MAX_EXACT_ROWS) * columns.count
        require_bytes(needed, "a composed kernel on so many columns", lambda: "name a kernel")
        return LocalRows(points, formula, rows.threads), Sum(kernel.terms).with_columns(None)

    def _create_config(self, dataset: Dataset, kernel: Kernel | None, loss: Loss) -> FitConfig:
        rows, columns, landmarks = dataset.rows, dataset.columns, self.landmarks
        if (columns.needs_encoding or dataset.has_missing_values) and not isinstance(
            landmarks, str
        ):
            points = columns.isolate_unseen_levels(columns.encode_landmarks(landmarks))
            landmarks = Landmarks(points.copy())
        landmarks, n_components = as_landmark_source(landmarks, rows), self._get_n_components()
        learns_gamma = isinstance(kernel, Sum) or is_auto(self.gamma) and rows.kernel.has_gamma
        if learns_gamma and rows.is_differentiable and columns.count > MAX_LEARNED_COLUMNS:
            raise ValueError(
                f"X has {columns.count:,} columns, but gamma can be learned for at most "
                f"{MAX_LEARNED_COLUMNS:,} dense ones: name a kernel and give its gamma and alpha, "
                "reduce the columns (with PCA, say), or pass a sparse matrix"
            )
        needs_feature_maps = dataset.has_missing_values or bool(columns.categorical_indices)
        alphas = None
        if not is_auto(self.alpha):
            output_count = dataset.targets.table.shape[1]
            alphas = parameters.broadcast_parameter(self.alpha, "alpha", output_count, "outputs")
        seed = as_seed(self.random_state)
        return FitConfig(
            create_solve_settings(
                self.fit_intercept, self.precision, self.tol, self.max_iter, seed
            ),
            alphas,
            n_components if isinstance(landmarks, str) else landmarks.size,
            landmarks,
            loss,
            is_kernel_fixed=isinstance(kernel, Formula)
            and not (learns_gamma or needs_feature_maps),
            kernel=kernel,
            gamma=None if learns_gamma else rows.kernel.gamma,
            uses_gpu=uses_gpu(self.device),
        )

    def _sample_chunks(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, kernel_columns: Columns | None
    ) -> tuple[Chunks, Chunk, Any]:
        """Return the validated chunks, the sample that tuning sees, and the sample's groups."""
        n_components = self._get_n_components() if isinstance(self.landmarks, str) else 0
        if self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError("kernel='precomputed' needs X in memory, got a Dask collection")
        if uses_gpu(self.device):
            raise ValueError("device='cuda' needs X in memory or mapped, got a Dask collection")
        if n_components == ALL_ROWS:
            raise ValueError(
                "n_components='all' needs X in memory or mapped, got a Dask collection"
            )
        if isinstance(self.cv, Iterable) and not isinstance(self.cv, str):
            raise ValueError(
                "cv must be a number or a splitter for a Dask X, of which it splits a sample"
            )
        validate_y, summarize_y = self._get_chunk_readers()
        chunks = Chunks(X, y, sample_weight, validate_y, summarize_y, self, kernel_columns)
        is_tuned = any(map(is_auto, (self.kernel, self.gamma, self.alpha)))
        seed = as_seed(self.random_state)
        indices = sample_chunks(chunks, n_components, is_tuned, is_classifier(self), seed)
        if groups is not None:
            groups = np.asarray(load_into_memory(groups))
            weights = np.asarray(load_into_memory(sample_weight))
            # The chunks have dropped the rows of weight zero.
            groups = groups[weights > 0] if weights.shape == groups.shape else groups
            groups = Groups.from_labels(groups, chunks.n).index[indices]
        return chunks, chunks.take(indices), groups

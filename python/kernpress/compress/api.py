"""The public entry point of compression."""

import copy
import sys
import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone

from kernpress._types import Floats
from kernpress.backends.blas import serial_blas
from kernpress.backends.records import Landmarks
from kernpress.compress.inputs import CompressionInput, read_input
from kernpress.compress.leaves import reduce_leaves_to_bytes, reduce_leaves_to_tolerance
from kernpress.compress.linearization import create_problem
from kernpress.compress.problem import LeastSquaresProblem
from kernpress.compress.refit import refit_candidate
from kernpress.compress.report import CompressionReport
from kernpress.compress.search import MAX_SELECTED_LANDMARKS, Candidate, LandmarkSearch
from kernpress.compress.selection import compute_pool_size
from kernpress.compress.text_pruning import prune_text
from kernpress.compress.validation import LossEvaluator, compute_rise, find_repeats, split_rows
from kernpress.data.parameters import as_count, as_number
from kernpress.fitting.config import ALL_ROWS
from kernpress.fitting.inputs import as_landmark_source
from kernpress.fitting.solvers.selection import select_landmarks
from kernpress.fitting.solvers.size import estimate_work
from kernpress.io.files import to_bytes
from kernpress.model.kernel import Sum
from kernpress.model.model import Model
from kernpress.progress import progress_bar

# A model on more rows is only rounded if it must keep them all, since each solve takes seconds.
LARGE_POOL_SIZE = 1024


def clone_with_model[Estimator: Any](estimator: Estimator, model: Model) -> Estimator:
    """Return a fitted copy of `estimator` that predicts with `model`, without any reports."""
    other: Estimator = clone(estimator)
    if not isinstance(other.landmarks, str):
        other.landmarks = "auto"
    if getattr(other, "uncertainty", False):
        other.uncertainty = False
    other.alpha_, other.n_iter_ = copy.copy(estimator.alpha_), estimator.n_iter_
    if hasattr(estimator, "delta_"):
        other.delta_ = copy.copy(estimator.delta_)
    other.model_ = replace(model, posterior=None, error_bars=None).prune_levels()
    if isinstance(other.kernel, Sum) and other.kernel.columns is not None:
        other.kernel = other.kernel_
    return other


def _reduce_linear_model(model: Model, max_count: int) -> Model:
    """Return the same linear function with at most one landmark per output: its weight vector."""
    vectors = np.ascontiguousarray(model.coefficients.T @ model.landmarks.points)
    if len(vectors) < model.landmarks.size:
        identity = np.eye(len(vectors))
        model = replace(
            model, landmarks=Landmarks(vectors), coefficients=identity, members=None, grids=None
        )
    if (count := model.landmarks.size) > max_count:
        raise ValueError(
            f"n_components must be at least {count} for this linear model, got {max_count}"
        )
    return model


def _fit_reference(source: CompressionInput, problem: LeastSquaresProblem, strategy: Any) -> Model:
    """Refit the input model on the training rows. `strategy` is its `landmarks` parameter."""
    if problem.all_rows_solution is not None:
        return problem.all_rows_solution
    model, count = source.model, source.model.landmarks.size
    landmarks: str | Landmarks
    if problem.rows.is_primal:
        landmarks = "auto" if count >= model.columns.count else model.landmarks
    elif source.uses_all_rows and count > LARGE_POOL_SIZE:
        landmarks, count = "auto", ALL_ROWS
    elif model.grids is None and isinstance(strategy, str):
        landmarks = as_landmark_source(strategy, problem.rows)
    else:
        # A new sample would be far worse than optimised or given landmarks, and too easy to match.
        landmarks = model.landmarks
    landmarks, coefficients = problem.fit_landmarks(landmarks, count)
    return problem.create_model(model.columns.isolate_unseen_levels(landmarks.points), coefficients)


def _sample_pool(problem: LeastSquaresProblem, landmark_count: int) -> Floats:
    """Return a sample of the training rows to select `landmark_count` landmarks from."""
    size, seed = compute_pool_size(landmark_count, problem.rows.size()), problem.settings.seed
    landmarks, _ = select_landmarks(problem.rows, "auto", size, problem.alpha, seed)
    return np.asarray(problem.model.columns.isolate_unseen_levels(landmarks.points))


def _create_report(
    estimator: Any,
    result: Any,
    search: LandmarkSearch,
    candidate: Candidate | None,
    reference_losses: Floats | None,
    is_shrunk: bool,
    is_refitted: bool,
) -> CompressionReport:
    """Without a `candidate`, `result` is the input's function, and has the reference's losses."""
    losses = reference_losses if candidate is None else candidate.losses
    assert losses is not None
    restore_units = search.evaluator.restore_units
    trials = ((each.n_bytes, restore_units(each.losses)) for each in search.candidates)
    return CompressionReport(
        shrunk=is_shrunk,
        n_bytes=len(to_bytes(result)),
        original_bytes=len(to_bytes(estimator)),
        n_components=len(result.landmarks_),
        validation_mse=restore_units(losses),
        reference_mse=None if reference_losses is None else restore_units(reference_losses),
        rise=None if reference_losses is None else compute_rise(reference_losses, losses),
        trials=tuple(sorted(trials)),
        refitted=is_refitted,
    )


def compress[Estimator: Any](
    model: Estimator,
    X: Any,
    y: Any,
    *,
    tol: float = 0.01,
    n_components: int | None = None,
    max_bytes: int | None = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Estimator:
    """Return a new fitted model with fewer landmarks and quantised numbers.

    It selects landmarks, optimises their positions and quantises them, and then solves for the
    coefficients and quantises those. The kernel, gamma and alpha do not change. Local terms on
    leaves are quantised too, and dropped if `tol` allows it or `max_bytes` requires it.
    Text terms lose their least useful n-grams first.

    Parameters
    ----------
    model : fitted KernelRegressor or KernelClassifier
        It is not changed. Its `cv`, `random_state`, `n_jobs` and `verbose` apply.
    X, y, sample_weight, groups
        Its training data, as passed to `fit`. With `groups`, whole groups are held out for
        validation.
    tol : float, default=0.01
        The allowed relative increase in validation loss over `model`, when both are fitted without
        the validation rows. With `n_components`, the increase allowed for quantisation.
    n_components : int, default=None
        Compress to at most this many landmarks, without leaves, instead.
    max_bytes : int, default=None
        Compress to a file of at most this size instead. `n_components` still applies.

    Returns
    -------
    KernelRegressor or KernelClassifier
        Its `compression_` is a `CompressionReport`. If nothing smaller meets the tolerance, it is a
        copy of `model`, and a warning says so.

    Examples
    --------
    >>> from kernpress import KernelRegressor
    >>> X = np.linspace(0, 6, 300)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> small = compress(KernelRegressor().fit(X, y), X, y, n_components=5)
    >>> len(small.landmarks_), small.score(X, y) > 0.999
    (5, True)
    """
    tol = as_number(tol, "tol", minimum=0)
    has_size_goal = n_components is not None or max_bytes is not None
    max_count = sys.maxsize if n_components is None else as_count(n_components, "n_components")
    budget = (
        sys.maxsize if max_bytes is None else min(as_count(max_bytes, "max_bytes"), sys.maxsize)
    )

    @cache
    def count_file_bytes(fitted: Model) -> int:
        return len(to_bytes(clone_with_model(model, fitted)))

    @cache
    def count_bytes(compressed: Model) -> int:
        return count_file_bytes(source.restore_offsets(compressed))

    with progress_bar(getattr(model, "verbose", False)) as progress, serial_blas():
        source = read_input(model, X, y, sample_weight, groups, progress)
        if source.text:
            source = prune_text(source, tol, max_bytes and budget, count_file_bytes)
        text_rise = source.text.rise if source.text else 0.0
        tol -= text_rise * (not has_size_goal)
        original, rows = source.model, source.data.rows
        training_rows, validation_rows = split_rows(source.data)
        landmarks = None if source.uses_all_rows else original.landmarks
        problem = create_problem(source, training_rows, landmarks)
        evaluator = LossEvaluator.from_problem(source, problem, validation_rows)

        pool, reference, all_rows_model = original.landmarks.points, None, None
        max_count = min(max_count, len(pool))
        is_pool_sampled = source.uses_all_rows and len(pool) > LARGE_POOL_SIZE
        if original.local_terms:
            if max_bytes is not None and n_components is None:
                kept = reduce_leaves_to_bytes(
                    source, training_rows, evaluator, tol, budget, count_bytes
                )
            elif has_size_goal:
                kept = replace(original, local_terms=None)
            else:
                kept = reduce_leaves_to_tolerance(original, evaluator, tol)
            source = replace(source, model=kept)
            problem = create_problem(source, training_rows, landmarks)
            evaluator = LossEvaluator.from_problem(source, problem, validation_rows)
            measured = evaluator.evaluate_reference(original)
            problem = replace(problem, noise_mse=float(measured.losses.sum()))
            reference = None if has_size_goal else measured
        elif rows.is_primal or not has_size_goal:
            refitted = _fit_reference(source, problem, model.landmarks)
            repeats = find_repeats(source.data, training_rows)
            pool, reference = (
                refitted.landmarks.points,
                evaluator.evaluate_reference(refitted, repeats),
            )
            all_rows_model = refitted if is_pool_sampled else None
        if is_pool_sampled:
            pool = _sample_pool(problem, min(max_count, n_components or MAX_SELECTED_LANDMARKS))
            max_count = min(max_count, len(pool))
        fit_work = estimate_work(
            source.data.unique_count, float(original.landmarks.size), rows.entry_cost()
        )
        search = LandmarkSearch(problem, evaluator, pool, count_bytes, float(fit_work))

        candidate, compressed = None, original
        if rows.is_primal:
            compressed = _reduce_linear_model(original, max_count)
        elif reference is not None:
            candidate = search.compress_to_tolerance(reference, tol, all_rows_model)
        elif max_bytes is not None:
            candidate = search.compress_to_bytes(budget, max_count, tol)
        else:
            candidate = search.compress_to_count(max_count, tol)
        if candidate is not None:
            compressed = refit_candidate(
                source,
                problem,
                evaluator,
                candidate,
                tol,
                lambda each: count_bytes(each) <= budget,
                has_size_goal,
            )

    if (n_bytes := count_bytes(compressed)) > budget:
        raise ValueError(f"max_bytes must be at least {n_bytes} for this model, got {max_bytes}")
    if is_shrunk := has_size_goal or n_bytes < count_file_bytes(model.model_):
        result = clone_with_model(model, source.restore_offsets(compressed))
    else:
        warnings.warn(
            f"no smaller model is within tol={tol:g}: returning a copy. "
            "Raise tol, or give n_components",
            stacklevel=2,
        )
        result, candidate = copy.deepcopy(model), None
    reference_losses = None if reference is None else reference.losses / (1 + text_rise)
    is_refitted = candidate is None or compressed is not candidate.model
    result.compression_ = _create_report(
        model, result, search, candidate, reference_losses, is_shrunk, is_refitted
    )
    return result

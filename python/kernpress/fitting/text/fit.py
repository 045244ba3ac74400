"""The fit of a table with text columns.

During it, X has one more column than `Columns` lists: the index of each row's document. One more
term of the kernel reads it, so the solvers, losses and validators need not know about text.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import sparse

from kernpress._types import Indices
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.data.encoders.text import convert_to_plain_encoder
from kernpress.data.ngrams import ANALYZERS
from kernpress.fitting.config import ALL_ROWS, FitConfig
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.replicates import learn_kernel_and_replicates
from kernpress.fitting.result import FitResult
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.fitting.text.amplitudes import learn_amplitudes
from kernpress.fitting.text.collapse import add_text_statistics, collapse_text_term
from kernpress.fitting.text.cross_fitting import cross_fit_documents
from kernpress.fitting.text.requests import split_text_parts
from kernpress.fitting.text.vocabulary import Corpus, create_vocabulary, join_vocabularies
from kernpress.fitting.training_data import Dataset, TrainingData, prepare_training_data
from kernpress.model.kernel import Sum, Term
from kernpress.model.text import DocumentProduct, project_frequencies

# A term of rank k needs fewer rows than one of full rank, and this many take a third of the time.
_MAX_RELEARNING_ROWS = 1024

# The steps of the pipeline that follow the learning of the kernel.
type Solve = Callable[[TrainingData, LearnedKernel, FitConfig], FitResult]


def _append_document_column(dataset: Dataset, indices: Indices) -> Dataset:
    rows = dataset.rows
    X = np.column_stack([rows.X, indices]).astype(np.float64, copy=False)
    kernel = replace(rows.kernel, gamma=np.ones(X.shape[1]))
    return replace(dataset, rows=LocalRows(X, kernel, rows.threads, progress=rows.progress))


def _with_terms(learned: LearnedKernel, terms: tuple[Term, ...]) -> LearnedKernel:
    kernel, sample = Sum(terms), learned.sample
    assert sample is not None
    sample = replace(sample, rows=sample.rows.with_kernel(kernel))
    return replace(learned, kernel=kernel, sample=sample)


def _uses_all_rows(data: TrainingData, config: FitConfig) -> bool:
    count = config.n_components or MAX_EXACT_ROWS
    is_covered = data.full_rows is None and data.unique_count <= count
    return isinstance(config.landmarks, str) and (count == ALL_ROWS or is_covered)


def _extend_given_landmarks(config: FitConfig, indices: Indices) -> FitConfig:
    """Give each landmark the document `indices[0]`, and repeat the first for each other index."""
    if isinstance(config.landmarks, str):
        return config
    points = config.landmarks.points
    rows = np.append(np.arange(len(points)), np.zeros(len(indices) - 1, np.intp))
    points = np.column_stack(
        [points[rows], np.append(np.full(len(points), indices[0]), indices[1:])]
    )
    return replace(config, landmarks=Landmarks(points), n_components=len(points))


def _solve_with_text(
    dataset: Dataset,
    table: LearnedKernel,
    requested: dict[int, float],
    config: FitConfig,
    solve: Solve,
) -> FitResult | None:
    """Add text terms to the kernel `table`, and fit. Return None if none of them helps."""
    corpus, d = Corpus.from_dataset(dataset), dataset.columns.count
    vocabularies = [create_vocabulary(corpus, j, each) for j in requested for each in ANALYZERS]
    if not (vocabularies := [each for each in vocabularies if each.ngrams]):
        return None
    terms = [
        DocumentProduct.create_term(
            requested[each.column] / len(ANALYZERS), each.frequencies * each.scales, d
        )
        for each in vocabularies
    ]
    is_given = not any(map(math.isnan, requested.values()))
    with prepare_training_data(_append_document_column(dataset, corpus.indices), config) as data:
        learned = learn_amplitudes(data, table, terms, config)
        table_terms = learned.kernel.terms[: -len(terms)]
        amplitudes = np.array([term.amplitude for term in learned.kernel.terms[-len(terms) :]])
        if not amplitudes.any():
            return None
        vocabularies, amplitudes = (
            list(compress(vocabularies, amplitudes)),
            amplitudes[amplitudes > 0],
        )
        frequencies, projection = join_vocabularies(vocabularies, amplitudes)
        features = project_frequencies(frequencies, projection)
        learned = _with_terms(
            learned, (*table_terms, DocumentProduct.create_term(1.0, features, d))
        )
        # A given kernel and alpha mean plain kernel ridge regression, on any landmarks.
        is_plain = is_given and config.alphas is not None and isinstance(config.landmarks, str)
        if is_plain or _uses_all_rows(data, config):
            result = solve(data, learned, config)
        else:
            result = None
            features, indices, weights = cross_fit_documents(
                data, learned, features, config.settings.intercept
            )
    if result is None:
        projection, (row_count, rank) = sparse.csr_array(projection @ weights), features.shape
        # The origin and the unit vectors follow, with which given landmarks span the features.
        features = sparse.vstack([features, sparse.eye_array(rank + 1, rank, k=-1)], format="csr")
        config = _extend_given_landmarks(config, row_count + np.arange(rank + 1))
        with prepare_training_data(_append_document_column(dataset, indices), config) as data:
            term = DocumentProduct.create_term(math.nan, features, d)
            learned = learn_amplitudes(
                data, _with_terms(learned, table_terms), [term], config, _MAX_RELEARNING_ROWS
            )
            if not learned.kernel.terms[-1].amplitude:
                return None
            result = solve(data, _with_terms(learned, learned.kernel.terms), config)
    model = collapse_text_term(result.model, table.kernel, vocabularies, amplitudes, projection)
    rows, weighted_rows = dataset.rows, dataset.targets.find_weighted_rows()
    model = add_text_statistics(model, rows.X, dataset.documents, weighted_rows, rows.threads)
    return result._replace(model=model)


def fit_text_model(dataset: Dataset, config: FitConfig, solve: Solve) -> FitResult:
    """Learn the kernel of the other columns, add the text terms that help, and `solve`."""
    config, requested = split_text_parts(config, dataset.columns)
    with prepare_training_data(dataset, config) as data:
        config = data.standardize_alphas(config)
        data, table = learn_kernel_and_replicates(data, config)
        joint_config = replace(config, is_kernel_fixed=False)
        result = _solve_with_text(dataset, table, requested, joint_config, solve)
        result = result or solve(data, table, config)
    model, columns = result.model, result.model.columns
    used = model.text.columns if model.text else []
    encoders = [
        e if j in used else convert_to_plain_encoder(e) for j, e in enumerate(columns.encoders)
    ]
    return result._replace(model=replace(model, columns=columns.with_encoders(encoders)))

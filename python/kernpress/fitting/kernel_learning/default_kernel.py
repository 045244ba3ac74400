"""The prior of the default kernel: stationary terms, a linear trend and random effects."""

from collections.abc import Sequence

import numpy as np

from kernpress.fitting.kernel_learning.column_features import ColumnFeatures
from kernpress.fitting.kernel_learning.level_features import MAX_DEFAULT_INDICATORS
from kernpress.fitting.kernel_learning.prior import (
    INITIAL_GAMMA,
    LOG_COLUMN_STD,
    LOG_SCALE_STD,
    Prior,
)
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import Feature, Map

# The stationary formulas in order of priority, each with the gamma at which two typical rows have
# a correlation of about one half. The Laplacian kernel's is larger, as it sums absolute distances.
STATIONARY_GAMMAS = {"matern52": INITIAL_GAMMA, "laplacian": 0.5, "matern12": INITIAL_GAMMA}
# Up to this row count, the data cannot distinguish the third stationary formula from the second.
MAX_TWO_FORMULA_ROWS = 4096
# With fewer rows per column, a classifier's prior on each column's gamma tightens in proportion,
# since a label carries too little information to select among the columns.
MIN_LABELS_PER_COLUMN = 10
# The gamma at which a categorical formula, exp(−gamma) for unequal values, is a Kronecker delta.
DELTA_GAMMA = 64.0


def create_default_prior(
    columns: Sequence[ColumnFeatures], relevant: Sequence[ColumnFeatures], has_labels: bool
) -> Prior | None:
    """Return the prior for kernel="auto", or None if no column has a usable feature.

    Only the first stationary formula reads the `columns` that are not among the `relevant` ones.
    """
    prior, relevant_indices = Prior(), {column.index for column in relevant}
    others = [column for column in columns if column.index not in relevant_indices]
    features, other_features = (
        tuple(feature for column in group for feature in column.create_default_features())
        for group in (relevant, others)
    )
    terms = []
    if features or other_features:
        row_count = len(columns[0].values)
        if has_labels:
            column_std = min(1, row_count / len(columns) / MIN_LABELS_PER_COLUMN)
            feature_std = column_std / 4
        else:
            column_std = LOG_COLUMN_STD
            feature_std = column_std / 2
        terms += _create_stationary_terms(
            prior, features, other_features, row_count, column_std, feature_std
        )
        terms += _create_trend_terms(prior, relevant)
    terms += _create_random_effects(columns)
    if not terms:
        return None
    for term_index in range(len(terms)):
        prior.add_amplitude_latent(LOG_SCALE_STD, term_index)
    prior.kernel = Sum(tuple(terms))
    prior.normalized_term_count = len(terms)
    return prior


def create_delta_formula(feature: Feature) -> Formula:
    """Return the formula that is 1 where two rows have equal values of `feature`, and else 0."""
    return Formula("categorical", np.array([DELTA_GAMMA]), map=(feature,))


def _create_stationary_terms(
    prior: Prior,
    features: Map,
    other_features: Map,
    row_count: int,
    column_std: float,
    feature_std: float,
) -> list[Term]:
    """Return one term per stationary formula, and add their latent variables to `prior`.

    A log gamma is the sum of three latent variables: its formula's, its column's and its own. All
    formulas share the column's, so a column that matters in one is expected to matter in all.
    """
    formula_count = 2 if row_count <= MAX_TWO_FORMULA_ROWS else 3
    maps = [features + other_features] + [features] * (formula_count - 1) * bool(features)
    factors = []
    for (name, gamma), map in zip(STATIONARY_GAMMAS.items(), maps, strict=False):
        # Two levels, or two phases of a cycle, differ in two features, so each has half the weight.
        weights = np.array([1.0 if feature.kind == "warp" else 0.5 for feature in map])
        weights /= len({feature.column for feature in map})
        factors.append(factor := Formula(name, gamma * weights, map=map))
        latent_index = prior.add_gamma_latent(LOG_SCALE_STD, [factor], np.arange(len(map)))
        prior.formula_latents.append(latent_index)
        for feature_index in range(len(map)):
            prior.add_gamma_latent(feature_std, [factor], feature_index)
    feature_columns = np.array([feature.column for feature in maps[0]])
    for column_index in np.unique(feature_columns):
        feature_indices = np.flatnonzero(feature_columns == column_index)
        readers = factors if feature_indices[0] < len(features) else factors[:1]
        prior.column_latents.append(prior.add_gamma_latent(column_std, readers, feature_indices))
    return [Term(1.0, (factor,)) for factor in factors]


def _create_trend_terms(prior: Prior, columns: Sequence[ColumnFeatures]) -> list[Term]:
    """Return at most one linear term, which extrapolates, and add its latent variables."""
    features = tuple(feature for column in columns for feature in column.create_trend_features())
    if not features:
        return []
    factor = Formula("linear", np.full(len(features), 1 / len(features)), map=features)
    for feature_index in range(len(features)):
        prior.add_gamma_latent(LOG_COLUMN_STD, [factor], feature_index)
    return [Term(amplitude=0.1, factors=(factor,))]


def _create_random_effects(columns: Sequence[ColumnFeatures]) -> list[Term]:
    """Return a random intercept per level, for each column with levels that lack an indicator."""
    return [
        Term(amplitude=0.02, factors=(create_delta_formula(column.create_equality_feature()),))
        for column in columns
        if column.has_rare_levels(MAX_DEFAULT_INDICATORS)
    ]

"""Builds the prior of a kernel that the user named or composed, on the columns of X.

Each "auto" parameter gets a latent variable. A given parameter stays fixed.
"""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.parameters import as_positive, broadcast_parameter, is_auto
from kernpress.fitting.kernel_learning.column_features import ColumnFeatures, ScaledFeature
from kernpress.fitting.kernel_learning.level_features import MAX_FORMULA_INDICATORS
from kernpress.fitting.kernel_learning.periodogram import find_candidate_periods
from kernpress.fitting.kernel_learning.prior import INITIAL_GAMMA, LOG_SCALE_STD, Prior
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.model import maps
from kernpress.model.kernel import Formula, Kernel, Sum, Term
from kernpress.model.parts import Part

# The prior standard deviation of a log amplitude or log gamma in a kernel that the user chose.
# It has fewer parameters than the default kernel, so the data can determine them.
WEAK_LOG_STD = 2 * LOG_SCALE_STD
# The prior standard deviation of a column's log gamma, divided by the number of rows per column.
# With few rows per column, a weaker prior would select irrelevant columns by chance.
COLUMN_STD_PER_ROW = 2.5
# The number of random restarts for a kernel of several formulas. Identical terms have identical
# gradients, so they only separate from different initial values.
RANDOM_RESTARTS = 5


@dataclass(eq=False)
class KernelBinder:
    """Builds one prior. Use a new instance for each."""

    sample: LearningSample
    columns: Sequence[ColumnFeatures]
    period_rank: int = 0  # the index among the candidate periods of the first "auto" period
    auto_period_count: int = field(default=0, init=False)
    _prior: Prior = field(default_factory=Prior, init=False)

    def bind_composed_kernel(self, kernel: Kernel, random_restarts: bool = True) -> Prior:
        """Return the prior of a sum of products of the kernels in `kernpress.kernels`."""
        prior = self._prior
        # A part that occurs in several terms is bound once, so that they share its parameters.
        parts = dict.fromkeys(part for term in kernel.terms for part in term.factors)
        formulas = {
            part: self._bind_part(part) if isinstance(part, Part) else (part,) for part in parts
        }
        terms, amplitude_latents = [], []
        for term_index, term in enumerate(kernel.terms):
            is_free = math.isnan(term.amplitude)
            # Only the ratio of an amplitude to alpha matters, so that of a single term stays 1.
            if is_free and len(kernel.terms) > 1:
                amplitude_latents.append(prior.add_amplitude_latent(WEAK_LOG_STD, term_index))
            factors = tuple(formula for part in term.factors for formula in formulas[part])
            terms.append(Term(1.0 if is_free else term.amplitude, factors))
        prior.kernel = Sum(tuple(terms))

        if random_restarts and len(prior.formula_latents) > 1:
            latent_indices = prior.formula_latents + amplitude_latents
            rng = np.random.default_rng(0)
            for values in rng.normal(0, LOG_SCALE_STD, (RANDOM_RESTARTS, len(latent_indices))):
                prior.restarts.append(dict(zip(latent_indices, values, strict=True)))
        return prior

    def bind_named_kernel(self, formula: Formula, gamma: Floats | None) -> Prior:
        """Return the prior of one formula on all columns. A `gamma` of None is learned."""
        factors = self._bind_formula(formula, self.columns, gamma, center=False)
        self._prior.kernel = Sum((Term(1.0, factors),))
        return self._prior

    def _select_columns(self, part: Part) -> list[ColumnFeatures]:
        """Return the columns that `part` reads."""
        if part.columns is None:
            defaults = [column for column in self.columns if column.is_default_input(part.name)]
            return defaults or list(self.columns)
        keys = np.atleast_1d(np.array(part.columns, object))
        if len(keys) == 0:
            raise ValueError(f"columns of {part!r} must not be empty")
        return [self.columns[index] for key in keys for index in self._resolve_key(part, key)]

    def _resolve_key(self, part: Part, key: Any) -> list[int]:
        """Return the column indices for one name or index in `part.columns`."""
        names, column_count = self.sample.columns.names, len(self.columns)
        if str(key) in names:
            return [names.index(str(key))]
        is_integer = isinstance(key, Integral) and not isinstance(key, bool)
        if is_integer and -column_count <= int(key) < column_count:
            return [int(key)]
        # A frame's column of arrays has been expanded to "key[0]", "key[1]" and so on.
        indices = [index for index, name in enumerate(names) if name.startswith(f"{key}[")]
        if not indices:
            raise ValueError(
                f"columns of {part!r} must be column names of X or indices below {column_count}, "
                f"got {key!r}"
            )
        return indices

    def _bind_part(self, part: Part) -> tuple[Formula, ...]:
        """Return the formulas whose product is `part`."""
        columns = self._select_columns(part)
        given_gamma = getattr(part, "gamma", 1.0)
        gamma = None
        if not is_auto(given_gamma):
            gamma = broadcast_parameter(given_gamma, f"gamma of {part!r}", len(columns), "columns")
        if part.name == "periodic":
            waves = [self._create_waves(part, column) for column in columns]
            return (self._create_factor(Formula("rbf", np.empty(0)), waves, gamma),)
        formula = Formula(part.name, np.empty(0))
        if part.name == "categorical":
            codes = [[ScaledFeature(column.create_equality_feature(), 1.0)] for column in columns]
            return (self._create_factor(formula, codes, gamma),)
        return self._bind_formula(formula, columns, gamma, center=True)

    def _create_waves(self, part: Any, column: ColumnFeatures) -> list[ScaledFeature]:
        """Return the sine and cosine of one column of a `Periodic` part."""
        column.require_ordered_values(f"columns of {part!r}")
        period = part.period
        if is_auto(period):
            period = self._select_initial_period(column)
        elif isinstance(period, datetime.timedelta | np.timedelta64):
            period = period / np.timedelta64(1, "s")
        else:
            name = f"period of {part!r}"
            column.require_plausible_period(as_positive(period, name), name)
        waves = maps.create_waves(column.index, as_positive(period, f"period of {part!r}"))
        if is_auto(part.period):
            # One prior standard deviation shifts the phase by a full cycle over the column's
            # range. The likelihood is sharp in the period, so a latent unit is a small part of it.
            units_per_cycle = 16.0
            inverse_cycle_count = period / max(period, column.maximum - column.minimum)
            coefficient = inverse_cycle_count / units_per_cycle
            self._prior.add_period_latent(units_per_cycle, waves, coefficient)
        # Two phases differ in both features.
        return [ScaledFeature(wave, 0.5) for wave in waves]

    def _select_initial_period(self, column: ColumnFeatures) -> float:
        """Return the next candidate period, so that several periodic parts start apart."""
        targets = self.sample.rows.selected_targets()
        first_output = targets[:, 0] if targets.shape[1] else np.zeros(len(targets))
        periods = find_candidate_periods(column.values, first_output)
        rank = self.period_rank + self.auto_period_count
        self.auto_period_count += 1
        return periods[rank % len(periods)]

    def _bind_formula(
        self,
        formula: Formula,
        columns: Sequence[ColumnFeatures],
        gamma: Floats | None,
        center: bool,
    ) -> tuple[Formula, ...]:
        """Return `formula` on `columns`, and a categorical factor if any have rare levels."""
        features = [
            column.create_formula_features(formula, learn_gamma=gamma is None, center=center)
            for column in columns
        ]
        formula_gamma = gamma
        if not any(features):
            # A gamma of 0 keeps the placeholder from reading level codes as numbers.
            features[0] = [ScaledFeature(columns[0].create_placeholder_feature(), 0.0)]
            formula_gamma = None if gamma is None else np.zeros_like(gamma)
        rare_codes = [
            [ScaledFeature(column.create_equality_feature(), 1.0)]
            if column.has_rare_levels(MAX_FORMULA_INDICATORS)
            else []
            for column in columns
        ]
        if not any(rare_codes):
            return (self._create_factor(formula, features, formula_gamma),)
        rare_factor = self._create_factor(Formula("categorical", np.empty(0)), rare_codes, gamma)
        return self._create_factor(formula, features, formula_gamma), rare_factor

    def _create_factor(
        self, formula: Formula, features_by_column: list[list[ScaledFeature]], gamma: Floats | None
    ) -> Formula:
        """Return `formula` on these features, with the given `gamma` of each feature's column.

        If `gamma` is None, add latent variables for the formula and for each column instead.
        """
        scaled_features = [each for features in features_by_column for each in features]
        feature_map = tuple(each.feature for each in scaled_features)
        counts = [len(features) for features in features_by_column]
        feature_columns = np.repeat(np.arange(len(counts)), counts)
        if gamma is not None:
            return replace(formula, gamma=gamma[feature_columns], map=feature_map)

        prior, used_columns = self._prior, set(feature_columns.tolist())
        unit_gammas = np.array([each.unit_gamma for each in scaled_features])
        initial_gamma = INITIAL_GAMMA * unit_gammas / len(used_columns)
        factor = replace(formula, gamma=initial_gamma, map=feature_map)
        latent_index = prior.add_gamma_latent(WEAK_LOG_STD, [factor], np.arange(len(feature_map)))
        prior.formula_latents.append(latent_index)
        if len(used_columns) > 1:
            column_std = COLUMN_STD_PER_ROW * self.sample.rows.size() / len(used_columns)
            column_std = np.clip(column_std, LOG_SCALE_STD / 2, WEAK_LOG_STD)
            for column_index in used_columns:
                indices = np.flatnonzero(feature_columns == column_index)
                prior.column_latents.append(prior.add_gamma_latent(column_std, [factor], indices))
        return factor

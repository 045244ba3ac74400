"""A kernel's free hyperparameters, and the log-normal prior over them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernpress._types import Floats, Indices
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import Feature

# The prior mean of the sum of a formula's gammas on standardised columns. At this value, two
# typical rows have a correlation of about one half.
INITIAL_GAMMA = 0.3
# The prior standard deviation of the logarithm of a term's amplitude or of a formula's overall
# gamma. It lets the data choose over several orders of magnitude.
LOG_SCALE_STD = 3.0
# The prior standard deviation of one column's log gamma around its formula's. It is large enough
# for an irrelevant column to be switched off.
LOG_COLUMN_STD = 2.0
# The maximum change of a log hyperparameter, which keeps line searches from overflowing.
MAX_LOG_SHIFT = 30.0
# The minimum ratio of alpha to its prior mean. Below it, rounding errors dominate the likelihood.
MIN_ALPHA_RATIO = 1e-10

# What a hyperparameter belongs to: a term's index for an amplitude, a factor for gammas, a wave
# feature for a period, or None for alpha.
type _Owner = int | Formula | Feature | None


class _Loading(NamedTuple):
    """The effect of one latent variable on some log hyperparameters of one owner."""

    latent_index: int
    owner: _Owner
    parameter_indices: Indices  # among the owner's hyperparameters
    coefficient: float


@dataclass(eq=False)
class Prior:
    """A kernel and alpha at their prior means, and the latent variables that change them.

        log(hyperparameters) = log(prior means) + loadings @ latent,   latent[i] ~ N(0, stds[i]²)

    The optimisers work on the latent vector. A latent variable that several hyperparameters share
    makes the prior hierarchical, and a hyperparameter without one is fixed. `kernel` must be final,
    and every latent variable added, before the first call of `compute_hyperparameters`.
    """

    kernel: Any = None  # a Sum, or a Formula if the back end cannot differentiate the kernel
    alpha: float = 1.0
    min_alpha_ratio: float = MIN_ALPHA_RATIO
    normalized_term_count: int = 0  # the amplitudes of this many leading terms sum to 1
    stds: list[float] = field(default_factory=list)  # one per latent variable
    # Indices of the latent variables that scale all gammas of a formula, or those of one column.
    formula_latents: list[int] = field(default_factory=list)
    column_latents: list[int] = field(default_factory=list)
    # The nonzero initial values by latent index, and the overrides of them for each restart.
    initial_values: dict[int, float] = field(default_factory=dict)
    restarts: list[dict[int, float]] = field(default_factory=lambda: [{}])
    _loading_entries: list[_Loading] = field(default_factory=list)

    @property
    def latent_count(self) -> int:
        return len(self.stds)

    def add_alpha_latent(self, std: float) -> int:
        """Add a latent variable for log alpha, and return its index."""
        return self._add_latent(std, [None])

    def add_amplitude_latent(self, std: float, term_index: int) -> int:
        """Add a latent variable for the log amplitude of one term, and return its index."""
        return self._add_latent(std, [term_index])

    def add_gamma_latent(
        self, std: float, factors: Iterable[Formula], feature_indices: Indices | int
    ) -> int:
        """Add one latent variable for these log gammas of every factor, and return its index."""
        return self._add_latent(std, factors, feature_indices)

    def add_period_latent(self, std: float, waves: Iterable[Feature], coefficient: float) -> int:
        """Add a latent variable that changes the log period of `waves` by `coefficient` a unit."""
        return self._add_latent(std, waves, coefficient=coefficient)

    def _add_latent(
        self,
        std: float,
        owners: Iterable[_Owner],
        parameter_indices: Indices | int = 0,
        coefficient: float = 1.0,
    ) -> int:
        latent_index = self.latent_count
        self.stds.append(std)
        for owner in owners:
            self._loading_entries.append(
                _Loading(latent_index, owner, np.atleast_1d(parameter_indices), coefficient)
            )
        return latent_index

    @cached_property
    def _offsets(self) -> dict[_Owner, int]:
        """The index of each owner's first hyperparameter: the core's gradient order, then alpha."""
        sizes: dict[_Owner, int] = {}
        if isinstance(self.kernel, Formula):
            sizes[self.kernel] = len(self.kernel.gamma)
        else:
            sizes.update(dict.fromkeys(range(len(self.kernel.terms)), 1))
            sizes.update({factor: len(factor.gamma) for factor in self.kernel.factors})
            sizes.update(dict.fromkeys(self.kernel.features, 1))
        offsets = np.cumsum([0, *sizes.values()]).tolist()
        return dict(zip([*sizes, None], offsets, strict=True))

    @cached_property
    def _loadings(self) -> Any:
        """A sparse matrix of shape (hyperparameters, latent variables). Its last row is alpha."""
        entries = self._loading_entries
        shape = (self._offsets[None] + 1, self.latent_count)
        if not entries:
            return sparse.csr_array(shape)
        counts = [len(entry.parameter_indices) for entry in entries]
        rows = np.concatenate(
            [self._offsets[entry.owner] + entry.parameter_indices for entry in entries]
        )
        columns = np.repeat([entry.latent_index for entry in entries], counts)
        values = np.repeat([entry.coefficient for entry in entries], counts)
        return sparse.csr_array((values, (rows, columns)), shape)

    @cached_property
    def _transposed_loadings(self) -> Any:
        return self._loadings.T

    def find_kernel_latents(self) -> Indices:
        """Return the indices of the latent variables that change the kernel rather than alpha."""
        return np.asarray(np.unique(self._loadings[:-1].indices))

    def compute_hyperparameters(self, latent: Floats) -> tuple[Any, float]:
        """Return the kernel and alpha at a latent vector."""
        multipliers = np.exp(np.clip(self._loadings @ latent, -MAX_LOG_SHIFT, MAX_LOG_SHIFT))
        alpha = self.alpha * (multipliers[-1] + self.min_alpha_ratio)
        if isinstance(self.kernel, Formula):
            return replace(self.kernel, gamma=self.kernel.gamma * multipliers[:-1]), alpha
        return self._scale_sum(multipliers), alpha

    def _scale_sum(self, multipliers: Floats) -> Sum:
        """Return `kernel` with each amplitude, gamma and period times its multiplier."""
        kernel, offsets = self.kernel, self._offsets
        scaled_waves = {}
        for feature in kernel.features:
            if feature.kind == "wave" and multipliers[offsets[feature]] != 1:
                period, phase = feature.numbers
                numbers = np.array([period * multipliers[offsets[feature]], phase])
                scaled_waves[feature] = replace(feature, numbers=numbers)

        scaled_factors = {}
        for factor in kernel.factors:
            start, features = offsets[factor], factor.map
            gamma = factor.gamma * multipliers[start : start + len(factor.gamma)]
            if scaled_waves:
                features = tuple(scaled_waves.get(feature, feature) for feature in features)
            scaled_factors[factor] = replace(factor, gamma=gamma, map=features)

        amplitudes = np.array([term.amplitude for term in kernel.terms])
        amplitudes = amplitudes * multipliers[: len(kernel.terms)]
        amplitudes[: self.normalized_term_count] /= amplitudes[: self.normalized_term_count].sum()
        terms = tuple(
            Term(amplitude, tuple(scaled_factors[factor] for factor in term.factors))
            for amplitude, term in zip(amplitudes.tolist(), kernel.terms, strict=True)
        )
        return Sum(terms) if scaled_waves else Sum(terms).reuse_layout(kernel)

    def backpropagate_gradient(
        self, kernel: Any, alpha: float, kernel_gradient: Floats, log_alpha_derivative: float
    ) -> Floats:
        """Convert a gradient in the log hyperparameters to one in the latent variables.

        `kernel` and `alpha` are the result of `compute_hyperparameters` at the same point.
        """
        # The constant part of alpha, min_alpha_ratio times its prior mean, has no derivative.
        variable_fraction = 1 - self.min_alpha_ratio * self.alpha / alpha if alpha else 0
        gradient = np.append(kernel_gradient, log_alpha_derivative * variable_fraction)
        if count := self.normalized_term_count:
            # Normalised amplitudes are a softmax of the log amplitudes.
            amplitudes = np.array([term.amplitude for term in kernel.terms[:count]])
            gradient[:count] -= gradient[:count].sum() * amplitudes
        return np.asarray(self._transposed_loadings @ gradient)

    def compute_penalty(self, latent: Floats) -> tuple[float, Floats]:
        """Return the negative log prior density, up to a constant, and its gradient."""
        gradient = latent / np.square(self.stds)
        return float(0.5 * np.sum(latent * gradient)), gradient


class Estimate(NamedTuple):
    """A value of a prior's latent vector, and its loss if that has been evaluated."""

    prior: Prior
    latent: Floats
    loss: float = np.inf

    def compute_hyperparameters(self) -> tuple[Any, float]:
        """Return the kernel and alpha."""
        return self.prior.compute_hyperparameters(self.latent)


def create_initial_estimate(prior: Prior, overrides: dict[int, float] | None = None) -> Estimate:
    """Return the estimate at `prior.initial_values`, with `overrides` by latent index."""
    latent = np.zeros(prior.latent_count)
    for index, value in (prior.initial_values | (overrides or {})).items():
        latent[index] = value
    return Estimate(prior, latent)

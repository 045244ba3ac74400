"""Learns the amplitudes of text terms beside a kernel that was learned without them.

A text term has high rank, so in a minibatch it looks like noise. One large batch tells them apart,
and is affordable because each term's kernel matrix is computed only once.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats
from kernpress.backends.text import compute_mixture_likelihood
from kernpress.fitting.config import FitConfig
from kernpress.fitting.kernel_learning.candidates import (
    add_correlated_noise_term,
    add_noise_prior,
    compute_typical_diagonal,
)
from kernpress.fitting.kernel_learning.lbfgs import minimize_with_lbfgs
from kernpress.fitting.kernel_learning.learn import LearnedKernel
from kernpress.fitting.kernel_learning.prior import LOG_SCALE_STD, Prior, create_initial_estimate
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.kernel_learning.sampling import MAX_DENSE_SAMPLE_ROWS, create_learning_sample
from kernpress.fitting.kernel_learning.selection import prepare_sample
from kernpress.fitting.training_data import TrainingData
from kernpress.model.kernel import Sum, Term

# The kernel matrices of all terms hold at most this many values, which take 256 MB.
_MAX_GRAM_VALUES = 2**26
# L-BFGS has then found amplitudes within about a nat of the best.
_MAX_EVALUATIONS = 20
# In nats. A term of pure noise raises the log likelihood by more in under 1% of all samples.
_MIN_GAIN = 3.0
# The prior mean of the text terms' total amplitude, as a fraction of the variance without them.
_TEXT_VARIANCE_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class _Mixture:
    """The likelihood of one batch, as a function of the amplitudes of fixed kernel matrices."""

    sample: LearningSample
    grams: NDArray[np.float32]  # (terms, n, n)
    fit_intercept: bool

    @classmethod
    def from_kernel(cls, sample: LearningSample, kernel: Sum, fit_intercept: bool) -> _Mixture:
        rows, n = sample.rows, sample.rows.size()
        grams, landmarks = (
            np.empty((len(kernel.terms), n, n), np.float32),
            rows.landmarks(np.arange(n)),
        )
        for gram, term in zip(grams, kernel.terms, strict=True):
            gram[:] = rows.with_kernel(Sum((Term(1.0, term.factors),))).kernel_matrix(landmarks)
        # The core validates the rows' kernel against X, to which a noise term adds a column.
        return cls(replace(sample, rows=rows.with_kernel(kernel)), grams, fit_intercept)

    def evaluate(self, amplitudes: Floats, alpha: float) -> tuple[float, float, Floats]:
        sample = self.sample
        observations = alpha, self.fit_intercept, sample.has_labels, *sample.replicates
        return compute_mixture_likelihood(sample.rows, self.grams, amplitudes, *observations)

    def compute_loss(self, prior: Prior, latent: Floats) -> tuple[float, Floats]:
        """Return the negative log likelihood, and its gradient in `latent`."""
        kernel, alpha = prior.compute_hyperparameters(latent)
        loss, alpha_derivative, gradient = self.evaluate(_get_amplitudes(kernel), alpha)
        fixed_count = sum(len(factor.gamma) for factor in kernel.factors) + len(kernel.features)
        gradient = np.append(gradient, np.zeros(fixed_count))
        return loss, prior.backpropagate_gradient(kernel, alpha, gradient, alpha_derivative)

    def drop_useless_terms(
        self, amplitudes: Floats, alpha: float, indices: list[int], is_alpha_free: bool
    ) -> tuple[Floats, float]:
        """Set to 0 each amplitude in `indices` whose term explains little more than noise would."""
        loss = self.evaluate(amplitudes, alpha)[0]
        for index in sorted(indices, key=amplitudes.__getitem__):
            reduced = np.where(np.arange(len(amplitudes)) == index, 0, amplitudes)
            variance = amplitudes[index] * float(self.grams[index].diagonal().mean())
            reduced_alpha = alpha + variance * is_alpha_free
            if (reduced_loss := self.evaluate(reduced, reduced_alpha)[0]) < loss + _MIN_GAIN:
                amplitudes, alpha, loss = reduced, reduced_alpha, reduced_loss
        return amplitudes, alpha


def _get_amplitudes(kernel: Sum) -> Floats:
    return np.array([term.amplitude for term in kernel.terms])


def _create_prior(table: LearnedKernel, text_terms: Sequence[Term], config: FitConfig) -> Prior:
    """Return the prior over the amplitudes that are NaN, and over those of a default kernel."""
    terms, initial = list(table.kernel.terms), _TEXT_VARIANCE_FRACTION / len(text_terms)
    prior = Prior()
    if config.kernel is None:
        # Text may take over from the random effect of the same column, for example.
        prior.normalized_term_count = len(terms)
        for index in range(len(terms)):
            prior.add_amplitude_latent(LOG_SCALE_STD / 2, index)
    if table.sample is not None:
        initial *= (table.alpha + table.alpha_unit) / table.sample.weight_unit
    for amplitude, factors in text_terms:
        if math.isnan(amplitude):
            prior.add_amplitude_latent(LOG_SCALE_STD, len(terms))
        terms.append(Term(initial if math.isnan(amplitude) else amplitude, factors))
    prior.kernel = Sum(tuple(terms))
    return prior


def learn_amplitudes(
    data: TrainingData,
    table: LearnedKernel,
    text_terms: Sequence[Term],
    config: FitConfig,
    max_rows: int = MAX_DENSE_SAMPLE_ROWS,
) -> LearnedKernel:
    """Return the terms of `table` followed by `text_terms`, with amplitudes in place of NaN.

    A text term that does not help gets an amplitude of 0.
    """
    start, prior = time.perf_counter(), _create_prior(table, text_terms, config)
    term_count = len(prior.kernel.terms)
    free = [
        term_count - len(text_terms) + i for i, (a, _) in enumerate(text_terms) if math.isnan(a)
    ]
    whole, is_clipped, alpha_factor = create_learning_sample(data, config)
    size = min(max_rows, math.isqrt(_MAX_GRAM_VALUES // term_count))
    sample = prepare_sample(whole)
    sample = sample.select_rows(np.arange(min(size, sample.rows.size())))
    if sample.groups is not None or sample.is_time_ordered:
        sample = add_correlated_noise_term([prior], sample)
    add_noise_prior(prior, sample, config)
    if config.alphas is None and sample.fixed_noise_variance is None:
        noise = table.alpha / alpha_factor / sample.weight_unit
        prior.initial_values[prior.latent_count - 1] = np.log(noise / prior.alpha)

    estimate = create_initial_estimate(prior)
    kernel, alpha = estimate.compute_hyperparameters()
    amplitudes = _get_amplitudes(kernel)
    if not (sample.rows.outputs() and sample.can_estimate_noise):
        amplitudes[free] = 0
    elif prior.latent_count:
        mixture = _Mixture.from_kernel(sample, kernel, config.settings.intercept)
        estimate = minimize_with_lbfgs(mixture.compute_loss, estimate, _MAX_EVALUATIONS)
        kernel, alpha = estimate.compute_hyperparameters()
        is_alpha_free = config.alphas is None and not config.has_known_noise
        amplitudes, alpha = mixture.drop_useless_terms(
            _get_amplitudes(kernel), alpha, free, is_alpha_free
        )
    # New rows belong to other groups or times, so for them a last term is independent noise.
    alpha += amplitudes[term_count:].sum()
    terms = zip(amplitudes.tolist(), prior.kernel.terms[:term_count], strict=False)
    kernel = Sum(tuple(Term(amplitude, term.factors) for amplitude, term in terms))
    return LearnedKernel(
        kernel,
        alpha * whole.weight_unit * alpha_factor,
        whole.weight_unit * compute_typical_diagonal(whole, kernel),
        whole,
        table.seconds + time.perf_counter() - start,
        is_clipped,
    )

"""Optimises a prior's latent variables, by maximising the marginal likelihood times the prior."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.fitting.adam import Adam
from kernpress.fitting.kernel_learning.lbfgs import PROGRESS_EVALUATIONS, minimize_with_lbfgs
from kernpress.fitting.kernel_learning.prior import (
    LOG_SCALE_STD,
    Estimate,
    Prior,
    create_initial_estimate,
)
from kernpress.fitting.kernel_learning.sample import LearningSample
from kernpress.fitting.solvers.memory import MAX_EXACT_ROWS
from kernpress.model.kernel import Sum, Term

# The maximum row count for the exact likelihood, which then takes a few milliseconds.
MAX_FULL_BATCH_ROWS = 512
# The row count of a minibatch. At this size, the Cholesky factorisation takes about as long as
# the kernel values.
MINIBATCH_ROWS = 224
# Adam's minibatches grow up to this size, which resolves shorter length scales, provided that the
# sample contains at least MIN_MINIBATCH_COUNT minibatches. With fewer, it would be overfitted.
MAX_MINIBATCH_ROWS, MIN_MINIBATCH_COUNT = 448, 16
# The rows of a random minibatch that hold rare values, such as an indicator that is seldom set.
MAX_RARE_BATCH_ROWS = 8
# The maximum number of gradient evaluations in one run of L-BFGS or Adam, which bounds its time.
MAX_OPTIMIZER_STEPS = 100
# Adam's learning rate: a step changes a hyperparameter by up to about 15%.
LEARNING_RATE = 0.15
# Adam's epsilon, in nats. It keeps latent variables with no effect on the loss from drifting.
ADAM_EPSILON = 1e-3
# The number of neighbourhoods found in one pass over the sample. They serve that many Adam steps,
# and are then recomputed with the current length scales.
NEIGHBORHOODS_PER_PASS = 20
# The maximum weight of a neighbourhood's gradient. A larger one would dominate Adam's moments.
MAX_NEIGHBORHOOD_WEIGHT = 4
# The number of neighbourhoods on which two kernels are compared. They give about 1,000
# leave-one-out errors, enough to resolve a difference of a few percent.
VALIDATION_NEIGHBORHOODS = 8
# In nats: the decrease of the loss that one more latent variable achieves by chance alone.
PENALTY_PER_LATENT = 0.25
# In nats per row: the gain that justifies a more expensive fit. It equals a 5% lower RMSE.
MIN_GAIN_PER_ROW = 0.05
# The largest increase of log gamma in the search for short length scales, in prior standard
# deviations. It shortens a squared-distance length scale about 400 times.
MAX_SEARCH_STDS = 4
# The maximum number of columns searched one at a time, since each costs two likelihoods.
MAX_SEARCHED_COLUMNS = 20
# The step in log gamma of a forward difference: far above the likelihood's rounding error, and
# far below the scale on which its gradient changes.
FINITE_DIFFERENCE_STEP = 1e-3


class BatchLikelihood(NamedTuple):
    """The negative log marginal likelihood of one batch of rows, and its derivatives."""

    loss: float
    log_alpha_derivative: float
    kernel_gradient: Floats  # in the log hyperparameters; empty unless the kernel is a Sum


@dataclass(frozen=True, eq=False)
class Learner:
    """Optimises and compares hyperparameters on one sample, whose rows are in random order."""

    sample: LearningSample
    fit_intercept: bool
    outputs_share_variance: bool  # true for class scores; otherwise each output has its own scale
    seed: int
    max_full_batch_rows: int = MAX_FULL_BATCH_ROWS

    def fit_full_batch(self, priors: Sequence[Prior]) -> Estimate:
        """Return the best estimate among `priors`, optimised by L-BFGS on the first rows."""
        start = self.select_start(priors)
        return minimize_with_lbfgs(self._compute_full_batch_loss, start, MAX_OPTIMIZER_STEPS)

    def select_start(self, priors: Sequence[Prior]) -> Estimate:
        """Return the best restart of all `priors`, by successive halving on the first rows.

        Each round runs L-BFGS, keeps the best third, and triples the number of evaluations.
        """
        estimates = [
            create_initial_estimate(prior, overrides)
            for prior in priors
            for overrides in prior.restarts
        ]
        for prior in priors:
            if prior.formula_latents:
                estimates.append(self._search_short_length_scales(prior, self._full_batch))
        max_evaluations = PROGRESS_EVALUATIONS
        while len(estimates) > 1:
            estimates = [
                minimize_with_lbfgs(self._compute_full_batch_loss, estimate, max_evaluations)
                for estimate in estimates
            ]
            estimates.sort(key=_compute_penalized_loss)
            estimates = estimates[: math.ceil(len(estimates) / 3)]
            max_evaluations *= 3
        return estimates[0]

    def fit_minibatches(self, start: Estimate) -> Estimate:
        """Return the estimate that Adam reaches from `start`, using the whole sample.

        Adam runs a second time, from short length scales, if those fit a neighbourhood
        clearly better than the first result even before they are optimised.
        """
        estimate = self._run_adam(start)
        if not start.prior.formula_latents:
            return estimate
        kernel, _ = estimate.compute_hyperparameters()
        neighborhood = self._find_neighborhoods(kernel, np.arange(1), MINIBATCH_ROWS)[0]
        restart = self._search_short_length_scales(
            start.prior, neighborhood, per_column=self._explains_only_noise(estimate)
        )
        required_loss = (
            self.compute_loss(estimate, neighborhood) - MIN_GAIN_PER_ROW * MINIBATCH_ROWS
        )
        if restart.loss < required_loss:
            alternative = self._run_adam(restart)
            # The first rows may have selected `start`, so the last ones compare the results.
            last_rows = np.arange(self.sample.rows.size())[-MAX_FULL_BATCH_ROWS:]
            if self.compute_loss(alternative, last_rows) < self.compute_loss(estimate, last_rows):
                return alternative
        return estimate

    def has_lower_validation_error(self, alternative: Estimate, baseline: Estimate) -> bool:
        """Whether `alternative` has a lower leave-one-out error than `baseline`.

        The errors are measured in neighbourhoods, where rows are as dense as in the whole sample.
        """
        kernel, _ = baseline.compute_hyperparameters()
        neighborhoods = self._find_neighborhoods(
            kernel, np.arange(VALIDATION_NEIGHBORHOODS), MAX_FULL_BATCH_ROWS, sort=True
        )
        alternative_error = self._compute_validation_error(alternative, neighborhoods)
        return alternative_error < self._compute_validation_error(baseline, neighborhoods)

    def _compute_validation_error(self, estimate: Estimate, neighborhoods: Indices) -> float:
        """Return the sum over outputs of the log mean squared leave-one-out error.

        Only the innermost quarter of each neighbourhood is scored: outer rows lack neighbours.
        """
        kernel, alpha = estimate.compute_hyperparameters()
        alphas = np.full(self.sample.rows.outputs(), alpha)
        squared_errors = []
        for neighborhood in neighborhoods:
            # solve_exact scores the last rows, so the nearest go last.
            rows = replace(self.sample.rows, kernel=kernel, selection=neighborhood[::-1].copy())
            _, errors, _ = rows.solve_exact(alphas, self.fit_intercept, MAX_FULL_BATCH_ROWS // 4)
            squared_errors.append(errors**2)
        return float(np.log(np.mean(squared_errors, axis=(0, 1)) + np.finfo(float).tiny).sum())

    @property
    def _full_batch(self) -> Indices:
        return np.arange(min(self.sample.rows.size(), self.max_full_batch_rows))

    def _compute_likelihoods(
        self, kernel: Any, alpha: float, batches: list[Indices], precision: str = "float64"
    ) -> list[BatchLikelihood]:
        """Return the likelihood of each batch of row indices. The batches run in parallel."""
        results = self.sample.rows.with_kernel(kernel).likelihoods(
            batches,
            alpha,
            self.fit_intercept,
            self.outputs_share_variance,
            *self.sample.replicates,
            precision=precision,
        )
        return [BatchLikelihood(*result) for result in results]

    def compute_loss(self, estimate: Estimate, batch: Indices) -> float:
        """Return the negative log likelihood of `batch`, without the prior's penalty."""
        kernel, alpha = estimate.compute_hyperparameters()
        return self._compute_likelihoods(kernel, alpha, [batch])[0].loss

    def _compute_full_batch_loss(self, prior: Prior, latent: Floats) -> tuple[float, Floats]:
        """Return the negative log likelihood of the first rows, and its gradient in `latent`."""
        kernel, alpha = prior.compute_hyperparameters(latent)
        likelihood = self._compute_likelihoods(kernel, alpha, [self._full_batch])[0]
        loss, log_alpha_derivative, kernel_gradient = likelihood
        if isinstance(kernel, Sum):
            return loss, prior.backpropagate_gradient(
                kernel, alpha, kernel_gradient, log_alpha_derivative
            )
        # The core differentiates a Formula only in alpha. Its gammas take forward differences.
        gradient = prior.backpropagate_gradient(
            kernel, alpha, np.zeros_like(kernel.gamma), log_alpha_derivative
        )
        for index in prior.find_kernel_latents():
            shifted_latent = latent.copy()
            shifted_latent[index] += FINITE_DIFFERENCE_STEP
            shifted_loss = self.compute_loss(Estimate(prior, shifted_latent), self._full_batch)
            gradient[index] = (shifted_loss - loss) / FINITE_DIFFERENCE_STEP
        return loss, gradient

    def _search_short_length_scales(
        self, prior: Prior, batch: Indices, per_column: bool = False
    ) -> Estimate:
        """Return the point with the lowest loss on `batch`, from a grid of short length scales.

        A kernel with long length scales treats fast variation as noise, and has no gradient
        towards short ones. With `per_column`, the grid also has points that are short along one
        column only.
        """
        shifts = [multiple * LOG_SCALE_STD for multiple in range(1, MAX_SEARCH_STDS + 1)]
        grid = [dict.fromkeys(prior.formula_latents, shift) for shift in shifts]
        if per_column:
            long_length_scales = dict.fromkeys(prior.formula_latents, -LOG_SCALE_STD)
            for index in prior.column_latents[:MAX_SEARCHED_COLUMNS]:
                grid += [long_length_scales | {index: shift} for shift in shifts[-2:]]
        estimates = []
        for overrides in grid:
            estimate = create_initial_estimate(prior, overrides)
            estimates.append(estimate._replace(loss=self.compute_loss(estimate, batch)))
        return min(estimates, key=_compute_penalized_loss)

    def _explains_only_noise(self, estimate: Estimate) -> bool:
        """Whether `estimate` gains less than MIN_GAIN_PER_ROW over a model of pure noise."""
        batch = self._full_batch[:MINIBATCH_ROWS]
        kernel, _ = estimate.compute_hyperparameters()
        # With so large an alpha, the kernel's contribution is negligible.
        noise_loss = self._compute_likelihoods(kernel, 1e9, [batch])[0].loss
        return self.compute_loss(estimate, batch) > noise_loss - MIN_GAIN_PER_ROW * len(batch)

    def _find_neighborhoods(
        self, kernel: Sum, centers: Indices, size: int, sort: bool = False
    ) -> Indices:
        """Return the `size` nearest rows to each row in `centers`, nearest first if `sort`."""
        rows = self.sample.rows.with_kernel(_create_similarity_kernel(kernel))
        similarities = rows.kernel_matrix(self.sample.rows.landmarks(centers)).T
        order = np.argsort(-similarities) if sort else np.argpartition(-similarities, size - 1)
        return order[:, :size]

    @property
    def _adam_batch_rows(self) -> int:
        row_count = self.sample.rows.size() // MIN_MINIBATCH_COUNT
        return int(np.clip(row_count - row_count % 32, MINIBATCH_ROWS, MAX_MINIBATCH_ROWS))

    def _generate_random_batches(self, rng: np.random.Generator) -> Iterator[Indices]:
        """Yield minibatches without replacement, and reshuffle after each epoch.

        Blocks of up to 16 rows of a group are shuffled as units, so that a minibatch has pairs
        of rows from which to estimate the variance that a group shares.
        """
        row_count, groups = self.sample.rows.size(), self.sample.groups
        block_ids = np.arange(row_count)
        if groups is not None:
            starts_block = np.diff(groups, prepend=groups[0]) != 0
            starts_block[15::16] = True
            block_ids = np.cumsum(starts_block)
        batch_rows = self._adam_batch_rows
        batch_count = row_count // batch_rows
        while True:
            order = np.argsort(rng.random(row_count)[block_ids], kind="stable")
            yield from order[: batch_count * batch_rows].reshape(batch_count, batch_rows)

    def refine_local_terms(self, start: Estimate, local_terms: Sequence[int]) -> Estimate:
        """Continue from `start`, with neighbourhoods in the metrics of these terms too."""
        return self._run_adam(start, MAX_OPTIMIZER_STEPS // 2, local_terms)

    def _run_adam(
        self,
        start: Estimate,
        step_count: int = MAX_OPTIMIZER_STEPS,
        local_terms: Sequence[int] = (),
    ) -> Estimate:
        """Return the estimate after `step_count` steps, each on two minibatches.

        A random minibatch determines the long length scales. A neighbourhood, the nearest rows
        to a random row, determines the short ones and the noise.
        """
        prior, latent, rows = start.prior, start.latent.copy(), self.sample.rows
        rng, batch_rows = np.random.default_rng(self.seed), self._adam_batch_rows
        random_batches = self._generate_random_batches(rng)
        rare_rows = _find_rare_rows(self.sample)
        optimizer = Adam(LEARNING_RATE, step_count, ADAM_EPSILON)
        # Against the prior, the two minibatches represent all rows. The square root of that
        # ratio discounts their sampling noise.
        likelihood_weight = np.sqrt(rows.size() / (2 * batch_rows))
        log_error_ratios: deque[float] = deque(maxlen=NEIGHBORHOODS_PER_PASS)
        for step in range(step_count):
            rows.progress.reach(0.15 * step / step_count, "learning the kernel")
            kernel, alpha = prior.compute_hyperparameters(latent)
            if step % NEIGHBORHOODS_PER_PASS == 0:
                centers = rng.integers(rows.size(), size=NEIGHBORHOODS_PER_PASS)
                neighborhoods = np.empty((len(centers), batch_rows), np.intp)
                metrics = [kernel, *(Sum((kernel.terms[t],)) for t in local_terms)]
                for index, metric in enumerate(metrics):
                    share = slice(index, None, len(metrics))
                    neighborhoods[share] = self._find_neighborhoods(
                        metric, centers[share], batch_rows
                    )
            batch = next(random_batches)
            if len(rare_rows):
                batch = _include_rows(batch, rng.permutation(rare_rows)[:MAX_RARE_BATCH_ROWS])
            batches = [batch, neighborhoods[step % NEIGHBORHOODS_PER_PASS]]
            random, local = self._compute_likelihoods(kernel, alpha, batches, "float32")

            # A loss is about (rows × outputs / 2) × log(mean squared error).
            log_error_ratios.append(2 * (local.loss - random.loss) / batch_rows / rows.outputs())
            local_weight = _compute_neighborhood_weight(log_error_ratios)
            likelihood_gradient = prior.backpropagate_gradient(
                kernel,
                alpha,
                random.kernel_gradient + local_weight * local.kernel_gradient,
                random.log_alpha_derivative + local_weight * local.log_alpha_derivative,
            )
            _, penalty_gradient = prior.compute_penalty(latent)
            gradient = likelihood_weight * likelihood_gradient + penalty_gradient
            latent -= optimizer.compute_update(gradient)
        return Estimate(prior, latent)


def _find_rare_rows(sample: LearningSample) -> Indices:
    """Return the rows that differ from a column that is constant in most minibatches."""
    X = sample.rows.X
    # In a smaller sample, every row is in several minibatches anyway.
    if not sample.rows.is_differentiable or X.shape[0] <= MAX_EXACT_ROWS:
        return np.empty(0, np.intp)
    is_different = np.median(X[:5], axis=0) != X
    is_rare = np.count_nonzero(is_different, axis=0) < len(X) / MINIBATCH_ROWS
    return np.flatnonzero(is_different[:, is_rare].any(axis=1))


def _include_rows(batch: Indices, rows: Indices) -> Indices:
    """Return a batch of the same size that has these rows. A choice by x biases no likelihood."""
    return np.append(rows, batch[~np.isin(batch, rows)])[: len(batch)]


def _compute_penalized_loss(estimate: Estimate) -> float:
    """Return the loss plus a penalty per latent variable, to compare priors of different sizes."""
    return estimate.loss + PENALTY_PER_LATENT * len(estimate.latent)


def _compute_neighborhood_weight(log_error_ratios: Sequence[float]) -> float:
    """Return the last neighbourhood's squared error, relative to the mean of the recent ones.

    Without this weight, neighbourhoods of constant y, whose likelihood is unbounded, would
    outweigh those in which the errors are large.
    """
    errors = np.exp(np.array(log_error_ratios) - max(log_error_ratios))
    return float(min(errors[-1] / errors.mean(), MAX_NEIGHBORHOOD_WEIGHT))


def _create_similarity_kernel(kernel: Sum) -> Sum:
    """Return a kernel that ranks rows by distance in a local term or the first stationary factor.

    A small multiple of gamma preserves the ranking, and keeps distant rows from underflowing.
    """
    if len(kernel.terms) == 1 and kernel.factors[0].name in ("laplacian", "categorical"):
        return Sum((Term(1.0, tuple(replace(f, gamma=1e-6 * f.gamma) for f in kernel.factors)),))
    factors = [factor for factor in kernel.factors if factor.name != "categorical"]
    stationary_factors = [factor for factor in factors if factor.is_named and factor.is_stationary]
    factor = (stationary_factors or factors or kernel.factors)[0]
    return Sum((Term(1.0, (replace(factor, name="rbf", gamma=1e-6 * factor.gamma),)),))

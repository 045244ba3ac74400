"""Standard deviations, covariances, intervals and samples of a model at query rows."""

from functools import partial

import numpy as np

from kernpress._types import Floats, Points
from kernpress.backends.cuda.gpu import on_host
from kernpress.backends.machine import require_bytes
from kernpress.data.categories import UNSEEN
from kernpress.model.drift import compute_walk_correlation, sample_walk
from kernpress.model.joint import Joint
from kernpress.model.link import compute_observation_variances
from kernpress.model.model import Model
from kernpress.model.output_correlation import (
    compute_innovations,
    draw_correlated_normals,
    estimate_loadings,
)
from kernpress.model.posterior import RowPosterior


class Uncertainty:
    """The predictive distribution of a model with k outputs at n query rows."""

    def __init__(self, model: Model, points: Points, threads: int) -> None:
        if model.error_bars is None or model.posterior is None:
            raise ValueError("error bars need a model fitted with uncertainty=True")
        self._model, self._error_bars, self._posterior = model, model.error_bars, model.posterior
        self._points, self._rows = on_host(points), model.create_rows(points, threads)

    def _compute_raw_scores(self) -> Floats:
        return self._model.compute_raw_scores(self._points, self._rows.threads)

    def _compute_means(self) -> Floats:
        """Return the (n, k) means. An exponential is clipped, since it also scales the variance."""
        model, scores = self._model, self._compute_raw_scores()
        return model.clip(model.apply_link(scores)) if model.link else scores

    def _compute_link_derivatives(self) -> Floats:
        """Return d prediction / d raw score, which for the exponential link is the prediction."""
        if self._model.link:
            return self._compute_means()
        return np.ones((self._rows.size(), 1))

    def _compute_extra_variance(self) -> Floats:
        """Return the (n, k) variance that the posterior omits, in units of the signal variance.

        Beside the masked signal and the local terms on leaves, this covers a value that the kernel
        has no term for: an unseen level, or a missing value in a column that had none in training.
        Its effect is taken to vary as the effects of the column's training values do.
        """
        model, points = self._model, self._points
        landmark_points, categorical = model.landmarks.points, model.columns.categorical_indices
        variance = self._error_bars.compute_extra_variance(points, landmark_points, categorical)
        if local := model.local_terms:
            variance += sum(local.compute_term_variances(points, self._rows.threads))
        if not (isinstance(points, np.ndarray) and isinstance(landmark_points, np.ndarray)):
            return variance
        is_unknown = np.isnan(points)
        is_unknown[:, categorical] = points[:, categorical] == UNSEEN
        random_effect_columns = {
            feature.column
            for factor in getattr(model.kernel, "factors", ())
            if factor.name == "categorical"
            for feature in factor.map
        }
        signal_variance = np.maximum(self._error_bars.signal_variance, np.finfo(float).tiny)
        for j in np.flatnonzero(is_unknown.any(axis=0)):
            if j in random_effect_columns or np.isnan(landmark_points[:, j]).any():
                continue
            # The mean squared difference of two independent effects is twice their variance.
            importance = model.compute_permutation_importance(
                landmark_points, [j], self._rows.threads
            )
            # The variance of a new draw about the mean of a sample of this many values.
            value_count = len(np.unique(landmark_points[:, j]))
            inflation = (value_count + 1) / max(1, value_count - 1)
            variance[is_unknown[:, j]] += importance[0] / 2 / signal_variance * inflation
        return variance

    def _find_training_rows(self) -> np.ndarray:
        """Return whether each query equals a training row, if the landmarks are those rows."""
        rows = self._rows
        if not isinstance(self._posterior, RowPosterior):
            return np.zeros(rows.size(), bool)
        training_hashes = np.sort(rows.at_landmarks(self._model.landmarks).fingerprints())
        hashes = rows.fingerprints()
        return np.asarray(training_hashes[np.searchsorted(training_hashes[:-1], hashes)] == hashes)

    def _compute_kernel_factors(self) -> Floats:
        """Return the (n, k) factors on the posterior variances for a learned kernel or leaves."""
        if ensemble := self._error_bars.ensemble:
            return ensemble.compute_variance_factors(self._rows)
        if local := self._model.local_terms:
            # The terms' prior variance takes the place of as much of the Nyström residual variance.
            prior_variances = np.sum([each.variances for each in local.leaves], axis=0)
            unexplained = self._rows.unexplained(self._model.landmarks)[:, None]
            variances = np.maximum(self._compute_posterior_variances(), np.finfo(float).tiny)
            return np.asarray(
                1 - np.minimum(np.minimum(unexplained, prior_variances) / variances, 1)
            )
        return np.ones((self._rows.size(), len(self._model.intercept)))

    def _compute_posterior_variances(self) -> Floats:
        rows, landmarks = self._rows, self._model.landmarks
        return self._posterior.map_outputs(lambda each: each.compute_variances(rows, landmarks))

    def _compute_walk_variances(self, variances: Floats) -> Floats:
        """Return the (n, k) amounts by which the variances of the drift exceed `variances`."""
        drift, signal_variance = self._error_bars.drift, self._error_bars.signal_variance
        if drift is None or not (horizons := drift.compute_horizons(self._points)).any():
            return np.zeros_like(variances)
        model = self._model
        coefficients = np.vstack([model.coefficients, model.intercept])
        bounds = drift.compute_variances(horizons, self._rows, model.landmarks, coefficients)
        return np.maximum(
            bounds / np.where(signal_variance, signal_variance, np.inf) - variances, 0
        )

    def _compute_walk(self, factors: Floats) -> tuple[Floats, Floats] | None:
        """Return the (n,) times and (n, k) standard deviations of the random walk to add, if any.

        Its time is the horizon in the column whose drift adds the most variance.
        """
        drift = self._error_bars.drift
        if drift is None or not (horizons := drift.compute_horizons(self._points)).any():
            return None
        scaled = horizons * drift.rates.sum(axis=1) / (drift.rates.sum() or 1)
        times = scaled[np.arange(len(scaled)), np.abs(scaled).argmax(axis=1)]
        variances = self._compute_walk_variances(factors * self._compute_posterior_variances())
        return times, np.sqrt(variances)

    def compute_variances(self) -> Floats:
        """Return the (n, k) variances of the raw scores, in units of the signal variance."""
        variances = self._compute_kernel_factors() * self._compute_posterior_variances()
        return self._compute_extra_variance() + variances + self._compute_walk_variances(variances)

    def compute_std(self) -> Floats:
        """Return the (n, k) standard deviations of the predictions, without observation noise."""
        deviations = np.sqrt(self.compute_variances() * self._error_bars.signal_variance)
        return np.asarray(deviations * self._compute_link_derivatives())

    def compute_scales(self, means: Floats, variances: Floats) -> Floats:
        """Return the (n, k) interval scales of new observations with these means and variances."""
        return self._error_bars.compute_scales(
            self._rows.X,
            means,
            variances,
            self._find_training_rows(),
            self._model.columns.categorical_indices,
        )

    def compute_interval(self, level: float) -> Floats:
        """Return the (n, 2, k) bounds of intervals that hold `level` of new observations."""
        model, means = self._model, self._compute_means()
        variances = compute_observation_variances(
            model.link, means, self.compute_variances(), self._error_bars.noise_variance
        )
        quantiles = self._error_bars.compute_score_quantiles(level)
        bounds = means[:, None] + self.compute_scales(means, variances)[:, None] * quantiles.T
        return model.clip(np.maximum(bounds, 0) if model.link else bounds)

    def compute_covariance(self) -> Floats:
        """Return the (n, n, k) covariances of the predictions, without observation noise."""
        n, k, landmarks = self._rows.size(), len(self._model.intercept), self._model.landmarks
        byte_count = 8 * n * ((k + 4) * n + 3 * landmarks.size)
        require_bytes(byte_count, f"the covariance of {n} rows", lambda: "use sample_y")
        joint, covariance = Joint(self._posterior, self._rows, landmarks), np.empty((k, n, n))
        extra_variance = self._compute_extra_variance()
        units = self._compute_link_derivatives() * np.sqrt(self._error_bars.signal_variance)
        factors = self._compute_kernel_factors()
        walk, multipliers = self._compute_walk(factors), np.sqrt(factors)
        for j in range(k):
            covariance[j] = joint.compute_covariance(j)
            covariance[j] *= np.outer(multipliers[:, j], multipliers[:, j])
            if walk:
                times, deviations = walk[0], walk[1][:, j]
                covariance[j] += compute_walk_correlation(times) * np.outer(deviations, deviations)
            covariance[j].flat[:: n + 1] += extra_variance[:, j]
            covariance[j] *= np.outer(units[:, j], units[:, j])
        return covariance.transpose(1, 2, 0)

    def _estimate_loadings(self) -> Floats:
        """Return the (rank, k) loadings of the outputs' errors on common factors."""
        bars, landmarks = self._error_bars, self._model.landmarks
        # If rows were repeated, their held-out errors outnumber the innovations.
        if bars.has_correlated_outputs and len(bars.standardized_errors) <= landmarks.size:
            innovations = compute_innovations(self._posterior, self._rows, landmarks)
            if innovations is not None:
                return estimate_loadings(innovations * (bars.effective_sample_fraction > 0))
        return bars.output_loadings

    def draw_samples(self, count: int, seed: int) -> Floats:
        """Return (n, count, k) joint samples of the predictions, without observation noise."""
        model, n, k = self._model, self._rows.size(), len(self._model.intercept)
        require_bytes(48 * n * k * count, f"{count} samples at {n} rows", lambda: "ask for fewer")
        joint = Joint(self._posterior, self._rows, model.landmarks)
        rng = np.random.default_rng(seed)
        loadings, factors = self._estimate_loadings(), self._compute_kernel_factors()
        draw_normals = partial(draw_correlated_normals, loadings, n, count, rng)
        if len(loadings):
            samples = joint.transform_normals(draw_normals(), rng)
        else:
            samples = np.stack([joint.draw_samples(j, count, rng) for j in range(k)], axis=2)
        samples *= np.sqrt(factors)[:, None]
        if walk := self._compute_walk(factors):
            times, deviations = walk
            samples += deviations[:, None] * sample_walk(times, draw_normals())
        if (extra_variance := self._compute_extra_variance()).any():
            samples += np.sqrt(extra_variance)[:, None] * draw_normals()
        samples *= np.sqrt(self._error_bars.signal_variance)
        return model.clip(model.apply_link(self._compute_raw_scores()[:, None] + samples))

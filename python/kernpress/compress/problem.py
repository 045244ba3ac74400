"""The weighted least squares problem on which landmarks are selected, optimised and quantised."""

from dataclasses import dataclass, replace

import numpy as np

from kernpress._types import Floats
from kernpress.backends.local import LocalRows
from kernpress.backends.passes import solve_lower
from kernpress.backends.records import Landmarks, SolveSettings
from kernpress.fitting.config import FitConfig
from kernpress.fitting.moments import Moments
from kernpress.fitting.scaling import Scaling
from kernpress.fitting.solvers.base import RidgeProblem
from kernpress.fitting.solvers.factory import create_solver
from kernpress.fitting.training_data import TrainingData
from kernpress.model.model import Model

# With fewer rows per landmark, the coefficients would overfit a sample of the rows.
SAMPLE_ROWS_PER_LANDMARK = 12
# The loss on a smaller sample is too noisy to compare landmarks by.
_MIN_SAMPLE_ROWS = 1024
# Comparing two similar sets of landmarks takes this multiple of the rows that fit one, up to the
# number of rows that measure a difference in loss well.
_COMPARISON_ROW_RATIO, _MAX_COMPARISON_ROWS = 4, 12_288
# In length scales: the spread assumed for a single landmark, or for landmarks that coincide.
_DEFAULT_SPREAD = 0.1
# In length scales: the most that one column adds to a distance. Otherwise a column that spans many
# length scales, such as a date with a daily cycle, would coarsen the grids of all the others.
_MAX_COLUMN_DISTANCE = 30


@dataclass(frozen=True, eq=False)
class LeastSquaresProblem:
    """A ridge regression whose landmarks are still to be chosen."""

    rows: LocalRows  # with standardised targets and weights
    alphas: Floats  # (k,), standardised
    scaling: Scaling  # converts standardised scores to those of `model`
    settings: SolveSettings
    model: Model  # provides the columns, the kernel and the link of every solution
    noise_mse: float = 0.0  # standardised: the noise in y that distilled targets lack
    all_rows_solution: Model | None = None  # if creating the problem has computed it
    prior_mean: Model | None = None  # f₀, if `compute_moments` is for the penalty alpha·‖f − f₀‖²

    @property
    def alpha(self) -> float:
        """The median alpha, for the steps in which all outputs share one."""
        return float(np.median(self.alphas))

    def compute_spreads(self, points: Floats) -> Floats:
        """Return the landmarks' median distance from their centre, in the units of each column.

        The distance is measured in length scales. It is 0 for a column that the kernel ignores.
        """
        length_scales = self.rows.kernel.compute_length_scales(points.shape[1])
        points = np.where(np.isnan(points).all(axis=0), 0, points)
        offsets = np.nan_to_num((points - np.nanmedian(points, axis=0)) / length_scales)
        offsets = np.clip(offsets, -_MAX_COLUMN_DISTANCE, _MAX_COLUMN_DISTANCE)
        spread = np.median(np.sqrt(np.sum(offsets**2, axis=1))) or _DEFAULT_SPREAD
        return np.asarray(np.where(length_scales < np.inf, length_scales * spread, 0))

    def subsample(self, row_count: int, seed: int = 0) -> LeastSquaresProblem:
        """Return the problem on at most `row_count` random rows."""
        rows = self.rows.subsample(row_count, seed)
        return replace(self, rows=rows, alphas=self.alphas * (rows.size() / self.rows.size()))

    def sample_rows(self, landmark_count: int, seed: int = 0) -> LeastSquaresProblem:
        """Return the problem on enough random rows to fit `landmark_count` landmarks."""
        row_count = max(_MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_LANDMARK * landmark_count)
        return self.subsample(row_count, seed)

    def sample_comparison_rows(self, landmark_count: int) -> LeastSquaresProblem:
        """Return the problem on enough rows to compare sets of `landmark_count` landmarks."""
        row_count = self.sample_rows(landmark_count).rows.size()
        return self.subsample(
            max(row_count, min(_COMPARISON_ROW_RATIO * row_count, _MAX_COMPARISON_ROWS))
        )

    def compute_moments(self, points: Floats) -> Moments:
        moments, prior = Moments.from_rows(self.rows, Landmarks(points)), self.prior_mean
        if prior is not None:
            # By the reproducing property, f₀ adds alpha·f₀(points) to the right-hand side.
            values = prior.compute_raw_scores(points, moments.threads) - prior.intercept
            whitened = solve_lower(moments.root, values / self.scaling.scale, moments.threads)
            moments.border[:-1, 1:] += self.alphas * whitened
        return moments

    def solve_directly(self, points: Floats) -> Floats:
        """Return the standardised coefficients (s + 1, k) of landmarks `points`, intercept last."""
        return self.compute_moments(points).solve(self.alphas, self.settings.intercept)

    def compute_mse(self, points: Floats, coefficients: Floats) -> float:
        """Return the standardised training MSE of a solution, summed over the outputs."""
        predictions = self.rows.predict(Landmarks(points), coefficients)
        errors = self.rows.rmse(predictions - self.rows.selected_targets())
        return float(np.sum(errors**2)) + self.noise_mse

    def fit_landmarks(self, landmarks: str | Landmarks, count: int) -> tuple[Landmarks, Floats]:
        """Return the landmarks and standardised coefficients (s + 1, k) of an ordinary fit."""
        data = TrainingData.from_standardized_rows(self.rows, self.settings.seed)
        config = FitConfig(self.settings, self.alphas, count, landmarks)
        solver = create_solver(data, config, self.alpha)
        return solver.landmarks, solver.solve(RidgeProblem(self.alphas)).coefficients

    def create_model(self, points: Floats, coefficients: Floats) -> Model:
        """Return the unquantised model with these landmarks and standardised coefficients."""
        landmarks, restored = self.scaling.restore_solution(Landmarks(points), coefficients)
        return replace(
            self.model,
            landmarks=landmarks,
            coefficients=restored[:-1],
            intercept=restored[-1],
            precision="float64",
            members=None,
            grids=None,
        )

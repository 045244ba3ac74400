"""The paper's Algorithm 1."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone

from kernpress._types import Floats, Indices, Points
from kernpress.certify.claim import Claim
from kernpress.certify.independence import REPEATS, repeats_fault
from kernpress.certify.risk import compression_evidence
from kernpress.data import parameters
from kernpress.data.arrays import as_single_target, require_same_index, require_within
from kernpress.data.columns import Columns
from kernpress.data.groups import Groups
from kernpress.data.precomputed import as_row_indices
from kernpress.estimators.base import Predictor, RandomState
from kernpress.fitting.inputs import create_training_rows, warn_if_gamma_ignored
from kernpress.io.files import storable
from kernpress.model.coding.bits import Bits
from kernpress.model.kernel import as_kernel
from kernpress.paper import bounds
from kernpress.paper.indicator import Indicator, predict
from kernpress.paper.scheme import Scheme, Selection
from kernpress.paper.theory.schedules import KINDS, Schedule
from kernpress.progress import progress_bar


@storable(
    support_=np.ndarray,
    bits_=Bits,
    schedule_=Schedule,
    step_=float,
    indicator_=Indicator,
    fault_=str,
)
@dataclass(eq=False, repr=False)
class CompressedKernelRegressor(RegressorMixin, Predictor):
    """Goel and Klivans's Algorithm 1: kernel regression kept as a few rows and a bit string.

    With probability ``1 - delta``, the training mean squared error is within `epsilon` of that of
    the best function whose squared norm is at most `norm_bound`. Both refer to y rescaled from
    `y_range` to [0, 1]. The number of landmarks follows from the data, and nothing is tuned.

    Parameters
    ----------
    kernel : str, default="composed"
        Any of `KernelRegressor`'s, or "precomputed": X is then the Gram matrix in `fit`, and the
        kernel between new rows and training rows in `predict`. "composed" and "multinomial" need
        training rows in the unit ball, after scaling by the square root of `gamma`.
    epsilon : float, default=0.1
        In (0, 1]. If float64 or memory cannot honour it, the error names the nearest they can.
    delta : float, default=0.05
        The chance that the guarantee fails.
    norm_bound, log_norm_bound : float
        The bound B on the squared norm, or ln B. Give exactly one.
    kernel_bound : float, default=None
        The bound M on k(x, x). "linear", "polynomial", "arccos", "ntk" and "precomputed" need it.
    gamma : float or array-like of shape (d,), default=1.0
        The kernel's, as in `KernelRegressor`. The paper's gamma is ``schedule_.gamma``.
    schedule : {"tight", "paper"}, default="tight"
        "paper" follows the text to the letter. "tight" has the same guarantee and keeps far
        fewer rows.
    y_range : (float, float), default=(0, 1)
        Targets must lie in it, and predictions are clipped to it.
    repeats : {"error", "independent"}, default="error"
        As in `certify`. It concerns `certificate_` only, never the fit.
    degree, coef0, depth, n_jobs, random_state, verbose
        As in `KernelRegressor`.

    Attributes
    ----------
    support_ : ndarray of shape (s,)
        The rows kept, ascending. Empty after `reconstruct`, unless the kernel is precomputed.
    bits_ : Bits
        The side information, whose length is `n_bits_`.
    n_bits_ : int
    certificate_ : Certificate
        A bound on the error on new rows, with probability ``1 - delta``. The parameters must have
        been chosen without the training rows. Reading it raises if rows were repeated.
    schedule_ : theory.Schedule
        The paper's lambda, eta and gamma.
    step_ : float
        The precision of the coefficients, for y in [0, 1].
    landmarks_ : ndarray of shape (s, d)
    dual_coef_ : ndarray of shape (s,)
        Whole multiples of `step_` times the width of `y_range`.
    intercept_ : float
        The lower end of `y_range`.
    kernel_ : str
    model_ : Model
        The "paper" schedule's jitter is a second term of its kernel.
    evidence_, fault_, indicator_
        What a file must also keep, where there is any: the figures of `certificate_`, or why there
        are none, and the jitter of a precomputed kernel.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 1000)[:, None]
    >>> y = np.maximum(X[:, 0], 0)
    >>> model = CompressedKernelRegressor(epsilon=0.05, norm_bound=10, random_state=0).fit(X, y)
    >>> len(model.support_) < 10 and model.n_bits_ < 200
    True
    >>> copy = model.reconstruct(X[model.support_], model.bits_, n=1000)
    >>> np.array_equal(copy.predict(X), model.predict(X))
    True
    """

    kernel: str = "composed"
    _: KW_ONLY
    epsilon: float = 0.1
    delta: float = 0.05
    norm_bound: float | None = None
    log_norm_bound: float | None = None
    kernel_bound: float | None = None
    gamma: ArrayLike = 1.0
    schedule: str = "tight"
    y_range: tuple[float, float] = (0, 1)
    repeats: str = "error"
    degree: int = 3
    coef0: float = 1.0
    depth: int = 1
    n_jobs: int | None = None
    random_state: RandomState = None
    verbose: str | bool = "auto"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select, then reconstruct, on X (n, d) and y (n,). A fit that fails changes nothing.

        `groups` (n,) is as in `certify`, and concerns `certificate_` only.
        """
        require_same_index(X, y=y, groups=groups)
        with self._replace_fitted_state() as fitted:
            columns, points = Columns.from_training_data(X, self)
            targets, units = (
                as_single_target(y, len(points)),
                Groups.from_labels(groups, len(points)),
            )
            repeats = parameters.as_choice(self.repeats, "repeats", REPEATS)
            scheme, selection = self._select(points, targets)
            fitted._reconstruct(scheme, columns, *selection)
            if fault := repeats_fault(points, targets[:, None], units, repeats):
                fitted.fault_ = fault
            else:
                claim = Claim(targets, units, scheme.delta, y_range=scheme.y_range)
                fitted.evidence_ = compression_evidence(
                    claim, fitted._predict(points), fitted.n_bits_, fitted.support_
                )
        return self

    @property
    def n_bits_(self) -> int:
        return len(self.bits_)

    def predict(self, X: Any) -> Floats:
        """Predictions of shape (n,), within `y_range`."""
        return self._predict(self._encode_rows(X))

    def select(self, X: Any, y: Any) -> Selection:
        """The selection map, on X (n, d) and y (n,). This estimator is left as it is.

        Returns
        -------
        Selection
            The named tuple ``(subsample, bits, support)``.
        """
        require_same_index(X, y=y)
        points = Columns.from_training_data(X, self)[1]
        return self._select(points, as_single_target(y, len(points)))[1]

    def reconstruct(self, subsample: Any, bits: Bits | str, *, n: int, support: Any = None) -> Self:
        """The reconstruction map: a new fitted model, from these and the parameters alone.

        Parameters
        ----------
        subsample : array-like of shape (s, d)
            For a precomputed kernel, the Gram matrix of those rows.
        bits : Bits or str
            As `select` gave them.
        n : int
            The size of the sample. It sets ``schedule_.gamma`` and a precomputed X's width. The
            jitter, gamma times n, is the same for every n up to rounding.
        support : array-like of shape (s,), default=None
            Read only for a precomputed kernel, to say which columns of X the subsample is.
        """
        if not isinstance(bits, Bits | str):
            raise ValueError(f"bits must be Bits or a string of '0' and '1', got {bits!r}")
        columns, points = Columns.from_training_data(subsample, self)
        points, (s, d) = np.array(points, np.float64, order="C"), points.shape
        scheme, rows = self._scheme(parameters.as_count(n, "n"), d), np.empty(0, np.intp)
        if not scheme.kernel.is_named:
            columns, rows = Columns(scheme.n), as_row_indices(support, "support", scheme.n)
            if not s == d == len(rows):
                raise ValueError(
                    f"subsample must be the Gram matrix of support's {len(rows)} rows, "
                    f"got shape {points.shape}"
                )
        fitted: Self = clone(self)
        bits = Bits.parse(bits) if isinstance(bits, str) else bits
        fitted._reconstruct(scheme, columns, points, bits, rows)
        return fitted

    def _predict(self, points: Points) -> Floats:
        indicator = getattr(self, "indicator_", None)
        return predict(self.model_, indicator, points, parameters.as_threads(self.n_jobs))

    def _scheme(self, n: int, d: int) -> Scheme:
        kernel = as_kernel(self.kernel, self.gamma, self.degree, self.coef0, self.depth, d)
        warn_if_gamma_ignored(self.gamma, 1.0, kernel)
        return Scheme(
            kernel,
            bounds.as_kernel_bound(self.kernel_bound, kernel),
            parameters.as_number(self.epsilon, "epsilon"),
            parameters.as_probability(self.delta, "delta"),
            bounds.as_log_norm_bound(self.norm_bound, self.log_norm_bound),
            parameters.as_choice(self.schedule, "schedule", KINDS),
            n,
            parameters.as_finite_range(self.y_range, "y_range"),
        )

    def _select(self, points: Points, targets: Floats) -> tuple[Scheme, Selection]:
        scheme = self._scheme(*points.shape)
        require_within(targets, scheme.y_range)
        bounds.require_unit_ball(points, scheme.kernel)
        rows = create_training_rows(points, scheme.kernel, self.n_jobs, in_full=True)
        seed = parameters.as_seed(self.random_state)
        with progress_bar(self.verbose) as progress:
            return scheme, scheme.select(replace(rows, progress=progress), targets, seed)

    def _reconstruct(
        self, scheme: Scheme, columns: Columns, subsample: Floats, bits: Bits, support: Indices
    ) -> None:
        self.model_, indicator = scheme.reconstruct(columns, subsample, bits, support)
        if indicator is not None:
            self.indicator_ = indicator
        self.support_, self.bits_ = support, bits
        self.schedule_, self.step_ = scheme.schedule, scheme.step(len(subsample))

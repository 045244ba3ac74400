"""The interface of a loss. Its defaults are those of the squared error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, PredictionRange
from kernpress.data.targets import Targets
from kernpress.model.link import Exp, Softmax
from kernpress.model.scaling import TargetScaling, standardize

# Minimum curvature in a Newton step, as a fraction of the curvature that majorises the loss.
# With less, the working response f − gradient / curvature would be unbounded.
MIN_RELATIVE_CURVATURE = 0.02
# Added to a curvature that can underflow, because the working response divides by it.
MIN_CURVATURE = 1e-12

# Returns one output's residuals (m,) and their weights: held-out ones if passed True, and otherwise
# those of the training rows.
type ResidualGetter = Callable[[bool], tuple[Floats, Floats]]


@dataclass(frozen=True)
class LossOptions:
    """The estimator's settings that a loss may depend on."""

    is_alpha_given: bool = False
    quantile: float = 0.5
    tweedie_power: float = 1.5
    classes: NDArray[Any] | None = None
    is_multilabel: bool = False


def compute_sigmoid(values: Any) -> Any:
    return np.exp(-np.logaddexp(0, -values))


@dataclass(frozen=True, eq=False)
class Loss:
    """Half the squared error, and the base class of every other loss.

    `compute_value`, `compute_gradient` and the curvatures may use only operations that Dask arrays
    have too, so that one Newton loop serves every back end.
    """

    options: LossOptions = LossOptions()

    # Whether one ridge solve minimises it.
    is_quadratic: ClassVar[bool] = True
    # Whether all outputs share each row's curvature, so that one solve serves them all.
    is_joint: ClassVar[bool] = True
    # Whether least squares on the pilot targets can miss what the loss estimates.
    has_working_response: ClassVar[bool] = False
    requires_nonnegative_targets: ClassVar[bool] = False

    @property
    def is_classification(self) -> bool:
        return self.options.classes is not None

    @property
    def is_ridge_regression(self) -> bool:
        """Whether the fit is plain least squares on y, which is a Gaussian process's mean."""
        return self.is_quadratic and not self.is_classification

    @property
    def needs_newton_steps(self) -> bool:
        return not self.is_quadratic

    def select_output(self, index: int) -> Loss:
        """Return the loss of one output, if its parameters have a value for each."""
        values = {name: value[index] for name, value in vars(self).items() if np.ndim(value)}
        return replace(self, **values)

    # Targets

    def validate_targets(self, y: Floats) -> None:
        """Raise ValueError if any of these rows, which may be one chunk, is outside its domain."""

    def validate_minimum(self, targets: Targets) -> None:
        """Raise ValueError if the loss has no minimum for these targets."""

    def standardize_targets(
        self, y: Floats, weights: Floats | None, intercept: bool
    ) -> tuple[Floats, TargetScaling]:
        return standardize(y, weights, intercept)

    def compute_pilot_targets(self, y: Floats, standardized: Floats, weights: Any) -> Floats:
        """Return the targets whose least squares fit guides the kernel and the landmarks."""
        return y

    def compute_working_response(self, pilot: Floats, fitted: Floats, weights: Floats) -> Floats:
        """Return the targets to learn the kernel on again, if the loss `has_working_response`.

        `fitted` (n, k) holds held-out least squares predictions of the `pilot` targets.
        """
        raise NotImplementedError

    def compute_prediction_range(self, y: Floats) -> PredictionRange | None:
        """Return the limits of a self-tuned model's predictions, if it needs any."""
        return None

    def create_link(self, temperature: float) -> Softmax | Exp | None:
        """Return the function from the model's scores to its predictions."""
        return None

    # Derivatives

    def compute_value(self, f: Any, y: Any) -> Any:
        """Return each row's loss (n,), which is never negative."""
        return ((f - y) ** 2).sum(axis=1) / 2

    def compute_gradient(self, f: Any, y: Any) -> Any:
        return f - y

    def compute_value_and_gradient(self, f: Any, y: Any) -> tuple[Any, Any]:
        return self.compute_value(f, y), self.compute_gradient(f, y)

    def compute_curvature(self, f: Any, y: Any) -> Any:
        """Return the weights (n,) of a Newton step, whose targets are f − gradient / curvature."""
        return np.ones_like(f[:, 0])

    def compute_local_curvature(self, f: Floats, y: Floats) -> Floats:
        """Return the weights (n,) of one undamped Newton step, as a local term takes."""
        return np.asarray(self.compute_curvature(f, y))

    def compute_expected_curvature(self, f: Any) -> Any:
        """Return the Fisher information (n,) at these scores, or None if it is constant."""
        return None

    def compute_baseline(self, y: Floats, weights: Floats) -> Any:
        """Return about the best constant score of each output."""
        return np.average(y, axis=0, weights=weights)

    def compute_intercept_step(self, f: Any, y: Any, weights: Any) -> float:
        """Return the constant that minimises the loss when added to f, if it has a closed form."""
        return 0.0

    # Tuning

    def compute_validation_value(self, f: Floats, y: Floats) -> Floats:
        """Return each row's loss (n,) for comparing fits, without any smoothing."""
        return np.asarray(self.compute_value(f, y))

    def get_min_relative_alpha(self, y: Floats) -> float:
        """Return the smallest alpha to try, in units of a row's weight times its kernel value."""
        return 0.0

    def get_alpha_ratio(self) -> float:
        """Return the alpha that smooths as much as an alpha of 1 does under the squared error."""
        return 1.0

    def create_pilot_loss(self) -> Loss | None:
        """Return the loss of a first fit whose held-out residuals give the noise scale."""
        return None

    def adapt_to_noise(self, residuals: Floats, weights: Floats) -> Loss:
        """Return this loss with any parameter that depends on the noise set from residuals (m,)."""
        return self

    def refine(self, get_residuals: ResidualGetter, tol: float) -> Loss | None:
        """Return the loss to minimise next, starting from this one's minimum, or None if done."""
        return None

    @property
    def has_offset(self) -> bool:
        """Whether `compute_offset` moves the intercept away from the minimum of the loss."""
        return False

    def compute_offset(self, get_residuals: ResidualGetter) -> float:
        """Return a correction of the intercept, estimated from held-out residuals."""
        return 0.0

    def get_fitted_parameters(self, scaling: TargetScaling, output: int) -> dict[str, float]:
        """Return what the fit chose for one output, in y's units, by the estimator's attribute."""
        return {}

    # Compression

    def restore(self, estimator: Any, compute_residuals: Callable[[], Floats]) -> Loss:
        """Return the loss that a fitted estimator minimised, in y's units."""
        return self

"""The losses by name. No other module knows these names."""

from collections.abc import Callable
from typing import Any

from kernpress.data.parameters import as_choice
from kernpress.model.losses.base import Loss, LossOptions
from kernpress.model.losses.classes import CalibratedLeastSquares, create_log_loss
from kernpress.model.losses.robust import Huber, Pinball
from kernpress.model.losses.tweedie import Gamma, Poisson, Tweedie

REGRESSION_LOSSES: dict[str, type[Loss]] = {
    "squared_error": Loss,
    "huber": Huber,
    "quantile": Pinball,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
}
CLASSIFICATION_LOSSES: dict[str, Callable[[LossOptions], Loss]] = {
    "auto": lambda options: CalibratedLeastSquares(
        options, fits_log_loss=not options.is_alpha_given
    ),
    "log_loss": lambda options: (
        create_log_loss(options)
        if options.is_alpha_given
        else CalibratedLeastSquares(options, fits_log_loss=True, keeps_least_squares=False)
    ),
    "squared_error": CalibratedLeastSquares,
}


def create_loss(name: Any, options: LossOptions) -> Loss:
    table = REGRESSION_LOSSES if options.classes is None else CLASSIFICATION_LOSSES
    return table[as_choice(name, "loss", table)](options)

"""What the rest of the package needs to know of an activation. Each is increasing and ≥ 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from kernpress._types import Floats
from kernpress.paper.networks.polynomials import Polynomial, relu_polynomial, sigmoid_polynomial


class Activation(NamedTuple):
    apply: Callable[[Floats], Floats]
    lipschitz: float
    approximate: Callable[[float, float], Polynomial | None]


ACTIVATIONS = {
    "relu": Activation(lambda x: np.maximum(x, 0), 1.0, relu_polynomial),
    "sigmoid": Activation(expit, 0.25, sigmoid_polynomial),
}

"""The Adam optimiser (Kingma and Ba, 2015, Algorithm 1), for runs of a fixed number of steps."""

from dataclasses import dataclass, field

import numpy as np

from kernpress._types import Floats

# Decay rates of the first and second moments. They average over about 5 and 20 steps, since a
# run has a few hundred steps at most; the paper's (0.9, 0.999) average over 10 and 1,000.
ADAM_BETAS = (0.8, 0.95)


@dataclass(eq=False)
class Adam:
    """Converts a sequence of stochastic gradients into parameter updates.

    The learning rate is constant for the first half of `step_count` steps, and then decays
    linearly to zero, which averages out the noise of the last minibatches.
    """

    learning_rate: float
    step_count: int
    epsilon: float  # gradients much smaller than this give almost no update
    # Entries along this axis share one second moment, the sum of theirs, so that the update of a
    # vector keeps the direction of its mean gradient.
    shared_axis: int | None = None
    _completed_steps: int = field(default=0, init=False)
    _first_moment: Floats | float = field(default=0.0, init=False)
    _second_moment: Floats | float = field(default=0.0, init=False)

    def compute_update(self, gradient: Floats) -> Floats:
        """Advance by one step, and return the update to subtract from the parameters."""
        beta1, beta2 = ADAM_BETAS
        squared_gradient = gradient**2
        if self.shared_axis is not None:
            squared_gradient = squared_gradient.sum(axis=self.shared_axis, keepdims=True)
        self._first_moment += (1 - beta1) * (gradient - self._first_moment)
        self._second_moment += (1 - beta2) * (squared_gradient - self._second_moment)

        remaining_fraction = 1 - self._completed_steps / self.step_count
        learning_rate = self.learning_rate * min(1, 2 * remaining_fraction)
        self._completed_steps += 1
        # Both moments start at zero, which biases them by these factors.
        first_bias, second_bias = 1 - np.power(ADAM_BETAS, self._completed_steps)
        denominator = np.sqrt(self._second_moment / second_bias) + self.epsilon
        return np.asarray(learning_rate * self._first_moment / first_bias / denominator)

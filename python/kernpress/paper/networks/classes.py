"""Definition 19's classes of networks, and random members of them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernpress._types import Floats
from kernpress.data.arrays import as_points
from kernpress.data.parameters import (
    as_choice,
    as_count,
    as_flag,
    as_number,
    as_positive,
    as_probability,
    as_seed,
)
from kernpress.paper.networks.activations import ACTIVATIONS
from kernpress.paper.networks.embedding import Embedding, embed
from kernpress.paper.theory.numbers import exp_or_inf

# Each layer multiplies ln B by its degree, up to a million. Within these limits it stays a float.
MAX_DEPTH = 40
_WEIGHT_LIMIT = 1e6


@dataclass(frozen=True, eq=False)
class Network:
    """A network without biases, as `NetworkClass.draw` returns it.

    Attributes
    ----------
    activation : {"relu", "sigmoid"}
    weights : tuple of ndarray of shape (units, inputs)
        One for each nonlinear layer, then one row for the linear output.
    """

    activation: str
    weights: tuple[Floats, ...]

    def __call__(self, X: Any) -> Floats:
        """The outputs (n,) for the rows X (n, d)."""
        points, d = as_points(X, "X"), self.weights[0].shape[1]
        if points.shape[1] != d:
            raise ValueError(f"X must have the network's {d} columns, got {points.shape[1]}")
        values: Floats = points @ self.weights[0].T
        for layer in self.weights[1:]:
            values = ACTIVATIONS[self.activation].apply(values) @ layer.T
        return values[:, 0]


@dataclass(frozen=True)
class NetworkClass:
    """The class N[σ, D, W, T] of networks on the unit ball, of any width, with a linear output.

    Parameters
    ----------
    activation : {"relu", "sigmoid"}
    depth : int, default=1
        D, the number of nonlinear layers. The default class holds the single ReLU or sigmoid.
    W : float, default=1.0
        Bounds the 1-norm of each weight vector after the first layer.
    T : float, default=1.0
        Bounds the 2-norm of each weight vector of the first layer, and each activation's input.

    Examples
    --------
    >>> embedding = NetworkClass("relu").embed(0.03)
    >>> embedding.kernel_params["degree"], round(embedding.norm_bound), round(embedding.error, 3)
    (10, 242, 0.029)
    """

    activation: str
    depth: int = 1
    W: float = 1.0
    T: float = 1.0

    def __post_init__(self) -> None:
        as_choice(self.activation, "activation", ACTIVATIONS)
        as_count(self.depth, "depth", MAX_DEPTH)
        for name, value in (("W", self.W), ("T", self.T)):
            if as_number(value, name, 1 / _WEIGHT_LIMIT) > _WEIGHT_LIMIT:
                raise ValueError(f"{name} must be at most {_WEIGHT_LIMIT}, got {value!r}")

    @classmethod
    def one_hidden_layer(
        cls, activation: str, width: int, *, linear_output: bool = True
    ) -> NetworkClass:
        """Corollary 22's class: `width` hidden units, and weight vectors of 2-norm at most 1.

        The corollary's decay is that of a linear output. The activation that it also puts on the
        output is a second nonlinear layer.
        """
        root = math.sqrt(as_count(width, "width"))
        return cls(activation, 1 if as_flag(linear_output, "linear_output") else 2, root, root)

    def embed(self, error: float, *, kernel: str = "auto") -> Embedding:
        """The kernel and norm bound that approximate the class to within `error` (Theorem 20).

        `kernel="auto"` is `"multinomial"` at depth 1, where its B is smaller, else `"composed"`.
        """
        kernels = ("multinomial", "composed") if self.depth == 1 else ("composed",)
        if as_choice(kernel, "kernel", ("auto", *kernels)) == "auto":
            kernel = kernels[0]
        error = as_positive(error, "error")
        return embed(ACTIVATIONS[self.activation], self.depth, self.W, self.T, error, kernel)

    def paper_decay(self, epsilon: float, *, xi: float = 1.0) -> float:
        """The exponent p in Theorem 21, whose constant ξ the paper leaves open.

        It is (ξ·W^D·D·T/ε)^D for ReLU and (ξ·T·ln(W^D·D/ε))^D for the sigmoid. It shows a rate
        only: `Embedding.required_decay` has no unknown constant.
        """
        log_ratio = self.depth * math.log(self.W) + math.log(self.depth)
        log_ratio -= math.log(as_probability(epsilon, "epsilon"))
        if self.activation == "sigmoid":
            if log_ratio <= 0:
                return 0.0
            log_ratio = math.log(log_ratio)
        return exp_or_inf(self.depth * (math.log(as_positive(xi, "xi") * self.T) + log_ratio))

    def draw(
        self, d: int, width: int = 1, *, positive: bool = False, random_state: Any = None
    ) -> Network:
        """A random member, with Gaussian directions scaled up to the class's limits.

        Parameters
        ----------
        d : int
            Columns of the input.
        width : int, default=1
            Split in each nonlinear layer.
        positive : bool, default=False
            Make the output weights, and so the output, non-negative.
        random_state : int, generator or None, default=None
        """
        d, width = as_count(d, "d"), as_count(width, "width")
        rng = np.random.default_rng(as_seed(random_state))
        first = rng.standard_normal((width, d))
        weights = [first * (self.T / np.linalg.norm(first, axis=1, keepdims=True))]
        # Split lie in [0, largest], so the weights of one sign bound the next layer's input.
        largest = ACTIVATIONS[self.activation].apply(np.array([self.T], dtype=np.float64))
        for _ in range(self.depth - 1):
            layer = rng.standard_normal((width, width))
            norms = np.abs(layer).sum(axis=1, keepdims=True)
            one_sign = (norms + np.abs(layer.sum(axis=1, keepdims=True))) / 2
            weights.append(layer * np.minimum(self.W / norms, self.T / (largest * one_sign)))
        output = rng.standard_normal((1, width))
        if as_flag(positive, "positive"):
            output = np.abs(output)
        return Network(self.activation, (*weights, output * (self.W / np.abs(output).sum())))

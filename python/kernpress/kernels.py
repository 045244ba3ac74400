"""Kernels to combine with ``+`` and ``*``. A fit learns whatever is left at "auto"."""

from kernpress.model.kernel import Kernel
from kernpress.model.parts import (
    RBF,
    Categorical,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Tanimoto,
    Text,
)

__all__ = [
    "RBF",
    "Categorical",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "Tanimoto",
    "Text",
]

"""Array aliases."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Points = NDArray[np.floating[Any]]  # float32 or float64, with any strides
type Indices = NDArray[np.intp]
type Sparse = Any  # a checked scipy.sparse.csr_array; SciPy ships no types
# The lowest and highest prediction. The highest may be given for each output.
type PredictionRange = tuple[float, float | tuple[float, ...]]

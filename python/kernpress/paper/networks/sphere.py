"""Rows on the unit sphere whose Gram matrix has a chosen eigenvalue decay.

Scaling independent coordinates would not do: the kernel's higher powers multiply their variances,
and the many products flatten the spectrum. So each row leaves a common pole along one axis only.
"""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from kernpress._types import Floats
from kernpress.data.parameters import as_count, as_positive, as_seed
from kernpress.estimators.gram import gram

# Half the longest arc under polynomial decay, in radians. Longer arcs bend the power law.
_LONGEST_ARC = 0.25
# Half the shortest arc under exponential decay. It leaves three eigenvalues above the floor.
_SHORTEST_ARC = 0.02
# Eigenvalues under this fraction of the largest are too near rounding to fit.
_EIGENVALUE_FLOOR = 1e-13
# Evenly spaced points that stand in for the arc: several for each eigenvalue above the floor.
_ARC_POINTS = 256


def _rate_on_arc(arc: float, kernel: dict[str, Any]) -> float:
    angles = arc * ((2 * np.arange(_ARC_POINTS) + 1) / _ARC_POINTS - 1)
    K = gram(np.column_stack([np.cos(angles), np.sin(angles)]), n_jobs=1, **kernel)
    eigenvalues = np.linalg.eigvalsh(K)[::-1]
    floor = _EIGENVALUE_FLOOR * float(eigenvalues[0])
    count = max(2, int(np.sum(eigenvalues > floor)))
    logs = np.log(eigenvalues[:count].clip(min=floor))
    line = np.polyfit(np.arange(count), logs, 1)
    return -float(line[0])


def _arc_with_rate(rate: float, depth: int) -> float:
    kernel = {"kernel": "composed", "depth": depth}
    slowest, fastest = _rate_on_arc(math.pi, kernel), _rate_on_arc(_SHORTEST_ARC, kernel)
    if not slowest <= rate <= fastest:
        raise ValueError(
            f"rate must lie between {slowest:.3f} and {fastest:.3f} at depth {depth}, got {rate!r}"
        )
    return float(brentq(lambda arc: _rate_on_arc(arc, kernel) - rate, _SHORTEST_ARC, math.pi))


def sphere_data(
    n: int,
    d: int,
    *,
    p: float | None = None,
    rate: float | None = None,
    depth: int = 1,
    random_state: Any = None,
) -> Floats:
    """Independent unit rows for which eigenvalue i of K/n falls like i^−p or exp(−rate · i).

    Parameters
    ----------
    n, d : int
        Rows and columns, with d ≥ 2.
    p : float, optional
        Rows lie on d − 1 orthogonal arcs through one pole, of lengths ∝ i^(−p/2). The law holds
        for the composed and multinomial kernels, after the first eigenvalue and up to about the
        d-th, given many rows an arc. Later eigenvalues fall faster.
    rate : float, optional
        Rows lie on one arc, whose length gives the composed kernel this rate. Give p or rate.
    depth : int, default=1
        Of the composed kernel, for `rate`.
    random_state : int, generator or None, default=None
        Also sets the orientation, so split one draw into training and test rows.

    Returns
    -------
    ndarray of shape (n, d)

    Examples
    --------
    >>> X = sphere_data(100, 5, p=3, random_state=0)
    >>> bool(np.allclose(np.linalg.norm(X, axis=1), 1))
    True
    """
    n, d, depth = as_count(n, "n"), as_count(d, "d"), as_count(depth, "depth")
    if d < 2:
        raise ValueError(f"d must be at least 2, got {d}")
    if (p is None) == (rate is None):
        raise ValueError(f"exactly one of p and rate must be given, got p={p!r} and rate={rate!r}")
    if p is None:
        arcs = np.array([_arc_with_rate(as_positive(rate, "rate"), depth)])
    else:
        # The pole takes the first eigenvalue, so the arcs answer for the second to the d-th.
        arcs = _LONGEST_ARC * (np.arange(2, d + 1) / 2) ** (-as_positive(p, "p") / 2)
    rng = np.random.default_rng(as_seed(random_state))
    axes = np.linalg.qr(rng.standard_normal((d, len(arcs) + 1)))[0].T
    chosen = rng.integers(len(arcs), size=n)
    angles = (arcs[chosen] * rng.uniform(-1, 1, n))[:, None]
    rows: Floats = np.cos(angles) * axes[0] + np.sin(angles) * axes[chosen + 1]
    return rows

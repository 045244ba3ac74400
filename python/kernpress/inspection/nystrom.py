"""Splits K into the landmarks' part FFᵀ and a residual E, and bounds E.

Rounding. Let each kernel value, with the backward error of the factorisation, be off by at most
u·√(KᵢᵢKⱼⱼ). The error in the landmarks' matrix W then has norm at most u·trace(W). Adding twice
that to W's diagonal keeps FFᵀ ⪯ K + P, with P ⪰ 0 of trace at most u·trace(K), however singular W
is. Without it, the errors would be multiplied by W's condition number.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigvalsh, solve_triangular

from kernpress._types import Floats, Indices
from kernpress.backends.dask import Rows
from kernpress.backends.local import LocalRows
from kernpress.backends.records import Landmarks
from kernpress.certify.inequalities import kl_inverse

# Rows on which E is formed. Their eigenvalue problem takes about a tenth of a second.
PROBES = 1024
# u is this many float64 epsilons, plus one for each term of a sum. They allow for the cancellation
# in squared distances, and for powers up to the largest degree.
_KERNEL_ROUNDINGS = 4096
# A float32 kernel matrix arrives with the errors of whatever computed it.
_FLOAT32_ROUNDINGS = 8
# Outside this range, sums of the kernel's squares leave float64.
_SCALES = (1e-140, 1e140)


@dataclass(frozen=True)
class Residual:
    """How far the true eigenvalues of K/n can lie above `Spectrum.eigenvalues`.

    That is ‖K − K̄‖/n, where K̄ is the landmarks' Nyström approximation.

    Attributes
    ----------
    guaranteed : float
        Always at least the truth.
    probable : float
        At least the truth with probability 1 − delta over `random_state`.
    estimate : float
        Usually somewhat above the truth.
    delta : float
    """

    guaranteed: float
    probable: float
    estimate: float
    delta: float


@dataclass(frozen=True, eq=False)
class Decomposition:
    moments: Floats  # FᵀF/n. The first k columns of F are the features of the first k landmarks.
    trace: float  # of K/n
    rounding: float  # the most that it moves an eigenvalue of K/n
    residual: Residual


def largest_eigenvalue(matrix: Floats) -> float:
    # LAPACK's solvers for a subset can fail on clustered eigenvalues, and save little.
    return float(eigvalsh(matrix, driver="ev")[-1]) if len(matrix) else 0.0


def relative_rounding(rows: LocalRows, s: int) -> float:
    """The u of this module's docstring."""
    terms = s + sum(len(f.gamma) * f.degree for term in rows.kernel.terms for f in term.factors)
    u = (_KERNEL_ROUNDINGS + terms) * float(np.finfo(np.float64).eps)
    if not rows.kernel.is_named and rows.X.dtype == np.float32:
        u += _FLOAT32_ROUNDINGS * float(np.finfo(np.float32).eps)
    return float(u)


def mean_diagonal(rows: Rows) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        trace = rows.mean_diagonal()
    if not _SCALES[0] < trace < _SCALES[1]:
        raise ValueError(
            f"the kernel's diagonal must average between {_SCALES[0]} and {_SCALES[1]}, "
            f"got {trace:.3g}: rescale X, or change gamma or degree"
        )
    return trace


def _require_semidefinite(holds: bool) -> None:
    if not holds:
        raise ValueError(
            "the kernel matrix of X must be positive semidefinite, but it has a negative "
            "eigenvalue beyond rounding"
        )


@contextmanager
def explaining_indefinite(rows: LocalRows) -> Iterator[None]:
    """The core blames overflow for a failed factorisation, which `mean_diagonal` has ruled out."""
    try:
        yield
    except ValueError as error:
        _require_semidefinite(rows.kernel.is_named or "overflow" not in str(error))
        raise


def _residual_norm(some: LocalRows, landmarks: Landmarks, root: Floats) -> float:
    """The norm of E on some rows, over their number."""
    cross = some.kernel_matrix(landmarks)
    features = solve_triangular(root, cross.T, lower=True)
    block = some.kernel_matrix(some.landmarks(some.source_rows()))
    return max(0.0, largest_eigenvalue(block - features.T @ features)) / some.size()


def decompose(
    rows: LocalRows,
    whole: Rows,
    rows_at: Callable[[Indices], LocalRows],
    landmarks: Landmarks,
    trace: float,
    delta: float,
    rng: np.random.Generator,
) -> Decomposition:
    """The landmarks come from `rows`, which are the `whole` or a sample of it."""
    n, s = whole.size(), len(landmarks.points)
    u = relative_rounding(rows, s)
    own = (
        replace(rows, selection=landmarks.rows)
        if len(landmarks.rows)
        else replace(rows, X=landmarks.points)
    ).diagonal()
    nugget = 2 * u * max(float(own.sum()), trace)
    root, moments, _, largest = whole.feature_moments(landmarks, nugget)
    # The core raises the diagonal further only if the factorisation fails.
    _require_semidefinite(float((np.einsum("ij,ij->i", root, root) - own).max()) <= 2 * nugget)
    moments /= n
    # Once for P, and once for the sums over rows and the eigenvalue solver.
    rounding = 2 * u * trace
    unexplained = trace - float(np.trace(moments))
    _require_semidefinite(unexplained >= -rounding)
    guaranteed = max(0.0, unexplained) + rounding

    if n <= PROBES:
        exact = _residual_norm(rows_at(np.arange(n)), landmarks, root) + rounding
        guaranteed = probable = estimate = min(guaranteed, exact)
    else:
        # Along E's top direction, each row's squared residual feature lies in [0, largest] and
        # has mean ‖E‖/n. The probes' norm is at least their own mean of it.
        probes = np.sort(rng.integers(n, size=PROBES))
        estimate = _residual_norm(rows_at(probes), landmarks, root) + rounding
        largest += rounding
        probable = largest * kl_inverse(min(1, estimate / largest), -math.log(delta) / PROBES)
        probable = min(guaranteed, probable + rounding)
    residual = Residual(guaranteed, probable, min(estimate, probable), delta)
    return Decomposition(moments, trace, rounding, residual)

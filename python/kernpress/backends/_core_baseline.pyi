# The interface of every build of the core. The protocols list what cpp/bindings reads.

from collections.abc import Callable
from typing import Any, Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

from kernpress._types import Floats, Indices, Points
from kernpress.backends.passes import RowSystem, System
from kernpress.backends.shapley import BoxedLandmarks, ProductMixture

type _Metric = tuple[Indices, Floats, int]
type _Tree = tuple[Indices, Floats, Indices, Indices, Indices]

class _Kernel(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def gamma(self) -> Floats: ...
    @property
    def degree(self) -> int: ...
    @property
    def coef0(self) -> float: ...
    @property
    def depth(self) -> int: ...
    @property
    def origin(self) -> Floats | None: ...
    @property
    def function(self) -> Callable[[Floats, Floats], Any] | None: ...

class _Threaded(Protocol):
    @property
    def threads(self) -> int: ...

class _LocalRows(_Threaded, Protocol):
    @property
    def X(self) -> Points: ...
    @property
    def kernel(self) -> _Kernel: ...
    @property
    def targets(self) -> Floats | None: ...
    @property
    def weights(self) -> Floats | None: ...
    @property
    def selection(self) -> Indices | None: ...

class _RemoteRows(_Threaded, Protocol):
    @property
    def near(self) -> _LocalRows: ...

class _PythonRows(_Threaded, Protocol):
    @property
    def algebra(self) -> object: ...

class _SolveSettings(Protocol):
    @property
    def intercept(self) -> bool: ...
    @property
    def precision(self) -> str: ...
    @property
    def tol(self) -> float: ...
    @property
    def max_iter(self) -> int: ...
    @property
    def seed(self) -> int: ...
    @property
    def direct(self) -> bool: ...
    @property
    def spare_bytes(self) -> int: ...

class _CholeskyFactor(Protocol):
    @property
    def head(self) -> Floats: ...
    @property
    def order(self) -> Indices: ...
    @property
    def cross(self) -> Floats: ...
    @property
    def corner(self) -> Floats: ...

class _SolveReport(TypedDict):
    solver: str
    precision: str
    whitened: bool
    iterations: int
    residual: float
    converged: bool
    seconds: dict[str, float]

type _Rows = _LocalRows | _RemoteRows | _PythonRows
# The points, and where in X they are.
type _Landmarks = tuple[Floats, Indices]
# Coefficients are (s + 1, k), the intercept last.
type _Solution = tuple[Floats, _SolveReport]
# The value, and its gradient with respect to the landmarks.
type _Loss = tuple[float, Floats]

compiler: str
kernel_names: tuple[str, ...]
measures: dict[str, str]

def default_threads() -> int: ...

# Passes
def kernel_matrix(rows: _LocalRows, landmarks: _Landmarks, precision: str, /) -> Points: ...
def predict(
    rows: _Rows, landmarks: _Landmarks, coefficients: Floats, precision: str, /
) -> Floats: ...
def predictor(landmarks: _Landmarks, /) -> Callable[[_Rows, Floats, str], Floats]: ...
def create_sum_predictor(
    layout: tuple[Any, ...], landmarks: Floats, coefficients: Floats, precision: str, /
) -> Callable[[Any, int], Floats]: ...
def input_gradients(rows: _LocalRows, landmarks: _Landmarks, a: Floats, /) -> Floats: ...
def whitened_features(
    rows: _LocalRows, landmarks: _Landmarks, root: Floats, precision: str, /
) -> Points: ...
def nearest(rows: _LocalRows, observed: _Landmarks, count: int, /) -> Indices: ...
def diagonal(rows: _Rows, /) -> Floats: ...
def entry_cost(rows: _LocalRows, /) -> float: ...
def fingerprints(rows: _Rows, /) -> NDArray[np.uint64]: ...

# Sums, for a remote back end's workers
def totals(rows: _Rows, /) -> tuple[float, Floats]: ...
def normal_product(
    rows: _Rows, landmarks: _Landmarks, coefficients: Floats, outputs: Indices, precision: str, /
) -> tuple[Floats, Floats, Floats]: ...
def normal_matrix(
    rows: _Rows,
    landmarks: _Landmarks,
    buckets: int,
    seed: int,
    precision: str,
    whitener: Floats | None,
    /,
) -> tuple[Floats, Floats, float]: ...

# Landmarks
def estimate_leverage(rows: _Rows, m: int, seed: int, /) -> tuple[Floats, float]: ...
def bound_leverage(
    rows: _Rows, ridge: float, delta: float, max_landmarks: int, seed: int, /
) -> Floats | None: ...
def sufficient_chances(bounds: Floats, delta: float, /) -> Floats: ...
def unexplained(rows: _Rows, landmarks: _Landmarks, /) -> Floats: ...
def select_forward(
    metric: Floats, correlations: Floats, count: int, threads: int, /
) -> Indices: ...
def eliminate_backward(root: Floats, normal: Floats, count: int, threads: int, /) -> Indices: ...
def select_landmarks(
    rows: _Rows, budget: int, strategy: str, alpha: float, seed: int, /
) -> tuple[Floats, Indices, bool]: ...

# Solvers
def factor_and_solve(
    rows: _Rows,
    alphas: Floats,
    intercept: bool,
    leave_one_out_count: int,
    float32_tolerance: float,
    /,
) -> tuple[_Solution, Floats, Floats | None]: ...
def compute_log_box_volumes(
    points: Floats, probes: Indices, threads: int, /
) -> NDArray[np.float32]: ...
def summarize_forest(
    ranks: NDArray[np.uint16],
    targets: Floats,
    weights: Floats,
    tree_count: int,
    draw_count: int,
    columns_per_split: int,
    min_leaf_rows: int,
    seed: int,
    threads: int,
    /,
) -> tuple[list[Floats], Floats]: ...
def compute_leave_one_out(
    residuals: Floats, freedom: Floats, shares: Floats, noise: Floats, /
) -> tuple[Floats, Floats]: ...
def ridge_path(
    rows: _Rows, landmarks: _Landmarks, settings: _SolveSettings, /
) -> Callable[[Floats, _Rows | None], _Solution]: ...
def all_rows_solver(
    rows: _Rows, local: _LocalRows, settings: _SolveSettings, /
) -> tuple[
    Callable[[Floats, Floats, Floats], tuple[_Solution, Floats, Floats]],
    Callable[[], tuple[Floats, Floats]],
    Callable[[], None],
]: ...
def local_variances(
    rows: _LocalRows,
    observed: _Landmarks,
    weights: Floats,
    alphas: Floats,
    intercepts: Floats,
    neighbours: int,
    /,
) -> Floats: ...
def feature_moments(
    rows: _Rows, landmarks: _Landmarks, nugget: float, buckets: int, /
) -> tuple[Floats, Floats, Floats, float]: ...
def solve_moments(
    normal: Floats, border: Floats, alpha: float, intercept: bool, threads: int, /
) -> tuple[Floats, Floats]: ...
def gram_root(rows: _Rows, landmarks: _Landmarks, /) -> tuple[Floats, float]: ...

# LDLᵀ factors, whose upper triangles are uninitialised
def factor(lower: Floats, ridge: Floats, threads: int, /) -> Floats: ...
def solve_root(factor: Floats, b: Floats, transposed: bool, threads: int, /) -> None: ...
def inverse_diagonal(factor: Floats, threads: int, /) -> Floats: ...

# Cholesky factors. The solves overwrite b.
def factor_with_pivoting(
    lower: Floats, scales: Floats, tolerance: float, threads: int, /
) -> tuple[Floats, Indices]: ...
def multiply_lower(a: Floats, b: Floats, threads: int, /) -> Floats: ...
def solve_lower(lower: Floats, b: Floats, transposed: bool, threads: int, /) -> None: ...
def solve_cholesky(
    factor: _CholeskyFactor, b: Floats, transposed: bool, threads: int, /
) -> None: ...

# Posteriors
def compute_covariance_factors(
    rows: _LocalRows, landmarks: _Landmarks, system: System, /
) -> tuple[Floats, Floats, Floats]: ...
def compute_variance_parts(
    rows: _LocalRows, landmarks: _Landmarks, system: System, /
) -> Floats: ...
def compute_log_determinant(system: System, threads: int, /) -> float: ...
def solve_system(system: System, sides: Floats, threads: int, /) -> Floats: ...
def compute_quadratic_forms(system: RowSystem, sides: Floats, /) -> Floats: ...
def compute_precisions(system: RowSystem, indices: Indices, threads: int, /) -> Floats: ...
def factor_normal_matrix(
    normal: Floats, sums: Floats, intercept: bool, alpha: float, threads: int, /
) -> tuple[Floats, float]: ...
def add_rows_to_factor(
    rows: _LocalRows, landmarks: _Landmarks, factor: _CholeskyFactor, sides: Floats, alpha: float, /
) -> tuple[Floats, Floats, Floats]: ...
def add_rows_to_normal_equations(
    rows: _LocalRows, landmarks: _Landmarks, prior_root: Floats, normal: Floats, sums: Floats, /
) -> tuple[Floats, Floats, Floats]: ...

# Losses
def compute_mixture_likelihood(
    rows: _LocalRows,
    grams: NDArray[np.float32],
    amplitudes: Floats,
    alpha: float,
    intercept: bool,
    pooled: bool,
    scatter: Floats | None,
    freedom: Floats | None,
    /,
) -> tuple[float, float, Floats]: ...
def solve_sparse_ridge(
    documents: Any,
    targets: Floats,
    weights: Floats,
    alpha: float,
    tol: float,
    max_iterations: int,
    threads: int,
    /,
) -> Floats: ...
def likelihoods(
    rows: _LocalRows,
    batches: list[Indices],
    alpha: float,
    intercept: bool,
    pooled: bool,
    scatter: Floats | None,
    freedom: Floats | None,
    precision: str,
    /,
) -> list[tuple[float, float, Floats]]: ...
def training_loss(
    rows: _Rows, landmarks: _Landmarks, alpha: float, intercept: bool, /
) -> _Loss: ...
def compute_features(layout: tuple[Any, ...], points: Floats, threads: int, /) -> Floats: ...
def build_kd_tree(
    features: Floats, metric: _Metric, rows: Indices, max_leaf_size: int, /
) -> _Tree: ...
def sample_leaves(
    features: Floats,
    metric: _Metric,
    rows: Indices,
    max_leaf_size: int,
    count: int,
    seed: int,
    /,
) -> list[Indices]: ...
def find_leaves(metric: _Metric, tree: _Tree, queries: Floats, threads: int, /) -> Indices: ...
def compute_score_statistic(
    features: Floats,
    metric: _Metric,
    batches: list[Indices],
    scores: Floats,
    variances: Floats,
    threads: int,
    /,
) -> float: ...
def compute_likelihood_gradient(
    features: Floats,
    metric: _Metric,
    batches: list[Indices],
    residuals: Floats,
    noise: Floats,
    variance: float,
    threads: int,
    /,
) -> Floats: ...
def solve_leaves(
    features: Floats, metric: _Metric, tree: _Tree, y: Floats, noise: Floats, threads: int, /
) -> tuple[Floats, Floats, Floats]: ...
def predict_from_leaves(
    features: Floats,
    metric: _Metric,
    tree: _Tree,
    coefficients: Floats,
    queries: Floats,
    threads: int,
    /,
) -> Floats: ...
def compute_leaf_variances(
    features: Floats,
    metric: _Metric,
    tree: _Tree,
    noise: Floats,
    queries: Floats,
    threads: int,
    /,
) -> Floats: ...

# Shapley values
def compute_shapley_values(
    kernel: ProductMixture,
    landmarks: BoxedLandmarks,
    rows: Floats,
    background: Floats,
    kind: int,
    nodes: Floats,
    weights: Floats,
    precision: str,
    threads: int,
    /,
) -> Floats: ...

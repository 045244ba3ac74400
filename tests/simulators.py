"""Standard test functions of computer experiments, in their natural units."""

import numpy as np
from scipy.stats import qmc

TEST_ROWS = 2000


def compute_borehole_flow(X):
    """The flow of water through a borehole, in m³ a year."""
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = X.T
    log = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log * resistance)


def compute_wing_weight(X):
    """A light aircraft's wing, in pounds."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = X.T
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loads = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loads + area * paint


def compute_piston_cycle_time(X):
    """The time of a piston's cycle, in seconds."""
    mass, area, initial, spring, pressure, ambient, filling = X.T
    force = pressure * area + 19.62 * mass - spring * initial / area
    gas = pressure * initial * ambient / filling
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def compute_branin(X):
    """Its minimum is 0.397887, at (π, 2.275) and two other points."""
    a, b = X.T
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def compute_hartmann6(X):
    """Its minimum is −3.32237, at (0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573)."""
    sharpness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return -np.exp(-np.sum(sharpness * (X[:, None] - centres) ** 2, axis=2)) @ [1, 1.2, 3, 3.2]


# Each function, with the lowest and highest value of each input.
SIMULATORS = {
    "borehole": (
        compute_borehole_flow,
        [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045],
    ),
    "wing_weight": (
        compute_wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "piston": (
        compute_piston_cycle_time,
        [30, 0.005, 0.002, 1000, 90_000, 290, 340],
        [60, 0.02, 0.01, 5000, 110_000, 296, 360],
    ),
    "branin": (compute_branin, [-5, 0], [10, 15]),
    "hartmann6": (compute_hartmann6, [0] * 6, [1] * 6),
}


def sample_runs(name, n, seed=0):
    """X, y, X_test, y_test: n noise-free runs on a Latin hypercube, and uniform test rows."""
    function, low, high = SIMULATORS[name]
    rng = np.random.default_rng(seed)
    X_test = rng.uniform(low, high, (TEST_ROWS, len(low)))
    X = qmc.scale(qmc.LatinHypercube(len(low), seed=rng).random(n), low, high)
    return X, function(X), X_test, function(X_test)

"""A small table with missing values and level codes, and sums of kernels that read it."""

from dataclasses import replace

import numpy as np

from kernpress import KernelRegressor
from kernpress.backends.records import Landmarks
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import (
    create_identity,
    create_level_indicator,
    create_missing_indicator,
    create_warp,
    create_waves,
)


def table(n, seed=0):
    """Columns 0 to 2 hold numbers, and 3 and 4 level codes. Columns 1, 2 and 4 have NaN."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 3)) * [1, 2, 5], rng.integers(-1, 4, (n, 2))])
    X[(rng.random((n, 5)) < 0.15) & np.array([0, 1, 1, 0, 1], bool)] = np.nan
    return X


plain, codes, missing = create_identity(0), create_identity(3), create_missing_indicator(1)
bent = create_warp(1, [-2, -0.5, 0.25, 3], [-1.5, -0.25, 0.5, 1.25], 0.125)
straight = create_warp(2, [-4, 4], [-1, 1], -0.5)
rare = create_warp(0, [-2, -1.75, 1.75, 2], [-0.25, 0, 0, 0.5], 0)  # zero in 92% of the rows
levels, cycle = tuple(create_level_indicator(4, code) for code in range(3)), create_waves(2, 7.0)


def formula(name, *features, **shape):
    return Formula(name, 0.75 / np.arange(1, len(features) + 1), map=features, **shape)


smooth = formula("matern52", plain, bent, missing, straight, *levels)
periodic, equal = formula("rbf", *cycle), formula("categorical", codes, levels[1])
TERMS = (
    Term(1.5, (smooth,)),
    Term(0.5, (formula("laplacian", straight, levels[0], plain), periodic)),
    Term(0.25, (equal, smooth)),
    Term(0.125, (periodic, periodic, formula("polynomial", bent, plain, degree=2, coef0=0.5))),
    Term(0.75, (equal,)),
    Term(0.0625, (formula("linear", plain, bent, cycle[0]),)),
)
SUMS = {
    "one": Sum(TERMS[:1]),
    "lone": Sum((Term(0.37, (formula("linear", cycle[0]),)),)),
    "many": Sum(TERMS),
    "fusable": Sum(
        (
            TERMS[0],
            Term(0.5, (formula("laplacian", straight, *levels, *cycle), equal)),
            Term(0.25, (formula("matern12", plain, cycle[1], levels[2]),)),
            Term(0.125, (periodic, periodic)),
            *(Term(0.25, (formula(name, rare, plain),)) for name in ("rbf", "laplacian", "linear")),
            *TERMS[4:],
        )
    ),
}


def clone_with_model(kernel, landmarks, outputs=1):
    """A regressor with this kernel, these landmarks and random coefficients."""
    rng = np.random.default_rng(1)
    s, d = landmarks.shape
    estimator = KernelRegressor("rbf", gamma=1.0, alpha=1.0, n_jobs=1)
    estimator.fit(rng.normal(size=(5, d)), rng.normal(size=(5, outputs)))
    estimator.model_ = replace(
        estimator.model_,
        kernel=kernel,
        landmarks=Landmarks(landmarks),
        coefficients=rng.normal(size=(s, outputs)),
        precision="float64",
        posterior=None,
    )
    return estimator

"""Fits on ever more of the shuffled rows, each scored on the next ones only, and their mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from kernpress._types import Floats, Indices
from kernpress.backends.blas import serial_blas
from kernpress.backends.records import Landmarks
from kernpress.certify.claim import Claim
from kernpress.certify.inequalities import staked_bound
from kernpress.certify.risk import budget, evidence_of
from kernpress.data.parameters import as_threads
from kernpress.model.evidence import Evidence
from kernpress.model.model import Members, Model

# Shares of the rows. The first member is tuned on its own, and a pilot refits it on fewer. Rows
# after those, which are never scored, show the losses and how they fall.
PILOT, FIRST = 0.3, 0.57
# Where the scored blocks begin. The other members are fitted on all that comes before theirs.
BLOCKS = np.array([0.6, 0.75, 0.88, 1.0])
# The risk is taken to fall as a power of the rows. This guess of it weighs as much as so many rows.
_USUAL_POWER, _GUESS_ROWS, MAX_POWER = 0.2, 200, 1.5
# At a stake of 1, one loss of 1 would make the bound vacuous. A smaller share is not worth a fit.
MAX_STAKE, MIN_SHARE = 0.99, 0.03
_PLANNED_LOSSES = 20_000


def plan_stakes(pilot: Floats, paired: Floats, sizes: Indices, nats: float) -> Floats:
    """Each block's stake, for the least bound that the losses so far foretell.

    Those are the `pilot`'s, and (2, m) of it and of the first member, `paired` by row.
    """
    before, after = paired.sum(axis=1) + np.finfo(float).tiny
    power = np.clip((np.log(before) - np.log(after)) / np.log(FIRST / PILOT), 0, MAX_POWER)
    power += (_USUAL_POWER - power) * _GUESS_ROWS / (_GUESS_ROWS + paired.shape[1])
    # The next losses will outdo the largest so far.
    losses = np.append(pilot[:_PLANNED_LOSSES], min(1, 4 * pilot.max()))
    expected = np.outer((np.append(FIRST, BLOCKS[1:-1]) / PILOT) ** -power, losses)

    def log_bound(log_stakes: Floats) -> float:
        stakes = np.exp(log_stakes)
        logs = sizes @ np.log1p(-stakes[:, None] * expected).mean(axis=1)
        return float(np.log(-np.expm1((logs - nats) / sizes.sum()) / (sizes @ stakes)))

    limits = [(np.log(1e-6), np.log(MAX_STAKE))] * len(sizes)
    with serial_blas():
        stakes = np.exp(
            minimize(log_bound, np.full(len(sizes), -1.0), bounds=limits, method="L-BFGS-B").x
        )
    return np.asarray(np.where(sizes * stakes > MIN_SHARE * (sizes @ stakes), stakes, 0))


def _mean_of(models: list[Model], shares: Floats, threads: int) -> Model:
    """On the union of their landmarks, in the order in which they come."""
    first, parts = models[0], [model.landmarks.points for model in models]
    points = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)
    keys, imputation_count = first.create_rows(points, threads).fingerprints(), first.landmarks.size
    _, leaders, inverse = np.unique(keys, return_index=True, return_inverse=True)
    # Equal landmarks of the first stay apart, so that their median does not move.
    kept = np.union1d(np.arange(imputation_count), leaders)
    owned = np.split(
        np.searchsorted(kept, leaders[inverse]), np.cumsum([p.shape[0] for p in parts])[:-1]
    )
    each = np.zeros((len(kept) + 1, len(models), len(first.intercept)))
    for j, model in enumerate(models):
        np.add.at(each[:, j], owned[j], model.coefficients)
        each[-1, j] = model.intercept
    mean, members = shares @ each, Members(shares, each, imputation_count)
    landmarks = Landmarks(points[kept])
    return replace(
        first,
        landmarks=landmarks,
        coefficients=mean[:-1],
        intercept=mean[-1],
        precision="float64",
        members=members,
    )


def fit_progressively(
    first: Any, X: Any, claim: Claim, between: Callable[[float, float], Indices]
) -> tuple[Model, Evidence]:
    """`first` was fitted on between(0, FIRST), and clips to the claim's range."""
    tuned: Model = replace(first.model_, posterior=None)
    columns, threads = tuned.columns, as_threads(first.n_jobs)
    is_formula = isinstance(kernel := first.kernel_, str) or callable(kernel)
    later = clone(first).set_params(
        kernel=first.kernel if callable(first.kernel) else kernel if is_formula else tuned.kernel,
        gamma=first.gamma_ if tuned.kernel.has_gamma else "auto",
        alpha=first.alpha_,
        categorical_features=None,
        cv=None,
    )
    if first.report_.solver not in ("exact", "all") and tuned.kernel.name != "linear":
        later.set_params(landmarks=tuned.landmarks.points)

    def encoded(rows: Indices) -> Any:
        return tuned.create_rows(columns.encode(_safe_indexing(X, rows), first), threads).X

    def refitted(rows: Indices) -> Model:
        found = later.fit(
            encoded(rows), claim.y[rows], claim.groups.take(rows).compute_weights()
        ).model_
        landmarks = tuned.create_rows(tuned.landmarks.points, threads).as_landmarks(
            found.landmarks.points
        )
        return replace(
            tuned,
            landmarks=landmarks,
            coefficients=found.coefficients,
            intercept=found.intercept,
            precision=found.precision,
        )

    def losses(model: Model, rows: Indices) -> Floats:
        return claim.take(rows).losses(model.compute_scores(encoded(rows), threads))

    pilot, unscored = refitted(between(0, PILOT)), between(FIRST, BLOCKS[0])
    paired = np.array(
        [losses(m, unscored).mean(axis=1) if len(unscored) else [] for m in (pilot, tuned)]
    )
    blocks = list(map(between, BLOCKS, BLOCKS[1:], strict=False))
    sizes, nats = (
        np.array([len(claim.groups.take(rows)) for rows in blocks]),
        budget(claim.delta, len(tuned.intercept)),
    )
    stakes = plan_stakes(losses(pilot, between(PILOT, BLOCKS[0])).mean(axis=1), paired, sizes, nats)

    models, scored = [tuned], [losses(tuned, blocks[0])]
    for j in np.flatnonzero(stakes[1:]) + 1:
        rows = between(0, BLOCKS[j])
        columns = columns.extend_levels(_safe_indexing(X, rows), first)[0]
        models.append(refitted(rows))
        scored.append(losses(models[-1], blocks[j]))
    stakes = np.append(stakes[0], stakes[1:][stakes[1:] > 0])
    shares = stakes * [len(each) for each in scored]
    model = replace(
        _mean_of(models, shares / shares.sum(), threads), columns=columns
    ).prune_levels()

    by_row = np.repeat(stakes, [len(each) for each in scored])
    found, by_row = np.vstack(scored)[by_row > 0], by_row[by_row > 0]
    bounds, means = (
        [staked_bound(column, by_row, nats) for column in found.T],
        np.average(found, axis=0, weights=by_row),
    )
    return model, evidence_of(
        "progressive", claim.take(between(BLOCKS[0], 1)), bounds, means, len(found)
    )

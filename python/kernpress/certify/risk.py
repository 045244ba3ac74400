"""From a model's losses, and the length of its description, to a bound on its risk."""

import math
from typing import Any

import numpy as np
from scipy.special import betainccinv

from kernpress._types import Floats, Indices
from kernpress.certify.claim import Claim
from kernpress.certify.inequalities import ROUNDING, compression_gap, product_bound
from kernpress.model.evidence import Evidence


def evidence_of(
    method: str,
    claim: Claim,
    bounds: Any,
    means: Any,
    n_scored: int,
    paper: Any = math.inf,
) -> Evidence:
    """From fractions of the largest loss."""

    def in_units(fractions: Any) -> tuple[float, ...]:
        return tuple(
            float(each) * claim.width * claim.width for each in np.resize(fractions, len(bounds))
        )

    return Evidence(
        method,
        tuple(
            math.nextafter(bound, 1 if claim.loss == "error_rate" else math.inf)
            for bound in in_units(bounds)
        ),
        in_units(means),
        in_units(claim.constant_losses()),
        in_units(paper),
        claim.delta,
        claim.y_range,
        n_scored,
        claim.groups.is_declared,
        claim.y.ndim == 1 or claim.loss == "error_rate",
        claim.loss,
    )


def budget(delta: float, outputs: int) -> float:
    """The nats for one output's share of delta."""
    return math.log(outputs) - math.log(delta)


def _theorem7(losses: Floats, size: int, delta: float) -> float:
    mean = float(losses.mean())
    return mean + compression_gap(len(losses), size=max(1, size), delta=delta, loss=mean)


def held_out_evidence(method: str, claim: Claim, predictions: Any) -> Evidence:
    losses = claim.losses(predictions)
    n, k = losses.shape
    if claim.loss == "error_rate" and not claim.groups.is_declared:
        # Clopper and Pearson's bound is exact for coins.
        wrong = losses.sum()
        bounds = [
            1
            if wrong == n
            else min(1, betainccinv(wrong + 1, n - wrong, claim.delta) * (1 + ROUNDING))
        ]
    else:
        bounds = [product_bound(column, budget(claim.delta, k)) for column in losses.T]
    paper = [_theorem7(column, 1, claim.delta / k) for column in losses.T]
    return evidence_of(method, claim, bounds, losses.mean(axis=0), n, paper)


def _log_choose(n: int, k: int) -> float:
    # Summed, since a difference of lgamma values loses digits that the bound must not.
    return math.fsum(math.log((n - i) / (k - i)) for i in range(k))


def _naming_cost(held: Indices, sizes: Indices) -> float:
    """The nats that name held[g] rows of each group g: the groups, then how many rows and which."""
    chosen = np.flatnonzero(held)
    count = len(chosen)
    inside = sum(math.log(sizes[g]) + _log_choose(sizes[g], held[g]) for g in chosen)
    return _log_choose(len(sizes), count) + math.log((count + 1) * (count + 2)) + inside


def compression_evidence(
    claim: Claim, predictions: Floats, bits: int, support: Indices
) -> Evidence:
    """For one output, predicted by a fixed function of a prefix-free message and of some rows.

    The groups of those rows are not scored.
    """
    groups, losses = claim.groups, claim.losses(predictions)[:, 0]
    held = np.bincount(groups.index[support], minlength=len(groups))
    scored, nats = losses[held == 0], _naming_cost(held, groups.sizes) + bits * math.log(2)
    bound, mean = (
        product_bound(scored, nats + budget(claim.delta, 1)),
        (scored if len(scored) else losses).mean(),
    )
    paper = _theorem7(losses, int(held.sum()) + bits, claim.delta)
    return evidence_of("algorithm1", claim, [bound], mean, len(scored), paper)

"""A model and a bound on its error, from one set of rows."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from kernpress._types import Indices
from kernpress.certify.certificate import Certificate
from kernpress.certify.claim import Claim
from kernpress.certify.holdout import certified
from kernpress.certify.independence import require_unseen
from kernpress.certify.progressive import BLOCKS, FIRST, PILOT, fit_progressively
from kernpress.certify.risk import held_out_evidence
from kernpress.compress.api import clone_with_model, compress
from kernpress.data import parameters
from kernpress.data.chunks import load_into_memory
from kernpress.data.columns import Columns
from kernpress.fitting.sentinels import compute_sentinel_limits, find_sentinels, warn_of_sentinels

MIN_UNITS = 10
# Of the rows, where one model is fitted and the rest are scored.
_TRAINING_SHARE = 0.8
# What a certificate adds to a file: its words, and four numbers for each output.
_WORD_BYTES, _OUTPUT_BYTES = 400, 104


def _fitted(estimator: Any, X: Any, claim: Claim) -> Any:
    """Every group weighs the same, as it does in the bound."""
    extras = {"sample_weight": claim.groups.compute_weights(), "groups": claim.groups.index}
    extras = {
        k: v
        for k, v in extras.items()
        if claim.groups.is_declared and has_fit_parameter(estimator, k)
    }
    return estimator.fit(X, claim.y, **extras)


def _find_incomplete_rows(claim: Claim, unscored: Indices) -> Indices:
    """Return the rows that have a sentinel value in y, and warn if there are any.

    The limits come from the `unscored` rows alone, so the scored rows stay independent.
    """
    table = claim.y.reshape(len(claim.y), -1)
    is_sentinel = find_sentinels(table, compute_sentinel_limits(table[unscored]))
    if is_sentinel.any():
        warn_of_sentinels(table, is_sentinel)
    return np.flatnonzero(is_sentinel.any(axis=1))


def _certify(model: Any, X: Any, claim: Claim, max_bytes: int | None) -> Certificate:
    n = len(claim.groups)
    ranks = claim.groups.draw_ranks(parameters.as_seed(model.random_state))

    def between(low: float, high: float) -> Indices:
        return np.flatnonzero((ranks >= math.floor(low * n)) & (ranks < math.floor(high * n)))

    is_regressor = hasattr(model, "predict_interval")
    is_progressive = is_regressor and max_bytes is None
    if is_progressive and getattr(X, "dtype", np.dtype(object)).kind in "OSUT":
        # Its members could not share a vocabulary. Rows that are never scored decide this.
        columns, _ = Columns.from_training_data(_safe_indexing(X, between(0, FIRST)), model)
        is_progressive = not columns.text_indices
    first = between(0, FIRST if is_progressive else _TRAINING_SHARE)
    can_have_sentinels = is_regressor and parameters.is_auto(model.alpha)
    if can_have_sentinels and len(incomplete := _find_incomplete_rows(claim, first)):
        ranks[incomplete] = n  # in no share of the rows
        first = np.setdiff1d(first, incomplete)
        if not all(len(between(*shares)) for shares in pairwise((0, PILOT, *BLOCKS))):
            raise ValueError(
                f"y has sentinel values in {len(incomplete)} of {len(ranks)} rows, "
                "which leaves too few rows to certify a model"
            )
    claim, training = claim.with_range_of(first), _safe_indexing(X, first)
    if not is_classifier(model):
        model.set_params(y_range=claim.y_range, **{"uncertainty": False} if is_regressor else {})
    _fitted(model, training, claim.take(first))
    if is_progressive and model.model_.local_terms:
        # The later members keep the first one's kernel, and so would have no leaves. This choice
        # depends on no scored row, so the bound of the split holds.
        is_progressive, first = False, between(0, _TRAINING_SHARE)
        _fitted(model, _safe_indexing(X, first), claim.take(first))
    if is_progressive:
        mean, evidence = fit_progressively(model, X, claim, between)
        return certified(clone_with_model(model, mean), evidence)
    if max_bytes is not None:
        own = _WORD_BYTES + _OUTPUT_BYTES * (
            1 if is_classifier(model) else len(model.model_.intercept)
        )
        if (room := parameters.as_count(max_bytes, "max_bytes") - own) < 1:
            raise ValueError(f"max_bytes must be over the certificate's {own}, got {max_bytes}")
        groups = claim.groups.take(first)
        model = compress(
            model,
            training,
            claim.y[first],
            max_bytes=room,
            sample_weight=groups.compute_weights(),
            groups=groups.index if groups.is_declared else None,
        )
    rest = between(_TRAINING_SHARE, 1)
    return certified(
        model, held_out_evidence("split", claim.take(rest), model.predict(_safe_indexing(X, rest)))
    )


def certify(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    y_range: tuple[float, float] | None = None,
    delta: float = 0.05,
    groups: Any = None,
    repeats: str = "error",
    max_bytes: int | None = None,
) -> Certificate:
    """Fit a model, and bound its expected squared error, or its error rate, on new data.

    A `KernelRegressor` is fitted on ever more of the shuffled rows, each fit is scored on the next
    ones, and the model is the mean of those fits. Any other is fitted on 80% of the rows and scored
    on the rest, as is one that must fit in `max_bytes`, has text columns, or has leaves.

    Parameters
    ----------
    estimator : kernpress regressor or classifier
        Only its parameters are read. Those that are not "auto", landmark arrays included, must
        have been chosen without these rows, as must any preprocessing of X and y.
    X : array-like or frame of shape (n, d)
        Independent draws from one distribution: not a time series.
    y : array-like of shape (n,) or (n, n_outputs)
        If a `KernelRegressor` has ``alpha="auto"``, rows with a sentinel value such as -999 are
        left out with a warning, and the bound is on new rows that have none.
    y_range : (float, float), default=None
        Known to hold every target, new ones too. It must not be read from y. With None, rows that
        are not scored set a range, and the bound is on the error against targets clipped to it.
    delta : float, default=0.05
        The chance that the bound is false. Several outputs split it.
    groups : array-like of shape (n,), default=None
        Labels that join dependent rows. The groups are then the independent draws, and the bound
        is on a new group's mean error.
    repeats : {"error", "independent"}, default="error"
        What equal (x, y) rows outside one group are: possible duplicates, or separate draws.
        Rows that differ only by small jitter or in an identifier column count as equal.
    max_bytes : int, default=None
        Compress the model, so that its file has at most this size with the certificate in it.

    Returns
    -------
    Certificate
        Its `model` is the fitted estimator that the bound is about.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(0, 6, (2000, 1))
    >>> estimator = KernelRegressor(n_components=16, random_state=0)
    >>> certificate = certify(estimator, X, np.sin(X[:, 0]), y_range=(-1, 1))
    >>> round(certificate.risk_bound, 2), certificate.vacuous
    (0.02, False)
    """
    if not hasattr(type(estimator), "landmarks_"):
        raise TypeError(
            f"estimator must be a kernpress predictor, got {type(estimator).__name__}: "
            "certify_holdout takes any fitted one"
        )
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError("estimator must not have kernel='precomputed': use certify_holdout")
    model, (X, y, groups) = clone(estimator), map(load_into_memory, (X, y, groups))
    claim = Claim.checked(X, y, is_classifier(model), y_range, delta, groups, repeats)
    if (n := len(claim.groups)) < MIN_UNITS:
        unit = "rows" if groups is None else "groups"
        raise ValueError(f"X must have at least {MIN_UNITS} {unit}, got {n}")
    if repeats == "error" and not isinstance(landmarks := getattr(model, "landmarks", ""), str):
        columns, points = Columns.from_training_data(X, model)
        require_unseen(points, columns.encode_landmarks(landmarks), columns)
    try:
        return _certify(model, X.tocsr() if issparse(X) else X, claim, max_bytes)
    except ValueError as error:
        error.add_note(
            "certify fits on random shares of the rows, which need every kind of value. "
            f"It keeps over {_WORD_BYTES} of any max_bytes for the certificate."
        )
        raise

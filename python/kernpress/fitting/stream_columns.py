"""Finds the columns and levels of added rows that a learned kernel cannot use."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from kernpress._types import Floats, Indices
from kernpress.data.categories import UNSEEN
from kernpress.data.columns import DEFAULT_ENCODER, Columns, summarize_block
from kernpress.data.diagnostics import warn_user
from kernpress.data.encoders import create_encoder
from kernpress.data.encoders.base import MAX_UNREPEATED_LEVELS
from kernpress.data.encoders.category import MAX_RARE_SINGLETON_SHARE, OTHER
from kernpress.data.encoders.identifier import are_identifiers
from kernpress.data.encoders.parsed import MIN_ROWS_PER_LEVEL
from kernpress.fitting.kernel_learning.numeric_features import MAX_CANCELLATION_ERROR
from kernpress.model.kernel import Kernel, Sum
from kernpress.model.model import Model
from kernpress.model.parts import Part
from kernpress.model.posterior import RowPosterior


def get_column_label(columns: Columns, index: int) -> str | int:
    return columns.names[index] if columns.names else index


def _get_codes(columns: Columns, index: int) -> dict[Any, int]:
    """Return the code of each level that a column stores, except the level shared by the rest."""
    codes: dict[Any, int] = getattr(columns.get_encoder(index), "codes", {})
    return {level: code for level, code in codes.items() if level != OTHER}


def can_learn_column(kernel: Any, columns: Columns, index: int) -> bool:
    """Return whether a fit of the parameter `kernel` chooses features for this column."""
    if not isinstance(kernel, Kernel):
        return isinstance(kernel, str)
    name = str(get_column_label(columns, index))
    # The factors of a fitted kernel_ are formulas, whose features are fixed.
    parts = [part for term in kernel.terms for part in term.factors if isinstance(part, Part)]
    return any(
        key is None
        or str(key) in (name, str(index), str(index - columns.count))
        or name.startswith(f"{key}[")
        for part in parts
        for key in np.atleast_1d(np.array(part.columns, object))
    )


def detect_new_encoders(
    model: Model, X: Any, estimator: Any, can_relearn: bool
) -> tuple[Columns, list[int]]:
    """Detect again the kind of each column that had no values so far, if X has some.

    If `can_relearn`, so is a column that was taken for identifiers but repeats in X. Returns the
    columns, and the indices of those that changed.
    """
    columns, points = model.columns, model.landmarks.points
    if not isinstance(points, np.ndarray):
        return columns, []
    encoders = [columns.get_encoder(j) for j in range(columns.count)]
    empty = [int(j) for j in np.flatnonzero(np.isnan(points[0])) if np.isnan(points[:, j]).all()]
    empty = [j for j in empty if j not in _find_used_columns(model) and encoders[j].is_identity]
    empty += [
        j
        for j in columns.categorical_indices
        if _get_codes(columns, j).keys() == {None} and getattr(encoders[j], "level_count", 0) == 1
    ]
    ignored = [j for j, each in enumerate(columns.encoders) if each.is_ignored and can_relearn]
    if not (empty or ignored):
        return columns, []
    like = columns.with_encoders(
        [DEFAULT_ENCODER if j in empty else e for j, e in enumerate(encoders)]
    )
    summaries, changed = summarize_block(X, estimator, like).columns, []
    for j in empty + ignored:
        summary, counts = summaries[j], summaries[j].value_counts
        is_repeated = sum(counts) > 2 * max(len(counts), MAX_UNREPEATED_LEVELS)
        is_missing = bool(summary.counts) and not counts
        if is_missing or j in ignored and not is_repeated:
            continue
        # The earlier rows have a missing value.
        encoder = create_encoder(replace(summary, counts={**summary.counts, None: 1}))
        if encoder != encoders[j]:
            encoders[j] = encoder
            changed.append(j)
    return columns.with_encoders(encoders), changed


def _find_used_columns(model: Model) -> set[int]:
    """Return the columns on whose non-missing values the kernel depends."""
    kernel = model.kernel
    if not isinstance(kernel, Sum):
        is_used = (
            kernel.gamma if kernel.is_named and kernel.has_gamma else [1] * model.columns.count
        )
        return set(np.flatnonzero(is_used).tolist())
    factors = kernel.factors + (model.local_terms.kernel.factors if model.local_terms else ())
    features = (f for factor in factors for f in compress(factor.map, factor.gamma))
    # A missing-value indicator is a warp that is 0 at both of its knots.
    return {f.column for f in features if f.kind != "warp" or f.numbers[-2] or f.numbers[-1]}


def find_varying_columns(model: Model, learned: Floats, points: Floats) -> Iterator[int]:
    """Yield the numeric columns that were constant or missing in `learned`, but not in `points`."""
    skipped = _find_used_columns(model).union(model.columns.categorical_indices)
    for j in sorted(set(range(model.columns.count)) - skipped):
        constant = np.fmax.reduce(learned[:, j])
        was_varying, is_varying = (
            not np.allclose(values[~np.isnan(values)], constant, MAX_CANCELLATION_ERROR, 0)
            for values in (learned[:, j], points[:, j])
        )
        if is_varying and not was_varying:
            yield j


def _compute_level_variance(model: Model, point: Floats, index: int) -> float:
    """Return the prior variance of the effect of a level that has no indicator, at `point` (d,)."""
    pair = np.array([point, point])
    pair[1, index] = UNSEEN - 1
    rows = model.create_rows(pair, 1)
    same, other = rows.kernel_matrix(rows.as_landmarks(rows.X))[0]
    return float(same - other)


def find_new_levels(
    model: Model, columns: Columns, learned: Floats, points: Floats, weights: Floats
) -> Iterator[tuple[int, bool]]:
    """Yield each column in which `points` have a level that the kernel was not learned for.

    With it comes whether the model would ignore the level, rather than only shrink its effect too
    much. `columns` are the model's, extended by the new levels.
    """
    posterior = model.posterior
    for j in model.columns.categorical_indices:
        stored = _get_codes(model.columns, j)
        known = learned[:, j] if isinstance(posterior, RowPosterior) else list(stored.values())
        codes = np.setdiff1d(points[:, j], known)
        if len(codes):
            codes = np.intersect1d(codes, list(_get_codes(columns, j).values()))
        if not len(codes):
            continue
        if not isinstance(posterior, RowPosterior):
            # A level that was pruned has been seen, although the model no longer has its name.
            encoder: Any = model.columns.get_encoder(j)
            if len(codes) > (encoder.level_count or 0) - len(encoder.codes):
                yield j, True
            continue
        has_code = points[:, [j]] == codes
        variance = _compute_level_variance(model, points[has_code[:, 0].argmax()], j)
        # A random effect keeps the fraction ratio / (1 + ratio) of a level's mean residual.
        signals, noise = variance * (weights @ has_code), posterior.alphas.max()
        is_shrunk = signals < MIN_ROWS_PER_LEVEL * noise
        if variance <= 0 or (is_shrunk & (has_code.sum(axis=0) >= MIN_ROWS_PER_LEVEL)).any():
            yield j, variance <= 0


def prune_identifiers(
    old: Columns, new: Columns, points: Floats, counts: Indices, listed: Collection[int]
) -> Columns:
    """Return `new` without the rare levels of the columns in which those are identifiers.

    An encoder sees one chunk at a time, whereas this applies its rule to all rows: `points`, of
    which each stands for `counts` rows. `old` are the columns before the last chunk.
    """
    encoders = [new.get_encoder(j) for j in range(new.count)]
    for j in set(new.categorical_indices) - set(listed):
        stored, extended = _get_codes(old, j), _get_codes(new, j)
        if extended.keys() <= stored.keys():
            continue
        codes, inverse = np.unique(points[:, j], return_inverse=True)
        totals = np.bincount(inverse, counts).astype(np.intp)
        is_rare = totals < MIN_ROWS_PER_LEVEL
        if are_identifiers(totals[is_rare].tolist(), MAX_RARE_SINGLETON_SHARE):
            kept = {*codes[~is_rare].tolist(), extended.get(None, UNSEEN)}
            encoders[j] = encoders[j].prune_levels(kept)
            if not kept.issuperset(stored.values()):
                warn_user(
                    f"the rare levels of column {get_column_label(new, j)!r} of X are ignored from "
                    "now on, because they seldom repeat: if they are not identifiers, list the "
                    "column in categorical_features and fit again"
                )
        else:
            # Without the levels that only rows of weight 0 have.
            encoders[j] = encoders[j].prune_levels(codes.tolist())
    return new.with_encoders(encoders)


def keep_levels(columns: Columns, like: Columns) -> Columns:
    """Return `columns` with only the levels that `like` stores."""
    indices = like.categorical_indices
    return columns.prune_levels({j: _get_codes(like, j).values() for j in indices})


def restore_constant_levels(pruned: Columns, complete: Columns) -> Columns:
    """Return `pruned` with the level of each column that has only one, and so no feature."""
    pairs = zip(pruned.encoders, complete.encoders, strict=True)
    return pruned.with_encoders(
        [full if getattr(full, "level_count", 0) == 1 else each for each, full in pairs]
    )

"""Converts a learned kernel to a form that is cheaper to evaluate and to store."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np

from kernpress._types import Points
from kernpress.model.coding.precision import round_significand
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import Feature, create_level_indicator


def remove_column(kernel: Sum, column: int, name: str | None = None) -> Sum:
    """Set the column's gammas to 0, in every factor or in those of one `name`."""
    reduced = {
        factor: replace(factor, gamma=factor.gamma * [each.column != column for each in factor.map])
        for factor in kernel.factors
        if name in (None, factor.name)
    }
    terms = (Term(a, tuple(reduced.get(f, f) for f in factors)) for a, factors in kernel.terms)
    return Sum(tuple(terms))


def prune_and_round_kernel(kernel: Sum) -> Sum:
    """Return `kernel` with one scale per numeric column, and with rounded hyperparameters."""
    simplified = {}
    for factor in kernel.factors:
        pruned = _merge_warped_and_raw_features(factor)
        simplified[factor] = replace(pruned, gamma=round_significand(pruned.gamma))
    terms = []
    for term in kernel.terms:
        factors = tuple(simplified[factor] for factor in term.factors)
        # A linear factor without features is zero.
        if all(factor.map or factor.is_stationary for factor in factors):
            terms.append(Term(float(round_significand(term.amplitude)), factors))
    return Sum(tuple(terms))


def _merge_warped_and_raw_features(factor: Formula) -> Formula:
    """Of a column's warped and raw features, keep the one with the larger gamma, at their sum."""
    gamma = factor.gamma.copy()
    for index, (warped, raw) in enumerate(itertools.pairwise(factor.map)):
        follows_warp = warped.is_nonlinear and warped.column == raw.column
        # A missing-value indicator is also a warp, but its derivative is 0.
        if follows_warp and raw.kind == "warp" and raw.typical_derivative != 0:
            total = gamma[index] + gamma[index + 1]
            keep_warped = gamma[index] >= gamma[index + 1]
            gamma[index : index + 2] = (total, 0) if keep_warped else (0, total)
    is_kept = gamma > 0
    return replace(factor, gamma=gamma[is_kept], map=tuple(itertools.compress(factor.map, is_kept)))


def complete_binary_indicators(kernel: Sum, points: Points) -> Sum:
    """Give each column of two levels in `points` an indicator for both, at half the gamma.

    Distances between the two levels stay the same, so learning needs only one indicator. But an
    unseen level is now equally far from both, rather than equal to the second.
    """
    indicators = [feature for feature in kernel.features if feature.kind == "level"]
    counts, complements = Counter(feature.column for feature in indicators), {}
    for feature in indicators:
        if counts[feature.column] == 1:
            others = np.setdiff1d(points[:, feature.column], feature.numbers)
            if len(others) == 1:
                complements[feature] = create_level_indicator(feature.column, others[0])
    completed = {}
    for factor in kernel.factors:
        pairs = [(f, complements[f]) if f in complements else (f,) for f in factor.map]
        sizes = np.array([len(pair) for pair in pairs], np.intp)
        gamma, features = np.repeat(factor.gamma / sizes, sizes), itertools.chain(*pairs)
        completed[factor] = replace(factor, gamma=gamma, map=tuple(features))
    return Sum(
        tuple(
            Term(term.amplitude, tuple(completed[factor] for factor in term.factors))
            for term in kernel.terms
        )
    )


def convert_to_named_kernel(kernel: Sum, column_count: int) -> Sum | Formula:
    """Return an equal formula on the raw columns if there is one, and otherwise `kernel`."""
    term = kernel.terms[0]
    if len(kernel.terms) > 1 or len(term.factors) != 1 or term.amplitude != 1:
        return kernel
    formula = term.factors[0]
    if not formula.is_named or not all(_is_raw_column(each, formula) for each in formula.map):
        return kernel
    gamma = np.zeros(column_count)
    np.add.at(gamma, [feature.column for feature in formula.map], formula.gamma)
    if not formula.has_gamma and (gamma != 1).any():
        return kernel
    named_kernel: Formula = replace(formula, gamma=gamma, map=())
    return named_kernel


def _is_raw_column(feature: Feature, formula: Formula) -> bool:
    """Whether `feature` is x itself or, under a stationary `formula`, x minus a constant."""
    if feature.kind != "warp" or feature.is_nonlinear:
        return False
    knots, outputs = np.split(feature.numbers[1:], 2)
    is_shift = np.array_equal(outputs, knots - knots[0])
    return bool(is_shift and (knots[0] == 0 or formula.is_stationary))

"""Separates the text terms that a fit is asked for from the rest of its kernel."""

import math
from dataclasses import replace

import numpy as np

from kernpress.data.columns import Columns
from kernpress.data.text_features import list_text_parts, resolve_part_columns
from kernpress.fitting.config import FitConfig
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import create_identity


def split_text_parts(config: FitConfig, columns: Columns) -> tuple[FitConfig, dict[int, float]]:
    """Return the config without its `Text` kernels, and the amplitude of each text column.

    An amplitude that is to be learned is NaN.
    """
    amplitudes = dict.fromkeys(columns.text_indices, math.nan)
    if config.kernel is None or not (parts := list_text_parts(config.kernel)):
        return config, amplitudes
    others, given = [], dict[int, float]()
    for term in config.kernel.terms:
        if not any(factor in parts for factor in term.factors):
            others.append(term)
            continue
        if len(term.factors) > 1:
            raise ValueError(
                "a Text kernel can be added to other kernels but not multiplied by one, since "
                f"the model would have to store its documents, got {Sum((term,))!r}"
            )
        part, indices = term.factors[0], columns.text_indices
        if part.columns is not None:
            indices = resolve_part_columns(part, columns.names, columns.count)
        if not (indices and amplitudes.keys() >= set(indices)):
            raise ValueError(
                f"{part!r} needs text columns in X, but text_features selects "
                f"{columns.text_indices}: list them in text_features, or in its columns"
            )
        for j in indices:
            given[j] = given.get(j, 0) + term.amplitude
    # A sum needs a term, and this one is 0.
    zero = Term(0.0, (Formula("categorical", np.zeros(1), map=(create_identity(0),)),))
    return replace(config, kernel=Sum(tuple(others or [zero]))), amplitudes | given

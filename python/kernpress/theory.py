"""The paper's bounds as numbers. Targets lie in [0, 1], and B, a squared norm, is given as ln B."""

from kernpress.certify.inequalities import compression_gap
from kernpress.paper.theory.decay import ExponentialDecay, PolynomialDecay, log_effective_dimension
from kernpress.paper.theory.errors import ErrorTerms, error_terms
from kernpress.paper.theory.generalization import (
    log_rademacher_sample_size,
    rademacher_complexity,
    rademacher_gap,
)
from kernpress.paper.theory.schedules import Schedule, schedule
from kernpress.paper.theory.sizes import CompressionSize, SampleSize, compression_size, sample_size

__all__ = [
    "CompressionSize",
    "ErrorTerms",
    "ExponentialDecay",
    "PolynomialDecay",
    "SampleSize",
    "Schedule",
    "compression_gap",
    "compression_size",
    "error_terms",
    "log_effective_dimension",
    "log_rademacher_sample_size",
    "rademacher_complexity",
    "rademacher_gap",
    "sample_size",
    "schedule",
]

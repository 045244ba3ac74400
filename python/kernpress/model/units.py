"""Expresses a formula's parameters in the units of X's columns, whatever its features are."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from kernpress.data.cells import DATE, DURATION
from kernpress.data.columns import Columns
from kernpress.data.time_zones import DAY_SECONDS
from kernpress.model.maps import CALENDAR_FIELDS, Feature

# Inputs other than cycles that are named for a formula, so that a term fits on one line.
MAX_PRINTED_COLUMNS = 3
# In seconds, the longest first. The year is the mean Gregorian one.
TIME_UNITS = {
    "year": 365.2425 * DAY_SECONDS,
    "day": DAY_SECONDS,
    "hour": 3600,
    "minute": 60,
    "second": 1,
}


class FormulaInput(NamedTuple):
    """How a formula reads one column, or one cycle of a column."""

    column: int
    period: float | None  # in the column's units, for a cycle
    calendar_field: str | None  # such as "weekday", for a field of a date
    is_ordered: bool  # whether the distance grows with the difference of two values
    # If `is_ordered`, in (the column's unit)^−power, and typical if the column is warped. For
    # levels it is the distance between two typical ones, and for a cycle as in `Periodic`.
    gamma: float
    relevance: float  # the gamma of the standardised column, which has no unit


def _get_typical_range(feature: Feature) -> float:
    """Return the typical difference of two values of a warp. Two knots are that far apart."""
    is_linear = feature.kind == "warp" and not feature.is_nonlinear and feature.typical_derivative
    return abs(feature.numbers[4] - feature.numbers[3]) if is_linear else 1.0


def list_inputs(formula: Any) -> list[FormulaInput]:
    """Return the inputs of a formula that has a feature map, the most relevant first."""
    groups = defaultdict(list)
    for feature, gamma in zip(formula.map, formula.gamma, strict=True):
        period = float(feature.numbers[0]) if feature.kind == "wave" else None
        field = CALENDAR_FIELDS[int(feature.numbers[0])] if feature.kind == "calendar" else None
        if gamma > 0:
            groups[feature.column, period, field].append((feature, gamma))
    inputs, power = [], formula.gamma_power if formula.is_named else 1
    for (column, period, field), group in groups.items():
        features, gammas = [f for f, _ in group], np.array([gamma for _, gamma in group])
        has_levels = features[0].kind == "level"
        if is_ordered := formula.is_named and period is None and not has_levels:
            raw = gammas @ np.array([f.typical_derivative for f in features]) ** power
            relevance = gammas @ np.array([_get_typical_range(f) for f in features]) ** power
        else:
            # Two levels differ in two indicators.
            raw = relevance = gammas.mean() * min(1 + has_levels, len(gammas))
        inputs.append(FormulaInput(column, period, field, is_ordered, float(raw), float(relevance)))
    return sorted(inputs, key=lambda each: -each.relevance)


def get_column_name(columns: Columns | None, index: int) -> str:
    """Return the name of a column, or x0, x1 and so on if X had none."""
    return columns.names[index] if columns and columns.names else f"x{index}"


def _holds_seconds(columns: Columns | None, index: int) -> bool:
    return columns is not None and columns.get_encoder(index).kind in (DATE, DURATION)


def _select_time_unit(seconds: float) -> str:
    """Return the longest unit of which `seconds`, rounded to three digits, is at least one."""
    return next((name for name, unit in TIME_UNITS.items() if seconds > 0.9995 * unit), "second")


def format_length(length: float, columns: Columns | None, index: int, digits: int = 3) -> str:
    """Format a difference of two values of a column, such as "7 days" or "2.5 kg"."""
    if _holds_seconds(columns, index):
        unit = _select_time_unit(length)
        number = f"{length / TIME_UNITS[unit]:.{digits}g}"
        return f"{number} {unit}{'s' * (number != '1')}"
    number = (
        f"{float(f'{length:.{digits}g}'):,.15g}" if 1 <= length < 1e9 else f"{length:.{digits}g}"
    )
    return f"{number} {getattr(columns.get_encoder(index), 'unit', '') if columns else ''}".strip()


def format_input(each: FormulaInput, columns: Columns | None) -> str:
    """Format the name of a column, with the period of a cycle or the field of a date."""
    name = get_column_name(columns, each.column)
    if each.period is not None:
        return f"{name} with period {format_length(each.period, columns, each.column, digits=4)}"
    return f"{each.calendar_field} of {name}" if each.calendar_field else name


def _format_gamma(each: FormulaInput, power: int, columns: Columns | None) -> str:
    name = format_input(each, columns)
    if not (each.is_ordered and each.gamma and _holds_seconds(columns, each.column)):
        return f"{name}: {each.gamma:.3g}"
    unit = _select_time_unit(each.gamma ** (-1 / power))
    return f"{name}: {each.gamma * TIME_UNITS[unit] ** power:.3g}/{unit}{'²' * (power == 2)}"


def format_formula(formula: Any, columns: Columns | None) -> str:
    """Format a formula's name, and the gammas of its cycles and of its most relevant columns."""
    inputs, power = list_inputs(formula), formula.gamma_power if formula.is_named else 1
    omitted = [each for each in inputs if each.period is None][MAX_PRINTED_COLUMNS:]
    parts = [_format_gamma(each, power, columns) for each in inputs if each not in omitted]
    return f"{formula.name}({', '.join(parts + [f'{len(omitted)} more'] * bool(omitted))})"

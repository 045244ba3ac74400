"""The file keys of the fitted attributes that are dataclasses."""

from typing import Any

# For each attribute, its file keys in the order written, and the dataclass field that each holds.
# The keys are part of the format: renaming a field changes only the right-hand side.
FIELDS_BY_KEY: dict[str, dict[str, str]] = {
    "report_": {
        "solver": "solver",
        "precision": "precision",
        "whitened": "whitened",
        "iterations": "iterations",
        "residual": "residual",
        "converged": "converged",
        "seconds": "seconds",
        "validation": "validation",
        "stopped_by": "stopped_by",
        "leaf_row_fraction": "leaf_row_fraction",
    },
    "evidence_": {
        "method": "method",
        "risk_bounds": "risk_bounds",
        "empirical_risks": "empirical_risks",
        "constant_risks": "constant_risks",
        "paper_bounds": "paper_bounds",
        "delta": "delta",
        "y_range": "y_range",
        "n_scored": "n_scored",
        "grouped": "grouped",
        "flat": "flat",
        "loss": "loss",
    },
    "stream_": {
        "learned_count": "learned_count",
        "remaining_count": "remaining_count",
        "validation": "validation",
        "target_range": "target_range",
        "duplicate_counts": "duplicate_counts",
        "duplicate_scatter": "duplicate_scatter",
        "target_hashes": "target_hashes",
    },
    "bits_": {"data": "data", "length": "length"},
    "schedule_": {"log_lambda": "log_lambda", "log_eta": "log_eta", "log_gamma": "log_gamma"},
    "indicator_": {"keys": "keys", "values": "values"},
}
# Keys that are left out while their value is 0, since few models have another.
_OPTIONAL_KEYS = {"leaf_row_fraction"}


def describe_record(attribute: str, record: Any) -> dict[str, Any]:
    """Return the fields of `record`, the value of `attribute`, under their file keys."""
    stored = {key: getattr(record, field) for key, field in FIELDS_BY_KEY[attribute].items()}
    return {key: value for key, value in stored.items() if key not in _OPTIONAL_KEYS or value}


def restore_record(attribute: str, record_type: type, stored: dict[str, Any]) -> Any:
    """Build the value of `attribute` from its file keys. An absent key gets the field's default."""
    fields = FIELDS_BY_KEY[attribute]
    if unknown := stored.keys() - fields.keys():
        raise ValueError(
            f"its {attribute} has an unknown key {min(unknown)!r:.80}: upgrade kernpress"
        )
    return record_type(**{fields[key]: value for key, value in stored.items()})

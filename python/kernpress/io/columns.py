"""Stores `Columns` as JSON. Each encoder describes its own fields.

"kinds" and "notations" list every column. Each other key, such as "levels", lists the columns
whose encoders have that key. A list that would hold only defaults is left out.
"""

from typing import Any

from kernpress.data.columns import DEFAULT_ENCODER, Columns
from kernpress.data.encoders import ENCODER_TYPES, TEXT_ENCODER_TYPES
from kernpress.data.parameters import as_choice

_TYPES_BY_KIND = {each.kind: each for each in (*ENCODER_TYPES, *TEXT_ENCODER_TYPES)}
_ENCODER_KEYS = list(dict.fromkeys(key for each in ENCODER_TYPES for key in each.file_keys))


def describe(columns: Columns) -> dict[str, Any]:
    """Return the JSON data of `columns`."""
    node: dict[str, Any] = {}
    if columns.names:
        node["names" if columns.has_text_names else "labels"] = columns.names
    if columns.needs_encoding:
        node["kinds"] = [encoder.kind for encoder in columns.encoders]
    descriptions = [encoder.describe() for encoder in columns.encoders]
    lists = {"notations": [fields.get("notations", "") for fields in descriptions]}
    for key in _ENCODER_KEYS:
        lists[key] = [fields[key] for fields in descriptions if key in fields]
    are_set = {key: any(item not in (None, "") for item in items) for key, items in lists.items()}
    return node | {key: items for key, items in lists.items() if are_set[key]}


def _as_strings(items: Any, name: str, count: int) -> tuple[str, ...]:
    if (
        not isinstance(items, list | tuple)
        or len(items) not in (0, count)
        or set(map(type, items)) - {str}
    ):
        raise ValueError(f"the columns' {name} must be {count} strings, got {items!r:.80}")
    return tuple(items)


def restore(node: dict[str, Any], count: int) -> Columns:
    """Invert `describe`, for `count` columns. Invalid data raises ValueError."""
    if unknown := node.keys() - {"names", "labels", "kinds", "notations", *_ENCODER_KEYS}:
        raise ValueError(f"its columns have an unknown key {min(unknown)!r}: upgrade kernpress")
    names = _as_strings(node.get("names") or node.get("labels", []), "names", count)
    kinds = _as_strings(node.get("kinds", []), "kinds", count)
    notations = _as_strings(node.get("notations", []), "notations", count)
    # Without either list there are no encoders, so a large `count` allocates nothing.
    kinds = kinds or (DEFAULT_ENCODER.kind,) * len(notations)
    types = [_TYPES_BY_KIND[as_choice(kind, "a column's kind", _TYPES_BY_KIND)] for kind in kinds]
    fields: list[dict[str, Any]] = [{"notations": each} for each in notations or [""] * len(kinds)]
    for key in _ENCODER_KEYS:
        indices = [j for j, encoder_type in enumerate(types) if key in encoder_type.file_keys]
        items = node.get(key, [None] * len(indices))
        if not isinstance(items, list) or len(items) != len(indices):
            raise ValueError(
                f"the columns' {key} must have {len(indices)} items, got {items!r:.80}"
            )
        for j, item in zip(indices, items, strict=True):
            fields[j][key] = item
    encoders = [each.restore(its_fields) for each, its_fields in zip(types, fields, strict=True)]
    return Columns(count, names, "names" in node).with_encoders(encoders)

"""The bit code of a sum's feature maps: each distinct feature, then each map's indices and weights.

docs/format.md specifies the layout.
"""

from collections.abc import Sequence

import numpy as np

from kernpress._types import Floats
from kernpress.io.tensors import indices
from kernpress.model.coding.bits import BitReader, BitWriter
from kernpress.model.coding.numbers import read_count, read_integers, write_count, write_integers
from kernpress.model.coding.reals import read_reals, write_reals
from kernpress.model.maps import CALENDAR_FIELDS, Feature, Map

type WeightedMap = tuple[Map, Floats]

# The code of each kind of feature. Part of the format: a new kind takes the next code.
KIND_CODES = {"column": 0, "warp": 1, "level": 2, "wave": 3, "calendar": 4}
_KIND_WIDTH = 2
# A code that does not fit in the kind field is stored as a warp whose knot count is this minus the
# code. That count is at most 0, which no real warp has.
_MIN_EXTENDED_CODE = 1 << _KIND_WIDTH
# The kinds whose numbers are stored together, because numbers of one kind have similar magnitudes.
_POOLED_KINDS = ("warp", "level", "wave")
_NUMBER_COUNTS = {"level": 1, "wave": 2}
_CALENDAR_NUMBERS = [[index] for index in range(len(CALENDAR_FIELDS))]


def write_maps(writer: BitWriter, maps: Sequence[WeightedMap]) -> None:
    """Write the distinct features of `maps`, and then each map."""
    features = list(dict.fromkeys(feature for map, _ in maps for feature in map))
    _write_features(writer, features)
    feature_indices = {feature: j for j, feature in enumerate(features)}
    for map, weights in maps:
        write_count(writer, len(map))
        write_integers(writer, np.diff([-1, *(feature_indices[feature] for feature in map)]) - 1)
        # Run-length coded, because the levels of a column often share a weight.
        starts_run = weights != np.append(0, weights[:-1])
        writer.write(starts_run, 1)
        write_reals(writer, weights[starts_run])


def read_maps(reader: BitReader, count: int, d: int) -> list[WeightedMap]:
    """Read `count` maps whose features are functions of `d` columns."""
    features, maps = _read_features(reader, d), []
    for _ in range(count):
        size = _read_size(reader)
        feature_indices = np.cumsum(read_integers(reader, size) + 1) - 1
        indices(feature_indices, "a map's features", size, len(features))
        runs = np.cumsum(reader.read_flags(size), dtype=np.intp)
        weights = np.append(0.0, read_reals(reader, int(runs.max(initial=0))))[runs]
        maps.append((tuple(features[j] for j in feature_indices), weights))
    return maps


def _is_extended(kind: str) -> bool:
    return KIND_CODES[kind] >= _MIN_EXTENDED_CODE


def _write_features(writer: BitWriter, features: list[Feature]) -> None:
    write_count(writer, len(features))
    kind_fields = [KIND_CODES["warp" if _is_extended(f.kind) else f.kind] for f in features]
    writer.write(kind_fields, _KIND_WIDTH)
    write_integers(writer, np.diff([0, *(f.column for f in features)]))
    knot_counts = [
        len(f.numbers) // 2 if f.kind == "warp" else _MIN_EXTENDED_CODE - KIND_CODES[f.kind]
        for f, kind_field in zip(features, kind_fields, strict=True)
        if kind_field == KIND_CODES["warp"]
    ]
    write_integers(writer, knot_counts)
    for kind in _POOLED_KINDS:
        write_reals(writer, np.concatenate([[], *(f.numbers for f in features if f.kind == kind)]))
    for feature in features:
        if _is_extended(feature.kind):
            write_count(writer, len(feature.numbers))
            write_reals(writer, feature.numbers)


def _read_size(reader: BitReader) -> int:
    """Read a number of items that take at least one bit each."""
    if (size := read_count(reader)) > len(reader):
        raise ValueError(f"a code with {len(reader)} bits left cannot hold {size} items")
    return size


def _get_kind(code: int) -> str:
    for kind, kind_code in KIND_CODES.items():
        if kind_code == code:
            return kind
    raise ValueError(f"its kernel has a feature of unknown kind {code}: upgrade kernpress")


def _read_features(reader: BitReader, d: int) -> list[Feature]:
    count = _read_size(reader)
    codes = reader.read(np.full(count, _KIND_WIDTH)).tolist()
    columns = indices(np.cumsum(read_integers(reader, count)), "the features' columns", count, d)
    kinds, sizes = [], []
    knot_counts = iter(read_integers(reader, codes.count(KIND_CODES["warp"])).tolist())
    for kind in map(_get_kind, codes):
        size = _NUMBER_COUNTS.get(kind, 0)
        if kind == "warp":
            if (knot_count := next(knot_counts)) > 0:
                size = 2 * knot_count + 1
            else:
                kind = _get_kind(_MIN_EXTENDED_CODE - knot_count)
        kinds.append(kind)
        sizes.append(size)
    numbers = [np.empty(0)] * count
    for kind in _POOLED_KINDS:
        members = [j for j in range(count) if kinds[j] == kind]
        pool, start = read_reals(reader, sum(sizes[j] for j in members)), 0
        for j in members:
            numbers[j] = pool[start : (start := start + sizes[j])]
    for j, kind in enumerate(kinds):
        if _is_extended(kind):
            numbers[j] = read_reals(reader, _read_size(reader))
    features = list(map(Feature, kinds, columns.tolist(), numbers, strict=True))
    for feature in features:
        _validate_feature(feature)
    return features


def _validate_feature(feature: Feature) -> None:
    if feature.kind == "wave" and feature.numbers[0] < np.finfo(float).tiny:
        raise ValueError(f"a wave's period must be positive, got {feature.numbers[0]}")
    if feature.kind == "calendar" and feature.numbers.tolist() not in _CALENDAR_NUMBERS:
        raise ValueError(f"a calendar field must be in {_CALENDAR_NUMBERS}, got {feature.numbers}")
    if feature.kind == "warp":
        knots, values = feature.numbers[1:].reshape(2, -1)
        if len(knots) < 2:
            raise ValueError(f"a warp must have at least 2 knots, got {len(knots)}")
        with np.errstate(all="ignore"):
            widths = np.diff(knots)
            if not ((widths > 0) & np.isfinite(widths + np.diff(values) / widths)).all():
                raise ValueError(
                    f"a warp must have increasing knots and finite derivatives, got knots {knots}"
                )

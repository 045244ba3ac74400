"""Dates and timestamps."""

import datetime as dt
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kernpress.data import time_zones
from kernpress.data.cells import DATE, Value, compute_timestamp
from kernpress.data.encoders.base import ColumnSummary, FeatureBuilder, InputBuilder
from kernpress.data.encoders.parsed import MAX_TEXT_LENGTH, ParsedEncoder
from kernpress.data.frames import RawColumn
from kernpress.data.parameters import as_count
from kernpress.data.time_zones import DAY_SECONDS, Instant, find_zone

# A day, a week and a mean Gregorian year, in seconds.
CALENDAR_PERIODS = (1.0 * DAY_SECONDS, 7.0 * DAY_SECONDS, 365.2425 * DAY_SECONDS)
# Two-digit years stand for this year and the 99 after it, as in strptime, unless fit saw any.
DEFAULT_FIRST_YEAR = 1969
# The middle of a column's two-digit years is taken to lie in the century that ends here.
MAX_MIDDLE_YEAR = 2040
# Two-digit years that span more leave no clear break between the oldest and the latest.
MAX_YEAR_SPAN = 90
# "25.03.24" is not read year first if that spreads the column's dates this many times as widely.
MIN_SPAN_RATIO = 3
# Fewer dates may have such a ratio by chance.
MIN_DATES_FOR_SPAN = 12

_MONTH_NAMES = "january february march april may june july august september october november"
_MONTHS = {
    spelling: number
    for number, name in enumerate([*_MONTH_NAMES.split(), "december"], 1)
    for spelling in (name, name[:3], name[:4])
}
# Weekdays, ordinal suffixes, connectives, and the East Asian and Russian marks of a date's fields.
_IGNORED_WORD = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|t|of|at|[年月日년월일г]"
)
_ISO_START = re.compile(r"\d{4}-(\d\d-\d\d|W\d\d-\d)|\d{8}(T| \d\d:)")
_TIME = re.compile(
    r"(?<!\d)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?:(?P<half>[ap])\.? ?m\b\.?)?"
    r"\s*(?P<utc>z\b|utc|gmt)?\s*(?P<offset>[-+]\d\d?(?::?\d\d)?)?"
    # JavaScript and Java write the zone's name after its offset.
    r"(?(offset)(?:\s*[(\[][^()\[\]]*[)\]])?)"
)
# Each lists a date's fields, whatever separates them. %q is a quarter and %V an ISO week.
_FORMATS = (
    *("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%Y/%m", "%m/%Y"),
    *("%d/%b/%Y", "%d/%b/%y", "%b/%d/%Y", "%b/%d/%y", "%Y/%b/%d", "%b/%Y"),
    *("%Y/q/%q", "q/%q/%Y", "%Y/w/%V"),
)
_FIELD_PATTERNS = {"Y": r"\d{4}", "y": r"\d\d", "b": "[a-z]+", "q": "[1-4]"}
_FORMAT_PATTERNS = {
    name: re.compile(
        re.sub(r"%(\w)", lambda m: f"(?P<{m[1]}>{_FIELD_PATTERNS.get(m[1], r'\d\d?')})", name)
    )
    for name in _FORMATS
}
_DAY, _YEAR, _WORD = r"(0?[1-9]|[12]\d|3[01])", r"(19|20)\d\d", r"[^\W\d]+"
_MONTH_NAME = f"({'|'.join(_MONTHS)})"
# The fields of a date in any order and language.
_SIMILAR_FIELDS = re.compile(
    rf"({_WORD}/)?({_DAY}/{_DAY}/{_YEAR}|{_YEAR}/{_DAY}/{_DAY})(/\d\d?|/{_WORD}){{0,5}}"
    rf"|({_WORD}/)?{_DAY}/{_DAY}/\d\d(/{_WORD}){{0,4}}"
    rf"|({_WORD}/){{0,2}}{_DAY}/({_WORD}/){{1,3}}{_YEAR}(/{_WORD}){{0,4}}"
    rf"|({_WORD}/){{1,2}}{_DAY}/{_YEAR}(/{_WORD}){{0,4}}|{_YEAR}/{_WORD}/{_DAY}"
    rf"|{_DAY}/[^\W\d]{{3,}}/\d\d|{_MONTH_NAME}/(\d\d|{_YEAR})|{_DAY}/{_MONTH_NAME}"
)
# A day and a month in digits, without a year.
_DAY_AND_MONTH = re.compile(
    r"(0[1-9]|1[0-2])/[0-3]\d|[0-3]\d/(0[1-9]|1[0-2])|[0-3]\d\.(0[1-9]|1[0-2])\."
)


class _Parts(NamedTuple):
    fields: str  # the date's numbers and words, joined by "/"
    time: dt.time


@lru_cache(4096)
def _join_fields(text: str) -> str:
    tokens = re.findall(r"\d+|[^\W\d_]+|[^-/.,:_'\s]", text)
    return "/".join(token for token in tokens if not _IGNORED_WORD.fullmatch(token))


def _split_date(text: str) -> _Parts:
    """Split text into a date's fields and a time of day. An invalid time raises ValueError."""
    text = text.lower()
    if not (match := _TIME.search(text)):
        return _Parts(_join_fields(text), dt.time())
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (match["half"] == "p")
    offset = match["offset"] or "Z" * bool(match["utc"])
    offset = re.sub(r"(?<=[-+])(?=\d(:?\d\d)?$)", "0", offset)  # ISO 8601 needs "+01" for "+1"
    time = dt.time.fromisoformat(f"{hour:02}{match['rest']}{offset}")
    return _Parts(_join_fields(f"{text[: match.start()]} {text[match.end() :]}"), time)


@lru_cache(4096)
def _parse_fields(text: str, date_format: str, first_year: int) -> dt.date:
    if not (match := _FORMAT_PATTERNS[date_format].fullmatch(text)):
        raise ValueError(text)
    fields = {k: _MONTHS.get(v, 0) if k == "b" else int(v) for k, v in match.groupdict().items()}
    year = fields["Y"] if "Y" in fields else first_year + (fields["y"] - first_year) % 100
    if "V" in fields:
        return dt.date.fromisocalendar(year, fields["V"], 1)
    month = 3 * fields["q"] - 2 if "q" in fields else fields.get("m", fields.get("b", 0))
    return dt.date(year, month, fields.get("d", 1))


def _select_first_year(years: Collection[int], label: Any) -> int:
    """Return the start of the century that is centred on two-digit `years`, taken as one run."""
    ordered = np.unique(np.array(list(years)) % 100)
    steps = np.diff(ordered, append=ordered[0] + 100)
    oldest, span = ordered[(steps.argmax() + 1) % len(ordered)], 100 - steps.max()
    if span > MAX_YEAR_SPAN:
        raise ValueError(
            f"column {label!r} of X is ambiguous text: its two-digit years, such as "
            f"'{oldest:02}', span {span} years and could lie in either century. Convert the column"
        )
    return int(MAX_MIDDLE_YEAR - (MAX_MIDDLE_YEAR - oldest - span // 2) % 100 - 50)


@dataclass(frozen=True)
class DateEncoder(ParsedEncoder):
    """Encodes dates as seconds since 1970 on the clock of `zone`.

    So daily and weekly cycles follow that clock across daylight saving time. A naive time is
    already on that clock.
    """

    zone: str = ""  # empty for UTC
    first_year: int = DEFAULT_FIRST_YEAR  # the earliest that a two-digit year can stand for

    kind = DATE
    file_keys = ("zones", "first_years")
    notations = ("iso", *_FORMATS)

    def _parse(self, text: str) -> float:
        if self.notation == "iso":
            if not _ISO_START.match(text):
                raise ValueError(text)
            return compute_timestamp(dt.datetime.fromisoformat(text.removesuffix(" UTC")))
        # "1.2.10" is a version number.
        if "%y" in self.notation and re.match(r"\d\.\d|\d\d\.\d\.", text):
            raise ValueError(text)
        fields, time = _split_date(text)
        date = _parse_fields(fields, self.notation, self.first_year)
        return compute_timestamp(dt.datetime.combine(date, time))

    @classmethod
    def _count_similar(cls, texts: list[str]) -> int:
        fields = (_join_fields(_TIME.sub(" ", text[:MAX_TEXT_LENGTH].lower())) for text in texts)
        iso = cls("iso")
        return sum(
            bool(_SIMILAR_FIELDS.fullmatch(each) or _DAY_AND_MONTH.fullmatch(text))
            or iso.parse(text) is not None
            for text, each in zip(texts, fields, strict=True)
        )

    @classmethod
    def _create_candidates(cls, summary: ColumnSummary) -> Sequence[Self]:
        # "2024.01" is a number.
        are_decimals = all(re.fullmatch(r"\d{1,4}[.,]\d+", text) for text in summary.texts)
        return [cls("iso")] if are_decimals else super()._create_candidates(summary)

    @classmethod
    def _break_tie(cls, readings: dict[Self, list[float]], texts: list[str]) -> Collection[Self]:
        """The days of the month, misread as years, would spread the dates over three decades."""
        spans = {encoder: np.ptp(values) for encoder, values in readings.items()}
        return [
            encoder
            for encoder, span in spans.items()
            if encoder.notation != "%y/%m/%d"
            or len(texts) < MIN_DATES_FOR_SPAN
            or span <= MIN_SPAN_RATIO * min(spans.values())
        ]

    @classmethod
    def detect(cls, summary: ColumnSummary) -> Self | None:
        if (encoder := super().detect(summary)) is None:
            return None
        if "%y" in encoder.notation:
            fields = (_split_date(text).fields for text in summary.texts)
            years = {_parse_fields(f, encoder.notation, DEFAULT_FIRST_YEAR).year for f in fields}
            encoder = replace(encoder, first_year=_select_first_year(years, summary.label))
        # Only text with a time of day can have an offset, which follows that time.
        texts = [text for text in summary.texts if re.search(r"(:\d\d|T\d{4}).*[-+A-Za-z]", text)]
        values = [*summary.counts, *map(encoder.parse, texts)]
        instants = [value for value in values if isinstance(value, Instant)]
        zone = summary.time_zone or (time_zones.infer_zone(instants) if instants else "")
        return replace(encoder, zone="" if zone == "UTC" else zone)

    def _list_alternatives(self) -> list[Self]:
        """ISO 8601 is unambiguous, so it is accepted beside any notation."""
        return super()._list_alternatives() or [replace(self, notation="iso")]

    def encode_value(self, value: Value, label: Any) -> float:
        seconds = super().encode_value(value, label)
        if self.zone and isinstance(seconds, Instant):
            return seconds + time_zones.compute_offset(seconds, find_zone(self.zone))
        return seconds

    def encode(self, column: RawColumn) -> NDArray[Any]:
        seconds = super().encode(column)
        if self.zone and column.time_zone:
            seconds = seconds + time_zones.compute_offsets(seconds, find_zone(self.zone))
        return seconds

    def select_features[Features](self, builder: FeatureBuilder[Features]) -> Features:
        return builder.build_numeric_features(CALENDAR_PERIODS)

    def build_onnx_input[Tensor](self, builder: InputBuilder[Tensor]) -> Tensor:
        """The input is in seconds since 1970 UTC, whatever the zone."""
        if not self.zone:
            return super().build_onnx_input(builder)
        return builder.build_shifted_input(*time_zones.list_transitions(find_zone(self.zone)))

    def describe(self) -> dict[str, Any]:
        first_year = None if self.first_year == DEFAULT_FIRST_YEAR else self.first_year
        return super().describe() | {"zones": self.zone, "first_years": first_year}

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        zone = fields["zones"] or ""
        if not isinstance(zone, str) or zone and find_zone(zone) is None:
            raise ValueError(
                f"a column's time zone must be known on this machine, got {zone!r:.80}: "
                "install or upgrade the tzdata package"
            )
        first_year = fields["first_years"] or DEFAULT_FIRST_YEAR
        first_year = as_count(first_year, "a column's first year", MAX_MIDDLE_YEAR)
        return replace(super().restore(fields), zone=zone, first_year=first_year)

"""Durations and times of day."""

import re
from collections.abc import Sequence
from typing import Self

from kernpress.data.cells import DURATION
from kernpress.data.encoders.base import ColumnSummary
from kernpress.data.encoders.parsed import MAX_TEXT_LENGTH, ParsedEncoder, create_ambiguity_error
from kernpress.data.time_zones import DAY_SECONDS

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? ?\+?)?"
    r"(?:(?P<sign>-?)(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?"
    r"(?:\s?(?P<half>[AaPp])[Mm])?)?"
)
_AMOUNT = r"(\d+(?:\.\d+)?) ?"
# ISO 8601's "P1DT2H30M", "1d 2h 30m", or "17h31".
_UNITS = re.compile(
    rf"p?(?:{_AMOUNT}d(?:ays?)? ?)?t?(?:{_AMOUNT}h(?:ours?|rs?)? ?)?"
    rf"(?:{_AMOUNT}(?:m(?:inutes?|ins?)? ?|(?<=\dh[0-5]\d)$))?(?:{_AMOUNT}s(?:econds?|ecs?)?)?"
)
_UNIT_SECONDS = (DAY_SECONDS, 3600, 60, 1)


def _match_clock(text: str) -> re.Match[str] | None:
    return _CLOCK.fullmatch(text.strip()) if len(text) <= MAX_TEXT_LENGTH else None


def _has_several_units(text: str) -> bool:
    """A single unit is no evidence of a duration: "5 m" may be metres."""
    match = _UNITS.fullmatch(text.strip().lower()) if len(text) <= MAX_TEXT_LENGTH else None
    return bool(match and (match.groups().count(None) < 3 or re.match(r"PT\d", text)))


class DurationEncoder(ParsedEncoder):
    """Encodes durations as seconds.

    The notations differ in how they read a clock with two fields, such as "59:30". "clock" reads
    hours and minutes, and "m:ss" minutes and seconds. The other two also read hours and minutes,
    but refuse text that would put this in doubt: "h:mm" refuses three fields, and "h:mm:ss" two
    fields that are no time of day.
    """

    kind = DURATION
    notations = ("clock", "h:mm", "h:mm:ss", "m:ss", "1h 30m")

    def _parse(self, text: str) -> float:
        if self.notation == "1h 30m":
            if not ((match := _UNITS.fullmatch(text.lower())) and any(match.groups())):
                raise ValueError(text)
            amounts = map(float, match.groups("0"))
            return sum(amount * unit for amount, unit in zip(amounts, _UNIT_SECONDS, strict=True))
        if not (match := _CLOCK.fullmatch(text)):
            raise ValueError(text)
        days, sign, first, second, third, fraction, half = match.groups("")
        hours, minutes, seconds = (
            float(first or 0),
            float(second or 0),
            float(f"0{third}{fraction}"),
        )
        if half:
            hours = hours % 12 + 12 * (half in "Pp")
        elif second and not third and (fraction or self.notation == "m:ss"):
            hours, minutes, seconds = 0, hours, float(second + fraction)
        elif self.notation == ("h:mm" if third else "h:mm:ss" if hours > 24 else None):
            raise ValueError(text)
        if sign:
            hours, minutes, seconds = -hours, -minutes, -seconds
        return ((float(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds

    @classmethod
    def _count_similar(cls, texts: list[str]) -> int:
        return sum(bool(_match_clock(text)) or _has_several_units(text) for text in texts)

    @classmethod
    def _create_candidates(cls, summary: ColumnSummary) -> Sequence[Self]:
        # Each pattern starts with a digit, a sign or ISO 8601's "P".
        texts = [text for text in summary.texts if text.lstrip()[0] in "0123456789-Pp"]
        clocks = [match for match in map(_match_clock, texts) if match]
        if not clocks:
            return [cls("1h 30m")] if any(map(_has_several_units, texts)) else []
        if any(match["days"] or match["half"] for match in clocks):
            return [cls("clock")]
        short = [match for match in clocks if not match["third"]]
        if any(match["fraction"] for match in short):
            return [cls("m:ss")]
        if not short:
            return [cls("h:mm:ss")]
        longest = max(short, key=lambda match: int(match["first"]))
        hours = [int(match["first"]) for match in clocks if match["third"]]
        first = int(longest["first"])
        if not hours:
            return [cls("h:mm" if first > 24 else "clock")]
        if first <= max(hours) or len(clocks) < len(summary.texts):
            return [cls("clock")]
        # A stopwatch shows "59:30", and then "1:03:27".
        if 24 < first < 60 and min(hours) <= 1:
            return [cls("m:ss")]
        raise create_ambiguity_error(summary.label, longest[0], "h:mm", "m:ss")

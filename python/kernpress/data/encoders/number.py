"""Numbers and booleans. As text, a number may have a *unit*: any text around it, such as `kg`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

from kernpress.data.cells import NUMBER
from kernpress.data.encoders.base import MAX_UNREPEATED_LEVELS, ColumnSummary, InputBuilder
from kernpress.data.encoders.parsed import (
    MAX_TEXT_LENGTH,
    MIN_ROWS_PER_LEVEL,
    MIN_VALUES_PER_ERROR,
    ParsedEncoder,
    draw_sample,
)

# Up to this many units in one column are a mixture of units. More are words, as in addresses.
MAX_UNITS = 8
# If no more than this share of a column's texts are all digits, the column holds codes of which
# some have letters, such as ticket numbers.
MAX_NUMERIC_CODE_SHARE = 0.8
# Among integers of different lengths, a smaller share with leading zeros is a typing habit.
MIN_CODE_SHARE = 0.03

# Minus signs, spaces, apostrophes, and Arabic and full-width separators in their ASCII forms, and
# no marks of writing direction.
_ASCII = str.maketrans(
    "\u2212\u2013\uff0d\xa0\u202f\u2009\u2019\u066b\uff0e\u066c\uff0c",
    "---   '..,,",
    "\u200e\u200f\u061c",
)
_BOOLEANS = {"true": "1", "false": "0"}
_PARTS = re.compile(
    # A key may have digits of its own, as in "PM2.5: 12".
    r"(?P<prefix>(?:[^\W\d][^:=]*(?:: |=))?\D*?)"
    # A point after a letter ends an abbreviation, as in "Rs.5".
    r"(?P<digits>(?:(?<!\w)[.,])?\d(?:[.,' ]?\d)*)"
    # "12." and "12,-" are whole amounts.
    r"(?:[.,]-?(?![^\W\d]))?(?P<exponent>[eE][-+]?\d+|)(?P<suffix>.*)"
)
_DIGITS = {
    # India groups the higher digits in twos, with commas.
    notation: re.compile(
        rf"(?:(?!0)\d{{1,3}}(?:{group}\d{{3}}|,\d\d)*{group}\d{{3}}|\d*)(?:{point}\d+)?"
    )
    for notation, group, point in (("1,234.5", "[,' ]", r"\."), ("1.234,5", "[.' ]", ","))
}
# Leading zeros mark a code, such as a postcode. So do a phone number's "+", and more digits than
# float64 holds.
_CODE = re.compile(r"0\d+|\+\d[\d ]{8,}|\d{16,}")
_IP_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)(?:\.(?=\d)|$)){4}")
# A seat or a house number, a code with a check letter, or a street address.
_NUMBERED_NAME = re.compile(r"\d+[A-Z]|\d{6,}[a-z]|\d+ [A-Z][a-z]+ [A-Z].*")
# Two numbers that make one quantity: a value with its tolerance, or a mixed fraction.
_COMPOUND = re.compile(r"-?[\d.,]+ ?(?:±|\+/-) ?[\d.,]+\D*|\d+ \d\d?/\d\d?\D*")
# Text after which a number names a person, a record or a location, rather than measuring anything.
_ENTITY = re.compile(
    r"[#@]|\b(?:id|no|nr|ref|code|user|person|patient|subject|participant|respondent|customer"
    r"|client|member|guest|employee|student|account|order|invoice|ticket|case|device|item|product"
    r"|sku|store|shop|site|city|row|record|entry|sample|observation|transaction|session)\b",
    re.IGNORECASE,
)
_CURRENCY_NAME = re.compile(
    r"(AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN"
    r"|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
    r"|Fr|RM|Rp|Rs|kr|zł)\.?"
)
# A column that had no unit at fit accepts these.
_OPTIONAL_UNIT = re.compile(r"[$€£]? ?[%$€£]?")


class _Parts(NamedTuple):
    sign: str
    digits: str  # with their separators
    exponent: str
    unit: str
    is_label: bool  # whether the text around the digits may make them a name, as in "user12"


@lru_cache(256)
def _is_currency(unit: str) -> bool:
    has_symbol = any(unicodedata.category(character) == "Sc" for character in unit)
    return has_symbol or bool(_CURRENCY_NAME.fullmatch(unit))


@lru_cache(256)
def _split_affixes(prefix: str, suffix: str, is_integer: bool) -> tuple[str, str, bool]:
    """Return the sign, the unit and `is_label` of the text before and after a number."""
    before, after, sign = prefix.strip(), suffix.strip(), ""
    if "(" in before and ")" in after:  # a negative amount in accounting
        before, after, sign = before.replace("(", ""), after.replace(")", ""), "-"
    # A dash between spaces separates a word from the number, as in "Total - 12".
    is_separator = prefix.endswith(" - ") and not _is_currency(before.strip("- "))
    if before.startswith("-") or before.endswith("-") and not is_separator:
        sign = "-"
    elif after == "-" or suffix.startswith("- "):
        after, sign = after[1:], "-"
    before, after = before.strip("+- "), after.removeprefix("- ").strip()
    is_label = "@" in suffix or after.startswith((".", "_", "-", ":", ","))
    if re.search(r"[\w#]", before) and not _is_currency(before):
        # "pH7.2", "n=12" and "about 12 kg" are quantities. "Store 12" and "E11.9" are names.
        if is_integer:
            is_label |= not (before.endswith("=") or after and prefix.rstrip("+-(").endswith(" "))
        else:
            is_label |= bool(re.search(r"(^\w|[_/#]|\w-)$", prefix))
    # "1 year" and "2 years" have one unit.
    return sign, re.sub(r"(?<=[a-z]{3})s\b", "", f"{before} {after}".strip()), is_label


def _split_number(text: str) -> _Parts | None:
    """Split text into its first number and the rest, or return None if it has no digit."""
    text = text.strip() if text.isascii() else text.translate(_ASCII).strip()
    if len(text) > MAX_TEXT_LENGTH:
        return None
    if not (match := _PARTS.fullmatch(text)):
        # Spreadsheets write zero in accounting as "$ -".
        unit = text.replace("-", "", 1).strip()
        return _Parts("", "0", "", unit, False) if "-" in text and _is_currency(unit) else None
    prefix, digits, exponent, suffix = match.groups()
    sign, unit, is_label = _split_affixes(prefix, suffix, digits.isdigit())
    return _Parts(sign, digits, exponent, unit, is_label)


def _are_codes(texts: list[str]) -> bool:
    """Return whether the texts are digit strings that name something rather than count it."""
    if texts and all(map(_IP_ADDRESS.fullmatch, draw_sample(texts))):
        return True
    if not (code_count := sum(bool(_CODE.fullmatch(text)) for text in texts)):
        return False
    if any(re.fullmatch(r"-?\d*[.,]\d+", text[:MAX_TEXT_LENGTH]) for text in texts):
        return False
    lengths = {len(text) for text in texts if text.isdigit()}
    return len(lengths) == 1 or code_count > MIN_CODE_SHARE * len(texts)


def _split_labeled_number(text: str) -> _Parts | None:
    """Split text such as "Day 964" or "R12.50", which only its column can tell from a name."""
    parts = _split_number(text)
    if not (parts and parts.is_label) or _ENTITY.search(parts.unit.replace("_", " ")):
        return None
    if parts.digits.isdigit():
        # An integer is part of a name if it is joined to one, padded with zeros, or very long.
        is_name = re.search(r"[A-Za-z][-_/.:]?\d|\d[-_/.:]\d|\d[_.][A-Za-z]|\b0\d|\d{7}", text)
        return None if is_name else parts
    return parts if any(pattern.fullmatch(parts.digits) for pattern in _DIGITS.values()) else None


def _find_label_unit(summary: ColumnSummary) -> str:
    """Return "Day" for a column of "Day 964" and so on, or "" if it is better read as names.

    Names are few or repeat often, or some of them have the same number, as "v1.1" and "v1.10" do.
    """
    texts = summary.texts
    if (
        len(texts) <= MAX_UNREPEATED_LEVELS
        or sum(summary.value_counts) >= MIN_ROWS_PER_LEVEL * len(texts)
        or not any(map(_split_labeled_number, draw_sample(texts)))
    ):
        return ""
    parts = list(filter(None, map(_split_labeled_number, texts)))
    [(unit, count)] = Counter(each.unit for each in parts).most_common(1)
    numbers = {(each.sign, re.sub(r"(\.\d+?)0+$", r"\1", each.digits)) for each in parts}
    is_uniform = count >= MIN_VALUES_PER_ERROR * (len(texts) - count)
    return unit if is_uniform and len(numbers) >= count else ""


@dataclass(frozen=True)
class NumberEncoder(ParsedEncoder):
    """Leaves numbers as they are."""

    unit: str = ""

    kind = NUMBER
    is_identity = True
    file_keys = ("units",)
    notations = ("plain", *_DIGITS)

    def _parse(self, text: str) -> float:
        if self.notation == "plain":
            # float() would read the label "1_2" as twelve.
            return float(_BOOLEANS.get(text.lower()) or text.replace("_", "?"))
        parts = _split_number(text)
        if parts is None or not _DIGITS[self.notation].fullmatch(parts.digits):
            raise ValueError(text)
        if parts.is_label and parts.unit != self.unit:
            raise ValueError(text)
        if parts.unit not in ("", self.unit) and (
            self.unit or not _OPTIONAL_UNIT.fullmatch(parts.unit)
        ):
            raise ValueError(text)
        group, point = self.notation[1], self.notation[-2]
        digits = parts.digits.replace(group, "").replace(" ", "").replace("'", "")
        return float(parts.sign + digits.replace(point, ".") + parts.exponent)

    @classmethod
    def detect(cls, summary: ColumnSummary) -> Self | None:
        return None if _are_codes(summary.texts) else super().detect(summary)

    @classmethod
    def _create_candidates(cls, summary: ColumnSummary) -> Sequence[Self]:
        texts, plain = summary.texts, cls("plain")
        if unit := _find_label_unit(summary):
            return [cls(notation, unit) for notation in _DIGITS]
        # Splitting every text is slow, and needless for a column of names or of plain numbers.
        first_parts = map(_split_number, draw_sample(texts))
        if all(each is None or each.is_label for each in first_parts) or all(
            plain.parse(text) is not None for text in texts
        ):
            return [plain]
        parts = [each for each in map(_split_number, texts) if each and not each.is_label]
        units = Counter(each.unit for each in parts if each.unit)
        unit = max(units, key=units.__getitem__, default="")
        if unit and not (_is_currency(unit) or unit == "%"):
            # Beside numbers without it, a unit changes the meaning: "3+", "<5", "1.2k".
            has_bare = any(not each.unit and each.digits.strip("0.,") for each in parts)
            has_bare |= any(value for value in summary.counts if not isinstance(value, str))
            # A few values such as "2D" and "3D", or "Python 3.9" and "Python 3.10", are names.
            are_names = len(texts) <= MAX_UNREPEATED_LEVELS and all(
                re.match(r"\d+[A-Z]|[A-Za-z]", text) for text in texts
            )
            unit = "" if has_bare or are_names else unit
            if not unit and any(map(_OPTIONAL_UNIT.fullmatch, units)):
                return [plain]
        return [plain, *(cls(notation, unit) for notation in _DIGITS)]

    @classmethod
    def _break_tie(cls, readings: dict[Self, list[float]], texts: list[str]) -> Collection[Self]:
        """Read "1.234 kg" as the plain "1.234" is read. Money seldom has three decimals."""
        first = next(iter(readings))
        if first.unit and not _is_currency(first.unit):
            return readings if any("," in text for text in texts) else [first]
        return readings

    @classmethod
    def _is_nearly_parsable(cls, summary: ColumnSummary) -> bool:
        return bool(_find_label_unit(summary)) or super()._is_nearly_parsable(summary)

    @classmethod
    def _count_similar(cls, texts: list[str]) -> int:
        names = set(filter(_NUMBERED_NAME.fullmatch, texts))
        if {"K", "M"} <= {name[-1] for name in names} <= {"K", "M", "B"}:  # "850K" and "12M"
            names.clear()
        splits = (_split_number(text) for text in texts if text not in names)
        parts = [
            each
            for each in splits
            if each
            and not each.is_label
            and not re.search(r"\d", each.unit)
            and any(pattern.fullmatch(each.digits) for pattern in _DIGITS.values())
        ]
        units = Counter(each.unit for each in parts).most_common(MAX_UNITS)
        count = sum(count for _, count in units)
        count += sum(bool(_COMPOUND.fullmatch(text[:MAX_TEXT_LENGTH])) for text in texts)
        are_digits = sum(text.isdigit() for text in texts) > MAX_NUMERIC_CODE_SHARE * count
        return 0 if are_digits and count <= MAX_NUMERIC_CODE_SHARE * len(texts) else count

    def encode_cell(self, cell: Any, label: Any) -> float:
        return cell if type(cell) in (float, int) else super().encode_cell(cell, label)

    def build_onnx_input[Tensor](self, builder: InputBuilder[Tensor]) -> Tensor:
        return builder.build_numeric_input(needs_float64=False)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"units": self.unit}

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        if not isinstance(unit := fields["units"] or "", str):
            raise ValueError(f"a column's unit must be a string, got {unit!r:.80}")
        return replace(super().restore(fields), unit=unit)

"""Numbers, dates and durations that arrive as text."""

import datetime as dt
import io
import json
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernpress import KernelRegressor
from kernpress.data.arrays import as_targets
from kernpress.data.columns import Columns
from kernpress.io import columns as column_io

RNG = np.random.default_rng(0)
AMOUNTS = RNG.normal(0, 2000, 120).round(2)
DATES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(1400, size=120), "D")
TIMES = DATES + pd.to_timedelta(RNG.integers(1440, size=120), "min")
GERMAN_SEPARATORS = str.maketrans(",.", ".,")


def fit_cells(cells):
    columns, points = Columns.from_training_data({"c": list(cells)}, KernelRegressor())
    return columns, points[:, 0]


def to_seconds(dates):
    return (dates - pd.Timestamp(0)).total_seconds()


def assert_parses_as(cells, expected):
    """At fit, and cell by cell after the encoder has been stored."""
    columns, values = fit_cells(cells)
    assert_array_equal(values, expected)
    restored = column_io.restore(json.loads(json.dumps(column_io.describe(columns))), 1)
    assert restored == columns
    assert_array_equal([restored.encode({"c": cell})[0, 0] for cell in cells], expected)


NUMBER_FORMATS = {
    "parentheses": lambda v: f"({-v:.2f})" if v < 0 else f"{v:.2f}",
    "accounting": lambda v: f" $({-v:,.2f})" if v < 0 else f" ${v:,.2f} ",
    "currency in parentheses": lambda v: f"(£{-v:,.2f})" if v < 0 else f"£{v:,.2f}",
    "unicode minus": lambda v: f"{v:.2f}".replace("-", "\u2212"),
    "trailing minus": lambda v: f"{abs(v):.2f}" + "-" * int(v < 0),
    "sign after currency": lambda v: f"${v:.2f}",
    "sign before currency": lambda v: "-" * int(v < 0) + f"R$ {abs(v):.2f}",
    "German": lambda v: f"{v:,.2f}\xa0€".translate(GERMAN_SEPARATORS),
    "French": lambda v: f"{v:,.2f} €".replace(",", "\u202f").replace(".", ","),
    "Swiss": lambda v: f"CHF{v: ,.2f}".replace(",", "\u2019"),
    "rupee sign": lambda v: f"₹{v:.2f}",
    "abbreviation": lambda v: f"Rs.{v:.2f}",
    "unit": lambda v: f"{v:.2f} kg",
    "attached unit": lambda v: f"{v:.2f}°C",
    "attached prefix": lambda v: f"x={v:.2f}",
    "unit with digits": lambda v: f"{v:.2f} L/100km",
    "key with digits": lambda v: f"PM2.5: {v:.2f}",
    "dash after a word": lambda v: f"Total - {v:.2f}",
    "dash before a word": lambda v: f"{v:.2f} - approved",
    "one-letter currency": lambda v: "-" * int(v < 0) + f"R{abs(v):.2f}",
    "Arabic digits": lambda v: "".join(
        chr(0x660 + int(c)) if c.isdigit() else c for c in f"{v:.2f}".replace(".", "\u066b")
    ),
    "words on both sides": lambda v: f"approx. {v:.2f} metres",
}


@pytest.mark.parametrize("name", NUMBER_FORMATS)
def test_one_number_with_the_same_surrounding_text_is_that_number(name):
    assert_parses_as([NUMBER_FORMATS[name](value) for value in AMOUNTS], AMOUNTS)


@pytest.mark.parametrize("template", ["Day {}", "Age: {}", "Ksh {}", "{}-day", "第{}天"])
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_an_integer_with_the_same_word_is_that_integer(template, repeat_count):
    values = list(range(5, 1000, 37)) * repeat_count
    assert_parses_as([template.format(value) for value in values], values)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["05", "2.5", "17.25"], [5, 2.5, 17.25]),
        (["05", *map(str, range(90, 150))], [5, *range(90, 150)]),
        (["1 year", "2 years", "n/a", "0"], [1, 2, np.nan, 0]),
        (["USD 12", "USD 1,200,000"], [12, 1_200_000]),
        (["$1.50", " $ -   "], [1.5, 0]),
        (["12,- €", "3,50 €"], [12, 3.5]),
        (["1.234 kg", "20.500 kg"], [1.234, 20.5]),
        (["1.5e3 Pa", "2 Pa"], [1500, 2]),
        (["59:30", "1:03:27"], [3570, 3807]),
        (["1:23.5", "1:24"], [83.5, 84]),
        (["18:30", "19:00:15"], [66600, 68415]),
        (["6:30 PM", "12:05 am"], [66600, 300]),
        (["1h 30m", "45m", "PT2H"], [5400, 2700, 7200]),
        (["17h31", "2h"], [63060, 7200]),
        (["1.5", "\u2014"], [1.5, np.nan]),
        (["19700102 00:01"], [86460]),
        (["'1970-01-02"], [86400]),
        (["1970-01-01 02:00 UTC+1"], [7200]),
        (["Thu Jan 01 1970 02:00:00 GMT+0100 (Central European Standard Time)"], [7200]),
        (["1970Q2", "1970-Q1"], [90 * 86400, 0]),
        (["1970-W02"], [4 * 86400]),
    ],
)
def test_cells_parse_as_their_values(cells, expected):
    assert_parses_as(cells, expected)


@pytest.mark.parametrize(
    "date_format",
    ["%a, %d %b %Y", "%A, %B %d, %Y", "%d.%m.%y", "%d/%m/%y", "%Y年%m月%d日", "%Y. %m. %d."],
)
def test_dates_parse_in_any_format(date_format):
    # Windows's strftime takes only ASCII.
    cells = [date_format] * len(DATES)
    for field in ("%a", "%A", "%b", "%B", "%d", "%m", "%y", "%Y"):
        cells = [c.replace(field, v) for c, v in zip(cells, DATES.strftime(field), strict=True)]
    assert_parses_as(cells, to_seconds(DATES))


@pytest.mark.parametrize(
    "time_format", ["%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S +0000"]
)
def test_a_time_of_day_may_stand_anywhere(time_format):
    assert_parses_as(TIMES.strftime(time_format), to_seconds(TIMES))


@pytest.mark.parametrize(("first", "last"), [(1945, 1999), (1930, 2005), (2020, 2055)])
def test_two_digit_years_form_one_run(first, last):
    dates = pd.date_range(str(first), str(last), periods=100).normalize()
    assert_parses_as(dates.strftime("%m/%d/%y"), to_seconds(dates))


@pytest.mark.parametrize(
    ("cells", "example"),
    [
        ([f"{v} {'kg' if v > 0 else 'lb'}" for v in AMOUNTS], r"\d lb|\d kg"),
        ([f"{i} {'kg' if i % 2 else 'lb'}" for i in range(40)] * 20, r"\d lb|\d kg"),
        ([f"{'$' if v > 0 else '€'}{abs(v)}" for v in AMOUNTS], r"€\d"),
        ([*map(str, range(100)), "1.2k"], "1.2k"),
        ([*map(str, AMOUNTS[:20]), "<5", "see note"], "<5"),
        ([f"{day:02}.03.24" for day in range(1, 13)], "01.03.24"),
        ([f"{d.day}. {['März', 'Mai'][d.month % 2]} {d.year}" for d in DATES], "März|Mai"),
        (TIMES.strftime("%Y-%m-%d %H:%M EST"), "EST"),
        (TIMES.strftime("%d.%m.%Y %H.%M"), r"\d{4} \d\d\.\d\d"),
        ([*(f"Day {i}" for i in range(1, 50)), "soon"], "soon"),
        ([f"{i}{'KM'[i % 2]}" for i in range(1, 50)], r"\d[KM]"),
        ([f"{v} ± {abs(v) / 10:.1f}" for v in AMOUNTS], "±"),
        (DATES.strftime("%d-%b"), r"\d-[A-Z]"),
        (DATES.strftime("%m/%d"), r"\d/\d"),
        (DATES.strftime("%d.%m."), r"\d\.\d"),
        (["5:30", "1:03:27"], "5:30"),
        (pd.date_range("1901", "2000", periods=100).strftime("%m/%d/%y"), "two-digit"),
        ([str(row) for row in RNG.normal(size=(30, 3))], "arrays"),
    ],
)
def test_text_that_nearly_parses_is_refused_with_its_column_and_a_cell(cells, example):
    with pytest.raises(ValueError, match=f"column 'c'.*({example})"):
        fit_cells(cells)


@pytest.mark.parametrize(
    ("fitted", "cell"),
    [("12 kg", "12 lb"), ("$12", "€12"), ("1:03:27", "59:30"), ("59:30", "1:03:27"), (1, "1,234")],
)
def test_a_cell_in_another_unit_or_notation_is_refused_at_predict(fitted, cell):
    with pytest.raises(ValueError, match="column 'c'"):
        fit_cells([fitted])[0].encode({"c": cell})


@pytest.mark.parametrize(
    "levels",
    [
        [f"Store {i}" for i in range(40)],
        [f"c{i}" for i in range(40)],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCD"],
        [f"1.{minor}.{patch}" for minor in range(1, 5) for patch in range(12)],
        ["2D", "3D"],
        ["Python 3.1", "Python 3.10"],
        [f"E11.{i}" for i in range(20)],
        ["< 1 year", "1 year", "2 years", "10+ years"],
        [f"{i:05}" for i in range(9990, 10030)],
    ],
)
def test_names_with_digits_stay_categorical(levels):
    assert fit_cells(levels * 3)[0].categorical_indices == [0]


def test_a_word_and_an_integer_stay_categorical_if_they_repeat_often():
    assert fit_cells([f"Clinic {i}" for i in range(40)] * 10)[0].categorical_indices == [0]


def test_a_number_beside_text_is_an_unseen_level():
    columns, _ = fit_cells(["sea", "road"])
    assert_array_equal(columns.encode({"c": ["sea", 3]}), columns.encode({"c": ["sea", "park"]}))
    with pytest.raises(ValueError, match="column 'c' of X held text"):
        columns.encode({"c": [1, 3]})


def test_only_a_model_of_an_older_format_infers_a_notation_from_the_batch():
    columns, _ = fit_cells([dt.date(2020, 1, 1)])
    batch = {"c": ["13/01/1970", "02/01/1970"]}
    with pytest.raises(ValueError, match="ambiguous"):
        columns.encode(batch)
    older = Columns(1, columns.names, True, columns.encoders, infers_notations=True)
    assert_array_equal(older.encode(batch)[:, 0], [12 * 86400, 86400])


@pytest.mark.parametrize(
    ("separator", "date_format", "number_format"),
    [(",", "%m/%d/%y", "accounting"), (";", "%d.%m.%y", "German"), (";", "%d/%m/%Y", "French")],
)
def test_a_spreadsheet_csv_gives_the_clean_table(separator, date_format, number_format):
    amounts = list(map(NUMBER_FORMATS[number_format], AMOUNTS))
    text = pd.DataFrame({"day": DATES.strftime(date_format), "amount": amounts}).to_csv(
        sep=separator, index=False
    )
    X = pd.read_csv(io.StringIO(text), sep=separator)
    points = Columns.from_training_data(X, KernelRegressor())[1]
    assert_array_equal(points, np.column_stack([to_seconds(DATES), AMOUNTS]))


@pytest.mark.parametrize("piece", ["T", "1", "1,", " ", "1 ", "-", "a ", "1:"])
def test_a_long_cell_is_read_quickly(piece):
    start = time.process_time()
    columns, _ = fit_cells([f"seq {piece * 200_000}!", f"{piece * 200_000}!", *"abab"])
    columns.encode({"c": f"1{piece * 200_000}"})
    # Quadratic time would take minutes.
    assert time.process_time() - start < 2


def test_targets_may_be_numbers_as_text():
    assert_allclose(as_targets(pd.Series(["1.5", "-2"]), 2), [1.5, -2])
    assert_allclose(as_targets([["$1,200.50", "3"], ["$7", "4"]], 2), [[1200.5, 3], [7, 4]])
    with pytest.raises(ValueError, match="y holds text.*'cat'"):
        as_targets(["cat", "1"], 2)
    with pytest.raises(ValueError, match="y contains NaN"):
        as_targets(["1", "?"], 2)

import random
import struct
from math import isfinite

import pytest

from nexusnotify_tools.files import UnreadableFile
from nexusnotify_tools.files.model import SAMPLE_LINES
from nexusnotify_tools.files.numbers import plain_number
from tests.files.reading import Reading, read


def column(*cells: str, delimiter: str = ";", **options: object) -> Reading:
    return read(f"id{delimiter}v\n" + "".join(f'x{delimiter}"{c}"\n' for c in cells), **options)


def values(reading: Reading) -> list[object]:
    return [row["v"] for row in reading.data]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("0", 0), ("-12", -12), ("0.0", 0.0), (".5", 0.5), ("+1.5", 1.5), ("1.5E+03", 1500.0)],
        *[(str(2**64 - 1), 2**64 - 1), (str(-(2**63)), -(2**63)), ("0.10000000000000001", 0.1)],
        *[("\u22120.5", -0.5), ("\uff11\uff12", 12), ("1,234.5", 1234.5), ("", None)],
    ],
)
def test_numbers_become_numbers(cell: str, value: object) -> None:
    assert repr(values(column(cell, delimiter=","))) == repr([value])


@pytest.mark.parametrize(
    "cell",
    [
        *["007", "-01", "01.5", "+4930123", "1_000", "0x1F", "nan", "inf", "true", "1.2.3", "-"],
        *[str(2**64), "9" * 5000, "0.12345678901234567890123", "1e999", "1e-999", "\u0663"],
        *["1e" + "9" * 30, "10.100.100.100"],
    ],
    ids=lambda cell: cell[:24],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_what_is_not_a_plain_number_or_would_lose_digits_stays_text(cell, delimiter) -> None:
    assert values(column(cell, delimiter=delimiter)) == [cell]


def test_one_clear_number_settles_its_column() -> None:
    assert values(column("1.234", "2,5", "1\u00a0000,25")) == [1234, 2.5, 1000.25]
    assert values(column("1.234", "2.5")) == [1.234, 2.5]


def test_columns_may_differ_in_their_mark() -> None:
    reading = read("lat;price\n48.137;1.234\n48.1;2,5\n")
    assert reading.data[0] == {"lat": 48.137, "price": 1234}


@pytest.mark.parametrize(
    ("cell", "delimiter", "point", "comma"),
    [("1.234", ";", 1.234, 1234), ("1,234", "\t", 1234, 1.234), ("1,2", ",", "1,2", 1.2)],
)
def test_an_ambiguous_number_asks_for_decimal(cell, delimiter, point, comma) -> None:
    with pytest.raises(UnreadableFile, match="--decimal"):
        column(cell, delimiter=delimiter)
    assert values(column(cell, delimiter=delimiter, decimal="point")) == [point]
    assert values(column(cell, delimiter=delimiter, decimal="comma")) == [comma]


def test_an_ambiguous_number_far_down_is_a_bad_row() -> None:
    reading = column(*["1"] * SAMPLE_LINES, "1.234", "2")
    assert (reading.bad_lines, values(reading)[-1]) == ([SAMPLE_LINES + 2], 2)


@pytest.mark.parametrize("cell", ["101,102", "$5.50", "12 kg", "(0.5)", "50%"])
def test_text_that_looks_like_a_number_gets_one_note(cell: str) -> None:
    reading = column(cell, cell, delimiter=",")
    assert (values(reading), len(reading.notes)) == ([cell, cell], 1)


def test_every_float_survives_the_usual_ways_of_printing_it() -> None:
    chance = random.Random(3)
    for _ in range(3000):
        (value,) = struct.unpack("d", chance.randbytes(8))
        if isfinite(value):
            for text in (repr(value), f"{value:.16e}", f"{value:.18e}"):
                assert plain_number(text) == value, text

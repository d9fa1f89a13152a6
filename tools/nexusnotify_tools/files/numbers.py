"""Which cells are numbers, and whether a file writes them with a decimal point or a comma."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from enum import Enum, auto

import msgspec

from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous

Number = int | float

_INTEGERS = range(-(2**63), 2**64)
# A leading zero marks a code and a leading plus a telephone number, so neither is an integer.
_PLAIN = re.compile(
    r"(-?(?:0|[1-9]\d*))|(?:-|\+(?=\d*\.))?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    re.ASCII,
)
_SPACING = "\u00a0\u202f\u2009'\u2019"
_GROUPED = {
    mark: re.compile(
        rf"-?[1-9]\d{{0,2}}([{other}{_SPACING}])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d+)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
_IP_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+")
WITH_MARKS = re.compile(rf"[-+\u2212\uff0d]?\d[\d.,\uff0e{_SPACING}]{{0,40}}(?:[eE][-+]?\d+)?")
# The typographic minus, and the full-width minus, point and digits of East Asian keyboards.
TO_ASCII = {0x2212: "-", **{0xFEE0 + ord(char): char for char in "-.0123456789"}}
# What people and programs write in a column of numbers where there is none.
NO_VALUE = re.compile(
    r"|n/?a|n\.a\.|[-+]?nan|null|none|nil|unknown|missing|[-+]?inf(inity)?|[-\u2013\u2014?.]+|\\N"
    r"|#(n/a|nv|(div/0|value|ref|num|null)!|name\?)",
    re.IGNORECASE,
)
# Part numbers and hexadecimal ids look so. Programs write 1.2e4 or 12e+03.
LIKE_A_CODE = re.compile(r"\d+[eE]\d+")

_SHAPES = bytes.maketrans(b"123456789.-", b"00000000000")
_LONG = b"0" * 16  # from here on, a float may lose digits
_decode_numbers = msgspec.json.Decoder(list[Number | None]).decode


class Style(Enum):
    PLAIN = auto()  # 1234.5; "101,102" may be a list, so it stays text
    POINT = auto()  # 1,234.5
    COMMA = auto()  # 1.234,5
    UNKNOWN = auto()  # each cell has to speak for itself


def plain_number(text: str) -> Number | None:
    """The value of a number as programs write it, or None if it is none or would lose digits."""
    match = _PLAIN.fullmatch(text)
    if match is None:
        return None
    if match[1]:
        return int(text) if len(text) <= 20 and int(text) in _INTEGERS else None
    value = float(text)
    if len(text) <= 15 and not match[2]:
        return value
    return value if math.isfinite(value) and _same_digits(text, value) else None


def plain_numbers(cells: Sequence[str], missing: Mapping[str, str]) -> list[Number | None] | None:
    """`plain_number` of a whole column, or None unless all are numbers beyond doubt, or missing.

    `missing` turns each spelling of no value into `null`. JSON's numbers are the plain ones.
    """
    joined, nulls = ",".join(cells), 0
    if len(missing) > 1 or ",," in f",{joined},":
        nulls = sum(map(cells.count, missing))
        joined = ",".join(map(missing.get, cells, cells))
    text = joined.encode()
    shapes = text.translate(_SHAPES)
    if shapes.translate(None, b"0,") != b"null" * nulls:
        return None
    try:
        values = _decode_numbers(b"[%b]" % text)
    except ValueError:
        return None
    if _LONG in shapes:  # each must be the shortest spelling of its value, and within 64 bits
        largest = max(map(abs, filter(None, values)), default=0)
        if largest >= 2**63 or msgspec.json.encode(values)[1:-1] != text:
            return None
    return values if len(values) == len(cells) else None


def _same_digits(text: str, value: float) -> bool:
    try:
        written = Decimal(text)
    except InvalidOperation:  # an exponent beyond even Decimal
        return False
    places = len(written.as_tuple().digits) - 1
    # The second form is how `%.17g` and numpy print a float.
    return written in (Decimal(repr(value)), Decimal(f"{value:.{places}e}"))


def with_mark(text: str, mark: str) -> Number | None:
    """Read a number whose decimal mark is known, with or without groups of thousands."""
    if not text.isascii():
        text = text.translate(TO_ASCII)
    if (grouped := _GROUPED[mark].fullmatch(text)) and not _IP_ADDRESS.fullmatch(text):
        text = text.replace(grouped[1], "")
    if mark == ",":
        return None if "." in text or text.endswith(",") else plain_number(text.replace(",", "."))
    return plain_number(text)


def is_number(text: str) -> bool:
    """Whether a cell is a number in any style."""
    return with_mark(text, ".") is not None or with_mark(text, ",") is not None


def _styles_shown(cells: Sequence[str]) -> dict[Style, str]:
    """The styles that a column's cells prove, each with an example."""
    shown: dict[Style, str] = {}
    filled = {cell for cell in cells if cell}
    numbers = 0
    for cell in sorted(filled):
        point, comma = with_mark(cell, "."), with_mark(cell, ",")
        numbers += point is not None or comma is not None
        if isinstance(comma, float) and point is None:
            shown.setdefault(Style.COMMA, cell)
        elif isinstance(point, float) and comma is None:
            shown.setdefault(Style.POINT if "," in cell else Style.PLAIN, cell)
    return shown if numbers * 2 >= len(filled) else {}  # a stray "1,2" among words proves nothing


def choose_styles(columns: Sequence[Sequence[str]], delimiter: str) -> list[Style]:
    """Give each column the style that its own cells show, or else the one that the file shows."""
    shown = [_styles_shown(column) for column in columns]
    in_file = {style: cell for column in shown for style, cell in column.items()}
    with_point = Style.POINT if Style.POINT in in_file else Style.PLAIN
    if delimiter == ",":
        if set(in_file) == {Style.COMMA}:
            raise Ambiguous(
                f"{quoted(in_file[Style.COMMA])} may be a number or a list; --decimal comma reads "
                "it as a number, and --decimal point keeps it as text"
            )
        return [with_point] * len(columns)

    def choose(styles: dict[Style, str]) -> Style:
        if Style.COMMA in styles:
            return Style.COMMA if len(styles) == 1 else Style.UNKNOWN
        return with_point if styles else Style.UNKNOWN

    return [choose(column or in_file) for column in shown]

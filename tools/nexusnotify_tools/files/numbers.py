"""Which cells are numbers, and whether a file writes them with a decimal point or a comma."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from enum import Enum, auto

from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous, Warn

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
_WITH_MARKS = re.compile(rf"[-+\u2212\uff0d]?\d[\d.,\uff0e{_SPACING}]{{0,40}}(?:[eE][-+]?\d+)?")
# The typographic minus, and the full-width minus, point and digits of East Asian keyboards.
TO_ASCII = {0x2212: "-", **{0xFEE0 + ord(char): char for char in "-.0123456789"}}
_DRESSED_UP = re.compile(
    r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]|-?[\d.,]+\s[A-Za-z°/]{1,4}|\([\d.,]+\)|[\d.,]+-"
    r"|-?\d{1,3}(?: \d{3})+[.,]\d+"
)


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


def _same_digits(text: str, value: float) -> bool:
    try:
        written = Decimal(text)
    except InvalidOperation:  # an exponent beyond even Decimal
        return False
    places = len(written.as_tuple().digits) - 1
    # The second form is how `%.17g` and numpy print a float.
    return written in (Decimal(repr(value)), Decimal(f"{value:.{places}e}"))


def _with_mark(text: str, mark: str) -> Number | None:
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
    return _with_mark(text, ".") is not None or _with_mark(text, ",") is not None


def _styles_shown(cells: Sequence[str]) -> dict[Style, str]:
    """The styles that a column's cells prove, each with an example."""
    shown: dict[Style, str] = {}
    filled = {cell for cell in cells if cell}
    numbers = 0
    for cell in sorted(filled):
        point, comma = _with_mark(cell, "."), _with_mark(cell, ",")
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


class CellReader:
    """Turns the cells of one column into None, numbers or text.

    Most columns repeat a few values, so it remembers up to `remember` of them.
    """

    def __init__(self, name: str, style: Style, delimiter: str, warn: Warn, remember: int) -> None:
        self._known: dict[str, Number | str | None] = {"": None}
        self._remember = remember
        self._name = name
        self._style = style
        self._warn: Warn | None = warn
        # Semicolons are the mark of a locale in which 1.234 is over a thousand.
        self._point_is_decimal = style is not Style.COMMA and (
            style is not Style.UNKNOWN or delimiter != ";"
        )

    def read(self, cell: str) -> Number | str | None:
        """Raises Ambiguous for a number such as 1,234 in a column of unknown style."""
        if cell in self._known:
            return self._known[cell]
        value = self._parse(cell)
        if len(self._known) < self._remember and len(cell) < 64:
            self._known[cell] = value
        return value

    def _parse(self, cell: str) -> Number | str:
        value = None
        if self._point_is_decimal or "." not in cell:
            value = plain_number(cell)
        if value is None and _WITH_MARKS.fullmatch(cell):
            value = self._in_style(cell)
        if value is not None:
            return value
        if self._warn and _DRESSED_UP.fullmatch(cell):
            self._say_kept(cell, "it is not a plain number")
        return cell

    def _in_style(self, cell: str) -> Number | None:
        point, comma = _with_mark(cell, "."), _with_mark(cell, ",")
        if self._style is Style.UNKNOWN:
            if point is not None and comma is not None and point != comma:
                raise Ambiguous(
                    f"{quoted(cell)} in column {quoted(self._name)} may be {point} or {comma}; "
                    "give --decimal point for the first, or --decimal comma for the second"
                )
            return comma if point is None else point
        value = comma if self._style is Style.COMMA else point
        if self._style is Style.PLAIN and "," in cell and isinstance(value, int):
            value = None
        if value is None and (point is not None or comma is not None):
            mark = "comma" if point is None else "point"
            self._say_kept(cell, f"--decimal {mark} reads it as a number")
        return value

    def _say_kept(self, cell: str, why: str) -> None:
        if self._warn:
            self._warn(f"{quoted(cell)} in column {quoted(self._name)} stays text: {why}")
            self._warn = None  # once a column is enough

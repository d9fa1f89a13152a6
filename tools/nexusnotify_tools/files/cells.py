"""Gives each column of a table one type, number or text, and reads its cells as that."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous, Warn
from nexusnotify_tools.files.numbers import (
    LIKE_A_CODE,
    NO_VALUE,
    WITH_MARKS,
    Number,
    Style,
    is_number,
    plain_number,
    plain_numbers,
    with_mark,
)
from nexusnotify_tools.files.records import Records

_MOST_MISSING = 4  # spellings of no value
_DRESSED_UP = re.compile(
    r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]|-?[\d.,]+\s[A-Za-z°/]{1,4}|\([\d.,]+\)|[\d.,]+-"
    r"|-?\d{1,3}(?: \d{3})+[.,]\d+"
)


@dataclass
class Seen:
    """What a column is known to hold."""

    has_numbers: bool = False
    has_fractions: bool = False
    like_a_code: str | None = None
    text: tuple[str, str] | None = None  # a cell that is no number, and where it is

    def first_text(self) -> tuple[str, str] | None:
        """12E3 is text too, unless a fraction shows that the column holds measures."""
        if self.text or self.has_fractions or not self.like_a_code:
            return self.text
        return self.like_a_code, ""


@dataclass
class Survey:
    """What is known of the columns of the files that are published together."""

    columns: defaultdict[str, Seen] = field(default_factory=lambda: defaultdict(Seen))
    files: set[str] = field(default_factory=set)  # those that were read to their end


class CellReader(dict[str, Number | str | None]):
    """Gives the value of each cell of one column, all of one type: `reader[cell]`.

    Most columns repeat a few values, so it remembers up to `remember` of them.
    """

    def __init__(
        self, name: str, seen: Seen, style: Style, delimiter: str, warn: Warn, remember: int
    ) -> None:
        super().__init__({"": None})
        self.name = name
        self.is_text = False
        self.seen = seen
        self.is_named = False  # its type was given by an option
        self._was_blank = False
        # As JSON. Reading takes a spelling of no value as such only once it has given its note.
        self._surveyed_missing, self._missing = {"": "null"}, {"": "null"}
        self._remember = remember
        self._style = style
        self._warn: Warn | None = warn
        # Semicolons are the mark of a locale in which 1.234 is over a thousand.
        self._point_is_decimal = style is not Style.COMMA and (
            style is not Style.UNKNOWN or delimiter != ";"
        )

    def read(self, cells: Sequence[str], records: Records) -> Sequence[Number | str | None]:
        """The column's values. A cell that does not fit it makes its row one of the bad ones."""
        if self.is_text and not self._was_blank:
            return cells if all(cells) else [cell or None for cell in cells]
        # A bad row must not settle the type of a column that has been blank so far.
        may_be_plain = not self.is_text and (self.seen.has_fractions or not records.faults)
        if may_be_plain and (values := self._plain(cells, self._missing)):
            records.numbers[self.name] = values
            return values
        return records.each(self.__getitem__, cells)

    def _plain(self, cells: Sequence[str], missing: dict[str, str]) -> list[Number | None] | None:
        seen = self.seen
        values = plain_numbers(cells, missing)
        if values and not (seen.has_fractions and self._point_is_decimal):
            has_fractions = "." in "".join(cells) and float in map(type, values)
            if has_fractions and not self._point_is_decimal:
                return None
            seen.has_numbers = seen.has_numbers or values.count(None) < len(values)
            seen.has_fractions |= has_fractions
        return values

    @property
    def expected(self) -> str:
        """A pattern for cells that would add nothing to what is known of a column of numbers."""
        if self.seen.has_fractions and self._point_is_decimal:
            return r"(?:-?+(?:[1-9][0-9]{0,6}+|0)(?:\.[0-9]{1,7}+)?+)?+"
        return r"(?:-?+[1-9][0-9]{0,14}+|0)?+" if self.seen.has_numbers else ""

    def survey(self, cells: Sequence[str]) -> set[str]:
        """Take note of cells to come, and return those that are neither numbers nor missing."""
        if self._plain(cells, self._surveyed_missing):
            return set()
        others = set()
        for cell in set(cells):
            try:
                value = self._parse(cell)
            except Ambiguous:
                value = 0  # a number either way
            if value is None:
                if not NO_VALUE.fullmatch(cell):
                    others.add(cell)
                elif len(self._surveyed_missing) < _MOST_MISSING:
                    self._surveyed_missing[cell] = "null"
            elif LIKE_A_CODE.fullmatch(cell):
                self.seen.like_a_code = min(cell, self.seen.like_a_code or cell)
            else:
                self.seen.has_numbers = True
                self.seen.has_fractions |= isinstance(value, float)
        return others

    def advice(self, cell: str) -> str | None:
        """For a cell that is text, but may have been meant as a number."""
        point, comma = with_mark(cell, "."), with_mark(cell, ",")
        if LIKE_A_CODE.fullmatch(cell) and point is not None:
            return f"may be a code; --number {quoted(self.name)} reads it as a number"
        if point is not None or comma is not None:
            return f"is a number with --decimal {'comma' if point is None else 'point'}"
        return "is not a plain number" if _DRESSED_UP.fullmatch(cell) else None

    def __missing__(self, cell: str) -> Number | str | None:
        """Raises ValueError for a cell that does not fit the column, or that has two readings."""
        if self.is_text and not self._was_blank:
            return cell
        value = cell if self.is_text else self._number(cell)
        if self._was_blank and self._warn and is_number(cell):
            self._warn(
                f"column {quoted(self.name)} stays text, as its first cells are (see --number)"
            )
            self._warn = None
        if len(self) < self._remember and len(cell) < 64:
            self[cell] = value
        return value

    def _number(self, cell: str) -> Number | str | None:
        value = self._parse(cell)
        if value is not None and (
            self.seen.has_fractions or self.is_named or not LIKE_A_CODE.fullmatch(cell)
        ):
            self.seen.has_numbers = True
            self.seen.has_fractions |= isinstance(value, float)
            return value
        if not (self.seen.has_numbers or self.is_named):  # it has been blank so far
            self.is_text = self._was_blank = True
            return cell
        where = f"{quoted(cell)} in column {quoted(self.name)}"
        if not NO_VALUE.fullmatch(cell):
            if self.is_named:
                raise ValueError(f"{where} {self.advice(cell) or 'is not a number'}")
            raise ValueError(
                f"{where} is text, but the rows above have numbers; give --text {quoted(self.name)}"
            )
        if self._warn:
            self._warn(f"{where} is among numbers, so it is sent as no value (see --text)")
            self._warn = None  # once a column is enough
        if len(self._missing) < _MOST_MISSING:
            self._missing[cell] = "null"
        return None

    def _parse(self, cell: str) -> Number | None:
        value = None
        if self._point_is_decimal or "." not in cell:
            value = plain_number(cell)
        if value is None and WITH_MARKS.fullmatch(cell):
            value = self._in_style(cell)
        return value

    def _in_style(self, cell: str) -> Number | None:
        point, comma = with_mark(cell, "."), with_mark(cell, ",")
        if self._style is Style.UNKNOWN:
            if point is not None and comma is not None and point != comma:
                raise Ambiguous(
                    f"{quoted(cell)} in column {quoted(self.name)} may be {point} or {comma}; "
                    "give --decimal point for the first, or --decimal comma for the second"
                )
            return comma if point is None else point
        value = comma if self._style is Style.COMMA else point
        if self._style is Style.PLAIN and "," in cell and isinstance(value, int):
            value = None
        return value

"""CSV in which no cell can be a formula."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from nexusnotify import Notification
from nexusnotify.limits import MIB
from nexusnotify.printable import printable, printable_json
from nexusnotify.wire.jsonform import value_to_json
from nexusnotify_tools.cli.formats.lines import Format, columns_of, time_text

# The header is chosen from the first rows, which are held until then.
SAMPLE_ROWS = 10_000
_SAMPLE_BYTES = 32 * MIB
MAX_COLUMNS = 1000
_SHORT = 100
_FIRST, _LAST = ("event", "key", "time"), ("source", "source_name", "seq")

_SIGNS = "-+=@\uff0d\uff0b\uff1d\uff20"  # with their full-width forms
_SIGN = re.compile(f"[{_SIGNS}]")
# Where the list separator is a semicolon, a spreadsheet begins a cell after each, in quotes or not.
_FORMULA = re.compile(f'(^|;)(?=[\\s"\ufeff\u200b]*[{_SIGNS}])')
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")


class Csv(Format):
    """A field that has no column is in a last one, as JSON, so that nothing is left out."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._sample: list[dict[str, Any]] | None = []
        self._sample_bytes = 0
        self._columns: dict[str, None] = {}
        self._rest = ""  # the name of that last column, if there is one
        self._has_noted = False

    def add(self, batch: Sequence[Notification]) -> bytes:
        rows = list(map(columns_of, batch))
        if self._sample is None:
            return _encoded(map(self._cells, rows))
        self._sample += rows
        self._sample_bytes += len(value_to_json(rows))
        is_enough = len(self._sample) > SAMPLE_ROWS or self._sample_bytes > _SAMPLE_BYTES
        return self._begin(is_all=False) if is_enough else b""

    def end(self) -> bytes:
        return b"" if self._sample is None else self._begin(is_all=True)

    def _begin(self, *, is_all: bool) -> bytes:
        rows, self._sample = self._sample or [], None
        names = {name: None for row in rows for name in row}
        own = [name for name in names if name not in _FIRST + _LAST]
        self._columns = dict.fromkeys([*_FIRST, *own[:MAX_COLUMNS], *_LAST])
        header = list(self._columns)
        if not is_all or len(own) > MAX_COLUMNS:
            self._rest = "other_fields"
            while self._rest in self._columns:
                self._rest = f"_{self._rest}"
            header.append(self._rest)
        return _encoded([map(_text, header)]) + _encoded(map(self._cells, rows))

    def _cells(self, row: dict[str, Any]) -> list[object]:
        cells = [_cell(row.pop(name, None)) for name in self._columns]
        if row and not self._has_noted:
            self._has_noted = True
            self._note(
                f"the header has no column for {next(iter(row))[:100]!r}, so such fields are in "
                f"the column {self._rest}, as JSON"
            )
        return [*cells, _cell(row) if row else None] if self._rest else cells


def _cell(value: object) -> object:
    if type(value) is str:
        return _repeated_text(value) if len(value) <= _SHORT else _text(value)
    if value is None or type(value) is int:
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None  # as in JSON; -inf would be a formula
    if isinstance(value, datetime):
        return time_text(value)
    text = printable_json(value_to_json(value)).decode()
    return _text(text[1:-1] if isinstance(value, bytes) else text)


def _text(text: str) -> str:
    text = printable(text)
    if not _SIGN.search(text) or _NEGATIVE.fullmatch(text):
        return text
    return _FORMULA.sub(r"\1'", text)


_repeated_text = lru_cache(maxsize=10_000)(_text)  # events, keys and sources


def _encoded(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()

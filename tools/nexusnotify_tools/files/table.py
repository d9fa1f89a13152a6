"""Reads delimited text: CSV, TSV, and columns parted by spaces."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from nexusnotify.limits import quoted
from nexusnotify_tools.files.columns import folded
from nexusnotify_tools.files.fields import Fields, split_lines
from nexusnotify_tools.files.layout import (
    find_delimiter,
    find_header,
    has_values,
    is_remark,
    kind_of,
    refuse_data_as_header,
    used_width,
)
from nexusnotify_tools.files.lines import Line
from nexusnotify_tools.files.model import (
    Ambiguous,
    BadRow,
    ReadOptions,
    Record,
    UnreadableFile,
    Warn,
)
from nexusnotify_tools.files.numbers import CellReader, Style, choose_styles

_CELLS_REMEMBERED = 50_000
_EXCEL_HINT = re.compile(r'"?sep=([^"])"?[,;\t]*', re.IGNORECASE)
_TOTALS = {"total", "totals", "total:", "grand total", "subtotal", "sum", "summe", "gesamt"}
_NO_VALUE = re.compile(r"|n/?a|nan|null|none|nil|unknown|missing|-?inf(inity)?|[-?.]+|#.*", re.I)


def read_table(
    sample: Sequence[Line | BadRow], rest: Iterable[Line | BadRow], options: ReadOptions, warn: Warn
) -> Iterator[Record | BadRow]:
    """Learn the table's conventions from `sample`, then give its rows and those of `rest`."""
    delimiter = options.delimiter
    if not isinstance(sample[0], BadRow) and (hint := _EXCEL_HINT.fullmatch(sample[0][1])):
        delimiter, sample = delimiter or hint[1], sample[1:]
    delimiter = delimiter or find_delimiter(sample, len(options.columns or ()) or None)

    first = list(split_lines(sample, delimiter))
    rows = [row for row in first if isinstance(row, Fields)]
    if options.columns:
        names = list(options.columns)
        has_header = rows and list(map(folded, rows[0].cells)) == list(map(folded, names))
        header = rows.pop(0) if has_header else Fields(0, names)
    else:
        header, rows = _take_header(first, rows, warn)
        names = _column_names(header, rows, warn)

    table = _Table(header, names, rows, delimiter, options, warn)
    for row in split_lines(chain(sample, rest), delimiter):
        if row.line <= header.line:
            continue
        if isinstance(row, BadRow):
            yield row
        elif row.cells != header.cells or len(names) == 1:  # joined files repeat their header
            yield table.read(row)


def _take_header(
    first: Sequence[Fields | BadRow], rows: list[Fields], warn: Warn
) -> tuple[Fields, list[Fields]]:
    index = find_header(rows)
    for item in first:
        if isinstance(item, BadRow) and (not rows or item.line < rows[index].line):
            raise UnreadableFile(f"the header cannot be read: line {item.line}: {item.cause}")
    if not rows:
        return Fields(0, []), []
    header, below = rows[index], rows[index + 1 :]
    refuse_data_as_header(header, below[:20])
    if index:
        warn(f"line {header.line} is taken as the header, and the lines above it are skipped")
    return header, below


def _column_names(header: Fields, rows: Sequence[Fields], warn: Warn) -> list[str]:
    """Name every column that is in use, so that none is dropped or overwrites another."""
    in_use = max(used_width(row.cells[: len(header.cells)]) for row in (header, *rows))
    names: dict[str, None] = {}
    written = set(header.cells)
    for number, cell in enumerate(header.cells[:in_use], 1):
        name = cell
        if not cell or cell in names:
            name = f"{cell or 'column'}_{number}"
            while name in written:
                name += "_"
            problem = f"repeats the name {quoted(cell)}" if cell else "has no name"
            warn(f"column {number} {problem}, so it is called {quoted(name)}")
        names[name] = None
    return list(names)


class _Table:
    """Checks each row's shape, and reads its cells."""

    def __init__(
        self,
        header: Fields,
        names: list[str],
        sample: Sequence[Fields],
        delimiter: str,
        options: ReadOptions,
        warn: Warn,
    ) -> None:
        self._names = names
        # Spare delimiters are forgiven only as the file's habit. In one row alone, an extra one
        # means that its cells have shifted.
        widths = Counter(len(row.cells) for row in sample if used_width(row.cells) <= len(names))
        usual = max(widths, key=lambda width: (widths[width], -width), default=0)
        self._max_cells = max(len(header.cells), usual)

        rows = [row for row in sample if self._fits(row.cells)]
        columns = [[row.cells[index] for row in rows] for index in range(len(names))]
        self._value_columns = [
            index for index, column in enumerate(columns) if _holds_values(column[1:50])
        ]
        self._first_line = rows[0].line if rows else 0
        try:
            styles = (
                [Style[options.decimal.upper()]] * len(names)
                if options.decimal
                else choose_styles(columns, delimiter)
            )
        except Ambiguous as error:
            raise UnreadableFile(str(error)) from None
        self._readers = [
            CellReader(name, style, delimiter, warn, _CELLS_REMEMBERED // len(names)).read
            for name, style in zip(names, styles, strict=True)
        ]
        if Style.UNKNOWN in styles:
            # Better to stop before the first row than to send the rows that happen to be clear.
            for row in rows:
                try:
                    self._values(row.cells)
                except Ambiguous as error:
                    raise UnreadableFile(f"line {row.line}: {error}") from None

    def read(self, row: Fields) -> Record | BadRow:
        line, cells = row
        if not self._fits(cells):
            if is_remark(cells):
                return BadRow(line, "this is a comment, not a row of the table")
            found = f"{len(cells)} field{'s' * (len(cells) != 1)}"
            return BadRow(line, f"the row has {found}, but there are {len(self._names)} columns")
        if line == self._first_line and self._is_second_header(cells):
            return BadRow(line, "this looks like a row of units or headings, not data")
        if cells[0].lower() in _TOTALS and (0 in self._value_columns or "" in cells[:-1]):
            return BadRow(line, "this looks like a row of totals, not data")
        try:
            return Record(line, self._values(cells), dict(zip(self._names, cells, strict=False)))
        except Ambiguous as error:
            return BadRow(line, str(error))

    def _fits(self, cells: Sequence[str]) -> bool:
        width = len(self._names)
        return len(cells) == width or (
            width < len(cells) <= self._max_cells and not any(cells[width:])
        )

    def _values(self, cells: Sequence[str]) -> dict[str, object]:
        return {
            name: read(cell)
            for name, read, cell in zip(self._names, self._readers, cells, strict=False)
        }

    def _is_second_header(self, cells: Sequence[str]) -> bool:
        """Whether the row has words, and no values, where the rows below it have values."""
        words = sum(not _NO_VALUE.fullmatch(cells[index]) for index in self._value_columns)
        # One word alone could be a value such as "offline", unless the rest of the row is blank.
        enough = words > 1 or (words == 1 and not cells[0])
        if len(cells) > 1 and not "".join(cells).strip("-"):  # a rule, or "no unit" throughout
            return True
        return enough and not has_values(cells) and not any(cell[:1].isdigit() for cell in cells)


def _holds_values(cells: Sequence[str]) -> bool:
    kinds = Counter(map(kind_of, cells))
    return kinds["number"] + kinds["time"] > kinds["text"]

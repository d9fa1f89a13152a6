"""Reads delimited text: CSV, TSV, and columns parted by spaces."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from nexusnotify.limits import quoted
from nexusnotify_tools.files.cells import CellReader, Survey
from nexusnotify_tools.files.columns import Column, folded
from nexusnotify_tools.files.fields import Fields, Grid, split_blocks, split_lines
from nexusnotify_tools.files.layout import (
    find_delimiter,
    find_header,
    has_values,
    is_remark,
    kind_of,
    refuse_data_as_header,
    used_width,
    without_mark,
)
from nexusnotify_tools.files.lines import Block, Line, Lines, as_blocks
from nexusnotify_tools.files.model import (
    Ambiguous,
    BadRow,
    ReadOptions,
    UnreadableFile,
    Warn,
)
from nexusnotify_tools.files.numbers import NO_VALUE, Style, choose_styles, is_number
from nexusnotify_tools.files.places import is_plane
from nexusnotify_tools.files.records import ByColumn, Records

_CELLS_REMEMBERED = 50_000
_EXCEL_HINT = re.compile(r'"?sep=([^"])"?[,;\t]*', re.IGNORECASE)
_MARKS = (",", ";", "\t", "|", " ")
_MOST_COLUMNS_IN_A_PATTERN = 64  # it is compiled again whenever something is learnt
_COMMENT = "this is a comment, not a row of the table"
_TOTALS = {"total", "totals", "total:", "grand total", "subtotal", "sum", "summe", "gesamt"}


def read_table(
    name: str,
    lines: Lines,
    sample: Sequence[Line | BadRow],
    rest: Iterable[Block | BadRow],
    options: ReadOptions,
    survey: Survey,
    warn: Warn,
) -> Iterator[Records | BadRow]:
    """Learn the table's conventions from `sample`, then give its rows and those of `rest`.

    Both are from `lines`. Unless that is a pipe, it is first read through for the columns' types.
    """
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
        bare = without_mark(header.cells, rows[:20]) if header.cells else []
        names = _column_names(Fields(header.line, bare), rows, warn)

    table = _Table(header, names, rows, delimiter, options, survey, warn)
    if name not in survey.files:
        with lines.again() as whole:
            blocks = whole.blocks() if whole else as_blocks(sample)
            grids = split_blocks(blocks, delimiter, table.is_as_expected)
            table.survey(_below(header.line, grids), name)
        survey.files |= {name} if whole else set()
    table.settle(warn)
    for grid in _below(header.line, split_blocks(chain(as_blocks(sample), rest), delimiter)):
        if isinstance(grid, BadRow):
            yield grid
        elif (records := table.read(grid)).lines:
            yield records


def _below(line: int, grids: Iterable[Grid | BadRow]) -> Iterator[Grid | BadRow]:
    for grid in grids:
        if isinstance(grid, BadRow):
            if grid.line > line:
                yield grid
        elif grid.lines[0] > line:
            yield grid
        elif grid.lines[-1] > line:
            yield grid.only([number > line for number in grid.lines])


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
        survey: Survey,
        warn: Warn,
    ) -> None:
        self._names = names
        self._delimiter = delimiter
        self._headers = [header.cells] if len(names) > 1 else []  # joined files repeat theirs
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
        texts = _named(options.text, names)
        # Metres are read as numbers, whatever else is in their columns.
        axes = (options.lon, options.lat) if is_plane(options.crs) else ()
        metres = {name for name in names for axis in axes if axis and folded(axis) == folded(name)}
        numbers = _named(options.number, names) | (metres - texts)
        if both := sorted(texts & numbers):
            raise UnreadableFile(f"column {quoted(both[0])} is given to both --text and --number")
        judged = [
            () if name in texts else cells for name, cells in zip(names, columns, strict=True)
        ]
        try:
            styles = (
                [Style[options.decimal.upper()]] * len(names)
                if options.decimal
                else choose_styles(judged, delimiter)
            )
        except Ambiguous as error:
            raise UnreadableFile(str(error)) from None
        distinct = len(set(map(folded, names))) == len(names)
        self._readers = [
            CellReader(
                name,
                survey.columns[folded(name) if distinct else name],
                style,
                delimiter,
                warn,
                _CELLS_REMEMBERED // len(names),
            )
            for name, style in zip(names, styles, strict=True)
        ]
        for reader in self._readers:
            reader.is_text = reader.name in texts
            reader.is_named = reader.name in texts | numbers
        self._sample = [row for row in rows if self._is_data(row)]

    def survey(self, grids: Iterable[Grid | BadRow], file: str) -> None:
        """Look for a cell in each column that is not a number."""
        undecided = self._undecided()
        for grid in grids if undecided else ():
            if isinstance(grid, BadRow) or len(grid.columns) < len(self._names):
                continue
            for index, reader in list(undecided.items()):
                others = reader.survey(grid.columns[index])
                for at, cell in enumerate(grid.columns[index] if others else ()):
                    if cell in others and self._is_data(grid.row(at)):
                        reader.seen.text = cell, f" at {file}:{grid.lines[at]}"
                        del undecided[index]
                        break
            if not undecided:
                return

    def is_as_expected(self, block: Block) -> bool:
        """Whether a survey would learn nothing from it. This is quicker than splitting it."""
        mark = self._delimiter
        if mark not in _MARKS or len(self._names) > _MOST_COLUMNS_IN_A_PATTERN:
            return False
        expected = {index: reader.expected for index, reader in self._undecided().items()}
        cells = (expected.get(index, f"[^{mark}\n]*+") for index in range(len(self._names)))
        row, text = re.escape(mark).join(cells), "\n".join([*block.texts, ""])
        return '"' not in text and bool(re.fullmatch(f"(?:{row}\n)*+", text))

    def _undecided(self) -> dict[int, CellReader]:
        readers = enumerate(self._readers)
        return {index: one for index, one in readers if not one.is_named and not one.seen.text}

    def settle(self, warn: Warn) -> None:
        """Fix each column's type, and say where it may not be the one that is expected."""
        for index, reader in enumerate(self._readers):
            if reader.is_named or not (cause := reader.seen.first_text()):
                continue
            reader.is_text = True
            cell, place = cause
            why = reader.advice(cell)
            cells = [row.cells[index] for row in self._sample[:200] if row.cells[index]]
            is_padded = cell.isdecimal()  # a code such as 007, which nobody takes for a measure
            if not why and not is_padded and sum(map(is_number, cells)) * 2 > len(cells):
                why = f"is not a number; --number {quoted(reader.name)} leaves out such rows"
            if why:
                warn(f"column {quoted(reader.name)} stays text: {quoted(cell)}{place} {why}")
        # Better to stop before the first row than to send the rows that happen to be clear.
        if self._sample:
            records = Records([row.line for row in self._sample])
            self._values(list(zip(*(row.cells for row in self._sample), strict=False)), records)
            for index, error in sorted(records.faults.items()):
                if isinstance(error, Ambiguous):  # the others are reported when their turn comes
                    raise UnreadableFile(f"line {records.lines[index]}: {error}")

    def read(self, grid: Grid) -> Records:
        suspects = {index: grid.row(index) for index in self._suspects(grid)}
        if repeats := {row.line for row in suspects.values() if row.cells in self._headers}:
            return self.read(grid.only([line not in repeats for line in grid.lines]))
        records = Records(grid.lines)
        for index, row in suspects.items():
            if cause := self._fault(*row):
                records.faults[index] = ValueError(cause)
        if len(records.faults) == len(grid.lines):
            records.data = records.cells = [{}] * len(grid.lines)
        else:
            records.cells = ByColumn(dict(zip(self._names, grid.columns, strict=False)))
            records.data = ByColumn(self._values(grid.columns, records))
        return records

    def _suspects(self, grid: Grid) -> Iterable[int]:
        """The rows that may not be data. Their shape, or else their first cell, gives them away."""
        width, first = len(self._names), grid.columns[0]
        if not width <= len(grid.columns) <= self._max_cells or any(map(any, grid.columns[width:])):
            return range(len(first))
        odd = {cell for cell in set(first) if cell.lower() in _TOTALS or cell[:2] == "# "}
        odd.update(cells[0] for cells in self._headers if cells[0] in first)
        found = [index for index, cell in enumerate(first) if cell in odd] if odd else []
        if self._first_line in grid.lines:
            found.append(grid.lines.index(self._first_line))
        return found

    def _is_data(self, row: Fields) -> bool:
        return row.cells not in self._headers and not self._fault(*row)

    def _fault(self, line: int, cells: Sequence[str]) -> str | None:
        """Why a row is not one of data."""
        if len(cells) != len(self._names) and not self._fits(cells):
            if is_remark(cells):
                return _COMMENT
            found = f"{len(cells)} field{'s' * (len(cells) != 1)}"
            return f"the row has {found}, but there are {len(self._names)} columns"
        if line == self._first_line and self._is_second_header(cells):
            return "this looks like a row of units or headings, not data"
        if cells[0].lower() in _TOTALS and (0 in self._value_columns or "" in cells[:-1]):
            return "this looks like a row of totals, not data"
        if cells[0][:2] == "# " and 0 in self._value_columns:
            return _COMMENT
        return None

    def _fits(self, cells: Sequence[str]) -> bool:
        width = len(self._names)
        return len(cells) == width or (
            width < len(cells) <= self._max_cells and not any(cells[width:])
        )

    def _values(
        self, columns: Sequence[Sequence[str]], records: Records
    ) -> dict[str, Sequence[object]]:
        pairs = zip(self._readers, columns, strict=False)
        return {reader.name: reader.read(cells, records) for reader, cells in pairs}

    def _is_second_header(self, cells: Sequence[str]) -> bool:
        """Whether the row has words, and no values, where the rows below it have values."""
        words = sum(not NO_VALUE.fullmatch(cells[index]) for index in self._value_columns)
        # One word alone could be a value such as "offline", unless the rest of the row is blank.
        enough = words > 1 or (words == 1 and not cells[0])
        if len(cells) > 1 and not "".join(cells).strip("-"):  # a rule, or "no unit" throughout
            return True
        return enough and not has_values(cells) and not any(cell[:1].isdigit() for cell in cells)


def _named(given: Iterable[str], names: Sequence[str]) -> set[str]:
    """The columns that an option names, as the file spells them. `a,b` may be two."""
    columns = [
        Column(part.strip())
        for name in given
        for part in ([name] if Column(name).is_among(names) else name.split(","))
    ]
    try:
        return {column.spelling_in(names) for column in columns if names}
    except ValueError as error:
        raise UnreadableFile(str(error)) from None


def _holds_values(cells: Sequence[str]) -> bool:
    kinds = Counter(map(kind_of, cells))
    return kinds["number"] + kinds["time"] > kinds["text"]

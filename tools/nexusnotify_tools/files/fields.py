"""From lines to cells: delimiters and quoting."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, groupby, repeat
from operator import add
from typing import Any, NamedTuple
from unicodedata import normalize

from nexusnotify_tools.files.lines import Block, Line, as_blocks
from nexusnotify_tools.files.model import MAX_ROW_CHARS, MAX_ROW_LINES, BadRow

# Two delimiters that are not characters.
SPACES = "spaces"  # any run of spaces, as in columns that are lined up
WHOLE_LINE = "none"  # a table of one column

_CHARACTERS = {SPACES: " ", WHOLE_LINE: "\x1f"}
_WHITESPACE = " \t\v\f\x1c\x1d\x1e\x1f"  # of ASCII, within a line

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))


class Fields(NamedTuple):
    line: int
    cells: list[str]


class Grid(NamedTuple):
    """Rows that follow one another and have the same number of cells."""

    lines: Sequence[int]
    columns: list[list[str]]

    def row(self, index: int) -> Fields:
        return Fields(self.lines[index], [column[index] for column in self.columns])

    def only(self, keep: Sequence[object]) -> "Grid":
        columns = [list(compress(column, keep)) for column in self.columns]
        return Grid(list(compress(self.lines, keep)), columns)


class _Split(NamedTuple):
    """The rows of some lines, up to the first row whose quotes are wrong or still open."""

    lines: Sequence[int]
    widths: Iterable[int]
    cells: list[str]  # row after row
    lines_used: int
    lines_read: int  # with those of the row that failed
    wants_more: bool = False


def split_lines(lines: Iterable[Line | BadRow], delimiter: str) -> Iterator[Fields | BadRow]:
    """As `split_blocks`, but row by row, for a sample."""
    for grid in split_blocks(as_blocks(lines), delimiter):
        if isinstance(grid, BadRow):
            yield grid
        else:
            yield from map(Fields, grid.lines, map(list, zip(*grid.columns, strict=True)))


def split_blocks(
    blocks: Iterable[Block | BadRow], delimiter: str, skips: Callable[[Block], bool] | None = None
) -> Iterator[Grid | BadRow]:
    """Give the rows that are not blank, with their cells trimmed and in NFC form.

    A quote that is never closed costs only its own line: the lines that it swallowed are read
    again as rows. `skips` may turn down a block that has no quotes.
    """
    line = 0
    held: list[str] = []
    for block in chain(blocks, [None]):
        if isinstance(block, Block):
            if skips and not held and skips(block):
                continue
            line, held = block.line - len(held), held + block.texts
        while texts := held[:MAX_ROW_LINES]:
            split = _split(line, texts, delimiter)
            if not split.lines_used:
                limit = _limit_reached(texts[: split.lines_read])
                if split.wants_more and not limit and isinstance(block, Block):
                    break
                if delimiter in ("\t", WHOLE_LINE):  # as much TSV is written
                    split = _split_quoted(line, texts[:1], delimiter, csv.QUOTE_NONE)
                else:
                    how = limit or ", or has text after its quote"
                    yield BadRow(line, f"a quoted field is not closed{how}")
            yield from _grids(split)
            line += split.lines_used or 1
            del held[: split.lines_used or 1]
        if isinstance(block, BadRow):
            yield block


def _split(line: int, texts: list[str], delimiter: str) -> _Split:
    mark = _CHARACTERS.get(delimiter, delimiter)
    if '"' in (whole := mark.join(texts)):
        return _split_quoted(line, texts, delimiter, csv.QUOTE_MINIMAL)
    count = len(texts)
    lines: Sequence[int] = range(line, line + count)
    if delimiter == SPACES:
        texts = list(map(" ".join, map(str.split, texts)))
        whole = mark.join(texts)
    if not all(texts):  # or a file with a blank line after each row would have grids of one row
        lines, texts = list(compress(lines, texts)), list(filter(None, texts))
        whole = mark.join(texts)
    cells = whole.split(mark)
    if not whole.isascii() or any(space in whole for space in _WHITESPACE if space != mark):
        cells = _trimmed(cells, whole)
    widths = map(add, map(str.count, texts, repeat(mark)), repeat(1))
    return _Split(lines, widths, cells, count, count)


def _split_quoted(line: int, texts: list[str], delimiter: str, quoting: Any) -> _Split:
    lines, rows = [], []
    used = 0
    wants_more = False

    def feed() -> Iterator[str]:
        nonlocal wants_more
        for index, text in enumerate(texts):
            if delimiter == SPACES and index == used:
                yield (text.strip() if '"' in text else " ".join(text.split())) + "\n"
            else:
                yield text + "\n"
        wants_more = True

    reader = csv.reader(
        feed(),
        delimiter=_CHARACTERS.get(delimiter, delimiter),
        skipinitialspace=delimiter != " ",
        quoting=quoting,
        strict=True,
    )
    with suppress(csv.Error):
        for row in reader:
            if row:
                lines.append(line + used)
                rows.append(row)
            used = reader.line_num
    cells = _trimmed(chain.from_iterable(rows), "".join(texts[:used]))
    return _Split(lines, map(len, rows), cells, used, reader.line_num, wants_more)


def _trimmed(cells: Iterable[str], whole: str) -> list[str]:
    if not whole.isascii():
        cells = map(partial(normalize, "NFC"), cells)
    return list(map(str.strip, cells))


def _grids(split: _Split) -> Iterator[Grid]:
    row = start = 0
    for width, run in groupby(split.widths):
        count = len(list(run))
        end = start + count * width
        columns = [split.cells[first:end:width] for first in range(start, start + width)]
        grid = Grid(split.lines[row : row + count], columns)
        if not any(map(all, columns)):
            grid = grid.only(list(map(any, zip(*columns, strict=True))))
        if grid.lines:
            yield grid
        row, start = row + count, end


def _limit_reached(texts: list[str]) -> str:
    if len(texts) >= MAX_ROW_LINES:
        return f" within the limit of {MAX_ROW_LINES:,} lines"
    if len(texts) > 1 and len("\n".join(texts)) >= MAX_ROW_CHARS:
        return f" within the limit of {MAX_ROW_CHARS:,} characters"
    return ""

"""From lines to lists of cells: delimiters and quoting."""

import csv
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nexusnotify_tools.files.lines import Line
from nexusnotify_tools.files.model import MAX_ROW_CHARS, MAX_ROW_LINES, BadRow

# Two delimiters that are not characters.
SPACES = "spaces"  # any run of spaces, as in columns that are lined up
WHOLE_LINE = "none"  # a table of one column

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))


class Fields(NamedTuple):
    line: int
    cells: list[str]


def split_lines(lines: Iterable[Line | BadRow], delimiter: str) -> Iterator[Fields | BadRow]:
    """Give each row that is not blank, with its cells trimmed and in NFC form.

    A quote that is never closed costs only its own line: the lines that it swallowed are read
    again as rows.
    """
    source = iter(lines)
    again: deque[Line | BadRow] = deque()
    taken: list[Line | BadRow] = []  # the further lines of a row with line breaks in its quotes
    feed: list[str] = []
    text = ""

    def texts() -> Iterator[str]:
        size = 0
        while True:
            if feed:
                yield feed.pop()
                continue
            size = size if taken else len(text)
            if size >= MAX_ROW_CHARS or len(taken) >= MAX_ROW_LINES - 1:
                return
            if not (more := again.popleft() if again else next(source, None)):
                return
            taken.append(more)
            if isinstance(more, BadRow):
                return
            size += len(more[1])
            yield more[1] + "\n"

    reader = _reader(texts(), delimiter)
    while item := again.popleft() if again else next(source, None):
        if isinstance(item, BadRow):
            yield item
            continue
        number, text = item
        if delimiter == SPACES:
            text = text.strip() if '"' in text else " ".join(text.split())
        feed.append(text + "\n")
        try:
            cells = next(reader)
        except csv.Error:
            cause = _unclosed(text, taken)
            again.extendleft(reversed(taken))
            taken.clear()
            reader = _reader(texts(), delimiter)
            if delimiter not in ("\t", WHOLE_LINE):
                yield BadRow(number, cause)
                continue
            cells = next(_reader([text], delimiter, csv.QUOTE_NONE))  # as much TSV is written
        if taken or not text.isascii():
            cells = [unicodedata.normalize("NFC", cell) for cell in cells]
            taken.clear()
        cells = list(map(str.strip, cells))
        if any(cells):
            yield Fields(number, cells)


def _reader(
    texts: Iterable[str], delimiter: str, quoting: Any = csv.QUOTE_MINIMAL
) -> Iterator[list[str]]:
    return csv.reader(
        texts,
        delimiter={SPACES: " ", WHOLE_LINE: "\x1f"}.get(delimiter, delimiter),
        skipinitialspace=delimiter != " ",
        quoting=quoting,
        strict=True,
    )


def _unclosed(text: str, taken: list[Line | BadRow]) -> str:
    if len(taken) >= MAX_ROW_LINES - 1:
        return f"a quoted field is not closed within the limit of {MAX_ROW_LINES:,} lines"
    if taken and len(text) + sum(len(line[1]) + 1 for line in taken) >= MAX_ROW_CHARS:
        return f"a quoted field is not closed within the limit of {MAX_ROW_CHARS:,} characters"
    return "a quoted field is not closed, or has text after its quote"

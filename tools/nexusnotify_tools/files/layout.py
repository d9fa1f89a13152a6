"""Works out a table's delimiter and header from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from nexusnotify.limits import quoted
from nexusnotify_tools.files.fields import SPACES, WHOLE_LINE, Fields, split_lines
from nexusnotify_tools.files.lines import Line
from nexusnotify_tools.files.model import BadRow, UnreadableFile
from nexusnotify_tools.files.numbers import NO_VALUE, is_number

# In order of preference: commas turn up inside cells far more often than tabs or semicolons do.
_DELIMITERS = ("\t", ";", ",", "|")
_ROWS_COMPARED = 200
_MAX_ROWS_ABOVE_HEADER = 50
_DATE_OR_CLOCK = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b|\d{4}-\d\d-\d\dT|\d\d?:\d\d")
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d")


def kind_of(cell: str) -> str:
    """One of "blank", "number", "time" and "text"."""
    if not cell:
        return "blank"
    if is_number(cell):
        return "number"
    return "time" if _DATE_OR_CLOCK.match(cell) else "text"


def has_values(cells: Iterable[str]) -> bool:
    """Whether any cell is a number or a time, which names seldom are."""
    return any(kind_of(cell) in ("number", "time") for cell in cells)


def used_width(cells: Sequence[str]) -> int:
    """The number of cells, less the blank ones at the end."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def is_remark(cells: Sequence[str]) -> bool:
    """Whether a row starts as a comment does, or is the fence around a pasted block."""
    return cells[0].startswith(("#", "//", "```"))


def find_delimiter(sample: Sequence[Line | BadRow], width: int | None) -> str:
    """The delimiter that splits the most rows alike: into `width` cells, if that is known."""
    if width == 1:
        return WHOLE_LINE
    if width is None:
        _refuse_late_header(sample)

    splits = {
        delimiter: list(islice(split_lines(sample, delimiter), _ROWS_COMPARED))
        for delimiter in (*_DELIMITERS, " ", SPACES)
    }
    tables = {
        delimiter: [row for row in rows if isinstance(row, Fields)]
        for delimiter, rows in splits.items()
    }
    if width:
        fits = {
            delimiter: sum(used_width(row.cells) <= width <= len(row.cells) for row in rows)
            for delimiter, rows in tables.items()
        }
        best = max(fits, key=fits.__getitem__)
        if fits[best] or not tables[best]:
            return best
        found = find_delimiter(sample, None)
        count = len(tables[found][0].cells) if tables.get(found) else 1
        raise UnreadableFile(
            f"--columns names {width} columns, but the first row has {count} (see also --delimiter)"
        )

    agreeing = {
        delimiter: _agreeing_rows(rows) / (len(splits[delimiter]) or 1)
        for delimiter, rows in tables.items()
    }
    best = max(_DELIMITERS, key=agreeing.__getitem__)
    if agreeing[best]:
        return best
    # Spaces also part the words of a single column, so ask for more: a full table, with values.
    fitting = []
    for delimiter in (" ", SPACES):
        remarks = sum(is_remark(row.cells) for row in tables[delimiter][:-1])
        needed = 0.9 * (1 - remarks / (len(splits[delimiter]) or 1))
        if agreeing[delimiter] >= needed and has_values(tables[delimiter][-1].cells):
            rows = tables[delimiter]
            fitting.append((has_values(rows[find_header(rows)].cells), delimiter))
    return min(fitting)[1] if fitting else WHOLE_LINE  # one that gives a header comes first


def _refuse_late_header(sample: Sequence[Line | BadRow]) -> None:
    """Raise if a table starts below so long a preamble that this would be taken for the table."""
    for delimiter in _DELIMITERS:
        rows = (row for row in split_lines(sample, delimiter) if isinstance(row, Fields))
        for above, row in enumerate(rows):
            if used_width(row.cells) == 1 or is_remark(row.cells):
                continue
            if above < _MAX_ROWS_ABOVE_HEADER:
                return
            if _could_head(row.cells, list(islice(rows, 20)), 0):
                raise UnreadableFile(
                    f"line {row.line} looks like the header, but {above:,} rows are above it; "
                    f"the limit is {_MAX_ROWS_ABOVE_HEADER - 1} (remove them, or give --delimiter "
                    "none if they are data)"
                )
            break


def _agreeing_rows(rows: Sequence[Fields]) -> int:
    """How many rows have the commonest number of cells, if the header is split at all."""
    if not rows or len(rows[find_header(rows)].cells) == 1:
        return 0
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values())


def find_header(rows: Sequence[Fields]) -> int:
    """The index of the header: the first row, unless a title or export details stand above it."""
    header = 0
    most_names = 0
    for index, row in enumerate(rows[:_MAX_ROWS_ABOVE_HEADER]):
        # A blank first name is the index column of a data frame, and counts as a name.
        names = sum(map(bool, row.cells)) + (not row.cells[0])
        below = rows[index + 1 : index + 21]
        if index == header + 1 and (
            _is_aside(rows[header].cells, below or [row])
            or _comments_on(rows[header].cells, row.cells, below)
        ):
            header, most_names = index, names
        elif index and names > most_names and _could_head(row.cells, below, most_names):
            header = index
        most_names = max(most_names, names)
    return header


def _is_aside(cells: Sequence[str], below: Sequence[Fields]) -> bool:
    """A comment, or a line such as `Exported:,2024-03-01`. But `#id,name` can be a header."""
    if cells[0].endswith(":") and used_width(cells) <= 2 and not cells[-1].endswith(":"):
        return len(cells) > 1
    if cells[0].startswith("```"):
        return True
    return is_remark(cells) and all(
        len(row.cells) != len(without_mark(cells, [row])) for row in below[-3:]
    )


def without_mark(cells: Sequence[str], below: Sequence[Fields]) -> list[str]:
    """Between spaces, the `#` of a header such as `# time lat lon` is a cell, but no column."""
    is_spare = cells[0] == "#" and below and len(below[-1].cells) == len(cells) - 1
    return list(cells[1:] if is_spare else cells)


def _comments_on(cells: Sequence[str], following: Sequence[str], below: Sequence[Fields]) -> bool:
    """A comment may have as many commas as the table. Then another, or the header, follows it."""
    if (cells[0] == "#" and without_mark(cells, below) != cells) or cells[0].startswith("# "):
        return following[0].startswith(cells[0][:2]) or _could_head(following, below, 0)
    # `#id,state` is more often the header itself, so what follows must be plainly names.
    if not cells[0].startswith("#") or is_remark(following) or not _could_head(following, below, 0):
        return False
    above_values = [
        name
        for index, name in enumerate(following)
        if has_values(row.cells[index] for row in below if index < len(row.cells))
    ]
    are_names = not any(map(NO_VALUE.fullmatch, above_values))
    return are_names and len(set(above_values)) == len(above_values) > 1


def _could_head(cells: Sequence[str], below: Sequence[Fields], names_above: int) -> bool:
    if has_values(cell for cell in cells if not _YEAR.fullmatch(cell)):
        return False
    if sum(len(row.cells) >= used_width(cells) for row in below) * 2 <= len(below):
        return False
    # In a table of words any row could be a header, so only a lone title gives way.
    return names_above == 1 or any(has_values(row.cells) for row in below)


def refuse_data_as_header(header: Fields, below: Sequence[Fields]) -> None:
    """Raise if the row is more of the data, which would otherwise be lost and misname the rest."""
    numbers = [cell for cell in header.cells if kind_of(cell) == "number"]
    numbered = (  # as in `country,2023,2024` and `id,1,2,3`
        all(_YEAR.fullmatch(cell) for cell in numbers)
        or (
            len(numbers) > 2
            and all(cell.isdecimal() for cell in numbers)
            and all(int(b) == int(a) + 1 for a, b in pairwise(numbers))
        )
    ) and kind_of(header.cells[0]) != "number"
    for index, cell in enumerate(header.cells):
        kind = kind_of(cell)
        if kind == "time" or (kind == "number" and not numbered):
            kinds = {kind_of(row.cells[index]) for row in below if index < len(row.cells)}
            if kind in kinds or not below:
                raise UnreadableFile(
                    f"line {header.line} holds {quoted(cell)}, so it looks like data, not a "
                    f"header; name the {len(header.cells)} columns with --columns NAME,NAME,..."
                )

"""Records in batches, so that the work on them is done a column at a time.

A batch holds only what has arrived, so no row of a pipe waits for a later one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import repeat
from typing import Any, TypeVar

from nexusnotify_tools.files.model import BadRow, Record, Row, Rows, UnreadableFile, in_part

T = TypeVar("T")

_MOST_GROUPED = 500


class Records:
    """Each field of `Record` as a column. `faults` has the cause for each bad row, by its index."""

    def __init__(self, lines: Sequence[int], data: Sequence[Any] = ()) -> None:
        self.lines = lines
        self.data = data
        self.faults: dict[int, ValueError] = {}
        self.columns: Mapping[str, Sequence[str]] = {}  # the cells of a table
        self.parts: Sequence[str] = [""] * len(lines)
        self.locations: Sequence[Any] = [None] * len(lines)
        self.keys: Sequence[str | None] = [None] * len(lines)
        self.times: Sequence[str | None] = [None] * len(lines)

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        made = cls([record.line for record in records])
        if records:
            _, made.data, made.cells, made.parts, made.locations, made.keys, made.times = zip(
                *records, strict=True
            )
        return made

    @cached_property
    def cells(self) -> Sequence[Mapping[str, Any]]:
        return as_dicts(self.columns) if self.columns else self.data

    def __iter__(self) -> Iterator[Record | BadRow]:
        fields = self.data, self.cells, self.parts, self.locations, self.keys, self.times
        return iter(self._with_faults(list(map(Record, self.lines, *fields))))

    def each(self, read: Callable[..., T], *columns: Sequence[Any], bad: Any = None) -> list[T]:
        """Call `read` for each row that is still good. If it raises ValueError, the row is bad.

        A bad row gets the value `bad`.
        """
        values: list[T] = []
        for end in (*sorted(self.faults), len(self.lines)):
            start = len(values)
            results = map(read, *[column[start:end] for column in columns])
            while len(values) < end:
                try:
                    values += results  # it keeps those before an error, and `map` goes on after it
                    break
                except ValueError as error:
                    self.faults[len(values)] = error.with_traceback(None)
                    values.append(bad)
            values.append(bad)
        values.pop()
        return values

    def rows(self, events: Sequence[str], times: Iterable[datetime | None] = repeat(None)) -> Rows:
        fields = self.lines, events, self.data, self.keys, times, self.locations, self.parts
        # As `Row._make` does, but with no call in Python for each.
        return self._with_faults(list(map(tuple.__new__, repeat(Row), zip(*fields, strict=False))))

    def _with_faults(self, rows: list[Any]) -> list[Any]:
        """Put a BadRow in the place of each bad row."""
        for index, cause in self.faults.items():
            rows[index] = BadRow(self.lines[index], in_part(self.parts[index], cause))
        return rows


def as_dicts(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    rows = zip(*columns.values(), strict=True)
    return list(map(dict, map(zip, repeat(tuple(columns)), rows)))


def grouped(items: Iterable[Record | BadRow | None]) -> Iterator[Records | BadRow]:
    """For a format that is read a record at a time. It gives None before it waits for input."""
    group: list[Record] = []
    failure = None
    try:
        for item in items:
            if isinstance(item, Record):
                group.append(item)
                if len(group) < _MOST_GROUPED:
                    continue
            if group:
                yield Records.of(group)
                group = []
            if isinstance(item, BadRow):
                yield item
    except UnreadableFile as error:
        failure = error  # the records before it still go
    if group:
        yield Records.of(group)
    if failure:
        raise failure

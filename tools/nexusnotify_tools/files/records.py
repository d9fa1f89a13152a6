"""Records in batches, so that the work on them is done a column at a time.

A batch holds only what has arrived, so no row of a pipe waits for a later one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby, repeat
from typing import Any, NamedTuple, TypeVar

from nexusnotify_tools.files.model import BadRow, Record, Row, UnreadableFile, in_part

T = TypeVar("T")

_MOST_GROUPED = 500


class ByColumn(Sequence[dict[str, Any]]):
    """A table's rows as dicts, which are made only for whoever asks for them."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: Any) -> Any:
        taken = {name: column[index] for name, column in self.columns.items()}
        return ByColumn(taken) if isinstance(index, slice) else taken

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = zip(*self.columns.values(), strict=True)
        return map(dict, map(zip, repeat(tuple(self.columns)), rows))


class Records:
    """Each field of `Record` as a column. `faults` has the cause for each bad row, by its index."""

    def __init__(self, lines: Sequence[int], data: Sequence[Any] = ()) -> None:
        self.lines = lines
        self.data = self.cells = data
        self.faults: dict[int, ValueError] = {}
        self.numbers: dict[str, Sequence[Any]] = {}  # a table's columns that are plain numbers
        self.parts: Sequence[str] = [""] * len(lines)
        nothing = [None] * len(lines)
        self.locations: Sequence[Any] = nothing
        self.keys: Sequence[str | None] = nothing
        self.times: Sequence[str | None] = nothing

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        made = cls([record.line for record in records])
        if records:
            _, made.data, made.cells, made.parts, made.locations, made.keys, made.times = zip(
                *records, strict=True
            )
        return made

    @property
    def columns(self) -> Mapping[str, Sequence[str]]:
        """The cells, if these are the rows of a table."""
        return self.cells.columns if isinstance(self.cells, ByColumn) else {}

    def __iter__(self) -> Iterator[Record | BadRow]:
        fields = self.data, self.cells, self.parts, self.locations, self.keys, self.times
        for index, record in enumerate(map(Record, self.lines, *fields)):
            yield self._bad_row(index) if index in self.faults else record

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

    def rows(
        self, events: Sequence[str], times: Sequence[datetime | None], has_points: bool = False
    ) -> Iterator["Rows | BadRow"]:
        """Each run of good rows, and each bad one."""
        rows = Rows(
            self.lines, events, self.data, self.keys, times, self.locations, self.parts, has_points
        )
        start = 0
        for end in sorted(self.faults):
            if end > start:
                yield rows.cut(start, end)
            yield self._bad_row(end)
            start = end + 1
        if start < len(self.lines):
            yield rows.cut(start, None) if start else rows

    def _bad_row(self, index: int) -> BadRow:
        return BadRow(self.lines[index], in_part(self.parts[index], self.faults[index]))


class Rows(NamedTuple):
    """Each field of `Row` as a column."""

    lines: Sequence[int]
    events: Sequence[str]
    data: Sequence[Any]
    keys: Sequence[str | None]
    times: Sequence[datetime | None]
    locations: Sequence[Any]
    parts: Sequence[str]
    has_points: bool = False  # each location is None, or a longitude and a latitude

    def cut(self, start: int, end: int | None) -> "Rows":
        columns: list[Any] = [column[start:end] for column in self[:-1]]
        return Rows._make([*columns, self.has_points])

    def one_by_one(self) -> Iterator[Row]:
        return map(Row, *self[:-1])


Batch = list[Rows | BadRow]  # what has arrived together


def rows_of(batch: Batch) -> Iterator[Row | BadRow]:
    for run in batch:
        yield from [run] if isinstance(run, BadRow) else run.one_by_one()


def batch_of(rows: Iterable[Row | BadRow]) -> Batch:
    batch: Batch = []
    for is_bad, run in groupby(rows, lambda row: isinstance(row, BadRow)):
        items: list[Any] = list(run)
        batch += items if is_bad else [Rows._make([*zip(*items, strict=True), False])]
    return batch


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
            yield Records.of(group)  # even if empty, so that the caller is never kept for long
            group = []
            if isinstance(item, BadRow):
                yield item
    except UnreadableFile as error:
        failure = error  # the records before it still go
    if group:
        yield Records.of(group)
    if failure:
        raise failure

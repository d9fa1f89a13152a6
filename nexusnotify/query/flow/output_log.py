"""What a query's leader is about to publish, as its standby keeps it.

The leader publishes a row only once the standby has it. So the standby can carry the same source
on, with the same numbers, and subscribers' cursors drop what they have had.
"""

from collections import defaultdict, deque
from typing import Any

from nexusnotify.limits import MIB
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.flow import messaging
from nexusnotify.query.flow.pieces import row_from_data
from nexusnotify.query.flow.results import ResultTable
from nexusnotify.query.flow.worker import TaskContext
from nexusnotify.query.rows import Row
from nexusnotify.tasks import now

_TAIL_BYTES = 16 * MIB


class OutputLog:
    """`era` says which source it is of. In place of a row, a reason stands for a gap."""

    def __init__(self, era: int, rows: int, positions: dict[str, int], retention_s: float) -> None:
        self.era = era
        self.head = 0
        self.rows = rows  # in every era
        self.positions = positions
        self.tables: dict[str, ResultTable] = defaultdict(ResultTable)  # by fragment
        self._tail: deque[tuple[float, int, bytes]] = deque()
        self._size_bytes = 0
        self._retention_s = retention_s

    def entry(self, rows: list[Row | str], moved: dict[str, int], gone: list[str]) -> Any:
        return len(rows), pack(rows), sum(type(row) is str for row in rows), moved, gone

    def apply(
        self, count: int, rows: bytes, gaps: int, moved: dict[str, int], gone: list[str]
    ) -> None:
        self.head += count
        self.rows += count - gaps
        self.positions.update(moved)
        for lane in gone:
            self.positions.pop(lane, None)
        if count:
            self._tail.append((now(), count, rows))
            self._size_bytes += len(rows)
        tail, horizon = self._tail, now() - self._retention_s
        while len(tail) > 1 and (self._size_bytes > _TAIL_BYTES or tail[0][0] < horizon):
            self._size_bytes -= len(tail.popleft()[2])

    def tail(self) -> list[Row | str]:
        rows = (row for _, _, packed in self._tail for row in unpack(packed))
        return [row if type(row) is str else row_from_data(row) for row in rows]

    def snapshot(self) -> Any:
        tail = [entry[1:] for entry in self._tail]
        return self.era, self.head, self.rows, self.positions, tail, self.save_tables()

    def save_tables(self, most: int | None = None) -> dict[str, Any]:
        """All of them, or up to so many of the latest windows."""
        tables = self.tables
        return {name: one.save(most and most // len(tables)) for name, one in tables.items()}

    def apply_tables(self, changes: dict[str, Any]) -> None:
        for name, (horizon, entries) in changes.items():
            self.tables[name].apply(horizon, entries)

    @classmethod
    def of(cls, snapshot: Any, retention_s: float) -> "OutputLog":
        era, head, total, positions, tail, tables = snapshot
        output = cls(era, 0, positions, retention_s)
        for count, rows in tail:
            output.apply(count, rows, 0, {}, [])
        output.head, output.rows = head, total
        output.apply_tables(tables)
        return output


def events_of(deployment: str, term: int) -> tuple[str, str]:
    """Those of the entries, and of their acknowledgements."""
    prefix = messaging.PREFIX + deployment
    return f"{prefix}/log/{term}", f"{prefix}/kept/{term}"


class Standby:
    def __init__(self, deployment: str, term: int, context: TaskContext) -> None:
        self.term = term
        self.output: OutputLog | None = None
        self._entries, self._kept = events_of(deployment, term)
        self._context = context

    async def run(self) -> None:
        context, assembler, expected = self._context, messaging.Assembler(), 0
        entries = await context.receiver.subscribe(self._entries, start="retained", on_gap=id)
        source = context.new_source(None, 0, 0, self._kept)
        try:
            async with entries:
                async for one in entries:
                    message = assembler.take(one)
                    if message and message[0] == expected:
                        if self.output:
                            entry, changes = message[1]
                            self.output.apply(*entry)
                            self.output.apply_tables(changes)
                        else:
                            self.output = OutputLog.of(message[1], context.retention_s)
                        await source.publish(self._kept, expected)
                        expected += 1
        finally:
            await source.abandon()

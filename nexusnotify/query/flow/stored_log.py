"""A leader's output log in its node's journal, so that it outlasts a stop of every node.

A row is published only once the disk has its entry. So the next leader can carry the same source
on, as a standby would.
"""

import asyncio
import enum
from typing import Any, NamedTuple

from nexusnotify.client.publishing.uplink import Identity
from nexusnotify.errors import StorageError
from nexusnotify.limits import MIB
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.flow import messaging
from nexusnotify.query.flow.output_log import OutputLog
from nexusnotify.query.flow.worker import TaskContext
from nexusnotify.tasks import now
from nexusnotify.wire.messages import is_on_disk

VERSION = 1
_LEAST_BYTES_PER_SNAPSHOT = 4 * MIB
_SNAPSHOTS_PER_RETENTION = 4
_LOCAL_SYNC_S = 0.25
_EVICTED = ("expired", "overrun")  # the oldest go first, so those gaps hide no later entry

Trail = dict[int, tuple[int, int]]


class State(enum.IntEnum):
    LIVE = 0
    ENDED = 1
    UNCONFIRMED = 2  # rows are being published although the disks have not confirmed their entries


class _Message(NamedTuple):
    version: int
    term: int
    serial: int  # 0 for a snapshot, and counting on from that
    state: int
    trail: list[tuple[int, int, int]]
    body: bytes


class Recovered(NamedTuple):
    output: OutputLog
    term: int
    state: State
    is_whole: bool
    trail: Trail  # where the journals have the rows


class StoredLog:
    def __init__(self, event: str, output: OutputLog, rows: Identity, context: TaskContext) -> None:
        """`rows` is of the source that publishes them."""
        self._event, self._output, self._rows, self._context = event, output, rows, context
        self._source = context.new_source(None, 0, 0, event)
        self._state = State.LIVE
        self._term = self._serial = self._bytes_left = 0
        self._snapshot_due_at = 0.0
        self._trail: Trail = {}

    async def begin(self, term: int) -> None:
        self._term = term
        await self._snapshot()
        await self._sync()

    async def add(self, change: object, *, has_rows: bool) -> None:
        """The output log has it already."""
        await (self._send(pack(change)) if self._bytes_left > 0 else self._snapshot())
        if has_rows:
            await self._sync()

    async def tend(self) -> None:
        """Renew the snapshot before it is evicted, and note which rows need not be sent again."""
        if now() >= self._snapshot_due_at:
            await self._snapshot()
        elif self._trail != self._rows.trail:
            await self._send(b"")

    async def end(self) -> None:
        """Before the rows' source ends, since nobody may carry that on afterwards."""
        self._state = State.ENDED
        await self._send(b"")
        await self._source.flush()

    async def abandon(self) -> None:
        await self._source.abandon()

    async def _snapshot(self) -> None:
        body, self._serial = pack(self._output.snapshot()), 0
        await self._send(body)
        self._bytes_left = max(_LEAST_BYTES_PER_SNAPSHOT, 4 * len(body))
        self._snapshot_due_at = now() + self._context.reach_s() / _SNAPSHOTS_PER_RETENTION

    async def _send(self, body: bytes) -> None:
        self._trail = dict(self._rows.trail)
        trail = [(journal, *at) for journal, at in self._trail.items() if is_on_disk(journal)]
        message = VERSION, self._term, self._serial, int(self._state), trail, body
        self._serial, self._bytes_left = self._serial + 1, self._bytes_left - len(body)
        await messaging.send(self._source, self._event, message)

    async def _sync(self) -> None:
        """With too few nodes for the copies, rows go on, and the next leader reports a gap."""
        try:
            await self._source.flush()
            state = State.LIVE
        except StorageError:
            state = State.UNCONFIRMED
        if state is not self._state:
            self._state = state
            await self._send(b"")
            await asyncio.sleep(_LOCAL_SYNC_S)


async def recover(event: str, context: TaskContext) -> Recovered | None:
    """The latest term's log that the cluster's disks have."""
    history, assembler = context.receiver.history(event, on_gap=id), messaging.Assembler()
    messages: list[_Message] = []
    writer, is_whole = "", True
    async for one in history:
        found: Any = assembler.take(one)
        if not found or found[0] != VERSION:
            continue
        message = _Message(*found)
        if not message.serial and (not messages or message.term >= messages[0].term):
            messages, writer, is_whole = [message], one.source, True
        elif one.source == writer:
            is_whole &= message.serial == len(messages)
            messages += [message] * is_whole
    if not messages:
        return None
    output, last = OutputLog.of(unpack(messages[0].body), context.retention_s), messages[-1]
    for entry, changes in (unpack(one.body) for one in messages[1:] if one.body):
        output.apply(*entry)
        output.apply_tables(changes)
        await asyncio.sleep(0)
    is_whole &= all(gap.reason.startswith(_EVICTED) for gap in history.gaps)
    trail = {journal: (position, seq) for journal, position, seq in last.trail}
    return Recovered(output, last.term, State(last.state), is_whole, trail)

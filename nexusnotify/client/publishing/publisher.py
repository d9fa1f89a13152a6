"""What lies behind a `NotificationSource`: it fills the buffer, and keeps a node supplied."""

import asyncio
import contextlib
import math

from nexusnotify.client.connection import Connection
from nexusnotify.client.publishing.descriptions import Description
from nexusnotify.client.publishing.outbox import Outbox
from nexusnotify.client.publishing.repertoire import Repertoire
from nexusnotify.client.publishing.uplink import Identity, Uplink
from nexusnotify.client.seeking import Seeker
from nexusnotify.errors import (
    BufferFull,
    Closed,
    LimitExceeded,
    NodeUnreachable,
    Timeout,
)
from nexusnotify.limits import size_text
from nexusnotify.model import FlushResult
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import Later, Soon, deadline_in, log, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome
from nexusnotify.wire.places import Location

Row = tuple[str, bytes, int, str | None, dict[str, str] | None, float | None, Location | None, int]

# How long a source with nothing to lose waits for a node that will take its end marker.
_END_PATIENCE_S = 1.0
_WARN_AFTER_S = 10.0
_BURST_S = 0.0003
_BURST_DELAY_S = 0.001


class Publisher:
    def __init__(
        self,
        seeker: Seeker,
        name: str,
        buffer_bytes: int,
        hold_s: float,
        never_waits: bool,
        connect_timeout_s: float | None,
    ) -> None:
        self.identity = Identity(seeker.environment.rng.randbytes(32), name, hold_s)
        self.outbox = Outbox(buffer_bytes, hold_s)
        self.repertoire = Repertoire(self.identity, self.outbox)
        self.closing = False
        self.is_threaded = False  # other threads add the rows
        self.connection = Connection(seeker, connect_timeout_s, self._attach)
        self.connection.on_abandoned = self._warn_of_unsent
        self._never_waits = never_waits
        self._uplink: Uplink | None = None
        self._seal_soon = Soon(self.send_unless_in_burst)
        self._seal_later = Later(self._send_open_batch, _BURST_DELAY_S)
        self._sealed_at = -math.inf
        self._line = asyncio.Lock()
        self._waiting = 0
        self._flushed = 0
        self._result = FlushResult(0, 0)
        self._retention_s = NodeSettings.retention
        self._timer: asyncio.TimerHandle | None = None

    def check_open(self) -> None:
        if self.closing:
            raise Closed("the source is closed (make a new one)")
        self.connection.check()

    async def put(self, row: Row, timeout_s: float | None) -> None:
        """Add a row that does not fit the open batch, or whose event is new."""
        self.check_open()
        event, size_bytes, outbox = row[0], row[-1], self.outbox
        with outbox.lock:
            if size_bytes <= outbox.room:
                self.note_event(event)
                if not outbox.values:
                    self.begin_batch()
                outbox.add(*row)
                return
        sealed = self.seal()
        if self._waiting or not outbox.make_room(size_bytes, by_force=self._never_waits):
            await self._wait_for_room(size_bytes, timeout_s)
        self.note_event(event)
        with outbox.lock:
            outbox.open(size_bytes)
            outbox.begun_at = now()
            outbox.add(*row)
            if self._waiting:
                outbox.room = 0  # nobody may slip in ahead of those who wait
        try:
            if sealed:
                # A full frame: let acknowledgements and other tasks in, but keep the next one open.
                self._seal_soon.cancel()
                await asyncio.sleep(0)
        finally:
            if not self.closing:
                self._seal_soon()

    def note_event(self, event: str) -> None:
        if event not in self.repertoire.events:
            retired = self.repertoire.add(event, self.connection.seeker.credentials.grant)
            if retired and self._uplink:
                self._uplink.unadvertise(retired)

    def begin_batch(self) -> None:
        """The open batch is about to get its first row."""
        self.check_open()
        outbox, time = self.outbox, now()
        outbox.is_lone = outbox.last_count == 1 and time - outbox.begun_at > _BURST_S
        outbox.begun_at = time
        self._seal_soon()

    def send_lone_row(self) -> None:
        """In a trickle, waiting for the end of the turn would only add to the latency."""
        self._seal_soon.cancel()
        self._send_open_batch()

    def seal(self) -> bool:
        return self.outbox.seal(now(), self._send)

    def send_unless_in_burst(self) -> None:
        """A thread's burst spans many turns of the loop, and would leave a row at a time."""
        if self.is_threaded and self.outbox.begun_at - self._sealed_at < _BURST_S:
            self._seal_later()
        else:
            self._send_open_batch()

    async def advertise(self, event: str, description: Description, local: bool) -> None:
        self.check_open()
        self.seal()  # what is published already keeps its frame and units
        repertoire = self.repertoire
        repertoire.check_local(event, local)
        was_known, description = event in repertoire.events, repertoire.widened(event, description)
        self.note_event(event)
        if local and event not in self.identity.local:
            self.identity.local[event] = None
            if self._uplink:
                self._uplink.keep_local([event])
        repertoire.advertise(event, description)
        listing = m.Advertise([event], description.offer, reach=description.reach)
        try:
            await self.connection.ask(
                lambda: self._uplink and self._uplink.counted(listing),
                type(None),
                self.connection.timeout_s,
            )
        except (LimitExceeded, NodeUnreachable):
            if not was_known:
                repertoire.forget(event)
            raise

    async def unadvertise(self, event: str) -> None:
        self.check_open()
        self.seal()
        if event in self.repertoire.events:
            self.repertoire.forget(event)
            # With no link there is nothing to undo: the next node is told only what is left.
            with contextlib.suppress(NodeUnreachable):
                await self.connection.ask(m.Unadvertise([event]), type(None), 0)

    async def flush(self, timeout_s: float | None) -> FlushResult:
        self.connection.check()
        self.seal()
        position = self.outbox.log.head
        patience_s = self.connection.timeout_s if timeout_s is None else None
        limit = asyncio.timeout(timeout_s)
        try:
            async with limit:
                tally = await self.connection.ask(m.Flush(position), m.Tally, patience_s)
        except TimeoutError:
            if not limit.expired():
                raise
            if not self.connection.connected:
                raise self.connection.unreachable(timeout_s or 0) from None
            raise Timeout(
                f"receivers had not taken all {position:,} notifications within {timeout_s:g} s; "
                "they are still on their way (allow more time, or flush again)"
            ) from None
        self._flushed = max(self._flushed, position)
        return self.identity.overruns.result(tally, position)

    async def close(self, timeout_s: float | None) -> FlushResult:
        """A second call waits for the first, and gives its result but not its error."""
        if self.closing:
            while not self.connection.closed:
                await self.connection.changed.wait()
            return self._result
        self.closing = True
        self.connection.changed.notify()
        try:
            self._result = await self._finish(timeout_s)
            return self._result
        finally:
            self._seal_soon.cancel()
            self._seal_later.cancel()
            if self._timer:
                self._timer.cancel()
            self.outbox.discard()
            await self.connection.close()

    async def _finish(self, timeout_s: float | None) -> FlushResult:
        self.seal()
        head, connection = self.outbox.log.head, self.connection
        result = None
        if self._unsafe() or connection.connected:
            try:
                result = await self.flush(timeout_s)
            except Timeout as error:
                # A node that has the log keeps it for the receivers that are behind.
                taken = connection.connected and self._uplink and self._uplink.accepted >= head
                if self._unsafe() and not taken:
                    lost = f"{self._unsafe():,} of {head:,} notifications may not have arrived"
                    raise type(error)(f"{lost}: {error}") from None
        if self.identity.attachments:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(NodeSettings.heartbeat + _END_PATIENCE_S):
                    tally = await connection.ask(m.End(head), m.Tally, _END_PATIENCE_S)
                    result = result or self.identity.overruns.result(tally, head)
        return result or FlushResult(0, 0)

    def _send_open_batch(self) -> None:
        """The next is opened at once, so that its first row need wait for no loop or eviction."""
        self.seal()
        outbox = self.outbox
        if not self._waiting and not self.closing:
            with outbox.lock:
                if outbox.make_room(1, by_force=False):
                    outbox.open(1)
        outbox.compact()  # now, since the next notification is furthest off

    def _send(self) -> None:
        if self._uplink:
            if unannounced := self.repertoire.unannounced:
                self._uplink.advertise(unannounced)
                unannounced.clear()
            self._uplink.pump()
        if self.is_threaded:
            self._sealed_at = now()

    def _unsafe(self) -> int:
        """How many notifications receivers may still need from this process."""
        return max(0, self.outbox.published - max(self._flushed, self.outbox.settled))

    async def _wait_for_room(self, size_bytes: int, timeout_s: float | None) -> None:
        outbox, connection = self.outbox, self.connection
        deadline = deadline_in(timeout_s)
        warning = asyncio.get_running_loop().call_later(_WARN_AFTER_S, self._warn_if_cut_off)
        self._waiting += 1
        try:
            async with asyncio.timeout_at(deadline), self._line:
                while True:
                    self.check_open()
                    self.seal()
                    if outbox.make_room(size_bytes, by_force=False):
                        return
                    await connection.changed.wait()
        except TimeoutError:
            cause = "receivers have yet to read it" if connection.connected else "there is no node"
            raise BufferFull(
                f"the source's buffer of {size_text(outbox.limit_bytes)} stayed full for "
                f"{timeout_s:g} s, because {cause} (allow more time, raise buffer_bytes, "
                "or use when_full='drop_oldest')"
            ) from None
        finally:
            self._waiting -= 1
            warning.cancel()

    def _attach(self, channel: Channel, welcome: Welcome) -> Uplink:
        self._retention_s = welcome.retention_s
        self.repertoire.unannounced.clear()
        if self._timer:
            self._timer.cancel()
        self._tend()
        connection = self.connection
        self._uplink = Uplink(
            channel,
            self.identity,
            self.outbox,
            connection.changed.notify,
            connection.learn,
        )
        listed = self.repertoire.events, self.repertoire.descriptions
        self._uplink.attach(welcome.node.id, *listed, connection.has_waited)
        return self._uplink

    def _tend(self) -> None:
        history, events = self.outbox.log, self.repertoire.events
        history.evict(self.outbox.settled, before=now() - self._retention_s)
        if len(history.latest) > len(events):
            kept = history.latest.items()
            history.latest = {e: at for e, at in kept if e in events or at > history.floor}
        period_s = min(1.0, self._retention_s / 4)
        self._timer = asyncio.get_running_loop().call_later(period_s, self._tend)

    def _warn_if_cut_off(self) -> None:
        if not self.connection.connected:
            error = self.connection.unreachable(_WARN_AFTER_S)
            log.warning("source %s has a full buffer and waits: %s", self.identity.name, error)

    def _warn_of_unsent(self) -> None:
        accepted = self._uplink.accepted if self._uplink else 0
        if self.outbox.published > accepted:
            log.warning(
                "source %s was never closed, so up to %d notifications did not reach a node "
                "(call close, or use `async with`)",
                self.identity.name,
                self.outbox.published - accepted,
            )

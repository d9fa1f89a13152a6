"""What lies behind a `NotificationSource` with a spool. It needs no node until it is flushed."""

import contextlib
from typing import Any

from nexusnotify.client.publishing.advertised import Advertisement
from nexusnotify.client.publishing.outbox import Outbox
from nexusnotify.client.publishing.publisher import Publisher
from nexusnotify.client.publishing.spool import Spool
from nexusnotify.client.publishing.spooler import Spooler, SpoolOutbox
from nexusnotify.client.publishing.uplink import Uplink
from nexusnotify.errors import LimitExceeded, NodeUnreachable, Refused, StorageError
from nexusnotify.limits import size_text
from nexusnotify.model import FlushResult
from nexusnotify.tasks import deadline_in, log, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m

_FIRST_ATTEMPT_S = 3.0
_RETURN_S = 1.0  # how long closing waits for a node that has gone


class SpooledPublisher(Publisher):
    """The spool is opened by `open`, or else at first use."""

    outbox: SpoolOutbox

    def __init__(self, path: str, spool_bytes: int, *arguments: Any) -> None:
        self.spool = Spool(path, spool_bytes, arguments[0].environment)
        super().__init__(*arguments)
        wall_time = self.connection.seeker.environment.wall_time
        parts = self.outbox, self.sending, self.identity, self.advertised
        self._spooler = Spooler(self.spool, *parts, wall_time)
        self._spooler.drops_oldest, self._spooler.on_change = self._never_waits, self._changed
        self._most_sent = 0

    @property
    def unsafe(self) -> int:
        return self.outbox.published - self.outbox.settled

    @property
    def needs_node(self) -> bool:
        return False

    @property
    def waiting(self) -> int:
        """How many notifications in the spool no node has confirmed."""
        confirmed = self._spooler.floor, self.sending.settled, self.identity.flushed[1]
        return max(0, self.outbox.settled - max(confirmed))

    def open(self) -> None:
        if not self.spool.is_open:
            self.spool.open()
            self._spooler.restore()
            self._most_sent = self.spool.first_head

    def check_open(self) -> None:
        if not self.closing:
            self.open()
            self._spooler.start()
        with contextlib.suppress(LimitExceeded, StorageError):  # a full node is as good as none
            super().check_open()
        if trouble := self.spool.trouble:
            raise StorageError(trouble)

    def note_event(self, event: str) -> None:
        if event not in self.advertised.events:
            super().note_event(event)
            self._spooler.note_change()

    async def unadvertise(self, event: str) -> None:
        self.check_open()
        self._spooler.note_change()  # it is saved after this turn, and so with the change
        with contextlib.suppress(LimitExceeded, StorageError):
            await super().unadvertise(event)
        await self._spooler.stored()

    async def flush(self, timeout_s: float | None) -> FlushResult:
        self.seal()
        if self.unsafe:
            await self._spooler.stored()
        return await super().flush(timeout_s)

    async def flush_briefly(self) -> None:
        if self.connection.connected:
            await super().flush_briefly()

    def leave_loop(self) -> None:
        self._note_sent()
        super().leave_loop()
        self._spooler.leave_loop()

    @property
    def _has_unflushed(self) -> bool:
        return bool(self.unsafe or self.waiting)

    def _new_outboxes(self, buffer_bytes: int, hold_s: float) -> tuple[Outbox, Outbox]:
        outbox = SpoolOutbox(self.spool, buffer_bytes, hold_s)
        sending = Outbox(buffer_bytes, hold_s)
        sending.latest = outbox.latest
        return outbox, sending

    def _new_uplink(self, channel: Channel) -> Uplink:
        uplink = Uplink(
            channel, self.identity, self.sending, self._spooler.wake, self.connection.seeker.learn
        )
        self._note_sent()
        uplink.on_first_head = self._check_head
        self._spooler.wake()
        return uplink

    def _note_sent(self) -> None:
        self._most_sent = max(self._most_sent, self._uplink.sent if self._uplink else 0)

    def _check_head(self, head: int) -> None:
        if head > self._most_sent and self.connection.channel:
            self.connection.channel.abort("the source's spool is out of date")
            self.connection.refuse(
                Refused(
                    f"a node has {head:,} notifications of this source, and the spool "
                    f"{self.spool.folder.path} knows of {self._most_sent:,}, so it is an old or a "
                    "second copy (give another folder, which makes a new source)"
                )
            )

    async def _list(self, listing: m.Advertise) -> None:
        self._spooler.note_change()
        await self._spooler.stored()
        if await self._finds_node(None):
            with contextlib.suppress(NodeUnreachable):  # the next one is told when it attaches
                await self._ask_to_list(listing, 0)

    def _take_back(self, event: str, before: Advertisement) -> None:
        super()._take_back(event, before)
        self._spooler.note_change()

    def _note_flush(self, tally: m.Tally, position: int) -> FlushResult:
        if position > self.identity.flushed[1]:
            self.identity.flushed = m.journal_id(self.identity.last_node), position
            self._spooler.wake()
        return super()._note_flush(tally, position)

    async def _finds_node(self, deadline: float | None) -> bool:
        """It waits only for the first attempt to reach one."""
        connection, latest = self.connection, now() + _FIRST_ATTEMPT_S
        while not (connection.has_waited or self.identity.attachments):
            if not await connection.changed.wait(min(deadline or latest, latest)):
                connection.has_waited = True
        return connection.connected and not connection.is_blocked

    async def _finish(self, timeout_s: float | None) -> FlushResult:
        if not self.spool.is_open:
            return self._result
        self.seal()
        deadline = deadline_in(timeout_s)
        try:
            if self.unsafe:
                try:
                    await self._spooler.stored()
                except StorageError as error:
                    raise self.lost(error) from None
            return await self._deliver(deadline)
        finally:
            if self.waiting:
                log.warning(
                    "%s in the spool %s, to be sent when it is next used with a node",
                    *(_waiting_text(self.waiting), self.spool.folder.path),
                )
            await self._spooler.close()

    async def _deliver(self, deadline: float | None) -> FlushResult:
        """Flush and end the log, if there is a node."""
        connection, result = self.connection, self._result
        if self.waiting or self.identity.attachments:
            self._spooler.start()
            connection.timeout_s = _RETURN_S
            with contextlib.suppress(LimitExceeded, StorageError):
                if self.waiting:
                    connection.check()
                if await self._finds_node(deadline) or self.identity.attachments:
                    result = await super()._finish(deadline and max(0.0, deadline - now()))
                if self.waiting:
                    connection.check()  # a refusal will not pass by itself
        if connection.connected and not self.waiting:
            self.identity.last_node = b""  # its log has ended, so the next run has not moved
        return result

    def _send(self) -> None:
        self._spooler.wake()
        if self.is_threaded:
            self._sealed_at = now()

    def _changed(self) -> None:
        if self.outbox.room and self.spool.trouble:
            self.seal()  # with no open batch, `publish` has to ask
        sealed_at = self._sealed_at
        super()._send()
        self._sealed_at = sealed_at
        self.connection.changed.notify()

    def _tick(self) -> None:
        self._spooler.confirm()
        self.sending.log.evict(self.sending.settled, before=now() - self._retention_s)
        self.sending.log.latest.clear()
        super()._tick()

    def _fullness(self, timeout_s: float) -> str:
        cause = (
            "its node has yet to confirm it" if self.connection.connected else "there is no node"
        )
        if not self.outbox.is_spool_full:
            return f"the spool's disk took nothing for {timeout_s:g} s (allow more time)"
        return (
            f"the source's spool of {size_text(self.spool.limit_bytes)} stayed full for "
            f"{timeout_s:g} s, because {cause} (allow more time, raise spool_bytes, "
            "or use when_full='drop_oldest')"
        )


def _waiting_text(count: int) -> str:
    return "1 notification waits" if count == 1 else f"{count:,} notifications wait"

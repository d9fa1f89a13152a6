"""The inbox that feeds a transformation, and what it can tell of its sources' silence."""

import asyncio

from nexusnotify.client.consumer import Table
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.model import Gap, Notification
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire.messages import State
from nexusnotify.wire.places import Units

TICK_S = 0.2


class Intake(Inbox):
    is_plain, has_roster = False, True
    # Loop time during which a notification would have been read if it had been sent.
    listened_s = 0.0
    # Changes after each spell in which it would not, when any source may have a backlog.
    spell = 0
    heartbeat_s = NodeSettings.heartbeat  # of the latest link
    tick_s = TICK_S  # a transformation that has something due soon may shorten it
    is_collecting = False  # the state is large only for a moment, so saving it can wait
    _channel: Channel | None = None
    _listened_at = 0.0

    def __init__(self, table: Table, units: Units) -> None:
        super().__init__(next(table.numbers), table.progressed)
        self.units, self._connection = units, table.connection

    async def pause(self, *, is_busy: bool = False) -> None:
        """Between two reads: a turn of the loop if there is more to do, or else up to a tick."""
        if is_busy or self.has_queue:
            await asyncio.sleep(0)
        elif self.open:
            await self.changed.wait(now() + self.tick_s)

    def listen(self) -> None:
        """Call it before each read."""
        connection = self._connection
        if connection.channel and connection.connected and connection.channel is self._channel:
            # The bound keeps a stall of this process from passing for silence.
            self.listened_s += min(now() - self._listened_at, 2 * TICK_S)
        else:
            self.spell += 1
            self._channel = connection.channel
            self.heartbeat_s = self._channel.heartbeat_s if self._channel else self.heartbeat_s
        self._listened_at = now()

    def stop_listening(self) -> None:
        self._channel = None

    def next_batch(self, enough: int) -> tuple[list[Notification], Gap | None]:
        """What is queued, and the gap at which that ends."""
        batch: list[Notification] = []
        gap = None
        while len(batch) < enough and self.has_queue and not gap:
            gap = self.advance()
            batch += reversed(self.ready)
            self.ready.clear()
        return batch, gap

    def has_queued(self, source: str) -> bool:
        return bytes.fromhex(source) in self._backlogs

    def is_live(self, source: str) -> bool:
        place = self.arrived.get(bytes.fromhex(source))
        return place is not None and place.state is State.LIVE

    def cut_off(self) -> set[str]:
        """The sources whose node is out of reach, until they turn up or are reported lost."""
        places = self.arrived.items()
        return {source.hex() for source, one in places if one.home is None and not one.state}

    def unfinished(self) -> dict[str, str]:
        """The sources from which more may come, with their names."""
        return {
            source.hex(): place.name
            for source, place in self.arrived.items()
            if place.state is State.LIVE or source in self._backlogs
        }

"""Stops a source just before its token expires, so that all that it took still arrives."""

import asyncio
import contextlib
import math
from typing import TYPE_CHECKING

from nexusnotify.errors import NodeUnreachable, Refused
from nexusnotify.model import FlushResult
from nexusnotify.tasks import Tasks, now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire import messages as m

if TYPE_CHECKING:
    from nexusnotify.client.publishing.publisher import Publisher

# What is published up to then still reaches the node while the token is good.
STOP_BEFORE_EXPIRY_S = 0.25


class Expiry:
    def __init__(self, publisher: "Publisher", tasks: Tasks) -> None:
        self.stops_at = math.inf
        self.ending: asyncio.Task[None] | None = None
        self._publisher = publisher
        self._tasks = tasks
        self._timer: asyncio.TimerHandle | None = None

    def expect(self, expires_in_s: float | None) -> None:
        """Each node says how long the token has left, since our clock may be wrong."""
        self.cancel()
        if expires_in_s is not None:
            self.stops_at = now() + expires_in_s - STOP_BEFORE_EXPIRY_S
            self._timer = asyncio.get_running_loop().call_at(self.stops_at, self.stop)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def ask_if_in_doubt(self, timeout_s: float | None) -> None:
        """If it has expired by our clock, a node must speak first."""
        connection = self._publisher.connection
        grant = connection.seeker.credentials.grant
        if grant and grant.expires <= connection.seeker.environment.wall_time():
            try:
                await connection.ready(connection.timeout_s if timeout_s is None else timeout_s)
            except NodeUnreachable as error:
                raise Refused(f"{grant.expired()}, by this machine's clock; {error}") from None
            self._publisher.check_open()

    def stop(self) -> None:
        """Take no more, and end the log while the node still listens."""
        connection, self.stops_at = self._publisher.connection, math.inf
        if (grant := connection.seeker.credentials.grant) and not self._publisher.closing:
            connection.refuse(grant.expired())
            if connection.channel and not self.ending:
                self.ending = self._tasks.spawn(self._end_on(connection.channel))

    async def _end_on(self, channel: Channel) -> None:
        publisher = self._publisher
        head = publisher.outbox.log.head
        with contextlib.suppress(LinkClosed):
            # The subscriptions are counted now, since each leaves an ended log once it has it all.
            at_end = await channel.ask(m.End(head), m.Tally)
            everyone = at_end.delivered + at_end.overrun
            publisher.result = FlushResult(everyone, 0)  # `close` raises unless all is settled
            overrun = (await channel.ask(m.Flush(head), m.Tally)).overrun
            publisher.result = publisher.note_flush(m.Tally(everyone - overrun, overrun), head)

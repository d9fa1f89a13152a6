"""A client's link to some node, made again whenever it breaks."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from nexusnotify.client.seeking import REMEDY, Seeker
from nexusnotify.errors import Closed, NodeUnreachable, Refused
from nexusnotify.limits import check_timeout
from nexusnotify.tasks import Signal, backoff_s, log, now
from nexusnotify.transport.channel import Channel, LinkClosed, Session
from nexusnotify.transport.handshake import DialError
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome

T = TypeVar("T")

# Short, because a killed node that comes straight back should cost less than a second.
_LONGEST_BACKOFF_S = 0.5
_STEADY_AFTER_S = 1.0


class Connection:
    def __init__(
        self,
        seeker: Seeker,
        timeout_s: float | None,
        session_for: Callable[[Channel, Welcome], Session],
    ) -> None:
        self.seeker = seeker
        self.channel: Channel | None = None
        self.timeout_s = check_timeout(timeout_s, "connect_timeout")
        self.closed = self.has_waited = False
        self.changed = Signal()
        self.on_abandoned: Callable[[], None] | None = None
        self.on_refused: Callable[[Refused], None] | None = None
        self._session_for = session_for
        self._trouble = "no attempt has finished"
        self._refusal = ""
        self._task: asyncio.Task[None] | None = None

    @property
    def connected(self) -> bool:
        return self.channel is not None and self.channel.open

    def check(self) -> None:
        """Start connecting if need be, and raise if that can never succeed."""
        if self.closed:
            raise Closed(f"the {self.seeker.role} is closed (make a new one)")
        if self._refusal:
            raise Refused(self._refusal)
        if self._task is None or self._task.done():
            _ = self.seeker.credentials  # malformed ones raise here, and not in the background
            self._task = asyncio.get_running_loop().create_task(self._run())

    async def ready(self, patience_s: float | None) -> Channel:
        deadline = None if patience_s is None else now() + patience_s
        while True:
            self.check()
            if self.channel and self.channel.open:
                return self.channel
            if not await self.changed.wait(deadline):
                raise self.unreachable(patience_s or 0)

    async def ask(self, question: Any, answer_type: type[T], patience_s: float | None) -> T:
        """Ask whichever node is there, and again at the next if that one goes.

        `question` may be a function, which is called for each link.
        """
        gave_way_at = now()
        while True:
            began = now()
            channel = await self.ready(patience_s)
            try:
                return await channel.ask(
                    question() if callable(question) else question, answer_type
                )
            except LinkClosed:
                # A node that takes the link only to close it again is no better than none.
                if now() - began > _STEADY_AFTER_S:
                    gave_way_at = now()
                elif patience_s is not None and now() - gave_way_at > patience_s:
                    self._trouble = channel.reason
                    raise self.unreachable(patience_s) from None

    def unreachable(self, waited_s: float) -> NodeUnreachable:
        return NodeUnreachable(
            f"no node took the {self.seeker.role} within {waited_s:g} s ({self._trouble}); {REMEDY}"
        )

    def learn(self, neighbours: m.Neighbours) -> None:
        self.seeker.learn(neighbours)

    async def close(self) -> None:
        self.closed = True
        self.changed.notify()
        channel = self.channel
        if channel:
            channel.close(f"the {self.seeker.role} closed")
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _run(self) -> None:
        failures = 0
        try:
            while not self._refusal:
                began = now()
                await self._connect()
                if self.channel:
                    await self._stay(self.channel)
                failures = (
                    0 if now() - began > _STEADY_AFTER_S and self.seeker.last_urls else failures + 1
                )
                await asyncio.sleep(
                    backoff_s(failures, self.seeker.environment.rng, _LONGEST_BACKOFF_S)
                )
        finally:
            if self.channel:
                if self.channel.open:
                    self.channel.abort("the program is ending")
                await self.channel.wait_closed()
            if self.on_abandoned and not self.closed and not self._refusal:
                self.on_abandoned()

    async def _connect(self) -> None:
        try:
            channel, welcome = await self.seeker.connect()
        except DialError as error:
            self._trouble, self.has_waited = str(error), True
            if error.is_hopeless or (error.refusal and not self.seeker.last_urls):
                self._refusal = error.refusal
                if self.on_refused:
                    self.on_refused(Refused(error.refusal))
        else:
            self.channel = channel
            channel.serve(self._session_for(channel, welcome))
        self.changed.notify()

    async def _stay(self, channel: Channel) -> None:
        await channel.wait_closed()
        self.channel = None
        self._trouble = f"{self.seeker.last_urls[0]}: {channel.reason}"
        log.info("the %s lost its node, and seeks another (%s)", self.seeker.role, self._trouble)
        self.changed.notify()

"""A receiver's subscriptions as its node must know them, placed again with each new node."""

import asyncio
import contextlib
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial

from nexusnotify.client.connection import Connection
from nexusnotify.client.downlink import Downlink
from nexusnotify.client.inbox import Inbox
from nexusnotify.client.seeking import Seeker
from nexusnotify.client.subscription import Subscription
from nexusnotify.errors import NexusNotifyError
from nexusnotify.tasks import Tasks, now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome

_UNSUBSCRIBE_WITHIN_S = 1.0
_RENEWALS_AT_ONCE = 2000


@dataclass(slots=True)
class _Order:
    subscription: Subscription
    choice: m.Choice
    start: m.Start
    since: float
    answer: Awaitable[None] | None = None
    established: bool = False


class Orders:
    def __init__(
        self,
        seeker: Seeker,
        credit_bytes: int,
        connect_timeout_s: float | None,
    ) -> None:
        self.connection = Connection(seeker, connect_timeout_s, self._attach)
        self.connection.on_refused = self._fail_all
        self.new_id = partial(seeker.environment.rng.getrandbits, 63)
        self._id = self.new_id()
        self._credit_bytes = credit_bytes
        self._inboxes: dict[int, Inbox] = {}
        self._orders: dict[int, _Order] = {}
        self._downlink: Downlink | None = None
        self._tasks = Tasks()

    @property
    def subscriptions(self) -> list[Subscription]:
        return [order.subscription for order in self._orders.values() if order.established]

    def retention_s(self) -> float | None:
        return self._downlink.retention_s if self._downlink and self.connection.connected else None

    def progressed(self, inbox: Inbox) -> None:
        if self._downlink:
            self._downlink.progressed(inbox)

    async def place(
        self, subscription: Subscription, inbox: Inbox, choice: m.Choice, start: m.Start
    ) -> None:
        """There must be a link. If this raises or is cancelled, the caller withdraws the order."""
        order = self._orders[inbox.number] = _Order(subscription, choice, start, now())
        self._inboxes[inbox.number] = inbox
        self._send(inbox, since=None)
        while not order.established:
            try:
                assert order.answer
                await order.answer
                order.established, order.answer = True, None
            except LinkClosed:
                await self.connection.ready(self.connection.timeout_s)  # a new link asks again
        self.connection.check()

    def withdraw(self, inbox: Inbox) -> None:
        if self._orders.pop(inbox.number, None) and self._downlink:
            del self._inboxes[inbox.number]
            self._downlink.channel.send(m.Unsubscribe(inbox.number))

    async def withdrawn(self, inbox: Inbox) -> None:
        """Withdraw, and wait a little for the node to have done so too."""
        if self._orders.pop(inbox.number, None) and self._downlink:
            del self._inboxes[inbox.number]
            with contextlib.suppress(LinkClosed, TimeoutError):
                async with asyncio.timeout(_UNSUBSCRIBE_WITHIN_S):
                    await self._downlink.channel.ask(m.Unsubscribe(inbox.number), type(None))

    async def close(self) -> None:
        for inbox in list(self._inboxes.values()):
            self.withdraw(inbox)
        await self.connection.close()
        await self._tasks.stop()

    def _fail_all(self, error: NexusNotifyError) -> None:
        for subscription in self.subscriptions:
            subscription._fail(error)

    def _send(self, inbox: Inbox, since: float | None) -> None:
        assert self._downlink
        order = self._orders[inbox.number]
        keeper = order.subscription._keeper
        terms = keeper.holder if keeper else self._id, order.choice, self._credit_bytes
        request = m.Subscribe(
            *terms, inbox.report(), since, inbox.places(), order.start, inbox.slow_s
        )
        order.answer = self._downlink.channel.ask(request, type(None))

    def _attach(self, channel: Channel, welcome: Welcome) -> Downlink:
        self._downlink = Downlink(
            channel, welcome, self._inboxes, self.connection.learn, self._credit_bytes
        )
        began = now(), welcome.clock
        established = [number for number, order in self._orders.items() if order.established]
        self._send_again([n for n, order in self._orders.items() if not order.established], began)
        if established:
            first = self._send_again(established[:_RENEWALS_AT_ONCE], began)
            rest = established[_RENEWALS_AT_ONCE:]
            self._tasks.spawn(self._renew(self._downlink, first, rest, began))
        return self._downlink

    def _send_again(self, numbers: Sequence[int], clocks: tuple[float, float]) -> list[_Order]:
        orders = {number: self._orders[number] for number in numbers if number in self._orders}
        for number, order in orders.items():
            self._send(self._inboxes[number], m.earliest(order.since, *clocks))
        return list(orders.values())

    async def _renew(
        self, downlink: Downlink, sent: list[_Order], rest: list[int], clocks: tuple[float, float]
    ) -> None:
        """In parts, since 100,000 at once would stall the node until its links were given up."""
        for part in [*m.chunks(rest, _RENEWALS_AT_ONCE), []]:
            for order in sent:
                if not downlink.channel.open:
                    return
                answer, order.answer = order.answer, None
                try:
                    assert answer
                    await answer
                except LinkClosed:
                    return
                except NexusNotifyError as error:
                    order.subscription._fail(error)  # it ends with that, and not in silence
            sent = self._send_again(part, clocks) if downlink.channel.open else []

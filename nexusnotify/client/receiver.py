"""Subscribing."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Self

from nexusnotify.client.connection import Connection, NodeArgument
from nexusnotify.client.downlink import Downlink
from nexusnotify.client.inbox import Inbox
from nexusnotify.client.subscription import Callback, GapCallback, Subscription, check_callbacks
from nexusnotify.environment import current_environment
from nexusnotify.errors import NexusNotifyError
from nexusnotify.limits import MIB, check_bytes
from nexusnotify.matching.patterns import normal_patterns
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S
from nexusnotify.tasks import Tasks, log, now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome

DEFAULT_BUFFER_BYTES = 16 * MIB
_UNSUBSCRIBE_WITHIN_S = 1.0


@dataclass(slots=True)
class _Order:
    """What is needed to make a subscription again at another node."""

    subscription: Subscription
    choice: m.Choice
    since: float
    answer: Awaitable[None] | None = None


class NotificationReceiver:
    """Holds subscriptions, each with its own queue of up to `buffer_bytes`.

    `node` is an embedded node, a URL, a list of URLs, or None for the default. Nothing is dialled
    until first use.
    """

    def __init__(
        self,
        node: NodeArgument = None,
        *,
        buffer_bytes: int = DEFAULT_BUFFER_BYTES,
        connect_timeout: float | None = DEFAULT_CONNECT_TIMEOUT_S,
    ) -> None:
        environment = current_environment()
        self._buffer_bytes = check_bytes("buffer_bytes", buffer_bytes)
        self._connection = Connection(node, "receiver", connect_timeout, environment, self._attach)
        self._id = environment.rng.getrandbits(63)
        self._numbers = itertools.count(1)
        self._inboxes: dict[int, Inbox] = {}
        self._orders: dict[int, _Order] = {}
        self._downlink: Downlink | None = None
        self._tasks = Tasks()

    @property
    def connected(self) -> bool:
        return self._connection.connected

    async def subscribe(
        self,
        pattern: str | Sequence[str],
        callback: Callback | None = None,
        *,
        on_gap: GapCallback | None = None,
    ) -> Subscription:
        """Whatever matches and is published after this returns is delivered, or lies in a `Gap`.

        Callbacks may be plain or async. If this raises or is cancelled, nothing stays subscribed.
        """
        choice = m.Choice(normal_patterns(pattern))
        check_callbacks(callback=callback, on_gap=on_gap)
        await self._connection.ready(self._connection.timeout_s)
        inbox = Inbox(next(self._numbers), self._progressed)
        subscription = Subscription(choice.patterns, inbox, on_gap, self._withdraw)
        order = self._orders[inbox.number] = _Order(subscription, choice, now())
        self._inboxes[inbox.number] = inbox
        try:
            self._send(inbox, since=None)
            await self._established(order)
        except BaseException:
            self._forget(inbox)
            if self._downlink:
                self._downlink.channel.send(m.Unsubscribe(inbox.number))
            raise
        if callback:
            subscription._call_back(callback)
        return subscription

    async def close(self) -> None:
        """End every subscription."""
        subscriptions = [order.subscription for order in self._orders.values()]
        for inbox in list(self._inboxes.values()):
            self._orders[inbox.number].subscription._stop(None)
            self._forget(inbox)
            if self._downlink:
                self._downlink.channel.send(m.Unsubscribe(inbox.number))
        await self._connection.close()
        await self._tasks.stop()
        for subscription in subscriptions:
            await subscription._join()

    async def __aenter__(self) -> Self:
        self._connection.check()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _established(self, order: _Order) -> None:
        while order.answer:
            try:
                await order.answer
                order.answer = None
            except LinkClosed:
                await self._connection.ready(self._connection.timeout_s)  # which asks again

    def _send(self, inbox: Inbox, since: float | None) -> None:
        assert self._downlink
        order = self._orders[inbox.number]
        request = m.Subscribe(
            self._id, order.choice, self._buffer_bytes, inbox.report(), since, inbox.places()
        )
        order.answer = self._downlink.channel.ask(request, type(None))

    def _attach(self, channel: Channel, welcome: Welcome) -> Downlink:
        downlink = self._downlink = Downlink(
            channel, welcome, self._inboxes, self._connection.learn
        )
        for number, order in self._orders.items():
            self._send(self._inboxes[number], m.earliest(order.since, now(), welcome.clock))
        if self._orders:
            self._tasks.spawn(self._check_renewals(list(self._orders.items())))
        return downlink

    async def _check_renewals(self, orders: list[tuple[int, _Order]]) -> None:
        """A subscription that the new node refuses ends with that error, and not in silence."""
        for number, order, answer in [(n, order, order.answer) for n, order in orders]:
            try:
                assert answer
                await answer
            except LinkClosed:
                return
            except NexusNotifyError as error:
                if number in self._inboxes:
                    log.error("%r has ended: %s", order.subscription, error)
                    order.subscription._stop(error)
                    self._forget(self._inboxes[number])

    def _progressed(self, inbox: Inbox) -> None:
        if self._downlink:
            self._downlink.progressed(inbox)

    def _forget(self, inbox: Inbox) -> None:
        self._inboxes.pop(inbox.number, None)
        self._orders.pop(inbox.number, None)

    async def _withdraw(self, inbox: Inbox) -> None:
        self._forget(inbox)
        if self._downlink:
            with contextlib.suppress(LinkClosed, TimeoutError):
                async with asyncio.timeout(_UNSUBSCRIBE_WITHIN_S):
                    await self._downlink.channel.ask(m.Unsubscribe(inbox.number), type(None))

"""A receiver's subscriptions as its node must know them, placed again with each new node."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from nexusnotify.client.connection import Connection
from nexusnotify.client.reading.age import Stamp
from nexusnotify.client.reading.downlink import Downlink
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.moves import MAX_WEIGHT, Moves, remembered
from nexusnotify.client.seeking import Seeker
from nexusnotify.client.subscription import Subscription
from nexusnotify.client.time_slice import TimeSlice
from nexusnotify.errors import Closed, LimitExceeded, NexusNotifyError
from nexusnotify.selectors.boxes import wanted_by
from nexusnotify.selectors.filters import moved
from nexusnotify.selectors.patterns import weight
from nexusnotify.tasks import Tasks, now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome

_UNSUBSCRIBE_WITHIN_S = 1.0
_RECONNECT_WITHIN_S = 1.0
_RENEWALS_AT_ONCE = 2000
_MAX_FAILURES = 100
# Time for what was published just before a move to reach its node, and count as before it.
_MOVE_AFTER_S = 0.025


@dataclass(slots=True)
class _Order:
    subscription: Subscription
    selector: m.Selector
    start: m.Start
    since: float
    answer: Awaitable[None] | None = None
    established: bool = False
    earlier: Moves = ()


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
        self.numbers = itertools.count(1)
        self.time_slice = TimeSlice()
        # What has ended subscriptions and no read has raised, each with its checkpoint.
        self.failures: dict[NexusNotifyError, Path | None] = {}
        self._clocks = (0.0, 0.0)  # ours when the node's arrived, and that
        self._credit_bytes = credit_bytes
        self._inboxes: dict[int, Inbox] = {}
        self._orders: dict[int, _Order] = {}
        self._downlink: Downlink | None = None
        self._tasks = Tasks()

    @property
    def subscriptions(self) -> list[Subscription]:
        return [order.subscription for order in self._orders.values() if order.established]

    def retention_s(self) -> float | None:
        link = self._downlink
        return link.clock.retention_s if link and self.connection.connected else None

    def note_failure(self, error: NexusNotifyError, checkpoint: Path | None) -> None:
        if len(self.failures) < _MAX_FAILURES:
            self.failures[error] = checkpoint

    def forget_failures(self, checkpoint: Path) -> None:
        self.failures = {one: path for one, path in self.failures.items() if path != checkpoint}

    def progressed(self, inbox: Inbox) -> None:
        if self._downlink:
            self._downlink.progressed(inbox)

    async def place(
        self, subscription: Subscription, inbox: Inbox, selector: m.Selector, start: m.Start
    ) -> None:
        """There must be a link. If this raises or is cancelled, the caller withdraws the order."""
        if weight(selector) > MAX_WEIGHT:
            raise LimitExceeded(
                f"the subscription's patterns, area and condition may come to {weight(selector):,} "
                f"KiB; the limit is {MAX_WEIGHT:,} (simplify the area, or give fewer patterns)"
            )
        if selector.filter and any(place.left_behind for place in inbox.arrived.values()):
            # It must find them again wherever they are, or it would report them lost.
            selector = replace(selector, filter=replace(selector.filter, been=None))
        order = self._orders[inbox.number] = _Order(subscription, selector, start, now())
        self._inboxes[inbox.number] = inbox
        self._judge_age(order)
        self._send(inbox, since=None)
        while not order.established:
            try:
                assert order.answer and self._downlink
                clock = self._downlink.clock
                await order.answer
                order.established, order.answer = True, None
                subscription._bookmark.follow(clock)
            except LinkClosed:
                await self.connection.ready(self.connection.timeout_s)  # a new link asks again
        self.connection.check()

    async def move(self, inbox: Inbox, area: object) -> None:
        """It is placed again from its cursor, as at a new node, and only then withdrawn."""
        order = self._orders[inbox.number]
        new = moved(order.selector.filter, area)
        await asyncio.sleep(_MOVE_AFTER_S)
        await self.connection.ready(self.connection.timeout_s)
        if not inbox.open:
            raise Closed("the subscription has ended")
        assert order.selector.filter
        new = replace(new, been=wanted_by(order.selector.filter))
        for place in inbox.arrived.values():
            place.left_behind = True
        if order.subscription._keeper:
            order.subscription._keeper.note_move()
        old_number, inbox.number = inbox.number, next(self.numbers)
        self._orders[inbox.number] = self._orders.pop(old_number)
        self._inboxes[inbox.number] = self._inboxes.pop(old_number)
        order.earlier = remembered((*order.earlier, (now(), order.selector)), new)
        order.selector = replace(order.selector, filter=new)
        self._send(inbox, m.earliest(order.since, *self._clocks), replaces=old_number)
        assert self._downlink and order.answer
        finishing = self._finish_move(order, order.answer, self._downlink, old_number)
        if error := await asyncio.shield(self._tasks.spawn(finishing)):
            raise error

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

    async def reconnect(self) -> None:
        """After the end of `asyncio.run` has cancelled what would have done so."""
        if self._orders and not self.connection.connected:
            with contextlib.suppress(NexusNotifyError, TimeoutError):
                async with asyncio.timeout(_RECONNECT_WITHIN_S):
                    await self.connection.ready(None)
                    await asyncio.gather(*self._tasks)

    async def close(self, deadline: float | None = None) -> None:
        for inbox in list(self._inboxes.values()):
            self.withdraw(inbox)
        await self.connection.close(deadline)
        await self._tasks.stop()

    async def _finish_move(
        self, order: _Order, answer: Awaitable[None], downlink: Downlink, old_number: int
    ) -> NexusNotifyError | None:
        try:
            await answer
            order.subscription._bookmark.follow(downlink.clock)
        except LinkClosed:
            pass  # the next node is told of the move
        except NexusNotifyError as error:
            order.subscription._fail(error)
            return error
        finally:
            downlink.channel.send(m.Unsubscribe(old_number))
        return None

    def _fail_all(self, error: NexusNotifyError) -> None:
        for subscription in self.subscriptions:
            subscription._fail(error)

    def _send(self, inbox: Inbox, since: float | None, *, replaces: int = 0) -> None:
        assert self._downlink
        order = self._orders[inbox.number]
        keeper = order.subscription._keeper
        terms = keeper.holder if keeper else self._id, order.selector, self._credit_bytes
        inbox.leave_convoys()
        request = m.Subscribe(
            *terms, inbox.report(), since, inbox.places(), order.start, inbox.slow_s, bool(keeper)
        )
        channel = self._downlink.channel
        request.earlier = [(channel.their_time(at, *self._clocks), c) for at, c in order.earlier]
        if replaces:
            request.replaces = replaces
            request.earlier[-1] = None, order.earlier[-1][1]
        order.answer = channel.ask(request, type(None))

    def _attach(self, channel: Channel, welcome: Welcome) -> Downlink:
        self._downlink = Downlink(
            channel, welcome, self._inboxes, self.connection.learn, self._credit_bytes
        )
        self._clocks = now(), welcome.clock
        channel.on_cluster_time = partial(self._heard_time, self._downlink)
        established = [number for number, order in self._orders.items() if order.established]
        # The established go first. Sources count those that are back, and hold for no others.
        first = self._send_again(established[:_RENEWALS_AT_ONCE])
        self._send_again([n for n, order in self._orders.items() if not order.established])
        if first:
            rest = established[_RENEWALS_AT_ONCE:]
            self._tasks.spawn(self._renew(self._downlink, first, rest))
        return self._downlink

    def _heard_time(self, downlink: Downlink, reading: m.ClusterTime) -> None:
        """A node says this first on every link, and then from time to time."""
        clock, sent_at = downlink.clock, downlink.channel.our_time(reading.clock)
        wall_time = self.connection.seeker.environment.wall_time() - (now() - sent_at)
        is_first = clock.stamp is None
        clock.stamp = Stamp(reading.time, reading.epoch, sent_at, wall_time)
        for order in self._orders.values() if is_first else ():
            self._judge_age(order)

    def _judge_age(self, order: _Order) -> None:
        link, subscription = self._downlink, order.subscription
        if (
            link
            and link.clock.stamp
            and order.selector.notifications
            and subscription._ordered.open
        ):
            subscription._bookmark.judge(link.clock)

    def _send_again(self, numbers: Sequence[int]) -> list[_Order]:
        orders = {number: self._orders[number] for number in numbers if number in self._orders}
        for number, order in orders.items():
            self._send(self._inboxes[number], m.earliest(order.since, *self._clocks))
        return list(orders.values())

    async def _renew(self, downlink: Downlink, sent: list[_Order], rest: list[int]) -> None:
        """In parts, since 100,000 at once would stall the node until its links were given up."""
        for part in [*m.chunks(rest, _RENEWALS_AT_ONCE), []]:
            for order in sent:
                if not downlink.channel.open:
                    return
                answer, order.answer = order.answer, None
                try:
                    if answer:
                        await answer
                        order.subscription._bookmark.follow(downlink.clock)
                except LinkClosed:
                    return
                except NexusNotifyError as error:
                    order.subscription._fail(error)  # it ends with that, and not in silence
            sent = self._send_again(part) if downlink.channel.open else []

"""A receiver's subscriptions as its node must know them, placed again with each new node."""

import asyncio
import contextlib
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from nexusnotify.client.connection import Connection
from nexusnotify.client.consumer import Consumer
from nexusnotify.client.dispatcher import Dispatcher
from nexusnotify.client.reading.age import Stamp
from nexusnotify.client.reading.downlink import Downlink
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.moves import MAX_WEIGHT, remembered
from nexusnotify.client.reading.sources import Reader, SourceTable
from nexusnotify.client.seeking import Seeker
from nexusnotify.client.time_slice import TimeSlice
from nexusnotify.errors import Closed, LimitExceeded, NexusNotifyError, ProtocolError
from nexusnotify.log.cursor import Cursor
from nexusnotify.selectors.boxes import wanted_by
from nexusnotify.selectors.filters import moved
from nexusnotify.selectors.patterns import weight
from nexusnotify.tasks import Tasks, now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Welcome

_UNSUBSCRIBE_WITHIN_S = 1.0
_RECONNECT_WITHIN_S = 1.0
_RENEWALS_AT_ONCE = 500
_PARTS_UNDER_WAY = 3
_MAX_JOURNALS = 10_000
_MAX_FAILURES = 100
# Time for what was published just before a move to reach its node, and count as before it.
_MOVE_AFTER_S = 0.025


@dataclass(slots=True)
class _Order:
    subscription: Consumer
    reader: Reader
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
        self.numbers = itertools.count(1)
        self.time_slice = TimeSlice()
        self.dispatcher = Dispatcher(self.time_slice)
        # What has ended subscriptions and no read has raised, each with its checkpoint.
        self.failures: dict[NexusNotifyError, Path | None] = {}
        self._clocks = (0.0, 0.0)  # ours when the node's arrived, and that
        self._credit_bytes = credit_bytes
        self._inboxes: dict[int, Inbox] = {}
        self._orders: dict[int, _Order] = {}
        self._downlink: Downlink | None = None
        self._tasks = Tasks()
        self._sources = SourceTable(self._note_lost)
        self._departed: dict[int, None] = {}  # the journals whose end has been judged
        self._pruned_at = self._heard_at = -math.inf
        self._epoch: int | None = None

    @property
    def subscriptions(self) -> list[Consumer]:
        return [order.subscription for order in self._orders.values() if order.established]

    def retention_s(self) -> float | None:
        link = self._downlink
        return link.clock.retention_s if link and self.connection.connected else None

    def is_catching_up(self, inbox: Inbox) -> bool:
        """Whether it has yet to reach the heads that its journals had when it was placed."""
        reader = self._sources.readers.get(inbox)
        return reader is not None and reader.is_catching_up

    def note_failure(self, error: NexusNotifyError, checkpoint: Path | None) -> None:
        if len(self.failures) < _MAX_FAILURES:
            self.failures[error] = checkpoint

    def forget_failures(self, checkpoint: Path) -> None:
        self.failures = {one: path for one, path in self.failures.items() if path != checkpoint}

    def progressed(self, inbox: Inbox) -> None:
        if self._downlink:
            self._downlink.progressed(inbox)

    async def place(self, subscription: Consumer, inbox: Inbox, selector: m.Selector) -> None:
        """If this raises or is cancelled, the caller withdraws the order."""
        if weight(selector) > MAX_WEIGHT:
            raise LimitExceeded(
                f"the subscription's patterns, area and condition may come to {weight(selector):,} "
                f"KiB; the limit is {MAX_WEIGHT:,} (simplify the area, or give fewer patterns)"
            )
        if selector.filter and any(place.left_behind for place in inbox.arrived.values()):
            # It must find them again wherever they are, or it would report them lost.
            selector = replace(selector, filter=replace(selector.filter, been=None))
        link, bookmark = await self._link(), subscription.bookmark
        if selector.notifications:
            bookmark.judge(link.clock, 0)
        since = bookmark.since(link.clock)
        reader = Reader(inbox, selector, bookmark.start, since)
        order = self._orders[inbox.number] = _Order(subscription, reader)
        self._inboxes[inbox.number] = inbox
        self._sources.add(reader)
        bookmark.add_sources = self._sources.list_in
        if subscription.keeper:
            subscription.keeper.on_saved = self.note_saved
        if bookmark.is_resumed:
            reader.news_before = 0
        self._judge_departures([order], link.clock.departures)
        self._send(order, is_new=not bookmark.is_resumed)
        while not order.established:
            try:
                assert order.answer and self._downlink
                clock = self._downlink.clock
                await order.answer
                order.established, order.answer = True, None
                reader.news_before = min(reader.news_before, self._sources.news)
                bookmark.follow(clock)
            except LinkClosed:
                await self._link()  # a new link asks again
        if self.connection.closed:
            self.connection.check()

    async def move(self, inbox: Inbox, area: object) -> None:
        """It is placed again from its cursor, as at a new node, and only then withdrawn."""
        order = self._orders[inbox.number]
        reader = order.reader
        new = moved(reader.selector.filter, area)
        await asyncio.sleep(_MOVE_AFTER_S)
        link = await self._link()
        if not inbox.open:
            raise Closed("the subscription has ended")
        assert reader.selector.filter
        new = replace(new, been=wanted_by(reader.selector.filter))
        for place in inbox.arrived.values():
            place.left_behind = True
        if order.subscription.keeper:
            order.subscription.keeper.note_move()
        old_number, inbox.number = inbox.number, next(self.numbers)
        self._orders[inbox.number] = self._orders.pop(old_number)
        self._inboxes[inbox.number] = self._inboxes.pop(old_number)
        reader.earlier = remembered((*reader.earlier, (now(), reader.selector)), new)
        reader.selector = replace(reader.selector, filter=new)
        self._send(order, replaces=old_number)
        assert order.answer
        finishing = self._finish_move(order, order.answer, link, old_number)
        if error := await asyncio.shield(self._tasks.spawn(finishing)):
            raise error

    def detach(self, inbox: Inbox) -> None:
        """It takes no more, so its cursor stays as it is now."""
        if order := self._orders.get(inbox.number):
            bookmark = order.subscription.bookmark
            bookmark.freeze()
            listed = Cursor(dict(inbox.arrived))
            self._sources.list_in(listed, inbox)
            self._sources.remove(inbox)
            inbox.arrived = listed.places
            inbox.stop_taking()

    def withdraw(self, inbox: Inbox) -> None:
        self.detach(inbox)
        if self._orders.pop(inbox.number, None) and self._downlink:
            del self._inboxes[inbox.number]
            self._downlink.channel.send(m.Unsubscribe(inbox.number))

    async def withdrawn(self, inbox: Inbox) -> None:
        """Withdraw, and wait a little for the node to have done so too."""
        self.detach(inbox)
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
        self._sources.pause()
        await self._tasks.stop()
        await self.dispatcher.stop()

    async def _finish_move(
        self, order: _Order, answer: Awaitable[None], downlink: Downlink, old_number: int
    ) -> NexusNotifyError | None:
        try:
            await answer
            order.subscription.bookmark.follow(downlink.clock)
        except LinkClosed:
            pass  # the next node is told of the move
        except NexusNotifyError as error:
            order.subscription.fail(error)
            return error
        finally:
            downlink.channel.send(m.Unsubscribe(old_number))
        return None

    def _fail_all(self, error: NexusNotifyError) -> None:
        for subscription in self.subscriptions:
            subscription.fail(error)

    async def _link(self) -> Downlink:
        """One whose node has told the cluster's time, which it does before anything else."""
        while True:
            await self.connection.ready(self.connection.timeout_s)
            if self._downlink and self._downlink.clock.stamp:
                return self._downlink
            await self.connection.changed.wait()

    def note_saved(self, inbox: Inbox) -> None:
        if self._downlink:
            self._downlink.saved(inbox)

    def _note_lost(self, inbox: Inbox, source: bytes) -> None:
        if self._downlink:
            self._downlink.missed(inbox, 0, source, 0, "lost")

    def _send(self, order: _Order, *, is_new: bool = False, replaces: int = 0) -> None:
        assert self._downlink
        reader, keeper, link = order.reader, order.subscription.keeper, self._downlink
        inbox, channel = reader.inbox, link.channel
        inbox.unfollow()
        inbox.reported, inbox.quiet_below = (inbox.taken_bytes, inbox.taken_count), 0
        self._sources.placed(reader, now() + link.lease_s)
        request = m.Subscribe(
            inbox.number,
            keeper.holder if keeper else self._id,
            reader.selector,
            self._credit_bytes,
            inbox.received_bytes - inbox.taken_bytes,
            reader.start,
            None if is_new else m.earliest(reader.since, *self._clocks),
            inbox.positions,
            {s: p.seq for s, p in inbox.arrived.items() if p.state is not m.State.ENDED},
            inbox.saved,
            inbox.slow_s,
            [(channel.their_time(at, *self._clocks), one) for at, one in reader.earlier],
            replaces,
            inbox.has_roster,
        )
        if replaces:
            request.earlier[-1] = None, reader.earlier[-1][1]
        order.answer = channel.ask(request, type(None))

    def _attach(self, channel: Channel, welcome: Welcome) -> Downlink:
        link = self._downlink = Downlink(
            channel,
            welcome,
            self._inboxes,
            self._sources,
            self.connection.seeker.learn,
            self._credit_bytes,
        )
        self._clocks = now(), welcome.clock
        channel.on_cluster_news = partial(self._heard, link, self.connection.blind_s())
        channel.on_closed = self._sources.pause
        return link

    def _heard(self, link: Downlink, away_s: float, news: m.Message) -> None:
        """A node says both first on every link, and then from time to time."""
        if not isinstance(news, m.ClusterTime | m.Departed):
            raise ProtocolError(f"{type(news).__name__} is not expected on this link")
        clock = link.clock
        if isinstance(news, m.Departed):
            clock.departures = [*clock.departures, *news.nodes][-m.MAX_DEPARTURES :]
            if clock.stamp:
                self._take_departures(news.nodes)
            return
        sent_at = link.channel.our_time(news.clock)
        wall_time = self.connection.seeker.environment.wall_time() - (now() - sent_at)
        is_first, clock.born = clock.stamp is None, news.born
        clock.stamp = Stamp(news.time, news.epoch, sent_at, wall_time)
        if is_first:
            self._begin(link, away_s)
        elif now() - self._pruned_at >= clock.retention_s / 10:
            self._pruned_at = now()
            for inbox in [one for one in self._sources.readers if one.arrived or one.closed_at]:
                self._sources.prune(inbox, clock.retention_s)

    def _begin(self, link: Downlink, away_s: float) -> None:
        self._sources.new_link(now() + link.lease_s)
        orders = [one for one in self._orders.values() if one.reader.inbox.open]
        for order in orders:
            if order.reader.selector.notifications:
                order.subscription.bookmark.judge(link.clock, away_s)
        self._take_departures(link.clock.departures)
        self._take_departures(self._ended_with_cluster(link))
        # The established go first. Sources count those that are back, and hold for no others.
        established = [one for one in orders if one.established]
        first = self._send_again(established[:_RENEWALS_AT_ONCE])
        self._send_again([one for one in orders if not one.established])
        if first:
            self._tasks.spawn(self._renew(link, first, established[_RENEWALS_AT_ONCE:]))
        self.connection.changed.notify()

    def _ended_with_cluster(self, link: Downlink) -> list[m.Departure]:
        """No node is left to tell of the journals of a cluster that has been restarted whole."""
        assert link.clock.stamp
        time, age_s = link.clock.stamp.cluster_time, link.clock.stamp.cluster_time - link.clock.born
        is_new = self._heard_at < now() - age_s and self._epoch != link.clock.stamp.epoch
        self._heard_at, self._epoch = now(), link.clock.stamp.epoch
        inboxes = self._inboxes.values() if is_new else ()
        journals = {journal: None for one in inboxes for journal in one.all_positions()}
        return [m.Departure(one, time, time, None) for one in journals]

    def _take_departures(self, departures: list[m.Departure]) -> None:
        new = [one for one in departures if one.journal not in self._departed]
        self._departed.update((one.journal, None) for one in new)
        self._departed = dict.fromkeys(list(self._departed)[-_MAX_JOURNALS:])
        self._judge_departures(list(self._orders.values()) if new else [], new)

    def _judge_departures(self, orders: list[_Order], departures: list[m.Departure]) -> None:
        for gone in departures:
            for order in orders:
                selector, bookmark = order.reader.selector, order.subscription.bookmark
                if selector.notifications and order.reader.inbox.open:
                    was_behind = self._sources.is_behind_an_end(order.reader, gone.journal)
                    bookmark.judge_departure(
                        gone, selector.patterns, was_behind, self.connection.grace_s
                    )

    def _send_again(self, orders: Sequence[_Order]) -> list[_Order]:
        orders = [one for one in orders if one.reader.inbox.open]
        for order in orders:
            self._send(order)
        return orders

    async def _renew(self, downlink: Downlink, sent: list[_Order], rest: list[_Order]) -> None:
        """In parts, since 100,000 at once would stall the node until its links were given up."""
        parts, waiting = iter(m.chunks(rest, _RENEWALS_AT_ONCE)), deque([sent])
        while waiting:
            # A few are under way, so that each node on the path has one to work on.
            while len(waiting) < _PARTS_UNDER_WAY and (part := next(parts, None)):
                waiting.append(self._send_again(part) if downlink.channel.open else [])
            for order in waiting.popleft():
                if not downlink.channel.open:
                    return
                answer, order.answer = order.answer, None
                try:
                    if answer:
                        await answer
                        order.subscription.bookmark.follow(downlink.clock)
                except LinkClosed:
                    return
                except NexusNotifyError as error:
                    order.subscription.fail(error)  # it ends with that, and not in silence

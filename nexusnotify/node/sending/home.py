"""A source's whole log at the node that it is attached to, and what is settled of it."""

import asyncio
import math
from collections.abc import Callable, Collection, Iterable
from functools import partial

from nexusnotify.errors import NexusNotifyError
from nexusnotify.limits import MAX_SOURCE_EVENTS
from nexusnotify.log.history import History
from nexusnotify.log.log import Mark
from nexusnotify.node.accounts import Account
from nexusnotify.node.receiving.fetcher import must_ask
from nexusnotify.node.receiving.interest import Interest, LocalStream
from nexusnotify.node.receiving.source_feed import SourceFeed
from nexusnotify.node.sending import pages
from nexusnotify.node.sending.downstream import Downstream
from nexusnotify.node.sending.node_feed import NodeFeed
from nexusnotify.node.sending.offers import Offers
from nexusnotify.node.sending.reaches import Reaches
from nexusnotify.node.sending.thinned_pages import ThinnedPages
from nexusnotify.node.sending.tree import Tree
from nexusnotify.selectors.patterns import matching
from nexusnotify.selectors.router import Router
from nexusnotify.stream.feed import Feed
from nexusnotify.stream.settlement import Settlement
from nexusnotify.stream.stream import Standing
from nexusnotify.tasks import Signal, log, now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

_LATEST_WITHIN_S = 30.0
_ENTRY_BYTES = 512


class HomeStream(LocalStream):
    log: History

    def __init__(
        self, info: m.SourceInfo, index: Router[Interest], account: Account, max_fanout: int
    ) -> None:
        super().__init__(info, index, account.budget)
        self.account = account
        remembered = account.limit("advertisements") if account.grant else MAX_SOURCE_EVENTS
        self.log = History(account.budget, 2 * remembered)
        self.local: dict[str, None] = {}  # the events that do not leave this node
        self.settlement = Settlement()
        self.settled = 0
        self.delivered = 0
        self.progress = Signal()
        self.channel: Channel | None = None  # both are set while the source is attached
        self.on_settle: Callable[[], None] | None = None
        self.offers = Offers()
        self.reaches = Reaches()
        self.events: dict[str, None] = {}
        self.listed: dict[str, None] = {}  # the rest linger, for the sake of what was published
        self.announced = False  # false while the source uploads what its receivers already have
        self.uploads_until = 0  # the head of the source's own log when it attached
        self.saw_outage = False  # the source has moved here, or has had to wait for a node
        self.knows_audience = False  # every watcher has attached, and has said for whom
        self.buffer_bytes = self.charged_bytes = 0
        self.vanished_at = math.inf
        self.downstreams: dict[Downstream, NodeFeed] = {}
        self.tree = Tree(max_fanout)
        self._thinned_pages = ThinnedPages(self)
        self._unpressed_bytes = 0
        self._expiry: asyncio.TimerHandle | None = None
        self._expires_at: float | None = None  # uvloop's handle for a near time has no `when`

    def charge_for_tables(self, more_entries: int = 0) -> None:
        """Count what is kept besides the log against the token's memory, or `LimitExceeded`."""
        if self.account.grant:
            entries = self.log.remembered + len(self.local) + self.settlement.absent + more_entries
            self.account.take("memory_bytes", entries * _ENTRY_BYTES - self.charged_bytes)
            self.charged_bytes = entries * _ENTRY_BYTES

    def unlisted(self) -> list[str]:
        if len(self.listed) == len(self.events):
            return []
        return [event for event in self.events if event not in self.listed]

    def shared(self, events: Iterable[str]) -> list[str]:
        return [event for event in events if event not in self.local]

    def reattach(self, info: m.SourceInfo) -> None:
        self.info, self.state, self.complete = info, m.State.LIVE, False
        self.gone_at = self.vanished_at = math.inf
        self.listed, self.offers = {}, Offers()
        self.settlement.report_all()
        for downstream in self.downstreams:
            downstream.reopen(self)
        self.offer_again()

    def append(self, batch: Batch, source_floor: int) -> None:
        old_head = self.log.head
        self.log.append(batch)
        for feed in self.downstreams.values():
            if feed.live and (wanted := feed.select(batch)) is not None:
                if wanted.count:
                    feed.offer(wanted, old_head)
                else:
                    self.convoys.kept_from(feed, wanted.last)
        self.fan_out(batch, old_head)
        if self._thinned_pages.waiting:
            self._thinned_pages.changed.notify()
        self.log.evict(source_floor)
        self.log.evict(self.settled, keep_bytes=self.buffer_bytes)
        self.grew(batch.size)
        # Acknowledgements are called in well before the source's buffer or ours could fill.
        self._unpressed_bytes += batch.size
        if 4 * self._unpressed_bytes >= min(
            self.buffer_bytes, self.account.budget.limit_bytes // 8
        ):
            self._unpressed_bytes = 0
            self.press(batch.last)

    def skip_to(self, mark: Mark) -> None:
        """The source evicted what it had not sent here."""
        old_head = self.log.head
        self.log.skip_to(mark)
        self.rewind_feeds(old_head)
        self._thinned_pages.changed.notify()
        self.touch()

    def press(self, position: int) -> None:
        super().press(position)
        if position:
            self._thinned_pages.changed.notify()

    def add_feed(self, feed: Feed) -> None:
        super().add_feed(feed)
        if isinstance(feed, NodeFeed):
            self.downstreams[feed.reader] = feed
        elif isinstance(feed, SourceFeed) and not must_ask(feed) and feed.position < self.log.head:
            is_current = self.log.last_match(feed.reader.patterns).seq <= feed.position
            feed.due = [] if is_current else None

    def remove_feed(self, feed: Feed) -> None:
        super().remove_feed(feed)
        if isinstance(feed, NodeFeed):
            del self.downstreams[feed.reader]
            self.tree.remove(feed)

    def shared_start(self) -> int:
        """Where a new node's feed starts: with what is being held for those yet to attach."""
        return max(self.log.floor.seq, self.settlement.held(self.log.head))

    def locate(self, interest: Interest, since: float) -> int:
        start = self.log.start_at(since, interest.selector.patterns)
        return max(start, self._matters_after(interest.selector))

    def home_time(self, time: float) -> float:
        return time

    def covers(self, feed: Feed) -> bool:
        return not must_ask(feed) and feed.position >= self.log.floor.seq

    def recover(self, feed: Feed) -> None:
        if must_ask(feed):
            self.fetcher.start(feed, 0)
            return
        if isinstance(feed, SourceFeed):
            feed.position = max(feed.position, self._matters_after(feed.reader.interest.selector))
        missed = pages.missed(self.log, feed.reader.patterns, feed.position, feed.since)
        if missed:
            feed.miss(missed)
        feed.position = max(feed.position, self.log.floor.seq)
        feed.take_turn()

    async def read(self, fetch: m.Fetch, *, remote: bool = False) -> m.Page:
        if fetch.waits or fetch.selector.is_thinned:
            return await self._thinned_pages.read(fetch, partial(self._read, remote=remote))
        return await self._read(fetch, remote)

    async def _read(self, fetch: m.Fetch, remote: bool) -> m.Page:
        if fetch.start is not m.Start.LAST:
            return await self._read_log(fetch, self.local if remote else {})
        after, until = fetch.after or 0, fetch.until
        if fetch.after is None:
            until = pages.starting_point(self.log, fetch)
        # Only the source has the latest values. If it moves instead, the feed follows it.
        request = m.Latest(fetch.selector, after, until, fetch.budget_bytes, remote)
        while until > after and not self.complete:
            if channel := self.channel:
                try:
                    async with asyncio.timeout(_LATEST_WITHIN_S):
                        page = await channel.ask(request, m.Page)
                    return pages.checked_latest(page, request, self.account, self.local)
                except LinkClosed:
                    pass
                except (NexusNotifyError, TimeoutError) as error:
                    log.warning("source %r gave no latest values: %r", self.info.name, error)
                    break
            await self.progress.wait()
        return m.Page(until, 0, [], until)

    def finish(self, state: m.State, gone_at: float) -> None:
        super().finish(state, gone_at)
        self.press(self.log.head)
        self._thinned_pages.changed.notify()

    def has_match(self, selector: m.Selector) -> bool:
        return any(matching(selector.patterns, self.events))

    def is_in_reach(self, selector: m.Selector, new: Collection[str] | None = None) -> bool:
        """Given the `new` events, it is judged by those alone: the others have been looked at."""
        return self.reaches.matter_after(selector, self.events if new is None else new) is not None

    def terms_for(self, selector: m.Selector, *, remote: bool = False) -> tuple[bool, m.Offer]:
        hidden = self.local if remote else {}
        listed = any(one not in hidden for one in matching(selector.patterns, self.listed))
        return listed, self.offers.weakest(selector.patterns, hidden)

    def count(self, receiver: int, change: int) -> None:
        self.settlement.count(receiver, change)

    def expect(self, receiver: int, subscriptions: int, position: int, vanished_at: float) -> None:
        hold_s, position = self.info.hold_s, self.held_for_cursors(position)
        if (
            position < self.log.head
            and self.settlement.stuck_s(receiver, position, now()) > 2 * hold_s
        ):
            return  # it keeps dying at the same place, as on a message that crashes it
        self.settlement.expect(receiver, subscriptions, position, vanished_at + hold_s)
        self.touch()

    def tell_source(self, news: m.Overran) -> None:
        if self.channel:
            self.channel.send(news)

    def await_strangers(self, position: int, deadline: float) -> None:
        """Hold the log for a node that cannot be reached, whose receivers may turn up elsewhere."""
        self.settlement.hold(position, deadline, reachable=False)
        self.touch()

    def settle(self, standing: Standing) -> None:
        # A timer may fire a tick too soon, and would be set again in a busy loop.
        deadline = self.settlement.expire(now() + m.MAX_TICK_S)
        if self._expiry and deadline != self._expires_at:
            self._expiry.cancel()
            self._expiry = None
        if deadline is not None and not self._expiry:
            self._expiry = asyncio.get_running_loop().call_at(deadline, self._expire)
            self._expires_at = deadline
        self.settled = max(0, self.settlement.held(self.held_for_cursors(standing.kept)))
        received = standing.received
        if self.convoys.held is not None and any(node.thinned for node in self.downstreams):
            received = self.held_for_cursors(received)  # what a feed left out may yet be fetched
        self.delivered = self.settlement.awaited(received)
        self.knows_audience = self.announced and not self.settlement.holds and standing.kept >= 0
        self.tree.watch()
        self.progress.notify()
        if self.on_settle:
            self.on_settle()

    def tally(self, position: int) -> m.Tally:
        """How many subscriptions have everything up to `position`, and how many do not."""
        standing, short = self.standing(), 0
        for feed in standing.unfinished + standing.overrun:
            if feed.needs_after(feed.received, self.log.head) < position:
                short += sum(feed.audience.values()) if isinstance(feed, NodeFeed) else 1
        for feed in self.downstreams.values():
            if feed.needs_after(feed.received, self.log.head) >= position:
                short += feed.overrun_count
        return m.Tally(max(0, self.settlement.subscriptions - short), short)

    def stop(self) -> None:
        self.tree.stop()
        self._thinned_pages.stop()
        for downstream in list(self.downstreams):
            downstream.drop(self)
        self.release_subscribers(now())
        super().stop()
        if self._expiry:
            self._expiry.cancel()

    async def _read_log(self, fetch: m.Fetch, hidden: Collection[str]) -> m.Page:
        while True:
            page = pages.read(self.log, fetch, hidden, self._matters_after(fetch.selector))
            is_uploading = self.log.head < self.uploads_until and not self.complete
            if fetch.before is None or not is_uploading or page.end < self.log.head:
                return page
            page.quiet_s = None  # what is yet to come may be from before the move too
            if page.end != fetch.after:
                return page
            await self.progress.wait()

    def _matters_after(self, selector: m.Selector) -> int:
        position = self.reaches.can_match_after(selector, self.events)
        if position != 0 and self.log.last_evicted(selector.patterns, hidden=self.events).seq:
            return 0  # an event that has been dropped took its reach with it
        return self.log.head if position is None else position

    def _expire(self) -> None:
        self._expiry = None
        self.touch()

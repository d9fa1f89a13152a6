"""This node as a relay: it passes what fills its mirrors on to one other node."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from nexusnotify.delivery.catch_up import PAGE_BYTES
from nexusnotify.delivery.interests import is_private
from nexusnotify.delivery.peer_feed import PeerFeed
from nexusnotify.delivery.scanning import Scan
from nexusnotify.delivery.traffic import Traffic
from nexusnotify.delivery.view import NOWHERE
from nexusnotify.errors import Closed, NexusNotifyError, ProtocolError
from nexusnotify.log.journal import Entry
from nexusnotify.node.subscriptions.mirror import Mirror
from nexusnotify.selectors.patterns import check_selector
from nexusnotify.selectors.selector_set import SelectorSet
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import OVERHEAD_BYTES


class RelayedFeed(PeerFeed):
    """If the mirror lacks anything, it sends the other node back to the journal's own."""

    def __init__(self, relay: "Relay", follow: m.Follow, mirror: Mirror) -> None:
        super().__init__(relay.channel, mirror, self._entries, relay.forwarded, follow.number)
        self._relay, self._number, self._mirror = relay, follow.number, mirror
        self._after = follow.after  # the other node may be ahead of this one
        self._wishes = SelectorSet(follow.selectors)
        for number, selector in enumerate(follow.selectors):
            check_selector(selector)
            if not is_private(selector):
                self.router.add(number, selector)

    def is_covered(self, position: int) -> bool:
        """Whether this node's own interests have brought here all that is still to be sent."""
        covered = self._mirror.covered.items()
        whole = SelectorSet(one.selector for one, at in covered if at <= position and one.is_routed)
        return position >= self._mirror.floor and whole.include(self._wishes)

    def offer(self, entry: Entry) -> bool:
        return entry.position > self._after and super().offer(entry)

    async def read(self, request: m.Read) -> Scan:
        """A page with a gap is not passed on, since that is worded for this node's patterns."""
        mirror, after = self._mirror, request.after or 0
        interests = [one for one in mirror.covered if one.is_routed]
        scan = await mirror.read(replace(request, after=after, selector=None, follow=0), interests)
        entries, size_bytes = list[Entry](), 0
        for entry in scan.entries:
            if entry.note and entry.note.kind is m.Kind.GAP:
                return Scan(after, after, ())
            if size_bytes >= min(request.budget_bytes, PAGE_BYTES):
                return scan._replace(end=entry.position - 1, entries=entries)
            part = self._select(entry) if entry.batch else None
            if (part and part.count) or (entry.note and entry.note.kind is not m.Kind.HOLE):
                entries.append(Entry(entry.position, entry.time, entry.source, part, entry.note))
                size_bytes += OVERHEAD_BYTES + (part.size if part else 0)
        return scan._replace(entries=entries)

    def pump(self) -> None:
        if not self.live and self.passed < self._mirror.floor:
            self.dismiss()
        else:
            super().pump()

    def dismiss(self) -> None:
        self._relay.channel.send(m.Dismissed(self._number))
        self.stop()

    def stop(self) -> None:
        super().stop()
        del self._relay.feeds[self._number], self._mirror.relayed[self]

    def _entries(self, position: int) -> Iterable[Entry]:
        return self._mirror.entries.after(position, NOWHERE)


class Relay:
    def __init__(self, channel: Channel, forwarded: Traffic) -> None:
        self.channel = channel
        self.forwarded = forwarded
        self.feeds: dict[int, RelayedFeed] = {}

    def follow(self, follow: m.Follow, mirror: Mirror | None) -> None:
        if follow.number in self.feeds or not follow.number:
            raise ProtocolError(f"the number {follow.number} is in use")
        if mirror:
            mirror.keeps_tail = True
        feed = mirror and RelayedFeed(self, follow, mirror)
        if not mirror or not feed or not feed.is_covered(follow.after):
            raise Closed(f"this node does not have that feed of node {follow.home.hex()}")
        self.feeds[follow.number], mirror.relayed[feed] = feed, None
        feed.rewind(min(follow.after, mirror.head))

    async def read(self, request: m.Read) -> m.Page:
        with contextlib.suppress(NexusNotifyError):  # this node has lost the journal's own
            if feed := self.feeds.get(request.follow):
                scan = await feed.read(request)
                if self.feeds.get(request.follow) is feed:  # so its interests have not changed
                    return scan.page(self.forwarded)
        return m.Page(0, 0)

    def unfollow(self, unfollow: m.Unfollow) -> None:
        if unfollow.number in self.feeds:
            self.feeds[unfollow.number].stop()

    def drained(self) -> None:
        # Whoever fills the link again goes to the back of the line.
        for number, feed in list(self.feeds.items()):
            if self.channel.link.congested:
                return
            self.feeds[number] = self.feeds.pop(number)
            feed.pump()

    def closed(self) -> None:
        for feed in list(self.feeds.values()):
            feed.stop()

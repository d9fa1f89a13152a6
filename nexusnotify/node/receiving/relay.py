"""This node as a relay: it passes what fills its mirrors on to one other node."""

from typing import TYPE_CHECKING

from nexusnotify.errors import Closed, ProtocolError
from nexusnotify.node.traffic import Traffic
from nexusnotify.selectors.patterns import check_selector
from nexusnotify.selectors.router import Router
from nexusnotify.selectors.selector_set import SelectorSet
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m

if TYPE_CHECKING:
    from nexusnotify.node.receiving.mirror import Mirror


class Follower:
    """It never tells of a gap. If the mirror lacks anything, it sends the node back home."""

    def __init__(self, relay: "Relay", follow: m.Follow, mirror: "Mirror") -> None:
        self.position = follow.after
        self._told = follow.previous
        self._number = follow.detour
        self._relay = relay
        self._mirror = mirror
        self._selector_set = SelectorSet(follow.selectors)
        self._selection: Router[int] = Router()
        for number, selector in enumerate(follow.selectors):
            check_selector(selector)
            self._selection.add(number, selector)

    def is_covered(self) -> bool:
        """Whether this node's own interests have brought here all that is still to be sent."""
        covered = self._mirror.covered.items()
        whole = SelectorSet(
            interest.selector for interest, mark in covered if mark.seq <= self.position
        )
        return whole.include(self._selector_set)

    def pump(self) -> None:
        log, channel = self._mirror.log, self._relay.channel
        if self.position < log.floor.seq:
            self.dismiss()
            return
        while not channel.link.congested and (batch := log.next_after(self.position)):
            wanted = self._selection.select(batch)
            if wanted is None and self._selection.has_filters:
                wanted = batch.emptied()  # it may stand for rows that never came here
            if new := wanted and wanted.after(self.position):
                channel.send_batch(self._number, self._mirror.info.id, self._told, new)
                self._relay.forwarded.add(new)
                self._told = new.last
            self.position = batch.last

    def dismiss(self) -> None:
        self._relay.channel.send(m.Dismissed(self._number))
        self.end()

    def end(self) -> None:
        del self._relay.followers[self._number]
        del self._mirror.followers[self]
        self._mirror.touch_later()


class Relay:
    def __init__(self, channel: Channel, forwarded: Traffic) -> None:
        self.channel = channel
        self.forwarded = forwarded
        self.followers: dict[int, Follower] = {}

    def follow(self, follow: m.Follow, mirror: "Mirror | None") -> None:
        if follow.detour in self.followers or not follow.detour:
            raise ProtocolError(f"detour {follow.detour} is in use")
        if mirror:
            mirror.keeps_tail = True
        follower = mirror and Follower(self, follow, mirror)
        if not mirror or not follower or not follower.is_covered():
            raise Closed(f"this node does not have that feed of source {follow.source.hex()}")
        self.followers[follow.detour] = follower
        mirror.followers[follower] = None
        follower.pump()

    def unfollow(self, unfollow: m.Unfollow) -> None:
        if unfollow.detour in self.followers:
            self.followers[unfollow.detour].end()

    def drained(self) -> None:
        # Whoever fills the link again goes to the back of the line.
        for number, follower in list(self.followers.items()):
            if self.channel.link.congested:
                return
            self.followers[number] = self.followers.pop(number)
            follower.pump()

    def closed(self) -> None:
        for follower in list(self.followers.values()):
            follower.end()

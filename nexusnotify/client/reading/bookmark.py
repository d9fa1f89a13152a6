"""Where a subscription starts, and how far it has got."""

from collections.abc import Sequence
from typing import NamedTuple

from nexusnotify.client.reading.age import UNKNOWN, LinkClock, Stamp, doubt
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.log.cursor import Cursor, from_text, to_text
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import now
from nexusnotify.wire.messages import Start

_NAMED_STARTS = {"now": Start.NOW, "last": Start.LAST, "retained": Start.RETAINED}


class Positions(NamedTuple):
    """A start for one who sees to a cursor's age elsewhere."""

    cursor: Cursor


class Bookmark:
    """Its stamp is the last instant at which the cursor is known to have listed every source."""

    __slots__ = ("_doubted", "_inbox", "_link", "_resumed_at", "_stamp", "start")

    def __init__(self, inbox: Inbox, start: object) -> None:
        self._inbox = inbox
        self._link: LinkClock | None = None
        self._stamp: Stamp | None = None
        self._doubted = UNKNOWN
        self._resumed_at = now()
        if isinstance(start, Positions):
            inbox.arrived, self.start = start.cursor, Start.FIRST
            return
        if not isinstance(start, str):
            raise InvalidArgument(
                f"start is {quoted(start)}; give 'now', 'last', 'retained' or a cursor"
            )
        self.start = _NAMED_STARTS.get(start, Start.FIRST)
        if self.start is Start.FIRST:
            self.resume(start)

    @property
    def stamp(self) -> Stamp:
        return (self._link and self._link.stamp) or self._stamp or UNKNOWN

    @property
    def refresh_s(self) -> float:
        """How often the stamp moves on."""
        return self._link.retention_s / 20 if self._link else 1.0

    def resume(self, text: str) -> None:
        self._inbox.arrived, cluster_time = from_text(text, self._resumed_at)
        self.start, self._stamp = Start.FIRST, Stamp(cluster_time)

    def judge(self, link: LinkClock) -> None:
        """At each node, before anything else comes from it: report an absence that is too long."""
        self.freeze()
        assert link.stamp
        then, present = self._stamp, link.stamp.at(now())
        if then and (reason := doubt(then, present, link.retention_s)):
            self._inbox.add_doubt(reason)
            is_plainly_old = present.cluster_time - then.cluster_time > link.retention_s
            self._doubted = then if is_plainly_old else UNKNOWN
        elif then:
            return
        self._stamp = link.stamp

    def follow(self, link: LinkClock) -> None:
        """The node has the subscription, so it hears of every source for as long as this lasts."""
        if self._inbox.open:
            self._link = link

    def freeze(self) -> None:
        if self._link:
            self._stamp, self._link = self.stamp, None

    def text(self, cursor: Cursor, withheld: Sequence[Notification | Gap] = ()) -> str:
        # Until the gap for a long absence has been dealt with, whoever resumes must get it again.
        is_owed = self._inbox.doubts or any(not item.source for item in withheld)
        stamp = self._doubted if is_owed else self.stamp
        loop_time = self._resumed_at if stamp.epoch is None else stamp.loop_time
        return to_text(cursor, stamp.cluster_time, loop_time)

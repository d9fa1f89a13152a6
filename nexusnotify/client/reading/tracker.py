"""Where a subscription starts, how far it has got, and whether it may have missed a source."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from nexusnotify.client.reading.age import UNKNOWN, LinkClock, Stamp, doubt
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.times import checked_time_us
from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.log.cursor import Cursor, from_text, to_text
from nexusnotify.model import Gap, Notification, time_at
from nexusnotify.printable import printable
from nexusnotify.tasks import now
from nexusnotify.wire.messages import Departure, Start, is_on_disk

_NAMED_STARTS = {"now": Start.NOW, "last": Start.LAST, "retained": Start.RETAINED}
_DEPARTED = "lost: a node has gone with logs that may have held notifications not yet read here"
_RESTARTED = "lost: every node has been restarted since, so their logs went unread"
_SKEW_S = 0.25  # by which the nodes' readings of the cluster's clock may differ
_CAUGHT_UP_S = 2.0
_LATEST = 2.0**34  # that is sure to make a date
_ROUNDING_S = 0.002  # of a time in a cursor


class CursorTracker:
    """Its stamp is the last instant at which the cursor is known to have lacked no journal."""

    __slots__ = (
        "_away",
        "_doubted",
        "_inbox",
        "_informed",
        "_link",
        "_resumed_at",
        "_since",
        "_stamp",
        "add_sources",
        "is_resumed",
        "last_value",
        "since_us",
        "start",
    )

    def __init__(self, inbox: Inbox, start: object) -> None:
        self._inbox = inbox
        self._link: LinkClock | None = None
        self._stamp: Stamp | None = None
        self._doubted = UNKNOWN
        self._resumed_at = now()
        # By the cluster's clock: when it began, up to when it knew of all departures, and from
        # when to when it last had no node.
        self._since: float | None = None
        self._informed = 0.0
        self._away: tuple[float, float] | None = None
        self.add_sources: Callable[[Cursor, Inbox], None] = lambda *_: None
        self.is_resumed = False
        self.since_us: int | None = None
        self.last_value: tuple[bytes, int] | None = None  # of the latest that it begins with
        if isinstance(start, Cursor):
            self._take(start)
        elif isinstance(start, datetime | timedelta):
            self.start, self.since_us = Start.TIME, checked_time_us("start", start)
        elif not isinstance(start, str):
            raise InvalidArgument(
                f"start is {quoted(start)}; "
                "give 'now', 'last', 'retained', a datetime, a timedelta or a cursor"
            )
        elif start in _NAMED_STARTS:
            self.start = _NAMED_STARTS[start]
        else:
            self.resume(start)

    @property
    def stamp(self) -> Stamp:
        return (self._link and self._link.stamp) or self._stamp or UNKNOWN

    @property
    def refresh_s(self) -> float:
        """How often the stamp moves on."""
        return self._link.memory_retention_s / 20 if self._link else 1.0

    def resume(self, text: str) -> None:
        cursor = from_text(text, self._resumed_at)
        self._take(cursor)
        self._stamp, self._informed = Stamp(cursor.time), cursor.time

    def since(self, link: LinkClock) -> float:
        """When it began, by this loop's clock and never late. Call `judge` first."""
        assert link.stamp
        present = link.stamp.at(now())
        if not self.is_resumed:
            self._since = present.cluster_time
        elif self._since is None or not (
            link.born - _ROUNDING_S <= self._since <= present.cluster_time + _SKEW_S
        ):
            # This node's clock was not running then, so it cannot say when that was.
            self.start, self._since = Start.FIRST if self.since_us is None else Start.TIME, None
        else:
            if self.start is Start.NOW and self._since < link.running - _ROUNDING_S:
                # If the clock stood still, what was published meanwhile would look too early.
                self.start = Start.BY_ARRIVAL
            return now() - (present.cluster_time - self._since) - _SKEW_S
        return now()

    def judge(self, link: LinkClock, away_s: float) -> None:
        """At each node, before anything else comes from it. It has just had none for `away_s`."""
        self.freeze()
        assert link.stamp
        then, present = self._stamp, link.stamp.at(now())
        if then is None:
            self._stamp, self._informed = link.stamp, present.cluster_time
            return
        if then.epoch is None:
            self._away = then.cluster_time, present.cluster_time
        elif away_s:
            self._away = present.cluster_time - away_s, present.cluster_time
        reason = doubt(then, present, link.retention_s)
        if (
            not reason
            and (then.epoch is None or (away_s and then.epoch != present.epoch))
            and self._away
            and self._away[0] < link.born - _SKEW_S
        ):
            reason = _RESTARTED
        if reason:
            is_plainly_old = present.cluster_time - then.cluster_time > link.retention_s
            self._add_doubt(reason, then if is_plainly_old else UNKNOWN)
            self._stamp, self._informed, self._away = link.stamp, present.cluster_time, None

    def judge_departure(
        self,
        gone: Departure,
        patterns: Sequence[str],
        was_behind: bool,
        has_returned: bool,
        grace_s: float,
    ) -> None:
        """Nothing is in doubt for one who was in step with that node until it stopped.

        It `has_returned` if it has been live in that journal since it was last away.
        """
        firsts = {pattern.partition("/")[0] for pattern in patterns}
        may_match = gone.prefixes is None or firsts & {"*", "**", *gone.prefixes}
        is_unread = (
            self.start is Start.RETAINED
            and not self.is_resumed
            and is_on_disk(gone.journal)
            and gone.heard <= self._informed
            and gone.journal not in self._inbox.all_positions()
        )
        if not may_match or (gone.time <= self._informed and not is_unread):
            return
        away = None if has_returned else self._away
        was_away = away and away[0] < gone.time and gone.heard < away[1] + _CAUGHT_UP_S
        if is_unread or was_away or was_behind or gone.time - gone.grace_s - gone.heard > grace_s:
            heard = time_at(int(min(max(0, gone.heard), _LATEST) * 1e6))
            node = f"the node {printable(gone.url)}" if gone.url else "a node"
            self._add_doubt(f"{_DEPARTED} ({node}, last heard at {heard:%H:%M:%S} UTC)", UNKNOWN)

    def follow(self, link: LinkClock) -> None:
        """The node has the subscription, so it hears of every journal for as long as this lasts."""
        if self._inbox.open:
            self._link = link

    def freeze(self) -> None:
        if self._link:
            self._stamp, self._link = self.stamp, None

    def cursor(self, withheld: Sequence[Notification | Gap] = ()) -> Cursor:
        cursor = self._inbox.cursor(withheld)
        self.add_sources(cursor, self._inbox)
        # Until a gap that names no source has been dealt with, whoever resumes must get one again.
        is_owed = self._inbox.doubts or any(not item.source for item in withheld)
        cursor.time = (self._doubted if is_owed else self.stamp).cluster_time
        cursor.start, cursor.since, cursor.since_us = self.start, self._since, self.since_us
        if self.last_value:
            source, seq = self.last_value
            if source in cursor.places and cursor.places[source].seq < seq:
                cursor.start = Start.LAST
        return cursor

    def text(self, cursor: Cursor) -> str:
        stamp = self.stamp
        return to_text(cursor, self._resumed_at if stamp.epoch is None else stamp.loop_time)

    def _take(self, cursor: Cursor) -> None:
        inbox, self.is_resumed = self._inbox, True
        inbox.arrived, inbox.positions = cursor.places, dict(cursor.positions)
        inbox.closed_at = dict.fromkeys(cursor.positions, self._resumed_at) | cursor.closed_at
        self.start, self._since, self.since_us = cursor.start, cursor.since, cursor.since_us

    def add_doubt(self, reason: str) -> None:
        self._add_doubt(reason, UNKNOWN)

    def _add_doubt(self, reason: str, stamp: Stamp) -> None:
        if not self._inbox.doubts:
            self._inbox.add_doubt(reason)
            self._doubted = stamp

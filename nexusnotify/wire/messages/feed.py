"""Between a node with subscriptions and a node with sources."""

from collections.abc import Sequence

from nexusnotify.wire.messages.common import (
    Age,
    Audience,
    Count,
    Instant,
    Message,
    Part,
    Position,
    Selector,
    Size,
    SourceId,
    SourceInfo,
    Start,
    State,
)
from nexusnotify.wire.messages.receiver import (
    Missed,
    Terms,
)
from nexusnotify_overlay.ports import Contact


class Want(Message, tag=30):
    """`fanout` is how many other nodes the sender would relay a feed to."""

    add: Sequence[tuple[Count, Selector]]
    drop: Sequence[Count]
    fanout: Count = 0


class Opened(Message, tag=31):
    info: SourceInfo
    position: Count
    state: State
    crowded: bool = False  # the cluster is so large that the feed may need relays


class Matched(Message, tag=32):
    """The feed holds all that these interests want after their numbers, which have these ages.

    Up to `passed` it was filtered without them. A relay may already have gone further. The whole
    log has reached `head`.
    """

    source: SourceId
    epoch: Count
    interests: Sequence[tuple[Count, Count, Age]]
    passed: Count = 0
    head: Count = 0


class Finished(Message, tag=33):
    source: SourceId
    state: State
    last: Count
    age_s: Age


class Retired(Message, tag=42):
    """The source no longer has any event, even in its log, that these interests match."""

    source: SourceId
    interests: Sequence[Count]


class Dropped(Message, tag=34):
    source: SourceId


class Ack(Message, tag=35):
    """The last three say what has reached the node, by which its relay is judged."""

    source: SourceId
    epoch: Count
    received: Position
    kept: Position
    overrun: Count
    audience: Audience
    head: Count = 0
    count: Count = 0
    size_bytes: Count = 0


class Absent(Message, tag=36):
    """A receiver vanished, and keeps its hold from `position`."""

    source: SourceId
    receiver: Count
    count: Count
    position: Position
    age_s: Age


class Fetch(Message, tag=37):
    """Read privately from `after`, or from `since` in the asked node's clock.

    With a tolerance, `ticket` is that of the page before. A fetch that `waits` for something to
    send goes on with that page's selector.

    Whatever their times, the numbers up to `past` come before `before`, or else before `since`.
    """

    source: SourceId
    selector: Selector
    after: Count | None
    since: Instant
    until: Count
    budget_bytes: Size
    start: Start = Start.NOW
    before: Instant | None = None  # stop at this time, and not at `until`
    ticket: Count = 0
    waits: bool = False
    past: Count = 0


class Page(Part):
    """All that matches after `start` up to `end`, but for a gap up to `missed` if that is not 0.

    Each batch has the age of its end and of its beginning. Up to `latest_until`, pages hold only
    the latest values.
    """

    start: Count
    missed: Count
    batches: list[tuple[bytes, Age, Age]]
    end: Count
    latest_until: Count = 0
    quiet_s: Age | None = None  # if it ends at the fetch's `before`: the age of what comes next
    ticket: Count = 0  # this and the rest are for a selector with a tolerance
    at_head: bool = False
    is_last: bool = False  # the source has ended or is lost


class Announce(Message, tag=38):
    """I now advertise under these names, which you watch: answer once your interest is here."""

    names: Sequence[str]
    values: dict[str, bytes] = {}  # of those records that have one


class Overlay(Message, tag=39):
    payload: bytes


class Clock(Message, tag=40):
    """The sender's loop time, by which `Fetch.since` is worked out."""

    time: Instant


class DialBack(Message, tag=41):
    """Try my addresses. The answer is why that failed, or empty."""


class Route(Message, tag=43):
    """Take the feed from this relay, or with None, from here again: answer that with `Rejoin`.

    A node that has all up to `told` lacks nothing up to `passed`.
    """

    source: SourceId
    number: Count
    relay: Contact | None
    told: Count
    passed: Count


class Rejoin(Message, tag=44):
    """Feed me directly after `head`. In answer to a route through a relay, it says that failed."""

    source: SourceId
    route: Count
    head: Count


class Press(Message, tag=48):
    """Acknowledge all up to `position` without the usual delay, since a source waits for that."""

    source: SourceId
    position: Count


FEED_MESSAGES = (Clock, Opened, Matched, Terms, Missed, Finished, Retired, Dropped, Route, Press)

"""Between a source and its node."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from nexusnotify.wire.messages.common import (
    Age,
    Audience,
    Count,
    Handle,
    Message,
    Offer,
    Part,
    Size,
    SourceId,
    SourceInfo,
)
from nexusnotify.wire.places import BoundingBoxes


class Attach(Message, tag=10):
    secret: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    info: SourceInfo
    buffer_bytes: Size
    settled: Count
    audience: Audience
    last_node: bytes
    absent_s: dict[Count, Age] = {}  # how much longer those who were absent are held
    advertisements: Count = 0  # how many `Advertise` messages follow at once
    waited: bool = False  # whether it has had to wait for a node
    head: Count = 0  # how far its log goes
    # If it has been at this journal before: a position by which that had all up to a number.
    resume: tuple[Count, Count] = (0, 0)
    may_return: bool = False  # after its end, so readers must keep its number


class Progress(Message, tag=11):
    """The first one answers `Attach`. `credit` is the total that the link may carry.

    `resend` says that the node had no room for what came after `head`, and now has.
    """

    head: Count
    settled: Count
    credit: Count
    audience: Audience
    resend: bool = False
    absent_s: dict[Count, Age] = {}
    confirmed: Count = 0  # the audience covers the events of this many `Advertise` messages
    position: Count = 0  # the journal has all that is settled by here


class Advertise(Message, tag=12):
    events: Sequence[str]
    offer: Offer | None = None
    confirmed: bool = False  # by an earlier node
    reach: BoundingBoxes | None = None


class Unadvertise(Message, tag=13):
    events: Sequence[str]


class Evicted(Message, tag=14):
    """For each event, the last number that the source evicted unsent, and its age."""

    events: Sequence[tuple[str, Count, Age]]


class Skip(Message, tag=15):
    """All after `after` up to `floor` was evicted unsent."""

    after: Count
    floor: Count
    age_s: Age


class Flush(Message, tag=16):
    position: Count


class End(Message, tag=17):
    last: Count


class Probe(Message, tag=18):
    event: str


class Latest(Message, tag=19):
    """Asks a source for the latest value per event and key, numbered after `after` to `until`."""

    after: Count
    until: Count
    budget_bytes: Size


class LatestValues(Part):
    """A batch of them, which covers the numbers up to `end`."""

    body: bytes
    age_s: Age
    end: Count


class Local(Message, tag=9):
    """These events stay at the source's node. It comes before any other news of them.

    With `undo`, advertising them has failed, and the node forgets that it ever heard of them.
    """

    events: Sequence[str]
    undo: bool = False


class Overran(Message, tag=49):
    """A subscription lacks some of the log up to `last`. It goes from its node to the source."""

    source: SourceId
    receiver: Count
    subscription: Handle
    last: Count


class Tally(Part):
    delivered: Count
    overrun: Count

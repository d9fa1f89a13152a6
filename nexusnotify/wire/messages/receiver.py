"""Between a receiver and its node."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from nexusnotify.limits import MAX_REMEMBERED_MOVES
from nexusnotify.wire.hello import Name
from nexusnotify.wire.messages.common import (
    Age,
    Count,
    Handle,
    Instant,
    Message,
    Offer,
    Part,
    Selector,
    Size,
    SourceId,
    Start,
    State,
)


class Report(Message, tag=20):
    """Totals in bytes: queued, safe to evict, and handed over. `count` is of the last."""

    subscription: Handle
    received: Count
    kept: Count
    taken: Count
    count: Count


class Resume(Part):
    source: SourceId
    received: Count
    kept: Count
    state: State
    latest_until: Count = 0


class Subscribe(Message, tag=21):
    """`since` is when the subscription began, in the node's clock. None stands for now.

    One that has moved lists what it wanted `earlier`, each with the time until which it did.
    A selector of no notifications stands for several that are forgotten, and yields a gap.
    """

    receiver: Count
    selector: Selector
    credit: Size
    totals: Report
    since: Instant | None
    places: list[Resume]
    start: Start = Start.NOW
    slow_s: Age = 0.0  # from the last `Slow`
    saves: bool = False  # it has a checkpoint
    earlier: Annotated[
        list[tuple[Instant | None, Selector]], msgspec.Meta(max_length=MAX_REMEMBERED_MOVES)
    ] = []
    replaces: Handle = 0  # the subscription that it was before it moved just now


class Unsubscribe(Message, tag=22):
    subscription: Handle


class Forget(Message, tag=23):
    subscription: Handle
    sources: Sequence[SourceId]


class Status(Message, tag=24):
    """A source's first appearance, at `position`, or a change in its state."""

    subscription: Handle
    source: SourceId
    name: Name
    position: Count
    state: State
    predates: bool = False  # nothing that was asked for can have been missed
    latest_until: Count = 0  # up to here, only the latest values are wanted


class Missed(Message, tag=25):
    subscription: Handle
    source: SourceId
    first: Count
    last: Count
    reason: Name


class Terms(Message, tag=26):
    """Whether a source lists a matching event, and the weakest offer among those that it lists.

    `to` is a subscription, or between nodes an interest.
    """

    to: Count
    source: SourceId
    listed: bool
    offer: Offer


class Slow(Message, tag=27):
    """For how long a subscription with a full queue has been below the pace that holds a source."""

    subscription: Handle
    slow_s: Age


class Hurry(Message, tag=28):
    """Send now every `Report` that was put off."""


class Joined(Message, tag=29):
    """From here on, this convoy's `Passed` holds for the subscription and source. 0 is none."""

    subscription: Handle
    source: SourceId
    convoy: Count


class Passed(Message, tag=60):
    """Every member of the convoy has been sent all that it wants up to `position`."""

    convoy: Count
    position: Count

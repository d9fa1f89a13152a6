"""Puts a batch on a receiver's link once, with the subscriptions that take each row."""

from collections.abc import Iterator
from itertools import chain

from nexusnotify.delivery.view import Routes
from nexusnotify.log.journal import Entry
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import PART_BYTES, Item

# With a batch of the greatest size, the routes of this many rows still fit a frame.
MAX_ROUTED = 150_000


def weight_of(routes: Routes, count: int) -> int:
    return len(routes) + sum([size for _, rows in routes if (size := len(rows)) < count])


def in_parts(routes: Routes, count: int) -> Iterator[Routes]:
    """Split routes that would not fit one frame."""
    if len(routes) * count <= MAX_ROUTED or weight_of(routes, count) <= MAX_ROUTED:
        yield routes
        return
    size = max(1, MAX_ROUTED // (1 + max(len(rows) % count for _, rows in routes)))
    for at in range(0, len(routes), size):
        yield routes[at : at + size]


def pack(entry: Entry, routes: Routes, now: float) -> tuple[Item, Batch, int]:
    """Charge the subscriptions for their rows. Return the item, its batch and the deliveries."""
    batch = entry.batch
    assert batch
    count = batch.count
    if len(routes[0][1]) < count:
        wanted = sorted(set(chain.from_iterable([rows for _, rows in routes])))
        if len(wanted) < count:
            batch, count = batch.columns().part_of(batch, wanted), len(wanted)
            renumbered = {row: at for at, row in enumerate(wanted)}.__getitem__
            routes = [(member, list(map(renumbered, rows))) for member, rows in routes]
    item, size_bytes, delivered = entry.item(now, batch), batch.size, 0
    whole, ids, taken, row_bytes = [], [], [], size_bytes // count
    for member, rows in routes:
        size = len(rows)
        member.unread += size
        delivered += size
        if size == count:
            member.room_bytes -= size_bytes
            whole.append(member.id)
        else:
            member.room_bytes -= size * row_bytes + PART_BYTES
            ids.append(member.id)
            taken.append(rows if type(rows) is list else list(rows))
    item.whole, item.partial, item.rows = whole, ids, taken
    return item, batch, delivered

"""Puts a batch on a receiver's link once, with the subscriptions that take each row."""

from collections.abc import Iterator, Sequence
from itertools import chain

from nexusnotify.delivery.view import Routes
from nexusnotify.log.journal import Entry
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import PART_BYTES, Item, chunks

# With a batch of the greatest size, the routes of this many rows still fit a frame.
MAX_ROUTED = 150_000


def weight_of(routes: Routes, count: int) -> int:
    sizes = list(map(len, routes.values()))
    return len(sizes) + sum(sizes) - count * sizes.count(count)


def in_parts(routes: Routes, count: int) -> Iterator[Routes]:
    """Split routes that would not fit one frame."""
    if len(routes) * count <= MAX_ROUTED or weight_of(routes, count) <= MAX_ROUTED:
        yield routes
        return
    size = max(1, MAX_ROUTED // (1 + max(len(rows) % count for rows in routes.values())))
    yield from map(dict, chunks(list(routes.items()), size))


def pack(entry: Entry, routes: Routes, now: float) -> tuple[Item, Batch, int]:
    """Charge the subscriptions for their rows. Return the item, its batch and the deliveries."""
    batch = entry.batch
    assert batch
    count, renumbered = batch.count, dict[int, int]()
    if len(next(iter(routes.values()))) < count:
        wanted = set(chain.from_iterable(routes.values()))
        if len(wanted) < count:
            renumbered = dict(zip(sorted(wanted), range(count), strict=False))
            batch, count = batch.take(list(renumbered)) or batch, len(wanted)
    item, size_bytes, delivered = entry.item(now, batch), batch.size, 0
    whole, ids, row_bytes = [], [], size_bytes // count
    taken: list[int | Sequence[int]] = []
    for member, rows in routes.items():
        size = len(rows)
        member.unread += size
        delivered += size
        if size == count:
            member.room_bytes -= size_bytes
            whole.append(member.id)
            continue
        member.room_bytes -= size * row_bytes + PART_BYTES
        ids.append(member.id)
        if size == 1:
            taken.append(renumbered[rows[0]] if renumbered else rows[0])
        else:
            taken.append(list(map(renumbered.__getitem__, rows) if renumbered else rows))
    item.whole, item.partial, item.rows = whole, ids, taken
    return item, batch, delivered

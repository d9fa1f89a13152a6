"""How a command publishes many rows at once, a column at a time."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from itertools import accumulate, repeat
from operator import add, sub
from time import time_ns
from typing import Any, NamedTuple

from nexusnotify.client.publishing.descriptions import NOT_DESCRIBED, checked_location
from nexusnotify.client.publishing.outbox import LOCATION_BYTES
from nexusnotify.client.source import NotificationSource
from nexusnotify.events import normal_event
from nexusnotify.limits import MAX_DATA_BYTES
from nexusnotify.model import EPOCH, FIRST_US, LAST_US
from nexusnotify.tasks import now

_POINT_BYTES = LOCATION_BYTES + 3


class Bulk(NamedTuple):
    """Columns of one length. The values are encoded, and times are aware."""

    events: Sequence[str]
    values: Sequence[bytes]
    keys: Sequence[str | None]
    times: Sequence[datetime | None]
    locations: Sequence[Any]
    has_checked_points: bool = False  # each location is None, or a longitude and a latitude


async def publish_bulk(
    source: NotificationSource,
    rows: Bulk,
    headers: Mapping[str, str] | None,
    lifetime_s: float | None,
    since_us: int,
) -> bool:
    """Publish all the rows, or none if `publish` may refuse any of them.

    Nothing else may use the source meanwhile. The caller has checked the lifetime. Rows without a
    time get the last microseconds after `since_us`, one each as far as those go.
    """
    publisher, outbox = source._publisher, source._outbox
    events, keys = set(rows.events), set(filter(None, rows.keys))
    new = events.difference(source._events)
    try:
        if any(normal_event(event) != event for event in new):
            return False
        # Each row counts as much as the largest, but for its value and its geometry.
        longest_key = max(map(str.encode, keys), key=len, default=b"").decode()
        widest = max(events, key=lambda event: len(event) + len(outbox.traits.get(event, b"")))
        largest = source._add(widest, None, longest_key, None, headers, lifetime_s, None, None, now)
        times_us, locations = _microseconds(rows.times, since_us), _locations(source, rows)
    except ValueError:
        return False
    sizes = list(map(len, rows.values))
    if not largest or max(sizes) > MAX_DATA_BYTES:
        return False
    headers, other_bytes = largest[4], largest[-1] + _POINT_BYTES
    if locations is not rows.locations:
        sizes = [size + len(place or ()) for size, place in zip(sizes, locations, strict=True)]
    ends = list(accumulate(map(add, sizes, repeat(other_bytes))))
    columns: list[Sequence[Any]] = [rows.events, rows.values, times_us, rows.keys, locations]

    start = 0
    while start < len(ends):
        # The first row of each frame waits for room, and opens it.
        event, value, time_us, key, place = (column[start] for column in columns)
        expires_at = None if lifetime_s is None else now() + lifetime_s
        size_bytes = sizes[start] + other_bytes
        row = event, value, time_us, key, headers, expires_at, place, size_bytes
        await publisher.put(row, None)
        end = bisect_right(ends, ends[start] + outbox.room, start + 1)
        if new:  # only `put` adds an event, and it may drop another to make way
            unknown = (at for at in range(start + 1, end) if rows.events[at] not in source._events)
            end = next(unknown, end)
        if end > start + 1:
            more = [column[start + 1 : end] for column in columns]
            size_bytes = ends[end - 1] - ends[start]
            outbox.extend(more, headers, expires_at, size_bytes, publisher.begin_batch)
        start = end
    return True


def _microseconds(times: Sequence[Any], since_us: int) -> list[int]:
    if not any(times):
        present = time_ns() // 1000
        distinct = range(max(since_us, present - len(times)) + 1, present + 1)
        return [*distinct, *repeat(present, len(times) - len(distinct))]
    if not all(times):
        raise ValueError("only some have a time")
    zone = times[0].tzinfo  # subtracting within one zone is several times as quick
    spans = map(sub, times, repeat(EPOCH.astimezone(zone) if type(zone) is timezone else EPOCH))
    counts = [(one.days * 86_400 + one.seconds) * 1_000_000 + one.microseconds for one in spans]
    if min(counts) < FIRST_US or max(counts) > LAST_US:
        raise ValueError("a time lies outside the years 1 to 9999")
    return counts


def _locations(source: NotificationSource, rows: Bulk) -> Sequence[Any]:
    descriptions = source._descriptions
    if not any(rows.locations) or (rows.has_checked_points and not descriptions):
        return rows.locations
    return [
        place and checked_location(place, event, descriptions.get(event, NOT_DESCRIBED))
        for place, event in zip(rows.locations, rows.events, strict=True)
    ]

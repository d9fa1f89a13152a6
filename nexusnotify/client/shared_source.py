"""How a gateway publishes through one source for many callers.

A frame and units belong to one notification. The source has them only while its row is made or
added, so that they can never be taken for another caller's.
"""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from nexusnotify.client.publishing.descriptions import NOT_DESCRIBED, Description
from nexusnotify.client.publishing.outbox import EncodedRow
from nexusnotify.client.publishing.publisher import Publisher
from nexusnotify.client.source import NotificationSource
from nexusnotify.errors import InvalidGeometry
from nexusnotify.events import normal_event
from nexusnotify.limits import quoted
from nexusnotify.tasks import now

# Data, key, time, headers and lifetime.
Fields = tuple[Any, str | None, datetime | None, Mapping[str, str] | None, float | None]
# A row, with its frame and units.
Checked = tuple[EncodedRow, bytes | None]


def publisher_of(source: NotificationSource) -> Publisher:
    return source._publisher


def hold_open_batch(source: NotificationSource) -> None:
    """It does not leave at the end of this turn, so the caller must `send_open_batch` soon."""
    source._publisher._loops_batcher().discard(source._outbox)


async def add_all(source: NotificationSource, rows: Sequence[Checked], deadline: float) -> None:
    """Nothing else may publish or advertise through the source meanwhile.

    Raises TimeoutError if there is no room by the deadline.
    """
    publisher, in_force = source._publisher, source._outbox.traits
    in_batch: set[str] = set()
    has_earlier_rows = True
    try:
        for row, traits in rows:
            event = row[0]
            if traits != in_force.get(event):
                # A batch takes each event's traits when it is sealed.
                if event in in_batch or has_earlier_rows:
                    publisher.seal()
                    in_batch, has_earlier_rows = set(), False
                if traits is None:
                    del in_force[event]
                else:
                    in_force[event] = traits
            in_batch.add(event)
            if event not in source._events or not source._outbox.add(row, publisher.begin_batch):
                async with asyncio.timeout_at(deadline):
                    await publisher.put(row, None)
    finally:
        if in_force:
            publisher.seal()
            in_force.clear()


def row_of(
    source: NotificationSource, event: str, fields: Fields, location: Any, description: Description
) -> EncodedRow:
    descriptions = source._descriptions
    if description is NOT_DESCRIBED and not descriptions:
        return _encoded(source, event, fields, location, description)
    event = normal_event(event)
    advertised = descriptions.get(event)
    if advertised and advertised.bounds and location is not None:
        if description.crs != advertised.crs:
            raise InvalidGeometry(
                f"the location has {_frame(description.crs)}, and the area advertised for "
                f"{quoted(event)} has {_frame(advertised.crs)} (give each notification that frame)"
            )
        description = description._replace(bounds=advertised.bounds)
    descriptions[event] = description
    try:
        return _encoded(source, event, fields, location, description)
    finally:
        del descriptions[event]
        if advertised:
            descriptions[event] = advertised


def _encoded(
    source: NotificationSource, event: str, fields: Fields, location: Any, description: Description
) -> EncodedRow:
    row = source._add(event, *fields, location, None, now)
    assert row
    return (*row[:-1], row[-1] + len(description.traits)) if description.traits else row


def _frame(crs: str | None) -> str:
    return "no crs" if crs is None else f"the crs {quoted(crs)}"

"""Foreign notifications, checked and made rows of a source that their callers share."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from time import thread_time
from typing import Any, NamedTuple

from nexusnotify.client.publishing.descriptions import NOT_DESCRIBED, Description, describe
from nexusnotify.client.shared_source import Checked, row_of
from nexusnotify.client.source import NotificationSource
from nexusnotify.errors import InvalidArgument, InvalidGeometry
from nexusnotify_transports.gateway.place_input import Place, UnitNames, is_geojson, read_place

MAX_CHECK_S = 0.5


class Outgoing(NamedTuple):
    event: str
    data: Any
    key: str | None = None
    time: datetime | None = None
    headers: Mapping[str, str] | None = None
    lifetime: float | None = None
    location: Place | None = None
    crs: str | None = None
    units: UnitNames = ()


def check_all(source: NotificationSource, items: Sequence[Outgoing]) -> list[Checked]:
    @cache
    def description(crs: str | None, units: UnitNames) -> Description:
        return describe(None, crs, dict(units) or None, None)

    checked, frames, began_s = [], set[str | None]([None]), thread_time()
    for number, item in enumerate(items, 1):
        # Each geometry's cost is bounded, but many small tangled ones would add up.
        is_costly = item.crs not in frames or is_geojson(item.location)
        frames.add(item.crs)
        if number > 1 and is_costly and thread_time() - began_s > MAX_CHECK_S:
            raise InvalidGeometry(
                f"checking the batch took more than the limit of {MAX_CHECK_S:g} s by notification "
                f"{number} (split it, or simplify its locations)"
            )
        try:
            is_plain = item.crs is None and not item.units
            how = NOT_DESCRIBED if is_plain else description(item.crs, item.units)
            fields = item.data, item.key, item.time, item.headers, item.lifetime
            location = read_place(item.location, "location")
            checked.append(Checked(row_of(source, item.event, fields, location, how), how.traits))
        except InvalidArgument as error:
            if len(items) == 1:
                raise
            raise type(error)(f"notification {number} of the batch: {error}") from None
    return checked

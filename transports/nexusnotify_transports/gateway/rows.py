"""Foreign notifications, checked and made rows of a source that their callers share."""

from collections.abc import Mapping, Sequence
from datetime import datetime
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


def is_simple(item: Outgoing) -> bool:
    """Whether it has no frame, no units, and at most a bare point, which cost little to check."""
    place = item.location
    is_point = place is None or not (isinstance(place, dict) or is_geojson(place))
    return is_point and item.crs is None and not item.units


def check_all(source: NotificationSource, items: Sequence[Outgoing]) -> list[Checked]:
    checked: list[Checked] = []
    descriptions: dict[tuple[str | None, UnitNames], Description] = {}
    frames: set[str | None] = {None}
    began_s = thread_time() if len(items) > 1 else 0.0
    for item in items:
        event, data, key, time, headers, lifetime, place, crs, units = item
        # Each geometry's cost is bounded, but many small tangled ones would add up.
        is_costly = checked and (crs not in frames or is_geojson(place))
        if is_costly and thread_time() - began_s > MAX_CHECK_S:
            raise InvalidGeometry(
                f"checking the batch took more than the limit of {MAX_CHECK_S:g} s by notification "
                f"{len(checked) + 1} (split it, or simplify its locations)"
            )
        try:
            how = NOT_DESCRIBED
            if crs is not None or units:
                if (crs, units) not in descriptions:
                    descriptions[crs, units] = describe(None, crs, dict(units) or None, None)
                    frames.add(crs)
                how = descriptions[crs, units]
            location = None if place is None else read_place(place, "location")
            row = row_of(source, event, (data, key, time, headers, lifetime), location, how)
        except InvalidArgument as error:
            if len(items) == 1:
                raise
            raise type(error)(f"notification {len(checked) + 1} of the batch: {error}") from None
        checked.append((row, how.traits))
    return checked

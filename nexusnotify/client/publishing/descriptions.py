"""What a source has said of its events: their offers, frames, units and areas."""

from typing import Any, NamedTuple

import msgspec

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.geometry import encode_location, encode_place, normal_crs
from nexusnotify.limits import quoted
from nexusnotify.model import QoS
from nexusnotify.selectors.boxes import includes, reach_of
from nexusnotify.units.conversion import checked_units
from nexusnotify.wire.messages import Offer
from nexusnotify.wire.places import NO_TRAITS, BoundingBoxes, Location, Traits


class Description(NamedTuple):
    offer: Offer | None = None
    crs: str | None = None
    traits: bytes | None = None
    bounds: BoundingBoxes | None = None  # of the area that is advertised now
    reach: BoundingBoxes | None = (
        None  # of every area so far, since the log still has their locations
    )


NOT_DESCRIBED = Description()


def describe(area: Any, crs: object, units: object, qos: QoS | None) -> Description:
    """Check what was given to `advertise`."""
    traits = Traits(normal_crs(crs), checked_units(units))
    bounds = None if area is None else reach_of(encode_place(area, traits.crs, "area"), traits.crs)
    offer = (
        Offer(qos.max_latency, qos.max_silence, traits.units) if qos else Offer(units=traits.units)
    )
    return Description(
        offer if qos or traits.units else None,
        traits.crs,
        None if traits == NO_TRAITS else msgspec.msgpack.encode(traits),
        bounds,
        bounds,
    )


def checked_location(location: Any, event: str, description: Description) -> Location | None:
    """One outside the advertised area is refused: those who want it may not be listening."""
    place = encode_location(location, description.crs)
    bounds = description.bounds
    if bounds and place and not includes(bounds, reach_of(place, description.crs)):
        raise InvalidGeometry(
            f"location {quoted(location)} reaches outside the area that was advertised for "
            f"{quoted(event)} (advertise an area that covers it, or none)"
        )
    return place

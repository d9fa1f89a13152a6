"""Checks what users give as a location or an area, and puts it in the form in which it travels.

Points need no library. Anything else may load shapely.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.checker import Checker, Geometry, extent_of
from nexusnotify.geo.drawings import is_empty, is_list
from nexusnotify.geo.frames import frame_of
from nexusnotify.geo.reading import AreaReader, GeometryReader, Use, check_crs_member
from nexusnotify.limits import (
    MAX_AREA_BYTES,
    MAX_LOCATION_BYTES,
    MAX_NAME_BYTES,
    check_text,
    quoted,
    size_text,
)
from nexusnotify.model import geometry_of
from nexusnotify.wire.places import Location

__all__ = [
    "check_crs_member",
    "checked_area",
    "checked_geometry",
    "encode_area",
    "encode_location",
    "encode_place",
    "extent_of",
    "is_normal",
    "normal_crs",
]

# These ask whether a location is inside. The others compare shapes, so a closed line stays a line.
_OF_A_FENCE = ("intersects", "disjoint", "within", "covered_by")


def normal_crs(crs: object) -> str | None:
    """None for longitude and latitude, and otherwise the one name of the frame."""
    if crs is None:
        return None
    if not check_text("crs", crs, MAX_NAME_BYTES, InvalidGeometry):
        raise InvalidGeometry("crs is empty; give the name of a plane, such as 'floor-2'")
    return frame_of(str.__str__(crs)).name


def encode_location(place: Any, crs: str | None) -> Location | None:
    """An empty geometry is no location."""
    if type(place) is tuple and len(place) == 2:
        x, y = place
        if type(x) is type(y) is float and -180.0 <= x <= 180.0 and -90.0 <= y <= 90.0:
            return place
    place = getattr(place, "__geo_interface__", place)
    if not is_list(place):
        if is_empty(place):
            return None
    elif crs is None or not frame_of(crs).projection:  # such a point needs no reader
        return tuple(Checker(crs).position(place, "location"))
    geometry = checked_geometry(place, crs, "location", "location")
    return _encoded(geometry, "location", MAX_LOCATION_BYTES)


def encode_place(place: Any, crs: str | None, what: str) -> Location:
    """`what` names the place in errors."""
    return _encoded(checked_geometry(place, crs, what), what, MAX_AREA_BYTES)


def encode_area(area: Any, crs: str | None, relation: str) -> Location:
    return _encoded(checked_area(area, crs, relation), "area", MAX_AREA_BYTES)


def checked_area(area: Any, crs: str | None, relation: str) -> Geometry:
    """That of a subscription."""
    reader = AreaReader(crs) if relation in _OF_A_FENCE else GeometryReader(crs, "area")
    return _read(reader, area, "area")


def checked_geometry(
    place: Any, crs: str | None, what: str, use: Use = "area", name: object = None
) -> Geometry:
    """A plain GeoJSON geometry, or a circle. Features stand for their geometries."""
    return _read(GeometryReader(crs, use, name), place, what)


def is_normal(area: Location, crs: str | None) -> bool:
    """For one that came over a link. It mends nothing, and does not look the frame up."""
    return _encoded(_read(Checker(crs), geometry_of(area), "area"), "area", MAX_AREA_BYTES) == area


def _read(checker: Checker, place: Any, what: str) -> Geometry:
    place = getattr(place, "__geo_interface__", place)
    if type(place) is dict and len(place) == 2 and place.get("type") == "Point":
        place, what = place.get("coordinates"), f"{what}.coordinates"  # the commonest, so first
    elif isinstance(place, Mapping):
        return checker.whole(place, what)
    elif not is_list(place):
        raise InvalidGeometry(
            f"{what} is {quoted(place)}; give (x, y), a GeoJSON mapping, "
            "or an object with __geo_interface__"
        )
    elif what == "area" and len(place) == 4:
        raise InvalidGeometry(
            f"area is {quoted(place)}; give a polygon, such as shapely.box(*bounds), "
            "since a list of numbers is a point"
        )
    return {"type": "Point", "coordinates": checker.position(place, what)}


def _encoded(geometry: Geometry, what: str, limit_bytes: int) -> Location:
    if geometry["type"] == "Point":
        return tuple(geometry["coordinates"])
    encoded = msgspec.msgpack.encode(geometry)
    if len(encoded) > limit_bytes:
        raise InvalidGeometry(
            f"{what} is {size_text(len(encoded))}; the limit is {size_text(limit_bytes)} "
            "(simplify it)"
        )
    return encoded

"""Checks what users give as a location or an area, and puts it in the form in which it travels.

Points need no library. Anything else loads shapely, which accepts much that is wrong, so the
numbers and the structure are checked here first.
"""

import math
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import msgspec

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.shapes import is_plainly_valid, mended, parts_of, raw_polygon
from nexusnotify.geo.tangles import check_tangles
from nexusnotify.limits import (
    MAX_AREA_BYTES,
    MAX_GEOMETRY_DEPTH,
    MAX_GEOMETRY_POINTS,
    MAX_NAME_BYTES,
    check_text,
    quoted,
    size_text,
)
from nexusnotify.wire.places import Location

# How many lists lie around a position.
_DEPTHS = {
    "Point": 0,
    "MultiPoint": 1,
    "LineString": 1,
    "MultiLineString": 2,
    "Polygon": 2,
    "MultiPolygon": 3,
}
_OTHER_TYPES = ("Circle", "GeometryCollection", "Feature", "FeatureCollection")
_TYPES = {name.lower(): name for name in (*_DEPTHS, *_OTHER_TYPES)}
_WGS_84 = re.compile(r"(.*[:/])?(crs:?84h?|4326|4979|wgs[ _-]?84)", re.IGNORECASE)
_ROUNDING = 1e-6  # files often overshoot 180 degrees by a last digit
_MAX_METRES = 1e9
_MIN_RADIUS_M = 0.001
_MAX_RADIUS_M = 19_900_000  # a little further, and the rim folds over itself at the antipode


def normal_crs(crs: object) -> str | None:
    """None for longitude and latitude. Any other name is a plane in metres."""
    if crs is None:
        return None
    if not check_text("crs", crs, MAX_NAME_BYTES, InvalidGeometry):
        raise InvalidGeometry("crs is empty; give the name of a plane, such as 'floor-2'")
    return None if _WGS_84.fullmatch(str(crs)) else str.__str__(crs)


def extent_of(crs: str | None) -> tuple[float, float]:
    """How far x and y may be from 0."""
    return (180.0, 90.0) if crs is None else (_MAX_METRES, _MAX_METRES)


def encode_place(
    place: Any, crs: str | None, what: str, limit_bytes: int = MAX_AREA_BYTES
) -> Location:
    """`what` names the place in errors."""
    if type(place) is tuple and len(place) == 2:
        x, y = place
        if type(x) is type(y) is float and -180 <= x <= 180 and -90 <= y <= 90:
            return place
    geometry = checked_geometry(place, crs, what)
    if geometry["type"] == "Point":
        return tuple(geometry["coordinates"])
    encoded = msgspec.msgpack.encode(geometry)
    if len(encoded) > limit_bytes:
        raise InvalidGeometry(
            f"{what} is {size_text(len(encoded))}; the limit is {size_text(limit_bytes)} "
            "(simplify it)"
        )
    return encoded


def checked_geometry(place: Any, crs: str | None, what: str) -> dict[str, Any]:
    """A plain GeoJSON geometry, or a circle. Features stand for their geometries."""
    place = getattr(place, "__geo_interface__", place)
    if not isinstance(place, Mapping):
        if not _is_list(place):
            raise InvalidGeometry(
                f"{what} is {quoted(place)}; give (x, y), a GeoJSON mapping, "
                "or an object with __geo_interface__"
            )
        return {"type": "Point", "coordinates": _Checker(crs).position(place, what)}
    return _Checker(crs).whole(place, what)


class _Checker:
    def __init__(self, crs: str | None) -> None:
        self._crs = crs
        self._points = 0
        self._polygons: list[tuple[list[Any], str]] = []

    def whole(self, given: Any, what: str) -> dict[str, Any]:
        geometry = self.geometry(given, what, 0)
        # First, because GEOS can take very long to judge a tangled polygon.
        check_tangles(list(parts_of(geometry)), self._points, self._crs, what)
        for rings, at in self._polygons:
            _check_polygon(rings, at)
        return geometry

    def geometry(self, given: Any, at: str, depth: int) -> dict[str, Any]:
        given = getattr(given, "__geo_interface__", given)
        if depth > MAX_GEOMETRY_DEPTH:
            raise InvalidGeometry(f"{at} is nested too deeply; the limit is {MAX_GEOMETRY_DEPTH}")
        if not isinstance(given, Mapping):
            raise InvalidGeometry(f"{at} is {quoted(given)}; give a GeoJSON geometry")
        name = given.get("type")
        kind = _TYPES.get(name.lower()) if isinstance(name, str) else None
        if kind is None:
            raise InvalidGeometry(
                f"{at} has the type {quoted(name)}; give one of {', '.join(_TYPES.values())}"
            )
        check_crs_member(given, self._crs, at)
        if kind == "Feature":
            return self.geometry(given.get("geometry"), f"{at}.geometry", depth + 1)
        if kind.endswith("Collection"):
            return self._collection(given, kind, at, depth)
        if kind == "Circle":
            return self._circle(given, at)
        at = f"{at}.coordinates"
        coordinates = self._nested(given.get("coordinates"), _DEPTHS[kind], at)
        parts = _numbered(coordinates, at) if kind.startswith("Multi") else [(coordinates, at)]
        for part, part_at in parts:
            if kind.endswith("Polygon"):
                _check_rings(part, part_at)
                self._polygons.append((part, part_at))
            elif kind.endswith("LineString") and len({(x, y) for x, y, *_ in part}) < 2:
                raise InvalidGeometry(f"{part_at} is no line; give at least two different points")
        return {"type": kind, "coordinates": coordinates}

    def position(self, given: Any, at: str) -> list[float]:
        """A third number is kept, and plays no part in matching. Any further one is dropped."""
        if not _is_list(given) or len(given) < 2:
            raise InvalidGeometry(f"{at} is {quoted(given)}; a position is [x, y]")
        self._points += 1
        if self._points > MAX_GEOMETRY_POINTS:
            raise InvalidGeometry(
                f"{at} is past the limit of {MAX_GEOMETRY_POINTS:,} points in one geometry "
                "(simplify it)"
            )
        x, y, *rest = (_number(one, at) for one in given[:3])
        if self._crs is not None:
            if max(abs(x), abs(y)) > _MAX_METRES:
                raise InvalidGeometry(f"{at} is [{x}, {y}]; the limit is {_MAX_METRES:g} metres")
        elif abs(x) > 180 + _ROUNDING or abs(y) > 90 + _ROUNDING:
            raise InvalidGeometry(_out_of_range(x, y, at))
        else:
            x, y = min(max(x, -180.0), 180.0), min(max(y, -90.0), 90.0)
        return [x, y, *rest]

    def _nested(self, given: Any, depth: int, at: str) -> list[Any]:
        if not depth:
            return self.position(given, at)
        if not _is_list(given) or not len(given):
            raise InvalidGeometry(f"{at} is {quoted(given)}; give a list that is not empty")
        if depth == 1 and self._points + len(given) <= MAX_GEOMETRY_POINTS:
            plain = self._plain_positions(given)
            if len(plain) == len(given):
                self._points += len(plain)
                return plain
        return [self._nested(one, depth - 1, one_at) for one, one_at in _numbered(given, at)]

    def _plain_positions(self, given: Any) -> list[list[float]]:
        """Those that are two plain numbers in range. Nearly all are, and this is much quicker."""
        wide, high = extent_of(self._crs)
        return [
            [float(x), float(y)]
            for one in given
            if type(one) in (list, tuple) and len(one) == 2
            if type(x := one[0]) in (float, int) and -wide <= x <= wide
            if type(y := one[1]) in (float, int) and -high <= y <= high
        ]

    def _collection(
        self, given: Mapping[str, Any], kind: str, at: str, depth: int
    ) -> dict[str, Any]:
        member = "features" if kind == "FeatureCollection" else "geometries"
        members, at = given.get(member), f"{at}.{member}"
        if not _is_list(members):
            raise InvalidGeometry(f"{at} is {quoted(members)}; give a list")
        parts = []
        for one, one_at in _numbered(members, at):
            if member == "features" and isinstance(one, Mapping) and one.get("geometry") is None:
                continue
            parts.append(self.geometry(one, one_at, depth + 1))
        if not parts:
            raise InvalidGeometry(f"{at} holds no geometry; give at least one")
        if member == "features" and len(parts) == 1:
            return parts[0]
        return {"type": "GeometryCollection", "geometries": parts}

    def _circle(self, given: Mapping[str, Any], at: str) -> dict[str, Any]:
        centre = self.position(given.get("coordinates"), f"{at}.coordinates")
        radius = _number(given.get("radius"), f"{at}.radius")
        if not _MIN_RADIUS_M <= radius <= _MAX_RADIUS_M:
            raise InvalidGeometry(
                f"{at}.radius is {radius:g}; give metres, from {_MIN_RADIUS_M} to {_MAX_RADIUS_M:,}"
            )
        return {"type": "Circle", "coordinates": centre, "radius": radius}


def check_crs_member(given: Mapping[str, Any], crs: str | None, at: str) -> None:
    """GeoJSON once had a `crs` member. It does no harm unless it names a projection."""
    member = given.get("crs")
    if member is None:
        return
    properties = member.get("properties") if isinstance(member, Mapping) else None
    if crs is None and isinstance(properties, Mapping):
        name = properties.get("name", properties.get("code"))
        if name is not None and not _WGS_84.fullmatch(str(name)):
            raise InvalidGeometry(
                f"{at}.crs is {quoted(name)}; give WGS 84 longitude and latitude "
                "(reproject it, or name its plane with crs if it is in metres)"
            )


def _check_rings(rings: list[Any], at: str) -> None:
    for ring, ring_at in _numbered(rings, at):
        if ring[0] != ring[-1]:
            raise InvalidGeometry(
                f"{ring_at} is an open ring: it starts at {ring[0]} and ends at {ring[-1]} "
                "(repeat the first position at the end)"
            )
        if len(ring) < 4:
            raise InvalidGeometry(f"{ring_at} has {len(ring)} positions; a ring needs at least 4")


def _check_polygon(rings: list[Any], at: str) -> None:
    if is_plainly_valid(rings):
        return
    import shapely

    polygon = raw_polygon(rings)
    what, _, where = shapely.is_valid_reason(polygon).rstrip("]").partition("[")
    if what == "Valid Geometry":
        return
    # Rings that only touch, as shapefiles draw some holes, are unambiguous. GEOS names just the
    # first fault, but any crossing changes the area that is left after mending.
    may_touch = what in ("Ring Self-intersection", "Interior is disconnected")
    if may_touch and math.isclose(polygon.area, mended(polygon).area, rel_tol=1e-9):
        return
    trouble = "crosses itself" if "Self-intersection" in what else f"is invalid ({what.lower()})"
    raise InvalidGeometry(
        f"{at} {trouble} at [{where.replace(' ', ', ')}] (mend it, as with shapely.make_valid)"
    )


def _out_of_range(x: float, y: float, at: str) -> str:
    if abs(x) <= 90 and abs(y) <= 180:
        hint = "are the axes swapped? The order is longitude, latitude"
    elif max(abs(x), abs(y)) > 360:
        hint = "is it projected? Reproject it to WGS 84, or name its plane with crs"
    elif abs(y) <= 90:
        hint = "split what crosses the antimeridian, and subtract 360 past it"
    else:
        hint = "the order is longitude, latitude; for a plane in metres, give crs"
    wrong = f"latitude {y:g}, outside ±90" if abs(y) > 90 else f"longitude {x:g}, outside ±180"
    return f"{at} has {wrong} ({hint})"


def _number(given: object, at: str) -> float:
    if type(given) is not float and (isinstance(given, bool) or not isinstance(given, Real)):
        raise InvalidGeometry(f"{at} holds {quoted(given)}; give numbers")
    try:
        number = float(given)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise InvalidGeometry(
            f"{at} holds {'NaN' if math.isnan(number) else number}; give finite numbers"
        )
    return number


def _is_list(given: Any) -> bool:
    return isinstance(given, (list, tuple)) or getattr(given, "ndim", 0) > 0


def _numbered(items: Any, at: str) -> Iterator[tuple[Any, str]]:
    return ((item, f"{at}[{number}]") for number, item in enumerate(items))

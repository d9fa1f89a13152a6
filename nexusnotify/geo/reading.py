"""Reads a geometry as people draw it, and gives one that `Checker` leaves as it is."""

from collections.abc import Mapping
from typing import Any, Literal

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.checker import Checker, Geometry, numbered_parts
from nexusnotify.geo.circles import SIDES
from nexusnotify.geo.drawings import is_empty, properties_of, property_of, radius_m
from nexusnotify.geo.frames import frame_of, projection_of
from nexusnotify.geo.mending import fault_of, mended_polygons, outlined
from nexusnotify.geo.notes import note
from nexusnotify.geo.shapes import has_inside
from nexusnotify.limits import MAX_GEOMETRY_POINTS, MAX_NAME_BYTES, quoted

# The properties of a location are data, but those of an area may give a radius. A fence is an area
# that things are inside or outside of, so a closed line is its outline.
Use = Literal["location", "area", "fence"]

_MAX_CRS_MEMBERS = 8  # PROJ takes milliseconds over each


class GeometryReader(Checker):
    def __init__(self, crs: str | None, use: Use, name: object = None) -> None:
        """`name` is that of the whole, for notes and errors."""
        super().__init__(crs)
        self._use = use
        self._projection = projection_of(crs)
        self._name = name
        self._properties: Mapping[str, Any] = {}
        self._names: dict[str, object] = {}  # by the path of coordinates
        self._crs_members: set[str] = set()
        self._notes: list[str] = []
        self._is_redrawn = False

    def whole(self, given: Any, what: str) -> Geometry:
        geometry = super().whole(given, what)
        if self._is_redrawn:  # it has other points and edges, which may pass a limit
            geometry = Checker(self._crs).whole(geometry, what)
        for text in self._notes:
            note(text)
        return geometry

    def position(self, given: Any, at: str) -> list[float]:
        position = super().position(given, at)
        # The corner of an area may well lie off the map, but a location must be measurable.
        if self._projection and (self._use == "location" or self._projection.is_in_degrees):
            self._projection.lon_lat(position[0], position[1], at)
        return position

    def _of_kind(self, given: Mapping[str, Any], kind: str, at: str, depth: int) -> Geometry:
        if given.get("crs") is not None:
            self._crs_members.add(repr(given["crs"]))
            if len(self._crs_members) > _MAX_CRS_MEMBERS:
                raise InvalidGeometry(
                    f"{at}.crs is past the limit of {_MAX_CRS_MEMBERS} different ones "
                    "(give one, for the whole)"
                )
            check_crs_member(given, self._crs, at)
        if kind == "Feature":
            return self._feature(given, at, depth)
        geometry = super()._of_kind(given, kind, at, depth)
        self._names[f"{at}.coordinates"] = self._name
        if not kind.endswith("Point"):
            return geometry
        radius = radius_m(given, at) if len(given) > 2 else None
        if radius is None and self._properties:
            radius = radius_m(self._properties, at)
        if radius is None:
            return geometry
        circles = [self._circle(centre, radius, at) for centre, _ in numbered_parts(geometry, at)]
        self._is_redrawn |= len(circles) > 1
        return _together(circles)

    def _feature(self, given: Mapping[str, Any], at: str, depth: int) -> Geometry:
        outer = self._name, self._properties
        names = self._name, property_of(given, "name"), given.get("id")
        self._name = next((one for one in names if one is not None), None)
        self._properties = {} if self._use == "location" else properties_of(given)
        geometry = super()._of_kind(given, "Feature", at, depth)
        self._name, self._properties = outer
        return geometry

    def _skips(self, member: Any) -> bool:
        return is_empty(member)

    def _circle(self, centre: list[float], radius: float, at: str) -> Geometry:
        circle = super()._circle(centre, radius, at)
        if self._projection is None:
            return circle
        self._points += SIDES
        if self._points > MAX_GEOMETRY_POINTS:
            raise InvalidGeometry(
                f"{at} is past the limit of {MAX_GEOMETRY_POINTS:,} points in one geometry, "
                f"since a circle takes {SIDES} in {self._crs} (split it)"
            )
        self._is_redrawn = True
        ring = self._projection.circle(centre[0], centre[1], radius, at)
        return {"type": "Polygon", "coordinates": [ring]}

    def _judge(self, shape: Geometry, at: str) -> None:
        """It is changed in place, since it is already part of the whole."""
        parts = list(numbered_parts(shape, at))
        if shape["type"].endswith("Polygon"):
            faults = [fault_of(rings) for rings, _ in parts]
            if not any(faults):
                return
            name = self._names[at]
            of_name = "" if name is None else f" ({quoted(name)})"
            polygons, found = list[Any](), list[str]()
            for (rings, rings_at), fault in zip(parts, faults, strict=True):
                polygons += mended_polygons(rings) if fault else [rings]
                found += [f"{rings_at}{of_name} {fault}"] if fault else []
            if not polygons:
                raise InvalidGeometry(
                    f"{at}{of_name} has no inside; give a ring of at least three corners "
                    "that are not in line"
                )
            more = f", as were {len(found) - 1:,} more of its parts" if len(found) > 1 else ""
            self._notes.append(f"{found[0]}, and was mended{more}")
            self._redraw(shape, _of_parts("Polygon", polygons))
        elif shape["type"].endswith("LineString") and self._use == "fence":
            polygons, lines = outlined([line for line, _ in parts])
            if polygons:
                rest = [_of_parts("LineString", lines)] if lines else []
                self._redraw(shape, _together([_of_parts("Polygon", polygons), *rest]))

    def _redraw(self, shape: Geometry, new: Geometry) -> None:
        shape.clear()
        shape.update(new)
        self._is_redrawn = True


class AreaReader(GeometryReader):
    """For a subscription's fence. A feature with no inside is only noted: a line can meet it."""

    def __init__(self, crs: str | None) -> None:
        super().__init__(crs, "fence")
        self._features: list[tuple[Geometry, str, object]] = []

    def whole(self, given: Any, what: str) -> Geometry:
        geometry = super().whole(given, what)
        for one, at, name in self._features:
            if not has_inside([one]):
                note(
                    f"{at}{'' if name is None else f' ({quoted(name)})'} is a {one['type']}, which "
                    "has no inside, so only a location that touches it exactly meets it "
                    "(give a point a radius, or end a line where it starts)"
                )
        return geometry

    def _feature(self, given: Mapping[str, Any], at: str, depth: int) -> Geometry:
        geometry = super()._feature(given, at, depth)
        self._features.append((geometry, at, property_of(given, "name") or given.get("id")))
        return geometry


def check_crs_member(given: Mapping[str, Any], crs: str | None, at: str) -> None:
    """GeoJSON once had a `crs` member. It must agree, unless the frame is the user's own."""
    member = given.get("crs")
    properties = properties_of(member) if isinstance(member, Mapping) else {}
    name = properties.get("name", properties.get("code"))
    if name is None or (crs is not None and not frame_of(crs).is_registered):
        return
    text = str(name)[:MAX_NAME_BYTES]
    try:
        agrees = frame_of(f"EPSG:{text}" if text.isdecimal() else text).name == crs
    except InvalidGeometry:
        agrees = False
    if not agrees:
        wanted = "WGS 84 longitude and latitude" if crs is None else quoted(crs)
        raise InvalidGeometry(
            f"{at}.crs is {quoted(name)}; give {wanted} (reproject it, or name its frame with crs)"
        )


def _of_parts(kind: str, parts: list[Any]) -> Geometry:
    if len(parts) == 1:
        return {"type": kind, "coordinates": parts[0]}
    return {"type": f"Multi{kind}", "coordinates": parts}


def _together(members: list[Geometry]) -> Geometry:
    return (
        members[0] if len(members) == 1 else {"type": "GeometryCollection", "geometries": members}
    )

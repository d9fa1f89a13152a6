"""Locations and areas, already checked, as shapely geometries and as boxes."""

import struct
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

from nexusnotify.geo.circles import circle_boxes, circle_shape
from nexusnotify.model import geometry_of
from nexusnotify.wire.places import Box, Location

# "Point", "LineString" or "Polygon" and coordinates, or "Circle" and x, y, r.
Primitive = tuple[str, Any]

_WKB_HEAD = struct.Struct("<BII")
_ROUNDING = 1e-9


def boxes_of(place: Location, crs: str | None) -> list[Box]:
    """Boxes that together cover the place: one for each part, or two for a circle that is cut."""
    return [box for part in parts_of(geometry_of(place)) for box in boxes_of_part(part, crs)]


def parts_of(geometry: dict[str, Any]) -> Iterator[Primitive]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from parts_of(member)
    elif kind == "Circle":
        yield kind, (*geometry["coordinates"][:2], geometry["radius"])
    elif kind.startswith("Multi"):
        single = kind.removeprefix("Multi")
        yield from ((single, coordinates) for coordinates in geometry["coordinates"])
    else:
        yield kind, geometry["coordinates"]


def has_inside(geometries: list[dict[str, Any]]) -> bool:
    return any(kind in ("Polygon", "Circle") for one in geometries for kind, _ in parts_of(one))


def boxes_of_part(part: Primitive, crs: str | None) -> list[Box]:
    kind, coordinates = part
    if kind == "Circle":
        x, y, radius = coordinates
        return circle_boxes(x, y, radius, crs)
    if kind == "Point":
        return [(coordinates[0], coordinates[1], coordinates[0], coordinates[1])]
    xs, ys, *_ = zip(*(coordinates[0] if kind == "Polygon" else coordinates), strict=False)
    return [(min(xs), min(ys), max(xs), max(ys))]


def shape_of_parts(parts: list[Primitive], crs: str | None) -> Any:
    """A valid geometry in two dimensions. Polygons that overlap or share edges are united."""
    import shapely

    points, lines, polygons = [], [], []
    for kind, coordinates in parts:
        if kind == "Point":
            points.append(coordinates[:2])
        elif kind == "LineString":
            lines.append(shapely.from_wkb(b"\x01\x02\0\0\0" + _packed(coordinates)))
        elif kind == "Polygon":
            polygons.append(raw_polygon(coordinates))
        else:
            x, y, radius = coordinates
            polygons.append(circle_shape(x, y, radius, crs))
    shapes = []
    if polygons:
        valid = [one if shapely.is_valid(one) else mended(one) for one in polygons]
        shapes.append(valid[0] if len(valid) == 1 else _united(valid))
    if lines:
        shapes.append(lines[0] if len(lines) == 1 else shapely.multilinestrings(lines))
    if points:
        shapes.append(
            shapely.points(points[0]) if len(points) == 1 else shapely.multipoints(points)
        )
    return shapes[0] if len(shapes) == 1 else shapely.geometrycollections(shapes)


def raw_polygon(rings: list[Any]) -> Any:
    """It may be invalid. Well-known binary is several times quicker than shapely's constructor."""
    import shapely

    return shapely.from_wkb(polygon_wkb(rings))


def polygon_wkb(rings: list[Any]) -> bytes:
    return _WKB_HEAD.pack(1, 3, len(rings)) + b"".join(map(_packed, rings))


def is_plainly_valid(rings: list[Any]) -> bool:
    """For a triangle or a convex quadrilateral, as many fences are. GEOS takes far longer."""
    ring = rings[0]
    if len(rings) > 1 or len(ring) > 5:
        return False
    edges = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(ring)]
    turns = [(ax * by, ay * bx) for (ax, ay), (bx, by) in pairwise([*edges, edges[0]])]
    if any(abs(one - other) <= _ROUNDING * (abs(one) + abs(other)) for one, other in turns):
        return False
    return len({one > other for one, other in turns}) == 1


def mended(polygon: Any) -> Any:
    import shapely

    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _united(polygons: list[Any]) -> Any:
    import shapely

    together = shapely.multipolygons(shapely.get_parts(polygons))
    return together if shapely.is_valid(together) else shapely.union_all(polygons)


def _packed(positions: list[Any]) -> bytes:
    numbers = list(chain.from_iterable(positions))
    if len(numbers) != 2 * len(positions):
        numbers = [number for position in positions for number in position[:2]]
    return struct.pack(f"<I{len(numbers)}d", len(positions), *numbers)

"""Makes valid polygons of rings that cross and of lines that close. Tangles are refused earlier."""

import math
from typing import Any

from nexusnotify.geo.shapes import is_plainly_valid, mended, raw_polygon

Rings = list[Any]

_SMALLER = 1 - 1e-9  # a ring that is drawn twice is not its own hole


def fault_of(rings: Rings) -> str | None:
    """What is wrong with a polygon, and where."""
    for ring in rings:
        if len(ring) < 4:
            return f"has a ring of {len(ring)} positions at {ring[0][:2]}"
    if is_plainly_valid(rings):
        return None
    import shapely

    polygon = raw_polygon(rings)
    what, _, where = shapely.is_valid_reason(polygon).rstrip("]").partition("[")
    if what == "Valid Geometry":
        return None
    # Rings that only touch, as shapefiles draw some holes, are unambiguous. GEOS names just the
    # first fault, but any crossing changes the area that is left after mending.
    may_touch = what in ("Ring Self-intersection", "Interior is disconnected")
    if may_touch and math.isclose(polygon.area, mended(polygon).area, rel_tol=1e-9):
        return None
    trouble = "crosses itself" if "Self-intersection" in what else f"is invalid ({what.lower()})"
    return f"{trouble} at [{where.replace(' ', ', ')}]"


def mended_polygons(rings: Rings) -> list[Rings]:
    """Each ring encloses all that it goes round. Where the rings lie decides which are holes."""
    areas = [mended(raw_polygon([ring])) for ring in rings if len(ring) >= 4]
    areas = [area for area in areas if area.area]
    return _polygons(_nested(areas, has_shell=True)) if areas else []


def outlined(lines: list[Any]) -> tuple[list[Rings], list[Any]]:
    """The polygons that lines enclose, alone or end to end, and the lines that enclose nothing."""
    import shapely

    pieces = [line for line in lines if not _is_closed(line)]
    if len(pieces) > 1:
        joined = shapely.line_merge(shapely.MultiLineString([_flat(line) for line in pieces]))
        pieces = [shapely.get_coordinates(line).tolist() for line in shapely.get_parts(joined)]
    areas, others = [], []
    for line in (*filter(_is_closed, lines), *pieces):
        if _is_closed(line) and (area := mended(raw_polygon([line]))).area:
            areas.append(area)
        else:
            others.append(line)
    return (_polygons(_nested(areas)), others) if areas else ([], lines)


def _nested(areas: list[Any], has_shell: bool = False) -> Any:
    """An area inside another is a hole, and one inside that is an island.

    If the first is a shell, one that sticks out of it is a hole too, unless its middle is outside.
    """
    import numpy as np
    import shapely

    if len(areas) == 1:
        return areas[0]
    tree, sizes, whole = shapely.STRtree(areas), shapely.area(areas), shapely.Polygon()
    outer, inner = tree.query(areas, "contains")
    depths = np.bincount(inner[sizes[inner] < sizes[outer] * _SMALLER], minlength=len(areas))
    if has_shell:
        shapely.prepare(areas[0])
        is_in_shell = shapely.contains(areas[0], shapely.point_on_surface(areas))
        depths[(depths == 0) & is_in_shell & (sizes < sizes[0] * _SMALLER)] = 1
    for depth in np.unique(depths):
        level = shapely.union_all(tree.geometries[depths == depth])
        whole = whole.difference(level) if depth % 2 else whole.union(level)
    return whole


def _polygons(shape: Any) -> list[Rings]:
    import shapely

    return [
        [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(part)]
        for part in shapely.get_parts(shape)
        if part.area
    ]


def _is_closed(line: list[Any]) -> bool:
    return len(line) >= 4 and line[0][:2] == line[-1][:2]


def _flat(line: list[Any]) -> list[Any]:
    return [position[:2] for position in line]

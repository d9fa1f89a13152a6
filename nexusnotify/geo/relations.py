"""Judges "location RELATION area" for many pairs at once."""

from typing import Any

import numpy as np
import shapely

from nexusnotify.geo.circles import distances
from nexusnotify.geo.figures import CORNERS, RADIUS, Figures, X, Y
from nexusnotify.geo.rings import sides

_CONVERSES = {
    "within": "contains",
    "contains": "within",
    "covers": "covered_by",
    "covered_by": "covers",
}
# These hold for a point that is inside a polygon, and not for one that is outside.
_OF_THE_INSIDE = ("intersects", "within", "covered_by")


def judge(
    relation: str, places: Figures, rows: Any, areas: Figures, slots: Any, crs: str | None
) -> Any:
    """A verdict for each pair of a row of the places and a slot of the areas.

    `disjoint` is not judged here: it holds wherever `intersects` does not.
    """
    here, there = places.numbers.take(rows, axis=0), areas.numbers.take(slots, axis=0)
    radii = here[:, RADIUS] + there[:, RADIUS]
    verdicts = np.zeros(len(rows), bool)
    if len(at := (radii > 0).nonzero()[0]):
        verdicts[at] = _between_circles(relation, here[at], there[at], crs)
        if len(at) == len(rows):
            return verdicts
    is_rest = ~(radii > 0)
    is_point = here[:, RADIUS] == 0
    if relation in _OF_THE_INSIDE and len(at := (is_point & (there[:, CORNERS] > 0)).nonzero()[0]):
        forms, corners = areas.forms[slots[at]], there[at, CORNERS]
        verdicts[at], is_rest[at] = sides(forms, corners, here[at, X], here[at, Y])
    if len(at := (is_rest & is_point).nonzero()[0]):
        verdicts[at] = _of_points(relation, here[at], areas.shapes(slots[at], crs), radii[at] == 0)
    if len(at := (is_rest & ~is_point).nonzero()[0]):
        shapes = places.shapes(rows[at], crs)
        verdicts[at] = _between_shapes(relation, shapes, _stand_ins(shapes, areas, slots[at], crs))
    return verdicts


def _between_circles(relation: str, here: Any, there: Any, crs: str | None) -> Any:
    """Exact. Either side may be a point, but not both."""
    apart = distances(here[:, X], here[:, Y], there[:, X], there[:, Y], crs)
    own, other = here[:, RADIUS], there[:, RADIUS]
    if relation in ("contains", "covers"):
        relation, own, other = _CONVERSES[relation], other, own
    match relation:
        case "intersects":
            return apart <= own + other
        case "touches":
            return apart == own + other
        case "covered_by":
            return apart + own <= other
        case "within":
            return (apart + own <= other) & (apart < other)
        case "overlaps":
            return (np.abs(own - other) < apart) & (apart < own + other)
        case "equals":
            return (apart == 0) & (own == other)
    return False


def _of_points(relation: str, points: Any, shapes: Any, is_point_too: Any) -> Any:
    """No geometry is built for the points, which would take longer than the test."""
    if relation in ("crosses", "overlaps"):
        return False
    shapely.prepare(shapes)
    x, y = points[:, X], points[:, Y]
    if relation == "within":
        return shapely.contains_xy(shapes, x, y)
    meets = shapely.intersects_xy(shapes, x, y)
    if relation == "touches":
        return meets & ~shapely.contains_xy(shapes, x, y)
    return meets if relation in ("intersects", "covered_by") else meets & is_point_too


def _stand_ins(shapes: Any, areas: Figures, slots: Any, crs: str | None) -> Any:
    """The areas as geometries. A circle's box will do if it is clear of the location's outline.

    That spares a polygon for each of the many receivers that one wide alert reaches.
    """
    numbers = areas.numbers[slots]
    found = np.empty(len(slots), object)
    if len(at := (numbers[:, RADIUS] > 0).nonzero()[0]):
        boxes, near = shapely.box(*numbers[at, :X].T), shapes[at]
        shapely.prepare(near)
        is_clear = shapely.contains_properly(near, boxes) | ~shapely.intersects(near, boxes)
        found[at[is_clear]] = boxes[is_clear]
    if len(at := shapely.is_missing(found).nonzero()[0]):
        found[at] = areas.shapes(slots[at], crs)
    return found


def _between_shapes(relation: str, shapes: Any, areas: Any) -> Any:
    """GEOS uses the index of its first argument only, so the larger of each pair goes first."""
    verdicts = np.empty(len(shapes), bool)
    is_larger = shapely.get_num_coordinates(shapes) > shapely.get_num_coordinates(areas)
    for name, at, first, second in (
        (relation, is_larger, shapes, areas),
        (_CONVERSES.get(relation, relation), ~is_larger, areas, shapes),
    ):
        shapely.prepare(first[at])
        verdicts[at] = getattr(shapely, name)(first[at], second[at])
    return verdicts

"""Whether one point is within some distance of one area, for those who cannot ask in bulk."""

import numpy as np
import shapely

from nexusnotify.geo.areas import related
from nexusnotify.geo.circles import TOLERANCE, circle_boxes, distances
from nexusnotify.geo.figures import CORNERS, Figure, X, cached_figure_of
from nexusnotify.geo.frames import projection_of
from nexusnotify.geo.geometry import encode_place
from nexusnotify.wire.places import Location

_SLACK_M = 1e-5


def reaches(x: float, y: float, radius_m: float, area: Location, crs: str | None) -> bool:
    """Whether that circle intersects the area. With a radius of 0 it is the point."""
    # In a projection, a circle on the ground is no circle.
    if not (radius_m and projection_of(crs)):
        verdict = _plainly(x, y, radius_m, cached_figure_of(area, crs), crs)
        if verdict is not None:
            return verdict
    circle = {"type": "Circle", "coordinates": (x, y), "radius": radius_m}
    return bool(related([encode_place(circle, crs, "position")], area, "intersects", crs))


def _plainly(x: float, y: float, radius_m: float, area: Figure, crs: str | None) -> bool | None:
    """None if only the circle's polygon can tell, which takes ten times as long."""
    left, low, right, high = area.numbers[:X]
    if not radius_m and not (left <= x <= right and low <= y <= high):
        return False
    if area.form is None:
        to_x, to_y, its_radius_m = area.numbers[X:CORNERS]
        return _distance_m(x, y, to_x, to_y, crs) <= radius_m + its_radius_m
    shape = shapely.from_wkb(area.form) if type(area.form) is bytes else area.form
    shapely.prepare(shape)
    if not radius_m:
        return bool(shapely.intersects_xy(shape, x, y))
    if not any(shape.intersects(shapely.box(*box)) for box in circle_boxes(x, y, radius_m, crs)):
        return False
    # The nearest in degrees may not be the nearest on the ground, so it can only prove a yes.
    to_x, to_y = shapely.get_coordinates(shapely.shortest_line(shape, shapely.points(x, y)))[0]
    return _distance_m(x, y, to_x, to_y, crs) < radius_m * (1 - 2 * TOLERANCE) - _SLACK_M or None


def _distance_m(x: float, y: float, to_x: float, to_y: float, crs: str | None) -> float:
    ends = np.array([[x], [y], [to_x], [to_y]], float)
    return float(distances(ends[0], ends[1], ends[2], ends[3], crs)[0])

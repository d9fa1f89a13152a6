"""Distances in metres, and the boxes and polygons that stand for circles."""

import math
from functools import cache
from typing import Any

from nexusnotify.wire.places import Box

# How far a circle's polygon may stray from it, as a share of the radius.
TOLERANCE = 1e-4

SIDES = 256  # a chord then strays by 0.75 of the tolerance
_MAX_HALVINGS = 24
EQUATOR_RADIUS_M = 6_378_137.0
ECCENTRICITY_SQUARED = 0.00669437999014
_SLACK_M = 1e-6  # above any rounding, in a box or in a distance


def distances(x: Any, y: Any, other_x: Any, other_y: Any, crs: str | None) -> Any:
    """Between the points of arrays that have one length."""
    import numpy as np

    if crs is not None:
        return np.hypot(x - other_x, y - other_y)
    if len(x) == 1:  # pyproj would take these for scalars, at which numpy warns
        return np.array([ellipsoid().inv(x[0], y[0], other_x[0], other_y[0])[2]])
    return ellipsoid().inv(x, y, other_x, other_y)[2]


def circle_boxes(x: float, y: float, radius: float, crs: str | None) -> list[Box]:
    """One box that covers the circle, or two if it lies across the antimeridian."""
    radius += _SLACK_M
    if crs is not None:
        return [(x - radius, y - radius, x + radius, y + radius)]
    # A degree is shortest nearest the equator. Measuring all of them there can only widen the box.
    nearest = max(0.0, math.radians(abs(y)) - radius / _curvatures_m(0.0)[0])
    northward_m, eastward_m = _curvatures_m(nearest)
    angle = radius / northward_m
    low, high = y - math.degrees(angle), y + math.degrees(angle)
    if low <= -90 or high >= 90:
        return [(-180.0, max(low, -90.0), 180.0, min(high, 90.0))]
    on_sphere = math.asin(min(1.0, math.sin(angle) / math.cos(math.radians(y))))
    half_width = math.degrees(on_sphere) * northward_m / eastward_m
    left, right = x - half_width, x + half_width
    if left <= -180:
        return [(-180.0, low, right, high), (left + 360, low, 180.0, high)]
    if right >= 180:
        return [(-180.0, low, right - 360, high), (left, low, 180.0, high)]
    return [(left, low, right, high)]


def circle_shape(x: float, y: float, radius: float, crs: str | None) -> Any:
    """A polygon whose corners are on the circle. It is cut at the antimeridian."""
    import numpy as np
    import shapely

    if crs is not None:
        return shapely.Point(x, y).buffer(radius, quad_segs=SIDES // 4)
    east = _eastern_half(y, radius)
    ring = np.concatenate([east, east[::-1] * (-1, 1)])
    # On this grid adding 180 or 360 is exact, so the two ends of a polar cap meet with no crack.
    ring[:, 0] += round(x * 2**40) / 2**40
    if np.abs(ring[:, 0]).max() <= 180:
        return shapely.polygons(ring)
    turns = shapely.polygons([ring, ring - (math.copysign(360, x), 0)])
    turns = shapely.make_valid(turns, method="structure", keep_collapsed=False)
    pieces = shapely.get_parts(shapely.intersection(turns, shapely.box(-180, -90, 180, 90)))
    return shapely.union_all(pieces[shapely.area(pieces) > 0])


def _eastern_half(latitude: float, radius: float) -> Any:
    """From north to south, around longitude 0, and by way of any pole that is inside."""
    import numpy as np

    azimuths = np.linspace(0, 180, SIDES // 2 + 1)
    latitude = min(max(latitude, -90 + 1e-12), 90 - 1e-12)  # a pole has no north
    for _ in range(_MAX_HALVINGS):
        zeros = np.zeros(len(azimuths))
        x, y, _ = ellipsoid().fwd(zeros, zeros + latitude, azimuths, zeros + radius)
        x = np.abs(x)
        # Near a pole, what is straight in longitude and latitude bends on the ground.
        middles = (x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2
        strays = np.abs(distances(zeros[1:], zeros[1:] + latitude, *middles, None) - radius)
        coarse = strays > 0.8 * TOLERANCE * radius + _SLACK_M
        if not coarse.any():
            break
        azimuths = np.union1d(azimuths, (azimuths[1:] + azimuths[:-1])[coarse] / 2)
    north = [(180.0, 90.0)] if x[0] > 90 else []
    south = [(180.0, -90.0)] if x[-1] > 90 else []
    x[0], x[-1] = 180 * len(north), 180 * len(south)
    return np.vstack([*north, np.column_stack([x, y]), *south])


def _curvatures_m(latitude_radians: float) -> tuple[float, float]:
    """The ellipsoid's radii of curvature, northward and eastward."""
    squeeze = 1 - ECCENTRICITY_SQUARED * math.sin(latitude_radians) ** 2
    eastward_m = EQUATOR_RADIUS_M / math.sqrt(squeeze)
    return eastward_m * (1 - ECCENTRICITY_SQUARED) / squeeze, eastward_m


@cache
def ellipsoid() -> Any:
    from pyproj import Geod

    return Geod(ellps="WGS84")

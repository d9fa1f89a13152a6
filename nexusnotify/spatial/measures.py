"""Distances and bearings, on the WGS 84 ellipsoid or on a plane."""

import math

from nexusnotify.geo.circles import ECCENTRICITY_SQUARED, EQUATOR_RADIUS_M, ellipsoid
from nexusnotify.geo.frames import projection_of


def course(x: float, y: float, to_x: float, to_y: float, crs: str | None) -> tuple[float, float]:
    """The metres from one point to another, and the bearing at the first. North is along y."""
    if crs is not None:
        if (projection := projection_of(crs)) is None:
            east, north = to_x - x, to_y - y
            return math.hypot(east, north), math.degrees(math.atan2(east, north)) % 360
        (x, y), (to_x, to_y) = projection.lon_lat(x, y), projection.lon_lat(to_x, to_y)
    bearing, _, distance = ellipsoid().inv(x, y, to_x, to_y)
    return distance, bearing % 360


def turn(start: float, end: float) -> float:
    """The degrees from one angle to another, the short way round, with their sign."""
    return (end - start + 180) % 360 - 180


def in_space(x: float, y: float, crs: str | None) -> tuple[float, float, float]:
    """Coordinates in metres that have no seam or pole, and never overstate a distance."""
    if crs is not None:
        if (projection := projection_of(crs)) is None:
            return x, y, 0.0
        x, y = projection.lon_lat(x, y)
    longitude, latitude = math.radians(x), math.radians(y)
    sine = math.sin(latitude)
    normal = EQUATOR_RADIUS_M / math.sqrt(1 - ECCENTRICITY_SQUARED * sine * sine)
    from_axis = normal * math.cos(latitude)
    return (
        from_axis * math.cos(longitude),
        from_axis * math.sin(longitude),
        normal * (1 - ECCENTRICITY_SQUARED) * sine,
    )

"""Distances and bearings, on the WGS 84 ellipsoid or on a plane, and times as whole numbers."""

import math
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from nexusnotify.model import EPOCH, microseconds

FIRST_US = microseconds(datetime.min.replace(tzinfo=UTC))
_LAST_US = microseconds(datetime.max.replace(tzinfo=UTC))
_EQUATOR_M = 6_378_137.0
_ECCENTRICITY_SQUARED = 0.00669437999014


def time_at(time_us: int) -> datetime:
    return EPOCH + timedelta(microseconds=min(time_us, _LAST_US))


def course(x: float, y: float, to_x: float, to_y: float, crs: str | None) -> tuple[float, float]:
    """The metres from one point to another, and the bearing at the first. North is along y."""
    if crs is not None:
        east, north = to_x - x, to_y - y
        return math.hypot(east, north), math.degrees(math.atan2(east, north)) % 360
    bearing, _, distance = _ellipsoid().inv(x, y, to_x, to_y)
    return distance, bearing % 360


def turn(start: float, end: float) -> float:
    """The degrees from one angle to another, the short way round, with their sign."""
    return (end - start + 180) % 360 - 180


def in_space(x: float, y: float, crs: str | None) -> tuple[float, ...]:
    """Coordinates in metres that have no seam or pole, and never overstate a distance."""
    if crs is not None:
        return x, y
    longitude, latitude = math.radians(x), math.radians(y)
    sine = math.sin(latitude)
    normal = _EQUATOR_M / math.sqrt(1 - _ECCENTRICITY_SQUARED * sine * sine)
    from_axis = normal * math.cos(latitude)
    return (
        from_axis * math.cos(longitude),
        from_axis * math.sin(longitude),
        normal * (1 - _ECCENTRICITY_SQUARED) * sine,
    )


@cache
def _ellipsoid() -> Any:
    import pyproj

    return pyproj.Geod(ellps="WGS84")

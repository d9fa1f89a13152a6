"""What the name of a frame means, and how to measure in one whose units are not ground metres.

Only a name that is written as a registered system loads pyproj. Its search by name is too loose
for the others, which are users' own. Clients settle all this, so a node only compares names.
"""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.circles import EQUATOR_RADIUS_M, SIDES, ellipsoid
from nexusnotify.geo.notes import note
from nexusnotify.limits import quoted
from nexusnotify.wire.places import Box

MAX_SCALE_ERROR = 0.005  # national grids and UTM zones keep within this
MAX_DATUM_SHIFT_M = 3.0  # WGS 84 itself is defined to 2 m

_WGS_84 = re.compile(r"(.*[:/])?(crs:?84h?|4326|4979|wgs[ _-]?84)", re.IGNORECASE)
_CODE = re.compile(
    r"(?:urn:(?:x-)?ogc:def:crs:|https?://[^/]+/(?:def/crs|gml/srs|ref)/|\+init=)?"
    r"(?:(?P<registry>epsg|esri)(?:\.xml#|[:/][\d.]*[:/]|[ :/_=-]*)(?P<number>\d+(?:\+\d+)?)"
    r"|(?P<other>ogc|ignf)[:/](?:[\d.]*[:/])?(?P<word>\w+))/?",
    re.IGNORECASE | re.ASCII,
)
_DEFINITION = re.compile(r'\+?proj=|\+init=|urn:ogc:def:crs|[a-z_]+cr?s\s*\[\s*"', re.IGNORECASE)
_NAMES = {
    "nad83": "EPSG:4269",
    "crs83": "EPSG:4269",
    "nad27": "EPSG:4267",
    "crs27": "EPSG:4267",
    "etrs89": "EPSG:4258",
    "gda94": "EPSG:4283",
    "gda2020": "EPSG:7844",
    "webmercator": "EPSG:3857",
    "pseudomercator": "EPSG:3857",
}
_WEB_MERCATOR = ("EPSG:900913", "EPSG:3785", "EPSG:102100", "ESRI:102100", "ESRI:102113")
_SAMPLES = 5  # each way, across the area in which a system is used
_STEP_M = 100.0
_MAX_EDGE_SHARE = 0.2  # of a circle's rim; a longer edge jumps across the map


class Projection:
    """Between a frame and longitude and latitude on its own datum, which serve for measuring."""

    def __init__(self, name: str, system: Any) -> None:
        from pyproj import Transformer
        from pyproj.crs import GeographicCRS

        self._name = name
        self.is_in_degrees = _is_in_degrees(system)
        degrees = GeographicCRS(datum=system.geodetic_crs.datum)
        self._inverse = Transformer.from_crs(system, degrees, always_xy=True)
        self._forward = Transformer.from_crs(degrees, system, always_xy=True)

    def lon_lat(self, x: float, y: float, what: str = "a position") -> tuple[float, float]:
        lon, lat = self._inverse.transform(x, y)
        if not (abs(lon) <= 360 and abs(lat) <= 90):
            order = "longitude, latitude" if self.is_in_degrees else "east, north"
            raise InvalidGeometry(
                f"{what} is [{x}, {y}], which is nowhere in {self._name} (the order is {order})"
            )
        return lon, lat

    def bounds(self, box: Box) -> Box:
        """A box in longitude and latitude that covers it. Its east may lie past 180."""
        west, south, east, north = self._inverse.transform_bounds(*box)
        if not math.isfinite(west + south + east + north):
            return -180.0, -90.0, 180.0, 90.0
        return west, south, east if west <= east else east + 360, north

    def circle(self, x: float, y: float, radius_m: float, what: str) -> list[list[float]]:
        """A ring in the frame's own units, whose corners are that far away on the ground."""
        import numpy as np
        import shapely

        lons, lats, lengths = (np.full(SIDES, one) for one in (*self.lon_lat(x, y, what), radius_m))
        lons, lats, _ = ellipsoid().fwd(lons, lats, np.arange(SIDES) * (-360 / SIDES), lengths)
        corners = np.column_stack(self._forward.transform(lons, lats))
        ring = np.concatenate([corners, corners[:1]])
        if np.isfinite(ring).all():
            edges, polygon = np.hypot(*np.diff(ring, axis=0).T), shapely.polygons(ring)
            is_whole = edges.max() < _MAX_EDGE_SHARE * edges.sum() and polygon.is_valid
            if is_whole and shapely.contains_xy(polygon, x, y):
                positions: list[list[float]] = ring.tolist()
                return positions
        raise InvalidGeometry(
            f"{what} is a circle of {radius_m:g} m that passes the edge of the map of {self._name} "
            "(give a smaller one, or use WGS 84 longitude and latitude)"
        )


class Frame(NamedTuple):
    """`name` is None for longitude and latitude. A plane in metres needs no `projection`."""

    name: str | None
    projection: Projection | None = None
    is_registered: bool = True


@lru_cache(maxsize=1024)
def frame_of(name: str) -> Frame:
    """Every spelling of a system gives the same frame, and so does that frame's name."""
    if names_wgs_84(name.strip()):
        return Frame(None)
    if (text := registered_name(name)) is not None:
        return _registered(text)
    if re.fullmatch(r"[2-9]\d{3}|[23]\d{4}", name):  # a room's number, or a code
        note(
            f"crs {quoted(name)} is taken for your own name of a plane in metres "
            f"(for the registered system, give 'EPSG:{name}')"
        )
    return Frame(name, is_registered=False)


def registered_name(name: str) -> str | None:
    """What PROJ is asked for, or None if it need not be asked."""
    text = name.strip()
    if names_wgs_84(text):
        return None
    if code := _CODE.fullmatch(text):
        text = f"{code['registry'] or code['other']}:{code['number'] or code['word']}".upper()
        return "EPSG:3857" if text in _WEB_MERCATOR else text
    return text if _DEFINITION.match(text) else _NAMES.get(re.sub(r"[ :_-]", "", text.lower()))


def names_wgs_84(name: str) -> bool:
    return bool(_WGS_84.fullmatch(name))


def projection_of(crs: str | None) -> Projection | None:
    return None if crs is None else frame_of(crs).projection


@lru_cache(maxsize=1024)
def _registered(name: str) -> Frame:
    from pyproj import CRS
    from pyproj.exceptions import ProjError

    try:
        system = CRS(name)
        if system.is_engineering and _is_in_metres(system):
            return Frame(name)
        system = system.to_2d()
        radius_m = system.ellipsoid.semi_major_metre if system.ellipsoid else 0
        is_map = system.is_geographic or system.is_projected
        if not is_map or not math.isclose(radius_m, EQUATOR_RADIUS_M, rel_tol=0.01):
            raise InvalidGeometry(
                f"crs {quoted(name)} is {system.name}, which is no map of the Earth; "
                "give a geographic or a projected system"
            )
        if _agrees_with_wgs_84(system):
            return Frame(None)
        return Frame(name, None if _is_true_to_scale(system) else Projection(name, system))
    except ProjError:
        raise InvalidGeometry(
            f"crs {quoted(name)} is no system that PROJ knows; check it, or for a plane of your "
            "own in metres, give a name such as 'floor-2'"
        ) from None


def _is_in_degrees(system: Any) -> bool:
    factor = system.axis_info[0].unit_conversion_factor
    return bool(system.is_geographic) and math.isclose(factor, math.radians(1))


def _is_in_metres(system: Any) -> bool:
    return all(axis.unit_conversion_factor == 1 for axis in system.axis_info)


def _agrees_with_wgs_84(system: Any) -> bool:
    from pyproj import Transformer

    # With no known shift PROJ assumes none, so the ellipsoid must be the same too.
    if not _is_in_degrees(system) or abs(system.ellipsoid.semi_major_metre - EQUATOR_RADIUS_M) > 1:
        return False
    lons, lats = _samples(system)
    shifted = Transformer.from_crs(system, "EPSG:4326", always_xy=True).transform(lons, lats)
    return bool((ellipsoid().inv(lons, lats, *shifted)[2] <= MAX_DATUM_SHIFT_M).all())


def _is_true_to_scale(system: Any) -> bool:
    """Whether x and y are metres east and north on the ground, wherever the system is used."""
    import numpy as np
    from pyproj import Transformer

    is_turned = any(axis.direction == "west" for axis in system.axis_info)
    if not system.is_projected or not _is_in_metres(system) or is_turned:
        return False
    project = Transformer.from_crs("EPSG:4326", system, always_xy=True).transform
    lons, lats = _samples(system)
    # Two steps, since one of them may pass from one datum shift to another.
    for azimuth in (0, 45, 90, 135):
        errors = []
        for length in (_STEP_M, -_STEP_M):
            ends = ellipsoid().fwd(lons, lats, lons * 0 + azimuth, lons * 0 + length)[:2]
            with np.errstate(invalid="ignore"):
                steps = np.subtract(project(*ends), project(lons, lats))
            errors.append(abs(np.hypot(*steps) / _STEP_M - 1))
        if not (np.minimum(*errors) <= MAX_SCALE_ERROR).all():
            return False
    return True


def _samples(system: Any) -> tuple[Any, Any]:
    import numpy as np

    area = system.area_of_use
    west, south, east, north = area.bounds if area else (-180, -80, 180, 80)
    lons, lats = np.meshgrid(
        np.linspace(west, east if west < east else east + 360, _SAMPLES),
        np.linspace(south, north, _SAMPLES),
    )
    return (lons.ravel() + 180) % 360 - 180, lats.ravel()

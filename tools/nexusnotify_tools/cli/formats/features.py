"""One GeoJSON FeatureCollection (RFC 7946), with a feature on each line."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from nexusnotify import Notification
from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.frames import frame_of, registered_name
from nexusnotify.printable import printable_json
from nexusnotify.wire.jsonform import value_to_json
from nexusnotify_tools.cli.formats.lines import Format, columns_of

_Convert = Callable[[float, float], tuple[float, float]]
_OPENING = b'{"type":"FeatureCollection","features":[\n'


class GeoJson(Format):
    _has_begun = False

    def add(self, batch: Sequence[Notification]) -> bytes:
        if not batch:
            return b""
        before, self._has_begun = b",\n" if self._has_begun else _OPENING, True
        return before + printable_json(b",\n".join(map(_feature, batch)))

    def end(self) -> bytes:
        return (b"\n" if self._has_begun else _OPENING) + b"]}\n"


def _feature(one: Notification) -> bytes:
    location, properties = one.location, columns_of(one)
    geometry = location and _in_degrees(location, one.crs)
    if geometry and geometry == location and geometry["type"] != "Point":
        name = "location.location" if "location.location" in properties else "location"
        properties.pop(name, None)
    feature = {"type": "Feature", "id": one.id, "geometry": geometry, "properties": properties}
    return value_to_json(feature)


def _in_degrees(location: dict[str, Any], crs: str | None) -> dict[str, Any] | None:
    """None for a place that is not on a map of the Earth, such as one on a floor plan."""
    if crs is None:
        return _standard(location, None)
    from pyproj.exceptions import ProjError

    try:
        convert = _conversion(crs)
        return _standard(location, convert) if convert else None
    except ProjError:
        return None


def _standard(geometry: dict[str, Any], convert: _Convert | None) -> dict[str, Any]:
    if "geometries" in geometry:
        return geometry | {"geometries": [_standard(g, convert) for g in geometry["geometries"]]}
    if geometry["type"] == "Circle":  # GeoJSON has none
        geometry = geometry | {"type": "Point"}
    if convert:
        geometry = geometry | {"coordinates": _converted(geometry["coordinates"], convert)}
    return geometry


def _converted(coordinates: list[Any], convert: _Convert) -> list[Any]:
    if coordinates and not isinstance(coordinates[0], list):
        return [*convert(*coordinates[:2]), *coordinates[2:]]
    return [_converted(one, convert) for one in coordinates]


@lru_cache(maxsize=1024)
def _conversion(crs: str) -> _Convert | None:
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        if name := registered_name(crs) and frame_of(crs).name:
            transformer = Transformer.from_crs(name, "EPSG:4326", always_xy=True)
            return partial(transformer.transform, errcheck=True)
    except (InvalidGeometry, ProjError):
        pass
    return None

"""Makes positions of notifications, and accounts for those that cannot be used."""

from collections.abc import Iterable
from typing import Any

from nexusnotify.limits import quoted
from nexusnotify.model import Gap, Notification
from nexusnotify.processing.transformation import gaps_for
from nexusnotify.spatial.detector import Position
from nexusnotify.tasks import log

_REASONS = {
    "late": "it came after newer positions, and could not be judged in its place "
    "(give a lateness to put such in order)",
    "ahead": "its time is far ahead of the other positions' (check the sender's clock)",
    "no_fix": "it is exactly 0,0, which trackers send when they have no fix (if it is a true "
    "position, give keep_zero=True or --keep-zero)",
    "no_key": "it has no key (publish with key=, to say which object it is about)",
    "no_location": "it has no location (publish with location=)",
    "other_crs": "its frame is not the detector's (give both the same crs)",
}
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, RecursionError


class Skips:
    def __init__(self, name: str) -> None:
        self.counts = dict.fromkeys(_REASONS, 0)
        self._name = name
        self._warned: set[str] = set()

    def gaps(self, reason: str, left_out: Iterable[Notification]) -> list[Gap]:
        ordered = sorted(left_out, key=lambda one: (one.source, one.seq))
        for one in ordered:
            self.add(reason, one)
        return gaps_for(ordered, f"{reason}: {_REASONS[reason]}")

    def add(self, reason: str, one: Notification) -> None:
        self.counts[reason] += 1
        if reason not in self._warned:
            self._warned.add(reason)
            what = f"{quoted(one.event)} (key {quoted(one.key)}, time {one.time.isoformat()})"
            log.warning(
                "%s skipped %s: %s; more of these are only counted, as %r",
                *(self._name, what, _REASONS[reason], reason),
            )


def position_of(one: Notification, crs: str | None, keep_zero: bool) -> Position | str:
    """The position, or the reason why there is none."""
    point = one._location
    if type(point) is not tuple:
        point = _representative_point(one.location)
        if point is None:
            return "no_location"
    if one.key is None:
        return "no_key"
    if one._context.crs != crs:
        return "other_crs"
    if point[0] == 0 == point[1] and crs is None and not keep_zero:
        return "no_fix"
    return Position(one.key, one.time, point[0], point[1], crs, one)


def _representative_point(location: Any) -> Any:
    if not isinstance(location, dict):
        return None
    import shapely

    try:
        point = shapely.geometry.shape(_plain(location)).representative_point()
        return None if point.is_empty else (point.x, point.y)
    except (*_MALFORMED, shapely.errors.ShapelyError):
        return None  # from a source that is not this library


def _plain(geometry: dict[str, Any]) -> dict[str, Any]:
    """Shapely knows no circles, and refuses heights that only some of the points have."""
    kind = geometry["type"]
    if kind == "GeometryCollection":
        return {"type": kind, "geometries": [_plain(one) for one in geometry["geometries"]]}
    flat = _flat(geometry["coordinates"])
    return {"type": "Point" if kind == "Circle" else kind, "coordinates": flat}


def _flat(coordinates: Any) -> Any:
    if coordinates and not isinstance(coordinates[0], list | tuple):
        return coordinates[:2]
    return [_flat(one) for one in coordinates]

"""Makes positions of notifications, and accounts for those that cannot be used."""

import itertools
from collections.abc import Iterable
from typing import Any

from nexusnotify.limits import quoted
from nexusnotify.model import Gap, Notification
from nexusnotify.processing.transformation import gaps_for
from nexusnotify.spatial.detector import Fix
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


class FixReader:
    """Numbers them as they come. `own_event` is left out, or it would come round for ever."""

    def __init__(self, crs: str | None, keep_zero: bool, own_event: str, skips: Skips) -> None:
        self._crs, self._own_event, self._skips = crs, own_event, skips
        self._skips_zero = crs is None and not keep_zero
        self._numbers = itertools.count(1)

    def read(self, batch: Iterable[Notification]) -> list[Fix]:
        fixes, skip = [], self._skips.add
        for one, number in zip(batch, self._numbers, strict=False):
            point = one._location
            if type(point) is not tuple:
                point = _representative_point(one.location)
            if point is None:
                skip("no_location", one)
            elif one.key is None:
                skip("no_key", one)
            elif one._context.crs != self._crs:
                skip("other_crs", one)
            elif not point[0] and not point[1] and self._skips_zero:
                skip("no_fix", one)
            elif one.event != self._own_event:
                fixes.append(Fix(one._time_us, one.key, number, point[0], point[1], one))
        return fixes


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

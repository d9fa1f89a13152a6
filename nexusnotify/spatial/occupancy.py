"""Periodic lists of who is in an area."""

from datetime import datetime
from typing import Any

from nexusnotify.model import FIRST_US, microseconds, time_at
from nexusnotify.spatial.arguments import Keys, duration_us
from nexusnotify.spatial.detector import Detection
from nexusnotify.spatial.zones import Zones

MAX_CATCH_UP_LISTS = 1000
MAX_LIST_BYTES = 900_000  # so that a list fits in a notification


class Occupancy(Zones):
    """Reports "occupancy" for each zone at each multiple of `interval` seconds.

    The data has the `zone`, the `count` and the `objects`. Who is inside is judged as by `Zones`.
    """

    _kind = "occupancy"

    def __init__(
        self,
        geojson: Any,
        interval: float,
        *,
        name: str = "name",
        margin: float = 0,
        dwell: float = 0,
        timeout: float | None = None,
        keys: Keys = None,
        crs: str | None = None,
    ) -> None:
        self._interval_us = duration_us("interval", interval)
        super().__init__(
            geojson, name, margin=margin, dwell=dwell, timeout=timeout, keys=keys, crs=crs
        )
        self._described["interval"] = float(interval)

    def advance(self, time: datetime) -> list[Detection]:
        self._apply_changes()
        self._list_until(microseconds(time))
        return super().advance(time)

    def finish(self) -> list[Detection]:
        self._apply_changes()
        self._list_until(self._clock_us + 1)
        return super().finish()

    def _list_until(self, end_us: int) -> None:
        first_us = self._clock_us + -self._clock_us % self._interval_us
        if first_us >= end_us or self._clock_us == FIRST_US or not self._zones:
            return
        most = max(MAX_CATCH_UP_LISTS // len(self._zones), 1)
        for tick_us in range(first_us, end_us, self._interval_us)[-most:]:
            self._run_to(tick_us)
            self._list(tick_us)

    def _list(self, time_us: int) -> None:
        members: dict[str, list[str]] = {zone: [] for zone in sorted(self._zones)}
        for key, stay in self._tracks.items():
            for zone in stay.inside:
                members[zone].append(key)
        for zone, keys in members.items():
            data = {"zone": zone, "count": len(keys), "objects": _that_fit(sorted(keys))}
            self._found.append(Detection("occupancy", zone, time_at(time_us), data))

    def _emit(self, *_: Any, **__: Any) -> None:
        """Enters and leaves only show in the lists."""


def _that_fit(keys: list[str]) -> list[str]:
    size_bytes = 0
    for count, key in enumerate(keys):
        size_bytes += len(key.encode()) + 3
        if size_bytes > MAX_LIST_BYTES:
            return keys[:count]
    return keys

"""Periodic lists of who is in an area."""

from typing import Any

from nexusnotify.model import FIRST_US, time_at
from nexusnotify.spatial.arguments import Keys, duration_us
from nexusnotify.spatial.detector import Detection, Fix, Order, Verdict
from nexusnotify.spatial.zones import Zones, _Stay

MAX_CATCH_UP_LISTS = 100_000
MAX_LIST_BYTES = 900_000  # so that a list fits in a notification


class Occupancy(Zones):
    """Reports "occupancy" for each zone at each multiple of `interval` seconds.

    The data has the `zone`, the `count` and the `objects`. Who is inside is judged as by `Zones`.
    """

    _kind = "occupancy"
    _order = Order.CLOCK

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

    def _advance(self, time_us: int) -> list[Detection]:
        self._apply_changes()
        self._list_until(time_us)
        return super()._advance(time_us)

    def finish(self) -> list[Detection]:
        self._apply_changes()
        self._list_until(self._clock_us + 1)
        return super().finish()

    def _update_behind(self, fix: Fix) -> Verdict:
        """A list that has been given is wrong if the position would have changed it."""
        now_us, key = fix.time_us, fix.key
        was_listed = now_us + -now_us % self._interval_us < self._clock_us
        before, was_overtaken = self._zones_of(key), self._was_overtaken(fix)
        found = self._give_fix(fix)
        return found, not (was_overtaken or (was_listed and self._zones_of(key) != before))

    def _schedule(self, key: str, track: _Stay) -> None:
        track.lag_us = 0  # a list shows every object as at its own time, however delayed
        super()._schedule(key, track)

    def _zones_of(self, key: str) -> tuple[set[str], set[str]]:
        stay = self._tracks.get(key)
        return (stay.inside, set(stay.turning)) if stay else (set(), set())

    def _applied(self, fix: Fix) -> None:
        """It keeps no trails, since a list is not given again."""

    def _count_open(self) -> int:
        return 0

    def _list_until(self, end_us: int) -> None:
        first_us = self._clock_us + -self._clock_us % self._interval_us
        if first_us >= end_us or self._clock_us == FIRST_US or not self._zones:
            return
        most = max(MAX_CATCH_UP_LISTS // len(self._zones), 1)
        ticks, gap = range(first_us, end_us, self._interval_us), None
        if len(ticks) > most:
            gap = (
                f"limit: the lists from {time_at(first_us).isoformat()} to "
                f"{time_at(ticks[-most - 1]).isoformat()} are left out, since a jump in time "
                f"gives at most {MAX_CATCH_UP_LISTS:,} (give a longer interval)"
            )
        for tick_us in ticks[-most:]:
            self._run_to(tick_us)
            self._list(tick_us, gap)
            gap = None

    def _list(self, time_us: int, gap: str | None) -> None:
        members: dict[str, list[str]] = {zone: [] for zone in sorted(self._zones)}
        for key, stay in self._tracks.items():
            for zone in stay.inside:
                members[zone].append(key)
        for zone, keys in members.items():
            objects = _that_fit(sorted(keys))
            if len(objects) < len(keys) and not gap:
                gap = (
                    f"limit: the next list names {len(objects):,} of its {len(keys):,} objects, "
                    f"since {MAX_LIST_BYTES:,} bytes hold no more (use shards or smaller zones)"
                )
            data = {"zone": zone, "count": len(keys), "objects": objects}
            self._found.append(Detection("occupancy", zone, time_at(time_us), data, gap=gap))
            gap = None

    def _emit(self, *_: Any, **__: Any) -> None:
        """Enters and leaves only show in the lists."""


def _that_fit(keys: list[str]) -> list[str]:
    size_bytes = 0
    for count, key in enumerate(keys):
        size_bytes += len(key.encode()) + 3
        if size_bytes > MAX_LIST_BYTES:
            return keys[:count]
    return keys

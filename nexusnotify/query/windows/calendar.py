"""Time as a zone's calendar counts it, in which every day is equally long."""

from datetime import timedelta
from zoneinfo import ZoneInfo

from nexusnotify.model import EPOCH, FIRST_US, LAST_US, time_at
from nexusnotify.processing.times import DAY_US
from nexusnotify.query.plan import Window

_MICROSECOND = timedelta(microseconds=1)
_TO_MONDAY_US = 3 * DAY_US  # 1970 began on a Thursday
_FIRST, _LAST = FIRST_US + 7 * DAY_US, LAST_US - 7 * DAY_US


class Calendar:
    """With no zone, local time is UTC. With one, it is counted from a Monday."""

    def __init__(self, window: Window) -> None:
        self._zone = None if window.zone is None else ZoneInfo(window.zone)

    def local(self, time: int) -> int:
        """Right as to the day, if clocks that go back repeat the hour before midnight too."""
        if self._zone is None:
            return time
        offset = time_at(min(max(time, _FIRST), _LAST)).astimezone(self._zone).utcoffset()
        assert offset is not None
        local = time + offset // _MICROSECOND + _TO_MONDAY_US
        midnight = local - local % DAY_US + DAY_US
        return midnight if self.instant(midnight) <= time else local

    def instant(self, local: int) -> int:
        """When a day begins."""
        if self._zone is None:
            return local
        naive = local - _TO_MONDAY_US
        shown = EPOCH + _MICROSECOND * min(max(naive, _FIRST), _LAST)
        offset = shown.replace(tzinfo=self._zone).utcoffset()
        assert offset is not None
        return naive - offset // _MICROSECOND

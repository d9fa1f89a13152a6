"""How far the sources have got in the time of their own readings, for queries and detectors alike.

It only says when more can no longer be expected. Whoever uses it must still be right if more comes.
Times are microseconds since the epoch. Those in seconds are listening time, which stands still
while nothing could have been heard.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nexusnotify.processing import times
from nexusnotify.processing.times import DAY_US, MIN_TIME, SECOND_US

_PATIENCE_IDLES = 12
_LULL_S = 0.1
_ENDING_S = 1.0  # for the next of several short-lived sources to begin
_MEETING_S = 0.5  # for sources to make themselves known on a new link


@dataclass(slots=True)
class SourceTime:
    """One reading alone may be wrong, so `time` is the earlier of the last two."""

    name: str
    heard_s: float
    time: int  # until it has two, the stream's when it appeared
    checked: tuple[int, float]  # its time when its pace was last looked at
    last: int | None = None
    last_s: float = 0.0
    time_s: float | None = None  # when the reading of `time` came
    is_cut_off: bool = False
    is_lagging: bool = False


class EventTime:
    def __init__(self, lateness_s: float, idle_s: float) -> None:
        self.now_s = 0.0
        self.sources: dict[str, SourceTime] = {}
        self.newest = MIN_TIME  # that any source has reached
        self.newest_s = 0.0
        self.lateness = round(lateness_s * SECOND_US)
        self.idle_s = idle_s
        self.patience_s = _PATIENCE_IDLES * idle_s
        self.is_ahead = True  # every time so far has lain in the future
        self._heard_s = 0.0
        self._met_s = _MEETING_S
        self._spell = 0

    @property
    def is_meeting(self) -> bool:
        return self.now_s < self._met_s

    @property
    def is_cut_off(self) -> bool:
        """Some source cannot be reached, and has yet to be reported lost."""
        return any(one.is_cut_off for one in self.sources.values())

    @property
    def has_ended(self) -> bool:
        return not self.sources and self.now_s >= max(self._heard_s + _ENDING_S, self._met_s)

    def listen(self, now_s: float, spell: int) -> None:
        """After a new spell without listening, any source may have a backlog."""
        self.now_s = now_s
        if spell != self._spell:
            self._spell, self._met_s = spell, now_s + _MEETING_S
            for source in self.sources.values():
                source.heard_s, source.checked = now_s, (source.time, now_s)

    def hear(self, source: str, name: str, *, is_cut_off: bool = False) -> SourceTime:
        """It is there, and may have more."""
        one = self.sources.get(source)
        if one is None:
            checked = self.newest, self.now_s
            one = self.sources[source] = SourceTime(name, self.now_s, self.newest, checked)
        one.name, one.is_cut_off = name or one.name, is_cut_off
        one.heard_s = self._heard_s = self.now_s
        return one

    def note(self, source: SourceTime, readings: Sequence[int]) -> None:
        """The times of a source's readings as they came. The last few would do."""
        wall = times.wall_us()
        self.is_ahead = self.is_ahead and all(at > wall for at in readings)
        for at in readings:
            if at > wall and not self.is_ahead:
                if at > wall + DAY_US:
                    continue
                at = wall
            if source.last is not None:
                source.time = min(at, source.last)
                source.time_s = source.last_s
                self._reach(source.time)
            source.last, source.last_s = at, self.now_s

    def end(self, source: str) -> None:
        if one := self.sources.pop(source, None):
            self._reach(self._time_of(one, has_ended=True))
            self._heard_s = self.now_s

    def slowest(self) -> tuple[int, SourceTime] | None:
        """Of the sources that are waited for, with its time. Call it once for each step."""
        found = None
        for source in self.sources.values():
            time = self._time_of(source)
            self._reach(time)
            self._check_pace(source, time)
            if self.is_awaited(source) and (found is None or time < found[0]):
                found = time, source
        return found

    def is_awaited(self, source: SourceTime) -> bool:
        is_active = self.now_s - source.heard_s < self.idle_s and not source.is_lagging
        return is_active or source.is_cut_off

    def save(self) -> Any:
        sources = [(s, one.name, one.time, one.last) for s, one in self.sources.items()]
        return self.newest, self.is_ahead, sources

    def load(self, stored: Any) -> None:
        newest, is_ahead, sources = stored
        self.newest, self.is_ahead = int(newest), bool(is_ahead)
        for source, name, time, last in sources:
            one = self.hear(str(source), str(name))
            one.time, one.last = int(time), None if last is None else int(last)
            one.time_s = None if one.time == MIN_TIME else 0.0
            one.checked = one.time, 0.0

    def _time_of(self, source: SourceTime, *, has_ended: bool = False) -> int:
        """The last reading counts too once real time, or a lull, has borne it out."""
        last = source.last
        if last is None:
            return source.time
        is_near = last - source.time <= DAY_US or (source.time == MIN_TIME and not self.is_ahead)
        if is_near and (has_ended or self.now_s - source.last_s >= _LULL_S):
            return last
        if source.time_s is None:
            return min(last, source.time)
        return min(last, source.time + int((self.now_s - source.time_s) * SECOND_US))

    def _reach(self, time: int) -> None:
        if time > self.newest:
            self.newest, self.newest_s = time, self.now_s

    def _check_pace(self, source: SourceTime, time: int) -> None:
        """One whose clock is stuck or far behind would hold up every result, for good."""
        then, then_s = source.checked
        if time >= self.newest - self.lateness - self.patience_s * SECOND_US:
            source.is_lagging, source.checked = False, (time, self.now_s)
        elif self.now_s - then_s >= self.patience_s:
            source.is_lagging = time - then <= 2 * (self.now_s - then_s) * SECOND_US
            source.checked = time, self.now_s

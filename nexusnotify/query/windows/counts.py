"""Count windows: so many of a group's readings, in the order of their times.

A reading that comes late moves all the windows after it, so the readings themselves are kept.
"""

import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from nexusnotify.processing.times import MAX_TIME, MIN_TIME
from nexusnotify.query.aggregates import GROUP, TIME, Accumulator, Aggregates, Reading
from nexusnotify.query.codec import check_publishable, pack
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import ClosedWindow, Deadline, Given, Windows

_TIME = itemgetter(TIME)
_PLACE = itemgetter(slice(GROUP))

_Name = tuple[int, int]  # a row's time, and how many windows just before it have that too


class _Begun(NamedTuple):
    """The readings of a group's first window that are no longer kept one by one."""

    start: int
    end: int
    state: Accumulator


@dataclass(slots=True, eq=False)
class _Series:
    group: Group
    readings: list[Reading] = field(default_factory=list)
    begun: _Begun | None = None
    forgotten: int = 0  # how many windows came before its first
    closed: list[tuple[int, _Name]] = field(default_factory=list)  # each window's start and name
    sound: int = 0  # how many of those are full, and have not changed
    given: dict[_Name, Given] = field(default_factory=dict)
    touched_s: float = 0.0

    @property
    def offset(self) -> int:
        return self.begun.state[0] if self.begun else 0


class Counts(Windows[_Series]):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        super().__init__(window, aggregates)
        self._series: dict[Group, _Series] = {}
        self._unfinished: dict[_Series, None] = {}  # their last windows may be short, and unsaid
        self._passed = MIN_TIME
        self._ends_all = False

    def close_short(self) -> None:
        """Have the next round also close the windows that are not full."""
        self._ends_all = True
        for series in self._unfinished:
            self._unschedule(series)
            self._schedule(series)
        self._unfinished = {}

    def close(self, deadline: Deadline) -> list[ClosedWindow]:
        closed = super().close(deadline)
        self._ends_all &= self.has_backlog
        self._passed = max(self._passed, deadline.watermark)
        return closed

    def add(self, readings: Sequence[Reading]) -> None:
        touched: dict[_Series, int] = {}  # each with the earliest time that is out of order
        for reading in readings:
            series = self._series.get(reading[GROUP]) or self._begin(reading[GROUP])
            held, earliest = series.readings, touched.get(series, MAX_TIME)
            is_late = (
                held and reading[TIME] <= held[-1][TIME] and _PLACE(reading) < _PLACE(held[-1])
            )
            touched[series] = min(earliest, reading[TIME]) if is_late else earliest
            held.append(reading)
        self.size += len(readings)
        for series, earliest in touched.items():
            if earliest != MAX_TIME:
                series.readings.sort(key=_PLACE)
                self._unsettle(series, earliest)
            if series not in self._open and series not in self._stale:
                series.touched_s = self.now_s  # later readings are not of the window that waits
            self._unfinished[series] = None
            self._review(series, has_changed=earliest != MAX_TIME)

    def reopen(self, first: int, last: int) -> None:
        for series in self._series.values():
            if series.closed and series.closed[-1][1][0] >= first:
                self._unsettle(series, first)
                self._unfinished[series] = None
                self._review(series, has_changed=True)

    def kept(self) -> list[tuple[int, int]]:
        pending = (self._due_of(one) - 1 for one in (*self._open, *self._stale))
        limit = min([self._passed, *pending])
        times = (one[TIME] for series in self._series.values() for one in series.readings)
        return [(time + 1, 1) for time in sorted(time for time in times if time < limit)]

    def forget(self, horizon: int) -> None:
        self.horizon, size = max(self.horizon, horizon), self.window.size
        for group, series in list(self._series.items()):
            count = bisect_left(series.readings, horizon, key=_TIME)
            whole = min((series.offset + count) // size, series.sound)
            dropped = max(0, whole * size - series.offset)
            self.size -= count + bool(series.begun)
            series.begun = self._fold(
                None if whole else series.begun, series.readings[dropped:count]
            )
            self.size += bool(series.begun)
            del series.readings[:count], series.closed[:whole]
            series.sound, series.forgotten = series.sound - whole, series.forgotten + whole
            names = {name for _, name in series.closed}
            given = series.given.items()
            series.given = {n: one for n, one in given if n in names or n[0] >= horizon}
            if not series.readings and not series.begun:
                del self._series[group]
                self._unfinished.pop(series, None)

    def save(self) -> Any:
        return [
            (
                *(one.group, one.readings, one.begun, one.forgotten, one.closed, one.sound),
                [(name, given.save()) for name, given in one.given.items()],
            )
            for one in self._series.values()
        ]

    def load(self, stored: Any) -> None:
        for group, readings, begun, forgotten, closed, sound, given in stored:
            series = self._begin(restored(group))
            series.readings, series.forgotten = _restored(readings), int(forgotten)
            if begun:
                series.begun = _Begun(
                    int(begun[0]), int(begun[1]), self.aggregates.checked(begun[2])
                )
            series.closed = [(int(start), (int(at), int(n))) for start, (at, n) in closed]
            series.given = {(int(at), int(n)): Given.load(one) for (at, n), one in given}
            series.sound, self._unfinished[series] = min(int(sound), len(closed)), None
            self.size += len(readings) + bool(begun)
            self._review(series, has_changed=True)

    def load_version_1(self, stored: Any, done: int) -> None:
        held, tallies = stored
        self.horizon = done
        self.load(
            [(g, [], (start, end, state), 0, [], 0, []) for g, start, end, _, state in tallies]
        )
        self.add(_restored(held))

    def _due_of(self, item: _Series) -> int:
        if self._ends_all or not self._is_full(item, item.sound):
            return MIN_TIME
        return int(item.readings[(item.sound + 1) * self.window.size - item.offset - 1][TIME]) + 1

    def _touched_s(self, item: _Series) -> float:
        return item.touched_s

    def _close(self, item: _Series, deadline: Deadline) -> list[ClosedWindow]:
        closed: list[ClosedWindow] = []
        # Those that have moved close together, since one may take the time that another had.
        while self._is_full(item, item.sound) and (
            self._ends_all
            or item.sound < len(item.closed) - 1
            or self._is_due(self._due_of(item), item.touched_s, deadline)
        ):
            closed += self._close_one(item, item.sound)
            item.sound += 1
        has_more = item.offset + len(item.readings) > item.sound * self.window.size
        was_said = item.sound < len(item.closed) and not self._is_full(item, item.sound)
        if has_more and (self._ends_all or was_said):
            closed += self._close_one(item, item.sound)
        if self._is_full(item, item.sound):
            self._schedule(item)
        return closed

    def _close_one(self, series: _Series, at: int) -> list[ClosedWindow]:
        size, group = self.window.size, series.group
        readings = series.readings[
            max(0, at * size - series.offset) : (at + 1) * size - series.offset
        ]
        whole = self._fold(None if at else series.begun, readings)
        assert whole
        before = series.closed[at - 1][1] if at else (MIN_TIME, 0)
        name, closed = (whole.end, before[1] + 1 if before[0] == whole.end else 0), []
        if at < len(series.closed) and series.closed[at][1] != name:
            start, old = series.closed[at]
            if old > before:  # else an earlier window has just taken that name
                empty = self.aggregates.new()
                closed.append(
                    ClosedWindow(start, old[0], group, empty, series.given[old], 0, old[1])
                )
        series.closed[at : at + 1] = [(whole.start, name)]
        version = zlib.crc32(pack(whole)) + 1
        given = series.given.setdefault(name, Given())
        return [
            *closed,
            ClosedWindow(whole.start, whole.end, group, whole.state, given, version, name[1]),
        ]

    def _begin(self, group: Group) -> _Series:
        series = self._series[group] = _Series(group)
        return series

    def _review(self, series: _Series, *, has_changed: bool = False) -> None:
        """A short window that has closed stays true for its span, unless that `has_changed`."""
        if self._is_full(series, series.sound) or (
            has_changed and series.sound < len(series.closed)
        ):
            self._unschedule(series)  # it may be due sooner
            self._schedule(series, has_closed=series.sound < len(series.closed))

    def _unsettle(self, series: _Series, time: int) -> None:
        at = bisect_left(series.readings, time, key=_TIME) + series.offset
        series.sound = min(series.sound, at // self.window.size)

    def _is_full(self, series: _Series, at: int) -> bool:
        return series.offset + len(series.readings) >= (at + 1) * self.window.size

    def _fold(self, begun: _Begun | None, readings: list[Reading]) -> _Begun | None:
        if not readings:
            return begun
        state = begun.state.copy() if begun else self.aggregates.new()
        self.aggregates.add([state] * len(readings), readings)
        return _Begun(begun.start if begun else readings[0][TIME], readings[-1][TIME], state)


def _restored(stored: Any) -> list[Reading]:
    check_publishable(stored)
    return [
        (int(time), str(source), int(seq), restored(group), *values)
        for time, source, seq, group, *values in stored
    ]

"""How far each source has got in event time, and so which windows may close.

Times are microseconds since the epoch. Those in seconds are listening time, which stands still
while nothing could have been heard.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nexusnotify.model import Notification
from nexusnotify.processing.holes import Holes
from nexusnotify.processing.times import MAX_TIME, MIN_TIME, SECOND_US, wall_us
from nexusnotify.tasks import log

_MIN_LEAP = 30 * 60 * SECOND_US
_MAX_LONE_LEAP = 24 * 3600 * SECOND_US
_CURRENT = 60 * SECOND_US  # a stream that is this near the wall clock is no replay
_LULL_S = 1.0
_MEETING_S = 0.5  # for sources to make themselves known on a new link
_STUCK_IDLES = 12


@dataclass(slots=True)
class Lane:
    name: str
    heard_s: float
    moved_s: float
    entry: int  # where it holds the watermark until it has a time of its own
    newest: int | None = None
    doubt: int | None = None  # a leap that the next reading must bear out


class Watermarks:
    """A reading is late by its own source's watermark, so no interleaving changes the rows."""

    def __init__(
        self, floor: Callable[[int], int], window_us: int | None, lateness_s: float, idle_s: float
    ) -> None:
        """`floor` is the earliest time not late at a watermark. Counted windows have no length."""
        self.now_s = 0.0
        self.reached = MIN_TIME  # the watermark of all sources together
        self.newest: int | None = None
        self.lanes: dict[str, Lane] = {}
        self.holes = Holes()
        self.lateness = round(lateness_s * SECOND_US)
        self._floor = floor
        self._idle_s = idle_s
        self._is_counted = window_us is None
        self._leap = self.lateness + max(_MIN_LEAP, 5 * (window_us or 0))
        self._heard_s = self._moved_s = 0.0
        self._met_s = _MEETING_S
        self.is_current = self._has_warned = False

    @property
    def has_ended(self) -> bool:
        return not self.lanes and self.now_s >= max(self._heard_s + _LULL_S, self._met_s)

    @property
    def is_meeting(self) -> bool:
        """Nothing closes while sources make themselves known."""
        return self.now_s < self._met_s

    @property
    def slowest(self) -> Lane | None:
        return min(filter(self._is_awaited, self.lanes.values()), key=_position, default=None)

    def hear(self, source: str, name: str) -> Lane:
        lane = self.lanes.get(source)
        if lane is None:
            entry = MIN_TIME if self.reached == MIN_TIME or self.newest is None else self.newest
            lane = self.lanes[source] = Lane(name, self.now_s, self.now_s, entry)
        lane.name = name or lane.name
        lane.heard_s = self._heard_s = self.now_s
        return lane

    def admit(
        self, source: str, readings: Sequence[Notification]
    ) -> tuple[Sequence[Notification], list[Notification]]:
        """Those of one source that are on time, and those that are late."""
        lane, on_time, late = self.lanes[source], [], []
        lateness, leap, reached = self.lateness, self._leap, self.reached
        newest, is_steady, too_soon = MIN_TIME, False, MAX_TIME
        for one in readings:
            at = one._time_us
            if not is_steady or at > newest + leap or at > too_soon:
                if is_steady:
                    self.believe(lane, newest)
                self._judge(source, lane, one)
                newest = MIN_TIME if lane.newest is None else lane.newest
                is_steady = lane.newest is not None and lane.doubt is None and not self.holes.open
                too_soon = self._too_soon()
            elif at > newest:
                newest = at
            is_behind = at < newest - lateness or at < reached
            if is_behind and at < self._floor(max(newest - lateness, reached)):
                late.append(one)
            else:
                on_time.append(one)
        if is_steady:
            self.believe(lane, newest)
        return on_time, late

    def believe(self, lane: Lane, at: int) -> None:
        if lane.newest is None or at > lane.newest:
            lane.newest, lane.moved_s = at, self.now_s
        if self.newest is None or at > self.newest:
            self.newest, self._moved_s = at, self.now_s
            self.is_current = abs(wall_us() - at) <= _CURRENT + self.lateness

    def missed(self, source: str) -> None:
        """What lies before the source's watermark would have been late, and so is not missed."""
        lane = self.lanes.get(source)
        own = MIN_TIME if lane is None or lane.newest is None else lane.newest - self.lateness
        self.holes.open.setdefault(source, self._floor(max(own, self.reached)))

    def end(self, source: str) -> None:
        if source in self.lanes:
            self.settle(self.lanes.pop(source))
            self._heard_s = self.now_s
            self.holes.paused.pop(source, None)
            self.holes.end(source, self._present())

    def wait_again(self) -> None:
        """After a spell without listening, any source may have a backlog."""
        self._met_s, self._moved_s = self.now_s + _MEETING_S, self.now_s
        for lane in self.lanes.values():
            lane.heard_s = lane.moved_s = self.now_s

    def advance(self) -> None:
        if self.is_meeting:
            return
        for lane in self.lanes.values():
            if lane.doubt is not None and self.now_s - lane.heard_s >= _LULL_S:
                self.settle(lane)
        for source in list(self.holes.open):
            if source in self.lanes and not self._is_awaited(self.lanes[source]):
                self.holes.pause(source, self._present())
        if slowest := self.slowest:
            self.reached = max(self.reached, _position(slowest) - self.lateness)
        elif self.newest is not None:
            # A live stream's silence is time passing. A replay's is only a pause.
            silent_s = max(0, self.now_s - self._moved_s - self._idle_s) * self.is_current
            self.reached = max(
                self.reached, self.newest + int(silent_s * SECOND_US) - self.lateness
            )

    def settle(self, lane: Lane) -> None:
        """Nothing has followed a leap, so a modest one is believed."""
        before = self.newest if lane.newest is None else lane.newest
        limit = wall_us() + self._leap if before is None else before + _MAX_LONE_LEAP + self._leap
        limit = min(limit, self._too_soon())
        if lane.doubt is not None and lane.doubt <= limit and not self._is_future(lane.doubt):
            self.believe(lane, lane.doubt)
            lane.doubt = None

    def save(self) -> Any:
        lanes = [(s, one.name, one.entry, one.newest, one.doubt) for s, one in self.lanes.items()]
        holes = self.holes.spans, list(self.holes.open.items()), *self.holes.paused.items()
        return self.reached, self.newest, self.is_current, lanes, *holes

    def load(self, stored: Any) -> None:
        reached, newest, is_current, lanes, spans, open_holes, *paused = stored
        self.reached, self.newest, self.is_current = int(reached), _time(newest), bool(is_current)
        for source, name, entry, newest, doubt in lanes:
            self.lanes[str(source)] = Lane(str(name), 0, 0, int(entry), _time(newest), _time(doubt))
        self.holes.spans = [(int(first), int(last)) for first, last in spans]
        self.holes.open = {str(source): int(first) for source, first in open_holes}
        self.holes.paused = {str(source): int(first) for source, first in paused}

    def _judge(self, source: str, lane: Lane, one: Notification) -> None:
        at, doubt, lane.doubt = one._time_us, lane.doubt, None
        if doubt is not None:
            is_alone = at < doubt - self._leap or at <= self._too_soon() < doubt
            if is_alone or self._is_future(doubt):
                self._warn(one.source_name)
            else:
                self.believe(lane, doubt)
        before = self.newest if lane.newest is None else lane.newest
        passed = int((self.now_s - lane.moved_s) * SECOND_US)
        is_live = self.is_current and before == self.newest and abs(wall_us() - at) <= _CURRENT
        is_near = before is not None and at <= min(before + self._leap + passed, self._too_soon())
        if is_live or is_near:
            self.believe(lane, at)
        elif self._is_future(at):
            self._warn(one.source_name)
            return
        else:
            lane.doubt = at
        for ended in (source, ""):  # the gap of an old cursor names no source
            self.holes.end(ended, max(at, lane.newest or at) + self.lateness)

    def _too_soon(self) -> int:
        """In a live stream, a time past this has yet to come."""
        return wall_us() + _CURRENT + self.lateness if self.is_current else MAX_TIME

    def _is_future(self, at: int) -> bool:
        """Far ahead of the wall clock, in a stream that is not so as a whole."""
        return self.newest is not None and self.newest <= wall_us() + self._leap < at

    def _is_awaited(self, lane: Lane) -> bool:
        return (
            self.now_s - lane.heard_s < self._idle_s
            and self.now_s - lane.moved_s < _STUCK_IDLES * self._idle_s
            and _position(lane) >= self.reached - self._leap
        )

    def _present(self) -> int:
        """How far a gap is taken to reach, if nothing says where it ends."""
        return max(self.reached, self.newest or MIN_TIME) + self.lateness

    def _warn(self, source_name: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "source %s sent a time far ahead of the stream's (check its clock); a query counts "
                "such a notification in its own window, and closes none for it",
                source_name,
            )


class Arrivals(Watermarks):
    """Processing time: a reading's time is that of its arrival, and nothing is late."""

    @property
    def has_ended(self) -> bool:
        """A window that closed before the clock said so would push arrivals into the future."""
        return self._is_counted and super().has_ended

    def admit(
        self, source: str, readings: Sequence[Notification]
    ) -> tuple[Sequence[Notification], list[Notification]]:
        if readings:
            self.newest = at = max(wall_us(), self.reached, (self.newest or MIN_TIME) + 1)
            for one in readings:
                one._time_us = at
        return readings, []

    def missed(self, source: str) -> None:
        self.holes.add(max(wall_us(), self.reached), max(wall_us(), self.reached))

    def advance(self) -> None:
        self.reached = max(self.reached, wall_us())


def _position(lane: Lane) -> int:
    return lane.entry if lane.newest is None else lane.newest


def _time(stored: Any) -> int | None:
    return None if stored is None else int(stored)

"""Session windows: a group's readings, until none has come for the length of the gap."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from nexusnotify.query.aggregates import GROUP, TIME, Accumulator, Aggregates, Reading
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import ClosedWindow, Deadline, Given, Windows

_START = attrgetter("start")


@dataclass(slots=True, eq=False)
class _Session:
    group: Group
    start: int
    end: int
    state: Accumulator
    touched_s: float = 0.0
    # The bounds under which it, or a part of it, has closed.
    closed: tuple[tuple[int, int, Given], ...] = ()
    joined_to: "_Session | None" = None


class Sessions(Windows[_Session]):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        super().__init__(window, aggregates)
        self._sessions: dict[Group, list[_Session]] = {}

    def add(self, readings: Sequence[Reading]) -> None:
        homes = [self._session_at(reading[GROUP], reading[TIME]) for reading in readings]
        self.aggregates.add([_survivor(home).state for home in homes], readings)

    def reopen(self, first: int, last: int) -> None:
        for one in self._all():
            if one.closed and one.start - self.window.size < last and first < one.end:
                self._schedule(one, has_closed=True)

    def kept(self) -> list[tuple[int, int]]:
        return sorted((one.end, 1) for one in self._all() if self._is_kept(one))

    def forget(self, horizon: int) -> None:
        self.horizon = max(self.horizon, horizon)
        for group, sessions in list(self._sessions.items()):
            rest = [one for one in sessions if one.end > horizon or not self._is_kept(one)]
            self.size -= len(sessions) - len(rest)
            self._sessions[group] = rest
            if not rest:
                del self._sessions[group]

    def save(self) -> Any:
        return [
            (
                *(one.group, one.start, one.end, one.state, self._is_kept(one)),
                [(start, end, given.save()) for start, end, given in one.closed],
            )
            for one in self._all()
        ]

    def load(self, stored: Any) -> None:
        for group, start, end, state, is_kept, closed in stored:
            one = _Session(restored(group), int(start), int(end), self.aggregates.checked(state))
            one.closed = tuple((int(a), int(b), Given.load(given)) for a, b, given in closed)
            self._sessions.setdefault(one.group, []).append(one)
            self.size += 1
            if not is_kept:
                self._schedule(one, has_closed=bool(closed))

    def load_version_1(self, stored: Any, done: int) -> None:
        self.horizon = done
        self.load([(*one, False, ()) for one in stored])

    def _due_of(self, item: _Session) -> int:
        return item.end

    def _touched_s(self, item: _Session) -> float:
        return item.touched_s

    def _close(self, item: _Session, deadline: Deadline) -> list[ClosedWindow]:
        given, closed = Given(), []
        for start, end, earlier in item.closed:
            if end == item.end:
                given = earlier
            else:
                closed.append(
                    ClosedWindow(start, end, item.group, self.aggregates.new(), earlier, 0)
                )
        item.closed = ((item.start, item.end, given),)
        return [
            *closed,
            ClosedWindow(item.start, item.end, item.group, item.state, given, item.state[0]),
        ]

    def _all(self) -> Iterator[_Session]:
        return (one for sessions in self._sessions.values() for one in sessions)

    def _is_kept(self, session: _Session) -> bool:
        return session not in self._open and session not in self._stale

    def _session_at(self, group: Group, time: int) -> _Session:
        sessions, end = self._sessions.setdefault(group, []), time + self.window.size
        after = bisect_right(sessions, time, key=_START)
        if after and time < sessions[after - 1].end:
            session = sessions[after - 1]
            session.end = max(session.end, end)
        else:
            session = _Session(group, time, end, self.aggregates.new())
            sessions.insert(after, session)
            self.size, after = self.size + 1, after + 1
        if after < len(sessions) and sessions[after].start < end:
            following = sessions.pop(after)
            following.joined_to, session.end = session, following.end
            session.closed += following.closed
            self.aggregates.merge(session.state, following.state)
            self._unschedule(following)
            self.size -= 1
        session.touched_s = self.now_s
        if session not in self._open:
            self._schedule(session, has_closed=bool(session.closed))
        return session


def _survivor(session: _Session) -> _Session:
    while session.joined_to:
        session = session.joined_to
    return session

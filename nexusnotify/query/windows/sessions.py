"""Session windows: a group's readings, until none has come for the length of the gap."""

import heapq
import itertools
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from nexusnotify.query.aggregates import GROUP, TIME, Accumulator, Aggregates, Reading
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import ClosedWindow, Windows, in_closing_order

_START = attrgetter("start")


@dataclass(slots=True, eq=False)
class _Session:
    start: int
    end: int
    state: Accumulator
    joined_to: "_Session | None" = None


class Sessions(Windows):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        super().__init__(window, aggregates)
        self._open: dict[Group, list[_Session]] = {}
        # By the end that each had when it was put in. One that has grown since is put in again.
        self._ends: list[tuple[int, int, Group, _Session]] = []
        self._numbers = itertools.count()

    def last_due(self, time: int) -> int:
        return time + self.window.size

    def resume_at(self, time: int) -> int:
        return time + 1

    def add(self, readings: Sequence[Reading]) -> None:
        homes = [self._session_at(reading[GROUP], reading[TIME]) for reading in readings]
        self.aggregates.add([_survivor(home).state for home in homes], readings)

    def close(self, watermark: int) -> list[ClosedWindow]:
        closed = []
        while self._ends and self._ends[0][0] <= watermark:
            _, _, group, session = heapq.heappop(self._ends)
            if session.joined_to:
                continue
            if session.end > watermark:
                self._schedule(group, session)
                continue
            closed.append(
                ClosedWindow(session.end, session.start, session.end, group, session.state)
            )
            self._open[group].remove(session)
            if not self._open[group]:
                del self._open[group]
        self.size -= len(closed)
        self.done = max(self.done, watermark)
        return in_closing_order(closed)

    def save(self) -> Any:
        return [
            (group, one.start, one.end, one.state)
            for group, sessions in self._open.items()
            for one in sessions
        ]

    def load(self, stored: Any) -> None:
        for group, start, end, state in stored:
            session = _Session(int(start), int(end), self.aggregates.checked(state))
            self._open.setdefault(restored(group), []).append(session)
            self._schedule(restored(group), session)
            self.size += 1

    def _session_at(self, group: Group, time: int) -> _Session:
        sessions, end = self._open.setdefault(group, []), time + self.window.size
        after = bisect_right(sessions, time, key=_START)
        if after and time < sessions[after - 1].end:
            session = sessions[after - 1]
            session.end = max(session.end, end)
        else:
            session = _Session(time, end, self.aggregates.new())
            sessions.insert(after, session)
            self._schedule(group, session)
            self.size, after = self.size + 1, after + 1
        if after < len(sessions) and sessions[after].start < end:
            following = sessions.pop(after)
            following.joined_to, session.end = session, following.end
            self.aggregates.merge(session.state, following.state)
            self.size -= 1
        return session

    def _schedule(self, group: Group, session: _Session) -> None:
        heapq.heappush(self._ends, (session.end, next(self._numbers), group, session))


def _survivor(session: _Session) -> _Session:
    while session.joined_to:
        session = session.joined_to
    return session

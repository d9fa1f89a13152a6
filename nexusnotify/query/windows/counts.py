"""Count windows: so many of a group's readings, in the order of their times."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nexusnotify.processing.times import MAX_TIME
from nexusnotify.query.aggregates import GROUP, TIME, Accumulator, Aggregates, Reading
from nexusnotify.query.codec import check_publishable
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import ClosedWindow, Windows, in_closing_order


@dataclass(slots=True)
class _Tally:
    start: int
    end: int
    count: int
    state: Accumulator


class Counts(Windows):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        super().__init__(window, aggregates)
        self._held: list[Reading] = []  # until nothing can come before them
        self._open: dict[Group, _Tally] = {}

    def last_due(self, time: int) -> int:
        return time + 1

    def add(self, readings: Sequence[Reading]) -> None:
        for reading in readings:
            heapq.heappush(self._held, reading)
        self.size += len(readings)

    def close(self, watermark: int) -> list[ClosedWindow]:
        held, closed, readings, states = self._held, [], [], []
        while held and held[0][TIME] < watermark:
            reading = heapq.heappop(held)
            time, group = reading[TIME], reading[GROUP]
            tally = self._open.get(group)
            if tally is None:
                tally = self._open[group] = _Tally(time, time, 0, self.aggregates.new())
            tally.end, tally.count = time, tally.count + 1
            readings.append(reading)
            states.append(tally.state)
            if tally.count == self.window.size:
                closed.append(ClosedWindow(time + 1, tally.start, time, group, tally.state))
                del self._open[group]
        self.aggregates.add(states, readings)
        closed = in_closing_order(closed)
        if watermark >= MAX_TIME:
            rest, self._open = self._open.items(), {}
            closed += in_closing_order(
                [ClosedWindow(MAX_TIME, t.start, t.end, g, t.state) for g, t in rest]
            )
        self.size = len(held) + len(self._open)
        self.done = max(self.done, watermark)
        return closed

    def save(self) -> Any:
        return self._held, [(g, t.start, t.end, t.count, t.state) for g, t in self._open.items()]

    def load(self, stored: Any) -> None:
        held, tallies = stored
        check_publishable(held)
        self.add(
            [
                (int(time), str(source), int(seq), restored(group), *values)
                for time, source, seq, group, *values in held
            ]
        )
        for group, start, end, count, state in tallies:
            tally = _Tally(int(start), int(end), int(count), self.aggregates.checked(state))
            self._open[restored(group)] = tally
        self.size += len(self._open)

"""Tumbling and hopping windows. A reading goes into one pane, and a window is a run of panes."""

import math
from collections.abc import Sequence
from typing import Any

from nexusnotify.query.aggregates import GROUP, TIME, Accumulator, Aggregates, Reading
from nexusnotify.query.groups import Group, in_order, restored
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import ENOUGH, ClosedWindow, Windows


class Panes(Windows):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        super().__init__(window, aggregates)
        self.length = math.gcd(window.size, window.slide)
        self._filling: dict[int, dict[Group, Accumulator]] = {}  # by the pane's start
        self._full: dict[Group, _Run] = {}  # panes that a closed window has had, and a later needs

    def floor(self, watermark: int) -> int:
        return watermark - (watermark - self.window.size) % self.window.slide

    def last_due(self, time: int) -> int:
        return time - time % self.window.slide + self.window.size

    def resume_at(self, time: int) -> int:
        return self.last_due(time)

    def add(self, readings: Sequence[Reading]) -> None:
        states = []
        start = end = 0
        pane: dict[Group, Accumulator] = {}
        for reading in readings:
            if not start <= reading[TIME] < end:
                start = reading[TIME] - reading[TIME] % self.length
                end, pane = start + self.length, self._filling.setdefault(start, {})
            state = pane.get(reading[GROUP])
            if state is None:
                state = pane[reading[GROUP]] = self.aggregates.new()
                self.size += 1
            states.append(state)
        self.aggregates.add(states, readings)

    def add_state(self, start: int, group: Group, state: Accumulator) -> None:
        pane = self._filling.setdefault(start, {})
        if group in pane:
            self.aggregates.merge(pane[group], state)
        else:
            pane[group] = state
            self.size += 1

    def close(self, watermark: int) -> list[ClosedWindow]:
        floor, slide = self.floor(watermark), self.window.slide
        closed: list[ClosedWindow] = []
        if floor <= self.done:
            return closed
        starts = sorted((start for start in self._filling if start < floor), reverse=True)
        while (starts or self._full) and self.done < floor:
            if len(closed) >= ENOUGH:
                return closed
            end = self.done + slide if self._full else self.floor(starts[-1]) + slide
            while starts and starts[-1] < end:
                start = starts.pop()
                for group, state in self._filling.pop(start).items():
                    if group not in self._full:
                        self._full[group] = _Run()
                    self._full[group].push(start, state, self.aggregates)
            closed += self._close_window(end)
            self.done = end
        self.done = floor
        return closed

    def save(self) -> Any:
        filling = [(start, list(pane.items())) for start, pane in self._filling.items()]
        full = [(group, run.older, run.newer, run.total) for group, run in self._full.items()]
        return filling, full

    def load(self, stored: Any) -> None:
        filling, full = stored
        checked = self.aggregates.checked
        for start, pane in filling:
            for group, state in pane:
                self.add_state(int(start), restored(group), checked(state))
        for group, older, newer, total in full:
            run = self._full[restored(group)] = _Run()
            run.older = [(int(start), checked(state)) for start, state in older]
            run.newer = [(int(start), checked(state)) for start, state in newer]
            run.total = checked(total) if newer else None
            self.size += len(older) + len(newer)

    def _close_window(self, end: int) -> list[ClosedWindow]:
        start, closed = end - self.window.size, []
        for group in sorted(self._full, key=in_order):
            run = self._full[group]
            closed.append(ClosedWindow(end, start, end, group, run.merged(self.aggregates)))
            self.size -= run.drop_before(start + self.window.slide, self.aggregates)
            if not run.older and not run.newer:
                del self._full[group]
        return closed


class _Run:
    """A queue of panes as two stacks, so that a window costs a few merges however long it is."""

    __slots__ = ("newer", "older", "total")

    def __init__(self) -> None:
        # Oldest last, each merged with those before it.
        self.older: list[tuple[int, Accumulator]] = []
        self.newer: list[tuple[int, Accumulator]] = []
        self.total: Accumulator | None = None  # of the newer

    def push(self, start: int, state: Accumulator, aggregates: Aggregates) -> None:
        self.newer.append((start, state))
        self.total = aggregates.merge(self.total, state) if self.total else state.copy()

    def merged(self, aggregates: Aggregates) -> Accumulator:
        if not self.older:
            assert self.total
            return self.total.copy()
        state = self.older[-1][1].copy()
        return aggregates.merge(state, self.total) if self.total else state

    def drop_before(self, time: int, aggregates: Aggregates) -> int:
        before = len(self.older) + len(self.newer)
        while self.older and self.older[-1][0] < time:
            self.older.pop()
        if self.newer and self.newer[0][0] < time:
            for start, state in reversed(self.newer):
                if start >= time:
                    merged = aggregates.merge(state, self.older[-1][1]) if self.older else state
                    self.older.append((start, merged))
            self.newer, self.total = [], None
        return before - len(self.older) - len(self.newer)

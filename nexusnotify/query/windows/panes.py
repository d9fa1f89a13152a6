"""Tumbling and hopping windows. A reading goes into one pane, and a window is a run of panes.

Panes and ends are in the calendar's local time here, and are instants for everybody else.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from nexusnotify.processing.times import MAX_TIME, MIN_TIME
from nexusnotify.query.aggregates import GROUP, TIME, Accumulator, Aggregates, Reading
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import ClosedWindow, Deadline, Given, Windows
from nexusnotify.query.windows.calendar import Calendar

# So many panes, or blocks, are merged into one block, so that a long window costs a few merges.
_BLOCK = 8

States = dict[Group, Accumulator]


class Panes(Windows[int]):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        super().__init__(window, aggregates)
        self._length = length = math.gcd(window.size, window.slide)
        self._calendar = Calendar(window)
        self._panes: dict[int, States] = {}  # by their starts
        self._starts: list[int] = []
        self._read_at_s: dict[int, float] = {}
        self._block_lengths = [
            length * _BLOCK**n for n in range(1, 5) if 2 * length * _BLOCK**n <= window.size
        ]
        self._blocks: dict[tuple[int, int], States] = {}  # by length and start
        self._given: dict[int, dict[Group, Given]] = {}  # by the end, as the next two are
        self._changed: dict[int, dict[Group, None]] = {}
        self._carried: dict[int, States] = {}  # from panes that a checkpoint had merged
        self._closed_to = MIN_TIME
        self._packed_panes: dict[int, bytes] = {}  # most are the same from one save to the next
        self._packed_given: dict[int, bytes] = {}

    def pane_of(self, time: int) -> tuple[int, int, int]:
        """Its name, and the instants at which it begins and ends."""
        local, instant = self._calendar.local(time), self._calendar.instant
        start = local - local % self._length
        return start, instant(start), instant(start + self._length)

    def add(self, readings: Sequence[Reading]) -> None:
        states, touched = [], dict[int, dict[Group, None]]()
        begins = ends = 0
        pane: States = {}
        groups: dict[Group, None] | None = None
        for reading in readings:
            if not begins <= reading[TIME] < ends:
                start, begins, ends = self.pane_of(reading[TIME])
                pane, groups = (
                    self._panes.get(start) or self._pane(start),
                    touched.setdefault(start, {}),
                )
                if self._ends_of(start)[0] > self._closed_to:
                    groups = None
            state = pane.get(reading[GROUP])
            if state is None:
                state = pane[reading[GROUP]] = self.aggregates.new()
                self.size += 1
            if groups is not None:
                groups[reading[GROUP]] = None
            states.append(state)
        self.aggregates.add(states, readings)
        for start, groups in touched.items():
            self._touch(start, groups)

    def set_state(self, start: int, group: Group, state: Accumulator) -> None:
        """Replace what one group has in a pane, which must not be before the horizon."""
        pane = self._pane(start)
        self.size += group not in pane
        pane[group] = state
        self._touch(start, [group])

    def reopen(self, first: int, last: int) -> None:
        low, high = self._calendar.local(first), self._calendar.local(last) + self.window.size
        for end, given in self._given.items() if low < self._closed_to else ():
            if low < end <= high:
                self._change(end, given)

    def kept(self) -> list[tuple[int, int]]:
        slide, first_open = self.window.slide, min([*self._open, *self._stale], default=MAX_TIME)
        sizes: dict[int, int] = {}
        for end, given in self._given.items():
            # A state and what was given of it count as one.
            starts = self._starts_in(end - self.window.size, end - self.window.size + slide)
            sizes[end] = sum(len(self._panes[one]) for one in starts) + self._extra(given)
        return [
            (self._calendar.instant(end), sizes[end]) for end in sorted(sizes) if end < first_open
        ]

    def forget(self, horizon: int) -> None:
        self.horizon, last_end = horizon, self._calendar.local(horizon)
        last_end -= (last_end - self.window.size) % self.window.slide
        for end in [end for end in self._given if end <= last_end]:
            self.size -= self._extra(self._given.pop(end))
            self._packed_given.pop(end, None)
            self._carried.pop(end, None)
        needed = last_end + self.window.slide - self.window.size
        at = bisect_left(self._starts, needed)
        for start in self._starts[:at]:
            self.size -= len(self._panes.pop(start))
            self._read_at_s.pop(start, None)
            self._packed_panes.pop(start, None)
        del self._starts[:at]
        self._blocks = {at: one for at, one in self._blocks.items() if at[1] >= needed}

    def save(self) -> Any:
        for start in self._panes.keys() - self._packed_panes.keys():
            self._packed_panes[start] = pack(list(self._panes[start].items()))
        for end in self._given.keys() - self._packed_given.keys():
            self._packed_given[end] = pack([(g, one.save()) for g, one in self._given[end].items()])
        carried = [(end, list(states.items())) for end, states in self._carried.items()]
        packed = sorted(self._packed_panes.items()), sorted(self._packed_given.items())
        return *packed, [*self._open, *self._stale], carried

    def load(self, stored: Any) -> None:
        panes, given, pending, carried = stored
        for start, packed in panes:
            self._panes[int(start)] = self._restored(unpack(packed))
        self._starts = sorted(self._panes)
        for end, packed in given:
            self._given[int(end)] = {restored(g): Given.load(one) for g, one in unpack(packed)}
        self._carried = {int(end): self._restored(states) for end, states in carried}
        self._closed_to = max(self._given, default=MIN_TIME)
        self.size = sum(map(len, self._panes.values())) + sum(
            map(self._extra, self._given.values())
        )
        for end in map(int, pending):
            self._schedule(end, has_closed=end in self._given)

    def load_version_1(self, stored: Any, done: int) -> None:
        filling, full = stored
        checked, size, slide = self.aggregates.checked, self.window.size, self.window.slide
        self.horizon = done
        for start, pane in filling:
            for group, state in self._restored(pane).items():
                self.set_state(int(start), group, state)
        for stored_group, older, newer, _ in full:
            group = restored(stored_group)
            for start, state in newer:
                self.set_state(int(start), group, checked(state))
            # Each of the older is merged with those of them that follow it, and comes first here.
            for start, state in older:
                for end in range(done + slide, int(start) + size + 1, slide):
                    self._carried.setdefault(end, {})[group] = checked(state)
                    self._schedule(end)

    def _due_of(self, item: int) -> int:
        return self._calendar.instant(item)

    def _touched_s(self, item: int) -> float:
        # Its ends will do, since one that closes too soon is revised.
        starts = self._starts_in(item - self.window.size, item, most=_BLOCK)
        return max((self._read_at_s.get(start, 0.0) for start in starts), default=0.0)

    def _close(self, item: int, deadline: Deadline) -> list[ClosedWindow]:
        instant, first = self._calendar.instant, item - self.window.size
        parts = [*self._parts(first, item, len(self._block_lengths))]
        parts += [self._carried[item]] if item in self._carried else []
        states = self._merged(parts, self._changed.pop(item, None))
        given = self._given.setdefault(item, {})
        self.size -= self._extra(given)
        given.update({group: Given() for group in states if group not in given})
        self.size += self._extra(given)
        self._packed_given.pop(item, None)
        self._closed_to, start, end = max(self._closed_to, item), instant(first), instant(item)
        return [ClosedWindow(start, end, g, one, given[g], one[0]) for g, one in states.items()]

    def _extra(self, given: Collection[Group]) -> int:
        """One pane of a hop may be in thousands of rows."""
        return 0 if self.window.kind == "tumble" else len(given)

    def _ends_of(self, start: int) -> range:
        """Those of the windows that have this pane."""
        size, slide = self.window.size, self.window.slide
        return range(start - (start - size) % slide + slide, start + size + 1, slide)

    def _starts_in(self, first: int, end: int, most: int | None = None) -> list[int]:
        low, high = bisect_left(self._starts, first), bisect_left(self._starts, end)
        return self._starts[low if most is None else max(low, high - most) : high]

    def _pane(self, start: int) -> States:
        if start not in self._panes:
            at, ends, slide = (
                bisect_left(self._starts, start),
                self._ends_of(start),
                self.window.slide,
            )
            # Its neighbours have brought the windows that they share with it.
            low, high = ends[0], ends[-1]
            if at:
                low = max(low, self._ends_of(self._starts[at - 1])[-1] + slide)
            if at < len(self._starts):
                high = min(high, self._ends_of(self._starts[at])[0] - slide)
            for end in range(low, high + 1, slide):
                if end not in self._given and self._due_of(end) > self.horizon:
                    self._schedule(end)
            insort(self._starts, start)
            self._panes[start] = {}
        return self._panes[start]

    def _touch(self, start: int, groups: Iterable[Group]) -> None:
        self._read_at_s[start] = self.now_s
        self._packed_panes.pop(start, None)
        for length in self._block_lengths:
            self._blocks.pop((length, start - start % length), None)
        ends = self._ends_of(start)
        for end in range(ends[0], min(ends[-1], self._closed_to) + 1, ends.step):
            if end in self._given:
                self._change(end, groups)

    def _change(self, end: int, groups: Iterable[Group]) -> None:
        # One that was stale in a checkpoint has no list, and is gone through whole.
        if end in self._changed or end not in self._stale:
            self._changed.setdefault(end, {}).update(dict.fromkeys(groups))
        self._schedule(end, has_closed=True)

    def _parts(self, first: int, end: int, level: int) -> Iterator[States]:
        """Panes, and blocks of up to that level, which together cover these times."""
        starts = self._starts
        at = bisect_left(starts, first)
        while at < len(starts) and starts[at] < end:
            start, at = starts[at], at + 1
            for below in reversed(range(level)):
                length = self._block_lengths[below]
                begins = start - start % length
                if first <= begins and begins + length <= end:
                    if (length, begins) not in self._blocks:
                        parts = list(self._parts(begins, begins + length, below))
                        self._blocks[length, begins] = self._merged(parts, None)
                    yield self._blocks[length, begins]
                    at = bisect_left(starts, begins + length, at)
                    break
            else:
                yield self._panes[start]

    def _merged(self, parts: list[States], groups: Collection[Group] | None) -> States:
        if groups is not None:
            parts = [{group: one[group] for group in groups if group in one} for one in parts]
        if len(parts) == 1:
            return parts[0]
        merge, merged = self.aggregates.merge, States()
        for part in parts:
            for group, state in part.items():
                merged[group] = merge(merged[group], state) if group in merged else state.copy()
        return merged

    def _restored(self, stored: Any) -> States:
        return {restored(group): self.aggregates.checked(state) for group, state in stored}

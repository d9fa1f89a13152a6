"""Positions that wait to be put in time order."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter

from nexusnotify.processing.packing import packed
from nexusnotify.processing.times import MAX_TIME, SECOND_US, wall_us
from nexusnotify.spatial.detector import Fix

MAX_HELD = 1_000_000
MAX_BURST = 250_000
MAX_BURST_S = 30.0
_PAUSE_S = 0.4
_TRICKLE = 100  # positions in the length of a pause
_RECORDED_US = 300 * SECOND_US
_TIME = attrgetter("time_us")


class Burst:
    """A file or a backlog comes in any order, so it is collected for as long as it pours in."""

    def __init__(self) -> None:
        self._began_s: float | None = None
        self._checked_s = 0.0
        self._count = self._recent = 0

    def note(self, readings: list[int], now_s: float, *, is_behind: bool) -> None:
        """`is_behind` if the receiver is known to be catching up."""
        is_on = self._began_s is not None
        before = wall_us() - (SECOND_US if is_behind or is_on else _RECORDED_US)
        self._count += len(readings) * is_on
        if readings and min(readings) < before:
            if not is_on:
                self._began_s = self._checked_s = now_s
                self._count, self._recent = len(readings), 0
            self._recent += len(readings)

    def goes_on(self, now_s: float) -> bool:
        if self._began_s is None:
            return False
        is_over = self._count >= MAX_BURST or now_s - self._began_s >= MAX_BURST_S
        if now_s - self._checked_s >= _PAUSE_S:
            is_over = is_over or self._recent < _TRICKLE
            self._checked_s, self._recent = now_s, 0
        if is_over:
            self._began_s = None
        return not is_over


class HeldPositions:
    """Most are in a sorted list, from which a batch is one slice.

    New ones wait in a heap until they are enough to be worth sorting the list again.
    """

    def __init__(self) -> None:
        self._sorted: list[Fix] = []  # the oldest last
        self._heap: list[Fix] = []
        self._packed: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._sorted) + len(self._heap)

    def __iter__(self) -> Iterator[Fix]:
        return chain(self._sorted, self._heap)

    @property
    def oldest_us(self) -> int:
        return min(map(_TIME, self._sorted[-1:] + self._heap[:1]), default=MAX_TIME)

    def add(self, fixes: Iterable[Fix]) -> None:
        heap = self._heap
        for one in fixes:
            heapq.heappush(heap, one)

    def take(self, before: int, enough: int) -> list[Fix]:
        """The oldest, also if too many are held. Those of one time stay together."""
        due = self._oldest(before, enough)
        if (excess := min(len(self) - MAX_HELD, enough - len(due))) > 0:
            due += self._oldest(MAX_TIME, excess)
        return due

    def save(self, others: Iterable[Fix]) -> list[str]:
        """In order of arrival. Each is encoded once, though it may be held for many saves."""
        known = self._packed
        self._packed = {
            one.number: known.get(one.number) or packed(one.notification)
            for one in chain(self, others)
        }
        return [self._packed[number] for number in sorted(self._packed)]

    def _oldest(self, before: int, enough: int) -> list[Fix]:
        held, heap = self._sorted, self._heap
        if len(heap) > len(held) // 8:
            held += heap
            held.sort(reverse=True)
            heap.clear()
        if len(held) >= enough:
            before = min(before, held[-enough].time_us + 1)
        start = bisect_right(held, -before, key=lambda one: -one.time_us)
        due, held[start:] = held[start:], []
        most = len(due) + enough
        while heap and heap[0].time_us < before:
            due.append(heapq.heappop(heap))
            if len(due) == most:
                before = due[-1].time_us + 1
        due.sort()
        end = bisect_right(due, due[enough - 1].time_us, key=_TIME) if due[enough:] else enough
        self.add(due[end:])
        return due[:end]

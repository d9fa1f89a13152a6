"""Positions that wait to be put in time order."""

import heapq
from collections.abc import Iterable

from nexusnotify.processing.packing import packed
from nexusnotify.processing.times import SECOND_US, wall_us
from nexusnotify.spatial.detector import Position

MAX_HELD = 1_000_000
MAX_BURST = 250_000
MAX_BURST_S = 30.0
_PAUSE_S = 0.4
_TRICKLE = 100  # positions in the length of a pause
_RECORDED_US = 300 * SECOND_US

# The time, the key, the number in order of arrival, and the position.
Held = tuple[int, str, int, Position]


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
    def __init__(self) -> None:
        self.heap: list[Held] = []
        self._arrivals = 0
        self._packed: dict[int, str] = {}

    def add(self, positions: Iterable[Position]) -> None:
        heap, number = self.heap, self._arrivals
        for one in positions:
            number += 1
            heapq.heappush(heap, (one.notification._time_us, one.key, number, one))
        self._arrivals = number

    def take(self, before: int, enough: int) -> list[Held]:
        """The oldest, also if too many are held. Those of one time stay together."""
        heap, due = self.heap, list[Held]()
        while heap and (heap[0][0] < before or len(heap) > MAX_HELD):
            if len(due) >= enough and heap[0][0] != due[-1][0]:
                break
            due.append(heapq.heappop(heap))
        return due

    def save(self, others: Iterable[Held]) -> list[str]:
        """In order of arrival. Each is encoded once, though it may be held for many saves."""
        known = self._packed
        self._packed = {
            number: known.get(number) or packed(position.notification)
            for _, _, number, position in (*self.heap, *others)
        }
        return [self._packed[number] for number in sorted(self._packed)]

"""Where a subscription stood in other journals when the items that it has yet to hand over came.

A row that is queued from one journal is passed over in another that has a copy. So a cursor that
leaves the row out must go back in both, or the copy would be taken for read.
"""

import itertools
from collections import deque
from typing import NamedTuple

from nexusnotify.log.cursor import Cursor

arrivals = itertools.count(1)
_SPARE = 8  # for what the application has taken, and is still dealing with


class _Pass(NamedTuple):
    arrival: int
    journal: int
    before: int | None


class Passes:
    __slots__ = ("_passes",)

    def __init__(self) -> None:
        self._passes: deque[_Pass] = deque()

    def add(self, journal: int, before: int | None, last_arrival: int) -> None:
        """It is about to move on from `before`. Its newest item came at `last_arrival`."""
        for one in reversed(self._passes):
            if one.arrival < last_arrival:
                break
            if one.journal == journal:
                return
        self._passes.append(_Pass(next(arrivals), journal, before))

    def trim(self, oldest_arrival: float) -> None:
        passes = self._passes
        while len(passes) > _SPARE and passes[_SPARE].arrival < oldest_arrival:
            passes.popleft()

    def undo(self, cursor: Cursor, oldest_arrival: float) -> None:
        for arrival, journal, before in self._passes:
            if arrival > oldest_arrival and journal in cursor.positions:
                if before is None:
                    del cursor.positions[journal]
                else:
                    cursor.positions[journal] = min(before, cursor.positions[journal])

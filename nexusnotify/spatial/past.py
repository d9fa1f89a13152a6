"""Where objects have lately been, for comparing a delayed position with others of its time."""

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Generic

from nexusnotify.model import FIRST_US
from nexusnotify.spatial.neighbours import ProximityIndex
from nexusnotify.spatial.tracker import T

MAX_PAST = 100_000


class PastPositions(Generic[T]):
    """They are indexed only when a delayed position asks, so that a stream in order pays little."""

    def __init__(self, span_us: int, place: Callable[[ProximityIndex, str, str, T], None]) -> None:
        self.since_us = FIRST_US  # it has all that held at this time or later
        self._span_us, self._place = span_us, place
        self._entries: deque[tuple[str, T, int]] = deque()
        self._first = 0  # the number of the first entry
        self._indexed: dict[str, tuple[str, T, int]] = {}
        self._index = ProximityIndex()

    def add(self, key: str, track: T, until_us: int, clock_us: int) -> None:
        entries = self._entries
        entries.append((key, track, until_us))
        while entries and (entries[0][2] < clock_us - self._span_us or len(entries) > MAX_PAST):
            self.since_us = max(self.since_us, min(entries.popleft()[2], clock_us))
            if self._indexed:
                del self._indexed[str(self._first)]
                self._index.discard(str(self._first))
            self._first += 1

    def near(self, key: str, track: T) -> list[tuple[str, T, int]]:
        """Others' positions that ended after the track's time, each with its key and that end."""
        index, entries = self._index, self._entries
        fresh = islice(reversed(entries), len(entries) - len(self._indexed))
        for back, entry in enumerate(fresh, 1):
            name = str(self._first + len(entries) - back)
            self._indexed[name] = entry
            self._place(index, name, *entry[:2])
        self._place(index, "", key, track)
        found = [self._indexed[name] for name in index.anchors_near("") | index.subjects_near("")]
        index.discard("")
        return [one for one in found if one[0] != key and one[2] > track.time_us]

"""A whole log, which remembers of each event when it last occurred and what was evicted of it.

That tells a reader who finds the log turned over whether any of it was for them, so an idle
subscription needs no traffic to keep its cursor, and is never told of a gap that it did not have.
"""

from collections.abc import Container, Iterator
from itertools import repeat

from nexusnotify.events import ROOT_SUMMARY, summary_name
from nexusnotify.limits import MAX_SOURCE_EVENTS
from nexusnotify.log.log import BEGINNING, Log, Mark, Meter
from nexusnotify.selectors.patterns import matching
from nexusnotify.wire.batch import Batch

_TIMELINE_MARKS = 256


class History(Log):
    def __init__(self, meter: Meter | None = None, max_events: int = 2 * MAX_SOURCE_EVENTS) -> None:
        super().__init__(meter)
        self.latest: dict[str, Mark] = {}
        self._evicted: dict[str, tuple[int, float, int]] = {}
        # Past `max_events`, old entries are merged by first segment, and then into one.
        self._merged: dict[str, Mark] = {}
        self._max_events = max_events
        self._timeline: list[Mark] = []

    @property
    def remembered(self) -> int:
        return len(self._evicted) + len(self._merged)

    def append(self, batch: Batch) -> None:
        super().append(batch)
        mark = Mark(batch.last, batch.time)
        if batch.only_event is None:
            self.latest.update(zip(batch.events(), repeat(mark)))
        else:
            self.latest[batch.only_event] = mark

    def evict_oldest(self) -> Batch:
        batch = super().evict_oldest()
        if batch.only_event is None:
            # Plain tuples, because making a Mark for every row would cost several times more.
            marks = zip(batch.seqs(), repeat(batch.time), repeat(batch.position), strict=False)
            self._evicted.update(zip(batch.events(), marks, strict=True))
        else:
            self._evicted[batch.only_event] = self.floor
        self._timeline.append(self.floor)
        if len(self._timeline) > _TIMELINE_MARKS:
            del self._timeline[: _TIMELINE_MARKS // 2 : 2]
        if len(self._evicted) > self._max_events:
            self._merge_oldest()
        return batch

    def note_evicted(self, name: str, mark: Mark) -> None:
        """Take over one entry of another copy's `evicted_after`."""
        if name.rpartition("/")[2] == "**":
            self._merge(name, mark)
            return
        self._evicted[name] = max(mark, self._evicted.get(name, BEGINNING))
        if len(self._evicted) > self._max_events:
            self._merge_oldest()

    def evicted_after(self, seq: int) -> list[tuple[str, Mark]]:
        entries = [*self._evicted.items(), *self._merged.items()]
        return [(name, Mark(*mark)) for name, mark in entries if mark[0] > seq]

    def last_evicted(self, patterns: tuple[str, ...], hidden: Container[str] = ()) -> Mark:
        """No matching notification after this mark has been evicted."""
        return Mark(*max(self._evicted_marks(patterns, hidden), default=BEGINNING))

    def last_match(self, patterns: tuple[str, ...]) -> Mark:
        """No matching notification follows this mark."""
        marks = (self.latest[event] for event in matching(patterns, self.latest))
        return max([self.last_evicted(patterns), *marks])

    def passed_at(self, position: int) -> int:
        """As `seq_at`, but in what has been evicted it may be too low, and is never too high."""
        if position >= self.floor.position:
            return self.seq_at(position)
        return max((one.seq for one in self._timeline if 0 < one.position <= position), default=0)

    def forget_positions(self) -> None:
        """Of what has been evicted."""
        self._evicted = {name: (seq, time, 0) for name, (seq, time, _) in self._evicted.items()}
        self._merged = {name: one._replace(position=0) for name, one in self._merged.items()}
        self._timeline = []

    def _evicted_marks(
        self, patterns: tuple[str, ...], hidden: Container[str]
    ) -> Iterator[tuple[int, float, int]]:
        for event in matching(patterns, self._evicted):
            if event not in hidden:
                yield self._evicted[event]
        if self._merged:
            names = [summary_name(pattern) for pattern in patterns]
            if ROOT_SUMMARY in names:
                yield from self._merged.values()
            for name in (ROOT_SUMMARY, *names):
                yield self._merged.get(name, BEGINNING)

    def _merge_oldest(self) -> None:
        by_age = sorted(self._evicted, key=self._evicted.__getitem__)
        for event in by_age[: len(by_age) // 2]:
            self._merge(summary_name(event), Mark(*self._evicted.pop(event)))

    def _merge(self, name: str, mark: Mark) -> None:
        if name not in self._merged and len(self._merged) >= self._max_events // 10:
            name = ROOT_SUMMARY
        self._merged[name] = max(mark, self._merged.get(name, BEGINNING))

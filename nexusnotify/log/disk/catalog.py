"""What a node keeps in memory of its whole journal. It is saved now and then, to start quickly."""

import math
import sys
from collections.abc import Iterable, Sequence
from itertools import filterfalse, repeat, takewhile
from typing import Any

import msgspec

from nexusnotify.log.disk.entries import Kind, Stored
from nexusnotify.log.history import History
from nexusnotify.log.latest_table import LatestTable
from nexusnotify.log.log import Mark
from nexusnotify.selectors.patterns import without
from nexusnotify.wire import messages as m

_VALUES_PER_RECORD = 2000  # so that the thread which encodes them lets the loop run in between
_decode_values = msgspec.msgpack.Decoder(list[m.Value]).decode


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """The first record here of a source that has been at another node before."""

    source: bytes
    attachment: int
    last: int  # the number that it had got to there
    position: int
    stamp: float


class _Saved(msgspec.Struct):
    position: int
    stamp: float
    floor: int
    last_end: int
    events: dict[str, tuple[int, float]]
    damaged_to: int
    evicted: list[tuple[str, tuple[int, float, int]]]
    sources: list[m.SourceInfo]
    incomplete: list[str]
    overrun_to: int = 0
    evicted_us: float = math.inf
    arrivals: list[Arrival] = []


class Catalog:
    """It covers the journal up to `position`, of which all up to `floor` has been evicted."""

    def __init__(self, latest: LatestTable) -> None:
        self.latest = latest
        self.position = self.floor = self.last_end = 0
        self.stamp = 0.0
        self.events: dict[str, tuple[int, float]] = {}  # the shared, with last position and stamp
        self.damaged_to = 0  # what lay before this was unreadable when it should have been entered
        self.overrun_to = 0  # the last position that was evicted for room, and not for its age
        self.evicted_us = -math.inf  # the newest of the evicted rows' own times
        self.evicted = History()  # its marks have positions for numbers
        self.sources: dict[bytes, m.SourceInfo] = {}  # those that have not gone
        self.arrivals: dict[tuple[bytes, int], Arrival] = {}  # the oldest first

    @property
    def is_damaged(self) -> bool:
        return self.damaged_to > self.floor

    def add(self, stored: Stored, times: Sequence[int]) -> None:
        position, head, batch = stored
        source, self.position, self.stamp = head.source, position, max(self.stamp, head.stamp)
        enter_values(self.latest, stored, times)
        if batch:
            events: Iterable[str] = batch.distinct_events()
            events = filterfalse(set(head.local).__contains__, events) if head.local else events
            self.events.update(zip(events, repeat((position, head.stamp))))
        if source and source.trail and head.kind in (Kind.ROWS, Kind.GAP):
            key = source.id, source.attachment
            if key not in self.arrivals:
                last = max(seq for _, _, seq in source.trail)
                self.arrivals[key] = Arrival(*key, last, position, self.stamp)
        if source and head.kind is Kind.ROWS:
            self.sources[source.id] = source
        elif source and head.kind is Kind.END:
            self.sources.pop(source.id, None)
            self.last_end = max(self.last_end, head.note.after if head.note else 0)
        elif head.kind is Kind.DAMAGE:
            self.damaged_to = position
        elif head.kind is Kind.GAP:
            names = (one for one, _, _ in head.evicted if one not in head.local)
            self.events.update((one, (position, head.stamp)) for one in names if "**" not in one)

    def note_evicted(self, events: dict[str, int], time: float) -> None:
        """Each with the last position that it had there."""
        for event, position in events.items():
            self.evicted.note_evicted(event, Mark(position, time, position))

    def forget_arrivals(self, stamp: float) -> None:
        """Those before this time, when no other node can have what their sources sent earlier."""
        for one in list(takewhile(lambda one: one.stamp < stamp, self.arrivals.values())):
            del self.arrivals[one.source, one.attachment]

    def snapshot(self) -> list[Any]:
        """The values of a file. Nothing in them changes afterwards."""
        values = self.latest.snapshot()
        saved = _Saved(
            *(self.position, self.stamp, self.floor, self.last_end),
            dict(self.events),
            self.damaged_to,
            list(self.evicted.evicted_after(0)),
            list(self.sources.values()),
            list(self.latest.incomplete),
            self.overrun_to,
            self.evicted_us,
            list(self.arrivals.values()),
        )
        return [saved, *m.chunks(values, _VALUES_PER_RECORD)]

    def restore(self, parts: Sequence[memoryview]) -> None:
        saved = msgspec.msgpack.decode(parts[0], type=_Saved)
        self.position, self.stamp = saved.position, saved.stamp
        self.floor, self.last_end = saved.floor, saved.last_end
        self.events, self.damaged_to = saved.events, saved.damaged_to
        self.overrun_to, self.evicted_us = saved.overrun_to, saved.evicted_us
        self.sources = {one.id: one for one in saved.sources}
        self.arrivals = {(one.source, one.attachment): one for one in saved.arrivals}
        for name, mark in saved.evicted:
            self.evicted.note_evicted(name, Mark(*mark))
        self.latest.incomplete = dict.fromkeys(saved.incomplete)
        sources: dict[m.SourceInfo, m.SourceInfo] = {}
        for values in map(_decode_values, parts[1:]):
            for one in values:  # so that each is in memory once
                one.source = sources.setdefault(one.source, one.source)
                one.event = sys.intern(one.event)
            self.latest.put(values)


def enter_values(latest: LatestTable, stored: Stored, times: Sequence[int]) -> None:
    """What a record changes of the latest values. `times` are those of its batch."""
    position, head, batch = stored
    if batch and head.events and (batch := without(set(head.events), batch)):
        times = batch.times_us()
    if batch and head.source:
        latest.add(batch, times, head.source, position, head.stamp - head.born_s, head.local)
    elif head.source and head.kind is Kind.DROP:
        latest.drop(head.source.id, head.events, head.last)

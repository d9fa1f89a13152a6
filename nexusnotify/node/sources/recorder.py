"""Enters what the journal takes in among the latest values and, if there is one, on the disk."""

from collections.abc import Sequence

from nexusnotify.log.disk.catalog import enter_values
from nexusnotify.log.disk.entries import Head, Kind, Stored
from nexusnotify.log.disk.store import Store
from nexusnotify.log.latest_table import LatestTable
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch


class Recorder:
    def __init__(self, latest: LatestTable, store: Store | None, wall_time: float) -> None:
        self.latest, self.store = latest, store
        # By which the journal's clock is ahead of the loop's.
        self.offset_s = store.offset_s if store else wall_time - now()

    def rows(self, source: LocalSource, batch: Batch) -> None:
        source.recorded_to = batch.last
        self._batch(Kind.ROWS, batch.position, source, batch)

    def values(self, position: int, source: LocalSource, batch: Batch) -> None:
        self._batch(Kind.VALUES, position, source, batch)

    def inherit(self, position: int, source: m.SourceInfo, batch: Batch) -> None:
        """Latest values from another journal."""
        head = Head(Kind.VALUES, self._stamp(), source, now() - batch.time, now() - batch.born)
        self._add(Stored(position, head, batch), batch.times_us())

    def gap(self, position: int, source: LocalSource) -> bool:
        """Whether the disk lacks some of what the source has evicted, and now says so."""
        log, after = source.log, source.recorded_to
        marks = log.evicted_after(after) if self.store and log.floor.seq > after else []
        if marks:
            evicted = [(name, one.seq, m.age_of(one.time, now())) for name, one in marks]
            local = [name for name, _ in marks if name in source.local]
            note = m.Note(m.Kind.GAP, log.floor.seq, after)
            head = Head(Kind.GAP, self._stamp(), source.info, local=local, note=note)
            head.evicted, head.last = evicted, source.expired_to
            self._add(Stored(position, head))
        source.recorded_to = max(after, log.floor.seq)
        return bool(marks)

    def end(self, position: int, source: m.SourceInfo | None, note: m.Note | None) -> None:
        self._add(Stored(position, Head(Kind.END, self._stamp(), source, note=note)))

    def drop(self, position: int, source: m.SourceInfo, events: Sequence[str], last: int) -> None:
        self._add(
            Stored(position, Head(Kind.DROP, self._stamp(), source, events=events, last=last))
        )

    def _batch(self, kind: Kind, position: int, source: LocalSource, batch: Batch) -> None:
        time, times = now(), batch.times_us()
        head = Head(kind, time + self.offset_s, source.info, time - batch.time, time - batch.born)
        if source.local or len(source.listed) != len(source.events):
            events = dict.fromkeys(batch.distinct_events())
            head.local = [one for one in events if one in source.local]
            head.events = [one for one in events if one not in source.listed]
        if not self.store and times:
            source.lead_s = max(source.lead_s, max(times) / 1e6 - self.offset_s - batch.time)
        if times:
            self._add(Stored(position, head, batch), times)

    def _add(self, stored: Stored, times: Sequence[int] = ()) -> None:
        if self.store:
            self.store.append(stored, times)
        else:
            enter_values(self.latest, stored, times)

    def _stamp(self) -> float:
        return now() + self.offset_s

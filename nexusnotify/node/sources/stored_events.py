"""What becomes of an event once no source has it: with a disk it stays advertised for its rows."""

from collections.abc import Collection

from nexusnotify.events import summary_name
from nexusnotify.limits import MAX_STORED_EVENTS
from nexusnotify.node.forgotten import Forgotten
from nexusnotify.node.sources.advertisements import Advertisements
from nexusnotify.node.sources.recorder import Recorder
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.tasks import log, now

_SWEEPS_PER_RETENTION = 100


class StoredEvents:
    def __init__(
        self, recorder: Recorder, advertisements: Advertisements, forgotten: Forgotten
    ) -> None:
        self._store, self._latest = recorder.store, recorder.latest
        self._advertisements, self._forgotten = advertisements, forgotten
        self._retained: dict[str, None] = {}
        self._swept_at = now()
        self._has_warned = False
        advertisements.on_removing = self._removing
        if self._store:
            self.retain(list(self._store.catalog.events))

    def retain(self, events: Collection[str]) -> None:
        assert self._store
        stored = self._store.catalog.events
        new = [one for one in events if one in stored and one not in self._retained]
        self._retained.update(dict.fromkeys(new))
        self._advertisements.retain(new)

    def tick(self) -> None:
        store = self._store
        if store is None:
            return
        stored = store.catalog.events
        if len(self._retained) > MAX_STORED_EVENTS:
            idle = [one for one in self._retained if one not in self._advertisements.sources]
            if len(idle) > MAX_STORED_EVENTS:
                self._give_up(sorted(idle, key=stored.__getitem__)[: -MAX_STORED_EVENTS * 9 // 10])
        if now() - self._swept_at > store.retention_s / _SWEEPS_PER_RETENTION:
            self._swept_at, horizon = now(), now() + store.offset_s - store.retention_s
            valued, floor = self._latest.events, store.catalog.floor
            bare = ((one, *stored[one]) for one in self._retained if one not in valued)
            self._let_go([one for one, at, stamp in bare if at <= floor and stamp < horizon])

    def _removing(self, source: LocalSource, events: Collection[str]) -> None:
        if self._store:
            self.retain(source.shared(events))
            return
        marks = source.log.latest
        if published := [one for one in events if one in marks]:
            time = max(marks[one].time for one in published)
            self._forgotten.note(published, time + source.lead_s)
        sources = self._advertisements.sources
        self._latest.forget([one for one in events if len(sources.get(one, ())) <= 1])

    def _give_up(self, events: list[str]) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "the disk has over %s events that no source has any more, so the oldest can no "
                "longer be found (put what varies in the key)",
                f"{MAX_STORED_EVENTS:,}",
            )
        valued = [one for one in events if one in self._latest.events]
        self._latest.forget(events)
        self._latest.incomplete.update(dict.fromkeys(map(summary_name, valued)))
        self._let_go(events)

    def _let_go(self, events: list[str]) -> None:
        assert self._store
        if events:
            stamp = max(self._store.catalog.events.pop(one)[1] for one in events)
            self._forgotten.note(events, stamp - self._store.offset_s)
            for one in events:
                del self._retained[one]
            self._advertisements.let_go(events)

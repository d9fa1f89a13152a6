"""This node's own records and watches: making them, dropping them, and waiting for them."""

import itertools
from collections.abc import Iterable

from nexusnotify_overlay.lease import Lease, OwnRecord
from nexusnotify_overlay.limits import MAX_CLAIMED_BYTES, MAX_NAME_CHARS, MAX_VALUE_BYTES, weight
from nexusnotify_overlay.messages import News
from nexusnotify_overlay.placement import Placement
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.watcher import Watch, Watcher


class Owner:
    def __init__(self, placement: Placement, watcher: Watcher) -> None:
        self._placement = placement
        self._watcher = watcher
        self._watches = watcher.watches
        self.records: dict[str, OwnRecord] = {}
        # One counter for all names, so a record that is removed and put again is still newer.
        self._versions = itertools.count(1)
        self._claimed_bytes = 0

    def has_room(self, names: Iterable[str]) -> bool:
        return self._claimed_bytes + sum(map(weight, names)) <= MAX_CLAIMED_BYTES

    def put(self, name: str, value: bytes) -> None:
        if len(value) > MAX_VALUE_BYTES:
            raise ValueError(f"value is {len(value)} bytes; the limit is {MAX_VALUE_BYTES}")
        record = self.records.get(name)
        if record is None:
            record = OwnRecord(name, value, next(self._versions))
            self._charge(name, weight(name, value))
            self.records[name] = record
        elif value != record.value:
            self._charge(name, len(value) - len(record.value))
            record.value, record.version = value, next(self._versions)
        if record.settled == record.revision:  # else somebody may be waiting for this list
            record.watchers = {}
        self._placement.place(record)

    def remove(self, name: str) -> None:
        if record := self.records.pop(name, None):
            self._claimed_bytes -= weight(name, record.value)
            self._placement.withdraw(record)

    async def placed(self, names: Iterable[str]) -> list[Contact]:
        records = [self.records[name] for name in names if name in self.records]
        watchers: dict[bytes, Contact] = {}
        for record, revision, reported in [(r, r.revision, r.watchers) for r in records]:
            await self._placement.settlement.wait(record, revision)
            watchers.update(reported)
        return list(watchers.values())

    def take_news(self, lease: Lease, all_news: list[News]) -> None:
        for news in all_news:
            for name in news.watches:
                if (record := self.records.get(name)) and lease.has_sent(record):
                    record.watchers[news.node.id] = news.node

    def watch(self, name: str) -> None:
        if name not in self._watches:
            watch = Watch(name)
            self._charge(name, weight(name))
            self._watches[name] = watch
            self._placement.place(watch)

    def unwatch(self, name: str) -> None:
        if watch := self._watcher.drop(name):
            self._claimed_bytes -= weight(name)
            self._placement.withdraw(watch)

    async def watching(self, names: Iterable[str]) -> None:
        for watch in self._watched(names):
            await self._placement.settlement.wait(watch, 1)

    async def refresh(self, names: Iterable[str]) -> None:
        watches = self._watched(names)
        for watch in watches:
            self._placement.place(watch)
        for watch, revision in [(watch, watch.revision) for watch in watches]:
            await self._placement.settlement.wait(watch, revision)

    def _watched(self, names: Iterable[str]) -> list[Watch]:
        return [self._watches[name] for name in names if name in self._watches]

    def _charge(self, name: str, added_bytes: int) -> None:
        if len(name) > MAX_NAME_CHARS:
            raise ValueError(f"name is {len(name)} characters; the limit is {MAX_NAME_CHARS}")
        if self._claimed_bytes + added_bytes > MAX_CLAIMED_BYTES:
            raise ValueError(
                f"this node's records and watches take {self._claimed_bytes} bytes; "
                f"the limit is {MAX_CLAIMED_BYTES} (spread them over more nodes)"
            )
        self._claimed_bytes += added_bytes

"""The file in which a node with a disk keeps its copy of the metadata store.

Its first record is a `_Head`, and each of the others is an entry.
"""

import contextlib
import math

import msgspec

from nexusnotify.errors import StorageError
from nexusnotify.limits import MIB
from nexusnotify.log.disk.records import scan
from nexusnotify.log.disk.store import Store
from nexusnotify.node.cluster.entries import Entries
from nexusnotify.tasks import Signal, Tasks, log, now
from nexusnotify.wire.messages import MAX_AGE_S
from nexusnotify.wire.metadata import Entry

FILE, VERSION = "definitions", 1
_DAMAGED = FILE + ".damaged"
# What nobody waits for is written at this interval, or more seldom if the file is large.
_SAVE_EVERY_S = 5.0
_SAVE_BYTES_PER_S = MIB // 4


class _Head(msgspec.Struct):
    version: int
    time: float = 0.0  # by the journal's clock, at which the entries had their ages


class Definitions:
    def __init__(self, store: Store, entries: Entries, tasks: Tasks) -> None:
        self._store, self._entries, self._tasks = store, entries, tasks
        # Numbers of the entries' changes. Nothing is saved before the file has been read.
        self._saved = self._tried = 0
        self._is_saving = True
        self._failure = ""
        self._due_at = -math.inf
        self._changed = Signal()

    @property
    def lacks_permanent(self) -> bool:
        return self._saved < self._entries.permanent_change

    async def load(self) -> None:
        try:
            head, found, is_whole = await self._store.folder.run(self._read)
        except OSError as error:
            raise StorageError(
                f"cannot read {FILE} in {self._store.folder.path}: {error.strerror or error} "
                "(restore it, or remove it and deploy the queries again)"
            ) from None
        away_s = max(0.0, now() + self._store.offset_s - head.time) if head else 0.0
        is_alone = not self._entries  # other nodes may have sent some already
        aged = (one.aged(min(one.age_s + away_s, MAX_AGE_S)) for one in found)
        self._entries.merge(aged, b"", now())
        if is_whole:
            self._saved, self._is_saving = self._entries.changes * is_alone, False
            self._changed.notify()
            return
        log.error(
            "%s in %s is damaged, and was kept as %s; %d of its entries could be read, and other "
            "nodes may have the rest (check the list of deployed queries)",
            *(FILE, self._store.folder.path, _DAMAGED, len(found)),
        )
        await self._save()

    def tick(self) -> None:
        is_due = now() >= self._due_at or (self.lacks_permanent and not self._failure)
        if is_due and self._saved < self._entries.lasting_change:
            self._begin()

    async def sync(self, change: int) -> None:
        """Until the changes up to this number are on the disk. It raises `StorageError`."""
        self._tried = self._saved
        while self._saved < change:
            if self._tried >= change:
                raise StorageError(self._failure)
            self._begin()
            await self._changed.wait()

    def _begin(self) -> None:
        if not self._is_saving:
            self._is_saving = True
            self._tasks.spawn(self._save())

    async def _save(self) -> None:
        change, lasting = self._entries.changes, self._entries.lasting(now())
        try:
            await self._store.save(FILE, [_Head(VERSION, now() + self._store.offset_s), *lasting])
            self._saved, self._failure = change, ""
        except StorageError as error:
            if not self._failure:
                log.warning("deployed queries may not outlast a restart, since %s", error)
            self._failure = str(error)
        self._tried, self._is_saving = change, False
        self._due_at = now() + _SAVE_EVERY_S + self._entries.size_bytes / _SAVE_BYTES_PER_S
        self._changed.notify()

    def _read(self) -> tuple[_Head | None, list[Entry], bool]:
        """With whether nothing is missing. `records.load` would give up all for one bad byte."""
        folder = self._store.folder
        if FILE not in folder.sizes():
            return None, [], True
        data, head, found = folder.read(FILE), None, []
        records = list(scan(data, self._store.salt))
        for record in records:
            with contextlib.suppress(msgspec.MsgspecError):
                if record.previous:
                    found.append(msgspec.msgpack.decode(record.payload, type=Entry))
                else:
                    head = msgspec.msgpack.decode(record.payload, type=_Head)
        if head and head.version > VERSION:
            raise StorageError(
                f"{FILE} in {folder.path} is of format {head.version}, and this release reads up "
                f"to {VERSION} (upgrade, or give another folder)"
            )
        is_whole = head is not None and 1 + len(found) == records[0].position
        if not is_whole:
            with contextlib.suppress(OSError):
                folder.replace(_DAMAGED, [data])
        return head, found, is_whole

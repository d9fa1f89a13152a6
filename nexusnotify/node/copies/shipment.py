"""Keeps one other node's copy of this node's journal files up to date. Only synced bytes go."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial

from nexusnotify.limits import MIB
from nexusnotify.log.disk.label import LABEL
from nexusnotify.log.disk.reading import index_name
from nexusnotify.log.disk.segments import Segment, is_segment
from nexusnotify.log.disk.store import CATALOG, Store
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.tasks import Signal, now
from nexusnotify.wire import messages as m
from nexusnotify_overlay.ports import Contact

_NEW_BYTES, _OLD_BYTES = 2 * MIB, MIB  # in one message
_KEEP_ALIVE_S = 5.0


class Shipment:
    """What follows the catalog goes first, so that confirming need not wait for all the rest."""

    def __init__(
        self, store: Store, peers: Peers, holder: Contact, on_progress: Callable[[], None]
    ) -> None:
        self.holder = holder
        self.position = 0  # up to which the copy has what is new
        self.is_taken = self.is_complete = False
        self.due = Signal()
        self._store, self._peers, self._on_progress = store, peers, on_progress
        self._sizes: dict[str, int] = {}
        # Of the catalog that the copy has.
        self._saves, self._saved_position, self._saved_floor = -1, 0, 0

    async def run(self) -> None:
        """It ends only by an `UnreachableError` or an `OSError`."""
        self._sizes = await self._peers.ask(self.holder, m.Keep(), dict[str, int])
        self.is_taken = True
        async for piece in self._whole(LABEL):
            await self._send([piece])
        async for piece in self._catalog():
            await self._send([piece])
        new_after, older = self._saved_position, self._older()
        while True:
            position, pieces = await self._new(new_after)
            rest = await anext(older)
            removed = self._evicted()
            if (
                not (pieces or rest or removed)
                and self.position == position == self._store.segments.synced
            ):
                if self.is_complete and await self._is_woken():
                    continue
                self.is_complete = True
            await self._send([*pieces, *rest], removed)
            self.position = max(self.position, position)
            new_after = max(new_after, self.position)
            self._on_progress()

    async def _is_woken(self) -> bool:
        deadline = now() + _KEEP_ALIVE_S
        await self.due.wait(deadline)
        return now() < deadline - 0.1

    async def _send(self, pieces: list[m.Piece], removed: list[str] | None = None) -> None:
        copy = m.Copy(now() + self._store.offset_s, pieces, removed or ())
        await self._peers.ask(self.holder, copy, type(None))
        for one in pieces:
            if one.extends or one.ends:
                self._sizes[one.name] = one.offset + len(one.data)
        for name in removed or ():
            del self._sizes[name]

    async def _new(self, after: int) -> tuple[int, list[m.Piece]]:
        """And the position that the copy has with them."""
        segments, pieces, room_bytes = self._store.segments, [], _NEW_BYTES
        position, due = (
            self.position,
            [(one, one.last, one.size_bytes) for one in segments.files if one.last > after],
        )
        synced = segments.synced
        for segment, last, size_bytes in due:
            offset = self._sizes.get(segment.name, 0)
            if count := min(room_bytes, max(0, size_bytes - offset)):
                data = await self._read(segment.name, offset, count)
                pieces.append(m.Piece(segment.name, offset, data, extends=True))
                room_bytes -= count
            if offset + count < size_bytes:
                return position, pieces
            position = last
        return synced, pieces

    async def _older(self) -> AsyncIterator[list[m.Piece]]:
        """At each call a piece of the catalog, of an older segment or of an index, or nothing."""
        new_after = self._saved_position
        while True:
            store, name = self._store, None
            if self._saves != store.saves and store.saved_position <= self.position:
                async for piece in self._catalog():
                    yield [piece]
                continue
            for segment in reversed(store.segments.files):
                if name := self._lacking(segment, new_after):
                    break
            if name is None:
                yield []
                continue
            self._sizes.setdefault(name, 0)
            with contextlib.suppress(FileNotFoundError):  # it has been evicted meanwhile
                async for piece in self._whole(name):
                    yield [piece]
            if is_segment(name):
                self._sizes[name] = max(self._sizes.get(name, 0), segment.size_bytes)

    def _lacking(self, segment: Segment, new_after: int) -> str | None:
        if segment.last <= new_after and self._sizes.get(segment.name, 0) < segment.size_bytes:
            return segment.name
        is_due = segment.last <= self.position and self._store.is_indexed(segment)
        return index_name(segment) if is_due and index_name(segment) not in self._sizes else None

    def _evicted(self) -> list[str]:
        """The copy's catalog must have their latest values first."""
        names = (one for one in self._sizes if is_segment(one[:16] + ".log"))
        return [one for one in names if int(one[:16], 16) < self._saved_floor]

    async def _catalog(self) -> AsyncIterator[m.Piece]:
        saved = self._store.saves, self._store.saved_position, self._store.saved_floor
        if self._store.saved_position:
            async for piece in self._whole(CATALOG):
                yield piece
        self._saves, self._saved_position, self._saved_floor = saved

    async def _whole(self, name: str) -> AsyncIterator[m.Piece]:
        data = await self._read(name, 0, -1)
        for at in range(0, len(data), _OLD_BYTES):
            yield m.Piece(name, at, data[at : at + _OLD_BYTES], ends=at + _OLD_BYTES >= len(data))

    async def _read(self, name: str, offset: int, size_bytes: int) -> bytes:
        folder = self._store.folder
        data = await folder.run(partial(folder.read, name, offset, size_bytes), writes=False)
        if len(data) < size_bytes:
            raise OSError(f"{name} is shorter than it was written")
        return data

"""A simulated drive under a page cache. Only what has been synced is sure to outlast its power."""

import errno
import os
import random
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Union

_SECTORS_BYTES = (16, 512, 4096)  # real ones are never so small, but most writes here are
_MAX_SECTORS = 64
_FATES = (0.0, 0.0, 0.3, 0.7, 0.95, 1.0)  # the share of what is not synced that lands all the same

_Change = tuple[int, bytes | None]  # bytes at an offset, or with none a new size
_Entry = Union["File", "Directory"]


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class File:
    def __init__(self) -> None:
        self.cached, self._stored = bytearray(), bytearray()
        self._unsynced: list[_Change] = []

    def change(self, offset: int, data: bytes | None) -> None:
        _apply(self.cached, offset, data)
        self._unsynced.append((offset, data))

    def sync(self) -> None:
        for change in self._unsynced:
            _apply(self._stored, *change)
        self._unsynced.clear()

    def fail_to_sync(self, rng: random.Random) -> None:
        """As on Linux, what was dropped still reads well, and the next sync succeeds without it."""
        self._land_some(rng)
        _apply(self._stored, len(self.cached), None)

    def cut_power(self, rng: random.Random) -> None:
        self._land_some(rng)
        self.cached = self._stored.copy()

    def flip(self, offset: int, bit: int) -> None:
        """Bits rot long after they were written, so the system has written this file back."""
        self.sync()
        for data in (self.cached, self._stored):
            data[offset] ^= 1 << bit

    def _land_some(self, rng: random.Random) -> None:
        share = rng.choice(_FATES)
        for offset, data in self._unsynced:
            if data is None:
                if rng.random() < share:
                    _apply(self._stored, offset, None)
                continue
            step = max(rng.choice(_SECTORS_BYTES), len(data) // _MAX_SECTORS)
            for at in range(0, len(data), step):
                if rng.random() < share:
                    _apply(self._stored, offset + at, data[at : at + step])
            if len(self._stored) < offset + len(data) and rng.random() < share:
                _apply(self._stored, offset + len(data), None)  # the size landed without the bytes
        self._unsynced.clear()


def _apply(content: bytearray, offset: int, data: bytes | None) -> None:
    content += bytes(max(0, offset - len(content)))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


class Directory:
    def __init__(self) -> None:
        self.entries: dict[str, _Entry] = {}
        self.locked_by: object = None
        self._stored: dict[str, _Entry] = {}
        self._unsynced: list[dict[str, _Entry | None]] = []

    def change(self, names: dict[str, _Entry | None]) -> None:
        """Each change lands whole or not at all, as a rename does."""
        self.entries = _with(self.entries, names)
        self._unsynced.append(names)

    def sync(self) -> None:
        self._stored, self._unsynced = self.entries, []

    def cut_power(self, rng: random.Random) -> None:
        share = rng.choice(_FATES)
        for names in self._unsynced:
            if rng.random() < share:
                self._stored = _with(self._stored, names)
        self.entries, self._unsynced = self._stored, []
        for entry in self.entries.values():
            entry.cut_power(rng)

    def files(self, path: str = "") -> Iterator[tuple[str, File, "Directory"]]:
        """Those at any depth, each with its path and its directory."""
        for name, entry in self.entries.items():
            if isinstance(entry, File):
                yield f"{path}/{name}", entry, self
            else:
                yield from entry.files(f"{path}/{name}")


def _with(entries: dict[str, _Entry], names: dict[str, _Entry | None]) -> dict[str, _Entry]:
    return {name: entry for name, entry in {**entries, **names}.items() if entry}


class Drive:
    """It belongs to a machine, and so outlives the processes there."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.root = Directory()
        self.latency_s = 0.001
        self.room_bytes: int | None = None  # while it is nearly full
        self.failing_share = 0.0  # of its writes and syncs
        self.has_failed = False
        self.on_write: Callable[[str, int], None] = lambda *_: None

    def directory(self, path: str, *, make: bool = False) -> Directory | None:
        found = self.root
        for name in PurePath("/", path).parts[1:]:
            if make and name not in found.entries:
                found.change({name: Directory()})
                found.sync()
            entry = found.entries.get(name)
            if not isinstance(entry, Directory):
                return None
            found = entry
        return found

    def write(self, file: File, offset: int, data: bytes) -> None:
        if self._fails():
            file.change(offset, data[: self.rng.randrange(len(data) + 1)])
            raise self._failure(errno.EIO)
        if self.room_bytes is not None:
            fitting = data[: self.room_bytes]
            self.room_bytes -= len(fitting)
            if len(fitting) < len(data):
                file.change(offset, fitting)
                raise self._failure(errno.ENOSPC)
        file.change(offset, data)

    def sync(self, entry: _Entry) -> None:
        if self._fails():
            if isinstance(entry, File):
                entry.fail_to_sync(self.rng)
            raise self._failure(errno.EIO)
        entry.sync()

    def cut_power(self) -> None:
        self.root.cut_power(self.rng)

    def wipe(self) -> None:
        self.root = Directory()

    def _failure(self, code: int) -> OSError:
        self.has_failed = True
        return failure(code)

    def _fails(self) -> bool:
        return bool(self.failing_share) and self.rng.random() < self.failing_share

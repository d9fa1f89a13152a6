"""A process's folders on a simulated drive. Their work takes time, and may be stopped midway."""

import asyncio
import contextlib
import errno
import math
from collections.abc import Callable
from typing import Any, TypeVar

from nexusnotify.folder import Folder
from nexusnotify_tools.sim.clock import ProcessLoop
from nexusnotify_tools.sim.drive import Directory, Drive, File, failure

T = TypeVar("T")

_MOST_STEPS = 8  # that a piece of work has taken when its process dies


class _Died(BaseException):
    """No handler of the product's runs for this, as none would."""


class Folders:
    """All that one process has open."""

    def __init__(self, drive: Drive, loop: ProcessLoop) -> None:
        self.drive, self.loop = drive, loop
        self.on_work: Callable[[], None] = lambda: None  # a piece that writes has begun
        self._steps_left = math.inf
        self._all: list[SimFolder] = []

    @property
    def alive(self) -> bool:
        return self._steps_left == math.inf

    def at(self, path: str) -> Folder:
        self._all.append(SimFolder(path, self))
        return self._all[-1]

    def die(self) -> None:
        """Work that is under way gets through some of its steps. The page cache stays."""
        for folder in self._all if self.alive else ():
            self._steps_left = self.drive.rng.randint(0, _MOST_STEPS)
            with contextlib.suppress(_Died, Exception):
                folder.current()
            folder.close()
        self._steps_left = 0

    def step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _Died


class SimFolder(Folder):
    def __init__(self, path: str, owner: Folders) -> None:
        super().__init__(path)
        self.current: Callable[[], object] = lambda: None  # the work that has yet to take effect
        self._owner, self._drive = owner, owner.drive
        self._locked: Directory | None = None
        self._line: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._is_busy = False

    def run(self, work: Callable[[], T], *, writes: bool = True) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._owner.loop.create_future()
        if writes:
            self._line.append((work, future))
            self._begin_next()
        else:
            self._later(self._perform, work, future)
        return future

    def lock(self) -> bool:
        directory = self._drive.directory(self.path, make=True)
        assert directory
        if directory.locked_by not in (None, self):
            return False
        directory.locked_by, self._locked = self, directory
        return True

    def close(self) -> None:
        if self._locked:
            self._locked.locked_by, self._locked = None, None

    def sizes(self) -> dict[str, int]:
        entries = sorted(self._entries().items())
        return {name: len(one.cached) if isinstance(one, File) else 0 for name, one in entries}

    def read(self, name: str, offset: int = 0, size_bytes: int = -1) -> bytes:
        end = None if size_bytes < 0 else offset + size_bytes
        return bytes(self._file(name).cached[offset:end])

    def write(self, name: str, offset: int, data: bytes) -> None:
        file = self._opened(name)
        if not offset:
            file.change(0, None)
            self._owner.step()
        self._drive.on_write(name, len(data))
        self._drive.write(file, offset, bytes(data))

    def truncate(self, name: str, size_bytes: int) -> None:
        self._opened(name).change(size_bytes, None)

    def sync(self, name: str) -> None:
        self._drive.sync(self._opened(name))

    def sync_names(self) -> None:
        self._drive.sync(self._changing())

    def rename(self, name: str, new_name: str) -> None:
        self._changing().change({name: None, new_name: self._file(name)})

    def remove(self, name: str) -> None:
        self._changing().change({name: None})

    def _entries(self) -> dict[str, File | Directory]:
        directory = self._locked or self._drive.directory(self.path)
        return directory.entries if directory else {}

    def _file(self, name: str) -> File:
        file = self._entries().get(name)
        if not isinstance(file, File):
            raise failure(errno.ENOENT)
        return file

    def _changing(self) -> Directory:
        self._owner.step()
        if not self._locked:
            raise OSError("the folder has been closed")
        return self._locked

    def _opened(self, name: str) -> File:
        directory = self._changing()
        if name not in directory.entries:
            directory.change({name: File()})
        return self._file(name)

    def _later(self, action: Callable[..., None], *arguments: object) -> None:
        if self._owner.alive:
            delay_s = self._drive.latency_s * self._drive.rng.uniform(0.05, 1)
            self._owner.loop.after(delay_s, action, *arguments)

    def _begin_next(self) -> None:
        if self._line and not self._is_busy and self._owner.alive:
            # Threads that wait for a lock get it in any order.
            work, future = self._line.pop(self._drive.rng.randrange(len(self._line)))
            self.current, self._is_busy = work, True
            self._later(self._finish, work, future)
            self._owner.on_work()

    def _finish(self, work: Callable[[], T], future: asyncio.Future[T]) -> None:
        self.current, self._is_busy = lambda: None, False
        self._perform(work, future)
        self._begin_next()

    def _perform(self, work: Callable[[], T], future: asyncio.Future[T]) -> None:
        """A thread goes on although its future has been cancelled."""
        if self._owner.alive:
            try:
                self._later(_unless_done, future, future.set_result, work())
            except Exception as error:
                self._later(_unless_done, future, future.set_exception, error)


def _unless_done(future: asyncio.Future[Any], settle: Callable[[Any], None], value: object) -> None:
    if not future.done():
        settle(value)

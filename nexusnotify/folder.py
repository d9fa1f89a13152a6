"""A private folder of files. All storage goes through this, so a simulator can stand in for it."""

import asyncio
import contextlib
import os
import shutil
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

T = TypeVar("T")

DRAFT = ".part"
LOCK = "lock"


class Folder(ABC):
    """Its methods block and raise `OSError`. A loop calls them from within `run`."""

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def run(self, work: Callable[[], T], *, writes: bool = True) -> asyncio.Future[T]:
        """Do the work off the loop. Work that `writes` is done one piece at a time."""

    @abstractmethod
    def lock(self) -> bool:
        """Make the folder if need be. False if another has locked it."""

    @abstractmethod
    def close(self) -> None:
        """Release the lock. Nothing can be written afterwards."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Of all that it has, by name. A folder within it has the size 0."""

    @abstractmethod
    def read(self, name: str, offset: int = 0, size_bytes: int = -1) -> bytes: ...

    @abstractmethod
    def write(self, name: str, offset: int, data: bytes) -> None:
        """At the offset 0 it begins the file afresh."""

    @abstractmethod
    def truncate(self, name: str, size_bytes: int) -> None: ...

    @abstractmethod
    def sync(self, name: str) -> None: ...

    @abstractmethod
    def sync_names(self) -> None:
        """Make new and renamed files outlast a power cut."""

    @abstractmethod
    def rename(self, name: str, new_name: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """A file, or a folder with all that it has. It need not exist."""

    def replace(self, name: str, parts: Sequence[bytes]) -> None:
        """A stop at any instant leaves either the old file or the new."""
        try:
            self.write(name + DRAFT, 0, b"".join(parts))
            self.commit(name)
        except OSError:
            self.remove(name + DRAFT)
            raise

    def commit(self, name: str) -> None:
        self.sync(name + DRAFT)
        self.rename(name + DRAFT, name)
        self.sync_names()


class LocalFolder(Folder):
    def __init__(self, path: str) -> None:
        import filelock

        super().__init__(str(Path(path).expanduser().absolute()))
        self._root = Path(self.path)
        self._lock = filelock.FileLock(self._root / LOCK, mode=0o600, thread_local=False)
        self._owner: int | None = None  # the process that has locked it, until it is closed
        self._writing = threading.Lock()
        # A sync reports a failure only to the descriptors that were open when it happened.
        self._file: tuple[str, BinaryIO] | None = None

    def run(self, work: Callable[[], T], *, writes: bool = True) -> asyncio.Future[T]:
        def alone() -> T:
            with self._writing:
                return work()

        return asyncio.get_running_loop().run_in_executor(None, alone if writes else work)

    def lock(self) -> bool:
        import filelock

        new = [one for one in (self._root, *self._root.parents) if not one.exists()]
        for one in reversed(new):
            one.mkdir(0o700, exist_ok=True)
            sync_folder(one.parent)
        try:
            if not self._lock.is_locked:
                self._lock.acquire(timeout=0)
        except filelock.Timeout:
            return False
        self._owner = os.getpid()
        return True

    def close(self) -> None:
        self._owner = None
        self._close_file()
        self._lock.release()

    def sizes(self) -> dict[str, int]:
        found = {}
        for one in os.scandir(self._root) if self._root.exists() else ():
            with contextlib.suppress(FileNotFoundError):
                found[one.name] = 0 if one.is_dir() else one.stat().st_size
        return dict(sorted(found.items()))

    def read(self, name: str, offset: int = 0, size_bytes: int = -1) -> bytes:
        with (self._root / name).open("rb") as file:
            file.seek(offset)
            return file.read(size_bytes)

    def write(self, name: str, offset: int, data: bytes) -> None:
        file, rest = self._opened(name), memoryview(data)
        if not offset:
            file.truncate(0)
        file.seek(offset)
        while rest:
            rest = rest[file.write(rest) :]

    def truncate(self, name: str, size_bytes: int) -> None:
        self._opened(name).truncate(size_bytes)

    def sync(self, name: str) -> None:
        descriptor = self._opened(name).fileno()
        if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            getattr(os, "fdatasync", os.fsync)(descriptor)

    def sync_names(self) -> None:
        sync_folder(self._root)

    def rename(self, name: str, new_name: str) -> None:
        self._close_file()
        (self._root / name).replace(self._root / new_name)

    def remove(self, name: str) -> None:
        self._check_locked()
        if self._file and self._file[0] == name:
            self._close_file()
        if (self._root / name).is_dir():
            shutil.rmtree(self._root / name)
        else:
            (self._root / name).unlink(missing_ok=True)

    def _opened(self, name: str) -> BinaryIO:
        self._check_locked()
        if self._file is None or self._file[0] != name:
            self._close_file()
            flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
            self._file = name, os.fdopen(os.open(self._root / name, flags, 0o600), "r+b", 0)
        return self._file[1]

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file[1].close()

    def _check_locked(self) -> None:
        # filelock's exit handler releases the lock, and may run before what is left open is closed.
        if self._owner != os.getpid() or not (self._lock.is_locked or self.lock()):
            raise OSError("the folder has been closed")


def sync_folder(folder: Path) -> None:
    if sys.platform != "win32":  # which cannot open one, and has no need to
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

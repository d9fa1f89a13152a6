"""A cursor in a file: replaced atomically, and locked against a second user."""

import json
import os
import re
from pathlib import Path

from nexusnotify.errors import CheckpointError, InvalidArgument, InvalidCursor
from nexusnotify.limits import MAX_CURSOR_SOURCES, quoted

_FORMAT = "nexusnotify-checkpoint"
_VERSION = 1
_MAX_BYTES = 64 * MAX_CURSOR_SOURCES + 1024


class CheckpointFile:
    """The lock is the system's, on `PATH.lock`, so it goes with a process that is killed."""

    def __init__(self, path: object, holder: int) -> None:
        import filelock

        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
            raise InvalidArgument(f"checkpoint is {quoted(path)}; give the path of a file")
        self.path = Path(os.path.realpath(path))
        if self.path.is_dir():
            raise InvalidArgument(f"checkpoint {self.path} is a folder; give the path of a file")
        # Who holds the sources' logs. A restart shows the same, which ends the wait for the dead.
        self.holder = holder
        self._lock = filelock.FileLock(f"{self.path}.lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise CheckpointError(
                f"checkpoint {self.path} is in use by another subscription "
                "(stop that one, or give each its own file)"
            ) from None
        except OSError as error:
            raise self._failure("lock", error) from None

    def load(self) -> str | None:
        """The cursor's text, or None if there is no file yet."""
        try:
            with self.path.open("rb") as file:
                content = json.loads(file.read(_MAX_BYTES))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._failure("read", error) from None
        except (ValueError, RecursionError):
            raise self.damaged("it is not JSON") from None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise self.damaged("it is some other kind of file")
        if content.get("version") != _VERSION:
            raise InvalidCursor(
                f"checkpoint {self.path} is of version {quoted(content.get('version'))}, "
                f"and this release reads {_VERSION} (upgrade)"
            )
        cursor = content.get("cursor")
        if not isinstance(cursor, str):
            raise self.damaged("it holds no cursor")
        holder = content.get("holder")
        if not isinstance(holder, str) or not re.fullmatch("[0-7][0-9a-f]{15}", holder):
            raise self.damaged("it names no holder")
        self.holder = int(holder, 16)
        return cursor

    def save(self, cursor: str) -> None:
        draft = Path(f"{self.path}.new")
        content = {"format": _FORMAT, "version": _VERSION, "holder": f"{self.holder:016x}"}
        try:
            with draft.open("w", encoding="ascii") as file:
                file.write(json.dumps({**content, "cursor": cursor}) + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        except OSError as error:
            raise self._failure("write", error) from None

    def release(self) -> None:
        self._lock.release()

    def damaged(self, why: str) -> InvalidCursor:
        return InvalidCursor(
            f"checkpoint {self.path} is damaged: {why} "
            "(restore it from a copy, or delete it to start afresh)"
        )

    def _failure(self, action: str, error: OSError) -> CheckpointError:
        return CheckpointError(f"cannot {action} checkpoint {self.path}: {error.strerror or error}")

"""A cursor in a file: replaced atomically, and locked against a second user."""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from nexusnotify.client.reading.selection import Selection
from nexusnotify.errors import CheckpointError, InvalidArgument, InvalidCursor
from nexusnotify.folder import sync_folder
from nexusnotify.limits import MAX_CURSOR_SOURCES, MIB, quoted, size_text

PLAIN = "nexusnotify-checkpoint"
WITH_STATE = "nexusnotify-state"
_VERSION = 1
_MAX_SELECTION_BYTES = 8 * MIB  # the longest patterns and condition, with every character escaped
_MAX_BYTES = {PLAIN: 64 * MAX_CURSOR_SOURCES + _MAX_SELECTION_BYTES, WITH_STATE: 1024 * MIB}
_REPLACE_PAUSES_S = (0.01, 0.03, 0.1, 0.3) if sys.platform == "win32" else ()
_OWNERS = {PLAIN: "a plain subscription", WITH_STATE: "an observer or a query"}


class CheckpointFile:
    """The lock is the system's, on `PATH.lock`, so it goes with a process that is killed."""

    def __init__(
        self, path: object, holder: int, form: str = PLAIN, selection: Selection | None = None
    ) -> None:
        """A query gives no `selection`, since its state names all that it depends on."""
        import filelock

        self.is_outdated = True  # the next save writes, even if the cursor has not moved
        self._format = form
        self._selection = selection
        self._folder_is_synced = False
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
            raise InvalidArgument(f"checkpoint is {quoted(path)}; give the path of a file")
        self.path = Path(os.path.realpath(path))
        if self.path.is_dir():
            raise InvalidArgument(f"checkpoint {self.path} is a folder; give the path of a file")
        # Who holds the sources' logs. A restart shows the same, which ends the wait for the dead.
        self.holder = holder
        self._lock = filelock.FileLock(f"{self.path}.lock", mode=0o600, thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise CheckpointError(
                f"checkpoint {self.path} is in use by another subscription "
                "(stop that one, or give each its own file)"
            ) from None
        except OSError as error:
            raise self._failure("lock", error) from None

    def load(self) -> dict[str, Any] | None:
        """The members, among them the text of a `cursor`, or None if there is no file yet."""
        try:
            with self.path.open("rb") as file:
                size_bytes = min(os.fstat(file.fileno()).st_size, _MAX_BYTES[self._format])
                text = file.read(size_bytes)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._failure("read", error) from None
        self._check_owner(text)
        try:
            content = json.loads(text)
        except (ValueError, RecursionError):
            raise self.damaged("it is not JSON") from None
        if not isinstance(content, dict) or content.get("format") != self._format:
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
        if self._selection and "selection" in content:
            self._check_selection(self._selection, content["selection"])
        return content

    def note_move(self) -> None:
        if self._selection and not self._selection.moves:
            self._selection.moves = self.is_outdated = True

    def save(self, cursor: str, **encoded: str) -> None:
        """Further members are given as JSON, so that one that has not changed is encoded once."""
        draft = Path(f"{self.path}.new")
        content: dict[str, Any] = {
            "format": self._format,
            "version": _VERSION,
            "holder": f"{self.holder:016x}",
        }
        if self._selection:
            content["selection"] = msgspec.to_builtins(self._selection)
        rest = "".join(f', "{name}": {value}' for name, value in encoded.items())
        text = json.dumps({**content, "cursor": cursor}).removesuffix("}") + rest + "}\n"
        if len(text) > _MAX_BYTES[self._format]:
            raise CheckpointError(
                f"checkpoint {self.path} would be {size_text(len(text))}; the limit is "
                f"{size_text(_MAX_BYTES[self._format])} (split the work with shard=)"
            )
        try:
            draft.unlink(missing_ok=True)  # one that a crash left would keep its mode
            with open(draft, "x", encoding="ascii", opener=_for_owner_only) as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            _replace(draft, self.path)
            if not self._folder_is_synced:
                # Or a power cut could leave no file at all, and the next run would start afresh.
                sync_folder(self.path.parent)
        except OSError as error:
            raise self._failure("write", error) from None
        self.is_outdated, self._folder_is_synced = False, True

    def release(self) -> None:
        self._lock.release()

    def damaged(self, why: str) -> InvalidCursor:
        return InvalidCursor(
            f"checkpoint {self.path} is damaged: {why} "
            "(restore it from a copy, or delete it to start afresh)"
        )

    def _check_selection(self, present: Selection, stored: object) -> None:
        try:
            saved = msgspec.convert(stored, Selection)
        except (msgspec.ValidationError, ValueError):
            raise self.damaged("what it says of its subscription is malformed") from None
        if difference := present.difference(saved):
            raise InvalidCursor(
                f"checkpoint {self.path} was written by a subscription with {difference}; carrying "
                "on from it would skip notifications (subscribe as before; to change over, start "
                "this one with a new file, and stop the old one once it has caught up)"
            )
        present.moves = saved.moves

    def _check_owner(self, text: bytes) -> None:
        for form, owner in _OWNERS.items():
            if form != self._format and f'"{form}"'.encode() in text[:100]:
                raise InvalidCursor(
                    f"checkpoint {self.path} was written by {owner}, and "
                    f"{_OWNERS[self._format]} cannot carry on from it (give each its own file)"
                )

    def _failure(self, action: str, error: OSError) -> CheckpointError:
        return CheckpointError(f"cannot {action} checkpoint {self.path}: {error.strerror or error}")


def _for_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while either file is open, as it is for a moment in a virus scanner."""
    for pause_s in _REPLACE_PAUSES_S:
        try:
            draft.replace(path)
        except PermissionError:
            time.sleep(pause_s)
        else:
            return
    draft.replace(path)

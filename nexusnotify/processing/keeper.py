"""Saves a transformation's state, its cursor and its unread results in one file."""

import json
import zlib
from collections.abc import Iterable
from typing import Any

from nexusnotify.client.reading.checkpoint import CheckpointFile
from nexusnotify.client.reading.keeper import Keeper
from nexusnotify.client.reading.tracker import CursorTracker
from nexusnotify.errors import CheckpointError, InvalidCursor
from nexusnotify.limits import quoted
from nexusnotify.processing.packing import packed, unpacked
from nexusnotify.processing.processor import MAX_UNREAD, Processor

_SUMMED = ("source", "seq", "state", "unread")


class StateKeeper(Keeper):
    """A result is handed over only once it is in the file.

    Working it out again after a crash could give its number to another, since sources interleave
    differently each time.
    """

    def __init__(self, file: CheckpointFile, processor: Processor, tracker: CursorTracker) -> None:
        self.spoilt = False  # the transformation stopped midway, so the last saved state stands
        self._pump = processor
        self._unread: list[str] = []
        self._dealt = 0
        self._steps = -1
        self._members: dict[str, str] = {}
        super().__init__(file, processor.intake, tracker)

    def asked(self, *, on_loop: bool = True) -> None:
        if self.in_hand:  # else there is nothing to save: the processor sees to the cursor
            super().asked(on_loop=on_loop)

    def save_soon(self, *, on_loop: bool = True) -> None:
        processor = self._pump
        if not processor.intake.is_collecting or self._unread or len(processor.made) >= MAX_UNREAD:
            super().save_soon(on_loop=on_loop)

    def save(self) -> None:
        began, processor = self._loop.time(), self._pump
        with self.lock:
            self._asked = False
            dealt = max(self._dealt, processor.results.handed - len(self.in_hand))
        changed = dealt != self._dealt
        del self._unread[: dealt - self._dealt]
        self._dealt = dealt
        if self.spoilt:
            if changed and self._text:
                self._write_all(began, self._text)
            return
        if processor.steps != self._steps:
            self._encode()
            changed = True
        cursor = self._tracker.cursor()
        text = self._tracker.text(cursor)
        if changed or text != self._text or self._file.is_outdated:
            self._write_all(began, text)
        made, processor.made = processor.made, []
        processor.results.put(made)
        self._note_saved(cursor)

    def _write_all(self, began: float, cursor: str) -> None:
        members = {**self._members, "unread": json.dumps(self._unread)}
        checksum = _checksum(cursor, (members[name] for name in _SUMMED))
        self._write(began, cursor, checksum=str(checksum), **members)

    def _encode(self) -> None:
        processor, name = self._pump, self._pump.transformation.name
        try:
            members = {"of": name, "source": processor.source, "seq": processor.seq}
            members["state"] = processor.transformation.save()
            self._members = {member: json.dumps(value) for member, value in members.items()}
            self._unread += [packed(item) for item in processor.made]
        except Exception as error:
            raise CheckpointError(
                f"cannot save {name} in checkpoint {self._file.path}: {error!r} (its state must "
                "be data that JSON can hold, and its results data that could be published)"
            ) from error
        self._steps = processor.steps

    def _resume(self, content: dict[str, Any]) -> None:
        super()._resume(content)
        processor, name = self._pump, self._pump.transformation.name
        match content:
            case {"of": str(other)} if other != name:
                raise InvalidCursor(
                    f"checkpoint {self._file.path} holds the state of {quoted(other)}, not of "
                    f"{name} (give each its own file, or delete it to start afresh)"
                )
            case {"source": str(source), "seq": int(seq), "state": state, "unread": list(unread)}:
                processor.source, processor.seq, self._unread = source, seq, unread
            case _:
                raise self._file.damaged("a part of it is missing")
        if not 0 <= seq < 2**63:
            raise self._file.damaged("its count of results cannot be true")
        # A changed state often still loads, and then gives wrong results or fails much later.
        members = (json.dumps(content[name]) for name in _SUMMED)
        if "checksum" in content and content["checksum"] != _checksum(content["cursor"], members):
            raise self._file.damaged("its content does not match its checksum")
        try:
            processor.results.put(map(unpacked, unread))
            processor.transformation.load(state)
        except Exception as error:
            raise self._file.damaged(f"{name} cannot load it, {error!r}") from error


def _checksum(cursor: str, encoded_members: Iterable[str]) -> int:
    checksum = zlib.crc32(json.dumps(cursor).encode())
    for member in encoded_members:
        checksum = zlib.crc32(member.encode(), checksum)
    return checksum

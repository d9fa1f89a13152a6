"""The checked records that every stored file is made of. docs/storage.md has the layout."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from nexusnotify.folder import Folder
from nexusnotify.wire.batch import Bytes

T = TypeVar("T")

_MAGIC = b"\xc1NN\n"
_FRONT = struct.Struct("<4sI")  # the magic, and the CRC-32 of all that follows
_CHECKED = struct.Struct("<IQQ")  # the payload's length, the position before, and its own
HEADER_BYTES = _FRONT.size + _CHECKED.size


class Record(NamedTuple):
    """It names the position before its own, so a reader can tell that one is missing.

    With no payload it is a *sync mark*, which says that all before it in the file was synced.
    """

    previous: int
    position: int
    payload: memoryview
    end: int  # its offset


def framed(salt: int, previous: int, position: int, parts: Sequence[Bytes]) -> list[Bytes]:
    """The `salt` keeps a user's data from passing for a record when damage is skipped."""
    checked = _CHECKED.pack(sum(map(len, parts)), previous, position)
    crc = zlib.crc32(checked, salt)
    for part in parts:
        crc = zlib.crc32(part, crc)
    return [_FRONT.pack(_MAGIC, crc) + checked, *parts]


def scan(data: bytes, salt: int) -> Iterator[Record]:
    """The sound records. Whatever lies between them is skipped."""
    view, at = memoryview(data), data.find(_MAGIC)
    while 0 <= at <= len(data) - HEADER_BYTES:
        size_bytes, previous, position = _CHECKED.unpack_from(data, at + _FRONT.size)
        end = at + HEADER_BYTES + size_bytes
        crc = _FRONT.unpack_from(data, at)[1]
        if end <= len(data) and zlib.crc32(view[at + _FRONT.size : end], salt) == crc:
            yield Record(previous, position, view[at + HEADER_BYTES : end], end)
            at = data.find(_MAGIC, end)
        else:
            at = data.find(_MAGIC, at + 1)


def save(folder: Folder, name: str, salt: int, values: Sequence[Any]) -> None:
    """A file of one record for each value, which is replaced whole."""
    parts = (framed(salt, at, len(values), [_encode(one)]) for at, one in enumerate(values))
    folder.replace(name, [b"".join(one) for one in parts])


def load(folder: Folder, name: str, salt: int) -> list[memoryview] | None:
    """What `save` was given, still encoded. None if the file is missing or damaged."""
    try:
        found = list(scan(folder.read(name), salt))
    except OSError:
        return None
    return [one.payload for one in found] if found and len(found) == found[0].position else None


def save_one(folder: Folder, name: str, salt: int, value: Any) -> None:
    """It is written twice, so that it outlasts damage to either record."""
    save(folder, name, salt, [value, value])


def load_one(folder: Folder, name: str, salt: int, kind: type[T]) -> T | None:
    try:
        found = next(scan(folder.read(name), salt), None)
    except OSError:
        return None
    return msgspec.msgpack.decode(found.payload, type=kind) if found else None


_encode = msgspec.msgpack.encode

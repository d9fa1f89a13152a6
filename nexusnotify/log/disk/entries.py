"""What a node's journal has in each record: a head in msgpack, and then any batch as it arrived."""

import enum
import struct
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from nexusnotify.wire.batch import Batch, Bytes
from nexusnotify.wire.messages import Note, SourceInfo

_LENGTH = struct.Struct("<I")


class Kind(enum.IntEnum):
    ROWS = 0
    END = 1  # its `note` says how the source has gone; with none, readers need not know
    GAP = 2  # the source had `evicted` these before it could send them, by age up to `last`
    VALUES = 3  # latest values from before the log that the source brought
    DROP = 4  # the source has unadvertised `events`, at the number `last`
    DAMAGE = 5  # never written: the records after the position `last` cannot be read


class Head(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """`stamp` is when it was taken in, by the journal's clock. The ages count back from that."""

    kind: Kind
    stamp: float
    source: SourceInfo | None = None
    age_s: float = 0.0
    born_s: float = 0.0
    local: Sequence[str] = ()  # of its events, those that do not leave the node
    events: Sequence[str] = ()  # of rows: those that had been unadvertised, and leave no value
    note: Note | None = None
    last: int = 0
    evicted: Sequence[tuple[str, int, float]] = ()  # an event, its last number, and that one's age


class Stored(NamedTuple):
    position: int
    head: Head
    batch: Batch | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Head).decode


def encoded(stored: Stored) -> list[Bytes]:
    head = _encode(stored.head)
    return [_LENGTH.pack(len(head)) + head, stored.batch.body if stored.batch else b""]


def decoded(position: int, payload: memoryview, offset_s: float, *, with_batch: bool) -> Stored:
    """A batch's times are by the loop's clock, which is `offset_s` behind the journal's."""
    body_at = _LENGTH.size + _LENGTH.unpack_from(payload)[0]
    head = _decode(payload[_LENGTH.size : body_at])
    if body_at == len(payload) or not with_batch:
        return Stored(position, head)
    time = head.stamp - offset_s
    batch = Batch.parse(bytes(payload[body_at:]), time - head.age_s, time - head.born_s)
    return Stored(position, head, batch)

"""A cursor: how far a subscription has got in each source that it has heard of.

As text it is `c1.` and URL-safe base64 of a CRC-32 and a msgpack array: the cluster's time when it
was current, in milliseconds, and `[source, position, state, seconds since it went]` per source.
A fifth number says how far the source's latest values reach, while they are being read, and a
sixth, `true`, that the subscription's area has moved since it heard of the source.
"""

import base64
import re
import zlib
from dataclasses import dataclass

import msgspec

from nexusnotify.errors import InvalidCursor
from nexusnotify.limits import MAX_CURSOR_SOURCES, quoted
from nexusnotify.wire.messages import Count, SourceId, State

# A lost source may return after any time, and its entry is what keeps out its old notifications.
MAX_LOST_PLACES = 4096

_VERSION = 1
_MAX_CHARACTERS = 64 * MAX_CURSOR_SOURCES


class _Entry(msgspec.Struct, array_like=True):
    source: SourceId
    position: Count
    state: State
    gone_s: Count
    latest_until: Count = 0
    left_behind: bool = False


_Encoded = tuple[Count, list[_Entry]]


@dataclass(slots=True)
class Place:
    position: int
    state: State = State.LIVE
    gone_at: float = 0.0
    name: str = ""
    latest_until: int = 0  # up to here, only the latest values are wanted
    left_behind: bool = False  # the source may be out of the present area's reach


Cursor = dict[bytes, Place]


def outdated(cursor: Cursor, ended_before: float) -> list[bytes]:
    """The sources whose entries can go: long ended, or lost and too many."""
    gone = [(place.gone_at, source, place.state) for source, place in cursor.items() if place.state]
    lost = sorted(entry for entry in gone if entry[2] is State.LOST)
    ended = [entry for entry in gone if entry[2] is State.ENDED and entry[0] < ended_before]
    return [source for _, source, _ in ended + lost[:-MAX_LOST_PLACES]]


def to_text(cursor: Cursor, cluster_time: float, loop_time: float) -> str:
    """The two times are one instant: that at which the cursor listed every source heard of."""
    entries = [
        (
            source,
            p.position,
            p.state,
            _count(loop_time - p.gone_at) if p.state else 0,
            *_optional(p),
        )
        for source, p in cursor.items()
    ]
    body = msgspec.msgpack.encode((_count(cluster_time * 1000), entries))
    text = base64.urlsafe_b64encode(zlib.crc32(body).to_bytes(4) + body).rstrip(b"=")
    return f"c{_VERSION}.{text.decode()}"


def _count(time: float) -> int:
    """Within what `from_text` reads, even if the time came from the very end of that range."""
    return min(max(0, int(time)), 2**63 - 1)


def _optional(place: Place) -> tuple[int, ...]:
    latest_until = place.latest_until if place.latest_until > place.position else 0
    if place.left_behind:
        return latest_until, True
    return (latest_until,) if latest_until else ()


def from_text(text: str, loop_time: float) -> tuple[Cursor, float]:
    """Return the cursor and its time, or raise `InvalidCursor`."""
    parts = re.fullmatch(r"c([0-9]{1,4})\.([A-Za-z0-9_-]+)", text.strip())
    if parts and int(parts[1]) > _VERSION:
        raise InvalidCursor(
            f"the cursor is of format {parts[1]}, and this release reads up to {_VERSION} (upgrade)"
        )
    if parts and len(text) > _MAX_CHARACTERS:
        raise InvalidCursor(
            f"the cursor has {len(text):,} characters; the limit is {_MAX_CHARACTERS:,}, "
            f"for {MAX_CURSOR_SOURCES:,} sources"
        )
    try:
        if not parts or int(parts[1]) != _VERSION:
            raise ValueError
        raw = base64.urlsafe_b64decode(parts[2] + "==")
        if zlib.crc32(raw[4:]).to_bytes(4) != raw[:4]:
            raise ValueError
        time_ms, entries = msgspec.msgpack.decode(raw[4:], type=_Encoded)
    except (ValueError, msgspec.MsgspecError):
        raise InvalidCursor(
            f"{quoted(text)} is not a whole cursor; "
            "give 'now', 'last', 'retained', or the text of a subscription's cursor"
        ) from None
    if len(entries) > MAX_CURSOR_SOURCES:
        raise InvalidCursor(
            f"the cursor lists {len(entries):,} sources; the limit is {MAX_CURSOR_SOURCES:,}"
        )
    cursor = {
        e.source: Place(
            e.position, e.state, loop_time - e.gone_s, "", e.latest_until, e.left_behind
        )
        for e in entries
    }
    return cursor, time_ms / 1000

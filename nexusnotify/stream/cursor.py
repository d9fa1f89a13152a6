"""A cursor: how far a subscription has got in each source that it has heard of."""

from dataclasses import dataclass

from nexusnotify.wire.messages import State

# A lost source may return after any time, and its entry is what keeps out its old notifications.
MAX_LOST_PLACES = 4096


@dataclass(slots=True)
class Place:
    position: int
    state: State = State.LIVE
    gone_at: float = 0.0
    name: str = ""


Cursor = dict[bytes, Place]


def outdated(cursor: Cursor, ended_before: float) -> list[bytes]:
    """The sources whose entries can go: long ended, or lost and too many."""
    gone = [(place.gone_at, source, place.state) for source, place in cursor.items() if place.state]
    lost = sorted(entry for entry in gone if entry[2] is State.LOST)
    ended = [entry for entry in gone if entry[2] is State.ENDED and entry[0] < ended_before]
    return [source for _, source, _ in ended + lost[:-MAX_LOST_PLACES]]

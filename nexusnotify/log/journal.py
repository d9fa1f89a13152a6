"""A journal gives all that a node accepts, from every source, one order."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter

from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Item, Note, SourceInfo, age_of

_position = attrgetter("position")
_time = attrgetter("time")


class Entry:
    """A batch or a note. With neither, it has been discarded. `time` is when it was taken in."""

    __slots__ = ("batch", "note", "position", "source", "time")

    def __init__(
        self,
        position: int,
        time: float,
        source: SourceInfo | None,
        batch: Batch | None = None,
        note: Note | None = None,
    ) -> None:
        self.position = position
        self.time = time
        self.source = source
        self.batch = batch
        self.note = note

    def item(self, now: float, part: Batch | None = None) -> Item:
        """How it is sent: its note, or this part of its batch."""
        if part is None:
            return Item(self.position, self.source, age_of(self.time, now), note=self.note)
        return Item(self.position, self.source, age_of(part.time, now), part.born, len(part.body))


class Journal:
    """Sources evict on their own, so entries go from anywhere and not only from the front."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._discarded = 0

    def append(self, entry: Entry) -> None:
        self._entries.append(entry)

    def discard(self, position: int) -> float | None:
        """Return when it was taken in, if it was there."""
        entries = self._entries
        at = bisect_left(entries, position, key=_position)
        if at < len(entries) and entries[at].position == position:
            entries[at].batch = entries[at].note = None
            self._discarded += 1
            if 2 * self._discarded > len(entries):
                self._entries = [one for one in entries if one.batch or one.note]
                self._discarded = 0
            return entries[at].time
        return None

    def after(self, position: int, until: int) -> Iterator[Entry]:
        entries = self._entries
        for at in range(bisect_right(entries, position, key=_position), len(entries)):
            entry = entries[at]
            if entry.position > until:
                return
            if entry.batch or entry.note:
                yield entry

    def position_before(self, time: float) -> int:
        """A position up to which everything was taken in before this time."""
        at = bisect_left(self._entries, time, key=_time)
        return self._entries[at - 1].position if at else 0
